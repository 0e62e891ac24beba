package assets

import (
	"errors"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// nameChecker holds the section against the rest of the file.
type nameChecker struct {
	plant    *config.Plant
	problems []error
}

// checkNames runs once every device has its owner.
func checkNames(p *config.Plant) error {
	c := &nameChecker{plant: p}
	if at, rain := rainOf(p); rain != "" {
		c.checkPoint(at, rain, false)
	}
	var silos []string
	for _, silo := range p.Assets.Silos {
		silos = append(silos, silo.Name)
		c.problem(len(silo.Probes) == 0, silo.Node.Get("probes"), "missing: name its temperature probes, such as [\"module/cable*\"]")
		c.problem(silo.CapacityT < 0, silo.Node.Get("capacity_t"), "is below zero")
		c.problem(silo.CriticalAboveC <= silo.WarnAboveC, silo.Node.Get("critical_above_c"), "is %g, and must be above warn_above_c, which is %g", silo.CriticalAboveC, silo.WarnAboveC)
		for _, pattern := range silo.Probes {
			c.checkPoint(silo.Node.Get("probes"), pattern, true)
		}
	}
	commanded := map[string]string{}
	for _, e := range p.Assets.Equipment() {
		at := e.Node.Get
		c.checkActions(e, commanded)
		c.problem(e.Silo != "" && !slices.Contains(silos, e.Silo), at("silo"), "no silo is named %.80q%s", e.Silo, tool.Hint(e.Silo, slices.Values(silos)))
		c.problem(e.Settle <= 0, at("settle"), "must be above zero")
		c.checkSignal(e, "fault", e.Fault)
		c.checkSignal(e, "remote", e.Remote)
		if at("setpoints").Exists() {
			for _, point := range e.Setpoints {
				c.checkPoint(at("setpoints"), point, point == resolve.Device(point)+"/*")
			}
		}
	}
	for _, m := range p.Assets.Motors {
		c.checkSignal(&m.Equipment, "running", m.Running)
		c.problem(m.Running == "" && !isLatched(&m.Equipment), m.Node.Get("running"), "missing: buttons do not show whether it runs")
	}
	for _, v := range p.Assets.Valves {
		c.checkSignal(&v.Equipment, "opened", v.Opened)
		c.checkSignal(&v.Equipment, "closed", v.Closed)
		c.problem(v.Opened != "" && strings.EqualFold(v.Opened, v.Closed), v.Node.Get("closed"), "is the same as opened")
		c.problem(v.Opened+v.Closed == "" && !isLatched(&v.Equipment), v.Node.Get("opened"), "missing: buttons do not show where it stands")
	}
	c.checkComputed()
	c.checkAreas()
	return errors.Join(c.problems...)
}

func (c *nameChecker) problem(wrong bool, at config.Node, format string, args ...any) {
	if wrong {
		c.problems = append(c.problems, at.Errorf(format, args...))
	}
}

func (c *nameChecker) checkPoint(at config.Node, point string, isPattern bool) {
	device, name, _ := strings.Cut(point, "/")
	owner, err := c.plant.Owner(device)
	switch {
	case name == "" || strings.Contains(name, "/") || !isPattern && strings.Contains(name, "*"):
		c.problem(true, at, "%.80q is not of the form device/point", point)
	case err != nil:
		c.problem(true, at, "%v", err)
	default:
		c.problem(owner == config.AssetsService, at, "%s is an asset itself; name the point that it is computed from", device)
	}
}

func (c *nameChecker) checkSignal(e *config.Equipment, key, source string) {
	at := e.Node.Get(key)
	if config.IsCondition(source) {
		f, err := compileFormula(at, source)
		c.problems = append(c.problems, err)
		c.problem(err == nil && f.Type != contracts.TypeBool, at, "must be true or false: compare it with something, or name a point without point()")
	}
	for _, point := range signalOf(source).points() {
		c.checkPoint(at, point, false)
	}
	isCommand := slices.ContainsFunc(e.Points(), func(point string) bool { return strings.EqualFold(point, source) })
	c.problem(source != "" && isCommand && key != "fault", at, "is the command point itself; leave it out if there is no feedback")
}

func (c *nameChecker) checkComputed() {
	formulas, err := formulasOf(c.plant)
	c.problems = append(c.problems, err)
	seen := map[string]bool{}
	for _, device := range c.plant.Assets.Computed {
		for _, p := range device.Points {
			at, key := p.Node.Get("value"), strings.ToLower(device.Name+"/"+p.Name)
			c.problem(seen[key] || p.Name == "" || strings.ContainsAny(p.Name, "/*"), p.Node, "needs a name of its own, letter case aside, without / or *")
			if seen[key] = true; formulas[key] == nil {
				continue
			}
			c.problem(dependsOnItself(formulas, key), at, "is computed from itself")
			for _, point := range formulas[key].Inputs() {
				if owner, _ := c.plant.Owner(resolve.Device(point)); owner != config.AssetsService || strings.HasPrefix(point, owner+"/") {
					c.checkPoint(at, point, false)
				}
			}
		}
	}
}

func (c *nameChecker) checkAreas() {
	p := c.plant
	devices := tool.Each(p.Devices, func(d config.Device) string { return d.Name })
	known, taken := slices.Clone(devices), slices.Concat(devices, p.ServiceNames())
	for _, area := range p.Assets.Areas {
		known = append(known, area.Name)
	}
	for _, area := range p.Assets.Areas {
		at, err := area.Node.Get("members"), contracts.CheckName(area.Name)
		c.problem(err != nil, area.Node, "%v", err)
		c.problem(slices.ContainsFunc(taken, func(name string) bool { return strings.EqualFold(name, area.Name) }), area.Node, "a device, a service or another area has this name")
		c.problem(len(area.Members) == 0, at, "missing: name its devices, equipment and areas")
		c.problem(slices.Contains(p.Members(area.Name), area.Name), at, "%s would be a member of itself", area.Name)
		for _, member := range area.Members {
			if p.Matching(area, member) == nil {
				c.problem(true, at, "%.80q matches no device, equipment or area%s", member, tool.Hint(member, slices.Values(known)))
			}
		}
		taken = append(taken, area.Name)
	}
}
