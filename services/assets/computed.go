package assets

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk/config"
)

// computed is a device of formulas.
type computed struct {
	config.Computed
	// driver has the other assets, which are observed here and not over the bus, so that
	// a reading's sources are always the points of drivers.
	driver *driver
}

// formulasOf compiles the computed points, by device/point in lower case.
func formulasOf(plant *config.Plant) (formulas map[string]*condition.Formula, err error) {
	formulas = map[string]*condition.Formula{}
	for _, c := range plant.Assets.Computed {
		for _, p := range c.Points {
			if f, problem := compileFormula(p.Node.Get("value"), p.Value); problem != nil {
				err = errors.Join(err, problem)
			} else {
				formulas[strings.ToLower(c.Name+"/"+p.Name)] = f
			}
		}
	}
	return formulas, err
}

func compileFormula(at config.Node, source string) (*condition.Formula, error) {
	if source == "" {
		return nil, at.Errorf(`missing: give an expression, such as 'point("a/x") + point("b/x")'`)
	}
	f, err := condition.CompileFormula(source)
	if err == nil && len(f.Inputs()) == 0 {
		err = errors.New("it reads no point")
	}
	if err != nil {
		return nil, at.Errorf("%v", err)
	}
	return f, nil
}

// dependsOnItself reports whether a computed point is among its own inputs, at any depth.
func dependsOnItself(formulas map[string]*condition.Formula, point string) bool {
	seen := map[string]bool{}
	for queue := []string{point}; len(queue) > 0 && !seen[point]; queue = queue[1:] {
		if f := formulas[queue[0]]; f != nil {
			for _, input := range f.Inputs() {
				if input = strings.ToLower(input); !seen[input] {
					seen[input], queue = true, append(queue, input)
				}
			}
		}
	}
	return seen[point]
}

func (c *computed) describe() contracts.Device {
	d := contracts.Device{Name: c.Name, Protocol: "computed", Poll: contracts.Millis(time.Second)}
	for _, p := range c.Points {
		f := c.driver.formulas[strings.ToLower(c.Name+"/"+p.Name)]
		d.Points = append(d.Points, contracts.Point{
			Name: p.Name, DataType: f.Type, Labels: f.Labels(), Unit: p.Unit, Description: cmp.Or(p.Description, p.Value),
		})
	}
	return d
}

// observe computes only the points that the query names, if it names any.
func (c *computed) observe(ctx context.Context, from *sources, query contracts.ReadQuery) observation {
	wanted := slices.DeleteFunc(slices.Clone(c.Points), func(p config.Formula) bool { return query.Points != nil && !slices.Contains(query.Points, p.Name) })
	w, assets, planned := newWiring(ctx, from, query), []string{}, map[string]bool{}
	var plan func(point string)
	plan = func(point string) {
		device, _, _ := strings.Cut(point, "/")
		switch f := c.driver.formulas[strings.ToLower(point)]; {
		case planned[point]:
		case f != nil:
			planned[point] = true
			for _, input := range f.Inputs() {
				plan(input)
			}
		case !isEquipment(c.driver.byName[device]):
			w.need(point)
		case !slices.Contains(assets, device):
			assets = append(assets, device)
		}
	}
	for _, p := range wanted {
		plan(c.Name + "/" + p.Name)
	}
	var reading sync.WaitGroup
	reading.Go(w.read)
	others := each(assets, func(name string) observation { return c.driver.byName[name].observe(ctx, from, query) })
	reading.Wait()

	known := map[string]derived{}
	var value func(point string) derived
	value = func(point string) derived {
		d, done := known[point]
		device, name, _ := strings.Cut(point, "/")
		switch f, i := c.driver.formulas[strings.ToLower(point)], slices.Index(assets, device); {
		case done:
		case f != nil:
			d = evaluate(f, value)
		case i < 0:
			d = w.point(point)
		default:
			if d, done = others[i].points[strings.ToLower(name)]; !done {
				d = whole(d.value, input{name: point}.failed(contracts.Errorf(codeMissing, "%s does not have this point", device)))
			}
		}
		known[point] = d
		return d
	}
	seen := observation{inputs: w.inputs, points: map[string]derived{}}
	for _, other := range others {
		seen.inputs = append(seen.inputs, other.inputs...)
	}
	for _, p := range wanted {
		seen.points[p.Name] = value(c.Name + "/" + p.Name)
	}
	return seen
}

func isEquipment(a asset) bool {
	_, isComputed := a.(*computed)
	return a != nil && !isComputed
}
