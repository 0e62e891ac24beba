package sdk

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
)

// Reloader is a [Driver] that takes up a new configuration without a restart.
//
// It does so by building its successor. Every call goes to the driver that
// described the names in it, so neither driver needs a lock for its tables. The
// SDK compares their descriptions, returns the timed writes of points that are
// changed or removed through the old driver, and then switches over.
type Reloader interface {
	// Reload checks next, and returns the driver that would serve it. It must
	// change and start nothing, nor may the successor's Describe and Operations:
	// they also run for a dry run, and for a file that another service refuses.
	//
	// The successor shares the connections and the state of all that next leaves as
	// it was, and is a Reloader too. It may have no device. A driver whose
	// devices and operations stay the same can be its own successor.
	//
	// apply, which may be nil, is called just before the successor takes over. It
	// closes what only the old driver uses, starts what only the successor uses,
	// and should not wait for a device. Calls of the old driver may still be under way.
	Reload(next *config.Plant) (successor Driver, apply func(), err error)
}

const (
	// longestHandover bounds the wait for commands and returns on the points that
	// change. The policy gives a service twice as long to take up a file.
	longestHandover = 10 * time.Second
	handoverCheck   = 10 * time.Millisecond
)

// prepareReload is the service's [Env.OnReload].
func (s *service) prepareReload(ctx context.Context, plant *config.Plant) (func(), error) {
	old := s.current()
	reloader, ok := old.driver.(Reloader)
	if !ok {
		return nil, contracts.Errorf(contracts.CodeInvalidConfiguration, "the successor of the driver has no Reload method, so %s must be restarted", s.conn.Name())
	}
	driver, apply, err := reloader.Reload(plant)
	if err != nil {
		return nil, err
	}
	next, described, err := s.describe(ctx, driver, plant, old)
	if err != nil {
		return nil, err
	}
	s.coming.Store(&described)
	return func() { s.handOver(ctx, next, described, apply) }, nil
}

// awaitName is for what may be a stop. The policy goes by a point's new name as soon as it has
// announced a reload, so the handover is hurried, and the stop waits for it.
func (s *service) awaitName(ctx context.Context, device, point string) {
	now := s.current()
	if d := now.byName[device]; d != nil && d.described().byKey[keyOf(point)] != nil || !s.isComing(device, point) {
		return
	}
	s.stopsWaiting.Add(1)
	defer s.stopsWaiting.Add(-1)
	wait.Until(ctx, stopPatience+time.Second, func() bool { return s.current() != now })
}

// isComing reports whether a reload is prepared that has a point of this name.
func (s *service) isComing(device, point string) bool {
	coming := s.coming.Load()
	return coming != nil && slices.ContainsFunc(*coming, func(d contracts.Device) bool {
		return d.Name == device && slices.ContainsFunc(d.Points, func(p contracts.Point) bool { return strings.EqualFold(p.Name, point) })
	})
}

// handOver ends all that rests on a definition that changes, and then makes next current.
func (s *service) handOver(ctx context.Context, next *generation, described []contracts.Device, apply func()) {
	s.describing.Lock()
	defer s.describing.Unlock()
	if ctx.Err() != nil {
		return
	}
	old, done := s.current(), make(chan struct{})
	defer close(done)
	changes := compare(ctx, old, next, described)
	for d, c := range changes {
		c.done = done
		d.expect(c)
	}
	s.finishLeaving(ctx, func() {
		for d := range changes {
			d.retire(next.serial)
		}
	})
	if ctx.Err() != nil {
		return // the shutdown returns the rest, through the old driver
	}
	old.stopFollowing()
	if apply != nil {
		apply()
	}
	s.install(ctx, next, described)
	s.coming.Store(nil)
	for _, d := range old.devices {
		if next.byName[d.Name] == nil {
			d.remove()
		}
	}
}

// finishLeaving returns the timed writes of the points that are about to change,
// and lets their stops through. It calls retire once nothing is open on them, or the time is up.
func (s *service) finishLeaving(ctx context.Context, retire func()) {
	s.tickets.stopLeaving()
	for deadline := time.Now().Add(longestHandover); ctx.Err() == nil; time.Sleep(handoverCheck) {
		if time.Now().After(deadline) {
			retire()
			return
		}
		if !s.timed.returnLeaving() && s.tickets.whenNoneLeaving(retire, s.stopsWaiting.Load() > 0, s.isComing) {
			return
		}
	}
}

// compare leaves out the devices that stay as they are.
func compare(ctx context.Context, old, next *generation, described []contracts.Device) map[*device]*change {
	changes := map[*device]*change{}
	for _, d := range old.devices {
		if next.byName[d.Name] == nil {
			changes[d] = &change{isWhole: true}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout.Duration())
	defer cancel()
	before, after := entries(old.plant), entries(next.plant)
	for _, spec := range described {
		d := old.byName[spec.Name]
		if d == nil {
			continue
		}
		redefined := func(point string) bool {
			return old.plant.Definition(d.Name, point) != next.plant.Definition(d.Name, point)
		}
		isEdited := !config.Same(before[d.Name], after[d.Name])
		c := &change{isWhole: redefined(""), keys: map[string]bool{}}
		had := d.described()
		for _, p := range had.points {
			c.keys[p.key] = true
		}
		for _, p := range spec.Points {
			if was := had.byKey[keyOf(p.Name)]; was != nil && meansTheSame(*was.Point, p) && (!isEdited || !redefined(p.Name)) {
				delete(c.keys, was.key)
			}
		}
		if finder, ok := next.driver.(finder); ok && isEdited && !c.isWhole {
			// A point that was found, and not described, may have a timed write too.
			for _, was := range d.writtenPoints() {
				if p, err := finder.Find(ctx, d.Name, was.Name); err != nil || !meansTheSame(*was.Point, p) {
					c.keys[was.key] = true
				}
			}
		}
		if isEdited || c.isWhole || len(c.keys) > 0 {
			changes[d] = c
		}
	}
	return changes
}

func entries(plant *config.Plant) map[string]config.Node {
	nodes := make(map[string]config.Node, len(plant.Devices))
	for _, d := range plant.Devices {
		nodes[d.Name] = d.Node
	}
	return nodes
}

// meansTheSame looks at what a driver says of a point, where the definition rests on the file.
func meansTheSame(a, b contracts.Point) bool {
	return a.DataType == b.DataType && a.Unit == b.Unit && a.Writable == b.Writable && a.NoReadBack == b.NoReadBack && a.Feedback == b.Feedback
}

// install makes next current, and brings the bus and the polling into line with it.
func (s *service) install(ctx context.Context, next *generation, described []contracts.Device) {
	old, copies := s.current(), pointCopies{}
	for i, d := range next.devices {
		d.takeOver(next, described[i], copies)
	}
	s.generation.Store(next)
	if !reflect.DeepEqual(old.manifest, next.manifest) {
		_ = s.conn.Retain(next.manifest, contracts.ChannelManifest, s.conn.Name()) // the next connection repeats it
	}
	for _, d := range next.devices {
		if old.byName[d.Name] == nil {
			d.startPolling()
		}
	}
	next.stopFollowing = func() {}
	if changer, ok := next.driver.(Changer); ok {
		ctx, next.stopFollowing = context.WithCancel(ctx)
		s.background.Go(func() { s.followChanges(ctx, next, changer) })
	}
}
