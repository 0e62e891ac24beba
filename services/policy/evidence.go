package policy

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const (
	evidenceTimeout = 10 * time.Second
	// A warning cannot refuse a command, so it must not hold one up for long; least of all a stop.
	warningTimeout     = 2 * time.Second
	stopWarningTimeout = 250 * time.Millisecond
	// A reading that has waited this long for a slower device is taken again, if that is quick.
	refreshAfter = 200 * time.Millisecond
	oldestCached = contracts.Millis(time.Minute)
)

// reading is a signed reading, and the earliest time at which it can have been made.
type reading struct {
	rules.Evidence
	made, received time.Time
	// took is how long its device took to answer.
	took time.Duration
	// sources are the points behind a derived value.
	sources []string
}

func (r reading) now() rules.Evidence {
	r.Age = time.Since(r.made)
	return r.Evidence
}

// source is one query for evidence. Warnings have their own, so that a point
// which only a warning names cannot spoil the rest.
type source struct {
	device   string
	advisory bool
}

// sourcesOf gives each query its points, each of them once.
func sourcesOf(needed, advisory []string) map[source][]string {
	sources := map[source][]string{}
	for _, input := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(needed, advisory)))) {
		device, point, _ := strings.Cut(input, "/")
		from := source{device, !slices.Contains(needed, input)}
		sources[from] = append(sources[from], point)
	}
	return sources
}

// gather reads what the rules need, from all devices at once.
func (p *policy) gather(a *attempt, screened rules.Verdict) {
	patience := warningTimeout
	if screened.Safe {
		patience = stopWarningTimeout
	}
	sources := sourcesOf(screened.Inputs, screened.Advisory)
	read := func(from source, points []string) []reading {
		if from.advisory {
			return p.readForWarnings(screened, patience, from.device, points)
		}
		ctx, cancel := context.WithTimeout(p.ctx, evidenceTimeout)
		defer cancel()
		fresh := p.read(ctx, from.device, points, 0)
		if ctx.Err() == nil || screened.Urgent {
			return fresh
		}
		// A slow device's next turn can be further off than that. Its last one is judged by its age, like any other.
		ctx, cancel = context.WithTimeout(p.ctx, warningTimeout)
		defer cancel()
		if last := p.read(ctx, from.device, points, contracts.Millis(time.Hour)); last[0].MinInterval > evidenceTimeout/2 {
			return last
		}
		return fresh
	}
	a.readings, a.facts.Labels = map[string]reading{}, nil
	// Each reading has aged for as long as the slowest device took, which the default max_age allows for.
	round := func() {
		readAll(sources, read, a.readings)
		var slowest time.Duration
		for from, points := range sources {
			if !from.advisory {
				slowest = max(slowest, a.readings[from.device+"/"+points[0]].took)
			}
		}
		for point, r := range a.readings {
			r.Waited += slowest
			a.readings[point] = r
		}
	}
	round()
	if screened.Compared != nil {
		a.facts.Labels = p.askLabels(p.ctx, screened.Compared)
	}
	maps.DeleteFunc(sources, func(from source, points []string) bool {
		r := a.readings[from.device+"/"+points[0]]
		return screened.Urgent || r.Fault != nil || r.MinInterval > 0 || time.Since(r.received) < max(refreshAfter, 2*r.took)
	})
	round()
}

// readNow reads points afresh, from all their devices at once.
func (p *policy) readNow(ctx context.Context, points []string) map[string]reading {
	readings := map[string]reading{}
	ctx, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	readAll(sourcesOf(points, nil), func(from source, names []string) []reading { return p.read(ctx, from.device, names, 0) }, readings)
	return readings
}

func readAll(sources map[source][]string, read func(source, []string) []reading, into map[string]reading) {
	var mu sync.Mutex
	var reading sync.WaitGroup
	for from, points := range sources {
		reading.Go(func() {
			readings := read(from, points)
			mu.Lock()
			defer mu.Unlock()
			for i, point := range points {
				into[from.device+"/"+point] = readings[i]
			}
		})
	}
	reading.Wait()
}

// readForWarnings takes what the service has, if that is young enough: a slow
// device's next turn may be further off than a warning is waited for.
func (p *policy) readForWarnings(screened rules.Verdict, patience time.Duration, device string, points []string) []reading {
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	readings := p.read(ctx, device, points, oldestCached)
	for i, point := range points {
		if !screened.Suffices(device+"/"+point, readings[i].now()) {
			if fresh := p.read(ctx, device, points, 0); ctx.Err() == nil {
				return fresh
			}
			break
		}
	}
	return readings
}

// read asks for readings that are signed and bound to this query. With a maxAge
// of zero, they come from a read that begins now.
func (p *policy) read(ctx context.Context, device string, points []string, maxAge contracts.Millis) []reading {
	p.mu.Lock()
	unsettled, moving, plant := maps.Clone(p.points.unsettled), p.commands.moving(p.rules.Names), p.rules.Plant
	p.mu.Unlock()
	var page contracts.ReadPage
	asked := time.Now()
	service, err := p.plant().Owner(device)
	if err == nil {
		query := contracts.ReadQuery{Device: device, Points: points, MaxAge: &maxAge, Definitions: true}
		page, err = bus.AskSigned[contracts.ReadPage](ctx, p.conn, service, contracts.OpRead, query)
	}
	if err == nil && len(page.Readings) != len(points) {
		err = contracts.Errorf(contracts.CodeBadReading, "%s answered with %d readings for %d points", service, len(page.Readings), len(points))
	}
	readings := make([]reading, len(points))
	for i := range readings {
		r := &readings[i]
		r.made, r.received, r.MinInterval, r.took = asked, time.Now(), page.MinInterval.Duration(), page.Took.Duration()
		if err != nil {
			r.Fault = contracts.AsError(err, contracts.CodeBadReading)
			continue
		}
		got := page.Readings[i]
		// The broker may have sat on the answer, so the age that it states is only a minimum.
		r.made = asked.Add(-got.Age.Duration())
		if maxAge == 0 {
			r.made = asked.Add(min(0, r.received.Sub(asked)-got.Age.Duration()))
		}
		r.sources = got.Sources
		r.Unsettled = slices.ContainsFunc(append([]string{device + "/" + got.Point}, got.Sources...), func(point string) bool {
			return asked.Before(unsettled[strings.ToLower(point)]) || moving[strings.ToLower(point)] != nil
		})
		switch {
		case i < len(page.Definitions) && rules.Differ(page.Definitions[i], plant.Definition(device, got.Point)):
			r.Fault = contracts.Errorf(contracts.CodeDefinitionChanged, "%s", rules.DefinitionChanged(device+"/"+got.Point))
		case got.Quality != contracts.QualityGood:
			r.Fault = contracts.Errorf(got.Quality, "%s", strings.TrimSuffix(got.Quality+": "+got.Detail, ": "))
		case len(got.Missing) > 0:
			r.Fault = contracts.Errorf("incomplete", "it would be %s, but %d of its inputs have no value, %s among them", got.Value, len(got.Missing), got.Missing[0])
		default:
			r.Value = got.Value
		}
	}
	return readings
}

// evidence is what the decision was made on, for its record.
func (a *attempt) evidence() []journal.Evidence {
	var list []journal.Evidence
	for _, point := range slices.Sorted(maps.Keys(a.facts.Evidence)) {
		e := a.facts.Evidence[point]
		entry := journal.Evidence{Point: point, Value: e.Value, Age: contracts.Millis(e.Age), Sources: a.readings[point].sources}
		if e.Fault != nil {
			entry.Fault = e.Fault.Code
		} else if e.Unsettled {
			entry.Fault = "unsettled"
		}
		list = append(list, entry)
	}
	return list
}
