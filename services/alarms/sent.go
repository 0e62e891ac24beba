package alarms

import (
	"context"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
	"github.com/plantbus/plantbus/services/alarms/internal/watch"
)

// sentOrder is an order that has gone to the policy. The journal decides
// whether it counts, so it is kept until that is known. Its JSON is a stored format.
type sentOrder struct {
	Order  contracts.Order `json:"order"`
	Digest string          `json:"digest"`
	Sent   time.Time       `json:"sent"`
	// Seen is the alarm as it was then, which is all that the order covers.
	Seen alarm.Alarm `json:"seen"`
	// Watch is the one that the order adds or ends.
	Watch *watch.Watch `json:"watch,omitempty"`
	// Done marks one that was carried out. It is kept so that a replay cannot find its record, and count again.
	Done bool `json:"done,omitzero"`

	// awaited is set while a caller waits for the policy's answer.
	awaited bool
}

// begin notes an order that vet accepts, which is called with b.mu held. An alarm has one undecided order at a
// time, so that the board and the journal have them in the same sequence.
func (b *board) begin(ctx context.Context, o contracts.Order, digest string, vet func(*sentOrder) error) (*sentOrder, error) {
	for {
		b.mu.Lock()
		sent, err := b.tryBegin(o, digest, vet)
		decided := b.decided
		b.mu.Unlock()
		if sent != nil || err != nil {
			return sent, err
		}
		select {
		case <-decided:
		case <-ctx.Done():
			return nil, contracts.Errorf(contracts.CodeBusy, "nothing has changed, since the policy has yet to answer an earlier order about %s; look at the alarm again once it does", o.Alarm)
		}
	}
}

// tryBegin returns neither an order nor an error while an earlier one is undecided. It is called with b.mu held.
func (b *board) tryBegin(o contracts.Order, digest string, vet func(*sentOrder) error) (*sentOrder, error) {
	b.orders = slices.DeleteFunc(b.orders, func(sent *sentOrder) bool { return sent.Done && time.Since(sent.Order.Time) > 2*orderLife })
	for _, sent := range b.orders {
		switch {
		case sent.Done && sent.Digest == digest:
			return nil, contracts.Errorf(contracts.CodeInvalidArguments, "this very order has been carried out already")
		case !sent.Done && sent.Order.Alarm == o.Alarm:
			return nil, nil
		}
	}
	sent := &sentOrder{Order: o, Digest: digest, Sent: time.Now(), awaited: true}
	if a := b.alarms[o.Alarm]; a != nil {
		sent.Seen = *a
	}
	if err := vet(sent); err != nil {
		return nil, err
	}
	b.orders = append(b.orders, sent)
	return sent, nil
}

// doubt marks an order that the policy has not answered, so that settleOrders looks for it in the journal.
func (b *board) doubt(sent *sentOrder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	sent.awaited = false
}

func (b *board) inDoubt() []*sentOrder {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(b.orders), func(sent *sentOrder) bool { return sent.Done || sent.awaited })
}

// abandon forgets an order that the journal does not have, and never will.
func (b *board) abandon(sent *sentOrder) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.orders = slices.DeleteFunc(b.orders, func(other *sentOrder) bool { return other == sent })
	b.signalDecided()
}

// carryOut applies an order that the journal has. overtaken says that the alarm
// has come back or got worse since it was seen, which has undone the order again.
func (b *board) carryOut(sent *sentOrder, now time.Time) (_ contracts.Alert, overtaken bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.signalDecided()
	if sent.Done = true; sent.Watch != nil {
		b.carryOutWatch(sent)
		return contracts.Alert{}, false
	}
	o, a := sent.Order, b.alarms[sent.Order.Alarm]
	if a == nil || a.Since.IsZero() { // it has cleared, and left the list
		a = new(sent.Seen.Over(now))
		b.alarms[o.Alarm] = a
	}
	var changes []contracts.Transition
	switch o.Kind {
	case contracts.OrderAcknowledge:
		changes = a.AcknowledgeAsSeen(sent.Seen, now, o.Principal, o.Reason)
	case contracts.OrderShelve:
		changes = a.ShelveAsSeen(sent.Seen, now, contracts.Shelf{Until: sent.Sent.Add(o.For.Duration()), By: o.Principal, Reason: o.Reason})
	default:
		changes = []contracts.Transition{a.Unshelve(now, o.Principal, o.Reason)}
	}
	b.record(changes...)
	return a.Alert, len(changes) > 1
}

// signalDecided is called with b.mu held.
func (b *board) signalDecided() {
	close(b.decided)
	b.decided = make(chan struct{})
}
