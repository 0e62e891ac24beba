package export

import (
	"slices"
	"strings"

	"github.com/plantbus/plantbus/sdk/config"
)

// choice has the patterns of the chosen points of each device.
type choice map[string][]string

// choose takes areas, devices and device/point, with a * in any. None means all.
func choose(plant *config.Plant, patterns []string) choice {
	if patterns == nil {
		patterns = []string{"*"}
	}
	chosen := choice{}
	for _, pattern := range patterns {
		owner, point, hasPoint := strings.Cut(pattern, "/")
		if !hasPoint {
			point = "*"
		}
		within := map[string]bool{}
		for _, area := range plant.Assets.Areas {
			if config.Match(owner, area.Name) {
				for _, member := range plant.Members(area.Name) {
					within[member] = true
				}
			}
		}
		for _, d := range plant.Devices {
			if within[d.Name] || config.Match(owner, d.Name) {
				chosen[d.Name] = append(chosen[d.Name], point)
			}
		}
	}
	return chosen
}

func (c choice) has(device, point string) bool {
	return slices.ContainsFunc(c[device], func(pattern string) bool { return config.Match(pattern, point) })
}
