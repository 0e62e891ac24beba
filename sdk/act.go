package sdk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

// write carries out a permitted write: once, and then it looks at what happened.
func (s *service) write(writing, acting context.Context, t *ticket, permit contracts.Permit, request contracts.Request) contracts.Result {
	own, err := s.storeIfTimed(t, permit, request)
	if err != nil {
		return failed(err)
	}
	later := &laterWrite{target: t.target, value: t.value, own: own, interrupt: t.stopAll, decided: make(chan struct{})}
	defer close(later.decided)
	w := t.expect(own, permit.For.Duration())
	w.isOver = func() bool { return s.timed.isReturning(own) }
	w.moving = func() {
		if signed, err := s.conn.Sign(contracts.Result{Ticket: t.id, Plan: t.plan, Status: contracts.StatusMoving}); err == nil {
			s.publishResult(signed.Bytes())
		}
	}

	var began time.Time
	stalled := func() bool { return false }
	w.unacknowledged = t.send(writing, t.value, func() error {
		s.timed.begin(later)
		if began = time.Now(); own != nil {
			stalled = watchForStall()
		}
		return nil
	})
	w.at = time.Now()
	wasStalled := stalled()
	if isNotWritten(w.unacknowledged) {
		s.timed.drop(own)
		return failed(w.unacknowledged)
	}
	if own != nil {
		// A pulse lasts its full time from the acknowledgement, unless that lay unread in a process that was not running.
		if w.unacknowledged == nil && !wasStalled {
			began = w.at
		}
		s.timed.arm(own, w.at, began.Add(permit.For.Duration()), wasStalled)
	}
	t.isSent.Store(true)
	result := t.confirm(acting, w)
	s.timed.decide(later, result)
	return result.Result
}

// storeIfTimed stores a timed write, and returns nil for any other. A stop needs no disk.
func (s *service) storeIfTimed(t *ticket, permit contracts.Permit, request contracts.Request) (*timedWrite, error) {
	if permit.For > 0 {
		safe, err := t.round(permit.SafeValue)
		switch {
		case err != nil:
			return nil, fmt.Errorf("the rule's safe value does not fit: %w", err)
		case safe.Equal(t.value):
			return nil, nil
		}
		return s.timed.take(t, safe, permit.For.Duration(), request, permit.Safe)
	}
	if !permit.Safe && s.timed.store.wronglyOwes(t.String()) {
		if err := s.timed.store.catchUp(s.timed.snapshot); err != nil {
			return nil, fmt.Errorf("the end of an earlier timed write to %s cannot be stored, so a restart would undo this write: %w", t, err)
		}
	}
	return nil, nil
}

// carryOut runs an announced action.
func carryOut(ctx context.Context, do func(context.Context) (Done, error)) contracts.Result {
	if ctx.Err() != nil {
		return failed(context.Cause(ctx))
	}
	done, err := do(ctx)
	if isNotWritten(err) {
		return failed(withCause(ctx, err))
	}
	result := contracts.Result{Status: done.Status}
	if err == nil && done.Data != nil {
		result.Data, err = json.Marshal(done.Data)
	}
	switch {
	case err != nil:
	case len(result.Data) > contracts.MaxRequest:
		err = fmt.Errorf("its result has more than %d bytes", contracts.MaxRequest)
	case done.Status == contracts.StatusApplied || done.Status == contracts.StatusSent:
		return result
	case done.Status == contracts.StatusMismatch:
		result.Error = contracts.Errorf(string(contracts.StatusMismatch), "%s", done.Message)
		return result
	default:
		err = fmt.Errorf("the driver reported the status %q", done.Status)
	}
	return unknown("the action may have been carried out: %v", err)
}

func isNotWritten(err error) bool {
	_, ok := errors.AsType[notWritten](err)
	return ok
}

// withCause says why the permit ended, where that is what stopped the driver.
func withCause(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) {
		return NotWritten(context.Cause(ctx))
	}
	return err
}

func failed(err error) contracts.Result {
	return contracts.Result{
		Status: contracts.StatusFailed,
		Error:  contracts.AsError(fmt.Errorf("nothing was written: %w", err), "not_written"),
	}
}

func unknown(format string, args ...any) contracts.Result {
	return contracts.Result{Status: contracts.StatusUnknown, Error: contracts.Errorf("outcome_unknown", format, args...)}
}
