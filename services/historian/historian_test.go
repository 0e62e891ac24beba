package historian

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/internal/testkit/memplant"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const millYAML = `
site: mill
services:
  gauges: {devices: [tank]}
  other: {devices: [pump]}
`

var level = history.Query{Device: "tank", Point: "level", Period: tool.Period{Since: "1m"}}

func start(t *testing.T) *memplant.Plant {
	p := memplant.New(t, millYAML, Kind)
	p.Go(func(ctx context.Context) error {
		return sdk.Run(ctx, p.Env(config.HistorianService, false), Demo(nil).Run)
	})
	synctest.Wait()
	return p
}

func publish(t *testing.T, c client.Client, values map[string]contracts.Value) {
	payload, err := json.Marshal(contracts.Readings{Time: time.Now(), StaleAfter: contracts.Millis(time.Minute), Values: values})
	testkit.Must(t, err)
	testkit.Must(t, c.Conn.Retain(payload, contracts.ChannelReadings, c.Conn.Name(), "tank", "fast"))
}

// The files as they are at any moment are what a kill leaves.
func TestAKillLosesAtMostTwoSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		gauges := p.Client("gauges")
		for tenth := range int64(50) {
			publish(t, gauges, map[string]contracts.Value{"level": contracts.Int(tenth)})
			time.Sleep(100 * time.Millisecond)
			if synctest.Wait(); tenth < 20 || tenth%3 != 0 {
				continue
			}
			left := filepath.Join(t.TempDir(), "left")
			testkit.Must(t, os.CopyFS(left, os.DirFS(p.Env(config.HistorianService, false).StateDir)))
			store, err := history.Open(left, history.Settings{Keep: time.Hour})
			testkit.Must(t, err)
			result, err := store.History(level, time.Now(), time.UTC)
			testkit.Must(t, store.Close())
			if latest, _ := result.Max.AsFloat(); err != nil || float64(tenth)-latest > 19 {
				t.Fatalf("after %d tenths of a second, the disk has %v: %v", tenth, latest, err)
			}
		}
	})
}

func TestOnlyADevicesOwnerIsRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		gauges := p.Client("gauges")
		publish(t, gauges, map[string]contracts.Value{"level": contracts.Int(1)})
		time.Sleep(time.Second)
		publish(t, p.Client("other"), map[string]contracts.Value{"level": contracts.Int(99)})
		time.Sleep(time.Second)
		result, err := client.Call[history.Result](t.Context(), gauges, config.HistorianService, contracts.Call{Name: history.ToolHistory}, level)
		if err != nil || result.Max.String() != "1" {
			t.Errorf("%+v: %v", result.Figures, err)
		}
	})
}

func TestFallingBehindIsSaidAndLeavesAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		gauges := p.Client("gauges")
		// More than the inbox holds arrives while the historian waits for a driver that never lists its points.
		gauges.Conn.SetPresence(contracts.Presence{Online: true})
		testkit.Must(t, gauges.Conn.Retain([]byte(`{"name":"tank","point_count":1}`), contracts.ChannelCatalog, "gauges", "tank"))
		for range 70 {
			publish(t, gauges, map[string]contracts.Value{"level": contracts.Int(1), "ballast": contracts.Text(strings.Repeat("x", 500<<10))})
			time.Sleep(time.Millisecond)
		}
		time.Sleep(5 * time.Second)
		testkit.Contains(t, gauges.Presence(config.HistorianService).Problem, "fallen behind", "commands are not affected")
		result, err := client.Call[history.Result](t.Context(), gauges, config.HistorianService, contracts.Call{Name: history.ToolHistory}, level)
		if err != nil || result.Gaps[len(result.Gaps)-1].Reason != "historian_behind" {
			t.Errorf("%+v: %v", result.Gaps, err)
		}
		time.Sleep(complaintLasts)
		if problem := gauges.Presence(config.HistorianService).Problem; problem != "" {
			t.Errorf("it still says %q", problem)
		}
	})
}

func TestTheCSVHoldsNoFormula(t *testing.T) {
	rows := sheetOf(history.Result{Unit: "@unit", Rows: []history.Row{
		{Figures: history.Figures{Text: contracts.Text("=cmd|' /C calc'!A0")}},
		{Figures: history.Figures{Text: contracts.Text(" +1;-2\t@3")}, Gap: "=gap"},
		{Figures: history.Figures{Min: contracts.Int(-3), Mean: contracts.Int(-2), Max: contracts.Int(-1)}},
	}})
	for i, want := range []string{",,,'@unit,'=cmd|' /C calc'!A0,", ",,,'@unit,' +1;'-2\t'@3,'=gap", "-3,-2,-1,'@unit,,"} {
		if got := strings.Join(rows[i+1][1:], ","); got != want {
			t.Errorf("%q, not %q", got, want)
		}
	}
}

func TestAQuestionAboutAPartOfThePlantTakesItsCallersTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := start(t)
		gauges, asker := p.Client("gauges"), p.Client("other")
		// The first question is held up by a driver that never lists its points.
		gauges.Conn.SetPresence(contracts.Presence{Online: true})
		testkit.Must(t, gauges.Conn.Retain([]byte(`{"name":"tank","point_count":1}`), contracts.ChannelCatalog, "gauges", "tank"))
		synctest.Wait()
		answered := make(chan string, 2)
		for _, op := range []string{history.OpPart, contracts.OpCall} {
			go func() {
				_, _ = client.Ask[json.RawMessage](t.Context(), asker, config.HistorianService, op, struct{}{})
				answered <- op
			}()
			synctest.Wait()
		}
		if len(answered) > 0 {
			t.Errorf("%s was answered while the caller's first question was under way", <-answered)
		}
		testkit.Must(t, gauges.Conn.Retain([]byte(`{"online":false}`), contracts.ChannelPresence, "gauges"))
		synctest.Wait()
	})
}
