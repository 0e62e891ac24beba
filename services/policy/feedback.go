package policy

import (
	"cmp"
	"context"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

const firstRecheck, slowestRecheck = 10 * time.Millisecond, 200 * time.Millisecond

// releaseWithin is how long past its time an outcome waits for a pulse to end. After that, the late return is the driver's alarm.
const releaseWithin = time.Second

// feedback shows the outcome of an action, where the driver of its command does
// not watch that: a point on another device, a condition, or a valve's limit switches.
type feedback struct {
	// Point must take the written bool. With Expect, it only names the first signal.
	Point  string               `json:"point"`
	Settle contracts.Millis     `json:"settle_ms"`
	Expect []config.Expectation `json:"expect,omitzero"`
	// Action and Pulse go with Expect.
	Action string `json:"action,omitzero"`
	Pulse  bool   `json:"pulse,omitzero"`
}

// feedbackOf is nil where the driver's result says it all. It is called with p.mu held.
func (p *policy) feedbackOf(point string, plan contracts.Plan, asked contracts.Value) *feedback {
	names := p.rules.Names
	for _, action := range p.rules.ActionsOf(point, plan.Value, asked) {
		settle := contracts.Millis(action.Of.Settle)
		switch {
		case action.Expect == nil:
		case !action.Mirrored:
			return &feedback{Point: action.Expect[0].Signal, Settle: max(settle, plan.Settle), Expect: action.Expect, Action: action.Name, Pulse: action.For > 0}
		case names.Key(action.Expect[0].Signal) != names.Key(resolve.Device(point)+"/"+plan.Feedback):
			return &feedback{Point: action.Expect[0].Signal, Settle: cmp.Or(plan.Settle, settle)}
		}
	}
	return nil
}

// points are those that change as the equipment follows.
func (f *feedback) points() []string {
	if f.Expect == nil {
		return []string{f.Point}
	}
	return movedBy(f.Expect)
}

// movedBy leaves out fault inputs, which much equipment may share.
func movedBy(expected []config.Expectation) (points []string) {
	for _, e := range expected {
		if !e.IsFault {
			points = append(points, e.Points...)
		}
	}
	return points
}

// sighting is one look at a feedback. Unless that follows, it has a signal that does not.
type sighting struct {
	follows, tripped bool
	signal           string
	value            contracts.Value
	// fault says that there is no telling.
	fault *contracts.Error
}

// look reads the feedback now.
func (p *policy) look(ctx context.Context, f *feedback, written contracts.Value) sighting {
	expected := f.Expect
	if expected == nil {
		on, _ := contracts.Coerce(contracts.TypeBool, written)
		expected = []config.Expectation{{Signal: f.Point, Points: f.points(), On: on == contracts.Bool(true)}}
	}
	var inputs []string
	for _, e := range expected {
		inputs = append(inputs, e.Points...)
	}
	readings := p.readNow(ctx, inputs)
	seen := sighting{follows: true}
	for _, e := range expected {
		value, on, fault := signalOf(e, readings)
		if tripped := e.IsFault && on; fault == nil && on == e.On {
			continue
		} else if seen.follows || tripped {
			seen = sighting{tripped: tripped, signal: e.Signal, value: value, fault: fault}
		}
	}
	return seen
}

func signalOf(e config.Expectation, readings map[string]reading) (value contracts.Value, on bool, fault *contracts.Error) {
	for _, input := range e.Points {
		if fault := readings[input].Fault; fault != nil {
			return value, false, fault
		}
	}
	if config.IsCondition(e.Signal) {
		compiled, err := condition.Compile(e.Signal)
		if err == nil {
			on, err = compiled.Eval(contracts.Value{}, func(point string) contracts.Value { return readings[point].Value })
		}
		if err != nil {
			return value, false, contracts.AsError(err, contracts.CodeBadReading)
		}
		return contracts.Bool(on), on, nil
	}
	value = readings[e.Signal].Value
	if code, isNumber := value.AsFloat(); isNumber && e.IsFault {
		return value, code != 0, nil // a drive's fault register holds a code
	}
	coerced, err := contracts.Coerce(contracts.TypeBool, value)
	if err != nil {
		return value, false, contracts.Errorf(contracts.CodeBadReading, "it reads %.40s, which is neither on nor off", value)
	}
	return value, coerced == contracts.Bool(true), nil
}

// isHeldDown reports whether a pulse still stands, so that the next action would meet a pressed button.
func (p *policy) isHeldDown(ctx context.Context, target string, written contracts.Value) bool {
	return p.readNow(ctx, []string{target})[target].Value.Equal(written)
}

// awaitFeedback turns the driver's word on the output into the outcome of the equipment's action.
func (p *policy) awaitFeedback(c *command, g *permit, result contracts.Result) contracts.Result {
	if g.Feedback == nil || result.Status != contracts.StatusApplied && result.Status != contracts.StatusSent {
		return result
	}
	p.mu.Lock()
	target, value, timed := c.target(), c.Outcome.Value, c.Outcome.For.Duration()
	p.mu.Unlock()
	end := func(status contracts.Status, code, format string, args ...any) contracts.Result {
		result.Status, result.Error = status, contracts.Errorf(code, "%s was set to %s, but "+format, append([]any{target, value}, args...)...)
		return result
	}
	f, began, pulse := g.Feedback, time.Now(), time.Duration(0)
	if f.Pulse {
		pulse, timed = timed, 0
	}
	ctx, cancel := context.WithTimeout(p.grace, pulse+f.Settle.Duration()+evidenceTimeout)
	defer cancel()
	for pause := firstRecheck; ; pause = min(2*pause, slowestRecheck) {
		// A disagreement counts only from a read begun once the equipment has had its time.
		settled, pressed := time.Since(began) >= pulse+f.Settle.Duration(), time.Since(began) < pulse
		if f.Pulse && !pressed && time.Since(began) < pulse+releaseWithin {
			pressed = p.isHeldDown(ctx, target, value)
		}
		switch seen := p.look(ctx, f, value); {
		case p.isSuperseded(target, g):
			return end(contracts.StatusUnknown, codeOutcomeUnknown, "a later command came before its feedback %s had followed", f.Point)
		case pressed && ctx.Err() == nil:
		case seen.follows:
			result.Status, result.Error = contracts.StatusApplied, nil
			return result
		case seen.tripped && (settled || f.Action != config.Reset):
			return end(contracts.StatusMismatch, string(contracts.StatusMismatch), "the equipment has a fault: %s reads %s", seen.signal, seen.value)
		case seen.fault != nil && (settled || ctx.Err() != nil):
			return end(contracts.StatusUnknown, codeOutcomeUnknown, "its feedback %s cannot be read: %s. Look at the equipment before deciding what to do", seen.signal, seen.fault.Message)
		case settled:
			return end(contracts.StatusMismatch, string(contracts.StatusMismatch), "its feedback %s reads %s. The output followed, so look at the actuator and its wiring", seen.signal, seen.value)
		case timed > 0 && !g.Safe && time.Since(began) >= timed:
			return end(contracts.StatusUnknown, codeOutcomeUnknown, "its time was up before its feedback %s had followed", f.Point)
		}
		if time.Since(began) >= contracts.MovingAfter(f.Settle) {
			p.freeDevices(g)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (p *policy) isSuperseded(target string, g *permit) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A second stop wants the same as the first.
	latest := p.points.latestOn(p.rules.Names, target)
	return latest.ticket != "" && latest.ticket != g.Ticket && (!latest.isStop || !g.Safe)
}
