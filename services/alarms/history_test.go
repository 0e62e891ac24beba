package alarms

import (
	"testing"
	"time"
)

func TestAFrozenPointIsAnAlarmThatARestartDoesNotClear(t *testing.T) {
	inPlant(t, `  rules: [{name: frozen, when: 'unchanged_for("hall/air") > 60'}]`, func(r *rig) {
		r.expect(40 * time.Second)
		r.expectUnobserved("rule:frozen")
		r.reload("> 60'}", "> 60', severity: critical}")
		r.expect(30*time.Second, "rule:frozen critical")
		r.restart()
		r.expect(settled, "rule:frozen critical blind")
		r.set("hall/air", 21)
		r.expect(settled, "rule:frozen critical cleared")
		r.expectUnobserved()
	})
}

func TestARateIsAnAlarmAndNeverSpansAnOutage(t *testing.T) {
	inPlant(t, `  rules: [{name: falling, when: 'rate("hall/air", "1m") < -100'}]`, func(r *rig) {
		r.set("hall/air", 50)
		r.expect(2 * time.Minute)
		r.unplug("hall")
		time.Sleep(4 * time.Second)
		r.set("hall/air", 20)
		r.unplug("")
		time.Sleep(2 * time.Minute)
		if reason := r.lastReason("rule:falling"); reason != "" {
			t.Fatal(reason)
		}
		for i := range 60 {
			r.set("hall/air", 20-float64(i)/10)
			time.Sleep(time.Second)
		}
		if !r.alert("rule:falling").Active {
			t.Fatal("a fall of 360 an hour raised nothing")
		}
	})
}

func TestARateNeverSpansAChangeOfDefinition(t *testing.T) {
	inPlant(t, "  rules: []", func(r *rig) {
		r.set("hall/air", 20)
		r.expect(settled) // or the rule's first reading may be the value from before
		r.reload("rules: []", `rules: [{name: jump, when: 'abs(rate("sums/air", "20s")) > 1'}]`,
			"  motors:", `  computed: {sums: {air: {value: 'point("hall/air") * 2'}}}`+"\n  motors:")
		r.expect(time.Minute)
		r.expectUnobserved()
		r.reload("* 2", "* 3")
		r.expect(time.Minute)
		r.expectUnobserved()
	})
}
