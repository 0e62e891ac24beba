package watch

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/catalog"
	"github.com/plantbus/plantbus/sdk/config"
)

// Lint compares the set with described devices. A rule that could never be evaluated is an error.
func (s *Set) Lint(devices []contracts.Device) (warnings []error, err error) {
	c := catalog.New(devices)
	for _, subject := range s.subjects {
		if r := subject.rules[0]; r.kind == kindRule {
			err = errors.Join(err, checkCondition(c, r.node.Get("when"), r.levels[0].when), checkCondition(c, r.node.Get("clear"), r.levels[0].clear))
		}
	}
	for _, p := range s.ignore {
		mayMatch := func(d config.Device) bool {
			return config.Match(deviceOf(p.text), d.Name) && (!strings.Contains(p.text, "/") || !c.Whole(d.Name))
		}
		if !slices.ContainsFunc(s.plant.Devices, mayMatch) && !slices.ContainsFunc(c.Names, func(name string) bool { return config.MatchTarget(p.text, name) }) {
			warnings = append(warnings, p.node.Errorf("%s matches no device or point", p.text))
		}
	}
	return warnings, err
}

func checkCondition(c catalog.Catalog, at config.Node, condition *condition.Expr) error {
	if condition == nil {
		return nil
	}
	for _, input := range condition.Inputs() {
		if err := c.Check(input); err != nil {
			return at.Errorf("%v", err)
		}
	}
	if err := cmp.Or(condition.CheckTypes("", c.Type), condition.CheckLabels(c.Labels)); err != nil {
		return at.Errorf("%v", err)
	}
	return nil
}
