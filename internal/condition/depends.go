package condition

import (
	"slices"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"

	"github.com/plantbus/plantbus/contracts"
)

// Given says what e comes to for one value, before any point has been read:
// the inputs that can still decide it or, where there are none, whether it holds.
func (e *Expr) Given(value contracts.Value) (deciding []string, holds bool) {
	variables := map[string]any{"value": celValue(value)}
	for i := range e.inputs {
		variables[inputName(i)] = types.NewUnknown(int64(i), nil)
	}
	result, _, _ := e.program.Eval(variables) // an error does not hold
	if unknown, undecided := result.(*types.Unknown); undecided {
		for _, i := range unknown.IDs() {
			deciding = append(deciding, e.inputs[i])
		}
	}
	return deciding, result == types.True
}

// Landmarks are values that between them take each way through e's comparisons
// with constants: its texts, and its numbers with their neighbours.
func (e *Expr) Landmarks() []contracts.Value { return slices.Clone(e.landmarks) }

// UsesValue reports whether e reads the variable value.
func (e *Expr) UsesValue() bool { return e.usesValue }

func (e *Expr) survey(tree *cel.Ast) {
	var values []contracts.Value
	visit(tree, func(node ast.Expr) {
		e.usesValue = e.usesValue || node.AsIdent() == Value
		e.noteComparisons(node)
		switch constant := node.AsLiteral().(type) {
		case types.String:
			values = append(values, contracts.Text(string(constant)))
		case types.Double:
			for _, off := range []float64{-1, -1e-6, 0, 1e-6, 1} {
				values = append(values, contracts.Float(float64(constant)+off, 64))
			}
		}
	})
	if texts, only := textsOf(tree.NativeRep().Expr()); only {
		e.labels = texts
	}
	e.landmarks = slices.DeleteFunc(values, contracts.Value.IsZero)
}
