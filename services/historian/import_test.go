package historian

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/config"
)

var meter = contracts.Device{Name: "meter", Points: []contracts.Point{
	{Name: "energy", DataType: contracts.TypeUint64, Unit: "kWh"},
	{Name: "pump_on", DataType: contracts.TypeBool},
	{Name: "fault", DataType: contracts.TypeUint16, Labels: []string{"none", "overload"}},
	{Name: "batch", DataType: contracts.TypeString},
}}

func readSheet(t *testing.T, cmd importCommand, text string) ([]history.Past, error) {
	zone, err := time.LoadLocation("Europe/Berlin")
	testkit.Must(t, err)
	cmd.File, cmd.Device = filepath.Join(t.TempDir(), "log.csv"), cmp.Or(cmd.Device, "meter")
	testkit.Must(t, os.WriteFile(cmd.File, []byte(text), 0o600))
	plant := &config.Plant{Timezone: zone, Devices: []config.Device{{Name: "meter"}, {Name: "plc"}}}
	past, _, err := cmd.read(plant, []contracts.Device{meter}, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	return past, err
}

// spelled has each point's samples, with their times in UTC.
func spelled(past []history.Past, err error) (text string) {
	for _, one := range past {
		text += one.Point + ":"
		for _, s := range one.Samples {
			text += " " + s.Time.UTC().Format("15:04") + "=" + history.Plain(s.Value)
		}
		text += " until " + one.Until.UTC().Format("01-02 15:04") + "; "
	}
	return fmt.Sprint(text, err)
}

func TestATableAsPeopleSaveItGivesTheSamePast(t *testing.T) {
	const want = "energy: 13:00=1204.5 13:15=1211 until 03-25 13:30; pump_on: 13:00=true 13:15=false until 03-25 13:30; <nil>"
	for _, text := range []string{
		"time,energy,pump_on\n2025-03-25 14:00,1204.5,true\n2025-03-25 14:15,1211,false\n",
		"Export vom 26.03.2025\n\nDatum;Uhrzeit;Energy [kWh];Pump On\n25.03.2025;14:00:00;1.204,5;EIN\n\n25.03.2025;14:15:00;1211,0;aus\n",
		"Timestamp\tmeter/energy\tmeter/pump_on\tplc/other\n3/25/2025 2:15 PM\t1211\t0\t7\n3/25/2025 2:00 PM\t1,204.5\t1\t7\n",
		"Time (UTC),energy,pump_on\n,kWh,\n2025-03-25 13:00,1204.5,TRUE\n2025-03-25 13:00,1204.5,TRUE\n2025-03-25 13:15,1211,FALSE\n",
		"ts,energy,pump_on,Remarks\n1742907600,1204.5,on,checked\n1742908500000,1211,off\n",
		"Logged,energy,pump_on\n2025-03-25T08:00:00-05:00,1204.5,yes\n2025-03-25T13:15:00.000Z,1211,no\n",
	} {
		if got := spelled(readSheet(t, importCommand{}, text)); got != want {
			t.Errorf("%q gives %s", text, got)
		}
	}
}

func TestGapsAndTheHourThatComesTwice(t *testing.T) {
	const holes = "time,energy\n2025-03-25 01:00,1\n2025-03-25 01:10,\n2025-03-25 01:20,3\n2025-03-25 01:30,NaN\n2025-03-25 01:40,5\n2025-03-25 04:00,6\n"
	for _, c := range []struct {
		cmd        importCommand
		text, want string
	}{
		{importCommand{}, holes, "00:00=1 00:10= 00:20=3 00:30= 00:40=5 00:50= 03:00=6 until 03-25 03:10"},
		{importCommand{Hold: "3h"}, holes, "00:00=1 00:20=3 00:30= 00:40=5 03:00=6 until 03-25 06:00"},
		{importCommand{}, "time,energy\n2025-10-26 02:00,1\n2025-10-26 02:30,2\n2025-10-26 02:00,3\n2025-10-26 02:30,4\n2025-10-26 03:00,5\n", "00:00=1 00:30=2 01:00=3 01:30=4 02:00=5"},
		{importCommand{Timezone: "Etc/GMT-1"}, "time,energy\n2025-03-30 02:30,18446744073709551615\n", "01:30=18446744073709551615"},
		{importCommand{Device: "plc", Skip: []string{"note*"}}, "time,MAIN.Speed,Notes\n2025-03-25 01:00,1.5,x\n", "MAIN.Speed: 00:00=1.5 until 03-25 00:01; <nil>"},
	} {
		testkit.Contains(t, spelled(readSheet(t, c.cmd, c.text)), c.want)
	}
}

func TestBadRowsAreNamedAndNothingIsRead(t *testing.T) {
	for text, want := range map[string][]string{
		"time,energy,pump_on,fault\n2025-03-25 01:00,1,true,none\n2025-03-25 01:10,12x,maybe,overlod\nTotal,13\n2031-01-01 00:00,1\n2025-03-30 02:30,1\n2025-03-25 25:00,1": {
			`line 3, column B (energy): "12x" is not a number`, "line 3, column C (pump_on)", "did you mean overload", `line 4: "Total" is not a date`,
			"line 5: \"2031-01-01 00:00\" is in the future", "line 6: the clocks of Europe/Berlin skipped", "line 7",
		},
		"time,enrgy\n2025-03-25 01:00,1\n":                      {"column B (enrgy)", "did you mean energy"},
		"time,energy (MWh)\n2025-03-25 01:00,1\n":               {"nothing is converted"},
		"time,energy\n03/04/2025 01:00,1\n":                     {"--date-order dmy"},
		"time,energy\n2025-03-25 01:00,1\n2025-03-25 01:00,2\n": {"line 3: it has the time of line 2"},
		"energy,pump_on\n1,true\n":                              {"no column is headed time"},
		"time,energy\n":                                         {"no values"},
	} {
		past, err := readSheet(t, importCommand{}, text)
		if testkit.Contains(t, fmt.Sprint(err), want...); past != nil {
			t.Errorf("%q gives %s", text, spelled(past, err))
		}
	}
}

func TestADailyExportStaysAtMidnightWhenTheClocksChange(t *testing.T) {
	zone, err := time.LoadLocation("Europe/Berlin")
	testkit.Must(t, err)
	from := time.Date(2025, 3, 29, 0, 0, 0, 0, zone)
	var text strings.Builder
	w := &sheetWriter{out: csv.NewWriter(&text), zone: zone, step: (24 * time.Hour).Milliseconds()}
	w.write(contracts.SamplePage{Until: from.AddDate(0, 0, 3), Series: []contracts.Samples{
		{Device: "meter", Point: "energy", Times: []int64{from.UnixMilli()}, Values: []contracts.Value{contracts.Int(7)}},
	}}, from.UnixMilli())
	w.out.Flush()
	if want := "time,energy\n2025-03-29T00:00:00+01:00,7\n2025-03-30T00:00:00+01:00,7\n2025-03-31T00:00:00+02:00,7\n"; text.String() != want {
		t.Errorf("it is\n%s", &text)
	}
}

func TestAnExportIsImportedAsTheSameHistory(t *testing.T) {
	from := time.Date(2025, 3, 25, 0, 0, 0, 0, time.UTC)
	samples := func(point string, minutes []int64, values ...contracts.Value) contracts.Samples {
		for i := range minutes {
			minutes[i] = from.UnixMilli() + minutes[i]*60_000
		}
		return contracts.Samples{Device: "meter", Point: point, Times: minutes, Values: values}
	}
	page := contracts.SamplePage{Until: from.Add(5 * time.Hour), Series: []contracts.Samples{
		samples("energy", []int64{0, 1, 2, 3, 200}, contracts.Int(-1), contracts.Value{}, contracts.Float(1.234, 64), contracts.Int(4), contracts.Int(5)),
		samples("batch", []int64{0, 2}, contracts.Text("=A1"), contracts.Text("7")),
	}}
	page.Series[0].Incomplete = []int{3}
	var text strings.Builder
	w := &sheetWriter{out: csv.NewWriter(&text), zone: time.UTC}
	w.write(page, from.UnixMilli())
	w.row(page.Until.UnixMilli(), make([]string, 2))
	w.out.Flush()
	testkit.Contains(t, text.String(), "time,energy,batch\n2025-03-25T00:00:00Z,-1,'=A1\n", ",4 (incomplete),7\n")

	past, err := readSheet(t, importCommand{}, text.String())
	testkit.Must(t, err)
	store, err := history.Open(t.TempDir(), history.Settings{Keep: 24 * time.Hour})
	testkit.Must(t, err)
	defer store.Close()
	_, err = store.Load(past)
	testkit.Must(t, err)
	again, err := store.Samples(t.Context(), &config.Plant{}, contracts.SamplesQuery{Points: []string{"energy", "batch"}, Since: from, Until: page.Until}, from.Add(time.Hour*5+time.Second))
	for i := range again.Series {
		again.Series[i].Unit = ""
	}
	if err != nil || fmt.Sprint(again.Series) != fmt.Sprint(page.Series) {
		t.Errorf("%v, not %v: %v", again.Series, page.Series, err)
	}
}
