package procedure

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Parameter is a value that the requester of a run chooses.
type Parameter struct {
	Name string `json:"name" yaml:"-"`
	// Type is number, integer, bool or string.
	Type string `json:"type" yaml:"type"`
	// A number needs Min and Max, and a string needs Values.
	Min         contracts.Value `json:"min,omitzero" yaml:"min"`
	Max         contracts.Value `json:"max,omitzero" yaml:"max"`
	Values      []string        `json:"values,omitzero" yaml:"values"`
	Unit        string          `json:"unit,omitzero" yaml:"unit"`
	Default     contracts.Value `json:"default,omitzero" yaml:"default"`
	Description string          `json:"description,omitzero" yaml:"description"`
}

var parameterTypes = map[string]contracts.DataType{
	"number": contracts.TypeNumber, "integer": contracts.TypeInt64, "bool": contracts.TypeBool, "string": contracts.TypeString,
}

func loadParameters(section config.Node) ([]Parameter, error) {
	entries, err := section.Entries()
	parameters := make([]Parameter, len(entries))
	for i, entry := range entries {
		p := &parameters[i]
		problem := config.Decode(entry, p)
		if p.Name = entry.Key(); problem == nil {
			problem = p.check(entry)
		}
		err = errors.Join(err, problem)
	}
	return parameters, err
}

func (p *Parameter) check(node config.Node) (err error) {
	_, lowErr := p.take(p.Min)
	_, highErr := p.take(p.Max)
	switch isNumber := p.isNumber(); {
	case parameterTypes[p.Type] == "":
		return node.Get("type").Errorf("expected number, integer, bool or string")
	case isNumber && (lowErr != nil || highErr != nil):
		return node.Errorf("a %s needs a min and a max of that type, the one not above the other", p.Type)
	case !isNumber && (!p.Min.IsZero() || !p.Max.IsZero()):
		return node.Errorf("only a number has a min and a max")
	case (p.Type == "string") != (len(p.Values) > 0):
		return node.Get("values").Errorf("a string lists its values, and no other type does")
	case p.Default.IsZero():
		return nil
	}
	if p.Default, err = p.take(p.Default); err != nil {
		return node.Get("default").Errorf("%v", err)
	}
	return nil
}

func (p Parameter) isNumber() bool { return p.Type == "number" || p.Type == "integer" }

// take gives an argument its type, and holds it to the parameter's range.
func (p Parameter) take(given contracts.Value) (contracts.Value, error) {
	value, err := contracts.Coerce(parameterTypes[p.Type], given)
	if err != nil {
		return value, err
	}
	if text, isText := value.AsText(); p.Type == "string" && isText && !slices.Contains(p.Values, text) {
		return value, fmt.Errorf("%s is not one of its values%s", value, tool.Hint(text, slices.Values(p.Values)))
	}
	if p.isNumber() && (!Between(value, p.Min, p.Max) || compare(p.Min, p.Max) > 0) {
		return value, fmt.Errorf("%s is outside %s to %s", value, p.Min, p.Max)
	}
	return value, nil
}

func (p *Procedure) parameter(name string) (Parameter, error) {
	var names []string
	for _, known := range p.Parameters {
		if known.Name == name {
			return known, nil
		}
		names = append(names, known.Name)
	}
	return Parameter{}, fmt.Errorf("%s has no parameter %.80q%s", p.Name, name, tool.Hint(name, slices.Values(names)))
}

// Samples are values that stand for all that a step can write: its own, or the extremes of its parameter.
func (p *Procedure) Samples(s Step) (values []contracts.Value) {
	parameter, err := p.parameter(s.Parameter)
	switch {
	case err != nil:
		return []contracts.Value{s.Value}
	case parameter.Type == "bool":
		return []contracts.Value{contracts.Bool(false), contracts.Bool(true)}
	case len(parameter.Values) == 0:
		return []contracts.Value{parameter.Min, parameter.Max}
	}
	for _, text := range parameter.Values {
		values = append(values, contracts.Text(text))
	}
	return values
}

// Words describes a parameter for a person.
func (p Parameter) Words() string {
	text := p.Name + ": " + cmp.Or(strings.Join(p.Values, ", "), p.Type)
	if !p.Min.IsZero() {
		text = strings.TrimSpace(fmt.Sprintf("%s from %s to %s %s", text, p.Min, p.Max, p.Unit))
	}
	if !p.Default.IsZero() {
		text += ", by default " + p.Default.String()
	}
	return text
}
