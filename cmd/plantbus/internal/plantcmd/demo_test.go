package plantcmd

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit/memdriver"
	"github.com/plantbus/plantbus/internal/testkit/memplant"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/wait"
)

// slowToConnect pushes a device's first sample after a delay.
type slowToConnect struct {
	*memdriver.Driver
	delay time.Duration
}

func (d slowToConnect) Subscribe(ctx context.Context, _ string, points []string, feed *sdk.Feed) error {
	if wait.Sleep(ctx, d.delay) {
		feed.Push(points[0], sdk.Sample{Value: contracts.Bool(true)})
	}
	<-ctx.Done()
	return nil
}

func TestTheDemoWaitsForASlowDeviceButNotForEver(t *testing.T) {
	for _, c := range []struct {
		delay, waits time.Duration
		offline      int
	}{{5 * time.Second, 5 * time.Second, 0}, {time.Hour, devicesPatience, 1}} {
		synctest.Test(t, func(t *testing.T) {
			p := memplant.New(t, "site: demo\nservices:\n  field: {devices: [chiller]}\n")
			chiller := contracts.Device{Name: "chiller", Points: []contracts.Point{{Name: "running", DataType: contracts.TypeBool, Pushed: true}}}
			options := sdk.Options{Bus: p.BusConfig("field")}
			p.Go(func(ctx context.Context) error {
				return sdk.Serve(ctx, options, slowToConnect{memdriver.New(chiller), c.delay})
			})
			began := time.Now()
			offline := stillOffline(t.Context(), p.Client(contracts.Viewer))
			if waited := time.Since(began).Round(time.Second); waited != c.waits || len(offline) != c.offline {
				t.Errorf("for a device that connects after %v, the demo waited %v and left %+v offline", c.delay, waited, offline)
			}
		})
	}
}
