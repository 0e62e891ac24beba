package alarms

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/internal/testkit/membus"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/client"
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

// delayOrders has each order reach the policy late, as when that is paused.
func (r *rig) delayOrders(by time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.divert = func(m membus.Message) bool {
		late := strings.HasSuffix(m.Topic, "/request/alarms")
		if late {
			time.AfterFunc(by, func() { r.Broker.Deliver(m) })
		}
		return late
	}
}

func (r *rig) orderFails(as client.Client, order contracts.Order, code, text string) {
	r.t.Helper()
	_, err := as.OrderAlert(r.t.Context(), r.alert("silo"), order)
	if err == nil || contracts.AsError(err, "").Code != code {
		r.t.Fatalf("%s should fail with %s: %v", order.Kind, code, err)
	}
	testkit.Contains(r.t, err.Error(), text)
}

func TestG13AnUnansweredOrderEndsAsTheJournalSays(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.set("module/cable1", 29)
		r.expect(3*time.Second, "silo_temperature:silo warning")
		r.delayOrders(12 * time.Second)
		r.orderFails(r.ann, acknowledge, contracts.CodeNoAnswer, "not known yet")
		r.orderFails(r.ann, shelve(time.Hour), contracts.CodeBusy, "nothing has changed")
		r.expect(3*time.Second, "silo_temperature:silo warning")

		r.delayOrders(8 * time.Second)
		r.orderFails(r.ann, acknowledge, contracts.CodeNoAnswer, "not known yet")
		r.expect(4*time.Second, "silo_temperature:silo warning acknowledged")
		r.orderFails(r.ann, shelve(time.Hour), contracts.CodeNoAnswer, "not known yet")
		r.stop[contracts.Alarms]()
		time.Sleep(time.Minute)
		r.start(contracts.Alarms)
		r.expect(time.Second, "silo_temperature:silo warning acknowledged shelved")

		r.delayOrders(time.Hour) // it never arrives
		r.orderFails(r.ann, contracts.Order{Kind: contracts.OrderUnshelve}, contracts.CodeNoAnswer, "not known yet")
		r.expect(orderLife, "silo_temperature:silo warning acknowledged shelved")
		r.delayOrders(0)
		r.order("silo", contracts.Order{Kind: contracts.OrderUnshelve})
		r.expectJournal("ann rejected", "ann acknowledged", "ann shelved", "ann unshelved")
	})
}

func TestG13AnOrderCoversTheAlarmAsItWasSeen(t *testing.T) {
	for order, events := range map[contracts.Order][]string{
		acknowledge:       {"3 acknowledged silo_temperature:silo bob", "4 worsened silo_temperature:silo"},
		shelve(time.Hour): {"3 shelved silo_temperature:silo bob", "4 unshelved silo_temperature:silo"},
	} {
		t.Run(string(order.Kind), func(t *testing.T) {
			inPlant(t, "", func(r *rig) {
				r.set("module/cable1", 29)
				r.expect(3*time.Second, "silo_temperature:silo warning")
				r.delayOrders(4 * time.Second)
				time.AfterFunc(100*time.Millisecond, func() { r.set("module/cable1", 31) })
				r.orderFails(r.Add("bob", contracts.KindPerson, "operator"), order, codeAlarmChanged, "the order is journaled")
				r.expect(0, "silo_temperature:silo critical")
				r.expectEvents(append([]string{"1 raised silo_temperature:silo", "2 worsened silo_temperature:silo"}, events...)...)
				r.expectJournal("bob " + strings.Fields(events[0])[1])
			})
		})
	}
}

func TestG13OfTwoWhoAcknowledgeAtOnceTheLoserIsToldAndNotJournaled(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.set("module/cable1", 29)
		r.expect(3*time.Second, "silo_temperature:silo warning")
		bob, alert := r.Add("bob", contracts.KindPerson, "operator"), r.alert("silo")
		r.delayOrders(time.Second)
		go func() { _, _ = bob.OrderAlert(r.t.Context(), alert, acknowledge) }()
		synctest.Wait()
		r.orderFails(r.ann, acknowledge, contracts.CodeInvalidArguments, "bob has acknowledged")
		r.expectJournal("bob acknowledged")
	})
}

func TestAShelfCoversAnAlarmThatLeftTheListMeanwhile(t *testing.T) {
	b := openBoard(t, t.TempDir())
	b.show(contracts.SeverityWarning, "")
	b.obey(t, acknowledge)
	sent := b.send(t, shelve(time.Hour))
	b.show("", "")
	b.carryOut(sent, time.Now())
	b.show(contracts.SeverityWarning, "")
	if got := b.list().Alerts; len(got) != 1 || !got[0].Active || !got[0].IsShelved() {
		t.Errorf("got %+v", got)
	}
}

func TestG11OnlyAnApproverShelvesACriticalAlarm(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		bob := r.Add("bob", contracts.KindPerson, "operator")
		r.set("module/cable1", 29)
		r.expect(3*time.Second, "silo_temperature:silo warning")
		_, err := bob.OrderAlert(r.t.Context(), r.alert("silo"), shelve(time.Hour))
		testkit.Must(r.t, err)
		r.set("module/cable1", 31)
		r.expect(3*time.Second, "silo_temperature:silo critical")
		r.orderFails(bob, shelve(time.Hour), contracts.CodeForbidden, "approver")
		r.orderFails(r.Add("eve", contracts.KindPerson), shelve(time.Hour), contracts.CodeForbidden, "role")
		r.expect(0, "silo_temperature:silo critical")
		r.order("silo", shelve(time.Hour))
		r.expect(0, "silo_temperature:silo critical shelved")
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
