package sdk

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	// listPatience is how long a list waits for a device whose status is not known yet.
	listPatience      = time.Second
	unpolledStatusAge = 5 * time.Second
	mostLastGood      = 50
	mostFaults        = 200
)

func (s *service) answer(ctx context.Context, query contracts.Query) (any, error) {
	switch query.Op {
	case contracts.OpDevices:
		return s.listDevices(ctx), nil
	case contracts.OpStatus:
		return bus.Handle(ctx, query, s.deviceStatus)
	case contracts.OpPoints:
		return bus.Handle(ctx, query, s.listPoints)
	case contracts.OpFind:
		return bus.Handle(ctx, query, s.find)
	case contracts.OpRead:
		return bus.Handle(ctx, query, s.readPoints)
	case contracts.OpAlarms:
		return s.timed.activeAlarms(), nil
	case contracts.OpCall:
		return bus.Handle(ctx, query, s.callQuery)
	case contracts.OpLocate:
		return bus.Handle(ctx, query, s.locateDevice)
	}
	return nil, contracts.Errorf(contracts.CodeUnknownOperation, "%s does not answer the query %.80q", s.conn.Name(), query.Op)
}

func (s *service) listDevices(ctx context.Context) []contracts.DeviceStatus {
	ctx, cancel := context.WithTimeout(ctx, listPatience)
	defer cancel()
	devices := s.current().devices
	statuses := make([]contracts.DeviceStatus, len(devices))
	var probes sync.WaitGroup
	for i, d := range devices {
		probes.Go(func() {
			var known bool
			if statuses[i], known = d.currentStatus(ctx); !known || d.firstPolled() == nil {
				statuses[i] = d.probe(ctx)
			}
		})
	}
	probes.Wait()
	return statuses
}

// firstPolled returns one point of the poller with the shortest MinInterval, or none.
func (d *device) firstPolled() (points []*point) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, l := range d.pollers {
		if len(l.groups) > 0 && (points == nil || l.pace < points[0].poller.pace) {
			points = l.groups[0].points[:1]
		}
	}
	return points
}

// probe returns a status that is no older than a poll.
func (d *device) probe(ctx context.Context) contracts.DeviceStatus {
	d.mu.Lock()
	pushes := len(d.link.points) > 0
	d.mu.Unlock()
	if polled := d.firstPolled(); polled != nil || !pushes {
		_, _ = d.read(ctx, polled, contracts.ReadQuery{}) // what happened shows in the status
	}
	status, _ := d.currentStatus(ctx)
	return status
}

func (d *device) currentStatus(ctx context.Context) (status contracts.DeviceStatus, known bool) {
	d.mu.Lock()
	status = d.status
	status.Faults = map[string]string{}
	if known = d.linkStatus(&status) || d.last.read > 0; !known {
		status.LastError = "no read has finished yet"
	}
	for _, p := range d.table.points {
		if fault := p.latest.Fault; status.Online && p.poll > 0 && fault != nil && fault.Code != contracts.CodeDeviceUnreachable && len(status.Faults) < mostFaults {
			status.Faults[p.Name] = fault.Code
		}
	}
	d.mu.Unlock()
	if browser, ok := d.driver().(Browser); ok {
		status.PointCount = cmp.Or(d.tree(browser).count(ctx), status.PointCount)
	} else if finder, ok := d.driver().(Finder); ok {
		if all, err := finder.List(ctx, contracts.PointsQuery{Device: d.Name, Limit: 1}); err == nil {
			status.PointCount = all.Total
		}
	}
	return status, known
}

func (s *service) deviceStatus(ctx context.Context, query contracts.StatusQuery) (contracts.DeviceStatus, error) {
	d, done, err := s.queried(ctx, query.Device)
	if err != nil {
		return contracts.DeviceStatus{}, err
	}
	defer done()
	var status contracts.DeviceStatus
	if query.Points == nil {
		status = d.probe(ctx)
	} else {
		status, _ = d.currentStatus(ctx)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.table.points {
		if good := p.lastGood(); !good.Value.IsZero() && len(status.LastGood) < mostLastGood && (query.Points == nil || slices.Contains(query.Points, p.Name)) {
			status.LastGood = append(status.LastGood, d.reading(p, good))
		}
	}
	return status, nil
}

func (s *service) listPoints(ctx context.Context, query contracts.PointsQuery) (contracts.PointsPage, error) {
	plant := s.current().plant
	answer, err := s.pointsPage(ctx, query)
	if query.Definitions {
		for _, p := range answer.Points {
			answer.Definitions = append(answer.Definitions, plant.Definition(query.Device, p.Name))
		}
	}
	return answer, err
}

func (s *service) pointsPage(ctx context.Context, query contracts.PointsQuery) (answer contracts.PointsPage, err error) {
	d, done, err := s.queried(ctx, query.Device)
	if err != nil {
		return answer, err
	}
	defer done()
	driver := d.driver()
	browser, hasTree := driver.(Browser)
	finder, finds := driver.(Finder)
	query.Offset, query.Limit = max(query.Offset, 0), tool.Limit(query.Limit)
	switch {
	case query.Name != "":
		return d.namedPoint(ctx, query.Name)
	case query.Described:
	case hasTree:
		answer, err = limitLookups(ctx, d, func() (contracts.PointsPage, error) { return d.tree(browser).list(ctx, query) })
		answer.Partial = true
		return answer, err
	case query.Under != "":
		return answer, contracts.Errorf(contracts.CodeInvalidArguments, "the points of %s have no branches; leave under out", d.Name)
	case finds:
		answer, err = limitLookups(ctx, d, func() (contracts.PointsPage, error) { return finder.List(ctx, query) })
		answer.Partial = true
		return answer, err
	}
	search, found := strings.ToLower(query.Search), []contracts.Point{}
	for _, p := range d.described().points {
		if mentions(*p.Point, search) {
			found = append(found, *p.Point)
		}
	}
	page, next := tool.Cut(found, query.Offset, query.Limit)
	return contracts.PointsPage{Points: page, Total: len(found), Partial: d.spec().Partial, Next: next}, nil
}

func (d *device) namedPoint(ctx context.Context, name string) (contracts.PointsPage, error) {
	page := contracts.PointsPage{Total: 1, Partial: d.spec().Partial}
	p, err := d.lookUp(ctx, name)
	if err == nil {
		page.Points = []contracts.Point{*p.Point}
		return page, nil
	}
	// Only the device can tell the policy which described point a path leads to.
	if _, shortlists := d.driver().(Shortlister); shortlists && bus.CallerOf(ctx).IsPolicy() {
		return page, err
	}
	if browser, ok := d.driver().(Browser); ok && contracts.AsError(err, "").Code == contracts.CodeDeviceUnreachable {
		if stored, ok := d.tree(browser).storedPoint(name); ok {
			page.Points, page.Warnings = []contracts.Point{stored}, []string{storedWarning + err.Error()}
			return page, nil
		}
	}
	return page, err
}

func (s *service) readPoints(ctx context.Context, query contracts.ReadQuery) (answer contracts.ReadPage, err error) {
	d, done, err := s.queried(ctx, query.Device)
	if err != nil {
		return answer, err
	}
	defer done()
	if len(query.Points) > contracts.MaxPage {
		return answer, contracts.Errorf(contracts.CodeTooLarge, "a read names at most %d points", contracts.MaxPage)
	}
	points := make([]*point, len(query.Points))
	for i, name := range query.Points {
		if points[i], err = d.lookUp(ctx, name); err != nil {
			return answer, err
		}
	}
	next := 0
	if len(points) == 0 {
		points, next = tool.Cut(d.described().points, query.Offset, query.Limit)
	}
	g, err := d.serving(points...)
	if err != nil {
		return answer, err
	}
	if deriver, ok := g.driver.(Deriver); ok {
		asked := contracts.ReadQuery{Device: d.Name, MaxAge: query.MaxAge, Passive: query.Passive, Definitions: query.Definitions}
		for _, p := range points {
			asked.Points = append(asked.Points, p.Name)
		}
		answer, err = deriver.Derive(ctx, asked)
	} else {
		answer, err = d.readPage(ctx, points, query)
	}
	if answer.Next = next; query.Definitions {
		for _, p := range points {
			answer.Definitions = append(answer.Definitions, g.plant.Definition(d.Name, p.Name))
		}
	}
	return answer, err
}

func (d *device) readPage(ctx context.Context, points []*point, query contracts.ReadQuery) (answer contracts.ReadPage, err error) {
	began := time.Now()
	samples, err := d.read(ctx, points, query)
	if err != nil {
		return answer, err
	}
	if query.Definitions {
		answer.Took = contracts.Millis(time.Since(began).Truncate(100 * time.Millisecond))
	}
	answered := func(s Sample) bool { return s.Fault == nil || s.Fault.Code != contracts.CodeDeviceUnreachable }
	if len(samples) > 0 && !slices.ContainsFunc(samples, answered) {
		return answer, contracts.Errorf(contracts.CodeDeviceUnreachable, "%s is unreachable, so it has no current value: %s", d.Name, samples[0].Fault.Message)
	}
	answer.Readings = make([]contracts.Reading, len(points))
	for i, p := range points {
		answer.Readings[i] = d.reading(p, samples[i])
		answer.MinInterval = max(answer.MinInterval, contracts.Millis(d.paceOf(p)))
	}
	return answer, nil
}

func (s *service) callQuery(ctx context.Context, call contracts.Call) (any, error) {
	call.Device = cmp.Or(call.Device, s.conn.Name())
	op, err := s.current().operation(call, false)
	if err != nil {
		return nil, err
	}
	if op.spec.DeviceArg != "" {
		d, done, err := s.queried(ctx, call.Device)
		if err != nil {
			return nil, err
		}
		defer done()
		release, err := d.admitTool(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
	}
	return op.query(ctx, call.Device, call.Args)
}

func (s *service) locateDevice(_ context.Context, call contracts.Call) (contracts.DeviceQuery, error) {
	g := s.current()
	op := g.operations[call.Name]
	if op == nil {
		return contracts.DeviceQuery{}, g.unknownOperation(call.Name)
	}
	device, err := g.locate(op, call)
	return contracts.DeviceQuery{Device: device}, err
}
