package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

const spinUp = `procedures:
  spin-up:
    description: Brings the mixer <b>up</b>.
    parameters: {to: {type: integer, min: 100, max: 2000, unit: RPM}}
    steps:
      - write: {mixer/pump: true, mixer/speed: {param: to}}
      - wait: {until: 'point("gauge/level") > 90', timeout: 5m}
      - write: {mixer/trim: 1.5}
    on_failure: [{write: {mixer/pump: false}}]
policy:
`

func newPlantWithProcedure(t *testing.T) *plant {
	p := newPlant(t)
	p.edit("policy:\n", spinUp)
	p.edit("  rules:\n", "  rules:\n    - {match: procedures/spin-up, roles: [operator]}\n")
	return p
}

func TestCheckAndPolicyTestKnowProcedures(t *testing.T) {
	t.Parallel()
	p := newPlantWithProcedure(t)
	testkit.Contains(t, p.cli("procedure", "list").succeeds(), "set mixer/speed to the argument to")
	cases := filepath.Join(p.dir, "cases.yaml")
	testkit.Must(t, os.WriteFile(cases, []byte(`cases:
  - {principal: {roles: [operator]}, command: {target: procedures/spin-up, arguments: {to: 500}}, expect: pending}
  - {principal: {roles: [operator]}, command: {target: procedures/spin-up, arguments: {to: 5}}, expect: rejected, error: invalid_arguments}
  - {principal: {roles: [guest]}, command: {target: procedures/spin-up, arguments: {to: 500}}, expect: rejected, error: forbidden}
`), 0o644))
	testkit.Contains(t, p.cli("policy", "test", cases).succeeds(), "3 of 3")
	for _, mistake := range [][3]string{
		{"max: 2000", "max: 4000", "4000 is outside the bounds"},
		{"mixer/trim: 1.5", "mixer/trom: 1.5", "did you mean mixer/trim"},
		{"mixer/pump: true", "mixer/pump: fast", "fast"},
		{"mixer/trim: 1.5", "gauge/level: 1.5", "gauge/level is read-only"},
		{", timeout: 5m", " ", "a wait needs a timeout"},
		{"{param: to}", "{param: too}", "no parameter"},
	} {
		good := readFile(t, p.configFile())
		p.configure(strings.Replace(good, mistake[0], mistake[1], 1))
		p.cli("check").fails(mistake[2])
		p.configure(good)
	}
}

func TestAPersonApprovesARunAndEndsItInABrowser(t *testing.T) {
	t.Parallel()
	p := newPlantWithProcedure(t)
	password, err := p.store.Add("lead", contracts.KindPerson, []string{"approver"})
	testkit.Must(t, err)
	_, at := p.up("--allow-writes", "--console-listen", "127.0.0.1:0")
	agent := agentSession(t, at.MCP, p.token, "")
	testkit.Contains(t, toolText(t, agent, "list_procedures", nil), `"may_run":true`)
	pending := p.cli("procedure", "run", "spin-up", "to=700", "--as", "claude", "--execute", "--reason", "a batch", "--json").outcome(contracts.StatusPending)

	b := newBrowser(t)
	b.open(pending.ApprovalURL)
	b.logIn("lead", password)
	b.sees("#change", "spin-up, to 700 RPM. Brings the mixer <b>up</b>.")
	b.sees("#steps", "set mixer/speed to 700 RPM", "on failure: set mixer/pump to false")
	b.act("[value=approve]", "it has begun")
	b.sees("#steps", "applied", "running")
	b.fits("run")
	b.sees("[id^='end:']", "End the run")
	b.submit("nav [href=approvals]")
	b.sees("#running", "procedures/spin-up", "claude")
	b.act("#running button", "You ended the run")
	b.open(pending.ApprovalURL)
	b.sees("#status", "partial")
	if p.mixer.Get(modbussim.Coils, 1) != 0 || p.mixer.Get(modbussim.HoldingRegisters, 0) != 700 || p.mixer.Get(modbussim.HoldingRegisters, 1) != 0 {
		t.Errorf("the mixer was sent %v", p.written())
	}
	p.awaitAlarm("policy.run_partial:procedures/spin-up/claude/" + pending.CommandID)
}

func TestAHalfDoneRunIsAnAlarmOfItsArea(t *testing.T) {
	t.Parallel()
	p := newPlantWithProcedure(t)
	p.edit(", approval: person}", "}")
	p.edit("policy:\n", "assets: {areas: {hall: {members: [mixer]}, yard: {members: [gauge]}}}\naccess: {roles: {hall: {sees: [hall]}, yard: {sees: [yard]}}}\npolicy:\n")
	_, at := p.up("--allow-writes")
	session := func(token string) asker { return asker{t, agentSession(t, at.MCP, token, "")} }
	all, hall, yard := session(p.token), session(p.addAgent("inside", "--role", "hall")), session(p.addAgent("outside", "--role", "yard"))
	run := p.cli("procedure", "run", "spin-up", "to=700", "--as", "claude", "--execute", "--reason", "a batch", "--command-id", "r1")
	p.awaitWrites(2)
	all.ask("cancel_command", `{"command_id":"r1"}`)
	run.fails("partial")

	hall.await("get_active_alerts", `{}`, contracts.AlarmRunPartial)
	all.await("get_overview", `{"area":"hall"}`, contracts.AlarmRunPartial)
	all.await("get_events", `{"since":"1h","about":"mixer/speed","kinds":["alarm"]}`, contracts.AlarmRunPartial)
	if got := yard.ask("get_active_alerts", `{}`) + all.ask("get_overview", `{"area":"yard"}`); strings.Contains(got, contracts.AlarmRunPartial) {
		t.Errorf("the other area has it too: %s", got)
	}
}

func TestEquipmentKeepsItsCommandsWhenItsPointIsRenamed(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", "shifts: [{name: all, from: '00:00'}]\nassets: {motors: {siren: {command: mixer/horn}}}\npolicy:\n")
	_, at := p.up("--allow-writes")
	p.write("horn", "false").outcome(contracts.StatusApplied)
	p.write("speed", "5").outcome(contracts.StatusApplied)
	p.configure(strings.ReplaceAll(readFile(t, p.configFile()), "horn", "hooter"))
	p.cli("reload").succeeds()
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	for _, got := range []string{a.ask("get_audit_log", `{"target":"siren"}`), a.ask("get_events", `{"since":"last shift","about":"siren","kinds":["command"]}`)} {
		if !strings.Contains(got, "mixer/horn") && !strings.Contains(got, "stop siren") || strings.Contains(got, "mixer/speed") {
			t.Error(got)
		}
	}
}

func TestG14ARunThatThePolicyWasKilledInIsPartial(t *testing.T) {
	t.Parallel()
	p := newPlantWithProcedure(t)
	p.edit(", approval: person}", "}")
	p.serve("broker")
	for _, service := range []string{"policy", "modbus", "procedures"} {
		p.serve(service, "--allow-writes")
	}
	run := p.cli("procedure", "run", "spin-up", "to=700", "--as", "claude", "--execute", "--reason", "a batch", "--command-id", "r1")
	run.await(&run.stderr, "It is running")
	testkit.Until(t, "the first step is journaled", func() bool { return slices.Contains(p.audit("mixer/speed"), "applied") })
	p.crash("policy")
	p.serve("policy", "--allow-writes")
	p.gauge.Set(modbussim.InputRegisters, 0, 0x42c8) // 100
	p.cli("procedure", "run", "spin-up", "to=700", "--as", "claude", "--execute", "--reason", "a batch", "--command-id", "r1").
		fails("partial", "never resumes", "mixer/pump is true, and was false; mixer/speed is 700, and was 0")
	p.expectWrites(1, 700)
}
