package insight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/tool"
)

// The kinds of [Event].
const (
	KindAlarm            = "alarm"
	KindNote             = "note"
	KindHold             = "hold"
	KindCommand          = "command"
	KindConfiguration    = "configuration"
	KindConnection       = "connection"
	KindChangedElsewhere = "changed_elsewhere"
	KindState            = "state"
)

// Kinds are in the order in which they keep their place in an answer that is cut.
var Kinds = []string{KindAlarm, KindNote, KindHold, KindCommand, KindConfiguration, KindConnection, KindChangedElsewhere, KindState}

// fewestFolded is how many repeats it takes to fold them. Two are worth showing, each with its time.
const fewestFolded = 3

// Event is one thing that happened or, with a Count, the first of several alike.
type Event struct {
	Time     time.Time `json:"time"`
	Kind     string    `json:"kind,omitzero"`
	Target   string    `json:"target"`
	Text     string    `json:"text"`
	Count    int       `json:"count,omitzero"`
	LastTime time.Time `json:"last_time,omitzero"`

	// at orders events within a second. Events with the same alike are folded into one, and
	// those with the same similar are too if the answer would otherwise not fit.
	at             time.Time
	alike, similar string
	// rank is its kind's place in Kinds, or that of a kind that matters as much.
	rank int
}

func (e Event) latest() time.Time { return cmp.Or(e.LastTime, e.Time) }

// EventsQuery asks what happened. Without a Limit, the answer keeps to the budget.
type EventsQuery struct {
	tool.Period
	About string   `json:"about"`
	Kinds []string `json:"kinds"`
	Limit int      `json:"-"`
}

// Events are oldest first. Total counts them before any was left out.
type Events struct {
	history.Simulated
	Events  []Event        `json:"events"`
	Total   int            `json:"total"`
	LeftOut map[string]int `json:"left_out,omitzero"`
	Note    string         `json:"note,omitzero"`
	Unknown []string       `json:"unknown,omitzero"`
}

// Happened merges the audit log, the alarms and the history into one timeline.
func Happened(ctx context.Context, c client.Client, q EventsQuery) (result Events, err error) {
	since, until, err := c.Plant.InShifts(q.Period, time.Now()).Times(time.Now(), c.Plant.Timezone)
	if err != nil {
		return result, err
	}
	for _, kind := range q.Kinds {
		if !slices.Contains(Kinds, kind) {
			return result, contracts.Errorf(contracts.CodeInvalidArguments, "no kind of event is named %.40q; use %s", kind, strings.Join(Kinds, ", "))
		}
	}
	subject, err := About(ctx, c, q.About)
	if err != nil {
		if subject = formerly(ctx, c, strings.TrimSpace(q.About)); subject.Names == nil {
			return result, err
		}
	}
	t := newTimeline(c, subject, since, until, q.Kinds)
	if t.gather(ctx); t.answered == 0 {
		return result, t.failure
	}
	result.Unknown, result.SimulatedUntil = t.unknown, t.simulatedUntil
	fits := func() bool {
		if q.Limit > 0 {
			return len(result.Events) <= q.Limit
		}
		return len(result.Events) < 100 && sizeOf(result) <= budget
	}
	if result.Events = fold(t.events, false); !fits() {
		result.Events = fold(t.events, true)
	}
	if result.Total = len(result.Events); !fits() {
		result.cut(fits)
	}
	return result, nil
}

// cut keeps the kinds that matter most and, within a kind, the newest.
func (r *Events) cut(fits func() bool) {
	all := r.Events
	slices.SortStableFunc(all, func(a, b Event) int { return cmp.Or(a.rank-b.rank, b.at.Compare(a.at)) })
	r.Note = "Narrow since, about or kinds, or raise limit."
	keep := func(n int) bool {
		r.Events, r.LeftOut = all[:n], map[string]int{}
		for _, e := range all[n:] {
			r.LeftOut[e.Kind]++
		}
		return fits()
	}
	keep(max(1, sort.Search(len(all), func(n int) bool { return !keep(n + 1) })))
	sortByTime(r.Events)
}

func sortByTime(events []Event) {
	slices.SortStableFunc(events, func(a, b Event) int { return a.at.Compare(b.at) })
}

// fold makes one event of repeats or, loosely, also of those that differ only in a value.
func fold(events []Event, loosely bool) []Event {
	keys, groups := make([]string, len(events)), map[string][]int{}
	for i, e := range events {
		if keys[i] = e.Kind + e.Target + cmp.Or(e.alike, e.Text); loosely && e.similar != "" {
			keys[i] = e.Kind + e.Target + e.similar
		}
		groups[keys[i]] = append(groups[keys[i]], i)
	}
	folded := []Event{}
	for i, e := range events {
		switch group := groups[keys[i]]; {
		case len(group) < fewestFolded:
		case group[0] != i:
			continue
		default:
			last := events[group[len(group)-1]]
			e.Count, e.LastTime = 0, last.latest()
			for _, j := range group {
				e.Count += max(events[j].Count, 1)
			}
			if slices.ContainsFunc(group, func(j int) bool { return events[j].alike != e.alike }) {
				e.Text = fmt.Sprintf("%s; last: %s", shorten(e.Text, longestText/2), shorten(last.Text, longestText/2))
			}
		}
		folded = append(folded, e)
	}
	return folded
}

// AddNote journals a line for the timeline under the principal's name, or the connection's own.
func AddNote(ctx context.Context, c client.Client, principal, text, about string) (Event, error) {
	if len(text) > contracts.MaxText {
		return Event{}, contracts.Errorf(contracts.CodeTooLarge, "a note has at most %d bytes, and this one has %d; split it", contracts.MaxText, len(text))
	}
	subject, err := About(ctx, c, about)
	if err != nil {
		return Event{}, err
	}
	if len(subject.Names) > 1 {
		return Event{}, contracts.Errorf(contracts.CodeInvalidArguments, "a note is about one thing, and %.80q matches %s", about, strings.Join(some(subject.Names, 5), ", "))
	}
	order := contracts.Order{Origin: contracts.Origin{Principal: principal}, Kind: contracts.OrderNote, Target: strings.Join(subject.Names, ""), Reason: strings.TrimSpace(text)}
	at, err := client.Order[time.Time](ctx, c, order)
	return Event{Time: local(c, at), Kind: KindNote, Target: cmp.Or(order.Target, contracts.WholeSite), Text: cmp.Or(principal, c.Conn.Name()) + ": " + order.Reason}, err
}
