// Package assets presents silos, motors, valves and formulas as read-only devices, whose points
// are computed from those of any driver.
package assets

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

// Run serves the plant's assets until ctx ends.
func Run(ctx context.Context, env *sdk.Env) error {
	d := newDriver(env.Plant())
	d.sources.join(env.Conn)
	// It has nothing to write, and allows writes if the plant does, so that the plant does not look read-only.
	return env.Serve(ctx, d)
}

// asset is a silo, a motor, a valve or a computed device.
type asset interface {
	describe() contracts.Device
	// observe reads the asset's inputs as query says, and computes all its points.
	observe(ctx context.Context, from *sources, query contracts.ReadQuery) observation
}

// observation is an asset at one time.
type observation struct {
	inputs []input
	points map[string]derived
}

// derived is a value, or why there is none, with the inputs behind it.
type derived struct {
	// labels are those of a driver's point, which may be known only at run time.
	labels []string
	value  contracts.Value
	fault  *contracts.Error
	// detail explains a value that is bad news.
	detail string
	from   []input
}

// unreachable is set when no device behind the asset has answered.
func (o observation) unreachable() error {
	if len(o.inputs) == 0 || slices.ContainsFunc(o.inputs, func(in input) bool { return !in.unreachable() }) {
		return nil
	}
	return contracts.Errorf(contracts.CodeDeviceUnreachable, "%s", o.inputs[0].fault.Message)
}

// driver is an [sdk.Deriver]. The SDK passes it only names that it described.
type driver struct {
	sources *sources
	silos   []*silo
	motors  []*motor
	valves  []*valve
	// formulas are the computed points, by device/point in lower case.
	formulas map[string]*condition.Formula
	devices  []contracts.Device
	byName   map[string]asset
	isCentre bool
}

func newDriver(plant *config.Plant) *driver {
	return (&driver{sources: newSources(plant)}).successor(plant)
}

// Reload implements [sdk.Reloader].
func (d *driver) Reload(next *config.Plant) (sdk.Driver, func(), error) {
	d.sources.reloadAt.Store(new(time.Now()))
	return d.successor(next), func() { d.sources.reload(next) }, nil
}

// successor shares the sources, and the state of each motor and valve that is wired as before.
func (d *driver) successor(plant *config.Plant) *driver {
	old := d.byName
	d = &driver{sources: d.sources, byName: map[string]asset{}, isCentre: client.IsCentre(plant)}
	add := func(a asset) {
		device := a.describe()
		d.devices, d.byName[device.Name] = append(d.devices, device), a
	}
	for _, configured := range plant.Assets.Silos {
		d.silos = append(d.silos, &silo{configured})
		add(d.silos[len(d.silos)-1])
	}
	for _, configured := range plant.Assets.Motors {
		m := newMotor(configured)
		if was, ok := old[m.Name].(*motor); ok && was.Command == m.Command && was.Running == m.Running {
			m.agreement = was.agreement
		}
		d.motors = append(d.motors, m)
		add(m)
	}
	for _, configured := range plant.Assets.Valves {
		v := newValve(configured)
		if was, ok := old[v.Name].(*valve); ok && was.Command == v.Command && was.Opened == v.Opened && was.Closed == v.Closed {
			v.agreement = was.agreement
		}
		d.valves = append(d.valves, v)
		add(v)
	}
	d.formulas, _ = formulasOf(plant) // checkNames has reported the others
	for _, configured := range plant.Assets.Computed {
		configured.Points = slices.DeleteFunc(slices.Clone(configured.Points), func(p config.Formula) bool { return d.formulas[strings.ToLower(configured.Name+"/"+p.Name)] == nil })
		add(&computed{configured, d})
	}
	return d
}

func (d *driver) Describe(context.Context) ([]contracts.Device, error) { return d.devices, nil }

// watch observes an asset at no cost to the devices behind it.
func (d *driver) watch(ctx context.Context, a asset) observation {
	return a.observe(ctx, d.sources, contracts.ReadQuery{Passive: true})
}

func (d *driver) Read(ctx context.Context, device string, points []string) ([]sdk.Sample, error) {
	seen := d.watch(ctx, d.byName[device])
	samples := make([]sdk.Sample, len(points))
	for i, name := range points {
		p := seen.points[name]
		samples[i] = sdk.Sample{Value: p.value, Fault: p.fault, Time: oldest(p.from).time}
		for _, in := range p.from {
			if in.fault != nil {
				samples[i].Missing++
			}
		}
	}
	return samples, seen.unreachable()
}

// Derive implements [sdk.Deriver].
func (d *driver) Derive(ctx context.Context, query contracts.ReadQuery) (page contracts.ReadPage, err error) {
	a := d.byName[query.Device]
	seen := a.observe(ctx, d.sources, query)
	if err := seen.unreachable(); err != nil {
		return page, contracts.Errorf(contracts.CodeDeviceUnreachable, "%s cannot be observed: %v", query.Device, err)
	}
	for _, in := range seen.inputs {
		page.MinInterval, page.Took = max(page.MinInterval, in.minInterval), max(page.Took, in.took)
	}
	described := a.describe().Points
	for _, name := range query.Points {
		point := described[slices.IndexFunc(described, func(p contracts.Point) bool { return p.Name == name })]
		page.Readings = append(page.Readings, seen.points[name].reading(query.Device, point))
	}
	return page, nil
}

func (p derived) reading(device string, point contracts.Point) contracts.Reading {
	first := oldest(p.from)
	r := contracts.Reading{
		Device: device, Point: point.Name, Unit: point.Unit, DataType: point.DataType,
		Value: p.value, Quality: contracts.QualityGood, Detail: p.detail, Time: first.time, Age: contracts.Millis(time.Since(first.made)),
	}
	if p.fault != nil {
		r.Quality, r.Detail = p.fault.Code, p.fault.Message
	}
	for _, in := range p.from {
		if r.Sources = append(r.Sources, in.name); in.fault != nil {
			r.Missing = append(r.Missing, in.name)
		}
	}
	return r
}
