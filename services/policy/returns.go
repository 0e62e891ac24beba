package policy

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/bus"
)

// returnCheckTimeout is within the time that a driver waits for the answer to its report.
const returnCheckTimeout = 1500 * time.Millisecond

var returnTable = journal.Table[bool]("return")

// recordReturn journals, once, a service's report that a timed write has ended.
func (p *policy) recordReturn(signed contracts.Envelope) error {
	service := signed.Signer()
	report, err := bus.Verify[contracts.Return](p.conn, service, signed.Bytes())
	if err != nil {
		return p.unauthenticated(signed, err)
	}
	// A device that has left the configuration has no owner, and its report is still wanted.
	p.mu.Lock()
	former := p.formerOwners[report.Device]
	p.mu.Unlock()
	if owner, err := p.plant().Owner(report.Device); report.Site != p.conn.Site() || err == nil && owner != service && former != service {
		return p.unauthenticated(signed, fmt.Errorf("%s does not own %.80q on this site", service, report.Device))
	}
	if !p.gate.allow(allowance{service, "return"}, p.currentRules().RateLimit, len(signed.Payload)) {
		return p.rateLimited()
	}
	target := report.Device + "/" + report.Point
	status, doubt := p.checkReturn(target, report)
	if status == "" {
		return contracts.Errorf(contracts.CodeChanging, "%s; report it again", doubt)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	key := service + "/" + report.Ticket
	if _, recorded, err := returnTable.Get(p.journal, key); recorded || err != nil {
		return err
	}
	message := fmt.Sprintf("due at %s, ended at %s (%s)", report.Due.Format(time.RFC3339Nano), report.Time.Format(time.RFC3339Nano), report.Cause)
	equipment, action := equipmentOf(p.rules.Names, target, report.Value)
	change := journal.Change{Urgency: journal.ForStop, Records: []journal.Record{{
		Time: p.now(), Actor: service, Action: "return", Target: target, Outcome: string(status),
		Details: journal.Details{
			CommandID: report.CommandID, Equipment: equipment, EquipmentAction: action, Requester: report.Principal, Value: report.Value, Late: report.Late, Signed: &signed,
			Message: strings.TrimSuffix(message+", but "+doubt, ", but "),
		},
	}}}
	returnTable.Put(&change, key, true, false)
	p.points.endChain(&change, target, func(chain timedChain) bool { return chain.Last == report.Ticket })
	if doubt != "" && status != contracts.StatusSent {
		p.points.noteReturn(&change, target, fmt.Sprintf("%s is back at %s, but %s", target, report.Value, doubt))
	} else if status == contracts.StatusApplied {
		p.points.noteReturn(&change, target, "")
	}
	return p.recorder.commit(change)
}

// checkReturn holds equipment's return to feedback that its driver cannot see. There
// is no status while the motor may still be running down.
func (p *policy) checkReturn(target string, report contracts.Return) (status contracts.Status, doubt string) {
	p.mu.Lock()
	f, latest := p.feedbackOf(target, contracts.Plan{Value: report.Value}, report.Value), p.points.latestTicket(target)
	p.mu.Unlock()
	if f == nil || f.Expect == nil && resolve.Device(f.Point) == report.Device || report.Status != contracts.StatusApplied && report.Status != contracts.StatusSent {
		return report.Status, ""
	}
	if latest != "" && latest != report.Ticket {
		return contracts.StatusSent, "a later command came before its feedback " + f.Point + " was read"
	}
	// Either way round, so that a driver's clock that is ahead cannot put the record off for good.
	settled := p.now().Sub(report.Time).Abs() >= f.Settle.Duration()
	ctx, cancel := context.WithTimeout(p.ctx, returnCheckTimeout)
	defer cancel()
	seen := p.look(ctx, f, report.Value)
	switch {
	case seen.follows:
		return contracts.StatusApplied, ""
	case !settled:
		return "", "its feedback " + f.Point + " has not followed yet"
	case seen.fault != nil:
		return contracts.StatusUnknown, fmt.Sprintf("its feedback %s cannot be read: %s", seen.signal, seen.fault.Message)
	}
	return contracts.StatusMismatch, fmt.Sprintf("its feedback %s reads %s", seen.signal, seen.value)
}
