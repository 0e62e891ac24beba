package history

import (
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

const (
	usualRows     = 300
	mostRows      = 500
	longestPeriod = 20 * 365 * day
)

var steps = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, day, 2 * day, 7 * day, 28 * day,
}

func invalid(format string, args ...any) error {
	return contracts.Errorf(contracts.CodeInvalidArguments, format, args...)
}

// Period is the part of a tool's arguments that says when.
type Period struct {
	Since string `json:"since"`
	Until string `json:"until,omitzero"`
}

func (p Period) bounds(now time.Time, zone *time.Location) (since, until time.Time, err error) {
	if since, err = ParseTime("since", p.Since, now, zone); err != nil {
		return since, until, err
	}
	if until = now; p.Until != "" {
		if until, err = ParseTime("until", p.Until, now, zone); until.After(now) {
			until = now
		}
	}
	switch {
	case err != nil:
	case since.UnixMilli() >= until.UnixMilli():
		err = invalid("since (%s) must be before until (%s), which is at the latest now", since.In(zone).Format(time.RFC3339), until.In(zone).Format(time.RFC3339))
	case until.Sub(since) > longestPeriod:
		err = invalid("ask for at most 20 years at a time")
	}
	return since.In(zone), until.In(zone), err
}

// ParseTime takes a span as that long ago, and a time without an offset as the plant's.
func ParseTime(name, text string, now time.Time, zone *time.Location) (time.Time, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "now") {
		return now, nil
	}
	if span, err := ParseSpan(strings.TrimPrefix(text, "-")); err == nil {
		return now.Add(-span), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.ParseInLocation(layout, strings.ToUpper(strings.Replace(text, " ", "T", 1)), zone); err == nil {
			return t, nil
		}
	}
	return now, invalid("%s: %.60q is neither a span, such as 12h or 7d, nor a time, such as 2026-03-01 or 2026-03-01T06:00", name, text)
}

// window is a period in Unix milliseconds, cut into steps from origin.
type window struct {
	since, until, origin, step int64
	// rolled says that no bucket lies across an edge, so roll-ups give the same answer.
	rolled bool
}

// newWindow cuts at round times of the plant's clock. Every change is kept from the time kept.
func newWindow(since, until, kept, now time.Time, stepText string) (w window, err error) {
	fits := func(rows time.Duration) time.Duration {
		return steps[slices.IndexFunc(steps, func(step time.Duration) bool { return until.Sub(since) <= rows*step })]
	}
	step := fits(usualRows)
	if stepText != "" {
		if step, err = ParseSpan(stepText); err != nil || step%time.Second != 0 {
			return w, invalid("step: %.40q is not a whole number of seconds, minutes, hours or days, such as 15m", stepText)
		}
		step = min(step, longestPeriod) // so that rounding it up cannot overflow
		if until.Sub(since)/step > mostRows {
			return w, invalid("a step of %s gives more than %d rows; use %s or more, or a shorter period", spell(step), mostRows, spell(fits(mostRows)))
		}
	}
	if since.Before(kept) {
		step = (step + bucket - 1) / bucket * bucket
	}
	w = window{since: since.UnixMilli(), until: until.UnixMilli(), step: step.Milliseconds(), rolled: step%bucket == 0}
	if w.rolled {
		w.since, w.until = floor(w.since, bucketMs), min(floor(w.until+bucketMs-1, bucketMs), now.UnixMilli())
	}
	_, offset := since.Zone()
	w.origin = floor(w.since+int64(offset)*1000, w.step) - int64(offset)*1000
	return w, nil
}

// floor rounds down to a multiple of step, also before 1970.
func floor(ms, step int64) int64 { return ms - (ms%step+step)%step }
