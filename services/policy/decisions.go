package policy

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
)

const codeDenied = "denied"

// decidePending carries out a confirmation, a cancellation, an approval or a denial.
func (p *policy) decidePending(o *operatorAction) (contracts.Outcome, error) {
	key := keyOf(o.Command.Principal, o.Command.ID)
	// A denial does not queue behind the approval that it may still stop.
	if o.Kind == contracts.OrderDeny || o.Kind == contracts.OrderCancel {
		if outcome, answered, err := p.withdraw(o, key); answered {
			return outcome, err
		}
	}
	claim, err := p.claims.acquire(p.ctx, string(key))
	if err != nil {
		return contracts.Outcome{}, errSilence
	}
	defer claim.release()
	p.expirePending()
	c, outcome, err := p.recordDecision(o, key)
	if err != nil || outcome.Status != contracts.StatusPending {
		return outcome, err
	}
	// The requester may have been revoked, or lost a role, while it waited.
	_, who, err := authenticate[contracts.Request](p, c.Signed)
	if err != nil {
		return p.reject(c, outcome, contracts.Errorf(contracts.CodeUnauthenticated, "the request is no longer valid: %v", err), nil)
	}
	approver := ""
	if o.Kind == contracts.OrderApprove {
		approver = o.Principal
	}
	return p.execute(c, who, approver)
}

// withdraw ends a command that is not permitted yet, or a run, and has then answered. One whose
// permit is open it recalls, and only the result can show whether that was in time.
func (p *policy) withdraw(o *operatorAction, key commandKey) (outcome contracts.Outcome, answered bool, err error) {
	p.expirePending()
	p.mu.Lock()
	c := p.commands.live[key]
	var open *permit
	switch {
	case c == nil || mayDecide(o, c) != nil || o.stale != nil:
	case c.phase == pending:
		defer p.mu.Unlock()
		o.target = c.target()
		status, why := withdrawal(o)
		err = p.commands.commit(p.decisionRecord(o, c), c.refuse(status, why, p.now()))
		return c.Outcome, true, err
	case c.run != nil && c.phase != done:
		defer p.mu.Unlock()
		o.target = c.target()
		c.run.end(errors.New(o.Principal))
		if g := c.Permit; g != nil && g.Frame {
			p.work.start(func() { p.recall(g) })
		}
		p.recorder.commitEventually(p.decisionRecord(o, c))
		outcome = c.Outcome
		outcome.Message = "the run takes no further step, apart from its stops on failure; look up its command_id for what it has left"
		return outcome, true, nil
	case c.phase == permitted && !c.PendingSince.IsZero():
		open, o.target = c.Permit, c.target()
		open.withdrawn = cmp.Or(open.withdrawn, o)
	}
	p.mu.Unlock()
	if open != nil {
		p.recall(open)
	}
	return outcome, false, nil
}

func withdrawal(o *operatorAction) (contracts.Status, *contracts.Error) {
	if o.Kind == contracts.OrderCancel {
		return contracts.StatusCancelled, contracts.Errorf("cancelled", "nothing was written: the command was cancelled by its requester")
	}
	return contracts.StatusRejected, contracts.Errorf(codeDenied, "%s denied the command; do not ask again unless something has changed. Their reason: %q", o.Principal, o.Reason)
}

// recordDecision journals a decision on a command that is at rest. The outcome is
// still pending exactly if the command must now be run afresh.
func (p *policy) recordDecision(o *operatorAction, key commandKey) (c *command, outcome contracts.Outcome, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c, err = p.commands.find(p.grace, key); err != nil {
		return nil, outcome, err
	}
	if c == nil {
		return nil, outcome, p.refuseAction(o, contracts.Errorf(contracts.CodeUnknownCommand, "there is no command %.140s", key))
	}
	o.target = c.target()
	if why := mayDecide(o, c); why != nil {
		return nil, outcome, p.refuseAction(o, why)
	}
	switch {
	case o.inTime:
		return c, c.Outcome, nil
	case c.phase != pending && o.isRequesters():
		return c, c.repeated(), nil
	case c.phase != pending:
		return nil, outcome, p.refuseAction(o, tooLate(o, c.Outcome, p.plant().Timezone))
	}
	if why := cmp.Or(o.stale, checkAwaits(o, c)); why != nil {
		return nil, outcome, p.refuseAction(o, why)
	}
	var transitions []transition
	if o.Kind == contracts.OrderDeny || o.Kind == contracts.OrderCancel {
		status, why := withdrawal(o)
		transitions = append(transitions, c.refuse(status, why, p.now()))
	}
	change := p.decisionRecord(o, c)
	if c.IsStop {
		change.Urgency = max(change.Urgency, journal.ForStop)
	}
	if err := p.commands.commit(change, transitions...); err != nil {
		return nil, outcome, err
	}
	c.Confirmed = c.Confirmed || o.Kind == contracts.OrderConfirm
	return c, c.Outcome, nil
}

func (p *policy) decisionRecord(o *operatorAction, c *command) journal.Change {
	return p.actionRecord(o, actionOutcomes[o.Kind], journal.Details{Value: c.Outcome.Value, Summary: c.Outcome.Summary})
}

// tooLate tells the loser of a race what happened instead.
func tooLate(o *operatorAction, outcome contracts.Outcome, zone *time.Location) *contracts.Error {
	decision, story := "approval", "it is "
	if o.Kind == contracts.OrderDeny {
		decision = "denial"
	}
	if outcome.ApprovedBy != "" {
		story = outcome.ApprovedBy + " had approved it, and it is "
	}
	story += strings.TrimSuffix(string(outcome.Status)+" since "+outcome.Time.In(zone).Format(time.RFC3339)+": "+outcome.Message, ": ")
	return contracts.Errorf(contracts.CodeTooLate, "the %s of %s came too late, and changed nothing: %s", decision, outcome.CommandID, story)
}

func (o *operatorAction) isRequesters() bool {
	return o.Kind == contracts.OrderConfirm || o.Kind == contracts.OrderCancel
}

func mayDecide(o *operatorAction, c *command) *contracts.Error {
	switch isRequester := o.Principal == c.request.Principal; {
	case o.isRequesters() && !isRequester:
		return contracts.Errorf(contracts.CodeForbidden, "only its requester can %s a command", o.Kind)
	case !o.isRequesters() && (o.who.Kind != contracts.KindPerson || !o.who.HasRole(contracts.RoleApprover)):
		return contracts.Errorf(contracts.CodeForbidden, "only a person with the role %s can %s a command, and %s is not one", contracts.RoleApprover, o.Kind, o.Principal)
	case o.Kind == contracts.OrderApprove && isRequester:
		return contracts.Errorf(contracts.CodeForbidden, "a command must be approved by a person other than its requester")
	case o.Request != c.digest():
		return contracts.Errorf(contracts.CodeForbidden, "the decision was signed for another request than this one")
	}
	return nil
}

func checkAwaits(o *operatorAction, c *command) *contracts.Error {
	if o.Kind == contracts.OrderApprove && c.Outcome.Needs != contracts.NeedsApproval ||
		o.Kind == contracts.OrderConfirm && c.Outcome.Needs != contracts.NeedsConfirmation {
		return contracts.Errorf("not_awaited", "the command is waiting for its %s", c.Outcome.Needs)
	}
	return nil
}
