package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
)

// commandTimeout is just under the minute after which MCP clients give up.
const commandTimeout = 55 * time.Second

const awaitInterval = 100 * time.Millisecond

// Submit signs a request and sends it, once. The caller sets the principal
// unless it is the connection's own, and may set the id.
//
// With an error, this call did nothing. A request that was sent and not
// answered has the status unknown.
func (c Client) Submit(ctx context.Context, request contracts.Request) (contracts.Outcome, error) {
	if c.Remote != nil {
		return Refuse(request, "site", c.Remote.ReadOnly()), nil
	}
	// With a screen the check is left to it, since equipment in view may be wired to a device that is not.
	if _, err := c.Plant.Owner(request.Device); err != nil && c.Screen == nil {
		return contracts.Outcome{}, err
	}
	if err := c.stamp(&request.Origin); err != nil {
		return contracts.Outcome{}, err
	}
	if c.Principal(request.Principal).Shadow && !request.DryRun {
		request.Shadow, request.DryRun = true, true
	}
	if request.Guest != nil {
		request.OperatorID = request.Guest.Person()
	}
	outcome, err := send[contracts.Outcome](ctx, c, request)
	if err != nil && !request.DryRun && isUnanswered(err) {
		return unanswered(request, err), nil
	}
	return c.linked(ctx, request.Principal, outcome), err
}

// Decide confirms, cancels, approves or denies a pending command, as
// [Client.Command] or [Client.Pending] returned it. An empty principal is the
// connection's own.
func (c Client) Decide(ctx context.Context, principal string, kind contracts.OrderKind, command Command, reason string) (contracts.Outcome, error) {
	outcome, err := Order[contracts.Outcome](ctx, c, contracts.Order{
		Origin: contracts.Origin{Principal: principal}, Kind: kind, Reason: reason,
		Command: contracts.CommandQuery{Principal: command.Request.Principal, ID: command.Request.ID}, Request: command.Digest,
	})
	if err != nil && isUnanswered(err) {
		return unanswered(command.Request, err), nil
	}
	return c.linked(ctx, command.Request.Principal, outcome), err
}

// Order signs an order and sends it, once. T is what its kind is answered with.
func Order[T any](ctx context.Context, c Client, order contracts.Order) (result T, err error) {
	if err := c.stamp(&order.Origin); err != nil {
		return result, err
	}
	return send[T](ctx, c, order)
}

// SignOrder signs an order that another service passes on to the policy.
func (c Client) SignOrder(order contracts.Order) (contracts.Envelope, error) {
	if err := c.stamp(&order.Origin); err != nil {
		return contracts.Envelope{}, err
	}
	return c.Conn.Sign(order)
}

// Refuse is the outcome of a request that fails a check before it is sent.
func Refuse(request contracts.Request, check string, why *contracts.Error) contracts.Outcome {
	o := contracts.Outcome{
		CommandID: request.ID, Status: contracts.StatusRejected, Time: time.Now(), Device: request.Device, Point: request.Point, Value: request.Value, For: request.For,
		Checks: []contracts.Check{{Name: check, Message: why.Message}}, Error: why.Code, Message: why.Message,
	}
	if request.Action != contracts.ActionWrite {
		o.Action = request.Action
	}
	if request.DryRun {
		o.Status, o.Error, o.WouldExecute = contracts.StatusDryRun, "", new(false)
	}
	return o
}

func (c Client) stamp(origin *contracts.Origin) error {
	if c.Remote != nil {
		return c.Remote.ReadOnly()
	}
	origin.ID = cmp.Or(origin.ID, strings.ToLower(rand.Text()[:16]))
	if err := contracts.CheckName(origin.ID); err != nil {
		return contracts.Errorf(contracts.CodeInvalidArguments, "command_id: %v", err)
	}
	origin.Site, origin.Principal = c.Conn.Site(), cmp.Or(origin.Principal, c.Conn.Name())
	if c.Guest != nil && origin.Principal == c.Guest.Name {
		origin.Guest = c.Guest
	}
	origin.Time, origin.After = time.Now(), c.Conn.Presence(contracts.Policy).Mark
	return nil
}

func send[T any](ctx context.Context, c Client, message contracts.Signable) (result T, err error) {
	var answer json.RawMessage
	if next := func() (json.RawMessage, error) { return c.send(ctx, message) }; c.Screen != nil {
		answer, err = c.Screen.Send(message, next)
	} else {
		answer, err = next()
	}
	if err != nil {
		return result, err
	}
	if err := contracts.DecodeStrict(answer, &result); err != nil {
		return result, contracts.Errorf(contracts.CodeNoAnswer, "the policy's answer is malformed: %v", err)
	}
	return result, nil
}

func (c Client) send(ctx context.Context, message contracts.Signable) (json.RawMessage, error) {
	envelope, err := c.Conn.Sign(message)
	if err != nil {
		return nil, contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	payload := envelope.Bytes()
	if len(payload) > contracts.MaxRequest {
		return nil, contracts.Errorf(contracts.CodeTooLarge, "the signed request has %d bytes, and the limit is %d", len(payload), contracts.MaxRequest)
	}
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	answer, err := c.Conn.CallSigned(ctx, contracts.Policy, payload, contracts.ChannelRequest, c.Conn.Name())
	if err == nil && answer.Error != nil {
		err = answer.Error
	}
	return answer.Result, err
}

func isUnanswered(err error) bool {
	return contracts.AsError(err, "").Code == contracts.CodeNoAnswer
}

func unanswered(request contracts.Request, cause error) contracts.Outcome {
	return contracts.Outcome{
		CommandID: request.ID, Status: contracts.StatusUnknown, Time: time.Now(), Device: request.Device, Point: request.Point,
		Value: request.Value, Warnings: []string{}, Checks: []contracts.Check{}, Error: contracts.CodeNoAnswer,
		Message: cause.Error() + ". The command may have been carried out: look up its command_id before sending another.",
	}
}

// Command is a recorded command whose request has been decoded.
type Command struct {
	Request contracts.Request
	// Digest is that of the request's payload, to which a decision is bound.
	Digest  string
	Outcome contracts.Outcome
	// Kind is the requester's. Only [Client.Pending] sets it.
	Kind contracts.Kind
}

// Command returns one of a principal's commands, on the policy's signed word.
// It waits a while for one that is running.
func (c Client) Command(ctx context.Context, principal, id string) (Command, error) {
	return c.lookUp(ctx, contracts.LookUp{CommandQuery: contracts.CommandQuery{Principal: principal, ID: id}})
}

// Await returns a command's outcome once it is neither pending nor running or, when ctx ends, as it last stood.
func (c Client) Await(ctx context.Context, principal, id string) (outcome contracts.Outcome, err error) {
	for {
		command, err := c.Command(ctx, principal, id)
		if err != nil && ctx.Err() != nil && outcome.Status != "" {
			return outcome, nil
		}
		if outcome = command.Outcome; err != nil || outcome.Status != contracts.StatusPending && outcome.Status != contracts.StatusRunning {
			return outcome, err
		}
		if !wait.Sleep(ctx, awaitInterval) {
			return outcome, nil
		}
	}
}

// CommandNow does not wait, for whoever wants to stop the command. Without a
// principal it finds the one whose command of that id has waited for a decision.
func (c Client) CommandNow(ctx context.Context, principal, id string) (Command, error) {
	return c.lookUp(ctx, contracts.LookUp{CommandQuery: contracts.CommandQuery{Principal: principal, ID: id}, Now: true})
}

func (c Client) lookUp(ctx context.Context, query contracts.LookUp) (Command, error) {
	found, err := AskSigned[contracts.Command](ctx, c, contracts.Policy, contracts.OpCommand, query)
	if err != nil {
		return Command{}, err
	}
	request, err := contracts.Peek[contracts.Request](found.Request)
	if err != nil {
		return Command{}, contracts.AsError(err, contracts.CodeInternal)
	}
	return Command{Request: request, Digest: contracts.Digest(found.Request.Payload), Outcome: c.linked(ctx, request.Principal, found.Outcome)}, nil
}

// Pending lists the commands that wait for a decision, oldest first. A person
// decides on what this shows, so each requester's signature is verified here,
// and a command whose requester has since been revoked is left out.
func (c Client) Pending(ctx context.Context) ([]Command, error) {
	waiting, err := AskSigned[[]contracts.Command](ctx, c, contracts.Policy, contracts.OpPending, nil)
	if err != nil {
		return nil, err
	}
	registry, err := c.Conn.Registry()
	if err != nil {
		return nil, contracts.AsError(err, contracts.CodeInternal)
	}
	var commands []Command
	for _, found := range waiting {
		if request, who, err := contracts.Authenticate[contracts.Request](registry, found.Request); err == nil {
			commands = append(commands, Command{request, contracts.Digest(found.Request.Payload), found.Outcome, who.Kind})
		}
	}
	return commands, nil
}

// Operate makes a request the write that is an action of a motor or a valve. The policy's word
// counts, since its holds and limits go by that. A stop does not depend on getting it.
func (c Client) Operate(ctx context.Context, request *contracts.Request, equipment, action string) error {
	own, err := c.Plant.Assets.WriteFor(equipment, action)
	write := contracts.ActionPoint{Point: own.Point, Value: own.Value, For: contracts.Millis(own.For)}
	if c.Remote == nil {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		told, refusal := AskSigned[contracts.ActionPoint](ctx, c, contracts.Policy, contracts.OpAction, contracts.ActionQuery{Equipment: equipment, Action: action})
		if refusal == nil || action != config.Stop || contracts.AsError(refusal, "").Code == contracts.CodeUnknownDevice {
			write, err = told, refusal
		}
	}
	request.Device, request.Point, _ = strings.Cut(write.Point, "/")
	request.Action, request.Value, request.For = contracts.ActionWrite, write.Value, cmp.Or(request.For, write.For)
	return err
}

// Holds lists the holds in force.
func (c Client) Holds(ctx context.Context) ([]contracts.Hold, error) {
	return AskSigned[[]contracts.Hold](ctx, c, contracts.Policy, contracts.OpHolds, nil)
}

// Grants returns what the rules give to a principal's roles.
func (c Client) Grants(ctx context.Context, principal string) (contracts.Grants, error) {
	return Ask[contracts.Grants](ctx, c, contracts.Policy, contracts.OpGrants, contracts.GrantsQuery{Principal: principal, Roles: c.Principal(principal).Roles})
}

// Running lists the runs under way and the timed writes that have not returned, oldest first.
func (c Client) Running(ctx context.Context) ([]contracts.Running, error) {
	return AskSigned[[]contracts.Running](ctx, c, contracts.Policy, contracts.OpRunning, nil)
}

// Limits returns what the rules allow on points of a device.
func (c Client) Limits(ctx context.Context, query contracts.LimitsQuery) (map[string]contracts.Limits, error) {
	return Ask[map[string]contracts.Limits](ctx, c, contracts.Policy, contracts.OpLimits, query)
}

// Audit returns a page of the journal.
func (c Client) Audit(ctx context.Context, query contracts.AuditQuery) (contracts.AuditPage, error) {
	return AskSigned[contracts.AuditPage](ctx, c, contracts.Policy, contracts.OpAudit, query)
}
