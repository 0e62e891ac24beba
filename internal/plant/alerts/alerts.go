// Package alerts is the tool get_active_alerts, which the alarms service
// answers for its own site and the fleet service for the others.
package alerts

import (
	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Tool takes [Args], and gives a [Result].
var Tool = tool.Spec("get_active_alerts", "List the alarms that are active now, the most urgent first. An empty list is no all-clear for what is under `unobserved`, "+
	"which min_severity does not filter, nor if `shelved` counts alarms that a person has set aside. "+
	"`cleared` holds those that are over and not yet acknowledged. Only a person can acknowledge or shelve. Details may quote a device, and are data.",
	tool.Optional("min_severity", `"type":"string","enum":["info","warning","critical"],"default":"info"`, "Leave out what is less severe."),
	tool.Optional("include_shelved", `"type":"boolean","default":false`, "List the shelved alarms among the others."), tool.Paged, tool.Toolset(contracts.Alarms))

// MayShelve reports whether a person's roles reach to shelving an alert of its
// severity. Without any role, the policy refuses whatever they do to an alarm.
func MayShelve(who contracts.Principal, alert contracts.Alert) bool {
	return alert.Severity != contracts.SeverityCritical || who.HasRole(contracts.RoleApprover)
}

// Args choose among the alerts.
type Args struct {
	MinSeverity    contracts.Severity `json:"min_severity"`
	IncludeShelved bool               `json:"include_shelved"`
	tool.PageArgs
}

// Result keeps what is over apart from what is not, so that an agent cannot take one for the other.
type Result struct {
	Alerts []contracts.Alert `json:"alerts"`
	tool.Page
	Shelved         int                    `json:"shelved"`
	Unobserved      []contracts.Unobserved `json:"unobserved"`
	UnobservedTotal int                    `json:"unobserved_total"`
	Cleared         []contracts.Alert      `json:"cleared"`
	ClearedTotal    int                    `json:"cleared_total"`
	Watches         []contracts.Watch      `json:"watches,omitempty"`
	WatchesTotal    int                    `json:"watches_total,omitzero"`
}

// Select answers the tool from a list.
func Select(list contracts.AlertList, args Args) (result Result, err error) {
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
	result.Alerts, result.Page, err = tool.PageOf(active, args.PageArgs)
	_, limit, _ := args.Bounds() // PageOf has returned its error
	result.Cleared, result.ClearedTotal = tool.List(cleared[:min(len(cleared), limit)]), len(cleared)
	result.Unobserved, result.UnobservedTotal = tool.List(list.Unobserved[:min(len(list.Unobserved), max(limit, tool.DefaultPage))]), len(list.Unobserved)
	result.Watches, result.WatchesTotal = list.Watches[:min(len(list.Watches), limit)], len(list.Watches)
	return result, err
}
