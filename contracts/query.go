package contracts

import (
	"encoding/json"
	"time"
)

// Query asks a service something. The MQTT response topic and correlation data
// say where the [Answer] goes.
type Query struct {
	Op   string          `json:"op"`
	Args json.RawMessage `json:"args,omitzero"`
	// Nonce asks for a signed answer, and makes it good for this query alone.
	Nonce string `json:"nonce,omitzero"`
}

// Answer holds a result or an error. It is signed when it answers a [Query]
// with a nonce, a [Prepare], a [Request], an [Order] or a [Return].
type Answer struct {
	// To is the [Digest] of the whole message that a signed answer answers.
	To     string          `json:"to,omitzero"`
	Result json.RawMessage `json:"result,omitzero"`
	Error  *Error          `json:"error,omitzero"`
}

// PayloadType implements [Signable].
func (Answer) PayloadType() string { return payloadType("answer") }

// The queries that every driver answers, with their arguments and results.
const (
	OpDevices = "devices" // nothing; a list of [DeviceStatus]
	OpStatus  = "status"  // [StatusQuery]; [DeviceStatus] with the last good readings
	OpPoints  = "points"  // [PointsQuery]; [PointsPage]
	OpRead    = "read"    // [ReadQuery]; [ReadPage]
	OpCall    = "call"    // [Call]; what the announced query returns
	OpAlarms  = "alarms"  // nothing; the list of each [Alarm] that is active. The policy answers it too
	OpLocate  = "locate"  // [Call] without a device; the [DeviceQuery] that its arguments mean
)

// QualityGood is the quality of a reading that has a value.
const QualityGood = "good"

// DeviceQuery names a device.
type DeviceQuery struct {
	Device string `json:"device"`
}

// StatusQuery asks how a device has been answering.
type StatusQuery struct {
	Device string `json:"device"`
	// Points are those whose last good readings are wanted. With any, the device is not read for the answer.
	Points []string `json:"points,omitzero"`
}

// DeviceStatus is how a device has been answering.
type DeviceStatus struct {
	Name        string `json:"name"`
	Protocol    string `json:"protocol"`
	Address     string `json:"address"`
	Description string `json:"description,omitzero"`
	// Online says that the last read got an answer, even if that was a refusal.
	Online      bool      `json:"online"`
	PointCount  int       `json:"register_count"`
	LastGoodAt  time.Time `json:"last_good_at,omitzero"`
	LastError   string    `json:"last_error,omitzero"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Faults has the code of the first polled points that have no value, on a device that is online.
	Faults map[string]string `json:"faults,omitempty"`
	// Overruns counts the polls that were skipped because a read was still running.
	Overruns int `json:"overruns,omitzero"`
	// LastGood holds the latest good readings of the first points, or of those asked for, each with its own time.
	LastGood []Reading `json:"last_good_readings,omitzero"`
}

// PointsQuery pages through the points whose name or description contains
// Search, in any letter case. Limit defaults to [MaxPage].
type PointsQuery struct {
	Device string `json:"device"`
	Search string `json:"search,omitzero"`
	// Under keeps to what lies under one branch of a device that has a tree.
	Under string `json:"under,omitzero"`
	// Name asks instead for the one point that a read or a write of that name would mean.
	Name string `json:"name,omitzero"`
	// Match is a pattern with *, as in a rule. A device that does not list all its
	// points then lists writable ones that match. Any other may ignore it.
	Match  string `json:"match,omitzero"`
	Offset int    `json:"offset,omitzero"`
	Limit  int    `json:"limit,omitzero"`
	// Described keeps to the points of the device's [Catalog], where it has others that are found on demand.
	Described bool `json:"described,omitzero"`
	// Definitions asks for those of the points. See [Plan].
	Definitions bool `json:"definitions,omitzero"`
}

// PointsPage answers a [PointsQuery].
type PointsPage struct {
	Points []Point `json:"points"`
	// Total counts the points of all pages.
	Total int `json:"total"`
	// Partial says that the device has, or may come to have, points that are not listed.
	Partial bool `json:"partial,omitzero"`
	// Definitions are in the order of the points, if they were asked for and the service has any.
	Definitions []string `json:"definitions,omitzero"`
	// Next is the offset of the next page, or zero after the last.
	Next int `json:"next,omitzero"`
	// Warnings say that the list is from a stored catalog, or may lack something.
	Warnings []string `json:"warnings,omitzero"`
}

// ReadQuery asks for the named points or, without names, for a page of them all.
type ReadQuery struct {
	Device string   `json:"device"`
	Points []string `json:"points,omitzero"`
	// MaxAge defaults to each point's poll interval. Zero asks for a read that
	// begins after the query arrives or, of a PushOnly point, for its newest sample.
	MaxAge *Millis `json:"max_age_ms,omitzero"`
	// Passive is for a service that asks again and again. A polled point is then
	// answered from its last poll, until that is stale, and so costs the device nothing.
	Passive bool `json:"passive,omitzero"`
	Offset  int  `json:"offset,omitzero"`
	Limit   int  `json:"limit,omitzero"`
	// Definitions asks for those of the points. See [Plan].
	Definitions bool `json:"definitions,omitzero"`
}

// ReadPage answers a [ReadQuery], in the order asked.
type ReadPage struct {
	Readings []Reading `json:"readings"`
	Next     int       `json:"next,omitzero"`
	// MinInterval is the longest of the points', which bounds how fresh evidence can be.
	MinInterval Millis `json:"min_interval_ms,omitzero"`
	// Definitions are in the order of the readings, if they were asked for and the service has any.
	Definitions []string `json:"definitions,omitzero"`
	// Took is how long the device took to answer. It comes only with the definitions.
	Took Millis `json:"took_ms,omitzero"`
}

// Reading is a point's value or fault at one time.
type Reading struct {
	Device   string   `json:"device"`
	Point    string   `json:"register"`
	Value    Value    `json:"value"`
	Unit     string   `json:"unit"`
	DataType DataType `json:"data_type"`
	// Quality is [QualityGood], or a fault's code and then there is no value.
	Quality string `json:"quality"`
	Detail  string `json:"detail,omitzero"`
	// Time is when the read began, and Age is measured from then on a monotonic clock.
	Time time.Time `json:"timestamp"`
	Age  Millis    `json:"age_ms"`
	// Sources are the device/points that a derived value was computed from.
	Sources []string `json:"sources,omitzero"`
	// Missing are those of them that had no value, and were left out. Such a
	// reading can be shown, and is no evidence.
	Missing []string `json:"missing,omitzero"`
}

// Call invokes an announced operation.
type Call struct {
	Name   string          `json:"name"`
	Device string          `json:"device,omitzero"`
	Args   json.RawMessage `json:"args,omitzero"`
	// Among, in a query for [OpLocate], asks for the answer of a service that had only these devices.
	// It is set only for a caller who may not see all of them.
	Among []string `json:"among,omitzero"`
}

// OpUploadOrders gives the scheduler rows that a later command names by their [Digest].
const OpUploadOrders = "upload_orders"
