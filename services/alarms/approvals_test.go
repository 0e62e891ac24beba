package alarms

import (
	"fmt"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/config"
)

func TestAnApprovalIsNewsOnceAndItsExpiryIsFoundAfterThePolicyWasAway(t *testing.T) {
	inPlant(t, "policy:\n  rules: [{match: fan/*, roles: [operator], approval: person}]\n", func(r *rig) {
		r.stop[contracts.Policy]()
		r.stop["field"]()
		r.start(contracts.Policy, allowWrites)
		r.start("field", allowWrites)
		r.expect(settled)
		o, err := r.agent.Submit(r.t.Context(), contracts.Request{Device: "module", Point: "relay", Action: contracts.ActionWrite, Value: contracts.Bool(true), Reason: "warm"})
		testkit.Must(r.t, err)
		open := approvalChanges(r.t.Context(), r.ann, nil)
		if len(open) != 1 || open[0].Summary != "start fan" || open[0].CommandID != o.CommandID {
			r.t.Fatalf("got %+v, for %+v", open, o)
		}
		expectNoNews := func() {
			time.Sleep(settled)
			if changed := approvalChanges(r.t.Context(), r.ann, open); changed != nil {
				r.t.Fatalf("got %+v", changed)
			}
		}
		r.stop[contracts.Policy]()
		expectNoNews()
		r.start(contracts.Policy, allowWrites)
		expectNoNews()
		r.stop[contracts.Policy]()
		r.stop[contracts.Alarms]()
		time.Sleep(time.Until(o.ExpiresAt))
		r.start(contracts.Policy, allowWrites)
		time.Sleep(time.Second)
		testkit.Contains(r.t, fmt.Sprintf("%+v", approvalChanges(r.t.Context(), r.ann, open)), "Status:expired")
	})
}

func allowWrites(o *sdk.Options) { o.AllowWrites = true }

func TestAnApprovalNamesTheActionHoweverItsValueIsSpelled(t *testing.T) {
	for spelled, value := range map[contracts.Value]contracts.Value{contracts.Int(1): contracts.Bool(true), contracts.Text("15"): contracts.Int(15)} {
		start := config.Action{Name: config.Start, Write: config.Write{Point: "plc/word", Value: spelled}}
		plant := &config.Plant{Assets: config.Assets{Motors: []config.Motor{{Equipment: config.Equipment{Name: "fan", Actions: []config.Action{start}}}}}}
		if text := inPlantsWords(plant, contracts.Outcome{Device: "plc", Point: "word", Value: value}); text != "start fan" {
			t.Errorf("with start: %s, it asks to %s", spelled, text)
		}
	}
}
