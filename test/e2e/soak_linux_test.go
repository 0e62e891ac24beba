package e2e

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
)

var soakFor = flag.Duration("soak", 0, "how long TestSoak runs")

// deafSubscriber subscribes to everything, and never reads.
func deafSubscriber(at banner) (net.Conn, error) {
	login, err := identity.Store{Dir: state.Dir(at.State)}.Credentials(contracts.Viewer)
	if err != nil {
		return nil, err
	}
	conn, err := net.Dial("tcp", strings.TrimPrefix(at.Bus, "mqtt://"))
	if err != nil {
		return nil, err
	}
	_, connectErr := (&packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, ClientID: "deaf", Properties: &packets.Properties{},
		UsernameFlag: true, Username: login.Name, PasswordFlag: true, Password: []byte(login.Password),
	}).WriteTo(conn)
	_, err = (&packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}, Subscriptions: []packets.SubOptions{{Topic: "#"}}}).WriteTo(conn)
	return conn, errors.Join(connectErr, err, conn.(*net.TCPConn).SetReadBuffer(4096))
}

// careless opens a session, and the first ones their streams too. It reads nothing more, and closes
// nothing. Sessions with a stream never make room, so more of those would keep all later ones out.
func careless(at banner, n int) (*caller, error) {
	c, err := newCaller(at.MCP, "")
	if err == nil {
		_, _, err = c.post(`{"jsonrpc":"2.0","id":1,"method":"resources/subscribe","params":{"uri":"plantbus://demo/devices/factory_sensor"}}`)
	}
	if err == nil && n < 150 {
		err = c.send(http.MethodGet, "")
	}
	return c, err
}

// soakSections adds to the demo what it lacks. It takes the device's broker, and the export's.
const soakSections = `mqtt:
  brokers: {floor: {url: "%[1]s"}}
  devices: {` + dimmerYAML + `}
export:
  - {format: uns, url: "%[2]s", prefix: acme}
  - {format: sparkplug, url: "%[2]s", group: Acme}
  - {format: prometheus}
procedures:
  nudge: {steps: [{write: {dimmer/glow: 7}}, {wait: {until: 'point("dimmer/glow") == 7', timeout: 10s}}, {write: {chiller/setpoint: 7}}], on_failure: restore}
`

// soakCall is a tool, its arguments, and a pattern that its answer must have.
type soakCall struct{ tool, arguments, want string }

// soakRound is how many turns it takes to make every kind of call.
const soakRound = 22

// soakCalls are those of the nth turn: a read, a write, and one of the rest.
func soakCalls(n int) []soakCall {
	id, applied := fmt.Sprint("c", n), `"status":"applied"`
	rest := [soakRound][]soakCall{
		{{"run_procedure", forReal(fmt.Sprint("ask", n/soakRound), `"name":"recipe-a"`), `"status":"pending"`}},
		{{"list_silos", `{}`, "silo-7"}}, {{"get_active_alerts", `{}`, "silo-7"}}, {{"read_tag", `{"machine_id":"Machine1","tag_name":"MAIN.stRecipe"}`, "biscuits"}},
		{{"get_audit_log", `{"limit":5}`, "applied"}}, {{"list_work_orders", `{}`, "work_order_id"}},
		{{"get_history", `{"device":"factory_sensor","register":"temperature","since":"1h"}`, "rows"}},
		{{"get_overview", `{}`, "pump-1"}}, {{"find_points", `{"query":"pressure"}`, "plc/pressure"}}, {{"get_events", `{"since":"1m"}`, `"kind":"command"`}},
		{{"read_points", `{"points":["chiller/Chiller.Water.Return","dimmer/glow","station/power"]}`, `(?s)("quality":"good".*){3}`}},
		{{"get_trends", `{"points":["plc/level","chiller/supply"],"since":"1h"}`, "series"}}, {{"find_changes", `{"since":"1h","area":"booster"}`, "changes"}},
		{{"wait_for", `{"condition":"point(\"plc/level\") >= 0"}`, `"met":true`}},
		{{"write_device", writeJSON(id, "chiller", "setpoint", 5+n%7, ""), applied}}, {{"write_device", writeJSON(id, "dimmer", "glow", n%1000, ""), applied}},
		{{"trigger_motor_action", forReal(id, `"motor_id":"conveyor-1","action":"stop"`), applied}},
		{{"write_device", writeJSON(id, "plc", "beacon", 1, `,"for":"200ms"`), `"status":"(applied|sent)"`}},
		{{"write_many", forReal(id, `"writes":[{"device":"dimmer","register":"glow","value":1},{"device":"chiller","register":"setpoint","value":6}]`), `"status":"(applied|running)"`}, {"get_command", `{"command_id":"` + id + `","wait":"30s"}`, applied}},
		{{"run_procedure", forReal(id, `"name":"nudge"`), `"status":"(applied|running)"`}, {"get_command", `{"command_id":"` + id + `","wait":"30s"}`, applied}},
		{{"cancel_command", fmt.Sprintf(`{"command_id":"ask%d"}`, n/soakRound), "cancelled"}},
		{{"add_watch", `{"condition":"point(\"plc/level\") > 200","message":"It overflows.","expires":"3s"}`, "watch:"}},
	}
	calls := []soakCall{
		{"read_device", `{"device":"factory_sensor","max_age_ms":0}`, `"good"`},
		{"write_device", writeJSON(fmt.Sprint("w", n), "factory_sensor", "motor_speed", n%1000, ""), applied},
	}
	if n%600 == 0 { // which is as many as one author may add
		calls = append(calls, soakCall{"add_note", `{"text":"All is well."}`, `"kind":"note"`})
	}
	return append(calls, rest[n%soakRound]...)
}

// startSoak runs the demo with every service at work, and also returns the export's broker and a count of the notices.
func startSoak(t *testing.T) (*process, banner, *floor, *atomic.Int64) {
	f, scada, notices := startFloor(t), startFloor(t), new(atomic.Int64)
	f.runDimmer()
	phone := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { notices.Add(1) }))
	t.Cleanup(phone.Close)
	demo, at := startDemo(t, "--allow-writes", "--metrics-listen", "127.0.0.1:0", "--log-level", "error")
	file := filepath.Join(at.State, "demo.yaml")
	testkit.Must(t, os.WriteFile(file, []byte(strings.NewReplacer(
		"\nprocedures:\n", "\n"+fmt.Sprintf(soakSections, f.url(), scada.url()),
		"\nalarms:\n", "\nalarms:\n  webhook: {url: '"+phone.URL+"', approvals: true}\n",
		"max_step: 1500\n", "max_step: 1500\n      min_interval: 0s\n",
		"\npolicy:\n  rules:\n", "\npolicy:\n  rules:\n    - {match: [dimmer/glow, procedures/nudge], roles: [operator]}\n    - {match: plc/beacon, safe_value: false, max_for: 1s}\n",
	).Replace(readFile(t, file))), 0o644))
	start(t, command(t, at.State, "reload", "--state", at.State, "--config", file)).succeeds()
	scada.awaitLast("acme/demo/dimmer/glow", `"good"`)
	return demo, at, scada, notices
}

// TestSoak keeps the whole demo busy, beside clients that never read and never leave.
func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("it runs with -soak 20m")
	}
	demo, at, scada, notices := startSoak(t)
	used, series := demo.usage(), map[string][]float64{}
	agent, err := newCaller(at.MCP, at.Token)
	testkit.Must(t, err)
	defer agent.close()
	var deaf net.Conn
	var calls, abandoned, dropped int
	for began, n := time.Now(), 0; time.Since(began) < *soakFor; n++ {
		next := time.After(100 * time.Millisecond)
		for _, call := range soakCalls(n) {
			if answer, err := agent.call(call.tool, call.arguments); err != nil || bytes.Contains(answer, []byte(`"isError":true`)) || !regexp.MustCompile(call.want).Match(answer) {
				t.Fatalf("%s after %v: %.4000s, %v", call.tool, time.Since(began), answer, err)
			}
			calls++
		}
		if n%2 == 0 {
			c, err := careless(at, abandoned)
			testkit.Must(t, err)
			t.Cleanup(c.close)
			abandoned++
		}
		if n%10 == 0 {
			if deaf == nil {
				deaf, err = deafSubscriber(at)
				testkit.Must(t, err)
			}
			if _, err := (&packets.Pingreq{}).WriteTo(deaf); err != nil {
				_ = deaf.Close()
				deaf, dropped = nil, dropped+1
			}
			response, err := http.Get(at.Metrics)
			testkit.Must(t, err)
			metrics, err := io.ReadAll(response.Body)
			testkit.Must(t, errors.Join(err, response.Body.Close()))
			for name, metric := range map[string]string{"goroutines": "go_goroutines", "heap MiB": "go_memstats_next_gc_bytes"} {
				series[name] = append(series[name], used.number(regexp.MustCompile(`(?m)^` + metric + `\S* (\S+)`).FindStringSubmatch(string(metrics))[1]))
			}
			series["heap MiB"][len(series["heap MiB"])-1] /= 1 << 20
			series["private MiB"], series["files"] = append(series["private MiB"], used.mebibytes("RssAnon")), append(series["files"], float64(used.files()))
		}
		<-next
	}
	t.Logf("%d calls were answered, %d sessions abandoned, and the deaf subscriber was dropped %d times", calls, abandoned, dropped)
	exported := len(scada.on("acme/demo/factory_sensor/motor_speed"))
	if t.Logf("%d notices were sent, and %d values of one point exported", notices.Load(), exported); notices.Load() == 0 || exported < int(soakFor.Seconds())/4 {
		t.Error("the notices or the export have stalled")
	}
	// The first quarter fills the caches, and the facade's room for sessions.
	isFilled := abandoned/4 >= 512
	if !isFilled {
		t.Log("the run is too short to judge growth, which takes about 8 minutes")
	}
	for name, all := range series {
		var medians []float64
		for quarter := range slices.Chunk(all[:len(all)/4*4], len(all)/4) {
			medians = append(medians, slices.Sorted(slices.Values(quarter))[len(quarter)/2])
		}
		if t.Logf("%s by quarter: %.0f", name, medians); isFilled && medians[3] > 1.1*medians[1] {
			t.Errorf("the %s have grown by more than a tenth since the second quarter", name)
		}
	}
}
