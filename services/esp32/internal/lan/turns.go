package lan

import (
	"context"
	"net/netip"
	"sync"
)

// Turns lets one caller at a time have an address. The zero value is ready.
type Turns struct {
	mu sync.Mutex
	// held has a channel for each address in use, closed when it is free again.
	held map[netip.AddrPort]chan struct{}
}

// Take waits until nobody else has the address.
func (t *Turns) Take(ctx context.Context, address netip.AddrPort) (release func(), err error) {
	for {
		t.mu.Lock()
		free, inUse := t.held[address]
		if !inUse {
			break
		}
		t.mu.Unlock()
		select {
		case <-free:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer t.mu.Unlock()
	if t.held == nil {
		t.held = map[netip.AddrPort]chan struct{}{}
	}
	free := make(chan struct{})
	t.held[address] = free
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.held, address)
		close(free)
	}, nil
}
