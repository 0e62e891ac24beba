package console

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const mostCharts = 8

// charts are those of several points, over the period that the address gives.
type charts struct {
	tool.Period
	Points []string
	Charts []chart
	// Events are those of all the charts, newest first.
	Events answer[insight.Events]
}

// Spans are the periods that have a button.
func (charts) Spans() []string { return []string{"5m", "1h", "12h", "24h", "7d", "30d"} }

// Address is the page of these trends over another span, and without one point.
func (c charts) Address(since, without string) string {
	query := url.Values{"point": slices.DeleteFunc(slices.Clone(c.Points), func(point string) bool { return point == without }), "since": {since}}
	if c.Until != "" && since == c.Since {
		query.Set("until", c.Until)
	}
	return "trends?" + query.Encode()
}

func chartsOf(ctx context.Context, v *visit, points []string) charts {
	c := charts{Period: tool.Period{Since: cmp.Or(v.field("since"), "1h"), Until: v.field("until")}, Points: points[:min(len(points), mostCharts)]}
	c.Charts = make([]chart, len(c.Points))
	events := make([]answer[insight.Events], len(c.Points))
	var asked errgroup.Group
	asked.SetLimit(trendsAtOnce)
	for i, point := range c.Points {
		asked.Go(func() error {
			past := historyOf(ctx, v, point, c.Period, "")
			events[i] = eventsOf(ctx, v, insight.EventsQuery{Period: c.Period, About: subjectOf(v, point), Limit: eventsPerPage / mostCharts})
			if c.Charts[i] = (chart{Name: point, Err: past.Err}); past.Err == nil {
				limits := remember(ctx, v, "limits "+point, func() ([]limit, error) { return limitsOf(ctx, v, point), nil })
				c.Charts[i] = newChart(point, past.Value, limits.Value, events[i].Value.Events)
			}
			return nil
		})
	}
	_ = asked.Wait() // each chart has its own failure
	all := &c.Events.Value
	for _, own := range events {
		c.Events.Err, all.Unknown = cmp.Or(c.Events.Err, own.Err), slices.Concat(all.Unknown, own.Value.Unknown)
		all.Total, all.Simulated = all.Total+own.Value.Total, cmp.Or(all.Simulated, own.Value.Simulated)
		for _, e := range own.Value.Events {
			if slices.Contains(all.Events, e) {
				all.Total--
			} else {
				all.Events = append(all.Events, e)
			}
		}
	}
	slices.SortStableFunc(all.Events, func(a, b insight.Event) int { return b.Time.Compare(a.Time) })
	all.Unknown = slices.Compact(slices.Sorted(slices.Values(all.Unknown)))
	return c
}

// subjectOf is what a chart's events are about: a point, or the equipment that it is of.
func subjectOf(v *visit, point string) string {
	if device, _, _ := strings.Cut(point, "/"); kindOf(v.client.Plant, device) != "" {
		return device
	}
	return point
}

// limitsOf gathers a point's limits from its silo, the alarm rules and the policy. What does not answer has no line.
func limitsOf(ctx context.Context, v *visit, point string) (limits []limit) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	device, name, _ := strings.Cut(point, "/")
	for _, silo := range v.client.Plant.Assets.Silos {
		isProbe := slices.ContainsFunc(silo.Probes, func(probes string) bool { return config.MatchTarget(probes, point) })
		if !isProbe && (silo.Name != device || !strings.HasSuffix(name, "_temp_c")) {
			continue
		}
		if v.client.Remote != nil { // a centre has the limits only with the readings
			seen, err := lookAt(ctx, v, silo.Name)
			if silo.WarnAboveC, silo.CriticalAboveC = seen.Silo.WarnAboveC, seen.Silo.CriticalAboveC; err != nil {
				continue
			}
		}
		limits = append(limits, limit{Name: "warning", Class: "warning", Value: silo.WarnAboveC, unit: "°C"}, limit{Name: "critical", Class: "critical", Value: silo.CriticalAboveC, unit: "°C"})
	}
	for _, t := range alarmLimits(ctx, v).Value.Thresholds {
		if strings.EqualFold(t.Point, point) {
			limits = append(limits, limit{Name: t.Rule, Class: string(t.Severity), Value: t.Value})
		}
	}
	allowed, _ := v.client.Limits(ctx, contracts.LimitsQuery{Device: device, Points: []string{name}})
	if least, ok := allowed[name].Min.AsFloat(); ok {
		limits = append(limits, limit{Name: "lowest allowed", Value: least})
	}
	if most, ok := allowed[name].Max.AsFloat(); ok {
		limits = append(limits, limit{Name: "highest allowed", Value: most})
	}
	return limits
}

func alarmLimits(ctx context.Context, v *visit) answer[contracts.AlarmLimits] {
	return remember(ctx, v, "alarm limits", func() (contracts.AlarmLimits, error) {
		return client.Ask[contracts.AlarmLimits](ctx, v.client, contracts.Alarms, contracts.OpAlarmLimits, nil)
	})
}

type trendsView struct {
	charts
	// Now goes by the charts.
	Now []insight.Reading
	// Problems are why something that was asked for is not shown.
	Problems []error
}

// trendsPage takes for a point whatever names some: also a bare name, or one with *.
func trendsPage(ctx context.Context, v *visit) (t trendsView) {
	var points []string
	for _, text := range v.Form["point"][:min(len(v.Form["point"]), pointsPerPage)] {
		found := remember(ctx, v, "points "+text, func() ([]string, error) { return pointsNamed(ctx, v, strings.TrimSpace(text)) })
		if found.Err != nil {
			t.Problems = append(t.Problems, found.Err)
		}
		points = append(points, slices.DeleteFunc(slices.Clone(found.Value), func(point string) bool { return slices.Contains(points, point) })...)
	}
	if len(points) > mostCharts {
		t.Problems, points = append(t.Problems, fmt.Errorf("only the first %d of %d points are shown", mostCharts, len(points))), points[:mostCharts]
	}
	together(func() { t.charts = chartsOf(ctx, v, points) }, func() { t.Now = readPoints(ctx, v, points) })
	return t
}

func pointsNamed(ctx context.Context, v *visit, text string) (points []string, err error) {
	if text == "" {
		return nil, nil
	} else if strings.Contains(text, "/") && !strings.Contains(text, "*") {
		return []string{text}, nil // its past is there while its driver is away, and after it is removed
	}
	subject, err := insight.About(ctx, v.client, text)
	for _, name := range subject.Names {
		switch kind := kindOf(v.client.Plant, name); {
		case kind == kindSilo:
			points = append(points, name+"/max_temp_c")
		case kind != "":
			points = append(points, name+"/state")
		case strings.Contains(name, "/"):
			points = append(points, name)
		default:
			err = fmt.Errorf("%s has many points: choose among them on its page, or name one as DEVICE/POINT", name)
		}
	}
	return points, err
}
