package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/ads/adssim"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

// stationYAML takes the simulator's port. The pumps' feedback is on another device than their outputs.
const stationYAML = `site: mill
modbus:
  devices:
    plc:
      host: 127.0.0.1
      port: %[1]d
      registers:
        speed: {address: 0, unit: RPM, access: read_write}
        warmth: {address: 1, unit: "°C", access: read_write}
        flow: {address: 2, scale: 0.004521, offset: -25, access: read_write}
        pump: {address: 0, function_code: 1, access: read_write}
        spare_pump: {address: 1, function_code: 1, access: read_write}
        jog: {address: 2, function_code: 1, access: read_write}
    panel:
      host: 127.0.0.1
      port: %[1]d
      slave_id: 2
      registers:
        runs_1: {address: 0, function_code: 2}
        runs_2: {address: 1, function_code: 2}
assets:
  motors:
    pump-1: {command: plc/pump, running: panel/runs_1, settle: 500ms}
    pump-2: {command: plc/spare_pump, running: panel/runs_2, settle: 500ms}
policy:
  rules:
    - {name: all, match: "plc/*", roles: [operator]}
`

// newStation has pumps whose feedback follows their outputs, the person bob, who
// is an operator, and the further rules.
func newStation(t *testing.T, rules ...string) *plant {
	t.Helper()
	p := newPlant(t)
	p.configure(fmt.Sprintf(stationYAML, p.devices.Addr().Port) + "    - " + strings.Join(append(rules, "{name: none, match: plc/jog}"), "\n    - ") + "\n")
	for pump := range 2 {
		p.gauge.Drive(modbussim.DiscreteInputs, pump, func(time.Time) uint16 { return p.mixer.Get(modbussim.Coils, pump) })
	}
	_, err := p.store.Add("bob", contracts.KindPerson, []string{"operator"})
	testkit.Must(t, err)
	return p
}

// set starts `plantbus write` on a point of the station's PLC, as claude unless a flag says otherwise.
func (p *plant) set(point, value string, flags ...string) *process {
	p.t.Helper()
	return p.cli(append([]string{"write", "plc", point, value, "--as", "claude", "--execute", "--reason", "a test", "--json"}, flags...)...)
}

func (p *process) refusal(code string) contracts.Outcome {
	p.t.Helper()
	outcome := p.outcome(contracts.StatusRejected)
	if outcome.Error != code {
		p.t.Fatalf("%s should be refused as %s, and is %s: %s", p, code, outcome.Error, outcome.Message)
	}
	return outcome
}

func TestG11TheDemosAgentReadsWritesAndIsRefusedAHeldMotor(t *testing.T) {
	t.Parallel()
	demo, at := startDemo(t, "--allow-writes")
	agent := agentSession(t, at.MCP, at.Token, "")
	cli := func(words ...string) *process {
		return start(t, command(t, demo.cmd.Dir, append(words, "--state", at.State)...))
	}
	testkit.Contains(t, toolText(t, agent, "read_device", map[string]any{"device": "factory_sensor", "register": "temperature"}), `"quality":"good"`)
	testkit.Contains(t, toolText(t, agent, "write_device", writeArgs("factory_sensor", "motor_speed", 1500)), `"status":"applied"`, `"time":"2`)
	trigger(t, agent, motorArgs("fan-6-1", "start"), "applied")
	testkit.Contains(t, toolText(t, agent, "get_audit_log", map[string]any{"target": "fan-6-1"}), `"target":"silo6_module/relay","outcome":"applied"`)

	for _, name := range []string{"fan-7-1", "silo-7", "silo7_module/relay", "silo7_module/relay_feedback", "silo7_module/relay_fault", "fan-7-1/running"} {
		id := decode[contracts.Hold](t, cli("hold", name, "--reason", "belt change", "--as", at.Approver, "--json").succeeds()).ID
		trigger(t, agent, motorArgs("fan-7-1", "start"), "held")
		if code := toolError(t, agent, "write_device", writeArgs("silo7_module", "RELAY", 1)); code != "held" {
			t.Errorf("under a hold on %s, the relay gives %q", name, code)
		}
		for _, device := range []string{"fan-7-1", "silo7_module"} {
			testkit.Contains(t, toolText(t, agent, "device_status", map[string]any{"device": device}), id)
		}
		testkit.Contains(t, toolText(t, agent, "get_audit_log", map[string]any{"target": "fan-7-1"}), id)
		cli("release", id, "--as", at.Approver).succeeds()
	}
	cli("hold", "factory_sensor/temperature", "--reason", "x", "--as", at.Approver).fails("would protect nothing")
	trigger(t, agent, motorArgs("fan-7-1", "start"), "applied")
}

func TestG11AHoldWhoseTargetIsRenamedWidensUntilItIsReleased(t *testing.T) {
	t.Parallel()
	p := newStation(t, "{name: ask, match: pump-1/start, approval: person}")
	up, _ := p.up("--allow-writes")
	pending := p.set("pump", "true").outcome(contracts.StatusPending).CommandID
	p.cli("hold", "pump-1", "--reason", "seal", "--as", "bob").succeeds()
	p.set("pump", "true", "--command-id", pending).outcome(contracts.StatusCancelled)
	p.cli("hold", "plc/speed", "--reason", "belt", "--as", "ann").succeeds()
	up.stop()

	p.edit("speed:", "rpm:")
	up, _ = p.up("--allow-writes")
	testkit.Contains(t, p.set("rpm", "5").refusal("held").Message, "plc/speed is gone", "all of plc")
	p.awaitAlarm("hold_widened")
	up.stop()

	p.edit("rpm:", "speed:")
	p.up("--allow-writes")
	p.set("warmth", "5").refusal("held")
	p.cli("release", "plc/speed", "--as", "ann").succeeds()
	p.set("warmth", "5").outcome(contracts.StatusApplied)
	p.set("pump", "true").refusal("held")
	p.expectWrites(5)
}

func TestG11ThePolicyAndTheDriverJudgeByOneDefinition(t *testing.T) {
	t.Parallel()
	p := newStation(t, "{name: warmth, match: plc/warmth, min: 10, max: 60, safe_value: 10}", "{name: speed, match: plc/speed, max: 3000}",
		`{name: flow, match: plc/flow, interlocks: [{require: 'point("plc/warmth") < 200'}]}`)
	p.serve("broker")
	p.serve("policy", "--allow-writes")
	p.serve("modbus", "--allow-writes")
	p.edit("speed:", "rpm:")
	p.edit("plc/speed", "plc/rpm")
	p.cli("reload").succeeds()
	p.set("rpm", "60000").refusal("out_of_bounds")

	// The driver alone reads the new file.
	p.edit(`unit: "°C"`, `unit: "°F"`)
	p.edit("min: 10, max: 60", "min: 10, max: 140")
	p.edit("rpm:", "turns:")
	p.edit("plc/rpm", "plc/turns")
	p.services["modbus"].stop()
	p.serve("modbus", "--allow-writes")
	p.set("warmth", "50").refusal("definition_changed")
	p.set("turns", "60000").refusal("definition_changed")
	dryRun := p.cli("write", "plc", "flow", "0", "--as", "claude", "--json").outcome(contracts.StatusDryRun)
	testkit.Contains(t, dryRun.Message, "different definitions of plc/warmth")
	p.set("warmth", "10").refusal("definition_changed") // 10 °F is not the rule's safe 10 °C

	p.cli("reload").succeeds()
	p.set("warmth", "130").outcome(contracts.StatusApplied)
	p.set("turns", "60000").refusal("out_of_bounds")

	// A running driver follows a policy that starts on a new file.
	p.edit("turns:", "speed:")
	p.edit("plc/turns", "plc/speed")
	p.services["policy"].stop()
	p.serve("policy", "--allow-writes")
	testkit.Until(t, "the driver has taken up the file", func() bool { return p.cli("read", "plc", "speed").wait() == 0 })
	p.set("speed", "900").outcome(contracts.StatusApplied)
	p.expectWrites(130, 900)
}

func TestG11ALimitThatMatchesNothingLeavesOnlyStops(t *testing.T) {
	t.Parallel()
	newStation(t, "{match: plc/sped, max: 10}").cli("check").fails("plc/sped matches no writable point", "did you mean plc/speed")

	server, plc := startMachine1(t)
	variables := []adssim.Variable{{Name: "MAIN.StartButton", Type: "BOOL"}, {Name: "MAIN.aButton", Type: "ARRAY [1..2] OF BOOL"}}
	testkit.Must(t, plc.OnlineChange(adssim.Program{Variables: variables}))
	p := adsPlant(t, server)
	p.edit("  rules:\n", "  rules:\n    - {match: Machine1/*, roles: [operator]}\n    - {name: ask, match: 'Machine1/MAIN.aButon[1]', interlocks: [{require: 'false'}]}\n")
	p.up("--allow-writes")
	press := func(tag, value string) *process {
		return p.cli("write", "Machine1", tag, value, "--as", "claude", "--execute", "--reason", "a test", "--json")
	}
	testkit.Contains(t, press("MAIN.aButton[1]", "true").refusal("limit_unbound").Message, "the rule ask", "MAIN.aButon[1]")
	p.awaitAlarm("limit_unbound")
	press("MAIN.StartButton", "false").outcome(contracts.StatusApplied)

	// Mended, in a spelling that only the PLC can match with the tag.
	p.edit("aButon[1]", "abutton[01]")
	p.cli("reload").succeeds()
	press("MAIN.StartButton", "true").outcome(contracts.StatusPending)
	id := press("MAIN.aButton[1]", "true").refusal("interlock").CommandID

	testkit.Must(t, plc.OnlineChange(adssim.Program{Variables: []adssim.Variable{variables[0], {Name: "MAIN.aKeyButton", Type: "ARRAY [1..2] OF BOOL"}}}))
	press("MAIN.aKeyButton[1]", "true").refusal("limit_unbound")
	if len(plc.Writes()) != 1 {
		t.Errorf("after %s the PLC has had the writes %v", id, plc.Writes())
	}
}

func TestG11ARuleOnAStopKeepsTheLastPumpRunning(t *testing.T) {
	t.Parallel()
	newStation(t, `{match: plc/pump, interlocks: [{require: 'value || point("pump-2/running")'}]}`).cli("check").fails("could hold back only false", "match: pump-1/stop")

	p := newStation(t,
		`{name: keep-1, match: pump-1/stop, interlocks: [{require: 'point("pump-2/running")', message: Never stop the last pump.}]}`,
		`{name: keep-2, match: pump-2/stop, interlocks: [{require: 'point("pump-1/running")'}]}`,
		`{name: timer, match: "pump-*/start", max_for: 1h, untimed: true}`)
	_, at := p.up("--allow-writes")
	agent := agentSession(t, at.MCP, p.token, "")
	p.set("pump", "true", "--for", "1s").refusal("invalid_duration")
	trigger(t, agent, motorArgs("pump-1", "start"), "applied")
	testkit.Contains(t, trigger(t, agent, motorArgs("pump-1", "stop"), "interlock").Message, "Never stop the last pump")
	p.set("PUMP", "0").refusal("interlock")

	trigger(t, agent, motorArgs("pump-2", "start"), "applied")
	first, second := p.set("pump", "false"), p.set("spare_pump", "false")
	if first.wait()+second.wait() != 1 || p.mixer.Get(modbussim.Coils, 0)+p.mixer.Get(modbussim.Coils, 1) != 1 {
		t.Fatalf("of two stops at once, exactly one should pass:\n%s%s", &first.stdout, &second.stdout)
	}
	p.set("pump", "false", "--as", "bob").outcome(contracts.StatusApplied)
	p.set("spare_pump", "false", "--as", "bob").outcome(contracts.StatusApplied)
}

func TestG11NoLimitIsWalkedAround(t *testing.T) {
	t.Parallel()
	p := newStation(t, "{name: jog, match: plc/jog, safe_value: false, max_for: 1500ms}", "{name: speed, match: plc/speed, max_step: 100}")
	p.up("--allow-writes")
	if timed := p.set("jog", "true").outcome(contracts.StatusApplied); timed.For != contracts.Millis(1500*time.Millisecond) {
		t.Errorf("the write is for %v", timed.For)
	}
	p.awaitWrites(2)
	p.expectWrites(1, 0)

	agent := p.connect("claude")
	step := func(to int64) string {
		outcome, err := agent.Submit(t.Context(), contracts.Request{Device: "plc", Action: contracts.ActionWrite, Point: "speed", Value: contracts.Int(to), Reason: "a test"})
		testkit.Must(t, err)
		return string(outcome.Status) + " " + outcome.Error
	}
	if first, second := step(100), step(200); first != "applied " || second != "rejected too_soon" {
		t.Errorf("two steps at once are %s and %s", first, second)
	}
}

func TestG11OnlyItsAuthorOrAnApproverReleasesAHold(t *testing.T) {
	t.Parallel()
	p := newStation(t)
	for _, visitor := range []string{"vic", "wes"} {
		_, err := p.store.Add(visitor, contracts.KindPerson, nil)
		testkit.Must(t, err)
	}
	p.up("--allow-writes")
	hold := func() string {
		return decode[contracts.Hold](t, p.cli("hold", "pump-1", "--reason", "seal", "--as", "vic", "--json").succeeds()).ID
	}
	id := hold()
	for _, other := range []string{"wes", "bob", "ann"} {
		p.cli("release", "pump-1", "--as", other, "--reason", "done").fails("vic placed the hold")
	}
	p.cli("release", id, "--as", "wes", "--reason", "done").fails("role approver")
	p.cli("release", id, "--as", "bob", "--reason", "done").fails("role approver")
	p.cli("release", id, "--as", "ann").fails("give a reason")
	p.set("pump", "true").refusal("held")
	p.cli("release", id, "--as", "ann", "--reason", "vic has gone home").succeeds()
	testkit.Contains(t, p.cli("audit", "export").succeeds(), `"override":true`)
	hold()
	p.cli("release", "pump-1", "--as", "vic").succeeds()
	p.set("pump", "true").outcome(contracts.StatusApplied)
}

func TestG12AStopThatRoundsIsStillAStop(t *testing.T) {
	t.Parallel()
	newStation(t, "{match: plc/speed, safe_value: -1}").cli("check").fails("-1 is outside the range of uint16")
	newStation(t, "{match: plc/flow, safe_value: -26}").cli("check").fails("-26 is outside what it can hold, -25 to 271.283735")

	p := newStation(t, `{match: plc/flow, safe_value: 0, min: 5, interlocks: [{require: 'point("plc/jog")'}]}`)
	p.up("--allow-writes")
	p.set("flow", "10").refusal("interlock")
	for _, spelled := range []string{"0", "0.00113"} {
		p.set("flow", spelled).outcome(contracts.StatusApplied)
	}
	p.expectWrites(5530, 5530)
}

func TestG12AnADSStopTakesOneStepWhateverIsPending(t *testing.T) {
	t.Parallel()
	server, plc := startMachine1(t)
	p := adsPlant(t, server)
	p.edit("policy:\n", "policy:\n  rate_limit: {per_second: 1000, burst: 1000}\n")
	_, at := p.up("--allow-writes")
	agent := agentSession(t, at.MCP, p.token, "")
	tag := func(name string, value bool) map[string]any {
		return map[string]any{"machine_id": "Machine1", "tag_name": name, "value": value}
	}
	for range 100 {
		toolText(t, agent, "request_tag_write", tag("MAIN.StopButton", true))
	}
	if code := toolError(t, agent, "request_tag_write", tag("MAIN.StartButton", true)); code != contracts.CodeBusy {
		t.Fatalf("one more gives %q", code)
	}
	id := requestID(t, toolText(t, agent, "request_tag_write", tag("MAIN.StartButton", false)))
	if len(plc.Writes()) != 0 {
		t.Fatalf("the first of two steps wrote %v", plc.Writes())
	}
	testkit.Contains(t, toolText(t, agent, "confirm_tag_write", map[string]any{"machine_id": "Machine1", "request_id": id, "confirmed": true}), `"status":"written"`)
	testkit.Contains(t, toolText(t, agent, "write_device", writeArgs("Machine1", "MAIN.StartButton", 0)), `"status":"applied"`)
}

func TestG13ARepeatedStopIsMarkedAsOld(t *testing.T) {
	t.Parallel()
	p := newStation(t)
	p.up("--allow-writes")
	first := p.set("pump", "false", "--command-id", "stop-pump").outcome(contracts.StatusApplied)
	p.set("pump", "true").outcome(contracts.StatusApplied)
	again := p.set("pump", "false", "--command-id", "stop-pump").outcome(contracts.StatusApplied)
	if first.Repeated || !again.Repeated || first.Time.IsZero() || !again.Time.Equal(first.Time) || !strings.Contains(again.Message, "nothing was sent now") {
		t.Errorf("first %+v, and again %+v", first, again)
	}
	p.expectWrites(0, 1)
}

func TestG13AMotorsOutcomeIsItsFeedbackWhereverThatIs(t *testing.T) {
	t.Parallel()
	p := newStation(t, "{match: pump-1/start, max_for: 1h, untimed: true}")
	p.up("--allow-writes")
	p.set("pump", "true", "--for", "2s").outcome(contracts.StatusApplied)
	p.gauge.Drive(modbussim.DiscreteInputs, 0, func(time.Time) uint16 { return 1 }) // the contactor has welded
	testkit.Until(t, "the return is journaled as a mismatch", func() bool {
		return strings.Contains(p.cli("audit", "export").succeeds(), `"action":"return","target":"plc/pump","outcome":"mismatch"`)
	})
	testkit.Contains(t, p.set("pump", "false").outcome(contracts.StatusMismatch).Message, "panel/runs_1 reads true")
}

func TestG13FeedbackIsAwaitedUnderAnySpellingOfATag(t *testing.T) {
	t.Parallel()
	server, plc := startMachine1(t)
	testkit.Must(t, plc.OnlineChange(adssim.Program{Variables: []adssim.Variable{
		{Name: "MAIN.StartButton", Type: "BOOL"}, {Name: "MAIN.aFanButton", Type: "ARRAY [1..2] OF BOOL"}, {Name: "MAIN.bRuns", Type: "BOOL"},
	}}))
	testkit.Must(t, plc.Set("MAIN.bRuns", contracts.Bool(true)))
	p := adsPlant(t, server)
	p.edit("policy:\n  rules:\n", "assets:\n  motors:\n    fan: {command: 'Machine1/MAIN.aFanButton[1]', running: Machine1/MAIN.bRuns, settle: 200ms}\npolicy:\n  rules:\n    - {match: fan/*, roles: [operator]}\n")
	p.up("--allow-writes")
	stop := p.cli("write", "Machine1", "MAIN.aFanButton[01]", "false", "--as", "claude", "--execute", "--reason", "a test", "--json")
	testkit.Contains(t, stop.outcome(contracts.StatusMismatch).Message, "MAIN.bRuns reads true")
}

func TestG13ADenialStopsTheWriteOrIsToldThatItCameTooLate(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	_, err := p.store.Add("dan", contracts.KindPerson, []string{"approver"})
	testkit.Must(t, err)
	p.serve("broker")
	p.serve("policy", "--allow-writes")
	driver := p.serve("modbus", "--allow-writes")

	id := p.write("pump", "true").outcome(contracts.StatusPending).CommandID
	driver.pause() // the approved command waits for its plan
	approval := p.cli("approve", id, "--as", "ann", "--json")
	testkit.Until(t, "the approval is journaled", func() bool { return len(p.audit("mixer/pump")) == 2 })
	p.cli("deny", id, "--as", "dan", "--reason", "not now").succeeds()
	driver.resume()
	testkit.Contains(t, approval.refusal("denied").Message, "dan denied")
	p.expectWrites()

	id = p.write("pump", "true").outcome(contracts.StatusPending).CommandID
	p.cli("approve", id, "--as", "ann").succeeds()
	p.cli("deny", id, "--as", "dan", "--reason", "too slow").fails("came too late", "ann had approved it, and it is applied")
	p.cli("approve", id, "--as", "dan").fails("came too late")
	testkit.Contains(t, p.cli("audit", "export").succeeds(), `"actor":"dan","action":"deny","target":"mixer/pump","outcome":"rejected"`, "too slow", "too_late")
	p.expectWrites(1)
}

func TestG13APendingCommandEndsWithItsRequestersKey(t *testing.T) {
	t.Parallel()
	skipOnMosquitto(t)
	p := newPlant(t)
	token, err := p.store.Add("temp", contracts.KindAgent, []string{"operator"})
	testkit.Must(t, err)
	up, at := p.up("--allow-writes")
	ask := func(token string) string {
		return decode[contracts.Outcome](t, toolText(t, agentSession(t, at.MCP, token, ""), "write_device", writeArgs("mixer", "pump", 1))).CommandID
	}
	rekeyed, replaced := ask(p.token), ask(token)
	up.stop() // so that the policy never sees the name missing
	p.cli("rekey", "claude").succeeds()
	p.cli("revoke", "temp").succeeds()
	p.cli("agent", "add", "temp", "--role", "operator").succeeds()
	p.up("--allow-writes")
	for _, id := range []string{rekeyed, replaced} {
		p.cli("approve", id, "--as", "ann").fails("revoked, or given a new key")
	}
	p.expectWrites()
}

func TestG13AWriteNearTheEndOfAPulseIsNotUndone(t *testing.T) {
	t.Parallel()
	p := newStation(t, "{match: plc/jog, safe_value: false, max_for: 1h, untimed: true}")
	p.up("--allow-writes")
	p.mixer.SetFaults(modbussim.Faults{Delay: 30 * time.Millisecond})
	agent := p.connect("claude")
	write := func(value bool, span time.Duration) contracts.Status {
		outcome, err := agent.Submit(t.Context(), contracts.Request{Device: "plc", Action: contracts.ActionWrite, Point: "jog", Value: contracts.Bool(value), For: contracts.Millis(span), Reason: "a test"})
		testkit.Must(t, err)
		return outcome.Status
	}
	// The pauses aim at the pulse's end. Wherever they hit, the second write must stand.
	for pause := 150 * time.Millisecond; pause < 290*time.Millisecond; pause += 20 * time.Millisecond {
		write(true, 300*time.Millisecond)
		time.Sleep(pause)
		status := write(true, 0)
		time.Sleep(250 * time.Millisecond)
		if on := p.mixer.Get(modbussim.Coils, 2); status != contracts.StatusApplied || on != 1 {
			t.Errorf("after %v the second write is %s, and the output then %d", pause, status, on)
		}
		write(false, 0)
	}
}
