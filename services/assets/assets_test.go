package assets

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/silos"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/internal/testkit/memdriver"
	"github.com/plantbus/plantbus/internal/testkit/memplant"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

const rigPlant = `
site: s
services:
  field: {devices: [north, south, panel]}
assets:
  silos:
    wheat: {probes: ["north/cable*", north/CABLE1, south/roof]}
    barley: {probes: ["north/cable*"]}
    oats: {probes: ["south/cable*"]}
  motors:
    fan: {kind: Fan, silo: wheat, command: panel/relay, fault: panel/trip}
    belt: {command: panel/belt, running: south/moving}
    auger: {command: panel/auger}
`

func rigDevices() []contracts.Device {
	probe := func(name, unit string) contracts.Point {
		return contracts.Point{Name: name, DataType: contracts.TypeNumber, Unit: unit}
	}
	return []contracts.Device{
		{Name: "north", Poll: 5e9, MinInterval: 5e9, Points: []contracts.Point{probe("cable1", "°C"), probe("cable2", ""), probe("damp", "%RH")}},
		{Name: "south", Poll: 1e9, Points: []contracts.Point{probe("roof", "deg F"), {Name: "moving", DataType: contracts.TypeUint16}}},
		{Name: "panel", Poll: 1e9, Points: []contracts.Point{
			{Name: "relay", DataType: contracts.TypeBool, Writable: true, Feedback: "contactor"},
			{Name: "contactor", DataType: contracts.TypeBool},
			{Name: "trip", DataType: contracts.TypeUint16},
			{Name: "belt", DataType: contracts.TypeBool, Writable: true, NoReadBack: true},
			{Name: "auger", DataType: contracts.TypeBool, Writable: true},
		}},
	}
}

// rig is the service over a driver of its own kind, in a synctest bubble.
type rig struct {
	*memplant.Plant
	t         *testing.T
	field     *memdriver.Driver
	agent     client.Client
	stopField func()
}

func inRig(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Plant: memplant.New(t, rigPlant, Kind), t: t, field: memdriver.New(rigDevices()...)}
		r.agent = r.Add("agent", contracts.KindAgent)
		env := r.Env(config.AssetsService, false)
		r.Go(func(ctx context.Context) error { return sdk.Run(ctx, env, Run) })
		r.startField()
		r.set(map[string]float64{"north/cable1": 20, "north/cable2": 26.5, "south/roof": 86})
		test(t, r)
	})
}

func (r *rig) startField() {
	env := r.Env("field", false)
	r.stopField = r.Go(func(ctx context.Context) error { return sdk.Serve(ctx, sdk.Options{Bus: env.Bus}, r.field) })
}

// set lets enough time pass for every poll, and for a motor to settle.
func (r *rig) set(values map[string]float64) {
	for point, value := range values {
		r.field.Set(point, contracts.Float(value, 64))
	}
	time.Sleep(12 * time.Second)
}

func (r *rig) breakPoint(point string) {
	r.field.SetSample(point, sdk.Sample{Fault: contracts.Errorf("wire_break", "the loop is open")})
}

func (r *rig) unplug(device string) {
	r.field.SetHooks(memdriver.Hooks{Read: func(_ context.Context, read string) error {
		if read == device {
			return errors.New("no route to host")
		}
		return nil
	}})
	r.set(nil)
}

func (r *rig) evidence(target string) (contracts.Reading, error) {
	device, point, _ := strings.Cut(target, "/")
	query := contracts.ReadQuery{Device: device, Points: []string{point}, MaxAge: new(contracts.Millis)}
	page, err := bus.AskSigned[contracts.ReadPage](r.t.Context(), r.agent.Conn, config.AssetsService, contracts.OpRead, query)
	if err != nil {
		return contracts.Reading{}, err
	}
	return page.Readings[0], nil
}

// expect takes a value as it is spelled, or the code of a fault.
func (r *rig) expect(target, want string) contracts.Reading {
	r.t.Helper()
	reading, err := r.evidence(target)
	got := strings.Trim(reading.Value.String(), `"`)
	if err != nil {
		got = contracts.AsError(err, "").Code
	} else if reading.Value.IsZero() {
		got = reading.Quality
	}
	if got != want {
		r.t.Errorf("%s is %s (%s), and should be %s", target, got, reading.Detail, want)
	}
	return reading
}

func call[T any](r *rig, tool, args string) (T, error) {
	return bus.Ask[T](r.t.Context(), r.agent.Conn, config.AssetsService, contracts.OpCall,
		contracts.Call{Name: tool, Device: config.AssetsService, Args: json.RawMessage(args)})
}

func (r *rig) thermometry(silo string) (silos.Thermometry, error) {
	return call[silos.Thermometry](r, "get_silo_thermometry", `{"silo_id":"`+silo+`"}`)
}

// expectSilo takes the condition, minimum, mean and maximum, the valid probes, and each fault.
func (r *rig) expectSilo(silo, want string) {
	r.t.Helper()
	s, err := r.thermometry(silo)
	got := []string{s.Condition, s.Min.String(), s.Avg.String(), s.Max.String(), s.Valid.String() + "/" + s.Total.String()}
	for _, f := range s.Faulted {
		got = append(got, f.Point+":"+f.Fault)
	}
	if err != nil {
		got = []string{contracts.AsError(err, "").Code}
	}
	if strings.Join(got, " ") != want {
		r.t.Errorf("%s is %v (%v), and should be %s", silo, got, err, want)
	}
}

func TestThermometryOverSeveralDevicesAndUnits(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.expectSilo("wheat", "warning 20 25.5 30 3/3")
		r.expectSilo("barley", "normal 20 23.25 26.5 2/2")
		if reading := r.expect("wheat/max_temp_c", "30"); !slices.Equal(reading.Sources, []string{"north/cable1", "north/cable2", "south/roof"}) || reading.Missing != nil {
			t.Errorf("the sources are %v, without %v", reading.Sources, reading.Missing)
		}
		r.set(map[string]float64{"north/cable1": 30.1})
		r.expectSilo("barley", "critical 26.5 28.3 30.1 2/2")
		r.expectSilo("whet", contracts.CodeUnknownDevice)
		r.expectSilo("fan", contracts.CodeUnknownDevice)
	})
}

func TestDisconnectedProbesAreNoTemperatures(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.set(map[string]float64{"north/cable1": 24, "north/cable2": -127, "south/roof": -196.6})
		r.expectSilo("wheat", "incomplete 24 24 24 1/3 north/cable2:sensor_fault south/roof:sensor_fault")
		if reading := r.expect("wheat/max_temp_c", "24"); len(reading.Missing) != 2 {
			t.Errorf("a maximum that lacks two probes passes for evidence: %+v", reading)
		}
		if reading := r.expect("wheat/sensors_faulted", "2"); reading.Missing != nil {
			t.Errorf("the count of faults is whole, and lacks %v", reading.Missing)
		}
		r.breakPoint("north/cable1")
		r.set(nil)
		r.expectSilo("wheat", codeNoValidReadings)
		r.expect("wheat/avg_temp_c", codeNoValidReadings)
		r.expect("wheat/sensors_valid", "0")
	})
}

func TestUnobservedSilosNeverLookNormal(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		r.expectSilo("oats", codeNoValidReadings)
		r.set(map[string]float64{"south/roof": 68})
		r.unplug("north")
		r.expectSilo("wheat", "incomplete 20 20 20 1/3 north/cable1:device_unreachable north/cable2:device_unreachable")
		r.expectSilo("barley", contracts.CodeDeviceUnreachable)
		r.expect("barley/max_temp_c", contracts.CodeDeviceUnreachable)
		r.stopField()
		list, err := call[siloList](r, "list_silos", `{}`)
		testkit.Must(t, err)
		if len(list.Silos) != 3 || slices.ContainsFunc(list.Silos, func(s silos.Summary) bool { return s.Condition != "unknown" || !s.Max.IsZero() || s.Detail == "" }) {
			t.Errorf("without their driver, the silos are %+v", list.Silos)
		}
	})
}

func TestVanishedProbeStaysAsAFault(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		r.stopField()
		r.field.Devices[0].Points = slices.Delete(r.field.Devices[0].Points, 1, 2)
		r.startField()
		r.set(nil)
		r.expectSilo("barley", "incomplete 20 20 20 1/2 north/cable2:sensor_missing")
		r.stopField()
		r.field.Devices = rigDevices()
		r.startField()
		r.set(nil)
		r.expectSilo("barley", "normal 20 23.25 26.5 2/2")
	})
}

func TestDerivedValueIsAsOldAsItsOldestInput(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		query := contracts.ReadQuery{Device: "north", Points: []string{"cable1"}, Passive: true}
		slowest, err := r.agent.Read(t.Context(), query)
		testkit.Must(t, err)
		page, err := r.agent.Read(t.Context(), contracts.ReadQuery{Device: "wheat", Points: []string{"max_temp_c"}})
		testkit.Must(t, err)
		got, want := page.Readings[0], slowest.Readings[0]
		if want.Age < 2e9 || got.Age != want.Age || !got.Time.Equal(want.Time) || page.MinInterval != 5e9 {
			t.Errorf("the maximum is %+v with the least interval %v, and its oldest probe %+v", got, page.MinInterval, want)
		}
	})
}

func TestWatchingCostsTheDevicesNothing(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		reads := func(asks int) int {
			before := r.field.Reads()
			for range 100 {
				for range asks {
					_, err := r.thermometry("wheat")
					testkit.Must(t, err)
				}
				time.Sleep(100 * time.Millisecond)
			}
			synctest.Wait()
			return r.field.Reads() - before
		}
		synctest.Wait()
		// Ten seconds hold two polls of north, and ten of each other device.
		if idle, busy := reads(0), reads(1); idle != 22 || busy != idle {
			t.Errorf("the devices were read %d times with nobody asking, and %d times with an agent", idle, busy)
		}
	})
}

func TestMotorStates(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		for _, c := range []struct {
			relay, contactor, trip float64
			want                   string
		}{
			{0, 0, 0, stateStopped},
			{1, 1, 0, stateRunning},
			{1, 0, 0, stateFault},
			{0, 1, 0, stateFault},
			{0, 0, 4711, stateFault},
			{0, 2, 0, contracts.CodeBadReading},
		} {
			r.set(map[string]float64{"panel/relay": c.relay, "panel/contactor": c.contactor, "panel/trip": c.trip})
			if reading := r.expect("fan/state", c.want); len(reading.Sources) != 3 || (reading.Detail == "") != (c.want == stateStopped || c.want == stateRunning) {
				t.Errorf("%+v gives %+v", c, reading)
			}
		}
		for _, point := range []string{"panel/relay", "panel/contactor", "panel/trip"} {
			r.set(map[string]float64{"panel/relay": 0, "panel/contactor": 0, "panel/trip": 0})
			r.breakPoint(point)
			r.expect("fan/state", "wire_break")
		}
		r.set(map[string]float64{"south/moving": 1, "panel/auger": 1})
		r.expect("belt/state", stateRunning)
		r.expect("auger/state", stateRunning)
		r.unplug("south")
		list, err := call[motorList](r, "list_motors", `{}`)
		testkit.Must(t, err)
		var got []string
		for _, m := range list.Motors {
			got = append(got, m.ID+" "+m.State+" "+m.Feedback)
		}
		if want := []string{"fan unknown panel/contactor", "belt unknown south/moving", "auger running "}; !slices.Equal(got, want) {
			t.Errorf("the motors are %q", got)
		}
	})
}

func TestMotorHasItsTimeToFollow(t *testing.T) {
	inRig(t, func(_ *testing.T, r *rig) {
		r.expect("fan/state", stateStopped)
		r.field.Set("panel/relay", contracts.Bool(true))
		time.Sleep(3900 * time.Millisecond)
		r.expect("fan/state", contracts.CodeChanging)
		r.expect("fan/mismatch", contracts.CodeChanging)
		time.Sleep(2200 * time.Millisecond)
		r.expect("fan/state", stateFault)
		r.expect("fan/mismatch", "true")
		r.expect("fan/running", "false")
	})
}

func TestListMotorsByKind(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		fans, err := call[motorList](r, "list_motors", `{"kind":"FAN"}`)
		if err != nil || len(fans.Motors) != 1 || fans.Motors[0].Silo != "wheat" {
			t.Errorf("the fans are %+v, %v", fans, err)
		}
		if _, err := call[motorList](r, "list_motors", `{"kind":"fans"}`); err == nil || !strings.Contains(err.Error(), "fan, motor") {
			t.Errorf("a misspelled kind gives %v", err)
		}
	})
}

func TestCheck(t *testing.T) {
	for section, want := range map[string]string{
		`silos: {a: {probes: ["north/cabel*"]}}`:                                    `north has no such point as "cabel*"`,
		`silos: {a: {probes: ["north/*"]}}`:                                         "damp, which is no temperature",
		`silos: {a: {probes: [nord/cable1]}}`:                                       `no device is named "nord"`,
		`silos: {a: {capacity_t: 5}}`:                                               "name its temperature probes",
		`silos: {a: {probes: [south/roof], warn_above_c: 31}}`:                      "must be above warn_above_c",
		`silos: {north: {probes: [south/roof]}}`:                                    "a device of this name already stands",
		`motors: {a: {command: panel/trip}}`:                                        "give the values of `start` and `stop`",
		`motors: {a: {command: panel/belt}}`:                                        "would never be known",
		`motors: {a: {command: panel/auger}}`:                                       "has no feedback",
		`motors: {a: {command: panel/relay, fault: panel/trap}}`:                    "trip",
		`motors: {a: {command: panel/relay, silo: b}}`:                              `no silo is named "b"`,
		`motors: {a: {command: panel/relay}, b: {command: panel/RELAY}}`:            "has the same command point",
		`motors: {a: {command: panel/relay}, b: {command: a/running}}`:              "is an asset itself",
		`motors: {a: {command: panel/relay, running: panel/relay}}`:                 "is the command point itself",
		`{rain: south/wet, motors: {a: {command: panel/relay}}}`:                    `no such point as "wet"`,
		`{silos: {a: {probes: [south/roof]}}, motors: {b: {command: panel/relay}}}`: "",
	} {
		root, err := config.Parse("plant.yaml", []byte("site: s\nservices: {field: {devices: [north, south, panel]}}\nassets:\n  "+section))
		testkit.Must(t, err)
		plant, err := config.New(root, Kind)
		warnings, problems := Check(plant, rigDevices())
		if err = errors.Join(append(warnings, err, problems)...); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, and should give %q", section, err, want)
		}
	}
}
