package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// maxBacklog bounds the bytes that may arrive without holding a reply.
	maxBacklog = 4096
	// glance is how often a wait for a reply considers giving up early.
	glance = 100 * time.Millisecond
	// Of a silent unit's retries, one in this many gets the whole timeout, so a slow unit can come back.
	patientRetry = 5
)

var errHungUp = errors.New("the connection was closed before a reply came")

// Link is the one connection to an endpoint, which all its units share. It
// connects when needed, and has one request under way at a time.
type Link struct {
	endpoint Endpoint
	turns    turns

	// These belong to whoever has the turn.
	stream      *stream
	transaction uint16
	// unanswered counts the requests that the stream has left unanswered in a row.
	unanswered int
	// owed says that a late reply may be among the stream's bytes.
	owed bool
	// freeAt is when the next request may be sent.
	freeAt time.Time
	units  [256]struct {
		silences int
		slowest  time.Duration
	}

	mu sync.Mutex
	// lateUntil is how long an RTU reply by that unit and function could be a late one.
	lateUntil map[[2]byte]time.Time
}

// NewLink returns a link that is not connected yet.
func NewLink(endpoint Endpoint) *Link {
	return &Link{endpoint: endpoint, lateUntil: map[[2]byte]time.Time{}}
}

// Close waits for the request under way, and hangs up.
func (l *Link) Close() {
	_ = l.turns.take(context.Background(), true) // fails only when its context ends
	defer l.turns.give()
	l.hangUp()
}

func (l *Link) hangUp() {
	if l.stream != nil {
		l.stream.close()
	}
	l.stream, l.unanswered, l.owed = nil, 0, false
}

// clearAt is when a reply by that unit and function can no longer be mistaken for a late one.
func (l *Link) clearAt(unit, function byte) time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lateUntil[[2]byte{unit, function}]
}

// do waits for r's turn, and returns the PDU of a good reply.
func (l *Link) do(ctx context.Context, r request) ([]byte, error) {
	for {
		// A late reply is waited out without the turn, so other units go on.
		if err := sleepUntil(ctx, l.clearAt(r.ID, r.pdu[0])); err != nil {
			return nil, unsent{err}
		}
		if err := l.turns.take(ctx, r.write); err != nil {
			return nil, unsent{err}
		}
		if time.Until(l.clearAt(r.ID, r.pdu[0])) <= 0 {
			defer l.turns.give()
			return l.exchange(ctx, r)
		}
		l.turns.give()
	}
}

// exchange is called with the turn. A read is repeated once if an old
// connection turns out to be closed; a write never is.
func (l *Link) exchange(ctx context.Context, r request) ([]byte, error) {
	old := l.stream
	reply, err := l.attempt(ctx, r)
	if !r.write && old != nil && errors.Is(err, errHungUp) {
		return l.attempt(ctx, r)
	}
	return reply, err
}

func (l *Link) attempt(ctx context.Context, r request) ([]byte, error) {
	if err := l.prepare(ctx, r); err != nil {
		return nil, unsent{err}
	}
	l.transaction++
	frame := frameTCP(l.transaction, r)
	if l.endpoint.RTU {
		frame = frameRTU(r)
	}
	// The last moment at which a permit that has run out can stop a write.
	if err := ctx.Err(); err != nil {
		return nil, unsent{err}
	}
	sent := time.Now()
	if n, err := l.stream.send(frame, sent.Add(r.Timeout)); err != nil {
		l.hangUp()
		if err = fmt.Errorf("%w: %w", errHungUp, err); n == 0 {
			err = unsent{err}
		}
		return nil, err
	}
	if r.write {
		ctx = context.WithoutCancel(ctx)
	}
	reply, err := l.await(ctx, r, sent)
	if err == nil {
		l.unanswered, l.freeAt = 0, time.Now().Add(max(l.endpoint.frameGap(), r.Pause))
		err = r.check(reply)
	}
	if unit := &l.units[r.ID]; Answered(err) {
		unit.silences, unit.slowest = 0, max(unit.slowest-unit.slowest/16, time.Since(sent))
	} else if ctx.Err() == nil {
		unit.silences++
	}
	// Where a TCP frame was wrong, the start of the next cannot be trusted.
	if errors.Is(err, errHungUp) || !l.endpoint.RTU && errors.Is(err, ErrGarbled) || l.unanswered >= 2 {
		l.hangUp()
	}
	return reply, err
}

// prepare leaves the link connected, and clear of bytes that answer nothing.
func (l *Link) prepare(ctx context.Context, r request) error {
	if err := cmp.Or(sleepUntil(ctx, l.freeAt), sleepUntil(ctx, l.clearAt(r.ID, r.pdu[0]))); err != nil {
		return err
	}
	if l.stream != nil && !l.stream.collect() {
		l.hangUp()
	}
	if l.stream == nil {
		port, err := l.endpoint.open(ctx, r.Timeout)
		if err != nil {
			return err
		}
		l.stream = newStream(port)
	}
	if l.endpoint.RTU || !l.owed {
		l.stream.received = nil
	}
	return nil
}

func (l *Link) await(ctx context.Context, r request, sent time.Time) (reply []byte, err error) {
	s, deadline := l.stream, sent.Add(r.Timeout)
	timer := time.NewTimer(min(glance, r.Timeout))
	defer timer.Stop()
	for {
		select {
		case chunk, open := <-s.chunks:
			if !open {
				l.expectLate(r, deadline)
				return nil, errHungUp
			}
			if s.add(chunk); l.endpoint.RTU {
				reply = findRTU(s.received, r)
			} else {
				reply, s.received, err = findTCP(s.received, l.transaction, r)
			}
			if reply != nil || err != nil {
				return reply, err
			}
			if len(s.received) > maxBacklog {
				l.expectLate(r, deadline)
				return nil, garbled("%d bytes that hold no reply", len(s.received))
			}
		case <-ctx.Done():
			if l.endpoint.RTU {
				l.freeAt = deadline // the unit may be about to speak
			}
			l.expectLate(r, deadline)
			return nil, ctx.Err()
		case now := <-timer.C:
			switch {
			case len(s.chunks) > 0:
			case l.endpoint.RTU && len(s.received) == r.replySize+3 && beginsReply(s.received, r):
				return nil, garbled("its checksum is wrong")
			case !now.Before(deadline):
				l.unanswered++
				l.expectLate(r, deadline.Add(r.Timeout))
				return nil, l.silence(r)
			case l.shouldYield(r, now.Sub(sent)):
				l.expectLate(r, deadline)
				return nil, errors.New("still no answer")
			}
			timer.Reset(min(glance, time.Until(deadline)))
		}
	}
}

// expectLate notes that the reply to r may yet come. On TCP its transaction id will give it away.
func (l *Link) expectLate(r request, until time.Time) {
	if l.owed = true; l.endpoint.RTU {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.lateUntil[[2]byte{r.ID, r.pdu[0]}] = until
	}
}

// silence explains a timeout by what did arrive.
func (l *Link) silence(r request) error {
	received := l.stream.received
	switch {
	case len(received) == 0:
		return fmt.Errorf("no answer within %v", r.Timeout)
	case l.endpoint.RTU && beginsReply(received, r), !l.endpoint.RTU && len(received) >= 2 && uint16(received[0])<<8|uint16(received[1]) == l.transaction:
		return garbled("it breaks off or is damaged, after %d bytes", len(received))
	}
	l.unanswered = 2 // the stream has lost its place
	return fmt.Errorf("no answer within %v, only %d stray bytes; check the framing, the line's settings and slave_id", r.Timeout, len(received))
}

// shouldYield reports whether to stop waiting for a unit that was silent last
// time too, because its neighbours want the link. RTU never does: a reply
// could collide with the next request.
func (l *Link) shouldYield(r request, waited time.Duration) bool {
	unit := l.units[r.ID]
	return !l.endpoint.RTU && !r.write && unit.silences%patientRetry != 0 && waited > 2*unit.slowest && l.turns.waiting() > 0
}

func sleepUntil(ctx context.Context, t time.Time) error {
	wait := time.Until(t)
	if wait <= 0 {
		return nil
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(wait):
		return nil
	}
}
