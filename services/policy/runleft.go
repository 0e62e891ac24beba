package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/sdk/config"
)

// partialAlarm is how long a partial run's alarm is active. The alarms service keeps it until it is acknowledged.
const partialAlarm = 24 * time.Hour

var partialTable = journal.Table[contracts.Alarm]("partial_run")

// changes is what a run has left otherwise than it found it.
type changes struct {
	// any says that a write has reached a device, or may have.
	any bool
	// left goes by point or, for a pulse, by equipment.
	left map[string]string
}

// note takes the outcome of one write. before is what the point held before the run wrote it, if that
// is known. It reports whether the write has reached the device, or may have.
func (c *changes) note(step procedure.Step, point string, before contracts.Value, o contracts.Outcome) bool {
	isDone := o.Status == contracts.StatusApplied || o.Status == contracts.StatusSent
	if !isDone && o.Status != contracts.StatusMismatch && o.Status != contracts.StatusUnknown {
		return false
	}
	if c.any = true; c.left == nil {
		c.left = map[string]string{}
	}
	was := ""
	if !before.IsZero() {
		was = ", and was " + before.String()
	}
	switch isPulse := step.For > 0 && step.Equipment != ""; {
	case isPulse && step.Action == config.Reset:
	case isPulse && isDone && step.Action == config.Stop && strings.HasSuffix(c.left[step.Equipment], config.Start):
		delete(c.left, step.Equipment)
	case isPulse:
		c.left[step.Equipment] = fmt.Sprintf("%s was told to %s", step.Equipment, step.Action)
	case o.Status == contracts.StatusMismatch && !o.ReadBack.IsZero() && !o.ReadBack.Equal(o.Value):
		c.left[point] = fmt.Sprintf("%s was sent %s and reads %s%s", point, o.Value, o.ReadBack, was)
	case !isDone:
		c.left[point] = fmt.Sprintf("%s may be %s (%s)%s", point, o.Value, o.Status, was)
	case !before.IsZero() && o.Value.Equal(before):
		delete(c.left, point)
	default:
		c.left[point] = fmt.Sprintf("%s is %s%s", point, o.Value, was)
	}
	return true
}

func (c *changes) has(point string) bool { return c.left[point] != "" }

func (c *changes) words() string { return strings.Join(slices.Sorted(maps.Values(c.left)), "; ") }

// notePartial keeps an alarm of its own for each run. It is called with p.mu held.
func (p *policy) notePartial(change *journal.Change, c *command, detail string) {
	key := string(c.key())
	p.partialRuns[key] = contracts.Alarm{Target: c.target(), Detail: detail, Time: p.now(), Affects: slices.Concat(p.rules.Names.Equipment(c.Points), c.Points)}
	partialTable.Put(change, key, p.partialRuns[key], true)
}

// forgetPartial is called with p.mu held.
func (p *policy) forgetPartial() {
	for key, alarm := range p.partialRuns {
		if p.now().Sub(alarm.Time) > partialAlarm {
			var change journal.Change
			partialTable.Delete(&change, key)
			delete(p.partialRuns, key)
			p.recorder.commitEventually(change)
		}
	}
}

// closeRun ends a run that the last process left, by what the journal has of its
// writes. Nothing is resumed, and nothing put back. It is called with p.mu held.
func (p *policy) closeRun(c *command) {
	steps, before := slices.Clone(c.Outcome.Steps), map[string]contracts.Value{}
	var left changes
	for i, stored := range steps {
		if stored.Status != contracts.StatusNotDone { // it went in a frame
			before[stored.Point] = stored.Before
			left.note(procedure.Step{}, stored.Point, stored.Before, contracts.Outcome{Status: stored.Status, Value: stored.Value})
		}
		for k := range procedure.MostRampWrites {
			write, err := p.commands.find(p.grace, keyOf(contracts.Procedures, stepID(c, i, k)))
			if write == nil && err == nil {
				break
			}
			o := contracts.Outcome{Status: contracts.StatusUnknown, Value: steps[i].Value}
			if write != nil {
				o = write.Outcome
			}
			if _, known := before[steps[i].Point]; !known {
				before[steps[i].Point] = o.Before
			}
			left.note(procedure.Step{}, steps[i].Point, before[steps[i].Point], o)
			if steps[i].Status, steps[i].Message = o.Status, ""; o.Status == contracts.StatusApplied && !steps[i].Value.IsZero() && !o.Value.Equal(steps[i].Value) {
				steps[i].Status, steps[i].Message = contracts.StatusPartial, "the ramp got as far as "+o.Value.String()
			}
			steps[i].Value = cmp.Or(steps[i].Value, o.Value)
		}
	}
	// A wait has no record. It was passed if a later step of the same list has one.
	for i, step := range steps {
		if step.Point == "" && slices.ContainsFunc(steps[i:], func(s contracts.Step) bool {
			return s.OnFailure == step.OnFailure && s.Status != contracts.StatusNotDone
		}) {
			steps[i].Status = contracts.StatusApplied
		}
	}
	if p.fork.Foreign != nil {
		p.abandon(c, steps)
		return
	}
	p.commands.commitEventually(p.endOfRun(c, steps, left, contracts.Errorf(codeRunEnded, "the policy stopped during the run, which never resumes by itself")))
}

// endOfRun says how a run ended. It is called with p.mu held.
func (p *policy) endOfRun(c *command, steps []contracts.Step, left changes, failure *contracts.Error) transition {
	o, alarm := c.Outcome, ""
	o.Steps, o.Status, o.Error, o.Message = slices.Clone(steps), contracts.StatusApplied, "", ""
	switch {
	case failure == nil && slices.ContainsFunc(steps, func(s contracts.Step) bool { return s.Status == contracts.StatusSent }):
		o.Status = contracts.StatusSent
	case failure == nil:
	case !left.any:
		o.Status, o.Error, o.Message = contracts.StatusFailed, failure.Code, "nothing was written: "+strings.TrimPrefix(failure.Message, "nothing was written: ")
	case left.words() == "":
		o.Status, o.Error, o.Message = contracts.StatusRolledBack, failure.Code, failure.Message+". All that the run had changed was put back"
	default:
		o.Status, o.Error, o.Message = contracts.StatusPartial, failure.Code, failure.Message+". The run has left changed: "+left.words()
		alarm = fmt.Sprintf("%s, which %s ran as %s, is half done. It has left changed: %s", o.Action, c.request.Principal, o.CommandID, left.words())
	}
	t := c.moveTo(done, o, p.now(), nil)
	if t.change.Urgency = journal.ForStop; alarm != "" {
		p.notePartial(&t.change, c, alarm)
	}
	return t
}
