package assets

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

func readMotor(node config.Node, rain string) (config.Motor, error) {
	var keys struct {
		config.Motor `yaml:",inline"`
		Start        config.Node `yaml:"start"`
		Stop         config.Node `yaml:"stop"`
		Reset        config.Node `yaml:"reset"`
	}
	keys.Motor = config.Motor{Equipment: config.Equipment{Name: node.Key(), Node: node, Settle: 5 * time.Second}, Kind: "motor"}
	err := config.Decode(node, &keys)
	m := keys.Motor
	m.Kind = strings.ToLower(m.Kind)
	m.Warnings = warningsOf(m, rain)
	running, fault := expect(m.Running, true), noFault(m.Fault)
	m.Shown = slices.Concat(signalOf(m.Running).points(), signalOf(m.Fault).points())
	m.Actions = []config.Action{{Name: config.Start, Expect: slices.Concat(running, fault)}, {Name: config.Stop, Expect: expect(m.Running, false)}}
	if keys.Reset.Exists() {
		m.Actions = append(m.Actions, config.Action{Name: config.Reset, Expect: fault})
	}
	err = errors.Join(err, readWrites(&m.Equipment))
	if start, stop := &m.Actions[0], &m.Actions[1]; isLatched(&m.Equipment) && isOn(start.Value) && stop.Value == contracts.Bool(false) && !config.IsCondition(m.Running) {
		start.Mirrored, start.Expect, stop.Mirrored = true, running, true
	}
	return m, err
}

func readValve(node config.Node) (config.Valve, error) {
	var keys struct {
		config.Valve `yaml:",inline"`
		Open         config.Node `yaml:"open"`
		Close        config.Node `yaml:"close"`
	}
	keys.Equipment = config.Equipment{Name: node.Key(), Node: node, Settle: 30 * time.Second}
	err := config.Decode(node, &keys)
	v := keys.Valve
	v.Shown = slices.Concat(signalOf(v.Opened).points(), signalOf(v.Closed).points(), signalOf(v.Fault).points())
	v.Actions = []config.Action{
		{Name: config.Open, Expect: slices.Concat(expect(v.Opened, true), expect(v.Closed, false), noFault(v.Fault))},
		{Name: config.Close, Expect: slices.Concat(expect(v.Closed, true), expect(v.Opened, false), noFault(v.Fault))},
	}
	return v, errors.Join(err, readWrites(&v.Equipment))
}

// giveMotorsTheirDrives makes all of a drive its motor's setpoints, where the file names none. A device
// is taken for a drive if it takes one motor's control word, and commands no other equipment.
func giveMotorsTheirDrives(a *config.Assets) {
	commanded := map[string][]string{}
	for _, e := range a.Equipment() {
		for _, point := range e.Points() {
			commanded[resolve.Device(point)] = append(commanded[resolve.Device(point)], e.Name)
		}
	}
	for i, m := range a.Motors {
		start := m.Actions[0]
		_, isBool := start.Value.AsBool()
		device := resolve.Device(start.Point)
		if !m.Node.Get("setpoints").Exists() && isLatched(&m.Equipment) && !isBool && len(slices.Compact(commanded[device])) == 1 {
			a.Motors[i].Setpoints = []string{device + "/*"}
		}
	}
}

func expect(source string, on bool) []config.Expectation {
	if source == "" {
		return nil
	}
	return []config.Expectation{{Signal: source, Points: signalOf(source).points(), On: on}}
}

func noFault(source string) []config.Expectation {
	expected := expect(source, false)
	for i := range expected {
		expected[i].IsFault = true
	}
	return expected
}

// readWrites gives each action its write, from a value for `command` or from {point, value, for}.
func readWrites(e *config.Equipment) (err error) {
	for i := range e.Actions {
		action := &e.Actions[i]
		node := e.Node.Get(action.Name)
		if _, single := node.Entries(); single != nil {
			err = errors.Join(err, config.Decode(node, &action.Value))
		} else {
			err = errors.Join(err, config.Decode(node, &action.Write))
		}
		// A button is pressed, and a bool command is on for start or open.
		hasOwnPoint := action.Point != "" && !strings.EqualFold(action.Point, e.Command)
		action.Point, action.Value = cmp.Or(action.Point, e.Command), cmp.Or(action.Value, contracts.Bool(hasOwnPoint || i != 1))
	}
	for i := range e.Actions {
		e.Actions[i].Rest = restOf(e, e.Actions[i].Point)
	}
	return err
}

// restOf is the safe value of one of the equipment's points: a motor's stop on its command point, and for a button the opposite of its press.
func restOf(e *config.Equipment, point string) contracts.Value {
	if second := e.Actions[1]; isLatched(e) && strings.EqualFold(second.Point, point) {
		if second.Name == config.Stop {
			return second.Value
		}
		return contracts.Value{}
	}
	press := e.Actions[slices.IndexFunc(e.Actions, func(a config.Action) bool { return strings.EqualFold(a.Point, point) })].Value
	if on, isBool := press.AsBool(); isBool {
		return contracts.Bool(!on)
	}
	return contracts.Int(0)
}

// checkActions refuses writes that could not be told apart, or that would not do what they say.
// commanded has the equipment that each point belongs to.
func (c *nameChecker) checkActions(e *config.Equipment, commanded map[string]string) {
	first, second := e.Actions[0], e.Actions[1]
	if first.Point == "" && second.Point == "" {
		c.problem(true, e.Node.Get("command"), "missing: name the point that %ss and %ss it", first.Name, second.Name)
		return
	}
	for i, action := range e.Actions {
		at, point := e.Node.Get(action.Name), strings.ToLower(action.Point)
		if action.Point == e.Command {
			at = e.Node.Get("command")
		}
		if point == "" {
			c.problem(true, e.Node.Get(action.Name), "missing: name its point, or give `command`")
			continue
		}
		if commanded[point] != e.Name {
			c.checkPoint(at, action.Point, false)
			c.problem(commanded[point] != "", at, "%s has the same command point", commanded[point])
		}
		commanded[point], at = e.Name, e.Node.Get(action.Name)
		for _, earlier := range e.Actions[:i] {
			c.problem(strings.EqualFold(earlier.Point, point) && isSame(earlier.Value, action.Value), at, "is the same write as %s, so the two could not be told apart", earlier.Name)
		}
		_, isText := action.Value.AsText()
		c.problem(action.For > 0 && (isSame(action.Value, action.Rest) || isText && action.Rest != second.Value), at, "is a pulse with nothing to return to; a button rests at 0, or at the opposite of its bool")
		c.problem(action.For%time.Millisecond != 0, at.Get("for"), "must be whole milliseconds")
	}
	at := e.Node.Get(second.Name)
	c.problem(e.Command != "" && commanded[strings.ToLower(e.Command)] != e.Name, e.Node.Get("command"), "no action writes it; leave it out")
	c.problem((first.For > 0) != (second.For > 0), at, "%s and %s must both have `for`, as buttons do, or neither", first.Name, second.Name)
	c.problem(second.Name == config.Stop && second.For > 0 && second.For < first.For, at, "is shorter than start, so a start button that is still pressed could undo it")
}

func isSame(a, b contracts.Value) bool {
	on, err := contracts.Coerce(contracts.TypeBool, a)
	return a.Equal(b) || err == nil && sameBool(on, b)
}
