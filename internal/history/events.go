package history

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// The kinds of [contracts.Event].
const (
	// EventState is a change of a bool or a text, and so of equipment's state.
	EventState = "state"
	// EventValue is a change of a writable number.
	EventValue = "value"
	// EventConnection is the loss of a device's readings, or their return.
	EventConnection = "connection"
)

const (
	usualEvents = 200
	mostEvents  = 1000
	// mostRecounts is how many bursts that lie across since or until are read to be counted.
	mostRecounts = 300
)

// activity is a point's events in a period. Its burst sums up all that lie wholly within.
type activity struct {
	burst
	series *series
	// start is a change at or before the first, from which its entries can be followed.
	start int64
}

func (a *activity) add(first, last, count int64) {
	if a.count == 0 {
		a.first, a.last = first, last
	}
	a.first, a.last, a.count = min(a.first, first), max(a.last, last), a.count+count
}

// eventSearch answers one [contracts.EventsQuery].
type eventSearch struct {
	*Store
	contracts.EventsQuery
	zone         *time.Location
	since, until int64
	result       contracts.Events
}

func (e *eventSearch) wants(kind string) bool {
	return len(e.Kinds) == 0 || slices.Contains(e.Kinds, kind)
}

// Events answers from the index, and reads the blocks only of the points whose events it returns.
func (s *Store) Events(ctx context.Context, plant *config.Plant, q contracts.EventsQuery, now time.Time) (_ contracts.Events, err error) {
	defer func() { err = s.explain(err) }()
	if q.Until.IsZero() || q.Until.After(now) {
		q.Until = now
	}
	if q.Since.After(q.Until) || q.Until.Sub(q.Since) > tool.LongestPeriod || q.Fold < 0 || q.Limit < 0 {
		return contracts.Events{}, invalid("since must be before until, by at most 20 years, and fold and limit cannot be negative")
	}
	for _, kind := range q.Kinds {
		if kinds := []string{EventState, EventValue, EventConnection}; !slices.Contains(kinds, kind) {
			return contracts.Events{}, invalid("kinds: %.40q is none of %q", kind, kinds)
		}
	}
	points, err := s.choose(plant, choice{names: q.Points, wired: true})
	if err != nil {
		return contracts.Events{}, err
	}
	q.Limit = min(cmp.Or(q.Limit, usualEvents), mostEvents)
	e := &eventSearch{s, q, plant.Timezone, q.Since.UnixMilli(), q.Until.UnixMilli(), contracts.Events{Events: []contracts.Event{}}}
	if err := e.connections(points); err != nil {
		return contracts.Events{}, err
	}
	if kept := now.Add(-s.settings.Load().Keep); q.Since.Before(kept) {
		e.since, e.result.KeptFrom = kept.UnixMilli(), kept.In(e.zone).Truncate(time.Second)
	}
	active, err := e.activities(ctx, points)
	for _, a := range active {
		if e.folds(int(a.count)) {
			e.result.Total++
		} else {
			e.result.Total += int(a.count)
		}
	}
	slices.SortFunc(active, func(a, b *activity) int { return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(a.point, b.point)) })
	for i := 0; err == nil && i < len(active) && active[i].first < e.horizon(); i++ {
		err = e.list(ctx, active[i])
	}
	return e.result, err
}

func (e *eventSearch) folds(count int) bool { return e.Fold > 0 && count > e.Fold }

func (e *eventSearch) time(ms int64) time.Time { return time.UnixMilli(ms).In(e.zone) }

// horizon is the time from which no more events are wanted.
func (e *eventSearch) horizon() int64 {
	if events := e.result.Events; len(events) == e.Limit {
		return events[e.Limit-1].Time.UnixMilli()
	}
	return math.MaxInt64
}

// keep puts an event in its place, if it is among the oldest.
func (e *eventSearch) keep(event contracts.Event) {
	i, _ := slices.BinarySearchFunc(e.result.Events, event, func(a, b contracts.Event) int { return cmp.Or(a.Time.Compare(b.Time), -1) })
	if i < e.Limit {
		e.result.Events = slices.Insert(e.result.Events[:min(len(e.result.Events), e.Limit-1)], i, event)
	}
}

func (e *eventSearch) connections(points []*series) error {
	if !e.wants(EventConnection) {
		return nil
	}
	byDevice := map[string][]contracts.Event{}
	for i, p := range points {
		if i == 0 || p.device != points[i-1].device {
			byDevice[p.device] = nil
		}
	}
	add := func(device string, at int64, cause string) {
		if events, chosen := byDevice[device]; chosen && e.since <= at && at <= e.until {
			event := contracts.Event{Time: e.time(at), Kind: EventConnection, Target: device, To: contracts.Bool(cause == ""), Cause: cause}
			if len(events) == 0 || events[len(events)-1].To != event.To {
				byDevice[device] = append(events, event)
			}
		}
	}
	// What is not yet on the disk is taken first, so that a flush in between can only show it twice.
	e.mu.Lock()
	recents := slices.Clone(e.unsavedLinks)
	for _, l := range e.links {
		if l.lostAt == 0 && l.until > 0 { // it is lost from then, if that has passed
			recents = append(recents, linkChange{l.until, l.device, cmp.Or(l.cause, CauseNoData)})
		}
	}
	e.mu.Unlock()
	stored := map[string]int64{}
	err := each(e.reader, func(rows *sql.Rows) error {
		var r linkChange
		err := rows.Scan(&r.at, &r.device, &r.cause)
		add(r.device, r.at, r.cause)
		stored[r.device] = r.at
		return err
	}, "SELECT * FROM links WHERE at BETWEEN ? AND ? ORDER BY at", e.since, e.until)
	for _, r := range recents {
		if r.at > stored[r.device] {
			add(r.device, r.at, r.cause)
		}
	}
	for _, device := range slices.Sorted(maps.Keys(byDevice)) {
		events := byDevice[device]
		if last := len(events) - 1; e.folds(len(events)) {
			events[0].Count, events[0].LastTime, events[0].Last = len(events), events[last].Time, events[last].To
			events = events[:1]
		}
		for _, event := range events {
			e.result.Total++
			e.keep(event)
		}
	}
	return err
}

// activities returns those of the points that had events, from the index and from their heads.
func (e *eventSearch) activities(ctx context.Context, points []*series) (active []*activity, err error) {
	// A point's state is small, so that the lock is held for a moment even with very many.
	type state struct {
		activity
		sealed   int64
		writable bool
	}
	var heads []series
	e.mu.Lock()
	states := make([]state, len(e.series)+1)
	for _, p := range points {
		states[p.id] = state{activity: activity{series: p}, sealed: p.sealed, writable: p.writable}
		if (p.hasStates || p.writable) && len(p.head) > 0 && p.last.at >= e.since && p.sealed < e.until {
			heads = append(heads, *p)
		}
	}
	e.mu.Unlock()
	var across []burst
	take := func(b burst) {
		st := &states[b.point]
		switch wanted := b.ofNumbers && st.writable && e.wants(EventValue) || !b.ofNumbers && e.wants(EventState); {
		case !wanted || st.series == nil || b.last < e.since || b.first > e.until:
		case b.first >= e.since && b.last <= e.until:
			st.add(b.first, b.last, b.count)
		default:
			across = append(across, b)
		}
	}
	err = each(e.reader, func(rows *sql.Rows) error {
		var hour int64
		var encoded sql.RawBytes
		return cmp.Or(rows.Scan(&hour, &encoded), readBursts(hour, encoded, func(b burst) {
			if 0 < b.point && b.point < int64(len(states)) && b.last <= states[b.point].sealed { // a later one is in its head
				take(b)
			}
		}))
	}, "SELECT * FROM events WHERE hour BETWEEN ? AND ?", e.since/hourMs, e.until/hourMs)
	var all []entry
	for i, p := range heads {
		all = slices.AppendSeq(all[:0], entries(string(p.head), p.sealed))
		found, _ := bursts(&heads[i], p.sealedValue, all)
		for _, b := range found {
			take(b)
		}
	}
	recounts := 0
	for _, b := range across {
		st := &states[b.point]
		if st.start = cmp.Or(min(st.start, b.first), b.first); b.count == 2 {
			for _, at := range []int64{b.first, b.last} {
				if e.since <= at && at <= e.until {
					st.add(at, at, 1)
				}
			}
		} else if recounts++; recounts <= mostRecounts && err == nil {
			err = e.changes(ctx, &e.views([]*series{st.series})[0], b.first, min(b.last, e.until), func(event contracts.Event) bool {
				st.add(event.Time.UnixMilli(), event.Time.UnixMilli(), 1)
				return true
			})
		} else {
			first, last := max(b.first, e.since), min(b.last, e.until)
			st.add(first, last, max(b.count*(last-first)/(b.last-b.first), 1))
			e.result.Approximate = true
		}
	}
	for id := range states {
		if st := &states[id]; st.count > 0 {
			st.point, st.start = int64(id), min(cmp.Or(st.start, st.first), st.first)
			active = append(active, &st.activity)
		}
	}
	return active, err
}

// changes visits a point's events from since on, up to until. start is the time of one of its changes.
func (e *eventSearch) changes(ctx context.Context, v *view, start, until int64, visit func(contracts.Event) bool) error {
	// The state that equipment has left lies before the time in which it was changing.
	from := start
	err := e.walk(ctx, v, everyChange, start, start, func(x entry, _ int64) bool {
		if x.kind == kindGap && x.text == contracts.CodeChanging {
			from = x.at
		}
		return false
	})
	if err != nil {
		return err
	}
	value, afterGap := "", false
	return e.walk(ctx, v, everyChange, from, until, func(x entry, _ int64) bool {
		was, wasGap := value, afterGap
		var changed bool
		value, changed = follow(value, x)
		// Equipment that is on its way from one state to the next has been watched all along.
		afterGap = x.kind == kindGap && (wasGap || x.text != contracts.CodeChanging)
		if x.kind == kindGap || !changed && x.at != start || x.at < max(start, e.since) {
			return true
		}
		event := contracts.Event{Time: e.time(x.at), Kind: EventState, Target: v.fullName(), Writable: v.writable, From: valueOf(was), To: valueOf(value), AfterGap: wasGap}
		if !isState(value) {
			event.Kind = EventValue
			for _, era := range v.eras {
				if era.Start <= x.at {
					event.Unit = era.Name
				}
			}
		}
		return !e.wants(event.Kind) || event.Kind == EventValue && !v.writable || visit(event)
	})
}

func (e *eventSearch) list(ctx context.Context, a *activity) error {
	v, folded := &e.views([]*series{a.series})[0], e.folds(int(a.count))
	var first *contracts.Event
	until := min(a.last, e.horizon())
	if folded && !e.result.Approximate {
		until = a.first
	}
	err := e.changes(ctx, v, a.start, until, func(event contracts.Event) bool {
		if first = &event; !folded {
			e.keep(event)
		}
		return !folded && event.Time.UnixMilli() < e.horizon()
	})
	if err != nil || !folded || first == nil {
		return err
	}
	first.Count, first.LastTime = int(a.count), e.time(a.last)
	err = e.walk(ctx, v, everyChange, a.last, a.last, func(x entry, _ int64) bool {
		if x.kind != kindGap {
			first.Last = valueOf(x.text)
		}
		return true
	})
	e.keep(*first)
	return err
}
