package config

import (
	"encoding"
	"errors"
	"maps"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// deepestType stops a type that contains itself, such as `type list []list`.
const deepestType = 4 * maxDepth

// Decode fills into from n, and returns every problem, joined. What n leaves
// out keeps the value it had, so defaults are set beforehand.
//
// Types and `yaml` tags mean what they do to go.yaml.in/yaml/v3, and a field may
// also be a [contracts.Value], or a [Node] to decode later. It is stricter: an
// unknown key, a key without a value and a negative duration are problems.
//
// The library is given only the values that it must interpret: those of `any`,
// time.Time and types with UnmarshalYAML. Decoding a node, it would ignore unknown
// keys, take `max:` for no limit and 010 for 8, and show secrets in its errors.
func Decode[T any](n Node, into *T) error {
	return n.decode(reflect.ValueOf(into).Elem(), 0)
}

func (n Node) decode(into reflect.Value, depth int) error {
	switch depth++; {
	case into.Type() == reflect.TypeFor[Node]():
		into.Set(reflect.ValueOf(n))
		return nil
	case !n.Exists():
		return nil
	case depth > deepestType:
		return n.Errorf("%s does not fit the type %s", n.describe(), into.Type())
	}
	switch target := into.Addr().Interface().(type) {
	case *contracts.Value:
		return n.decodeSingle(into)
	case *any, *time.Time, *yaml.Node, yaml.Unmarshaler, funcUnmarshaler:
		return n.decodeByLibrary(target)
	case encoding.TextUnmarshaler:
		if n.shape == scalar {
			return n.decodeText(target)
		}
	}
	switch into.Kind() {
	case reflect.Pointer:
		return n.decode(renew(into), depth)
	case reflect.Slice, reflect.Array:
		return n.decodeList(into, depth)
	case reflect.Map, reflect.Struct:
		return n.decodeMapping(into, depth)
	}
	return n.decodeSingle(into)
}

// renew points a pointer at a copy of its value, since a default may be shared, and returns the copy.
func renew(pointer reflect.Value) reflect.Value {
	fresh := reflect.New(pointer.Type().Elem())
	if !pointer.IsNil() {
		fresh.Elem().Set(pointer.Elem())
	}
	pointer.Set(fresh)
	return fresh.Elem()
}

func (n Node) decodeList(into reflect.Value, depth int) error {
	items := n.Items()
	if into.Kind() == reflect.Slice {
		into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
	} else if len(items) != into.Len() {
		return n.Errorf("expected a list of %d, found %d", into.Len(), len(items))
	}
	var problems []error
	for i, item := range items {
		if !item.Exists() && into.Type().Elem().Kind() != reflect.Interface {
			problems = append(problems, item.Errorf("the item is empty"))
		}
		problems = append(problems, item.decode(into.Index(i), depth))
	}
	return errors.Join(problems...)
}

func (n Node) decodeMapping(into reflect.Value, depth int) error {
	entries, err := n.Entries()
	if err != nil {
		return err
	}
	// rest is the map that takes the keys which name no field.
	fields, rest := &structFields{}, into
	if into.Kind() == reflect.Struct {
		if fields, err = fieldsOf(into.Type()); err != nil {
			return n.Errorf("%v", err)
		}
		rest = fields.prepare(into)
	}
	if rest.IsValid() {
		own := reflect.MakeMap(rest.Type())
		for key, value := range rest.Seq2() {
			own.SetMapIndex(key, value)
		}
		rest.Set(own)
	}
	var problems []error
	for _, entry := range entries {
		switch index, ok := fields.byKey[entry.key]; {
		case ok:
			problems = append(problems, entry.decodeValue(into.FieldByIndex(index), depth))
		case rest.IsValid():
			problems = append(problems, entry.decodeEntry(rest, depth))
		case entry.muted():
			return errors.Join(append(problems, entry.Errorf("unknown key"))...)
		default:
			problems = append(problems, entry.Errorf("unknown key%s", tool.Hint(entry.key, maps.Keys(fields.byKey))))
		}
	}
	return errors.Join(problems...)
}

// decodeValue refuses "max:" with its number forgotten, which must not mean no limit.
func (n Node) decodeValue(into reflect.Value, depth int) error {
	if kind := into.Kind(); !n.Exists() && into.Type() != reflect.TypeFor[Node]() && kind != reflect.Slice && kind != reflect.Map && kind != reflect.Interface {
		return n.Errorf("the key has no value")
	}
	return n.decode(into, depth)
}

func (n Node) decodeEntry(into reflect.Value, depth int) error {
	key, value := reflect.New(into.Type().Key()).Elem(), reflect.New(into.Type().Elem()).Elem()
	if variablePattern.MatchString(n.key) {
		return n.Errorf("a key cannot hold a variable")
	}
	name := n
	name.shape, name.text, name.quoted, name.children = scalar, n.key, false, nil
	if err := name.decode(key, depth); err != nil {
		return err
	}
	if !key.Comparable() {
		return n.Errorf("the key does not fit the type %s", key.Type())
	}
	var err error
	// A name alone stands for an entry whose keys are all left out.
	if n.Exists() || value.Kind() != reflect.Struct || value.Type() == reflect.TypeFor[contracts.Value]() || value.Type() == reflect.TypeFor[Node]() {
		err = n.decodeValue(value, depth)
	}
	into.SetMapIndex(key, value)
	return err
}

func (n Node) decodeSingle(into reflect.Value) error {
	text, err := n.expanded()
	if err != nil {
		return err
	}
	if want := n.decodeScalar(text, into); want != "" {
		// The text as written, since a variable may hold a secret.
		return n.Errorf("expected %s, found %s", want, n.describe())
	}
	return nil
}

// decodeScalar returns what text should have been, or "" once it is stored.
func (n Node) decodeScalar(text string, into reflect.Value) (want string) {
	switch {
	case into.Type() == reflect.TypeFor[contracts.Value]():
		into.Set(reflect.ValueOf(n.value(text)))
	case into.Type() == reflect.TypeFor[time.Duration]():
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if err != nil || d < 0 {
			return "a duration with its unit, such as 500ms, 2s or 1h"
		}
		into.SetInt(int64(d))
	case into.Kind() == reflect.String:
		into.SetString(text)
	case into.Kind() == reflect.Bool:
		b, ok := booleans[strings.ToLower(text)]
		if !ok {
			return "true or false"
		}
		into.SetBool(b)
	case into.CanInt():
		i, err := parseWhole(strconv.ParseInt, text)
		if err != nil || into.OverflowInt(i) {
			return "a whole number"
		}
		into.SetInt(i)
	case into.CanUint():
		u, err := parseWhole(strconv.ParseUint, text)
		if err != nil || into.OverflowUint(u) {
			return "a whole number from 0 to " + strconv.FormatUint(math.MaxUint64>>(64-into.Type().Bits()), 10)
		}
		into.SetUint(u)
	case !into.CanFloat():
		return "nothing, since a file cannot give a " + into.Type().String()
	default:
		f, err := strconv.ParseFloat(text, into.Type().Bits())
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return "a number with a decimal point, such as 0.1"
		}
		into.SetFloat(f)
	}
	return ""
}

var booleans = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}

// parseWhole reads 0x as hexadecimal, and a leading zero as nothing:
// manuals pad addresses with zeros, and never mean octal.
func parseWhole[T int64 | uint64](parse func(digits string, base, bits int) (T, error), text string) (T, error) {
	if hex, ok := strings.CutPrefix(strings.ToLower(text), "0x"); ok {
		return parse(hex, 16, 64)
	}
	return parse(text, 10, 64)
}

// value reads unquoted true, false and numbers as such, and the rest as text.
func (n Node) value(text string) contracts.Value {
	if n.quoted && text == n.text {
		return contracts.Text(text)
	}
	if lower := strings.ToLower(text); lower == "true" || lower == "false" {
		return contracts.Bool(lower == "true")
	}
	if number, err := contracts.Number(text); err == nil {
		return number
	}
	if i, err := parseWhole(strconv.ParseInt, text); err == nil {
		return contracts.Int(i)
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && !math.IsNaN(f) && !math.IsInf(f, 0) {
		return contracts.Float(f, 64) // such as .5 and +1.5
	}
	return contracts.Text(text)
}
