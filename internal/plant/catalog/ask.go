package catalog

import (
	"context"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/client"
)

// Ask has the drivers describe the named points, since some are known only at run time.
// With an error, the catalog has those that were described before it.
func Ask(ctx context.Context, c client.Client, points []string) (Catalog, error) {
	var found []contracts.Device
	for _, point := range points {
		device, name, _ := strings.Cut(point, "/")
		page, err := c.Points(ctx, contracts.PointsQuery{Device: device, Name: name})
		if err != nil {
			return New(found), err
		}
		if len(page.Points) == 1 {
			page.Points[0].Name = name // a PLC takes several spellings
		}
		found = append(found, contracts.Device{Name: device, Points: page.Points})
	}
	return New(found), nil
}
