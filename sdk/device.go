package sdk

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

// device is a described device and what is known of it. One goroutine makes all
// its reads (see poll.go), which is how they are merged and spaced.
type device struct {
	contracts.Device
	service *service
	index   map[string]int
	groups  []*group
	wake    chan struct{}

	mu sync.Mutex
	// reads counts the reads begun. Order is told by it and not by the clock,
	// which can give a write and the read before it the same time.
	reads     uint64
	cache     []entry
	waiting   []*waiter
	turns     map[int]chan struct{}
	republish bool
	// lostAt is the last read that went unanswered. Nothing older is current.
	lostAt uint64
	// last is the latest read that has ended, whatever its points.
	last   entry
	status contracts.DeviceStatus
}

// entry is the latest sample of a point.
type entry struct {
	Sample
	read    uint64
	at      time.Time
	written uint64 // the last read begun before the latest write ended

	lastGood   contracts.Value
	lastGoodAt time.Time
}

// waiter wants points from a read that begins after it came, or that is young enough.
type waiter struct {
	points []int
	after  uint64
	came   time.Time
	maxAge *contracts.Millis
	done   chan []entry
}

func newDevice(s *service, spec contracts.Device) *device {
	d := &device{
		Device: withDefaults(spec), service: s, index: map[string]int{},
		wake:  make(chan struct{}, 1),
		cache: make([]entry, len(spec.Points)), turns: map[int]chan struct{}{},
		status: contracts.DeviceStatus{
			Name: spec.Name, Protocol: spec.Protocol, Address: spec.Address,
			Description: spec.Description, PointCount: len(spec.Points),
		},
	}
	for i, p := range d.Points {
		d.index[p.Name] = i
		if interval := d.pollInterval(i); interval > 0 {
			d.groupFor(interval).add(i, p.Name)
		}
	}
	return d
}

func (d *device) pollInterval(point int) time.Duration {
	interval := cmp.Or(d.Points[point].Poll, d.Poll)
	if interval <= 0 {
		return 0
	}
	return max(interval, d.MinInterval, contracts.Millis(time.Millisecond)).Duration()
}

// read returns the points from the cache where that is young enough, and
// otherwise waits for the device. maxAge is as in [contracts.ReadQuery].
func (d *device) read(ctx context.Context, points []int, maxAge *contracts.Millis) ([]entry, error) {
	w := &waiter{points: points, came: time.Now(), maxAge: maxAge, done: make(chan []entry, 1)}
	d.mu.Lock()
	w.after = d.reads
	if !d.serve(w) {
		d.waiting = append(d.waiting, w)
		d.nudge()
	}
	d.mu.Unlock()
	select {
	case entries := <-w.done:
		return entries, nil
	case <-ctx.Done():
		d.mu.Lock()
		defer d.mu.Unlock()
		d.waiting = slices.DeleteFunc(d.waiting, func(other *waiter) bool { return other == w })
		return nil, contracts.Errorf(contracts.CodeDeviceUnreachable, "%s was not read in time: %v", d.Name, context.Cause(ctx))
	}
}

func (d *device) nudge() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// serve answers w from the cache, if it can. It is called with d.mu held.
func (d *device) serve(w *waiter) bool {
	if len(w.points) == 0 && d.last.read <= w.after && w.came.Sub(d.last.at) > unpolledStatusAge ||
		slices.ContainsFunc(w.points, func(i int) bool { return !d.satisfies(w, i) }) {
		return false
	}
	entries := make([]entry, len(w.points))
	for n, i := range w.points {
		entries[n] = d.cache[i]
	}
	w.done <- entries
	return true
}

// satisfies is called with d.mu held.
func (d *device) satisfies(w *waiter, point int) bool {
	e := &d.cache[point]
	if e.read > w.after {
		return true
	}
	maxAge := max(d.pollInterval(point), d.MinInterval.Duration())
	if w.maxAge != nil {
		maxAge = w.maxAge.Duration()
	}
	return maxAge > 0 && e.read > e.written && e.read >= d.lostAt && w.came.Sub(e.at) <= maxAge
}

// current returns a point's value if it is known without asking the device.
func (d *device) current(point int) contracts.Value {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.satisfies(&waiter{after: d.reads, came: time.Now()}, point) {
		return contracts.Value{}
	}
	return d.cache[point].Value
}

// takeTurn waits until no other write to the point is under way. Ending the
// turn outdates the point's cached value.
func (d *device) takeTurn(ctx context.Context, point int) (end func(), err error) {
	d.mu.Lock()
	turn := d.turns[point]
	if turn == nil {
		turn = make(chan struct{}, 1)
		d.turns[point] = turn
	}
	d.mu.Unlock()
	select {
	case turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return func() {
		d.mu.Lock()
		d.cache[point].written = d.reads
		d.mu.Unlock()
		<-turn
	}, nil
}

func (d *device) reading(point int, e entry) contracts.Reading {
	p := &d.Points[point]
	r := contracts.Reading{
		Device: d.Name, Point: p.Name, Value: e.Value, Unit: p.Unit, DataType: p.DataType,
		Quality: contracts.QualityGood, Time: e.at, Age: contracts.Millis(time.Since(e.at)),
	}
	if e.Fault != nil {
		r.Quality, r.Detail = e.Fault.Code, e.Fault.Message
	}
	return r
}
