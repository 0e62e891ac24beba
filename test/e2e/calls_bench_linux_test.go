package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

var peersFile = flag.String("peers", "", "a JSON file of the programs to measure beside plantbus; see docs/performance.md")

type peers struct {
	Servers []toolServer `json:"servers"`
	// Poller and Subscriber are commands.
	Poller     string `json:"poller"`
	Subscriber string `json:"subscriber"`
}

// toolServer is an MCP server, and the call with which it reads one register.
type toolServer struct {
	Name string `json:"name"`
	// Command starts it, unless it runs at URL already.
	Command   string          `json:"command"`
	URL       string          `json:"url"`
	Tool      string          `json:"tool"`
	Arguments json.RawMessage `json:"arguments"`
	// Expect is in each good answer. It defaults to the register's value.
	Expect string `json:"expect"`
	token  string
}

func readPeers(b *testing.B) peers {
	if *peersFile == "" {
		return peers{}
	}
	return decode[peers](b, readFile(b, *peersFile))
}

func startPeer(b *testing.B, command string, variables ...string) *process {
	cmd := exec.Command("sh", "-c", "exec "+command)
	log, err := os.Create(filepath.Join(b.TempDir(), "log"))
	testkit.Must(b, err)
	b.Cleanup(func() { _ = log.Close() })
	cmd.Env, cmd.Stdout = environment(variables...), log
	return start(b, cmd)
}

// startServers returns `plantbus up` and then each peer. All read the same device.
func startServers(b *testing.B) []toolServer {
	const value = 31415
	p := newPlant(b)
	p.mixer.Set(modbussim.HoldingRegisters, 0, value)
	_, at := p.up("--allow-writes")
	servers := append([]toolServer{{
		Name: "read", URL: at.MCP, token: p.token, Tool: "read_device", Arguments: []byte(`{"device":"mixer","register":"speed","max_age_ms":0}`),
	}}, readPeers(b).Servers...)
	for i := range servers {
		s := &servers[i]
		if s.Expect = cmp.Or(s.Expect, fmt.Sprint(value)); s.URL == "" {
			address := freeAddress(b).String()
			s.URL = "http://" + address + "/mcp"
			startPeer(b, s.Command, "MCP_LISTEN="+address, "MODBUS_DEVICE="+p.devices.Addr().String())
		}
	}
	return servers
}

func (s toolServer) connect(b *testing.B) (c *caller) {
	testkit.Eventually(b, func() (err error) {
		c, err = newCaller(s.URL, s.token)
		return err
	})
	b.Cleanup(c.close)
	return c
}

func expectAnswer(b *testing.B, c *caller, tool, arguments, want string) {
	if answer, err := c.call(tool, arguments); err != nil || !bytes.Contains(answer, []byte(want)) {
		b.Errorf("%s at %s gave %.500s, %v", tool, c.url, answer, err)
	}
}

// BenchmarkOneClient times a read from the device, a write, and each peer's read.
// An iteration is 100 of each in turn, so that whatever else the machine does hits all alike.
func BenchmarkOneClient(b *testing.B) {
	servers, calls, times := startServers(b), map[string]func(){}, map[string]*timings{}
	callers := map[string]*caller{}
	for _, s := range servers {
		c := s.connect(b)
		callers[s.Name] = c
		calls[s.Name] = func() { expectAnswer(b, c, s.Tool, string(s.Arguments), s.Expect) }
	}
	writer, n := servers[0].connect(b), 0
	callers["write"] = writer
	calls["write"] = func() {
		n++
		expectAnswer(b, writer, "write_device", writeJSON(fmt.Sprint("w", n), "mixer", "trim", n%3000, ""), `"status":"applied"`)
	}
	for name, call := range calls {
		times[name] = &timings{}
		testkit.Must(b, callers[name].dial())
		call()
	}
	for b.Loop() && !b.Failed() {
		for name, call := range calls {
			testkit.Must(b, callers[name].dial())
			for i := 0; i < 100 && !b.Failed(); i++ {
				times[name].measure(call)
			}
		}
	}
	if b.ReportMetric(0, "ns/op"); b.Failed() {
		return
	}
	for name, all := range times {
		b.ReportMetric(all.ms(50), name+"-ms")
		b.ReportMetric(all.ms(99), name+"-p99-ms")
	}
	for _, peer := range servers[1:] {
		b.ReportMetric(times[peer.Name].ms(50)/times["read"].ms(50), peer.Name+"/read")
		b.ReportMetric(times[peer.Name].ms(50)/times["write"].ms(50), peer.Name+"/write")
	}
}

// BenchmarkWriteMany times ten neighbouring registers by write_many, and one of them by write_device, in turn.
func BenchmarkWriteMany(b *testing.B) {
	p := newPlantWithNeighbours(b)
	_, at := p.up("--allow-writes")
	c, n := toolServer{URL: at.MCP, token: p.token}.connect(b), 0
	var one, ten timings
	for b.Loop() && !b.Failed() {
		n++
		one.measure(func() {
			expectAnswer(b, c, "write_device", writeJSON(fmt.Sprint("w", n), "mixer", "r0", n%3000, ""), `"status":"applied"`)
		})
		call := writeManyJSON(fmt.Sprint("m", n), n%3000+1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9)
		ten.measure(func() { expectAnswer(b, c, "write_many", call, `"status":"applied","time"`) })
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(one.ms(50), "one-ms")
	b.ReportMetric(ten.ms(50), "ten-ms")
	b.ReportMetric(ten.ms(50)/one.ms(50), "ten/one")
}

// BenchmarkSixteenClients counts reads. An iteration is half a second of each server in turn.
func BenchmarkSixteenClients(b *testing.B) {
	servers := startServers(b)
	callers, reads, took := make([][]*caller, len(servers)), make([]atomic.Int64, len(servers)), make([]time.Duration, len(servers))
	for i, s := range servers {
		for range 16 {
			callers[i] = append(callers[i], s.connect(b))
		}
	}
	for b.Loop() && !b.Failed() {
		for i, s := range servers {
			for _, c := range callers[i] {
				testkit.Must(b, c.dial())
			}
			began := time.Now()
			var calling sync.WaitGroup
			for _, c := range callers[i] {
				calling.Go(func() {
					for ; time.Since(began) < time.Second/2 && !b.Failed(); reads[i].Add(1) {
						expectAnswer(b, c, s.Tool, string(s.Arguments), s.Expect)
					}
				})
			}
			calling.Wait()
			took[i] += time.Since(began)
		}
	}
	rate := func(i int) float64 { return float64(reads[i].Load()) / took[i].Seconds() }
	b.ReportMetric(0, "ns/op")
	for i, s := range servers {
		if b.ReportMetric(rate(i), s.Name+"/s"); i > 0 {
			b.ReportMetric(rate(0)/rate(i), "read/"+s.Name)
		}
	}
}

// BenchmarkDemo times the demo until it is ready, and then watches it idle. An iteration is a second of that.
func BenchmarkDemo(b *testing.B) {
	binary(b)
	var starts timings
	var demo *process
	for range 5 {
		if demo != nil {
			demo.stop()
		}
		starts.measure(func() {
			var at banner
			demo, at = startDemo(b)
			awaitReadyz(b, at.MCP, http.StatusOK)
		})
	}
	time.Sleep(warmUp)
	used := demo.usage()
	cpu := used.cpuPercent(func() { idle(b) })
	b.ReportMetric(starts.ms(50), "ready-ms")
	b.ReportMetric(cpu, "cpu-%")
	b.ReportMetric(used.mebibytes("VmRSS"), "MiB")
	b.ReportMetric(used.mebibytes("RssAnon"), "private-MiB")
}

// BenchmarkLimitedRead compares a read by an agent that expires and is limited to an area and to toolsets with one that has no limit.
func BenchmarkLimitedRead(b *testing.B) {
	p := newPlant(b)
	p.edit("policy:\n", "assets: {areas: {yard: {members: [mixer]}}}\naccess: {roles: {contractor: {sees: [yard]}}}\npolicy:\n")
	token := p.addAgent("limited", "--role", "contractor", "--expires", "1h", "--toolsets", "core")
	_, at := p.up()
	callers, took := []*caller{toolServer{URL: at.MCP, token: p.token}.connect(b), toolServer{URL: at.MCP, token: token}.connect(b)}, make([]timings, 2)
	for b.Loop() && !b.Failed() {
		for i, c := range callers {
			took[i].measure(func() {
				expectAnswer(b, c, "read_device", `{"device":"mixer","register":"speed","max_age_ms":0}`, `"quality":"good"`)
			})
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(took[0].ms(50), "free-ms")
	b.ReportMetric(took[1].ms(50)/took[0].ms(50), "limited/free")
}
