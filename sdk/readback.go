package sdk

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	firstRecheck   = 5 * time.Millisecond
	slowestRecheck = 100 * time.Millisecond
	// longestPress is the longest timed write that is taken for the press of a button.
	longestPress = 5 * time.Second
)

// sentWrite is a write that may have reached the device.
type sentWrite struct {
	want contracts.Value
	// at is when the driver's Write returned, and unacknowledged is its error.
	at             time.Time
	unacknowledged error

	// released is what a PLC would leave in the point if it cleared the write
	// itself. With isButton, that is as likely as a device that has ignored it.
	released contracts.Value
	isButton bool
	// feedbackBefore is set if it was known.
	feedbackBefore contracts.Value
	// isOver, if set, reports whether the return of a timed write has begun.
	isOver func() bool
	// moving, if set, is called once the point has taken the value and its feedback is slow to follow.
	moving func()
}

// expect notes what is known before a write. own is nil unless that is timed.
func (t *ticket) expect(own *timedWrite, span time.Duration) sentWrite {
	w := sentWrite{want: t.value}
	if t.feedback != "" {
		w.feedbackBefore = t.device.current(t.watched[len(t.watched)-1])
	}
	if t.point.Unit != "" {
		return w // a setpoint
	}
	if own != nil {
		w.released = own.Value
	} else if on, _ := contracts.Coerce(contracts.TypeBool, t.value); on == contracts.Bool(true) {
		w.released, _ = contracts.Coerce(t.point.DataType, contracts.Int(0))
	}
	w.isButton = own != nil && span <= longestPress || t.point.DataType == contracts.TypeBool && !t.mustStay
	return w
}

// outcome is a write's result, and whether the point itself took the value: a
// read showed it or, where no read can, the device acknowledged it.
type outcome struct {
	contracts.Result
	landed bool
}

// confirm reads the point and its feedback until they show the write, or it has had its time to settle.
func (t target) confirm(ctx context.Context, w sentWrite) outcome {
	e := evidence{target: t, sentWrite: w}
	if len(t.watched) == 0 && w.unacknowledged == nil {
		return outcome{contracts.Result{Status: contracts.StatusSent}, true}
	} else if len(t.watched) == 0 {
		return outcome{Result: unknown("%s may have been written, and cannot be read back: %v", t, w.unacknowledged)}
	}
	if !w.feedbackBefore.IsZero() {
		e.feedbackDiffered = !t.follows(w.feedbackBefore, w.want)
	}

	settled := w.at.Add(t.settle.Duration())
	ctx, cancel := context.WithTimeout(ctx, t.resultWithin().Duration())
	defer cancel()
	for pause := firstRecheck; ; pause = min(2*pause, slowestRecheck) {
		samples, err := t.readSinceWrite(ctx)
		if e.cutShort = err; err != nil {
			break
		}
		e.add(t.compare(w.want, samples))
		// A disagreement counts only from a read begun once the point has settled.
		// A feedback may still follow a pulse that is over.
		if e.proves() || e.over && t.feedback == "" || !samples[0].Time.Before(settled) || e.last.hasFault() && !time.Now().Before(settled) {
			break
		}
		if w.moving != nil && t.feedback != "" && e.landed() && time.Since(w.at) >= contracts.MovingAfter(t.settle) {
			w.moving()
			w.moving = nil
		}
		wait.Sleep(ctx, min(pause, time.Until(settled)))
	}
	return outcome{e.judge(), e.landed()}
}

// sight is what one read shows of one point. It is zero for a point that is not watched.
type sight struct {
	Sample
	name    string
	matches bool
}

func (s sight) agrees() bool  { return s.matches }
func (s sight) differs() bool { return s.name != "" && s.Fault == nil && !s.matches }

// readBack is what one read says of a write.
type readBack struct{ point, feedback sight }

func (r readBack) hasFault() bool { return r.point.Fault != nil || r.feedback.Fault != nil }

func (t target) compare(want contracts.Value, samples []Sample) (seen readBack) {
	for i, sample := range samples {
		if good := sample.Fault == nil; t.feedback != "" && i == len(samples)-1 {
			seen.feedback = sight{sample, "its feedback " + t.feedback, good && t.follows(sample.Value, want)}
		} else {
			seen.point = sight{sample, "the point itself", good && sample.Value.Equal(want)}
		}
	}
	return seen
}

// follows allows the feedback its deadband, and 1 for true.
func (t target) follows(feedback, want contracts.Value) bool {
	a, aErr := contracts.Coerce(contracts.TypeBool, feedback)
	b, bErr := contracts.Coerce(contracts.TypeBool, want)
	return feedback.Equal(want) || aErr == nil && bErr == nil && a == b || within(feedback, want, t.watched[len(t.watched)-1].Deadband)
}

// evidence is what the reads after a write add up to.
type evidence struct {
	target
	sentWrite

	last readBack
	// shown says that the point has read as the value, and feedbackDiffered that the feedback has not.
	shown, feedbackDiffered bool
	// over says that the last read may have seen the return of the timed write.
	over     bool
	cutShort error
}

func (e *evidence) add(seen readBack) {
	e.last, e.over = seen, e.isOver != nil && e.isOver()
	e.shown, e.feedbackDiffered = e.shown || seen.point.agrees(), e.feedbackDiffered || seen.feedback.differs()
}

func (e *evidence) landed() bool { return e.shown || e.point.NoReadBack && e.unacknowledged == nil }

// isReleased reports whether the point reads as it would if the write had come and gone.
func (e *evidence) isReleased() bool {
	return e.last.point.differs() && (e.over || !e.released.IsZero() && e.last.point.Value.Equal(e.released))
}

func (e *evidence) proves() bool {
	point, feedback := e.last.point, e.last.feedback
	switch {
	case e.feedback == "":
		return point.agrees()
	case !feedback.agrees():
		return false
	case point.name == "" || point.agrees():
		return true
	}
	// A feedback that is known to have agreed all along proves nothing.
	return e.isReleased() && (e.shown || e.feedbackDiffered || e.isButton && e.feedbackBefore.IsZero() && e.unacknowledged == nil)
}

func (e *evidence) judge() (result contracts.Result) {
	point, feedback := e.last.point, e.last.feedback
	excused := e.isReleased() && (e.shown || e.isButton || e.over)
	switch found := e.describe(); {
	case e.proves():
		result.Status = contracts.StatusApplied
	case e.unacknowledged != nil:
		result = unknown("%s may have been written: the write was not acknowledged (%v), and %s. It was not sent again; read the point before deciding what to do", e.target, e.unacknowledged, found)
	case e.cutShort == nil && (point.differs() && !excused || feedback.differs() && !e.over):
		result.Status = contracts.StatusMismatch
		result.Error = contracts.Errorf(string(contracts.StatusMismatch), "%s, but %s. %sFind out why before writing again", e.handedOver(), found, e.advice(excused))
	case e.cutShort != nil || e.last.hasFault():
		result = unknown("%s, but %s. Read the point before deciding what to do", e.handedOver(), found)
	default:
		result.Status = contracts.StatusSent
		result.Error = contracts.Errorf(string(contracts.StatusSent), "%s, and %s. Read the machine's state before asking again", e.handedOver(), e.doubt())
	}
	switch applied := result.Status == contracts.StatusApplied; {
	case applied && e.shown:
		result.ReadBack = e.want
	case applied || point.name == "":
		result.ReadBack = feedback.Value
	default:
		result.ReadBack = point.Value
	}
	return result
}

// handedOver claims no word of a device that only ever speaks by itself, as through a broker.
func (e *evidence) handedOver() string {
	if e.point.PushOnly {
		return fmt.Sprintf("%s was sent to %s", e.want, e.target)
	}
	return fmt.Sprintf("the device acknowledged %s for %s", e.want, e.target)
}

// describe lists what keeps the last read from agreeing.
func (e *evidence) describe() string {
	var found []string
	for _, s := range []sight{e.last.point, e.last.feedback} {
		if s.Fault != nil {
			found = append(found, fmt.Sprintf("%s cannot be read (%s)", s.name, s.Fault.Message))
		} else if s.differs() {
			found = append(found, fmt.Sprintf("%s reads %s", s.name, s.Value))
		}
	}
	if e.cutShort != nil {
		found = append(found, e.cutShort.Error())
	}
	return strings.Join(found, ", and ")
}

// advice says which half to look at, where both are in view.
func (e *evidence) advice(pointIsExcused bool) string {
	switch {
	case len(e.watched) < 2:
	case e.last.point.differs() && !pointIsExcused:
		return "The output stage did not follow. "
	case e.last.point.differs() && !e.shown:
		return "Unless the device clears the point itself, its output stage did not follow. "
	case e.shown:
		return "The output followed, so look at the actuator and its wiring. "
	}
	if e.isReleased() && !pointIsExcused {
		return fmt.Sprintf("If the PLC clears %s itself, write it with a `for` of %v or less. ", e.target, longestPress)
	}
	return ""
}

// doubt says why no read could tell whether an acknowledged write took effect.
func (e *evidence) doubt() string {
	switch {
	case e.over && e.shown:
		return "the point showed it, but the time was up before " + e.last.feedback.name + " was seen to follow"
	case e.over:
		return "no read showed it before the time was up: the pulse may be shorter than a read, or the PLC may clear the point itself"
	}
	return fmt.Sprintf("it reads %s again: a button that the PLC clears itself looks the same as a write that was ignored", e.last.point.Value)
}
