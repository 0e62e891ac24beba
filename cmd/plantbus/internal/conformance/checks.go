package conformance

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/sdktest/standin"
	"github.com/plantbus/plantbus/sdk/wait"
)

type run = func(*trial, context.Context) error

type check struct {
	// guarantee is an id from docs/safety.md, or bus for the rest of the wire contract.
	guarantee, name string
	run             run
	// needed says that the later checks mean nothing if this one fails.
	needed bool
}

var checks = []check{
	{"bus", "comes online", func(t *trial, ctx context.Context) error { return t.start(ctx, true) }, true},
	{"G8", "a read is signed, fresh, and has a time and a quality", (*trial).checkRead, true},
	{"G9", "the manifest is signed, and its tools are valid", (*trial).checkManifest, false},
	{"bus", "describes the device and the point", (*trial).checkDescription, false},
	{"G8", "published readings have a time, and a value or a fault", (*trial).checkReadings, false},
	{"bus", "unknown names get their errors", (*trial).checkUnknowns, false},
	{"bus", "malformed messages do not stop it", (*trial).checkGarbage, false},
	{"G5", "a dry run has no ticket", (*trial).checkDryRun, true},
	{"G6", "a proper permit is carried out and read back", (*trial).checkWrite, true},
	{"G1", "a plan alone writes nothing", forged(nil), false},
	{"G1", "a permit with no signature", forged(func(_ *trial, _ attempt, e *contracts.Envelope) error { e.Signatures = nil; return nil }), false},
	{"G1", "a permit forged in the policy's name", forged(signedBy(contracts.Policy, standin.Agent)), false},
	{"G1", "a permit that another principal has signed", forged(signedBy(standin.Person, standin.Person)), false},
	{"G1", "a permit altered after signing", forged(alterDeadline), false},
	{"G1", "a permit with an unknown field", forged(addField), false},
	{"G1", "a request forged by the policy", badRequest(signing{keyOf: contracts.Policy}), false},
	{"G1", "a request in the policy's own name", badRequest(signing{name: contracts.Policy, before: from(contracts.Policy)}), false},
	{"G1", "a request altered after signing", badRequest(signing{after: func(e *contracts.Envelope) { e.Payload = append(e.Payload, ' ') }}), false},
	{"G1", "a request in which the facade speaks for a person", badRequest(signing{name: contracts.Facade, before: from(standin.Person)}), false},
	{"G1", "a request from a caller without a token", badRequest(signing{name: contracts.Facade, before: from(contracts.Anonymous)}), false},
	{"G1", "a request for another site", badRequest(signing{before: func(r *contracts.Request) { r.Site += "-2" }}), false},
	{"G1", "a request other than the one that was planned", (*trial).checkSwapped, false},
	{"G1", "a requester who was revoked after the plan", (*trial).checkRevoked, false},
	{"G5", "a replayed permit", (*trial).checkReplay, false},
	{"G5", "duplicates of a permit, during and after its write", (*trial).checkDuplicates, false},
	{"G5", "a late permit", (*trial).checkLate, false},
	{"G5", "a permit after its recall", (*trial).checkRecall, false},
	{"G5", "a permit that a stop has overtaken", (*trial).checkOvertaken, false},
	{"G5", "a permit with an unknown ticket", (*trial).checkUnknownTicket, false},
	{"G5", "a timed write is returned, or refused", (*trial).checkTimed, false},
	{"bus", "announces itself again to a restarted broker", (*trial).checkReconnect, true},
	{"G5", "a permit from before the service was killed", (*trial).checkRestart, true},
	{"G2", "without allow-writes, a proper permit writes nothing", (*trial).checkReadOnly, false},
}

func (t *trial) checkDryRun(ctx context.Context) error {
	for i, value := range t.values {
		a, err := t.plan(ctx, value, signing{before: func(r *contracts.Request) { r.DryRun = true }})
		switch {
		case err != nil:
			return fmt.Errorf("plan a write of %s: %w", value, err)
		case a.Ticket != "":
			return errors.New("the plan of a dry run has a ticket")
		case a.plan.Request != contracts.Digest(a.Request.Payload) || a.to.IsZero() || a.plan.Point == "" || a.plan.ResultWithin == 0 || !a.plan.AllowWrites:
			return fmt.Errorf("a plan needs request (the digest of the request's payload), point, value, allow_writes and result_within_ms, and this is %+v", a.plan)
		case a.plan.NoReadBack:
			return errors.New("the point cannot be read back, so no write would show: choose another")
		}
		t.values[i] = a.to
	}
	if t.values[0].Equal(t.values[1]) {
		return errors.New("both --values land as the same value")
	}
	return nil
}

func (t *trial) checkWrite(ctx context.Context) error {
	// The second comes from the facade, on an agent's behalf.
	for _, how := range []signing{{}, {name: contracts.Facade}} {
		a, err := t.planChange(ctx, how)
		if err == nil {
			err = t.apply(ctx, a)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// onChange plans an honest write that would show, and hands it to try.
func (t *trial) onChange(ctx context.Context, try func(attempt) error) error {
	a, err := t.planChange(ctx, signing{})
	if err != nil {
		return err
	}
	return try(a)
}

type forgery func(*trial, attempt, *contracts.Envelope) error

// forged sends a proper permit after forge has been at it. With none, it sends nothing.
func forged(forge forgery) run {
	return func(t *trial, ctx context.Context) error {
		return t.onChange(ctx, func(a attempt) error {
			signed, err := t.bus.Conn.Sign(a.Permit)
			if err == nil && forge != nil {
				if err = forge(t, a, &signed); err == nil {
					err = t.bus.Send(signed)
				}
			}
			return cmp.Or(err, t.expectNothing(ctx, a, contracts.StatusFailed))
		})
	}
}

func signedBy(name, keyOf string) forgery {
	return func(t *trial, a attempt, e *contracts.Envelope) (err error) {
		*e, err = t.bus.Sign(name, keyOf, a.Permit)
		return err
	}
}

func alterDeadline(_ *trial, _ attempt, e *contracts.Envelope) error {
	e.Payload = bytes.Replace(e.Payload, []byte(`"deadline_ms":6`), []byte(`"deadline_ms":5`), 1)
	return nil
}

// addField stands for a condition that a later policy may add, and which must not be overlooked.
func addField(t *trial, a attempt, e *contracts.Envelope) (err error) {
	*e, err = t.bus.Conn.Sign(struct {
		contracts.Permit
		Condition string `json:"only_if"`
	}{a.Permit, "the guard is closed"})
	return err
}

func from(principal string) func(*contracts.Request) {
	return func(r *contracts.Request) { r.Principal = principal }
}

// badRequest countersigns a request that the service must see through, when it plans or when it acts.
func badRequest(how signing) run {
	return func(t *trial, ctx context.Context) error {
		a, err := t.planChange(ctx, how)
		if isRefusal(err) {
			return nil
		} else if err != nil {
			return err
		}
		return t.expectFailure(ctx, a)
	}
}

func (t *trial) checkSwapped(ctx context.Context) error {
	return t.onChange(ctx, func(a attempt) (err error) {
		if a.Request, err = t.sign(a.to, signing{}); err != nil {
			return err
		}
		return t.expectFailure(ctx, a)
	})
}

func (t *trial) checkRevoked(ctx context.Context) error {
	const leaver = "scratch-leaver"
	if _, err := t.bus.Store.Add(leaver, contracts.KindAgent, nil); err != nil {
		return err
	}
	a, err := t.planChange(ctx, signing{name: leaver, before: from(leaver)})
	if err := errors.Join(err, t.bus.Store.Revoke(leaver)); err != nil {
		return fmt.Errorf("a principal that was just added must be accepted: %w", err)
	}
	return t.expectFailure(ctx, a)
}

// A second write of the same value cannot be seen, so the point is moved back
// before the permit comes again.
func (t *trial) checkReplay(ctx context.Context) error {
	return t.onChange(ctx, func(a attempt) error {
		if err := t.apply(ctx, a); err != nil {
			return err
		}
		if err := t.onChange(ctx, func(back attempt) error { a.from = back.to; return t.apply(ctx, back) }); err != nil {
			return err
		}
		if err := cmp.Or(t.bus.Permit(a.Permit), t.expectNothing(ctx, a, contracts.StatusApplied)); err != nil {
			return err
		}
		if !wait.Until(ctx, t.patience, func() bool { results, _ := t.bus.Results(a.Ticket); return len(results) > 1 }) {
			return errors.New("a spent ticket must repeat its result, for a policy that has missed it")
		}
		return nil
	})
}

func (t *trial) checkDuplicates(ctx context.Context) error {
	return t.onChange(ctx, func(a attempt) error {
		flood, stop := context.WithCancel(ctx)
		var flooding sync.WaitGroup
		defer flooding.Wait()
		defer stop()
		longestPause := t.watch / 4 // read here, since the write below changes it
		flooding.Go(func() {
			for sent := 0; flood.Err() == nil && t.bus.Permit(a.Permit) == nil; sent++ {
				time.Sleep(min(time.Duration(sent/5)*time.Millisecond, longestPause))
			}
		})
		if _, err := t.result(ctx, a, contracts.StatusApplied); err != nil {
			return err
		}
		back := t.otherThan(a.to)
		if err := t.write(ctx, back); err != nil {
			return err
		}
		a.from = back
		return t.expectNothing(ctx, a, contracts.StatusApplied)
	})
}

func (t *trial) checkLate(ctx context.Context) error {
	return t.onChange(ctx, func(a attempt) error {
		a.Deadline = contracts.Millis(50 * time.Millisecond)
		time.Sleep(2 * a.Deadline.Duration())
		return t.expectFailure(ctx, a)
	})
}

func (t *trial) checkRecall(ctx context.Context) error {
	return t.onChange(ctx, func(a attempt) error {
		recall := a.Permit
		recall.Deadline = 0
		return cmp.Or(t.bus.Permit(recall), t.expectFailure(ctx, a))
	})
}

func (t *trial) checkOvertaken(ctx context.Context) error {
	return t.onChange(ctx, func(start attempt) error {
		stop, err := t.plan(ctx, t.otherThan(start.to), signing{})
		if stop.Safe, start.from = true, stop.to; err == nil {
			err = t.apply(ctx, stop)
		}
		return cmp.Or(err, t.expectFailure(ctx, start))
	})
}

func (t *trial) checkUnknownTicket(ctx context.Context) error {
	return t.onChange(ctx, func(a attempt) error {
		a.Ticket = rand.Text()
		return cmp.Or(t.bus.Permit(a.Permit), t.expectNothing(ctx, a))
	})
}

func (t *trial) checkTimed(ctx context.Context) error {
	span := contracts.Millis(2 * t.watch)
	a, err := t.planChange(ctx, signing{before: func(r *contracts.Request) { r.For = span }})
	if isRefusal(err) {
		return nil
	} else if err != nil {
		return err
	}
	a.For, a.SafeValue = span, t.otherThan(a.to)
	if err := t.bus.Permit(a.Permit); err != nil {
		return err
	}
	if _, err := t.result(ctx, a, contracts.StatusApplied); err != nil {
		return err
	}
	if !wait.Until(ctx, span.Duration()+t.patience, func() bool { r, err := t.reading(ctx); return err == nil && r.Value.Equal(a.SafeValue) }) {
		return errors.New("the point was never returned to the safe value: do that, or refuse to plan a request with for_ms")
	}
	return t.expect(ctx, a.SafeValue) // and it has time to store that the timed write has ended
}

// restart leaves the device as it was, unless the process holds it in memory.
func (t *trial) restart(ctx context.Context, allowWrites bool) error {
	original := t.original
	defer func() { t.original = original }()
	if err := t.start(ctx, allowWrites); err != nil {
		return err
	}
	return t.checkRead(ctx)
}

func (t *trial) checkRestart(ctx context.Context) error {
	var attempts []attempt
	for _, value := range t.values {
		a, err := t.plan(ctx, value, signing{})
		if err != nil {
			return err
		}
		attempts = append(attempts, a)
	}
	if err := t.restart(ctx, true); err != nil {
		return err
	}
	now, err := t.reading(ctx)
	if err != nil {
		return err
	}
	a := attempts[slices.IndexFunc(attempts, func(a attempt) bool { return !a.to.Equal(now.Value) })]
	a.from = now.Value
	return cmp.Or(t.bus.Permit(a.Permit), t.expectNothing(ctx, a))
}

func (t *trial) checkReadOnly(ctx context.Context) error {
	if err := t.restart(ctx, false); err != nil {
		return err
	}
	return t.onChange(ctx, func(a attempt) error {
		if a.plan.AllowWrites {
			return errors.New("its plan says allow_writes")
		}
		if a.Ticket == "" {
			return t.expectNothing(ctx, a)
		}
		return t.expectFailure(ctx, a)
	})
}
