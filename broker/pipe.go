package broker

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// A writer waits while mostPiped bytes are unread, about as it would on a socket.
	mostPiped = 4 << 20
	// A buffer that a burst has grown past keptPiped is let go once it is read.
	keptPiped = 128 << 10
)

// pipe is one end of a connection in memory. Unlike [net.Pipe] it has buffers,
// without which a client and the broker could each wait for the other to read.
type pipe struct{ in, out *flow }

func newPipe() (pipe, pipe) {
	a, b := newFlow(), newFlow()
	return pipe{a, b}, pipe{b, a}
}

// flow is one direction of a pipe.
type flow struct {
	mu             sync.Mutex
	unread         bytes.Buffer
	reader, writer side
}

// side is where a flow's reader or its writer waits.
type side struct {
	sync.Cond
	deadline time.Time
	closed   bool
}

func newFlow() *flow {
	f := &flow{}
	f.reader.L, f.writer.L = &f.mu, &f.mu
	return f
}

func (s *side) problem() error {
	switch {
	case s.closed:
		return net.ErrClosed
	case !s.deadline.IsZero() && time.Until(s.deadline) <= 0:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// await is called with the lock held.
func (s *side) await(ready func() bool) error {
	for {
		if err := s.problem(); err != nil || ready() {
			return err
		}
		if s.deadline.IsZero() {
			s.Wait()
			continue
		}
		timer := time.AfterFunc(time.Until(s.deadline), s.wake)
		s.Wait()
		timer.Stop()
	}
}

func (s *side) wake() {
	s.L.Lock()
	defer s.L.Unlock()
	s.Broadcast()
}

func (s *side) setDeadline(t time.Time) error {
	s.L.Lock()
	defer s.L.Unlock()
	s.deadline = t
	s.Broadcast()
	return nil
}

func (f *flow) close(s *side) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s.closed = true
	f.reader.Broadcast()
	f.writer.Broadcast()
}

// Read finishes what the other end wrote before it closed.
func (p pipe) Read(b []byte) (int, error) {
	f := p.in
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.reader.await(func() bool { return f.unread.Len() > 0 || f.writer.closed }); err != nil {
		return 0, err
	}
	n, err := f.unread.Read(b)
	if f.unread.Len() == 0 && f.unread.Cap() > keptPiped {
		f.unread = bytes.Buffer{}
	}
	f.writer.Broadcast()
	return n, err
}

func (p pipe) Write(b []byte) (int, error) {
	f := p.out
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.writer.await(func() bool { return f.unread.Len() < mostPiped || f.reader.closed }); err != nil {
		return 0, err
	}
	if f.reader.closed {
		return 0, syscall.EPIPE
	}
	f.reader.Broadcast()
	return f.unread.Write(b)
}

func (p pipe) Close() error {
	p.in.close(&p.in.reader)
	p.out.close(&p.out.writer)
	return nil
}

func (p pipe) SetReadDeadline(t time.Time) error  { return p.in.reader.setDeadline(t) }
func (p pipe) SetWriteDeadline(t time.Time) error { return p.out.writer.setDeadline(t) }

func (p pipe) SetDeadline(t time.Time) error {
	return errors.Join(p.SetReadDeadline(t), p.SetWriteDeadline(t))
}

var inProcess = &net.UnixAddr{Net: "pipe", Name: "this process"}

func (pipe) LocalAddr() net.Addr  { return inProcess }
func (pipe) RemoteAddr() net.Addr { return inProcess }
