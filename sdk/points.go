package sdk

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// point is one description of a point. A point that is described anew, or found
// again, is another point with the same key.
type point struct {
	// Point is never changed, since devices may share it.
	*contracts.Point
	key    string // the name in lower case
	poller *poller
	poll   time.Duration
	// born is the serial of the generation that described it.
	born uint64

	// The rest is guarded by device.mu, and changed only by the poller's goroutine.
	latest entry
	// good is the last sample with a value, where that is not the latest that was read.
	good   *Sample
	pushed *pushed
}

// lastGood has no value if the point never had one.
func (p *point) lastGood() Sample { return *cmp.Or(p.good, &p.latest.Sample) }

func keyOf(name string) string { return strings.ToLower(name) }

// pointCopies copies the points of one Describe, since a driver may change its own.
// Devices that it has described with one slice share the copies.
type pointCopies map[*contracts.Point]*contracts.Point

func (c pointCopies) of(p *contracts.Point) *contracts.Point {
	if c[p] == nil {
		c[p] = new(*p)
	}
	return c[p]
}

// table is a device's described points. It is replaced, never changed.
type table struct {
	generation *generation
	points     []*point
	byKey      map[string]*point
}

func (t *table) names(yield func(string) bool) {
	for _, p := range t.points {
		if !yield(p.Name) {
			return
		}
	}
}

func (d *device) described() *table {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.table
}

// point resolves a name as a caller has spelled it.
func (d *device) point(ctx context.Context, name string) (*point, error) {
	described, err := d.settled(ctx)
	if err != nil {
		return nil, err
	}
	finder, finds := described.generation.driver.(finder)
	if !finds {
		if p := described.byKey[keyOf(name)]; p != nil {
			return p, nil
		}
		return nil, contracts.Errorf(contracts.CodeUnknownPoint, "%s has no register named %.80q%s", d.Name, name, tool.Hint(name, described.names))
	}
	spec, err := finder.Find(ctx, d.Name, name)
	if err == nil {
		err = described.generation.checkPoint(spec)
	}
	if err != nil {
		return nil, contracts.AsError(err, contracts.CodeDeviceUnreachable)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	found := d.newPoint(described.generation, &spec, 0)
	// A polled point has a cache, unless the driver now knows it as something else.
	if p := described.byKey[found.key]; p != nil && p.DataType == found.DataType && p.Writable == found.Writable {
		return p, nil
	}
	return found, nil
}

// newPoint is called with d.mu held.
func (d *device) newPoint(g *generation, spec *contracts.Point, poll contracts.Millis) *point {
	p := &point{Point: spec, key: keyOf(spec.Name), born: g.serial, poller: d.pollerFor(cmp.Or(spec.MinInterval, d.spec().MinInterval))}
	if p.isPushed() {
		p.pushed = &pushed{group: pushGroup(p)}
	} else if poll > 0 && !p.OnDemand {
		p.poll = max(poll.Duration(), p.poller.pace, time.Millisecond)
	}
	return p
}

// takeOver takes over a description that has been checked. If that is news, the
// catalog is published after the last reading of the old points, and before the first of the new.
func (d *device) takeOver(g *generation, spec contracts.Device, copies pointCopies) {
	d.publishing.Lock()
	defer d.publishing.Unlock()
	if changed, outdated := d.update(g, spec, copies); changed {
		d.clearReadings(outdated)
		d.sendCatalog()
	}
}

// update keeps what is known of the points that are as they were. outdated
// names the groups whose retained readings have a value of a retired point.
func (d *device) update(g *generation, spec contracts.Device, copies pointCopies) (changed bool, outdated []string) {
	points := spec.Points
	spec.Timeout, spec.Points = cmp.Or(spec.Timeout, defaultTimeout), nil
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life == nil {
		d.life, d.stop = context.WithCancel(d.service.grace)
	}
	was := d.settings.Swap(&spec)
	d.pollers[0].pace, d.change = spec.MinInterval.Duration(), nil
	old, next := d.table, &table{generation: g, byKey: make(map[string]*point, len(points))}
	for i := range points {
		p := d.newPoint(g, copies.of(&points[i]), cmp.Or(points[i].Poll, spec.Poll))
		if had := old.byKey[p.key]; had != nil && !d.isRetired(had) && had.poll == p.poll && had.poller == p.poller && reflect.DeepEqual(had.Point, p.Point) {
			p = had
		}
		next.points, next.byKey[p.key] = append(next.points, p), p
	}
	if d.table = next; slices.Equal(next.points, old.points) && reflect.DeepEqual(was, &spec) {
		return false, nil
	}
	d.status.Protocol, d.status.Address, d.status.Description, d.status.PointCount = spec.Protocol, spec.Address, spec.Description, len(points)
	d.relink(next.points)
	for _, l := range d.pollers {
		for _, group := range l.groups {
			if d.anyRetired(group.points) {
				outdated = append(outdated, group.name)
			}
		}
		l.regroup(next.points)
	}
	d.wakePollers()
	return true, outdated
}

func (g *generation) checkPoints(specs []contracts.Point) error {
	names, pushed := make(map[string]string, len(specs)), 0
	for _, p := range specs {
		if p.Pushed || p.PushOnly {
			if pushed++; pushed > mostPushed {
				return fmt.Errorf("it has more than %d pushed points; split it", mostPushed)
			}
		}
		if err := g.checkPoint(p); err != nil {
			return err
		}
		if earlier, repeated := names[keyOf(p.Name)]; repeated {
			return fmt.Errorf("the points %s and %s have the same name, letter case aside", earlier, p.Name)
		}
		names[keyOf(p.Name)] = p.Name
	}
	for _, p := range specs {
		if p.Feedback != "" && (names[keyOf(p.Feedback)] != p.Feedback || p.Feedback == p.Name) {
			return fmt.Errorf("the feedback of %s, %s, is not another of its points", p.Name, p.Feedback)
		}
	}
	return nil
}

// checkPoint refuses what the bus could not carry, or a rule could not name.
func (g *generation) checkPoint(p contracts.Point) error {
	_, canWrite := g.driver.(Writer)
	_, canPush := g.driver.(Pusher)
	switch {
	case (p.Pushed || p.PushOnly) && !canPush:
		return fmt.Errorf("the point %s is pushed, and the driver has no Subscribe method", p.Name)
	case p.Name == "" || len(p.Name) > maxPointName || strings.ContainsFunc(p.Name, func(r rune) bool { return r == '/' || !unicode.IsGraphic(r) }):
		return fmt.Errorf("%q cannot name a point: use up to %d bytes of printable text without a slash", p.Name, maxPointName)
	case p.Writable && !canWrite:
		return fmt.Errorf("the point %s is writable, and the driver has no Write method", p.Name)
	case p.Writable && g.operations[strings.ToLower(p.Name)] != nil:
		return fmt.Errorf("the point %s has the name of an operation, so a rule could not tell them apart", p.Name)
	}
	return nil
}

// followChanges takes over a [Changer]'s points until ctx ends.
func (s *service) followChanges(ctx context.Context, g *generation, changer Changer) {
	changes := changer.Changed()
	if g.serial > 1 {
		s.describeAgain(ctx, g) // its points may have changed during the reload
	}
	for {
		select {
		case <-ctx.Done():
			return
		case _, open := <-changes:
			if !open {
				return
			}
			s.describeAgain(ctx, g)
		}
	}
}

func (s *service) describeAgain(ctx context.Context, g *generation) {
	described, err := g.driver.Describe(ctx)
	s.describing.Lock()
	defer s.describing.Unlock()
	if ctx.Err() != nil {
		return
	} else if err != nil {
		s.log.Error("the devices could not be described again, and keep their points", "cause", err)
	}
	copies := pointCopies{}
	for _, spec := range described {
		if d := g.byName[spec.Name]; d == nil {
			s.log.Error("a device can be added only by a reload", "device", spec.Name)
		} else if err := g.checkPoints(spec.Points); err != nil {
			s.log.Error("a device keeps its points", "device", spec.Name, "cause", err)
		} else {
			kept := *d.spec()
			kept.Points, kept.Address = spec.Points, spec.Address
			d.takeOver(g, kept, copies)
		}
	}
}
