package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const plansAtOnce, mostObstacles = 8, 5

// runPlan is a run as the policy has worked it out, with each write's plan by its driver.
type runPlan struct {
	*procedure.Run
	// plans go by step, and are zero for a wait.
	plans []contracts.Plan
	// points are all that it may write, by their drivers' names for them.
	points []string
}

func isRun(r contracts.Request) bool { return r.Device == contracts.Procedures }

func (rp *runPlan) target(i int) string {
	device, point, _ := strings.Cut(rp.Steps[i].Point, "/")
	return device + "/" + cmp.Or(rp.plans[i].Point, point)
}

// stepGrant says why a step of a run needs no role, if it needs none.
func stepGrant(name string) string {
	if name == contracts.ActionWriteMany {
		return ""
	}
	return "the role for the procedure " + name + " covers its steps"
}

// planRun does not take the steps on the service's word. It works them out too, and judges each as far as it can.
func (p *policy) planRun(a *attempt) *contracts.Error {
	set := p.currentRules()
	var call procedure.Call
	err := json.Unmarshal(a.request.Args, &call)
	rp := &runPlan{}
	if err == nil {
		rp.Run, err = procedure.Plan(set.Plant, set.Procedures, a.request.Action, call)
	}
	if err != nil {
		return contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	if rp.Definition != a.facts.Plan.Definition {
		return contracts.Errorf(contracts.CodeDefinitionChanged, "%s", rules.DefinitionChanged(contracts.Procedures+"/"+rp.Name))
	}
	trials, refusals := p.planSteps(a, rp)
	a.show(rp, set.Names)
	// values has what each point will hold by then, and calm says that only plain writes have come before.
	values, calm := map[string]contracts.Value{}, true
	for i, step := range rp.Steps {
		calm = calm && step.Writes() && step.Over == 0 && i < rp.FirstOnFailure
		if step.Writes() {
			a.outcome.Steps[i].Before = cmp.Or(values[rp.target(i)], rp.plans[i].Before)
		}
		if trials[i] != nil && refusals[i] == nil {
			refusals[i] = p.judgeAhead(a, trials[i], step, values, calm)
			values[rp.target(i)] = rp.plans[i].Value
		}
		calm = calm && step.Equipment == ""
		a.obstruct(i, refusals[i])
	}
	if a.facts.Obstacles == nil {
		p.warnAhead(a, trials)
	}
	return nil
}

// show gives a run its steps in words, and its points.
func (a *attempt) show(rp *runPlan, names *resolve.Names) {
	if a.facts.Procedure = rp.Name; stepGrant(rp.Name) == "" {
		a.facts.Granted = "write_many takes the role for each of its points"
	}
	steps := make([]contracts.Step, len(rp.Steps))
	for i, step := range rp.Steps {
		steps[i] = contracts.Step{Text: step.Words(rp.plans[i].Unit), OnFailure: i >= rp.FirstOnFailure, Status: contracts.StatusNotDone}
		if step.Writes() {
			steps[i].Point, steps[i].Value, steps[i].Before = rp.target(i), rp.plans[i].Value, rp.plans[i].Before
			rp.points = append(rp.points, rp.target(i))
		}
	}
	rp.points = slices.Compact(slices.Sorted(slices.Values(rp.points)))
	for _, written := range rp.points {
		// A motor's other buttons are reserved with the one that the run presses.
		for _, point := range names.Together(written) {
			if !slices.ContainsFunc(rp.points, func(known string) bool { return strings.EqualFold(known, point) }) {
				rp.points = append(rp.points, point)
			}
		}
	}
	a.runPlan, a.outcome.Action, a.outcome.Steps = rp, rp.Name, steps
}

// obstruct notes what stands in a step's way, if anything does.
func (a *attempt) obstruct(i int, why *contracts.Error) {
	f, step := &a.facts, &a.outcome.Steps[i]
	if step.Message = ""; why == nil {
		return
	}
	step.Message = why.Message
	if isNew := !slices.ContainsFunc(f.Obstacles, func(e *contracts.Error) bool { return strings.HasSuffix(e.Message, why.Message) }); isNew && len(f.Obstacles) < mostObstacles {
		f.Obstacles = append(f.Obstacles, contracts.Errorf(why.Code, "step %d, %s: %s", i+1, step.Text, why.Message))
	}
}

// planSteps has the drivers plan each write as a dry run.
func (p *policy) planSteps(a *attempt, rp *runPlan) (trials []*attempt, refusals []*contracts.Error) {
	trials, refusals, rp.plans = make([]*attempt, len(rp.Steps)), make([]*contracts.Error, len(rp.Steps)), make([]contracts.Plan, len(rp.Steps))
	var planning errgroup.Group
	planning.SetLimit(plansAtOnce)
	for i, step := range rp.Steps {
		if !step.Writes() || step.Restores {
			continue
		}
		planning.Go(func() error {
			trials[i], refusals[i] = p.planAhead(a, step, step.Value)
			rp.plans[i] = trials[i].facts.Plan
			return nil
		})
	}
	_ = planning.Wait()
	rp.planRestores()
	return trials, refusals
}

// planRestores gives a step that puts a value back the plan of its point.
func (rp *runPlan) planRestores() {
	for i, step := range rp.Steps {
		if step.Restores {
			rp.plans[i] = rp.plans[slices.IndexFunc(rp.Steps, func(s procedure.Step) bool { return s.Point == step.Point })]
			rp.plans[i].Value, rp.plans[i].Before = contracts.Value{}, contracts.Value{}
		}
	}
}

// planAhead has the driver plan one write of a step, as a dry run.
func (p *policy) planAhead(run *attempt, step procedure.Step, value contracts.Value) (*attempt, *contracts.Error) {
	request := contracts.Request{
		Origin: contracts.Origin{ID: "ahead", Site: p.conn.Site(), Principal: contracts.Policy, Time: p.now()},
		Action: contracts.ActionWrite, Value: value, For: contracts.Millis(step.For), DryRun: true,
	}
	request.Device, request.Point, _ = strings.Cut(step.Point, "/")
	signed, err := p.conn.Sign(request)
	if err != nil {
		return &attempt{}, contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	request.Principal = run.request.Principal
	return p.newAttempt(newCommand(signed, request), asAgent(run.facts.Principal))
}

// checkRamp has the driver round each write of a ramp, since a scaled point can turn an even step into one that is too large.
func (p *policy) checkRamp(run *attempt, step procedure.Step, plan contracts.Plan, from contracts.Value) *contracts.Error {
	limits, _ := p.currentRules().Limits(resolve.Device(step.Point) + "/" + plan.Point)
	values, _, err := procedure.Ramp(from, step.Value, step.Over, limits, isWhole(plan, from))
	if err != nil {
		return contracts.AsError(err, "step_too_large")
	}
	for _, value := range values {
		most, limited := limits.MaxStep.AsRat()
		if !limited {
			break
		}
		write, refusal := p.planAhead(run, step, value)
		if refusal != nil {
			return refusal
		}
		a, _ := from.AsRat()
		b, isNumber := write.facts.Plan.Value.AsRat()
		if !isNumber || b.Abs(b.Sub(b, a)).Cmp(most) > 0 {
			return contracts.Errorf("step_too_large", "after rounding, it would go from %s to %s, and the largest step is %s; give it more time", from, write.facts.Plan.Value, limits.MaxStep)
		}
		from = write.facts.Plan.Value
	}
	return nil
}

// asAgent keeps from a run what only a person's own hand may do: to stop past a hold or a guard.
func asAgent(who contracts.Principal) contracts.Principal {
	return contracts.Principal{Kind: contracts.KindAgent, Roles: who.Roles, Shadow: who.Shadow}
}

// judgeAhead checks a step's conditions only if nothing earlier in the run can have changed what they read.
// The others are left to [policy.warnAhead].
func (p *policy) judgeAhead(run, step *attempt, s procedure.Step, values map[string]contracts.Value, calm bool) *contracts.Error {
	target, f := step.facts.Target(), &step.facts
	step.ahead, f.Confirmed = true, true
	f.Granted = stepGrant(run.facts.Procedure)
	screened := p.screen(step)
	f.Ahead = !calm || restsOn(p.currentRules().Names, screened.Inputs, values)
	from := values[target]
	if f.Ahead {
		screened.Inputs, screened.Advisory = slices.DeleteFunc(screened.Inputs, func(input string) bool { return input != target || !from.IsZero() }), nil
	}
	if screened.Refusal != nil {
		return screened.Refusal
	}
	p.gather(step, screened)
	if from = cmp.Or(from, step.readings[target].Value, f.Plan.Before); s.Over > 0 {
		if refusal := p.checkRamp(run, s, f.Plan, from); refusal != nil {
			return refusal
		}
		from = f.Plan.Value // its writes are within max_step
	}
	if f.Ahead && !from.IsZero() {
		step.readings[target] = reading{Evidence: rules.Evidence{Value: from}, made: time.Now()}
	}
	p.mu.Lock()
	verdict := p.consult(step, (*rules.Set).Judge)
	p.mu.Unlock()
	// Nobody has written down the tags of write_many, so a person takes the place of their confirmation.
	unconfirmed := f.Plan.Confirm && f.Granted == "" && !verdict.Safe
	run.facts.StepsNeedApproval = run.facts.StepsNeedApproval || verdict.Needs != "" || unconfirmed
	for _, warning := range verdict.Warnings {
		run.facts.Plan.Warnings = append(run.facts.Plan.Warnings, fmt.Sprintf("%s: %s", s.Words(f.Plan.Unit), warning))
	}
	return verdict.Refusal
}

// restsOn reports whether writes could change any of the inputs.
func restsOn(names *resolve.Names, inputs []string, written map[string]contracts.Value) bool {
	return slices.ContainsFunc(inputs, func(input string) bool {
		for point := range written {
			// A value that is derived, such as a motor's state, may rest on any of them.
			if names.Key(input) == names.Key(point) || names.IsEquipment(resolve.Device(input)) {
				return true
			}
		}
		return false
	})
}

// isWhole keeps a ramp between integers to integers, unless the point is known to take fractions.
func isWhole(plan contracts.Plan, from contracts.Value) bool {
	_, fromErr := contracts.Coerce(contracts.TypeInt64, from)
	_, toErr := contracts.Coerce(contracts.TypeInt64, plan.Value)
	_, fractionErr := contracts.Coerce(plan.DataType, contracts.Float(0.5, 64))
	return fromErr == nil && toErr == nil && fractionErr != nil
}
