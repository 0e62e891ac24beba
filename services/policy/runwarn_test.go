package policy

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/services/procedures"
)

func TestARunWarnsOfAnUnmetInterlockThatItDoesNothingAbout(t *testing.T) {
	const more = `    - {match: "procedures/*", roles: [operator], approval: person}
    - {match: pump-1/start, interlocks: [{require: 'point("inlet/state") == "open"'}, {require: 'point("field/opened")'}, {require: 'point("field/mixes")', message: Mix first.}]}
    - {match: panel/lamp, interlocks: [{require: '!point("station/idle")'}]}
procedures:
  transfer: {steps: [{open: inlet}, {write: {panel/lamp: true}}, {start: pump-1}]}
  mixed: {steps: [{open: inlet}, {start: mixer}, {start: pump-1}]}
  awaited: {steps: [{open: inlet}, {wait: {until: 'point("mixer/running")', timeout: 5s}}, {start: pump-1}]}
  late: {steps: [{open: inlet}, {start: pump-1}, {start: mixer}]}
  restart: {steps: [{open: inlet}, {start: mixer}, {stop: pump-1}, {start: pump-1}]}
  cleared: {steps: [{open: inlet}, {start: mixer}, {reset: pump-1}, {start: pump-1}]}
`
	inBooster(t, more, func(t *testing.T, r *rig) {
		env := r.Env(contracts.Procedures, true)
		r.Go(func(ctx context.Context) error { return sdk.Run(ctx, env, procedures.Run) })
		asked := 0
		warns := func(name string, want ...string) {
			t.Helper()
			asked++
			for _, id := range []string{"", fmt.Sprint("c", asked)} {
				o, err := r.agent.Submit(t.Context(), runOf(id, name))
				if testkit.Must(t, err); o.Needs != contracts.NeedsApproval || o.Error != "" || id == "" && !*o.WouldExecute || len(o.Warnings) != min(len(want), 1) {
					t.Fatalf("%s: %+v", name, o)
				}
				testkit.Contains(t, strings.Join(o.Warnings, "\n"), want...)
			}
		}
		warns("transfer", "step 3", "Mix first.")
		warns("late", "step 2", "Mix first.")
		for _, name := range []string{"mixed", "awaited", "restart"} {
			warns(name)
		}
		r.driver.Set("vfd/status", contracts.Int(driveTripped))
		warns("mixed", "step 3", "has no fault")
		warns("restart", "step 4", "pump-1 has a fault")
		warns("cleared")
		r.driver.Set("vfd/status", contracts.Int(0))
		r.driver.Set("panel/key", contracts.Bool(false))
		warns("restart", "step 4", "under local control")
		r.switchOn("panel/key")
		r.driver.Set("field/mixes", contracts.Value{})
		warns("transfer", "step 3", "cannot be checked")
	})
}
