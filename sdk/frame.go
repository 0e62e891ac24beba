package sdk

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/wait"
)

// FrameWriter is a [Writer] that can send several points of a device in one request. It is
// given a write_many whose points fit, so that the device never runs on half of the values.
type FrameWriter interface {
	// FitsFrame reports whether one request can write these points and no others. It sends nothing.
	FitsFrame(device string, points []string) bool
	// WriteFrame is [Writer.Write] for points that fit. If the device turns out to take no such
	// request, the error has [contracts.CodeNoFrame], and the points are then written one by one.
	WriteFrame(ctx context.Context, device string, points []string, values []contracts.Value) error
}

// framed is one write in a frame.
type framed struct {
	target
	value contracts.Value
	// asked is device/register, as the request spells it.
	asked string
}

var errNoFrame = contracts.Errorf(contracts.CodeNoFrame, "these writes do not go in one request")

func pointsAndValues(frame []framed) (names []string, values []contracts.Value) {
	for _, f := range frame {
		names, values = append(names, f.point.Name), append(values, f.value)
	}
	return names, values
}

// planFrame takes only points whose own read-back is their whole outcome.
func (s *service) planFrame(ctx context.Context, request contracts.Request, t *ticket) (plan contracts.Plan, err error) {
	var args struct {
		Writes []contracts.Write `json:"writes"`
	}
	if contracts.DecodeStrict(request.Args, &args) != nil || len(args.Writes) == 0 {
		return plan, errNoFrame
	}
	for _, w := range args.Writes {
		one := &ticket{}
		own, err := s.planWrite(ctx, contracts.Request{Device: w.Device, Point: w.Register, Value: w.Value}, contracts.Prepare{}, one)
		if err != nil || w.Device != args.Writes[0].Device || own.NoReadBack || own.Feedback != "" || own.Aliases != nil || s.timed.owes(one.target) {
			return plan, errNoFrame
		}
		t.frame = append(t.frame, framed{one.target, one.value, w.Device + "/" + w.Register})
		t.target = target{device: one.device, point: one.point, watched: append(t.watched, one.point), settle: max(t.settle, one.settle)}
		plan.Confirm, plan.Frame = own.Confirm, append(plan.Frame, contracts.FramePlan{
			Point: own.Point, Unit: own.Unit, DataType: own.DataType, Value: own.Value, Resolution: own.Resolution, Before: own.Before, Definition: own.Definition,
		})
	}
	g, err := t.device.serving(t.point)
	if err != nil {
		return plan, err
	}
	names, _ := pointsAndValues(t.frame)
	if writer, ok := g.driver.(FrameWriter); !ok || !writer.FitsFrame(t.device.Name, names) {
		return plan, errNoFrame
	}
	plan.Settle, plan.ResultWithin = t.settle, t.resultWithin()
	return plan, nil
}

// writeFrame reads the points, writes them once, and looks at what happened to each.
func (s *service) writeFrame(writing, acting context.Context, t *ticket) contracts.Result {
	before, err := t.device.read(writing, t.watched, contracts.ReadQuery{MaxAge: new(contracts.Millis)})
	if err != nil {
		return failed(withCause(writing, err))
	}
	each := make([]contracts.FrameResult, len(t.frame))
	for i, f := range t.frame {
		if fault := before[i].Fault; fault != nil {
			return failed(contracts.Errorf(fault.Code, "the current value of %s is not known: %s", f, fault.Message))
		}
		each[i] = contracts.FrameResult{Point: f.asked, Before: before[i].Value, Status: contracts.StatusFailed}
	}
	err = s.sendFrame(writing, t)
	var result contracts.Result
	switch {
	case !isNotWritten(err):
		result = t.confirmFrame(acting, err, each)
	case contracts.AsError(err, "").Code == contracts.CodeDeviceRefused:
		result = t.checkRefusal(acting, err, each)
	default:
		result = failed(withCause(writing, err))
	}
	result.Frame = each
	return result
}

func (s *service) sendFrame(ctx context.Context, t *ticket) error {
	// Two frames that overlap take their locks in the same order.
	for _, f := range slices.SortedFunc(slices.Values(t.frame), func(a, b framed) int { return cmp.Compare(a.point.key, b.point.key) }) {
		unlock, err := t.device.lockPoint(ctx, f.point)
		if err != nil {
			return NotWritten(err)
		}
		defer unlock()
		if _, err := t.device.serving(f.point); err != nil {
			return NotWritten(err)
		}
		if s.timed.owes(f.target) {
			return NotWritten(errNoFrame)
		}
	}
	g, err := t.device.serving(t.point)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return NotWritten(err)
	}
	for _, f := range t.frame {
		f.noteWrite(f.value)
	}
	names, values := pointsAndValues(t.frame)
	return g.driver.(FrameWriter).WriteFrame(ctx, t.device.Name, names, values) // see planFrame
}

// confirmFrame is confirm for all the points at once. The result is that of the first that did not follow.
func (t *ticket) confirmFrame(ctx context.Context, unacknowledged error, each []contracts.FrameResult) contracts.Result {
	seen, settled := make([]evidence, len(t.frame)), time.Now().Add(t.settle.Duration())
	for i, f := range t.frame {
		seen[i] = evidence{target: f.target, sentWrite: sentWrite{want: f.value, unacknowledged: unacknowledged}}
	}
	ctx, cancel := context.WithTimeout(ctx, t.resultWithin().Duration())
	defer cancel()
	for pause := firstRecheck; ; pause = min(2*pause, slowestRecheck) {
		began, proved := time.Now(), true
		samples, err := t.readSinceWrite(ctx)
		for i := range seen {
			if e := &seen[i]; err == nil {
				e.add(e.compare(e.want, samples[i:i+1]))
			}
			seen[i].cutShort, proved = err, proved && seen[i].proves()
		}
		if err != nil || proved || !began.Before(settled) {
			break
		}
		wait.Sleep(ctx, min(pause, time.Until(settled)))
	}
	result := contracts.Result{Status: contracts.StatusApplied}
	for i := range slices.Backward(seen) {
		own := seen[i].judge()
		if each[i].Status, each[i].ReadBack = own.Status, own.ReadBack; own.Status != contracts.StatusApplied {
			result.Status, result.Error = own.Status, own.Error
		}
	}
	return result
}

// checkRefusal looks again, since a device may store a frame's first values before it refuses a later one.
func (t *ticket) checkRefusal(ctx context.Context, refusal error, each []contracts.FrameResult) contracts.Result {
	ctx, cancel := context.WithTimeout(ctx, t.resultWithin().Duration())
	defer cancel()
	samples, err := t.readSinceWrite(ctx)
	result := failed(refusal)
	for i, f := range t.frame {
		switch {
		case err != nil || samples[i].Fault != nil:
			each[i].Status = contracts.StatusUnknown
		case samples[i].Value.Equal(each[i].Before):
			continue
		case samples[i].Value.Equal(f.value):
			each[i].Status, each[i].ReadBack = contracts.StatusApplied, f.value
		default:
			each[i].Status, each[i].ReadBack = contracts.StatusMismatch, samples[i].Value
		}
		result = contracts.Result{Status: contracts.StatusMismatch, Error: contracts.AsError(fmt.Errorf("the device refused, but may have taken a part: %w", refusal), "")}
	}
	return result
}
