package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

const (
	pollingDevices   = 10
	pollingRegisters = 1000
	pollingWarmUp    = 3 * time.Second
)

// BenchmarkModbusPolling has the driver's process poll 10 devices of 1,000
// changing holding registers every 100 ms. An iteration is one second.
//
// If PLANTBUS_BENCH_PEER is a command, it then does the same job, and is
// measured in the same way. Its one process is to poll unit 1 of each
// host:port in MODBUS_DEVICES, and to publish to the host:port in MQTT_BROKER.
// Both then publish to Mosquitto, since our broker admits only its own clients.
func BenchmarkModbusPolling(b *testing.B) {
	p, peer := newPlant(b), os.Getenv("PLANTBUS_BENCH_PEER")
	var read, published atomic.Int64
	addresses := p.useChangingDevices(&read)
	var broker string
	if peer != "" {
		broker = p.anyoneMayConnect()
	} else {
		p.serve("broker")
	}
	p.connect("cli", func(conn *bus.Conn) {
		conn.Subscribe(func(m bus.Message) {
			values, _, _ := bytes.Cut(m.Payload, []byte(`"faults"`))
			published.Add(int64(bytes.Count(values, []byte(`"reg`))))
		}, contracts.ChannelReadings, "+", "+", "+")
	})

	driver := p.serve("modbus")
	seconds := 0
	ours := watchPoller(b, driver, &read, func() {
		began, before := time.Now(), published.Load()
		for ; b.Loop(); seconds++ {
			time.Sleep(time.Second)
		}
		b.ReportMetric(float64(published.Load()-before)/time.Since(began).Seconds(), "published/s")
	})
	driver.stop()
	b.ReportMetric(0, "ns/op")
	ours.report(b, "")
	if peer == "" {
		return
	}
	cmd := exec.Command("sh", "-c", "exec "+peer)
	cmd.Env = environment("MODBUS_DEVICES="+strings.Join(addresses, " "), "MQTT_BROKER="+broker)
	theirs := watchPoller(b, start(b, cmd), &read, func() { time.Sleep(time.Duration(seconds) * time.Second) })
	theirs.report(b, "peer-")
	// For each register read, so that skipping polls does not look cheap.
	b.ReportMetric(ours.cpuPercent/ours.readRate/(theirs.cpuPercent/theirs.readRate), "cpu/peer")
}

// useChangingDevices configures the benchmark's devices, which add the registers that they are asked for to read.
func (p *plant) useChangingDevices(read *atomic.Int64) (addresses []string) {
	var yaml strings.Builder
	yaml.WriteString("site: mill\nmodbus:\n  devices:\n")
	for device := range pollingDevices {
		server, err := modbussim.Listen(modbussim.Options{})
		testkit.Must(p.t, err)
		p.t.Cleanup(func() { _ = server.Close() })
		unit := server.Unit(1)
		unit.SetFaults(modbussim.Faults{Only: func(r modbussim.Request) bool { read.Add(int64(r.Count)); return false }})
		fmt.Fprintf(&yaml, "    plc%d:\n      host: 127.0.0.1\n      port: %d\n      poll: 100ms\n      registers:\n", device, server.Addr().Port)
		for address := range pollingRegisters {
			unit.Drive(modbussim.HoldingRegisters, address, func(now time.Time) uint16 { return uint16(now.UnixMilli()) + uint16(61*address) })
			fmt.Fprintf(&yaml, "        reg%d: {address: %[1]d}\n", address)
		}
		addresses = append(addresses, server.Addr().String())
	}
	p.configure(yaml.String())
	return addresses
}

// pollingCost is what a process used. Its CPU is a share of one core, its
// private memory leaves out the program's own file, and its peak includes starting.
type pollingCost struct{ cpuPercent, readRate, residentMiB, privateMiB, peakMiB float64 }

func watchPoller(b *testing.B, poller *process, read *atomic.Int64, wait func()) (cost pollingCost) {
	idle := read.Load()
	testkit.Until(b, fmt.Sprint(poller, " polls"), func() bool { return read.Load() > idle })
	time.Sleep(pollingWarmUp)
	began, before, used := time.Now(), read.Load(), poller.usage()
	cpu := used.cpuPercent(wait)
	return pollingCost{cpu, float64(read.Load()-before) / time.Since(began).Seconds(), used.mebibytes("VmRSS"), used.mebibytes("RssAnon"), used.mebibytes("VmHWM")}
}

func (c pollingCost) report(b *testing.B, prefix string) {
	b.ReportMetric(c.cpuPercent, prefix+"cpu-%")
	b.ReportMetric(c.readRate, prefix+"read/s")
	b.ReportMetric(c.residentMiB, prefix+"MiB")
	b.ReportMetric(c.privateMiB, prefix+"private-MiB")
	b.ReportMetric(c.peakMiB, prefix+"peak-MiB")
}
