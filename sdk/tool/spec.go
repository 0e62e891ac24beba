package tool

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/plantbus/plantbus/contracts"
)

// Part is an argument or a trait of an operation, for [Spec].
type Part func(*spec)

type spec struct {
	contracts.Operation
	properties, required []string
}

// Spec describes an operation that takes the given arguments and no others.
func Spec(name, description string, parts ...Part) contracts.Operation {
	s := spec{Operation: contracts.Operation{Name: name, Description: description}}
	All(parts...)(&s)
	s.InputSchema = Object(s.required, s.properties...)
	return s.Operation
}

// Optional is an argument that may be left out. keywords is the inside of its
// JSON Schema, such as `"type": "integer", "minimum": 1`.
func Optional(name, keywords, description string) Part {
	if description != "" {
		keywords += `, "description": ` + quoted(description)
	}
	return func(s *spec) { s.properties = append(s.properties, fmt.Sprintf("%s: {%s}", quoted(name), keywords)) }
}

// Required is like [Optional], for an argument that must be given.
func Required(name, keywords, description string) Part {
	return All(Optional(name, keywords, description), func(s *spec) { s.required = append(s.required, name) })
}

// Device is the argument that names the device. Callers may leave it out where the service has only one.
func Device(name, description string) Part {
	return All(Optional(name, `"type": "string"`, description), func(s *spec) { s.DeviceArg = name })
}

// Toolset puts the operation in a toolset other than its service's.
func Toolset(name string) Part { return func(s *spec) { s.Toolset = name } }

// All joins parts that several operations share.
func All(parts ...Part) Part {
	return func(s *spec) {
		for _, part := range parts {
			part(s)
		}
	}
}

var (
	// Paged adds the arguments of [PageArgs].
	Paged = All(Optional("limit", fmt.Sprintf(`"type":"integer","minimum":1,"maximum":%d,"default":%d`, LargestPage, DefaultPage), ""), Optional("cursor", `"type":"string"`, ""))
	// Action marks a command. The SDK's Action sets it by itself.
	Action Part = func(s *spec) { s.Action = true }
	// Destructive marks an action that overwrites or deletes.
	Destructive Part = func(s *spec) { s.Destructive = true }
	// Clerical marks an action that changes records and moves nothing.
	Clerical Part = func(s *spec) { s.Clerical = true }
)

// Object is the schema of a tool that takes only these fields. Each is JSON, as in `"name": {...}`.
func Object(required []string, fields ...string) json.RawMessage {
	schema := `{"type": "object", "additionalProperties": false, "properties": {` + strings.Join(fields, ", ") + `}`
	if len(required) > 0 {
		schema += `, "required": ["` + strings.Join(required, `", "`) + `"]`
	}
	return json.RawMessage(schema + "}")
}

func quoted(text string) string { return string(contracts.Text(text).AppendJSON(nil)) }
