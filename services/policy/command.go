package policy

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
)

// commandKey is principal/id.
type commandKey string

func keyOf(principal, id string) commandKey { return commandKey(principal + "/" + id) }

// command is a request and what has become of it. The exported fields are
// stored. Once it is among the live commands, they are guarded by policy.mu.
type command struct {
	Signed    contracts.Envelope `json:"request"`
	Outcome   contracts.Outcome  `json:"outcome"`
	Confirmed bool               `json:"confirmed,omitzero"`
	// IsStop is set for a pending stop.
	IsStop bool `json:"is_stop,omitzero"`
	// PendingSince lets a restart notice a clock that was set back.
	PendingSince time.Time `json:"pending_since,omitzero"`
	// RequesterKey is the digest of the key that its requester had when it became pending.
	RequesterKey string `json:"requester_key,omitzero"`
	// Definition is that of its point when it became pending.
	Definition string `json:"definition,omitzero"`
	// Points are those that a run may write, and StepOf is the run that a write belongs to.
	Points []string               `json:"points,omitzero"`
	StepOf contracts.CommandQuery `json:"step_of,omitzero"`
	// Equipment is the motor or the valve that its point moves, and EquipmentAction what its value does to that.
	Equipment       string `json:"equipment,omitzero"`
	EquipmentAction string `json:"equipment_action,omitzero"`
	// Permit is set for as long as a result may come.
	Permit *permit `json:"permit,omitzero"`

	phase   phase
	request contracts.Request
	// run is set once this process has permitted a run, and step on each of its writes.
	run  *run
	step *stepOf
	// epoch is the one in which the request was signed.
	epoch uint64
	// onlyCounted marks a refusal that has no record of its own.
	onlyCounted bool
	// expires is Outcome.ExpiresAt on the monotonic clock.
	expires time.Time
}

func newCommand(signed contracts.Envelope, request contracts.Request) *command {
	c := &command{Signed: signed, request: request, Outcome: contracts.Outcome{
		CommandID: request.ID, Device: request.Device, Point: request.Point, Value: request.Value, For: request.For,
		Warnings: []string{}, Checks: []contracts.Check{},
	}}
	if request.Action != contracts.ActionWrite {
		c.Outcome.Action = request.Action
	}
	return c
}

// noteEquipment comes before the command is live.
func (c *command) noteEquipment(names *resolve.Names) {
	c.Equipment, c.EquipmentAction = equipmentOf(names, c.target(), c.request.Value)
}

// equipmentOf names the equipment that a point moves, and the action that a value is, if it is one.
func equipmentOf(names *resolve.Names, point string, value contracts.Value) (equipment, action string) {
	if a, isAction := names.ActionOf(point, value); isAction {
		return a.Of.Name, a.Name
	}
	return names.WiredTo(point), ""
}

func (c *command) key() commandKey { return keyOf(c.request.Principal, c.request.ID) }

func (c *command) digest() string { return contracts.Digest(c.Signed.Payload) }

func (c *command) target() string { return c.Outcome.Device + "/" + c.Outcome.Point + c.Outcome.Action }

// within reports whether the command, or any point of its run, lies within the scopes.
func (c *command) within(names *resolve.Names, scopes []string) bool {
	return names.Covers(scopes, c.target()) || slices.ContainsFunc(c.Points, func(point string) bool { return names.Covers(scopes, point) })
}

// asksTheSame reports whether other is this request, sent again.
func (c *command) asksTheSame(other contracts.Request) bool {
	other.Time, other.After = c.request.Time, c.request.After
	a, aErr := json.Marshal(c.request)
	b, bErr := json.Marshal(other)
	return aErr == nil && bErr == nil && string(a) == string(b)
}

// repeated is the recorded outcome, marked so that nobody takes it for the present.
func (c *command) repeated() contracts.Outcome {
	o := c.Outcome
	if o.Repeated = true; o.Message == "" {
		o.Message = "nothing was sent now: this command_id has been used, and this is what became of it then. To do the same again, use a new id"
	}
	return o
}

// refused returns the outcome with a status that means it was never permitted.
func refused(o contracts.Outcome, status contracts.Status, why *contracts.Error) contracts.Outcome {
	o.Status, o.Error, o.Message = status, why.Code, why.Message
	o.Needs, o.ExpiresAt = "", time.Time{}
	if status == contracts.StatusCancelled {
		o.Error = ""
	}
	return o
}
