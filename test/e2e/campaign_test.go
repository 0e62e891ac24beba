package e2e

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/ads/adssim"
	"github.com/plantbus/plantbus/services/esp32/esp32sim"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
	"github.com/plantbus/plantbus/services/opcua/opcuasim"
)

var (
	campaignKills  = flag.Int("kills", 5, "how many processes TestCampaign kills in each plant; the simulators' logs hold the writes of about 100")
	campaignPlants = flag.Int("plants", 1, "how many plants it runs, four at a time")
	campaignSeed   = flag.Uint64("seed", 1, "the seed of its first plant's faults")
)

const campaignYAML = `site: mill
modbus:
  devices:
    mixer:
      host: 127.0.0.1
      port: %[1]d
      poll: 500ms
      timeout: 1s
      registers:
        speed: {address: 0, access: read_write}
        trim: {address: 1, access: read_write}
    siren:
      host: 127.0.0.1
      port: %[1]d
      slave_id: 2
      timeout: 1s
      registers:
        horn: {address: 0, function_code: 1, data_type: bool, access: read_write}
    doser:
      host: 127.0.0.1
      port: %d
      poll: 500ms
      timeout: 1s
      registers:
        salt: {address: 0, access: read_write}
        sugar: {address: 1, access: read_write}
        yeast: {address: 2, access: read_write}
        malt: {address: 3, access: read_write}
        empty: {address: 4}
ads:
  devices:
    oven: {host: 127.0.0.1, port: %d, ams_net_id: 127.0.0.1.1.1, read_only: false, writable: ["*nBatchSize"], timeout: 1s}
esp32:
  devices:
    module: {firmware: siloscan, host: "%v", device_id: bench, probes_per_cable: 1, min_interval: 20ms, timeout: 1s, settle: 300ms}
opcua:
  devices:
    line1:
      {endpoint: "opc.tcp://%v", server_certificate: %s, username: op, password: sesame, read_only: false, timeout: 1s, points: {
        rate: {path: Line.Speed, access: read_write}, gap: {path: Line.gap, access: read_write}, tension: {path: Line.tension, access: read_write}}}
mqtt:
  brokers: {floor: {url: "mqtt://%v"}}
  devices:
    ` + dimmerYAML + `
export: [{format: uns, url: "mqtt://%v", prefix: acme}]
procedures:
  dose:
    parameters: {amount: {type: integer, min: 0, max: 60000}}
    steps: [{write: {doser/malt: {param: amount}}}, {wait: 20ms}, {write: {line1/tension: {param: amount}}}]
    on_failure: restore
policy:
  rate_limit: {per_second: 1000, burst: 1000}
  rules:
    - {name: numbers, match: [mixer/*, oven/*, line1/*, dimmer/*, doser/*], roles: [operator], max: 60000}
    - {name: dose, match: procedures/dose, roles: [operator]}
    - {name: horn, match: siren/horn, roles: [operator], safe_value: false, max_for: 1s}
    - {name: fan, match: module/relay, roles: [operator]}
`

// campaign is a plant whose every process and link can fail, with an agent for each writable point.
type campaign struct {
	*plant
	plc    *adssim.PLC
	module *esp32sim.Module
	line   *opcuasim.Server
	doser  *modbussim.Server
	// floor has the MQTT device, and scada hears the export.
	floor, scada *floor
	broker, mcp  string
	clerkToken   string
	// links holds each service's cable to the broker, and each driver's to its device.
	links  map[string]*cable
	agents []*agent
	// notes and watches are the texts of those that were asked for, and whether each was confirmed.
	notes, watches map[string]bool
}

// agent sends one command after another to its point, or one run after another to its points, and keeps all that it is told.
type agent struct {
	device, point string
	// value is that of the nth command. For a number it is never the same twice, so a write names its command.
	value func(n int) int
	more  string
	// run has the points to which each of its runs writes that value, by the procedure or else by write_many.
	run       []string
	procedure string
	// isFrame is for neighbouring registers, which are written under the run's own permit.
	isFrame bool

	// In Unix nanoseconds: when the latest command began that was applied, and when the policy last gave a permit up.
	served, givenUp atomic.Int64
	told            map[string][]contracts.Status
	steps           map[string][]contracts.Step
	values          map[string]int
}

var campaignServices = slices.Concat([]string{"broker", "policy", "modbus", "ads", "esp32", "opcua", "mqtt", "mcp", "export"}, alwaysRunning)

func newCampaign(t *testing.T) *campaign {
	c := &campaign{plant: newPlant(t), broker: freeAddress(t).String(), mcp: freeAddress(t).String(), links: map[string]*cable{}, notes: map[string]bool{}, watches: map[string]bool{}}
	c.gauge.Set(modbussim.Coils, 0, 0)
	twinCAT, plc := startMachine1(t)
	c.plc, c.module = plc, listenAsModule(t, esp32sim.Options{Firmware: esp32sim.SiloScan, ID: "bench"}, 21)
	c.line, c.floor, c.scada = listenAsLine(t), startFloor(t), startFloor(t)
	c.floor.runDimmer()
	for _, name := range []string{"gap", "tension"} {
		c.line.Add("Line."+name, opcuasim.Variable{Value: uint16(0), Writable: true})
	}
	var err error
	c.doser, err = modbussim.Listen(modbussim.Options{})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = c.doser.Close() })
	c.doser.Unit(1).Set(modbussim.HoldingRegisters, 0, 0, 0, 0, 0, 0)
	for name, to := range map[string]string{
		"to opcua": c.line.Addr().String(), "to modbus": c.devices.Addr().String(), "to doser": c.doser.Addr().String(), "to ads": twinCAT.Addr().String(),
		"to esp32": c.module.Addr().String(), "to mqtt": c.floor.address, "to scada": c.scada.address,
	} {
		c.links[name] = newCable(t, to)
	}
	port := func(link string) int { return c.links[link].Addr().(*net.TCPAddr).Port }
	c.configure(fmt.Sprintf(campaignYAML, port("to modbus"), port("to doser"), port("to ads"), c.links["to esp32"].Addr(),
		c.links["to opcua"].Addr(), c.line.Fingerprint(), c.links["to mqtt"].Addr(), c.links["to scada"].Addr()))
	c.cli("init").succeeds()
	for _, service := range campaignServices[1:] {
		c.links[service] = newCable(t, c.broker)
	}
	for _, service := range campaignServices {
		c.run(service)
	}
	// Every tenth number is beyond the rule's bound.
	number := func(n int) int {
		if n%10 == 0 {
			return 60000 + n/10
		}
		return n
	}
	c.agents = []*agent{
		{device: "mixer", point: "speed", value: number}, {device: "mixer", point: "trim", value: number},
		{device: "oven", point: "MAIN.stRecipe.nBatchSize", value: number}, {device: "line1", point: "rate", value: number},
		{device: "dimmer", point: "glow", value: number},
		{device: "module", point: "relay", value: func(n int) int { return n % 2 }},
		{device: "siren", point: "horn", value: func(int) int { return 1 }, more: `,"for":"100ms"`},
		{device: "doser", point: "frame", value: number, run: []string{"doser/salt", "doser/sugar"}, isFrame: true},
		{device: "doser", point: "many", value: number, run: []string{"line1/gap", "doser/yeast"}},
		{device: "doser", point: "dose", value: number, run: []string{"doser/malt", "line1/tension"}, procedure: "dose"},
	}
	return c
}

func (c *campaign) run(service string) {
	flags := []string{"run", service, "--allow-writes", "--bus-listen", c.broker, "--listen", c.mcp, "--log-level", "error"}
	if service != "broker" {
		flags = append(flags, "--bus", "mqtt://"+c.links[service].Addr().String())
	}
	c.services[service] = c.cli(flags...)
}

// command is the call that asks for a value.
func (a *agent) command(id string, value int) (tool, arguments string) {
	if a.procedure != "" {
		return "run_procedure", forReal(id, fmt.Sprintf(`"name":%q,"arguments":{"amount":%d}`, a.procedure, value))
	}
	if a.run == nil {
		return "write_device", writeJSON(id, a.device, a.point, value, a.more)
	}
	var writes []string
	for _, target := range a.run {
		device, point, _ := strings.Cut(target, "/")
		writes = append(writes, fmt.Sprintf(`{"device":%q,"register":%q,"value":%d}`, device, point, value))
	}
	return "write_many", forReal(id, `"writes":[`+strings.Join(writes, ",")+"]")
}

// work sends commands until ctx ends. Like an MCP client, it sends a broken call again.
func (a *agent) work(ctx context.Context, c *campaign) {
	a.told, a.steps, a.values = map[string][]contracts.Status{}, map[string][]contracts.Step{}, map[string]int{}
	var connection *caller
	call := func(id, tool, arguments string) (o contracts.Outcome) {
		for err := io.EOF; err != nil && ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if connection == nil {
				if connection, err = newCaller("http://"+c.mcp+"/mcp", c.token); err != nil {
					continue
				}
			}
			if o, err = connection.outcome(tool, arguments); err != nil {
				connection.close()
				connection = nil
			}
		}
		if o.Status == "written" {
			o.Status = contracts.StatusApplied
		}
		if strings.Contains(o.Message, "its command_id is not used up") {
			o.Status = "" // the log only counts it, and the same command may yet be carried out
		}
		if strings.Contains(o.Message, "did not report a result") {
			a.givenUp.Store(time.Now().UnixNano())
		}
		if a.told[id] = append(a.told[id], o.Status); o.Status != "" && o.Status != contracts.StatusRunning {
			a.steps[id] = append(a.steps[id], o.Steps...)
		}
		return o
	}
	for n := 1; ctx.Err() == nil && n < 50000; n++ {
		id, began := fmt.Sprintf("%s-%.4s-%d", a.device, a.point, n), time.Now()
		a.values[id] = a.value(n)
		tool, arguments := a.command(id, a.values[id])
		o := call(id, tool, arguments)
		if o.Status == contracts.StatusUnknown || n%7 == 0 {
			o = call(id, tool, arguments)
		}
		for o.Status == contracts.StatusRunning {
			o = call(id, "get_command", fmt.Sprintf(`{"command_id":%q,"wait":"1s"}`, id))
		}
		if o.Status == contracts.StatusPending {
			o = call(id, "confirm_tag_write", fmt.Sprintf(`{"machine_id":%q,"request_id":%q,"confirmed":true}`, a.device, id))
		}
		if o.Status == contracts.StatusApplied {
			a.served.Store(began.UnixNano())
		}
	}
	if connection != nil {
		connection.close()
	}
}

// awaitService returns how long it takes until every agent has had a new command applied, and
// whether the last one's device was kept locked by a permit of which nobody knew the end.
func (c *campaign) awaitService() (took time.Duration, locked bool) {
	since := time.Now()
	var last *agent
	for waiting := slices.Clone(c.agents); len(waiting) > 0; time.Sleep(10 * time.Millisecond) {
		if last = waiting[0]; time.Since(since) > 2*patience {
			c.t.Fatalf("%s/%s is not served again", last.device, last.point)
		}
		waiting = slices.DeleteFunc(waiting, func(a *agent) bool { return a.served.Load() > since.UnixNano() })
	}
	return time.Since(since), slices.ContainsFunc(c.agents, func(a *agent) bool { return a.device == last.device && a.givenUp.Load() > since.UnixNano() })
}

// TestCampaign kills processes and spoils links while commands flow, and then compares
// what the devices were sent with the journal, and with what the agents were told.
func TestCampaign(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	var mu sync.Mutex
	recoveries, counts := map[string]timings{}, map[string]int{}
	var plants errgroup.Group
	plants.SetLimit(4)
	for seed := *campaignSeed; seed < *campaignSeed+uint64(*campaignPlants); seed++ {
		plants.Go(func() error {
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
				c, random := newCampaign(t), rand.New(rand.NewPCG(seed, 0))
				ctx, stop := context.WithCancel(t.Context())
				var working sync.WaitGroup
				defer working.Wait()
				defer stop()
				for _, a := range c.agents {
					working.Go(func() { a.work(ctx, c) })
				}
				c.awaitService()
				for n := range *campaignKills {
					service, fault := c.strike(random, c.clerk(n))
					took, locked := c.awaitService()
					if locked {
						service = "any, with a permit left open"
					}
					mu.Lock()
					recoveries[service], counts[fault] = append(recoveries[service], took), counts[fault]+1
					mu.Unlock()
				}
				stop()
				working.Wait()
				found := c.reconcile()
				mu.Lock()
				defer mu.Unlock()
				for what, n := range found {
					counts[what] += n
				}
			})
			return nil
		})
	}
	testkit.Must(t, plants.Wait())
	t.Log(counts)
	for service, all := range recoveries {
		late := len(slices.DeleteFunc(slices.Clone(all), func(d time.Duration) bool { return d <= 5*time.Second }))
		t.Logf("%s, killed %d times: every point was served again after %.0f ms in the median and %.0f ms at most, and %d times after more than 5 s", service, len(all), all.ms(50), all.ms(100), late)
	}
}

// clerk returns the adding of a note and a watch. It has a new name now and then, since one may add only so many.
func (c *campaign) clerk(n int) func() {
	if n%20 == 0 {
		c.clerkToken = c.addAgent(fmt.Sprint("clerk", n))
	}
	var connection *caller
	testkit.Eventually(c.t, func() (err error) {
		connection, err = newCaller("http://"+c.mcp+"/mcp", c.clerkToken)
		return err
	})
	return func() {
		defer connection.close()
		confirmed := func(tool, arguments string) bool {
			answer, err := connection.call(tool, arguments)
			return err == nil && bytes.Contains(answer, []byte("structuredContent")) && !bytes.Contains(answer, []byte(`"isError":true`))
		}
		note, watch := fmt.Sprintf("Note %d.", n), fmt.Sprintf("Watch %d.", n)
		c.notes[note] = confirmed("add_note", fmt.Sprintf(`{"text":%q}`, note))
		c.watches[watch] = confirmed("add_watch", fmt.Sprintf(`{"condition":"point(\"doser/empty\") > 0","message":%q}`, watch))
	}
}

// strike kills a service and starts it again, half of the time amid trouble on a link. The kill falls in or just after meanwhile.
func (c *campaign) strike(random *rand.Rand, meanwhile func()) (service, fault string) {
	pause := func(most time.Duration) { time.Sleep(time.Duration(random.Int64N(int64(most)))) }
	names := slices.Sorted(maps.Keys(c.links))
	link := c.links[names[random.IntN(len(names))]]
	service, fault = campaignServices[random.IntN(len(campaignServices))], []string{"plain kills", "plain kills", "kills on a slowed link", "kills on a cut link"}[random.IntN(4)]
	switch fault {
	case "kills on a slowed link":
		link.delay.Store(random.Int64N(int64(300 * time.Millisecond)))
	case "kills on a cut link":
		link.plug(false)
	}
	pause(500 * time.Millisecond)
	if !c.services[service].running() {
		c.t.Fatalf("%s has ended by itself", service)
	}
	var working sync.WaitGroup
	defer working.Wait()
	working.Go(meanwhile)
	pause(50 * time.Millisecond)
	c.services[service].kill()
	pause(300 * time.Millisecond)
	link.delay.Store(0)
	if fault == "kills on a cut link" {
		link.plug(true)
	}
	c.run(service)
	return service, fault
}
