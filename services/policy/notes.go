package policy

import (
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

// noteRate keeps notes, which need no role, from filling the disk.
var noteRate = rules.RateLimit{PerSecond: 1.0 / 60, Burst: 60}

// note journals a line for the next shift, and returns its time.
func (p *policy) note(o *operatorAction) (time.Time, error) {
	switch {
	case o.who.Kind == contracts.KindService:
		return time.Time{}, contracts.Errorf(contracts.CodeForbidden, "only an agent or a person can add a note")
	case strings.TrimSpace(o.Reason) == "":
		return time.Time{}, contracts.Errorf(contracts.CodeInvalidArguments, "the note has no text")
	case o.stale != nil:
		return time.Time{}, o.stale
	case !p.gate.allow(allowance{o.Principal, "note"}, noteRate, 0):
		return time.Time{}, contracts.Errorf("rate_limited", "a principal may add %d notes, and then one a minute", noteRate.Burst)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	change := p.actionRecord(o, actionOutcomes[o.Kind], journal.Details{})
	change.Urgency = journal.Ordinary // the reserve is for stops and holds
	return change.Records[0].Time, p.recorder.commit(change)
}
