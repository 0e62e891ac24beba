package console

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	pointsPerPage = 50
	trendsAtOnce  = 2
)

// lateReading names no cause, since a service that waits for a silent device looks like a silent service.
const lateReading = "no reading has come in time"

func isLate(err error) bool {
	return err != nil && contracts.AsError(err, "").Code == contracts.CodeNoAnswer
}

type deviceView struct {
	Name, Search, Under string
	Status              contracts.DeviceStatus
	// Err is why there are no current values.
	Err    error
	Points []pointRow
	// First and Last count from 1. Previous and Next are offsets.
	First, Last, Total, Previous, Next int
}

type pointRow struct {
	contracts.Point
	Reading contracts.Reading
	// Stale says that Reading is only the last that was good.
	Stale bool
	Trend *trend
}

// readPoints adds nothing to the load of a device that is polled.
func readPoints(ctx context.Context, v *visit, points []string) []insight.Reading {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	readings := insight.Read(ctx, v.client, points, contracts.ReadQuery{Passive: true})
	for i, r := range readings {
		if r.Quality == contracts.CodeNoAnswer {
			readings[i].Detail = lateReading
		}
	}
	return readings
}

func devicePage(ctx context.Context, v *visit) (d deviceView) {
	d.Name, d.Search, d.Under = v.PathValue("device"), v.field("search"), v.field("under")
	_, err := v.client.Plant.Owner(d.Name)
	if v.missing = err; err != nil {
		return d
	}
	offset, _ := strconv.Atoi(v.field("offset"))
	offset = max(offset, 0)
	listing, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	page, err := v.client.Points(listing, contracts.PointsQuery{Device: d.Name, Search: d.Search, Under: d.Under, Offset: offset, Limit: pointsPerPage})
	if err == nil {
		d.Total, d.Points = page.Total, tool.Each(page.Points, func(p contracts.Point) pointRow { return pointRow{Point: p, Stale: true} })
		together(func() { d.read(ctx, v) }, func() { d.addTrends(ctx, v) })
	} else if d.Err = err; d.Under == "" {
		d.recall(ctx, v, offset)
		d.addTrends(ctx, v)
	}
	if d.First, d.Last, d.Previous = offset+1, offset+len(d.Points), max(offset-pointsPerPage, 0); d.Last < d.Total {
		d.Next = d.Last
	}
	return d
}

// read gives each point its reading or, if there is none, its last good one.
func (d *deviceView) read(ctx context.Context, v *visit) {
	var names []string
	for i := range d.Points {
		if p := &d.Points[i].Point; !p.Branch || p.DataType != "" {
			names = append(names, p.Name)
		}
	}
	if names == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var page contracts.ReadPage
	var statusErr error
	together(
		func() {
			page, d.Err = v.client.Read(ctx, contracts.ReadQuery{Device: d.Name, Points: names, Passive: true})
		},
		func() { d.Status, statusErr = v.client.Status(ctx, d.Name, names...) })
	if d.Err != nil {
		page.Readings = d.Status.LastGood
	}
	// A service that gives a status at once is not what keeps the read waiting.
	if statusErr == nil && isLate(d.Err) {
		d.Err = errors.New(d.Name + " does not answer")
	}
	for i := range d.Points {
		row := &d.Points[i]
		at := slices.IndexFunc(page.Readings, func(r contracts.Reading) bool { return r.Point == row.Name })
		if row.Stale = d.Err != nil; !row.Stale {
			at = slices.Index(names, row.Name)
		}
		if at >= 0 {
			row.Reading = page.Readings[at]
		}
	}
}

// recall lists the points from the history, while their driver is away.
func (d *deviceView) recall(ctx context.Context, v *visit, offset int) {
	last := remember(ctx, v, "last good", func() (contracts.LastGoodPage, error) {
		query := contracts.LastGoodQuery{Device: d.Name, Search: d.Search, Offset: offset, Limit: pointsPerPage}
		return client.Ask[contracts.LastGoodPage](ctx, v.client, config.HistorianService, contracts.OpLastGood, query)
	})
	d.Total, d.Points = last.Value.Total, tool.Each(last.Value.Readings, func(r contracts.Reading) pointRow {
		return pointRow{Point: contracts.Point{Name: r.Point, Unit: r.Unit}, Reading: r, Stale: true}
	})
}

func (d *deviceView) addTrends(ctx context.Context, v *visit) {
	var asked errgroup.Group
	asked.SetLimit(trendsAtOnce)
	for i := range d.Points {
		asked.Go(func() error {
			if r := historyOf(ctx, v, d.Name+"/"+d.Points[i].Name, tool.Period{Since: "1h"}, "1m"); r.Err == nil && !r.Value.Min.IsZero() {
				low, high := r.Value.Range()
				d.Points[i].Trend = newTrend(r.Value, low, high)
			}
			return nil
		})
	}
	_ = asked.Wait() // a point without a history has no trend
}

// ShownUnit is that of the reading, which a last good one may have had before a reload.
func (r pointRow) ShownUnit() string { return cmp.Or(r.Reading.Unit, r.Unit) }

// OnlyParts reports whether the point is a folder, an array or a struct. That it has no value of its own is no fault.
func (r pointRow) OnlyParts() bool {
	return r.Branch && (r.DataType == "" || r.Reading.Quality == "not_single_value")
}
