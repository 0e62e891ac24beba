package config

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// structFields says where a struct takes each key, as indexes for [reflect.Value.FieldByIndex].
type structFields struct {
	byKey map[string][]int
	// pointers are the inline ones, the outermost first.
	pointers [][]int
	// rest is the inline map, if there is one.
	rest []int
}

// knownFields holds the [structFields] of each type, since a large plant decodes one type for every point.
var knownFields sync.Map

func fieldsOf(t reflect.Type) (*structFields, error) {
	if known, ok := knownFields.Load(t); ok {
		return known.(*structFields), nil
	}
	fields := &structFields{byKey: map[string][]int{}}
	if err := fields.collect(t, nil); err != nil {
		return nil, err
	}
	knownFields.Store(t, fields)
	return fields, nil
}

func (f *structFields) collect(t reflect.Type, within []int) error {
	for field := range t.Fields() {
		key, flags, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		inline, index, of := strings.Contains(flags, "inline"), slices.Concat(within, field.Index), field.Type
		if key == "-" || !field.IsExported() && (!inline || !field.Anonymous || of.Kind() != reflect.Struct) {
			continue
		}
		if inline && of.Kind() == reflect.Pointer {
			f.pointers, of = append(f.pointers, index), of.Elem()
		}
		switch key = cmp.Or(key, strings.ToLower(field.Name)); {
		case !inline && f.byKey[key] != nil:
			return fmt.Errorf("the type %s has two fields for the key %s", t, key)
		case !inline:
			f.byKey[key] = index
		case of.Kind() == reflect.Map:
			f.rest = index
		case of.Kind() != reflect.Struct || len(within) > maxDepth:
			return fmt.Errorf("the field %s of %s cannot be inline", field.Name, t)
		default:
			if err := f.collect(of, index); err != nil {
				return err
			}
		}
	}
	return nil
}

// prepare makes every field of into reachable, and returns its inline map if it has one.
func (f *structFields) prepare(into reflect.Value) reflect.Value {
	for _, index := range f.pointers {
		renew(into.FieldByIndex(index))
	}
	if f.rest == nil {
		return reflect.Value{}
	}
	return reflect.Indirect(into.FieldByIndex(f.rest))
}
