package policy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

// planFrame reports whether a write_many can be one command to its driver, under the requester's own
// signature. That takes plain setpoints: no stop, timer or equipment, and no interlock on one another.
func (p *policy) planFrame(a *attempt) bool {
	set := p.currentRules()
	var call procedure.Call
	// Only the procedures service could put the values back.
	if !isFrameable(a.request) || !p.conn.Presence(contracts.Procedures).Online || json.Unmarshal(a.request.Args, &call) != nil || len(call.Writes) < 2 {
		return false
	}
	device := call.Writes[0].Device
	if slices.ContainsFunc(call.Writes, func(w contracts.Write) bool {
		return w.Device != device || !set.SafeValue(device+"/"+w.Register).IsZero()
	}) {
		return false
	}
	run, err := procedure.Plan(set.Plant, nil, a.request.Action, call)
	a.service, _ = set.Plant.Owner(device)
	if err != nil || p.askPlan(a, contracts.Prepare{Request: a.Signed}) != nil || len(a.facts.Plan.Frame) != len(call.Writes) {
		return false
	}
	rp, written := &runPlan{Run: run, plans: make([]contracts.Plan, len(run.Steps))}, map[string]contracts.Value{}
	var frame []*attempt
	for i, w := range call.Writes {
		step := p.frameStep(a, w, a.facts.Plan.Frame[i])
		screened, target := p.screen(step), step.facts.Target()
		if screened.Refusal != nil || !screened.SafeValue.IsZero() || screened.For > 0 || set.Names.Actions(target) != nil || restsOn(set.Names, screened.Inputs, written) {
			return false // it is judged, and perhaps refused, step by step
		}
		frame, rp.plans[i], written[target] = append(frame, step), step.facts.Plan, step.facts.Plan.Value
	}
	a.frame, a.facts.Plan.Summary = frame, run.Summary
	rp.planRestores()
	a.show(rp, set.Names)
	return true
}

func isFrameable(r contracts.Request) bool { return isRun(r) && r.Action == contracts.ActionWriteMany }

// frameStep is one write of a frame, as the rules are to see it.
func (p *policy) frameStep(run *attempt, w contracts.Write, plan contracts.FramePlan) *attempt {
	request := run.request
	request.Action, request.Device, request.Point, request.Value, request.Args = contracts.ActionWrite, w.Device, w.Register, w.Value, nil
	request.DryRun = true // the run answers for the reason
	step := &attempt{command: newCommand(run.Signed, request), service: run.service, facts: rules.Facts{
		Request: request, Principal: asAgent(run.facts.Principal), AllowWrites: run.facts.AllowWrites, Confirmed: true, RunFacts: rules.RunFacts{InFrame: true},
		Plan: contracts.Plan{
			AllowWrites: run.facts.Plan.AllowWrites, Point: plan.Point, Unit: plan.Unit, DataType: plan.DataType, Resolution: plan.Resolution, Value: plan.Value, Before: plan.Before, Definition: plan.Definition,
		},
	}}
	step.unsurveyed = p.surveyFor(step)
	return step
}

// consultFrame judges each write on the frame's one set of readings. It is called with p.mu held.
func (p *policy) consultFrame(a *attempt, judge func(*rules.Set, *rules.Facts) rules.Verdict) rules.Verdict {
	f, verdicts := &a.facts, make([]rules.Verdict, len(a.frame))
	// Nobody has written down the tags of write_many, so a person takes the place of their confirmation.
	f.Obstacles, f.Plan.Warnings, f.StepsNeedApproval, f.Confirmed = nil, nil, f.Plan.Confirm, true
	for i, step := range a.frame {
		step.readings, step.facts.Labels = a.readings, f.Labels
		v := p.consult(step, judge)
		if v.Refusal == nil && (!v.SafeValue.IsZero() || v.For > 0) {
			v.Refusal = errPlanChanged // a reload has come between
		}
		verdicts[i], step.paced, f.StepsNeedApproval = v, v.Paced, f.StepsNeedApproval || v.Needs != ""
		for _, warning := range v.Warnings {
			f.Plan.Warnings = append(f.Plan.Warnings, fmt.Sprintf("%s: %s", a.outcome.Steps[i].Text, warning))
		}
		a.obstruct(i, v.Refusal)
	}
	return judge(p.rules, f).With(verdicts)
}

// paceFrame starts each point's min_interval, once change is on disk. It is called with p.mu held.
func (p *policy) paceFrame(a *attempt, change *journal.Change) (committed func()) {
	for _, step := range a.frame {
		if step.paced {
			intervalTable.Put(change, strings.ToLower(step.facts.Target()), p.now(), true)
		}
	}
	return func() {
		for _, step := range a.frame {
			target := step.facts.Target()
			p.points.lastPermit[strings.ToLower(target)] = lastPermit{at: time.Now(), serial: p.points.latestOn(p.rules.Names, target).serial + 1}
		}
	}
}

// takeFrame records a frame's result. The run goes on if it has something to put back, or
// must make its writes one by one after all. It is called with p.mu held.
func (p *policy) takeFrame(c *command, g *permit, result signedResult) (goesOn bool) {
	r := c.run
	if r == nil { // the last process permitted it
		r = &run{steps: slices.Clone(c.Outcome.Steps)}
	}
	r.before, r.wrote, r.witness = map[string]contracts.Value{}, map[string]contracts.Outcome{}, result.signed
	if result.Status != contracts.StatusApplied {
		r.failure = cmp.Or(result.Error, contracts.Errorf(contracts.CodeNoAnswer, "%s did not report a result, so the values may have been written", g.Service))
	}
	var records []journal.Record
	for i, point := range g.Watched {
		own := contracts.FrameResult{Status: cmp.Or(result.Status, contracts.StatusUnknown)}
		if len(result.Frame) == len(g.Watched) {
			own = result.Frame[i]
		}
		step := &r.steps[i]
		o := contracts.Outcome{Status: own.Status, Value: step.Value, ReadBack: own.ReadBack}
		if r.before[point] = own.Before; !r.left.note(procedure.Step{}, point, own.Before, o) {
			continue
		}
		r.wrote[point], step.Status, step.Before = o, own.Status, own.Before
		records = append(records, journal.Record{
			Time: p.now().Round(0), Actor: c.request.Principal, Action: contracts.ActionWrite, Target: point, Outcome: string(o.Status),
			Details: journal.Details{Equipment: p.rules.Names.WiredTo(point), Run: c.request.ID, Requester: c.request.Principal, Before: own.Before, Value: o.Value, ReadBack: o.ReadBack},
		})
	}
	oneByOne := r.failure != nil && r.failure.Code == contracts.CodeNoFrame && !r.left.any
	var t transition
	if goesOn = c.run != nil && result.Frame != nil && (oneByOne || r.failure != nil && r.left.any); goesOn {
		t = c.beginning(r.steps, p.now())
	} else {
		t = p.endOfRun(c, r.steps, r.left, r.failure)
	}
	if oneByOne {
		r.failure = nil
	} else if r.failure != nil && r.left.any {
		p.points.unsettle(&t.change, p.rules.Names, g.Watched, g.Settle)
	}
	if result.signed.Payload != nil {
		t.change.Records[0].Details.Signed = &result.signed
	}
	t.change.Records = append(records, t.change.Records...)
	p.commands.commitEventually(t)
	return goesOn
}
