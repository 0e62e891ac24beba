package historian

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// incompleteMark follows a value that was derived without some of its inputs, so that no spreadsheet takes it for a whole one.
const incompleteMark = " (incomplete)"

type exportCommand struct {
	Points []string `arg:"" optional:"" sep:"none" help:"Points as device/point, devices, equipment or areas, with *."`
	Device string   `placeholder:"NAME" help:"All the points of this device."`
	Since  string   `default:"1h" placeholder:"WHEN" help:"A span such as 12h or 7d, a date, or a time (1h)."`
	Until  string   `placeholder:"WHEN" help:"Like --since (now)."`
	Step   string   `placeholder:"SPAN" help:"Give the values at this interval, in place of a row for each change."`
}

func (cmd *exportCommand) Run(ctx context.Context, env *cli.Env) (err error) {
	query := contracts.SamplesQuery{Points: cmd.Points}
	if cmd.Device != "" {
		query.Points = append(query.Points, cmd.Device+"/*")
	}
	if len(query.Points) == 0 {
		return errors.New("name the points or devices to export")
	}
	sheet := &sheetWriter{out: csv.NewWriter(env.Stdout)}
	if cmd.Step != "" {
		step, err := tool.ParseSpan(cmd.Step)
		if sheet.step = step.Milliseconds(); err != nil || step < 100*time.Millisecond {
			return fmt.Errorf("--step: %.40q is not a span of 100ms or more, such as 15m", cmd.Step)
		}
	}
	c, err := env.Connect(ctx, "")
	if err != nil {
		return err
	}
	defer c.Conn.Close()
	sheet.zone = c.Plant.Timezone
	if query.Since, query.Until, err = c.Plant.InShifts(tool.Period{Since: cmd.Since, Until: cmd.Until}, time.Now()).Times(time.Now(), sheet.zone); err != nil {
		return err
	}
	for query.Since.UnixMilli() < query.Until.UnixMilli() {
		page, err := client.Ask[contracts.SamplePage](ctx, c, config.HistorianService, contracts.OpSamples, query)
		if err != nil {
			return err
		}
		// A point that appears meanwhile must not move the columns.
		query.Points = nil
		for _, s := range page.Series {
			query.Points = append(query.Points, s.Device+"/"+s.Point)
		}
		sheet.write(page, query.Since.UnixMilli())
		query.Since = page.Until
	}
	if sheet.step == 0 {
		sheet.row(query.Until.UnixMilli(), make([]string, len(sheet.cells))) // says until when the last values held
	}
	sheet.out.Flush()
	return sheet.out.Error()
}

// sheetWriter writes pages of samples as rows, in which an empty cell is a time without a value.
type sheetWriter struct {
	out  *csv.Writer
	zone *time.Location
	step int64
	// cells are the last row, which was written for the time at.
	cells []string
	at    int64
	// repeat is how often a row is repeated while nothing changes, or an import would take that for a hole in the file.
	repeat int64
}

func (w *sheetWriter) write(page contracts.SamplePage, since int64) {
	var times []int64
	for _, s := range page.Series {
		times = append(times, s.Times...)
	}
	slices.Sort(times)
	end, _ := slices.BinarySearch(times, page.Until.UnixMilli())
	if times = slices.Compact(times[:end]); w.cells == nil {
		w.header(page.Series)
		w.cells, w.repeat = make([]string, len(page.Series)), max(usualInterval(times), shortestHole/2).Milliseconds()
	}
	if w.step > 0 {
		times = history.RoundTimes(since, page.Until.UnixMilli(), w.step, w.zone)
	}
	for _, at := range times {
		cells := make([]string, len(page.Series))
		for i, s := range page.Series {
			n, _ := slices.BinarySearch(s.Times, at+1)
			cells[i] = history.Plain(s.Values[n-1])
			if _, isNumber := s.Values[n-1].AsFloat(); !isNumber {
				cells[i] = inert(cells[i])
			}
			if _, found := slices.BinarySearch(s.Incomplete, n-1); found {
				cells[i] += incompleteMark
			}
		}
		if w.step > 0 || !slices.Equal(cells, w.cells) {
			w.row(at, cells)
		}
	}
}

func (w *sheetWriter) header(series []contracts.Samples) {
	header := []string{"time"}
	several := slices.ContainsFunc(series, func(s contracts.Samples) bool { return s.Device != series[0].Device })
	for _, s := range series {
		if several {
			s.Point = s.Device + "/" + s.Point
		}
		header = append(header, inert(s.Point))
	}
	_ = w.out.Write(header) // the writer keeps its error
}

func (w *sheetWriter) row(at int64, cells []string) {
	write := func(at int64, cells []string) {
		_ = w.out.Write(append([]string{time.UnixMilli(at).In(w.zone).Format("2006-01-02T15:04:05.999Z07:00")}, cells...)) // likewise
	}
	for held := w.step == 0 && slices.Max(w.cells) != ""; held && at-w.at > w.repeat*3/2; {
		w.at += w.repeat
		write(w.at, w.cells)
	}
	write(at, cells)
	w.at, w.cells = at, cells
}
