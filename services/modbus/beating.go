package modbus

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	reportRetry = 250 * time.Millisecond
	// quietTries outlasts a policy that is only starting.
	quietTries = 8
	// lastReportTime is how long a stopping driver waits for the policy. Timed writes wait with it.
	lastReportTime = time.Second
)

// Why a heartbeat ends, as the journal has it.
var (
	errShutdown = errors.New("shutdown")
	errReload   = errors.New("reload")
	errReadOnly = errors.New("read_only")
)

// heartbeats runs the heartbeats of whichever driver is serving. It is nil in a read-only one.
type heartbeats struct {
	env *sdk.Env
	// ctx ends when the driver is told to stop, and reporting a little later.
	ctx, reporting context.Context
	endReporting   context.CancelFunc
	running        sync.WaitGroup

	mu       sync.Mutex
	byDevice map[string]*beater
	refused  map[*beater]string
}

// beater is one device's heartbeat. It lasts through the reloads that leave its register as it is.
type beater struct {
	// definition is what the register is, with its name.
	definition string
	device     string
	driver     atomic.Pointer[driver]
	retimed    chan struct{}
	end        context.CancelCauseFunc
	done       chan struct{}
}

func (b *beater) current() (*driver, *device) {
	d := b.driver.Load()
	return d, d.byName[b.device]
}

func newHeartbeats(ctx context.Context, env *sdk.Env) *heartbeats {
	if !env.AllowWrites {
		return nil
	}
	h := &heartbeats{env: env, ctx: ctx, byDevice: map[string]*beater{}, refused: map[*beater]string{}}
	h.reporting, h.endReporting = context.WithCancel(context.WithoutCancel(ctx))
	return h
}

// follow makes the heartbeats those of d's devices.
func (h *heartbeats) follow(d *driver) {
	if h == nil {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return
	}
	had := h.byDevice
	h.byDevice = map[string]*beater{}
	for _, dev := range d.devices {
		pt, name := dev.heartbeat.point, dev.spec.Name
		if pt == nil {
			continue
		}
		definition := fmt.Sprint(pt.name, dev.endpoint, dev.unit, pt.at, pt.codec.Type, pt.codec.Order, pt.codec.Field)
		old := had[name]
		if old != nil && old.definition == definition {
			old.driver.Store(d)
			wait.Wake(old.retimed)
			h.byDevice[name] = old
			continue
		}
		b := &beater{definition: definition, device: name, retimed: make(chan struct{}, 1), done: make(chan struct{})}
		b.driver.Store(d)
		var ctx context.Context
		ctx, b.end = context.WithCancelCause(h.ctx)
		h.byDevice[name] = b
		h.running.Go(func() {
			defer close(b.done)
			if old != nil {
				<-old.done // the journal has its end before this one's start
			}
			h.run(ctx, b)
		})
	}
	for name, b := range had {
		if h.byDevice[name] != b {
			b.end(errReload)
		}
	}
}

// wait is called once h.ctx has ended, and returns when the ends are journaled or the time for that is up.
func (h *heartbeats) wait() {
	if h == nil {
		return
	}
	h.mu.Lock()   // a reload that is under way has started its beaters, or starts none
	h.mu.Unlock() //nolint:staticcheck // it is only waited for
	defer time.AfterFunc(lastReportTime, h.endReporting).Stop()
	h.running.Wait()
}

// run beats between a journaled start and its end, and again if the policy was read-only for a while.
func (h *heartbeats) run(ctx context.Context, b *beater) {
	for ctx.Err() == nil {
		if !h.policyAllows() {
			wait.Sleep(ctx, reportRetry)
			continue
		}
		_, dev := b.current()
		report := contracts.Heartbeat{Site: h.env.Conn.Site(), ID: rand.Text(), Device: b.device, Point: dev.heartbeat.point.name}
		h.reportStart(ctx, report)
		beating, end := context.WithCancelCause(ctx)
		var watching sync.WaitGroup
		watching.Go(func() { h.watchPolicy(beating, report, end) })
		h.beatUntilEnded(beating, b)
		watching.Wait()

		report.Time, report.Ended = time.Now(), errShutdown.Error()
		if cause := context.Cause(beating); errors.Is(cause, errReload) || errors.Is(cause, errReadOnly) {
			report.Ended = cause.Error()
		}
		for h.env.Conn.Report(h.reporting, report) != nil {
			if !wait.Sleep(h.reporting, reportRetry) {
				return
			}
		}
	}
}

// reportStart returns once the start is journaled, or ctx has ended.
func (h *heartbeats) reportStart(ctx context.Context, start contracts.Heartbeat) {
	for tries := 1; ; tries++ {
		start.Time = time.Now()
		err := h.env.Conn.Report(ctx, start)
		if err == nil || !wait.Sleep(ctx, reportRetry) {
			return
		}
		if tries == quietTries {
			h.env.Log.Warn("the heartbeat waits for the policy to journal its start", "device", start.Device, "cause", err)
		}
	}
}

func (h *heartbeats) policyAllows() bool {
	presence := h.env.Conn.Presence(contracts.Policy)
	return presence.Online && presence.AllowWrites
}

// watchPolicy ends a heartbeat once the policy has come back read-only. Presence is not signed, so
// the policy is asked too. One that is only away ends nothing, or each restart of it would stop the plant.
func (h *heartbeats) watchPolicy(ctx context.Context, start contracts.Heartbeat, end context.CancelCauseFunc) {
	for wait.Sleep(ctx, reportRetry) {
		if presence := h.env.Conn.Presence(contracts.Policy); !presence.Online || presence.AllowWrites {
			continue
		}
		start.Time = time.Now() // so that no earlier answer fits
		if refusal, ok := errors.AsType[*contracts.Error](h.env.Conn.Report(ctx, start)); ok && refusal.Code == contracts.CodeWritesDisabled {
			end(errReadOnly)
		}
	}
}

func (h *heartbeats) beatUntilEnded(ctx context.Context, b *beater) {
	defer h.noteRefusal(b, nil)
	var count int64
	var last time.Time
	for ctx.Err() == nil {
		d, dev := b.current()
		select {
		case <-ctx.Done():
		case <-b.retimed:
		case <-time.After(time.Until(last.Add(dev.heartbeat.every))):
			var err error
			last = time.Now()
			count, err = d.beat(ctx, dev, count)
			h.noteRefusal(b, err)
		}
	}
}

// noteRefusal makes a refused beat the service's problem, and so an alarm. A device that is away has its own.
func (h *heartbeats) noteRefusal(b *beater, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(h.refused, b); isRefusal(err) {
		h.refused[b] = fmt.Sprintf("the heartbeat of %s fails: %v", b.device, err)
	}
	h.env.SetProblem(strings.Join(slices.Sorted(maps.Values(h.refused)), "; "))
}
