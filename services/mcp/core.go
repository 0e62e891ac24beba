package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	coreToolset       = config.CoreToolset
	toolGetCommand    = "get_command"
	toolCancelCommand = "cancel_command"
	// asideTimeout bounds a question to the policy that a result can do without.
	asideTimeout = 2 * time.Second

	nameType  = `"type":"string","minLength":1`
	aboutText = "An area, equipment, a device or a point, with *."
)

func textType(longest int) string { return fmt.Sprintf(`"type":"string","maxLength":%d`, longest) }

var (
	deviceArg = tool.Required("device", nameType, "")
	aboutArg  = tool.Optional("about", textType(400), aboutText)
	maxAgeArg = tool.Optional("max_age_ms", `"type":"integer","minimum":0,"maximum":86400000`, "0 reads the device now.")
	valueArgs = tool.All(
		tool.Required("value", `"anyOf":[{"type":"number"},{"type":"boolean"},{"type":"string"}]`, "In the register's unit."),
		tool.Optional("for", textType(40), "Such as 2h, after which it returns to its safe value."))
)

// ownTool is one that the facade answers with the protocol's own messages, and no service announces.
type ownTool struct {
	contracts.Operation
	handle handler
}

func coreTools() []ownTool {
	id := tool.Required("command_id", nameType+`,"maxLength":64`, "")
	return append(insightTools(), []ownTool{
		{tool.Spec(toolListPlants, "Lists the plants, and which of their services are online.", tool.Paged), listPlants},
		{tool.Spec("list_devices", "Lists the devices, with their protocol, address and whether they are online.", tool.Paged), listDevices},
		{tool.Spec("list_registers", "Lists one device's points, with type, unit, access and the policy's limits.",
			deviceArg, tool.Optional("query", textType(200), "Part of a name or description."), tool.Optional("under", textType(256), "A branch to list."), tool.Paged), listRegisters},
		{tool.Spec("read_device", "Reads one register of a device, or all of them.",
			deviceArg, tool.Optional("register", `"type":"string"`, ""), maxAgeArg, tool.Paged), readDevice},
		{tool.Spec("device_status", "Shows whether a device is online, its last good readings, its last error, and its holds.", deviceArg), deviceStatus},
		{tool.Spec("write_device", "Writes one register, if the safety policy permits it, and reads it back.",
			tool.Action, tool.Destructive, deviceArg, tool.Required("register", nameType, ""), valueArgs), writeDevice},
		{tool.Spec(toolGetCommand, "Shows where one of your commands stands now.",
			id, tool.Optional("wait", textType(40), "Up to 50s, for it to be neither pending nor running.")), getCommand},
		{tool.Spec(toolCancelCommand, "Withdraws your pending command, or ends your run before its next step.", id), cancelCommand},
		{tool.Spec("get_audit_log", "Gives the signed records of the audit log, newest first. They are long: for what happened, use get_events.",
			tool.Optional("target", textType(400), aboutText), tool.Optional("actor", textType(64), ""), tool.Optional("since", textType(40), "Such as 12h."), tool.Paged), getAuditLog},
	}...)
}

func listDevices(ctx context.Context, c client.Client, args arguments) (any, error) {
	devices, page, err := tool.PageOf(c.Devices(ctx), args.page())
	return struct {
		Devices []client.Device `json:"devices"`
		tool.Page
	}{devices, page}, err
}

type register struct {
	Name        string                     `json:"name"`
	DataType    contracts.DataType         `json:"data_type"`
	Unit        string                     `json:"unit"`
	Access      string                     `json:"access"`
	Description string                     `json:"description"`
	Labels      []string                   `json:"labels,omitzero"`
	Branch      bool                       `json:"branch,omitzero"`
	Details     map[string]contracts.Value `json:"details,omitzero"`
	Limits      *insight.Limits            `json:"limits,omitzero"`
}

func listRegisters(ctx context.Context, c client.Client, args arguments) (any, error) {
	start, limit, err := args.page().Bounds()
	if err != nil {
		return nil, err
	}
	device := args.text("device")
	page, err := c.Points(ctx, contracts.PointsQuery{Device: device, Search: args.text("query"), Under: args.text("under"), Offset: start, Limit: limit})
	if err != nil {
		return nil, err
	}
	warnings := page.Warnings
	allowed, err := limitsOf(ctx, c, device, page.Points)
	if err != nil {
		warnings = append(warnings, "the policy's limits are not shown: "+err.Error())
	}
	registers := make([]register, len(page.Points))
	for i, p := range page.Points {
		registers[i] = register{Name: p.Name, DataType: p.DataType, Unit: p.Unit, Access: "read", Description: p.Description, Labels: p.Labels, Branch: p.Branch, Details: p.Details}
		if p.Writable {
			registers[i].Access = "read_write"
		}
		if l, ok := allowed[p.Name]; ok {
			registers[i].Limits = insight.LimitsOf(l)
		}
	}
	return struct {
		Device    string     `json:"device"`
		Registers []register `json:"registers"`
		Next      string     `json:"next_cursor,omitzero"`
		Warnings  []string   `json:"warnings,omitzero"`
	}{device, registers, tool.Cursor(page.Next), warnings}, nil
}

func limitsOf(ctx context.Context, c client.Client, device string, points []contracts.Point) (map[string]contracts.Limits, error) {
	query := contracts.LimitsQuery{Device: device}
	for _, p := range points {
		if p.Writable {
			query.Points = append(query.Points, p.Name)
		}
	}
	if query.Points == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	return c.Limits(ctx, query)
}

type readings struct {
	Device   string              `json:"device"`
	Readings []contracts.Reading `json:"readings"`
	Next     string              `json:"next_cursor,omitzero"`
}

func readDevice(ctx context.Context, c client.Client, args arguments) (_ any, err error) {
	query := contracts.ReadQuery{Device: args.text("device"), MaxAge: args.maxAge()}
	if name := args.text("register"); name != "" {
		query.Points = []string{name}
	} else if query.Offset, query.Limit, err = args.page().Bounds(); err != nil {
		return nil, err
	}
	page, err := c.Read(ctx, query)
	switch {
	case err != nil:
		return nil, err
	case query.Points != nil:
		return page.Readings[0], nil
	}
	return readings{query.Device, tool.List(page.Readings), tool.Cursor(page.Next)}, nil
}

func deviceStatus(ctx context.Context, c client.Client, args arguments) (any, error) {
	device := args.text("device")
	status, err := c.Status(ctx, device)
	if err != nil {
		if contracts.AsError(err, "").Code != contracts.CodeServiceOffline {
			return nil, err
		}
		status = contracts.DeviceStatus{Name: device, LastError: err.Error()}
	}
	ctx, cancel := context.WithTimeout(ctx, asideTimeout)
	defer cancel()
	var warnings []string
	holds, err := c.Holds(ctx)
	if err != nil {
		warnings = []string{"holds are not shown: " + err.Error()}
	} else {
		holds = slices.DeleteFunc(tool.List(holds), func(h contracts.Hold) bool { return !h.Touches(device) })
	}
	return struct {
		Device string `json:"device"`
		contracts.DeviceStatus
		Holds    []contracts.Hold `json:"holds,omitzero"`
		Warnings []string         `json:"warnings,omitzero"`
	}{device, status, holds, warnings}, nil
}

func getAuditLog(ctx context.Context, c client.Client, args arguments) (any, error) {
	before, limit, err := args.page().Bounds()
	if err != nil {
		return nil, err
	}
	query := contracts.AuditQuery{Target: args.text("target"), Actor: args.text("actor"), Before: int64(before), Limit: limit}
	zone := c.Plant.Timezone
	if since := args.text("since"); since != "" {
		if query.Since, err = tool.ParseTime("since", since, time.Now(), zone); err != nil {
			return nil, err
		}
	}
	// What the plant does not know may have been removed, or be a service or an action, and is looked for as it is spelled.
	subject, unknown := insight.About(ctx, c, query.Target)
	if unknown == nil && query.Target != contracts.WholeSite {
		query.Target, query.Targets = "", subject.Names
	}
	page, err := c.Audit(ctx, query)
	if err != nil {
		return nil, err
	} else if unknown != nil && len(page.Records) == 0 && !slices.Contains(c.Plant.ServiceNames(), resolve.Device(query.Target)) {
		return nil, unknown
	}
	// A record's ts is in Unix seconds, which a model misreads.
	for i, record := range page.Records {
		var entry journal.Entry
		if _ = json.Unmarshal(record, &entry); entry.Seconds > 0 { // an edited record shows what can be read of it
			at := entry.Time().In(zone)
			page.Records[i] = joinObjects([]byte(`{"time":"`+at.Format(time.RFC3339Nano)+`"}`), record)
		}
	}
	return struct {
		Records []json.RawMessage `json:"records"`
		Next    string            `json:"next_cursor,omitzero"`
	}{tool.List(page.Records), tool.Cursor(page.Next)}, nil
}
