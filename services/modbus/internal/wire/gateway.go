package wire

import (
	"context"
	"errors"
	"time"
)

// A gateway goes on waiting for a dead unit after that unit's request has given
// way here. Meanwhile it queues what it is sent, or drops it. A read that was
// dropped can be made again, and a write cannot.

// gatewayWait is how much longer a gateway may be busy with a request that has given way.
func (l *Link) gatewayWait() time.Duration {
	if l.endpoint.Baud != 0 {
		return 0
	}
	return time.Until(l.busyUntil)
}

// awaitGateway holds a write back until a read of its unit has come through, or
// the gateway's wait or the permit is nearly over. It fails only where that read
// gave way to another stop, and the write then gets a second turn.
func (l *Link) awaitGateway(ctx context.Context, r request) error {
	unit, wait := l.unit(r.ID), min(l.gatewayWait(), r.Timeout)
	if deadline, ok := ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)-permitMargin)
	}
	if !r.write || r.Purpose == Heartbeat || wait < slack || unit.isDead() || !unit.wasRead {
		return nil
	}
	probe := r.readRequest(r.first())
	probe.Timeout = wait
	_, err := l.attempt(ctx, probe)
	if isGaveWay(err) || errors.Is(err, errNoAnswer) {
		unit.health = doubtful // not silent, since the gateway may have dropped the probe
	}
	if isGaveWay(err) {
		return unsent{gaveWay{again: true}}
	}
	return nil
}

// take waits for r's turn. Right after a write, a silent unit's read stands
// back for a moment, or it would occupy the gateway just before that write's read-back.
func (l *Link) take(ctx context.Context, r request) error {
	if err := l.turns.take(ctx, r); err != nil || l.endpoint.Baud != 0 || r.write || l.unit(r.ID).health == answering || time.Since(l.wroteAt) > glance {
		return err
	}
	time.Sleep(glance)
	l.turns.give()
	return l.turns.take(ctx, r)
}
