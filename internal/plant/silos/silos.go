// Package silos has what the assets service says of a silo, for those who show it or pass it on.
package silos

import (
	"time"

	"github.com/plantbus/plantbus/contracts"
)

// ToolThermometry is the tool whose result is a [Thermometry].
const ToolThermometry = "get_silo_thermometry"

// Summary is a silo's temperatures and limits.
type Summary struct {
	ID             string          `json:"silo_id"`
	Description    string          `json:"description,omitzero"`
	CapacityT      float64         `json:"capacity_t,omitzero"`
	Condition      string          `json:"condition"`
	Detail         string          `json:"detail,omitzero"`
	Min            contracts.Value `json:"min_temp_c"`
	Avg            contracts.Value `json:"avg_temp_c"`
	Max            contracts.Value `json:"max_temp_c"`
	WarnAboveC     float64         `json:"warn_above_c"`
	CriticalAboveC float64         `json:"critical_above_c"`
	Total          contracts.Value `json:"sensors_total"`
	Valid          contracts.Value `json:"sensors_valid"`
	SampledAt      time.Time       `json:"sampled_at,omitzero"`
	Motors         []string        `json:"motors"`
}

// Thermometry adds each probe.
type Thermometry struct {
	Summary
	Sensors []Sensor `json:"sensors"`
	Faulted []Sensor `json:"faulted_sensors"`
}

// Sensor is a probe, with its temperature or its fault.
type Sensor struct {
	Point  string          `json:"point"`
	TempC  contracts.Value `json:"temp_c,omitzero"`
	Fault  string          `json:"fault,omitzero"`
	Detail string          `json:"detail,omitzero"`
}

// Above is the severity of the highest limit that a probe has passed, if it has passed one.
func (s Summary) Above(probe Sensor) contracts.Severity {
	switch c, _ := probe.TempC.AsFloat(); {
	case c > s.CriticalAboveC:
		return contracts.SeverityCritical
	case c > s.WarnAboveC:
		return contracts.SeverityWarning
	}
	return ""
}
