package mcp

import (
	"encoding/json"
	"maps"
	"strconv"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// arguments are a call's arguments, undecoded so that numbers keep their digits.
type arguments map[string]json.RawMessage

// checkArguments validates a call, and returns the arguments that are not null.
func checkArguments(t listedTool, raw json.RawMessage) (arguments, error) {
	if err := t.schema.Validate(raw); err != nil {
		if raw = t.schema.Unquote(raw); t.schema.Validate(raw) != nil {
			return nil, t.schema.Validate(raw)
		}
	}
	args := arguments{}
	if isObject(raw) {
		if err := json.Unmarshal(raw, &args); err != nil {
			return nil, err
		}
	}
	maps.DeleteFunc(args, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return args, nil
}

func invalid(format string, args ...any) error {
	return contracts.Errorf(contracts.CodeInvalidArguments, format, args...)
}

// text returns a string argument, or "" if it was left out.
func (a arguments) text(name string) (s string) {
	if raw, ok := a[name]; ok {
		_ = json.Unmarshal(raw, &s) // the schema has vouched for the type
	}
	return s
}

func (a arguments) texts(name string) (list []string) {
	_ = json.Unmarshal(a[name], &list) // the schema has vouched for the type, if it is given
	return list
}

// maxAge is nil where max_age_ms is left out.
func (a arguments) maxAge() *contracts.Millis {
	if ms, given := a.integer("max_age_ms"); given {
		return new(contracts.Millis(time.Duration(ms) * time.Millisecond))
	}
	return nil
}

// take is [arguments.text] for an argument that is not passed on.
func (a arguments) take(name string) string {
	defer delete(a, name)
	return a.text(name)
}

// integer returns a small integer argument, which JSON may spell as 5.0.
func (a arguments) integer(name string) (n int, given bool) {
	f, err := strconv.ParseFloat(string(a[name]), 64)
	return int(f), err == nil
}

func (a arguments) page() tool.PageArgs {
	limit, _ := a.integer("limit")
	return tool.PageArgs{Limit: float64(limit), Cursor: a.text("cursor")}
}
