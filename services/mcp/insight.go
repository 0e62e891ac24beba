package mcp

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/insight"
	pointcatalog "github.com/plantbus/plantbus/internal/plant/catalog"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	toolAddNote = "add_note"
	usualWait   = 45 * time.Second
)

// insightTools answer questions about the whole plant.
func insightTools() []ownTool {
	area, limit := tool.Optional("area", `"type":"string"`, ""), tool.Optional("limit", `"type":"integer","minimum":1,"maximum":1000`, "")
	kinds, _ := json.Marshal(insight.Kinds) // strings always encode
	return []ownTool{
		{tool.Spec("get_overview", "Call this first. What is going on: alarms, holds, waiting and running commands, equipment, devices, the latest events and notes.", area), getOverview},
		{tool.Spec("find_points", "Finds points on all devices, with their values now. With writable, lists what you may command, and its limits.",
			tool.Optional("query", textType(200), `Words of a name or description, a unit, or a quantity, such as "pump pressure".`), area,
			tool.Optional("writable", `"type":"boolean"`, ""), limit), findPoints},
		{tool.Spec("read_points", "Reads points of any devices.",
			tool.Required("points", `"type":"array","items":{"type":"string"},"minItems":1,"maxItems":200`, "Each as device/register."), maxAgeArg), readPoints},
		{tool.Spec("get_events", "What happened, oldest first: commands, alarms, holds, notes, changes of state, and changes that others made. Repeats are folded.",
			tool.During, aboutArg, tool.Optional("kinds", `"type":"array","items":{"type":"string","enum":`+string(kinds)+`}`, ""), limit), getEvents},
		{tool.Spec("wait_for", "Waits until a condition holds, for up to 50s.",
			tool.Required("condition", textType(contracts.MaxText), `Such as point("tank/level") > 80.`), tool.Optional("timeout", `"type":"string","default":"45s"`, "")), waitFor},
		{tool.Spec(toolAddNote, "Adds a line to the timeline, under your name, for the next shift.",
			tool.Required("text", nameType, ""), aboutArg), addNote},
	}
}

func getOverview(ctx context.Context, c client.Client, args arguments) (any, error) {
	return insight.Survey(ctx, c, callerOf(ctx).name, args.text("area"))
}

func findPoints(ctx context.Context, c client.Client, args arguments) (any, error) {
	limit, _ := args.integer("limit")
	return insight.Find(ctx, c, insight.FindQuery{
		Words: args.text("query"), Area: args.text("area"), Principal: callerOf(ctx).name, Writable: string(args["writable"]) == "true", Limit: limit,
	})
}

func readPoints(ctx context.Context, c client.Client, args arguments) (any, error) {
	return map[string][]insight.Reading{"readings": insight.Read(ctx, c, args.texts("points"), contracts.ReadQuery{MaxAge: args.maxAge()})}, nil
}

func getEvents(ctx context.Context, c client.Client, args arguments) (any, error) {
	limit, _ := args.integer("limit")
	return insight.Happened(ctx, c, insight.EventsQuery{
		Period: tool.Period{Since: args.text("since"), Until: args.text("until")}, About: args.text("about"), Kinds: args.texts("kinds"), Limit: limit,
	})
}

func waitFor(ctx context.Context, c client.Client, args arguments) (_ any, err error) {
	timeout := usualWait
	if text := args.text("timeout"); text != "" {
		if timeout, err = tool.ParseSpan(text); err != nil || timeout > longestWait {
			return nil, invalid("timeout: give a duration of up to %v, such as 30s. For a longer wait, use add_watch", longestWait)
		}
	}
	source := args.text("condition")
	unchecked := checkLabels(ctx, c, source)
	if unchecked != nil && contracts.AsError(unchecked, "").Code == contracts.CodeInvalidArguments {
		return nil, unchecked
	}
	waited, err := insight.Wait(ctx, c, source, timeout)
	if err == nil && waited.Met && unchecked != nil { // the device has come back meanwhile
		err = checkLabels(ctx, c, source)
	}
	return waited, err
}

// checkLabels refuses a mistyped state, with which a wait would end at once, or never.
func checkLabels(ctx context.Context, c client.Client, source string) error {
	compiled, err := condition.CompileOverTime(source)
	if err != nil {
		return invalid("condition: %v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	points, unanswered := pointcatalog.Ask(ctx, c, slices.DeleteFunc(compiled.Compared(), func(point string) bool { return point == condition.Value }))
	if err := compiled.CheckLabels(points.Labels); err != nil {
		return invalid("condition: %v", err)
	}
	return unanswered
}

func addNote(ctx context.Context, c client.Client, args arguments) (any, error) {
	if callerOf(ctx) == anonymous {
		return nil, contracts.Errorf(contracts.CodeUnauthenticated, "a note needs a name; connect with an agent's bearer token")
	}
	return insight.AddNote(ctx, c, callerOf(ctx).name, args.text("text"), args.text("about"))
}
