package plantcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/wait"
)

// watchTick is how soon a reading is shown to have gone stale.
const watchTick = 100 * time.Millisecond

// The states of a line of `plantbus watch`.
const (
	stateLive    = "live"
	stateStale   = "stale"   // the next poll is overdue
	stateOffline = "offline" // the device's service, or the broker, is gone
	stateWaiting = "waiting" // nothing has been published yet
)

// Watch is `plantbus watch`.
type Watch struct {
	Device string `arg:"" optional:"" help:"The device. Without it, all of them."`
	cli.Output
}

// Run prints a line for each poll, and repeats it when it stops being live.
func (c *Watch) Run(ctx context.Context, env *cli.Env) error {
	w := &watcher{groups: map[groupKey]*watchLine{}, changed: make(chan struct{}, 1)}
	plant, err := env.Connect(ctx, "", func(plant client.Client) error { return w.subscribe(plant, c.Device) })
	if err != nil {
		return err
	}
	defer plant.Conn.Close()
	ticker := time.NewTicker(watchTick)
	defer ticker.Stop()
	for {
		for _, line := range w.news(plant.Conn) {
			if c.JSON {
				err = env.PrintLine(line)
			} else {
				_, err = fmt.Fprintln(env.Stdout, line.text(plant.Plant.Timezone))
			}
			if err != nil {
				return err
			}
		}
		select {
		case <-w.changed:
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// watcher keeps the latest poll of each group, so that a slow terminal skips
// polls and never shows an old one as live.
type watcher struct {
	changed chan struct{}
	mu      sync.Mutex
	groups  map[groupKey]*watchLine
}

// groupKey has no group for a device that has published nothing.
type groupKey struct{ device, group string }

type watchLine struct {
	Device string `json:"device"`
	Group  string `json:"group,omitzero"`
	// State is as last printed, and empty before that.
	State string `json:"state"`
	*contracts.Readings

	service string
	staleAt time.Time
}

func (w *watcher) subscribe(plant client.Client, device string) error {
	if _, err := plant.Plant.Owner(device); device != "" && err != nil {
		return err
	}
	owners := map[string]string{}
	for _, d := range plant.Plant.Devices {
		if device == "" || d.Name == device {
			owners[d.Name] = d.Service
			w.groups[groupKey{device: d.Name}] = &watchLine{Device: d.Name, service: d.Service}
		}
	}
	if len(owners) == 0 {
		return fmt.Errorf("%s names no such device to watch", plant.Plant.File())
	}
	plant.Conn.Subscribe(func(m bus.Message) {
		// Any service may publish under a device's name. Only its owner is believed.
		if owners[m.Names[1]] == m.Names[0] {
			w.receive(m)
		}
	}, contracts.ChannelReadings, "+", cmp.Or(device, "+"), "+")
	return nil
}

func (w *watcher) receive(m bus.Message) {
	key := groupKey{m.Names[1], m.Names[2]}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(m.Payload) == 0 {
		delete(w.groups, key)
		return
	}
	var readings contracts.Readings
	if json.Unmarshal(m.Payload, &readings) != nil {
		return // the last good line goes stale by itself
	}
	// A publisher whose clock is ahead must not keep a reading live for longer.
	now := time.Now()
	age := max(0, now.Sub(readings.Time))
	delete(w.groups, groupKey{device: key.device})
	w.groups[key] = &watchLine{
		Device: key.device, Group: key.group, Readings: &readings,
		service: m.Names[0], staleAt: now.Add(readings.StaleAfter.Duration() - age),
	}
	wait.Wake(w.changed)
}

// news returns the lines that are new, or whose state has changed.
func (w *watcher) news(conn *bus.Conn) []watchLine {
	w.mu.Lock()
	defer w.mu.Unlock()
	var lines []watchLine
	for _, line := range w.groups {
		state := stateLive
		switch {
		case !conn.Presence(line.service).Online:
			state = stateOffline
		case line.Readings == nil:
			state = stateWaiting
		case time.Now().After(line.staleAt):
			state = stateStale
		}
		if state != line.State {
			line.State = state
			lines = append(lines, *line)
		}
	}
	slices.SortFunc(lines, func(a, b watchLine) int {
		return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Group, b.Group))
	})
	return lines
}

func (l watchLine) text(zone *time.Location) string {
	state := l.State
	if state != stateLive {
		state = strings.ToUpper(state)
	}
	words := []string{fmt.Sprintf("%-7s", state), l.Device}
	if l.Readings == nil {
		return strings.Join(append(words, "(no readings)"), " ")
	}
	words = append(words, timeText(l.Time, zone))
	for _, point := range slices.Sorted(maps.Keys(l.Values)) {
		word := point + "=" + l.Values[point].String()
		if l.Incomplete[point] > 0 {
			word += "(incomplete)"
		}
		words = append(words, cli.Plain(word))
	}
	for _, point := range slices.Sorted(maps.Keys(l.Faults)) {
		words = append(words, cli.Plain(point+"=FAULT("+l.Faults[point]+")"))
	}
	return strings.Join(words, " ")
}
