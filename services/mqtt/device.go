package mqtt

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/mqttclient"
)

// device is what has been heard of one device. All but its profile is guarded by its link's mu.
type device struct {
	*profile
	link *link
	// retired is closed when a reload has replaced the device.
	retired chan struct{}

	// down is why it has no values, and nil while it has.
	down error
	// latest is kept for a feed that begins later, as each does after a birth.
	latest map[string]kept
	feed   *sdk.Feed
	// born is a Sparkplug device's last birth.
	born *birth
}

// kept is a sample, and when the device sent it. That is zero for a retained message.
type kept struct {
	sdk.Sample
	heard time.Time
}

var (
	errNotConnected = errors.New("the broker is not connected yet")
	errUnheard      = errors.New("no message has come from the device yet")
	// errOffline is within the error of a device whose will has come.
	errOffline = errors.New("is offline")
)

func newDevice(p *profile, l *link) *device {
	return &device{profile: p, link: l, retired: make(chan struct{}), down: errNotConnected, latest: map[string]kept{}}
}

// inherit keeps the values of the points that a reload has left as they were, since they cannot be asked for again.
func (d *device) inherit(old *device) {
	if d.zone != old.zone || d.keys.AvailabilityTopic != old.keys.AvailabilityTopic || d.keys.StaleAfter != old.keys.StaleAfter {
		return
	}
	was := map[string]pointKeys{}
	for _, p := range old.points {
		was[p.Name] = p.keys
	}
	for _, p := range d.points {
		if sample, heard := old.latest[p.Name]; heard && was[p.Name] == p.keys {
			d.push(p.Name, sample)
		}
	}
}

func isPointName(name string) bool {
	return name != "" && len(name) <= 256 && !strings.ContainsFunc(name, func(r rune) bool { return r == '/' || !unicode.IsGraphic(r) })
}

func (d *device) attach(feed *sdk.Feed) {
	if d.feed = feed; d.down != nil {
		feed.Lost(d.down)
		return
	}
	for point, sample := range d.latest {
		feed.PushEarlier(point, sample.Sample, sample.heard)
	}
	d.vouch()
}

func (d *device) push(point string, sample kept) {
	if d.latest[point], d.down = sample, nil; d.feed != nil {
		d.feed.PushEarlier(point, sample.Sample, sample.heard)
	}
}

func (d *device) lose(cause error) {
	clear(d.latest)
	if d.down = cause; d.feed != nil {
		d.feed.Lost(cause)
	}
}

// vouch keeps a Sparkplug device's values current while the broker answers: the device
// reports only changes, and the broker would publish its death.
func (d *device) vouch() {
	if d.isSparkplug() && d.keys.StaleAfter == 0 {
		d.alive()
	}
}

func (d *device) alive() {
	if d.feed != nil && d.down == nil {
		d.feed.Alive()
	}
}

func (d *device) filters() (filters []string) {
	if d.isSparkplug() {
		return []string{d.edge.Filter()}
	}
	for _, p := range d.points {
		filters = append(filters, p.keys.Topic)
	}
	if d.keys.AvailabilityTopic != "" {
		filters = append(filters, d.keys.AvailabilityTopic)
	}
	return filters
}

func (d *device) receivePlain(m mqttclient.Message, now time.Time) {
	isOffline := errors.Is(d.down, errOffline)
	if m.Topic == d.keys.AvailabilityTopic && saysOffline(m.Payload) {
		d.lose(fmt.Errorf("%s says that the device %w", m.Topic, errOffline))
		return
	} else if m.Topic == d.keys.AvailabilityTopic && isOffline {
		d.lose(errUnheard)
	}
	for _, p := range d.points {
		if p.keys.Topic != m.Topic {
			continue
		}
		// The broker repeats what it has kept for each new subscription, and that is never newer than what has been heard.
		_, heard := d.latest[p.Name]
		if sample, present := p.read(m, now); m.Retained && !heard && !isOffline {
			d.push(p.Name, kept{Sample: sample})
		} else if !m.Retained && (present || !heard) {
			d.push(p.Name, kept{sample, now})
		}
	}
}

// command makes the message for a write. A stop is sent even to a device that seems to be away.
func (d *device) command(point string, value contracts.Value, isStop bool) (mqttclient.Message, error) {
	if d.down != nil && !errors.Is(d.down, errUnheard) && !isStop {
		return mqttclient.Message{}, d.down
	}
	if d.isSparkplug() {
		return d.born.command(d.edge, point, value, d.down == nil)
	}
	for _, p := range d.points {
		if p.Name == point {
			return p.command(value), nil
		}
	}
	return mqttclient.Message{}, fmt.Errorf("%s has no point %s", d.Name, point)
}
