package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// Go lets as much garbage gather as there is data in use. That doubles the memory of a large
// plant, and has a small one that is busy collect many times a second.
const (
	// A service that runs alone is one of many processes, and so keeps the least garbage.
	serviceRest, plantRest = time.Second / 2, 10 * time.Second
	mostGarbage            = 32 << 20
	// Over less time than this, a large plant's burst of history each second would pass for a flood.
	shortestSpan = time.Second
	// These bound the garbage as a percentage of the data in use, and come before the others.
	leastPercent, mostPercent = 25, 200
)

// collector sets how much garbage may gather: what the process makes in the time rest, within the bounds above.
type collector struct {
	rest time.Duration
	// allocated is all that had been allocated at the time at.
	allocated uint64
	at        time.Time
}

// pace sets the next collection, and does so again after each until ctx ends.
func (c collector) pace(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(heap)
	live, next := heap[0].Value.Uint64(), collector{c.rest, heap[1].Value.Uint64(), time.Now()}
	switch span := next.at.Sub(c.at); {
	case c.at.IsZero():
	case span < shortestSpan && live > mostGarbage:
		next = c
	default:
		perSecond := float64(next.allocated-c.allocated) / max(span, time.Millisecond).Seconds()
		// In a flood, a large plant would otherwise be collecting most of the time, which holds up its commands.
		inFlood := min(perSecond*min(c.rest, time.Second).Seconds(), float64(live))
		garbage := max(min(perSecond*c.rest.Seconds(), mostGarbage), inFlood)
		debug.SetGCPercent(int(min(max(100*garbage/float64(live+1), leastPercent), mostPercent)))
	}
	// The cleanup runs after the next collection. A smaller object might share its memory with one that stays.
	runtime.AddCleanup(new([32]byte), next.pace, ctx)
}
