// Package export is the service that publishes the plant's readings to other systems: as a
// unified namespace, as a Sparkplug edge node, or as Prometheus gauges. It takes no command from them.
package export

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/internal/monitor/metric"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
)

const collectPause = 100 * time.Millisecond

// service is the running export.
type service struct {
	env     *sdk.Env
	inbox   *inbox.Inbox
	senders []*sender

	// mu guards the table, and what each sender has yet to send.
	mu    sync.Mutex
	table table
	// plant is the one that the senders' choices were made for.
	plant *config.Plant
}

// Run exports until ctx ends.
func Run(ctx context.Context, env *sdk.Env) error {
	receivers, err := load(env.Plant(), env.Bus.URL)
	if err != nil {
		return err
	}
	env.OnReload(func(next *config.Plant) (func(), error) {
		_, err := load(next, env.Bus.URL)
		if env.Plant().Concerns(env.Name, next) {
			err = cmp.Or(err, sdk.ErrRestart)
		}
		return nil, err
	})
	s := &service{env: env, inbox: inbox.New(env), table: table{devices: map[string]map[string]*entry{}, specs: map[string]map[string]inbox.Spec{}}}
	ignored := metric.Counters(env.Metrics, "plantbus_export_ignored_commands_total", "Sparkplug commands that were not a request for a rebirth.", "receiver")
	for _, r := range receivers {
		switch {
		case r.Format == formatUNS:
			s.senders = append(s.senders, newSender(s, r, &namespace{root: r.Prefix + "/" + env.Plant().Site, expiry: goodFor, log: env.Log}))
		case r.Format == formatSparkplug:
			s.senders = append(s.senders, newSender(s, r, newEdgeNode(r, ignored.WithLabelValues(r.name()))))
		case env.Metrics == nil:
			return errors.New("the format prometheus needs --metrics-listen")
		default:
			env.Metrics.MustRegister(gauges{s, r.Points})
		}
	}
	metric.Gauges(env.Metrics, "plantbus_export_up", "1 while the receiver's broker is connected.", "receiver", func(yield func(string, float64)) {
		for _, sender := range s.senders {
			yield(sender.name(), metric.Of(sender.trouble.Load() == nil))
		}
	})
	return env.Serve(ctx, sdk.Deviceless{Alarms: s.alarms, Work: s.work})
}

func (s *service) work(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	s.collect(nil)
	for _, sender := range s.senders {
		running.Go(func() { sender.run(ctx) })
	}
	for wait.Sleep(ctx, collectPause) {
		s.collect(s.inbox.Take(ctx))
	}
	return nil
}

// collect updates the table, and queues its changes for each sender. It never waits for a receiver.
func (s *service) collect(items []inbox.Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, item := range items {
		s.table.take(item, now)
	}
	s.table.fail(contracts.CodeStale, now, func(e *entry) bool { return now.After(e.until) })
	if plant := s.env.Plant(); plant != s.plant {
		s.plant = plant
		for device := range s.table.devices {
			if _, err := plant.Owner(device); err != nil {
				s.table.remove(device, func(*entry) bool { return true })
			}
		}
		for _, sender := range s.senders {
			sender.choice = choose(plant, sender.Points)
			sender.startOver()
		}
	}
	for _, sender := range s.senders {
		sender.queue(s.table.changes)
	}
	s.table.changes = nil
}

// alarms reports a receiver only after a minute, which lets a broker restart.
func (s *service) alarms() (alarms []contracts.Alarm) {
	for _, sender := range s.senders {
		if t := sender.trouble.Load(); t != nil && time.Since(t.since) > time.Minute {
			alarms = append(alarms, contracts.Alarm{
				Kind: "export_down", Target: section, Active: true, Time: t.since,
				Detail: "Readings do not reach " + sender.name() + ". The plant is not affected. The cause: " + t.cause.Error(),
			})
		}
	}
	return alarms[:min(len(alarms), 1)] // they would share one id
}
