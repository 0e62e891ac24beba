package policy

import (
	"fmt"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/journal"
	"github.com/plantbus/plantbus/sdk/bus"
)

var returnTable = journal.Table[bool]("return")

// recordReturn journals, once, a service's report that a timed write has ended.
func (p *policy) recordReturn(signed contracts.Envelope) error {
	service := signed.Signer()
	report, err := bus.Verify[contracts.Return](p.conn, service, signed.Bytes())
	if err != nil {
		return p.unauthenticated(signed, err)
	}
	// A device that has left the configuration has no owner, and its report is still wanted.
	if owner, err := p.env.Plant.Owner(report.Device); report.Site != p.conn.Site() || err == nil && owner != service {
		return p.unauthenticated(signed, fmt.Errorf("%s does not own %.80q on this site", service, report.Device))
	}
	if !p.gate.allow(allowance{service, "return"}, p.currentRules().RateLimit, len(signed.Payload)) {
		return p.rateLimited()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	key := service + "/" + report.Ticket
	if _, recorded, err := returnTable.Get(p.journal, key); recorded || err != nil {
		return err
	}
	change := journal.Change{Records: []journal.Record{{
		Time: p.now(), Actor: service, Action: "return", Target: report.Device + "/" + report.Point, Outcome: string(report.Status),
		Details: journal.Details{
			CommandID: report.CommandID, Requester: report.Principal, Value: report.Value, Late: report.Late, Signed: &signed,
			Message: fmt.Sprintf("due at %s, confirmed at %s (%s)", report.Due.Format(time.RFC3339Nano), report.Time.Format(time.RFC3339Nano), report.Cause),
		},
	}}}
	returnTable.Put(&change, key, true, false)
	return p.commit(change)
}
