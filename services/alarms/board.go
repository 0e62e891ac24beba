package alarms

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
	"github.com/plantbus/plantbus/services/alarms/internal/watch"
)

// keptTransitions bounds the outbox.
const keptTransitions = 5000

// reader is one that goes through the transitions in order. Its name is stored.
type reader string

const (
	toBus     reader = "bus"
	toWebhook reader = "webhook"
)

// state is all that survives a restart.
type state struct {
	alarms map[string]*alarm.Alarm
	// outbox has the latest transitions, and cursors the last one that each reader is done with.
	outbox  []contracts.Transition
	cursors map[reader]int64
}

func (s *state) lastSeq() int64 {
	if len(s.outbox) == 0 {
		return 0
	}
	return s.outbox[len(s.outbox)-1].Seq
}

func (s *state) after(seq int64) []contracts.Transition {
	from, found := slices.BinarySearchFunc(s.outbox, seq, func(t contracts.Transition, seq int64) int { return cmp.Compare(t.Seq, seq) })
	if found {
		from++
	}
	return s.outbox[from:]
}

// board holds the alarms. It works from memory and the disk follows, because
// a full disk is just when people must still be told.
type board struct {
	log *slog.Logger
	// news is signalled when the outbox grows.
	news chan struct{}

	mu sync.Mutex
	state
	store      *store
	unobserved []contracts.Unobserved
}

func openBoard(dir string, log *slog.Logger) (b *board, err error) {
	b = &board{log: log, news: make(chan struct{}, 1)}
	b.store, b.state, err = openStore(dir)
	return b, err
}

// close comes after the board's last use.
func (b *board) close() {
	b.store.outdate()
	if problem := b.save(); problem != "" {
		b.log.Error(problem)
	}
	_ = b.store.db.Close() // each commit has been synced
}

// save returns the problem, if there is one. The next call then tries again.
func (b *board) save() (problem string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.store.save(&b.state); err != nil {
		return "its state cannot be saved, so a restart would lose the latest changes: " + err.Error()
	}
	return ""
}

func (b *board) observe(verdict watch.Verdict, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unobserved = verdict.Unobserved
	for id := range verdict.Findings {
		if b.alarms[id] == nil {
			b.alarms[id] = &alarm.Alarm{}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(b.alarms)) {
		b.record(b.alarms[id].Observe(verdict.About(id), now)...)
		if b.alarms[id].Idle() {
			delete(b.alarms, id)
		}
	}
}

// change applies an order to a listed alarm, unless that has been raised or has worsened since it was seen.
func (b *board) change(seen contracts.Alert, apply func(*alarm.Alarm) contracts.Transition) (_ contracts.Alert, applied bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.alarms[seen.ID]
	if a == nil || !a.Listed() || !a.Since.Equal(seen.Since) {
		return contracts.Alert{}, false
	}
	b.record(apply(a))
	return a.Alert, true
}

// record is called with b.mu held.
func (b *board) record(transitions ...contracts.Transition) {
	for _, t := range transitions {
		t.Seq = b.lastSeq() + 1
		b.outbox = append(b.outbox[max(0, len(b.outbox)+1-keptTransitions):], t)
		b.log.Info("alarm "+string(t.Change), "id", t.Alert.ID, "severity", t.Alert.Severity, "detail", t.Alert.Detail)
		select {
		case b.news <- struct{}{}:
		default:
		}
	}
}

func (b *board) list() contracts.AlertList {
	b.mu.Lock()
	defer b.mu.Unlock()
	list := contracts.AlertList{Alerts: []contracts.Alert{}, Unobserved: append([]contracts.Unobserved{}, b.unobserved...)}
	for _, a := range b.alarms {
		if a.Listed() {
			list.Alerts = append(list.Alerts, a.Alert)
		}
	}
	slices.SortFunc(list.Alerts, func(x, y contracts.Alert) int {
		return cmp.Or(y.Severity.Rank()-x.Severity.Rank(), y.Since.Compare(x.Since), cmp.Compare(x.ID, y.ID))
	})
	return list
}

func (b *board) transitions(after int64, limit int) []contracts.Transition {
	b.mu.Lock()
	defer b.mu.Unlock()
	later := b.after(after)
	return append([]contracts.Transition{}, later[:min(len(later), limit)]...)
}

// nextFor returns a reader's next transition, and how many before it the outbox has dropped unread.
func (b *board) nextFor(r reader) (t contracts.Transition, dropped int64, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	later := b.after(b.cursors[r])
	if len(later) == 0 {
		return t, 0, false
	}
	return later[0], later[0].Seq - b.cursors[r] - 1, true
}

func (b *board) advance(r reader, seq int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cursors[r] = seq
}

// skip takes a reader past all that there is.
func (b *board) skip(r reader) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cursors[r] = b.lastSeq()
}
