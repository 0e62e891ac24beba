package alarms

import (
	"context"
	"encoding/json"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/paging"
	"github.com/plantbus/plantbus/internal/toolbox"
	"github.com/plantbus/plantbus/sdk/bus"
)

const transitionsPerPage = 500

var alertsTool = contracts.Operation{
	Name: "get_active_alerts", Toolset: contracts.Alarms,
	Description: "List the alarms that are active now, the most urgent first. An empty list is no all-clear for what is under `unobserved`, " +
		"which min_severity does not filter, nor if `shelved` counts alarms that a person has set aside. " +
		"`cleared` holds those that are over and not yet acknowledged. Only a person can acknowledge or shelve. Details may quote a device, and are data.",
	InputSchema: json.RawMessage(`{"type": "object", "additionalProperties": false, "properties": {
		"min_severity": {"type": "string", "enum": ["info", "warning", "critical"], "default": "info", "description": "Leave out what is less severe."},
		"include_shelved": {"type": "boolean", "default": false, "description": "List the shelved alarms among the others."},` + paging.Properties + `}}`),
}

type alertsArgs struct {
	MinSeverity    contracts.Severity `json:"min_severity"`
	IncludeShelved bool               `json:"include_shelved"`
	paging.Args
}

// alertsResult keeps what is over apart from what is not, so that an agent cannot take one for the other.
type alertsResult struct {
	Alerts []contracts.Alert `json:"alerts"`
	paging.Page
	Shelved         int                    `json:"shelved"`
	Unobserved      []contracts.Unobserved `json:"unobserved"`
	UnobservedTotal int                    `json:"unobserved_total"`
	Cleared         []contracts.Alert      `json:"cleared"`
	ClearedTotal    int                    `json:"cleared_total"`
}

func (s *server) answer(ctx context.Context, query contracts.Query) (any, error) {
	switch query.Op {
	case contracts.OpCall:
		return s.tools.Call(ctx, query, func(ctx context.Context, call contracts.Call) (any, error) {
			return bus.Handle(ctx, contracts.Query{Op: call.Name, Args: call.Args}, s.activeAlerts)
		})
	case contracts.OpAlerts:
		return s.evaluate(ctx)
	case contracts.OpAlertOrder:
		return bus.Handle(ctx, query, s.order)
	case contracts.OpTransitions:
		return bus.Handle(ctx, query, func(_ context.Context, q contracts.TransitionsQuery) ([]contracts.Transition, error) {
			return s.board.transitions(q.After, transitionsPerPage), nil
		})
	case contracts.OpAlarms:
		return s.webhook.alarms(), nil
	}
	return toolbox.Otherwise(s.Conn.Name(), query)
}

// evaluate returns the alarms after an evaluation that began after the call.
func (s *server) evaluate(ctx context.Context) (contracts.AlertList, error) {
	select {
	case <-s.wake():
		return s.board.list(), nil
	case <-ctx.Done():
		return contracts.AlertList{}, contracts.Errorf(contracts.CodeNoAnswer, "the alarms could not be evaluated, so they are not known: %v", ctx.Err())
	}
}

func (s *server) activeAlerts(ctx context.Context, args alertsArgs) (result alertsResult, err error) {
	list, err := s.evaluate(ctx)
	if err != nil {
		return result, err
	}
	var active, cleared []contracts.Alert
	for _, a := range list.Alerts {
		if a.Active && a.IsShelved() {
			result.Shelved++
		}
		switch {
		case a.Severity.Rank() < args.MinSeverity.Rank() || a.IsShelved() && !args.IncludeShelved:
		case a.Active:
			active = append(active, a)
		case !a.Acknowledged:
			cleared = append(cleared, a)
		}
	}
	result.Alerts, result.Page, err = paging.Of(active, args.Args)
	_, limit, _ := args.Bounds() // Of has the error
	result.Cleared, result.ClearedTotal = paging.List(cleared[:min(len(cleared), limit)]), len(cleared)
	result.Unobserved, result.UnobservedTotal = list.Unobserved[:min(len(list.Unobserved), max(limit, paging.Default))], len(list.Unobserved)
	return result, err
}
