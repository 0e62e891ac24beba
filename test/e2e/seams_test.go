package e2e

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

func TestEquipmentKeepsItsCommandsWhenItsDeviceIsRenamed(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", `assets:
  motors: {siren: {command: mixer/horn}, zq-fan: {command: mixer/pump}}
  areas: {yard: {members: [siren]}}
access: {roles: {contractor: {sees: [yard]}}}
policy:
`)
	p.edit("max_for: 1h}", `max_for: 1h, interlocks: [{require: 'point("mixer/unruled") < 31337'}, {require: 'point("gauge/level") < 31337'}]}`)
	token := strings.TrimSpace(p.cli("agent", "add", "bot", "--role", "contractor").succeeds())
	_, at := p.up("--allow-writes")
	all, limited := asker{t, agentSession(t, at.MCP, p.token, "")}, asker{t, agentSession(t, at.MCP, token, "")}
	const act = `"dry_run":false,"operator_id":"ann","reason":`
	all.await("trigger_motor_action", `{"motor_id":"siren","action":"start","for":"1s",`+act+`"a drill"}`, `"status":"applied"`)
	all.await("trigger_motor_action", `{"motor_id":"zq-fan","action":"stop",`+act+`"zqtext"}`, `"status":"applied"`)
	all.await("get_events", `{"since":"1h"}`, "the timer of claude")

	p.configure(strings.NewReplacer("mixer", "blender", "gauge", "meter").Replace(readFile(t, p.configFile())))
	p.cli("reload").succeeds()
	for _, a := range []asker{all, limited} {
		for _, about := range []string{"siren", "yard"} {
			events, records := a.events(`{"since":"1h","kinds":["command"],"about":"`+about+`"}`), a.ask("get_audit_log", `{"target":"`+about+`"}`)
			testkit.Contains(t, events, "command siren: claude for ann", "a drill", "command siren: the timer of claude")
			testkit.Contains(t, records, "a drill", `"action":"return"`)
			if both := events + records; strings.Contains(both, "zq-fan") || strings.Contains(both, "mixer/pump") {
				t.Errorf("%s has another motor's command: %s\n%s", about, events, records)
			}
		}
	}
	// The interlocks read points that were out of view, under names that the plant no longer has.
	seen := limited.ask("get_audit_log", `{}`) + limited.ask("get_events", `{"since":"1h"}`)
	if testkit.Contains(t, seen, "a drill"); mark.MatchString(seen) || strings.Contains(seen, "unruled") || strings.Contains(seen, "gauge") {
		t.Errorf("the contractor is told of what is out of view: %s", seen)
	}
	for _, device := range []string{"blender", "meter", "siren", "zq-fan"} {
		if status := all.await("device_status", `{"device":"`+device+`"}`, `"online":true`); strings.Contains(status, "last_error") {
			t.Errorf("the rename has left an error: %s", status)
		}
	}
}

func TestG15ADeviceThatIsLeftOutIsFoundAsInAPlantWithNothingElse(t *testing.T) {
	t.Parallel()
	whole, part := newPlant(t), newPlant(t)
	const (
		modbus = "site: mill\nmodbus:\n  devices:\n    mixer: {host: 127.0.0.1, port: %d, registers: {speed: {address: 0}}}\n"
		ads    = "ads:\n  devices:\n    press: {host: 127.0.0.1, port: %d, ams_net_id: 1.2.3.4.1.1}\n"
		opcua  = "opcua:\n  devices:\n    line: {endpoint: 'opc.tcp://127.0.0.1:%d', security: none, methods: {home: {path: A.Home}}}\n"
		rest   = "assets: {areas: {yard: {members: [mixer, press, line]}}}\n"
	)
	port, closed := whole.devices.Addr().Port, freeAddress(t).Port
	part.configure(fmt.Sprintf(modbus+ads+opcua+rest, port, closed, closed))
	whole.configure(fmt.Sprintf(modbus+"    zq-oven: {host: 127.0.0.1, port: %[1]d, slave_id: 2, registers: {heat: {address: 0}}}\n", port) +
		fmt.Sprintf(ads+"    zq-saw: {host: 127.0.0.1, port: %[1]d, ams_net_id: 1.2.3.5.1.1}\n", closed) +
		fmt.Sprintf(opcua+"    zq-kiln: {endpoint: 'opc.tcp://127.0.0.2:%[1]d', security: none, methods: {zq_fire: {path: A.Fire}}}\n", closed) +
		rest + "access: {roles: {operator: {sees: [yard]}}}\n")
	var askers []asker
	for _, p := range []*plant{whole, part} {
		p.cli("init").succeeds()
		_, at := p.up()
		a := asker{t, agentSession(t, at.MCP, p.token, "")}
		a.await("read_device", `{"device":"mixer"}`, contracts.QualityGood)
		askers = append(askers, a)
	}
	for _, call := range [][3]string{
		{"get_device_info", `{}`, "mixer"},
		{"read_coils", `{"address":0}`, "false"},
		{"read_registers", `{"function_code":3,"address":0,"host":"127.0.0.1"}`, "[0]"},
		{"read_registers", `{"function_code":3,"address":0,"slave_id":2}`, "no configured device"},
		{"write_registers", `{"function_code":3,"address":9,"values":[1]}`, `"device":"mixer"`},
		{"list_memory_tags", `{}`, "press"},
		{"home", `{}`, `"device":"line"`},
	} {
		got, want := varying.ReplaceAllString(askers[0].ask(call[0], call[1]), ""), varying.ReplaceAllString(askers[1].ask(call[0], call[1]), "")
		if got != want || !strings.Contains(got, call[2]) {
			t.Errorf("%s %s gives\n%s\nand in a plant with nothing else\n%s", call[0], call[1], got, want)
		}
	}
	if slices.Contains(askers[0].toolNames(), "zq_fire") {
		t.Error("the method of a device out of view is a tool")
	}
}

func TestARetainedMessageIsNoSignOfLife(t *testing.T) {
	t.Parallel()
	f, p := startFloor(t), newPlant(t)
	f.say("sensors/cold_room", fmt.Sprintf(`{"climate":{"temperature":4.5},"at":%d}`, time.Now().Unix()-1800), true)
	f.say("sensors/brief", "no number", true)
	p.edit(millPolicy, fmt.Sprintf(coldRoomYAML, "{url: '"+f.url()+"'}"))
	_, at := p.up()
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	isAway := func() {
		t.Helper()
		a.await("read_device", `{"device":"cold_room"}`, `"value":4.5`, contracts.CodeBadReading)
		testkit.Contains(t, a.ask("device_status", `{"device":"cold_room"}`), `"online":false`)
	}
	isAway()
	p.edit("        dated:", "        other: {topic: sensors/other}\n        dated:")
	p.cli("reload").succeeds()
	isAway()
	f.say("stat/light/POWER", "ON", false)
	a.await("device_status", `{"device":"cold_room"}`, `"online":true`)
}

func TestCheckWarnsOfValuesThatWillBeTooOldAndMaxStepTakesAMaxAge(t *testing.T) {
	t.Parallel()
	f, p := startFloor(t), newPlant(t)
	const section = `mqtt:
  brokers: {floor: {url: '%s'}}
  devices:
    dimmer:
      broker: floor
      stale_after: 1h
      points:
        glow: {topic: stat/dimmer, path: v, time_path: at, command_topic: cmnd/dimmer, access: read_write}
        runs: {topic: stat/runs, data_type: bool}
    edge: {broker: floor, sparkplug: a/b}
assets: {motors: {fan: {command: mixer/pump, running: dimmer/runs AGE}}, computed: {sums: {twice: {value: '2 * point("edge/level")'}}}}
procedures: {dim: {steps: [{wait: {until: 'point("dimmer/runs")', timeout: 1s AGE}}, {write: {mixer/speed: 1}}]}}
` + millPolicy + `    - {match: dimmer/glow, roles: [operator], max_step: 10 AGE}
    - {match: mixer/trim, interlocks: [{require: 'point("sums/twice") > 1' AGE}]}
`
	p.edit(millPolicy, fmt.Sprintf(section, f.url()))
	yaml := readFile(t, p.configFile())
	warnings := func(age string) []string {
		p.configure(strings.ReplaceAll(yaml, " AGE", age))
		return slices.DeleteFunc(strings.Split(p.cli("check").succeeds(), "\n"), func(line string) bool { return !strings.Contains(line, "add a max_age") })
	}
	testkit.Contains(t, strings.Join(warnings(""), "\n"), "assets.motors.fan", "procedures.dim", "max_step: dimmer/glow", "edge/level")
	f.say("stat/dimmer", fmt.Sprintf(`{"v":50,"at":%d}`, time.Now().Unix()-60), true)
	_, at := p.up("--allow-writes")
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	a.await("write_device", `{"device":"dimmer","register":"glow","value":55}`, "the step cannot be measured")
	if left := warnings(", max_age: 10m"); len(left) > 0 {
		t.Errorf("with a max_age, check still says %q", left)
	}
	p.cli("reload").succeeds()
	a.await("write_device", `{"device":"dimmer","register":"glow","value":55}`, `"would_execute":true`)
	a.await("write_device", `{"device":"dimmer","register":"glow","value":65}`, `"would_execute":false`)
}

func TestTheCommandLineKeepsThePlantsClockAndTellsOfADisabledWatch(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", "timezone: Asia/Kathmandu\npolicy:\n")
	p.edit("unruled: {address: 2,", "unruled: {address: 2, enum: {0: idle, 1: busy},")
	_, at := p.up("--allow-writes")
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	a.await("list_registers", `{"device":"mixer"}`, `"labels":["idle","busy"]`)
	resource, err := a.ReadResource(t.Context(), &gosdk.ReadResourceParams{URI: "plantbus://mill/devices/gauge"})
	testkit.Must(t, err)
	testkit.Contains(t, resource.Contents[0].Text, "+05:45")
	p.cli("hold", "mixer/trim", "--as", "ann", "--reason", "a test").succeeds()
	stamp := regexp.MustCompile(`\d\d:\d\d:\d\d[.\d]*(Z|[-+]\d\d:\d\d)`)
	for _, line := range []string{"write mixer pump true --as claude --execute --reason test", "pending", "holds", "status mixer", "read mixer speed"} {
		for _, format := range []string{"", " --json"} {
			text := p.cli(strings.Fields(line + format)...).succeeds()
			if found := stamp.FindAllStringSubmatch(text, -1); found == nil || slices.ContainsFunc(found, func(match []string) bool { return match[1] != "+05:45" }) {
				t.Errorf("%s%s prints\n%s", line, format, text)
			}
		}
	}

	a.await("add_watch", `{"condition":"point(\"gauge/level\") > 90","message":"full"}`, `"by":"claude"`)
	p.edit("unit: cm", "unit: m")
	testkit.Contains(t, p.cli("reload", "--dry-run").succeeds(), "of claude is disabled, since gauge/level")
	testkit.Contains(t, p.cli("reload").succeeds(), "of claude is disabled, since gauge/level")
	if again := p.cli("reload").succeeds(); strings.Contains(again, "disabled") {
		t.Errorf("the next reload says %s", again)
	}
}

func TestExportedReadingsExpireAtABrokerWithALogin(t *testing.T) {
	t.Parallel()
	guarded, logins := freeAddress(t).String(), filepath.Join(t.TempDir(), "logins")
	start(t, exec.Command(testkit.Program(t, "mosquitto_passwd"), "-b", "-c", logins, "plantbus", "right")).succeeds()
	_, port, _ := net.SplitHostPort(guarded)
	f, p := startFloor(t, "listener "+port+" 127.0.0.1", "password_file "+logins), newPlant(t)
	p.edit("policy:\n", "export: [{format: uns, url: 'mqtt://"+guarded+"', username: plantbus, password: wrong, prefix: acme}]\npolicy:\n")
	up, _ := p.up()
	up.await(&up.stderr, "Not authorized")
	p.edit("password: wrong", "password: right")
	p.cli("reload").succeeds()
	f.awaitLast("acme/mill/gauge/level", `"quality":"good"`)
	up.kill()
	f.awaitLast("acme/mill/status", `{"online":false}`)
	kept := start(t, exec.Command(testkit.Program(t, "mosquitto_sub"), "-V", "5", "-L", f.url()+"/acme/mill/gauge/level", "-C", "1", "-F", "%E")).succeeds()
	if left, err := strconv.Atoi(strings.TrimSpace(kept)); err != nil || left > 60 {
		t.Errorf("the broker keeps a dead reading for another %q s", kept)
	}
}
