package assets

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	// startPatience is how long the service waits for a driver that starts, or takes up a reload, beside it.
	startPatience = 3 * time.Second
	codeMissing   = "sensor_missing"
)

// input is another service's point, and its reading once it has been read.
type input struct {
	// name is device/point.
	name  string
	spec  contracts.Point
	value contracts.Value
	fault *contracts.Error
	// time is the reading's own, and made the earliest that it can be on this process's clock.
	time, made        time.Time
	minInterval, took contracts.Millis
}

func (in input) device() string { return resolve.Device(in.name) }

// failed is in without a value. A fault that has no time yet is of now.
func (in input) failed(fault *contracts.Error) input {
	if in.value, in.fault = (contracts.Value{}), fault; in.time.IsZero() {
		in.time = time.Now()
		in.made = in.time
	}
	return in
}

func (in input) unreachable() bool {
	return in.fault != nil && slices.Contains([]string{contracts.CodeDeviceUnreachable, contracts.CodeServiceOffline, contracts.CodeNoAnswer}, in.fault.Code)
}

func oldest(inputs []input) input {
	return slices.MinFunc(inputs, func(a, b input) int { return a.made.Compare(b.made) })
}

// sources asks the drivers. What a passive query gets is only shown, so it is
// unsigned and rests on remembered points. Any other may become evidence, and
// all of it is asked afresh and signed.
type sources struct {
	plant   atomic.Pointer[config.Plant]
	conn    *bus.Conn
	started time.Time
	// reloadAt is when the last reload began.
	reloadAt atomic.Pointer[time.Time]

	mu sync.Mutex
	// catalogs counts the changes to each device's points.
	catalogs map[string]int
	matches  map[string]match
	// removed are the points that a reload has taken out of the configuration, which nobody misses.
	removed map[string]bool
}

// match is what a pattern has meant. It keeps the points that have vanished, as faults.
type match struct {
	inputs  []input
	catalog int
}

func newSources(plant *config.Plant) *sources {
	s := &sources{started: time.Now(), catalogs: map[string]int{}, matches: map[string]match{}, removed: map[string]bool{}}
	s.plant.Store(plant)
	return s
}

// reload has every pattern looked up again.
func (s *sources) reload(next *config.Plant) {
	old := s.plant.Swap(next)
	isListed := func(plant *config.Plant, name string) bool {
		device, point, _ := strings.Cut(name, "/")
		return plant.Definition(device, point) != plant.Definition(device, "")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.removed, func(name string, _ bool) bool { return isListed(next, name) })
	for _, known := range s.matches {
		for _, in := range known.inputs {
			if isListed(old, in.name) && !isListed(next, in.name) {
				s.removed[in.name] = true
			}
		}
	}
	for device := range s.catalogs {
		s.catalogs[device]++
	}
}

func (s *sources) join(conn *bus.Conn) {
	s.conn = conn
	conn.Subscribe(func(m bus.Message) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if _, wanted := s.catalogs[m.Names[1]]; wanted {
			s.catalogs[m.Names[1]]++
		}
	}, contracts.ChannelCatalog, "+", "+")
}

func ask[T any](ctx context.Context, s *sources, passive bool, device, op string, args any) (result T, err error) {
	plant := s.plant.Load()
	owner, err := plant.Owner(device)
	if err != nil {
		return result, err
	}
	if !passive {
		return bus.AskSigned[T](ctx, s.conn, owner, op, args)
	}
	for !s.conn.Presence(owner).Online && time.Since(s.started) < startPatience && ctx.Err() == nil {
		time.Sleep(20 * time.Millisecond)
	}
	for {
		result, err = bus.Ask[T](ctx, s.conn, owner, op, args)
		if err == nil || !s.mayBeRenaming(err) || s.plant.Load() != plant || !wait.Sleep(ctx, 20*time.Millisecond) {
			return result, err
		}
	}
}

// mayBeRenaming reports whether a driver may lack a name only because it has taken up a reload before or after this service.
func (s *sources) mayBeRenaming(err error) bool {
	code, at := contracts.AsError(err, "").Code, s.reloadAt.Load()
	return (code == contracts.CodeUnknownDevice || code == contracts.CodeUnknownPoint) && at != nil && time.Since(*at) < startPatience
}

// find returns the points that a device/pattern means, and always at least one:
// a pattern that means none stands for itself, as a fault.
func (s *sources) find(ctx context.Context, pattern string, passive bool) []input {
	device, name, _ := strings.Cut(pattern, "/")
	s.mu.Lock()
	known, catalog := s.matches[pattern], max(s.catalogs[device], 1)
	s.catalogs[device] = catalog
	s.mu.Unlock()
	if passive && known.catalog == catalog {
		return slices.Clone(known.inputs)
	}

	points, err := s.list(ctx, device, name, passive)
	var inputs []input
	for _, p := range points {
		inputs = append(inputs, input{name: device + "/" + p.Name, spec: p})
	}
	absent := contracts.Errorf(codeMissing, "%s does not have this point", device)
	if err != nil {
		absent = contracts.AsError(err, contracts.CodeNoAnswer)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, before := range s.matches[pattern].inputs {
		if !s.removed[before.name] && !slices.ContainsFunc(inputs, func(in input) bool { return strings.EqualFold(in.name, before.name) }) {
			inputs = append(inputs, input{name: before.name, spec: before.spec, fault: absent})
		}
	}
	if inputs == nil {
		return []input{{name: pattern, fault: absent}}
	}
	if err == nil {
		s.matches[pattern] = match{slices.Clone(inputs), catalog}
	}
	return inputs
}

func (s *sources) list(ctx context.Context, device, pattern string, passive bool) (points []contracts.Point, err error) {
	prefix, _, isPattern := strings.Cut(pattern, "*")
	query := contracts.PointsQuery{Device: device, Name: pattern}
	if isPattern {
		query.Name, query.Search = "", prefix
	}
	for {
		page, err := ask[contracts.PointsPage](ctx, s, passive, device, contracts.OpPoints, query)
		if err != nil {
			return nil, err
		}
		for _, p := range page.Points {
			if !isPattern || config.Match(pattern, p.Name) {
				points = append(points, p)
			}
		}
		if len(points) > contracts.MaxPage {
			return nil, contracts.Errorf(contracts.CodeTooLarge, "%s/%s matches more than %d points", device, pattern, contracts.MaxPage)
		}
		if page.Next <= query.Offset {
			return points, nil
		}
		query.Offset = page.Next
	}
}

// read fills in the inputs, with one query for each device and all at once.
func (s *sources) read(ctx context.Context, inputs []input, query contracts.ReadQuery) {
	byDevice := map[string][]*input{}
	for i, in := range inputs {
		if in.fault != nil {
			inputs[i] = in.failed(in.fault)
		} else {
			byDevice[in.device()] = append(byDevice[in.device()], &inputs[i])
		}
	}
	var reading sync.WaitGroup
	for device, wanted := range byDevice {
		reading.Go(func() {
			s.readDevice(ctx, wanted, contracts.ReadQuery{Device: device, MaxAge: query.MaxAge, Passive: query.Passive, Definitions: query.Definitions})
		})
	}
	reading.Wait()
}

func (s *sources) readDevice(ctx context.Context, wanted []*input, query contracts.ReadQuery) {
	for _, in := range wanted {
		query.Points = append(query.Points, in.spec.Name)
	}
	asked := time.Now()
	page, err := ask[contracts.ReadPage](ctx, s, query.Passive, query.Device, contracts.OpRead, query)
	if err == nil && len(page.Readings) != len(wanted) {
		err = contracts.Errorf(contracts.CodeBadReading, "%s gave %d readings for %d points", query.Device, len(page.Readings), len(wanted))
	}
	// The answer may have been kept on its way, so its ages count from the earliest that it can have left.
	answered := asked.Add(min(page.Took.Duration(), time.Since(asked)))
	for i, in := range wanted {
		if err != nil {
			*in = in.failed(contracts.AsError(err, contracts.CodeNoAnswer))
			continue
		}
		r := page.Readings[i]
		in.value, in.time, in.made, in.minInterval, in.took = r.Value, r.Time, answered.Add(-r.Age.Duration()), page.MinInterval, page.Took
		if r.Quality != contracts.QualityGood {
			*in = in.failed(contracts.Errorf(r.Quality, "%s", r.Detail))
		}
	}
}
