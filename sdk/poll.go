package sdk

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

const (
	// slowestRetry bounds how long a device that has come back can go unnoticed.
	slowestRetry = 10 * time.Second
	longestRead  = time.Minute
	// pollTogether devices form a cohort, which is polled at one moment to save wake-ups.
	// A thousand at once would delay a command, so each cohort has its own part of the interval.
	pollTogether = 50
)

// poller reads the points of a device that share a MinInterval; most devices
// have one. Its goroutine makes all their reads, and so can merge and space them.
type poller struct {
	*device
	pace time.Duration
	wake chan struct{}
	// isFirst marks the poller that also serves the device as a whole: its status and its subscription.
	isFirst bool

	// The rest is guarded by device.mu.
	groups []*group
	// dropped names the groups whose retained readings are still to be cleared.
	dropped   []string
	republish bool
}

// pollerFor is called with d.mu held.
func (d *device) pollerFor(pace contracts.Millis) *poller {
	if i := slices.IndexFunc(d.pollers, func(l *poller) bool { return l.pace == pace.Duration() }); i >= 0 {
		return d.pollers[i]
	}
	l := &poller{device: d, pace: pace.Duration(), wake: make(chan struct{}, 1), isFirst: d.pollers == nil}
	if d.pollers = append(d.pollers, l); d.polling {
		d.service.background.Go(l.run)
	}
	return l
}

func (d *device) startPolling() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.polling = true
	for _, l := range d.pollers {
		d.service.background.Go(l.run)
	}
}

// batch is one call of the driver's Read.
type batch struct {
	serial uint64
	began  time.Time
	pace   time.Duration
	driver Driver
	names  []string
	points []*point
	// slots has each point's place among the names. If it is nil they are in step.
	slots []int
	due   []*group
	ended chan struct{}
}

// run makes the poller's reads, polled and asked for alike.
func (l *poller) run() {
	ctx := l.life
	if _, ok := l.driver().(Pusher); ok && l.isFirst {
		var pushes sync.WaitGroup
		pushes.Go(func() { l.followPushes(ctx) })
		defer pushes.Wait()
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	var notBefore time.Time
	for ctx.Err() == nil {
		l.refreshRetained()
		wait := time.Until(notBefore)
		if wait <= 0 {
			var b batch
			if b, wait = l.nextBatch(); b.serial != 0 {
				notBefore = l.readBatch(ctx, b).Add(b.pace)
				continue
			}
		}
		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-l.wake:
		case <-ctx.Done():
		}
	}
}

// nextBatch merges the groups that are due with all that is waited for. If there
// is nothing to read, it says for how long.
func (l *poller) nextBatch() (b batch, idle time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	b.began, idle = time.Now(), time.Hour
	for _, g := range l.groups {
		idle = min(idle, g.next.Sub(b.began))
	}
	l.waiting = slices.DeleteFunc(l.waiting, l.serve)
	wanted, waited := l.wanted()
	if idle > 0 && !waited {
		return b, idle
	}
	for _, g := range l.groups {
		// A group that falls due before MinInterval allows another read joins this one.
		if early := g.next.Sub(b.began); early <= 0 || early < l.pace {
			b.due = append(b.due, g)
		}
	}
	l.reads++
	b.serial, b.ended = l.reads, make(chan struct{})
	l.readEnded, b.pace, b.driver = b.ended, l.pace, l.table.generation.driver
	if len(b.due) == 1 && len(wanted) == 0 {
		b.points, b.names = b.due[0].points, b.due[0].names
		return b, 0
	}
	for _, g := range b.due {
		b.points = append(b.points, g.points...)
	}
	b.points = append(b.points, wanted...)
	slots := make(map[string]int, len(b.points))
	for _, p := range b.points {
		slot, named := slots[p.key]
		if !named {
			slot, slots[p.key], b.names = len(b.names), len(b.names), append(b.names, p.Name)
		}
		b.slots = append(b.slots, slot)
	}
	return b, 0
}

// wanted returns the points that callers are waiting for. A status query names
// no point, and the first poller reads for it. It is called with l.mu held.
func (l *poller) wanted() (points []*point, waited bool) {
	for _, w := range l.waiting {
		waited = waited || len(w.points) == 0 && l.isFirst
		if slices.ContainsFunc(w.points, func(p *point) bool { return p.poller == l && !l.satisfies(w, p) }) {
			for _, p := range w.points {
				if p.poller == l && !p.PushOnly {
					points = append(points, p)
				}
			}
		}
	}
	return points, waited || points != nil
}

// measuredFrom is when a read really began: later than it was asked for, if the driver has dated every sample so.
func measuredFrom(samples []Sample, asked time.Time) time.Time {
	if len(samples) == 0 {
		return asked
	}
	first := slices.MinFunc(samples, func(a, b Sample) int { return a.Time.Compare(b.Time) }).Time
	if first.After(time.Now()) {
		return asked
	}
	return later(first, asked)
}

// readBatch returns when the read began.
func (l *poller) readBatch(ctx context.Context, b batch) (began time.Time) {
	bounded, cancel := context.WithTimeout(ctx, longestRead)
	samples, err := b.driver.Read(bounded, l.Name, b.names)
	cancel()
	close(b.ended)
	if ctx.Err() != nil {
		return b.began
	}
	if l.service.metrics.reads.Observe(time.Since(b.began).Seconds()); err != nil {
		l.service.metrics.unanswered.Inc()
	}
	if err == nil && len(samples) != len(b.names) {
		err = fmt.Errorf("the driver returned %d samples for %d points", len(samples), len(b.names))
	}
	// Paced reads that had to queue in the driver then keep their distance, and do not queue again.
	if b.pace > 0 && err == nil {
		b.began = measuredFrom(samples, b.began)
	}
	l.mu.Lock()
	if l.anyRetired(b.points) { // the read may have been cut short by a reload
		l.schedule(b)
		l.mu.Unlock()
		return b.began
	}
	wasOnline, isFirst := l.status.Online, l.last.read == 0
	l.store(b, samples, err)
	l.waiting = slices.DeleteFunc(l.waiting, l.serve)
	if err == nil && !wasOnline && !isFirst || err != nil && wasOnline {
		l.pollAllNow(b)
	}
	firstOverrun := l.schedule(b)
	l.mu.Unlock()

	log := l.service.log
	switch {
	case err != nil && (wasOnline || isFirst):
		log.Warn("device unreachable", "device", l.Name, "cause", err)
	case err == nil && !wasOnline && !isFirst:
		log.Info("device answers again", "device", l.Name)
	case firstOverrun:
		log.Warn("a read took longer than the poll interval; such polls are skipped, and counted in the device's status", "device", l.Name, "took", time.Since(b.began))
	}
	for _, g := range b.due {
		l.publish(g, b.began)
	}
	return b.began
}

// store is called with d.mu held.
func (d *device) store(b batch, samples []Sample, err error) {
	var lost, firstFault *contracts.Error
	if d.status.Online = err == nil; err != nil {
		lost = contracts.Errorf(contracts.CodeDeviceUnreachable, "%v", err)
		d.lostAt, firstFault = max(d.lostAt, b.serial), lost
		d.status.LastError, d.status.LastErrorAt = lost.Message, b.began
	}
	d.last = entry{Sample{Time: b.began}, max(d.last.read, b.serial)}
	for slot, p := range b.points {
		if b.slots != nil {
			slot = b.slots[slot]
		}
		sample := Sample{Fault: lost}
		if lost == nil {
			sample = samples[slot]
		}
		if sample = sample.settled(b.began); sample.Fault != nil && p.good == nil && !p.latest.Value.IsZero() {
			p.good = new(p.latest.Sample)
		}
		if p.latest = (entry{sample, b.serial}); sample.Fault == nil {
			p.good, d.status.LastGoodAt = nil, sample.Time
			continue
		}
		if firstFault == nil {
			firstFault = sample.Fault
			d.status.LastError, d.status.LastErrorAt = p.Name+": "+sample.Fault.Message, b.began
		}
	}
}

// pollAllNow makes every group due, since what they published is out of date once
// the device has gone offline or come back. It is called with l.mu held.
func (l *poller) pollAllNow(b batch) {
	for _, g := range l.groups {
		g.next, g.pause = b.began, 0
	}
}

// schedule sets when each group is next due, and reports the device's first
// overrun. It is called with l.mu held.
func (l *poller) schedule(b batch) (firstOverrun bool) {
	now, before := time.Now(), l.status.Overruns
	for _, g := range b.due {
		if !l.status.Online {
			g.pause = max(g.interval, min(2*g.pause, slowestRetry))
			g.next = now.Add(g.pause)
			continue
		}
		if g.pause > 0 || g.next.After(b.began) {
			g.next = b.began
		}
		// Polls that have been missed are skipped, never caught up on.
		from := cmp.Or(g.next, b.began)
		if g.next.IsZero() && l.cohort > 0 {
			// The golden ratio spreads any number of cohorts evenly over the interval.
			_, share := math.Modf(float64(l.cohort) * math.Phi)
			g.next, g.pause = now.Add(time.Duration(share*float64(g.interval))), 0
			continue
		}
		missed := now.Sub(from) / g.interval
		g.next, g.pause = from.Add((missed+1)*g.interval), 0
		if l.pace == 0 || now.Sub(b.began) > g.interval {
			l.status.Overruns += int(missed)
		}
	}
	return before == 0 && l.status.Overruns > 0
}
