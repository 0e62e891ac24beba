package insight

import (
	"sync"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/internal/testkit/planttest"
	"github.com/plantbus/plantbus/sdk/bus"
)

func TestG13AnOverviewThatLosesThePolicyDoesNotSayThatWritesAreEnabled(t *testing.T) {
	plant := planttest.New(t, "site: yard\n")
	asked := make(chan struct{})
	policy := plant.Client(contracts.Policy, func(c *bus.Conn) {
		c.SetPresence(contracts.Presence{AllowWrites: true})
		first := sync.OnceFunc(func() { close(asked) })
		c.Subscribe(func(bus.Message) { first() }, contracts.ChannelQuery, contracts.Policy)
	})
	viewer := plant.Client(contracts.Viewer)
	testkit.Until(t, "the policy allows writes", func() bool { return viewer.Presence(contracts.Policy).AllowWrites })
	go func() {
		<-asked
		policy.Conn.Close()
	}()

	overview, err := Survey(t.Context(), viewer, contracts.Viewer, "")
	testkit.Must(t, err)
	if overview.WritesEnabled || overview.Holds != nil {
		t.Errorf("writes_enabled is %v and the holds are %v, though %q", overview.WritesEnabled, overview.Holds, overview.Unknown)
	}
}
