package alarm

import (
	"encoding/json"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

// at is a silo with the limits 28 and 30.
func at(celsius float64) Finding {
	return Finding{ID: "silo", Levels: []Level{
		{Severity: contracts.SeverityWarning, Present: celsius > 28, Gone: celsius <= 27.5},
		{Severity: contracts.SeverityCritical, Present: celsius > 30, Gone: celsius <= 29.5},
	}}
}

func TestAFlickeringInputCannotPutAnAlarmOff(t *testing.T) {
	hot, cool, blind := at(31), at(20), Finding{Blind: "no value"}
	hot.Delay = 4 * time.Second
	for name, c := range map[string]struct {
		findings []Finding
		active   bool
	}{
		"hot for less than the delay": {[]Finding{hot, hot, hot, hot}, false},
		"hot for the delay":           {[]Finding{hot, hot, hot, hot, hot}, true},
		"cool in between":             {[]Finding{hot, hot, cool, hot, hot, hot}, false},
		"faulty in between":           {[]Finding{hot, blind, hot, blind, hot}, true},
		"faulty from then on":         {[]Finding{hot, blind, blind, blind, blind, blind}, false},
	} {
		var a Alarm
		for second, f := range c.findings {
			a.Observe(f, time.Unix(int64(second), 0))
		}
		if a.Active != c.active {
			t.Errorf("%s: active is %v", name, a.Active)
		}
	}
}

func TestAlarmsKeepTheirPromisesWhateverHappens(t *testing.T) {
	probes := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b"}), rapid.ID)
	seen := map[contracts.Change]bool{}
	testkit.Property(t, func(t *rapid.T) {
		var (
			a   Alarm
			now = time.Unix(1e9, 0).UTC()
			// told is the alarm as one who has only its transitions knows it.
			told contracts.Alert
			// hadValue has the probes that gave a value at some time in this occurrence.
			hadValue = map[string]bool{}
			delay    = time.Duration(rapid.IntRange(0, 2).Draw(t, "delay")) * time.Second
			hotSince time.Time
		)
		tell := func(transitions ...contracts.Transition) {
			for _, transition := range transitions {
				told, seen[transition.Change] = transition.Alert, true
			}
		}
		must := func(holds bool, promise string) {
			if !holds {
				t.Fatalf("%s: %+v", promise, a)
			}
		}
		ifListed := func(order func(*rapid.T)) func(*rapid.T) {
			return func(t *rapid.T) {
				if !a.Listed() {
					t.Skip("not listed")
				}
				was := a
				order(t)
				must(a.Active == was.Active && a.Severity == was.Severity, "no order clears or eases an alarm")
			}
		}
		observe := func(t *rapid.T) {
			now = now.Add(time.Second)
			celsius := rapid.SampledFrom([]float64{20, 27.8, 29, 29.8, 31}).Draw(t, "celsius")
			f := at(celsius)
			f.Delay, f.Missing, f.Causes = delay, probes.Draw(t, "missing"), probes.Draw(t, "causes")
			blind := rapid.IntRange(0, 4).Draw(t, "blind") == 0
			if blind {
				f = Finding{Blind: "no value"}
			}
			was := a
			tell(a.Observe(f, now)...)

			better := was.Active && (!a.Active || a.Severity.Rank() < was.Severity.Rank())
			worse := a.Active && (!was.Active || a.Severity.Rank() > was.Severity.Rank())
			lost := slices.ContainsFunc(f.Missing, func(probe string) bool { return hadValue[probe] })
			must(!blind || !better && !worse, "a bad input changes nothing")
			must(!lost || !better, "a lost probe does not make it better")
			must(blind || lost || celsius != 20 || !a.Active, "a whole, cool reading clears it")
			must(celsius != 27.8 || a.Active == was.Active, "the deadband neither raises nor clears")
			must(!worse || !a.Acknowledged, "what is worse wants acknowledging")
			must(a.Listed() || !was.Listed() || was.Acknowledged, "it leaves the list only once acknowledged")
			must(!a.IsShelved() || now.Before(a.Shelved.Until), "a shelf ends")
			must(!a.IsShelved() || !a.Active || a.Severity.Rank() <= was.ShelvedSeverity.Rank(), "a shelf hides nothing worse")
			if !blind && celsius <= 28 {
				hotSince = time.Time{}
			} else if !blind && hotSince.IsZero() {
				hotSince = now
			}
			if !blind && celsius > 28 {
				must(was.Active || a.Active == (now.Sub(hotSince) >= delay), "it is raised when its delay is up, and no sooner")
			}
			for _, probe := range []string{"a", "b"} {
				hadValue[probe] = a.Active && (hadValue[probe] || !blind && !slices.Contains(f.Missing, probe))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"observe": observe, "observe again": observe, "observe once more": observe,
			"acknowledge": ifListed(func(*rapid.T) { tell(a.Acknowledge(now, "ann", "")) }),
			"shelve": ifListed(func(t *rapid.T) {
				tell(a.Shelve(now, "ann", "why", time.Duration(rapid.IntRange(1, 5).Draw(t, "for"))*time.Second))
			}),
			"unshelve": ifListed(func(*rapid.T) { tell(a.Unshelve(now, "ann", "")) }),
			"restart": func(*rapid.T) {
				stored, err := json.Marshal(a)
				a, hotSince = Alarm{}, time.Time{}
				must(err == nil && json.Unmarshal(stored, &a) == nil, "it can be stored")
			},
			"": func(*rapid.T) {
				must(told.Active == a.Active && told.Severity == a.Severity && told.Acknowledged == a.Acknowledged && told.IsShelved() == a.IsShelved(),
					"every change is a transition")
			},
		})
	})
	if len(seen) != 7 {
		t.Errorf("only these changes were tried: %v", seen)
	}
}
