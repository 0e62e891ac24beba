package alarms

import (
	"context"
	"time"

	"github.com/plantbus/plantbus/internal/plant/catalog"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

// labelsLast spares the drivers a question at each survey.
const labelsLast = 15 * time.Second

// knownLabels are asked for again from time to time, since a PLC's change with its program.
type knownLabels struct {
	labels []string
	plant  *config.Plant
	asked  time.Time
}

// labelsOf gives nil for a point that is not enumerated, and for one whose driver has never said.
func (s *surveyor) labelsOf(ctx context.Context, c client.Client, point string) []string {
	s.mu.Lock()
	known := s.labels[point]
	s.mu.Unlock()
	if known.plant == c.Plant && time.Since(known.asked) < labelsLast {
		return known.labels
	}
	points, err := catalog.Ask(ctx, c, []string{point})
	if err != nil {
		return known.labels
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.labels[point] = knownLabels{points.Labels(point), c.Plant, time.Now()}
	return points.Labels(point)
}
