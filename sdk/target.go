package sdk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

// target is a writable point.
type target struct {
	device  *device
	point   *point
	aliases []string
	// watched are those of the point and its feedback that show a write.
	watched  []*point
	feedback string
	settle   contracts.Millis
}

// place tells targets apart.
type place struct {
	device *device
	point  string
}

// target resolves a name. The feedback and the settle time in prepare apply where the point has none of its own.
func (d *device) target(ctx context.Context, name string, prepare contracts.Prepare) (target, error) {
	p, err := d.point(ctx, name)
	if err != nil {
		return target{}, err
	}
	var aliases []string
	if aliaser, ok := d.service.current().driver.(Aliaser); ok {
		aliases = aliaser.Aliases(ctx, d.Name, p.Name)
	}
	if !p.Writable && aliases == nil {
		return target{}, contracts.Errorf(contracts.CodeNotWritable, "%s/%s is read-only%s", d.Name, p.Name, strings.TrimSuffix(": "+p.WhyReadOnly, ": "))
	}
	t := target{device: d, point: p, aliases: aliases, settle: cmp.Or(p.Settle, prepare.Settle, defaultSettle)}
	if !p.NoReadBack {
		t.watched = append(t.watched, p)
	}
	if name := cmp.Or(p.Feedback, prepare.Feedback); name != "" {
		feedback, err := d.point(ctx, name)
		if err != nil {
			return target{}, fmt.Errorf("the feedback of %s: %w", t, err)
		}
		t.watched, t.feedback = append(t.watched, feedback), feedback.Name
	}
	return t, nil
}

// pointAlone is t without its feedback.
func (t target) pointAlone() target {
	if t.feedback != "" {
		t.watched, t.feedback = t.watched[:len(t.watched)-1], ""
	}
	return t
}

// feedbackAlone watches only t's feedback, and nothing if it has none.
func (t target) feedbackAlone() target {
	if t.feedback == "" {
		t.watched = nil
	} else {
		t.watched = t.watched[len(t.watched)-1:]
	}
	return t
}

// place is zero for the zero target.
func (t target) place() place {
	if t.point == nil {
		return place{}
	}
	return place{t.device, t.point.key}
}

func (t target) String() string { return t.device.Name + "/" + t.point.Name }

// resultWithin allows for the write, the settling, and one more read.
func (t target) resultWithin() contracts.Millis {
	var pace time.Duration
	for _, p := range t.watched {
		pace = max(pace, t.device.paceOf(p))
	}
	return 2*t.device.spec().Timeout + t.settle + contracts.Millis(pace)
}

func (t target) round(value contracts.Value) (rounded contracts.Value, err error) {
	g, err := t.device.serving(t.point)
	if err != nil {
		return rounded, err
	}
	if rounder, ok := g.driver.(Rounder); ok {
		rounded, err = rounder.Round(t.device.Name, t.point.Name, value)
	} else {
		rounded, err = contracts.Coerce(t.point.DataType, value)
	}
	if err == nil && rounded.IsZero() {
		err = errors.New("a value is required")
	}
	if err != nil {
		return contracts.Value{}, contracts.AsError(fmt.Errorf("%s: %w", t, err), contracts.CodeInvalidValue)
	}
	return rounded, nil
}

// send calls the driver's Write once, after any earlier write to the point has ended and ready has returned nil.
func (t target) send(ctx context.Context, value contracts.Value, ready func() error) error {
	unlock, err := t.device.lockPoint(ctx, t.point)
	if err == nil {
		defer unlock()
		err = ready()
	}
	var g *generation
	if err == nil {
		g, err = t.device.serving(t.point)
	}
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		err = NotWritten(err)
	} else {
		forget := t.noteWrite(value)
		// Only a Writer has writable points; see checkPoint.
		if err = g.driver.(Writer).Write(ctx, t.device.Name, t.point.Name, value); isNotWritten(err) {
			forget()
		}
	}
	if isNotWritten(err) {
		return withCause(ctx, err)
	}
	return err
}

// lastWrite is when a write began. A device may report the new value before Write has returned.
type lastWrite struct {
	point *point
	value contracts.Value
	at    time.Time
	// showsBy is when the device would have reported it.
	showsBy time.Time
	// arrivals is how many samples had been pushed by then.
	arrivals uint64
}

func (t target) noteWrite(value contracts.Value) (forget func()) {
	d, within := t.device, t.resultWithin().Duration()
	d.mu.Lock()
	defer d.mu.Unlock()
	earlier := d.sent[t.point.key]
	d.sent[t.point.key] = lastWrite{t.point, value, time.Now(), time.Now().Add(within), d.link.arrivals}
	if t.point.isPushed() {
		d.wakePollers() // a waiting read may now need the device
	}
	return func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.sent[t.point.key] = earlier
	}
}

func (d *device) writtenPoints() (points []*point) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, sent := range d.sent {
		if sent.point != nil && !d.isRetired(sent.point) {
			points = append(points, sent.point)
		}
	}
	return points
}

var errNotSinceWrite = contracts.Errorf(contracts.CodeStale, "no new sample has arrived since the write")

// readSinceWrite reads the watched points. A sample from before the write proves nothing, and becomes a fault.
func (t target) readSinceWrite(ctx context.Context) ([]Sample, error) {
	d := t.device
	d.mu.Lock()
	sent := d.sent[t.point.key]
	d.mu.Unlock()
	samples, err := d.read(ctx, t.watched, contracts.ReadQuery{MaxAge: new(contracts.Millis)})
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for i, p := range t.watched {
		old := samples[i].Time.Before(sent.at)
		if p.PushOnly {
			// The device's clock may be off, so the order of arrival decides, and its last word counts as of now.
			samples[i], old = d.pushedNow(p, now), p.pushed.arrival <= sent.arrivals
			samples[i].Time = now
		}
		if old && samples[i].Fault == nil {
			samples[i] = Sample{Fault: errNotSinceWrite, Time: now}
		}
	}
	return samples, nil
}
