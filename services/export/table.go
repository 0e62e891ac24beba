package export

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history/inbox"
)

// refresh is how often a value that has not changed is sent again, so that a receiver can tell its age.
const refresh = time.Minute

// reading is what is known of a point. An empty quality says that the point has been removed.
type reading struct {
	device, point string
	spec          inbox.Spec
	// value is zero unless the quality is good.
	value   contracts.Value
	quality string
	time    time.Time
}

type entry struct {
	reading
	service string
	// until is when the reading turns stale, and sent when it was last among the changes.
	until, sent time.Time
}

// table has the latest reading of each point that is published on the bus.
type table struct {
	devices map[string]map[string]*entry
	specs   map[string]map[string]inbox.Spec
	// changes are those since they were last taken, in order.
	changes []reading
}

func (t *table) take(item inbox.Item, now time.Time) {
	switch {
	case item.Outage != "":
		t.fail(item.Outage, now, func(e *entry) bool { return item.Service == "" || e.service == item.Service })
	case item.Units != nil:
		t.specs[item.Device] = item.Units
		// A number must not go out under a unit that it was not measured in.
		t.remove(item.Device, func(e *entry) bool {
			spec, kept := item.Units[e.point]
			return !kept || spec.Unit != e.spec.Unit
		})
	default:
		var poll contracts.Readings
		if json.Unmarshal(item.Poll, &poll) != nil {
			return
		}
		for point, value := range poll.Values {
			quality := contracts.QualityGood
			if poll.Incomplete[point] > 0 {
				quality, value = "incomplete", contracts.Value{}
			}
			t.set(item, poll, reading{point: point, value: value, quality: quality}, now)
		}
		for point, fault := range poll.Faults {
			t.set(item, poll, reading{point: point, quality: fault}, now)
		}
	}
}

func (t *table) set(item inbox.Item, poll contracts.Readings, r reading, now time.Time) {
	spec, described := t.specs[item.Device][r.point]
	if !described {
		return
	}
	r.device, r.spec, r.time = item.Device, spec, poll.Time
	until := poll.Time.Add(poll.StaleAfter.Duration())
	if now.After(until) {
		r.value, r.quality = contracts.Value{}, contracts.CodeStale
	}
	if t.devices[r.device] == nil {
		t.devices[r.device] = map[string]*entry{}
	}
	e := cmp.Or(t.devices[r.device][r.point], &entry{})
	t.devices[r.device][r.point], e.service, e.until = e, item.Service, until
	t.note(e, r, now)
}

func (t *table) note(e *entry, r reading, now time.Time) {
	if r.value != e.value || r.quality != e.quality || now.Sub(e.sent) >= refresh {
		t.changes, e.sent = append(t.changes, r), now
	}
	e.reading = r
}

// fail gives that quality, and no value, to each good point that meant selects.
func (t *table) fail(quality string, now time.Time, meant func(*entry) bool) {
	for _, points := range t.devices {
		for _, e := range points {
			if e.quality == contracts.QualityGood && meant(e) {
				t.note(e, reading{device: e.device, point: e.point, spec: e.spec, quality: quality, time: now}, now)
			}
		}
	}
}

func (t *table) remove(device string, meant func(*entry) bool) {
	for point, e := range t.devices[device] {
		if meant(e) {
			t.changes = append(t.changes, reading{device: device, point: point})
			delete(t.devices[device], point)
		}
	}
}

// chosen returns the readings by device and point.
func (t *table) chosen(c choice) (all []reading) {
	for _, device := range slices.Sorted(maps.Keys(t.devices)) {
		for _, point := range slices.Sorted(maps.Keys(t.devices[device])) {
			if c.has(device, point) {
				all = append(all, t.devices[device][point].reading)
			}
		}
	}
	return all
}
