package assets

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/silos"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Operations implements [sdk.Operator]. trigger_motor_action and operate_valve are point writes, and so the facade's.
func (d *driver) Operations() []sdk.Operation {
	operations := []sdk.Operation{}
	// A centre announces these for its sites.
	if d.silos != nil || d.isCentre {
		operations = append(operations,
			sdk.Query(tool.Spec("list_silos", `Lists the silos with their grain temperature, limits and motors. "incomplete" means that some probes cannot be read.`, tool.Paged), d.listSilos),
			sdk.Query(tool.Spec(silos.ToolThermometry, "Gives each probe of a silo, and those that are faulted.", tool.Required("silo_id", `"type":"string","minLength":1`, "")), d.getThermometry))
	}
	if d.motors != nil || d.isCentre {
		operations = append(operations, sdk.Query(tool.Spec("list_motors", "Lists the motors with their state: running, stopped, fault or unknown. Only a stopped motor can be started.",
			tool.Optional("kind", `"type":"string","maxLength":64`, "Such as fan."), tool.Paged), d.listMotors))
	}
	if d.valves != nil {
		operations = append(operations, sdk.Query(tool.Spec("list_valves", "Lists the valves with their state: open, closed, moving, fault or unknown.", tool.Paged), d.listValves))
	}
	return operations
}

// each looks at all assets at once, so that one slow device holds up no other.
func each[A, R any](assets []A, look func(A) R) []R {
	results := make([]R, len(assets))
	var looking sync.WaitGroup
	for i, a := range assets {
		looking.Go(func() { results[i] = look(a) })
	}
	looking.Wait()
	return results
}

func (d *driver) summarize(s *silo, seen observation) silos.Summary {
	p := seen.points
	summary := silos.Summary{
		ID: s.Name, Description: s.Description, CapacityT: s.CapacityT, WarnAboveC: s.WarnAboveC, CriticalAboveC: s.CriticalAboveC,
		Min: p["min_temp_c"].value, Avg: p["avg_temp_c"].value, Max: p["max_temp_c"].value,
		Total: p["sensors_total"].value, Valid: p["sensors_valid"].value, Motors: []string{},
	}
	for _, m := range d.motors {
		if m.Silo == s.Name {
			summary.Motors = append(summary.Motors, m.Name)
		}
	}
	warmest, known := summary.Max.AsFloat()
	if !known {
		summary.Condition, summary.Detail = stateUnknown, p["max_temp_c"].fault.Message
		return summary
	}
	switch summary.SampledAt = oldest(seen.inputs).time; {
	case warmest > s.CriticalAboveC:
		summary.Condition = "critical"
	case warmest > s.WarnAboveC:
		summary.Condition = "warning"
	case summary.Valid != summary.Total:
		summary.Condition = "incomplete"
	default:
		summary.Condition = "normal"
	}
	return summary
}

type siloList struct {
	Silos []silos.Summary `json:"silos"`
	tool.Page
}

func (d *driver) listSilos(ctx context.Context, _ string, in tool.PageArgs) (siloList, error) {
	shown, page, err := tool.PageOf(d.silos, in)
	if err != nil {
		return siloList{}, err
	}
	return siloList{each(shown, func(s *silo) silos.Summary { return d.summarize(s, d.watch(ctx, s)) }), page}, nil
}

type siloArgs struct {
	ID string `json:"silo_id"`
}

func (d *driver) getThermometry(ctx context.Context, _ string, in siloArgs) (result silos.Thermometry, err error) {
	s, isSilo := d.byName[in.ID].(*silo)
	if !isSilo {
		names := tool.Each(d.silos, func(s *silo) string { return s.Name })
		return result, contracts.Errorf(contracts.CodeUnknownDevice, "no silo is named %.80q%s", in.ID, tool.Hint(in.ID, slices.Values(names)))
	}
	seen := d.watch(ctx, s)
	if err := seen.unreachable(); err != nil {
		return result, fmt.Errorf("the temperature of %s is not known: %w", s.Name, err)
	}
	if fault := seen.points["max_temp_c"].fault; fault != nil {
		return result, fault
	}
	result = silos.Thermometry{Summary: d.summarize(s, seen), Sensors: []silos.Sensor{}, Faulted: []silos.Sensor{}}
	for _, probe := range seen.inputs {
		if c, fault := celsius(probe); fault != nil {
			result.Faulted = append(result.Faulted, silos.Sensor{Point: probe.name, Fault: fault.Code, Detail: fault.Message})
		} else {
			result.Sensors = append(result.Sensors, silos.Sensor{Point: probe.name, TempC: hundredths(c)})
		}
	}
	return result, nil
}

type motorArgs struct {
	Kind string `json:"kind"`
	tool.PageArgs
}

type motorList struct {
	Motors []motorSummary `json:"motors"`
	tool.Page
}

type motorSummary struct {
	ID   string `json:"motor_id"`
	Kind string `json:"kind"`
	equipmentSummary
	// Feedback is left out where the state shows only the command.
	Feedback string `json:"feedback,omitzero"`
	// CanReset says that trigger_motor_action takes reset.
	CanReset bool `json:"can_reset,omitzero"`
}

type equipmentSummary struct {
	Silo        string    `json:"silo_id,omitzero"`
	Description string    `json:"description,omitzero"`
	State       string    `json:"state"`
	Detail      string    `json:"detail,omitzero"`
	Command     string    `json:"command"`
	SampledAt   time.Time `json:"sampled_at,omitzero"`
}

func (d *driver) listMotors(ctx context.Context, _ string, in motorArgs) (motorList, error) {
	ofKind := slices.DeleteFunc(slices.Clone(d.motors), func(m *motor) bool { return in.Kind != "" && !strings.EqualFold(m.Kind, in.Kind) })
	if len(ofKind) == 0 && len(d.motors) > 0 {
		kinds := tool.Each(d.motors, func(m *motor) string { return m.Kind })
		slices.Sort(kinds)
		return motorList{}, contracts.Errorf(contracts.CodeInvalidArguments, "no motor is of the kind %.64q; the kinds are %s", in.Kind, strings.Join(slices.Compact(kinds), ", "))
	}
	motors, page, err := tool.PageOf(ofKind, in.PageArgs)
	if err != nil {
		return motorList{}, err
	}
	return motorList{each(motors, func(m *motor) motorSummary { return m.summarize(d.watch(ctx, m)) }), page}, nil
}

func (m *motor) summarize(seen observation) motorSummary {
	summary := motorSummary{ID: m.Name, Kind: m.Kind, equipmentSummary: summarizeEquipment(&m.Equipment, seen), Feedback: m.Running, CanReset: len(m.Actions) > 2}
	if feedback := seen.points["running"].from[0].name; !config.IsCondition(m.Running) && !strings.EqualFold(feedback, summary.Command) {
		summary.Feedback = feedback
	}
	return summary
}

func summarizeEquipment(e *config.Equipment, seen observation) equipmentSummary {
	summary := equipmentSummary{Silo: e.Silo, Description: e.Description, Command: e.Actions[0].Point, State: stateUnknown}
	state := seen.points["state"]
	if state.fault != nil {
		summary.Detail = state.fault.Message
		return summary
	}
	summary.State, _ = state.value.AsText()
	summary.Detail, summary.SampledAt = state.detail, oldest(state.from).time
	return summary
}

type valveList struct {
	Valves []valveSummary `json:"valves"`
	tool.Page
}

type valveSummary struct {
	ID string `json:"valve_id"`
	equipmentSummary
}

func (d *driver) listValves(ctx context.Context, _ string, in tool.PageArgs) (valveList, error) {
	valves, page, err := tool.PageOf(d.valves, in)
	if err != nil {
		return valveList{}, err
	}
	return valveList{each(valves, func(v *valve) valveSummary {
		return valveSummary{v.Name, summarizeEquipment(&v.Equipment, d.watch(ctx, v))}
	}), page}, nil
}
