package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
)

const codeDiverged = "journal_diverged"

// abandonUndecided is for a journal that may have lost records. What it has as undecided may have
// been denied or carried out since, so none of it may go on. It is called with p.mu held.
func (p *policy) abandonUndecided() {
	for _, c := range p.commands.pending() {
		p.abandon(c, c.Outcome.Steps)
	}
	for _, c := range p.commands.live {
		if c.run != nil {
			c.run.end(errors.New("a journal that has diverged"))
		}
		// Its driver knows what became of a permit, and a recall starts nothing.
		if g := c.Permit; c.phase == permitted && g.ended != nil && !g.Safe {
			p.work.start(func() { p.recall(g) })
		}
	}
	for c, found := range p.inherited {
		if found.phase == running {
			p.closeRun(&found)
		} else if c.Outcome.Status == contracts.StatusExpired {
			p.abandon(&found, found.Outcome.Steps)
		}
	}
	p.inherited = nil
}

// abandon ends a command whose later records may be lost. It is called with p.mu held.
func (p *policy) abandon(c *command, steps []contracts.Step) {
	o := refused(c.Outcome, contracts.StatusUnknown, contracts.Errorf(codeDiverged,
		"its outcome is not known: the journal may have lost records, as in a restore, and this command was still open in what is left. "+
			"It may have been carried out, or denied. Nothing more is sent under this command_id; look at the plant before asking again"))
	o.Steps = slices.Clone(steps)
	for i, step := range steps {
		if step.Status == contracts.StatusNotDone || step.Status == contracts.StatusPartial {
			o.Steps[i].Status, o.Steps[i].Message = contracts.StatusUnknown, ""
		}
	}
	t := c.moveTo(done, o, p.now(), nil)
	if t.change.Urgency = journal.ForStop; c.phase != pending {
		p.notePartial(&t.change, c, fmt.Sprintf("%s, which %s ran as %s, may be half done: the journal has lost how it ended", o.Action, c.request.Principal, o.CommandID))
	}
	p.commands.commitEventually(t)
}

// lossWarning keeps a requester from taking a command that the journal lacks for one that never came.
func (f fork) lossWarning() string {
	at := cmp.Or(f.Foreign, &contracts.Checkpoint{Time: f.Accepted}).Time
	if at.IsZero() {
		return ""
	}
	return fmt.Sprintf(". The journal lost records at about %s, as in a restore: a command from before then may have been carried out, so look at the plant before sending it again", at.Format(time.RFC3339))
}
