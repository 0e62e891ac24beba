package sdk

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

// timedWrite is a write whose point must be returned to its safe value. It is on disk
// from before it is sent until the policy has journaled the return.
type timedWrite struct {
	storedWrite

	target target
	// wrote is the value of the timed write. It is not known after a restart.
	wrote contracts.Value
	// serial places the timed write among the service's writes. It is zero until that write begins.
	serial uint64
	// waitsFor are the later writes to the point, which must have an outcome before the return is sent.
	waitsFor []*laterWrite
	// returning is set once a return has begun, and acknowledged while the device has accepted the latest.
	returning, acknowledged bool
	cancel                  context.CancelFunc
	// hurried ends when the return cannot wait for its time: the service stops, or a reload changes the point.
	hurried context.Context
	hurry   context.CancelCauseFunc
}

func (tw *timedWrite) name() string { return tw.Device + "/" + tw.Point }

// isOn goes by the definition too, since a name may have come to mean another output.
func (tw *timedWrite) isOn(t target) bool {
	return tw.Device == t.device.Name && strings.EqualFold(tw.Point, t.point.Name) && !tw.isRedefinedBy(t.device.described().generation.plant)
}

// timedWrites makes the returns, with or without the bus.
type timedWrites struct {
	service *service
	store   *timedStore
	alarms  timedAlarms
	work    sync.WaitGroup
	// hurried ends when the service stops.
	hurried context.Context
	hurry   context.CancelCauseFunc
	news    chan struct{} // there is a return to report, or a failed save to try again

	// mu guards the list and the timed writes in it. It is never held while the disk is used.
	mu     sync.Mutex
	list   []*timedWrite
	serial uint64
}

// take stores a timed write that is about to be sent. A stop button is pressed even if that
// fails: it is still released on time, and after a crash it stays on the safe side.
func (tws *timedWrites) take(t *ticket, safe contracts.Value, span time.Duration, request contracts.Request, isStop bool) (*timedWrite, error) {
	tw := &timedWrite{target: t.target, wrote: t.value, storedWrite: storedWrite{Definition: t.definition, Feedback: t.feedback, Settle: t.settle, Return: contracts.Return{
		Site: request.Site, Ticket: t.id, CommandID: request.ID, Principal: request.Principal,
		Device: t.device.Name, Point: t.point.Name, Value: safe, Due: time.Now().Add(span),
	}}}
	tw.hurried, tw.hurry = context.WithCancelCause(tws.hurried)
	tws.mu.Lock()
	tws.list = append(tws.list, tw)
	tws.mu.Unlock()
	if err := tws.store.save(tws.snapshot); err != nil && !isStop {
		tws.drop(tw)
		return nil, fmt.Errorf("the return to the safe value could not be stored: %w", err)
	}
	return tw, nil
}

// owes reports whether a return of the point is still to come, or would after a restart.
func (tws *timedWrites) owes(t target) bool {
	tws.mu.Lock()
	listed := slices.ContainsFunc(tws.list, func(tw *timedWrite) bool { return tw.isOn(t) })
	tws.mu.Unlock()
	return listed || tws.store.wronglyOwes(t.String())
}

// laterWrite is a write that keeps the point's earlier timed writes waiting, since
// only its outcome tells whether they are still owed.
type laterWrite struct {
	target target
	value  contracts.Value
	// own is nil unless the write is itself timed.
	own    *timedWrite
	serial uint64
	// interrupt ends its read-back, and decided is closed when it has an outcome.
	interrupt context.CancelCauseFunc
	decided   chan struct{}
}

// begin is called while w holds the point's lock, so no return is on its way.
func (tws *timedWrites) begin(w *laterWrite) {
	tws.mu.Lock()
	defer tws.mu.Unlock()
	tws.serial++
	if w.serial = tws.serial; w.own != nil {
		w.own.serial = w.serial
	}
	for _, tw := range tws.owedBefore(w.target, w.serial) {
		// A return cannot undo a write of the same value.
		if !tw.Value.Equal(w.value) {
			tw.waitsFor = append(tw.waitsFor, w)
		}
	}
}

// owedBefore is called with tws.mu held.
func (tws *timedWrites) owedBefore(t target, serial uint64) []*timedWrite {
	return slices.DeleteFunc(slices.Clone(tws.list), func(tw *timedWrite) bool {
		return !tw.isOn(t) || tw.serial == 0 || tw.serial >= serial || tw.Status != ""
	})
}

// decide ends the earlier timed writes that w, which may have been sent, has replaced.
func (tws *timedWrites) decide(w *laterWrite, result outcome) {
	tws.endBefore(w.target, w.serial, func(tw *timedWrite) bool {
		switch {
		case tw.Value.Equal(w.value):
			// A return that has been sent as well goes on to its own record.
			return result.landed && !tw.acknowledged
		case tw.Returned:
			return true // its feedback no longer answers to the return
		case w.own != nil:
			// The point is owed a return either way, and the earlier value must not stay for the later time.
			return result.landed || result.Status == contracts.StatusApplied || tw.wrote.Equal(w.value)
		}
		return result.Status == contracts.StatusApplied || result.Status == contracts.StatusSent && result.landed
	})
}

// endBefore ends those of the point's earlier timed writes that replaced picks, with tws.mu held.
func (tws *timedWrites) endBefore(t target, serial uint64, replaced func(*timedWrite) bool) {
	tws.mu.Lock()
	ended := slices.DeleteFunc(tws.owedBefore(t, serial), func(tw *timedWrite) bool { return !replaced(tw) })
	for _, tw := range ended {
		if tw.cancel != nil {
			tw.cancel()
		}
		if tw.acknowledged || tw.Returned {
			// Its return reached the device, and belongs in the journal.
			tw.Status, tw.Time = contracts.StatusSent, time.Now()
		} else {
			tw.hurry(nil)
			tws.list = slices.DeleteFunc(tws.list, func(other *timedWrite) bool { return other == tw })
		}
	}
	tws.mu.Unlock()
	for _, tw := range ended {
		tws.alarms.end(tw.Ticket)
	}
	if len(ended) > 0 {
		tws.save()
		tws.wakeReport()
	}
}

// awaited returns a later write that tw must wait for, or nil.
func (tws *timedWrites) awaited(tw *timedWrite) *laterWrite {
	tws.mu.Lock()
	defer tws.mu.Unlock()
	for ; len(tw.waitsFor) > 0; tw.waitsFor = tw.waitsFor[1:] {
		select {
		case <-tw.waitsFor[0].decided:
		default:
			return tw.waitsFor[0]
		}
	}
	return nil
}

// awaitLater waits until no later write to the point is undecided, and reports whether tw is still owed.
func (tws *timedWrites) awaitLater(ctx context.Context, tw *timedWrite) (owed bool) {
	for w := tws.awaited(tw); w != nil; w = tws.awaited(tw) {
		select {
		case <-w.decided:
		case <-tw.hurried.Done():
			// Its feedback may take longer than the return can wait.
			w.interrupt(context.Cause(tw.hurried))
			<-w.decided
		}
	}
	return ctx.Err() == nil
}

// change applies edit to a timed write that is still open, and reports whether it is.
func (tws *timedWrites) change(tw *timedWrite, edit func()) (open bool) {
	tws.mu.Lock()
	defer tws.mu.Unlock()
	if open = tw.Status == "" && slices.Contains(tws.list, tw); open {
		edit()
	}
	return open
}

// returnLeaving ends the timed writes whose points a reload is about to change, and reports whether any is not back yet.
func (tws *timedWrites) returnLeaving() (waiting bool) {
	tws.mu.Lock()
	defer tws.mu.Unlock()
	for _, tw := range tws.list {
		if t := tw.target; tw.Status == "" && t.point != nil && !t.isRetired() && t.device.isLeaving(t.point) {
			tw.hurry(errRedefined)
			waiting = true
		}
	}
	return waiting
}

// isReturning reports whether the time of a timed write is over. tw may be nil.
func (tws *timedWrites) isReturning(tw *timedWrite) bool {
	tws.mu.Lock()
	defer tws.mu.Unlock()
	return tw != nil && tw.returning
}

// drop forgets a timed write, which may be nil.
func (tws *timedWrites) drop(tw *timedWrite) {
	if tw == nil {
		return
	}
	tw.hurry(nil)
	tws.mu.Lock()
	tws.list = slices.DeleteFunc(tws.list, func(other *timedWrite) bool { return other == tw })
	tws.mu.Unlock()
	tws.save()
}

func (tws *timedWrites) snapshot() timedFile {
	file := timedFile{Version: timedFormat, Writes: []storedWrite{}, Alarms: tws.alarms.list()}
	tws.mu.Lock()
	defer tws.mu.Unlock()
	for _, tw := range tws.list {
		file.Writes = append(file.Writes, tw.storedWrite)
	}
	return file
}

// save is for a change that has happened, whatever the disk says.
func (tws *timedWrites) save() {
	if err := tws.store.save(tws.snapshot); err != nil {
		tws.service.log.Error("the list of timed writes could not be saved, and is tried again", "cause", err)
		tws.wakeReport()
	}
}
