package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
)

// Date is a day on the calendar, in no zone, counted from 1970-01-01.
type Date int32

// The plan covers one century. A date outside it is a typing error, or an ERP's way to say none.
var (
	FirstDate = DateOf(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC))
	LastDate  = DateOf(time.Date(2099, 12, 31, 0, 0, 0, 0, time.UTC))
)

// DateOf returns the date that t shows in its own zone.
func DateOf(t time.Time) Date {
	y, m, d := t.Date()
	return Date(time.Date(y, m, d, 0, 0, 0, 0, time.UTC).Unix() / day)
}

// ParseDate reads YYYY-MM-DD.
func ParseDate(text string) (Date, error) {
	t, err := time.Parse(time.DateOnly, strings.TrimSpace(text))
	if err != nil {
		return 0, invalid("%.40q is not a date such as 2030-01-31", text)
	}
	return DateOf(t), DateOf(t).Check()
}

// Check refuses a date outside the plan's century.
func (d Date) Check() error {
	if d < FirstDate || d > LastDate {
		return invalid("%v is not within %v to %v", d, FirstDate, LastDate)
	}
	return nil
}

func (d Date) utc() time.Time { return time.Unix(int64(d)*day, 0).UTC() }

// Weekday returns the day of the week.
func (d Date) Weekday() time.Weekday { return time.Weekday((d + 4) % 7) }

func (d Date) String() string { return d.utc().Format(time.DateOnly) }

// MarshalText writes YYYY-MM-DD.
func (d Date) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// Zone turns a site's dates and clock times into Unix seconds, and back.
type Zone struct {
	*time.Location
	// midnights begin each day from FirstDate on. Looking up a zone's rules is too slow for the reports.
	midnights []int64
}

// NewZone prepares a location.
func NewZone(location *time.Location) *Zone {
	z := &Zone{Location: location, midnights: make([]int64, LastDate-FirstDate+3)}
	for i := range z.midnights {
		z.midnights[i] = z.reach((int64(FirstDate) + int64(i)) * day)
	}
	return z
}

// Time returns an instant as the site's clocks show it.
func (z *Zone) Time(t int64) time.Time { return time.Unix(t, 0).In(z.Location) }

// Date returns the site's date at an instant.
func (z *Zone) Date(t int64) Date { return DateOf(z.Time(t)) }

// Days returns the time from the start of one date to the end of another.
func (z *Zone) Days(first, last Date) Span {
	return Span{z.midnights[first-FirstDate], z.midnights[last+1-FirstDate]}
}

// Format writes an instant in RFC 3339.
func (z *Zone) Format(t int64) string { return z.Time(t).Format(time.RFC3339) }

func (z *Zone) formatSpan(s Span) string { return z.Format(s.Start) + " to " + z.Format(s.End) }

// at returns when the clocks first reach a time of day, in seconds, which may lie in the next day.
func (z *Zone) at(d Date, clock int64) int64 {
	d, clock = d+Date(clock/day), clock%day
	if whole := z.Days(d, d); whole.Length() == day {
		return whole.Start + clock
	}
	return z.reach(int64(d)*day + clock)
}

// instants lists when the clocks show wall, a local time counted as if it were
// UTC: never on the night that they go forward, and twice when they go back.
func (z *Zone) instants(wall int64) (found []int64) {
	for _, offset := range slices.Compact([]int64{z.offset(wall - day), z.offset(wall + day)}) {
		if z.offset(wall-offset) == offset {
			found = append(found, wall-offset)
		}
	}
	return found
}

// reach returns when the clocks first show wall, or jump over it.
func (z *Zone) reach(wall int64) int64 {
	if found := z.instants(wall); found != nil {
		return found[0]
	}
	jump, _ := z.Time(wall - z.offset(wall-day)).ZoneBounds()
	return jump.Unix()
}

func (z *Zone) offset(t int64) int64 {
	_, offset := z.Time(t).Zone()
	return int64(offset)
}

// Parse reads a time in RFC 3339, whose seconds and offset may be left out.
// Where dateWillDo, a date alone means its start.
func (z *Zone) Parse(text string, dateWillDo bool) (int64, error) {
	spelled := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	if dateWillDo && len(spelled) == len(time.DateOnly) {
		d, err := ParseDate(spelled)
		if err != nil {
			return 0, err
		}
		return z.Days(d, d).Start, nil
	}
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if t, err := time.Parse(layout+"Z07:00", spelled); err == nil {
			return t.Unix(), z.Date(t.Unix()).Check()
		}
		if t, err := time.Parse(layout, spelled); err == nil {
			return z.local(t)
		}
	}
	return 0, invalid("%.40q is not a time such as 2030-01-31T08:00, in %v, or 2030-01-31T08:00:00-06:00", text, z.Location)
}

func (z *Zone) local(wall time.Time) (int64, error) {
	if err := DateOf(wall).Check(); err != nil {
		return 0, err
	}
	shown := wall.Format("2006-01-02 15:04")
	switch found := z.instants(wall.Unix()); len(found) {
	case 0:
		return 0, invalid("%s does not exist in %v, since the clocks go forward; the next time that does is %s", shown, z.Location, z.Format(z.reach(wall.Unix())))
	case 1:
		return found[0], nil
	default:
		return 0, invalid("%s comes twice in %v, since the clocks go back; write %s or %s", shown, z.Location, z.Format(found[0]), z.Format(found[1]))
	}
}

func invalid(format string, args ...any) error {
	return contracts.Errorf(contracts.CodeInvalidArguments, format, args...)
}

// In names the argument or the column that an error is about.
func In(field string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", field, err)
}
