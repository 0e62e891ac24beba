package inbox_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/internal/testkit/memdriver"
	"github.com/plantbus/plantbus/internal/testkit/memplant"
	"github.com/plantbus/plantbus/sdk"
)

func TestAConnectionThatIsBeingSetUpIsNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := memplant.New(t, "site: s\nservices:\n  field: {devices: [tank]}\n  recorder: {}\n")
		field := memdriver.New(contracts.Device{Name: "tank", Poll: 3600e9, Points: []contracts.Point{{Name: "level", DataType: contracts.TypeNumber}}})
		driver, recorder := sdk.Options{Bus: p.BusConfig("field")}, p.Env("recorder", false)
		p.Go(func(ctx context.Context) error { return sdk.Serve(ctx, driver, field) })
		var in *inbox.Inbox
		var early []inbox.Item
		stop := p.Go(func(ctx context.Context) error {
			return sdk.Run(ctx, recorder, func(ctx context.Context, env *sdk.Env) error {
				in = inbox.New(env)
				// By then the retained readings have come, and the connection is not ready yet.
				env.Conn.OnConnect(func() {
					gone, cancel := context.WithCancel(ctx)
					cancel()
					early = in.Take(gone)
				})
				return env.Serve(ctx, sdk.Deviceless{})
			})
		})
		isOutage := func(item inbox.Item) bool { return item.Outage == "recorder_offline" }
		if slices.ContainsFunc(early, isOutage) || !slices.ContainsFunc(early, func(item inbox.Item) bool { return item.Poll != nil }) {
			t.Errorf("while it connected, it gave %+v", early)
		}
		stop()
		if late := append(in.Take(t.Context()), in.Take(t.Context())...); len(late) != 1 || !isOutage(late[0]) {
			t.Errorf("without the bus, it gave %+v", late)
		}
	})
}
