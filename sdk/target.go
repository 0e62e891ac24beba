package sdk

import (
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
	point  int
}

func (t target) spec() *contracts.Point { return &t.device.Points[t.point] }

func (t target) String() string { return t.device.Name + "/" + t.spec().Name }

// resultWithin allows for the write, the settling, and one more read.
func (t target) resultWithin() contracts.Millis {
	return 2*t.device.Timeout + t.spec().Settle + t.device.MinInterval
}

func (t target) round(value contracts.Value) (rounded contracts.Value, err error) {
	if rounder, ok := t.device.service.driver.(Rounder); ok {
		rounded, err = rounder.Round(t.device.Name, t.spec().Name, value)
	} else {
		rounded, err = contracts.Coerce(t.spec().DataType, value)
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
		// Only a Writer has writable points; see checkDevice.
		err = t.device.service.driver.(Writer).Write(ctx, t.device.Name, t.spec().Name, value)
	}
	if isNotWritten(err) {
		return withCause(ctx, err)
	}
	return err
}

// confirm reads the point and its feedback until they agree with want or the
// point has had its time to settle. unacknowledged is the write's error.
func (t target) confirm(ctx context.Context, want contracts.Value, unacknowledged error) contracts.Result {
	var watched []int
	if !t.spec().NoReadBack {
		watched = append(watched, t.point)
	}
	if t.spec().Feedback != "" {
		watched = append(watched, t.device.index[t.spec().Feedback])
	}
	if watched == nil && unacknowledged == nil {
		return contracts.Result{Status: contracts.StatusSent}
	} else if watched == nil {
		return unknown("%s may have been written, and cannot be read back: %v", t, unacknowledged)
	}

	settled := time.Now().Add(t.spec().Settle.Duration())
	ctx, cancel := context.WithTimeout(ctx, t.resultWithin().Duration())
	defer cancel()
	var seen readBack
	for pause := firstRecheck; ; pause = min(2*pause, slowestRecheck) {
		entries, err := t.device.read(ctx, watched, new(contracts.Millis))
		if err != nil {
			seen.faults = append(seen.faults, err.Error())
			break
		}
		seen = t.compare(want, watched, entries)
		// A disagreement counts only from a read begun once the point has settled.
		if seen.agrees() || !entries[0].at.Before(settled) || seen.faults != nil && !time.Now().Before(settled) {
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
}

func (r readBack) agrees() bool { return r.differences == nil && r.faults == nil }

func (t target) compare(want contracts.Value, watched []int, entries []entry) (seen readBack) {
	seen.value = entries[0].Value
	for n, i := range watched {
		p, got, name := &t.device.Points[i], entries[n].Value, "the point itself"
		agrees := got.Equal(want)
		if i != t.point {
			name, agrees = "its feedback "+p.Name, agrees || follows(got, want, p.Deadband)
		}
		if fault := entries[n].Fault; fault != nil {
			seen.faults = append(seen.faults, fmt.Sprintf("%s cannot be read (%s)", name, fault.Message))
		} else if !agrees {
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
		result.Error = contracts.Errorf(string(contracts.StatusMismatch), "the device acknowledged %s for %s, but %s. Find out why before writing again", want, t, found)
	default:
		result = unknown("the device acknowledged %s for %s, but %s. Read the point before deciding what to do", want, t, found)
	}
	result.ReadBack = seen.value
	return result
}
