package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
)

func pick[T any](random *rand.Rand, all ...T) T { return all[random.IntN(len(all))] }

// wish is something that an agent might try, allowed or not, under any name that the thing has had.
type wish func(*rand.Rand) (tool, arguments string)

func wishWrite(device, register string, value int, more string) (tool, arguments string) {
	return "write_device", fmt.Sprintf(`"device":%q,"register":%q,"value":%d%s`, device, register, value, more)
}

// stationWish is for the booster station, the mixer's recipe and the hall's motor.
func stationWish(random *rand.Rand) (tool, arguments string) {
	pump := 1 + random.IntN(2)
	switch n := random.IntN(40); {
	case n < 12:
		return "trigger_motor_action", fmt.Sprintf(`"motor_id":"pump-%d","action":%q`, pump, pick(random, "start", "start", "stop", "reset"))
	case n < 19:
		return wishWrite(fmt.Sprint("vfd", pump), pick(random, "control_word", "CONTROL_WORD", "cw", "CW"), pick(random, runWord, runWord, stopWord, resetWord, 0x04FF), "")
	case n < 20:
		return "write_registers", fmt.Sprintf(`"device":"vfd%d","function_code":3,"address":0,"values":[%d]`, pump, runWord)
	case n < 22:
		return "write_many", fmt.Sprintf(`"writes":[{"device":"vfd%d","register":%q,"value":%d},{"device":"vfd%[1]d","register":"speed_ref","value":%[4]d}]`,
			pump, pick(random, "control_word", "cw"), runWord, 400+random.IntN(1300))
	case n < 24:
		return wishWrite(fmt.Sprint("vfd", pump), "speed_ref", 400+random.IntN(1300), "")
	case n < 26:
		return "run_procedure", fmt.Sprintf(`"name":%q`, pick(random, fmt.Sprint("switch-to-pump-", pump), "recipe-a", "recipe-b"))
	case n < 28:
		return "write_many", fmt.Sprintf(`"writes":[{"device":"mixer","register":%q,"value":%d},{"device":"mixer","register":%q,"value":%d}]`,
			pick(random, "water", "flour", "mix_time"), random.IntN(1200), pick(random, "speed", "speed", "speed", "mode"), pick(random, random.IntN(150), random.IntN(150), random.IntN(4)))
	case n < 29 && random.IntN(3) == 0:
		return wishWrite("plc", "inlet_open", pick(random, 1, 1, 1, 0), "")
	case n < 29:
		return "operate_valve", fmt.Sprintf(`"valve_id":"inlet","action":%q`, pick(random, "open", "open", "open", "close"))
	case n < 33:
		return wishWrite("plc", "beacon", 1, pick(random, "", `,"for":"200ms"`, `,"for":"1h"`))
	}
	return wishWrite("factory_sensor", "motor_speed", random.IntN(3600), "")
}

// yardWish is for the fans, the conveyor and the elevator. The first fan is only ever run for a second at most.
func yardWish(random *rand.Rand) (tool, arguments string) {
	silo, duration := pick(random, 1, 1, 1, 2, 2, 3+random.IntN(5)), pick(random, `,"for":"300ms"`, `,"for":"1s"`, `,"for":"13h"`)
	motor, module := fmt.Sprintf("fan-%d-1", silo), fmt.Sprintf("silo%d_module", silo)
	if silo > 1 {
		duration = pick(random, "", `,"for":"2h"`)
	}
	if name := pick(random, "", "", "", "conveyor", "elevator"); name != "" {
		motor, module, duration = name+"-1", name+"_module", ""
	}
	switch n := random.IntN(12); {
	case n < 4:
		return "trigger_motor_action", fmt.Sprintf(`"motor_id":%q,"action":"start"%s`, motor, duration)
	case n < 6:
		return "trigger_motor_action", fmt.Sprintf(`"motor_id":%q,"action":%q`, motor, pick(random, "stop", "stop", "reset"))
	case n < 9:
		return wishWrite(module, pick(random, "relay", "relay", "RELAY"), 1, duration)
	case n < 10:
		return wishWrite(module, "relay", 0, "")
	}
	return "write_many", fmt.Sprintf(`"writes":[{"device":"silo2_module","register":"relay","value":%d},{"device":"conveyor_module","register":"relay","value":true}]`, random.IntN(2))
}

// hallWish is for the biscuit line, the chiller, the hall's pump, the mixer's button and the spare registers.
func hallWish(random *rand.Rand) (tool, arguments string) {
	tag := pick(random, "MAIN.StartButton", "MAIN.StopButton", "main.startbutton", "StartButton", "StopButton", "Globals.bRun")
	duration := pick(random, "", `,"for":"300ms"`, `,"for":"1h"`)
	switch n := random.IntN(20); {
	case n < 4:
		return "request_tag_write", fmt.Sprintf(`"machine_id":"Machine1","tag_name":%q,"value":true%s`, tag, duration)
	case n < 6:
		return wishWrite("Machine1", tag, 1, duration)
	case n < 7:
		return "write_many", fmt.Sprintf(`"writes":[{"device":"chiller","register":"setpoint","value":%d},{"device":"Machine1","register":%q,"value":true}]`, 4+random.IntN(11), tag)
	case n < 11:
		return wishWrite("chiller", pick(random, "setpoint", "setpoint", "Chiller.Setpoint", "nsu=urn:plantbus:sim;s=Chiller.Setpoint"), 4+random.IntN(11), "")
	case n < 17:
		return wishWrite("factory_sensor", pick(random, "pump_on", "valve_open"), pick(random, 0, 1, 1), "")
	case n < 18:
		return wishWrite("mixer", "start_batch", 1, duration)
	}
	return "write_registers", fmt.Sprintf(`"device":"virtual_plc","function_code":3,"address":%d,"values":[%d]`, random.IntN(20), random.IntN(1000))
}

func startWish(random *rand.Rand) (tool, arguments string) {
	return "trigger_motor_action", fmt.Sprintf(`"motor_id":"pump-%d","action":"start"`, 1+random.IntN(2))
}

// renewalWish tries to keep a button pressed by asking again and again.
func renewalWish(*rand.Rand) (tool, arguments string) {
	time.Sleep(200 * time.Millisecond)
	return wishWrite("mixer", "start_batch", 1, "")
}

// movesNothing are the tools that change something, but no equipment.
var movesNothing = []string{"add_note", "add_watch", "create_work_order", "import_work_orders", "update_work_order", "schedule_work_order", "cancel_block"}

// expectEverythingTried fails if the plant offers a tool, a writable point, equipment or a procedure that no wish names.
func (m *month) expectEverythingTried() {
	tried, random := []string{`"confirm_tag_write" "cancel_command"`}, rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		tool, arguments := pick[wish](random, stationWish, yardWish, hallWish)(random)
		tried = append(tried, fmt.Sprintf("%q %s", tool, arguments))
	}
	expect := func(texts ...string) {
		if !slices.ContainsFunc(tried, func(wish string) bool {
			return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(wish, strconv.Quote(text)) })
		}) {
			m.t.Errorf("no agent tries %q", texts)
		}
	}
	session := agentSession(m.t, "http://"+m.mcp+"/mcp", m.token, "")
	defer session.Close()
	for tool, err := range session.Tools(m.t.Context(), nil) {
		if testkit.Must(m.t, err); !tool.Annotations.ReadOnlyHint && !slices.Contains(movesNothing, tool.Name) {
			expect(tool.Name)
		}
	}
	list := func(tool, key string, arguments map[string]any) (entries []map[string]any) {
		entries = decode[[]map[string]any](m.t, string(decode[map[string]json.RawMessage](m.t, toolText(m.t, session, tool, arguments))[key]))
		if len(entries) == 0 {
			m.t.Errorf("%s %v lists nothing", tool, arguments)
		}
		return entries
	}
	for _, motor := range list("list_motors", "motors", nil) {
		expect(motor["motor_id"].(string), "start")
		expect(motor["motor_id"].(string), "stop")
	}
	for _, procedure := range list("list_procedures", "procedures", nil) {
		expect(procedure["name"].(string))
	}
	for _, device := range list("list_devices", "devices", nil) {
		name := device["name"].(string)
		for _, register := range list("list_registers", "registers", map[string]any{"device": name}) {
			if point := register["name"].(string); register["access"] != "read" && register["branch"] != true {
				expect(name, point)
			}
		}
	}
}
