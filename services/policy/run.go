package policy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/procedure"
)

const (
	// answerWithin is how long the requester waits for a run's end, before being told that it is running.
	answerWithin = 3 * time.Second
	// longestPause is the most that a step waits for its point's min_interval.
	longestPause = 5 * time.Minute
	// signerPatience is how long a run's steps on failure wait for the procedures service to come back.
	signerPatience = 30 * time.Second
	codeRunEnded   = "run_ended"
)

// run carries out a permitted run. It lives only in the process that permitted it, so none resumes.
type run struct {
	*runPlan
	policy  *policy
	command *command
	// approver is whose approval stands for the steps'.
	approver string
	// ended is cancelled, under policy.mu, by a stop, a hold or a cancellation, which its cause names.
	ended context.Context
	end   context.CancelCauseFunc

	// The rest belongs to the run's goroutine. before is what each point held before the run wrote it.
	steps  []contracts.Step
	before map[string]contracts.Value
	// wrote has the last write that has reached each point, or may have.
	wrote map[string]contracts.Outcome
	left  changes
	// witness is the signed result of its frame, and failure why that failed.
	witness contracts.Envelope
	failure *contracts.Error
	// waited is how much of signerPatience is used up.
	waited time.Duration
}

func (p *policy) newRun(a *attempt) *run {
	r := &run{runPlan: a.runPlan, policy: p, command: a.command, approver: a.outcome.ApprovedBy, steps: slices.Clone(a.outcome.Steps)}
	r.ended, r.end = context.WithCancelCause(p.ctx)
	return r
}

// beginRun takes a frame's result, or else the service's word that it will sign the steps.
func (p *policy) beginRun(c *command, g *permit, result signedResult) contracts.Outcome {
	p.results.Delete(g.Ticket)
	p.mu.Lock()
	r, goesOn := c.run, c.run != nil && result.Status == contracts.StatusApplied
	switch {
	case r == nil && p.fork.Foreign != nil: // the last process may have gone on with it
		p.abandon(c, c.Outcome.Steps)
	case g.Frame:
		goesOn = p.takeFrame(c, g, result)
	case goesOn:
		// On a journal that fails, the first step is refused, since its record would come after this one.
		p.commands.commitEventually(c.beginning(r.steps, p.now()))
	default:
		why := cmp.Or(result.Error, contracts.Errorf(contracts.CodeNoAnswer, "nothing was written: the run did not begin, since the policy or the procedures service was interrupted"))
		o := c.Outcome
		o.Status, o.Error, o.Message = contracts.StatusFailed, why.Code, why.Message
		p.commands.commitEventually(c.moveTo(done, o, p.now(), nil))
	}
	outcome := c.Outcome
	if p.mu.Unlock(); !goesOn {
		if r != nil {
			r.end(nil)
		}
		return outcome
	}
	g.lease.release()
	finished := make(chan struct{})
	p.work.start(func() {
		defer close(finished)
		r.carryOut()
	})
	select {
	case <-finished:
	case <-time.After(answerWithin):
	case <-p.ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return c.Outcome
}

func (c *command) beginning(steps []contracts.Step, at time.Time) transition {
	o := c.Outcome
	o.Steps, o.Status, o.Error, o.Message = slices.Clone(steps), contracts.StatusRunning, "", "the run has begun; look up its command_id for its progress and its outcome"
	return c.moveTo(running, o, at, nil)
}

func (r *run) carryOut() {
	defer r.end(nil)
	if r.before == nil {
		r.before, r.wrote = r.readPoints(r.points), map[string]contracts.Outcome{}
	}
	failure := r.failure
	for i := 0; i < r.FirstOnFailure && failure == nil; i++ {
		if why := r.take(stepOf{run: r, index: i}); why != nil {
			failure = contracts.Errorf(why.Code, "step %d, %s: %s", i+1, r.steps[i].Text, why.Message)
		}
	}
	// A run that has written nothing has nothing to make good.
	for i, stopsOnly := r.FirstOnFailure, false; i < len(r.Steps) && failure != nil && r.left.any; i++ {
		if r.Steps[i].Restores && !r.left.has(r.target(i)) {
			continue
		}
		// What follows may rest on a step that has failed, unless it only puts a point back.
		stopsOnly = r.take(stepOf{r, i, stopsOnly}) != nil && !r.Steps[i].Restores || stopsOnly
	}
	p := r.policy
	if p.ctx.Err() != nil && failure != nil {
		return // the next start records what was done
	}
	p.work.start(func() { _, _ = r.ask(contracts.StepQuery{End: true}) }) // or else it forgets the run in time
	p.mu.Lock()
	defer p.mu.Unlock()
	p.commands.commitEventually(p.endOfRun(r.command, r.steps, r.left, failure))
}

// take carries out one step, and returns why it failed, if it did.
func (r *run) take(s stepOf) (why *contracts.Error) {
	step, shown := r.Steps[s.index], &r.steps[s.index]
	mayStop := s.index >= r.FirstOnFailure && step.Writes() && step.Over == 0
	if (r.ended.Err() != nil || s.stopsOnly) && !mayStop || r.policy.ctx.Err() != nil {
		return r.whyEnded()
	}
	r.show(s.index, contracts.StatusRunning, nil)
	status := contracts.StatusApplied
	switch {
	case step.Restores:
		shown.Value, status = r.before[shown.Point], contracts.StatusNotDone
		if why = r.checkRestore(shown.Point); why == nil {
			status, why = r.write(s, 0, shown.Value)
		}
	case step.Over > 0:
		status, why = r.ramp(s)
	case step.Writes():
		status, why = r.write(s, 0, step.Value)
	default:
		if why = r.wait(step); why != nil {
			status = contracts.StatusFailed
		}
	}
	r.show(s.index, status, why)
	return why
}

func (r *run) whyEnded() *contracts.Error {
	if cause := context.Cause(r.ended); cause != nil && !errors.Is(cause, context.Canceled) {
		return contracts.Errorf(codeRunEnded, "the run was ended by %v", cause)
	}
	return contracts.Errorf(codeRunEnded, "the run has been cut short, and makes only stops")
}

// show lets a look-up see the progress. The journal has it in the steps' own records.
func (r *run) show(i int, status contracts.Status, why *contracts.Error) {
	if r.steps[i].Status = status; why != nil {
		r.steps[i].Message = why.Message
	}
	r.policy.mu.Lock()
	defer r.policy.mu.Unlock()
	r.command.Outcome.Steps = slices.Clone(r.steps)
}

func (r *run) ramp(s stepOf) (status contracts.Status, why *contracts.Error) {
	step, target := r.Steps[s.index], r.target(s.index)
	from := r.readPoints([]string{target})[target]
	limits, _ := r.policy.currentRules().Limits(target)
	values, pause, err := procedure.Ramp(from, step.Value, step.Over, limits, isWhole(r.plans[s.index], from))
	if err != nil {
		return contracts.StatusRejected, contracts.AsError(err, "step_too_large")
	}
	began := time.Now()
	for k, value := range values {
		if !r.sleep(time.Until(began.Add(time.Duration(k+1) * pause))) {
			status, why = contracts.StatusCancelled, r.whyEnded()
		} else {
			status, why = r.write(s, k, value)
		}
		if why != nil && k > 0 {
			return contracts.StatusPartial, contracts.Errorf(why.Code, "the ramp got as far as %s: %s", r.wrote[target].Value, why.Message)
		} else if why != nil {
			break
		}
	}
	return status, why
}

// sleep reports false if the run has been ended.
func (r *run) sleep(span time.Duration) bool {
	select {
	case <-time.After(span):
	case <-r.ended.Done():
	}
	return r.ended.Err() == nil
}
