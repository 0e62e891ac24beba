package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/esp32/esp32sim"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

// siloYAML takes the module's host, and the port of the mill's Modbus devices. Its
// rule says only who may run the fan: every other limit comes from the motor.
const siloYAML = `site: mill
esp32:
  devices:
    module: {firmware: siloscan, host: "%v", device_id: bench, poll: 100ms, min_interval: 20ms, probes_per_cable: 2}
modbus:
  devices:
    yard: {host: 127.0.0.1, port: %d, poll: 100ms, registers: {rain: {address: 0, function_code: 3, unit: mm/h}}}
assets:
  rain: yard/rain
  silos:
    silo: {probes: ["module/cable*"]}
  motors:
    fan: {kind: fan, silo: silo, command: module/relay, fault: module/relay_fault, settle: 500ms}
policy:
  rules:
    - {match: module/relay, roles: [operator], max_for: 1h}
`

func newSiloPlant(t *testing.T) (*plant, *esp32sim.Module) {
	p, module := newPlant(t), listenAsModule(t, esp32sim.Options{Firmware: esp32sim.SiloScan, ID: "bench"}, 0)
	module.SetCable(0, 20, 21)
	p.configure(fmt.Sprintf(siloYAML, module.Addr(), p.devices.Addr().Port))
	return p, module
}

func motorArgs(motor, action string) map[string]any {
	return map[string]any{"motor_id": motor, "action": action, "dry_run": false, "operator_id": "test", "reason": "a test"}
}

func without(args map[string]any, key string) map[string]any {
	delete(args, key)
	return args
}

// trigger calls trigger_motor_action, and expects a status or an error's code.
func trigger(t *testing.T, session *gosdk.ClientSession, args map[string]any, want string) contracts.Outcome {
	t.Helper()
	result, err := session.CallTool(t.Context(), &gosdk.CallToolParams{Name: "trigger_motor_action", Arguments: args})
	testkit.Must(t, err)
	text := result.Content[0].(*gosdk.TextContent).Text
	outcome := decode[contracts.Outcome](t, text)
	if string(outcome.Status) != want && outcome.Error != want || result.IsError != (outcome.Error != "") {
		t.Fatalf("%v should give %s, and gave isError %v with %s", args, want, result.IsError, text)
	}
	return outcome
}

func awaitTool(t *testing.T, session *gosdk.ClientSession, tool string, args map[string]any, part string) {
	t.Helper()
	testkit.Eventually(t, func() error {
		result, err := session.CallTool(t.Context(), &gosdk.CallToolParams{Name: tool, Arguments: args})
		if err != nil {
			return err
		}
		if text := result.Content[0].(*gosdk.TextContent).Text; !strings.Contains(text, part) {
			return fmt.Errorf("%s lacks %s: %s", tool, part, text)
		}
		return nil
	})
}

func TestMotorStartsOnlyWhenEveryGateIsOpen(t *testing.T) {
	t.Parallel()
	p, module := newSiloPlant(t)
	readOnly, at := p.up()
	trigger(t, agentSession(t, at.MCP, p.token, ""), motorArgs("fan", "start"), contracts.CodeWritesDisabled)
	readOnly.stop()

	_, at = p.up("--allow-writes")
	agent := agentSession(t, at.MCP, p.token, "")
	if dry := trigger(t, agent, without(motorArgs("fan", "start"), "dry_run"), "dry_run"); !*dry.WouldExecute {
		t.Fatalf("the start would not be carried out: %+v", dry)
	}
	trigger(t, agent, without(motorArgs("fan", "start"), "operator_id"), contracts.CodeInvalidArguments)
	trigger(t, agent, motorArgs("fan", "reverse"), contracts.CodeInvalidArguments)
	testkit.Contains(t, trigger(t, agent, motorArgs("fann", "start"), contracts.CodeUnknownDevice).Message, "fan")
	p.switchFan(true, "--as", "guest").outcome(contracts.StatusRejected)
	expectOrders(t, module)

	trigger(t, agent, motorArgs("fan", "start"), "applied")
	testkit.Contains(t, toolText(t, agent, "list_motors", nil), `"state":"running"`)
	testkit.Contains(t, trigger(t, agent, motorArgs("fan", "start"), "rejected").Message, `fan/state is "running"`)
	p.switchFan(true).outcome(contracts.StatusRejected)
	expectOrders(t, module, true)

	trigger(t, agent, motorArgs("fan", "stop"), "applied")
	timed := motorArgs("fan", "start")
	timed["for"] = "2s"
	trigger(t, agent, timed, "applied")
	testkit.Until(t, "the fan's time is up", func() bool { return len(module.Writes()) == 4 })
	expectOrders(t, module, true, false, true, false)
}

func TestMotorWithItsFeedbackWirePulled(t *testing.T) {
	t.Parallel()
	p, module := newSiloPlant(t)
	_, at := p.up("--allow-writes")
	agent := agentSession(t, at.MCP, p.token, "")
	module.SetFaults(esp32sim.Faults{FeedbackPulled: true})
	testkit.Contains(t, trigger(t, agent, motorArgs("fan", "start"), "mismatch").Message, "relay_feedback reads false", "actuator")
	trigger(t, agent, motorArgs("fan", "start"), "rejected")
	awaitTool(t, agent, "list_motors", nil, `"state":"fault","detail":"module/relay is true, and its feedback module/relay_feedback is false"`)
	p.switchFan(true).outcome(contracts.StatusRejected)
	trigger(t, agent, motorArgs("fan", "stop"), "applied")
	expectOrders(t, module, true, false)
}

func TestStopNeedsNoAssetsService(t *testing.T) {
	t.Parallel()
	p, module := newSiloPlant(t)
	_, err := p.store.Ensure("esp32")
	testkit.Must(t, err)
	p.serve("broker")
	p.serve("policy", "--allow-writes")
	p.serve("esp32", "--allow-writes")
	testkit.Contains(t, p.switchFan(true).outcome(contracts.StatusRejected).Message, "assets is offline")
	testkit.Contains(t, strings.Join(p.switchFan(false).outcome(contracts.StatusApplied).Warnings, ""), "could not be checked")
	expectOrders(t, module, false)
}

func TestFanWarnings(t *testing.T) {
	t.Parallel()
	p, module := newSiloPlant(t)
	_, at := p.up("--allow-writes")
	agent := agentSession(t, at.MCP, p.token, "")
	warns := func(action, want string) {
		t.Helper()
		byMotor, byPoint := without(motorArgs("fan", action), "dry_run"), without(writeArgs("module", "relay", slices.Index([]string{"stop", "start"}, action)), "dry_run")
		awaitTool(t, agent, "trigger_motor_action", byMotor, want)
		awaitTool(t, agent, "write_device", byPoint, want)
	}
	module.SetCable(0, 20, 26.9)
	warns("stop", `"warnings":[]`)
	module.SetCable(0, 20, 27)
	warns("stop", `"warnings":["Without its fan, the grain in silo may heat further`)
	warns("start", `"warnings":[]`)
	module.SetCable(0, 20, 21)
	warns("stop", `"warnings":[]`)
	module.SetProbe(0, 1, esp32sim.Probe{Faulty: true})
	warns("stop", "could not be checked")
	p.mixer.Set(modbussim.HoldingRegisters, 0, 3)
	warns("start", `"warnings":["It is raining`)
	expectOrders(t, module)
}

func TestDemoGoesFromAnAlertToAFallingTemperature(t *testing.T) {
	t.Parallel()
	_, at := startDemo(t, "--allow-writes")
	agent := agentSession(t, at.MCP, at.Token, "")
	alerts := decode[struct{ Alerts []struct{ Target string } }](t, toolText(t, agent, "get_active_alerts", map[string]any{"plant_id": "demo", "min_severity": "critical"})).Alerts
	if len(alerts) != 1 || !strings.HasPrefix(alerts[0].Target, "silo-7") {
		t.Fatalf("the critical alerts are %+v", alerts)
	}
	warmest := func() float64 {
		return decode[struct {
			Max float64 `json:"max_temp_c"`
		}](t, toolText(t, agent, "get_silo_thermometry", map[string]any{"silo_id": "silo-7"})).Max
	}
	if c := warmest(); c != 32.1 {
		t.Fatalf("silo-7 starts at %v °C", c)
	}
	testkit.Contains(t, toolText(t, agent, "get_silo_thermometry", map[string]any{"silo_id": "silo-4"}), `"sensors_total":8,"sensors_valid":7`, `"faulted_sensors":[{"point":"silo4_module/cable8_p2","fault":"sensor_fault"`)
	testkit.Contains(t, toolText(t, agent, "list_silos", map[string]any{"plant_id": "demo"}), `"motors":["fan-7-1"]`)

	dry := trigger(t, agent, without(motorArgs("fan-7-1", "start"), "dry_run"), "dry_run")
	start := motorArgs("fan-7-1", "start")
	start["command_id"] = dry.CommandID
	trigger(t, agent, start, "applied")
	testkit.Until(t, "silo-7 cools", func() bool { return warmest() < 32 })
	log := toolText(t, agent, "get_audit_log", map[string]any{"target": "silo7_module/relay"})
	testkit.Contains(t, log, dry.CommandID, `"outcome":"permitted"`, `"outcome":"applied"`, `"point":"fan-7-1/state","value":"stopped"`)
}
