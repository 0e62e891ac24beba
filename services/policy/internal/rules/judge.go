package rules

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/glob"
)

// Facts are all that a decision rests on.
type Facts struct {
	Request   contracts.Request
	Principal contracts.Principal
	Plan      contracts.Plan
	// AllowWrites is the policy's own posture.
	AllowWrites bool
	// Holds are those that cover the target.
	Holds []contracts.Hold
	// Distrust says why only safe writes are permitted, if that is so.
	Distrust string
	// SinceLast is the time since the target's last permitted command, if there was one.
	SinceLast *time.Duration
	// Evidence holds readings by device/point.
	Evidence            map[string]Evidence
	Confirmed, Approved bool
}

// Target is device/point, by the plan's name for the point, or device/action.
func (f *Facts) Target() string {
	if f.isWrite() {
		return f.Request.Device + "/" + cmp.Or(f.Plan.Point, f.Request.Point)
	}
	return f.Request.Device + "/" + f.Request.Action
}

func (f *Facts) isWrite() bool { return f.Request.Action == contracts.ActionWrite }

// Verdict is what the rules say of some facts.
type Verdict struct {
	Checks   []contracts.Check
	Warnings []string
	// Refusal is nil if every check passed. It has the code of the first that failed.
	Refusal *contracts.Error
	// Needs is the confirmation or approval that must come first.
	Needs     string
	Safe      bool
	SafeValue contracts.Value
	// Window is how long the evidence stays young enough to act on.
	Window time.Duration
	// MinInterval is how long the target must rest after this command.
	MinInterval time.Duration
}

// trial is a verdict in the making.
type trial struct {
	Verdict
	*Facts
	rules Matching
}

// Screen makes the checks that need no evidence. A command that fails them
// need not lock or read a device.
func (s *Set) Screen(f *Facts) Verdict { return s.screen(f).Verdict }

// Judge makes every check.
func (s *Set) Judge(f *Facts) Verdict {
	t := s.screen(f)
	if !t.Safe {
		t.checkEvidence()
	}
	t.warn()
	return t.Verdict
}

func (s *Set) screen(f *Facts) *trial {
	t := &trial{Facts: f, rules: s.For(f.Target(), f.Plan.Raw)}
	t.Checks, t.Warnings, t.Window = []contracts.Check{}, append([]string{}, f.Plan.Warnings...), contracts.PermitWindow
	limits := t.rules.Limits()
	t.MinInterval = limits.MinInterval.Duration()
	if f.isWrite() {
		t.SafeValue, t.Safe = limits.SafeValue, t.rules.IsSafe(f.Plan.Value)
	}
	t.checkPosture()
	t.checkRole()
	t.checkHolds()
	t.checkReason()
	t.checkDuration(limits)
	if t.Safe {
		t.pass("safe_value", "%s is the safe value, which no limit, interlock or approval holds back", t.withUnit(f.Plan.Value))
	} else {
		t.checkBounds(limits)
		t.checkInterval()
	}
	switch {
	case f.Plan.Confirm && !f.Confirmed:
		t.Needs = contracts.NeedsConfirmation
	case limits.Approval && !f.Approved && !t.Safe:
		t.Needs = contracts.NeedsApproval
	}
	return t
}

func (t *trial) pass(name, format string, args ...any) {
	t.Checks = append(t.Checks, contracts.Check{Name: name, Passed: true, Message: fmt.Sprintf(format, args...)})
}

func (t *trial) fail(name, code, format string, args ...any) {
	message := fmt.Sprintf(format, args...)
	t.Checks = append(t.Checks, contracts.Check{Name: name, Message: message})
	if t.Refusal == nil {
		t.Refusal = &contracts.Error{Code: code, Message: message}
	} else {
		t.Refusal.Message = strings.TrimSuffix(t.Refusal.Message, ".") + ". Also: " + message
	}
}

func (t *trial) withUnit(v contracts.Value) string {
	return strings.TrimSpace(v.String() + " " + t.Plan.Unit)
}

func (t *trial) checkPosture() {
	switch {
	case !t.AllowWrites:
		t.fail("posture", contracts.CodeWritesDisabled, "the plant is read-only: the policy was started without --allow-writes")
	case !t.Plan.AllowWrites:
		t.fail("posture", contracts.CodeWritesDisabled, "%s is read-only: its service was started without --allow-writes", t.Request.Device)
	default:
		t.pass("posture", "writes are enabled")
	}
	if t.Distrust != "" && !t.Safe {
		t.fail("journal", "journal_diverged", "%s", t.Distrust)
	}
}

func (t *trial) checkRole() {
	roles, who := t.rules.roles(t.Plan.Raw), t.Request.Principal
	granting := slices.IndexFunc(t.rules, func(r *Rule) bool { return r.grants(t.Plan.Raw) && t.Principal.HasRole(r.Roles...) })
	switch raw := t.Plan.Raw; {
	case granting >= 0:
		t.pass("role", "the rule %s allows %s to do this", t.rules[granting].Name, who)
	case len(roles) == 0 && raw != nil:
		t.fail("role", "no_rule", "no rule allows a raw write to %d to %d (function code %d) on %s", raw.From, raw.To, raw.FunctionCode, t.Request.Device)
	case len(roles) == 0:
		t.fail("role", "no_rule", "no rule allows commands on %s; someone must add one to the plant's configuration", t.Target())
	case who == contracts.Anonymous:
		t.fail("role", contracts.CodeUnauthenticated, "a caller without a token cannot act; this needs an agent with the role %s", strings.Join(roles, " or "))
	default:
		t.fail("role", "forbidden", "%s needs the role %s, which %s does not have", t.Target(), strings.Join(roles, " or "), who)
	}
}

func (t *trial) checkHolds() {
	if t.Safe && t.Principal.Kind == contracts.KindPerson {
		return
	}
	for _, hold := range t.Holds {
		t.fail("hold", "held", "%s has placed a hold on %s, which only a person can release. Their reason: %q", hold.By, glob.Spell(hold.Target), hold.Reason)
	}
}

// checkReason spares a dry run, and the two-step write, whose second step is its own record of intent.
func (t *trial) checkReason() {
	if strings.TrimSpace(t.Request.Reason) == "" && !t.Request.DryRun && !t.Plan.Clerical && !t.Plan.Confirm {
		t.fail("reason", "missing_reason", "a command needs a reason, for the audit log")
	}
}

func (t *trial) checkDuration(limits contracts.Limits) {
	if _, agreed := t.rules.safeValue(); !agreed && t.isWrite() {
		t.fail("safe_value", "conflicting_rules", "two rules give %s different safe values; someone must correct the plant's configuration", t.Target())
	}
	switch asked := t.Request.For; {
	case asked == 0 && !t.Safe && slices.ContainsFunc(t.rules, func(r *Rule) bool { return r.RequireFor }):
		t.fail("duration", "invalid_duration", "%s may only be written for a time: give `for`, of at most %v", t.Target(), limits.MaxFor)
	case asked == 0:
	case t.SafeValue.IsZero() || limits.MaxFor == 0:
		t.fail("duration", "invalid_duration", "%s cannot be written for a time: its rules give no safe_value and max_for", t.Target())
	case asked > limits.MaxFor:
		t.fail("duration", "invalid_duration", "%v is longer than the limit of %v", asked, limits.MaxFor)
	default:
		t.pass("duration", "it returns to %s after %v, within the limit of %v", t.withUnit(t.SafeValue), asked, limits.MaxFor)
	}
}

func (t *trial) checkBounds(limits contracts.Limits) {
	low, high, value := limits.Min, limits.Max, t.Plan.Value
	if !t.isWrite() || low.IsZero() && high.IsZero() {
		return
	}
	span := fmt.Sprintf("%s to %s", low, high)
	if low.IsZero() {
		span = "the maximum of " + high.String()
	} else if high.IsZero() {
		span = "the minimum of " + low.String()
	}
	switch {
	case !isNumber(value):
		t.fail("bounds", "out_of_bounds", "%s is not a number, so it cannot be held to %s", value, span)
	case outside(value, limits):
		t.fail("bounds", "out_of_bounds", "%s is outside %s", t.withUnit(value), span)
	default:
		t.pass("bounds", "%s is within %s", t.withUnit(value), span)
	}
}

func outside(number contracts.Value, limits contracts.Limits) bool {
	return !limits.Min.IsZero() && compare(number, limits.Min) < 0 || !limits.Max.IsZero() && compare(number, limits.Max) > 0
}

func (t *trial) checkInterval() {
	switch {
	case t.MinInterval == 0:
	case t.SinceLast != nil && *t.SinceLast < t.MinInterval:
		wait := (t.MinInterval - *t.SinceLast).Truncate(time.Millisecond) + time.Millisecond
		t.fail("interval", "too_soon", "commands on %s must be %v apart; wait %v, and use a new command_id", t.Target(), t.MinInterval, wait)
	default:
		t.pass("interval", "no other command in the last %v", t.MinInterval)
	}
}

func (t *trial) checkStep(limit, before contracts.Value) {
	from, fromOK := before.AsRat()
	to, toOK := t.Plan.Value.AsRat()
	most, _ := limit.AsRat()
	switch step := new(big.Rat); {
	case !fromOK || !toOK:
		t.fail("step", "step_too_large", "the step from %s to %s cannot be measured", before, t.Plan.Value)
	case step.Abs(step.Sub(to, from)).Cmp(most) > 0:
		t.fail("step", "step_too_large", "from %s to %s is more than the largest step, %s", before, t.withUnit(t.Plan.Value), limit)
	default:
		t.pass("step", "from %s to %s is within the largest step, %s", before, t.withUnit(t.Plan.Value), limit)
	}
}
