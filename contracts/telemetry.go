package contracts

import "time"

// Presence says whether a service is on the bus. The broker publishes the
// offline form as the service's will.
type Presence struct {
	Online      bool `json:"online"`
	AllowWrites bool `json:"allow_writes,omitzero"`
	// Problem is why the service cannot do its job or, if it is not online, cannot start.
	Problem string `json:"problem,omitzero"`
	// Mark is the policy's epoch, and comes from it alone. See [Origin.After].
	Mark string `json:"mark,omitzero"`
}

// Device describes a device and its points.
type Device struct {
	Name        string `json:"name"`
	Protocol    string `json:"protocol"`
	Address     string `json:"address,omitzero"`
	Description string `json:"description,omitzero"`
	// Poll is how often the points are read and published. With zero they are
	// read only on demand.
	Poll Millis `json:"poll_ms,omitzero"`
	// MinInterval is the least time between the starts of two reads.
	MinInterval Millis `json:"min_interval_ms,omitzero"`
	// Timeout is how long one exchange with the device can take. Zero means 3 s.
	Timeout Millis `json:"timeout_ms,omitzero"`
	// OnChange skips publishing an unchanged poll, up to a heartbeat.
	OnChange bool `json:"on_change,omitzero"`
	// StaleAfter is how long a pushed value stays current without a sign of life. Zero means 1 min.
	StaleAfter Millis `json:"stale_after_ms,omitzero"`
	// Confirm makes every write wait for its requester's confirmation.
	Confirm bool `json:"confirm,omitzero"`
	// Partial says that the device has, or may come to have, points that are not listed.
	Partial bool `json:"partial,omitzero"`
	// PushOnly tells `plantbus check` that the points which are not listed will be [Point.PushOnly].
	PushOnly bool    `json:"-"`
	Points   []Point `json:"points"`
	// Actions are the announced actions that can have the device as their target.
	Actions []string `json:"actions,omitzero"`
}

// Point describes one named value of a device.
type Point struct {
	// Name is any printable text without a slash. Letter case does not tell points apart.
	Name        string   `json:"name"`
	DataType    DataType `json:"data_type"`
	Unit        string   `json:"unit,omitzero"`
	Description string   `json:"description,omitzero"`
	Writable    bool     `json:"writable,omitzero"`
	// WhyReadOnly tells whoever tries to write the point what would have to change.
	WhyReadOnly string `json:"why_read_only,omitzero"`
	// Labels are the texts that an enumerated point reads as, and is written with.
	Labels []string `json:"labels,omitzero"`
	// Min and Max are the range of a writable point, where that is not the range of its type.
	Min Value `json:"min,omitzero"`
	Max Value `json:"max,omitzero"`
	// Resolution is one raw step of a writable integer that is scaled.
	Resolution Value `json:"resolution,omitzero"`
	// Poll overrides the device's.
	Poll Millis `json:"poll_ms,omitzero"`
	// MinInterval overrides the device's. Points that differ in it are read
	// apart, and never wait for each other.
	MinInterval Millis `json:"min_interval_ms,omitzero"`
	// OnDemand says that the point is never polled, and is read only when it is asked for.
	OnDemand bool `json:"on_demand,omitzero"`
	// Pushed says that the device sends the value by itself, so that it is not polled.
	Pushed bool `json:"pushed,omitzero"`
	// PushOnly is Pushed, for a value that the device cannot be asked for.
	PushOnly bool `json:"push_only,omitzero"`
	// StaleAfter overrides the device's.
	StaleAfter Millis `json:"stale_after_ms,omitzero"`
	// Branch says that there are points under this one. Without a DataType it is a folder, and has no value.
	Branch bool `json:"branch,omitzero"`
	// Deadband is the largest move that does not count as a change, and how far
	// the point may be off as another's feedback.
	Deadband float64 `json:"deadband,omitzero"`
	// NoReadBack says that reading the point does not show what was written.
	NoReadBack bool `json:"no_read_back,omitzero"`
	// Feedback names another point of the device that must follow a write.
	Feedback string `json:"feedback,omitzero"`
	// Settle is how long a write may take to show. Zero means 1 s.
	Settle Millis `json:"settle_ms,omitzero"`
	// Details are the protocol's own facts, such as an address.
	Details map[string]Value `json:"details,omitzero"`
}

// Catalog publishes a device. It lists at most [MaxPage] points; [OpPoints]
// pages through them all.
type Catalog struct {
	Device
	PointCount int `json:"point_count"`
	// Groups are the last levels of the device's readings topics.
	Groups []string `json:"groups"`
}

// Readings is one poll of one group. Every point of the group is in Values or
// in Faults, so a lost message needs no repair.
type Readings struct {
	// Time is when the read began, when a pushed value was measured, or the time of the oldest input of derived values.
	Time time.Time `json:"ts"`
	// StaleAfter is how long after Time the values must no longer be shown as current.
	StaleAfter Millis           `json:"stale_after_ms"`
	Values     map[string]Value `json:"values"`
	// Faults holds the code of each point that has no value.
	Faults map[string]string `json:"faults"`
	// Incomplete counts, for each derived value that had to do without some, the inputs that were missing.
	Incomplete map[string]int `json:"incomplete,omitzero"`
	// CurrentAt is when a pushed value, measured at Time, was still current.
	CurrentAt time.Time `json:"current_at,omitzero"`
}

// Alarm is a service's report of trouble that a person must know of, or of its end.
type Alarm struct {
	Kind   string    `json:"kind"`
	Target string    `json:"target"`
	Active bool      `json:"active"`
	Detail string    `json:"detail"`
	Time   time.Time `json:"ts"`
	// Affects are the points and the equipment that it concerns, beside its target.
	Affects []string `json:"affects,omitzero"`
}
