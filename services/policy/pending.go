package policy

import (
	"cmp"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/journal"
)

const (
	roleApprover        = "approver"
	codeDenied          = "denied"
	confirmationTimeout = 300 * time.Second
	mostPendingEach     = 100
	mostPending         = 500
)

// pending lists the pending commands, oldest first. It is called with p.mu held.
func (p *policy) pending() []*command {
	var list []*command
	for _, c := range p.live {
		if c.isPending() {
			list = append(list, c)
		}
	}
	slices.SortFunc(list, func(a, b *command) int {
		return cmp.Or(a.PendingSince.Compare(b.PendingSince), cmp.Compare(a.key(), b.key()))
	})
	return list
}

// checkPendingRoom keeps one principal from burying the approvers. It is called with p.mu held.
func (p *policy) checkPendingRoom(c *command) *contracts.Error {
	all := p.pending()
	total := len(all)
	own := len(slices.DeleteFunc(all, func(other *command) bool { return other.request.Principal != c.request.Principal }))
	if !c.isPending() && (own >= mostPendingEach || total >= mostPending) {
		return contracts.Errorf(contracts.CodeBusy, "%d commands are pending already, %d of them yours; wait until some are decided", total, own)
	}
	return nil
}

// makePending is called with p.mu held.
func (p *policy) makePending(a *attempt, needs string) update {
	o, timeout := a.outcome, p.rules.ApprovalTimeout
	o.Message = "nothing has happened yet: a person with the role approver must approve this command. Look up its command_id for the outcome"
	if needs == contracts.NeedsConfirmation {
		o.Message, timeout = "nothing has happened yet: confirm this command to carry it out", confirmationTimeout
	}
	o.Status, o.Needs, o.ExpiresAt = contracts.StatusPending, needs, p.now().Add(timeout).Round(0)
	return p.moveTo(a.command, o, func(c *command, r *journal.Record) {
		c.PendingSince, c.expires = p.now().Round(0), time.Now().Add(timeout)
		r.Details.Message, r.Details.Checks, r.Details.Warnings, r.Details.Evidence = "", o.Checks, o.Warnings, a.evidence()
	})
}

// expirePending goes by whichever clock runs out first.
func (p *policy) expirePending() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.pending() {
		if time.Now().Before(c.expires) && p.now().Before(c.Outcome.ExpiresAt) {
			continue
		}
		why := contracts.Errorf("expired", "the %s did not come in time; if the command is still wanted, ask again with a new command_id", c.Outcome.Needs)
		u := p.moveTo(c, refused(c.Outcome, contracts.StatusExpired, why), nil)
		p.commitEventually(u.change)
		p.apply(u)
	}
}

// cancelPending ends the pending commands within a scope, apart from one. It is called with p.mu held.
func (p *policy) cancelPending(scope string, except *command, cause string) (updates []update) {
	for _, c := range p.pending() {
		if c != except && slices.Contains(c.scopes(), scope) {
			why := &contracts.Error{Message: "nothing was written: the command was cancelled by " + cause}
			updates = append(updates, p.moveTo(c, refused(c.Outcome, contracts.StatusCancelled, why), nil))
		}
	}
	return updates
}

// decidePending carries out a confirmation, a cancellation, an approval or a denial.
func (p *policy) decidePending(o *order) (contracts.Outcome, error) {
	key := keyOf(o.Command.Principal, o.Command.ID)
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

// recordDecision journals an order on a command. The outcome is still pending
// exactly if the command must now be run afresh.
func (p *policy) recordDecision(o *order, key commandKey) (c *command, outcome contracts.Outcome, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c, err = p.find(key); err != nil {
		return nil, outcome, err
	}
	if c == nil {
		return nil, outcome, p.refuseOrder(o, contracts.Errorf(contracts.CodeUnknownCommand, "there is no command %.140s", key))
	}
	o.target = c.target()
	if why := mayDecide(o, c); why != nil {
		return nil, outcome, p.refuseOrder(o, why)
	}
	if !c.isPending() {
		return c, c.Outcome, nil // a repeat returns the first outcome
	}
	if why := cmp.Or(o.stale, checkAwaits(o, c)); why != nil {
		return nil, outcome, p.refuseOrder(o, why)
	}
	var updates []update
	switch o.Kind {
	case contracts.OrderCancel:
		why := &contracts.Error{Message: "nothing was written: the command was cancelled by its requester"}
		updates = append(updates, p.moveTo(c, refused(c.Outcome, contracts.StatusCancelled, why), nil))
	case contracts.OrderDeny:
		why := contracts.Errorf(codeDenied, "%s denied the command; do not ask again unless something has changed. Their reason: %q", o.Principal, o.Reason)
		updates = append(updates, p.moveTo(c, refused(c.Outcome, contracts.StatusRejected, why), nil))
	}
	if err := p.enact(p.orderRecord(o, orderOutcomes[o.Kind], journal.Details{Value: c.Outcome.Value, Summary: c.Outcome.Summary}), updates...); err != nil {
		return nil, outcome, err
	}
	c.Confirmed = c.Confirmed || o.Kind == contracts.OrderConfirm
	return c, c.Outcome, nil
}

func mayDecide(o *order, c *command) *contracts.Error {
	isRequester := o.Principal == c.request.Principal
	switch byRequester := o.Kind == contracts.OrderConfirm || o.Kind == contracts.OrderCancel; {
	case byRequester && !isRequester:
		return contracts.Errorf(codeForbidden, "only its requester can %s a command", o.Kind)
	case !byRequester && (o.who.Kind != contracts.KindPerson || !o.who.HasRole(roleApprover)):
		return contracts.Errorf(codeForbidden, "only a person with the role %s can %s a command, and %s is not one", roleApprover, o.Kind, o.Principal)
	case o.Kind == contracts.OrderApprove && isRequester:
		return contracts.Errorf(codeForbidden, "a command must be approved by a person other than its requester")
	case o.Request != c.digest():
		return contracts.Errorf(codeForbidden, "the decision was signed for another request than this one")
	}
	return nil
}

func checkAwaits(o *order, c *command) *contracts.Error {
	if o.Kind == contracts.OrderApprove && c.Outcome.Needs != contracts.NeedsApproval ||
		o.Kind == contracts.OrderConfirm && c.Outcome.Needs != contracts.NeedsConfirmation {
		return contracts.Errorf("not_awaited", "the command is waiting for its %s", c.Outcome.Needs)
	}
	return nil
}
