package contracts

import (
	"encoding/json"
	"time"
)

// Manifest announces a service's operations, which become tools.
type Manifest struct {
	Site    string `json:"site"`
	Service string `json:"service"`
	Version string `json:"version"`
	// Time orders a service's manifests, so that an old one cannot replace a newer.
	Time       time.Time   `json:"time"`
	Operations []Operation `json:"operations"`
}

// PayloadType implements [Signable].
func (Manifest) PayloadType() string { return payloadType("manifest") }

// Operation describes a query, which changes nothing, or an action, which is a
// command like any write.
type Operation struct {
	// Name is the tool's name.
	Name        string `json:"name"`
	Description string `json:"description"`
	// Toolset defaults to the service's name.
	Toolset string `json:"toolset"`
	// InputSchema is a JSON Schema with an object at the root, one type for
	// each field, and no $ref.
	InputSchema json.RawMessage `json:"input_schema"`
	// DeviceArg names the argument that holds the device, by which the call is
	// routed. Without it the operation acts on the service itself.
	DeviceArg string `json:"device_arg,omitzero"`
	Action    bool   `json:"action,omitzero"`
	// Destructive is the hint of that name on the action's tool.
	Destructive bool `json:"destructive,omitzero"`
	// Clerical marks an action that moves nothing in the plant. It needs no
	// reason, and its tool is not a dry run by default.
	Clerical bool `json:"clerical,omitzero"`
}
