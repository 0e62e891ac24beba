package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/assets"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
	"github.com/plantbus/plantbus/services/mqtt"
	"github.com/plantbus/plantbus/services/scheduler"
)

// millYAML takes the simulator's port. The gauge is another unit, so that it can fail alone.
const millYAML = `site: mill
modbus:
  devices:
    mixer:
      host: 127.0.0.1
      port: %[1]d
      poll: 200ms
      timeout: 1s
      registers:
        speed: {address: 0, function_code: 3, unit: RPM, access: read_write}
        trim: {address: 1, function_code: 3, data_type: int16, scale: 0.1, access: read_write}
        unruled: {address: 2, function_code: 3, access: read_write}
        horn: {address: 0, function_code: 1, data_type: bool, access: read_write}
        pump: {address: 1, function_code: 1, data_type: bool, access: read_write}
        heater: {address: 2, function_code: 1, data_type: bool, access: read_write}
    gauge:
      host: 127.0.0.1
      port: %[1]d
      slave_id: 2
      poll: 200ms
      timeout: 1s
      registers:
        level: {address: 0, function_code: 4, data_type: float32, unit: cm}
policy:
  rate_limit: {per_second: 100000, burst: 100000}
  rules:
    - {name: speed, match: mixer/speed, roles: [operator], min: 0, max: 3000}
    - {name: trim, match: mixer/trim, roles: [operator]}
    - {name: horn, match: mixer/horn, roles: [operator], safe_value: false, max_for: 1h}
    - {name: pump, match: mixer/pump, roles: [operator], safe_value: false, approval: person}
    - name: heater
      match: mixer/heater
      roles: [operator]
      interlocks:
        - {require: 'point("gauge/level") > 10', message: Fill the tank first.}
`

// alwaysRunning are the services that /readyz waits for in every plant, beside the policy.
var alwaysRunning = []string{"assets", "procedures", "alarms", "historian"}

// kinds are the sections that the tests' own clients must get past.
var kinds = []config.Kind{
	config.Driver("modbus"), config.Driver("ads"), config.Driver("opcua"), config.Driver("esp32"), mqtt.Kind, {Name: "export"}, assets.Kind, scheduler.Kind,
	{Name: "procedures", Always: true}, {Name: "alarms", Always: true}, {Name: "historian", Always: true}, {Name: "uplink"}, {Name: "fleet"},
}

// The upper words of float32 values, whose lower words are zero.
const (
	float50  = 0x4248
	floatNaN = 0x7fc0
)

// plant is a folder with a plant.yaml and its state, and the devices that it
// names. It has the operator claude, the approver ann, and the agent guest, who has no role.
type plant struct {
	t            testing.TB
	dir          string
	store        identity.Store
	devices      *modbussim.Server
	mixer, gauge *modbussim.Unit
	// token is claude's.
	token string
	// services holds the latest process of each service that serve has started.
	services  map[string]*process
	mosquitto *mosquitto
	observer  *bus.Conn
}

func newPlant(t testing.TB) *plant {
	t.Helper()
	return newNamedPlant(t, "mill")
}

func newNamedPlant(t testing.TB, site string) *plant {
	t.Helper()
	devices, err := modbussim.Listen(modbussim.Options{})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = devices.Close() })
	dir := t.TempDir()
	p := &plant{
		t: t, dir: dir, store: identity.Store{Dir: state.Dir(filepath.Join(dir, ".plantbus")), Site: site},
		devices: devices, mixer: devices.Unit(1), gauge: devices.Unit(2), services: map[string]*process{},
	}
	p.mixer.Set(modbussim.HoldingRegisters, 0, 0, 0, 0)
	p.mixer.Set(modbussim.Coils, 0, 0, 0, 0)
	p.gauge.Set(modbussim.InputRegisters, 0, float50, 0)
	p.configure(strings.Replace(fmt.Sprintf(millYAML, devices.Addr().Port), "mill", site, 1))

	_, err = p.store.Ensure(append([]string{"modbus"}, alwaysRunning...)...)
	testkit.Must(t, err)
	p.token, err = p.store.Add("claude", contracts.KindAgent, []string{"operator"})
	testkit.Must(t, err)
	_, err = p.store.Add("guest", contracts.KindAgent, nil)
	testkit.Must(t, err)
	_, err = p.store.Add("ann", contracts.KindPerson, []string{"approver"})
	testkit.Must(t, err)
	if *onMosquitto {
		p.mosquitto = &mosquitto{port: freeAddress(t).Port}
	}
	return p
}

// startPlant runs the broker, the policy and the driver as three processes, with writes allowed.
func startPlant(t testing.TB) *plant {
	t.Helper()
	p := newPlant(t)
	p.serve("broker")
	p.serve("policy", "--allow-writes")
	p.serve("modbus", "--allow-writes")
	return p
}

func (p *plant) configFile() string { return filepath.Join(p.dir, "plant.yaml") }

func (p *plant) configure(yaml string) {
	testkit.Must(p.t, os.WriteFile(p.configFile(), []byte(yaml), 0o644))
}

// edit replaces a piece of plant.yaml.
func (p *plant) edit(old, replacement string) {
	p.t.Helper()
	yaml, err := os.ReadFile(p.configFile())
	testkit.Must(p.t, err)
	testkit.Contains(p.t, string(yaml), old)
	p.configure(strings.Replace(string(yaml), old, replacement, 1))
}

// cli starts plantbus in the plant's folder.
func (p *plant) cli(args ...string) *process {
	p.t.Helper()
	cmd := command(p.t, p.dir, args...)
	if p.mosquitto != nil {
		cmd.Env = append(cmd.Env, "PLANTBUS_BUS="+p.mosquitto.url())
	}
	return start(p.t, cmd)
}

// up runs the whole plant as one process, and waits until it serves.
func (p *plant) up(flags ...string) (*process, banner) {
	p.t.Helper()
	if p.mosquitto != nil {
		p.principals("init")
		p.startMosquitto()
	}
	up := p.cli(slices.Concat([]string{"up"}, onFreePorts, flags)...)
	return up, up.banner()
}

// launch starts one service as a process.
func (p *plant) launch(service string, flags ...string) *process {
	p.t.Helper()
	p.services[service] = p.cli(slices.Concat([]string{"run", service}, onFreePorts, flags)...)
	return p.services[service]
}

// serve is launch, and waits until the service is on the bus.
func (p *plant) serve(service string, flags ...string) *process {
	p.t.Helper()
	if service == "broker" && p.mosquitto != nil {
		p.cli("init").succeeds()
		p.services[service] = p.startMosquitto()
		return p.services[service]
	}
	process := p.launch(service, flags...)
	if service == "broker" {
		process.banner()
	} else {
		p.awaitPresence(service, true)
	}
	return process
}

// crash kills a service, and waits until the bus knows.
func (p *plant) crash(service string) {
	p.t.Helper()
	p.services[service].kill()
	if service != "broker" {
		p.awaitPresence(service, false)
	} else if p.observer != nil {
		p.observer.Close()
		p.observer = nil
	}
}

func (p *plant) awaitPresence(service string, online bool) {
	p.t.Helper()
	if p.observer == nil {
		p.observer = p.connect(contracts.Viewer).Conn
	}
	testkit.Until(p.t, fmt.Sprintf("the presence of %s is %v", service, online), func() bool {
		return p.observer.Presence(service).Online == online
	})
}

func (p *plant) busURL() string {
	p.t.Helper()
	if p.mosquitto != nil {
		return p.mosquitto.url()
	}
	url, err := os.ReadFile(p.store.Dir.BusURL())
	testkit.Must(p.t, err)
	return strings.TrimSpace(string(url))
}

func (p *plant) credentials(name string) contracts.Credentials {
	p.t.Helper()
	credentials, err := p.store.Credentials(name)
	testkit.Must(p.t, err)
	return credentials
}

// connect joins the bus from the test itself. Each setUp may subscribe first.
func (p *plant) connect(name string, setUp ...func(*bus.Conn)) client.Client {
	p.t.Helper()
	plant, err := config.Load(p.configFile(), kinds...)
	testkit.Must(p.t, err)
	conn, err := bus.New(bus.Config{URL: p.busURL(), Credentials: p.credentials(name), RegistryFile: p.store.Dir.Registry(), Logger: testkit.Logger(p.t)})
	testkit.Must(p.t, err)
	for _, f := range setUp {
		f(conn)
	}
	conn.Start()
	p.t.Cleanup(conn.Close)
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	testkit.Must(p.t, conn.Ready(ctx))
	return client.Client{Conn: conn, Plant: plant}
}

// write starts `plantbus write` on a point of the mixer, as claude and for real.
func (p *plant) write(point, value string, flags ...string) *process {
	p.t.Helper()
	return p.cli(append([]string{"write", "mixer", point, value, "--as", "claude", "--execute", "--reason", "a test", "--json"}, flags...)...)
}

// outcome expects a command to print that status, and the exit code that goes with it.
func (p *process) outcome(want contracts.Status) contracts.Outcome {
	p.t.Helper()
	code := p.wait()
	outcome := decode[contracts.Outcome](p.t, p.stdout.String())
	if outcome.Status != want || (code != 0) != (outcome.Error != "") {
		p.t.Fatalf("%s exited with %d, and the status should be %s:\n%s", p, code, want, &p.stdout)
	}
	return outcome
}

// expectWrites compares the values of all the writes that have reached the devices.
func (p *plant) expectWrites(want ...uint16) {
	p.t.Helper()
	if got := p.written(); !slices.Equal(got, want) {
		p.t.Fatalf("the device was sent %v, and should have been sent %v", got, want)
	}
}

func (p *plant) written() (values []uint16) {
	for _, write := range p.devices.Writes() {
		values = append(values, write.Values...)
	}
	return values
}

func (p *plant) awaitWrites(n int) {
	p.t.Helper()
	testkit.Until(p.t, fmt.Sprint(n, " writes have reached the device"), func() bool { return len(p.devices.Writes()) >= n })
}

// record is a line of `plantbus audit export`.
type record struct {
	Actor   string `json:"actor"`
	Action  string `json:"action"`
	Target  string `json:"target"`
	Outcome string `json:"outcome"`
}

// audit lists the outcomes that the journal holds for a target.
func (p *plant) audit(target string) (outcomes []string) {
	p.t.Helper()
	for line := range strings.Lines(p.cli("audit", "export").succeeds()) {
		if r := decode[record](p.t, line); r.Target == target {
			outcomes = append(outcomes, r.Outcome)
		}
	}
	return outcomes
}

func (p *plant) awaitAlarm(id string) {
	p.t.Helper()
	testkit.Until(p.t, "the alarm "+id+" is listed", func() bool {
		list := p.cli("alarms")
		return list.wait() == 0 && strings.Contains(list.stdout.String(), id)
	})
}
