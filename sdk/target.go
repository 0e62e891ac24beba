package sdk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

const (
	firstRecheck   = 5 * time.Millisecond
	slowestRecheck = 100 * time.Millisecond
)

// target is a writable point.
type target struct {
	device *device
	point  *point
	// watched are those of the point and its feedback that show a write.
	watched  []*point
	feedback string
	settle   contracts.Millis
}

// place tells targets apart.
type place struct {
	device *device
	point  string
}

func (d *device) target(ctx context.Context, name string, motor contracts.Prepare) (target, error) {
	p, err := d.point(ctx, name)
	if err != nil {
		return target{}, err
	}
	if !p.Writable {
		return target{}, contracts.Errorf(contracts.CodeNotWritable, "%s/%s is read-only%s", d.Name, p.Name, strings.TrimSuffix(": "+p.WhyReadOnly, ": "))
	}
	t := target{device: d, point: p, settle: cmp.Or(p.Settle, motor.Settle, defaultSettle)}
	if !p.NoReadBack {
		t.watched = append(t.watched, p)
	}
	if name := cmp.Or(p.Feedback, motor.Feedback); name != "" {
		feedback, err := d.point(ctx, name)
		if err != nil {
			return target{}, fmt.Errorf("the feedback of %s: %w", t, err)
		}
		t.watched, t.feedback = append(t.watched, feedback), feedback.Name
	}
	return t, nil
}

// place is zero for the zero target.
func (t target) place() place {
	if t.point == nil {
		return place{}
	}
	return place{t.device, t.point.key}
}

func (t target) String() string { return t.device.Name + "/" + t.point.Name }

// resultWithin allows for the write, the settling, and one more read.
func (t target) resultWithin() contracts.Millis {
	var pace time.Duration
	for _, p := range t.watched {
		pace = max(pace, p.lane.pace)
	}
	return 2*t.device.Timeout + t.settle + contracts.Millis(pace)
}

func (t target) round(value contracts.Value) (rounded contracts.Value, err error) {
	if rounder, ok := t.device.service.driver.(Rounder); ok {
		rounded, err = rounder.Round(t.device.Name, t.point.Name, value)
	} else {
		rounded, err = contracts.Coerce(t.point.DataType, value)
	}
	if err == nil && rounded.IsZero() {
		err = errors.New("a value is required")
	}
	if err != nil {
		return contracts.Value{}, contracts.AsError(fmt.Errorf("%s: %w", t, err), contracts.CodeInvalidValue)
	}
	return rounded, nil
}

// send calls the driver's Write once, when it is this write's turn and ready has agreed.
func (t target) send(ctx context.Context, value contracts.Value, ready func() error) error {
	endTurn, err := t.device.takeTurn(ctx, t.point)
	if err == nil {
		defer endTurn()
		err = ready()
	}
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		err = NotWritten(err)
	} else {
		// Only a Writer has writable points; see checkPoint.
		err = t.device.service.driver.(Writer).Write(ctx, t.device.Name, t.point.Name, value)
	}
	if isNotWritten(err) {
		return withCause(ctx, err)
	}
	return err
}

// confirm reads the point and its feedback until they agree with want or the
// point has had its time to settle. unacknowledged is the write's error.
func (t target) confirm(ctx context.Context, want contracts.Value, unacknowledged error) contracts.Result {
	if t.watched == nil && unacknowledged == nil {
		return contracts.Result{Status: contracts.StatusSent}
	} else if t.watched == nil {
		return unknown("%s may have been written, and cannot be read back: %v", t, unacknowledged)
	}

	settled := time.Now().Add(t.settle.Duration())
	ctx, cancel := context.WithTimeout(ctx, t.resultWithin().Duration())
	defer cancel()
	var seen readBack
	for pause := firstRecheck; ; pause = min(2*pause, slowestRecheck) {
		samples, err := t.device.read(ctx, t.watched, contracts.ReadQuery{MaxAge: new(contracts.Millis)})
		if err != nil {
			seen.faults = append(seen.faults, err.Error())
			break
		}
		seen = t.compare(want, samples)
		// A disagreement counts only from a read begun once the point has settled.
		if seen.agrees() || !samples[0].Time.Before(settled) || seen.faults != nil && !time.Now().Before(settled) {
			break
		}
		select {
		case <-time.After(min(pause, time.Until(settled))):
		case <-ctx.Done():
		}
	}
	return t.judge(seen, want, unacknowledged)
}

// readBack is what one read says of a write.
type readBack struct {
	value               contracts.Value
	differences, faults []string
	advice              string
}

func (r readBack) agrees() bool { return r.differences == nil && r.faults == nil }

func (t target) compare(want contracts.Value, samples []Sample) (seen readBack) {
	seen.value = samples[0].Value
	for i, p := range t.watched {
		got, name := samples[i].Value, "the point itself"
		agrees := got.Equal(want)
		if p != t.point {
			name, agrees = "its feedback "+p.Name, agrees || follows(got, want, p.Deadband)
		}
		if fault := samples[i].Fault; fault != nil {
			seen.faults = append(seen.faults, fmt.Sprintf("%s cannot be read (%s)", name, fault.Message))
		} else if !agrees {
			// With both halves in view, say which to look at.
			if len(t.watched) == 2 && p == t.point {
				seen.advice = "The output stage did not follow. "
			} else if len(t.watched) == 2 && seen.agrees() {
				seen.advice = "The output followed, so look at the actuator and its wiring. "
			}
			seen.differences = append(seen.differences, fmt.Sprintf("%s reads %s", name, got))
		}
	}
	return seen
}

// follows allows a feedback its deadband, and 1 for true.
func follows(feedback, want contracts.Value, deadband float64) bool {
	a, aErr := contracts.Coerce(contracts.TypeBool, feedback)
	b, bErr := contracts.Coerce(contracts.TypeBool, want)
	return aErr == nil && bErr == nil && a == b || within(feedback, want, deadband)
}

func (t target) judge(seen readBack, want contracts.Value, unacknowledged error) (result contracts.Result) {
	found := strings.Join(append(seen.differences, seen.faults...), ", and ")
	switch {
	case seen.agrees():
		result.Status = contracts.StatusApplied
	case unacknowledged != nil:
		result = unknown("%s may have been written: the write was not acknowledged (%v), and %s. It was not sent again; read the point before deciding what to do", t, unacknowledged, found)
	case seen.differences != nil:
		result.Status = contracts.StatusMismatch
		result.Error = contracts.Errorf(string(contracts.StatusMismatch), "the device acknowledged %s for %s, but %s. %sFind out why before writing again", want, t, found, seen.advice)
	default:
		result = unknown("the device acknowledged %s for %s, but %s. Read the point before deciding what to do", want, t, found)
	}
	result.ReadBack = seen.value
	return result
}
