package rules

import (
	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
)

// CodeLimitUnbound refuses a command under a rule that names something that its device does not have.
const CodeLimitUnbound = "limit_unbound"

// Labels has what the drivers say of the points that conditions compare with texts, by device/point.
type Labels map[string]LabelsAnswer

// LabelsAnswer has no labels for a point that is not enumerated.
type LabelsAnswer struct {
	Labels []string
	Err    error
}

// Check is [condition.Expr.CheckLabels] for a write of target. A wrong text has [CodeLimitUnbound].
func (l Labels) Check(compiled *condition.Expr, target string) (unknown error) {
	err := compiled.CheckLabels(func(point string) []string {
		if point == condition.Value {
			point = target
		}
		if l[point].Err != nil {
			unknown = contracts.Errorf("interlock", "the labels of %s are not known: %v", point, l[point].Err)
		}
		return l[point].Labels
	})
	if err != nil {
		return contracts.Errorf(CodeLimitUnbound, "%v", err)
	}
	return unknown
}

// compared lists the points whose labels the conditions need. A stop does not wait for those of a warning.
func (t *trial) compared() (points []string) {
	add := func(compiled *condition.Expr) {
		for _, point := range compiled.Compared() {
			if point != condition.Value {
				points = append(points, point)
			} else if t.isWrite() {
				points = append(points, t.Target())
			}
		}
	}
	for _, r := range t.binding {
		for _, interlock := range r.Interlocks {
			add(interlock.compiled)
		}
	}
	for _, r := range t.rules {
		for _, warning := range r.Warnings {
			if !t.Safe {
				add(warning.compiled)
			}
		}
	}
	return points
}
