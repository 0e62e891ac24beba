package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/certs"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/wait"
)

// floor is a Mosquitto of the plant's own, and a client that hears all that is said on it.
type floor struct {
	t       *testing.T
	address string
	conn    *mqttclient.Conn

	mu    sync.Mutex
	heard []mqttclient.Message
}

func startFloor(t *testing.T, settings ...string) *floor {
	f, file := &floor{t: t, address: freeAddress(t).String()}, filepath.Join(t.TempDir(), "mosquitto.conf")
	_, port, _ := net.SplitHostPort(f.address)
	own := []string{"per_listener_settings true", "user root", "set_tcp_nodelay true", "listener " + port + " 127.0.0.1", "allow_anonymous true"}
	testkit.Must(t, os.WriteFile(file, []byte(strings.Join(append(own, settings...), "\n")+"\n"), 0o644))
	broker := start(t, exec.Command(testkit.Program(t, "mosquitto"), "-c", file))
	broker.await(&broker.stderr, " running")
	var err error
	f.conn, err = mqttclient.Dial(t.Context(), mqttclient.Broker{URL: f.url()}, nil, func(m mqttclient.Message) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.heard = append(f.heard, m)
	})
	testkit.Must(t, err)
	t.Cleanup(f.conn.Close)
	_, err = f.conn.Subscribe(t.Context(), "#")
	testkit.Must(t, err)
	return f
}

func (f *floor) url() string { return "mqtt://" + f.address }

func (f *floor) say(topic, payload string, retained bool) {
	f.t.Helper()
	testkit.Must(f.t, f.conn.Publish(f.t.Context(), mqttclient.Message{Topic: topic, Payload: []byte(payload), Retained: retained}))
	testkit.Must(f.t, f.conn.Ping(f.t.Context()))
}

// on returns the payloads that have come on a topic.
func (f *floor) on(topic string) (payloads []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.heard {
		if m.Topic == topic {
			payloads = append(payloads, string(m.Payload))
		}
	}
	return payloads
}

func (f *floor) awaitLast(topic string, parts ...string) {
	f.t.Helper()
	testkit.Eventually(f.t, func() error {
		all := append([]string{"nothing"}, f.on(topic)...)
		if last := all[len(all)-1]; slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(last, part) || part == "" && last != "" }) {
			return fmt.Errorf("%s has %s, not %q", topic, last, parts)
		}
		return nil
	})
}

// dimmerYAML is the entry of the device that runDimmer plays.
const dimmerYAML = "dimmer: {broker: floor, points: {glow: {topic: stat/dimmer, command_topic: cmnd/dimmer, data_type: uint16, access: read_write}}}"

// runDimmer plays a device that keeps reporting the last number that it was sent.
func (f *floor) runDimmer() {
	var playing sync.WaitGroup
	f.t.Cleanup(playing.Wait)
	playing.Go(func() {
		for wait.Sleep(f.t.Context(), 50*time.Millisecond) {
			all := append([]string{"0"}, f.on("cmnd/dimmer")...)
			_ = f.conn.Publish(f.t.Context(), mqttclient.Message{Topic: "stat/dimmer", Payload: []byte(all[len(all)-1])}) // it fails as the test ends
		}
	})
}

const coldRoomYAML = `mqtt:
  brokers:
    floor: %s
  devices:
    cold_room:
      broker: floor
      stale_after: 1h
      availability_topic: tele/cold_room/LWT
      points:
        temperature: {topic: sensors/cold_room, path: climate.temperature, data_type: float64, unit: "°C"}
        dated: {topic: sensors/cold_room, path: climate.temperature, time_path: at}
        brief: {topic: sensors/brief, stale_after: 300ms}
        light: {topic: stat/light/POWER, command_topic: cmnd/light/POWER, data_type: bool, payloads: {true: "ON", false: "OFF"}, access: read_write, settle: 2s}
policy:
  rate_limit: {per_second: 100000, burst: 100000}
  rules:
    - {name: light, match: cold_room/light, roles: [operator], safe_value: false, interlocks: [{require: 'point("cold_room/temperature") < 8', max_age: 1m}]}
`

const millPolicy = "policy:\n  rate_limit: {per_second: 100000, burst: 100000}\n  rules:\n"

func TestAPlainMQTTDeviceIsReadAndSwitchedOnce(t *testing.T) {
	t.Parallel()
	f, p := startFloor(t), newPlant(t)
	line := newCable(t, f.address)
	f.say("sensors/cold_room", fmt.Sprintf(`{"climate":{"temperature":4.5},"at":%d}`, time.Now().Unix()-60), true)
	p.edit(millPolicy, fmt.Sprintf(coldRoomYAML, "{url: 'mqtt://"+line.Addr().String()+"'}"))
	_, at := p.up("--allow-writes")
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	reads := func(point string, want ...string) {
		t.Helper()
		a.await("read_device", `{"device":"cold_room","register":"`+point+`"}`, want...)
	}
	commands := func(want ...string) {
		t.Helper()
		testkit.Must(t, f.conn.Ping(t.Context()))
		if got := f.on("cmnd/light/POWER"); !slices.Equal(got, want) {
			t.Fatalf("the light was sent %q, not %q", got, want)
		}
	}

	// What the broker had kept counts only with a time of its own.
	reads("dated", `"value":4.5`, `"quality":"good"`)
	reads("temperature", `"stale"`, "unknown age")
	f.say("stat/light/POWER", "OFF", false)
	reads("light", `"value":false`)
	testkit.Contains(t, p.writeTo("cold_room", "light", "true").outcome(contracts.StatusRejected).Message, "unknown age")
	f.say("sensors/cold_room", `{"climate":{"temperature":4.25}}`, false)
	reads("temperature", `"value":4.25`, `"unit":"°C"`)
	reads("dated", contracts.CodeBadReading, "no time")
	f.say("sensors/brief", "7", false)
	reads("brief", `"stale"`, "nothing has confirmed it")

	switching := p.writeTo("cold_room", "light", "true")
	f.awaitLast("cmnd/light/POWER", "ON")
	f.say("stat/light/POWER", "ON", false)
	switching.outcome(contracts.StatusApplied)
	// The broker's word that it has the command is no proof.
	testkit.Contains(t, p.writeTo("cold_room", "light", "false").outcome(contracts.StatusUnknown).Message, "false was sent to cold_room/light")
	commands("ON", "OFF")

	// Another device joins, and this one keeps what it cannot be asked for again.
	p.edit("  devices:\n    cold_room:", "  devices:\n    door: {broker: floor, points: {open: {topic: sensors/cold_room, path: door, data_type: bool}}}\n    cold_room:")
	p.cli("reload").succeeds()
	a.await("read_device", `{"device":"door","register":"open"}`, "has no door")
	testkit.Contains(t, a.ask("read_device", `{"device":"cold_room","register":"temperature"}`), `"value":4.25`)

	// So do a device's other points when one is added or changed, and the light stays in doubt.
	p.edit("brief: {topic: sensors/brief, stale_after: 300ms}", "brief: {topic: sensors/other}\n        humidity: {topic: sensors/humidity}")
	f.say("sensors/humidity", "60", true)
	p.cli("reload").succeeds()
	reads("humidity", "unknown age")
	reads("temperature", `"value":4.25`)
	reads("brief", "no sample")
	testkit.Contains(t, p.writeTo("cold_room", "light", "true").outcome(contracts.StatusRejected).Message, "not known")

	f.say("tele/cold_room/LWT", "Offline", false)
	reads("temperature", contracts.CodeDeviceUnreachable, "is offline")
	f.say("sensors/cold_room", `{"climate":{"temperature":3}}`, false)
	reads("temperature", `"value":3`)

	line.plug(false)
	reads("temperature", contracts.CodeDeviceUnreachable)
	p.writeTo("cold_room", "light", "false").outcome(contracts.StatusFailed)
	line.plug(true)
	reads("temperature", "unknown age")
	commands("ON", "OFF")
	p.edit("        dated:", "        #")
	p.cli("reload").succeeds()
	line.plug(false)
	reads("temperature", contracts.CodeDeviceUnreachable)
	line.plug(true)
	reads("temperature", "unknown age")
	testkit.Contains(t, a.ask("device_status", `{"device":"cold_room"}`), `"online":false`)
}

func TestAWaitTakesAValueAsOldAsItsMaxAge(t *testing.T) {
	t.Parallel()
	f, p := startFloor(t), newPlant(t)
	f.say("sensors/cold_room", fmt.Sprintf(`{"climate":{"temperature":4.5},"at":%d}`, time.Now().Unix()-60), true)
	p.edit(millPolicy, `procedures:
  strict: {steps: [{wait: {until: 'point("cold_room/dated") < 5', timeout: 1s}}, {write: {mixer/speed: 1}}]}
  patient: {steps: [{wait: {until: 'point("cold_room/dated") < 5', timeout: 20s, max_age: 10m}}, {write: {mixer/speed: 2}}]}
`+fmt.Sprintf(coldRoomYAML, "{url: '"+f.url()+"'}")+"    - {name: waits, match: procedures/*, roles: [operator]}\n")
	p.up("--allow-writes")
	p.cli("procedure", "run", "patient", "--as", "claude", "--execute", "--reason", "a test").succeeds()
	p.cli("procedure", "run", "strict", "--as", "claude", "--execute", "--reason", "a test").fails("wait_timeout")
	p.expectWrites(2)
}

func TestTheMQTTDriverLogsInOverTLSAndKeepsOffTheBus(t *testing.T) {
	t.Parallel()
	dir, secured := state.Dir(t.TempDir()), freeAddress(t).String()
	for _, folder := range []string{filepath.Dir(dir.Registry()), filepath.Dir(dir.Certificate("broker"))} {
		testkit.Must(t, os.MkdirAll(folder, 0o700))
	}
	testkit.Must(t, certs.Ensure(dir, "floor", []string{"broker"}, []string{"127.0.0.1"}))
	pair, logins := dir.Certificate("broker"), filepath.Join(string(dir), "logins")
	start(t, exec.Command(testkit.Program(t, "mosquitto_passwd"), "-b", "-c", logins, "plantbus", "right")).succeeds()
	_, port, _ := net.SplitHostPort(secured)
	f := startFloor(t, "listener "+port+" 127.0.0.1", "certfile "+pair, "keyfile "+pair, "password_file "+logins)
	f.say("sensors/cold_room", `{"climate":{"temperature":4.5},"at":`+strconv.FormatInt(time.Now().UnixMilli(), 10)+`}`, true)

	p := newPlant(t)
	p.edit(millPolicy, fmt.Sprintf(coldRoomYAML, "{url: 'mqtts://"+secured+"', username: plantbus, password: wrong}"))
	_, at := p.up()
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	for _, step := range [][3]string{
		{"wrong", "wrong", "unknown authority"},
		{"wrong}", "wrong, ca: " + dir.Authority() + "}", "not Authorized"},
		{"wrong", "right", `"value":4.5`},
	} {
		p.edit("password: "+step[0], "password: "+step[1])
		p.cli("reload").succeeds()
		a.await("read_device", `{"device":"cold_room","register":"dated"}`, step[2])
	}
	p.edit("mqtts://"+secured, strings.Replace(p.busURL(), "mqtt:", "mqtts:", 1))
	p.cli("reload").fails("is the bus of plantbus itself")
}

func TestASparkplugEdgeNodeIsBornCommandedAndDies(t *testing.T) {
	t.Parallel()
	f, p := startFloor(t), newPlant(t)
	edge := nodeCommand(t, "edge.ts", f.url())
	orders, err := edge.StdinPipe()
	testkit.Must(t, err)
	running := start(t, edge)
	running.await(&running.stdout, "born")
	p.edit(millPolicy, "mqtt:\n  brokers: {floor: {url: '"+f.url()+"'}}\n  devices:\n    pump: {broker: floor, sparkplug: Plant/Edge1/Pump, writable: [Speed, Count]}\n"+
		millPolicy+"    - {name: pump speed, match: pump/Speed, roles: [operator], min: -100, max: 100}\n    - {name: count, match: pump/Count, roles: [operator]}\n")
	_, at := p.up("--allow-writes")
	a := asker{t, agentSession(t, at.MCP, p.token, "")}
	reads := func(want ...string) { t.Helper(); a.await("read_device", `{"device":"pump"}`, want...) }
	order := func(line string) {
		_, err := io.WriteString(orders, line+"\n")
		testkit.Must(t, err)
	}

	// Its birth was before we listened, so this takes a rebirth.
	reads(`"Speed"`, `"unit":"RPM"`, `"Inlet.Flow"`, `"value":1.23,`, `"value":-23`, `"value":4000000000`, `"Drive.Ready"`)
	order("2.5")
	reads(`"value":2.5`)
	p.writeTo("pump", "Speed", "-40").outcome(contracts.StatusApplied)
	p.writeTo("pump", "Count", "12").outcome(contracts.StatusApplied)
	p.writeTo("pump", "Speed", "400").outcome(contracts.StatusRejected)
	p.writeTo("pump", "Offset", "1").outcome(contracts.StatusRejected)
	p.cli("hold", "pump/speed", "--as", "ann", "--reason", "work").succeeds()
	p.writeTo("pump", "SPEED", "5").refusal("held")
	a.await("get_trends", `{"points":["pump/Inlet.Flow"],"since":"10m"}`, "2.5")

	order("die")
	a.await("read_device", `{"device":"pump","register":"Speed"}`, contracts.CodeDeviceUnreachable, "Plant/Edge1/Pump has died")
	order("3.5") // which a dead device cannot send, so the node is asked for its births
	reads(`"value":3.5`, `"value":-40`)
	running.kill()
	a.await("read_device", `{"device":"pump","register":"Speed"}`, contracts.CodeDeviceUnreachable, "it has died")
	if said := running.stdout.String(); strings.Count(said, "command") != 2 || !strings.Contains(said, "command 1 -40") {
		t.Errorf("the edge node says:\n%s", said)
	}
}

func TestTheMQTTDriverConforms(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	f, dir := startFloor(t), t.TempDir()
	f.runDimmer()
	yaml := "site: bench\nmqtt:\n  brokers: {floor: {url: '" + f.url() + "'}}\n  devices:\n    " + dimmerYAML + "\n"
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "plant.yaml"), []byte(yaml), 0o644))
	if unpassed := conform(t, dir, "--writes-to dimmer/glow --values 100,200", binary(t), "run", "mqtt"); unpassed != nil {
		t.Error(strings.Join(unpassed, "\n"))
	}
}
