package plan

import (
	"fmt"
	"iter"
	"math"
	"sort"
)

// Resource is a machine or a crew.
type Resource struct {
	ID   int64
	Name string
	Calendar
	// Retired marks one that still has blocks, but is no longer configured.
	Retired bool

	// blocks are in order, and never overlap.
	blocks []Block
}

func (r *Resource) String() string { return fmt.Sprintf("%s (resource %d)", r.Name, r.ID) }

// Blocks returns those that overlap s, in order.
func (r *Resource) Blocks(s Span) []Block {
	rest := r.blocks[r.firstAfter(s.Start):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].Start >= s.End })]
}

// firstAfter returns the index of the first block that ends after t.
func (r *Resource) firstAfter(t int64) int {
	return sort.Search(len(r.blocks), func(i int) bool { return r.blocks[i].End > t })
}

// free yields the unbooked working time within s, in order. With each span it
// says whether any working time since the span before is booked.
func (r *Resource) free(s Span) iter.Seq2[Span, bool] {
	return func(yield func(Span, bool) bool) {
		blocks, interrupted := r.Blocks(s), false
		for _, stretch := range r.during(s) {
			for rest := stretch.clip(s); rest.Length() > 0; {
				for len(blocks) > 0 && blocks[0].End <= rest.Start {
					blocks = blocks[1:]
				}
				gap := rest
				if len(blocks) > 0 {
					gap.End = min(gap.End, blocks[0].Start)
				}
				if gap.Length() <= 0 {
					rest.Start, interrupted = blocks[0].End, true
					continue
				}
				if !yield(gap, interrupted) {
					return
				}
				rest.Start, interrupted = gap.End, false
			}
		}
	}
}

// NextSlot returns the earliest free working time for a job, or nil if the
// calendar ends first. That is one span, unless split is set or no stretch of
// working time is that long. The job then pauses when the resource does, but
// never for another job, which would cost a second set-up.
func (r *Resource) NextSlot(notBefore, seconds int64, split bool) []Span {
	split = split || seconds > r.longest
	var start, found int64
	for gap, interrupted := range r.free(Span{notBefore, math.MaxInt64}) {
		if found == 0 || interrupted || !split {
			start, found = gap.Start, 0
		}
		if found += gap.Length(); found >= seconds {
			return r.spread(start, seconds)
		}
	}
	return nil
}

// Use is how a resource spends some days, in seconds.
type Use struct {
	// Available is working time, and Free the part of it that is not booked.
	Available, Free int64
	// Booked includes blocks outside working time.
	Booked int64
}

// Use counts only the parts of blocks and shifts that lie within s.
func (r *Resource) Use(s Span) Use {
	use := Use{Available: r.Working(s)}
	for _, b := range r.Blocks(s) {
		use.Booked += b.clip(s).Length()
	}
	for gap := range r.free(s) {
		use.Free += gap.Length()
	}
	return use
}
