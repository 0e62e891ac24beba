package policy

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

// askLabels asks afresh each time, since a change to a PLC's program can rename a state.
func (p *policy) askLabels(ctx context.Context, points []string) rules.Labels {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	labels := rules.Labels{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, point := range slices.Compact(slices.Sorted(slices.Values(points))) {
		asking.Go(func() {
			device, name, _ := strings.Cut(point, "/")
			page, err := p.askPoints(ctx, contracts.PointsQuery{Device: device, Name: name})
			answer := rules.LabelsAnswer{Err: err}
			for _, found := range page.Points {
				if len(page.Points) == 1 || strings.EqualFold(found.Name, name) {
					answer.Labels = found.Labels
				}
			}
			mu.Lock()
			defer mu.Unlock()
			labels[point] = answer
		})
	}
	asking.Wait()
	return labels
}
