package export

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	// mostWaiting is how far a receiver may fall behind. It then gets only the latest of each point.
	mostWaiting  = 50_000
	farewellTime = 2 * time.Second
)

// format turns readings into the messages of one protocol. Its methods are called one at a time.
type format interface {
	// connect begins a connection, and returns its will too. It calls sendAll whenever the receiver asks for that.
	connect(ctx context.Context, b mqttclient.Broker, sendAll func()) (*mqttclient.Conn, mqttclient.Message, error)
	// all sends the whole state, as after a connection or a reload, and changes what has happened since.
	all(plant *config.Plant, readings []reading) []mqttclient.Message
	changes(readings []reading) []mqttclient.Message
	// farewell is what is sent, before the will, when the service stops in good order.
	farewell() []mqttclient.Message
}

// sender keeps one broker up to date, at that broker's pace.
type sender struct {
	receiver
	service *service
	format  format
	wake    chan struct{}
	trouble atomic.Pointer[trouble]

	// These are guarded by service.mu.
	choice   choice
	waiting  []reading
	needsAll bool
}

type trouble struct {
	cause error
	since time.Time
}

func newSender(s *service, r receiver, f format) *sender {
	own := &sender{receiver: r, service: s, format: f, wake: make(chan struct{}, 1)}
	own.trouble.Store(&trouble{errors.New("it is not connected yet"), time.Now()})
	return own
}

// startOver and queue are called with service.mu held.
func (s *sender) startOver() { s.waiting, s.needsAll = nil, true }

func (s *sender) queue(changes []reading) {
	for _, r := range changes {
		if !s.needsAll && s.choice.has(r.device, r.point) {
			s.waiting = append(s.waiting, r)
		}
	}
	if len(s.waiting) > mostWaiting {
		s.startOver()
	}
	wait.Wake(s.wake)
}

func (s *sender) askForAll() {
	s.service.mu.Lock()
	defer s.service.mu.Unlock()
	s.startOver()
}

func (s *sender) run(ctx context.Context) {
	isFirst := true
	mqttclient.Redial(ctx, func() {
		err := s.session(ctx)
		if ctx.Err() != nil {
			return
		}
		next, earlier := &trouble{err, time.Now()}, s.trouble.Load()
		if earlier != nil {
			next.since = earlier.since
		}
		if s.trouble.Store(next); earlier == nil || isFirst {
			s.service.env.Log.Warn("readings do not reach a receiver", "receiver", s.name(), "cause", err)
		}
		isFirst = false
	})
}

func (s *sender) session(ctx context.Context) error {
	conn, will, err := s.format.connect(ctx, s.Broker, s.askForAll)
	if err != nil {
		return err
	}
	defer conn.Close()
	// What is under way gets a moment more, and so does the farewell.
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(farewellTime, stop) })()
	s.askForAll()
	for s.trouble.Store(nil); err == nil; {
		select {
		case <-s.wake:
			err = publish(sending, conn, s.next())
		case <-conn.Done():
			err = conn.Err()
		case <-ctx.Done():
			return publish(sending, conn, append(s.format.farewell(), will))
		}
	}
	return err
}

func (s *sender) next() []mqttclient.Message {
	s.service.mu.Lock()
	readings, needsAll, plant := s.waiting, s.needsAll, s.service.plant
	if s.waiting, s.needsAll = nil, false; needsAll {
		readings = s.service.table.chosen(s.choice)
	}
	s.service.mu.Unlock()
	if needsAll {
		return s.format.all(plant, readings)
	}
	return s.format.changes(readings)
}

// publish waits for the broker now and then, so that the backlog stays here, where it can be cut short.
func publish(ctx context.Context, conn *mqttclient.Conn, messages []mqttclient.Message) (err error) {
	for i := 0; i < len(messages) && err == nil; i++ {
		if err = conn.Publish(ctx, messages[i]); err == nil && (i%500 == 499 || i == len(messages)-1) {
			err = conn.Ping(ctx)
		}
	}
	return err
}
