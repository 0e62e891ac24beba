package history

import (
	"bytes"
	"fmt"
	"image/png"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

var (
	epoch   = time.Date(2025, 3, 1, 0, 0, 0, 0, time.UTC)
	lasting = Settings{Keep: 14 * day, KeepRollups: 400 * day}
)

// rig records the point tank/level.
type rig struct {
	*Store
	t testing.TB
}

func newRig(t testing.TB, settings Settings) *rig {
	store, err := Open(t.TempDir(), settings)
	testkit.Must(t, err)
	r := &rig{store, t}
	t.Cleanup(func() { testkit.Must(t, r.Close()) })
	return r
}

func (r *rig) reopen() {
	testkit.Must(r.t, r.Close())
	var err error
	r.Store, err = Open(r.dir, *r.settings.Load())
	testkit.Must(r.t, err)
}

func (r *rig) Add(service, device, group string, poll contracts.Readings) error {
	return r.add(groupKey{service, device, group}, poll, false)
}

// poll records a fault for the zero value.
func (r *rig) poll(at, staleAfter time.Duration, value contracts.Value) {
	poll := contracts.Readings{Time: epoch.Add(at), StaleAfter: contracts.Millis(staleAfter), Values: map[string]contracts.Value{"level": value}}
	if value.IsZero() {
		poll.Values, poll.Faults = nil, map[string]string{"level": "open_circuit"}
	}
	testkit.Must(r.t, r.Add("modbus", "tank", "1s", poll))
}

func (r *rig) flush(at time.Duration) { testkit.Must(r.t, r.Flush(epoch.Add(at))) }

func (r *rig) ask(now time.Duration, step string) Result {
	result, err := r.History(Query{Device: "Tank", Point: "LEVEL", Period: tool.Period{Since: epoch.Format(time.RFC3339)}, Step: step}, epoch.Add(now), time.UTC)
	testkit.Must(r.t, err)
	return result
}

func float(v contracts.Value) float64 {
	if f, ok := v.AsFloat(); ok {
		return f
	}
	return math.NaN()
}

func gapsOf(r Result) (gaps []string) {
	for _, g := range r.Gaps {
		gaps = append(gaps, fmt.Sprintf("%v %v %s", g.From.Sub(epoch), g.To.Sub(epoch), g.Reason))
	}
	return gaps
}

// The model is a value, or NaN, for each second.
func TestRowsAgreeWithASecondBySecondModel(t *testing.T) {
	testkit.Property(t, func(rt *rapid.T) {
		const staleAfter = 90
		r := newRig(t, lasting)
		var model []float64
		for range rapid.IntRange(1, 60).Draw(rt, "polls") {
			at, n := time.Duration(len(model))*time.Second, rapid.IntRange(-4, 20).Draw(rt, "value")
			value := contracts.Int(int64(n - 5))
			if n < 0 {
				value = contracts.Value{}
			}
			r.poll(at, staleAfter*time.Second, value)
			for i := range rapid.IntRange(1, 120).Draw(rt, "seconds") {
				if model = append(model, float(value)); i >= staleAfter {
					model[len(model)-1] = math.NaN()
				}
			}
			if chance := rapid.IntRange(0, 40).Draw(rt, "chance"); chance > 32 {
				if r.flush(at); chance == 39 {
					r.reopen()
				}
			}
		}
		for _, step := range []int{20, 60, 300, 900} { // the last two are answered from roll-ups
			for i, row := range r.ask(time.Duration(len(model))*time.Second, fmt.Sprint(step, "s")).Rows {
				seconds := model[i*step : min((i+1)*step, len(model))]
				known := slices.DeleteFunc(slices.Clone(seconds), math.IsNaN)
				if (row.Gap != "") != (len(known) < len(seconds)) || row.Mean.IsZero() != (len(known) == 0) {
					rt.Fatalf("step %d: %+v for %v", step, row, seconds)
				}
				var sum float64
				for _, f := range known {
					sum += f
				}
				if len(known) > 0 && (float(row.Min) != slices.Min(known) || float(row.Max) != slices.Max(known) || math.Abs(float(row.Mean)-sum/float64(len(known))) > 1e-4) {
					rt.Fatalf("step %d: %+v for %v", step, row, seconds)
				}
			}
		}
	})
}

func TestG8FaultsAndOutagesAreGapsWithTheirCauses(t *testing.T) {
	r := newRig(t, lasting)
	r.poll(10*time.Second, time.Minute, contracts.Int(1))
	r.poll(20*time.Second, time.Minute, contracts.Value{})
	r.poll(30*time.Second, time.Minute, contracts.Int(1))
	r.Interrupt("ads", epoch.Add(35*time.Second), "not its service")
	r.Interrupt("modbus", epoch.Add(40*time.Second), contracts.CodeServiceOffline)
	r.flush(40 * time.Second)
	r.reopen()
	r.poll(30*time.Second, time.Minute, contracts.Int(1)) // as the broker has retained it
	r.poll(50*time.Second, 10*time.Second, contracts.Int(1))
	want := []string{"0s 10s no_data", "20s 30s open_circuit", "40s 50s service_offline", "1m0s 1m10s no_data"}
	result := r.ask(70*time.Second, "5s")
	if got := gapsOf(result); !slices.Equal(got, want) {
		t.Errorf("the gaps are %q", got)
	}
	for i, row := range result.Rows {
		if known := i/2%2 == 1; result.Joined(i) != known || row.Max.IsZero() == known {
			t.Errorf("row %d is %+v, and joined: %v", i, row, result.Joined(i))
		}
	}
}

func TestAQuietPushedValueEndsAnOutageOnceItIsConfirmed(t *testing.T) {
	r := newRig(t, lasting)
	confirm := func(at time.Duration) {
		poll := contracts.Readings{Time: epoch, CurrentAt: epoch.Add(at), StaleAfter: contracts.Millis(at + time.Minute), Values: map[string]contracts.Value{"level": contracts.Int(1)}}
		testkit.Must(t, r.Add("modbus", "tank", "p1", poll))
	}
	confirm(time.Second)
	r.Interrupt("modbus", epoch.Add(10*time.Second), contracts.CodeServiceOffline)
	confirm(time.Second) // as the broker has retained it
	confirm(20 * time.Second)
	if got := gapsOf(r.ask(70*time.Second, "")); !slices.Equal(got, []string{"10s 20s service_offline"}) {
		t.Errorf("the gaps are %q", got)
	}
}

func TestAPointThatIsNoLongerPublishedEnds(t *testing.T) {
	r := newRig(t, lasting)
	r.poll(0, time.Minute, contracts.Int(1))
	other := contracts.Readings{Time: epoch.Add(10 * time.Second), StaleAfter: contracts.Millis(time.Minute), Values: map[string]contracts.Value{"flow": contracts.Int(2)}}
	testkit.Must(t, r.Add("modbus", "tank", "1s", other))
	if got := gapsOf(r.ask(30*time.Second, "")); !slices.Equal(got, []string{"10s 30s no_data"}) {
		t.Errorf("the gaps are %q", got)
	}
}

func TestOneSamplesSpikeShowsInAMonthAfterItsChangesArePruned(t *testing.T) {
	r := newRig(t, lasting)
	for at := time.Duration(0); at < 30*day; at += 10 * time.Minute {
		r.poll(at, time.Hour, contracts.Int(20+int64(at/time.Hour%2)))
		if at == 3*day {
			r.poll(at+time.Second, time.Hour, contracts.Int(99))
			r.poll(at+1100*time.Millisecond, time.Hour, contracts.Int(20))
		}
		if at%(12*time.Hour) == 0 {
			r.flush(at)
		}
	}
	var oldest int64
	testkit.Must(t, r.db.QueryRow("SELECT min(start) FROM blocks").Scan(&oldest))
	if age := epoch.Add(30 * day).Sub(time.UnixMilli(oldest)); age < lasting.Keep || age > lasting.Keep+2*day {
		t.Errorf("the oldest change that is kept is %v old", age)
	}
	month := r.ask(30*day, "")
	spikes := slices.DeleteFunc(slices.Clone(month.Rows), func(row Row) bool { return float(row.Max) < 22 })
	if len(month.Rows) > usualRows || month.GapsTotal > 0 || len(spikes) != 1 || float(spikes[0].Max) != 99 || !spikes[0].Time.Equal(epoch.Add(3*day)) {
		t.Errorf("%d rows, %d gaps, and the spikes %+v", len(month.Rows), month.GapsTotal, spikes)
	}
	// In the plot, the spike is what reaches the upper quarter below the title.
	encoded, err := plot(month)
	testkit.Must(t, err)
	picture, err := png.Decode(bytes.NewReader(encoded))
	testkit.Must(t, err)
	var orange []int
	for x := range picture.Bounds().Dx() {
		if red, _, blue, _ := picture.At(x, 150).RGBA(); red > blue+0x3000 {
			orange = append(orange, x)
		}
	}
	if len(orange) == 0 || orange[0] < 100 || orange[len(orange)-1] > 220 {
		t.Errorf("the line of maxima crosses at %v", orange)
	}
}

func TestAPlotHasMaximaAboveTheMeanAboveMinimaInTheLegendsColours(t *testing.T) {
	r := newRig(t, lasting)
	for second := range 3600 {
		r.poll(time.Duration(second)*time.Second, time.Hour, contracts.Int(int64(second%2*10)))
	}
	encoded, err := plot(r.ask(time.Hour, "1m"))
	testkit.Must(t, err)
	picture, err := png.Decode(bytes.NewReader(encoded))
	testkit.Must(t, err)
	var crossed []string
	for y := 70; y < 400; y++ {
		switch red, _, blue, _ := picture.At(600, y).RGBA(); {
		case red > blue+0x3000:
			crossed = append(crossed, "orange")
		case blue > red+0x3000:
			crossed = append(crossed, "blue")
		case red < 0x8000:
			crossed = append(crossed, "black")
		}
	}
	if got := fmt.Sprint(slices.Compact(crossed)); got != "[orange black blue]" {
		t.Errorf("from the top, the lines are %s", got)
	}
}

func TestAnAxisHasRoundTicks(t *testing.T) {
	for want, c := range map[string][2]float64{"20 32 7": {21.04, 30.43}, "-200 1200 8": {-50, 1050}, "0.999 1.005 7": {0.9992, 1.0049}} {
		bottom, top, ticks := RoundAxis(c[0], c[1])
		if got := fmt.Sprintf("%.10g %.10g %d", bottom, top, ticks); got != want {
			t.Errorf("%v: %s, not %s", c, got, want)
		}
	}
}

func TestTheRateOfChangeIsThatOfTheLastUnbrokenStretch(t *testing.T) {
	r := newRig(t, lasting)
	r.poll(0, time.Hour, contracts.Int(500))
	r.poll(time.Hour, time.Hour, contracts.Value{})
	for minute := range 120 {
		r.poll(2*time.Hour+time.Duration(minute)*time.Minute, time.Hour, contracts.Int(int64(-minute)))
	}
	if rate := r.ask(4*time.Hour, "").Rate; math.Abs(float(rate.PerHour)+60) > 0.1 || !rate.From.Equal(epoch.Add(2*time.Hour)) {
		t.Errorf("%+v", rate)
	}
}

func TestValuesKeepTheirKindAndEveryDigit(t *testing.T) {
	for want, values := range map[string][]contracts.Value{
		"18446744073709551614 18446744073709551615 null": {contracts.Uint(math.MaxUint64), contracts.Uint(math.MaxUint64 - 1)},
		"0 1 null":        {contracts.Bool(true), contracts.Bool(false)},
		`null null "a b"`: {contracts.Text("12"), contracts.Text("a b")},
	} {
		r := newRig(t, lasting)
		for i, v := range append(values, values...) {
			r.poll(time.Duration(i)*time.Second, time.Hour, v)
		}
		r.flush(time.Minute)
		for _, step := range []string{"1m", "5m"} {
			if f := r.ask(5*time.Minute, step).Figures; fmt.Sprint(f.Min, f.Max, f.Text) != want {
				t.Errorf("at a step of %s: %+v, not %s", step, f, want)
			}
		}
	}
}

func TestWhatAFullDiskRefusesIsWrittenOnceThereIsRoom(t *testing.T) {
	r := newRig(t, lasting)
	r.settings.Load().MinFreeMB = 1 << 40
	r.poll(0, time.Minute, contracts.Int(7))
	testkit.Contains(t, fmt.Sprint(r.Flush(epoch)), "the disk is full")
	r.settings.Load().MinFreeMB = 0
	_, err := r.db.Exec("PRAGMA query_only = 1")
	testkit.Must(t, err)
	r.poll(time.Second, time.Minute, contracts.Int(9))
	testkit.Contains(t, fmt.Sprint(r.Flush(epoch)), "readonly")
	_, err = r.db.Exec("PRAGMA query_only = 0")
	testkit.Must(t, err)
	r.poll(2*time.Second, time.Minute, contracts.Int(8))
	r.flush(3 * time.Second)
	r.reopen()
	if f := r.ask(3*time.Second, "").Figures; fmt.Sprint(f.Min, f.Mean, f.Max) != "7 8 9" {
		t.Errorf("%+v", f)
	}
}

func TestAPollFromAWrongClockIsRefused(t *testing.T) {
	r := newRig(t, lasting)
	r.poll(time.Hour, time.Second, contracts.Int(1))
	for _, at := range []time.Time{epoch, time.Now().Add(time.Hour)} {
		poll := contracts.Readings{Time: at, StaleAfter: contracts.Millis(time.Second), Values: map[string]contracts.Value{"level": contracts.Int(2)}}
		testkit.Contains(t, fmt.Sprint(r.Add("modbus", "tank", "1s", poll)), "tank", "clocks")
	}
}

func TestABadQuerySaysWhatIsWrong(t *testing.T) {
	r := newRig(t, Settings{Keep: day, KeepRollups: day, Exclude: []string{"tank/secret*"}})
	testkit.Must(t, r.Add("modbus", "tank", "1s", contracts.Readings{
		Time: epoch, StaleAfter: contracts.Millis(time.Second), Values: map[string]contracts.Value{"level": contracts.Int(1), "secret1": contracts.Int(1)},
	}))
	for want, q := range map[string]Query{
		"neither a span":            {Period: tool.Period{Since: "01/03/2025"}},
		"must be before":            {Period: tool.Period{Since: "1h", Until: "2h"}},
		"at most 20 years":          {Period: tool.Period{Since: "0001-01-01"}},
		"use 5m or more":            {Period: tool.Period{Since: "1d"}, Step: "1s"},
		"not a whole number":        {Period: tool.Period{Since: "1m"}, Step: "500ms"},
		`no device named "tnk"`:     {Period: tool.Period{Since: "1m"}, Device: "tnk"},
		"level":                     {Period: tool.Period{Since: "1m"}, Device: "tank", Point: "levl"},
		`no register named "secret`: {Period: tool.Period{Since: "1m"}, Device: "tank", Point: "secret1"},
	} {
		_, err := r.History(q, epoch.Add(time.Minute), time.UTC)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}

func TestSettings(t *testing.T) {
	for yaml, want := range map[string]string{
		"{keep: 2W}":                      "{336h0m0s 9600h0m0s 200 [] false} <nil>",
		"{keep: 500d}":                    "{12000h0m0s 12000h0m0s 200 [] false} <nil>",
		"{keep: 30}":                      "not a span of an hour or more",
		"{keep: 30d, keep_rollups: 7d}":   "at least as long as keep",
		"{exclude: [tank]}":               "write tank/*",
		"{retention: 1d, min_free_mb: 0}": "retention",
	} {
		root, err := config.Parse("plant.yaml", []byte("site: mill\nhistorian: "+yaml))
		testkit.Must(t, err)
		plant, err := config.New(root, config.Kind{Name: config.HistorianService})
		testkit.Must(t, err)
		settings, err := LoadSettings(plant)
		testkit.Contains(t, fmt.Sprint(settings, " ", err), want)
	}
}

// BenchmarkDay asks for a day of a point that changes every second, from a
// store with a day of ten such points and from one with ten days of them.
func BenchmarkDay(b *testing.B) {
	for _, days := range []time.Duration{1, 10} {
		r := newRig(b, lasting)
		poll := contracts.Readings{StaleAfter: contracts.Millis(time.Minute), Values: map[string]contracts.Value{}}
		for at := time.Duration(0); at < days*day; at += time.Second {
			poll.Time = epoch.Add(at)
			for i := range 10 {
				poll.Values["p"+strconv.Itoa(i)] = contracts.Float(20+math.Sin(at.Seconds()+float64(i)), 32)
			}
			if testkit.Must(b, r.Add("modbus", "tank", "1s", poll)); at%bucket == 0 {
				r.flush(at)
			}
		}
		for name, step := range map[string]string{"roll-ups": "", "every change": "3m"} {
			b.Run(fmt.Sprintf("%d days stored/%s", days, name), func(b *testing.B) {
				for b.Loop() {
					result, err := r.History(Query{Device: "tank", Point: "p5", Period: tool.Period{Since: "1d"}, Step: step}, epoch.Add(days*day), time.UTC)
					if err != nil || result.GapsTotal > 0 || float(result.Max) < 20.99 {
						b.Fatal(result.Figures, err)
					}
				}
			})
		}
	}
}
