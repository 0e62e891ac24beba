package contracts

import (
	"encoding/json"
	"slices"
	"strings"
	"time"
)

// OrderKind is what an [Order] tells the policy to do.
type OrderKind string

// The kinds of order. The first two are the requester's, and the others a person's unless they say otherwise.
const (
	OrderConfirm OrderKind = "confirm" // Command; answered with an [Outcome]
	OrderCancel  OrderKind = "cancel"  // Command; answered with an [Outcome]
	OrderApprove OrderKind = "approve" // Command; answered with an [Outcome]
	OrderDeny    OrderKind = "deny"    // Command; answered with an [Outcome]
	OrderHold    OrderKind = "hold"    // Target and Reason; answered with the [Hold]
	OrderRelease OrderKind = "release" // Hold; answered with the [Hold]
	OrderAccept  OrderKind = "accept"  // Reason; accepts a foreign [Checkpoint], and is answered with it
	OrderReload  OrderKind = "reload"  // Configuration and DryRun, from a service; answered with a [Reload]

	// OrderNote is any agent's or person's: Reason is its text, and Target what it is about. It is answered with its time.
	OrderNote OrderKind = "note"

	// These go through the alarms service, and the policy only journals them.
	OrderAcknowledge OrderKind = "acknowledge" // Alarm and Target
	OrderShelve      OrderKind = "shelve"      // Alarm, Target, For and Reason
	OrderUnshelve    OrderKind = "unshelve"    // Alarm and Target
	OrderWatch       OrderKind = "watch"       // Alarm, Condition, For, and the message as Reason; also an agent's
	OrderUnwatch     OrderKind = "unwatch"     // Alarm; also its author's
)

// Order is an operator action: it decides a pending command, places or lifts a restriction, or asks for a reload.
type Order struct {
	Origin
	Kind OrderKind `json:"kind"`
	// Command names the pending command, and Request is the digest of its
	// request's payload, so that a decision covers that request and no other.
	Command CommandQuery `json:"command,omitzero"`
	Request string       `json:"request,omitzero"`
	// Target is device/point, a device, equipment, an area, or * for the site.
	Target string `json:"target,omitzero"`
	// Hold is the id of the hold to release.
	Hold string `json:"hold,omitzero"`
	// Alarm is the id of an alarm, and For how long it is shelved.
	Alarm  string `json:"alarm,omitzero"`
	For    Millis `json:"for_ms,omitzero"`
	Reason string `json:"reason,omitzero"`
	// Condition is what a [Watch] waits for.
	Condition string `json:"condition,omitzero"`
	// Configuration is the digest of the file that is to be reloaded.
	Configuration string `json:"configuration,omitzero"`
	DryRun        bool   `json:"dry_run,omitzero"`
}

// PayloadType implements [Signable].
func (Order) PayloadType() string { return payloadType("order") }

// The queries that the policy answers, with their arguments and results.
const (
	OpCommand    = "command"    // [LookUp]; [Command]
	OpAction     = "action"     // [ActionQuery]; [ActionPoint]
	OpOwner      = "owner"      // [DeviceQuery]; the name of the device's service
	OpPending    = "pending"    // nothing; a list of [Command]
	OpHolds      = "holds"      // nothing; a list of [Hold]
	OpLimits     = "limits"     // [LimitsQuery]; a map from point to [Limits]
	OpAudit      = "audit"      // [AuditQuery]; [AuditPage]
	OpRecords    = "records"    // [RecordsQuery]; [RecordsPage]
	OpCheckpoint = "checkpoint" // nothing; [SignedCheckpoint]
	OpGrants     = "grants"     // [GrantsQuery]; [Grants]
	OpLastUse    = "last_use"   // nothing; a map from each agent and person to a time
	OpRunning    = "running"    // nothing; a list of [Running]
)

// CommandQuery names a command.
type CommandQuery struct {
	Principal string `json:"principal"`
	ID        string `json:"id"`
}

// LookUp asks where a command stands. Without a principal it means whoever has used the id.
type LookUp struct {
	CommandQuery
	// Now does not wait for a command that is running.
	Now bool `json:"now,omitzero"`
}

// Command is a request as it was signed, and where it stands.
type Command struct {
	Request Envelope `json:"request"`
	Outcome Outcome  `json:"outcome"`
}

// Hold stops commands on a point, a device, equipment or the site.
type Hold struct {
	ID     string    `json:"id"`
	Target string    `json:"target"`
	By     string    `json:"by"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Covers is what it refuses commands on: each a device/point, a device, or *.
	Covers []string `json:"covers,omitzero"`
	// Equipment names the motors and valves that it covers, and their silos.
	Equipment []string `json:"equipment,omitzero"`
	// Widened says why it covers more than its target, once that is gone or has changed.
	Widened string `json:"widened,omitzero"`
	// Warning is set when the target could not be checked.
	Warning string `json:"warning,omitzero"`
}

// Touches reports whether the hold concerns a motor, a silo, or any part of a device.
func (h Hold) Touches(name string) bool {
	return slices.ContainsFunc(slices.Concat([]string{h.Target}, h.Covers, h.Equipment), func(held string) bool {
		device, _, _ := strings.Cut(held, "/")
		return held == WholeSite || strings.EqualFold(device, name)
	})
}

// LimitsQuery asks what the rules allow on some points of a device.
type LimitsQuery struct {
	Device string   `json:"device"`
	Points []string `json:"points"`
}

// Limits are the tightest limits of the rules that match a point. A point that
// no rule matches has no entry.
type Limits struct {
	Roles       []string `json:"roles"`
	Min         Value    `json:"min,omitzero"`
	Max         Value    `json:"max,omitzero"`
	MaxStep     Value    `json:"max_step,omitzero"`
	MinInterval Millis   `json:"min_interval_ms,omitzero"`
	SafeValue   Value    `json:"safe_value,omitzero"`
	MaxFor      Millis   `json:"max_for_ms,omitzero"`
	// Untimed says that a write without a duration stays. Otherwise it returns after MaxFor.
	Untimed    bool     `json:"untimed,omitzero"`
	Approval   bool     `json:"approval,omitzero"`
	Interlocks []string `json:"interlocks,omitzero"`
	// StopRoles is set where they are not the Roles.
	StopRoles []string   `json:"stop_roles,omitzero"`
	StopGuard *StopGuard `json:"stop_guard,omitzero"`
}

// ActionQuery names an action of a motor or a valve.
type ActionQuery struct {
	Equipment string `json:"equipment"`
	Action    string `json:"action"`
}

// ActionPoint is the write that an action of equipment comes to.
type ActionPoint struct {
	// Point is device/point.
	Point string `json:"point"`
	Value Value  `json:"value"`
	// For is set for a pulse.
	For Millis `json:"for_ms,omitzero"`
}

// StopGuard is what an agent's stop of a motor must pass.
type StopGuard struct {
	MinInterval Millis   `json:"min_interval_ms,omitzero"`
	Approval    bool     `json:"approval,omitzero"`
	Interlocks  []string `json:"interlocks,omitzero"`
}

// GrantsQuery asks what the rules give to a principal's roles.
type GrantsQuery struct {
	Principal string `json:"principal"`
	// Roles are a guest's, which the registry does not have.
	Roles []string `json:"roles,omitzero"`
}

// Grants are what a principal may command, within the limits.
type Grants struct {
	// Match has the patterns of the rules that name one of its roles.
	Match      []string      `json:"match"`
	Actions    []ActionGrant `json:"actions"`
	Procedures []string      `json:"procedures"`
}

// ActionGrant is an action of a motor or a valve, and the point that it writes.
type ActionGrant struct {
	ActionQuery
	Point    string `json:"point"`
	Approval bool   `json:"approval,omitzero"`
}

// Running is a run that is under way, or a timed write that has not returned yet.
type Running struct {
	// Target is procedures/NAME, or the point of a timed write.
	Target string    `json:"target"`
	Since  time.Time `json:"since"`
	// Until is when a timed write returns.
	Until time.Time `json:"until,omitzero"`
	// The rest is a run's. Step is the one in hand, in words.
	By        string `json:"by,omitzero"`
	CommandID string `json:"command_id,omitzero"`
	Step      string `json:"step,omitzero"`
	// Points are those that it may write.
	Points []string `json:"points,omitzero"`
}

// AuditQuery pages backwards through the journal.
type AuditQuery struct {
	// Target is device/point, a device with all its points, or equipment with the points that move it.
	Target string `json:"target,omitzero"`
	// Targets are several such names: a record of any of them matches.
	Targets []string  `json:"targets,omitzero"`
	Actor   string    `json:"actor,omitzero"`
	Since   time.Time `json:"since,omitzero"`
	// Before is the sequence number that the page stays below. Zero starts at the newest.
	Before int64 `json:"before,omitzero"`
	Limit  int   `json:"limit,omitzero"`
	// Verify asks for the page's Faults.
	Verify bool `json:"verify,omitzero"`
}

// AuditPage answers an [AuditQuery], newest first.
type AuditPage struct {
	// Records are the journal's lines, as an export has them.
	Records []json.RawMessage `json:"records"`
	// Next is the Before of the next page, or zero after the last.
	Next int64 `json:"next,omitzero"`
	// Faults go by the records, if they were asked for. Each is empty, or says how its record is not as the policy wrote it.
	Faults []string `json:"faults,omitzero"`
}

// RecordsQuery pages forwards through the whole journal, for whoever keeps or verifies it.
type RecordsQuery struct {
	After int64 `json:"after"`
}

// RecordsPage answers a [RecordsQuery]. An empty one is the end.
type RecordsPage struct {
	// Lines are the records' exact bytes.
	Lines [][]byte `json:"lines"`
	// Previous is the [Digest] of the record After, if the journal has one.
	Previous string `json:"previous,omitzero"`
	// Accepted is when the last checkpoint was made that a person has accepted as lost.
	Accepted time.Time `json:"accepted,omitzero"`
}

// SignedCheckpoint holds a [Checkpoint] in an envelope of its own, which can be kept.
type SignedCheckpoint struct {
	Checkpoint Envelope `json:"checkpoint"`
}

// Checkpoint pins the journal up to one record. A copy kept elsewhere shows
// whether the journal was later cut short or replaced.
type Checkpoint struct {
	Site string `json:"site"`
	Seq  int64  `json:"seq"`
	// Hash is the [Digest] of the record's line.
	Hash string    `json:"hash"`
	Time time.Time `json:"time"`
}

// PayloadType implements [Signable].
func (Checkpoint) PayloadType() string { return payloadType("checkpoint") }
