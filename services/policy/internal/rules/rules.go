// Package rules reads the policy section of plant.yaml, and judges a planned
// command by it. It does no I/O and reads no clock.
package rules

import (
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

// Set is the policy section.
type Set struct {
	RateLimit       RateLimit     `yaml:"rate_limit" json:"rate_limit"`
	ApprovalTimeout time.Duration `yaml:"approval_timeout" json:"approval_timeout_ns"`
	Rules           []*Rule       `yaml:"rules" json:"rules"`
	// Plant is the configuration that the rules were read from, and Names resolves its names.
	Plant *config.Plant  `yaml:"-" json:"-"`
	Names *resolve.Names `yaml:"-" json:"-"`

	Procedures []*procedure.Procedure `json:"-" yaml:"-"`

	index        index
	inputs       func() map[string]bool
	byDefinition func() map[string]string
	patterns     []*Pattern
	byDevice     map[string][]*Pattern
	// reported are the keys at which Load found a problem, so that Lint does not repeat it.
	reported map[string]bool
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
	MaxAge      time.Duration   `yaml:"max_age" json:"max_age_ns,omitzero"` // of the value that MaxStep counts from
	MinInterval *time.Duration  `yaml:"min_interval" json:"min_interval_ns,omitzero"`
	SafeValue   contracts.Value `yaml:"safe_value" json:"safe_value,omitzero"`
	MaxFor      time.Duration   `yaml:"max_for" json:"max_for_ns,omitzero"`
	Untimed     bool            `yaml:"untimed" json:"untimed,omitzero"`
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

	compiled *condition.Expr
}

// Warning is a condition that the requester is told of.
type Warning struct {
	When    string        `yaml:"when" json:"when"`
	MaxAge  time.Duration `yaml:"max_age" json:"max_age_ns,omitzero"`
	Message string        `yaml:"message" json:"message,omitzero"`

	compiled *condition.Expr
}

// Raw is a range of unnamed device memory, both ends included.
type Raw struct {
	FunctionCode int `yaml:"function_code" json:"function_code"`
	From         int `yaml:"from" json:"from"`
	To           int `yaml:"to" json:"to"`
}

const (
	approvalByPerson = "person"
	// stepInterval comes with max_step, since steps in quick succession are one leap.
	stepInterval = 5 * time.Second
)

func (r *Rule) interval() time.Duration {
	switch {
	case r.MinInterval != nil:
		return *r.MinInterval
	case !r.MaxStep.IsZero():
		return stepInterval
	}
	return 0
}

// Matching is the rules that bear on one command, in file order.
type Matching []*Rule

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

// SafeValue is a point's as the rules spell it, or no value. A stop button has none,
// since what it rests at is no stop.
func (s *Set) SafeValue(point string) contracts.Value {
	safe, _ := s.For(point, nil).safeValue()
	if slices.ContainsFunc(s.stopsOn(point), func(stop resolve.Action) bool { return !sameValue(stop.Value, safe) }) {
		return contracts.Value{}
	}
	return safe
}

// IsStop reports whether a write asks for a stop, as far as that can be told without its plan.
func (s *Set) IsStop(point string, value contracts.Value) bool {
	if s.Names.Actions(point) != nil {
		return len(withValue(s.stopsOn(point), value)) > 0
	}
	return sameValue(s.SafeValue(point), value)
}

// ReturnsAs reports whether the return of a timed write that began under old still is
// what it was then: the point's stop, or the release of a button.
func (s *Set) ReturnsAs(old *Set, point string) bool {
	was, _ := old.For(point, nil).safeValue()
	if old.IsStop(point, was) {
		return s.IsStop(point, was)
	}
	is, _ := s.For(point, nil).safeValue()
	return sameValue(was, is)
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
		limits.MinInterval = max(limits.MinInterval, contracts.Millis(r.interval()))
		if maxFor := contracts.Millis(r.MaxFor); maxFor > 0 && (limits.MaxFor == 0 || maxFor < limits.MaxFor) {
			limits.MaxFor = maxFor
		}
		limits.Approval = limits.Approval || r.Approval == approvalByPerson
		for _, interlock := range r.Interlocks {
			limits.Interlocks = append(limits.Interlocks, interlock.Require)
		}
	}
	limits.Untimed = limits.MaxFor > 0 && !m.mustEnd()
	return limits
}

// Limits sums up the rules on a point, if there are any, with those on its stop.
func (s *Set) Limits(point string) (limits contracts.Limits, ruled bool) {
	actions := s.Names.Actions(point)
	matching := s.For(point, nil)
	if len(actions) > 0 { // a control word shows the limits of its start, and not those of its reset
		matching = s.under(point, slices.DeleteFunc(slices.Clone(actions), func(a resolve.Action) bool { return a.Name != actions[0].Name }), nil)
	}
	limits = matching.Limits()
	if stop := s.forStop(point).roles(nil); len(s.stopsOn(point)) > 0 && !slices.Equal(stop, limits.Roles) {
		limits.StopRoles = stop
	}
	if guards := s.guards(point); guards != nil {
		guard := guards.Limits()
		limits.StopGuard = &contracts.StopGuard{MinInterval: guard.MinInterval, Approval: guard.Approval, Interlocks: guard.Interlocks}
		limits.MaxFor, limits.Untimed = 0, false
	}
	return limits, len(matching) > 0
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

// Inputs are all the points that any rule reads, in lower case.
func (s *Set) Inputs() map[string]bool { return s.inputs() }

func (s *Set) findInputs() map[string]bool {
	all := map[string]bool{}
	interlocks, warnings := Matching(s.Rules).inputs()
	for _, input := range slices.Concat(interlocks, warnings) {
		all[strings.ToLower(input)] = true
	}
	return all
}

// inputs are the points that the rules read.
func (m Matching) inputs() (interlocks, warnings []string) {
	for _, r := range m {
		for _, interlock := range r.Interlocks {
			interlocks = append(interlocks, interlock.compiled.Inputs()...)
		}
		for _, warning := range r.Warnings {
			warnings = append(warnings, warning.compiled.Inputs()...)
		}
	}
	return interlocks, warnings
}
