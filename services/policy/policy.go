// Package policy is the service that countersigns commands, and keeps the audit log.
//
// A command is authenticated (intake.go), planned by its service and judged on
// evidence (steps.go), journaled, and then permitted and followed to its result
// (permit.go). Its phases are in phase.go. The rules themselves are plain functions, in package rules.
package policy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/security/access"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const (
	// shutdownGrace is how long a stopping policy waits for the results of open permits.
	shutdownGrace = 2 * time.Second
	choreInterval = 250 * time.Millisecond
)

// reserveSize is the room that is kept for stops and people's actions on a full disk.
var reserveSize int64 = 4 << 20

// policy is the running service.
type policy struct {
	env     *sdk.Env
	conn    *bus.Conn
	log     *slog.Logger
	options Options
	metrics metrics
	// now is the wall clock, which may jump. Whatever keeps a command safe is
	// measured with the monotonic time.Now instead.
	now func() time.Time
	// ctx ends when the service is told to stop, and grace a little later.
	ctx, grace context.Context
	work       workGroup
	journal    *journal.Journal

	// mu makes a decision, its record and its effects one step. The methods of decisionState's parts need it held.
	mu sync.Mutex
	decisionState

	// These guard themselves.
	inForce atomic.Pointer[inForce]
	gate    *gate
	claims  *locks // on command ids
	devices *locks
	// results has a permit for each ticket whose result is awaited, and arrived
	// the time at which each service was last heard to come onto the bus.
	results, arrived sync.Map
	lastUse          lastUse
	handling         atomic.Int64 // messages being handled
	// reloading lets one reload run at a time, and announcing keeps presence messages in order.
	reloading, announcing sync.Mutex
	alarms                struct {
		sync.Mutex
		published []contracts.Alarm
	}
	checkpoints struct {
		sync.Mutex
		onDisk int64 // the record that the kept checkpoint covers
	}
}

// decisionState is all that a decision reads or changes.
type decisionState struct {
	rules    *rules.Set
	recorder *recorder
	commands *commands
	holds    holds
	points   *points
	surveys  *surveys
	refusals refusals
	fork     fork
	// inherited has the commands that the last process left open, as they were found. It is kept until the
	// broker's checkpoint has come, which may show that they were closed by a journal that has lost records.
	inherited map[*command]command
	// partialRuns has an alarm for each run that was left half done, by its command.
	partialRuns map[string]contracts.Alarm
	// formerOwners may still report the timed writes of devices that a reload has taken from them.
	formerOwners map[string]string
	// pastNames is replaced, never changed.
	pastNames access.Past
}

// Check validates the policy section against the devices that the built-in drivers describe.
func Check(plant *config.Plant, devices []contracts.Device) (warnings []error, err error) {
	set, loadErr := rules.Load(plant)
	warnings, err = set.Lint(devices)
	if loadErr != nil {
		warnings = nil // the rules that did not load may cover what they warn of
	}
	return warnings, errors.Join(loadErr, err)
}

// Options are what the process adds to the policy.
type Options struct {
	// HangUps asks for a reload, as `plantbus reload` does.
	HangUps <-chan os.Signal
	// Check, if set, has every service check a file that `plantbus reload` has not.
	Check func(*config.Plant) error
	// Host is set where the process runs every built-in service. It may refuse
	// next, and otherwise returns what starts the services that next has gained.
	Host func(old, next *config.Plant) (start func() error, err error)
}

// Run runs the policy until ctx ends.
func (o Options) Run(ctx context.Context, env *sdk.Env) error { return serve(ctx, env, o, time.Now) }

func serve(ctx context.Context, env *sdk.Env, options Options, now func() time.Time) (err error) {
	if env.Name != contracts.Policy {
		return fmt.Errorf("the policy needs its own credentials, not those of %s", env.Name)
	}
	p := &policy{env: env, conn: env.Conn, log: env.Log, options: options, now: now, ctx: ctx, claims: newLocks(), devices: newLocks(), gate: newGate()}
	p.holds.barriers, p.refusals, p.formerOwners = map[string]uint64{}, refusals{}, map[string]string{}
	p.surveys = &surveys{byDevice: map[string]*survey{}, unbound: map[string]string{}, actions: map[string][]string{}, due: make(chan struct{}, 1)}
	if p.rules, err = rules.Load(env.Plant()); err != nil {
		return err
	}
	p.inForce.Store(&inForce{env.Plant(), contracts.Configuration{Site: p.conn.Site(), Digest: env.Plant().Digest(), Reload: rand.Text()}})
	p.conn.OnConnect(p.announceNames)
	p.conn.OnConnect(p.announceConfiguration)
	open := func() (err error) {
		p.journal, err = journal.Open(env.Dir, p.conn.Site(), env.Bus.Credentials.PrivateKey)
		return err
	}
	reserve := journal.NewReserve(env.Dir, reserveSize)
	if err := reserve.Retry(open(), journal.ForPerson, open); err != nil {
		return fmt.Errorf("open the journal: %w", err)
	}
	defer func() { err = errors.Join(err, p.journal.Close()) }()
	var endGrace context.CancelFunc
	p.grace, endGrace = context.WithCancel(context.WithoutCancel(ctx))
	defer endGrace()

	p.recorder = &recorder{journal: p.journal, reserve: reserve, changed: func(err error) { p.work.start(func() { p.reportJournal(err) }) }}
	p.commands = &commands{recorder: p.recorder}
	p.metrics = p.measure(env.Metrics)
	p.recorder.metrics = p.metrics
	p.conn.ServeQueries(ctx, p.answer, contracts.OpAudit, contracts.OpRecords, journal.OpTimeline)
	p.conn.Subscribe(p.receive, contracts.ChannelRequest, "+")
	p.conn.Subscribe(p.receiveResult, contracts.ChannelEvent, "+", contracts.EventResult)
	p.conn.Subscribe(p.receiveCheckpoint, contracts.ChannelEvent, "+", contracts.EventCheckpoint)
	p.conn.OnConnect(p.publishCheckpoint)
	p.conn.OnConnect(func() { p.publishAlarms(true) })
	p.conn.Subscribe(p.receiveManifest, contracts.ChannelManifest, "+")
	p.conn.Subscribe(p.recallAfterOutage, contracts.ChannelPresence, "+")
	if err := p.recover(); err != nil {
		return fmt.Errorf("read the journal: %w", err)
	}
	p.announce()
	p.conn.Start()
	p.work.start(p.keepSurveying)
	p.tend()

	defer time.AfterFunc(shutdownGrace, endGrace).Stop()
	p.work.close()
	p.recordStop()
	p.publishCheckpoint()
	p.conn.Close()
	return nil
}

// tend does what time alone brings about, until the service is told to stop.
func (p *policy) tend() {
	chores, checkpoints := time.NewTicker(choreInterval), time.NewTicker(checkpointInterval)
	defer chores.Stop()
	defer checkpoints.Stop()
	for {
		select {
		case <-chores.C:
			p.tendJournal()
			p.expirePending()
			p.mu.Lock()
			p.points.forgetSettled(p.recorder)
			p.forgetPartial()
			p.saveLastUse()
			p.points.findOrphans(p.rules.Plant, p.recorder)
			p.mu.Unlock()
			p.publishAlarms(false)
		case <-checkpoints.C:
			p.publishCheckpoint()
			p.gate.logFailures(p.log)
		case <-p.options.HangUps:
			p.work.start(func() { _, _ = p.reload("", false) }) // logged and journaled either way
		case <-p.ctx.Done():
			return
		}
	}
}

// announce publishes whether the policy allows writes, its epoch, and any trouble. It takes p.mu.
func (p *policy) announce() {
	p.announcing.Lock()
	defer p.announcing.Unlock()
	p.mu.Lock()
	presence := contracts.Presence{AllowWrites: p.env.AllowWrites, Mark: p.gate.epochToken(), Problem: p.fork.problem()}
	if p.recorder.err != nil {
		presence.Problem = journalProblem(p.recorder.err).Message
	}
	p.mu.Unlock()
	p.conn.SetPresence(presence)
}

// workGroup is a WaitGroup that starts nothing once it is being waited for.
type workGroup struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

func (w *workGroup) start(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.running.Go(f)
	}
}

func (w *workGroup) close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.running.Wait()
}
