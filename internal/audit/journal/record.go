// Package journal is the policy's audit log, and the state that must change
// together with it.
package journal

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/chain"
)

// Record is something that happened.
type Record struct {
	Time    time.Time
	Actor   string
	Action  string
	Target  string
	Outcome string
	Details Details
}

// Details are the facts of a record. Which are set depends on its action.
type Details struct {
	CommandID string `json:"command_id,omitzero"`
	// Equipment is what the command's point was wired to, so that a search finds it after a rename.
	Equipment string `json:"equipment,omitzero"`
	// EquipmentAction is the action that the write was then, such as start.
	EquipmentAction string `json:"equipment_action,omitzero"`
	// Run is set for a step of one. Its requester is Requester.
	Run   string           `json:"run,omitzero"`
	Steps []contracts.Step `json:"steps,omitzero"`
	// Requester is set where the actor acts on another's command.
	Requester  string            `json:"requester,omitzero"`
	OperatorID string            `json:"operator_id,omitzero"`
	Reason     string            `json:"reason,omitzero"`
	Summary    string            `json:"summary,omitzero"`
	Before     contracts.Value   `json:"before,omitzero"`
	Value      contracts.Value   `json:"value,omitzero"`
	ReadBack   contracts.Value   `json:"read_back,omitzero"`
	For        contracts.Millis  `json:"for_ms,omitzero"`
	Safe       bool              `json:"safe_write,omitzero"`
	Needs      string            `json:"needs,omitzero"`
	ApprovedBy string            `json:"approved_by,omitzero"`
	Checks     []contracts.Check `json:"checks,omitzero"`
	Warnings   []string          `json:"warnings,omitzero"`
	Evidence   []Evidence        `json:"evidence,omitzero"`
	Data       json.RawMessage   `json:"data,omitzero"`
	Error      string            `json:"error,omitzero"`
	Message    string            `json:"message,omitzero"`
	Late       bool              `json:"late,omitzero"`
	Hold       string            `json:"hold,omitzero"`
	Covers     []string          `json:"covers,omitzero"`
	Override   bool              `json:"override,omitzero"`
	Alarm      string            `json:"alarm,omitzero"`
	// Count is how many refusals the record stands for, where they had no records of their own.
	Count int `json:"count,omitzero"`

	// Changes are the keys of the configuration that a reload has changed.
	Changes     []string `json:"changes,omitzero"`
	Version     string   `json:"version,omitzero"`
	AllowWrites *bool    `json:"allow_writes,omitzero"`
	RulesDigest string   `json:"rules_digest,omitzero"`
	// Rules are the rules themselves, where they differ from those last recorded.
	Rules json.RawMessage `json:"rules,omitzero"`

	// Signed is the message that the record rests on, as its sender signed it.
	Signed *contracts.Envelope `json:"signed,omitzero"`
}

// Evidence is a reading that a decision was made on.
type Evidence struct {
	Point string           `json:"point"`
	Value contracts.Value  `json:"value"`
	Fault string           `json:"fault,omitzero"`
	Age   contracts.Millis `json:"age_ms"`
	// Sources are the points that a derived value was computed from.
	Sources []string `json:"sources,omitzero"`
}

// seal returns the line of the record that follows h, and the new head.
func seal(h chain.Head, r Record, site string, key ed25519.PrivateKey) ([]byte, chain.Head, error) {
	body, err := json.Marshal(struct {
		Seq     int64       `json:"seq"`
		TS      json.Number `json:"ts"`
		Site    string      `json:"site"`
		Actor   string      `json:"actor"`
		Action  string      `json:"action"`
		Target  string      `json:"target"`
		Outcome string      `json:"outcome"`
		Details Details     `json:"details"`
	}{
		h.Seq + 1, json.Number(fmt.Sprintf("%d.%06d", r.Time.Unix(), r.Time.Nanosecond()/1000)),
		site, r.Actor, r.Action, r.Target, r.Outcome, r.Details,
	})
	if err != nil {
		return nil, h, err
	}
	line, next := h.Seal(body, key)
	return line, next, nil
}
