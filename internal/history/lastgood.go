package history

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const mostLastGood = 100

// LastGood answers a [contracts.LastGoodQuery].
func (s *Store) LastGood(ctx context.Context, plant *config.Plant, q contracts.LastGoodQuery, now time.Time) (page contracts.LastGoodPage, err error) {
	defer func() { err = s.explain(err) }()
	points, err := s.choose(plant, choice{names: []string{q.Device + "/*"}})
	if err != nil {
		return page, err
	}
	points = slices.DeleteFunc(points, func(p *series) bool { return !strings.Contains(strings.ToLower(p.name), strings.ToLower(q.Search)) })
	page.Total, page.Readings = len(points), []contracts.Reading{}
	points, _ = tool.Cut(points, q.Offset, min(tool.Limit(q.Limit), mostLastGood))
	for _, v := range s.views(points) {
		r := contracts.Reading{Device: v.device, Point: v.name, Quality: contracts.CodeStale}
		var began int64
		// Most outages are recent, so the long walk is seldom made.
		for _, back := range []time.Duration{time.Hour, 7 * day} {
			if !r.Value.IsZero() {
				break
			}
			err := s.walk(ctx, &v, everyChange, now.Add(-back).UnixMilli(), now.UnixMilli(), func(e entry, until int64) bool {
				if e.kind != kindGap && !e.kind.isSummary() {
					r.Value, r.Time, began = valueOf(e.text), time.UnixMilli(until), e.at
				}
				return true
			})
			if err != nil {
				return page, err
			}
		}
		for i, e := range v.eras {
			if i == 0 || e.Start <= began {
				r.Unit = e.Name
			}
		}
		page.Readings = append(page.Readings, r)
	}
	return page, nil
}
