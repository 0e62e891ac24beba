// Package historian is the service that records the plant's readings and
// alarms, and keeps watch over its audit log.
package historian

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/internal/monitor/metric"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/sqlite"
)

const (
	// flushInterval and one flush are the most that a kill can lose.
	flushInterval = time.Second
	// lastAlive is the note that says until when the last process was recording.
	lastAlive = "alive"
	// complaintLasts keeps a passing trouble up for long enough to raise an alarm.
	complaintLasts = 30 * time.Second
	// catchUpTime is for a large plant's start, when every point is new.
	catchUpTime = 10 * time.Second
)

type historian struct {
	env     *sdk.Env
	store   *history.Store
	inbox   *inbox.Inbox
	witness *witness
	values  prometheus.Counter
	damaged chan error
	// ending has the last samples of a simulated past that has just been loaded.
	ending []history.Past

	// importing keeps the wait for an import out of the time that a flush takes.
	importing sync.Mutex
	// lag is how long the latest flushes have taken that were all too slow. It is guarded by importing.
	lag time.Duration
	// recording is held while the inbox is emptied into the store.
	recording  sync.Mutex
	complaint  string
	complained time.Time
}

// Check validates the historian section.
func Check(plant *config.Plant) ([]contracts.Device, error) {
	_, err := history.LoadSettings(plant)
	return nil, err
}

// Tools are those that the historian announces.
func Tools(*config.Plant) []contracts.Operation { return history.Tools }

// Run records until ctx ends. A plant that asks for it begins with the demo's past.
func (demo Demo) Run(ctx context.Context, env *sdk.Env) (err error) {
	settings, err := history.LoadSettings(env.Plant())
	if err != nil {
		return err
	}
	h := &historian{
		env: env, damaged: make(chan error, 1),
		values: metric.Counter(env.Metrics, "plantbus_history_values_total", "Values and faults that were taken in, changed or not."),
	}
	if h.store, err = history.Open(env.Dir, settings); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, h.store.Close()) }()
	if settings.DemoPast && h.store.IsEmpty() {
		h.beginWith(demo(env.Plant(), time.Now()))
	}
	h.inbox = inbox.New(env)
	if h.witness, err = newWitness(env.Conn, h.store); err != nil {
		return err
	}
	var stopped time.Time
	if note, err := h.store.Note(lastAlive); err == nil && stopped.UnmarshalText(note) == nil {
		_, _ = h.store.Take(h.inbox.Away(stopped)) // an outage is never refused
	}

	env.OnReload(func(next *config.Plant) (func(), error) {
		settings, err := history.LoadSettings(next)
		return func() { h.store.Configure(settings) }, err
	})
	return env.Serve(ctx, sdk.Deviceless{
		Tools: h.tools(), Costly: history.Ops, Alarms: h.witness.alarms, Work: h.work,
		Queries: map[string]sdk.Handler{
			history.OpVerification: func(context.Context, contracts.Query) (any, error) { return h.witness.state(), nil },
			contracts.OpEvents:     h.answer,
			history.OpPart:         h.answer,
			contracts.OpLastGood:   h.answer,
			contracts.OpSamples:    h.answer,
			history.OpCheckpoints: sdk.Answer(func(_ context.Context, q history.CheckpointsQuery) ([]history.Kept, error) {
				return h.store.Checkpoints(q)
			}),
		},
	})
}

func (h *historian) tools() (tools []sdk.Operation) {
	for _, spec := range history.Tools {
		tools = append(tools, sdk.Query(spec, func(ctx context.Context, _ string, args json.RawMessage) (any, error) {
			h.record() // so that the answer has the last second too
			result, err := h.store.Call(ctx, contracts.Call{Name: spec.Name, Args: args}, h.env.Plant())
			return result, h.heed(err)
		}))
	}
	return tools
}

func (h *historian) answer(ctx context.Context, query contracts.Query) (any, error) {
	h.record()
	result, err := h.store.Answer(ctx, query, h.env.Plant())
	return result, h.heed(err)
}

// work ends early if the file turns out to be damaged, since more writes could only make that worse.
func (h *historian) work(ctx context.Context) error {
	var following sync.WaitGroup
	ctx, stop := context.WithCancel(ctx)
	following.Go(func() { h.witness.run(ctx) })
	following.Go(func() { client.FollowTransitions(ctx, h.env.Conn, h.store.AddTransition) })
	following.Go(func() { h.takeImports(ctx) })
	following.Go(func() { h.joinUp(ctx) })
	damage := h.keepUp(ctx)
	stop()
	following.Wait()
	if damage != nil {
		return damage
	}
	if problem := h.flush(); problem != "" {
		h.env.Log.Error("the historian stops: " + problem)
	}
	return nil
}

func (h *historian) keepUp(ctx context.Context) (damage error) {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for reported := ""; ; {
		select {
		case <-ctx.Done():
			return nil
		case damage := <-h.damaged:
			return damage
		case <-h.inbox.Filling():
			h.record() // a second of a large plant at once would keep a processor from the commands
			continue
		case <-ticker.C:
		}
		if problem := h.flush(); problem != reported {
			if reported = problem; problem != "" {
				h.env.Log.Error(problem)
			} else {
				h.env.Log.Info("the history is being recorded in full again")
			}
			h.env.SetProblem(problem)
		}
	}
}

// flush says what is wrong, if anything is.
func (h *historian) flush() (problem string) {
	h.importing.Lock()
	defer h.importing.Unlock()
	now := time.Now()
	problem = h.record()
	alive, _ := now.MarshalText()
	h.store.SetNote(lastAlive, alive)
	if err := h.heed(h.store.Flush(now)); err != nil {
		return fmt.Sprintf("the history cannot be written, and is kept in memory while that lasts; commands are not affected: %v", err)
	}
	h.timeFlush(time.Since(now))
	return problem
}

func (h *historian) timeFlush(took time.Duration) {
	if took <= flushInterval {
		h.lag = 0
	} else if h.lag += took; h.lag > catchUpTime {
		h.complain("the history is falling behind: the disk takes more than a second for each second's readings")
	}
}

// heed passes an error on, and has [historian.keepUp] end if it tells of damage.
func (h *historian) heed(err error) error {
	if sqlite.IsDamage(err) {
		select {
		case h.damaged <- err:
		default:
		}
	}
	return err
}

func (h *historian) record() (problem string) {
	h.recording.Lock()
	defer h.recording.Unlock()
	items := h.inbox.Take(context.Background())
	if h.store.Overfull() && len(items) > 0 {
		items = slices.DeleteFunc(items, func(item inbox.Item) bool { return item.Units == nil })
		items = append(items, inbox.Item{Outage: h.inbox.Behind, At: time.Now().Add(-flushInterval)})
	}
	for _, item := range items {
		poll, err := h.store.Take(item)
		h.values.Add(float64(len(poll.Values) + len(poll.Faults)))
		if item.Outage == h.inbox.Behind {
			err = errors.New("the history has fallen behind, and has a gap where readings were dropped; commands are not affected")
		}
		if err != nil {
			h.complaint, h.complained = err.Error(), time.Now()
		}
	}
	if time.Since(h.complained) > complaintLasts {
		return ""
	}
	return h.complaint
}

func (h *historian) complain(text string) {
	h.recording.Lock()
	defer h.recording.Unlock()
	h.complaint, h.complained = text, time.Now()
}

// Kind is how the section is read.
var Kind = config.Kind{Name: config.HistorianService, Always: true, Toolset: history.Toolset}
