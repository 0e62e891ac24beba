package config

import (
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Assets are equipment over the points of any driver. The assets service reads
// and presents them, and the policy and the alarms expand them into rules.
type Assets struct {
	Silos    []Silo
	Motors   []Motor
	Valves   []Valve
	Computed []Computed
	Areas    []Area
}

// Silo is a store with temperature probes.
type Silo struct {
	Name        string   `yaml:"-"`
	Node        Node     `yaml:"-"`
	Description string   `yaml:"description"`
	CapacityT   float64  `yaml:"capacity_t"`
	Probes      []string `yaml:"probes"`
	WarnAboveC  float64  `yaml:"warn_above_c"`
	// CriticalAboveC is above WarnAboveC.
	CriticalAboveC float64 `yaml:"critical_above_c"`
}

// The actions of equipment, which a rule names as EQUIPMENT/ACTION.
const (
	Start = "start"
	Stop  = "stop"
	Reset = "reset"
	Open  = "open"
	Close = "close"
)

// Equipment is what motors and valves have in common. Each of their signals, such
// as Fault, is a device/point or a condition.
type Equipment struct {
	Name        string        `yaml:"-"`
	Node        Node          `yaml:"-"`
	Description string        `yaml:"description"`
	Silo        string        `yaml:"silo"`
	Command     string        `yaml:"command"`
	Fault       string        `yaml:"fault"`
	Remote      string        `yaml:"remote"`
	Settle      time.Duration `yaml:"settle"`
	// Setpoints, such as a speed reference, move it too, and are held and locked out with it. Each is a device/point or a device/*.
	Setpoints []string `yaml:"setpoints"`
	// MaxAge is how old its state may be when a command leaves. Zero is an interlock's default.
	MaxAge time.Duration `yaml:"max_age"`
	// Actions begin with start and stop, or with open and close.
	Actions []Action `yaml:"-"`
	// Shown are the points behind its feedback and its fault input.
	Shown []string `yaml:"-"`
}

// Motor is something that is started and stopped.
type Motor struct {
	Equipment `yaml:",inline"`
	Kind      string         `yaml:"kind"`
	Running   string         `yaml:"running"`
	Warnings  []MotorWarning `yaml:"-"`
}

// Valve is something that is opened and closed. Opened and Closed are its limit switches.
type Valve struct {
	Equipment `yaml:",inline"`
	Opened    string `yaml:"opened"`
	Closed    string `yaml:"closed"`
}

// Write is what an action of equipment comes to. An ordinary write request of
// exactly this is that action, by whichever tool it is sent.
type Write struct {
	// Point is device/point.
	Point string          `yaml:"point"`
	Value contracts.Value `yaml:"value"`
	// For is set for a pulse, such as the press of a button.
	For time.Duration `yaml:"for"`
}

// Action is one thing that equipment can be told.
type Action struct {
	Name string
	Write
	// Rest is what a timed write of its point returns to. A valve's command has none.
	Rest contracts.Value
	// Expect is how the signals read once the action is done.
	Expect []Expectation
	// Mirrored says that the feedback is one point that takes the written bool, which a driver can wait for.
	Mirrored bool
}

// Expectation is the state of one signal. The policy stores it with a permit.
type Expectation struct {
	Signal string `json:"signal"`
	// Points are those that the signal reads.
	Points  []string `json:"points"`
	On      bool     `json:"on,omitzero"`
	IsFault bool     `json:"is_fault,omitzero"`
}

// IsCondition tells a signal that is a condition from one that is a device/point.
func IsCondition(signal string) bool { return strings.Contains(signal, "point(") }

// Computed is a device whose points are formulas over other points.
type Computed struct {
	Name   string
	Points []Formula
}

// Formula is a computed point.
type Formula struct {
	Name        string `yaml:"-"`
	Node        Node   `yaml:"-"`
	Value       string `yaml:"value"`
	Unit        string `yaml:"unit"`
	Description string `yaml:"description"`
}

// Area is a part of the plant.
type Area struct {
	Name        string `yaml:"-"`
	Node        Node   `yaml:"-"`
	Description string `yaml:"description"`
	// Members are the names of devices, equipment and other areas, with *.
	Members []string `yaml:"members"`
}

// MotorWarning is what whoever starts a motor, or stops it, is told while a condition holds.
type MotorWarning struct {
	OnStop        bool
	When, Message string
}

// Motor returns the motor of that name.
func (a Assets) Motor(name string) (Motor, bool) {
	i := slices.IndexFunc(a.Motors, func(m Motor) bool { return m.Name == name })
	if i < 0 {
		return Motor{}, false
	}
	return a.Motors[i], true
}

// Equipment lists the motors, and then the valves.
func (a Assets) Equipment() (all []*Equipment) {
	for i := range a.Motors {
		all = append(all, &a.Motors[i].Equipment)
	}
	for i := range a.Valves {
		all = append(all, &a.Valves[i].Equipment)
	}
	return all
}

// Points are those that its actions write, each once.
func (e *Equipment) Points() (points []string) {
	for _, action := range e.Actions {
		if !slices.ContainsFunc(points, func(point string) bool { return strings.EqualFold(point, action.Point) }) {
			points = append(points, action.Point)
		}
	}
	return points
}

// WriteFor returns the write that is an action of equipment: start, stop, reset, open or close.
func (a Assets) WriteFor(equipment, action string) (Write, error) {
	var names, actions []string
	for _, e := range a.Equipment() {
		if names = append(names, e.Name); e.Name != equipment {
			continue
		}
		for _, known := range e.Actions {
			if actions = append(actions, known.Name); known.Name == action {
				return known.Write, nil
			}
		}
		return Write{}, contracts.Errorf(contracts.CodeInvalidArguments, "%s has no action %.40q; it has %s", equipment, action, strings.Join(actions, ", "))
	}
	kind := "motor"
	if action == Open || action == Close {
		kind = "valve"
	}
	return Write{}, contracts.Errorf(contracts.CodeUnknownDevice, "no %s is named %.80q%s", kind, equipment, tool.Hint(equipment, slices.Values(names)))
}

// Area returns the area of that name.
func (a Assets) Area(name string) (Area, bool) {
	i := slices.IndexFunc(a.Areas, func(area Area) bool { return area.Name == name })
	if i < 0 {
		return Area{}, false
	}
	return a.Areas[i], true
}

// Members lists the devices, equipment and areas within an area, at any depth.
// The area itself is among them only in a cycle.
func (p *Plant) Members(area string) (members []string) {
	seen := map[string]bool{}
	for queue := []string{area}; len(queue) > 0; queue = queue[1:] {
		within, _ := p.Assets.Area(queue[0])
		for _, name := range p.DirectMembers(within) {
			if !seen[name] {
				seen[name], members, queue = true, append(members, name), append(queue, name)
			}
		}
	}
	return members
}

// DirectMembers lists what an area names itself, in the file's order. A name may come twice.
func (p *Plant) DirectMembers(area Area) (names []string) {
	for _, member := range area.Members {
		names = append(names, p.Matching(area, member)...)
	}
	return names
}

// Matching lists what one of an area's members stands for. A * never matches the area itself.
func (p *Plant) Matching(area Area, member string) (names []string) {
	for _, d := range p.Devices {
		if Match(member, d.Name) {
			names = append(names, d.Name)
		}
	}
	for _, other := range p.Assets.Areas {
		if Match(member, other.Name) && (other.Name != area.Name || !strings.Contains(member, "*")) {
			names = append(names, other.Name)
		}
	}
	return names
}
