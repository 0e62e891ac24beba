package policy

import (
	"context"
	"errors"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/monitor/version"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

var rulesTable = journal.Table[string]("rules_digest")

// recover takes up what the last process left, and records the start. Nothing
// else runs yet.
func (p *policy) recover() error {
	var pointsErr, holdsErr, forkErr, runsErr, namesErr error
	p.partialRuns, runsErr = partialTable.Live(p.journal.Reader)
	p.points, pointsErr = loadPoints(p.journal, p.now)
	p.holds.byID, holdsErr = holdTable.Live(p.journal.Reader)
	p.fork, _, forkErr = forkTable.Get(p.journal, "")
	p.pastNames, _, namesErr = namesTable.Get(p.journal, "")
	if err := errors.Join(p.commands.load(p.grace), p.loadLastUse(), pointsErr, holdsErr, forkErr, runsErr, namesErr); err != nil {
		return err
	}
	p.pastNames = p.pastNames.With(p.rules.Plant)
	if err := p.recorder.reserve.Refill(); err != nil {
		p.log.Warn("no room could be put aside for stops on a full disk", "cause", err)
	}
	// Before the first new record, which would take the number of a lost one.
	if err := errors.Join(p.checkKeptCheckpoint(), p.checkRestored()); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	start := p.rulesRecord("start", "started", p.rules, journal.Details{Version: version.String(), AllowWrites: &p.env.AllowWrites})
	namesTable.Put(&start, "", p.pastNames, false)
	p.recorder.commitEventually(start)
	p.rebindHolds("")
	if p.fork.Foreign != nil {
		p.abandonUndecided()
	}
	p.inherited = map[*command]command{}
	for _, c := range p.commands.live {
		p.inherited[c] = *c
		if c.phase == running {
			p.closeRun(c)
		} else if c.phase != pending && c.phase != done {
			p.resume(c)
		} else if !p.now().Before(c.PendingSince) { // or else the clock was set back, and it expires
			c.expires = time.Now().Add(c.Outcome.ExpiresAt.Sub(p.now()))
		}
	}
	return nil
}

// resume waits out a permit that the last process left open. No clock can say
// how long ago that was, so its whole time is waited, unless a result comes.
func (p *policy) resume(c *command) {
	g := c.Permit
	g.open(c.Signed, nil)
	p.results.Store(g.Ticket, g)
	if c.phase == overdue {
		p.work.start(func() { p.awaitLate(c, g) })
		return
	}
	claim := p.claims.seize(string(c.key()))
	g.lease = p.devices.seize(g.Locks...)
	p.work.start(func() {
		defer claim.release()
		defer g.lease.release()
		// A recall that found the service absent would only cost its interval.
		ctx, cancel := context.WithTimeout(p.ctx, recallInterval)
		defer cancel()
		_ = p.conn.Ready(ctx)
		_, _ = p.await(c, g, 0) // nobody is waiting for the answer
	})
}

// rulesRecord adds the digest of the rules to a record, and the rules themselves
// where they are new. It is called with p.mu held.
func (p *policy) rulesRecord(action, outcome string, set *rules.Set, details journal.Details) journal.Change {
	encoded := set.JSON()
	details.RulesDigest = contracts.Digest(encoded)
	if last, _, _ := rulesTable.Get(p.journal, ""); last != details.RulesDigest { // unreadable counts as new
		details.Rules = encoded
	}
	change := p.ownRecord(action, outcome, details)
	rulesTable.Put(&change, "", details.RulesDigest, false)
	return change
}

func (p *policy) recordStop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusals.recordCounts(p.recorder, p.now(), true)
	change := p.ownRecord("stop", "stopped", journal.Details{})
	change.Urgency = journal.ForStop // or the backlog would be lost
	if err := p.recorder.commit(change); err != nil {
		p.log.Error("the policy stops with records that it could not journal", "count", len(p.recorder.backlog), "cause", err)
	}
}
