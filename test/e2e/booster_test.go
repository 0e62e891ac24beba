package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
	"github.com/plantbus/plantbus/services/simulator"
)

// demoPlant is the demo's configuration under `plantbus up`, on devices that the test can reach into.
type demoPlant struct {
	*plant
	simulated *simulator.Plant
	at        banner
	agent     *caller
}

func startDemoPlant(t *testing.T) *demoPlant {
	t.Helper()
	skipOnMosquitto(t)
	simulated, err := simulator.Start(simulator.Options{})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = simulated.Close() })
	p := &demoPlant{plant: newNamedPlant(t, "demo"), simulated: simulated}
	p.configure(string(simulated.Config()))
	_, p.at = p.up("--allow-writes")
	p.agent = connectCaller(t, p.at.MCP, p.token)
	return p
}

func connectCaller(t *testing.T, url, token string) *caller {
	t.Helper()
	c, err := newCaller(url, token)
	testkit.Must(t, err)
	t.Cleanup(c.close)
	return c
}

// forReal completes the arguments of a command.
func forReal(id, arguments string) string {
	return fmt.Sprintf(`{"command_id":%q,"dry_run":false,"operator_id":"test","reason":"a test",%s}`, id, arguments)
}

func (c *caller) expect(t testing.TB, want contracts.Status, tool, arguments string) contracts.Outcome {
	t.Helper()
	o, err := c.outcome(tool, arguments)
	if err != nil || o.Status != want {
		t.Fatalf("%s %s should be %s, and is %+v: %v", tool, arguments, want, o, err)
	}
	return o
}

func (c *caller) awaitValue(t testing.TB, device, register, want string) {
	t.Helper()
	testkit.Eventually(t, func() error {
		answer, err := c.call("read_device", fmt.Sprintf(`{"device":%q,"register":%q,"max_age_ms":0}`, device, register))
		if err == nil && !strings.Contains(string(answer), `"value":`+want+",") {
			err = fmt.Errorf("%s/%s should be %s: %s", device, register, want, answer)
		}
		return err
	})
}

func TestTheDemosValvesStayOpenOnARunningPumpAndItsPersonStopsAHeldOne(t *testing.T) {
	t.Parallel()
	_, at := startDemo(t, "--allow-writes")
	agent := connectCaller(t, at.MCP, at.Token)
	person := func(words ...string) {
		t.Helper()
		start(t, command(t, t.TempDir(), append(words, "--as", at.Approver, "--state", at.State)...)).succeeds()
	}
	refused := func(why, tool, arguments string) {
		t.Helper()
		testkit.Contains(t, agent.expect(t, contracts.StatusRejected, tool, arguments).Message, why)
	}
	agent.expect(t, contracts.StatusApplied, "write_device", writeJSON("open", "factory_sensor", "valve_open", 1, ""))
	agent.expect(t, contracts.StatusPending, "write_device", writeJSON("pump", "factory_sensor", "pump_on", 1, ""))
	person("approve", "pump")
	refused("Stop the pump first", "write_device", writeJSON("shut", "factory_sensor", "valve_open", 0, ""))
	refused("Stop both pumps first", "operate_valve", forReal("close", `"valve_id":"inlet","action":"close"`))
	refused("Only a person", "trigger_motor_action", forReal("last", `"motor_id":"pump-1","action":"stop"`))

	person("hold", "factory_sensor/pump_on", "--reason", "a leak")
	person("hold", "booster", "--reason", "a leak")
	person("write", "factory_sensor", "pump_on", "false", "--execute", "--reason", "a leak")
	person("write", "vfd1", "control_word", "1150", "--execute", "--reason", "a leak")
	agent.awaitValue(t, "factory_sensor", "pump_on", "false")
	agent.awaitValue(t, "station", "power", "0")
}

func TestAStrokingValveHoldsUpNeitherItsPLCNorTheHeartbeat(t *testing.T) {
	t.Parallel()
	p := startDemoPlant(t)
	p.simulated.Station.Trip(1)
	p.agent.awaitValue(t, "pump-1", "state", `"fault"`)
	p.agent.expect(t, contracts.StatusApplied, "trigger_motor_action", forReal("reset", `"motor_id":"pump-1","action":"reset"`))
	p.agent.awaitValue(t, "pump-1", "state", `"stopped"`)
	flashes := 0
	flash := func() string {
		var took []time.Duration
		for range 11 {
			flashes++
			began := time.Now()
			p.agent.expect(t, contracts.StatusApplied, "write_device", writeJSON(fmt.Sprint("flash-", flashes), "plc", "beacon", flashes%2, ""))
			took = append(took, time.Since(began))
		}
		slices.Sort(took)
		return fmt.Sprintf("%v (at most %v)", took[5], took[10])
	}
	usual := flash()

	second, closed := connectCaller(t, p.at.MCP, p.token), make(chan contracts.Outcome, 1)
	go func() {
		o, _ := second.outcome("operate_valve", forReal("close", `"valve_id":"inlet","action":"close"`))
		closed <- o
	}()
	p.agent.awaitValue(t, "inlet", "state", `"moving"`)
	p.agent.awaitValue(t, "plc", "inlet_opened", "false")
	meanwhile := flash()
	// Commands that had waited for the valve would find it closed.
	testkit.Contains(t, p.cli("read", "inlet", "state", "--json").succeeds(), `"moving"`)
	if o := <-closed; o.Status != contracts.StatusApplied {
		t.Fatalf("closing is %+v", o)
	}
	if p.simulated.Modbus.Unit(3).Get(modbussim.DiscreteInputs, 1) != 1 {
		t.Error("closing was applied before the limit switch")
	}
	silence := p.simulated.Station.LongestSilence()
	t.Logf("a command takes %v, and %v during the stroke; the longest time between beats is %v", usual, meanwhile, silence)
	if silence >= 2*time.Second {
		t.Errorf("a beat was missed: none came for %v", silence)
	}
}

// run has a procedure approved, once, and expects how it ends.
func (p *demoPlant) run(id, name string, want contracts.Status) contracts.Outcome {
	p.t.Helper()
	pending := p.agent.expect(p.t, contracts.StatusPending, "run_procedure", forReal(id, fmt.Sprintf(`"name":%q`, name)))
	if want == contracts.StatusApplied && len(pending.Warnings) > 0 {
		p.t.Errorf("a healthy plant warns: %q", pending.Warnings)
	}
	p.cli("approve", id, "--as", "ann").wait() // its exit code is the run's
	return p.agent.expect(p.t, want, "get_command", fmt.Sprintf(`{"command_id":%q,"wait":"40s"}`, id))
}

func (p *demoPlant) expectDuty(running, other, otherState string) {
	p.t.Helper()
	p.agent.awaitValue(p.t, running, "state", `"running"`)
	p.agent.awaitValue(p.t, other, "state", strconv.Quote(otherState))
	// The old pump must have run down, or it could still be holding the pressure.
	p.agent.awaitValue(p.t, strings.Replace(other, "pump-", "vfd", 1), "speed", "0")
	lowest := p.simulated.Station.LowestPressure()
	if p.t.Logf("the lowest pressure is %.2f bar", lowest); lowest < 3.5 {
		p.t.Error("the pressure fell below 3.5 bar")
	}
}

func TestTheDutyChangesUnderOneApprovalWithoutLosingPressure(t *testing.T) {
	t.Parallel()
	p := startDemoPlant(t)
	p.run("there", "switch-to-pump-2", contracts.StatusApplied)
	p.expectDuty("pump-2", "pump-1", "stopped")
	p.run("back", "switch-to-pump-1", contracts.StatusApplied)
	p.expectDuty("pump-1", "pump-2", "stopped")
}

func TestWithTheSecondPumpJammedTheFirstRunsOn(t *testing.T) {
	t.Parallel()
	p := startDemoPlant(t)
	p.simulated.Station.Jam(2, true)
	o := p.run("there", "switch-to-pump-2", contracts.StatusPartial)
	testkit.Contains(t, o.Message, "step 2", "vfd2/speed_ref is 600")
	p.expectDuty("pump-1", "pump-2", "fault")
	if word := p.simulated.Modbus.Unit(5).Get(modbussim.HoldingRegisters, 0); word != 0x047E {
		t.Errorf("the jammed pump was left with the control word %#x", word)
	}
}

func TestARecipeIsLoadedWholeOrPutBackOrAnAlarm(t *testing.T) {
	t.Parallel()
	p := startDemoPlant(t)
	mixer := p.simulated.Mixer
	expectSetpoints := func(want ...uint16) {
		t.Helper()
		for i := range want {
			if got := mixer.Unit.Get(modbussim.HoldingRegisters, 2*i); got != want[i] {
				t.Fatalf("setpoint %d is %d, and the mixer should have %v", i+1, got, want)
			}
		}
	}
	p.run("whole", "recipe-a", contracts.StatusApplied)
	expectSetpoints(600, 250, 45, 90, 1)

	mixer.Refuse(6)
	for _, step := range p.run("refused", "recipe-b", contracts.StatusRolledBack).Steps[:3] {
		if step.Status != contracts.StatusApplied {
			t.Errorf("there was nothing to put back: %+v", step)
		}
	}
	expectSetpoints(600, 250, 45, 90, 1)

	// Somebody at the panel starts a batch just as the third setpoint arrives.
	mixer.Unit.SetFaults(modbussim.Faults{Only: func(r modbussim.Request) bool {
		if r.IsWrite() && r.Address == 4 {
			mixer.StartBatch()
		}
		return false
	}})
	p.run("overtaken", "recipe-b", contracts.StatusPartial)
	expectSetpoints(800, 450, 120, 90, 1)
	testkit.Until(t, "a critical alarm lists the points", func() bool {
		return slices.ContainsFunc(decode[contracts.AlertList](t, p.cli("alarms", "--json").succeeds()).Alerts, func(a contracts.Alert) bool {
			return a.Severity == contracts.SeverityCritical && strings.Contains(a.Detail, "mixer/flour is 450, and was 250; mixer/mix_time is 120, and was 45; mixer/water is 800, and was 600")
		})
	})
}
