package sdk

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
)

const (
	// listPatience is how long a list waits for a device whose status is not known yet.
	listPatience      = time.Second
	unpolledStatusAge = 5 * time.Second
	mostLastGood      = 50
)

func (s *service) answer(ctx context.Context, query contracts.Query) (any, error) {
	switch query.Op {
	case contracts.OpDevices:
		return s.listDevices(ctx), nil
	case contracts.OpStatus:
		return bus.Handle(ctx, query, s.deviceStatus)
	case contracts.OpPoints:
		return bus.Handle(ctx, query, s.listPoints)
	case contracts.OpRead:
		return bus.Handle(ctx, query, s.readPoints)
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
	statuses := make([]contracts.DeviceStatus, len(s.devices))
	var probes sync.WaitGroup
	for i, d := range s.devices {
		var known bool
		if statuses[i], known = d.currentStatus(); !known || len(d.groups) == 0 {
			probes.Go(func() { statuses[i] = d.probe(ctx) })
		}
	}
	probes.Wait()
	return statuses
}

// probe returns a status that is no older than a poll.
func (d *device) probe(ctx context.Context) contracts.DeviceStatus {
	var points []int
	if len(d.groups) > 0 {
		points = d.groups[0].points[:1]
	}
	_, _ = d.read(ctx, points, nil) // what happened shows in the status
	status, _ := d.currentStatus()
	return status
}

func (d *device) currentStatus() (status contracts.DeviceStatus, known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if status, known = d.status, d.last.read > 0; !known {
		status.LastError = "no read has finished yet"
	}
	return status, known
}

func (s *service) deviceStatus(ctx context.Context, query contracts.DeviceQuery) (contracts.DeviceStatus, error) {
	d, err := s.device(query.Device)
	if err != nil {
		return contracts.DeviceStatus{}, err
	}
	status := d.probe(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, e := range d.cache {
		if !e.lastGood.IsZero() && len(status.LastGood) < mostLastGood {
			status.LastGood = append(status.LastGood, d.reading(i, entry{Sample: Sample{Value: e.lastGood}, at: e.lastGoodAt}))
		}
	}
	return status, nil
}

func (s *service) listPoints(_ context.Context, query contracts.PointsQuery) (contracts.PointsPage, error) {
	d, err := s.device(query.Device)
	if err != nil {
		return contracts.PointsPage{}, err
	}
	search, found := strings.ToLower(query.Search), []contracts.Point{}
	for _, p := range d.Points {
		if strings.Contains(strings.ToLower(p.Name), search) || strings.Contains(strings.ToLower(p.Description), search) {
			found = append(found, p)
		}
	}
	from, to, next := page(len(found), query.Offset, query.Limit)
	return contracts.PointsPage{Points: found[from:to], Next: next}, nil
}

func page(total, offset, limit int) (from, to, next int) {
	if limit <= 0 || limit > contracts.MaxPage {
		limit = contracts.MaxPage
	}
	from = min(max(offset, 0), total)
	if to = min(from+limit, total); to < total {
		next = to
	}
	return from, to, next
}

func (s *service) readPoints(ctx context.Context, query contracts.ReadQuery) (answer contracts.ReadPage, err error) {
	d, err := s.device(query.Device)
	if err != nil {
		return answer, err
	}
	if len(query.Points) > contracts.MaxPage {
		return answer, contracts.Errorf(contracts.CodeTooLarge, "a read names at most %d points", contracts.MaxPage)
	}
	var points []int
	for _, name := range query.Points {
		i, err := d.point(name)
		if err != nil {
			return answer, err
		}
		points = append(points, i)
	}
	if len(query.Points) == 0 {
		var from, to int
		from, to, answer.Next = page(len(d.Points), query.Offset, query.Limit)
		for i := from; i < to; i++ {
			points = append(points, i)
		}
	}
	entries, err := d.read(ctx, points, query.MaxAge)
	if err != nil {
		return answer, err
	}
	answered := func(e entry) bool { return e.Fault == nil || e.Fault.Code != contracts.CodeDeviceUnreachable }
	if len(entries) > 0 && !slices.ContainsFunc(entries, answered) {
		return answer, contracts.Errorf(contracts.CodeDeviceUnreachable, "%s is unreachable, so it has no current value: %s", d.Name, entries[0].Fault.Message)
	}
	answer.MinInterval, answer.Readings = d.MinInterval, make([]contracts.Reading, len(points))
	for n, i := range points {
		answer.Readings[n] = d.reading(i, entries[n])
	}
	return answer, nil
}

func (s *service) callQuery(ctx context.Context, call contracts.Call) (any, error) {
	op, err := s.operation(call, false)
	if err != nil {
		return nil, err
	}
	return op.query(ctx, call.Device, call.Args)
}

func (s *service) locateDevice(_ context.Context, call contracts.Call) (contracts.DeviceQuery, error) {
	op := s.operations[call.Name]
	if op == nil {
		return contracts.DeviceQuery{}, s.unknownOperation(call.Name)
	}
	device, err := s.locate(op, call)
	return contracts.DeviceQuery{Device: device}, err
}
