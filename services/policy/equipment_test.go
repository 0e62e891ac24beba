package policy

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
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
	"github.com/plantbus/plantbus/services/assets"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
	"github.com/plantbus/plantbus/services/procedures"
)

const boosterPlant = `
site: s
plc:
  devices: {vfd: {host: a}, panel: {host: b}, field: {host: c}}
assets:
  areas:
    booster: {members: ["pump-*", inlet]}
    works: {members: [booster]}
  motors:
    pump-1:
      command: vfd/word
      start: 0x047F
      stop: 0x047E
      reset: {value: 0x04FE, for: 300ms}
      running: 'bit(point("vfd/status"), 2)'
      fault: 'bit(point("vfd/status"), 3)'
      remote: panel/key
    mixer:
      start: {point: panel/go, for: 300ms}
      stop: {point: panel/halt, for: 300ms}
      running: field/mixes
    belt: {command: panel/belt, reset: {point: panel/ack, for: 200ms}, running: field/moves, fault: field/trip, setpoints: [panel/fast]}
  valves:
    inlet: {command: panel/inlet, opened: field/opened, closed: field/closed, settle: 45s}
  computed:
    station:
      idle: {value: '!point("pump-1/running") && !point("field/opened")'}
policy:
  rules:
    - {match: ["pump-*/*", mixer/*, belt/*, inlet/*], roles: [operator]}
    - {match: inlet/close, interlocks: [{require: '!point("pump-1/running")'}]}
    - {match: [panel/lamp, panel/fast, vfd/speed], roles: [operator]}
    - {match: panel/drain, roles: [operator], interlocks: [{require: 'point("station/idle")'}]}
`

const (
	driveRuns, driveTripped = 4, 8
	startWord, stopWord     = "vfd/word 1151", "vfd/word 1150"
)

// inBooster runs a drive and a mixer that follow at once. The test moves the valve and the belt.
func inBooster(t *testing.T, more string, test func(*testing.T, *rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		points := func(kind contracts.DataType, names string) (points []contracts.Point) {
			for name := range strings.FieldsSeq(names) {
				points = append(points, contracts.Point{Name: name, DataType: kind, Writable: true})
			}
			return points
		}
		r := &rig{Plant: memplant.New(t, boosterPlant+more, append(slices.Clone(drawnSections), procedures.Kind)...), t: t, driver: memdriver.New(
			contracts.Device{Name: "vfd", Points: points(contracts.TypeUint16, "word status speed")},
			contracts.Device{Name: "panel", Points: points(contracts.TypeBool, "key go halt belt ack inlet lamp drain fast")},
			contracts.Device{Name: "field", Points: points(contracts.TypeBool, "mixes moves trip opened closed")},
		)}
		r.switchOn("panel/key", "field/closed")
		r.driver.SetHooks(memdriver.Hooks{Write: func(_ context.Context, w memdriver.Write, land func()) error {
			land()
			switch written := w.Target + " " + w.Value.String(); {
			case written == "vfd/word 1278":
				r.driver.Set("vfd/status", contracts.Int(0))
			case w.Target == "vfd/word" && r.driver.Get("vfd/status") == contracts.Int(driveTripped):
			case written == startWord:
				r.driver.Set("vfd/status", contracts.Int(driveRuns))
			case written == stopWord:
				r.driver.Set("vfd/status", contracts.Int(0))
			case written == "panel/go true" || written == "panel/halt true":
				r.driver.Set("field/mixes", contracts.Bool(w.Target == "panel/go"))
			}
			return nil
		}})
		r.agent, r.lead = r.Add("agent", contracts.KindAgent, "operator"), r.Add("lead", contracts.KindPerson, "approver", "operator")
		r.startPolicy()
		r.startDriver(true)
		env := r.Env(config.AssetsService, true)
		r.Go(func(ctx context.Context) error { return sdk.Run(ctx, env, assets.Run) })
		test(t, r)
	})
}

func (r *rig) switchOn(points ...string) {
	for _, point := range points {
		r.driver.Set(point, contracts.Bool(true))
	}
}

func (r *rig) expectState(equipment, want string) {
	r.t.Helper()
	page, err := client.AskSigned[contracts.ReadPage](context.Background(), r.lead, config.AssetsService, contracts.OpRead,
		contracts.ReadQuery{Device: equipment, Points: []string{"state"}, MaxAge: new(contracts.Millis)})
	testkit.Must(r.t, err)
	if got := page.Readings[0]; got.Value != contracts.Text(want) {
		r.t.Fatalf("%s is %s (%s), want %s", equipment, got.Value, got.Detail, want)
	}
}

// begin sends a command that takes its time, and returns a second later.
func (r *rig) begin(request string) (wait func()) {
	var running sync.WaitGroup
	running.Go(func() { _, _ = r.agent.Submit(context.Background(), requestOf(request)) })
	time.Sleep(time.Second)
	return running.Wait
}

func TestADriveIsStartedStoppedAndResetByItsControlWord(t *testing.T) {
	inBooster(t, "", func(t *testing.T, r *rig) {
		r.write(r.agent, "c1 "+startWord, "applied")
		r.expectState("pump-1", "running")
		r.write(r.agent, "c2 vfd/word 1278", "rejected interlock") // it would be a stop

		r.driver.Set("vfd/status", contracts.Int(driveTripped))
		r.expectState("pump-1", "fault")
		r.write(r.agent, "c3 "+startWord, "rejected interlock")
		r.write(r.agent, "c4 vfd/word 1278 1h", "rejected invalid_duration")
		r.write(r.agent, "c5 vfd/word 1278", "applied")
		r.expectState("pump-1", "stopped")
		r.write(r.agent, "c6 "+startWord, "applied")

		r.driver.Set("panel/key", contracts.Bool(false))
		r.write(r.agent, "c7 "+stopWord, "applied")
		r.write(r.lead, "c8 "+startWord, "rejected interlock")
		r.expectWrites("vfd/word=1151", "vfd/word=1278", "vfd/word=1150", "vfd/word=1151", "vfd/word=1150")

		r.driver.Set("vfd/status", contracts.Int(driveRuns)) // by hand, which is no fault
		time.Sleep(time.Minute)
		r.expectState("pump-1", "running")
	})
}

func TestAnActionThatTheEquipmentDoesNotFollowIsNotApplied(t *testing.T) {
	inBooster(t, "", func(t *testing.T, r *rig) {
		r.driver.SetHooks(memdriver.Hooks{Write: func(_ context.Context, _ memdriver.Write, land func()) error {
			land()
			r.driver.Set("vfd/status", contracts.Int(driveRuns|driveTripped))
			return nil
		}})
		testkit.Contains(t, r.write(r.agent, "c1 "+startWord, "mismatch mismatch").Message, "has a fault")
		r.write(r.agent, "c2 "+stopWord, "mismatch mismatch")
		r.write(r.agent, "c3 panel/go true", "mismatch mismatch")
		r.write(r.agent, "c4 panel/inlet true", "mismatch mismatch")
		time.Sleep(2 * time.Second)
		r.expectState("inlet", "fault")
	})
}

func TestG11AnotherControlWordNeedsARuleOfItsOwn(t *testing.T) {
	for rule, want := range map[string]string{"pump-1/*": "rejected no_rule", "vfd/*": "rejected no_rule", "vfd/word": "applied"} {
		t.Run(rule, func(t *testing.T) {
			inBooster(t, "    - {match: "+rule+", roles: [operator]}\n    - {match: pump-1/start, approval: person}\n", func(_ *testing.T, r *rig) {
				r.write(r.agent, "c1 vfd/word 3199", want)
				r.write(r.agent, "c2 vfd/WORD 1151.0", "pending")
				r.hold("pump-1")
				r.expectCommand("c2", "cancelled")
				r.write(r.lead, "c3 vfd/word 3199", strings.Replace(want, "applied", "rejected held", 1))
				r.write(r.lead, "c4 "+stopWord, "applied")
			})
		})
	}
}

func TestG11AMotorsHoldAndKeyCoverItsSetpoints(t *testing.T) {
	inBooster(t, "", func(t *testing.T, r *rig) {
		r.write(r.agent, "c1 vfd/speed 20", "applied")
		r.driver.Set("panel/key", contracts.Bool(false))
		r.write(r.agent, "c2 vfd/speed 30", "rejected interlock")
		r.switchOn("panel/key")

		r.hold("pump-1") // its drive is all its own
		r.write(r.agent, "c3 vfd/speed 50", "rejected held")
		r.write(r.agent, "c4 panel/fast true", "applied")
		r.hold("belt") // the panel is not
		r.write(r.agent, "c5 panel/fast false", "rejected held")
		r.write(r.agent, "c6 panel/lamp true", "applied")
	})
}

func TestG12AStopButtonIsAStop(t *testing.T) {
	const limits = `    - {match: mixer/*, approval: person, min_interval: 1m}` + "\n"
	inBooster(t, limits, func(_ *testing.T, r *rig) {
		r.write(r.agent, "c1 panel/go true", "pending")
		r.switchOn("field/mixes")
		r.write(r.agent, "c2 panel/halt true 300ms", "applied")
		r.expectCommand("c1", "cancelled")
		r.write(r.agent, "c3 panel/go true", "rejected too_soon")
		r.write(r.agent, "c4 panel/halt false", "rejected no_rule")

		r.hold("panel/halt")
		time.Sleep(time.Minute)
		r.write(r.agent, "c5 panel/go true", "rejected held")
		r.write(r.agent, "c6 panel/halt true", "rejected held")
		r.write(r.lead, "c7 panel/halt true", "applied")
		r.expectWrites("panel/halt=true", "panel/halt=false", "panel/halt=true", "panel/halt=false")
	})
}

func TestAStopButtonCanBeGuardedAndOvertakesAStart(t *testing.T) {
	inBooster(t, `    - {match: mixer/stop, interlocks: [{require: 'point("panel/lamp")'}]}`+"\n", func(_ *testing.T, r *rig) {
		r.write(r.agent, "c1 panel/go true", "applied")
		r.expectState("mixer", "running")
		r.write(r.agent, "c2 panel/halt true", "rejected interlock")
		r.write(r.lead, "c3 panel/halt true", "applied")
		r.expectState("mixer", "stopped")

		r.driver.SetHooks(memdriver.Hooks{})
		wait := r.begin("c4 panel/go true")
		r.write(r.agent, "c5 panel/go true", "rejected busy")
		r.write(r.lead, "c6 panel/halt true", "applied")
		wait()
		r.expectCommand("c4", "unknown outcome_unknown")
	})
}

func TestG12AStopButtonCancelsAStartThatWaitsForASlowDevice(t *testing.T) {
	inBooster(t, "", func(_ *testing.T, r *rig) {
		r.driver.SetHooks(memdriver.Hooks{Write: func(ctx context.Context, w memdriver.Write, land func()) error {
			if w.Target == "panel/go" {
				select {
				case <-ctx.Done():
					return sdk.NotWritten(ctx.Err())
				case <-time.After(200 * time.Millisecond):
				}
			}
			land()
			return nil
		}})
		var starting sync.WaitGroup
		starting.Go(func() { _, _ = r.agent.Submit(context.Background(), requestOf("c1 panel/go true")) })
		time.Sleep(100 * time.Millisecond)
		r.write(r.lead, "c2 panel/halt true", "applied")
		starting.Wait()
		time.Sleep(time.Second)
		r.expectWrites("panel/halt=true", "panel/halt=false")
	})
}

func TestOfTwoCommandsAtOnceThatExcludeEachOtherOnePasses(t *testing.T) {
	inBooster(t, `    - {match: pump-1/start, interlocks: [{require: 'point("inlet/state") == "open"'}]}`+"\n", func(t *testing.T, r *rig) {
		r.switchOn("panel/inlet", "field/opened")
		r.driver.Set("field/closed", contracts.Bool(false))
		var both sync.WaitGroup
		both.Go(func() { _, _ = r.agent.Submit(context.Background(), requestOf("c1 "+startWord)) })
		both.Go(func() { _, _ = r.lead.Submit(context.Background(), requestOf("c2 panel/inlet false")) })
		both.Wait()
		if writes := r.driver.Writes(); len(writes) != 1 {
			t.Errorf("the devices got %v", writes)
		}
	})
}

func TestAResetNeverRestartsAMotor(t *testing.T) {
	inBooster(t, "", func(_ *testing.T, r *rig) {
		r.switchOn("panel/belt", "field/trip")
		time.Sleep(time.Minute)
		r.write(r.agent, "c1 panel/ack true", "rejected interlock")
		r.write(r.agent, "c2 panel/belt false", "applied")
		wait := r.begin("c3 panel/ack true")
		r.driver.Set("field/trip", contracts.Bool(false))
		wait()
		r.expectCommand("c3", "applied")
		r.expectWrites("panel/belt=false", "panel/ack=true", "panel/ack=false")
	})
}

func TestAValveStrokesWithoutHoldingUpItsPLCAndAcrossARestart(t *testing.T) {
	inBooster(t, "", func(t *testing.T, r *rig) {
		r.write(r.agent, "c1 panel/drain true", "applied")
		wait, began := r.begin("c2 panel/inlet true"), time.Now()
		r.driver.Set("field/closed", contracts.Bool(false))
		r.write(r.agent, "c3 panel/lamp true", "applied")
		r.write(r.agent, "c4 panel/inlet true", "rejected busy")
		r.write(r.agent, "c5 panel/drain true", "rejected interlock") // through the computed point
		r.expectState("inlet", "moving")
		if waited := time.Since(began); waited > 0 {
			t.Errorf("the others waited %v", waited)
		}
		r.restartPolicy()
		time.Sleep(20 * time.Second)
		r.switchOn("field/opened")
		wait()
		r.expectCommand("c2", "applied")
		r.expectState("inlet", "open")

		r.write(r.agent, "c6 "+startWord, "applied")
		r.write(r.lead, "c7 panel/inlet false", "rejected interlock")
		r.switchOn("field/closed")
		r.expectState("inlet", "fault")
	})
}

func TestAValveCanBeSentBackInMidStroke(t *testing.T) {
	inBooster(t, "", func(_ *testing.T, r *rig) {
		wait := r.begin("c1 panel/inlet true")
		r.write(r.lead, "c2 panel/inlet false", "applied")
		wait()
		r.expectCommand("c1", "unknown outcome_unknown")
	})
}

func TestClosingIsAStopOnlyWhereARuleSaysSo(t *testing.T) {
	for limits, want := range map[string]string{"": "rejected held", "    - {match: panel/inlet, safe_value: false}\n": "applied"} {
		t.Run(want, func(t *testing.T) {
			inBooster(t, limits, func(_ *testing.T, r *rig) {
				r.write(r.agent, "c1 "+startWord, "applied")
				r.write(r.agent, "c2 panel/inlet false", "rejected interlock")
				r.hold("field/opened")
				r.write(r.lead, "c3 panel/inlet false", want)
			})
		})
	}
}

func TestG11AHoldOnAnAreaHoldsItsMembersThroughAReloadAndARestart(t *testing.T) {
	inBooster(t, "", func(t *testing.T, r *rig) {
		if h := r.hold("works"); !slices.Equal(h.Equipment, []string{"pump-1", "inlet"}) {
			t.Errorf("it holds %v", h.Equipment)
		}
		r.write(r.agent, "c1 "+startWord, "rejected held")
		r.write(r.agent, "c2 panel/go true", "applied")
		if _, story := r.audit("inlet"); story != "lead held" {
			t.Errorf("the valve's records are %s", story)
		}

		r.edit(`"pump-*", inlet]`, `mixer]`)
		_, err := r.reload(false)
		testkit.Must(t, err)
		r.restartPolicy()
		r.write(r.agent, "c3 panel/inlet true", "rejected held")
		r.write(r.agent, "c4 panel/halt true", "rejected held")
		r.write(r.agent, "c5 panel/lamp true", "applied")

		r.edit("    works: {members: [booster]}\n", "")
		_, err = r.reload(false)
		testkit.Must(t, err)
		r.write(r.agent, "c6 panel/lamp true", "rejected held")
	})
}

func TestATimedStartOfADriveIsHeldToItsFeedback(t *testing.T) {
	inBooster(t, "    - {match: pump-1/start, max_for: 1m}\n", func(t *testing.T, r *rig) {
		r.write(r.agent, "c1 "+startWord, "applied")
		r.driver.SetHooks(memdriver.Hooks{}) // it runs on
		time.Sleep(2 * time.Minute)
		r.expectWrites("vfd/word=1151", "vfd/word=1150")
		if got := r.alarmKinds(); !slices.Equal(got, []string{"return_mismatch vfd/word"}) {
			t.Errorf("the alarms are %v", got)
		}
	})
}

func TestCheckRefusesRulesAndFeedbackThatEquipmentCannotKeep(t *testing.T) {
	for rule, want := range map[string]string{
		"{match: mixer/start, max_for: 1h}":      "is a button",
		"{match: mixer/reset, approval: person}": "mixer/start or mixer/stop",
		"{match: vfd/word, safe_value: 0}":       "the safe value 1150",
		"{match: field/mode, roles: [operator]}": "can never read as",
	} {
		set, err := rules.Load(memplant.New(t, boosterPlant+"    - "+rule+"\n", drawnSections...).Config)
		if err == nil {
			_, err = set.Lint([]contracts.Device{{Name: "field", Partial: true, Points: []contracts.Point{
				{Name: "mode", DataType: contracts.TypeUint16, Labels: []string{"run", "stop"}, Writable: true, Feedback: "moves"}, {Name: "moves", DataType: contracts.TypeBool},
			}}})
		}
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
