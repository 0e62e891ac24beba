package client

import (
	"context"
	"encoding/json"
	"net/url"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
)

// OpConsoleURL is the query that the console answers with its address.
const OpConsoleURL = "url"

// Ask puts a query to one of the plant's services.
func Ask[T any](ctx context.Context, c Client, service, op string, args any) (T, error) {
	return ask(ctx, c, service, op, args, bus.Ask[T], bus.Ask[json.RawMessage])
}

// AskSigned is [Ask], for an answer that the service signs or, about another site, the fleet service.
func AskSigned[T any](ctx context.Context, c Client, service, op string, args any) (T, error) {
	return ask(ctx, c, service, op, args, bus.AskSigned[T], bus.AskSigned[json.RawMessage])
}

type busAsk[T any] func(ctx context.Context, conn *bus.Conn, service, op string, args any) (T, error)

// ask uses direct, or raw where a screen must see the answer first.
func ask[T any](ctx context.Context, c Client, service, op string, args any, direct busAsk[T], raw busAsk[json.RawMessage]) (result T, err error) {
	if c.Screen == nil {
		if service, op, args, err = c.route(service, op, args); err != nil {
			return result, err
		}
		return direct(ctx, c.Conn, service, op, args)
	}
	encoded, err := json.Marshal(args)
	if err != nil {
		return result, contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	answer, err := c.Screen.Query(service, op, encoded, func(service, op string, args any) (json.RawMessage, error) {
		return raw(ctx, c.Conn, service, op, args)
	})
	if err == nil {
		err = json.Unmarshal(answer, &result)
	}
	return result, err
}

// Call runs one of a service's tools that only look. The call's Args are set from args.
func Call[T any](ctx context.Context, c Client, service string, call contracts.Call, args any) (result T, err error) {
	if call.Args, err = json.Marshal(args); err != nil {
		return result, contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	return Ask[T](ctx, c, service, contracts.OpCall, call)
}

// ApprovalPath is a command's page, below the console's address.
func ApprovalPath(principal, id string) string {
	return "approvals/" + url.PathEscape(principal) + "/" + url.PathEscape(id)
}

// linked adds where a person can approve.
func (c Client) linked(ctx context.Context, principal string, o contracts.Outcome) contracts.Outcome {
	if o.Status != contracts.StatusPending || o.Needs != contracts.NeedsApproval {
		return o
	}
	if base := c.ConsoleURL(ctx); base != "" {
		o.ApprovalURL = base + "/" + ApprovalPath(principal, o.CommandID)
	}
	return o
}

// ConsoleURL is on the console's signed word, since a password is typed there. It is empty while the console is away.
func (c Client) ConsoleURL(ctx context.Context) string {
	if c.Conn.Name() == contracts.Console || !c.Conn.Presence(contracts.Console).Online {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	base, _ := bus.AskSigned[string](ctx, c.Conn, contracts.Console, OpConsoleURL, nil) // a link can be done without
	return base
}
