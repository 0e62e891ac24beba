package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
	"github.com/plantbus/plantbus/services/simulator"
)

var buildExample = sync.OnceValues(func() (string, error) {
	path := filepath.Join(buildDir, "weighbridge")
	cmd := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-mod=readonly", "-o", path, ".")
	// Outside the workspace, as an integrator's module is.
	cmd.Dir, cmd.Env = "../../examples/weighbridge", append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the example: %w\n%s", err, output)
	}
	return path, nil
})

func goExample(t *testing.T) []string {
	path, err := buildExample()
	testkit.Must(t, err)
	return []string{path}
}

// python is Debian's, which has the two libraries.
func python(t *testing.T) []string {
	if exec.Command("/usr/bin/python3", "-c", "import paho.mqtt, cryptography").Run() != nil {
		testkit.Missing(t, "python3-paho-mqtt or python3-cryptography")
	}
	return []string{"/usr/bin/python3", "-B"}
}

// pythonExample copies the example, with each pair of texts replaced.
func pythonExample(t *testing.T, edits ...string) []string {
	dir, edited := t.TempDir(), len(edits) == 0
	paths, _ := filepath.Glob("../../examples/weighbridge/python/*.py")
	for _, path := range paths {
		source, err := os.ReadFile(path)
		testkit.Must(t, err)
		changed := strings.NewReplacer(edits...).Replace(string(source))
		edited = edited || changed != string(source)
		testkit.Must(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(changed), 0o644))
	}
	if !edited {
		t.Fatalf("the example has no %q", edits[0])
	}
	return append(python(t), filepath.Join(dir, "weighbridge.py"))
}

// conform runs `plantbus conformance`, and returns the checks that did not pass.
func conform(t *testing.T, dir string, flags string, program ...string) (unpassed []string) {
	t.Helper()
	run := start(t, command(t, dir, slices.Concat(strings.Fields("conformance --json --patience 30s "+flags+" --"), program)...))
	// Some twenty checks each watch for three times the slowest write, so one stall lengthens them all.
	code := run.waitUpTo(4 * patience)
	testkit.Contains(t, run.stderr.String(), "This run WRITES")
	report := decode[struct {
		Checks []struct{ Check, Result, Detail string }
	}](t, run.stdout.String())
	for _, c := range report.Checks {
		if c.Result != "passed" {
			unpassed = append(unpassed, c.Check+": "+c.Detail)
		}
	}
	if len(report.Checks) < 30 || (code == 0) != (unpassed == nil) || strings.Contains(run.stderr.String(), "warning:") {
		t.Fatalf("it exited with %d after:\n%s", code, &run.stdout)
	}
	return unpassed
}

const onTheScale = "--service weighbridge --writes-to scale1/tare --values 100,200"

func TestBothExamplesConform(t *testing.T) {
	skipOnMosquitto(t)
	for name, program := range map[string]func(*testing.T) []string{"go": goExample, "python": func(t *testing.T) []string { return pythonExample(t) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if unpassed := conform(t, t.TempDir(), onTheScale, program(t)...); unpassed != nil {
				t.Error(strings.Join(unpassed, "\n"))
			}
		})
	}
}

func TestTheBuiltInDriversConformAndLeaveThePointAsItWas(t *testing.T) {
	skipOnMosquitto(t)
	for driver, flags := range map[string]string{
		"modbus": "--writes-to factory_sensor/motor_speed --values 100,200",
		"ads":    "--writes-to Machine1/MAIN.StopButton --values true,false",
		"esp32":  "--writes-to conveyor_module/relay --values true,false",
	} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			devices, err := simulator.Start(simulator.Options{})
			testkit.Must(t, err)
			t.Cleanup(func() { _ = devices.Close() })
			dir := t.TempDir()
			testkit.Must(t, os.WriteFile(filepath.Join(dir, "plant.yaml"), devices.Config(), 0o644))
			if unpassed := conform(t, dir, flags, binary(t), "run", driver); unpassed != nil {
				t.Error(strings.Join(unpassed, "\n"))
			}
			if speed := devices.Modbus.Unit(1).Get(modbussim.HoldingRegisters, 4); speed != 0 {
				t.Errorf("the motor's speed was left at %d", speed)
			}
		})
	}
}

func TestACopyThatSkipsACheckDoesNotConform(t *testing.T) {
	skipOnMosquitto(t)
	for name, c := range map[string]struct{ edits, fails []string }{
		"signature": {
			[]string{`key.verify(base64.b64decode(signature["sig"]), signed)`, "pass"},
			[]string{"a permit forged in the policy's name: it was WRITTEN", "a permit altered after signing", "a request forged by the policy"},
		},
		// These four are independent, and one run shows that each is caught by its own check.
		"the rest": {
			[]string{"if ticket.result is None:", "if True:", "if age_ms >=", "if False and age_ms >=", "if not self.allow_writes:", "if False:", "if ticket.overtaken and", "if False and"},
			[]string{"a replayed permit: it was WRITTEN", "duplicates of a permit", "a late permit: it was WRITTEN", "a permit after its recall", "a stop has overtaken", "without allow-writes"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testkit.Contains(t, strings.Join(conform(t, t.TempDir(), onTheScale, pythonExample(t, c.edits...)...), "\n"), c.fails...)
		})
	}
}

const weighbridgeYAML = `services:
  weighbridge: {devices: [scale1], config: {truck_kg: 38000}}
policy:
  rate_limit: {per_second: 100000, burst: 100000}
  rules:
    - {name: tare, match: scale1/tare, roles: [operator], min: 0, max: 20000}
`

func TestAServiceJoinsARunningPlantWithASectionARuleAndServiceAdd(t *testing.T) {
	for name, program := range map[string]func(*testing.T) []string{"go": goExample, "python": func(t *testing.T) []string { return pythonExample(t) }} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, words := newPlant(t), program(t)
			up, at := p.up("--allow-writes")
			session := agentSession(t, at.MCP, p.token, "")

			p.edit("policy:\n  rate_limit: {per_second: 100000, burst: 100000}\n  rules:\n", weighbridgeYAML)
			p.edit("max: 20000", "maximum: 20000")
			p.cli("service", "add", "weighbridge").fails("maximum")
			p.edit("maximum: 20000", "max: 20000")
			p.principals("service", "add", "weighbridge")
			service := exec.Command(words[0], words[1:]...)
			service.Dir, service.Env = p.dir, environment("PLANTBUS_ALLOW_WRITES=true", "PLANTBUS_BUS="+at.Bus)
			start(t, service)

			up.await(&up.stderr, "the configuration was reloaded")
			testkit.Until(t, "the tool is listed", func() bool {
				for tool, err := range session.Tools(t.Context(), nil) {
					if err == nil && tool.Name == "get_weight_ticket" {
						return true
					}
				}
				return false
			})
			awaitReadyz(t, at.MCP, 200)
			testkit.Contains(t, toolText(t, session, "write_device", writeArgs("scale1", "tare", 14000)), `"status":"applied"`)
			testkit.Contains(t, toolText(t, session, "get_weight_ticket", map[string]any{"truck": "B-1"}), `"net_kg":24000`)
			testkit.Contains(t, toolText(t, session, "list_devices", nil), `"name":"scale1"`)
			p.cli("write", "scale1", "tare", "30000", "--as", "claude", "--execute", "--reason", "a test", "--json").outcome(contracts.StatusRejected)
			testkit.Contains(t, toolText(t, session, "get_active_alerts", nil), `"alerts":[]`)
		})
	}
}

func TestTheManualsPublishOnlyServiceIsSeen(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:", "services:\n  weather: {devices: [mast]}\npolicy:")
	p.principals("service", "add", "weather")
	_, at := p.up()
	manual, err := os.ReadFile("../../docs/other-languages.md")
	testkit.Must(t, err)
	_, program, _ := strings.Cut(string(manual), "```python\n")
	program, _, _ = strings.Cut(program, "```")
	words := append(python(t), "-c", strings.Replace(program, "1883", at.Bus[strings.LastIndex(at.Bus, ":")+1:], 1))
	service := exec.Command(words[0], words[1:]...)
	service.Dir = p.dir
	start(t, service)
	watch := p.cli("watch", "mast")
	watch.await(&watch.stdout, "live")
	watch.await(&watch.stdout, "wind=4.2")
	p.cli("read", "mast").fails("only publishes")
}
