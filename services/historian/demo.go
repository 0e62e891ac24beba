package historian

import (
	"context"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
)

// firstPolls is how long the demo's devices may take to be read for the first time.
const firstPolls = 5 * time.Second

// Demo returns the simulator's past up to now, and the plant's devices.
type Demo func(plant *config.Plant, now time.Time) (history.Simulation, []contracts.Device)

// beginWith loads the past of the points that the plant has. A demo without its past still runs.
func (h *historian) beginWith(sim history.Simulation, devices []contracts.Device) {
	specs := map[string]map[string]inbox.Spec{}
	for _, d := range devices {
		specs[d.Name] = inbox.UnitsOf(d)
	}
	for i, p := range sim.Points {
		sim.Points[i].Spec = specs[p.Device][p.Point]
	}
	sim.Points = slices.DeleteFunc(sim.Points, func(p history.Past) bool { return p.Spec.Type == "" })
	if err := h.store.Simulate(sim); err != nil {
		h.env.Log.Error("the simulated past cannot be loaded", "cause", err)
		return
	}
	for _, p := range sim.Points {
		last := p.Samples[len(p.Samples)-1]
		last.Time = p.Until
		p.Samples = []history.Sample{last}
		h.ending = append(h.ending, p)
	}
}

// joinUp lets the past's last values hold until each point's first poll, or every figure that spans the start would have a gap.
func (h *historian) joinUp(ctx context.Context) {
	if h.ending == nil || !wait.Sleep(ctx, firstPolls) {
		return
	}
	for i := range h.ending {
		h.ending[i].Until = time.Now()
	}
	if _, err := h.fill(h.ending); err != nil {
		h.env.Log.Warn("a short gap stays after the simulated past", "cause", err)
	}
}
