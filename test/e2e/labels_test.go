package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/ads/adssim"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

// dairyYAML takes the simulator's port. It has a condition on a state in each place that takes one.
const dairyYAML = `site: mill
modbus:
  devices:
    plc:
      host: 127.0.0.1
      port: %d
      registers:
        word: {address: 0, access: read_write}
        mode: {address: 1, enum: {0: auto, 1: manual}, access: read_write}
        trim: {address: 2, scale: 0.1, access: read_write}
        valve: {address: 0, function_code: 1, access: read_write}
assets:
  motors:
    pump: {command: plc/word, start: 0x047F, stop: 0, reset: {value: 0x80, for: 300ms}, remote: 'point("plc/mode") == "auto"'}
  valves:
    outlet: {command: plc/valve}
  computed:
    line:
      flow: {value: 'point("outlet/state") == "open" ? "free" : "blocked"'}
policy:
  rules:
    - {match: [plc/*, pump/*, outlet/*, procedures/*], roles: [operator]}
    - match: pump/start
      approval: person
      interlocks: [{require: 'point("outlet/state") != "closed"'}]
      warnings: [{when: '"blocked" == point("line/flow")'}]
    - {match: plc/mode, interlocks: [{require: 'value != "manual" || !point("pump/running")'}]}
procedures:
  drain:
    description: Drains the line.
    interlocks: [{require: 'point("pump/state") in ["stopped"]'}]
    steps:
      - open: outlet
      - wait: {until: 'point("outlet/state") != "moving"', timeout: 5s}
alarms:
  rules:
    - {name: tripped, when: 'point("pump/state") == "fault"', message: The pump has tripped.}
`

func newDairy(t *testing.T) (p *plant, yaml string) {
	p = newPlant(t)
	yaml = fmt.Sprintf(dairyYAML, p.devices.Addr().Port)
	p.configure(yaml)
	return p, yaml
}

func TestAMistypedStateIsAnErrorWhereverAConditionIsTaken(t *testing.T) {
	t.Parallel()
	p, yaml := newDairy(t)
	_, up := p.up()
	agent := agentSession(t, up.MCP, p.token, "")
	for tool, args := range map[string]map[string]any{"wait_for": {}, "add_watch": {"message": "It is open."}} {
		args["condition"] = `!(point("outlet/state") in ["Closed"])`
		if code := toolError(t, agent, tool, args); code != contracts.CodeInvalidArguments {
			t.Errorf("%s answers a mistyped state with %q", tool, code)
		}
	}
	testkit.Contains(t, toolText(t, agent, "wait_for", map[string]any{"condition": `point("outlet/state") == "closed"`}), `"met":true`)

	var want []string
	for _, label := range []string{"auto", "open", "closed", "manual", "stopped", "moving", "fault", "blocked"} {
		at, mistyped := strings.LastIndex(yaml, `"`+label+`"`), strings.ToUpper(label)
		yaml = yaml[:at+1] + mistyped + yaml[at+1+len(label):]
		want = append(want, fmt.Sprint("plant.yaml:", 1+strings.Count(yaml[:at], "\n")), fmt.Sprintf("is never %q; did you mean %s", mistyped, label))
	}
	p.configure(yaml)
	p.cli("check").fails(want...)
	p.cli("reload").fails(want...)
	fresh := newPlant(t)
	fresh.configure(yaml)
	fresh.cli("up").fails(want...)
}

func TestAMistypedStateOfAPLCRefusesAllButStops(t *testing.T) {
	t.Parallel()
	server, plc := startMachine1(t)
	declare := func(states ...string) {
		testkit.Must(t, plc.OnlineChange(adssim.Program{
			Types:     []adssim.Type{{Name: "E_Door", Values: states}},
			Variables: []adssim.Variable{{Name: "MAIN.StartButton", Type: "BOOL"}, {Name: "MAIN.eDoor", Type: "E_Door"}},
		}))
	}
	declare("Open", "Shut")
	p := adsPlant(t, server)
	p.edit("read_only: false", "read_only: false\n      writable: ['*']")
	p.edit("  rules:\n", `  rules:
    - {match: Machine1/MAIN.StartButton, interlocks: [{require: 'point("Machine1/MAIN.eDoor") != "open"'}]}
    - {match: Machine1/MAIN.eDoor, roles: [operator], interlocks: [{require: 'value != "shut"'}]}
    - {match: procedures/*, roles: [operator]}
`)
	p.edit("site: mill\n", `site: mill
assets: {computed: {cell: {safe: {value: 'point("Machine1/MAIN.eDoor") != "open"'}}}}
alarms: {rules: [{name: door, when: 'point("Machine1/MAIN.eDoor") == "open"', message: The door is open.}]}
procedures:
  shut:
    description: Waits for the door.
    steps:
      - wait: {until: 'point("Machine1/MAIN.eDoor") != "open"', timeout: 20s}
      - write: {Machine1/MAIN.StartButton: false}
`)
	p.up("--allow-writes")
	act := func(words ...string) *process {
		return p.cli(append(words, "--as", "claude", "--execute", "--reason", "a test", "--json")...)
	}
	const why = `is never "open"; did you mean Open?`
	testkit.Contains(t, act("write", "Machine1", "MAIN.StartButton", "true").refusal("limit_unbound").Message, why)
	testkit.Contains(t, act("write", "Machine1", "MAIN.eDoor", "shut").refusal("limit_unbound").Message, "did you mean Shut?")
	act("procedure", "run", "shut").fails(why)
	p.cli("read", "cell", "safe", "--max-age", "0").fails(why)
	act("write", "Machine1", "MAIN.StartButton", "false").outcome(contracts.StatusApplied)
	testkit.Until(t, "an alarm names the text", func() bool { return strings.Contains(p.cli("alarms").succeeds(), why) })

	declare("Shut", "open")
	testkit.Until(t, "the renamed state is taken up", func() bool {
		return *p.cli("write", "Machine1", "MAIN.StartButton", "true", "--as", "claude", "--json").outcome(contracts.StatusDryRun).WouldExecute
	})
}

func TestEquipmentIsOperatedAndApprovedByNameOnTheCommandLine(t *testing.T) {
	t.Parallel()
	p, _ := newDairy(t)
	_, up := p.up("--allow-writes")
	ask := func(words ...string) *process { return p.cli(append(words, "--as", "claude", "--json")...) }
	act := func(words ...string) *process { return ask(append(words, "--execute", "--reason", "a test")...) }
	expect := func(word, valve uint16) {
		t.Helper()
		if w, v := p.mixer.Get(modbussim.HoldingRegisters, 0), p.mixer.Get(modbussim.Coils, 0); w != word || v != valve {
			t.Fatalf("the control word is %#x and the valve %d, and not %#x and %d", w, v, word, valve)
		}
	}
	ask("open", "outlet").outcome(contracts.StatusDryRun)
	ask("open", "outlet", "--execute").fails("--reason")
	ask("start", "pmp").fails("did you mean pump")
	ask("open", "pump").fails("it has start, stop, reset")
	if o := ask("reset", "pump").outcome(contracts.StatusDryRun); !o.Value.Equal(contracts.Int(0x80)) || o.For == 0 {
		t.Errorf("a reset would write %s for %v", o.Value, o.For)
	}
	act("start", "pump").refusal("interlock")
	expect(0, 0)

	act("open", "outlet").outcome(contracts.StatusApplied)
	writes := []map[string]any{{"device": "plc", "register": "trim", "value": 1}, {"device": "plc", "register": "word", "value": 1151}}
	testkit.Contains(t, toolText(t, agentSession(t, up.MCP, p.token, ""), "write_many", map[string]any{"writes": writes, "dry_run": true}), "start pump (set plc/word to 1151)")
	id := act("write", "plc", "word", "0x047F").outcome(contracts.StatusPending).CommandID
	testkit.Contains(t, p.cli("pending").succeeds(), "start pump (write plc/word 1151)")
	testkit.Contains(t, p.cli("pending", "--json").succeeds(), "start pump")
	p.cli("approve", id, "--as", "ann").succeeds()
	expect(0x047F, 1)

	act("write", "plc", "word", "0X0").outcome(contracts.StatusApplied)
	act("close", "outlet").outcome(contracts.StatusApplied)
	expect(0, 0)
	act("write", "plc", "word", "0x10000").refusal(contracts.CodeInvalidValue)
	act("write", "plc", "trim", "0x10").fails("is scaled")
}
