package sdk

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

const (
	// slowestRetry bounds how long a device that has come back can go unnoticed.
	slowestRetry = 10 * time.Second
	longestRead  = time.Minute
)

// batch is one call of the driver's Read.
type batch struct {
	serial uint64
	began  time.Time
	points []int
	names  []string
	due    []*group
}

// run makes the device's reads, polled and asked for alike, until ctx ends.
func (d *device) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var notBefore time.Time
	for ctx.Err() == nil {
		d.republishIfAsked()
		if !time.Now().Before(notBefore) {
			if b := d.nextBatch(); b.serial != 0 {
				notBefore = b.began.Add(d.MinInterval.Duration())
				d.readBatch(ctx, b)
				continue
			}
		}
		timer.Reset(d.idleTime(notBefore))
		select {
		case <-timer.C:
		case <-d.wake:
		case <-ctx.Done():
		}
	}
}

func (d *device) idleTime(notBefore time.Time) time.Duration {
	if wait := time.Until(notBefore); wait > 0 {
		return wait
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.waiting) > 0 {
		return 0
	}
	wait := time.Hour
	for _, g := range d.groups {
		wait = min(wait, time.Until(g.next))
	}
	return wait
}

// nextBatch merges the groups that are due with all that is waited for.
func (d *device) nextBatch() batch {
	d.mu.Lock()
	defer d.mu.Unlock()
	b := batch{began: time.Now()}
	for _, g := range d.groups {
		if !g.next.After(b.began) {
			b.due = append(b.due, g)
		}
	}
	d.waiting = slices.DeleteFunc(d.waiting, d.serve)
	if len(b.due) == 1 && len(d.waiting) == 0 {
		b.points, b.names = b.due[0].points, b.due[0].names
	} else {
		for _, g := range b.due {
			b.points = append(b.points, g.points...)
		}
		for _, w := range d.waiting {
			b.points = append(b.points, w.points...)
		}
		slices.Sort(b.points)
		b.points = slices.Compact(b.points)
		for _, i := range b.points {
			b.names = append(b.names, d.Points[i].Name)
		}
	}
	if len(b.due)+len(d.waiting) > 0 {
		d.reads++
		b.serial = d.reads
	}
	return b
}

func (d *device) readBatch(ctx context.Context, b batch) {
	bounded, cancel := context.WithTimeout(ctx, longestRead)
	samples, err := d.service.driver.Read(bounded, d.Name, b.names)
	cancel()
	if ctx.Err() != nil {
		return
	}
	if err == nil && len(samples) != len(b.names) {
		err = fmt.Errorf("the driver returned %d samples for %d points", len(samples), len(b.names))
	}
	d.mu.Lock()
	wasOnline := d.status.Online
	d.store(b, samples, err)
	d.waiting = slices.DeleteFunc(d.waiting, d.serve)
	firstOverrun := d.schedule(b, wasOnline)
	d.mu.Unlock()

	log := d.service.log
	switch {
	case err != nil && (wasOnline || b.serial == 1):
		log.Warn("device unreachable", "device", d.Name, "cause", err)
	case err == nil && !wasOnline && b.serial > 1:
		log.Info("device answers again", "device", d.Name)
	case firstOverrun:
		log.Warn("a read took longer than the poll interval; such polls are skipped, and counted in the device's status", "device", d.Name, "took", time.Since(b.began))
	}
	for _, g := range b.due {
		d.publish(g, b.began)
	}
}

var errNoValue = contracts.Errorf(contracts.CodeBadReading, "the device gave no usable value")

// store is called with d.mu held.
func (d *device) store(b batch, samples []Sample, err error) {
	var lost, firstFault *contracts.Error
	if d.status.Online = err == nil; err != nil {
		lost = contracts.Errorf(contracts.CodeDeviceUnreachable, "%v", err)
		d.lostAt, firstFault = b.serial, lost
		d.status.LastError, d.status.LastErrorAt = lost.Message, b.began
	}
	d.last = entry{read: b.serial, at: b.began}
	for n, i := range b.points {
		e := &d.cache[i]
		e.read, e.at = b.serial, b.began
		switch {
		case lost != nil:
			e.Sample = Sample{Fault: lost}
		case samples[n].Fault == nil && !samples[n].Value.IsZero():
			e.Sample, e.lastGood, e.lastGoodAt = samples[n], samples[n].Value, b.began
			d.status.LastGoodAt = b.began
			continue
		case samples[n].Fault == nil || samples[n].Fault.Code == "" || samples[n].Fault.Code == contracts.QualityGood:
			e.Sample = Sample{Fault: errNoValue}
		default:
			// A value beside a fault is dropped, so that no reader can take it for one.
			e.Sample = Sample{Fault: samples[n].Fault}
		}
		if firstFault == nil {
			firstFault = e.Fault
			d.status.LastError, d.status.LastErrorAt = d.Points[i].Name+": "+e.Fault.Message, b.began
		}
	}
}

// schedule sets when each group is next due, and reports the device's first
// overrun. It is called with d.mu held.
func (d *device) schedule(b batch, wasOnline bool) (firstOverrun bool) {
	now, before := time.Now(), d.status.Overruns
	if d.status.Online && !wasOnline {
		for _, g := range d.groups {
			g.next, g.pause = b.began, 0
		}
	}
	for _, g := range b.due {
		if !d.status.Online {
			g.pause = max(g.interval, min(2*g.pause, slowestRetry))
			g.next = now.Add(g.pause)
			continue
		}
		// Polls that have been missed are skipped, never caught up on.
		missed := now.Sub(g.next) / g.interval
		g.next = g.next.Add((missed + 1) * g.interval)
		if d.MinInterval == 0 || now.Sub(b.began) > g.interval {
			d.status.Overruns += int(missed)
		}
	}
	return before == 0 && d.status.Overruns > 0
}
