package access

import (
	"cmp"
	"encoding/json"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Send lets through a request or an order whose every target is in view.
func (s screen) Send(message contracts.Signable, next func() (json.RawMessage, error)) (json.RawMessage, error) {
	var targets []string
	switch m := message.(type) {
	case contracts.Request:
		var call procedure.Call
		_ = json.Unmarshal(m.Args, &call) // what is malformed names nothing, and the policy refuses it
		if m.Device != contracts.Procedures {
			targets = []string{m.Device + "/" + cmp.Or(m.Point, m.Action)}
		} else if m.Action == contracts.ActionWriteMany {
			targets = tool.Each(call.Writes, func(w contracts.Write) string { return w.Device + "/" + w.Register })
		} else if !s.sees(contracts.Procedures + "/" + call.Name) {
			return nil, contracts.Errorf(contracts.CodeUnknownOperation, "no procedure is named %.80q; list_procedures has them", call.Name)
		}
	case contracts.Order:
		if m.Kind == contracts.OrderAccept || m.Kind == contracts.OrderReload {
			return nil, errClosed
		}
		if compiled, err := condition.CompileOverTime(m.Condition); err == nil {
			targets = compiled.Inputs()
		}
		if m.Target != "" && !s.concerns(m.Target) {
			targets = append(targets, m.Target)
		}
	}
	for _, target := range targets {
		if !s.sees(target) {
			return nil, ownError{s.unknown(target)}
		}
	}
	return s.finish(next())
}
