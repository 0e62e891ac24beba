package policy

import (
	"fmt"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
)

// phase is where a command stands. It changes only in this file.
//
//	judging ─┬─▶ pending ─┬─▶ permitted ─▶ overdue or running
//	         └────────────┴───────┴───────────┴─▶ done
type phase int

const (
	// judging is a new command's, of which the journal knows nothing yet.
	judging phase = iota
	// pending waits for a confirmation or an approval, and is then judged afresh.
	pending
	// permitted holds its locks, and waits for its service's result.
	permitted
	// overdue has been recorded as unknown and has let go of its locks. A late result is still taken.
	overdue
	// running is a run whose steps are being carried out, each as a command of its own.
	running
	done
)

var nextPhases = map[phase][]phase{
	judging:   {pending, permitted, done},
	pending:   {pending, permitted, done},
	permitted: {overdue, running, done},
	running:   {done},
	overdue:   {done},
}

func (ph phase) String() string {
	return [...]string{"judging", "pending", "permitted", "overdue", "running", "done"}[ph]
}

// undecided reports whether a command can still be permitted.
func (ph phase) undecided() bool { return ph == judging || ph == pending }

// storedPhase is that of a command as it was read from the journal.
func (c *command) storedPhase() phase {
	switch {
	case c.Outcome.Status == contracts.StatusPending:
		return pending
	case c.Outcome.Status == contracts.StatusRunning:
		return running
	case c.Permit == nil:
		return done
	case c.Permit.Overdue:
		return overdue
	}
	return permitted
}

// transition is a command's move to another phase, which takes effect once it is on disk.
type transition struct {
	command *command
	next    command
	change  journal.Change
}

// moveTo prepares a transition, with its record. edit may add to both before they are encoded.
func (c *command) moveTo(to phase, o contracts.Outcome, at time.Time, edit func(*command, *journal.Record)) transition {
	if !slices.Contains(nextPhases[c.phase], to) {
		panic(fmt.Sprintf("the command %s cannot go from %s to %s", c.key(), c.phase, to))
	}
	t := transition{command: c, next: *c}
	o.Time = at.Round(0)
	switch t.next.phase, t.next.Outcome = to, o; to {
	case overdue:
		t.next.Permit.Overdue = true
	case running, done:
		t.next.Permit = nil
	}
	record := journal.Record{
		Time: o.Time, Actor: c.request.Principal, Action: c.request.Action, Target: t.next.target(), Outcome: string(o.Status),
		Details: journal.Details{
			CommandID: o.CommandID, Equipment: c.Equipment, EquipmentAction: c.EquipmentAction, OperatorID: c.request.OperatorID, Reason: c.request.Reason, Summary: o.Summary,
			Before: o.Before, Value: o.Value, ReadBack: o.ReadBack, For: o.For, Needs: o.Needs,
			ApprovedBy: o.ApprovedBy, Data: o.Data, Error: o.Error, Message: o.Message, Late: c.phase == overdue,
			Run: c.StepOf.ID, Requester: c.StepOf.Principal,
		},
	}
	if to != running {
		record.Details.Steps = o.Steps
	}
	if c.phase == judging {
		record.Details.Signed = &c.Signed
	}
	if edit != nil {
		edit(&t.next, &record)
	}
	t.change.Records = append(t.change.Records, record)
	commandTable.Put(&t.change, string(c.key()), &t.next, to != done)
	return t
}

// refuse prepares the end of a command that was never permitted.
func (c *command) refuse(status contracts.Status, why *contracts.Error, at time.Time) transition {
	return c.moveTo(done, refused(c.Outcome, status, why), at, nil)
}

// apply leaves the request alone, since that is read without the lock.
func (t transition) apply() {
	c, next := t.command, t.next
	c.phase, c.Outcome, c.Confirmed, c.IsStop, c.Permit = next.phase, next.Outcome, next.Confirmed, next.IsStop, next.Permit
	c.PendingSince, c.expires, c.RequesterKey, c.Definition = next.PendingSince, next.expires, next.RequesterKey, next.Definition
	c.Points, c.run = next.Points, next.run
}
