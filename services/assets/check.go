package assets

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/catalog"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Devices describes the plant's assets.
func Devices(plant *config.Plant) ([]contracts.Device, error) { return newDriver(plant).devices, nil }

// Check holds the assets against the devices whose points are known without a running plant.
func Check(plant *config.Plant, devices []contracts.Device) (warnings []error, err error) {
	c := checker{devices: devices, points: catalog.New(devices)}
	for _, s := range plant.Assets.Silos {
		for _, pattern := range s.Probes {
			c.checkProbes(s.Node.Get("probes"), pattern)
		}
	}
	for _, m := range plant.Assets.Motors {
		c.checkSignal(m.Node.Get("running"), m.Running)
		c.checkEquipment(&m.Equipment, "running", newMotor(m).feedbackOf(c.points.Point(m.Actions[0].Point)).exists())
	}
	for _, v := range plant.Assets.Valves {
		c.checkSignal(v.Node.Get("opened"), v.Opened)
		c.checkSignal(v.Node.Get("closed"), v.Closed)
		c.checkEquipment(&v.Equipment, "opened", v.Opened+v.Closed != "")
	}
	for _, device := range plant.Assets.Computed {
		for _, p := range device.Points {
			if config.IsCondition(p.Value) {
				c.checkSignal(p.Node.Get("value"), p.Value)
			}
		}
	}
	c.find(rainOf(plant))
	return c.warnings, errors.Join(c.problems...)
}

type checker struct {
	devices            []contracts.Device
	points             catalog.Catalog
	warnings, problems []error
}

// find returns the described points that a device/pattern means, and reports one that can mean none.
func (c *checker) find(at config.Node, pattern string) (found []contracts.Point) {
	device, name, _ := strings.Cut(pattern, "/")
	i := slices.IndexFunc(c.devices, func(d contracts.Device) bool { return d.Name == device })
	if i < 0 {
		return nil
	}
	var names []string
	for _, p := range c.devices[i].Points {
		if names = append(names, p.Name); config.Match(name, p.Name) {
			found = append(found, p)
		}
	}
	if found == nil && !c.devices[i].Partial {
		c.problems = append(c.problems, at.Errorf("%s has no such point as %.80q%s", device, name, tool.Hint(name, slices.Values(names))))
	}
	return found
}

func (c *checker) checkProbes(at config.Node, pattern string) {
	for _, p := range c.find(at, pattern) {
		if _, isTemperature := toCelsius(p.Unit); !isTemperature || p.DataType == contracts.TypeBool || p.DataType == contracts.TypeString {
			c.problems = append(c.problems, at.Errorf("%s matches %s, which is no temperature: a probe is a number in °C, °F or K", pattern, p.Name))
			return
		}
	}
}

// checkSignal also takes a computed point's formula.
func (c *checker) checkSignal(at config.Node, source string) {
	s := signalOf(source)
	for _, point := range s.points() {
		c.find(at, point)
	}
	if s.formula != nil {
		if err := cmp.Or(s.formula.CheckTypes(c.points.Type), s.formula.CheckLabels(c.points.Labels)); err != nil {
			c.problems = append(c.problems, at.Errorf("%v", err))
		}
	}
}

// checkEquipment takes the key that names its feedback, and whether it has any.
func (c *checker) checkEquipment(e *config.Equipment, feedback string, hasFeedback bool) {
	at := e.Node.Get
	c.checkSignal(at("fault"), e.Fault)
	c.checkSignal(at("remote"), e.Remote)
	c.find(at("command"), e.Command)
	for _, setpoint := range e.Setpoints {
		found := c.find(at("setpoints"), setpoint)
		if !strings.HasSuffix(setpoint, "/*") && found != nil && !found[0].Writable && found[0].WhyReadOnly == "" {
			c.problems = append(c.problems, at("setpoints").Errorf("%s cannot be written, so it moves nothing; name the point that sets it", setpoint))
		}
	}
	for i, action := range e.Actions {
		if action.Point != e.Command {
			c.find(at(action.Name), action.Point)
		}
		p, stated := c.points.Point(action.Point), at(action.Name).Exists()
		switch err := fits(p, action.Value); {
		case p.Name == "":
		case !stated && p.DataType != contracts.TypeBool:
			c.problems = append(c.problems, at("command").Errorf("%s is of the type %s, and not a bool; give the values of `%s` and `%s`", action.Point, p.DataType, e.Actions[0].Name, e.Actions[1].Name))
			return
		case err != nil:
			c.problems = append(c.problems, at(action.Name).Errorf("%s: %v", action.Point, err))
		case p.Feedback != "" && action.For > 0:
			c.problems = append(c.problems, at(action.Name).Errorf("%s has a `feedback` of its own, which cannot follow a pulse; remove it", action.Point))
		case i > 0 || hasFeedback:
		case p.NoReadBack:
			c.problems = append(c.problems, at(feedback).Errorf("missing: %s cannot be read back, so the state of %s would never be known", action.Point, e.Name))
		default:
			c.warnings = append(c.warnings, at("command").Errorf("%s has no feedback, so its state shows only what it was told; name its `%s` point", e.Name, feedback))
		}
	}
}

// fits refuses a value that a point could not take, or would not read back as.
func fits(p contracts.Point, value contracts.Value) (err error) {
	label, isText := value.AsText()
	switch {
	case p.Labels != nil && !slices.Contains(p.Labels, label):
		err = fmt.Errorf("%s is not one of its labels, which are %s", value, strings.Join(p.Labels, ", "))
	case p.Labels != nil:
	case isText && p.DataType != contracts.TypeString && p.DataType.Coerces():
		err = fmt.Errorf("%s is a text, and the point is a %s; write it without quotes", value, p.DataType)
	case p.Min.IsZero() && p.DataType.Coerces():
		_, err = contracts.Coerce(p.DataType, value)
	}
	return err
}
