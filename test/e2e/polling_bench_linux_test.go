package e2e

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

const warmUp = 3 * time.Second

// idle lets the benchmark's iterations pass, at a second each.
func idle(b *testing.B) {
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric(0, "ns/op")
}

// field is Modbus devices whose holding registers all change.
type field struct {
	devices, registers int
	poll               time.Duration
	// unlike gives each device a register map of its own.
	unlike bool
}

func (f field) String() string {
	if f.unlike {
		return fmt.Sprintf("%dx%d-unlike", f.devices, f.registers)
	}
	return fmt.Sprintf("%dx%d", f.devices, f.registers)
}

// use configures the devices, which add the registers that they are asked for to read.
func (p *plant) use(f field, read *atomic.Int64) (addresses []string) {
	yaml := bytes.NewBufferString("site: mill\nmodbus:\n  devices:\n")
	for device := range f.devices {
		server, err := modbussim.Listen(modbussim.Options{})
		testkit.Must(p.t, err)
		p.t.Cleanup(func() { _ = server.Close() })
		unit := server.Unit(1)
		unit.SetFaults(modbussim.Faults{Only: func(r modbussim.Request) bool { read.Add(int64(r.Count)); return false }})
		fmt.Fprintf(yaml, "    plc%d:\n      host: 127.0.0.1\n      port: %d\n      poll: %v\n      registers:\n", device, server.Addr().Port, f.poll)
		for register := range f.registers {
			address := register
			if f.unlike {
				address += device
			}
			unit.Drive(modbussim.HoldingRegisters, address, func(now time.Time) uint16 { return uint16(now.UnixMilli()) + uint16(61*address) })
			fmt.Fprintf(yaml, "        reg%d: {address: %d}\n", register, address)
		}
		addresses = append(addresses, server.Addr().String())
	}
	p.configure(yaml.String())
	return addresses
}

// countPublished subscribes to all readings.
func (p *plant) countPublished(published *atomic.Int64) {
	p.connect("cli", func(conn *bus.Conn) {
		conn.Subscribe(func(m bus.Message) {
			values, _, _ := bytes.Cut(m.Payload, []byte(`"faults"`))
			published.Add(int64(bytes.Count(values, []byte(`"reg`))))
		}, contracts.ChannelReadings, "+", "+", "+")
	})
}

// perSecond is the rate at which a count grows during wait.
func perSecond(count *atomic.Int64, wait func()) float64 {
	began, before := time.Now(), count.Load()
	wait()
	return float64(count.Load()-before) / time.Since(began).Seconds()
}

// BenchmarkPolling measures the driver's process while it puts 100,000 values a second on the bus.
// A peer then does the same job. Both then publish to Mosquitto, since our broker admits only its own clients.
func BenchmarkPolling(b *testing.B) {
	for _, f := range []field{{10, 1000, 100 * time.Millisecond, false}, {100, 100, 100 * time.Millisecond, false}} {
		b.Run(f.String(), func(b *testing.B) {
			p, peer := newPlant(b), readPeers(b).Poller
			var read, published atomic.Int64
			addresses := p.use(f, &read)
			var broker string
			if peer != "" {
				broker = p.anyoneMayConnect()
			} else {
				p.serve("broker")
			}
			p.countPublished(&published)
			driver := p.serve("modbus")
			ours := watchPoller(b, "", driver, &read, func() { b.ReportMetric(perSecond(&published, func() { idle(b) }), "published/s") })
			if driver.stop(); peer == "" {
				return
			}
			other := startPeer(b, peer, "MODBUS_DEVICES="+strings.Join(addresses, " "), fmt.Sprint("MODBUS_REGISTERS=", f.registers), "MQTT_BROKER="+broker)
			b.ReportMetric(ours/watchPoller(b, "peer-", other, &read, func() { time.Sleep(time.Duration(b.N) * time.Second) }), "cpu/peer")
		})
	}
}

// watchPoller returns the CPU for each register read, so that skipping polls does not look cheap.
func watchPoller(b *testing.B, prefix string, poller *process, read *atomic.Int64, wait func()) float64 {
	before, used := read.Load(), poller.usage()
	testkit.Until(b, fmt.Sprint(poller, " polls"), func() bool { return read.Load() > before })
	time.Sleep(warmUp)
	var rate float64
	cpu := used.cpuPercent(func() { rate = perSecond(read, wait) })
	b.ReportMetric(cpu, prefix+"cpu-%")
	b.ReportMetric(rate, prefix+"read/s")
	b.ReportMetric(used.mebibytes("VmRSS"), prefix+"MiB")
	b.ReportMetric(used.mebibytes("RssAnon"), prefix+"private-MiB")
	return cpu / rate
}

// BenchmarkMostValues asks for more than the machine can do, and counts what reaches a
// subscriber. The devices, the driver, the broker and that subscriber share the cores.
func BenchmarkMostValues(b *testing.B) {
	p := newPlant(b)
	var read, published atomic.Int64
	p.use(field{50, 1000, 10 * time.Millisecond, false}, &read)
	p.serve("broker")
	p.countPublished(&published)
	p.serve("modbus")
	time.Sleep(warmUp)
	b.ReportMetric(perSecond(&published, func() { idle(b) }), "published/s")
}

// BenchmarkLargePlant measures `plantbus up`, its historian and alarms too, on devices that are
// polled every second. An iteration is a second of that. It then times 1,000 writes to one of them.
func BenchmarkLargePlant(b *testing.B) {
	for _, f := range []field{{100, 100, time.Second, false}, {1000, 100, time.Second, false}, {1000, 100, time.Second, true}} {
		b.Run(f.String(), func(b *testing.B) {
			p := newPlant(b)
			var read atomic.Int64
			p.use(f, &read)
			p.addMixer()
			binary(b)
			var start, writes timings
			var up *process
			var at banner
			start.measure(func() { up, at = p.up("--allow-writes") })
			watchPoller(b, "", up, &read, func() { idle(b) })
			c := toolServer{URL: at.MCP, token: p.token}.connect(b)
			for i := range 1000 {
				next := time.After(20 * time.Millisecond)
				writes.measure(func() {
					expectAnswer(b, c, "write_device", writeJSON(fmt.Sprint("w", i), "mixer", "speed", i, ""), `"status":"applied"`)
				})
				<-next
			}
			b.ReportMetric(start.ms(50), "ready-ms")
			b.ReportMetric(writes.ms(50), "write-ms")
			b.ReportMetric(writes.ms(99), "write-p99-ms")
		})
	}
}

// BenchmarkStopInAFlood times an agent's stop of a motor in a plant of 1,000 devices, while 16 clients of another
// agent read from the devices as fast as they can, half of them from the motor's. An iteration is a start and a stop.
func BenchmarkStopInAFlood(b *testing.B) {
	p := newPlant(b)
	p.use(field{1000, 100, time.Second, false}, new(atomic.Int64))
	p.addMixer()
	p.edit("rules: [", "rules: [{name: motor, match: stirrer/*, roles: [operator]}, ")
	p.edit("policy:\n", "assets: {motors: {stirrer: {kind: fan, command: mixer/run}}}\npolicy:\n")
	p.edit("registers: {speed:", "registers: {run: {address: 0, function_code: 1, access: read_write}, speed:")
	flooder := p.addAgent("flooder")
	_, at := p.up("--allow-writes")
	time.Sleep(3 * warmUp) // the historian has 100,000 points to take in

	flood, endFlood := context.WithCancel(b.Context())
	var flooding sync.WaitGroup
	var reads atomic.Int64
	for client := range 16 {
		c := toolServer{URL: at.MCP, token: flooder}.connect(b)
		flooding.Go(func() {
			for flood.Err() == nil && !b.Failed() {
				point := fmt.Sprintf(`"device":"plc%d","register":"reg7"`, reads.Add(1)%1000)
				if client%2 == 0 {
					point = `"device":"mixer","register":"speed"`
				}
				expectAnswer(b, c, "read_device", `{"max_age_ms":0,`+point+`}`, `"quality":"good"`)
			}
		})
	}
	c, n := toolServer{URL: at.MCP, token: p.token}.connect(b), 0
	act := func(action string) {
		n++
		expectAnswer(b, c, "trigger_motor_action", fmt.Sprintf(`{"motor_id":"stirrer","action":%q,"command_id":"m%d","dry_run":false,"operator_id":"lead","reason":"a test"}`, action, n), `"status":"applied"`)
	}
	var stops timings
	rate := perSecond(&reads, func() {
		for b.Loop() && !b.Failed() {
			act("start")
			time.Sleep(50 * time.Millisecond) // reads give way to a command, and the stop is to meet them at their full rate
			stops.measure(func() { act("stop") })
		}
	})
	endFlood()
	flooding.Wait()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rate, "reads/s")
	b.ReportMetric(stops.ms(50), "stop-ms")
	b.ReportMetric(stops.ms(99), "stop-p99-ms")
}

// BenchmarkQuestions asks a running plant of 10,000 and of 100,000 points, with 1,000 commands in its log.
func BenchmarkQuestions(b *testing.B) {
	for _, f := range []field{{100, 100, 5 * time.Second, false}, {1000, 100, 5 * time.Second, false}} {
		b.Run(f.String(), func(b *testing.B) {
			p := newPlant(b)
			p.use(f, new(atomic.Int64))
			p.addMixer()
			_, at := p.up("--allow-writes")
			c := toolServer{URL: at.MCP, token: p.token}.connect(b)
			for i := range 1000 {
				expectAnswer(b, c, "write_device", writeJSON(fmt.Sprint("w", i), "mixer", "speed", i, ""), `"status":"applied"`)
			}
			var overview, search, events timings
			for b.Loop() && !b.Failed() {
				overview.measure(func() { expectAnswer(b, c, "get_overview", `{}`, `"unobserved":[]`) })
				search.measure(func() { expectAnswer(b, c, "find_points", `{"query":"plc77 reg42"}`, `"plc77/reg42"`) })
				events.measure(func() { expectAnswer(b, c, "get_events", `{"since":"24h"}`, `"count":1000`) })
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(overview.ms(50), "overview-ms")
			b.ReportMetric(search.ms(50), "search-ms")
			b.ReportMetric(events.ms(50), "events-ms")
		})
	}
}

// addMixer gives a field something to write to.
func (p *plant) addMixer() {
	p.edit("modbus:\n  devices:\n", fmt.Sprintf(`policy:
  rate_limit: {per_second: 1000, burst: 1000}
  rules: [{name: speed, match: mixer/speed, roles: [operator]}]
modbus:
  devices:
    mixer: {host: 127.0.0.1, port: %d, registers: {speed: {address: 0, access: read_write}}}
`, p.devices.Addr().Port))
}
