package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/catalog"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/glob"
	"github.com/plantbus/plantbus/internal/suggest"
)

// linter holds rules against the devices whose points are known without a running plant.
type linter struct {
	*Set
	plant   *config.Plant
	devices map[string]contracts.Device
	points  catalog.Catalog

	warnings, problems []error
	reported           map[string]bool
}

// Lint compares the rules with described devices. What would make a rule
// refuse every command is an error; what is merely useless is a warning.
func (s *Set) Lint(plant *config.Plant, devices []contracts.Device) (warnings []error, err error) {
	l := &linter{Set: s, plant: plant, devices: map[string]contracts.Device{}, points: catalog.New(devices), reported: map[string]bool{}}
	for _, d := range devices {
		l.devices[d.Name] = d
	}
	for _, r := range s.Rules {
		l.lintMatch(r)
		l.lintInputs(r)
	}
	literal := s.literalTargets()
	for _, configured := range plant.Devices {
		for _, p := range l.devices[configured.Name].Points {
			if target := configured.Name + "/" + p.Name; p.Writable {
				l.lintPoint(configured.Node, target, p)
				if !slices.Contains(literal, target) { // Load has checked those
					l.report(&l.problems, s.For(target, nil).checkSafeValues(target))
				}
			}
		}
	}
	return l.warnings, errors.Join(l.problems...)
}

// report keeps one finding for each place, however many points a rule matches.
func (l *linter) report(to *[]error, finding error) {
	if problem, ok := errors.AsType[*config.Problem](finding); ok && !l.reported[problem.Key] {
		l.reported[problem.Key], *to = true, append(*to, finding)
	}
}

func (l *linter) lintMatch(r *Rule) {
	for _, pattern := range r.Match {
		if !l.mayMatch(r, pattern) {
			hint := suggest.Hint(pattern, l.writable)
			l.warnings = append(l.warnings, r.node.Get("match").Errorf("%s matches no writable point%s", pattern, hint))
		}
	}
}

func (l *linter) writable(yield func(string) bool) {
	for _, name := range l.points.Names {
		if l.points.Point(name).Writable && !yield(name) {
			return
		}
	}
}

// mayMatch gives the benefit of the doubt where only a running service knows its points or actions.
func (l *linter) mayMatch(r *Rule, pattern string) bool {
	devicePattern, namePattern, _ := strings.Cut(pattern, "/")
	for _, service := range l.plant.Services {
		if service.Driver == "" && glob.Name(devicePattern, service.Name) {
			return true
		}
	}
	return slices.ContainsFunc(l.plant.Devices, func(configured config.Device) bool {
		d, described := l.devices[configured.Name]
		// A device that bears its service's name is the target of that service's actions.
		return glob.Name(devicePattern, configured.Name) && (!described || configured.Name == configured.Service || d.Partial || r.Raw != nil ||
			slices.ContainsFunc(d.Points, func(p contracts.Point) bool { return p.Writable && glob.Name(namePattern, p.Name) }))
	})
}

func (l *linter) lintInputs(r *Rule) {
	for _, c := range r.conditions() {
		for _, input := range (*c.compiled).Inputs() {
			if err := l.points.Check(input); err != nil {
				l.report(&l.problems, c.node.Get(c.key).Errorf("%v", err))
			}
			device, _, _ := strings.Cut(input, "/")
			if pace := cmp.Or(l.points.Point(input).MinInterval, l.devices[device].MinInterval); c.maxAge > 0 && c.maxAge <= pace.Duration() {
				l.report(&l.problems, c.node.Get("max_age").Errorf("cannot be met: %s is read at most every %v; allow more than that, or leave max_age out", input, pace))
			}
		}
	}
}

func (l *linter) lintPoint(device config.Node, target string, p contracts.Point) {
	matching := l.For(target, nil)
	if len(matching.roles(nil)) == 0 {
		l.warnings = append(l.warnings, device.Errorf("%s is writable, and no rule gives it to a role, so every command on it is refused", target))
	}
	safe, _ := matching.safeValue()
	kind := l.points.Type(target)
	numeric := kind != contracts.TypeBool && kind != contracts.TypeString
	for _, r := range matching {
		for _, key := range []string{"min", "max", "max_step"} {
			if r.node.Get(key).Exists() && !numeric {
				l.report(&l.problems, r.node.Get(key).Errorf("%s is a %s, not a number", target, kind))
			}
		}
		if err := canHold(p, r.SafeValue); err != nil {
			l.report(&l.problems, r.node.Get("safe_value").Errorf("%s: %v", target, err))
		}
		if limits := matching.Limits(); isNumber(r.SafeValue) && compare(r.SafeValue, contracts.Int(0)) != 0 && outside(r.SafeValue, limits) {
			l.report(&l.warnings, r.node.Get("safe_value").Errorf("%s is outside the bounds of %s, and can be written past every limit and interlock", r.SafeValue, target))
		}
		if r.MaxFor > 0 && safe.IsZero() {
			l.report(&l.warnings, r.node.Get("max_for").Errorf("no rule gives %s a safe_value, so it cannot be written for a time", target))
		}
		for _, c := range r.conditions() {
			if err := (*c.compiled).CheckTypes(l.points.Type(target), l.points.Type); err != nil {
				l.report(&l.problems, c.node.Get(c.key).Errorf("%v", err))
			}
		}
	}
}

// canHold checks the kind of a value. Only the driver knows a number's range and scale.
func canHold(p contracts.Point, value contracts.Value) (err error) {
	label, _ := value.AsText()
	switch {
	case value.IsZero() || slices.Contains(p.Labels, label):
	case p.Labels != nil:
		err = fmt.Errorf("%s is not one of its labels%s", value, suggest.Hint(label, slices.Values(p.Labels)))
	case p.DataType == contracts.TypeBool || p.DataType == contracts.TypeString:
		_, err = contracts.Coerce(p.DataType, value)
	default:
		_, err = contracts.Coerce(contracts.TypeNumber, value)
	}
	return err
}
