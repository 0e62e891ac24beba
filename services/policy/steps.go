package policy

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/journal"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const (
	planTimeout = 5 * time.Second
	lockTimeout = 10 * time.Second
	// Evidence is read again after a safe write on a locked device, and when it
	// turns out to derive from a device that was not locked.
	mostRounds = 4
)

// attempt is one pass of a command through the steps. A pending command makes
// another after each confirmation or approval.
type attempt struct {
	*command
	facts   rules.Facts
	outcome contracts.Outcome

	service    string
	planDigest string
	// planned is when the plan arrived, which is no earlier than its ticket's issue.
	planned  time.Time
	lease    *lease
	readings map[string]reading
}

// newAttempt has the owning service plan the command.
func (p *policy) newAttempt(c *command, who contracts.Principal) (*attempt, *contracts.Error) {
	p.mu.Lock()
	a := &attempt{command: c, outcome: c.Outcome, facts: rules.Facts{
		Request: c.request, Principal: who, AllowWrites: p.env.AllowWrites, Confirmed: c.Confirmed,
	}}
	p.mu.Unlock()
	var err error
	if a.service, err = p.env.Plant.Owner(c.request.Device); err == nil {
		err = p.plan(a)
	}
	if err != nil {
		return a, contracts.AsError(err, contracts.CodeInternal)
	}
	plan, o := a.facts.Plan, &a.outcome
	if o.Status == contracts.StatusPending && (o.Point != plan.Point || o.Value != plan.Value || o.Summary != plan.Summary ||
		o.Unit != plan.Unit || o.DataType != plan.DataType) {
		return a, contracts.Errorf("plan_changed", "the command would no longer do what was shown when it was agreed to; ask again")
	}
	o.Point, o.Value, o.Before, o.Summary = plan.Point, plan.Value, plan.Before, plan.Summary
	o.Unit, o.DataType = plan.Unit, plan.DataType
	return a, nil
}

func (p *policy) plan(a *attempt) error {
	prepare := contracts.Prepare{Request: a.Signed, Nonce: rand.Text()}
	for _, motor := range p.env.Plant.Assets.Motors {
		if strings.EqualFold(motor.Command, a.request.Device+"/"+a.request.Point) {
			prepare.Settle = contracts.Millis(motor.Settle)
			// A driver can wait only for a point of the same device.
			if device, point, _ := strings.Cut(motor.Running, "/"); device == a.request.Device {
				prepare.Feedback = point
			}
		}
	}
	payload, err := json.Marshal(prepare)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(p.ctx, planTimeout)
	defer cancel()
	answer, err := p.conn.CallSigned(ctx, a.service, payload, contracts.ChannelPlan, a.service)
	if err != nil {
		return err
	}
	if answer.Error != nil {
		return answer.Error
	}
	a.planned, a.planDigest = time.Now(), contracts.Digest(answer.Result)
	plan := &a.facts.Plan
	err = contracts.DecodeStrict(answer.Result, plan)
	isWrite := a.request.Action == contracts.ActionWrite
	if err != nil || plan.Request != a.digest() || a.request.DryRun != (plan.Ticket == "") ||
		isWrite != (plan.Point != "") || isWrite == plan.Value.IsZero() {
		return contracts.Errorf(contracts.CodeInternal, "%s made a plan that does not fit the request", a.service)
	}
	return nil
}

// consult gives judge the facts as they are at this moment. It is called with p.mu held.
func (p *policy) consult(a *attempt, judge func(*rules.Set, *rules.Facts) rules.Verdict) rules.Verdict {
	f := &a.facts
	f.Holds, f.Distrust, f.SinceLast = p.holdsOn(a.scopesAsPlanned()), p.fork.problem(), nil
	if last, ok := p.lastPermit[f.Target()]; ok {
		f.SinceLast = new(time.Since(last))
	}
	f.Evidence = map[string]rules.Evidence{}
	for point, r := range a.readings {
		f.Evidence[point] = r.now()
	}
	verdict := judge(p.rules, f)
	a.outcome.Checks, a.outcome.Warnings = verdict.Checks, verdict.Warnings
	if before, read := f.Evidence[f.Target()]; read {
		a.outcome.Before = before.Value
	}
	return verdict
}

func (a *attempt) scopesAsPlanned() []string { return (&command{Outcome: a.outcome}).scopes() }

func (p *policy) screen(a *attempt) (rules.Verdict, rules.Matching) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.consult(a, (*rules.Set).Screen), p.rules.For(a.facts.Target(), a.facts.Plan.Raw)
}

func (p *policy) dryRun(c *command, who contracts.Principal) (contracts.Outcome, error) {
	if !p.withinRate(c) {
		return contracts.Outcome{}, p.rateLimited()
	}
	a, refusal := p.newAttempt(c, who)
	o := &a.outcome
	if refusal != nil {
		o.Checks = append(o.Checks, contracts.Check{Name: "plan", Message: refusal.Message})
		if refusal.Code == contracts.CodeUnknownDevice || refusal.Code == contracts.CodeUnknownPoint {
			o.Error = refusal.Code // there is nothing to make a dry run of
		}
	} else {
		screened, matching := p.screen(a)
		p.gather(a, matching, screened.Safe)
		p.mu.Lock()
		verdict := p.consult(a, (*rules.Set).Judge)
		if refusal, o.Needs = verdict.Refusal, verdict.Needs; p.journalErr != nil {
			refusal = journalProblem(p.journalErr)
			o.Checks = append(o.Checks, contracts.Check{Name: "journal", Message: refusal.Message})
		}
		p.mu.Unlock()
	}
	if _, stale := p.checkFresh(c.request.Origin); stale != nil {
		refusal, o.Checks = stale, append(o.Checks, contracts.Check{Name: "clock", Message: stale.Message})
	}
	o.Status, o.WouldExecute = contracts.StatusDryRun, new(refusal == nil)
	if refusal != nil {
		o.Message = refusal.Message
	}
	return *o, nil
}

// execute takes a command as far as it can go. The caller holds its claim.
// approver is the person who has just approved it, if any.
func (p *policy) execute(c *command, who contracts.Principal, approver string) (contracts.Outcome, error) {
	a, refusal := p.newAttempt(c, who)
	a.facts.Approved, a.outcome.ApprovedBy = approver != "", approver
	defer func() { a.lease.release() }()
	for round := 1; refusal == nil; round++ {
		screened, matching := p.screen(a)
		if refusal = screened.Refusal; refusal != nil {
			break
		}
		if refusal = p.lock(a, screened, matching); refusal != nil {
			break
		}
		p.gather(a, matching, screened.Safe)
		var permitted *permit
		again := false
		outcome, err := p.conclude(c, a.outcome, func() (err error) {
			learned := p.learnSources(a)
			if again = a.lease != nil && !screened.Safe && (a.lease.disturbed() || learned && !p.holdsLocks(a, false)); !again {
				permitted, err = p.decide(a)
			}
			return err
		})
		switch {
		case permitted != nil:
			return p.follow(c, permitted)
		case !again:
			return outcome, err
		case round == mostRounds:
			refusal = contracts.Errorf(contracts.CodeBusy, "safe writes kept changing the devices that this command depends on; try again with a new command_id")
		}
	}
	return p.reject(c, a.outcome, refusal, nil)
}

// lock takes the target's device and those behind its interlocks. Evidence that
// is read afterwards cannot predate the last command on any of them.
func (p *policy) lock(a *attempt, screened rules.Verdict, matching rules.Matching) *contracts.Error {
	a.lease.release()
	a.lease = nil
	if screened.Needs != "" {
		return nil // it will only become pending
	}
	if screened.Safe {
		a.lease = p.devices.seize(a.request.Device)
		return nil
	}
	p.mu.Lock()
	names := p.locksFor(a, matching)
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(p.ctx, lockTimeout)
	defer cancel()
	var err error
	if a.lease, err = p.devices.acquire(ctx, names...); err != nil {
		return contracts.Errorf(contracts.CodeBusy, "other commands kept %s busy; try again with a new command_id", strings.Join(names, " and "))
	}
	// A permit for a process that is gone could only end as unknown, and would keep the locks until then.
	if at, heard := p.arrived.Load(a.service); !p.conn.Presence(a.service).Online || heard && at.(time.Time).After(a.planned) {
		return contracts.Errorf(contracts.CodeServiceOffline, "%s left the bus while this command waited its turn; try again with a new command_id", a.service)
	}
	return nil
}

// decide judges the command and journals the decision. It returns a permit
// only once that is on disk. It is called with p.mu held.
func (p *policy) decide(a *attempt) (*permit, error) {
	verdict := p.consult(a, (*rules.Set).Judge)
	status, refusal := contracts.StatusRejected, verdict.Refusal
	switch {
	case refusal != nil:
	case !verdict.Safe && p.isOvertaken(a):
		status, refusal = contracts.StatusCancelled, errOvertaken
	case verdict.Needs != "":
		if refusal = p.checkPendingRoom(a.command); refusal == nil {
			return nil, p.enact(journal.Change{}, p.makePending(a, verdict.Needs))
		}
	case !p.holdsLocks(a, verdict.Safe):
		refusal = contracts.Errorf(contracts.CodeBusy, "the rules changed while this command was being decided; try again with a new command_id")
	default:
		return p.grant(a, verdict)
	}
	return nil, p.enact(journal.Change{}, p.refusal(a.command, a.outcome, status, refusal, a.evidence()))
}

// locksFor is called with p.mu held.
func (p *policy) locksFor(a *attempt, matching rules.Matching) []string {
	names := []string{a.request.Device}
	inputs, _ := matching.Inputs()
	for _, input := range inputs {
		for _, point := range append([]string{input}, p.sources[input]...) {
			if device, _, _ := strings.Cut(point, "/"); !slices.Contains(names, device) {
				names = append(names, device)
			}
		}
	}
	return names
}

// learnSources notes what derived evidence was computed from, and reports
// whether any was. It is called with p.mu held.
func (p *policy) learnSources(a *attempt) (derived bool) {
	for input, r := range a.readings {
		if r.sources != nil {
			p.sources[input], derived = r.sources, true
		}
	}
	return derived
}

// holdsLocks is false if the rules or the sources of their inputs have changed
// since the locks were taken. It is called with p.mu held.
func (p *policy) holdsLocks(a *attempt, safe bool) bool {
	if a.lease == nil || safe {
		return a.lease != nil
	}
	needed := p.locksFor(a, p.rules.For(a.facts.Target(), a.facts.Plan.Raw))
	return a.lease.granted != nil && !slices.ContainsFunc(needed, func(device string) bool { return !slices.Contains(a.lease.names, device) })
}
