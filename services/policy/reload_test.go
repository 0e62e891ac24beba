package policy

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/internal/testkit/memdriver"
	"github.com/plantbus/plantbus/internal/testkit/memplant"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/assets"
)

const pumpStation = `
site: s
plc:
  devices:
    panel:
      host: one
      points: {pump: {address: 1}, lamp: {address: 2}, heat: {address: 3, unit: C}}
    meter:
      host: two
      points: {flow: {address: 1}}
assets:
  motors:
    pump-1: {command: panel/pump, running: meter/flow, settle: 1s}
policy:
  rules:
    - {match: "*/*", roles: [operator]}
    - {match: panel/heat, safe_value: 0, approval: person}
`

const timedPump = "    - {match: pump-1/start, max_for: 1h, untimed: true}\n"

const guardedStop = `    - {match: pump-1/stop, interlocks: [{require: 'point("panel/lamp")'}]}` + "\n"

// inStation runs a plant whose driver has the points of its file, and reads that only when it starts.
func inStation(t *testing.T, yaml string, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Plant: memplant.New(t, yaml, drawnSections...), t: t, stopDriver: func() {}}
		r.agent, r.lead = r.Add("agent", contracts.KindAgent, "operator"), r.Add("lead", contracts.KindPerson, "approver", "operator")
		r.startPolicy()
		r.restartDriver()
		env := r.Env(config.AssetsService, true)
		r.Go(func(ctx context.Context) error { return sdk.Run(ctx, env, assets.Run) })
		test(t, r)
	})
}

func (r *rig) restartDriver() {
	r.stopDriver()
	var devices []contracts.Device
	for _, d := range r.Config.DevicesOf("plc") {
		device := contracts.Device{Name: d.Name}
		entries, err := d.Node.Get("points").Entries()
		testkit.Must(r.t, err)
		for _, entry := range entries {
			point := contracts.Point{Name: entry.Key(), DataType: contracts.TypeBool, Writable: true}
			if point.Unit, _ = r.Config.Unit(d.Name, point.Name); point.Unit != "" {
				point.DataType = contracts.TypeNumber
			}
			device.Points = append(device.Points, point)
		}
		devices = append(devices, device)
	}
	r.driver = memdriver.New(devices...)
	env := r.Env("plc", true)
	r.stopDriver = r.Go(func(ctx context.Context) error { return sdk.Serve(ctx, env, r.driver) })
}

// edit changes the file, for whatever starts or reloads next.
func (r *rig) edit(oldAndNew ...string) {
	r.t.Helper()
	text, err := os.ReadFile(r.Config.File())
	testkit.Must(r.t, err)
	testkit.Must(r.t, os.WriteFile(r.Config.File(), []byte(strings.NewReplacer(oldAndNew...).Replace(string(text))), 0o644))
	r.Config, err = r.Config.Reread("")
	testkit.Must(r.t, err)
}

func (r *rig) reload(dryRun bool) (contracts.Reload, error) {
	order := contracts.Order{Kind: contracts.OrderReload, Configuration: r.Config.Digest(), DryRun: dryRun}
	return client.Order[contracts.Reload](context.Background(), r.Client(contracts.Facade), order)
}

func (r *rig) alarmKinds() (kinds []string) {
	alarms, err := bus.Ask[[]contracts.Alarm](context.Background(), r.lead.Conn, contracts.Policy, contracts.OpAlarms, struct{}{})
	testkit.Must(r.t, err)
	for _, a := range alarms {
		kinds = append(kinds, a.Kind+" "+a.Target)
	}
	return kinds
}

func TestAReloadSaysWhatChangedAndADryRunOrABadFileChangesNothing(t *testing.T) {
	inStation(t, pumpStation, func(t *testing.T, r *rig) {
		r.edit("approval: person", "max: 50, min: 60")
		if _, err := r.reload(false); err == nil {
			t.Fatal("a minimum above the maximum was taken")
		}
		r.edit(", min: 60", "")
		result, err := r.reload(true)
		if err != nil || !slices.Equal(result.Changes, []string{"changed policy.rules"}) {
			t.Fatal(result, err)
		}
		r.write(r.agent, "c1 panel/heat 70", "pending")
		_, err = r.reload(false)
		testkit.Must(t, err)
		r.write(r.agent, "c2 panel/heat 70", "rejected out_of_bounds")
		records, story := r.audit("*")
		if !strings.Contains(story, "policy rejected, policy loaded") || !slices.ContainsFunc(records, func(r auditRecord) bool { return slices.Equal(r.Details.Changes, result.Changes) }) {
			t.Errorf("the log says %q", story)
		}
	})
}

func TestG11ASafeValueInAnotherUnitIsNoStop(t *testing.T) {
	inStation(t, pumpStation, func(_ *testing.T, r *rig) {
		r.edit("unit: C", "unit: F", "safe_value: 0", "safe_value: 32")
		r.restartPolicy()
		r.write(r.agent, "c1 panel/heat 32", "rejected definition_changed")
		r.write(r.lead, "c2 panel/heat 32", "rejected definition_changed")
		r.restartDriver()
		r.write(r.agent, "c3 panel/heat 32", "applied")
	})
}

func TestG12ZeroIsAStopInAnyUnitThatHasNoZeroOfItsOwn(t *testing.T) {
	for units, want := range map[[2]string]string{{"RPM", "Hz"}: "applied", {"C", "F"}: "rejected definition_changed", {"bar", "bar(a)"}: "rejected definition_changed"} {
		t.Run(units[1], func(t *testing.T) {
			inStation(t, strings.Replace(pumpStation, "unit: C", "unit: "+units[0], 1), func(_ *testing.T, r *rig) {
				r.edit("unit: "+units[0], "unit: "+units[1])
				r.restartDriver()
				r.write(r.agent, "c1 panel/heat 0", want)
			})
		})
	}
}

func TestG12APointThatOnlyItsDriverHasRenamedCanBeStopped(t *testing.T) {
	inStation(t, pumpStation, func(_ *testing.T, r *rig) {
		r.edit("pump: {", "motor: {", "panel/pump", "panel/motor")
		r.restartDriver()
		r.write(r.agent, "c1 panel/motor true", "rejected definition_changed")
		r.write(r.agent, "c2 panel/motor false", "applied")
	})
}

func TestG11AGuardHoldsWhileTheDriverHasOtherAddresses(t *testing.T) {
	inStation(t, strings.Replace(pumpStation, "panel/heat,", "panel/lamp,", 1)+guardedStop, func(_ *testing.T, r *rig) {
		r.edit("pump: {address: 1}, lamp: {address: 2}", "pump: {address: 4}, lamp: {address: 1, invert: false}")
		r.restartDriver()
		r.write(r.agent, "c1 panel/lamp false", "rejected definition_changed")
		r.write(r.lead, "c2 panel/lamp false", "applied")
	})
}

func TestG11AnApprovalIsOfOneAddress(t *testing.T) {
	inStation(t, pumpStation, func(_ *testing.T, r *rig) {
		r.write(r.agent, "c1 panel/heat 40", "pending")
		r.edit("address: 3", "address: 9")
		r.restartDriver()
		r.restartPolicy()
		r.decide(r.lead, contracts.OrderApprove, r.command("c1"), "rejected plan_changed")
	})
}

func TestG11AHoldFollowsItsPointToAnotherEntryForTheMachine(t *testing.T) {
	for _, target := range []string{"panel/lamp", "panel"} {
		t.Run(target, func(t *testing.T) {
			inStation(t, pumpStation, func(_ *testing.T, r *rig) {
				r.hold(target)
				r.edit("lamp: {address: 2}, ", "", "    meter:\n", "    lights:\n      host: one\n      points: {lamp: {address: 2}}\n    meter:\n")
				r.restartDriver()
				r.restartPolicy()
				r.write(r.Client("agent"), "c1 lights/lamp true", "rejected held")
				r.write(r.agent, "c2 meter/flow true", "applied")
			})
		})
	}
}

func TestG13AReturnThatFeedbackElsewhereDoesNotFollowRaisesAnAlarm(t *testing.T) {
	inStation(t, pumpStation+timedPump, func(t *testing.T, r *rig) {
		r.startPump()
		time.Sleep(time.Minute)
		r.restartPolicy()
		if kinds := r.alarmKinds(); !slices.Equal(kinds, []string{"return_mismatch panel/pump"}) {
			t.Fatalf("the alarms are %v", kinds)
		}
		r.driver.Set("meter/flow", contracts.Bool(false))
		r.write(r.agent, "c2 panel/pump false", "applied")
		if kinds := r.alarmKinds(); kinds != nil {
			t.Errorf("the alarms are still %v", kinds)
		}
	})
}

func TestG11AGuardIsNotAddedBehindARunningTimer(t *testing.T) {
	inStation(t, pumpStation+timedPump, func(t *testing.T, r *rig) {
		r.startPump()
		r.edit("  rules:\n", "  rules:\n"+guardedStop)
		if _, err := r.reload(false); err == nil || !strings.Contains(err.Error(), "a timed write will stop panel/pump") {
			t.Fatal(err)
		}
		time.Sleep(time.Minute)
		_, err := r.reload(false)
		testkit.Must(t, err)
	})
}

// startPump runs the pump for 10 s. Its feedback stays on after that.
func (r *rig) startPump() {
	r.driver.SetHooks(memdriver.Hooks{Write: func(_ context.Context, w memdriver.Write, land func()) error {
		if land(); w.Value == contracts.Bool(true) {
			r.driver.Set("meter/flow", w.Value)
		}
		return nil
	}})
	r.write(r.agent, "c1 panel/pump true 10s", "applied")
}

func TestG13ATimedWriteWhoseDriverIsGoneForGoodRaisesAnAlarm(t *testing.T) {
	inStation(t, pumpStation+timedPump, func(t *testing.T, r *rig) {
		r.startPump()
		r.stopPolicy() // so that it never hears of a return
		r.stopDriver()
		testkit.Must(t, os.WriteFile(r.Config.File(), []byte("site: s\n"), 0o644))
		r.edit()
		r.startPolicy()
		time.Sleep(time.Minute)
		if kinds := r.alarmKinds(); !slices.Equal(kinds, []string{"return_blocked panel/pump"}) {
			t.Fatalf("the alarms are %v", kinds)
		}
	})
}

func TestG12AReloadStrandsNoOutput(t *testing.T) {
	for want, edit := range map[string][]string{
		"pump-1 is running":           {"command: panel/pump", "command: panel/lamp"},
		"no longer be its safe value": {"safe_value: 0", "safe_value: 2"},
		"is not running":              {"address: 3", "address: 9"},
	} {
		t.Run(want, func(t *testing.T) {
			inStation(t, strings.Replace(pumpStation, "approval: person", "max_for: 1h", 1)+timedPump, func(t *testing.T, r *rig) {
				r.startPump()
				r.write(r.agent, "c2 panel/heat 50", "applied")
				if r.edit(edit...); want == "is not running" {
					r.stopPolicy() // so that it never hears of a return
					r.stopDriver()
					r.edit(edit[1], edit[0])
					r.startPolicy()
					r.edit(edit...)
				}
				if _, err := r.reload(false); err == nil || !strings.Contains(err.Error(), want) {
					t.Fatal(err)
				}
			})
		})
	}
}

func TestAReloadWhileAStartButtonIsDownIsRefusedOnlyIfTheButtonChanges(t *testing.T) {
	inBooster(t, "", func(t *testing.T, r *rig) {
		go func() { _, _ = r.agent.Submit(context.Background(), requestOf("c1 panel/go true")) }()
		time.Sleep(100 * time.Millisecond)
		r.expectWrites("panel/go=true")
		if _, err := r.reload(true); err != nil {
			t.Errorf("the same file is refused: %v", err)
		}
		r.edit("start: {point: panel/go, for: 300ms}", "start: {point: panel/go, value: false, for: 300ms}")
		if _, err := r.reload(true); err == nil || !strings.Contains(err.Error(), "no longer be its safe value") {
			t.Errorf("a button whose release would now press it gives %v", err)
		}
		time.Sleep(time.Minute)
	})
}
