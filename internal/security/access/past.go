package access

import (
	"maps"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

// Past has, in lower case, every name of the plant that has been out of some view. Notes
// and reasons outlive a rename, so a name must stay hidden after the plant has lost it.
type Past map[string]shownBy

// shownBy has the areas that showed a name when it was last in force, each with the patterns of the points shown.
type shownBy map[string][]string

// With returns p with the names of plant, as its areas show them now.
func (p Past) With(plant *config.Plant) Past {
	next, present := Past{}, Past{}
	for name, isHidden := range newView(plant, nil, nil).hidden {
		if isHidden {
			present[name] = shownBy{}
		}
	}
	for _, area := range plant.Assets.Areas {
		v := newView(plant, []string{area.Name}, nil)
		for _, pattern := range v.wired {
			if areas := present[strings.ToLower(resolve.Device(pattern))]; areas != nil {
				areas[area.Name] = append(areas[area.Name], pattern)
			}
		}
		for name, areas := range present {
			if !v.hidden[name] && areas[area.Name] == nil {
				areas[area.Name] = []string{name + "/*"}
			}
		}
	}
	maps.Copy(next, p)
	maps.Copy(next, present)
	return next
}

// hides takes a name or a point that the plant no longer has.
func (p Past) hides(target string, areas []string) bool {
	shown, wasName := p[strings.ToLower(resolve.Device(target))]
	return wasName && !slices.ContainsFunc(areas, func(area string) bool {
		return slices.ContainsFunc(shown[area], func(pattern string) bool {
			return !strings.Contains(target, "/") || config.MatchTarget(pattern, target)
		})
	})
}
