package plan

import (
	"fmt"
	"slices"
)

// soon is how many days ahead an order that is not fully booked is at risk for that alone.
const soon = 3

// Risk is an order that may be late. It holds no text, since a report shows few of many.
type Risk struct {
	*Order
	overdue, lateBlock, underBooked, noCapacity, retired bool
	// left is the free time before the due date that earlier orders leave.
	left int64
}

// Reason is why an order is at risk.
type Reason struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// Risks lists the orders at risk, by due date and then by priority.
//
// In that same order, unbooked hours claim the free working time of all
// resources together. An order claims no more than is left before its due date,
// so that one impossible order does not put every later one at risk. An overdue
// order claims all that it needs.
func (p *Plan) Risks(now int64) (risks []Risk) {
	today := p.Zone.Date(now)
	free, claimed := p.freeUntil(now), int64(0)
	anyRetired := slices.ContainsFunc(p.Resources, func(r *Resource) bool { return r.Retired })
	for _, o := range p.byDue {
		if !o.Status.Active() {
			continue
		}
		need := o.Unbooked()
		risk := Risk{overdue: o.Due < today}
		_, risk.lateBlock = p.lateBlock(o)
		if anyRetired {
			_, risk.retired = p.strandedBlock(o, now)
		}
		if !risk.overdue && need > 0 {
			left := max(0, free[o.Due-today]-claimed)
			if risk.underBooked = o.Due-today <= soon; need > left {
				risk.noCapacity, risk.left, need = true, left, left
			}
		}
		if claimed += need; risk != (Risk{}) {
			risk.Order = o
			risks = append(risks, risk)
		}
	}
	return risks
}

// freeUntil returns the free working time from now to the end of each day, from today to the last due date.
func (p *Plan) freeUntil(now int64) []int64 {
	today, last := p.Zone.Date(now), Date(0)
	for _, o := range slices.Backward(p.byDue) {
		if o.Status.Active() {
			last = o.Due
			break
		}
	}
	if last < today {
		return nil
	}
	free, ends := make([]int64, last-today+1), p.Zone.midnights[today-FirstDate+1:]
	for _, r := range p.Resources {
		d := 0
		for gap := range r.free(Span{now, ends[len(free)-1]}) {
			for gap.Length() > 0 {
				for ends[d] <= gap.Start {
					d++
				}
				end := min(gap.End, ends[d])
				free[d], gap.Start = free[d]+end-gap.Start, end
			}
		}
	}
	for d := 1; d < len(free); d++ {
		free[d] += free[d-1]
	}
	return free
}

// lateBlock returns the block that ends last, if that is after the due date.
func (p *Plan) lateBlock(o *Order) (last Block, late bool) {
	for _, b := range o.blocks {
		if b.End > last.End {
			last = b
		}
	}
	return last, last.End > p.deadline(o)
}

func (p *Plan) strandedBlock(o *Order, now int64) (Block, bool) {
	for _, b := range o.blocks {
		if b.End > now && p.resources[b.Resource].Retired {
			return b, true
		}
	}
	return Block{}, false
}

// Reasons puts one of [Plan.Risks] into words.
func (p *Plan) Reasons(r Risk, now int64) (reasons []Reason) {
	add := func(code, format string, args ...any) {
		reasons = append(reasons, Reason{code, fmt.Sprintf(format, args...)})
	}
	days := int(r.Due - p.Zone.Date(now))
	if r.overdue {
		add("overdue", "it is overdue by %s", count(-days, "day"))
	}
	if r.lateBlock {
		b, _ := p.lateBlock(r.Order)
		add("block_after_due", "block %d ends at %s, after the due date", b.ID, p.Zone.Format(b.End))
	}
	if r.underBooked {
		when := "in " + count(days, "day")
		if days == 0 {
			when = "today"
		}
		add("under_booked", "only %v of %v h are booked, and it is due %s", Hours(r.Booked()), r.Estimate, when)
	}
	if r.noCapacity {
		add("no_capacity", "%v h are not booked, and all resources together have %v h of free capacity before the due date, after the orders that are due earlier", Hours(r.Unbooked()), Hours(r.left))
	}
	if r.retired {
		b, _ := p.strandedBlock(r.Order, now)
		add("resource_removed", "block %d is on resource %d, which is no longer configured", b.ID, b.Resource)
	}
	return reasons
}
