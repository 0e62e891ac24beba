package rules

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

// Facts are all that a decision rests on.
type Facts struct {
	Request   contracts.Request
	Principal contracts.Principal
	Plan      contracts.Plan
	// AllowWrites is false if the policy was started read-only.
	AllowWrites bool
	// Holds are those that cover the target.
	Holds []contracts.Hold
	// Distrust says why only safe writes are permitted, if that is so.
	Distrust string
	// Unbound says why the limits on the device cannot be relied on, if that is so.
	Unbound *contracts.Error
	// Moving says that the target's equipment has not yet followed an earlier command.
	Moving bool
	// OnFor is the time since the first of the timed writes that may have kept the point on until now.
	OnFor *time.Duration
	// SinceLast is the time since the target's last permitted command, if there was one.
	SinceLast *time.Duration
	// Evidence holds readings by device/point.
	Evidence            map[string]Evidence
	Labels              Labels
	Confirmed, Approved bool
	RunFacts
}

// Target is device/point, by the plan's name for the point, or device/action.
func (f *Facts) Target() string {
	if f.isWrite() {
		return f.Request.Device + "/" + cmp.Or(f.Plan.Point, f.Request.Point)
	}
	return f.Request.Device + "/" + cmp.Or(f.Procedure, f.Request.Action)
}

func (f *Facts) isWrite() bool { return f.Request.Action == contracts.ActionWrite }

// Verdict is what the rules say of some facts.
type Verdict struct {
	Checks   []contracts.Check
	Warnings []string
	// Refusal is nil if every check passed. It has the code of the first that failed.
	Refusal *contracts.Error
	// Needs is the confirmation or approval that must come first.
	Needs string
	// Safe marks a stop: a write of the point's SafeValue, or the press of a stop button.
	Safe      bool
	SafeValue contracts.Value
	// Urgent marks a stop that rests on no reading, and so waits for no lock.
	Urgent bool
	// Inputs are the points that the decision rests on, and Advisory those that only warnings read.
	Inputs, Advisory []string
	// Compared are the points whose labels the conditions need.
	Compared []string
	// For is when the write returns, if it does. Chained says that it extends earlier timed writes.
	For     contracts.Millis
	Chained bool
	// Window is how long the evidence stays young enough to act on.
	Window time.Duration
	// Paced says that a later command may have to wait for this one's min_interval.
	Paced bool

	// rules are all that match, and binding those whose limits apply: for a stop, only its guards.
	rules, binding Matching
}

// trial is a verdict in the making.
type trial struct {
	Verdict
	*Facts
	// limits are those of anything but a stop.
	limits        contracts.Limits
	stopIsGuarded bool
	equipmentWrite
	// differs says that the driver defines the point otherwise than the policy does.
	differs bool
}

// Screen makes the checks that need no evidence. A command that fails them
// need not lock or read a device.
func (s *Set) Screen(f *Facts) Verdict { return s.screen(f).Verdict }

// Judge makes every check.
func (s *Set) Judge(f *Facts) Verdict {
	t := s.screen(f)
	t.checkChain()
	if t.needsBefore() {
		t.checkBefore()
	}
	if !f.Ahead {
		t.checkInterlocks()
		t.warn()
	}
	return t.Verdict
}

func (s *Set) screen(f *Facts) *trial {
	t := s.newTrial(f)
	t.checkReadOnly()
	t.checkRole()
	t.checkHolds()
	t.checkReason()
	t.checkRun()
	if _, agreed := t.rules.safeValue(); !agreed && f.isWrite() {
		t.fail("safe_value", contracts.CodeConflictingRules, "two rules give %s different safe values; someone must correct the plant's configuration", f.Target())
	}
	t.checkDuration()
	switch {
	case !t.Safe:
		t.checkDefinition()
		t.checkOnlyName()
		t.checkBounds(t.limits)
		if f.Moving {
			t.fail("moving", contracts.CodeBusy, "%s is still following an earlier command, and takes only a stop until that has its outcome", f.Target())
		}
	case t.differs && f.Principal.Kind != contracts.KindPerson && s.guardsAnyOf(f.Request.Device):
		t.checkDefinition() // under another name or address it may be a guarded motor's
	case f.Principal.Kind != contracts.KindPerson && slices.ContainsFunc(f.Plan.Aliases, s.GuardsStop):
		t.checkOnlyName()
	case t.binding == nil:
		t.pass("safe_value", "%s is the safe value, which no limit, interlock or approval holds back", t.withUnit(f.Plan.Value))
	}
	binding := t.binding.Limits()
	t.checkInterval(binding.MinInterval.Duration())
	switch {
	case f.Plan.Confirm && !f.Confirmed && (!t.Safe || f.Request.TwoStep):
		t.Needs = contracts.NeedsConfirmation
	case (binding.Approval || f.StepsNeedApproval) && !f.Approved:
		t.Needs = contracts.NeedsApproval
	}
	return t
}

// newTrial finds out whether the command is a stop, and which rules and readings bear on it.
func (s *Set) newTrial(f *Facts) *trial {
	t := &trial{Facts: f, differs: f.isWrite() && Differ(s.Plant.Definition(f.Request.Device, f.Plan.Point), f.Plan.Definition)}
	target, understood := f.Target(), true
	if t.differs {
		target, understood = s.meantBy(f)
	}
	t.Checks, t.Warnings, t.Window = []contracts.Check{}, append([]string{}, f.Plan.Warnings...), contracts.PermitWindow
	t.rules = s.For(target, f.Plan.Raw)
	t.binding, t.limits = t.rules, t.rules.Limits()
	guards := s.guards(target)
	t.stopIsGuarded, t.Paced = guards != nil, t.limits.MinInterval > 0 || guards.Limits().MinInterval > 0
	if f.isWrite() {
		t.SafeValue = t.limits.SafeValue
		t.Safe = understood && (t.isSafeValue(f.Plan.Value) || sameValue(t.SafeValue, f.Request.Value))
	}
	s.recognise(t, target, understood)
	if t.Safe {
		if t.rules, t.binding = s.forStop(target), guards; f.Principal.Kind == contracts.KindPerson {
			t.binding = nil
		}
	}
	t.Inputs, _ = t.binding.inputs()
	_, t.Advisory = t.rules.inputs()
	t.Compared = t.compared()
	if t.Urgent = t.Safe && t.Inputs == nil; t.needsBefore() {
		t.Inputs = append(t.Inputs, target)
	}
	return t
}

// isSafeValue allows for a point that can hold only the nearest step to its safe value.
func (t *trial) isSafeValue(v contracts.Value) bool {
	return sameValue(t.SafeValue, v) || !t.SafeValue.IsZero() && !t.differs && t.Plan.SafeValue.Equal(v)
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

func (t *trial) checkReadOnly() {
	switch {
	case t.Principal.Shadow && t.Request.DryRun:
		t.pass("posture", "in shadow mode nothing is sent, and a command is judged as if writes were allowed")
	case t.Principal.Shadow:
		t.fail("posture", contracts.CodeWritesDisabled, "%s is in shadow mode", t.Request.Principal)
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
	rules := t.rules
	if t.bypasses != "" {
		rules = t.naming
	}
	roles, who := rules.roles(t.Plan.Raw), t.Request.Principal
	granting := slices.IndexFunc(rules, func(r *Rule) bool { return r.grants(t.Plan.Raw) && t.Principal.HasRole(r.Roles...) })
	switch raw := t.Plan.Raw; {
	case t.Granted != "" && who != contracts.Anonymous:
		t.pass("role", "%s", t.Granted)
	case granting >= 0:
		t.pass("role", "the rule %s allows %s to do this", rules[granting].Name, who)
	case len(roles) == 0 && t.bypasses != "":
		t.fail("role", "no_rule", "%s is none of the actions of %s, so this write needs a rule of its own, which names %s", t.Plan.Value, t.bypasses, t.Target())
	case len(roles) == 0 && raw != nil:
		t.fail("role", "no_rule", "no rule allows a raw write to %d to %d (function code %d) on %s", raw.From, raw.To, raw.FunctionCode, t.Request.Device)
	case len(roles) == 0:
		t.fail("role", "no_rule", "no rule allows commands on %s; someone must add one to the plant's configuration", t.Target())
	case who == contracts.Anonymous:
		t.fail("role", contracts.CodeUnauthenticated, "a caller without a token cannot act; this needs an agent with the role %s", strings.Join(roles, " or "))
	default:
		t.fail("role", contracts.CodeForbidden, "%s needs the role %s, which %s does not have", t.Target(), strings.Join(roles, " or "), who)
	}
}

func (t *trial) checkHolds() {
	if t.Safe && t.Principal.Kind == contracts.KindPerson {
		return
	}
	for _, hold := range t.Holds {
		t.fail("hold", "held", "%s has placed a hold on %s, which only a person can release. Their reason: %q%s",
			hold.By, contracts.Spell(hold.Target), hold.Reason, strings.TrimSuffix(". "+hold.Widened, ". "))
	}
}

// checkReason spares a dry run, and the two-step write, whose second step is its own record of intent.
func (t *trial) checkReason() {
	if strings.TrimSpace(t.Request.Reason) == "" && !t.Request.DryRun && !t.Plan.Clerical && !t.Plan.Confirm {
		t.fail("reason", "missing_reason", "a command needs a reason, for the audit log")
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

func (t *trial) checkInterval(least time.Duration) {
	switch {
	case least == 0:
	case t.SinceLast != nil && *t.SinceLast < least:
		wait := (least - *t.SinceLast).Truncate(time.Millisecond) + time.Millisecond
		t.fail("interval", "too_soon", "commands on %s must be %v apart; wait %v, and use a new command_id", t.Target(), least, wait)
	default:
		t.pass("interval", "no other command in the last %v", least)
	}
}

// onlyRoundingExceeds reports whether a step is too large only because both of its ends lie
// on the point's raw steps: from stands for any value within half a raw step of it.
func (t *trial) onlyRoundingExceeds(from, step, most *big.Rat) bool {
	resolution, isScaled := t.Plan.Resolution.AsRat()
	number, _ := contracts.Coerce(contracts.TypeNumber, t.Request.Value)
	asked, isNumber := number.AsRat()
	if !isScaled || !isNumber {
		return false
	}
	excess := func(step *big.Rat) *big.Rat { return new(big.Rat).Quo(new(big.Rat).Sub(step, most), resolution) }
	return resolution.Sign() > 0 && excess(step).Cmp(big.NewRat(1, 1)) < 0 && excess(new(big.Rat).Abs(new(big.Rat).Sub(asked, from))).Cmp(big.NewRat(1, 2)) < 0
}

func (t *trial) checkStep(limit, before contracts.Value) {
	from, fromOK := before.AsRat()
	to, toOK := t.Plan.Value.AsRat()
	most, _ := limit.AsRat()
	switch step := new(big.Rat); {
	case !fromOK || !toOK:
		t.fail("step", "step_too_large", "the step from %s to %s cannot be measured", before, t.Plan.Value)
	case step.Abs(step.Sub(to, from)).Cmp(most) > 0 && !t.onlyRoundingExceeds(from, step, most):
		t.fail("step", "step_too_large", "from %s to %s is more than the largest step, %s", before, t.withUnit(t.Plan.Value), limit)
	default:
		t.pass("step", "from %s to %s is within the largest step, %s", before, t.withUnit(t.Plan.Value), limit)
	}
}
