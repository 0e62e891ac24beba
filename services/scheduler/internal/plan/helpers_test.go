package plan

import (
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/plantbus/plantbus/internal/testkit"
)

var zones sync.Map

func zoneNamed(t testing.TB, name string) *Zone {
	if zone, ok := zones.Load(name); ok {
		return zone.(*Zone)
	}
	location, err := time.LoadLocation(name)
	testkit.Must(t, err)
	zone := NewZone(location)
	zones.Store(name, zone)
	return zone
}

func daily(from, to int64, days ...time.Weekday) (shifts []Shift) {
	for _, d := range days {
		shifts = append(shifts, Shift{d, from * hour, to * hour})
	}
	return shifts
}

var officeHours = daily(8, 16, 1, 2, 3, 4, 5)

// shop is a plan in Chicago with one resource, at 07:00 on Monday 2030-01-07.
type shop struct {
	*Plan
	t   *testing.T
	now int64
}

func newShop(t *testing.T, shifts []Shift, holidays ...Date) *shop {
	zone := zoneNamed(t, "America/Chicago")
	s := &shop{Plan: New(zone, []*Resource{{ID: 1, Name: "Mill", Calendar: NewCalendar(zone, shifts, holidays)}}, Stored{}), t: t}
	s.now = s.at("01-07T07:00")
	return s
}

// at and on take a time and a date of 2030.
func (s *shop) at(text string) int64 {
	s.t.Helper()
	at, err := s.Zone.Parse("2030-"+text, true)
	testkit.Must(s.t, err)
	return at
}

func (s *shop) on(text string) Date { return s.Zone.Date(s.at(text)) }

func (s *shop) do(c Change, err error) Change {
	s.t.Helper()
	testkit.Must(s.t, err)
	s.Apply(c)
	return c
}

func (s *shop) order(due string, hours float64) int64 {
	s.t.Helper()
	return s.do(s.Create(Order{Title: "Job", Due: s.on(due), Estimate: hours}, s.now)).Orders[0].ID
}

func (s *shop) book(order int64, start string, hours float64, split bool) (Change, error) {
	return s.Book(Booking{order, 1, s.at(start), Seconds(hours), split}, s.now)
}

func (s *shop) expectSlot(from string, hours float64, split bool, want string) {
	s.t.Helper()
	var got []string
	for _, span := range s.Resources[0].NextSlot(s.at(from), Seconds(hours), split) {
		got = append(got, s.Zone.Time(span.Start).Format("01-02T15:04")+s.Zone.Time(span.End).Format("-15:04"))
	}
	if strings.Join(got, " ") != want {
		s.t.Errorf("%v h from %s: got %v, want %s", hours, from, got, want)
	}
}

func (s *shop) expectStatus(order int64, want Status) {
	s.t.Helper()
	if got := s.orders[order].Status; got != want {
		s.t.Errorf("the order is %s, want %s", got, want)
	}
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}
