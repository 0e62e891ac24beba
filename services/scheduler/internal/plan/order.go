package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/plantbus/plantbus/contracts"
)

// Status is where an order stands.
type Status string

// Open and Scheduled follow from an order's blocks. People set the others.
const (
	Open       Status = "open"
	Scheduled  Status = "scheduled"
	InProgress Status = "in_progress"
	Done       Status = "done"
	Cancelled  Status = "cancelled"
)

// Statuses lists them all.
var Statuses = []Status{Open, Scheduled, InProgress, Done, Cancelled}

// Active reports whether there is still work to do.
func (s Status) Active() bool { return s != Done && s != Cancelled }

// The limits of an order's fields.
const (
	DefaultPriority = 3
	LowestPriority  = 5
	MaxText         = 200
	MaxEstimate     = 10_000
)

// Order is a work order.
type Order struct {
	ID int64
	// Reference is the order's number elsewhere, such as in an ERP.
	Reference, Title, Customer string
	Due                        Date
	Estimate                   float64 // hours
	Priority                   int
	Status                     Status
	// Key is how an import knows the order again, whatever has been edited since. It may be empty.
	Key string

	blocks []Block
}

func (o *Order) String() string { return fmt.Sprintf("work order %d (%q)", o.ID, o.Title) }

// Blocks returns the order's blocks, by their start.
func (o *Order) Blocks() []Block { return o.blocks }

// Booked is in seconds.
func (o *Order) Booked() (seconds int64) {
	for _, b := range o.blocks {
		seconds += b.Length()
	}
	return seconds
}

// Unbooked is the part of the estimate that has no block, in seconds.
func (o *Order) Unbooked() int64 { return max(0, Seconds(o.Estimate)-o.Booked()) }

// CheckText refuses what is too long for a name, or could pass for more than one line.
func CheckText(text string) error {
	if utf8.RuneCountInString(text) > MaxText {
		return invalid("it has more than %d characters", MaxText)
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		return invalid("it holds a line break or another control character")
	}
	return nil
}

// CheckEstimate refuses hours that no order can have.
func CheckEstimate(hours float64) error {
	if hours > 0 && hours <= MaxEstimate {
		return nil
	}
	return invalid("the hours must be above 0 and at most %d, not %v", MaxEstimate, hours)
}

// CheckPriority refuses a priority that no order can have.
func CheckPriority(priority int) error {
	if priority < 1 || priority > LowestPriority {
		return invalid("a priority is from 1, the most urgent, to %d, not %d", LowestPriority, priority)
	}
	return nil
}

func (o *Order) check() error {
	if o.Title == "" {
		return invalid("title: it is empty")
	}
	if !slices.Contains(Statuses, o.Status) {
		return invalid("status: %.40q is not one of %q", o.Status, Statuses)
	}
	return cmp.Or(
		In("reference", CheckText(o.Reference)), In("title", CheckText(o.Title)), In("customer", CheckText(o.Customer)),
		In("due_date", o.Due.Check()), In("estimated_hours", CheckEstimate(o.Estimate)), In("priority", CheckPriority(o.Priority)),
	)
}

// Create adds an open order.
func (p *Plan) Create(o Order, now int64) (Change, error) {
	o.ID, o.Status, o.Priority = p.lastOrder+1, Open, cmp.Or(o.Priority, DefaultPriority)
	if err := o.check(); err != nil {
		return Change{}, err
	}
	if o.Reference != "" {
		o.Key = o.Identity()
	}
	if other := p.byKey[o.Key]; other != nil {
		return Change{}, contracts.Errorf("duplicate_reference", "%v has the reference %q already", other, other.Reference)
	}
	c := Change{Orders: []Order{o}, Summary: fmt.Sprintf("create the work order %q: %v h, due %v, priority %d", o.Title, o.Estimate, o.Due, o.Priority)}
	if o.Due < p.Zone.Date(now) {
		c.warn("the due date, %v, has passed", o.Due)
	}
	sameDay := p.byDue[sort.Search(len(p.byDue), func(i int) bool { return p.byDue[i].Due >= o.Due }):]
	for _, other := range sameDay {
		if other.Due > o.Due {
			break
		}
		if other.Status.Active() && strings.EqualFold(other.Title, o.Title) && strings.EqualFold(other.Customer, o.Customer) {
			c.warn("%v has the same title, customer and due date", other)
			break
		}
	}
	return c, nil
}

// Edit has the fields of an order that are to change. The zero value leaves one as it is.
type Edit struct {
	Title, Customer *string
	Due             Date
	Estimate        float64
	Priority        int
	Status          Status
}

// applyTo returns the edited order, and what is different in words.
func (e Edit) applyTo(o Order) (Order, []string) {
	var changed []string
	if e.Title != nil {
		set(&changed, "title %q", &o.Title, *e.Title)
	}
	if e.Customer != nil {
		set(&changed, "customer %q", &o.Customer, *e.Customer)
	}
	set(&changed, "due date %v", &o.Due, cmp.Or(e.Due, o.Due))
	set(&changed, "estimate %v h", &o.Estimate, cmp.Or(e.Estimate, o.Estimate))
	set(&changed, "priority %d", &o.Priority, cmp.Or(e.Priority, o.Priority))
	set(&changed, "status %s", &o.Status, cmp.Or(e.Status, o.Status))
	return o, changed
}

func set[T comparable](changed *[]string, format string, field *T, value T) {
	if *field != value {
		*field, *changed = value, append(*changed, fmt.Sprintf(format, value))
	}
}

// Update edits an order. Cancelling it frees its blocks that have not begun.
func (p *Plan) Update(id int64, edit Edit, now int64) (Change, error) {
	old, err := p.Order(id)
	if err != nil {
		return Change{}, err
	}
	o, changed := edit.applyTo(*old)
	switch {
	case edit == Edit{}:
		return Change{}, invalid("give at least one field to change")
	case o.Status == Open && len(o.blocks) > 0:
		return Change{}, invalid("%v has blocks, so it cannot be open: set it to scheduled, or cancel its blocks", old)
	case o.Status == Scheduled && len(o.blocks) == 0:
		return Change{}, invalid("%v has no block, so it cannot be scheduled: set it to open, or book it with schedule_work_order", old)
	}
	if err := o.check(); err != nil {
		return Change{}, err
	}
	c := Change{Summary: fmt.Sprintf("give work order %d the %s", id, strings.Join(changed, ", "))}
	if changed == nil {
		c.Summary = fmt.Sprintf("leave work order %d as it is", id)
	}
	p.replace(&c, old, o, now)
	c.Summary += c.freeing()
	return c, nil
}

// replace adds an edited order to c, with what follows for its blocks.
func (p *Plan) replace(c *Change, old *Order, o Order, now int64) {
	c.Orders = append(c.Orders, o)
	ahead := o.blocks[sort.Search(len(o.blocks), func(i int) bool { return o.blocks[i].Start >= now }):]
	switch {
	case o.Status == Cancelled && old.Status != Cancelled:
		c.Cancelled = append(c.Cancelled, ahead...)
	case o.Status == Done && old.Status != Done && len(ahead) > 0:
		c.warn("%v keeps %s that it may no longer need, from block %d on; cancel_block frees the time", &o, count(len(ahead), "block"), ahead[0].ID)
	case o.Status.Active() && o.Due != old.Due:
		if b, late := p.lateBlock(&o); late {
			c.warn("block %d of %v ends after the new due date", b.ID, &o)
		}
	}
}

func (c *Change) freeing() string {
	if len(c.Cancelled) == 0 {
		return ""
	}
	return ", and cancel " + count(len(c.Cancelled), "block") + " not yet begun"
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
