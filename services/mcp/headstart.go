package mcp

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// longestHeadStart is several times what a command needs of the processors. The rest of a slow one is waiting.
	longestHeadStart = 50 * time.Millisecond
	// fewCalls at once leave the processors enough room for a command, and never give way.
	fewCalls = 4
)

// headStarts lets a command go before a flood of reads. Its many steps would each wait behind all of them.
// The zero value is ready.
type headStarts struct {
	mu sync.Mutex
	// running has a channel for each command under way, which is closed when its head start is over.
	running map[<-chan struct{}]bool
}

// begin gives a command its head start, until end or for [longestHeadStart].
func (h *headStarts) begin() (end func()) {
	ctx, cancel := context.WithTimeout(context.Background(), longestHeadStart)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running == nil {
		h.running = map[<-chan struct{}]bool{}
	}
	h.running[ctx.Done()] = true
	return func() {
		cancel()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.running, ctx.Done())
	}
}

// giveWay waits for the commands that came before it, and for no later one, so commands cannot shut reads out.
func (h *headStarts) giveWay() {
	h.mu.Lock()
	earlier := slices.Collect(maps.Keys(h.running))
	h.mu.Unlock()
	for _, over := range earlier {
		<-over
	}
}
