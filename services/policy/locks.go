package policy

import (
	"context"
	"slices"
	"sync"
)

// locks hands out sets of names, all at once, so that two commands can never
// each hold half of what the other needs. Overlapping sets are served in turn.
type locks struct {
	mu      sync.Mutex
	holders map[string][]*lease
	queue   []*lease
}

// lease is a set of names that is held or waited for.
type lease struct {
	locks   *locks
	names   []string
	granted chan struct{}
	seized  bool // another has taken one of the names without waiting
}

func newLocks() *locks { return &locks{holders: map[string][]*lease{}} }

func (l *locks) acquire(ctx context.Context, names ...string) (*lease, error) {
	wanted := &lease{locks: l, names: names, granted: make(chan struct{})}
	l.mu.Lock()
	l.queue = append(l.queue, wanted)
	l.grant()
	l.mu.Unlock()
	select {
	case <-wanted.granted:
		return wanted, nil
	case <-ctx.Done():
		wanted.release()
		return nil, ctx.Err()
	}
}

// seize holds names beside whoever holds them now. Later comers wait for both.
func (l *locks) seize(names ...string) *lease {
	taken := &lease{locks: l, names: names}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, name := range names {
		for _, holder := range l.holders[name] {
			holder.seized = true
		}
		l.holders[name] = append(l.holders[name], taken)
	}
	return taken
}

// grant is called with l.mu held.
func (l *locks) grant() {
	awaited := map[string]bool{}
	l.queue = slices.DeleteFunc(l.queue, func(next *lease) bool {
		free := !slices.ContainsFunc(next.names, func(name string) bool { return awaited[name] || l.holders[name] != nil })
		for _, name := range next.names {
			if free {
				l.holders[name] = append(l.holders[name], next)
			} else {
				awaited[name] = true
			}
		}
		if free {
			close(next.granted)
		}
		return free
	})
}

// release may be called on a nil lease, and more than once.
func (held *lease) release() {
	if held == nil {
		return
	}
	l, isThis := held.locks, func(other *lease) bool { return other == held }
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queue = slices.DeleteFunc(l.queue, isThis)
	for _, name := range held.names {
		if l.holders[name] = slices.DeleteFunc(l.holders[name], isThis); len(l.holders[name]) == 0 {
			delete(l.holders, name)
		}
	}
	l.grant()
}

// disturbed reports whether one of the names was seized while this lease held it.
func (held *lease) disturbed() bool {
	held.locks.mu.Lock()
	defer held.locks.mu.Unlock()
	return held.seized
}
