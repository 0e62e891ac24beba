package history

import (
	"maps"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// choice is what a question is about.
type choice struct {
	// names are areas, equipment, devices, points or bare point names, with *. None means every point.
	names []string
	// wired has equipment stand for the points that it is wired to, beside its own.
	wired bool
	// own, if it is set, may name the few points of a device that its name stands for.
	own func(device string) []string
}

// choose is the one filter of points, for every question about several. It keeps the order of the names.
func (s *Store) choose(plant *config.Plant, c choice) (chosen []*series, err error) {
	s.mu.Lock()
	if len(c.names) == 0 {
		defer s.mu.Unlock()
		return within(plant, slices.Clone(s.series)), nil
	}
	names, seen := resolve.New(plant), map[*series]bool{}
	for _, name := range c.names {
		var found []*series
		for _, pattern := range s.patternsOf(plant, names, c, strings.TrimSpace(name)) {
			found = append(found, s.matching(pattern)...)
		}
		if found = within(plant, found); len(found) == 0 {
			known := s.namesLike(plant, name)
			s.mu.Unlock() // comparing them all takes a while
			return nil, contracts.Errorf(contracts.CodeUnknownPoint, "the history has nothing named %.80q, and keeps only points that are polled%s", name, tool.Hint(name, maps.Keys(known)))
		}
		for _, p := range found {
			if !seen[p] {
				seen[p], chosen = true, append(chosen, p)
			}
		}
	}
	s.mu.Unlock()
	return chosen, nil
}

// within keeps, where the plant is only a part, the points of its devices.
func within(plant *config.Plant, points []*series) []*series {
	if !plant.IsPart {
		return points
	}
	shown := map[string]bool{}
	for _, d := range plant.Devices {
		shown[d.Name] = true
	}
	return slices.DeleteFunc(points, func(p *series) bool { return !shown[p.device] })
}

func (s *Store) patternsOf(plant *config.Plant, names *resolve.Names, c choice, name string) (patterns []string) {
	if strings.Contains(name, "/") {
		return []string{name}
	}
	for _, area := range plant.Assets.Areas {
		if config.Match(name, area.Name) {
			patterns = append(patterns, names.Shows(area.Name)...)
		}
	}
	devices := slices.DeleteFunc(keysMatching(s.devices, name), func(device string) bool {
		return len(within(plant, slices.Collect(maps.Values(s.devices[device])))) == 0
	})
	for _, d := range plant.Devices {
		if c.wired && config.Match(name, d.Name) {
			patterns = append(patterns, names.Shows(d.Name)...)
		}
	}
	for _, device := range devices {
		points := []string{"*"}
		if c.own != nil && c.own(device) != nil {
			points = c.own(device)
		}
		for _, point := range points {
			patterns = append(patterns, device+"/"+point)
		}
	}
	if patterns == nil {
		return []string{"*/" + name}
	}
	return patterns
}

func (s *Store) matching(pattern string) (found []*series) {
	devices, points, _ := strings.Cut(pattern, "/")
	for _, device := range keysMatching(s.devices, devices) {
		for _, point := range keysMatching(s.devices[device], points) {
			found = append(found, s.devices[device][point])
		}
	}
	return found
}

// keysMatching is for a map whose keys are in lower case.
func keysMatching[V any](m map[string]V, pattern string) (keys []string) {
	if _, found := m[strings.ToLower(pattern)]; found {
		return []string{strings.ToLower(pattern)}
	}
	if !strings.Contains(pattern, "*") {
		return nil
	}
	for key := range m {
		if pattern == "*" || config.Match(pattern, key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// namesLike returns the names of the form that name has.
func (s *Store) namesLike(plant *config.Plant, name string) map[string]bool {
	device, _, isFull := strings.Cut(strings.ToLower(name), "/")
	known := map[string]bool{}
	for _, p := range within(plant, slices.Clone(s.series)) {
		if !isFull {
			known[p.device], known[p.name] = true, true
		} else if plant.IsPart || s.devices[device] == nil || strings.EqualFold(p.device, device) {
			known[p.fullName()] = true
		}
	}
	for _, area := range plant.Assets.Areas {
		if !isFull {
			known[area.Name] = true
		}
	}
	return known
}

// views returns the points as they all were at one moment.
func (s *Store) views(points []*series) []view {
	s.mu.Lock()
	defer s.mu.Unlock()
	views := make([]view, len(points))
	for i, p := range points {
		views[i] = s.viewOf(p)
	}
	return views
}
