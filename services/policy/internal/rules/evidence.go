package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
)

const defaultMaxAge = 2 * time.Second

// Evidence is a reading as it stands at the moment of the decision.
type Evidence struct {
	Value contracts.Value
	// Fault is set when there is no value.
	Fault *contracts.Error
	// Unsettled marks a value that may still change, during a command or after one of uncertain outcome.
	Unsettled bool
	Age       time.Duration
	// MinInterval is the device's. A fresh read can be kept waiting that long.
	MinInterval time.Duration
	// Waited is how much of Age the devices took to answer, by their drivers' word. A slow bus adds nothing to it.
	Waited time.Duration
}

// needsBefore reports whether the decision needs the target's current value.
func (t *trial) needsBefore() bool {
	return t.isWrite() && !t.Safe && (!t.Plan.NoReadBack && !t.InFrame || !t.limits.MaxStep.IsZero())
}

func (e Evidence) limit(maxAge time.Duration) time.Duration {
	return cmp.Or(maxAge, max(defaultMaxAge+e.Waited, 2*e.MinInterval))
}

// Suffices reports whether e is young enough for every warning on a point, with time to spare.
func (v Verdict) Suffices(point string, e Evidence) bool {
	for _, r := range v.rules {
		for _, warning := range r.Warnings {
			if slices.Contains(warning.compiled.Inputs(), point) && e.Age > e.limit(warning.MaxAge)*3/4 {
				return false
			}
		}
	}
	return true
}

// Usable returns how much longer a point's evidence can be relied on.
func (e Evidence) Usable(point string, maxAge time.Duration) (left time.Duration, err error) {
	maxAge = e.limit(maxAge)
	switch {
	case e.Fault != nil:
		return 0, fmt.Errorf("%s cannot be read: %s", point, e.Fault.Message)
	case e.Value.IsZero():
		return 0, fmt.Errorf("there is no reading of %s", point)
	case e.Unsettled:
		return 0, fmt.Errorf("%s has not settled: its equipment is still moving, or the outcome of its last command was uncertain", point)
	case e.Age >= maxAge:
		return 0, fmt.Errorf("the reading of %s is %v old, and the limit is %v", point, e.Age.Round(time.Millisecond), maxAge)
	}
	return maxAge - e.Age, nil
}

// evaluate returns a condition's truth, and how much longer its evidence lasts.
func (t *trial) evaluate(compiled *condition.Expr, maxAge time.Duration) (holds bool, left time.Duration, err error) {
	left = contracts.PermitWindow
	var problems []string
	for _, input := range compiled.Inputs() {
		lasts, err := t.Evidence[input].Usable(input, maxAge)
		if err != nil {
			problems = append(problems, err.Error())
		}
		left = min(left, lasts)
	}
	if problems != nil {
		return false, 0, errors.New(strings.Join(problems, "; "))
	}
	if err := t.Labels.Check(compiled, t.Target()); err != nil {
		return false, 0, err
	}
	holds, err = compiled.Eval(t.Plan.Value, func(point string) contracts.Value { return t.Evidence[point].Value })
	return holds, left, err
}

func (t *trial) checkInterlocks() {
	for _, r := range t.binding {
		for _, interlock := range r.Interlocks {
			if why, left := t.whyUnmet(interlock); why != nil {
				t.fail("interlock", why.Code, "%s", why.Message)
			} else {
				t.pass("interlock", "%s holds", interlock.Require)
				t.Window = min(t.Window, left)
			}
		}
	}
}

// whyUnmet is nil for an interlock that holds, and left is then how much longer its evidence lasts.
func (t *trial) whyUnmet(interlock *Interlock) (why *contracts.Error, left time.Duration) {
	holds, left, err := t.evaluate(interlock.compiled, interlock.MaxAge)
	if err != nil {
		cause := contracts.AsError(err, "interlock")
		why = contracts.Errorf(cause.Code, "the interlock %s cannot be checked: %s", interlock.Require, cause.Message)
	} else if !holds {
		why = contracts.Errorf("interlock", "%s (%s is false%s)", cmp.Or(interlock.Message, "An interlock is not met."), interlock.Require, t.inputsOf(interlock.compiled))
	}
	return why, left
}

// inputsOf spares the requester a read, where the condition does not say it all.
func (t *trial) inputsOf(compiled *condition.Expr) (text string) {
	for _, input := range compiled.Inputs() {
		if _, isBool := t.Evidence[input].Value.AsBool(); !isBool || len(compiled.Inputs()) > 1 {
			text += fmt.Sprintf("; %s is %s", input, t.Evidence[input].Value)
		}
	}
	return text
}

func (t *trial) checkBefore() {
	before, maxStep := t.Evidence[t.Target()], t.limits.MaxStep
	if before.Value.IsZero() {
		fault := cmp.Or(before.Fault, contracts.Errorf(contracts.CodeBadReading, "there is no reading"))
		t.fail("current_value", fault.Code, "the current value of %s is not known: %s", t.Target(), fault.Message)
		return
	}
	if maxStep.IsZero() {
		return
	}
	for _, r := range t.binding {
		if r.MaxStep.IsZero() {
			continue
		}
		left, err := before.Usable(t.Target(), r.MaxAge)
		if err != nil {
			t.fail("step", contracts.CodeBadReading, "the step cannot be measured: %v", err)
			return
		}
		t.Window = min(t.Window, left)
	}
	t.checkStep(maxStep, before.Value)
}

func (t *trial) warn() {
	for _, r := range t.rules {
		for _, warning := range r.Warnings {
			message := cmp.Or(warning.Message, warning.When)
			if holds, _, err := t.evaluate(warning.compiled, warning.MaxAge); err != nil {
				t.Warnings = append(t.Warnings, fmt.Sprintf("The warning %q could not be checked: %v", message, err))
			} else if holds {
				t.Warnings = append(t.Warnings, message)
			}
		}
	}
}
