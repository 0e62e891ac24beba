// Package resolve says what a name in the plant covers: the points that move the
// thing, and the points that show it. Holds, rules and the audit search all ask
// here, so that a protection binds the thing and not one of its names.
//
// A point is written device/name. A scope is a point, a whole device, or
// [contracts.WholeSite]. Letter case never tells two of them apart.
package resolve

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
)

// Names resolves the names of one configuration. It is safe for concurrent use.
type Names struct {
	plant     *config.Plant
	equipment []*config.Equipment
	// actions go by their point, in lower case and as the file spells it.
	actions map[string][]Action
	// members has the devices and equipment of each area, at any depth.
	members map[string][]string

	mu sync.RWMutex
	// canonical maps a point's other spellings to its driver's. feedback maps a
	// point to the one that follows it. All are in lower case.
	canonical, feedback map[string]string
}

// New knows what the file says. What only a driver knows comes from [Names.Learn].
func New(plant *config.Plant) *Names {
	n := &Names{plant: plant, equipment: plant.Assets.Equipment(), actions: map[string][]Action{}, canonical: map[string]string{}, feedback: map[string]string{}}
	n.members = map[string][]string{}
	for _, area := range plant.Assets.Areas {
		n.members[area.Name] = slices.DeleteFunc(plant.Members(area.Name), n.IsArea)
	}
	for _, e := range n.equipment {
		for _, action := range e.Actions {
			point := strings.ToLower(action.Point)
			n.actions[point] = append(n.actions[point], Action{action, e})
		}
	}
	return n
}

// Learn takes a driver's word that name means the point p, and reports whether that is news.
func (n *Names) Learn(device, name string, p contracts.Point) (news bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	note := func(in map[string]string, from, to string) {
		from, to = strings.ToLower(device+"/"+from), strings.ToLower(device+"/"+to)
		if from != to && in[from] != to {
			in[from], news = to, true
		}
	}
	note(n.canonical, name, p.Name)
	if p.Writable && p.Feedback != "" {
		note(n.feedback, p.Name, p.Feedback)
	}
	return news
}

// Inherit takes over what drivers have told an earlier configuration's names.
func (n *Names) Inherit(earlier *Names) {
	earlier.mu.RLock()
	defer earlier.mu.RUnlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	maps.Copy(n.canonical, earlier.canonical)
	maps.Copy(n.feedback, earlier.feedback)
}

// Key is the same for every spelling of a scope.
func (n *Names) Key(scope string) string {
	scope = strings.ToLower(scope)
	n.mu.RLock()
	defer n.mu.RUnlock()
	if canonical, respelled := n.canonical[scope]; respelled {
		return canonical
	}
	return scope
}

// Spellings are all the names of a point, in lower case, with its key first.
func (n *Names) Spellings(point string) []string {
	all := []string{n.Key(point)}
	n.mu.RLock()
	defer n.mu.RUnlock()
	for spelling, canonical := range n.canonical {
		if canonical == all[0] {
			all = append(all, spelling)
		}
	}
	slices.Sort(all[1:])
	return all
}

// Action is an action, and the equipment that it is of.
type Action struct {
	config.Action
	Of *config.Equipment
}

// Target is how a rule names the action, in lower case.
func (a Action) Target() string { return strings.ToLower(a.Of.Name) + "/" + a.Name }

// Actions are those that write a point. Two motors can share one only by
// spelling it differently, and then the limits of both apply.
func (n *Names) Actions(point string) (actions []Action) {
	for _, spelling := range n.Spellings(point) {
		actions = append(actions, n.actions[spelling]...)
	}
	return actions
}

// ActionOf finds the action that writing a value to a point is. The file may spell a bool as 1, or a number in quotes.
func (n *Names) ActionOf(point string, value contracts.Value) (Action, bool) {
	kind := contracts.TypeNumber
	if _, isBool := value.AsBool(); isBool {
		kind = contracts.TypeBool
	}
	for _, action := range n.Actions(point) {
		if same, err := contracts.Coerce(kind, action.Value); action.Value.Equal(value) || err == nil && same.Equal(value) {
			return action, true
		}
	}
	return Action{}, false
}

// Together lists a point, and then the others that move the same equipment, such as its stop button.
func (n *Names) Together(point string) []string {
	points := []string{point}
	for _, action := range n.Actions(point) {
		points = append(points, action.Of.Points()...)
	}
	return n.distinct(points)
}

// Covers reports whether a point, or a device's action, lies within any of the scopes.
func (n *Names) Covers(scopes []string, target string) bool {
	within := n.Within(target)
	return slices.ContainsFunc(scopes, func(scope string) bool { return slices.Contains(within, strings.ToLower(scope)) })
}

// Within lists, in lower case, the scopes that a target lies within.
func (n *Names) Within(target string) []string {
	return append(n.Spellings(target), strings.ToLower(Device(target)), contracts.WholeSite)
}

// Device is the device of a scope.
func Device(scope string) string {
	device, _, _ := strings.Cut(scope, "/")
	return device
}
