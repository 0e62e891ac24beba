package wire

import (
	"context"
	"slices"
	"sync"
)

// turns is a lock that urgent takers get before the others, each in order of arrival.
type turns struct {
	mu    sync.Mutex
	taken bool
	// queue starts with its urgent takers, and urgent counts them.
	queue  []chan struct{}
	urgent int
}

func (t *turns) take(ctx context.Context, urgent bool) error {
	t.mu.Lock()
	if !t.taken {
		t.taken = true
		t.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	if urgent {
		t.queue = slices.Insert(t.queue, t.urgent, granted)
		t.urgent++
	} else {
		t.queue = append(t.queue, granted)
	}
	t.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	t.mu.Lock()
	place := slices.Index(t.queue, granted)
	if place >= 0 {
		t.remove(place)
	}
	t.mu.Unlock()
	if place < 0 {
		t.give() // it was granted at the same moment
	}
	return ctx.Err()
}

func (t *turns) give() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.taken = len(t.queue) > 0; t.taken {
		close(t.queue[0])
		t.remove(0)
	}
}

func (t *turns) remove(place int) {
	t.queue = slices.Delete(t.queue, place, place+1)
	if place < t.urgent {
		t.urgent--
	}
}

func (t *turns) waiting() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queue)
}
