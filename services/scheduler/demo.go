package scheduler

import (
	"fmt"
	"time"

	"github.com/plantbus/plantbus/services/scheduler/internal/plan"
)

// demoSite is the only site that may ask for demo orders, so that a real plant
// whose configuration began as a copy of the demo's does not get them.
const demoSite = "demo"

// demoOrders have their due dates and blocks in days from today. CNC Mill 1 is
// never booked after 10:00, so the gearbox housing fits there on any Monday.
var demoOrders = []struct {
	title, customer string
	due, priority   int
	status          plan.Status
	estimate        float64
	// The order has a block of so many hours on each working day from first on, until its estimate is booked.
	resource     int64
	first, hours int
}{
	{"Gearbox housing", "Northfield Drives", 3, 1, plan.Open, 6, 0, 0, 0},
	{"Pump shafts, 12 pieces", "Lakeside Pumps", -1, 2, plan.InProgress, 8, 3, 0, 4},
	{"Conveyor frame repair", "Riverside Grain", 2, 2, plan.Scheduled, 6, 4, 3, 6},
	{"Bearing caps, 40 pieces", "Northfield Drives", 10, 3, plan.Scheduled, 8, 1, 1, 2},
	{"Valve bodies, 20 pieces", "Lakeside Pumps", 12, 3, plan.Scheduled, 24, 2, 1, 6},
	{"Auger flights", "Riverside Grain", 21, 4, plan.Open, 16, 0, 0, 0},
	{"Motor brackets", "Hillcrest Fans", -3, 3, plan.Done, 5, 2, -7, 5},
}

// seedDemo stores the demo's orders in an empty plan, all at once.
func (s *scheduler) seedDemo() error {
	now, err := s.now()
	if err != nil {
		return err
	}
	today := s.zone.Date(now)
	var c plan.Change
	for i, demo := range demoOrders {
		o := plan.Order{
			ID: int64(i + 1), Reference: fmt.Sprint("DEMO-", i+1), Title: demo.title, Customer: demo.customer,
			Due: today + plan.Date(demo.due), Estimate: demo.estimate, Priority: demo.priority, Status: demo.status,
		}
		o.Key = o.Identity()
		left := int(demo.estimate)
		for d := today + plan.Date(demo.first); left > 0 && s.resource(demo.resource) != nil; d++ {
			if d.Weekday() == time.Saturday || d.Weekday() == time.Sunday {
				continue
			}
			start, err := s.zone.Parse(d.String()+"T08:00", false)
			if err != nil {
				return err
			}
			span := plan.Span{Start: start, End: start + plan.Seconds(float64(demo.hours))}
			c.Booked = append(c.Booked, plan.Block{ID: int64(len(c.Booked) + 1), Order: o.ID, Resource: demo.resource, Span: span})
			left -= demo.hours
		}
		if o.Status == plan.Scheduled && left > 0 { // its resource has been taken out of the configuration
			o.Status = plan.Open
		}
		c.Orders = append(c.Orders, o)
	}
	if err := s.store.Save(c, nil); err != nil {
		return err
	}
	s.plan.Apply(c)
	return nil
}
