package policy

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/plantbus/plantbus/contracts"
)

func (p *policy) activeAlarms() []contracts.Alarm {
	p.mu.Lock()
	defer p.mu.Unlock()
	active := []contracts.Alarm{}
	raise := func(kind, target, detail string) {
		isSame := func(a contracts.Alarm) bool { return a.Kind == kind && a.Target == target }
		if detail != "" && !slices.ContainsFunc(active, isSame) {
			active = append(active, contracts.Alarm{Kind: kind, Target: target, Active: true, Detail: detail, Time: p.now()})
		}
	}
	if p.recorder.err != nil {
		raise(codeJournal, contracts.Policy, journalProblem(p.recorder.err).Message)
	}
	raise(codeDiverged, contracts.Policy, p.fork.problem())
	for _, h := range p.holds.all() {
		raise("hold_widened", h.Target, h.Widened)
	}
	for _, device := range slices.Sorted(maps.Keys(p.surveys.unbound)) {
		raise(codeLimitUnbound, device, p.surveys.unbound[device])
	}
	for _, point := range slices.Sorted(maps.Keys(p.points.mismatches)) {
		if p.rules.Names.Actions(point) != nil { // or else no command could ever end it
			raise("return_mismatch", point, p.points.mismatches[point])
		}
	}
	for _, point := range slices.Sorted(maps.Keys(p.points.orphans)) {
		raise("return_blocked", point, point+" had a timed write whose return was never reported, and its device has left the configuration. The output may still be on: check it, or put the device back")
	}
	for _, key := range slices.Sorted(maps.Keys(p.partialRuns)) {
		// Each has a target of its own, so that acknowledging one does not hide the next.
		run := p.partialRuns[key]
		run.Kind, run.Target, run.Active, run.Time = contracts.AlarmRunPartial, run.Target+"/"+key, true, p.now()
		active = append(active, run)
	}
	return active
}

// publishAlarms tells of each alarm that has begun or ended. With again, it also
// repeats the others, for a bus that may have been away when they began.
func (p *policy) publishAlarms(again bool) {
	p.alarms.Lock()
	defer p.alarms.Unlock()
	active := p.activeAlarms()
	isIn := func(list []contracts.Alarm, a contracts.Alarm) bool {
		return slices.ContainsFunc(list, func(b contracts.Alarm) bool { return a.Kind == b.Kind && a.Target == b.Target })
	}
	news := slices.DeleteFunc(slices.Clone(active), func(a contracts.Alarm) bool { return !again && isIn(p.alarms.published, a) })
	for _, a := range p.alarms.published {
		if !isIn(active, a) {
			news = append(news, contracts.Alarm{Kind: a.Kind, Target: a.Target, Detail: "the trouble has ended", Time: p.now()})
		}
	}
	p.alarms.published = active
	for _, alarm := range news {
		if payload, err := json.Marshal(alarm); err == nil {
			_ = p.conn.Publish(payload, contracts.ChannelEvent, contracts.Policy, contracts.EventAlarm) // the next connection repeats it
		}
	}
}
