package watch

import (
	"errors"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/expr"
	"github.com/plantbus/plantbus/internal/glob"
	"github.com/plantbus/plantbus/internal/suggest"
)

// catalog is the devices whose points are known without a running plant.
type catalog struct {
	// whole has the devices with no other points than those listed.
	whole map[string]bool
	names []string
	types map[string]contracts.DataType // by device/point, in lower case
}

// Lint compares the set with described devices. A rule that could never be evaluated is an error.
func (s *Set) Lint(devices []contracts.Device) (warnings []error, err error) {
	c := catalog{whole: map[string]bool{}, types: map[string]contracts.DataType{}}
	for _, d := range devices {
		c.whole[d.Name] = !d.Partial
		for _, p := range d.Points {
			if p.Labels != nil {
				p.DataType = contracts.TypeString
			}
			name := d.Name + "/" + p.Name
			c.names, c.types[strings.ToLower(name)] = append(c.names, name), p.DataType
		}
	}
	for _, subject := range s.subjects {
		if r := subject.rules[0]; r.kind == kindRule {
			err = errors.Join(err, c.check(r.node.Get("when"), r.levels[0].when), c.check(r.node.Get("clear"), r.levels[0].clear))
		}
	}
	for _, p := range s.ignore {
		mayMatch := func(d config.Device) bool {
			return glob.Name(deviceOf(p.text), d.Name) && (!strings.Contains(p.text, "/") || !c.whole[d.Name])
		}
		if !slices.ContainsFunc(s.plant.Devices, mayMatch) && !slices.ContainsFunc(c.names, func(name string) bool { return glob.Target(p.text, name) }) {
			warnings = append(warnings, p.node.Errorf("%s matches no device or point", p.text))
		}
	}
	return warnings, err
}

func (c catalog) check(at config.Node, condition *expr.Expr) error {
	if condition == nil {
		return nil
	}
	for _, input := range condition.Inputs() {
		if _, known := c.types[strings.ToLower(input)]; !known && c.whole[deviceOf(input)] {
			return at.Errorf("there is no point %s%s", input, suggest.Hint(input, slices.Values(c.names)))
		}
	}
	if err := condition.CheckTypes("", func(point string) contracts.DataType { return c.types[strings.ToLower(point)] }); err != nil {
		return at.Errorf("%v", err)
	}
	return nil
}
