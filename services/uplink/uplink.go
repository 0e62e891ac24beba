// Package uplink is the service that sends a site's readings, alarms and audit
// log to a hub. It dials out, and passes nothing from there to the site's bus.
package uplink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/monitor/metric"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/sqlite"
	"github.com/plantbus/plantbus/sdk/wait"
)

// Run sends until ctx ends.
func Run(ctx context.Context, env *sdk.Env) (err error) {
	settings, err := loadSettings(env.Plant())
	if err != nil {
		return err
	}
	outbox, err := openOutbox(env.Dir)
	if err != nil {
		return fmt.Errorf("open the buffer: %w", err)
	}
	defer func() { err = errors.Join(err, outbox.db.Close()) }()

	env.OnReload(func(next *config.Plant) (func(), error) {
		if !env.Plant().Concerns(env.Name, next) {
			return nil, nil
		}
		_, err := loadSettings(next)
		return nil, cmp.Or(err, sdk.ErrRestart)
	})
	collector, err := newCollector(env, outbox, settings.buffer)
	if err != nil {
		return err
	}
	l := &line{
		env: env, settings: settings, health: &health{setProblem: env.SetProblem, log: env.Log}, collector: collector,
		reporter: newReporter(env, settings.every, collector.inbox),
		sender:   &sender{client: env.Client(), outbox: outbox, key: env.Bus.Credentials.PrivateKey, pass: newPass()},
	}
	if l.sender.records, err = note[int64](outbox, noteRecords); err != nil {
		return err
	}
	l.health.resume(outbox.waited())
	metric.Gauge(env.Metrics, "plantbus_uplink_up", "1 while the hub takes batches and the centre answers.", func() float64 { return metric.Of(l.health.link().err == nil) })
	metric.Gauge(env.Metrics, "plantbus_uplink_buffered_bytes", "What waits on disk for the hub.", func() float64 { return float64(outbox.size()) })
	return env.Serve(ctx, sdk.Deviceless{Alarms: func() []contracts.Alarm { return l.health.alarms(time.Now()) }, Work: l.work})
}

// line is the running service.
type line struct {
	env       *sdk.Env
	settings  settings
	health    *health
	collector *collector
	reporter  *reporter
	sender    *sender
}

// work fills the outbox, and ends early if that is damaged.
func (l *line) work(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() { client.FollowTransitions(ctx, l.env.Conn, l.collector.takeTransition) })
	running.Go(func() { l.run(ctx) })
	for stopping := false; !stopping; {
		stopping = !wait.Sleep(ctx, storeInterval)
		dropped, err := l.collector.store()
		if sqlite.IsDamage(err) {
			return err
		}
		l.health.stored(dropped, err)
	}
	return nil
}

// run does all that needs the hub. Nothing else waits for it.
func (l *line) run(ctx context.Context) {
	failed := func(err error) { l.health.note(dialling, explain(err)) }
	hub, err := l.settings.hub.Dial(ctx, l.sender.key, l.health.log, failed)
	if err == nil {
		defer hub.Close()
		l.sender.stream, err = jetstream.New(hub)
	}
	if err != nil {
		failed(err)
		return
	}
	l.reporter.hub = hub
	var sent sync.WaitGroup
	defer sent.Wait()
	sent.Go(func() { l.repeat(ctx, hub, sending, l.sender.send) })

	joining, cancel := context.WithTimeout(ctx, localTime)
	defer cancel()
	_ = l.env.Conn.Ready(joining) // without the bus, the report says that every service is offline
	l.repeat(ctx, hub, reporting, func(ctx context.Context) (bool, error) {
		first := !l.reporter.answered
		receipt, err := l.reporter.report(ctx, l.sender.outbox.size())
		if err == nil {
			l.sender.rewind(receipt)
		}
		return first, err // the catalog goes once the centre has said that it needs it
	})
}

// repeat runs a job at its interval while there is a connection, and at once when one is back.
func (l *line) repeat(ctx context.Context, hub *nats.Conn, job int, do func(context.Context) (again bool, err error)) {
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		if pause = l.settings.every; !hub.IsConnected() {
			pause = 100 * time.Millisecond
			l.health.note(job, errNoConnection)
			continue
		}
		l.health.note(dialling, nil)
		again, err := do(ctx)
		if ctx.Err() == nil {
			l.health.note(job, err)
		}
		if again && err == nil {
			pause = 0
		}
	}
}

// Kind is how the section is read.
var Kind = config.Kind{Name: config.UplinkService}
