package assets

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/internal/testkit/memdriver"
	"github.com/plantbus/plantbus/internal/testkit/memplant"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

const formulas = `
  computed:
    sums:
      both: {value: 'point("north/cable1") + point("south/roof")', unit: K}
      ratio: {value: 'point("sums/both") / point("north/cable2")'}
      warm: {value: 'point("barley/max_temp_c") > 0.05'}
`

func TestAComputedPointIsAsOldAndAsFaultyAsItsInputs(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Plant: memplant.New(t, rigPlant+formulas, Kind), t: t, field: memdriver.New(rigDevices()...)}
		r.agent = r.Add("agent", contracts.KindAgent)
		r.set(map[string]float64{"north/cable1": 0.1, "south/roof": 0.2})
		r.startField()
		env := r.Env(config.AssetsService, false)
		r.Go(func(ctx context.Context) error { return sdk.Run(ctx, env, Run) })
		read := func(point, want string) contracts.Reading {
			t.Helper()
			page, err := client.AskSigned[contracts.ReadPage](t.Context(), r.agent, config.AssetsService, contracts.OpRead, contracts.ReadQuery{Device: "sums", Points: []string{point}})
			testkit.Must(t, err)
			got := page.Readings[0]
			if fmt.Sprint(got.Value, " ", got.Quality) != want {
				t.Errorf("%s is %s %s (%s), want %s", point, got.Value, got.Quality, got.Detail, want)
			}
			return got
		}
		time.Sleep(3500 * time.Millisecond)
		if age := read("both", "0.3 good").Age.Duration(); age < 3*time.Second {
			t.Errorf("it is %v old, and north was read over 3 s ago", age)
		}
		if got := read("ratio", "null "+contracts.CodeBadReading).Sources; !slices.Equal(got, []string{"north/cable1", "south/roof", "north/cable2"}) {
			t.Errorf("its sources are %v", got)
		}
		read("warm", "true good")

		r.field.SetSample("north/cable2", sdk.Sample{Fault: contracts.Errorf("sensor_fault", "open circuit")})
		time.Sleep(10 * time.Second)
		read("both", "0.3 good")
		read("warm", "null sensor_fault")
	})
}

func TestOnlyADeviceWithOneControlWordIsItsMotorsDrive(t *testing.T) {
	const word = "command: panel/trip, start: 15, stop: 14"
	for motors, want := range map[string]string{
		"a: {" + word + "}":                            "[panel/*]",
		"a: {" + word + ", setpoints: []}":             "[]",
		"a: {" + word + ", setpoints: [panel/belt]}":   "[panel/belt]",
		"a: {" + word + "}, b: {command: panel/auger}": "[]",
		"a: {command: panel/auger}":                    "[]",
	} {
		file, err := config.Parse("plant.yaml", []byte("site: s\nservices: {field: {devices: [panel]}}\nassets: {motors: {"+motors+"}}"))
		testkit.Must(t, err)
		plant, err := config.New(file, Kind)
		testkit.Must(t, err)
		if got := fmt.Sprint(plant.Assets.Motors[0].Setpoints); got != want {
			t.Errorf("with %s the setpoints are %s, and not %s", motors, got, want)
		}
	}
}

func TestEquipmentThatCouldNotWorkIsRefused(t *testing.T) {
	for section, want := range map[string]string{
		`motors: {a: {command: panel/auger, setpoints: [panel/sped]}}`:                                              "no such point",
		`motors: {a: {command: panel/auger, setpoints: [panel]}}`:                                                   "not of the form",
		`motors: {a: {command: panel/auger, setpoints: [north/cable1]}}`:                                            "cannot be written",
		`motors: {a: {command: panel/trip, start: 1, stop: 1}}`:                                                     "same write as start",
		`motors: {a: {command: panel/trip, start: 70000, stop: 0}}`:                                                 "outside the range",
		`motors: {a: {command: panel/trip, start: {value: 1, for: 1s}, stop: 0}}`:                                   "both have `for`",
		`motors: {a: {command: panel/trip, start: {valu: 1}, stop: 0}}`:                                             "unknown key",
		`motors: {a: {start: {point: panel/auger}, running: south/moving}}`:                                         "stop: missing",
		`motors: {a: {start: {point: panel/auger, for: 1s}, stop: {point: panel/belt, for: 1s}}}`:                   "running: missing",
		`motors: {a: {start: {point: panel/auger, for: 2s}, stop: {point: panel/belt, for: 1s}}}`:                   "shorter than start",
		`motors: {a: {command: panel/auger, running: 'point("panel/trip") + 1'}}`:                                   "true or false",
		`motors: {a: {command: panel/auger, running: 'bit(point("panel/trap"), 1)'}}`:                               "no such point",
		`motors: {a: {command: panel/auger, fault: 'bit(point("panel/relay"), 1)'}}`:                                "fault: at character",
		`{motors: {a: {command: panel/auger}}, valves: {b: {command: panel/auger}}}`:                                "same command point",
		`valves: {a: {command: panel/auger, opened: panel/contactor, closed: panel/contactor}}`:                     "same as opened",
		`computed: {a: {x: {value: 'point("a/y")'}, y: {value: 'point("a/X") + 1'}}}`:                               "computed from itself",
		`computed: {a: {x: {value: 'point("a/z")'}}}`:                                                               "no such point",
		`computed: {a: {x: {value: 'point("panel/relay")'}}}`:                                                       "must be a number",
		`computed: {a: {x: {value: '3'}, y: {unit: m}}}`:                                                            "reads no point",
		`computed: {a: {x: {value: 'rate("panel/trip", "5m")'}}}`:                                                   "x.value",
		`areas: {a: {members: [b]}, b: {members: [a, panel]}}`:                                                      "member of itself",
		`areas: {a: {members: [panl]}}`:                                                                             "matches no device",
		`areas: {panel: {members: [north]}}`:                                                                        "has this name",
		`{areas: {a: {members: ["*"]}}, valves: {v: {command: panel/auger, closed: 'point("south/moving") == 2'}}}`: "<nil>",
	} {
		if section[0] != '{' {
			section = "{" + section + "}"
		}
		file, err := config.Parse("plant.yaml", []byte("site: s\nservices: {field: {devices: [north, south, panel]}}\nassets: "+section))
		testkit.Must(t, err)
		plant, err := config.New(file, Kind)
		if plant != nil {
			own, _ := Devices(plant)
			_, more := Check(plant, append(rigDevices(), own...))
			err = errors.Join(err, more)
		}
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

// The policy allows an interlock the device's answering time once.
func TestASlowDevicesAnsweringTimeCountsOnceInADerivedAge(t *testing.T) {
	inRig(t, func(t *testing.T, r *rig) {
		const slow = 2500 * time.Millisecond
		r.field.SetHooks(memdriver.Hooks{Read: func(context.Context, string) error { time.Sleep(slow); return nil }})
		query := contracts.ReadQuery{Device: "fan", Points: []string{"state"}, MaxAge: new(contracts.Millis), Definitions: true}
		page, err := client.AskSigned[contracts.ReadPage](t.Context(), r.agent, config.AssetsService, contracts.OpRead, query)
		testkit.Must(t, err)
		if got := page.Readings[0]; got.Age.Duration() != slow || page.Took.Duration() < slow {
			t.Errorf("the device took %v, and the state is %v old after %v", slow, got.Age, page.Took)
		}
		r.field.SetHooks(memdriver.Hooks{})
		r.set(nil)
	})
}
