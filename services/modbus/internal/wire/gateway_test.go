package wire

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

// behindGateway returns units 1 to 6, each of which has answered. Then the first
// few die, and the gateway serves nobody while it waits for one of those.
func behindGateway(t *testing.T, options modbussim.Options, dead int, wait time.Duration) (units []Unit, _ *modbussim.Server) {
	link, server := line(t, options)
	for id := byte(1); id <= 6; id++ {
		modbussim.VirtualPLC(server.Unit(id))
		units = append(units, Unit{Link: link, ID: id, Timeout: 3 * time.Second})
		_, err := units[id-1].Read(t.Context(), first)
		testkit.Must(t, err)
		if int(id) <= dead {
			server.Unit(id).SetFaults(modbussim.Faults{Silent: true, Delay: wait})
			link.unit(id).health, link.unit(id).timedOut = silent, time.Now()
		}
	}
	return units, server
}

func TestG12AGatewayThatDropsWhileItWaitsLosesNoStop(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup // they only wait
	defer cases.Wait()
	for _, rtu := range []bool{false, true} {
		for _, health := range []health{answering, silent} {
			cases.Go(func() {
				t.Run(fmt.Sprint("RTU ", rtu, ", known to be dead ", health == silent), func(t *testing.T) {
					units, server := behindGateway(t, modbussim.Options{RTU: rtu, DropWhileBusy: true}, 1, 1200*time.Millisecond)
					units[0].Link.unit(1).health = health
					ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
					defer cancel()
					go units[0].Read(ctx, first) //nolint:errcheck // it is dead
					testkit.Until(t, "the gateway waits", func() bool { return len(server.Requests()) > 6 })
					var stops sync.WaitGroup
					for _, u := range units[4:] {
						stops.Go(func() { _ = u.For(Stop).Write(ctx, WriteRegister, 0, []uint16{0}) })
					}
					if stops.Wait(); len(server.Writes()) != 2 {
						t.Errorf("two stops arrived as %v", server.Writes())
					}
				})
			})
		}
	}
}

func TestAReadThatAGatewayDroppedDoesNotMakeALiveUnitSeemDead(t *testing.T) {
	t.Parallel()
	units, server := behindGateway(t, modbussim.Options{DropWhileBusy: true}, 1, time.Second)
	go units[0].Read(t.Context(), first) //nolint:errcheck // it is dead
	testkit.Until(t, "the gateway waits", func() bool { return len(server.Requests()) > 6 })
	if got, err := units[5].Read(t.Context(), first); err != nil || got[0] != 100 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestG13AProbeThatAGatewayDroppedDoesNotCutTheStopAfterItShort(t *testing.T) {
	t.Parallel()
	units, server := behindGateway(t, modbussim.Options{DropWhileBusy: true}, 1, 1500*time.Millisecond)
	units[0].Link.unit(1).health = answering
	server.Unit(6).SetFaults(modbussim.Faults{Delay: 400 * time.Millisecond, Only: modbussim.Request.IsWrite})
	go units[0].Read(t.Context(), first) //nolint:errcheck // it is dead
	testkit.Until(t, "the gateway waits", func() bool { return len(server.Requests()) > 6 })
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if err := units[5].For(Stop).Write(ctx, WriteRegister, 0, []uint16{0}); err != nil {
		t.Errorf("a stop that was acknowledged well within its timeout gave: %v", err)
	}
}

func TestG12RetriesOfDeadUnitsDoNotPileUpInAGatewaysQueue(t *testing.T) {
	t.Parallel()
	units, server := behindGateway(t, modbussim.Options{}, 5, time.Second)
	for _, u := range units[:5] {
		go u.Read(t.Context(), first) //nolint:errcheck // it is dead
	}
	// By then, retries that gave way to each other would all have been sent.
	testkit.Until(t, "the gateway waits for a second unit", func() bool { return len(server.Requests()) > 7 })
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	err := units[5].For(Stop).Write(ctx, WriteRegister, 0, []uint16{0})
	if ahead := slices.IndexFunc(server.Requests()[7:], func(r modbussim.Request) bool { return r.Unit == 6 }); err != nil || ahead != 1 {
		t.Errorf("the stop gave %v, behind %d retries", err, ahead)
	}
}
