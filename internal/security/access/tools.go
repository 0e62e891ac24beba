package access

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/plant/alerts"
	"github.com/plantbus/plantbus/internal/plant/silos"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	assetsService = config.AssetsService
	// mostPages bounds how much of a list is fetched, filtered, and then paged anew for the caller.
	mostPages = 50
)

// sifted has, by service/tool, the filter of each tool that has no device argument and is open to a limited caller.
var sifted = map[string]func(question, contracts.Call) (json.RawMessage, error){
	contracts.Alarms + "/" + alerts.Tool.Name:                 question.activeAlerts,
	config.HistorianService + "/" + history.ToolTrends:        question.callInPart,
	config.HistorianService + "/" + history.ToolChanges:       question.callInPart,
	config.HistorianService + "/" + history.ToolHistory:       naming("device"),
	config.HistorianService + "/" + history.ToolAlarmPast:     listOf("events", func(s screen, e entry) bool { return s.showsAlert(e.Alert) }),
	assetsService + "/" + silos.ToolThermometry:               naming("silo_id"),
	assetsService + "/list_silos":                             listOf("silos", func(s screen, e entry) bool { return s.sees(e.Silo) }),
	assetsService + "/list_valves":                            listOf("valves", func(s screen, e entry) bool { return s.sees(e.Valve) }),
	assetsService + "/list_motors":                            listOf("motors", func(s screen, e entry) bool { return s.sees(e.Motor) }),
	contracts.Procedures + "/" + contracts.ToolListProcedures: listOf("procedures", func(s screen, e entry) bool { return s.sees(contracts.Procedures + "/" + e.Name) }),
}

// entry has what tells the entries of those lists apart.
type entry struct {
	Name  string          `json:"name"`
	Silo  string          `json:"silo_id"`
	Motor string          `json:"motor_id"`
	Valve string          `json:"valve_id"`
	Kind  string          `json:"kind"`
	Alert contracts.Alert `json:"alert"`
}

func (q question) call() (json.RawMessage, error) {
	call, err := decoded[contracts.Call](q.args, nil)
	switch answer := sifted[q.service+"/"+call.Name]; {
	case err != nil:
		return nil, err
	case answer != nil:
		return answer(q, call)
	case !q.sees(call.Device):
		return nil, errClosed
	}
	return q.ask()
}

func (q question) callInPart(contracts.Call) (json.RawMessage, error) { return q.inPart() }

func (q question) activeAlerts(call contracts.Call) (json.RawMessage, error) {
	list, err := decoded[contracts.AlertList](q.next(q.service, contracts.OpAlerts, nil))
	if err != nil {
		return nil, err
	}
	args, _ := decoded[alerts.Args](call.Args, nil) // the schema has vouched for them
	q.siftAlerts(&list)
	return encoded(alerts.Select(list, args))
}

// naming is for a tool whose argument key names the one device that it is about.
func naming(key string) func(question, contracts.Call) (json.RawMessage, error) {
	return func(q question, call contracts.Call) (json.RawMessage, error) {
		args, _ := decoded[map[string]json.RawMessage](call.Args, nil)
		if device, _ := decoded[string](args[key], nil); !q.seen[strings.ToLower(device)] {
			return nil, ownError{q.unknown(device)}
		}
		return q.ask()
	}
}

// listOf pages a list anew, so that neither its total nor its cursor counts what is out of view.
func listOf(field string, shows func(screen, entry) bool) func(question, contracts.Call) (json.RawMessage, error) {
	return func(q question, call contracts.Call) (json.RawMessage, error) {
		asked, _ := decoded[struct {
			tool.PageArgs
			Kind, Target string
		}](call.Args, nil)
		if asked.Target != "" && !q.concerns(asked.Target) {
			return nil, ownError{q.unknown(asked.Target)}
		}
		args := map[string]json.RawMessage{}
		_ = json.Unmarshal(call.Args, &args) // there may be none
		// An unknown kind would be answered with all that there are.
		delete(args, "kind")
		args["limit"], args["cursor"] = []byte(strconv.Itoa(tool.LargestPage)), []byte(`""`)
		var shown []json.RawMessage
		for pages := 0; args["cursor"] != nil; pages++ {
			if pages == mostPages {
				return nil, contracts.Errorf(contracts.CodeTooLarge, "there are too many to search; ask for less")
			}
			call.Args, _ = json.Marshal(args) // each has been decoded
			page, err := decoded[map[string]json.RawMessage](q.next(q.service, q.op, call))
			entries, err := decoded[[]json.RawMessage](page[field], err)
			if err != nil {
				return nil, err
			}
			args["cursor"], shown = page["next_cursor"], append(shown, kept(entries, func(text *json.RawMessage) bool {
				e, err := decoded[entry](*text, nil)
				return err == nil && shows(q.screen, e) && (asked.Kind == "" || strings.EqualFold(e.Kind, asked.Kind))
			})...)
		}
		shown, page, err := tool.PageOf(shown, asked.PageArgs)
		answer := map[string]any{field: shown, "total": page.Total}
		if page.Next != "" {
			answer["next_cursor"] = page.Next
		}
		return encoded(answer, err)
	}
}
