package policy

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const (
	planTimeout = 5 * time.Second
	lockTimeout = 10 * time.Second
	// Evidence is read again after a safe write on a locked device, and when it
	// turns out to derive from a device that was not locked.
	mostRounds = 4
)

var errPlanChanged = contracts.Errorf("plan_changed", "the command would no longer do what was shown when it was agreed to; ask again")

// attempt is one pass of a command through the steps. A pending command makes
// another after each confirmation or approval.
type attempt struct {
	*command
	facts   rules.Facts
	outcome contracts.Outcome

	service    string
	planDigest string
	// planned is when the plan arrived, which is no earlier than its ticket's issue.
	planned time.Time
	// unsurveyed says why the names on its device could not be checked.
	unsurveyed *contracts.Error
	lease      *lease
	readings   map[string]reading
	// runPlan is set for a run, and ahead for one of its steps that is judged before its turn.
	runPlan *runPlan
	ahead   bool
	// frame has the writes of a run that its driver sends as one request, and paced is set on those with a min_interval.
	frame []*attempt
	paced bool
}

// points are those that a run may write.
func (a *attempt) points() []string {
	if a.runPlan == nil {
		return nil
	}
	return a.runPlan.points
}

func (a *attempt) targets() []string {
	return slices.Concat([]string{a.facts.Target()}, a.facts.Plan.Aliases, a.points())
}

// newAttempt has the owning service plan the command.
func (p *policy) newAttempt(c *command, who contracts.Principal) (*attempt, *contracts.Error) {
	p.mu.Lock()
	a := &attempt{command: c, outcome: c.Outcome, facts: rules.Facts{
		Request: c.request, Principal: who, AllowWrites: p.env.AllowWrites, Confirmed: c.Confirmed,
	}}
	wasPending, agreed := c.phase == pending, c.Definition
	p.mu.Unlock()
	var err error
	if !p.planFrame(a) {
		if a.service, err = p.plant().Owner(c.request.Device); err == nil {
			err = p.plan(a)
		}
	}
	if err != nil {
		return a, contracts.AsError(err, contracts.CodeInternal)
	}
	plan, o := a.facts.Plan, &a.outcome
	if wasPending && (o.Point != plan.Point || o.Value != plan.Value || o.Summary != plan.Summary ||
		o.Unit != plan.Unit || o.DataType != plan.DataType) {
		return a, errPlanChanged
	}
	o.Point, o.Value, o.Before, o.Summary = plan.Point, plan.Value, plan.Before, plan.Summary
	o.Unit, o.DataType = plan.Unit, plan.DataType
	if !wasPending { // the request may have spelled the point or the value otherwise
		c.Equipment, c.EquipmentAction = equipmentOf(p.currentRules().Names, a.facts.Target(), plan.Value)
	}
	if c.step != nil {
		a.facts.Granted = stepGrant(c.step.run.Name)
	} else if isRun(c.request) && a.frame == nil {
		if refusal := p.planRun(a); refusal != nil {
			return a, refusal
		}
		a.nameActions(p.currentRules().Names)
	}
	if now := a.definition(); wasPending && agreed != "" && now != "" && now != agreed && a.facts.Obstacles == nil {
		return a, errPlanChanged
	}
	return a, nil
}

// nameActions shows an approver which of a run's plain writes start a motor or move a valve.
func (a *attempt) nameActions(names *resolve.Names) {
	for i, planned := range a.runPlan.Steps {
		step := &a.outcome.Steps[i]
		if action, isAction := names.ActionOf(step.Point, step.Value); isAction && planned.Equipment == "" && !planned.Restores {
			step.Text = fmt.Sprintf("%s %s (%s)", action.Name, action.Of.Name, step.Text)
		}
	}
}

// definition is that of the point or, for a run, of the procedure and of each point as its driver has it.
func (a *attempt) definition() string {
	if a.runPlan == nil {
		return a.facts.Plan.Definition
	}
	all := []string{a.runPlan.Definition}
	for _, plan := range a.runPlan.plans {
		all = append(all, plan.Definition)
	}
	return contracts.Digest(fmt.Append(nil, all))
}

// plan has the service plan the command, and again if the point turns out to be
// known to the rules under another spelling than the request's.
func (p *policy) plan(a *attempt) error {
	asked := p.prepare(a)
	if err := p.askPlan(a, asked); err != nil {
		return err
	}
	a.unsurveyed = p.surveyFor(a)
	if again := p.prepare(a); again.Feedback != asked.Feedback || again.Settle != asked.Settle || again.SafeValue != asked.SafeValue || again.Latched != asked.Latched {
		return p.askPlan(a, again)
	}
	return nil
}

// prepare tells the service what only the policy knows of the point.
func (p *policy) prepare(a *attempt) contracts.Prepare {
	prepare, set := contracts.Prepare{Request: a.Signed}, p.currentRules()
	if a.request.Action != contracts.ActionWrite {
		return prepare
	}
	prepare.SafeValue = set.SafeValue(a.facts.Target())
	// A run goes on only from a value that has stayed.
	prepare.Latched = a.step != nil
	for _, action := range set.Names.Actions(a.facts.Target()) {
		on, off := action.Of.Actions[0], action.Of.Actions[1]
		prepare.Latched = on.For == 0 && strings.EqualFold(on.Point, off.Point) && strings.EqualFold(on.Point, action.Point)
		if !action.Mirrored {
			continue
		}
		prepare.Settle = contracts.Millis(action.Of.Settle)
		for _, running := range action.Expect {
			// A driver can wait only for a point of the same device.
			if device, point, _ := strings.Cut(running.Signal, "/"); device == a.request.Device {
				prepare.Feedback = point
			}
		}
	}
	return prepare
}

func (p *policy) askPlan(a *attempt, prepare contracts.Prepare) error {
	prepare.Nonce = rand.Text()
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
	a.facts.Plan = contracts.Plan{}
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
	f, target := &a.facts, a.facts.Target()
	f.Holds, f.Distrust, f.OnFor, f.SinceLast, f.Unbound = p.holds.on(p.rules.Names, a.targets()), p.fork.problem(), p.points.onFor(target), nil, a.unsurveyed
	if rules.Differ(p.rules.Plant.Definition(f.Request.Device, f.Plan.Point), f.Plan.Definition) {
		f.Holds = p.holds.near(p.rules.Plant, target)
	}
	mover := p.commands.moving(p.rules.Names)[p.rules.Names.Key(target)]
	f.Moving = mover != nil && !p.rules.Reverses(f, mover.target(), mover.Outcome.Value)
	if why := p.surveys.unbound[a.request.Device]; why != "" {
		f.Unbound = contracts.Errorf(codeLimitUnbound, "%s", why)
	}
	if last := p.points.latestOn(p.rules.Names, target); !last.at.IsZero() {
		f.SinceLast = new(time.Since(last.at))
	}
	written := []string{target}
	if f.Reserved = ""; a.runPlan != nil {
		written = a.points()
	}
	for _, other := range p.commands.runsOn(p.rules.Names, written, a.step) {
		f.Reserved = fmt.Sprintf("%s is running %s (command %s), which has reserved %s; until it ends, those take only a stop",
			other.request.Principal, other.Outcome.Action, other.request.ID, strings.Join(other.Points, ", "))
	}
	if a.step != nil && a.step.run.ended.Err() != nil {
		f.Holds = nil // only its stops on failure are left, and a hold that ends a run must not leave its pump running
	}
	if a.ahead {
		// The run answers for the first two, and a step waits its turn.
		f.Holds, f.Reserved, f.SinceLast = nil, "", nil
	} else if f.InFrame {
		f.Holds, f.Reserved = nil, ""
	}
	f.Evidence = map[string]rules.Evidence{}
	for point, r := range a.readings {
		f.Evidence[point] = r.now()
	}
	var verdict rules.Verdict
	if a.frame != nil {
		verdict = p.consultFrame(a, judge)
	} else {
		verdict = judge(p.rules, f)
	}
	a.outcome.Checks, a.outcome.Warnings, a.outcome.For = verdict.Checks, verdict.Warnings, verdict.For
	if before, read := f.Evidence[target]; read {
		a.outcome.Before = before.Value
	}
	return verdict
}

func (p *policy) screen(a *attempt) rules.Verdict {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.consult(a, (*rules.Set).Screen)
}

// urgency lets a stop be journaled on a full disk.
func (a *attempt) urgency(verdict rules.Verdict) journal.Urgency {
	switch {
	case !verdict.Safe:
		return journal.Ordinary
	case a.facts.Principal.Kind == contracts.KindPerson:
		return journal.ForPerson
	}
	return journal.ForStop
}

func (p *policy) dryRun(c *command, who contracts.Principal) (contracts.Outcome, error) {
	if !p.withinRate(c) {
		return contracts.Outcome{}, p.rateLimited()
	}
	o, _ := p.rehearse(c, who)
	return o, nil
}

// rehearse judges a command in full, and changes nothing.
func (p *policy) rehearse(c *command, who contracts.Principal) (contracts.Outcome, *contracts.Error) {
	a, refusal := p.newAttempt(c, who)
	o := &a.outcome
	if refusal != nil {
		o.Checks = append(o.Checks, contracts.Check{Name: "plan", Message: refusal.Message})
		if refusal.Code == contracts.CodeUnknownDevice || refusal.Code == contracts.CodeUnknownPoint {
			o.Error = refusal.Code // there is nothing to make a dry run of
		}
	} else {
		p.gather(a, p.screen(a))
		p.mu.Lock()
		verdict := p.consult(a, (*rules.Set).Judge)
		if refusal, o.Needs = verdict.Refusal, verdict.Needs; p.recorder.err != nil && !verdict.Safe {
			refusal = journalProblem(p.recorder.err)
			o.Checks = append(o.Checks, contracts.Check{Name: "journal", Message: refusal.Message})
		}
		p.mu.Unlock()
	}
	if _, stale := p.checkFresh(c.request.Origin); stale != nil {
		refusal, o.Checks = stale, append(o.Checks, contracts.Check{Name: "clock", Message: stale.Message})
	}
	o.Status, o.Time, o.WouldExecute = contracts.StatusDryRun, p.now().Round(0), new(refusal == nil)
	if refusal != nil {
		o.Message = refusal.Message
	}
	return *o, refusal
}

// execute takes a command as far as it can go. The caller holds its claim.
// approver is the person who has just approved it, if any.
func (p *policy) execute(c *command, who contracts.Principal, approver string) (contracts.Outcome, error) {
	a, refusal := p.newAttempt(c, who)
	a.facts.Approved, a.outcome.ApprovedBy = approver != "", approver
	defer func() { a.lease.release() }()
	for round := 1; refusal == nil; round++ {
		screened := p.screen(a)
		if refusal = screened.Refusal; refusal != nil {
			break
		}
		if refusal = p.lock(a, screened); refusal != nil {
			break
		}
		p.gather(a, screened)
		var granted *permit
		again := false
		outcome, err := p.conclude(c, a.outcome, func() (err error) {
			learned := p.learnSources(a)
			if again = a.lease != nil && !screened.Urgent && (a.lease.disturbed() || learned && !p.holdsLocks(a, screened)); !again {
				granted, err = p.decide(a)
			}
			return err
		})
		switch {
		case granted != nil:
			return p.follow(c, granted)
		case !again:
			return outcome, err
		case round == mostRounds:
			refusal = contracts.Errorf(contracts.CodeBusy, "stops kept changing the devices that this command depends on; try again with a new command_id")
		}
	}
	return p.reject(c, a.outcome, refusal, nil)
}

// decide judges the command and journals the decision. It returns a permit
// only once that is on disk. It is called with p.mu held.
func (p *policy) decide(a *attempt) (*permit, error) {
	verdict := p.consult(a, (*rules.Set).Judge)
	status, refusal := contracts.StatusRejected, verdict.Refusal
	if a.step != nil {
		if why := a.step.check(a.facts.Plan, verdict.Safe); why != nil {
			refusal = why
		} else if refusal == nil && verdict.Needs != "" {
			refusal = contracts.Errorf("approval_needed", "it needs an approval, which the run did not have")
		}
	}
	switch {
	case refusal != nil:
	case !verdict.Safe && p.holds.overtook(p.rules.Names, a.targets(), a.epoch):
		status, refusal = contracts.StatusCancelled, errOvertaken
	case a.phase == pending && a.Outcome.For > 0 && (verdict.For == 0 || verdict.For > a.Outcome.For):
		refusal = errPlanChanged
	case verdict.Needs != "":
		if refusal = p.commands.checkPendingRoom(a.command, verdict.Safe, a.facts.Principal.Kind == contracts.KindPerson); refusal == nil {
			return nil, p.commands.commit(journal.Change{}, p.makePending(a, verdict))
		}
	case !p.holdsLocks(a, verdict):
		refusal = contracts.Errorf(contracts.CodeBusy, "the rules changed while this command was being decided; try again with a new command_id")
	default:
		return p.grant(a, verdict)
	}
	return nil, p.refuse(a.command, a.outcome, status, refusal, a.evidence())
}
