package rules

import (
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// lintAges warns where a value must be fresh, and its device cannot be asked for one.
func (l *linter) lintAges() {
	for _, r := range l.Rules {
		for i, c := range r.conditions() {
			if i < len(r.Interlocks) && c.maxAge == 0 {
				l.warnIfPushOnly(c.node, (*c.compiled).Inputs())
			}
		}
	}
	for _, p := range l.patterns {
		if !p.rule.MaxStep.IsZero() && p.rule.MaxAge == 0 {
			l.warnIfPushOnly(p.rule.node.Get("max_step"), tool.Each(p.Devices, func(device string) string { return device + "/" + p.Name }))
		}
	}
	for _, p := range l.Procedures {
		for _, step := range slices.Concat(p.Steps, p.OnFailure) {
			if step.Condition != nil && step.MaxAge == 0 {
				l.warnIfPushOnly(step.Node, step.Condition.Inputs())
			}
		}
	}
}

// warnIfPushOnly takes patterns of points.
func (l *linter) warnIfPushOnly(at config.Node, patterns []string) {
	for _, pattern := range patterns {
		sources := l.sourcesOf(pattern, map[string]bool{})
		if i := slices.IndexFunc(sources, l.isPushOnly); i >= 0 {
			l.warn(at.Errorf("%s cannot be asked for its value, and one older than %v is refused here; add a max_age longer than the time between its messages", sources[i], defaultMaxAge))
		}
	}
}

// sourcesOf follows a point of equipment, or a computed one, to the drivers' points behind it.
func (l *linter) sourcesOf(pattern string, seen map[string]bool) (sources []string) {
	device, name, _ := strings.Cut(pattern, "/")
	if !l.Names.IsEquipment(device) || seen[pattern] {
		return []string{pattern}
	}
	seen[pattern], sources = true, l.Names.Shows(device)
	for _, computed := range l.Plant.Assets.Computed {
		for _, p := range computed.Points {
			if computed.Name != device || !strings.EqualFold(p.Name, name) {
				continue
			}
			if formula, err := condition.CompileFormula(p.Value); err == nil { // the assets' own check reports an error
				for _, input := range formula.Inputs() {
					sources = append(sources, l.sourcesOf(input, seen)...)
				}
			}
		}
	}
	return sources
}

func (l *linter) isPushOnly(pattern string) bool {
	device, name, _ := strings.Cut(pattern, "/")
	d := l.devices[device]
	return d.PushOnly || slices.ContainsFunc(d.Points, func(p contracts.Point) bool { return p.PushOnly && config.Match(name, p.Name) })
}
