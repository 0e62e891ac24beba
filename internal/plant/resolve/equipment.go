package resolve

import (
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
)

// Moves lists the scopes through which the named thing can be moved. Equipment is moved by its setpoints and the
// points of its actions, a silo by its equipment, and an area by its members. A point or a device
// stands for itself, and for any equipment or output that it moves or shows, and a service for its devices.
func (n *Names) Moves(name string) (scopes []string) {
	if name == contracts.WholeSite {
		return []string{name}
	}
	if n.IsArea(name) {
		for _, member := range n.members[name] {
			scopes = append(scopes, n.Moves(member)...)
		}
		return n.distinct(scopes)
	}
	// A built-in service has no actions of its own, unless it is a device too.
	isBuiltIn := slices.ContainsFunc(n.plant.Services, func(s config.Service) bool { return s.Name == name && s.Driver != "" })
	if !isBuiltIn && !n.IsEquipment(Device(name)) {
		scopes = append(scopes, name)
	}
	for _, d := range n.plant.Devices {
		if d.Service == name && d.Name == name {
			scopes = append(scopes, name)
		} else if d.Service == name {
			scopes = append(scopes, n.Moves(d.Name)...)
		}
	}
	for _, e := range n.equipment {
		if n.belongs(e, name) || n.shows(name, e) {
			scopes = append(scopes, movers(e)...)
		} else if n.moves([]string{name}, e) {
			scopes = append(scopes, slices.DeleteFunc(movers(e), func(point string) bool { return n.Covers([]string{name}, point) })...)
		}
	}
	return n.distinct(append(scopes, n.followedBy(name)...))
}

// movers are the scopes through which equipment is moved.
func movers(e *config.Equipment) []string {
	scopes := e.Points()
	for _, setpoint := range e.Setpoints {
		scopes = append(scopes, strings.TrimSuffix(setpoint, "/*"))
	}
	return scopes
}

// IsArea reports whether a name is an area's.
func (n *Names) IsArea(name string) bool {
	_, isArea := n.plant.Assets.Area(name)
	return isArea
}

// IsEquipment reports whether a name is that of a motor, a valve, a silo or a computed device.
func (n *Names) IsEquipment(name string) bool {
	owner, _ := n.plant.Owner(name)
	return owner == config.AssetsService && name != owner
}

// IsUnknown reports whether the plant has nothing of that name, as after a removal.
func (n *Names) IsUnknown(name string) bool {
	_, err := n.plant.Owner(name)
	return err != nil && name != contracts.WholeSite && name != contracts.Policy && !n.IsArea(name)
}

// WiredTo names the motor or valve that a point moves, if there is one.
func (n *Names) WiredTo(point string) string {
	if actions := n.Actions(point); actions != nil {
		return actions[0].Of.Name
	}
	return ""
}

// Equipment names the motors and valves that the scopes move, and their silos.
func (n *Names) Equipment(scopes []string) (names []string) {
	for _, e := range n.equipment {
		if n.moves(scopes, e) {
			names = append(names, e.Name, e.Silo)
		}
	}
	return n.distinct(names)
}

// Related lists the scopes under which the audit log files what concerns the
// named thing: its commands, and the holds on it under any of its names.
func (n *Names) Related(name string) []string {
	scopes := []string{name}
	if name == contracts.WholeSite {
		return scopes
	}
	for _, member := range n.members[name] {
		scopes = append(scopes, n.Related(member)...)
	}
	for _, e := range n.equipment {
		if n.belongs(e, name) || n.moves([]string{name}, e) || strings.Contains(name, "/") && n.shows(name, e) {
			scopes = slices.Concat(scopes, []string{e.Name, e.Silo, n.feedbackOf(e.Command)}, e.Points(), e.Shown)
		}
	}
	for _, area := range n.plant.Assets.Areas {
		if slices.ContainsFunc(n.members[area.Name], func(member string) bool { return member == Device(name) || slices.Contains(scopes, member) }) {
			scopes = append(scopes, area.Name)
		}
	}
	for _, scope := range scopes {
		scopes = append(scopes, n.Spellings(scope)...)
	}
	slices.Sort(scopes)
	return slices.DeleteFunc(slices.Compact(scopes), func(scope string) bool { return scope == "" })
}

// belongs reports whether name is the equipment or its silo, or a point of either.
func (n *Names) belongs(e *config.Equipment, name string) bool {
	return Device(name) == e.Name || Device(name) == e.Silo && e.Silo != ""
}

// moves reports whether the scopes have the point of any of the equipment's actions.
func (n *Names) moves(scopes []string, e *config.Equipment) bool {
	return slices.ContainsFunc(e.Points(), func(point string) bool { return n.Covers(scopes, point) })
}

// shows reports whether a scope has the equipment's feedback or fault input, or a probe of its silo.
func (n *Names) shows(scope string, e *config.Equipment) bool {
	if slices.ContainsFunc(e.Shown, func(input string) bool { return input != "" && n.Covers([]string{scope}, input) }) {
		return true
	}
	return e.Silo != "" && slices.ContainsFunc(n.plant.Assets.Silos, func(s config.Silo) bool {
		return s.Name == e.Silo && slices.ContainsFunc(s.Probes, func(probes string) bool {
			return strings.EqualFold(scope, Device(probes)) || config.MatchTarget(probes, scope)
		})
	})
}

func (n *Names) feedbackOf(point string) string {
	point = n.Key(point)
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.feedback[point]
}

// followedBy lists the points that have this one as their feedback.
func (n *Names) followedBy(feedback string) (points []string) {
	feedback = n.Key(feedback)
	n.mu.RLock()
	defer n.mu.RUnlock()
	for point, follower := range n.feedback {
		if follower == feedback {
			_, name, _ := strings.Cut(point, "/")
			points = append(points, Device(feedback)+"/"+name)
		}
	}
	slices.Sort(points)
	return points
}

// distinct keeps the first spelling of each name, and drops empty ones.
func (n *Names) distinct(names []string) []string {
	seen := map[string]bool{"": true}
	return slices.DeleteFunc(names, func(name string) bool {
		key := n.Key(name)
		repeated := seen[key]
		seen[key] = true
		return repeated
	})
}
