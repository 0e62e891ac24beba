// Package condition evaluates conditions on a plant's points, written in CEL.
//
// It departs from plain CEL where that would surprise a plant engineer or fail
// silently: there is one kind of number, so 3 equals 3.0 and 7 / 2 is 3.5;
// comparing a number with a bool or a text is an error and never just false;
// and so is dividing by zero.
package condition

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"github.com/plantbus/plantbus/contracts"
)

// With no macros there are no loops, so the length bounds the work too.
const (
	maxLength = 2000
	maxDepth  = 50
	maxInputs = 32
	maxCost   = 10_000
)

// Expr is a compiled condition.
type Expr struct {
	source  string
	inputs  []string
	program cel.Program
	// usesValue and landmarks are for depends.go.
	usesValue bool
	landmarks []contracts.Value
	// comparisons and labels are for labels.go.
	comparisons []comparison
	labels      []string
	// overTime allows terms, which are for tracker.go.
	overTime bool
	terms    []term
	// isFormula allows any result, for formula.go.
	isFormula bool
}

// Compile checks source, which reads points as point("device/name") and may
// use the variable value.
func Compile(source string) (*Expr, error) { return (&Expr{source: source}).compile() }

func (e *Expr) compile() (*Expr, error) {
	if err := e.CheckTypes("", func(string) contracts.DataType { return "" }); err != nil {
		return nil, err
	}
	env, tree, inputs, err := parse(e.source)
	if err == nil {
		e.terms, inputs, err = e.bindTerms(tree, inputs)
	}
	if err != nil {
		return nil, err
	}
	e.inputs = inputs
	e.survey(tree)
	makeStrict(tree)
	e.program, err = env.Program(tree, cel.CostLimit(maxCost))
	return e, err
}

func (e *Expr) String() string { return e.source }

// Inputs are the points that e reads, as device/name.
func (e *Expr) Inputs() []string { return e.inputs }

// CheckTypes reports whether e makes sense for value and points of these
// types. An empty type is one that is not known.
func (e *Expr) CheckTypes(value contracts.DataType, typeOf func(point string) contracts.DataType) error {
	result, err := e.resultType(value, typeOf)
	if err == nil && !e.isFormula && result != cel.BoolType && result != cel.DynType {
		return errors.New("the expression must be true or false; compare it with something")
	}
	return err
}

func (e *Expr) resultType(value contracts.DataType, typeOf func(point string) contracts.DataType) (*cel.Type, error) {
	env, tree, inputs, err := parse(e.source)
	if err != nil {
		return nil, err
	}
	terms, inputs, err := e.bindTerms(tree, inputs)
	if err != nil {
		return nil, err
	}
	variables := []cel.EnvOption{cel.Variable("value", celType(value))}
	for i, t := range terms {
		if kind := celType(typeOf(t.point)); t.window != 0 && (kind == cel.BoolType || kind == cel.StringType) {
			return nil, fmt.Errorf("rate() needs a number, and %s is a %s", t.point, typeOf(t.point))
		}
		variables = append(variables, cel.Variable(termName(i), cel.DoubleType))
	}
	for i, input := range inputs {
		variables = append(variables, cel.Variable(inputName(i), celType(typeOf(input))))
	}
	if env, err = env.Extend(variables...); err != nil {
		return nil, err
	}
	checked, issues := env.Check(tree)
	if issues.Err() != nil {
		return nil, describe(issues)
	}
	return checked.OutputType(), nil
}

// Eval needs a value for every input, even one that the result would not
// depend on: a condition is never decided on part of its evidence.
func (e *Expr) Eval(value contracts.Value, point func(name string) contracts.Value) (bool, error) {
	variables, err := e.bind(value, point)
	if err != nil {
		return false, err
	}
	return e.run(variables)
}

func (e *Expr) bind(value contracts.Value, point func(name string) contracts.Value) (map[string]any, error) {
	variables := map[string]any{"value": celValue(value)}
	for i, input := range e.inputs {
		v := point(input)
		if v.IsZero() {
			return nil, fmt.Errorf("%s has no value", input)
		}
		variables[inputName(i)] = celValue(v)
	}
	return variables, nil
}

func (e *Expr) run(variables map[string]any) (bool, error) {
	result, _, err := e.program.Eval(variables)
	if err != nil {
		return false, err
	}
	holds, ok := result.(types.Bool)
	if !ok {
		return false, fmt.Errorf("the result is %v, not true or false", result)
	}
	return bool(holds), nil
}

func celType(t contracts.DataType) *cel.Type {
	switch t {
	case contracts.TypeBool:
		return cel.BoolType
	case contracts.TypeString:
		return cel.StringType
	case contracts.TypeInt8, contracts.TypeInt16, contracts.TypeInt32, contracts.TypeUint8, contracts.TypeUint16,
		contracts.TypeUint32, contracts.TypeFloat32, contracts.TypeFloat64, contracts.TypeNumber:
		return cel.DoubleType
	}
	return cel.DynType
}

func celValue(v contracts.Value) ref.Val {
	if b, ok := v.AsBool(); ok {
		return types.Bool(b)
	}
	f, isNumber := v.AsFloat()
	text, quoted := v.AsText()
	switch {
	case isNumber && math.Abs(f) >= exactLimit: // a double would round such an integer
		if i, err := strconv.ParseInt(v.String(), 10, 64); err == nil {
			return types.Int(i)
		}
		if u, err := strconv.ParseUint(v.String(), 10, 64); err == nil {
			return types.Uint(u)
		}
		return types.Double(f)
	case isNumber:
		return types.Double(f)
	case quoted:
		return types.String(text)
	}
	return types.NewErr("%.60s is not a number, a bool or a text", v)
}

var plainWords = strings.NewReplacer("double", "number", "dyn", "any value", "'_", "'", "_'", "'", " (in container '')", "")

func describe(issues *cel.Issues) error {
	first := issues.Errors()[0]
	return fmt.Errorf("at character %d: %s", first.Location.Column()+1, plainWords.Replace(first.Message))
}
