package alarms

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/client"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/bus"
)

func (r *rig) expectJournal(want ...string) {
	r.t.Helper()
	page, err := r.ann.Audit(r.t.Context(), contracts.AuditQuery{Target: "silo"})
	testkit.Must(r.t, err)
	var got []string
	for _, line := range slices.Backward(page.Records) {
		var record struct{ Actor, Outcome string }
		testkit.Must(r.t, json.Unmarshal(line, &record))
		got = append(got, record.Actor+" "+record.Outcome)
	}
	r.same("journal", got, want)
}

func TestAcknowledgementsAndShelvesOutliveARestartAndNotAWorsening(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.set("module/cable1", 29)
		r.expect(3*time.Second, "silo_temperature:silo warning")
		since := r.alert("silo").Since
		r.order("silo", acknowledge)
		r.order("silo", shelve(time.Minute))
		r.restart()
		r.expect(50*time.Second, "silo_temperature:silo warning acknowledged shelved")
		if now := r.alert("silo").Since; !now.Equal(since) {
			r.t.Errorf("since moved from %v to %v", since, now)
		}
		r.expect(10*time.Second, "silo_temperature:silo warning")

		r.order("silo", shelve(time.Hour))
		r.set("module/cable1", 20)
		r.expect(3*time.Second, "silo_temperature:silo warning cleared shelved")
		r.set("module/cable1", 29)
		r.expect(3*time.Second, "silo_temperature:silo warning shelved")
		r.set("module/cable1", 31)
		r.expect(3*time.Second, "silo_temperature:silo critical")

		r.order("silo", shelve(time.Hour))
		r.order("silo", contracts.Order{Kind: contracts.OrderUnshelve})
		r.expect(0, "silo_temperature:silo critical")
		r.expectJournal("ann acknowledged", "ann shelved", "ann shelved", "ann shelved", "ann unshelved")
	})
}

func TestAnOrderThatIsRefusedChangesNothing(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.set("module/cable1", 31)
		r.expect(3*time.Second, "silo_temperature:silo critical")
		alert := r.alert("silo")
		refused := func(as client.Client, alert contracts.Alert, order contracts.Order, why string) {
			r.t.Helper()
			if _, err := as.OrderAlert(r.t.Context(), alert, order); err == nil {
				r.t.Fatalf("%+v was carried out", order)
			} else {
				testkit.Contains(r.t, err.Error(), why)
			}
		}
		refused(r.agent, alert, acknowledge, "only a person")
		refused(r.agent, alert, shelve(time.Hour), "only a person")
		refused(r.agent, alert, contracts.Order{Origin: contracts.Origin{Principal: "ann"}, Kind: contracts.OrderAcknowledge}, "may not speak for")
		refused(r.ann, alert, contracts.Order{Kind: contracts.OrderShelve, For: 1e9}, "give a reason")
		refused(r.ann, alert, shelve(0), "above zero")
		refused(r.ann, alert, shelve(25*time.Hour), "at most 24h")
		refused(r.ann, alert, contracts.Order{Kind: contracts.OrderUnshelve}, "is not shelved")
		refused(r.ann, alert, contracts.Order{Kind: contracts.OrderHold, Reason: "x"}, "not an order about an alarm")
		refused(r.ann, contracts.Alert{ID: alert.ID, Target: "fan"}, acknowledge, "no alarm")
		r.stop["policy"]()
		refused(r.ann, alert, acknowledge, "must journal")
		r.start("policy")
		r.expect(0, "silo_temperature:silo critical")
		r.expectJournal("claude rejected", "claude rejected", "ann rejected")
	})
}

func TestAnOrderIsGoodOnce(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.set("module/cable1", 29)
		r.expect(3*time.Second, "silo_temperature:silo warning")
		signed, err := r.ann.SignOrder(contracts.Order{Kind: contracts.OrderAcknowledge, Alarm: "silo_temperature:silo", Target: "silo"})
		testkit.Must(r.t, err)
		send := func() error {
			_, err := bus.Ask[contracts.Alert](r.t.Context(), r.ann.Conn, contracts.Alarms, contracts.OpAlertOrder, contracts.AlertOrder{Order: signed})
			return err
		}
		testkit.Must(r.t, send())
		r.set("module/cable1", 31)
		r.expect(3*time.Second, "silo_temperature:silo critical")
		if send() == nil {
			r.t.Error("the order was taken again")
		}
		r.expect(0, "silo_temperature:silo critical")
	})
}

func TestANameMustMeanOneAlarm(t *testing.T) {
	alerts := []contracts.Alert{{ID: "silo_temperature:silo-7", Target: "silo-7"}, {ID: "sensor_fault:silo-7", Target: "silo-7"}}
	for name, want := range map[string]string{"SILO-7": "name one of silo_temperature:silo-7, sensor_fault:silo-7", "sensor_fault": "did you mean sensor_fault:silo-7?"} {
		if a, err := choose(alerts, name); err == nil {
			t.Errorf("%s chose %s", name, a.ID)
		} else {
			testkit.Contains(t, err.Error(), want)
		}
	}
}
