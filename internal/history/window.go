package history

import (
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	usualRows = 300
	mostRows  = 500
)

var steps = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 2 * day, 7 * day, 28 * day,
}

func invalid(format string, args ...any) error {
	return contracts.Errorf(contracts.CodeInvalidArguments, format, args...)
}

// window is a period in Unix milliseconds, cut into steps.
type window struct {
	since, until, step int64
	// shifts cut it instead, if there are any.
	shifts []config.Shift
	// shelf is rolledUp if no bucket lies across the edge of two rows, so that roll-ups give the same answer.
	shelf shelf
}

// newWindow takes, without a step, one that gives up to so many rows. Every change is kept from the time kept.
func newWindow(since, until, kept time.Time, stepText string, rows time.Duration) (w window, err error) {
	fits := func(rows time.Duration) time.Duration {
		if i := slices.IndexFunc(steps, func(step time.Duration) bool { return until.Sub(since) <= rows*step }); i >= 0 {
			return steps[i]
		}
		return (until.Sub(since)/rows/day + 1) * day
	}
	step := fits(rows)
	if strings.EqualFold(stepText, "day") {
		stepText = "1d"
	}
	if stepText != "" {
		if step, err = tool.ParseSpan(stepText); err != nil || step%time.Second != 0 {
			return w, invalid("step: %.40q is not a whole number of seconds, minutes, hours or days, such as 15m", stepText)
		}
		step = min(step, tool.LongestPeriod) // so that rounding it up cannot overflow
		if until.Sub(since)/step > mostRows {
			return w, invalid("a step of %s gives more than %d rows; use %s or more, or a shorter period", spell(step), mostRows, spell(fits(mostRows)))
		}
	}
	if since.Before(kept) {
		step = (step + bucket - 1) / bucket * bucket
	}
	if w = (window{since: since.UnixMilli(), until: until.UnixMilli(), step: step.Milliseconds()}); step%bucket == 0 {
		w.shelf = rolledUp
	}
	return w, nil
}

// widened begins and ends with a bucket.
func (w window) widened(now time.Time) window {
	w.since, w.until = floor(w.since, bucketMs), min(floor(w.until+bucketMs-1, bucketMs), now.UnixMilli())
	return w
}

// starts returns when each row begins: the first at since, and the others at round times of the plant's
// clock. Rows of more than an hour follow that clock when it changes, and are then longer or shorter.
func (w window) starts(zone *time.Location) []int64 {
	_, seconds := time.UnixMilli(w.since).In(zone).Zone()
	offset, starts := int64(seconds)*1000, []int64{w.since}
	shifts := w.shifts
	if shifts == nil {
		shifts = []config.Shift{{}}
	}
	for wall := floor(w.since+offset, w.step); ; wall += w.step {
		for _, shift := range shifts {
			start := wall - offset
			if w.step > hourMs {
				first, _ := tool.OnClock(time.UnixMilli(wall).Add(time.Duration(shift.Minute)*time.Minute), zone)
				start = first.UnixMilli()
			}
			if start >= w.until {
				return starts
			}
			if start > starts[len(starts)-1] {
				starts = append(starts, start)
			}
		}
	}
}

// RoundTimes are those at which the rows of a query would begin, from since and before until. All are in milliseconds.
func RoundTimes(since, until, step int64, zone *time.Location) []int64 {
	return window{since: since - 1, until: until, step: step}.starts(zone)[1:]
}

// rowAt returns the row that a time lies in.
func rowAt(starts []int64, at int64) int {
	i, _ := slices.BinarySearch(starts, at+1)
	return max(i-1, 0)
}

// overlaps yields each row that the time from one instant to another touches, and for how many milliseconds.
func overlaps(starts []int64, from, to int64) iter.Seq2[int, int64] {
	return func(yield func(int, int64) bool) {
		for i := rowAt(starts, from); from < to; i++ {
			edge := to
			if i+1 < len(starts) {
				edge = min(to, starts[i+1])
			}
			if !yield(i, edge-from) {
				return
			}
			from = edge
		}
	}
}

// floor rounds down to a multiple of step, also before 1970.
func floor(ms, step int64) int64 { return ms - (ms%step+step)%step }
