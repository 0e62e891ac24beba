// Package uplink is the service that sends a site's readings, alarms and audit
// log to a hub. It dials out, and passes nothing from there to the site's bus.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/client"
	"github.com/plantbus/plantbus/internal/metric"
	"github.com/plantbus/plantbus/internal/service"
	"github.com/plantbus/plantbus/internal/statedir"
	"github.com/plantbus/plantbus/sdk/bus"
)

// Run sends until ctx ends.
func Run(ctx context.Context, env service.Env) (err error) {
	settings, err := loadSettings(env.Plant)
	if err != nil {
		return err
	}
	conn, err := bus.New(env.Bus)
	if err != nil {
		return err
	}
	release, err := statedir.Lock(env.StateDir)
	if err != nil {
		return err
	}
	defer release()
	outbox, err := openOutbox(env.StateDir)
	if err != nil {
		return fmt.Errorf("open the buffer: %w", err)
	}
	defer func() { err = errors.Join(err, outbox.db.Close()) }()

	health := &health{conn: conn, log: env.Log()}
	c, key := client.Client{Conn: conn, Plant: env.Plant}, env.Bus.Credentials.PrivateKey
	collector, err := newCollector(c, outbox, env.StateDir, settings.buffer)
	if err != nil {
		return err
	}
	reporter, sender := newReporter(c, key, settings.every), &sender{client: c, outbox: outbox, key: key, pass: newPass()}
	if sender.records, err = note[int64](outbox, noteRecords); err != nil {
		return err
	}
	if reporter.hub, err = settings.hub.Dial(key, env.Log(), func(err error) { health.note(dialling, explain(err)) }); err != nil {
		return err
	}
	hub := reporter.hub
	defer hub.Close()
	if sender.stream, err = jetstream.New(hub); err != nil {
		return err
	}

	metric.Gauge(env.Bus.Metrics, "plantbus_uplink_up", "1 while the hub takes batches and the centre answers.", func() float64 { return metric.Of(hub.IsConnected() && health.link().err == nil) })
	metric.Gauge(env.Bus.Metrics, "plantbus_uplink_buffered_bytes", "What waits on disk for the hub.", func() float64 { return float64(outbox.size()) })
	conn.ServeQueries(ctx, health.answer)
	conn.SetPresence(contracts.Presence{})
	conn.Start()
	defer conn.Close()

	// overLink runs a job at its interval while there is a connection, and at once when one is back.
	overLink := func(job int, do func() (again bool, err error)) {
		for wait := time.Duration(0); pause(ctx, wait); {
			if wait = settings.every; !hub.IsConnected() {
				wait = 100 * time.Millisecond
				health.note(job, errNoConnection)
				continue
			}
			health.note(dialling, nil)
			again, err := do()
			if ctx.Err() == nil {
				health.note(job, err)
			}
			if again && err == nil {
				wait = 0
			}
		}
	}
	var running sync.WaitGroup
	running.Go(func() { client.FollowTransitions(ctx, conn, collector.takeTransition) })
	running.Go(func() { overLink(sending, func() (bool, error) { return sender.send(ctx) }) })
	running.Go(func() {
		joining, cancel := context.WithTimeout(ctx, localTime)
		_ = conn.Ready(joining) // without the bus, the report says that every service is offline
		cancel()
		overLink(reporting, func() (bool, error) {
			first := !reporter.answered
			receipt, err := reporter.report(ctx, outbox.size())
			if err == nil {
				sender.mend(receipt)
			}
			return first, err // the catalog goes once the centre has said that it needs it
		})
	})
	for stopping := false; !stopping; {
		stopping = !pause(ctx, storeInterval)
		health.stored(collector.store())
	}
	hub.Close() // which ends a write to a link that is stuck
	running.Wait()
	return nil
}

// pause reports false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
