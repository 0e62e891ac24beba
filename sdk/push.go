package sdk

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	defaultStaleAfter = contracts.Millis(time.Minute)
	// mostPushed keeps the names of a device's groups within its catalog's message.
	mostPushed       = 10_000
	firstResubscribe = 500 * time.Millisecond
)

// Pusher is a [Driver] whose devices send values by themselves. It marks those
// points as Pushed, or as PushOnly if Read cannot ask the device for them.
type Pusher interface {
	// Subscribe gives feed the samples of a device's pushed points until ctx ends,
	// beginning with the current ones if the device tells them. ctx ends when the
	// device is removed or those points change. Returning earlier counts as
	// [Feed.Lost], and Subscribe is then called again, at least every 10 s.
	// Calls for one device never overlap. One whose points a reload leaves as they
	// are runs on in the old driver; if it returns, the successor is called.
	Subscribe(ctx context.Context, device string, points []string, feed *Feed) error
}

// Feed takes what one call of [Pusher.Subscribe] learns. Its methods may be
// called from any goroutine, and do nothing once that call is over.
type Feed struct {
	device *device
	ctx    context.Context
	byName map[string]*point
	// alive is the last call of Alive. It is guarded by device.mu.
	alive time.Time
}

// link is a device's pushed side.
type link struct {
	// publishing keeps a point's messages in the order of its samples. It is taken before device.mu.
	publishing sync.Mutex

	// The rest is guarded by device.mu.
	points  []*point
	changed chan struct{}
	// arrivals counts the samples pushed, to tell their order against a write.
	arrivals uint64
	// The link is up until upUntil.
	upUntil time.Time
	lost    bool
}

// pushed is what has arrived for one point. It is guarded by device.mu.
type pushed struct {
	Sample
	from *Feed
	// arrival is zero for a sample that is older than the one before it.
	arrival uint64
	// last is the latest good sample, and stamp the time that the device gave it.
	last  Sample
	stamp time.Time
	// group is the point alone, since a message has one time for all its values. It is guarded by link.publishing.
	group *group
}

var errNoSample = contracts.Errorf(contracts.CodeStale, "no sample has arrived yet")

// Push hands over a sample of one of the subscribed points, and ignores any other.
// Its Time is when the device measured it, and may be left out only if that was just now.
func (f *Feed) Push(point string, sample Sample) { f.PushEarlier(point, sample, time.Now()) }

// PushEarlier is [Feed.Push] for a sample that has been kept, and so is no sign of life now. heard is
// when the device itself sent it, and zero if that is not known, as with a message that a broker has retained.
func (f *Feed) PushEarlier(point string, sample Sample, heard time.Time) {
	p, d := f.byName[point], f.device
	if p == nil {
		return
	}
	d.link.publishing.Lock()
	defer d.link.publishing.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	now := time.Now()
	d.mu.Lock()
	d.link.arrivals++
	p.pushed.take(sample, d.link.arrivals, now)
	if p.pushed.from = f; p.pushed.Fault == nil {
		p.good, d.status.LastGoodAt = new(p.pushed.Sample), later(d.status.LastGoodAt, p.pushed.Time)
	} else {
		d.status.LastError, d.status.LastErrorAt = p.Name+": "+p.pushed.Fault.Message, now
		d.wakePollers() // a waiting read may now need the device
	}
	d.mu.Unlock()
	if isStale := sample.Fault != nil && sample.Fault.Code == contracts.CodeStale; !isStale && !heard.IsZero() {
		d.heard(heard.Add(d.pushLife(p)))
	}
	d.publishPushed(p, !d.spec().OnChange)
}

// Together makes the pushes during push cheaper, for samples that arrive by the hundred. push must not wait for anything.
func (f *Feed) Together(push func()) { f.device.service.conn.Together(push) }

func (p *pushed) take(sample Sample, arrival uint64, now time.Time) {
	stamp := sample.Time
	if sample = sample.settled(now); sample.Fault != nil {
		p.Sample, p.arrival = sample, arrival
		return
	}
	switch {
	case stamp.IsZero():
		p.arrival = arrival
	case stamp.Equal(p.stamp) && sample.Value == p.last.Value:
		// A sample that is sent again, as after a reconnection, is no news and gets no newer.
		if sample = p.last; p.Fault != nil {
			p.arrival = 0
		}
	case stamp.Before(p.stamp):
		p.arrival = 0
	default:
		p.arrival = arrival
	}
	p.Sample, p.last, p.stamp = sample, sample, stamp
}

// Alive says that the link works and no sample has been missed, so the values
// that were pushed still hold. They keep their times. Call it, more often than
// StaleAfter, for a device that reports only changes. Without it, each value
// turns stale StaleAfter after its own time.
func (f *Feed) Alive() {
	d, now := f.device, time.Now()
	d.link.publishing.Lock()
	defer d.link.publishing.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	d.mu.Lock()
	f.alive = now
	d.mu.Unlock()
	d.heard(now.Add(cmp.Or(d.spec().StaleAfter, defaultStaleAfter).Duration()))
}

// Lost says that the link is down, or that samples were missed. Each point is
// then unreachable until it is pushed again.
func (f *Feed) Lost(cause error) {
	d, now := f.device, time.Now()
	d.link.publishing.Lock()
	defer d.link.publishing.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	fault := contracts.Errorf(contracts.CodeDeviceUnreachable, "%v", cmp.Or(cause, errors.New("the subscription has ended")))
	d.mu.Lock()
	wasLost := d.link.lost
	f.alive, d.link.upUntil, d.link.lost = time.Time{}, time.Time{}, true
	d.status.LastError, d.status.LastErrorAt = fault.Message, now
	for _, p := range f.byName {
		p.pushed.Sample = Sample{Fault: fault, Time: now}
	}
	d.wakePollers()
	d.mu.Unlock()
	if !wasLost {
		d.service.log.Warn("device unreachable", "device", d.Name, "cause", fault.Message)
	}
	if len(f.byName) <= longestBurst { // more are left to republishPushed
		for _, p := range f.byName {
			d.publishPushed(p, false)
		}
	}
}

// heard keeps the device online until then, at least.
func (d *device) heard(upUntil time.Time) {
	d.mu.Lock()
	wasLost := d.link.lost
	d.link.upUntil, d.link.lost = later(d.link.upUntil, upUntil), false
	d.mu.Unlock()
	if wasLost {
		d.service.log.Info("device answers again", "device", d.Name)
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func (d *device) pushLife(p *point) time.Duration {
	return cmp.Or(p.StaleAfter, d.spec().StaleAfter, defaultStaleAfter).Duration()
}

// pushedNow returns the point's sample, or a fault once that is stale. It is called with d.mu held.
func (d *device) pushedNow(p *point, now time.Time) Sample {
	switch {
	case p.pushed.Fault != nil:
		return p.pushed.Sample
	case p.pushed.from == nil:
		return Sample{Fault: errNoSample, Time: now}
	}
	if until := later(p.pushed.Time, p.pushed.from.alive).Add(d.pushLife(p)); now.After(until) {
		return Sample{Time: until, Fault: contracts.Errorf(contracts.CodeStale, "the last sample is from %s, and nothing has confirmed it for %v", p.pushed.Time.UTC().Format(time.RFC3339), d.pushLife(p))}
	}
	return p.pushed.Sample
}

// pushedFor answers w from what was pushed, unless the device is to be read. It is called with d.mu held.
func (d *device) pushedFor(w *waiter, p *point) (_ Sample, ok bool) {
	if !p.isPushed() {
		return Sample{}, false
	}
	sample, sent := d.pushedNow(p, w.came), d.sent[p.key]
	// A write puts the sample in doubt until the next one, or until a live link shows that none is coming.
	overwritten := sample.Fault == nil && !sent.at.IsZero() && p.pushed.arrival <= sent.arrivals &&
		!sample.Value.Equal(sent.value) && p.pushed.from.alive.Before(sent.showsBy)
	tooOld := w.maxAge != nil && *w.maxAge > 0 && w.came.Sub(sample.Time) > w.maxAge.Duration()
	switch {
	case w.maxAge == nil && (w.passive || p.PushOnly):
		return sample, true
	case !p.PushOnly:
		return sample, sample.Fault == nil && !overwritten && !tooOld && (w.maxAge == nil || *w.maxAge > 0)
	case sample.Fault != nil:
	case overwritten:
		sample = Sample{Fault: errNotSinceWrite, Time: sample.Time}
	case tooOld:
		sample = Sample{Time: sample.Time, Fault: contracts.Errorf(contracts.CodeStale, "the last sample is %v old, and the device cannot be asked for another", w.came.Sub(sample.Time).Round(time.Millisecond))}
	}
	// With a max age of zero this is the newest there is. The policy judges its age.
	return sample, true
}

// sampleFor returns the sample that satisfies w. It is called with d.mu held.
func (d *device) sampleFor(w *waiter, p *point) Sample {
	if sample, ok := d.pushedFor(w, p); ok {
		return sample
	}
	return p.latest.Sample
}

func (p *point) isPushed() bool { return p.Pushed || p.PushOnly }

// relink takes the pushed ones among a device's points. It is called with d.mu held.
func (d *device) relink(all []*point) {
	var points []*point
	for _, p := range all {
		if p.isPushed() {
			points = append(points, p)
		}
	}
	if slices.Equal(points, d.link.points) {
		return
	}
	if d.link.points = points; d.link.changed != nil {
		close(d.link.changed)
		d.link.changed = nil
	}
}

// followPushes keeps the device's pushed points subscribed and published until ctx ends.
func (d *device) followPushes(ctx context.Context) {
	var before []*point
	for ctx.Err() == nil {
		changed := make(chan struct{})
		d.mu.Lock()
		points := d.link.points
		d.link.changed = changed
		d.mu.Unlock()
		d.clearPushed(before, points)
		before = points

		current, cancel := context.WithCancel(ctx)
		var running sync.WaitGroup
		if len(points) > 0 {
			running.Go(func() { d.subscribe(current, points) })
			running.Go(func() { d.republishPushed(current, points) })
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
		cancel()
		running.Wait()
	}
}

func (d *device) subscribe(ctx context.Context, points []*point) {
	names, byName := make([]string, len(points)), make(map[string]*point, len(points))
	for i, p := range points {
		names[i], byName[p.Name] = p.Name, p
	}
	for pause := firstResubscribe; ctx.Err() == nil; pause = min(2*pause, slowestRetry) {
		g, err := d.serving(points...)
		if err != nil {
			return // a reload is replacing them
		}
		call, end := context.WithCancel(ctx)
		feed, began := &Feed{device: d, ctx: call, byName: byName}, time.Now()
		// Only a Pusher has pushed points; see checkPoint.
		err = g.driver.(Pusher).Subscribe(call, d.Name, names, feed)
		// The feed is ended first, so that a late sample cannot follow the loss.
		end()
		(&Feed{device: d, ctx: ctx, byName: byName}).Lost(err)
		if time.Since(began) > slowestRetry {
			pause = firstResubscribe
		}
		wait.Sleep(ctx, pause)
	}
}

// linkStatus adds the pushed side to a status, and reports whether that alone
// decides it, as it does where nothing is polled. It is called with d.mu held.
func (d *device) linkStatus(status *contracts.DeviceStatus) (decides bool) {
	if len(d.link.points) == 0 {
		return false
	}
	now := time.Now()
	if decides = !slices.ContainsFunc(d.pollers, func(l *poller) bool { return len(l.groups) > 0 }); decides {
		switch status.Online = now.Before(d.link.upUntil); {
		case status.Online || d.link.lost:
		case d.link.upUntil.IsZero():
			status.LastError = "the device has not been heard from yet"
		default:
			status.LastError, status.LastErrorAt = "the device has fallen silent", d.link.upUntil
		}
	}
	for _, p := range d.link.points {
		if !status.Online || len(status.Faults) >= mostFaults {
			break
		}
		if fault := d.pushedNow(p, now).Fault; fault != nil {
			status.Faults[p.Name] = fault.Code
		}
	}
	return decides
}
