package sdk_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/internal/testkit/memdriver"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// wired is a Reloader whose points are wired to addresses in one memory. It has a tool for each device.
type wired struct {
	memory    *memdriver.Driver
	devices   []contracts.Device
	addresses map[string]string
}

func (w *wired) Reload(next *config.Plant) (sdk.Driver, func(), error) {
	successor := &wired{memory: w.memory, addresses: map[string]string{}}
	for _, d := range next.Devices {
		keys := struct {
			Poll   time.Duration `yaml:"poll"`
			Points config.Node   `yaml:"points"`
		}{Poll: time.Second}
		if err := config.Decode(d.Node, &keys); err != nil {
			return nil, nil, err
		}
		device := contracts.Device{Name: d.Name, Poll: contracts.Millis(keys.Poll)}
		entries, _ := keys.Points.Entries()
		for _, entry := range entries {
			var point struct {
				At       string `yaml:"at"`
				Feedback string `yaml:"feedback"`
			}
			if err := config.Decode(entry, &point); err != nil {
				return nil, nil, err
			}
			successor.addresses[d.Name+"/"+entry.Key()] = point.At
			device.Points = append(device.Points, contracts.Point{Name: entry.Key(), DataType: contracts.TypeInt32, Writable: true, Feedback: point.Feedback})
		}
		successor.devices = append(successor.devices, device)
	}
	return successor, nil, nil
}

func (w *wired) Describe(context.Context) ([]contracts.Device, error) { return w.devices, nil }

func (w *wired) Operations() (ops []sdk.Operation) {
	for _, d := range w.devices {
		ops = append(ops, sdk.Query(tool.Spec("ask_"+d.Name, "Asks."), func(context.Context, string, struct{}) (struct{}, error) { return struct{}{}, nil }))
	}
	return ops
}

func (w *wired) address(device, point string) string {
	at, described := w.addresses[device+"/"+point]
	if !described {
		panic("the driver was asked for " + device + "/" + point + ", which it has not described")
	}
	return at
}

func (w *wired) Read(ctx context.Context, device string, points []string) ([]sdk.Sample, error) {
	var addresses []string
	for _, point := range points {
		addresses = append(addresses, w.address(device, point))
	}
	return w.memory.Read(ctx, device, addresses)
}

func (w *wired) Write(ctx context.Context, device, point string, value contracts.Value) error {
	return w.memory.Write(ctx, device, w.address(device, point), value)
}

// reloadRig announces configurations as the policy does.
type reloadRig struct {
	*timedRig
	file string
	// published has each catalog and each reading of tank.
	published []string
}

const (
	fanAtA = "tank: {points: {fan: {at: a}, pump: {at: p}}}"
	fanAtB = "tank: {points: {fan: {at: b}, pump: {at: p}}}"
)

func inReloadRig(t *testing.T, devices string, test func(*testing.T, *reloadRig)) {
	inTimedRig(t, func(t *testing.T, base *timedRig) {
		r := &reloadRig{timedRig: base, file: filepath.Join(t.TempDir(), "plant.yaml")}
		r.stop()
		for _, address := range []string{"tank/a", "tank/b", "tank/p", "silo/a"} {
			r.driver.Set(address, contracts.Int(0))
		}
		r.startOn(devices)
		r.Add("watcher", contracts.KindAgent)
		r.Client("watcher", func(conn *bus.Conn) {
			conn.Subscribe(func(m bus.Message) { r.note(m, "catalog") }, contracts.ChannelCatalog, "plc", "tank")
			conn.Subscribe(func(m bus.Message) {
				var readings contracts.Readings
				_ = json.Unmarshal(m.Payload, &readings)
				r.note(m, "fan="+readings.Values["fan"].String())
			}, contracts.ChannelReadings, "plc", "tank", "+")
		})
		test(t, r)
	})
}

func (r *reloadRig) note(m bus.Message, what string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(m.Payload) == 0 {
		what = "cleared"
	}
	r.published = append(r.published, what)
}

func (r *reloadRig) configure(devices string) *config.Plant {
	r.t.Helper()
	text := "site: s\nplc: {devices: {" + devices + "}}"
	testkit.Must(r.t, os.WriteFile(r.file, []byte(text), 0o600))
	plant, err := config.Load(r.file, config.Driver("plc"))
	testkit.Must(r.t, err)
	return plant
}

func (r *reloadRig) startOn(devices string) {
	options := r.Env("plc", true)
	options.Plant = r.configure(devices)
	driver, _, err := (&wired{memory: r.driver}).Reload(options.Plant)
	testkit.Must(r.t, err)
	r.stop = r.Go(func(ctx context.Context) error { return sdk.Serve(ctx, options, driver) })
}

func (r *reloadRig) announce(devices string) contracts.Configuration {
	r.t.Helper()
	c := contracts.Configuration{Site: "s", Digest: r.configure(devices).Digest(), Reload: rand.Text()}
	signed, err := r.policy.Conn.Sign(c)
	testkit.Must(r.t, err)
	testkit.Must(r.t, r.policy.Conn.Publish(signed.Bytes(), contracts.ChannelEvent, contracts.Policy, contracts.EventConfiguration))
	synctest.Wait()
	return c
}

// reload waits by the clock: in a bubble, time stands still while a question waits for the service's mutex.
func (r *reloadRig) reload(devices string, takes time.Duration) {
	r.t.Helper()
	c := r.announce(devices)
	time.Sleep(takes)
	synctest.Wait()
	ready, err := bus.AskSigned[contracts.Readiness](r.t.Context(), r.policy.Conn, "plc", contracts.OpReload, c)
	if err != nil || !ready.InForce {
		r.t.Fatalf("the configuration is not in force: %v", err)
	}
}

func (r *reloadRig) expectSent(want string) {
	r.t.Helper()
	synctest.Wait()
	var got []string
	for _, w := range r.driver.Writes() {
		got = append(got, strings.TrimPrefix(w.Target, "tank/")+"="+w.Value.String())
	}
	if strings.Join(got, " ") != want {
		r.t.Fatalf("the device got %q, want %q", got, want)
	}
}

func (r *reloadRig) expectCauses(want string) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	var got []string
	for _, report := range r.returns {
		got = append(got, fmt.Sprint(report.Point, " ", report.Cause, " ", report.Status))
	}
	if strings.Join(got, ", ") != want {
		r.t.Fatalf("the returns were %q, want %q", got, want)
	}
}

// blockage is the detail of the only alarm, which must be return_blocked.
func (r *reloadRig) blockage() string {
	r.t.Helper()
	r.expectAlarms("return_blocked")
	alarms, err := bus.Ask[[]contracts.Alarm](r.t.Context(), r.viewer.Conn, "plc", contracts.OpAlarms, nil)
	testkit.Must(r.t, err)
	return alarms[0].Detail
}

func TestAReloadReturnsOnlyTheTimedWritesOfPointsThatChange(t *testing.T) {
	for name, next := range map[string]string{"moved": fanAtB, "removed": "tank: {poll: 3s, points: {pump: {at: p}}}"} {
		t.Run(name, func(t *testing.T) {
			inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
				r.write("fan 1 1h", applied)
				r.write("pump 1 1m", applied)
				r.reload(next, 100*ms)
				r.expectSent("a=1 p=1 a=0")
				time.Sleep(time.Minute - 101*ms)
				r.expectCauses("fan reload applied")
				time.Sleep(2 * time.Hour)
				r.expectSent("a=1 p=1 a=0 p=0")
				r.expectCauses("fan reload applied, pump timer applied")
				r.expectAlarms()
			})
		})
	}
}

func TestATimedWriteRunsOnWhenOnlyItsFeedbackMoves(t *testing.T) {
	const devices = "tank: {points: {fan: {at: a, feedback: runs}, runs: {at: %s}}}"
	inReloadRig(t, fmt.Sprintf(devices, "p"), func(t *testing.T, r *reloadRig) {
		r.driver.Set("tank/p", contracts.Int(1))
		r.write("fan 1 1m", applied)
		r.reload(fmt.Sprintf(devices, "b"), 0)
		r.expectSent("a=1")
		time.Sleep(time.Hour)
		r.expectCauses("fan timer applied")
	})
}

func TestG11ATicketIsGoodOnlyUnderItsOwnDefinition(t *testing.T) {
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.motor.SafeValue = contracts.Int(0)
		r.beforePermit = func() { r.reload(fanAtB, 0) }
		r.write("fan 1", contracts.StatusFailed, "a reload has changed")
		r.beforePermit = func() { r.reload(fanAtA, 0) }
		r.write("pump 1", applied)
		r.expectSent("p=1")
	})
}

func TestG12AStopUnderANewNameDoesNotWaitForAStartsFeedback(t *testing.T) {
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.motor = contracts.Prepare{SafeValue: contracts.Int(0), Feedback: "pump", Settle: contracts.Millis(time.Minute)}
		start := r.submit("fan 1")
		time.Sleep(100 * ms)
		r.announce(strings.Replace(fanAtA, "fan", "blower", 1))
		asked := time.Now()
		r.write("blower 0", applied)
		if took, started := time.Since(asked), <-start; took > time.Second || started.Status != contracts.StatusUnknown {
			t.Errorf("the stop took %v, and the start is %s", took, started.Status)
		}
		r.expectSent("a=1 a=0")
	})
}

func TestG12AStopUnderANewNameDoesNotWaitForAStopUnderTheOldOne(t *testing.T) {
	renameAndStop := func(t *testing.T, r *reloadRig) {
		r.beforePermit = nil
		r.announce(strings.Replace(fanAtA, "fan", "blower", 1))
		asked := time.Now()
		r.write("blower 0", applied)
		if took := time.Since(asked); took > time.Second/2 {
			t.Errorf("the stop took %v", took)
		}
	}
	// The driver is not told of a stop that the policy refuses.
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.motor.SafeValue = contracts.Int(0)
		r.beforePermit = func() { renameAndStop(t, r) }
		r.write("fan 0", contracts.StatusFailed, "a reload has changed")
		r.expectSent("a=0")
	})
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.write("pump 1", applied)
		r.motor = contracts.Prepare{SafeValue: contracts.Int(0), Feedback: "pump", Settle: contracts.Millis(time.Minute)}
		runningDown := r.submit("fan 0")
		time.Sleep(100 * ms)
		r.motor.Feedback = ""
		renameAndStop(t, r)
		<-runningDown
		r.expectSent("p=1 a=0 a=0")
	})
}

func TestG12AStopGetsThroughAReload(t *testing.T) {
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.motor.SafeValue = contracts.Int(0)
		r.write("fan 1", applied)
		r.beforePermit = func() { r.announce(fanAtB); time.Sleep(time.Second) }
		r.write("fan 0", applied)
		r.beforePermit = nil
		time.Sleep(100 * ms)
		r.write("fan 0", applied)
		r.expectSent("a=1 a=0 b=0")
	})
}

func TestAReturnThatAReloadCannotMakeIsAnAlarm(t *testing.T) {
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.write("fan 1 1h", applied)
		r.answerIn(0, func(w memdriver.Write, land func()) error {
			if w.Target == "tank/a" {
				return sdk.NotWritten(os.ErrDeadlineExceeded)
			}
			return lands(w, land)
		})
		r.announce(fanAtB)
		r.write("pump 0", applied)
		r.write("fan 1", contracts.StatusFailed, "a reload has changed")
		time.Sleep(15 * time.Second)
		r.answerIn(0, lands)
		r.write("fan 0", applied) // another output, which settles nothing
		time.Sleep(10 * time.Minute)
		testkit.Contains(t, r.blockage(), "Put its old definition back")
		r.expectSent("a=1 p=0 b=0")
		r.expectCauses("")

		r.reload(fanAtA, 3*time.Second)
		r.expectSent("a=1 p=0 b=0 a=0")
		r.expectCauses("fan reload applied")
		time.Sleep(2 * time.Minute)
		r.expectAlarms()
	})
}

func TestG13ARestartNeverReturnsAPointUnderAnotherDefinition(t *testing.T) {
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.write("fan 1 1h", applied)
		r.kill()
		for range 2 {
			r.startOn(fanAtB)
			time.Sleep(time.Minute)
			r.blockage()
			r.stop()
		}
		r.startOn(fanAtB)
		_, advice, _ := strings.Cut(r.blockage(), "create the empty file ")
		file, _, _ := strings.Cut(advice, ". Either")
		r.expectCauses("")
		testkit.Must(t, os.WriteFile(file, nil, 0o600))
		time.Sleep(2 * time.Minute)
		r.expectCauses("fan by_hand failed")
		r.expectAlarms()
		r.expectSent("a=1")
	})
}

func TestG8NoValueCrossesAChangeOfDefinition(t *testing.T) {
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.driver.Set("tank/b", contracts.Int(7))
		r.answerIn(500*ms, lands)
		time.Sleep(1200 * ms) // a poll of the old address is under way
		r.reload(fanAtB, 0)
		if got := r.mustRead("fan", new(contracts.Millis(time.Hour))).Value; got != contracts.Int(7) {
			t.Errorf("the moved point reads %v", got)
		}
		time.Sleep(3 * time.Second)
		synctest.Wait()
		r.mu.Lock()
		defer r.mu.Unlock()
		if got := strings.Join(slices.Compact(r.published[2:]), " "); got != "cleared catalog fan=7" {
			t.Errorf("after the first catalog and reading came %q", got)
		}
	})
}

func TestAReloadAddsAndRemovesDevicesAndMissesNoPoll(t *testing.T) {
	const silo = "silo: {points: {level: {at: a}}}"
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		retained := func(channel contracts.Channel, names ...string) string {
			return string(r.Broker.Retained(contracts.Topic("s", channel, append([]string{"plc"}, names...)...)))
		}
		first := retained(contracts.ChannelManifest)
		time.Sleep(500 * ms)
		for i := range 20 {
			r.reload(fanAtA+strings.Repeat(", "+silo, (i+1)%2), time.Second)
			if has := i%2 == 0; has != (retained(contracts.ChannelCatalog, "silo") != "") || has != (retained(contracts.ChannelReadings, "silo", "1s") != "") {
				t.Fatalf("after reload %d, the silo's retained messages are wrong", i)
			}
			manifest := retained(contracts.ChannelManifest)
			if manifest == first {
				t.Fatalf("after reload %d, the manifest is the one before", i)
			}
			first = manifest
		}
		r.mu.Lock()
		if got := strings.Join(r.published[2:], " "); got != strings.TrimSpace(strings.Repeat("fan=0 ", 20)) {
			t.Errorf("in 20 s the tank published %q", got)
		}
		r.mu.Unlock()

		if r.reload(fanAtB, 0); retained(contracts.ChannelManifest) != first {
			t.Error("the same tools were announced again")
		}
		r.reload(silo, 0)
		if _, err := r.read("fan", nil); code(err) != contracts.CodeUnknownDevice {
			t.Errorf("a removed device gives %v", err)
		}
	})
}

func TestADescriptionThatTheBusCannotCarryRefusesAReload(t *testing.T) {
	inReloadRig(t, fanAtA, func(t *testing.T, r *reloadRig) {
		r.write("fan 1 1h", applied)
		next := r.configure("tank: {points: {fan: {at: b, feedback: nothing}}}")
		_, err := bus.AskSigned[contracts.Readiness](t.Context(), r.policy.Conn, "plc", contracts.OpReload, contracts.Configuration{Site: "s", Digest: next.Digest(), Reload: "next"})
		testkit.Contains(t, fmt.Sprint(err), "the feedback of fan")
		r.expectSent("a=1")
	})
}
