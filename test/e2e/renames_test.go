package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

func TestARenameKeepsHoldsAndActionsInTheEvents(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", `assets:
  motors: {siren: {command: mixer/horn}, zq-fan: {command: mixer/pump}}
  areas: {yard: {members: [siren]}}
access: {roles: {contractor: {sees: [yard]}}}
policy:
`)
	token := p.addAgent("bot", "--role", "contractor")
	_, at := p.up("--allow-writes")
	all, limited := asker{t, agentSession(t, at.MCP, p.token, "")}, asker{t, agentSession(t, at.MCP, token, "")}
	rename := func(pairs ...string) {
		p.configure(strings.NewReplacer(pairs...).Replace(readFile(t, p.configFile())))
		p.cli("reload").succeeds()
	}
	p.write("horn", "true").outcome(contracts.StatusApplied)
	p.write("horn", "false").outcome(contracts.StatusApplied)
	p.cli("hold", "siren", "--reason", "a new bearing", "--as", "ann").succeeds()
	p.cli("hold", "zq-fan", "--reason", "zqtext", "--as", "ann").succeeds()

	rename("siren", "hooter")
	for _, name := range []string{"hooter", "siren"} {
		got := p.cli("events", name, "--since", "1h").succeeds()
		if testkit.Contains(t, got, "a new bearing", "widened", "start siren", "stop siren"); strings.Contains(got, "zq") {
			t.Errorf("%s has another motor's hold: %s", name, got)
		}
	}
	testkit.Contains(t, all.ask("get_audit_log", `{"target":"hooter"}`), "a new bearing")
	p.cli("events", "sirem").fails("no area, equipment, device or point is named")

	rename("mixer", "blender", "zq-fan", "zq-blower")
	testkit.Contains(t, all.events(`{"since":"1h","about":"hooter"}`), "a new bearing")
	testkit.Contains(t, all.events(`{"since":"1h","about":"siren"}`), "start siren")
	// The contractor learns that the motor is held, but no former name, since that may have been out of view.
	seen := limited.events(`{"since":"1h","about":"hooter","kinds":["hold"]}`)
	testkit.Contains(t, seen, "widened by policy")
	if seen += limited.ask("get_events", `{"since":"1h"}`) + limited.ask("get_audit_log", `{}`); strings.Contains(seen, "zq") {
		t.Errorf("the contractor is told of what is out of view: %s", seen)
	}
	about := func(name string) string {
		return strings.ReplaceAll(limited.ask("get_events", `{"since":"1h","about":"`+name+`"}`), name, "it")
	}
	if former, never := about("zq-fan"), about("zq-fun"); former != never {
		t.Errorf("a former name gives %s, and a made-up one %s", former, never)
	}
}

func TestG15AHiddenNameStaysHiddenOnceItIsGone(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", `assets:
  motors: {siren: {command: mixer/horn}, old-lamp: {command: mixer/trim, start: 1, stop: 0}, zq-fan: {command: mixer/pump}}
  areas: {yard: {members: [siren, "*-lamp"]}, zq-hall: {members: [gauge]}}
access: {roles: {contractor: {sees: [yard]}}}
policy:
`)
	token := p.addAgent("bot", "--role", "contractor")
	password := strings.TrimSpace(p.cli("person", "add", "bob", "--role", "contractor").succeeds())
	rename := func(pairs ...string) { p.configure(strings.NewReplacer(pairs...).Replace(readFile(t, p.configFile()))) }
	hidden := []string{"ZQ-Fan tripped", "zq-hall flooded", "gauge/level leapt", "mixer/speed sagged"}
	shown := []string{"old-lamp flickered", "mixer/horn crackled", "in and/or out"}
	check := func(when string, at banner) {
		t.Helper()
		page := consolePage(t, at, "bob", password, "/timeline")
		limited := asker{t, agentSession(t, at.MCP, token, "")}
		for _, seen := range []string{page, limited.events(`{"since":"1h"}`), limited.ask("get_audit_log", `{}`)} {
			testkit.Contains(t, seen, shown...)
			for _, text := range hidden {
				if strings.Contains(seen, text) {
					t.Errorf("%s, the contractor reads %q in %s", when, text, seen)
				}
			}
		}
		testkit.Contains(t, asker{t, agentSession(t, at.MCP, p.token, "")}.events(`{"since":"1h"}`), hidden...)
	}

	up, at := p.up()
	writer := asker{t, agentSession(t, at.MCP, p.token, "")}
	for _, text := range slices.Concat(hidden, shown) {
		writer.ask("add_note", `{"about":"siren","text":"`+text+`"}`)
	}
	check("at first", at)

	rename("zq-fan", "blower", "mixer", "blender", "old-lamp", "new-lamp")
	p.cli("reload").succeeds()
	check("after a reload", at)

	up.stop()
	rename("gauge", "meter", "zq-hall", "shed")
	_, at = p.up()
	check("after a restart", at)
}
