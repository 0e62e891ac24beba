package history

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/sqlite"
	"github.com/plantbus/plantbus/sdk/tool"
)

// The tools.
const (
	Toolset       = "history"
	ToolHistory   = "get_history"
	ToolTrends    = "get_trends"
	ToolChanges   = "find_changes"
	ToolAlarmPast = "get_alarm_history"
)

// The queries of whoever keeps a history, beside its tools.
const (
	OpVerification = "verification" // nothing; [Verification]
	OpPart         = "part"         // [PartQuery]; the answer to its query
	OpCheckpoints  = "checkpoints"  // [CheckpointsQuery]; a list of [Kept]
)

var (
	period  = tool.All(tool.Toolset(Toolset), tool.During)
	plotArg = tool.Optional("plot", `"type":"boolean"`, "")
)

// Tools are answered by [Store.Call].
var Tools = []contracts.Operation{
	tool.Spec(ToolTrends, "Points over time. increase is a counter's (kWh); starts and hours_on take a motor; states gives seconds.",
		tool.Required("points", `"type":"array","items":{"type":"string"}`, "device/point or equipment, with *."), period,
		tool.Optional("step", `"type":"string"`, "15m, shift, day…"),
		tool.Optional("stats", `"type":"array","items":{"type":"string","enum":["min","mean","max","last","increase","starts","hours_on","states"]}`, ""), plotArg),
	tool.Spec(ToolChanges, "Which points shifted, spiked, froze or oscillated against the time before, and which first. No proof of cause.",
		period, tool.Optional("area", `"type":"string"`, "")),
	tool.Spec(ToolHistory, "One register's rows, gaps with reasons, and rate of change.",
		tool.Required("device", `"type":"string"`, ""), tool.Required("register", `"type":"string"`, ""), period,
		tool.Optional("step", `"type":"string"`, ""), plotArg),
	tool.Spec(ToolAlarmPast, "Past alarms, oldest first. Details are a device's data.",
		period, tool.Optional("target", `"type":"string"`, ""), tool.Paged),
}

// PartQuery has a query answered as if the plant had only some devices, equipment and areas.
type PartQuery struct {
	Names []string        `json:"names"`
	Query contracts.Query `json:"query"`
}

// AlarmQuery is the arguments of get_alarm_history.
type AlarmQuery struct {
	tool.Period
	Target string `json:"target,omitzero"`
	tool.PageArgs
}

// AlarmResult is its result.
type AlarmResult struct {
	Simulated
	Events []contracts.Transition `json:"events"`
	tool.Page
}

// Call answers one of [Tools], whose arguments have been validated.
func (s *Store) Call(ctx context.Context, call contracts.Call, plant *config.Plant) (_ any, err error) {
	defer func() { err = s.explain(err) }()
	query, now := contracts.Query{Op: call.Name, Args: call.Args}, time.Now()
	switch call.Name {
	case ToolTrends:
		return bus.Handle(ctx, query, func(ctx context.Context, q TrendsQuery) (Trends, error) {
			result, err := s.Trends(ctx, plant, q, now)
			if err == nil && len(result.Times) > 0 {
				result.Simulated = s.simulatedSince(result.Times[0], plant.Timezone)
			}
			return result, err
		})
	case ToolChanges:
		return bus.Handle(ctx, query, func(ctx context.Context, q ChangesQuery) (Changes, error) {
			result, err := s.Changes(ctx, plant, q, now)
			// What the period is compared with counts too.
			result.Simulated = s.simulatedSince(result.Since.Add(-spansBefore*result.Until.Sub(result.Since)), plant.Timezone)
			return result, err
		})
	case ToolHistory:
		return bus.Handle(ctx, query, func(_ context.Context, q Query) (Result, error) {
			q.Period = plant.InShifts(q.Period, now)
			result, err := s.History(q, now, plant.Timezone)
			result.Simulated = s.simulatedSince(result.Since, plant.Timezone)
			return result.Folded(), err
		})
	}
	return bus.Handle(ctx, query, func(_ context.Context, q AlarmQuery) (AlarmResult, error) {
		q.Period = plant.InShifts(q.Period, now)
		return s.alarms(q, plant.Timezone)
	})
}

// Ops are the queries that [Store.Answer] takes. Each reads the database.
var Ops = []string{contracts.OpCall, contracts.OpEvents, contracts.OpSamples, contracts.OpLastGood, OpPart}

// Answer answers one of [Ops].
func (s *Store) Answer(ctx context.Context, query contracts.Query, plant *config.Plant) (any, error) {
	switch query.Op {
	case OpPart:
		return bus.Handle(ctx, query, func(ctx context.Context, q PartQuery) (any, error) {
			return s.Answer(ctx, q.Query, plant.Only(q.Names))
		})
	case contracts.OpCall:
		return bus.Handle(ctx, query, func(ctx context.Context, call contracts.Call) (any, error) { return s.Call(ctx, call, plant) })
	case contracts.OpLastGood:
		return bus.Handle(ctx, query, func(ctx context.Context, q contracts.LastGoodQuery) (contracts.LastGoodPage, error) {
			return s.LastGood(ctx, plant, q, time.Now())
		})
	case contracts.OpEvents:
		return bus.Handle(ctx, query, func(ctx context.Context, q contracts.EventsQuery) (contracts.Events, error) {
			result, err := s.Events(ctx, plant, q, time.Now())
			result.SimulatedUntil = s.simulatedSince(q.Since, plant.Timezone).SimulatedUntil
			return result, err
		})
	}
	return bus.Handle(ctx, query, func(ctx context.Context, q contracts.SamplesQuery) (contracts.SamplePage, error) {
		return s.Samples(ctx, plant, q, time.Now())
	})
}

func (s *Store) alarms(q AlarmQuery, zone *time.Location) (result AlarmResult, err error) {
	since, until, err := q.Times(time.Now(), zone)
	if err != nil {
		return result, err
	}
	offset, limit, err := q.Bounds()
	if err != nil {
		return result, err
	}
	const matching = "FROM transitions WHERE at BETWEEN ?1 AND ?2 AND (?3 = '' OR target = ?3 OR substr(target, 1, length(?3) + 1) = ?3 || '/' COLLATE NOCASE)"
	var total int
	if err := s.reader.QueryRow("SELECT count(*) "+matching, since.UnixMilli(), until.UnixMilli(), q.Target).Scan(&total); err != nil {
		return result, err
	}
	result.Events, err = sqlite.Query(s.reader, func(rows *sql.Rows, t *contracts.Transition) error {
		var encoded []byte
		err := errors.Join(rows.Scan(&encoded), json.Unmarshal(encoded, t))
		for _, at := range []*time.Time{&t.Time, &t.Alert.Since, &t.Alert.ClearedAt, &t.Alert.Shelved.Until} {
			if !at.IsZero() {
				*at = at.In(zone)
			}
		}
		return err
	}, "SELECT json "+matching+" ORDER BY at, seq LIMIT ?4 OFFSET ?5", since.UnixMilli(), until.UnixMilli(), q.Target, limit, offset)
	result.Simulated = s.simulatedSince(since, zone)
	result.Page = tool.PageAfter(offset, len(result.Events), total)
	return result, err
}
