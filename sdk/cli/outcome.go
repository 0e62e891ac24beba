package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/plantbus/plantbus/contracts"
)

// PrintOutcome prints a command's outcome. It returns an error exactly where
// an MCP tool would set isError.
func (e *Env) PrintOutcome(o contracts.Outcome, format Output) error {
	err := e.Print(format, o, e.OutcomeRows(o))
	if o.Error != "" {
		return fmt.Errorf("%s (%s): %s", o.Status, o.Error, Plain(o.Message))
	}
	return err
}

// OutcomeRows lays an outcome out as labels and values.
func (e *Env) OutcomeRows(o contracts.Outcome) [][]string {
	var rows [][]string
	add := func(label, text string, when bool) {
		if when {
			rows = append(rows, []string{label, text})
		}
	}
	add("status", string(o.Status), true)
	add("repeated", "yes: the id had been used, and this is its recorded outcome", o.Repeated)
	add("time", e.TimeText(o.Time), !o.Time.IsZero())
	add("command", o.CommandID, true)
	add("target", o.Device+"/"+cmp.Or(o.Point, o.Action), true)
	add("action", o.Summary, o.Summary != "")
	add("before", o.Before.String()+" "+o.Unit, !o.Before.IsZero())
	add("value", o.Value.String()+" "+o.Unit, !o.Value.IsZero())
	add("read back", o.ReadBack.String()+" "+o.Unit, !o.ReadBack.IsZero())
	add("for", o.For.String(), o.For > 0)
	if o.WouldExecute != nil {
		add("would execute", fmt.Sprint(*o.WouldExecute), true)
	}
	add("needs", o.Needs, o.Needs != "")
	add("expires", e.TimeText(o.ExpiresAt), !o.ExpiresAt.IsZero())
	add("approve at", o.ApprovalURL, o.ApprovalURL != "")
	add("approved by", o.ApprovedBy, o.ApprovedBy != "")
	for i, step := range o.Steps {
		label := fmt.Sprint("step ", i+1)
		if step.OnFailure {
			label = "on failure"
		}
		add(label, step.Text, o.WouldExecute != nil || o.Status == contracts.StatusPending)
		add(label, strings.TrimSuffix(step.Text+": "+string(step.Status)+": "+step.Message, ": "), o.WouldExecute == nil && o.Status != contracts.StatusPending)
	}
	for _, check := range o.Checks {
		add("passed", check.Name+": "+check.Message, check.Passed)
		add("FAILED", check.Name+": "+check.Message, !check.Passed)
	}
	for _, warning := range o.Warnings {
		add("warning", warning, true)
	}
	add("note", o.Message, o.Message != "" && o.Error == "")
	return rows
}
