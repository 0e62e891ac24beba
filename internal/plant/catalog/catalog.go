// Package catalog knows the points that the configuration describes, so that
// conditions can be checked without a running plant.
package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Catalog takes a point as device/point, in any letter case.
type Catalog struct {
	// Names has every point, as its device spells it.
	Names []string

	whole    map[string]bool
	onDevice map[string][]string
	points   map[string]*contracts.Point
}

// New indexes the devices.
func New(devices []contracts.Device) Catalog {
	c := Catalog{whole: map[string]bool{}, onDevice: map[string][]string{}, points: map[string]*contracts.Point{}}
	for _, d := range devices {
		c.whole[d.Name] = !d.Partial
		for i, p := range d.Points {
			name := d.Name + "/" + p.Name
			c.Names, c.points[strings.ToLower(name)] = append(c.Names, name), &d.Points[i]
		}
		c.onDevice[d.Name] = c.Names[len(c.Names)-len(d.Points):]
	}
	return c
}

// Whole reports whether a device has no other points than those listed.
func (c Catalog) Whole(device string) bool { return c.whole[device] }

// Point returns the zero point for one that is not listed.
func (c Catalog) Point(name string) contracts.Point {
	return *cmp.Or(c.points[strings.ToLower(name)], &contracts.Point{})
}

// Check refuses a point that certainly does not exist.
func (c Catalog) Check(name string) error {
	device, _, _ := strings.Cut(name, "/")
	if _, listed := c.points[strings.ToLower(name)]; listed || !c.whole[device] {
		return nil
	}
	return fmt.Errorf("there is no point %s%s", name, tool.Hint(name, slices.Values(c.onDevice[device])))
}

// Labels are nil for a point that is not enumerated, or not listed.
func (c Catalog) Labels(name string) []string { return c.Point(name).Labels }

// Type is the type of what a point reads as, and empty for one that is not listed.
func (c Catalog) Type(name string) contracts.DataType {
	p := c.Point(name)
	if p.Labels != nil {
		return contracts.TypeString
	}
	return p.DataType
}
