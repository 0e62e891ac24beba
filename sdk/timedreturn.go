package sdk

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	firstReturnRetry   = 100 * time.Millisecond
	slowestReturnRetry = 2 * time.Second
	// lateAfter is how long past its time a return may take to reach the device.
	lateAfter = 2 * time.Second
	// stallAfter is how far behind a timer must be to show that the process was not running.
	stallAfter = 500 * time.Millisecond

	causeTimer    = "timer"
	causeShutdown = "shutdown"
	causeRestart  = "restart"
	causeReload   = "reload"
	causeByHand   = "by_hand"
)

var errNotOwedNow = errors.New("a later write to the point came first")

// arm returns the point at due, or sooner if the service stops or a reload changes it.
// stalled says that the process was kept from running during the write, which ended at sent.
func (tws *timedWrites) arm(tw *timedWrite, sent, due time.Time, stalled bool) {
	tws.change(tw, func() { tw.Due = due })
	tws.launch(tw, func(ctx context.Context) {
		cause, overdue := causeTimer, sent.Sub(due)
		select {
		case <-time.After(time.Until(due)):
		case <-tw.hurried.Done():
			if cause = causeShutdown; errors.Is(context.Cause(tw.hurried), errRedefined) {
				cause = causeReload
			}
		case <-ctx.Done():
			return
		}
		// A write that ended past its time says nothing of the process: it may have timed out.
		if time.Since(due) > max(overdue, 0)+stallAfter || stalled && overdue > 0 {
			tws.noteLate(tw)
		}
		tws.fulfil(ctx, tw, cause)
	})
}

// watchForStall returns a function that ends the watch, and reports whether the
// process was kept from running meanwhile.
func watchForStall() (end func() (stalled bool)) {
	done, result := make(chan struct{}), make(chan bool)
	go func(last time.Time) {
		for stalled := false; ; last = time.Now() {
			select {
			case <-time.After(stallAfter / 5):
				stalled = stalled || time.Since(last) > stallAfter
			case <-done:
				result <- stalled || time.Since(last) > stallAfter
				return
			}
		}
	}(time.Now())
	return func() bool {
		close(done)
		return <-result
	}
}

func (tws *timedWrites) launch(tw *timedWrite, run func(context.Context)) {
	tws.change(tw, func() {
		ctx, cancel := context.WithCancel(tws.service.grace)
		tw.cancel = cancel
		tws.work.Go(func() {
			defer cancel()
			run(ctx)
		})
	})
}

// fulfil puts the point back, waits for its feedback, and has the return journaled.
func (tws *timedWrites) fulfil(ctx context.Context, tw *timedWrite, cause string) {
	tws.change(tw, func() { tw.Cause = cause })
	result, sent := contracts.Result{Status: contracts.StatusApplied}, time.Now()
	for !tw.Returned { // only this goroutine sets it
		var back bool
		if sent, back = tws.putBack(ctx, tw); back {
			tws.endBefore(tw.target, tw.serial, func(earlier *timedWrite) bool { return !earlier.acknowledged })
			break
		}
		if tws.service.grace.Err() != nil {
			tws.raise(tw, alarmReturnBlocked, fmt.Sprintf("the service stopped before the return to %s was confirmed; it tries again when it starts", tw.Value))
		}
		if ctx.Err() != nil || !tw.target.isRetired() {
			return
		}
		// A reload has ended the point before its device answered.
		_, _ = tw.target.device.settled(ctx) // rebind says what has become of it
		if !tws.rebind(ctx, tw) {
			return
		}
	}
	if _, err := tw.target.device.serving(tw.target.watched...); err != nil {
		_ = tws.bind(ctx, tw) // a reload has changed the feedback; without the new one, the return is only sent
	}
	switch feedback := tw.target.feedbackAlone(); {
	case feedback.watched != nil:
		tws.save() // so that a restart only waits for the feedback
		result = feedback.confirm(ctx, sentWrite{want: tw.Value, at: sent}).Result
		if result.Status != contracts.StatusApplied && !tws.awaitLater(ctx, tw) {
			return
		}
		if _, err := tw.target.device.serving(feedback.watched...); err != nil && result.Status != contracts.StatusApplied {
			result = contracts.Result{Status: contracts.StatusSent}
		}
	case tw.target.point.NoReadBack || tw.Feedback != "":
		result.Status = contracts.StatusSent
	}
	tws.finish(tw, result)
}

// finish gives a return its outcome, which is then reported to the policy.
func (tws *timedWrites) finish(tw *timedWrite, result contracts.Result) {
	if !tws.change(tw, func() { tw.Status, tw.Time = result.Status, time.Now() }) {
		return
	}
	if tws.alarms.end(tw.Ticket); result.Error != nil {
		tws.alarmFeedback(tw, result.Error.Message)
	}
	tws.save()
	tws.wakeReport()
}

// putBack writes the safe value until the point itself shows it. This is the
// only write that is ever repeated. sent is when the last one ended.
func (tws *timedWrites) putBack(ctx context.Context, tw *timedWrite) (sent time.Time, back bool) {
	lateAt := time.Now().Add(min(time.Until(tw.Due), 0) + lateAfter)
	unconfirmedAt := lateAt.Add(tw.target.settle.Duration())
	defer time.AfterFunc(time.Until(unconfirmedAt), func() {
		if tws.awaited(tw) == nil { // or it may turn out not to be owed
			tws.noteLate(tw)
		}
	}).Stop()
	var err error
	for pause, again := firstReturnRetry, true; tws.awaitLater(ctx, tw) && !tw.target.isRetired(); pause = min(2*pause, slowestReturnRetry) {
		if time.Now().After(unconfirmedAt) {
			tws.noteLate(tw)
		}
		if again {
			err, sent = tws.sendReturn(ctx, tw), time.Now()
		}
		if errors.Is(err, errNotOwedNow) {
			continue
		}
		if !isNotWritten(err) {
			result := tw.target.pointAlone().confirm(ctx, sentWrite{want: tw.Value, at: sent, unacknowledged: err})
			if result.landed {
				if sent.After(lateAt) {
					tws.noteLate(tw)
				}
				return sent, tws.noteReturned(tw)
			}
			// What the device has acknowledged is sent again only if a read shows that it was ignored.
			again = err != nil || result.Status == contracts.StatusMismatch
		}
		wait.Sleep(ctx, pause)
	}
	return sent, false
}

func (tws *timedWrites) sendReturn(ctx context.Context, tw *timedWrite) error {
	ctx, cancel := context.WithTimeout(ctx, contracts.PermitWindow+tw.target.device.spec().Timeout.Duration())
	defer cancel()
	err := tw.target.send(withStop(ctx, true), tw.Value, func() error {
		// A later write may have held the point's lock while this one waited for it.
		if tws.awaited(tw) != nil || !tws.change(tw, func() { tw.returning = true }) {
			return errNotOwedNow
		}
		return nil
	})
	if !isNotWritten(err) {
		tws.change(tw, func() { tw.acknowledged = err == nil })
	}
	return err
}

// noteLate notes that the point has stayed out of its safe value for longer than it was meant to.
func (tws *timedWrites) noteLate(tw *timedWrite) {
	tws.change(tw, func() {
		if tw.Cause == causeReload && time.Now().Before(tw.Due) {
			return // it is early still, and return_blocked follows if it fails
		}
		tw.Late = true
		tws.alarms.raise(tw.Ticket, alarmLateReturn, tw.name(), fmt.Sprintf("the return to %s was due at %s, and was not confirmed in time", tw.Value, tw.Due.Format(time.RFC3339)))
	})
}

func (tws *timedWrites) noteReturned(tw *timedWrite) (open bool) {
	return tws.change(tw, func() {
		if tw.Returned = true; tw.Late {
			tws.alarms.raise(tw.Ticket, alarmLateReturn, tw.name(), fmt.Sprintf("the return to %s was due at %s, and was confirmed %v late",
				tw.Value, tw.Due.Format(time.RFC3339), max(time.Since(tw.Due), 0).Round(10*time.Millisecond)))
		}
	})
}

func (tws *timedWrites) raise(tw *timedWrite, kind, detail string) {
	tws.change(tw, func() { tws.alarms.raise(tw.Ticket, kind, tw.name(), detail) })
}

// alarmFeedback keeps an alarm up until the feedback follows, or someone has switched the point again.
func (tws *timedWrites) alarmFeedback(tw *timedWrite, found string) {
	t, cause := tw.target, "the feedback of "+tw.name()
	if !tws.alarms.raise(cause, alarmReturnMismatch, tw.name(), "a timed write has ended, and its return is not sent again: "+found) {
		return
	}
	ctx := tws.service.grace
	tws.service.background.Go(func() {
		for wait.Sleep(ctx, slowestReturnRetry) {
			samples, err := t.device.read(ctx, t.watched, contracts.ReadQuery{Passive: true})
			if err != nil && !errors.Is(err, errRedefined) {
				continue
			}
			if seen := t.compare(tw.Value, samples); err != nil || seen.feedback.agrees() || seen.point.differs() {
				tws.alarms.end(cause)
				return
			}
		}
	})
}
