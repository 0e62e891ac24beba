package history

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/sqlite"
)

// events spells each as its time, its target and its change, and ends with their total.
func (r *rig) events(from, to time.Duration, q contracts.EventsQuery) (lines []string) {
	r.t.Helper()
	q.Since, q.Until = epoch.Add(from), epoch.Add(to)
	result, err := r.Events(r.t.Context(), plainPlant, q, q.Until)
	testkit.Must(r.t, err)
	for _, e := range result.Events {
		line := strings.TrimSpace(fmt.Sprint(e.Time.Sub(epoch), " ", e.Target, " ", Plain(e.From), ">", Plain(e.To), " ", e.Cause))
		if e.Count > 0 {
			line += fmt.Sprint(" x", e.Count, " until ", e.LastTime.Sub(epoch), " ", Plain(e.Last))
		}
		lines = append(lines, line)
	}
	return append(lines, fmt.Sprint(result.Total))
}

func TestEventsAgreeWithAListOfAllChanges(t *testing.T) {
	testkit.Property(t, func(rt *rapid.T) {
		type change struct {
			at              time.Duration
			point, from, to string
		}
		r := newRig(t, lasting)
		testkit.Must(t, r.SetUnits("plc", map[string]inbox.Spec{"setpoint": {Type: contracts.TypeInt16, Writable: true}, "level": {Type: contracts.TypeInt16}}))
		choices := map[string][]string{"on": {"true", "false"}, "mode": {`"a"`, `"b"`, `"c"`}, "setpoint": {"1", "2", "3"}, "level": {"1", "2"}}
		var all []change
		var at time.Duration
		last := map[string]string{}
		for range rapid.IntRange(1, 80).Draw(rt, "polls") {
			at += time.Duration(rapid.IntRange(1, 150).Draw(rt, "seconds")) * time.Second
			point := rapid.SampledFrom([]string{"on", "mode", "setpoint", "level"}).Draw(rt, "point")
			value := rapid.SampledFrom(append(choices[point], "")).Draw(rt, "value")
			poll := contracts.Readings{Time: epoch.Add(at), StaleAfter: contracts.Millis(day), Values: map[string]contracts.Value{point: valueOf(value)}}
			if testkit.Must(t, r.Add("modbus", "plc", point, poll)); value != "" {
				if last[point] != "" && last[point] != value && point != "level" {
					all = append(all, change{at, point, last[point], value})
				}
				last[point] = value
			}
			if chance := rapid.IntRange(0, 30).Draw(rt, "chance"); chance > 20 {
				if r.flush(at); chance == 29 {
					r.reopen()
				}
			}
		}
		from := time.Duration(rapid.Int64Range(0, int64(at/time.Second)).Draw(rt, "from")) * time.Second
		to := from + time.Duration(rapid.IntRange(1, 9000).Draw(rt, "length"))*time.Second
		q := contracts.EventsQuery{Since: epoch.Add(from), Until: epoch.Add(to), Fold: rapid.IntRange(0, 4).Draw(rt, "fold"), Limit: rapid.IntRange(1, 30).Draw(rt, "limit")}
		all = slices.DeleteFunc(all, func(c change) bool { return c.at < from || c.at > to })
		var want []string
		for _, c := range all {
			own := slices.DeleteFunc(slices.Clone(all), func(other change) bool { return other.point != c.point })
			if end := own[len(own)-1]; q.Fold == 0 || len(own) <= q.Fold {
				want = append(want, fmt.Sprint(c.at, c.point, c.to, 0, "null"))
			} else if c == own[0] {
				want = append(want, fmt.Sprint(c.at, c.point, c.to, len(own), end.to))
			}
		}
		result, err := r.Events(t.Context(), plainPlant, q, q.Until)
		var got []string
		for _, e := range result.Events {
			got = append(got, fmt.Sprint(e.Time.Sub(epoch), e.Target[len("plc/"):], e.To.String(), e.Count, e.Last.String()))
			if i := slices.IndexFunc(all, func(c change) bool { return epoch.Add(c.at).Equal(e.Time) }); i >= 0 && !e.AfterGap && e.From.String() != all[i].from {
				rt.Fatalf("%+v, and not from %s", e, all[i].from)
			}
		}
		if err != nil || result.Total != len(want) || !slices.Equal(got, want[:min(len(want), q.Limit)]) {
			rt.Fatalf("%q of %d, and not %q: %v", got, result.Total, want, err)
		}
	})
}

func TestReadingsThatAreLostAndComeBackAreEvents(t *testing.T) {
	r := newRig(t, lasting)
	unreachable := func(at time.Duration) {
		poll := contracts.Readings{Time: epoch.Add(at), StaleAfter: contracts.Millis(time.Minute), Faults: map[string]string{"level": contracts.CodeDeviceUnreachable}}
		testkit.Must(t, r.Add("modbus", "tank", "1s", poll))
	}
	r.poll(0, time.Minute, contracts.Int(1))
	r.poll(5*time.Second, time.Minute, contracts.Value{}) // a point's fault is no loss of the device
	unreachable(10 * time.Second)
	r.flush(time.Minute)
	r.reopen()
	unreachable(20 * time.Second)
	r.poll(30*time.Second, time.Minute, contracts.Int(1))
	r.Interrupt("modbus", epoch.Add(40*time.Second), contracts.CodeServiceOffline)
	r.flush(time.Minute)
	r.reopen()
	r.poll(50*time.Second, time.Minute, contracts.Int(1))
	want := []string{"10s tank >false device_unreachable", "30s tank >true", "40s tank >false service_offline", "50s tank >true", "1m50s tank >false no_data", "5"}
	for range 2 {
		if got := r.events(0, time.Hour, contracts.EventsQuery{Points: []string{"level"}}); !slices.Equal(got, want) {
			t.Errorf("%q", got)
		}
		r.flush(time.Hour)
	}
	testkit.Contains(t, fmt.Sprint(r.events(0, time.Hour, contracts.EventsQuery{Fold: 2})), "device_unreachable x5 until 1m50s false 1]")
}

func TestALoadFillsOnlyGapsAndIsAllOrNothing(t *testing.T) {
	r := newRig(t, lasting)
	r.hold(10*time.Minute, 11*time.Minute, 50)
	r.flush(11 * time.Minute)
	r.hold(11*time.Minute, 12*time.Minute, 50)
	past := []Past{
		sampled("tank/level", 20*time.Minute, time.Minute, func(time.Duration) contracts.Value { return contracts.Int(7) }),
		minutes("tank/on", "false true - false"),
	}
	past[1].Samples[2].Gap = contracts.CodeDeviceUnreachable
	backwards := minutes("tank/other", "1 2")
	slices.Reverse(backwards.Samples)
	if _, err := r.Load(append(past[:2:2], backwards)); !strings.Contains(fmt.Sprint(err), "out of order") || float(r.ask(time.Hour, "").Min) != 50 || len(r.series) != 1 {
		t.Fatalf("%d points, after: %v", len(r.series), err)
	}
	if first, again := r.load(past...), r.load(past...); first != (Loaded{20, 3}) || again != (Loaded{0, 23}) {
		t.Errorf("%+v, and then %+v", first, again)
	}
	r.hold(30*time.Minute, 31*time.Minute, 60)
	for range 2 {
		for _, step := range []string{"1m", "5m"} {
			result := r.ask(31*time.Minute, step)
			if got := fmt.Sprint(gapsOf(result), result.Rows[0].Max, result.Max); got != "[12m50s 13m0s no_data 20m0s 30m0s no_data] 7 61" {
				t.Errorf("at %s: %s", step, got)
			}
		}
		if got := fmt.Sprint(r.events(0, time.Hour, contracts.EventsQuery{Kinds: []string{EventState}})); got != "[1m0s tank/on false>true 3m0s tank/on true>false 2]" {
			t.Error(got)
		}
		r.flush(time.Hour)
		r.reopen()
	}
}

func TestLoadsThatFollowEachOtherLeaveNoGap(t *testing.T) {
	r := newRig(t, lasting)
	r.load(minutes("tank/level", "1 - - 2"))
	r.reopen()
	later := minutes("tank/level", "1 1 1 2 3 4")
	later.Samples = slices.Delete(later.Samples, 1, 3) // the first value now holds until the second
	r.load(later)
	if result := r.ask(6*time.Minute, "1m"); result.GapsTotal > 0 || float(result.Mean) != 2 {
		t.Errorf("the mean is %v, and the gaps are %v", result.Mean, gapsOf(result))
	}
}

// firstRelease writes a store in the first format, with a block of each point for each five minutes.
func firstRelease(t *testing.T, points [][]entry) (dir string) {
	dir = t.TempDir()
	db, err := sqlite.Open(filepath.Join(dir, "history.db"), migrations[:1])
	testkit.Must(t, err)
	end := epoch.Add(time.Hour).UnixMilli()
	rows := []row{{"INSERT INTO groups VALUES (1, 'modbus', 'tank', '1s', ?1, ?1 + 1, '')", []any{end}}}
	for start := epoch.UnixMilli(); start < end; start += bucketMs {
		for i, all := range points {
			if some := slices.DeleteFunc(slices.Clone(all), func(e entry) bool { return e.at < start || e.at >= start+bucketMs }); len(some) > 0 {
				rows = append(rows, row{insertions[everyChange], []any{i + 1, some[0].at, encode(some)}}, row{insertions[rolledUp], []any{i + 1, some[0].at, encode(rollUp(some))}},
					row{"REPLACE INTO points VALUES (?, 'tank', ?, 1, ?)", []any{i + 1, []string{"level", "on"}[i], some[len(some)-1].at}})
			}
		}
	}
	testkit.Must(t, (&Store{db: db}).execute(rows))
	testkit.Must(t, db.Close())
	return dir
}

func TestAnUpgradeThatIsInterruptedAtEachStepLosesNothing(t *testing.T) {
	var level, on []entry
	for second := range int64(3600) {
		level = append(level, entry{epoch.UnixMilli() + 1000*second + second%7, kindValue, rounded(20+math.Sin(float64(second)), 4).String()})
		if second%600 == 0 {
			on = append(on, entry{epoch.UnixMilli() + 1000*second, kindValue, fmt.Sprint(second%1200 == 0)})
		}
	}
	level[100].kind, level[100].text = kindGap, contracts.CodeDeviceUnreachable
	store, err := Open(firstRelease(t, [][]entry{level, on}), lasting)
	testkit.Must(t, err)
	r := &rig{store, t}
	defer func() { testkit.Must(t, r.Close()) }()
	testkit.Must(t, r.SetUnits("tank", map[string]inbox.Spec{"level": {Type: contracts.TypeFloat32}}))
	answers := func() string { return encoded([]Result{r.ask(time.Hour, "10s"), r.ask(time.Hour, "5m")}) }
	want, steps := answers(), 0
	for ; r.upgrade != nil; steps++ {
		_, err := r.db.Exec("PRAGMA query_only = 1")
		if testkit.Must(t, err); r.repack(3) == nil {
			t.Fatal("it wrote to a disk that refuses")
		}
		r.reopen()
		testkit.Must(t, r.repack(3))
		if r.reopen(); answers() != want {
			t.Fatalf("after step %d the answers differ", steps)
		}
	}
	var plain, size int
	testkit.Must(t, r.db.QueryRow("SELECT sum(substr(entries, 1, 1) != x'00'), sum(length(entries)) FROM blocks").Scan(&plain, &size))
	if steps < 6 || plain > 0 || size > 3*len(level) {
		t.Errorf("after %d steps, %d blocks are plain, and all take %d bytes", steps, plain, size)
	}
	testkit.Must(t, r.Add("modbus", "tank", "1s", contracts.Readings{Time: epoch.Add(time.Hour), StaleAfter: contracts.Millis(time.Minute), Values: map[string]contracts.Value{"on": contracts.Bool(true)}}))
	if got := fmt.Sprint(r.events(0, time.Hour, contracts.EventsQuery{Fold: 2})); got != "[1m40.002s tank >false device_unreachable 1m41.003s tank >true 10m0s tank/on true>false x6 until 1h0m0s true 3]" {
		t.Error(got)
	}
}

// BenchmarkEvents asks for the last day of 100,000 points, with one day stored and with ten. A fifth are
// bools: 100 of those change every 10 s, 2,000 every 10 minutes, and the rest four times a day.
func BenchmarkEvents(b *testing.B) {
	for _, days := range []time.Duration{1, 10} {
		r := newRig(b, lasting)
		for some := range 10 {
			var past []Past
			for i := 10_000 * some; i < 10_000*(some+1); i++ {
				interval := map[bool]time.Duration{true: 6 * time.Hour, false: days * day}[i%5 == 0]
				if i%1000 == 0 {
					interval = 10 * time.Second
				} else if i%50 == 5 {
					interval = 10 * time.Minute
				}
				past = append(past, sampled(fmt.Sprintf("d%d/p%d", i/100, i), days*day, interval+time.Duration(i%997)*time.Millisecond, func(at time.Duration) contracts.Value {
					return map[bool]contracts.Value{true: contracts.Bool(at/(interval+time.Duration(i%997)*time.Millisecond)%2 == 0), false: contracts.Int(1)}[i%5 == 0]
				}))
			}
			r.load(past...)
		}
		for _, fold := range []int{0, 3} {
			b.Run(fmt.Sprintf("%d days stored/fold %d", days, fold), func(b *testing.B) {
				for b.Loop() {
					if lines := r.events((days-1)*day+3*time.Minute, days*day-3*time.Minute, contracts.EventsQuery{Fold: fold}); len(lines) != usualEvents+1 {
						b.Fatal(lines)
					}
				}
			})
		}
	}
}

// BenchmarkLoad stores two days of 50 points that change every 10 s.
func BenchmarkLoad(b *testing.B) {
	var past []Past
	for i := range 50 {
		past = append(past, sampled(fmt.Sprint("plc/p", i), 2*day, 10*time.Second, func(at time.Duration) contracts.Value {
			return contracts.Float(math.Round(1000+50*math.Sin(at.Seconds()+float64(i)))/10, 64)
		}))
	}
	for b.Loop() {
		newRig(b, lasting).load(past...)
	}
}

func TestEquipmentThatIsChangingIsNoGap(t *testing.T) {
	r := newRig(t, lasting)
	changing, lost := contracts.CodeChanging, contracts.CodeBadReading
	for i, state := range []string{"running", changing, "stopped", lost, changing, "running", changing, lost, "stopped"} {
		poll := contracts.Readings{Time: epoch.Add(time.Duration(i) * time.Second), StaleAfter: contracts.Millis(day), Values: map[string]contracts.Value{"state": contracts.Text(state)}}
		if state == changing || state == lost {
			poll.Values, poll.Faults = nil, map[string]string{"state": state}
		}
		testkit.Must(t, r.Add("assets", "pump", "1s", poll))
	}
	for since, want := range map[time.Duration][]bool{0: {false, true, true}, 5 * time.Second: {true, true}} {
		q := contracts.EventsQuery{Since: epoch.Add(since), Until: epoch.Add(time.Minute), Kinds: []string{EventState}}
		result, err := r.Events(t.Context(), plainPlant, q, q.Until)
		testkit.Must(t, err)
		if !slices.EqualFunc(result.Events, want, func(e contracts.Event, afterGap bool) bool {
			return e.AfterGap == afterGap && (afterGap || Plain(e.From) == "running")
		}) {
			t.Errorf("since %v: %+v", since, result.Events)
		}
	}
}
