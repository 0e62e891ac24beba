package sdk

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

const (
	// A spent ticket is kept this long, to repeat its result to a policy that missed it.
	ticketMemory = 15 * time.Minute
	mostTickets  = 8192
	// mostEnded of them are enough, since commands stop while the policy cannot be reached.
	mostEnded = 1024
	// A reload waits this long for the permit of a stop that has been planned.
	stopPatience = 2 * time.Second
	// The policy permits no more stops under a name that it has given up, so only a permit that is on its way can still come.
	oldNamePatience = 400 * time.Millisecond
)

var (
	errRecalled   = contracts.Errorf("recalled", "the policy recalled the permit before the write left")
	errSuperseded = contracts.Errorf("superseded", "a safe write to the same point came first")
	errStopping   = contracts.Errorf(contracts.CodeServiceOffline, "the service is shutting down")
	errRedefined  = contracts.Errorf(contracts.CodeDefinitionChanged, "a reload has changed or removed what this concerns; ask again")
	errExpired    = contracts.Errorf("permit_expired", "the permit ran out before the write could leave")
)

// ticket is a plan that can be carried out once. It exists only in this
// process, so no permit outlives a restart.
type ticket struct {
	id            string
	plan, request string // digests
	issued        time.Time
	serial        uint64

	// Either a write,
	target
	value      contracts.Value
	definition string
	// mayStop says that the value may be the point's safe one.
	mayStop bool
	// mustStay says that the write is no press of a button: it is the safe value,
	// the policy knows it to be latched, or it was asked to last.
	mustStay bool
	// or a frame, whose target watches all its points,
	frame []framed
	// or an announced action, with the serial of its generation. Of its target it has at most the device.
	do        func(context.Context) (Done, error)
	plannedBy uint64

	// isSent says that a write has only its read-back left.
	isSent atomic.Bool

	// The rest is guarded by tickets.mu.
	spent, safe bool
	// stopWrite keeps the bytes from leaving; stopAll also ends the read-back.
	stopWrite, stopAll context.CancelCauseFunc
	result             []byte
}

// hasEnded is called with tickets.mu held.
func (t *ticket) hasEnded() bool {
	return t.result != nil || !t.spent && time.Since(t.issued) > contracts.TicketLife
}

// isVoid reports whether a reload has changed what the plan rests on. An action may rest on anything of its device.
func (t *ticket) isVoid() bool {
	if t.device == nil {
		return false
	}
	t.device.mu.Lock()
	defer t.device.mu.Unlock()
	if t.do != nil {
		return t.plannedBy < t.device.changedAt
	}
	return t.device.isRetired(t.point) || !t.mayStop && t.device.anyRetired(t.watched)
}

// isLeaving reports whether a reload that is under way will make the ticket void.
func (t *ticket) isLeaving() bool {
	switch {
	case t.device == nil:
		return false
	case t.do == nil:
		return t.device.isLeaving(t.point) || t.device.isLeaving(t.watched...)
	}
	t.device.mu.Lock()
	defer t.device.mu.Unlock()
	return t.device.change != nil
}

type tickets struct {
	mu      sync.Mutex
	byID    map[string]*ticket
	byAge   []*ticket
	running map[*ticket]bool
	serial  uint64
	// lastSafe is the newest ticket at the time of each point's last safe write.
	lastSafe map[place]uint64
	closed   bool
	work     sync.WaitGroup
}

func newTickets() *tickets {
	return &tickets{byID: map[string]*ticket{}, running: map[*ticket]bool{}, lastSafe: map[place]uint64{}}
}

func (ts *tickets) issue(t *ticket) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t.isVoid() {
		return errRedefined
	}
	ts.serial++
	t.issued, t.serial = time.Now(), ts.serial
	ts.byID[t.id], ts.byAge = t, append(ts.byAge, t)
	for len(ts.byAge) > mostTickets || time.Since(ts.byAge[0].issued) > ticketMemory || len(ts.byAge) > mostEnded && ts.byAge[0].hasEnded() {
		delete(ts.byID, ts.byAge[0].id)
		ts.byAge[0], ts.byAge = nil, ts.byAge[1:]
	}
	return nil
}

// spend uses up the permit's ticket, and returns it. A ticket that was already
// spent gives its result, once it has one; a recall also stops its write.
func (ts *tickets) spend(permit contracts.Permit) (t *ticket, result []byte, known bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t = ts.byID[permit.Ticket]
	switch {
	case t == nil || t.plan != permit.Plan:
		return nil, nil, false
	case !t.spent:
		t.spent, t.safe = true, permit.Safe
		return t, nil, true
	case permit.Deadline == 0 && ts.running[t]:
		t.stopWrite(errRecalled)
	}
	return nil, t.result, true
}

// start runs act for a spent ticket, unless a safe write has voided it. writing
// ends when no byte may leave any more, and acting when the read-back must end.
func (ts *tickets) start(parent context.Context, t *ticket, act func(writing, acting context.Context)) error {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	switch {
	case ts.closed:
		return errStopping
	case t.isVoid() || !t.safe && t.isLeaving():
		return errRedefined
	case t.do != nil:
	case t.safe:
		ts.lastSafe[t.place()] = ts.serial
		for other := range ts.running {
			if other.place() == t.place() && !other.safe {
				other.stopAll(errSuperseded)
			}
		}
	case t.serial <= ts.lastSafe[t.place()]:
		return errSuperseded
	}
	acting, stopAll := context.WithCancelCause(parent)
	writing, stopWrite := context.WithCancelCause(acting)
	t.stopWrite, t.stopAll, ts.running[t] = stopWrite, stopAll, true
	ts.work.Go(func() {
		defer stopAll(nil)
		act(writing, acting)
	})
	return nil
}

func (ts *tickets) finish(t *ticket, result []byte) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.result = result
	delete(ts.running, t)
}

// stopLeaving keeps all but stops from reaching what a reload is about to change.
func (ts *tickets) stopLeaving() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for t := range ts.running {
		if !t.safe && t.isLeaving() {
			t.stopWrite(errRedefined)
		}
	}
}

// whenNoneLeaving calls retire, unless a command is running on what a reload is
// about to change, or a stop for it is on its way. No ticket is issued meanwhile.
// In a hurry it does not wait for a read-back, whose outcome is then unknown,
// nor long for a stop whose point does not keep its name.
func (ts *tickets) whenNoneLeaving(retire func(), inAHurry bool, keepsName func(device, point string) bool) (called bool) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for t := range ts.running {
		if t.isLeaving() && (!inAHurry || !t.isSent.Load()) {
			return false
		}
	}
	for _, t := range ts.byAge {
		age := time.Since(t.issued)
		if !t.mayStop || t.result != nil || age >= stopPatience || !t.isLeaving() {
			continue
		}
		if !inAHurry || !t.isSent.Load() && (age < oldNamePatience || keepsName(t.device.Name, t.point.Name)) {
			return false
		}
	}
	retire()
	return true
}

// close starts nothing more, and stops the writes that have not left, except
// those of a safe value. ts.work can then be waited for.
func (ts *tickets) close() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.closed = true
	for t := range ts.running {
		if !t.safe {
			t.stopWrite(errStopping)
		}
	}
}

// permitContext ends with a permit. Its Err looks at the clocks, because after
// a pause of the process or the machine a timer may not have fired yet.
type permitContext struct {
	context.Context
	deadline time.Time
	cancel   context.CancelCauseFunc
}

func withPermit(parent context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	early, cancel := context.WithCancelCause(parent)
	ctx, stop := context.WithDeadlineCause(early, deadline, errExpired)
	return permitContext{ctx, deadline, cancel}, func() { stop(); cancel(nil) }
}

func (c permitContext) Err() error {
	// The wall clock runs on while a machine sleeps, and the monotonic one may
	// not. A wall clock that jumps can only make this refuse.
	if now := time.Now(); !now.Before(c.deadline) || !now.Round(0).Before(c.deadline.Round(0)) {
		c.cancel(errExpired)
	}
	return c.Context.Err()
}
