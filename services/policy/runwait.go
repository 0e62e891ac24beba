package policy

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/procedure"
)

const waitInterval = 250 * time.Millisecond

// wait judges its condition as an interlock is judged: on signed readings, made now. A fault does not hold.
func (r *run) wait(step procedure.Step) *contracts.Error {
	if step.Condition == nil {
		if r.sleep(step.Hold) {
			return nil
		}
		return r.whyEnded()
	}
	ctx, cancel := context.WithTimeout(r.ended, step.Timeout)
	defer cancel()
	var since time.Time
	var unchecked error
	checked := false
	tracker := step.Condition.Track()
	for seen := "nothing could be read"; ; {
		if !checked {
			unchecked = r.policy.askLabels(ctx, step.Condition.Compared()).Check(step.Condition, "")
			checked = unchecked == nil
		}
		asked := time.Now()
		readings := r.policy.readNow(ctx, step.Condition.Inputs())
		switch {
		case r.ended.Err() != nil:
			return r.whyEnded()
		case ctx.Err() != nil:
			return contracts.Errorf("wait_timeout", "it did not hold within %v; %s", step.Timeout, seen)
		}
		var holds bool
		holds, seen = evaluate(tracker, step.Condition.Inputs(), readings, step.MaxAge)
		if unchecked != nil {
			if why := contracts.AsError(unchecked, ""); why.Code == codeLimitUnbound {
				return why
			}
			holds, seen = false, seen+", and "+unchecked.Error()
		}
		if !holds {
			since = time.Time{}
		} else if since.IsZero() {
			since = time.Now()
		}
		if holds && (step.Hold == 0 || asked.Sub(since) >= step.Hold) {
			return nil
		}
		select {
		case <-time.After(waitInterval):
		case <-ctx.Done():
		}
	}
}

// evaluate also says what was seen.
func evaluate(tracker *condition.Tracker, inputs []string, readings map[string]reading, maxAge time.Duration) (holds bool, seen string) {
	values := map[string]contracts.Value{}
	var words []string
	for _, input := range inputs {
		if _, err := readings[input].now().Usable(input, maxAge); err != nil {
			words = append(words, err.Error())
		} else {
			values[input], words = readings[input].Value, append(words, fmt.Sprintf("%s was %s", input, readings[input].Value))
		}
	}
	holds, err := tracker.Eval(time.Now(), func(point string) contracts.Value { return values[point] })
	if err != nil && len(values) == len(inputs) {
		words = append(words, err.Error())
	}
	return holds && err == nil, strings.Join(words, ", ")
}

// readPoints has no value for a point that cannot be read.
func (r *run) readPoints(points []string) map[string]contracts.Value {
	values := map[string]contracts.Value{}
	for point, got := range r.policy.readNow(r.policy.ctx, points) {
		values[point] = got.Value
	}
	return values
}
