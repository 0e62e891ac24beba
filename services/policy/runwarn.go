package policy

import (
	"fmt"
	"slices"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

// warnAhead warns of each interlock that is left to its step's turn, is not met now, and reads nothing
// that the steps before it change or wait for. It refuses nothing, since the plant may change meanwhile.
func (p *policy) warnAhead(run *attempt, trials []*attempt) {
	set, rp := p.currentRules(), run.runPlan
	var inputs []string
	for i, step := range trials {
		if step != nil && step.facts.Ahead {
			inputs = append(inputs, set.InterlockInputs(&step.facts)...)
			if motor := startedBy(set, rp, i); motor != "" {
				inputs = append(inputs, motor+"/tripped")
			}
		}
	}
	now, evidence := &attempt{}, map[string]rules.Evidence{}
	p.gather(now, rules.Verdict{Inputs: inputs})
	for point, r := range now.readings {
		evidence[point] = r.now()
	}
	earlier := effects{set: set, readings: now.readings}
	for i, step := range trials {
		if step != nil && step.facts.Ahead {
			step.facts.Evidence = evidence
			unmet := set.Unmet(&step.facts, earlier.mayMeet)
			// Moving a motor changes the state that its start requires, but only a reset clears its fault.
			if motor := startedBy(set, rp, i); slices.Contains(earlier.moved, motor) && !slices.Contains(earlier.cleared, motor) && evidence[motor+"/tripped"].Value == contracts.Bool(true) {
				unmet = append(unmet, motor+" has a fault.")
			}
			for _, why := range unmet {
				run.facts.Plan.Warnings = append(run.facts.Plan.Warnings,
					fmt.Sprintf("step %d, %s, will be refused unless this changes, and no earlier step changes it or waits for it: %s", i+1, run.outcome.Steps[i].Text, why))
			}
		}
		earlier.add(rp, i)
	}
}

// startedBy names the motor that a step starts, if it has a fault input.
func startedBy(set *rules.Set, rp *runPlan, i int) string {
	for _, action := range set.ActionsOf(rp.target(i), rp.plans[i].Value, rp.Steps[i].Value) {
		if action.Name == config.Start && action.Of.Fault != "" {
			return action.Of.Name
		}
	}
	return ""
}

// effects is what the steps of a run, so far, may change or have waited for.
type effects struct {
	set      *rules.Set
	readings map[string]reading
	// points are written, follow a written one, or are waited for.
	points []string
	// moved has the motors and valves that are moved or waited for, and the points that show them.
	moved []string
	// cleared has the motors that are reset or waited for.
	cleared []string
}

func (e *effects) add(rp *runPlan, i int) {
	step := rp.Steps[i]
	if !step.Writes() {
		e.addWait(step)
		return
	}
	e.points = append(e.points, rp.target(i))
	if feedback := rp.plans[i].Feedback; feedback != "" {
		e.points = append(e.points, resolve.Device(step.Point)+"/"+feedback)
	}
	for _, action := range e.set.Names.Actions(rp.target(i)) {
		e.moved = append(append(e.moved, action.Of.Name), action.Of.Shown...)
	}
	for _, action := range e.set.ActionsOf(rp.target(i), rp.plans[i].Value, step.Value) {
		if action.Name == config.Reset {
			e.cleared = append(e.cleared, action.Of.Name)
		}
	}
}

func (e *effects) addWait(step procedure.Step) {
	if step.Condition == nil {
		return
	}
	inputs := step.Condition.Inputs()
	e.points = append(e.points, inputs...)
	for _, of := range e.set.Plant.Assets.Equipment() {
		shows := append([]string{of.Name}, of.Shown...)
		if slices.ContainsFunc(inputs, func(input string) bool { return e.set.Names.Covers(shows, input) }) {
			e.moved, e.cleared = append(e.moved, shows...), append(e.cleared, of.Name)
		}
	}
}

// mayMeet reports whether the steps so far may bring an interlock about.
func (e *effects) mayMeet(require string, inputs []string) bool {
	equipment, scopes := e.set.Plant.Assets.Equipment(), e.points
	// A drive's status word may hold its remote key too, which moving the drive does not turn.
	if !slices.ContainsFunc(equipment, func(of *config.Equipment) bool { return of.Remote == require }) {
		scopes = slices.Concat(scopes, e.moved)
	}
	return slices.ContainsFunc(inputs, func(input string) bool {
		behind := scopes
		// Motors may share a status word, and moving one does not move the other.
		if slices.ContainsFunc(equipment, func(of *config.Equipment) bool { return of.Name == resolve.Device(input) }) {
			behind = e.points
		}
		return e.set.Names.Covers(scopes, input) || slices.ContainsFunc(e.readings[input].sources, func(source string) bool { return e.set.Names.Covers(behind, source) })
	})
}
