package condition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/overloads"
	"cel.dev/cel-go/common/types"

	"github.com/plantbus/plantbus/sdk/tool"
)

// Value stands for the variable value among the names of points.
const Value = "value"

// comparison tests a text against a point or, after a ?:, against one of several.
type comparison struct {
	points []string
	text   string
}

// Compared lists the points that e compares with a text. [Value] may be among them.
func (e *Expr) Compared() (points []string) {
	for _, c := range e.comparisons {
		points = append(points, c.points...)
	}
	slices.Sort(points)
	return slices.Compact(points)
}

// CheckLabels refuses a comparison of an enumerated point with a text that it never reads as,
// since that comes out the same whatever the plant does. labelsOf gives nil for any other point.
func (e *Expr) CheckLabels(labelsOf func(point string) []string) error {
	for _, c := range e.comparisons {
		if !slices.ContainsFunc(c.points, func(point string) bool {
			labels := labelsOf(point)
			return labels == nil || slices.Contains(labels, c.text)
		}) {
			labels := labelsOf(c.points[0])
			hint := cmp.Or(tool.Hint(c.text, slices.Values(labels)), fmt.Sprintf("; its labels begin with %.200s", strings.Join(labels, ", ")))
			return fmt.Errorf("%s is never %.60q%s", c.points[0], c.text, hint)
		}
	}
	return nil
}

// CheckLabels is [Expr.CheckLabels].
func (f *Formula) CheckLabels(labelsOf func(point string) []string) error {
	return f.expr.CheckLabels(labelsOf)
}

// Labels are the texts that f chooses between, and nil if it can come to anything else.
func (f *Formula) Labels() []string { return f.expr.labels }

func (e *Expr) noteComparisons(node ast.Expr) {
	switch call := node.AsCall(); call.FunctionName() {
	case operators.Equals, operators.NotEquals:
		e.compare(call.Args()[0], call.Args()[1])
	case operators.In:
		for _, list := range branches(call.Args()[1]) {
			for _, item := range list.AsList().Elements() {
				e.compare(call.Args()[0], item)
			}
		}
	}
}

func (e *Expr) compare(a, b ast.Expr) {
	left, right := a.AsList().Elements(), b.AsList().Elements()
	for i := range min(len(left), len(right)) {
		e.compare(left[i], right[i])
	}
	for _, sides := range [][2]ast.Expr{{a, b}, {b, a}} {
		points := e.pointsOf(sides[0])
		if texts, _ := textsOf(sides[1]); points != nil {
			for _, text := range texts {
				e.comparisons = append(e.comparisons, comparison{points, text})
			}
		}
	}
}

// pointsOf gives the points that node can come to, and nil if it can come to anything else.
func (e *Expr) pointsOf(node ast.Expr) (points []string) {
	names := map[string]string{Value: Value}
	for i, input := range e.inputs {
		names[inputName(i)] = input
	}
	for _, branch := range branches(node) {
		point, isPoint := names[branch.AsIdent()]
		if !isPoint {
			return nil
		}
		points = append(points, point)
	}
	return points
}

// textsOf gives the constant texts that node can come to, and whether it can come to nothing else.
func textsOf(node ast.Expr) (texts []string, only bool) {
	only = true
	for _, branch := range branches(node) {
		text, isText := branch.AsLiteral().(types.String)
		if only = only && isText; isText && !slices.Contains(texts, string(text)) {
			texts = append(texts, string(text))
		}
	}
	return texts, only
}

// branches looks through ?: and through the conversions that leave a text as it is.
func branches(node ast.Expr) []ast.Expr {
	switch call := node.AsCall(); {
	case call.FunctionName() == operators.Conditional:
		return append(branches(call.Args()[1]), branches(call.Args()[2])...)
	case len(call.Args()) == 1 && (call.FunctionName() == overloads.TypeConvertString || call.FunctionName() == overloads.TypeConvertDyn):
		return branches(call.Args()[0])
	}
	return []ast.Expr{node}
}
