// Package mqtt is the driver for devices on a broker of the plant's own, with plain or JSON payloads, or Sparkplug B.
package mqtt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/wait"
)

// sendTime is how long a command may be on its way. The connection is then cut, so that it cannot arrive later.
const sendTime = 3 * time.Second

// Run serves the devices that belong to env's service, until ctx ends.
func Run(ctx context.Context, env *sdk.Env) error {
	// The links outlast ctx, since timed writes are returned at the end.
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	empty := &driver{shared: &shared{env: env, life: life, changed: make(chan struct{}, 1)}}
	defer empty.running.Wait()
	defer stop()
	first, apply, err := empty.Reload(env.Plant())
	if err != nil {
		return err
	}
	apply()
	return env.Serve(ctx, first)
}

// driver is an [sdk.Driver]. A reload replaces it, and never changes it.
type driver struct {
	*shared
	devices []*device
	byName  map[string]*device
	links   map[mqttclient.Broker]*link
}

// shared is what a driver hands on to its successors.
type shared struct {
	env     *sdk.Env
	life    context.Context
	running sync.WaitGroup
	changed chan struct{}
}

// Reload implements [sdk.Reloader]. A device that stays as it is keeps its values, since it cannot be asked for them again.
func (d *driver) Reload(plant *config.Plant) (sdk.Driver, func(), error) {
	profiles, err := load(plant, d.env.Name)
	if err != nil {
		return nil, nil, err
	}
	next := &driver{shared: d.shared, byName: map[string]*device{}, links: map[mqttclient.Broker]*link{}}
	served := map[*link][]*device{}
	for _, p := range profiles {
		if err := p.broker.NotTheBus(d.env.Bus.URL); err != nil {
			return nil, nil, p.Via.Get("url").Errorf("%v", err)
		}
		l := cmp.Or(next.links[p.broker], d.links[p.broker], &link{broker: p.broker, log: d.env.Log, changed: d.noteChange})
		own := d.byName[p.Name]
		if own == nil || own.link != l || !config.Same(own.Node, p.Node) || own.zone != p.zone {
			own = newDevice(p, l)
		}
		next.links[p.broker], next.byName[p.Name], next.devices, served[l] = l, own, append(next.devices, own), append(served[l], own)
	}
	return next, func() {
		for _, l := range d.links {
			if served[l] == nil {
				l.serve(nil)
				l.stop()
			}
		}
		for l, devices := range served {
			if l.serve(devices); l.stop == nil {
				var ctx context.Context
				ctx, l.stop = context.WithCancel(d.life)
				d.running.Go(func() { mqttclient.Redial(ctx, func() { l.session(ctx) }) })
			}
		}
	}, nil
}

func (s *shared) noteChange() { wait.Wake(s.changed) }

// Changed implements [sdk.Changer].
func (d *driver) Changed() <-chan struct{} { return d.changed }

func (d *driver) Describe(context.Context) (described []contracts.Device, _ error) {
	for _, own := range d.devices {
		spec := own.describe()
		own.link.mu.Lock()
		if own.born != nil {
			spec.Points = own.born.points
		}
		own.link.mu.Unlock()
		described = append(described, spec)
	}
	return described, nil
}

// Read is asked only whether a device answers, since every point is pushed.
func (d *driver) Read(_ context.Context, name string, _ []string) ([]sdk.Sample, error) {
	own := d.byName[name]
	own.link.mu.Lock()
	defer own.link.mu.Unlock()
	return nil, own.down
}

// Subscribe implements [sdk.Pusher].
func (d *driver) Subscribe(ctx context.Context, name string, _ []string, feed *sdk.Feed) error {
	own := d.byName[name]
	own.link.mu.Lock()
	own.attach(feed)
	own.link.mu.Unlock()
	select {
	case <-ctx.Done():
		return nil
	case <-own.retired:
		return errors.New("its configuration has changed")
	}
}

// Write publishes once, and returns when the broker has the message. Only the device's next message shows more.
func (d *driver) Write(ctx context.Context, name, point string, value contracts.Value) error {
	own := d.byName[name]
	own.link.mu.Lock()
	conn := own.link.conn
	own.link.mu.Unlock()
	if conn == nil {
		return sdk.NotWritten(fmt.Errorf("the broker %s is not connected", own.broker.URL))
	}
	// A link that has fallen silent shows here, while the write can still be said to have failed.
	// A permit that ends meanwhile must not cost every device its connection.
	answered := make(chan error, 1)
	go func() { answered <- conn.Ping(d.life) }()
	var err error
	select {
	case err = <-answered:
	case <-ctx.Done():
	}
	own.link.mu.Lock()
	command, unfit := own.command(point, value, sdk.IsStop(ctx))
	own.link.mu.Unlock()
	if err := cmp.Or(err, unfit, ctx.Err()); err != nil {
		return sdk.NotWritten(err)
	}
	sending, cancel := context.WithTimeout(d.life, sendTime)
	defer cancel()
	if err := conn.Publish(sending, command); err != nil {
		return err
	}
	return conn.Ping(sending)
}
