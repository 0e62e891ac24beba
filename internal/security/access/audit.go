package access

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/resolve"
)

// targets narrows those of a search of the log to the view. Without any, it is all of the view.
func (s screen) targets(asked []string) []string {
	if asked != nil {
		// An empty list would mean the whole plant, so "-", which no record has, is always added.
		return append(slices.DeleteFunc(slices.Clone(asked), func(scope string) bool { return scope != contracts.WholeSite && !s.sees(scope) }), "-")
	}
	return slices.Concat(s.members, s.wired, s.procedures, []string{contracts.Procedures + "/" + contracts.ActionWriteMany, contracts.WholeSite})
}

// showsRecord keeps the records of what is in view, the principal's own, and the holds on the whole site.
// A command on equipment in view may be filed under an earlier name of its device, unless a hidden one has that now.
func (s screen) showsRecord(e *journal.Entry) bool {
	isHold := e.Action == string(contracts.OrderHold) || e.Action == string(contracts.OrderRelease)
	isOnEquipment := s.seen[strings.ToLower(e.Details.Equipment)] && !s.hides(resolve.Device(e.Target))
	return s.sees(e.Target) || isOnEquipment || e.Actor == s.principal || e.Target == contracts.WholeSite && isHold
}

// showsEntry also keeps a hold under a name that is gone, if it bound something in view. As
// [screen.showsHold] does, it gives that as the target, since the name may have been out of view.
func (s screen) showsEntry(e *journal.Entry) bool {
	covers := e.Details.Covers
	if e.Details.Covers = nil; s.showsRecord(e) {
		return true
	}
	i := slices.IndexFunc(covers, s.concerns)
	if i >= 0 {
		e.Target, e.Details = covers[i], journal.Details{Reason: Withheld}
	}
	return i >= 0
}

func (q question) timeline() (json.RawMessage, error) {
	query, err := decoded[journal.TimelineQuery](q.args, nil)
	if err != nil {
		return nil, err
	}
	query.Targets = q.targets(query.Targets)
	timeline, err := decoded[journal.Timeline](q.next(q.service, q.op, query))
	timeline.Entries = kept(timeline.Entries, q.showsEntry)
	return encoded(timeline, err)
}

// audit leaves out the signed messages, which cannot be sifted. A record then no longer verifies, so its own signature goes too.
func (q question) audit() (json.RawMessage, error) {
	query, err := decoded[contracts.AuditQuery](q.args, nil)
	if err != nil {
		return nil, err
	}
	if query.Target != "" {
		query.Targets = append(query.Targets, query.Target)
	}
	query.Target, query.Targets = "", q.targets(query.Targets)
	page, err := decoded[contracts.AuditPage](q.next(q.service, q.op, query))
	faults, at := page.Faults, -1
	page.Faults = nil
	page.Records = kept(page.Records, func(line *json.RawMessage) bool {
		at++
		e, err := decoded[journal.Entry](*line, nil)
		record, err := decoded[map[string]json.RawMessage](*line, err)
		if err != nil || !q.showsRecord(&e) {
			return false
		}
		e.Details.Signed = nil
		delete(record, "sig")
		delete(record, "prev")
		record["details"], _ = json.Marshal(e.Details) // it has just been decoded
		if *line, err = json.Marshal(record); err == nil && at < len(faults) {
			page.Faults = append(page.Faults, faults[at])
		}
		return err == nil
	})
	return encoded(page, err)
}
