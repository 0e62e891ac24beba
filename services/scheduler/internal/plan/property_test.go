package plan

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/internal/testkit"
)

// The model knows only a row of half hours, and reads the clock on the wall for each.
const (
	tick    = 30 * minute
	horizon = 48 * 7 * 30
)

type model struct {
	begins  int64
	working []bool
	booked  []int64 // the block's id
	longest int
}

// newModel avoids shifts that begin or end in an hour that comes twice or never; TestDaylightSaving has such nights.
func newModel(t *rapid.T, zone *Zone, first Date) (*model, Calendar) {
	clock := rapid.Map(rapid.IntRange(8, 45), func(n int) int64 { return int64(n) * tick })
	var shifts []Shift
	for range rapid.IntRange(1, 3).Draw(t, "patterns") {
		from, to := clock.Draw(t, "from"), clock.Draw(t, "to")
		if to <= from {
			to += day
		}
		for _, d := range rapid.SliceOfNDistinct(rapid.IntRange(0, 6), 2, 7, rapid.ID).Draw(t, "days") {
			shifts = append(shifts, Shift{time.Weekday(d), from, to})
		}
	}
	holidays := rapid.SliceOfN(rapid.Map(rapid.IntRange(0, 14), func(n int) Date { return first + Date(n) }), 0, 3).Draw(t, "holidays")
	works := func(wall time.Time, holidays []Date) bool {
		date, clock := DateOf(wall), int64(wall.Hour()*hour+wall.Minute()*minute)
		return slices.ContainsFunc(shifts, func(s Shift) bool {
			return s.Day == wall.Weekday() && s.From <= clock && clock < s.To && !slices.Contains(holidays, date) ||
				(s.Day+1)%7 == wall.Weekday() && clock+day < s.To && !slices.Contains(holidays, date-1)
		})
	}
	m := &model{begins: zone.Days(first, first).Start, booked: make([]int64, horizon)}
	for i := range horizon {
		m.working = append(m.working, works(zone.Time(m.time(i)), holidays))
	}
	for i, run := 0, 0; i < 48*14; i++ {
		if run++; !works(time.Unix(int64(i)*tick, 0).UTC(), nil) {
			run = 0
		}
		m.longest = max(m.longest, run)
	}
	return m, NewCalendar(zone, shifts, holidays)
}

func (m *model) time(i int) int64 { return m.begins + int64(i)*tick }

// take returns the half hours that a job would take, or nil if the model ends first.
func (m *model) take(start, length int, split bool) (taken []int) {
	for i := start; i < horizon; i++ {
		if m.working[i] || !split {
			if taken = append(taken, i); len(taken) == length {
				return taken
			}
		}
	}
	return nil
}

func (m *model) clashes(taken []int) bool {
	return slices.ContainsFunc(taken, func(i int) bool { return m.booked[i] != 0 })
}

// earliest tries every start.
func (m *model) earliest(from, length int, split bool) []int {
	for start := from; start < horizon; start++ {
		if !m.working[start] {
			continue
		}
		taken := m.take(start, length, split || length > m.longest)
		if !m.clashes(taken) && !slices.ContainsFunc(taken, func(i int) bool { return !m.working[i] }) {
			return taken
		}
	}
	return nil
}

func (m *model) ticks(spans ...Span) (ticks []int) {
	for _, s := range spans {
		for t := s.Start; t < s.End; t += tick {
			ticks = append(ticks, int((t-m.begins)/tick))
		}
	}
	return ticks
}

func TestBlocksNeverOverlapAndSlotsAreTheEarliest(outer *testing.T) {
	var compared, refused int
	testkit.Property(outer, func(t *rapid.T) {
		zone := zoneNamed(outer, rapid.SampledFrom([]string{"America/Chicago", "Europe/Berlin", "Australia/Lord_Howe"}).Draw(t, "zone"))
		first, _ := ParseDate(rapid.SampledFrom([]string{"2030-03-06", "2030-03-27", "2030-10-02", "2030-10-25"}).Draw(t, "first"))
		m, calendar := newModel(t, zone, first)
		r := &Resource{ID: 1, Calendar: calendar}
		p := New(zone, []*Resource{r}, Stored{Orders: []Order{{ID: 1, Due: first, Priority: 1, Status: Open}}})
		job := func(t *rapid.T) (start, length int, split bool) {
			return rapid.IntRange(0, 48*14).Draw(t, "start"), rapid.IntRange(1, 48).Draw(t, "length"), rapid.Bool().Draw(t, "split")
		}
		book := func(t *rapid.T, start, length int, split bool) {
			want := m.take(start, length, split)
			if want == nil {
				return
			}
			c, err := p.Book(Booking{1, 1, m.time(start), int64(length) * tick, split}, 0)
			if (err != nil) != m.clashes(want) {
				t.Fatalf("booking %v gives %v", want, err)
			} else if err != nil {
				refused++
				return
			}
			p.Apply(c)
			var got []int
			for _, b := range c.Booked {
				for _, i := range m.ticks(b.Span) {
					got, m.booked[i] = append(got, i), b.ID
				}
			}
			if !slices.Equal(got, want) {
				t.Fatalf("booked %v, want %v", got, want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"book": func(t *rapid.T) {
				start, length, split := job(t)
				book(t, start, length, split)
			},
			"find and book": func(t *rapid.T) {
				from, length, split := job(t)
				slot, want := r.NextSlot(m.time(from), int64(length)*tick, split), m.earliest(from, length, split)
				if got := m.ticks(slot...); want == nil && got[len(got)-1] < horizon || want != nil && !slices.Equal(got, want) {
					t.Fatalf("found %v, want %v", got, want)
				}
				if want != nil {
					compared++
					book(t, want[0], length, len(slot) > 1)
				}
			},
			"cancel": func(t *rapid.T) {
				if len(r.blocks) > 0 {
					b := rapid.SampledFrom(r.blocks).Draw(t, "block")
					c, err := p.Cancel(b.ID)
					testkit.Must(outer, err)
					p.Apply(c)
					for _, i := range m.ticks(b.Span) {
						m.booked[i] = 0
					}
				}
			},
			"report": func(t *rapid.T) {
				from, length, _ := job(t)
				var want Use
				for i := from; i < from+5*length; i++ {
					if m.booked[i] != 0 {
						want.Booked += tick
					} else if m.working[i] {
						want.Free += tick
					}
					if m.working[i] {
						want.Available += tick
					}
				}
				if got := r.Use(Span{m.time(from), m.time(from + 5*length)}); got != want {
					t.Fatalf("the use is %+v, want %+v", got, want)
				}
			},
			"": func(t *rapid.T) {
				for i := 1; i < len(r.blocks); i++ {
					if r.blocks[i].Start < r.blocks[i-1].End {
						t.Fatalf("%v overlaps %v", r.blocks[i], r.blocks[i-1])
					}
				}
				if o := p.orders[1]; !slices.Equal(o.blocks, r.blocks) || (o.Status == Open) != (len(o.blocks) == 0) {
					t.Fatalf("the order is %s with %v, and the resource has %v", o.Status, o.blocks, r.blocks)
				}
			},
		})
	})
	least := 100
	if testing.Short() {
		least = 50 // rapid then draws a fifth of the cases
	}
	if compared < least || refused < 20 {
		outer.Errorf("only %d slots were compared, and %d overlaps refused", compared, refused)
	}
}
