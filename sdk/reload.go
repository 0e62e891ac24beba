package sdk

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/config"
)

const retryPause = 2 * time.Second

// ErrNeedsPerson, within an error given to [Env.Retry], says that trying again by the clock could do harm.
var ErrNeedsPerson = errors.New("a person must see to it, and then reload")

// ErrRestart, from the prepare of [Env.OnReload], accepts a configuration that the service can only
// take up by starting anew. Once that is in force, the service's ctx ends and [Run] returns this error.
var ErrRestart = errors.New("the service must be started again, for a new configuration")

// reloads is a service's part in a reload. The policy first asks every service
// whether the new file suits it, and only then announces that the file is in force.
type reloads struct {
	// mu is held while a configuration is checked or taken up.
	mu      sync.Mutex
	prepare []func(next *config.Plant) (apply func(), err error)
	// explain may be nil.
	explain func(next *config.Plant) []string
	inForce string
	failure error
	restart context.CancelCauseFunc
	// isRestarting is set before restart is called for a reload.
	isRestarting atomic.Bool
	// checkRestart may be nil.
	checkRestart func() error

	waking sync.Mutex
	next   chan struct{}
}

// OnReload has the service take up new configurations. prepare checks one and
// changes nothing, since it also runs for a dry run, and for a file that another
// service goes on to refuse. apply may be nil. Calls never overlap, and
// [Env.Plant] gives the new configuration once every apply has returned.
//
// Without OnReload, a change to the service's own section or devices takes its restart.
func (e *Env) OnReload(prepare func(next *config.Plant) (apply func(), err error)) {
	e.reloads.mu.Lock()
	defer e.reloads.mu.Unlock()
	e.reloads.prepare = append(e.reloads.prepare, prepare)
}

// ExplainReload has `plantbus reload` print what explain says that a configuration would do. It changes nothing.
func (e *Env) ExplainReload(explain func(next *config.Plant) (notes []string)) {
	e.reloads.mu.Lock()
	defer e.reloads.mu.Unlock()
	e.reloads.explain = explain
}

// Reloaded is closed after the next reload, whether or not that changes anything.
func (e *Env) Reloaded() <-chan struct{} {
	e.reloads.waking.Lock()
	defer e.reloads.waking.Unlock()
	return e.reloads.next
}

// Retry calls attempt, which has failed with cause, until it succeeds or ctx ends: every
// few seconds, and at each reload. With [ErrNeedsPerson], only a reload makes it try again.
func (e *Env) Retry(ctx context.Context, cause error, attempt func() error) {
	for cause != nil {
		var due <-chan time.Time
		if !errors.Is(cause, ErrNeedsPerson) {
			due = time.After(retryPause)
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-e.Reloaded():
		}
		cause = attempt()
	}
}

// ServeQueries is [bus.Conn.ServeQueries] for a service that does not call [Env.Serve].
// It answers the policy's questions about a reload itself.
func (e *Env) ServeQueries(ctx context.Context, answer func(context.Context, contracts.Query) (any, error), costly ...string) {
	e.Conn.ServeQueries(ctx, func(ctx context.Context, query contracts.Query) (any, error) {
		if query.Op == contracts.OpReload && bus.CallerOf(ctx).IsPolicy() {
			return bus.Handle(ctx, query, e.checkReload)
		}
		return answer(ctx, query)
	}, costly...)
}

func (e *Env) checkReload(ctx context.Context, query contracts.Configuration) (contracts.Readiness, error) {
	r := &e.reloads
	r.mu.Lock()
	defer r.mu.Unlock()
	if query.Reload == r.inForce {
		return contracts.Readiness{InForce: ctx.Err() == nil}, r.failure // a stopping service leaves that to its next start
	}
	next, _, err := e.prepareReload(query.Digest)
	if err != nil {
		return contracts.Readiness{}, contracts.AsError(err, contracts.CodeInvalidConfiguration)
	}
	ready := contracts.Readiness{NeedsRestart: r.prepare == nil && e.Plant().Concerns(e.Name, next)}
	if r.explain != nil {
		ready.Notes = r.explain(next)
	}
	return ready, nil
}

// prepareReload is called with e.reloads.mu held.
func (e *Env) prepareReload(digest string) (next *config.Plant, apply []func(), err error) {
	if next, err = e.Plant().Reread(digest); err != nil || next == e.Plant() {
		return next, nil, err
	}
	for _, prepare := range e.reloads.prepare {
		step, err := prepare(next)
		if errors.Is(err, ErrRestart) {
			if err = nil; e.reloads.checkRestart != nil {
				err = e.reloads.checkRestart()
			}
			return next, []func(){func() { e.reloads.isRestarting.Store(true); e.reloads.restart(ErrRestart) }}, err
		} else if err != nil {
			return nil, nil, err
		}
		if step != nil {
			apply = append(apply, step)
		}
	}
	return next, apply, nil
}

// followReloads takes up what the policy announces, which also reaches a service
// that was off the bus at the time. stop waits for a reload that is under way.
func (e *Env) followReloads(ctx context.Context) (stop func()) {
	announced := make(chan contracts.Configuration, 1)
	e.reloads.next = make(chan struct{})
	e.Conn.Subscribe(func(m bus.Message) {
		if c, err := bus.Verify[contracts.Configuration](e.Conn, contracts.Policy, m.Payload); err == nil && c.Site == e.Conn.Site() {
			select {
			case <-announced: // only the latest matters
			default:
			}
			announced <- c
		}
	}, contracts.ChannelEvent, contracts.Policy, contracts.EventConfiguration)
	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	following.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case c := <-announced:
				e.takeUp(c)
			}
		}
	})
	return func() { cancel(); following.Wait() }
}

func (e *Env) takeUp(c contracts.Configuration) {
	r := &e.reloads
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.Reload == r.inForce {
		return
	}
	// What a service finds announced when it starts is no news to it.
	isFirst := r.inForce == ""
	next, apply, err := e.prepareReload(c.Digest)
	if r.inForce, r.failure = c.Reload, nil; err != nil {
		r.failure = contracts.AsError(err, contracts.CodeInvalidConfiguration)
		e.Log.Warn("the configuration that the policy has in force was not taken up", "cause", err)
		return
	}
	for _, step := range apply {
		step()
	}
	if e.plant.Swap(next) == next && isFirst {
		return
	}
	r.waking.Lock()
	defer r.waking.Unlock()
	close(r.next)
	r.next = make(chan struct{})
}
