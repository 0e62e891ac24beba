package insight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// timeline gathers the events of a period from the audit log, the alarm history and the history of values.
type timeline struct {
	c            client.Client
	subject      Subject
	names        *resolve.Names
	since, until time.Time
	kinds        []string
	// most, if it is set, limits the log and the alarms to that many of their newest entries.
	most int
	// notShadow leaves out the commands of agents on trial.
	notShadow      bool
	withoutWatches bool

	events         []Event
	simulatedUntil time.Time
	// unknown says what is missing. answered counts the sources that gave anything, and failure is why another did not.
	unknown  []string
	answered int
	failure  error
}

func newTimeline(c client.Client, subject Subject, since, until time.Time, kinds []string) *timeline {
	if len(kinds) == 0 {
		kinds = Kinds
	}
	return &timeline{c: c, subject: subject, names: resolve.New(c.Plant), since: since, until: until, kinds: kinds}
}

func (t *timeline) wants(kinds ...string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return slices.Contains(t.kinds, kind) })
}

func (t *timeline) add(at time.Time, e Event) {
	if e.at, e.Time, e.LastTime = at, local(t.c, at), local(t.c, e.LastTime); t.wants(e.Kind) && !at.Before(t.since) && !at.After(t.until) {
		if e.rank == 0 {
			e.rank = slices.Index(Kinds, e.Kind)
		}
		t.events = append(t.events, e)
	}
}

func (t *timeline) gather(ctx context.Context) {
	var (
		log                           journal.Timeline
		alarms                        history.AlarmResult
		changes                       contracts.Events
		logErr, alarmsErr, changesErr error
		asked                         sync.WaitGroup
	)
	needsLog := t.wants(KindCommand, KindHold, KindConfiguration, KindNote, KindChangedElsewhere, KindState)
	needsChanges := t.wants(KindState, KindConnection, KindChangedElsewhere)
	if needsChanges {
		asked.Go(func() { changes, changesErr = t.askChanges(ctx) })
	}
	if t.wants(KindAlarm) {
		asked.Go(func() { alarms, alarmsErr = t.askAlarms(ctx) })
	}
	if needsLog {
		log, logErr = t.askLog(ctx)
	}
	asked.Wait()
	t.simulatedUntil = cmp.Or(changes.SimulatedUntil, alarms.SimulatedUntil)
	if t.took(needsLog, "commands, holds and notes, and so what changed elsewhere", logErr) {
		t.addRecords(log)
	}
	if t.took(t.wants(KindAlarm), "alarms", alarmsErr) {
		t.addAlarms(alarms)
	}
	if t.took(needsChanges, "states and connections", changesErr) {
		ours := writesIn(log, t.names)
		if logErr != nil {
			ours.from = t.until
		}
		t.addChanges(changes, ours)
	}
	sortByTime(t.events)
}

func (t *timeline) took(asked bool, what string, err error) bool {
	if err != nil {
		t.failure, t.unknown = err, append(t.unknown, what+": "+shorten(err.Error(), longestText))
	} else if asked {
		t.answered++
	}
	return asked && err == nil
}

func (t *timeline) lacks(format string, at time.Time) {
	t.unknown = append(t.unknown, fmt.Sprintf(format, local(t.c, at).Format(time.RFC3339)))
}

func (t *timeline) askLog(ctx context.Context) (journal.Timeline, error) {
	query := journal.TimelineQuery{Since: t.since, Until: t.until, OnlyNotes: slices.Equal(t.kinds, []string{KindNote}), Limit: t.most}
	if t.wants(KindChangedElsewhere, KindState) { // a command just outside the period may explain a change within it
		query.Since, query.Until = t.since.Add(-slowestPoll), t.until.Add(longestCommand)
	}
	if t.notShadow {
		query.Shadow = new(false)
	}
	if t.subject.names != nil {
		query.Targets = append(slices.Clip(t.subject.Names), contracts.WholeSite)
	}
	log, err := client.Ask[journal.Timeline](ctx, t.c, contracts.Policy, journal.OpTimeline, query)
	if err != nil || !query.OnlyNotes || query.Targets != nil || t.withoutWatches {
		return log, err
	}
	// The log's index of notes has no watches.
	query.OnlyNotes, query.Targets = false, []string{contracts.Alarms}
	watches, err := client.Ask[journal.Timeline](ctx, t.c, contracts.Policy, journal.OpTimeline, query)
	if log.Entries = append(watches.Entries, log.Entries...); watches.Next > 0 && watches.CutAt.After(log.CutAt) {
		log.Next, log.CutAt = watches.Next, watches.CutAt
	}
	return log, err
}

// askAlarms takes the newest, where there are more than a page.
func (t *timeline) askAlarms(ctx context.Context) (page history.AlarmResult, err error) {
	query := history.AlarmQuery{Period: tool.Period{Since: t.since.Format(time.RFC3339Nano), Until: t.until.Format(time.RFC3339Nano)}}
	if query.Limit = tool.LargestPage; t.most > 0 && t.subject.names == nil {
		query.Limit = float64(t.most)
	}
	call := contracts.Call{Name: history.ToolAlarmPast, Device: config.HistorianService}
	page, err = client.Call[history.AlarmResult](ctx, t.c, config.HistorianService, call, query)
	if err != nil || page.Next == "" {
		return page, err
	}
	query.Cursor = strconv.Itoa(page.Total - int(query.Limit))
	return client.Call[history.AlarmResult](ctx, t.c, config.HistorianService, call, query)
}

func (t *timeline) addAlarms(page history.AlarmResult) {
	if page.Total > len(page.Events) && len(page.Events) > 0 {
		t.lacks("alarms before %s: there are too many; ask for a shorter period", page.Events[0].Time)
	}
	for _, change := range page.Events {
		a := change.Alert
		if !t.subject.HasAlert(a) {
			continue
		}
		e := Event{Kind: KindAlarm, Target: a.Target, alike: a.ID + string(change.Change) + string(a.Severity) + change.By}
		name := strings.TrimSuffix(a.ID, ":"+a.Target)
		switch change.Change {
		case contracts.ChangeRaised, contracts.ChangeWorsened, contracts.ChangeEased:
			e.Text = fmt.Sprintf("%s %s, %s: %s", name, change.Change, a.Severity, shorten(a.Detail, longestText))
		default:
			e.Text = name + " " + string(change.Change) + after(" by ", change.By) + after(": ", shorten(change.Reason, longestText))
			e.rank = slices.Index(Kinds, KindCommand)
		}
		t.add(change.Time, e)
	}
}
