package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/wait"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
	"github.com/plantbus/plantbus/services/simulator"
)

var (
	monthRounds = flag.Int("rounds", 1, "how often TestAMonthInAPlant goes through all its kinds of day; 2 make about a month")
	stopWithin  = flag.Duration("stop-within", patience, "how long it lets a stop take, beyond the device's own delay; 1s needs an idle machine")
)

// monthServices are in the order in which they stop.
var monthServices = []string{"scheduler", "alarms", "historian", "mcp", "procedures", "assets", "ads", "opcua", "esp32", "modbus", "policy", "broker"}

// month is the demo's plant as separate processes, with agents and people at work in it.
type month struct {
	*plant
	simulated   *simulator.Plant
	oracle      *oracle
	broker, mcp string
	fill        func()
	// controlWord is the present name of the drives' register, which a reload changes.
	controlWord string
	ids         atomic.Int64
}

func newMonth(t *testing.T) *month {
	simulated, err := simulator.Start(simulator.Options{})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = simulated.Close() })
	m := &month{plant: newNamedPlant(t, "demo"), simulated: simulated, broker: freeAddress(t).String(), mcp: freeAddress(t).String(), controlWord: "control_word"}
	m.oracle = newOracle(t, simulated)
	phone := httptest.NewServer(m.oracle)
	t.Cleanup(phone.Close)
	// A real batch would keep the recipes out for the rest of the run.
	simulated.Mixer.Unit.Drive(modbussim.DiscreteInputs, 0, func(now time.Time) uint16 { return map[bool]uint16{true: 1}[now.Unix()%8 == 0] })
	m.configure(string(simulated.Config()))
	m.edit("demo_past: true", "min_free_mb: 0")
	m.edit("alarms:\n", "alarms:\n  webhook: {url: '"+phone.URL+"', min_severity: info, approvals: true}\n")
	// The wildcard is one that an integrator might write, and must grant no other control word.
	m.edit("policy:\n  rules:\n", `policy:
  rate_limit: {per_second: 1000, burst: 1000}
  rules:
    - {name: flash, match: plc/beacon, safe_value: false, max_for: 1s}
    - {name: drives, match: "vfd*/*", roles: [operator]}
`)
	for _, name := range []string{"lead", "yardman", "fitter", "mechanic", "electrician"} {
		_, err := m.store.Add(name, contracts.KindPerson, []string{"operator"})
		testkit.Must(t, err)
	}
	m.cli("init").succeeds()
	m.fill = m.onSmallDisk("256m")
	m.startAll()
	return m
}

func (m *month) run(service string) {
	m.services[service] = m.cli("run", service, "--allow-writes", "--bus-listen", m.broker, "--bus", "mqtt://"+m.broker, "--listen", m.mcp, "--log-level", "error")
}

func (m *month) startAll() {
	for _, service := range monthServices {
		m.run(service)
	}
	m.awaitReady()
}

func (m *month) awaitReady() { awaitReadyz(m.t, "http://"+m.mcp+"/mcp", 200) }

func (m *month) agent(ctx context.Context, random *rand.Rand, name, token string, next wish) {
	var connection *caller
	for wait.Sleep(ctx, 60*time.Millisecond) {
		if connection == nil {
			if connection, _ = newCaller("http://"+m.mcp+"/mcp", token); connection == nil {
				continue
			}
		}
		id := fmt.Sprint("c", m.ids.Add(1))
		tool, arguments := next(random)
		if tool == "request_tag_write" { // which makes its own id
			arguments = "{" + arguments + "}"
		} else {
			arguments = forReal(id, arguments)
		}
		o, err := connection.outcome(tool, arguments)
		id = cmp.Or(o.CommandID, id)
		switch m.oracle.tell(name, id, o); {
		case o.Status == contracts.StatusRunning && random.IntN(3) == 0:
			o, err = connection.outcome("cancel_command", fmt.Sprintf(`{"command_id":%q}`, id))
			m.oracle.tell(name, id, o)
		case o.Status == contracts.StatusPending && o.Needs != contracts.NeedsApproval:
			confirmed := random.IntN(4) > 0
			if confirmed {
				m.oracle.agree(id, name)
			}
			o, err = connection.outcome("confirm_tag_write", fmt.Sprintf(`{"machine_id":"Machine1","request_id":%q,"confirmed":%v}`, id, confirmed))
			m.oracle.tell(name, id, o)
		}
		if err != nil {
			connection.close()
			connection = nil
		}
	}
	if connection != nil {
		connection.close()
	}
}

func (m *month) approver(ctx context.Context, random *rand.Rand, ann client.Client) {
	var deciding sync.WaitGroup
	defer deciding.Wait()
	for seen := map[string]bool{}; wait.Sleep(ctx, 100*time.Millisecond); {
		pending, _ := ann.Pending(ctx) // the policy may be down
		for _, command := range pending {
			r, kind := command.Request, pick(random, contracts.OrderApprove, contracts.OrderApprove, contracts.OrderApprove, contracts.OrderDeny)
			if seen[r.ID] || command.Outcome.Needs != contracts.NeedsApproval {
				continue
			}
			if seen[r.ID] = true; kind == contracts.OrderApprove {
				m.oracle.agree(r.ID, "ann")
			}
			thinking := pick(random, 0, 0, 0, time.Second) // which is long enough for a notice
			deciding.Go(func() {
				time.Sleep(thinking)
				o, _ := ann.Decide(ctx, "", kind, command, "as it looks")
				m.oracle.tell(r.Principal, r.ID, o)
			})
		}
	}
}

// hold holds a target while meanwhile runs. It tries until the person has no hold left, since the plant may be down.
func (m *month) hold(person client.Client, target string, meanwhile func()) {
	ctx := m.t.Context()
	if _, err := client.Order[contracts.Hold](ctx, person, contracts.Order{Kind: contracts.OrderHold, Target: target, Reason: "work on it"}); err == nil {
		m.oracle.look()
		since := time.Now()
		meanwhile()
		m.oracle.look()
		m.oracle.held(target, since)
	}
	if !wait.Until(ctx, 4*patience, func() bool {
		holds, err := person.Holds(ctx)
		for _, h := range holds {
			if h.By == person.Conn.Name() {
				_, _ = client.Order[contracts.Hold](ctx, person, contracts.Order{Kind: contracts.OrderRelease, Hold: h.ID})
				return false
			}
		}
		return err == nil
	}) {
		m.t.Errorf("the hold on %s cannot be released", target)
	}
}

func (m *month) fitter(ctx context.Context, random *rand.Rand, person client.Client, targets map[string][]string) {
	for wait.Sleep(ctx, time.Second) {
		m.hold(person, pick(random, slices.Sorted(maps.Keys(targets))...), func() { wait.Sleep(ctx, time.Duration(500+random.IntN(1500))*time.Millisecond) })
	}
}

// stop is a person's, of a motor that may be held.
func (m *month) stop(person client.Client, motor string) {
	name, asked := person.Conn.Name(), time.Now()
	request := contracts.Request{OperatorID: name, Reason: "a noise"}
	var o contracts.Outcome
	err := person.Operate(m.t.Context(), &request, motor, "stop")
	if err == nil {
		o, err = person.Submit(m.t.Context(), request)
	}
	m.oracle.stopped(motor, asked, fmt.Sprint(o.Status, " ", o.Message, " ", err))
	m.oracle.tell(name, o.CommandID, o)
}

func (m *month) lead(ctx context.Context, random *rand.Rand, person client.Client, motors ...string) {
	for wait.Sleep(ctx, time.Duration(500+random.IntN(2000))*time.Millisecond) {
		m.stop(person, pick(random, motors...))
	}
}

// days are the kinds of day. Each leaves the plant sound again.
func (m *month) days(random *rand.Rand, electrician client.Client) []func() {
	t, pass := m.t.(*testing.T), func() { time.Sleep(2 * time.Second) } // which is the work's time, and waits for nothing
	kill := func(services ...string) func() {
		return func() {
			defer m.oracle.upset("")()
			for _, service := range services {
				m.services[service].kill()
			}
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
			for _, service := range services {
				m.run(service)
			}
			m.awaitReady()
		}
	}
	misbehave := func(faults modbussim.Faults, units ...byte) func() {
		return func() {
			defer m.oracle.misbehave(pick(random, units...), faults)()
			pass()
		}
	}
	return []func(){
		kill("policy"), kill("modbus"), kill(pick(random, "mcp", "procedures", "assets", "broker")), kill("esp32", pick(random, "ads", "opcua"), "alarms"),
		func() {
			defer m.oracle.loseReplies()()
			pass()
		},
		misbehave(modbussim.Faults{Delay: 150 * time.Millisecond}, plcUnit, 4, 5),
		misbehave(modbussim.Faults{Silent: true}, 1, plcUnit, 4, 5, mixerUnit),
		func() {
			pump := 1 + random.IntN(2)
			m.simulated.Station.Jam(pump, true)
			defer m.simulated.Station.Jam(pump, false)
			pass()
		},
		func() {
			defer m.oracle.turnKeyToLocal()()
			pass()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			m.agent(ctx, rand.New(rand.NewPCG(*campaignSeed, 0)), "claude", m.token, startWish)
		},
		func() {
			_, _, stop := flood(t, "http://"+m.mcp+"/mcp", m.token, 12, "read_registers", `{"device":"vfd1","function_code":4,"address":0,"count":4}`)
			defer stop()
			pass()
		},
		func() {
			m.hold(electrician, "vfd2/"+m.controlWord, func() {
				next := map[string]string{"control_word": "cw", "cw": "control_word"}[m.controlWord]
				m.configure(strings.ReplaceAll(strings.ReplaceAll(readFile(t, m.configFile()), "/"+m.controlWord, "/"+next), " "+m.controlWord+":", " "+next+":"))
				m.controlWord = next
				m.cli("reload").succeeds()
				pass()
				pass()
			})
		},
		func() {
			// A journal that has run for a while has room to spare in its own files.
			over := m.oracle.upset("")
			m.services["policy"].stop()
			m.run("policy")
			m.awaitReady()
			over()
			m.fill()
			pass()
			for range 3 {
				m.fill()
				m.stop(electrician, "conveyor-1")
			}
			testkit.Must(t, os.Remove(filepath.Join(string(m.store.Dir), "filler")))
			m.awaitReady()
		},
		m.restore,
	}
}

// restore moves the plant to an empty state folder. No command that was pending in the backup may be pending afterwards.
func (m *month) restore() {
	defer m.oracle.upset("")()
	var id string
	testkit.Until(m.t, "a command is pending", func() bool {
		id = fmt.Sprint("c", m.ids.Add(1))
		write := m.cli("write", "vfd1", "speed_ref", "1111", "--as", "claude", "--execute", "--reason", "before a backup", "--command-id", id, "--json")
		return write.wait() == 0 && decode[contracts.Outcome](m.t, write.stdout.String()).Status == contracts.StatusPending
	})
	for _, service := range monthServices {
		m.services[service].stop()
	}
	backup := filepath.Join(m.t.TempDir(), "plant.tar.gz")
	m.cli("backup", backup).succeeds()
	entries, err := os.ReadDir(string(m.store.Dir))
	testkit.Must(m.t, err)
	for _, entry := range entries {
		testkit.Must(m.t, os.RemoveAll(filepath.Join(string(m.store.Dir), entry.Name())))
	}
	m.cli("restore", backup).succeeds()
	for _, service := range monthServices {
		m.run(service)
	}
	testkit.Until(m.t, "the journal is accepted", func() bool { return m.cli("audit", "accept", "--reason", "a new disk", "--as", "ann").wait() == 0 })
	m.cli("approve", "claude/"+id, "--as", "ann").fails("too late")
	m.awaitReady()
}

// askOnceMore has a person approve only once a notice has asked her to. The restart renews the ration of those, which the month has used up.
func (m *month) askOnceMore(ann client.Client) {
	m.services["alarms"].stop()
	m.run("alarms")
	m.awaitReady()
	c := connectCaller(m.t.(*testing.T), "http://"+m.mcp+"/mcp", m.token)
	var id string
	testkit.Until(m.t, "a command is pending", func() bool {
		id = fmt.Sprint("c", m.ids.Add(1))
		o, _ := c.outcome("write_device", writeJSON(id, "vfd1", "speed_ref", 1111, ""))
		return o.Status == contracts.StatusPending
	})
	testkit.Until(m.t, "a notice asks for the approval", func() bool { return m.oracle.hasNoticed("claude/" + id) })
	m.oracle.agree(id, "ann")
	command, err := ann.CommandNow(m.t.Context(), "claude", id)
	testkit.Must(m.t, err)
	o, _ := ann.Decide(m.t.Context(), "", contracts.OrderApprove, command, "as it looks")
	m.oracle.tell("claude", id, o)
}

// TestAMonthInAPlant lets agents and people work while the plant has one kind of trouble after another. See [oracle] for what must hold.
func TestAMonthInAPlant(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	m := newMonth(t)
	streams := uint64(0)
	random := func() *rand.Rand { streams++; return rand.New(rand.NewPCG(*campaignSeed, streams)) }
	ann := m.connect("ann")
	m.expectEverythingTried()

	ctx, stop := context.WithCancel(t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	for i, next := range []wish{stationWish, stationWish, stationWish, yardWish, hallWish, renewalWish} {
		name := fmt.Sprint("agent", i)
		token, own := m.addAgent(name, "--role", "operator", "--role", "engineer"), random()
		working.Go(func() { m.agent(ctx, own, name, token, next) })
	}
	fitter, mechanic, lead, yardman := m.connect("fitter"), m.connect("mechanic"), m.connect("lead"), m.connect("yardman")
	for _, work := range []func(*rand.Rand){
		func(own *rand.Rand) { m.approver(ctx, own, ann) },
		func(own *rand.Rand) { m.fitter(ctx, own, fitter, stationHolds) },
		func(own *rand.Rand) { m.fitter(ctx, own, mechanic, otherHolds) },
		func(own *rand.Rand) { m.lead(ctx, own, lead, "pump-1", "pump-2") },
		func(own *rand.Rand) { m.lead(ctx, own, yardman, "fan-1-1", "fan-2-1", "conveyor-1", "elevator-1") },
		func(*rand.Rand) { m.oracle.overheat(ctx) },
	} {
		own := random()
		working.Go(func() { work(own) })
	}
	fate, electrician := random(), m.connect("electrician")
	for range *monthRounds {
		days := m.days(fate, electrician)
		for _, i := range fate.Perm(len(days)) {
			days[i]()
			time.Sleep(1500 * time.Millisecond)
		}
	}
	stop()
	working.Wait()
	m.askOnceMore(ann)

	testkit.Eventually(t, func() error {
		running, err := ann.Running(t.Context())
		// A fan that was started for two hours runs on.
		if running = slices.DeleteFunc(running, func(r contracts.Running) bool { return time.Until(r.Until) > time.Hour }); err != nil || len(running) > 0 {
			return fmt.Errorf("%+v is under way: %w", running, err)
		}
		return m.oracle.read(m.cli("audit", "export").succeeds())
	})
	m.cli("audit", "verify").succeeds()
	m.oracle.judge()
}
