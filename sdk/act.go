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
	var own *duty
	var order uint64
	var began time.Time
	err := t.send(writing, t.value, func() (err error) {
		if permit.For > 0 {
			own, err = s.duties.take(t, permit, request)
		}
		order, began = s.duties.nextOrder(own), time.Now()
		return err
	})
	if isNotWritten(err) {
		s.duties.drop(own)
		return failed(err)
	}
	if own != nil {
		// A pulse that the device acknowledged lasts its full time from then.
		if err == nil {
			began = time.Now()
		}
		s.duties.arm(own, began.Add(permit.For.Duration()), t.stopAll)
	}
	result := t.confirm(acting, t.value, err)
	if result.Status == contracts.StatusApplied {
		s.duties.endBefore(t.target, order)
	}
	return result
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
