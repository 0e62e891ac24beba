package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/sdk/client"
)

// awaitingApproval has only requests whose signatures have been verified.
func awaitingApproval(ctx context.Context, c client.Client) ([]client.Command, error) {
	pending, err := c.Pending(ctx)
	return slices.DeleteFunc(pending, func(p client.Command) bool { return p.Outcome.Needs != contracts.NeedsApproval }), err
}

// runningNow is all that the list of approvals needs beside the frame. That list has
// no button to approve: a command is decided on a page of its own.
func runningNow(ctx context.Context, v *visit) answer[[]contracts.Running] {
	return runningOn(ctx, v, insight.Subject{})
}

// runningOn lists the runs and timed writes that concern a subject. A centre knows of none.
func runningOn(ctx context.Context, v *visit, subject insight.Subject) answer[[]contracts.Running] {
	if v.client.Remote != nil {
		return answer[[]contracts.Running]{}
	}
	all, err := v.client.Running(ctx)
	return answerOf(slices.DeleteFunc(all, func(r contracts.Running) bool { return !subject.IsMovedBy(append(slices.Clip(r.Points), r.Target)) }), err)
}

// Moved is the equipment that a point moves, or else the point.
func (f frame) Moved(point string) string { return cmp.Or(f.v.names.WiredTo(point), point) }

// MayEnd reports whether the person can end the run of a requester.
func (f frame) MayEnd(requester string) bool {
	return f.Acts && (f.IsApprover() || requester == f.Person)
}

type commandView struct {
	client.Command
	Err error
	// Open says that a person can decide on it now.
	Open bool
	// Current is its point's reading, if it has a point.
	Current *insight.Reading
}

// UnderWay reports whether the write is permitted, and its result still to come.
func (c commandView) UnderWay() bool { return c.Outcome.Error == contracts.CodeInProgress }

// From is what the command would change, or has changed. While it waits, that is the value now.
func (c commandView) From() contracts.Value {
	if c.Open && c.Current != nil {
		return c.Current.Value
	}
	return c.Outcome.Before
}

// HasMoved reports whether the point has another value than when the command was asked for.
func (c commandView) HasMoved() bool {
	return !c.From().IsZero() && !c.Outcome.Before.IsZero() && !c.From().Equal(c.Outcome.Before)
}

func commandPage(ctx context.Context, v *visit) (c commandView) {
	principal, id := v.PathValue("principal"), v.PathValue("id")
	pending, err := awaitingApproval(ctx, v.client)
	i := slices.IndexFunc(pending, func(p client.Command) bool { return p.Request.Principal == principal && p.Request.ID == id })
	if c.Open, c.Err = i >= 0, err; c.Open {
		c.Command = pending[i]
	} else if err == nil {
		c.Command, c.Err = v.client.CommandNow(ctx, principal, id)
	}
	if c.Err != nil && contracts.AsError(c.Err, "").Code == contracts.CodeUnknownCommand {
		v.missing = c.Err
	}
	if c.Outcome.Point != "" {
		c.Current = &readPoints(ctx, v, []string{c.Outcome.Device + "/" + c.Outcome.Point})[0]
	}
	return c
}

func decide(ctx context.Context, v *visit) notice {
	kind := contracts.OrderKind(v.field("do"))
	if kind != contracts.OrderApprove && kind != contracts.OrderDeny {
		return refused("A command can be approved or denied.")
	}
	// Also one that no longer waits: a denial may still stop it, and otherwise the policy says what has happened.
	command, err := v.client.CommandNow(ctx, v.PathValue("principal"), v.PathValue("id"))
	switch {
	case err != nil:
		return refused("Nothing was done: %s", forPeople(err.Error(), v.client.Plant.Timezone))
	case command.Digest != v.field("digest"):
		return refused("Nothing was done: this is not the request that you were shown.")
	case kind == contracts.OrderApprove && command.Outcome.ApprovedBy == v.Person:
		return approved(v, command.Outcome)
	}
	outcome, err := v.client.Decide(ctx, v.Person, kind, command, v.field("reason"))
	switch {
	case err != nil:
		return v.failure(err)
	case kind == contracts.OrderApprove:
		return approved(v, outcome)
	case outcome.Error == "denied":
		return done("You denied it, and nothing was written.")
	}
	return notice{Kind: kindMind, Text: fmt.Sprintf("The command is %s: %s", words(outcome.Status), forPeople(outcome.Message, v.client.Plant.Timezone))}
}

// approved words an approval's outcome. It shows success only for a command that was, or is being, carried out.
func approved(v *visit, o contracts.Outcome) notice {
	why := forPeople(o.Message, v.client.Plant.Timezone)
	switch {
	case o.Error == contracts.CodeInProgress || o.Status == contracts.StatusRunning:
		return done("You approved it, and it has begun.")
	case o.Status == contracts.StatusApplied:
		return done("You approved it, and it was applied.")
	case o.Status == contracts.StatusSent:
		return notice{Kind: kindMind, Text: "You approved it, and it was sent. No reading confirms it."}
	case slices.Contains([]contracts.Status{contracts.StatusMismatch, contracts.StatusUnknown, contracts.StatusPartial}, o.Status):
		return notice{Kind: kindDoubt, Text: fmt.Sprintf("It has not ended as it should (%s): %s", o.Status, why)}
	}
	return refused("It was not carried out (%s): %s", words(o.Status), why)
}

// endRun needs no digest, since an id stands for one command for ever.
func endRun(ctx context.Context, v *visit) notice {
	command, err := v.client.CommandNow(ctx, v.PathValue("principal"), v.PathValue("id"))
	if err != nil {
		return refused("The run was not ended: %s", forPeople(err.Error(), v.client.Plant.Timezone))
	} else if command.Outcome.Status != contracts.StatusRunning {
		return refused("Nothing was done: it is not running, but %s.", words(command.Outcome.Status))
	}
	kind := contracts.OrderDeny
	if command.Request.Principal == v.Person {
		kind = contracts.OrderCancel
	}
	outcome, err := v.client.Decide(ctx, v.Person, kind, command, "")
	if err == nil && outcome.Status != contracts.StatusRunning {
		return refused("The run is %s: %s", words(outcome.Status), forPeople(outcome.Message, v.client.Plant.Timezone))
	}
	return v.unless(err, done("You ended the run. It takes no further step, apart from its stops on failure."))
}
