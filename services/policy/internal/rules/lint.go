package rules

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/catalog"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const mostHinted = 2000

// findings keeps one finding for each place, however many points a rule matches.
type findings struct {
	seen               map[string]bool
	warnings, problems []error
}

func (f *findings) problem(found ...error) { f.keep(&f.problems, found) }
func (f *findings) warn(found ...error)    { f.keep(&f.warnings, found) }

func (f *findings) keep(in *[]error, found []error) {
	for _, finding := range found {
		if several, joined := finding.(interface{ Unwrap() []error }); joined {
			f.keep(in, several.Unwrap())
		} else if problem, ok := errors.AsType[*config.Problem](finding); ok && !f.seen[problem.Key] {
			f.seen[problem.Key], *in = true, append(*in, finding)
		}
	}
}

// linter holds rules against the devices whose points are known without a running plant.
type linter struct {
	*Set
	findings
	devices map[string]contracts.Device
	points  catalog.Catalog
	// A finding is kept once for each place, so checked spares the points that are
	// like an earlier one under the same rules, and typed those of the same type.
	checked map[string]bool
	typed   map[typing]bool
}

type typing struct {
	condition *condition.Expr
	kind      contracts.DataType
}

// Lint compares the rules with described devices. What would refuse every command, or
// would not protect what it seems to, is an error; what is merely useless is a warning.
func (s *Set) Lint(devices []contracts.Device) (warnings []error, err error) {
	l := &linter{Set: s, findings: findings{seen: maps.Clone(s.reported)}, devices: map[string]contracts.Device{}, points: catalog.New(devices), checked: map[string]bool{}, typed: map[typing]bool{}}
	for _, d := range devices {
		l.devices[d.Name] = d
	}
	for _, p := range s.patterns {
		l.lintPattern(p)
	}
	for _, r := range s.Rules {
		l.lintInputs(r)
	}
	for _, p := range s.Procedures {
		l.lintProcedure(p)
	}
	l.lintAges()
	for _, configured := range s.Plant.Devices {
		for _, p := range l.devices[configured.Name].Points {
			if p.Writable {
				l.lintPoint(configured.Node, configured.Name+"/"+p.Name, p)
			}
		}
	}
	for _, motor := range s.Plant.Assets.Motors {
		start := resolve.Action{Action: motor.Actions[0], Of: &motor.Equipment}
		stopping := s.forStop(motor.Actions[1].Point).roles(nil)
		for _, role := range s.under(start.Point, []resolve.Action{start}, nil).roles(nil) {
			if !slices.Contains(stopping, role) {
				l.warn(motor.Node.Errorf("the role %s may start it, and no rule lets that role stop it", role))
			}
		}
	}
	return l.warnings, errors.Join(l.problems...)
}

func (l *linter) lintPattern(p *Pattern) {
	if p.onEquipment || slices.ContainsFunc(p.Devices, func(device string) bool { return l.mayMatch(p, device, isWritable) }) {
		return
	}
	at, hint := p.rule.node.Get("match"), tool.Hint(p.Text, l.writable(p))
	if !p.MustMatch() || slices.ContainsFunc(p.Devices, func(device string) bool { return l.mayMatch(p, device, Limitable) }) {
		l.warnings = append(l.warnings, at.Errorf("%s matches no writable point%s", p.Text, hint))
	} else if len(p.Devices) > 0 { // Load has reported the other case
		l.problems = append(l.problems, at.Errorf("%s matches no writable point and no action, %s%s", p.Text, bindsNothing, hint))
	}
}

func isWritable(p contracts.Point) bool { return p.Writable }

// Limitable reports whether a limit on a point makes sense. It does on one that a
// setting keeps read-only for now, so that a device can be made read-only with its rules in place.
func Limitable(p contracts.Point) bool { return p.Writable || p.WhyReadOnly != "" }

// writable are the points that a pattern may have meant: those on its devices, of which a few will do.
func (l *linter) writable(p *Pattern) iter.Seq[string] {
	devices := p.Devices
	if devices == nil {
		devices = slices.Sorted(maps.Keys(l.devices))
	}
	var names []string
	for _, device := range devices {
		for _, point := range l.devices[device].Points {
			if point.Writable {
				names = append(names, device+"/"+point.Name)
			}
		}
		if len(names) > mostHinted {
			break
		}
	}
	return slices.Values(names)
}

// mayMatch gives the benefit of the doubt where only a running service knows its points or actions.
func (l *linter) mayMatch(p *Pattern, device string, fits func(contracts.Point) bool) bool {
	d, described := l.devices[device]
	switch {
	case !described || d.Partial || slices.ContainsFunc(d.Actions, func(action string) bool { return config.Match(p.Name, action) }):
		return true
	case !strings.Contains(p.Name, "*"):
		return fits(l.points.Point(device + "/" + p.Name))
	}
	return slices.ContainsFunc(d.Points, func(point contracts.Point) bool { return fits(point) && config.Match(p.Name, point.Name) })
}

func (l *linter) lintInputs(r *Rule) {
	for _, c := range r.conditions() {
		if err := (*c.compiled).CheckLabels(l.points.Labels); err != nil {
			l.problem(c.node.Get(c.key).Errorf("%v", err))
		}
		for _, input := range (*c.compiled).Inputs() {
			if err := l.points.Check(input); err != nil {
				l.problem(c.node.Get(c.key).Errorf("%v", err))
			}
			device, _, _ := strings.Cut(input, "/")
			if pace := cmp.Or(l.points.Point(input).MinInterval, l.devices[device].MinInterval); c.maxAge > 0 && c.maxAge <= pace.Duration() {
				l.problem(c.node.Get("max_age").Errorf("cannot be met: %s is read at most every %v; allow more than that, or leave max_age out", input, pace))
			}
		}
	}
}

func (l *linter) lintPoint(device config.Node, target string, p contracts.Point) {
	matching, onStop := l.For(target, nil), l.forStop(target)
	all := slices.Concat(matching, onStop)
	if !slices.ContainsFunc(all, func(r *Rule) bool { return len(r.Roles) > 0 }) && !l.isWrittenByProcedure(target) {
		l.warnings = append(l.warnings, device.Errorf("%s is writable, and no rule gives it to a role, so every command on it is refused", target))
	}
	if feedback := resolve.Device(target) + "/" + p.Feedback; p.Labels != nil && p.Feedback != "" && l.points.Type(feedback) == contracts.TypeBool {
		l.problems = append(l.problems, device.Errorf("%s takes labels, which its feedback %s, a bool, can never read as; remove the feedback, and describe it under assets.motors with start, stop and running", target, feedback))
	}
	like := fmt.Appendf(nil, "%s %s %s %q %d", p.DataType, p.Min, p.Max, p.Labels, len(matching))
	for _, r := range all {
		like = append(append(like, 0), r.Name...)
	}
	if l.checked[string(like)] {
		return
	}
	l.checked[string(like)] = true
	l.lintValueLabels(all, target, p)
	l.problem(matching.checkSafeValues(target), l.checkInterlocks(target, p))
	safe, _ := matching.safeValue()
	kind := l.points.Type(target)
	numeric := kind != contracts.TypeBool && kind != contracts.TypeString
	for _, r := range matching {
		for _, key := range []string{"min", "max", "max_step"} {
			if r.node.Get(key).Exists() && !numeric {
				l.problem(r.node.Get(key).Errorf("%s is a %s, not a number", target, kind))
			}
		}
		if err := canHold(p, r.SafeValue); err != nil {
			l.problem(r.node.Get("safe_value").Errorf("%s: %v", target, err))
		}
		if limits := matching.Limits(); isNumber(r.SafeValue) && compare(r.SafeValue, contracts.Int(0)) != 0 && outside(r.SafeValue, limits) {
			l.warn(r.node.Get("safe_value").Errorf("%s is outside the bounds of %s, and can be written past every limit and interlock", r.SafeValue, target))
		}
		if r.MaxFor > 0 && safe.IsZero() {
			l.problem(r.node.Get("max_for").Errorf("no rule gives %s a safe_value to return to", target))
		}
	}
	for _, r := range all {
		for _, c := range r.conditions() {
			if key := (typing{*c.compiled, kind}); !l.typed[key] {
				l.typed[key] = true
				if err := (*c.compiled).CheckTypes(kind, l.points.Type); err != nil {
					l.problem(c.node.Get(c.key).Errorf("%v", err))
				}
			}
		}
	}
}

// lintValueLabels holds what the rules compare value with against the labels of one point that they match.
func (l *linter) lintValueLabels(rules Matching, target string, p contracts.Point) {
	for _, r := range rules {
		for _, c := range r.conditions() {
			if err := (Labels{target: {Labels: p.Labels}}).Check(*c.compiled, target); err != nil {
				l.problem(c.node.Get(c.key).Errorf("for %s, %v", target, err))
			}
		}
	}
}

// canHold checks a value's kind and range. A scaled point rounds whatever lies within its own.
func canHold(p contracts.Point, value contracts.Value) (err error) {
	label, _ := value.AsText()
	switch {
	case value.IsZero() || slices.Contains(p.Labels, label):
	case p.Labels != nil:
		err = fmt.Errorf("%s is not one of its labels%s", value, tool.Hint(label, slices.Values(p.Labels)))
	case p.Min.IsZero() && p.DataType.Coerces():
		_, err = contracts.Coerce(p.DataType, value)
	default:
		if value, err = contracts.Coerce(contracts.TypeNumber, value); err == nil && outside(value, contracts.Limits{Min: p.Min, Max: p.Max}) {
			err = fmt.Errorf("%s is outside what it can hold, %s to %s", value, p.Min, p.Max)
		}
	}
	return err
}
