package insight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/resolve"
)

const actionReturn = "return"

// CommandWords says what a command does, and to what: equipment by its name, where the write is one of its actions.
func CommandWords(names *resolve.Names, target, summary string, value contracts.Value, unit string) (subject, text string) {
	if action, isAction := names.ActionOf(target, value); isAction {
		return action.Of.Name, action.Name + " " + action.Of.Name
	}
	if value.IsZero() {
		return target, cmp.Or(summary, target)
	}
	return target, fmt.Sprintf("set %s to %s%s", target, plain(value), after(" ", unit))
}

// addRecords makes one event of all the records of a command, and of a run with its writes.
func (t *timeline) addRecords(log journal.Timeline) {
	if log.Next > 0 && t.most == 0 {
		t.lacks("commands, holds and notes before %s: there are too many; narrow since or about", log.CutAt)
	}
	seen, runs := map[contracts.CommandQuery]bool{}, map[contracts.CommandQuery]bool{}
	for _, entry := range log.Entries {
		if resolve.Device(entry.Target) == contracts.Procedures {
			runs[contracts.CommandQuery{Principal: entry.Actor, ID: entry.Details.CommandID}] = true
		}
	}
	for _, entry := range log.Entries {
		d, e := entry.Details, Event{Target: entry.Target}
		command := contracts.CommandQuery{Principal: entry.Actor, ID: d.CommandID}
		switch isOrder := d.CommandID == "" && d.Run == ""; {
		case entry.Began().After(t.until):
			continue
		case isOrder && entry.Action == string(contracts.OrderNote):
			e.Kind, e.Text = KindNote, entry.Actor+": "+d.Reason
		case isOrder && (entry.Action == string(contracts.OrderWatch) || entry.Action == string(contracts.OrderUnwatch)):
			e.Kind, e.Text = KindNote, watchWords(entry)
		case isOrder && (entry.Action == string(contracts.OrderHold) || entry.Action == string(contracts.OrderRelease)):
			e.Kind, e.Text = KindHold, holdWords(entry)
		case isOrder && entry.Target == contracts.WholeSite && slices.Contains(ofConfiguration, entry.Action):
			e.Kind, e.Text = KindConfiguration, configurationWords(entry)
		case entry.Action == actionReturn:
			e = t.commandEvent(entry)
		case !isCommand(entry) || seen[command] && d.CommandID != "" || d.Run != "" && runs[contracts.CommandQuery{Principal: d.Requester, ID: d.Run}]:
			continue
		default:
			seen[command], e = true, t.commandEvent(entry)
		}
		// What is filed under the whole site concerns a part of it only if it is a hold.
		if entry.Target != contracts.WholeSite || t.subject.names == nil || e.Kind == KindHold {
			at := entry.Began() // so that a command comes before what it has caused
			if at.Before(t.since) {
				at = entry.Time()
			}
			t.add(at, e)
		}
	}
	slices.Reverse(t.events)
}

var ofConfiguration = []string{"start", "stop", "reload", "journal", "checkpoint", string(contracts.OrderAccept)}

// isCommand is false for the decisions on a command, which show in its outcome, and for what the alarms tell themselves.
func isCommand(entry journal.Entry) bool {
	d := entry.Details
	return d.Run != "" || d.Requester == "" && (d.CommandID != "" || d.Count > 0 && entry.Action == contracts.ActionWrite)
}

func (t *timeline) commandEvent(entry journal.Entry) Event {
	d, e := entry.Details, Event{Kind: KindCommand, Count: entry.Details.Count}
	e.Target, e.Text = CommandWords(t.names, entry.Target, shorten(d.Summary, 120), d.Value, "")
	isRewired := d.Equipment != "" && t.names.WiredTo(entry.Target) != d.Equipment
	if (e.Target == entry.Target || isRewired) && !d.Value.IsZero() {
		if e.Text = "set to " + plain(d.Value); !d.Before.IsZero() {
			e.Text = "set from " + plain(d.Before) + " to " + plain(d.Value)
		}
	}
	if d.EquipmentAction != "" {
		e.Target, e.Text = d.Equipment, d.EquipmentAction+" "+d.Equipment
	} else if isRewired {
		e.Target, e.Text = d.Equipment, entry.Target+" "+e.Text
	}
	who := cmp.Or(d.Requester, entry.Actor)
	switch {
	case entry.Action == actionReturn:
		who = "the timer of " + who
	case d.Run != "":
		who, d.Reason = "a run of "+who, ""
	case d.OperatorID != "" && d.OperatorID != who:
		who += " for " + shorten(d.OperatorID, 40)
	}
	outcome := entry.Outcome
	switch {
	case outcome != string(contracts.StatusShadow):
	case d.Error != "":
		outcome = "in shadow, would have been refused"
	case d.Needs != "":
		outcome = "in shadow, would have needed its " + d.Needs
	default:
		outcome = "in shadow, would have been carried out"
	}
	e.Text = fmt.Sprintf("%s: %s%s: %s%s", who, strings.TrimSuffix(e.Text, "."), after(" for ", Spell(d.For)), outcome, after(", approved by ", d.ApprovedBy))
	e.alike, e.similar = fmt.Sprint(who, outcome, d.Value, d.For, d.Summary, d.Error, d.ApprovedBy), who+outcome+d.Error
	if d.Error != "" || entry.Outcome == string(contracts.StatusCancelled) {
		e.Text += " (" + shorten(cmp.Or(d.Message, d.Error), longestText) + ")"
	}
	e.Text += after(". Reason: ", shorten(d.Reason, 100))
	return e
}

func holdWords(entry journal.Entry) string {
	what := entry.Outcome + " by "
	if entry.Outcome == string(contracts.StatusRejected) {
		what = entry.Action + " refused to "
	}
	return what + entry.Actor + after(": ", shorten(cmp.Or(entry.Details.Message, entry.Details.Reason), longestText))
}

func watchWords(entry journal.Entry) string {
	switch d := entry.Details; {
	case entry.Outcome == string(contracts.StatusRejected):
		return holdWords(entry)
	case entry.Action == string(contracts.OrderWatch):
		return entry.Actor + " began to watch for " + shorten(d.Summary, longestText) + after(": ", shorten(d.Reason, longestText))
	default:
		return entry.Actor + " ended " + d.Alarm + after(": ", shorten(d.Reason, longestText))
	}
}

func configurationWords(entry journal.Entry) string {
	switch d := entry.Details; {
	case entry.Action == "start" && d.AllowWrites != nil && !*d.AllowWrites:
		return "plantbus started, read-only"
	case entry.Action == "start" || entry.Action == "stop":
		return "plantbus " + entry.Outcome
	case entry.Outcome == "loaded":
		return "reloaded: " + cmp.Or(strings.Join(some(d.Changes, 6), "; "), "no change")
	default:
		return entry.Action + " " + entry.Outcome + after(": ", shorten(cmp.Or(d.Message, d.Reason), longestText))
	}
}
