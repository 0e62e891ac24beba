package mcp

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// statusWritten is what confirm_tag_write, and nothing else, calls applied.
const statusWritten contracts.Status = "written"

const toolRequestTagWrite, toolConfirmTagWrite = "request_tag_write", "confirm_tag_write"

// machines names the devices whose every write waits for a confirmation, and their driver's toolset.
func machines(plant *config.Plant) (names []string, toolset string) {
	for _, s := range plant.Services {
		if plant.Kind(s.Driver).TwoStep {
			for _, d := range plant.Devices {
				if d.Service == s.Name {
					names, toolset = append(names, d.Name), plant.Toolset(s.Driver)
				}
			}
		}
	}
	return names, toolset
}

// tagTools are a point write in two steps, where the plant has a machine for it.
func tagTools(plant *config.Plant) []ownTool {
	names, toolset := machines(plant)
	if names == nil {
		return nil
	}
	machine := tool.All(tool.Toolset(toolset), tool.Required("machine_id", nameType, "A name from list_machines."))
	return []ownTool{
		{tool.Spec(toolRequestTagWrite,
			"The first of two steps in writing a PLC tag. It writes nothing: the safety policy checks the request, and returns a request_id that is good once, for 300 s. Show the user resolved_tag_name and value, then call confirm_tag_write.",
			machine, tool.Required("tag_name", nameType+`,"maxLength":256`, "The full path of a single value, in any letter case."),
			valueArgs, tool.Optional("reason", textType(contracts.MaxText), "Why, for the audit log.")), requestTagWrite},
		{tool.Spec(toolConfirmTagWrite,
			`The second step: carries out or cancels your own pending write of a PLC tag. The policy checks it again, and the status "written" means that the PLC was read back and agrees. A repeat returns the first outcome, and never writes again.`,
			tool.Destructive, machine,
			tool.Required("request_id", nameType+`,"maxLength":64`, "From request_tag_write, or the command_id of a pending write_device."),
			tool.Required("confirmed", `"type":"boolean"`, "true writes, and false cancels.")), confirmTagWrite},
	}
}

// machineOf refuses any other device, on which the first step alone would write.
func machineOf(c client.Client, args arguments) (string, error) {
	name := args.text("machine_id")
	known, _ := machines(c.Plant)
	if !slices.Contains(known, name) {
		return "", contracts.Errorf(contracts.CodeUnknownDevice, "no machine is named %.80q%s", name, tool.Hint(name, slices.Values(known)))
	}
	return name, nil
}

func requestTagWrite(ctx context.Context, c client.Client, args arguments) (_ any, err error) {
	request := contracts.Request{
		Origin: contracts.Origin{Principal: callerOf(ctx).name},
		Point:  args.text("tag_name"), Reason: strings.TrimSpace(args.text("reason")), TwoStep: true,
	}
	if request.Device, err = machineOf(c, args); err != nil {
		return nil, err
	}
	if err := args.fillWrite(&request); err != nil {
		return nil, err
	}
	result, err := submit(ctx, c, request)
	if err != nil {
		return nil, err
	}
	passed := result.Status == contracts.StatusPending
	if result.Status == contracts.StatusShadow {
		passed = *result.WouldExecute
	} else if passed {
		result.Message = "nothing has been written yet: call confirm_tag_write with this request_id"
	}
	return withTagFields(result, tagFields{Tag: request.Point, Resolved: result.Point, Passed: &passed})
}

func confirmTagWrite(ctx context.Context, c client.Client, args arguments) (any, error) {
	machine, err := machineOf(c, args)
	if err != nil {
		return nil, err
	}
	principal, id := callerOf(ctx).name, args.text("request_id")
	lookUp := c.Command
	if string(args["confirmed"]) != "true" {
		lookUp = c.CommandNow // a cancellation may still be in time for one that has just been approved
	}
	command, err := lookUp(ctx, principal, id)
	if err != nil {
		return nil, err
	}
	if command.Request.Device != machine || command.Request.Action != contracts.ActionWrite {
		return nil, invalid("the request %s is not a write on %s, but concerns %s; it was left as it is", id, machine, command.Request.Device)
	}
	outcome, kind := command.Outcome, contracts.OrderCancel
	if string(args["confirmed"]) == "true" {
		kind = contracts.OrderConfirm
	}
	// One that is confirmed already, and waits for a person, can still be cancelled.
	if outcome.Repeated = true; kind == contracts.OrderCancel || outcome.Needs == contracts.NeedsConfirmation {
		if ctx.Err() != nil {
			return nil, errCancelled
		}
		if outcome, err = c.Decide(ctx, principal, kind, command, ""); err != nil {
			return nil, err
		}
	}
	if outcome.Status == contracts.StatusApplied {
		outcome.Status = statusWritten
	}
	return withTagFields(commandResult(outcome), tagFields{Tag: outcome.Point})
}

// tagFields are what these tools add to a command's usual shape.
type tagFields struct {
	Request  string `json:"request_id,omitzero"`
	Machine  string `json:"machine_id"`
	Tag      string `json:"tag_name"`
	Resolved string `json:"resolved_tag_name,omitzero"`
	Passed   *bool  `json:"guardrail_passed,omitzero"`
}

func withTagFields(result commandResult, fields tagFields) (_ commandResult, err error) {
	fields.Request, fields.Machine = result.CommandID, result.Device
	if result.Error == contracts.CodeUnknownPoint {
		fields.Resolved = ""
	}
	result.Data, err = json.Marshal(fields)
	return result, err
}
