package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

const answerBudget = 4000

// asker calls tools, and gives their text whether it is an error or not.
type asker struct {
	t testing.TB
	*gosdk.ClientSession
}

func (a asker) ask(name, args string) string {
	a.t.Helper()
	result, err := a.CallTool(a.t.Context(), &gosdk.CallToolParams{Name: name, Arguments: json.RawMessage(args)})
	testkit.Must(a.t, err)
	return result.Content[0].(*gosdk.TextContent).Text
}

func (a asker) await(name, args string, want ...string) (text string) {
	a.t.Helper()
	testkit.Eventually(a.t, func() error {
		if text = a.ask(name, args); slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(text, part) }) {
			return fmt.Errorf("%s %s lacks some of %q: %s", name, args, want, text)
		}
		return nil
	})
	return text
}

// events gives each as "kind target: text", with its count.
func (a asker) events(args string) string {
	a.t.Helper()
	return strings.Join(tool.Each(decode[insight.Events](a.t, a.ask("get_events", args)).Events, func(e insight.Event) string {
		return strings.TrimSuffix(fmt.Sprintf("%s %s: %s ×%d", e.Kind, e.Target, e.Text, e.Count), " ×0")
	}), "\n")
}

func (a asker) toolNames() []string {
	list, err := a.ListTools(a.t.Context(), nil)
	testkit.Must(a.t, err)
	return tool.Each(list.Tools, func(t *gosdk.Tool) string { return t.Name })
}

func TestEventsTellOurCommandsFromWhatOthersChanged(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", "timezone: Asia/Tokyo\nassets:\n  motors: {siren: {command: mixer/horn}}\n  areas: {yard: {members: [siren]}}\npolicy:\n")
	up, at := p.up("--allow-writes")
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	recorded := func(point, value string) {
		a.await("get_trends", `{"since":"1h","stats":["last"],"step":"2h","points":["`+point+`"]}`, value+"]")
	}
	recorded("mixer/speed", "0")
	recorded("siren/running", "false")
	p.write("speed", "900").outcome(contracts.StatusApplied)
	recorded("mixer/speed", "900")
	p.mixer.Set(modbussim.HoldingRegisters, 0, 40)
	recorded("mixer/speed", "40")
	p.mixer.Set(modbussim.HoldingRegisters, 0, 900) // the value of an earlier command
	recorded("mixer/speed", "900")
	for range 3 {
		p.write("speed", "9000").outcome(contracts.StatusRejected)
	}
	want := `command mixer/speed: claude: set from 0 to 900: applied. Reason: a test
changed_elsewhere mixer/speed: 900 → 40 RPM
changed_elsewhere mixer/speed: 40 → 900 RPM
command mixer/speed: claude: set to 9000: rejected (9000 RPM is outside 0 to 3000). Reason: a test ×3`
	for _, about := range []string{"mixer/speed", "SPEED", "mix*/spe*"} {
		// A refusal has the value before only if the last poll was young enough.
		if got := strings.Replace(a.events(`{"since":"1h","about":"`+about+`"}`), "from 900 to 9000", "to 9000", 1); got != want {
			t.Errorf("about %s:\n%s\nwant\n%s", about, got, want)
		}
	}
	testkit.Contains(t, a.ask("get_events", `{"since":"1h","about":"sped"}`), "unknown_device", "did you mean speed")
	testkit.Contains(t, a.ask("get_audit_log", `{"since":"1h","target":"speed"}`), `"target":"mixer/speed"`, "+09:00")
	testkit.Contains(t, a.ask("get_audit_log", `{"target":"mixer/*"}`), `"target":"mixer/speed"`)
	testkit.Contains(t, a.ask("get_audit_log", `{"target":"mixer/sped"}`), "did you mean speed")

	p.write("horn", "true", "--for", "30m").outcome(contracts.StatusApplied)
	p.cli("hold", "siren", "--as", "ann", "--reason", "too loud").succeeds()
	testkit.Contains(t, a.ask("add_note", `{"text":"Leave it <on>.","about":"Siren"}`), `"target":"siren"`)
	a.await("get_events", `{"since":"1h","about":"yard"}`, "claude: start siren for 30m: applied", "stopped → running", "held by ann: too loud", "claude: Leave it <on>.", "+09:00")
	testkit.Contains(t, a.ask("get_overview", `{"area":"yard"}`), `"running":[{"target":"siren"`, `{"name":"siren","state":"running","held":true}`, `"devices":[]`)
	testkit.Contains(t, p.cli("events", "siren").succeeds(), "too loud")
	testkit.Contains(t, p.cli("find", "speed").succeeds(), "900 RPM")
	p.cli("note", "Handed over.", "--as", "ann").succeeds()

	up.stop()
	_, at = p.up()
	testkit.Contains(t, p.cli("overview").succeeds(), "read-only", "ann: Handed over.", "claude: Leave it <on>.")
	asker{t, agentSession(t, at.MCP, p.token, "")}.await("get_events", `{"since":"1h"}`, "plantbus started, read-only", "the timer of claude: stop siren")
}

func TestAnswersKeepToTheirBudgetAndSayWhatTheyLeaveOut(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	var registers, rules string
	for i := range 150 {
		registers += fmt.Sprintf("        p%d: {address: %d, unit: bar, access: read_write, description: %s}\n", i, 10+i, strings.Repeat("long ", 30))
		rules += fmt.Sprintf("    - {name: r%d, when: 'point(\"mixer/p%[1]d\") == 0', message: %s}\n", i, strings.Repeat("grave ", 100))
	}
	p.mixer.Set(modbussim.HoldingRegisters, 10, make([]uint16, 150)...)
	p.edit("        horn:", registers+"        horn:")
	p.edit("policy:\n", "alarms:\n  rules:\n"+rules+"policy:\n")
	p.edit("match: mixer/trim,", `match: "mixer/p*", approval: person,`)
	_, at := p.up("--allow-writes")
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	for i := range 60 {
		a.ask("write_device", writeJSON(fmt.Sprint("c", i), "mixer", fmt.Sprint("p", i), 1, ""))
		a.ask("add_note", fmt.Sprintf(`{"text":"%d %s"}`, i, strings.Repeat("語", 300)))
	}
	testkit.Contains(t, a.ask("add_note", `{"text":"one too many"}`), "rate_limited")
	for _, c := range [][]string{
		{"get_overview", `{}`, `"alerts":150`, `"pending":60`, `"notes":60`, `"text":"claude: 59 語`},
		{"get_events", `{"since":"1h"}`, `"total":271`, `"command":60`, `"kind":"alarm"`},
		{"find_points", `{"query":"pressure"}`, `"total":150`, "of 150"},
		{"find_points", `{"writable":"true"}`, `"total":154`, `"max":3000`},
	} {
		if text := a.await(c[0], c[1], c[2:]...); len(text) > answerBudget {
			t.Errorf("%s %s has %d bytes", c[0], c[1], len(text))
		}
	}
	if all := decode[insight.Events](t, a.ask("get_events", `{"since":"1h","limit":1000}`)); len(all.Events) != 271 || all.LeftOut != nil {
		t.Errorf("with a limit there are %d events, and %v left out", len(all.Events), all.LeftOut)
	}
}

func TestAnswersSayWhatIsNotKnown(t *testing.T) {
	t.Parallel()
	p := startPlant(t)
	p.serve("historian")
	a := asker{t, agentSession(t, p.launch("mcp").banner().MCP, p.token, "")}
	testkit.Contains(t, a.ask("wait_for", `{"condition":"point(\"gauge/level\") > 40"}`), `"met":true`, `"gauge/level":50`)
	a.await("wait_for", `{"condition":"point(\"gauge/level\") > 60","timeout":"300ms"}`, `"met":false`, `"gauge/level":50`)
	testkit.Contains(t, a.ask("wait_for", `{"condition":"point(\"gauge/levl\") > 60"}`), "did you mean level")
	testkit.Contains(t, a.ask("wait_for", `{"condition":"point(\"gage/level\") > 60","timeout":"1us"}`), "did you mean gauge")
	testkit.Contains(t, a.ask("wait_for", `{"condition":"point(\"gauge/level\") == true"}`), "invalid_arguments")
	p.gauge.Set(modbussim.InputRegisters, 0, floatNaN, 0)
	a.await("wait_for", `{"condition":"!(point(\"gauge/level\") > 60)","timeout":"300ms"}`, `"met":false`, `"faults":{"gauge/level"`)
	testkit.Contains(t, a.ask("read_points", `{"points":["mixer/sped","mixer/speed","speed"]}`), "did you mean speed", `"point":"mixer/speed","value":0`, "device/register")

	p.crash("policy")
	testkit.Contains(t, a.ask("get_overview", `{}`), `"alerts":null`, `"holds":null`, `"pending":null`, `"writes_enabled":false`, `"unknown":["alerts: `, `{"name":"mixer","online":true}`)
	p.mixer.Set(modbussim.Coils, 1, 1)
	if text := a.await("get_events", `{"since":"1h"}`, `"unknown":["commands, holds and notes`, "false → true"); strings.Contains(text, `"changed_elsewhere"`) {
		t.Errorf("without the log, nobody knows who changed it: %s", text)
	}
	p.crash("modbus")
	testkit.Contains(t, a.ask("find_points", `{"query":"speed"}`), `"unknown":["the devices of modbus`)
}

func TestTheToolListHoldsWhatAppliesAndIsSmall(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	guest, err := p.store.Add("visitor", contracts.KindAgent, []string{"visitor"})
	testkit.Must(t, err)
	_, at := p.up("--anonymous")
	has := func(token string, want bool, names ...string) {
		t.Helper()
		listed := asker{t, agentSession(t, at.MCP, token, "")}.toolNames()
		for _, name := range names {
			if slices.Contains(listed, name) != want {
				t.Errorf("is %s listed: want %t, in %v", name, want, listed)
			}
		}
	}
	commands := []string{"write_device", "write_many", "write_registers", "get_command", "cancel_command"}
	has(p.token, true, commands...)
	has("", true, commands...)
	has(guest, false, commands...)
	has(guest, true, "get_overview", "add_note", "add_watch")
	has(p.token, false, "list_silos", "get_silo_thermometry", "list_motors", "trigger_motor_action", "list_procedures", "run_procedure")
	testkit.Contains(t, asker{t, agentSession(t, at.MCP, guest, "")}.ask("write_device", writeJSON("c", "mixer", "speed", 1, "")), "needs the role operator")
	testkit.Contains(t, asker{t, agentSession(t, at.MCP, "", "")}.ask("add_note", `{"text":"hello"}`), "unauthenticated")
	p.edit("roles: [operator]", "roles: [operator, visitor]")
	p.cli("reload").succeeds()
	has(guest, true, commands...)

	_, demo := startDemo(t)
	for most, server := range map[int][2]string{21_000: {at.MCP, p.token}, 44_000: {demo.MCP, demo.Token}} {
		c, err := newCaller(server[0], server[1])
		testkit.Must(t, err)
		_, list, err := c.post(`{"jsonrpc":"2.0","id":1,"method":"tools/list"}`)
		if c.close(); err != nil || len(list) > most || len(list) < most/2 {
			t.Errorf("the list has %d bytes, and may have %d: %v", len(list), most, err)
		}
		t.Log(len(list), "bytes")
	}
	prompt, err := agentSession(t, at.MCP, p.token, "").GetPrompt(t.Context(), &gosdk.GetPromptParams{Name: "handover", Arguments: map[string]string{"since": "06:00"}})
	testkit.Must(t, err)
	testkit.Contains(t, prompt.Messages[0].Content.(*gosdk.TextContent).Text, `"06:00"`, "get_events")
}

func TestTheCentreAnswersTheSameQuestionsOfASite(t *testing.T) {
	t.Parallel()
	hq, north, _, _ := startFleet(t)
	north.cli("note", "Belt is worn.", "--about", "mixer", "--as", "ann").succeeds()
	a := asker{t, hq.agent}
	a.await("get_overview", `{"plant_id":"north"}`, "The mixer is", "ann: Belt is worn.", `"name":"horn-1","state":"stopped"`, `"pending":null`, `"writes_enabled":false`)
	a.await("get_events", `{"plant_id":"north","since":"1h","about":"mixer"}`, "to 1500: applied", `"kind":"changed_elsewhere","target":"mixer/trim"`)
	a.await("find_points", `{"plant_id":"north","query":"rpm"}`, `"point":"mixer/speed","value":1500`)
	a.await("read_points", `{"plant_id":"north","points":["gauge/level"]}`, `"value":50`)
	testkit.Contains(t, a.ask("wait_for", `{"plant_id":"north","condition":"point(\"gauge/level\") == 50"}`), `"met":true`)
	testkit.Contains(t, a.ask("add_note", `{"plant_id":"north","text":"hello"}`), "not_at_centre")
}
