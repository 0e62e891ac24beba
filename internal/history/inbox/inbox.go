// Package inbox takes a site's readings off the bus for a service that records
// them. It never holds the connection up, and says where it has missed some.
package inbox

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	// mostBytes is a few seconds of the largest plant.
	mostBytes = 32 << 20
	// fillingBytes are recorded in a few milliseconds.
	fillingBytes = 64 << 10
)

// Item is a poll, the units of a device's points from here on, or the start of an outage.
type Item struct {
	// Service is empty for an outage of them all.
	Service string          `json:"service,omitzero"`
	Device  string          `json:"device,omitzero"`
	Group   string          `json:"group,omitzero"`
	Poll    json.RawMessage `json:"poll,omitzero"`
	// Retained marks a poll that the broker had kept, which may be older than the units before it.
	Retained bool `json:"retained,omitzero"`

	Units map[string]Spec `json:"units,omitzero"`

	Outage string    `json:"outage,omitzero"`
	At     time.Time `json:"at,omitzero"`

	// catalog waits undecoded, which takes a quarter of the room when a large plant starts.
	catalog *bus.Message
}

// Unit is what a point's numbers mean. Numbers of two units cannot be compared.
type Unit struct {
	Name string `json:"unit,omitzero"`
	// Scale and Offset are zero for a point that is not scaled.
	Scale  float64 `json:"scale,omitzero"`
	Offset float64 `json:"offset,omitzero"`
}

// Spec is what a history needs to know of a point.
type Spec struct {
	Unit
	// Type says where a counter wraps.
	Type     contracts.DataType `json:"data_type,omitzero"`
	Writable bool               `json:"writable,omitzero"`
}

// UnitsOf has every point of the device, by name.
func UnitsOf(device contracts.Device) map[string]Spec {
	units := make(map[string]Spec, len(device.Points))
	for _, p := range device.Points {
		u := Unit{Name: p.Unit}
		u.Scale, _ = p.Details["scale"].AsFloat()
		if u.Offset, _ = p.Details["offset"].AsFloat(); u.Scale == 1 && u.Offset == 0 {
			u.Scale = 0
		}
		units[p.Name] = Spec{u, p.DataType, p.Writable}
	}
	return units
}

// Inbox is a queue of items.
type Inbox struct {
	env *sdk.Env
	// away and Behind are the causes of the outages that are the recording service's own.
	away, Behind string
	// units are those last given out for each device. They belong to whoever calls Take.
	units   map[string]map[string]unique.Handle[Spec]
	filling chan struct{}

	mu     sync.Mutex
	items  []Item
	bytes  int
	full   bool
	repeat bool
	// late has each device's latest catalog since the queue became full.
	late map[string]Item
	// heard is when the bus was last known to be there.
	heard time.Time
	// wasConnected is how the last Take found the bus.
	wasConnected bool
}

// New must come before the connection starts. It takes a device only from the service that owns it.
func New(env *sdk.Env) *Inbox {
	in := &Inbox{env: env, away: env.Name + "_offline", Behind: env.Name + "_behind", units: map[string]map[string]unique.Handle[Spec]{}, late: map[string]Item{}, filling: make(chan struct{}, 1)}
	owned := newOwnerFilter(env, func(m bus.Message) {
		if m.Channel == contracts.ChannelReadings {
			in.put(Item{Service: m.Names[0], Device: m.Names[1], Group: m.Names[2], Poll: m.Payload, Retained: m.Retained}, len(m.Payload))
		} else {
			in.put(Item{Service: m.Names[0], Device: m.Names[1], catalog: new(m)}, len(m.Payload))
		}
	})
	env.Conn.Subscribe(owned.receive, contracts.ChannelCatalog, "+", "+")
	env.Conn.Subscribe(owned.receive, contracts.ChannelReadings, "+", "+", "+")
	env.Conn.Subscribe(func(m bus.Message) {
		if !m.Retained && !env.Conn.Presence(m.Names[0]).Online {
			in.put(Item{Service: m.Names[0], Outage: contracts.CodeServiceOffline, At: time.Now()}, 0)
		}
	}, contracts.ChannelPresence, "+")
	return in
}

func (in *Inbox) put(item Item, size int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.heard = time.Now(); !in.full && in.bytes+size > mostBytes {
		in.items, in.full = append(in.items, Item{Outage: in.Behind, At: in.heard}), true
	}
	if !in.full {
		in.items, in.bytes = append(in.items, item), in.bytes+size+100
	} else if item.catalog != nil {
		in.late[item.Device] = item
	}
	if in.bytes >= fillingBytes {
		wait.Wake(in.filling)
	}
}

// Filling tells a reader that would rather take little and often that there is enough for an [Inbox.Take].
func (in *Inbox) Filling() <-chan struct{} { return in.filling }

// RepeatUnits has the next [Inbox.Take] end with the units of every device, for a reader that has lost some.
func (in *Inbox) RepeatUnits() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.repeat = true
}

// Take empties the queue. It should be called every second or so, and never concurrently.
func (in *Inbox) Take(ctx context.Context) []Item {
	queued, repeat := in.drain()
	items := queued[:0]
	for _, item := range queued {
		if item.catalog != nil {
			catalog, ok := catalogIn(*item.catalog)
			if !ok {
				continue
			}
			item.Units, item.catalog = UnitsOf(Complete(ctx, in.env.Client(), catalog)), nil
			units := convert(item.Units, unique.Make)
			if maps.Equal(units, in.units[item.Device]) {
				continue
			}
			in.units[item.Device] = units
		}
		items = append(items, item)
	}
	if repeat {
		for device, units := range in.units {
			items = append(items, Item{Device: device, Units: convert(units, unique.Handle[Spec].Value)})
		}
	}
	return items
}

func convert[From, To any](from map[string]From, by func(From) To) map[string]To {
	to := make(map[string]To, len(from))
	for name, value := range from {
		to[name] = by(value)
	}
	return to
}

func (in *Inbox) drain() (items []Item, repeat bool) {
	connected := in.env.Conn.Connected()
	in.mu.Lock()
	defer in.mu.Unlock()
	items, repeat = slices.AppendSeq(in.items, maps.Values(in.late)), in.repeat
	switch {
	case connected:
		in.heard = time.Now()
	case !in.wasConnected && len(items) > 0:
		// A new connection brings the retained readings before it is ready, and an outage would void them.
	case !in.heard.IsZero():
		items, in.heard = append(items, Item{Outage: in.away, At: in.heard}), time.Time{}
	}
	in.wasConnected = connected
	in.items, in.bytes, in.full, in.repeat = nil, 0, false, false
	clear(in.late)
	return items, repeat
}

// Away is the outage that begins when the recording service stops.
func (in *Inbox) Away(at time.Time) Item { return Item{Outage: in.away, At: at} }
