package plan

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"time"
)

// Span is the time from Start up to, and without, End, in Unix seconds. So adjacent spans do not overlap.
type Span struct{ Start, End int64 }

// Length is in seconds.
func (s Span) Length() int64 { return s.End - s.Start }

func (s Span) clip(to Span) Span { return Span{max(s.Start, to.Start), min(s.End, to.End)} }

// Seconds turns hours into whole minutes, and at least one, so that a third of an hour ends on the minute.
func Seconds(hours float64) int64 { return max(1, int64(math.Round(hours*60))) * minute }

// Hours is for showing. It has two decimals, from which [Seconds] gets the same minutes back.
func Hours(seconds int64) float64 { return math.Round(float64(seconds)/36) / 100 }

// Shift is working time that recurs each week. From and To are clock times in
// seconds since the midnight of Day, so a night shift's To is more than a day.
type Shift struct {
	Day      time.Weekday
	From, To int64
}

// Calendar is all the working time that a resource ever has.
type Calendar struct {
	// stretches are in order, and do not touch.
	stretches []Span
	// longest is the longest stretch of a week without holidays or a change of the clocks.
	longest int64
}

// NewCalendar lays the shifts over every week. None begins on a holiday.
func NewCalendar(zone *Zone, shifts []Shift, holidays []Date) Calendar {
	week := byDay(shifts)
	var c Calendar
	for _, s := range usualDays(week, 14) {
		c.longest = max(c.longest, s.Length())
	}
	holidays = slices.Sorted(slices.Values(holidays))
	century := zone.Days(FirstDate, LastDate)
	for d := FirstDate; d <= LastDate; d++ {
		if _, off := slices.BinarySearch(holidays, d); !off {
			for _, s := range week[d.Weekday()] {
				c.stretches = extend(c.stretches, Span{zone.at(d, s.From), zone.at(d, s.To)}.clip(century))
			}
		}
	}
	return c
}

func byDay(shifts []Shift) (week [7][]Shift) {
	for _, s := range slices.SortedFunc(slices.Values(shifts), func(a, b Shift) int { return cmp.Compare(a.From, b.From) }) {
		week[s.Day] = append(week[s.Day], s)
	}
	return week
}

// usualDays returns the working time of so many days from a Sunday on, with no holiday and no change of the clocks.
func usualDays(week [7][]Shift, days int64) (stretches []Span) {
	for d := range days {
		for _, s := range week[d%7] {
			stretches = extend(stretches, Span{d*day + s.From, d*day + s.To})
		}
	}
	return stretches
}

// MeanDay returns a usual week's working seconds, divided by the days on which a shift begins.
func MeanDay(shifts []Shift) int64 {
	week, days := byDay(shifts), int64(0)
	for _, begun := range week {
		days += int64(min(len(begun), 1))
	}
	// The second week, since the first lacks the night shift that reaches into it.
	return Calendar{stretches: usualDays(week, 14)}.Working(Span{7 * day, 14 * day}) / max(days, 1)
}

// extend adds a span that starts no earlier than the last one, and joins the two if they touch.
func extend(spans []Span, s Span) []Span {
	switch last := len(spans) - 1; {
	case s.Length() <= 0:
	case last >= 0 && s.Start <= spans[last].End:
		spans[last].End = max(spans[last].End, s.End)
	default:
		spans = append(spans, s)
	}
	return spans
}

// during returns the stretches that overlap s, unclipped.
func (c Calendar) during(s Span) []Span {
	rest := c.stretches[sort.Search(len(c.stretches), func(i int) bool { return c.stretches[i].End > s.Start }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].Start >= s.End })]
}

// Working returns how many seconds of s are working time.
func (c Calendar) Working(s Span) (seconds int64) {
	for _, stretch := range c.during(s) {
		seconds += stretch.clip(s).Length()
	}
	return seconds
}

// spread returns the first so many seconds of working time from start on, or nil if the calendar ends first.
func (c Calendar) spread(start, seconds int64) (spans []Span) {
	for _, stretch := range c.during(Span{start, math.MaxInt64}) {
		from := max(start, stretch.Start)
		part := Span{from, min(stretch.End, from+seconds)}
		if spans, seconds = append(spans, part), seconds-part.Length(); seconds == 0 {
			return spans
		}
	}
	return nil
}
