package alarms

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/alarms/internal/watch"
)

func (r *rig) tryWatch(c client.Client, condition string, span time.Duration) (contracts.Watch, error) {
	return c.OrderWatch(r.t.Context(), contracts.Order{Kind: contracts.OrderWatch, Condition: condition, Reason: "Open the doors.", For: contracts.Millis(span)})
}

func (r *rig) addWatch(condition string, span time.Duration) contracts.Watch {
	r.t.Helper()
	w, err := r.tryWatch(r.agent, condition, span)
	testkit.Must(r.t, err)
	return w
}

func (r *rig) unwatch(c client.Client, id string) error {
	_, err := c.OrderWatch(r.t.Context(), contracts.Order{Kind: contracts.OrderUnwatch, Alarm: id})
	return err
}

func TestAWatchOutlivesARestartAndAReloadAndFiresOnce(t *testing.T) {
	inPlant(t, "  max_shelve: 1h\n", func(r *rig) {
		r.set("hall/air", 20)
		r.expect(settled)
		w := r.addWatch(`point("hall/air") > 30`, 0)
		if !w.FiredAt.IsZero() || w.By != "claude" || time.Until(w.Expires).Round(time.Minute) != usualWatch {
			r.t.Fatalf("got %+v", w)
		}
		r.restart()
		r.reload("1h", "2h")
		r.expect(settled)
		testkit.Contains(r.t, fmt.Sprint(r.tool("{}").Watches), w.ID, "Open the doors.")

		r.set("hall/air", 31)
		r.expect(3*time.Second, w.ID+" warning")
		testkit.Contains(r.t, fmt.Sprint(r.alert(w.ID)), "hall/air watch", "claude", "Open the doors.", "hall/air is 31 °C")
		r.restart()
		r.set("hall/air", 20)
		r.expect(3*time.Second, w.ID+" warning cleared")
		r.set("hall/air", 31)
		r.expect(settled, w.ID+" warning cleared")
		r.order(w.ID, acknowledge)
		r.expect(settled)
		r.expectEvents("1 raised "+w.ID, "2 cleared "+w.ID, "3 acknowledged "+w.ID+" ann")

		page, err := r.ann.Audit(r.t.Context(), contracts.AuditQuery{Actor: "claude"})
		testkit.Must(r.t, err)
		testkit.Contains(r.t, fmt.Sprintf("%s", page.Records), `"outcome":"watched"`, w.ID, "hall/air", `"signed"`)
		if held := r.addWatch(`point("hall/air") > 30`, 0); held.FiredAt.IsZero() {
			r.t.Errorf("it should say that it holds already: %+v", held)
		}
	})
}

func TestAWatchSeesAFrozenValueAndIsOverWhenItExpiresOrIsEnded(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.expect(settled)
		frozen := r.addWatch(`unchanged_for("hall/air") > 20`, time.Hour)
		testkit.Contains(r.t, frozen.CannotFire, "for now", "history")
		const hot = `point("hall/roof") > 30`
		r.addWatch(hot, 10*time.Second)
		mine, theirs := r.addWatch(hot, 0), r.addWatch(hot, 0)
		testkit.Contains(r.t, fmt.Sprint(r.unwatch(r.Add("other", contracts.KindAgent, "operator"), mine.ID)), "only claude, or a person")
		testkit.Must(r.t, r.unwatch(r.agent, mine.ID))
		testkit.Must(r.t, r.unwatch(r.ann, theirs.ID))
		testkit.Contains(r.t, fmt.Sprint(r.unwatch(r.agent, mine.ID)), "or it is over")
		r.expect(settled)
		r.set("hall/roof", 40)
		r.expect(settled, frozen.ID+" warning")
		testkit.Must(r.t, r.unwatch(r.agent, frozen.ID))
		r.expect(0, frozen.ID+" warning cleared") // an agent cannot take it from people's sight
		if left := r.list().Watches; left != nil {
			r.t.Errorf("still open: %+v", left)
		}
	})
}

func TestAWatchThatCouldNeverBeEvaluatedOrIsOneTooManyIsRefused(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.expect(settled)
		for condition, want := range map[string]string{
			`point("hall/ar") > 1`:            "air",
			`point("hal/air") > 1`:            "did you mean hall",
			`point("module/trip") > 1`:        "condition:",
			`point("fan/state") == 1`:         "condition:",
			`point("fan/state") == "tripped"`: "one of fault, running, stopped",
			`point("hall/air")`:               "true or false",
			`rate("module/trip", "5m") > 1`:   "condition:",
			`1 > 0`:                           "must read from 1",
			`value > point("hall/air")`:       "condition:",
			strings.Repeat("(", 2000) + "1)":  "longer than",
		} {
			_, err := r.tryWatch(r.agent, condition, 0)
			testkit.Contains(r.t, fmt.Sprint(err), want)
		}
		const hot = `point("hall/air") > 99`
		_, err := r.tryWatch(r.agent, hot, longestWatch+time.Second)
		testkit.Contains(r.t, fmt.Sprint(err), "at most 30 days")
		_, err = r.tryWatch(r.Client(contracts.Viewer), hot, 0)
		testkit.Contains(r.t, fmt.Sprint(err), "only an agent or a person")

		for range mostWatchesEach {
			r.addWatch(hot, 0)
		}
		_, err = r.tryWatch(r.agent, hot, 0)
		testkit.Contains(r.t, fmt.Sprint(err), "claude has 25 watches")
		_, err = r.tryWatch(r.Add("roleless", contracts.KindAgent), hot, 0)
		testkit.Must(r.t, err)
	})
}

func TestAnAgentCannotRaiseMoreAlarmsThanItMayHaveWatches(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.set("hall/air", 0)
		r.expect(settled)
		for i := range mostWatchesEach {
			r.addWatch([]string{`point("fan/state") == "stopped"`, `1 / point("hall/air") > 1`}[i%2], settled)
		}
		time.Sleep(2 * settled)
		list := r.list()
		_, err := r.tryWatch(r.agent, `point("hall/air") > 1`, 0)
		if testkit.Contains(r.t, fmt.Sprint(err), "claude has 25 watches"); len(list.Alerts) != mostWatchesEach || list.Watches != nil {
			r.t.Fatalf("got %+v", list)
		}
		r.stop[contracts.Alarms]()
		b := openBoard(r.t, r.Env(contracts.Alarms, false).StateDir)
		for _, later := range []time.Duration{time.Hour, firedLife, firedLife + time.Second} {
			if len(b.watches) == 0 && later <= firedLife {
				r.t.Fatalf("they are forgotten before %v", later)
			}
			b.observe(b.withWatches(r.emptySet(), time.Now().Add(later)).Judge(watch.Survey{}, new(watch.History)), time.Now().Add(later))
		}
		if len(b.watches)+len(b.alarms) != 0 {
			r.t.Errorf("after a day there are %d watches and %d alarms", len(b.watches), len(b.alarms))
		}
	})
}

func (r *rig) emptySet() *watch.Set {
	set, err := watch.Load(config.Without("s"), watch.Options{})
	testkit.Must(r.t, err)
	return set
}

func TestAWatchWhosePointIsGoneOrRedefinedSaysSoAndNeverFires(t *testing.T) {
	inPlant(t, "", func(r *rig) {
		r.set("module/cable2", 25)
		r.reload("module/cable*", "module/cable1")
		r.expect(settled)
		gone, changed := r.addWatch(`point("hall/air") > 30`, 0), r.addWatch(`point("silo/max_temp_c") > 24`, 0)
		r.reload(", hall]", "]", "module/cable1", "module/cable2")
		r.restart()
		r.expect(settled, "unobserved:"+gone.ID+" warning", "unobserved:"+changed.ID+" warning")
		testkit.Contains(r.t, fmt.Sprint(r.list().Watches), "hall/air has been removed or redefined", "silo/max_temp_c has been removed or redefined")
		testkit.Must(r.t, r.unwatch(r.agent, gone.ID))
		r.expect(0, "unobserved:"+gone.ID+" warning cleared", "unobserved:"+changed.ID+" warning")
	})
}
