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
	passes func(label string) bool
	// complaint stands between the point and the text when no label passes.
	complaint string
}

// textTests are CEL's functions that look for a part in a text.
var textTests = map[string]func(whole, part string) bool{
	overloads.StartsWith: strings.HasPrefix,
	overloads.EndsWith:   strings.HasSuffix,
	overloads.Contains:   strings.Contains,
	overloads.Matches: func(whole, pattern string) bool {
		return types.String(whole).Match(types.String(pattern)) == types.True
	},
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
			return labels == nil || slices.ContainsFunc(labels, c.passes)
		}) {
			labels := labelsOf(c.points[0])
			hint := cmp.Or(tool.Hint(c.text, slices.Values(labels)), fmt.Sprintf("; its labels begin with %.200s", strings.Join(labels, ", ")))
			return fmt.Errorf("%s %s %.60q%s", c.points[0], c.complaint, c.text, hint)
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
	default:
		operands := call.Args()
		if call.IsMemberFunction() {
			operands = append([]ast.Expr{call.Target()}, operands...)
		}
		if test := textTests[call.FunctionName()]; test != nil {
			e.noteTest(operands[0], operands[1], test, "has no label that passes "+call.FunctionName()+" with")
		}
	}
}

func (e *Expr) compare(a, b ast.Expr) {
	left, right := a.AsList().Elements(), b.AsList().Elements()
	for i := range min(len(left), len(right)) {
		e.compare(left[i], right[i])
	}
	e.noteTest(a, b, func(a, b string) bool { return a == b }, "is never")
}

// noteTest keeps test(a, b) where either side is a point and the other a constant text.
func (e *Expr) noteTest(a, b ast.Expr, test func(a, b string) bool, complaint string) {
	note := func(pointSide, textSide ast.Expr, passes func(label, text string) bool) {
		points := e.pointsOf(pointSide)
		if texts, _ := textsOf(textSide); points != nil {
			for _, text := range texts {
				e.comparisons = append(e.comparisons, comparison{points, text, func(label string) bool { return passes(label, text) }, complaint})
			}
		}
	}
	note(a, b, test)
	note(b, a, func(label, text string) bool { return test(text, label) })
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
