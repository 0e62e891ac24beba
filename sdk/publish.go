package sdk

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
)

// heartbeat is how often an unchanged group is published all the same.
const heartbeat = 30 * time.Second

// group is the points of a device that share a poll interval. After start-up
// only the device's goroutine changes it.
type group struct {
	name     string
	interval time.Duration
	points   []int
	names    []string
	keys     []string // each name as a JSON key, with its colon

	next  time.Time
	pause time.Duration // between polls of a device that does not answer

	payload     []byte
	published   []Sample
	publishedAt time.Time
	complained  bool
}

func (d *device) groupFor(interval time.Duration) *group {
	name := strconv.FormatInt(interval.Milliseconds(), 10) + "ms"
	if interval.Milliseconds()%1000 == 0 {
		name = strconv.FormatInt(interval.Milliseconds()/1000, 10) + "s"
	}
	i := slices.IndexFunc(d.groups, func(g *group) bool { return g.name == name })
	if i < 0 {
		i, d.groups = len(d.groups), append(d.groups, &group{name: name, interval: interval})
	}
	return d.groups[i]
}

func (g *group) add(point int, name string) {
	g.points, g.names = append(g.points, point), append(g.names, name)
	g.keys = append(g.keys, string(contracts.Text(name).AppendJSON(nil))+":")
}

// publish sends a group that has just been read. It runs on the device's
// goroutine, the only one that changes samples, and so reads them unlocked.
func (d *device) publish(g *group, at time.Time) {
	staleAfter := 2*max(g.interval, g.pause) + d.Timeout.Duration()
	if d.OnChange {
		if at.Sub(g.publishedAt) < heartbeat && !d.changed(g) {
			return
		}
		staleAfter += heartbeat
		g.published, g.publishedAt = g.published[:0], at
		for _, i := range g.points {
			g.published = append(g.published, d.cache[i].Sample)
		}
	}
	g.payload = d.appendReadings(g.payload[:0], g, at, staleAfter)
	d.send(g)
}

func (d *device) send(g *group) {
	err := d.service.conn.Retain(g.payload, contracts.ChannelReadings, d.service.conn.Name(), d.Name, g.name)
	// Other failures mean that the broker is away, which the connection reports.
	if err != nil && len(g.payload) > contracts.MaxMessage && !g.complained {
		g.complained = true
		d.service.log.Error("readings are not published; split the device or its poll group", "device", d.Name, "cause", err)
	}
}

// appendReadings writes a [contracts.Readings] without building its maps: this
// runs for every value of every poll.
func (d *device) appendReadings(out []byte, g *group, at time.Time, staleAfter time.Duration) []byte {
	out = at.AppendFormat(append(out, `{"ts":"`...), time.RFC3339Nano)
	out = strconv.AppendInt(append(out, `","stale_after_ms":`...), staleAfter.Milliseconds(), 10)
	out = append(out, `,"values":{`...)
	var faults []byte
	for n, i := range g.points {
		if sample := &d.cache[i].Sample; sample.Fault == nil {
			out = append(sample.Value.AppendJSON(append(out, g.keys[n]...)), ',')
		} else {
			faults = append(contracts.Text(sample.Fault.Code).AppendJSON(append(faults, g.keys[n]...)), ',')
		}
	}
	out = append(append(withoutComma(out), `},"faults":{`...), faults...)
	return append(withoutComma(out), "}}"...)
}

func withoutComma(out []byte) []byte {
	if out[len(out)-1] == ',' {
		return out[:len(out)-1]
	}
	return out
}

// changed compares with what was last published and not with the last poll, so
// that a slow drift cannot hide inside the deadband.
func (d *device) changed(g *group) bool {
	for n, i := range g.points {
		was, is := g.published[n], d.cache[i].Sample
		if was.Fault != nil && is.Fault != nil {
			if was.Fault.Code != is.Fault.Code {
				return true
			}
		} else if was.Value != is.Value && !within(was.Value, is.Value, d.Points[i].Deadband) {
			return true
		}
	}
	return false
}

// within reports whether two numbers differ by no more than a band that is set.
func within(a, b contracts.Value, band float64) bool {
	if band <= 0 {
		return false
	}
	x, xOK := a.AsFloat()
	y, yOK := b.AsFloat()
	// The margin keeps a move of exactly the band, such as 20.1 to 20.2, inside it.
	return xOK && yOK && math.Abs(x-y) <= band*(1+1e-9)
}

// republishIfAsked restores the retained readings of a broker that has
// restarted. They keep the time at which they were read.
func (d *device) republishIfAsked() {
	d.mu.Lock()
	asked := d.republish
	d.republish = false
	d.mu.Unlock()
	if !asked {
		return
	}
	for _, g := range d.groups {
		if g.payload != nil {
			d.send(g)
		}
	}
}

// announce publishes all that is retained. Errors are left to the next
// connection, which announces again.
func (s *service) announce() {
	_ = s.conn.Retain(s.manifest, contracts.ChannelManifest, s.conn.Name())
	for _, d := range s.devices {
		catalog := contracts.Catalog{Device: d.Device, PointCount: len(d.Points), Groups: d.groupNames()}
		catalog.Points = d.Points[:min(len(d.Points), contracts.MaxPage)]
		if payload, err := json.Marshal(catalog); err == nil {
			_ = s.conn.Retain(payload, contracts.ChannelCatalog, s.conn.Name(), d.Name)
		}
		d.mu.Lock()
		d.republish = true
		d.mu.Unlock()
		d.nudge()
	}
	s.duties.repeatAlarms()
}

func (d *device) groupNames() []string {
	names := []string{}
	for _, g := range d.groups {
		names = append(names, g.name)
	}
	return names
}

// clearOutdated removes the retained messages of devices and groups that an
// earlier configuration had, and this one has not.
func (s *service) clearOutdated(m bus.Message) {
	var old struct {
		Groups []string `json:"groups"`
	}
	name := m.Names[1]
	if !m.Retained || json.Unmarshal(m.Payload, &old) != nil {
		return
	}
	d := s.byName[name]
	for _, group := range old.Groups {
		if contracts.CheckName(group) == nil && (d == nil || !slices.Contains(d.groupNames(), group)) {
			_ = s.conn.Retain(nil, contracts.ChannelReadings, s.conn.Name(), name, group)
		}
	}
	if d == nil {
		_ = s.conn.Retain(nil, contracts.ChannelCatalog, s.conn.Name(), name)
	}
}
