package plan

import (
	"fmt"
	"slices"

	"github.com/plantbus/plantbus/contracts"
)

const (
	// MaxHours is the most that one search or one booking covers.
	MaxHours = 24
	// grace is how long a slot that began "now" can be booked without a word.
	grace = 5 * minute
)

// Booking asks for time on a resource.
type Booking struct {
	Order, Resource int64
	Start, Seconds  int64
	// Split books working time alone, as a block for each stretch of it.
	Split bool
}

// NoSlot is the error of a search that reached the end of the calendar.
func NoSlot(r *Resource, seconds int64) error {
	return contracts.Errorf("no_slot", "%v has no %v h of free working time left before the end of %v", r, Hours(seconds), LastDate)
}

// Book refuses an overlap, and warns of whatever else a planner would want to know.
func (p *Plan) Book(b Booking, now int64) (Change, error) {
	o, err := p.Order(b.Order)
	if err != nil {
		return Change{}, err
	}
	r, err := p.Resource(b.Resource)
	if err != nil {
		return Change{}, err
	}
	if !o.Status.Active() {
		return Change{}, contracts.Errorf("work_order_closed", "%v is %s; to book it, first change its status with update_work_order", o, o.Status)
	}
	spans := []Span{{b.Start, b.Start + b.Seconds}}
	if b.Split {
		if spans = r.spread(b.Start, b.Seconds); spans == nil {
			return Change{}, NoSlot(r, b.Seconds)
		}
	}
	var c Change
	for i, s := range spans {
		if clashes := r.Blocks(s); len(clashes) > 0 {
			return Change{}, p.overlap(b, clashes[0])
		}
		c.Booked = append(c.Booked, Block{p.lastBlock + int64(i) + 1, o.ID, r.ID, s})
	}
	if o.Status == Open {
		c.Orders = []Order{*o}
		c.Orders[0].Status = Scheduled
	}
	whole := Span{spans[0].Start, spans[len(spans)-1].End}
	c.Summary = fmt.Sprintf("book %v on %v for %v h, %s, as %s", o, r, Hours(b.Seconds), p.Zone.formatSpan(whole), count(len(spans), "block"))
	if outside := b.Seconds - r.Working(whole); outside > 0 {
		c.warn("%v h of it lie outside the working hours of %s; split: true books working time only", Hours(outside), r.Name)
	}
	if whole.Start != b.Start {
		c.warn("the start is outside the working hours of %s, so the work begins at %s", r.Name, p.Zone.Format(whole.Start))
	}
	if whole.End > p.deadline(o) {
		c.warn("it ends at %s, after the due date, %v", p.Zone.Format(whole.End), o.Due)
	}
	if whole.Start < now-grace {
		c.warn("it starts in the past; the time is now %s", p.Zone.Format(now))
	}
	if total := o.Booked() + b.Seconds; total > Seconds(o.Estimate) {
		c.warn("the order then has %v h booked, more than its estimate of %v h", Hours(total), o.Estimate)
	}
	return c, nil
}

// deadline is the end of the due date.
func (p *Plan) deadline(o *Order) int64 { return p.Zone.Days(o.Due, o.Due).End }

func (p *Plan) overlap(b Booking, clash Block) error {
	o, r := p.Of(clash)
	whose := o.String()
	if o.ID == b.Order {
		whose = "this same " + whose // perhaps the caller is repeating a booking whose result it missed
	}
	next := "It has no later slot that long"
	if slot := r.NextSlot(b.Start, b.Seconds, b.Split); slot != nil {
		next = "The next free slot is " + p.Zone.formatSpan(Span{slot[0].Start, slot[len(slot)-1].End})
		if len(slot) > 1 {
			next += ", with split: true"
		}
	}
	return contracts.Errorf("overlap", "on %v this would overlap block %d of %s, %s. %s", r, clash.ID, whose, p.Zone.formatSpan(clash.Span), next)
}

// Cancel frees a block. An unfinished order with no block left is open again.
func (p *Plan) Cancel(block int64) (Change, error) {
	o := p.orders[p.owners[block]]
	if o == nil && block <= p.lastBlock {
		return Change{}, contracts.Errorf("unknown_block", "block %d has been cancelled already", block)
	} else if o == nil {
		return Change{}, contracts.Errorf("unknown_block", "no block has the id %d; get_work_order and list_blocks give the ids", block)
	}
	b := o.blocks[slices.IndexFunc(o.blocks, func(b Block) bool { return b.ID == block })]
	c := Change{Cancelled: []Block{b}, Summary: fmt.Sprintf("cancel block %d of %v on %v, %s", b.ID, o, p.resources[b.Resource], p.Zone.formatSpan(b.Span))}
	if len(o.blocks) == 1 && o.Status.Active() {
		c.Orders = []Order{*o}
		c.Orders[0].Status = Open
	}
	return c, nil
}
