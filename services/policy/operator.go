package policy

import (
	"cmp"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
)

const (
	codeMissingReason  = "missing_reason"
	codeOutcomeUnknown = "outcome_unknown"
)

// actionOutcomes are the kinds of operator action, and what the journal says of each once it is done.
var actionOutcomes = map[contracts.OrderKind]string{
	contracts.OrderConfirm: "confirmed", contracts.OrderCancel: "withdrawn",
	contracts.OrderApprove: "approved", contracts.OrderDeny: "denied",
	contracts.OrderHold: "held", contracts.OrderRelease: "released", contracts.OrderAccept: "accepted", contracts.OrderReload: "loaded", contracts.OrderNote: "noted",
	contracts.OrderAcknowledge: "acknowledged", contracts.OrderShelve: "shelved", contracts.OrderUnshelve: "unshelved",
	contracts.OrderWatch: "watched", contracts.OrderUnwatch: "unwatched",
}

// operatorAction is an authenticated [contracts.Order]: an approval, a hold, a reload or the like.
type operatorAction struct {
	contracts.Order
	signed contracts.Envelope
	who    contracts.Principal
	// stale says why it is too old to take effect, if it is.
	stale *contracts.Error
	// target is what its record is filed under.
	target string
	// inTime is set, under policy.mu, once it has stopped a command that was already permitted.
	inTime bool
}

func (p *policy) takeAction(sender string, signed contracts.Envelope) (any, error) {
	message, who, err := authenticate[contracts.Order](p, signed)
	if err != nil {
		return nil, p.unauthenticated(signed, err)
	}
	if actionOutcomes[message.Kind] == "" || contracts.CheckName(message.ID) != nil || message.Principal == contracts.Anonymous ||
		len(message.Reason) > contracts.MaxText || len(message.Target)+len(message.Alarm) > contracts.MaxText {
		return nil, contracts.Errorf(contracts.CodeInvalidArguments, "an order needs a known kind, an id, a principal, and a reason of at most %d bytes", contracts.MaxText)
	}
	if !p.firstSight(signed) {
		return nil, errSilence
	}
	if !p.gate.allow(allowance{message.Principal, "order"}, p.currentRules().RateLimit, len(signed.Payload)) {
		return nil, p.rateLimited()
	}
	p.noteUse(message.Principal)
	o := &operatorAction{Order: message, signed: signed, who: who, target: cmp.Or(message.Target, contracts.WholeSite)}
	_, o.stale = p.checkFresh(o.Origin)
	switch o.Kind {
	case contracts.OrderHold:
		return p.hold(o)
	case contracts.OrderNote:
		return p.note(o)
	case contracts.OrderRelease:
		return p.release(o)
	case contracts.OrderReload:
		return p.reloadAsked(o)
	case contracts.OrderAccept:
		return p.acceptFork(o)
	case contracts.OrderAcknowledge, contracts.OrderShelve, contracts.OrderUnshelve, contracts.OrderWatch, contracts.OrderUnwatch:
		return struct{}{}, p.recordAlarmAction(sender, o)
	}
	return p.decidePending(o)
}

func (p *policy) recordAlarmAction(sender string, o *operatorAction) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	why := o.checkPerson(o.Kind == contracts.OrderShelve)
	if o.Kind == contracts.OrderWatch || o.Kind == contracts.OrderUnwatch {
		why = o.stale // a watch moves nothing, and only the alarms service knows whose it is
	} else if why == nil && len(o.who.Roles) == 0 {
		why = contracts.Errorf(contracts.CodeForbidden, "%s has no role, and so may look and place holds, but not %s an alarm", o.Principal, o.Kind)
	}
	if why == nil && sender != contracts.Alarms {
		why = contracts.Errorf(contracts.CodeForbidden, "whatever is done to an alarm goes through the alarms service, or the log would have it and the alarm would not")
	}
	if why != nil {
		return p.refuseAction(o, why)
	}
	return p.recorder.commit(p.actionRecord(o, actionOutcomes[o.Kind], journal.Details{Alarm: o.Alarm, For: o.For, Summary: o.Condition}))
}

// firstSight makes an action good once, however often the broker delivers it.
func (p *policy) firstSight(signed contracts.Envelope) bool {
	digest := contracts.Digest(signed.Payload)
	claim, err := p.claims.acquire(p.ctx, digest)
	defer claim.release()
	if err != nil || p.gate.isSpent(digest) {
		return false
	}
	p.spend(signed)
	return true
}

// checkPerson is for the actions that restrict the plant, or lift a restriction.
func (o *operatorAction) checkPerson(needsReason bool) *contracts.Error {
	if o.who.Kind != contracts.KindPerson {
		return contracts.Errorf(contracts.CodeForbidden, "only a person can %s, and %s is of the kind %s", o.Kind, o.Principal, o.who.Kind)
	}
	if needsReason && strings.TrimSpace(o.Reason) == "" {
		return contracts.Errorf(codeMissingReason, "give a reason, for the audit log")
	}
	return o.stale
}

func (p *policy) actionRecord(o *operatorAction, outcome string, details journal.Details) journal.Change {
	details.CommandID, details.Requester = o.Command.ID, o.Command.Principal
	details.Reason, details.Signed = o.Reason, &o.signed
	change := journal.Change{Records: []journal.Record{{
		Time: p.now(), Actor: o.Principal, Action: string(o.Kind), Target: o.target, Outcome: outcome, Details: details,
	}}}
	if o.who.Kind == contracts.KindPerson {
		change.Urgency = journal.ForPerson
	}
	return change
}

// refuseAction journals a refusal if it can, and returns it. It is called with p.mu held.
func (p *policy) refuseAction(o *operatorAction, why *contracts.Error) error {
	if !p.refusals.countOnly(o.Principal, refusalKind{string(o.Kind), o.target, why.Code}, len(o.signed.Payload)) {
		_ = p.recorder.commit(p.actionRecord(o, string(contracts.StatusRejected), journal.Details{Error: why.Code, Message: why.Message})) // refused either way
	}
	return why
}
