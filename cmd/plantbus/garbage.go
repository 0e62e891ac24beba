package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// limitGarbage collects sooner as the heap grows, until ctx ends. Go lets as much garbage
// gather as there is data in use, which suits a small plant, and doubles the memory of a large one.
func limitGarbage(ctx context.Context) {
	if ctx.Err() != nil {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(garbagePercent(live[0].Value.Uint64()))
	// The cleanup runs after the next collection. A smaller object might share its memory with one that stays.
	runtime.AddCleanup(new([32]byte), limitGarbage, ctx)
}

// garbagePercent allows 32 MiB of garbage, within a quarter of what is in use and all of it.
func garbagePercent(live uint64) int {
	return int(min(max(100*(32<<20)/max(live, 1), 25), 100))
}
