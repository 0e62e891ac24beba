// Package rules reads the policy section of plant.yaml, and judges a planned
// command by it. It does no I/O and reads no clock.
package rules

import (
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/expr"
	"github.com/plantbus/plantbus/internal/glob"
)

// Set is the policy section.
type Set struct {
	RateLimit       RateLimit     `yaml:"rate_limit" json:"rate_limit"`
	ApprovalTimeout time.Duration `yaml:"approval_timeout" json:"approval_timeout_ns"`
	Rules           []*Rule       `yaml:"rules" json:"rules"`
}

// RateLimit is how many commands one principal may send.
type RateLimit struct {
	PerSecond float64 `yaml:"per_second" json:"per_second"`
	Burst     int     `yaml:"burst" json:"burst"`
}

// Rule grants commands to roles, and limits them for everyone.
type Rule struct {
	Name        string          `yaml:"name" json:"name"`
	Match       []string        `yaml:"match" json:"match"`
	Roles       []string        `yaml:"roles" json:"roles,omitzero"`
	Min         contracts.Value `yaml:"min" json:"min,omitzero"`
	Max         contracts.Value `yaml:"max" json:"max,omitzero"`
	MaxStep     contracts.Value `yaml:"max_step" json:"max_step,omitzero"`
	MinInterval time.Duration   `yaml:"min_interval" json:"min_interval_ns,omitzero"`
	SafeValue   contracts.Value `yaml:"safe_value" json:"safe_value,omitzero"`
	MaxFor      time.Duration   `yaml:"max_for" json:"max_for_ns,omitzero"`
	RequireFor  bool            `yaml:"require_for" json:"require_for,omitzero"`
	Approval    string          `yaml:"approval" json:"approval,omitzero"`
	Interlocks  []*Interlock    `yaml:"interlocks" json:"interlocks,omitzero"`
	Warnings    []*Warning      `yaml:"warnings" json:"warnings,omitzero"`
	Raw         *Raw            `yaml:"raw" json:"raw,omitzero"`

	node config.Node
}

// Interlock is a condition that must hold.
type Interlock struct {
	Require string        `yaml:"require" json:"require"`
	MaxAge  time.Duration `yaml:"max_age" json:"max_age_ns,omitzero"`
	Message string        `yaml:"message" json:"message,omitzero"`

	condition *expr.Expr
}

// Warning is a condition that the requester is told of.
type Warning struct {
	When    string        `yaml:"when" json:"when"`
	MaxAge  time.Duration `yaml:"max_age" json:"max_age_ns,omitzero"`
	Message string        `yaml:"message" json:"message,omitzero"`
	// OnlySafe keeps a motor's warning to its stops, or with false to its starts.
	OnlySafe *bool `json:"only_safe,omitzero"`

	condition *expr.Expr
}

// Raw is a range of unnamed device memory, both ends included.
type Raw struct {
	FunctionCode int `yaml:"function_code" json:"function_code"`
	From         int `yaml:"from" json:"from"`
	To           int `yaml:"to" json:"to"`
}

const approvalByPerson = "person"

// Matching is the rules that bear on one command, in file order.
type Matching []*Rule

// For returns the rules for a target, which is device/point or device/action.
// raw is the memory that the command writes, if it is a raw write.
func (s *Set) For(target string, raw *contracts.RawRange) Matching {
	var found Matching
	for _, r := range s.Rules {
		touched := r.Raw == nil || raw != nil && r.Raw.FunctionCode == raw.FunctionCode && raw.From <= r.Raw.To && r.Raw.From <= raw.To
		if touched && r.matches(target) {
			found = append(found, r)
		}
	}
	return found
}

func (r *Rule) matches(target string) bool {
	return slices.ContainsFunc(r.Match, func(pattern string) bool { return glob.Target(pattern, target) })
}

// grants reports whether r lets a role make the command at all.
func (r *Rule) grants(raw *contracts.RawRange) bool {
	return raw == nil || r.Raw != nil && r.Raw.From <= raw.From && raw.From <= raw.To && raw.To <= r.Raw.To
}

// safeValue returns the point's safe value, if any. It reports false where two rules disagree.
func (m Matching) safeValue() (safe contracts.Value, agreed bool) {
	for _, r := range m {
		if safe.IsZero() {
			safe = r.SafeValue
		} else if !r.SafeValue.IsZero() && !sameValue(safe, r.SafeValue) {
			return contracts.Value{}, false
		}
	}
	return safe, true
}

// IsSafe reports whether writing value is a safe write.
func (m Matching) IsSafe(value contracts.Value) bool {
	safe, _ := m.safeValue()
	return sameValue(safe, value)
}

// sameValue lets a rule say 0 for false, and a requester "0" for 0.
func sameValue(a, b contracts.Value) bool {
	for _, t := range []contracts.DataType{contracts.TypeBool, contracts.TypeNumber} {
		x, xErr := contracts.Coerce(t, a)
		y, yErr := contracts.Coerce(t, b)
		if xErr == nil && yErr == nil {
			return x.Equal(y)
		}
	}
	return a.Equal(b)
}

// Limits sums the rules up for an agent.
func (m Matching) Limits() contracts.Limits {
	limits := contracts.Limits{Roles: m.roles(nil)}
	limits.SafeValue, _ = m.safeValue()
	tighten := func(limit *contracts.Value, by contracts.Value, sign int) {
		if !by.IsZero() && (limit.IsZero() || compare(by, *limit) == sign) {
			*limit = by
		}
	}
	for _, r := range m {
		tighten(&limits.Min, r.Min, +1)
		tighten(&limits.Max, r.Max, -1)
		tighten(&limits.MaxStep, r.MaxStep, -1)
		limits.MinInterval = max(limits.MinInterval, contracts.Millis(r.MinInterval))
		if maxFor := contracts.Millis(r.MaxFor); maxFor > 0 && (limits.MaxFor == 0 || maxFor < limits.MaxFor) {
			limits.MaxFor = maxFor
		}
		limits.Approval = limits.Approval || r.Approval == approvalByPerson
		for _, interlock := range r.Interlocks {
			limits.Interlocks = append(limits.Interlocks, interlock.Require)
		}
	}
	return limits
}

func (m Matching) roles(raw *contracts.RawRange) []string {
	roles := []string{}
	for _, r := range m {
		if r.grants(raw) {
			roles = append(roles, r.Roles...)
		}
	}
	slices.Sort(roles)
	return slices.Compact(roles)
}

// compare orders two values that are known to be numbers.
func compare(a, b contracts.Value) int {
	x, _ := a.AsRat()
	y, _ := b.AsRat()
	return x.Cmp(y)
}

func isNumber(v contracts.Value) bool {
	_, ok := v.AsRat()
	return ok
}

// Inputs are the points that the rules read: those of interlocks, whose devices
// must be locked, and those of warnings.
func (m Matching) Inputs() (interlocks, warnings []string) {
	for _, r := range m {
		for _, interlock := range r.Interlocks {
			interlocks = append(interlocks, interlock.condition.Inputs()...)
		}
		for _, warning := range r.Warnings {
			warnings = append(warnings, warning.condition.Inputs()...)
		}
	}
	return interlocks, warnings
}
