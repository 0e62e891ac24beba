package access

import (
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

// Offering narrows the services that announce a tool to those where it is open to c's principal. A tool that names no device
// could tell of any, so it is closed, unless its answers are sifted here or all of its service is in view.
func Offering(c client.Client, op contracts.Operation, services []string) []string {
	s, limited := c.Screen.(screen)
	if !limited {
		return services
	}
	return slices.DeleteFunc(slices.Clone(services), func(service string) bool {
		if op.DeviceArg != "" {
			return !slices.ContainsFunc(devicesOf(s.part, service), func(d config.Device) bool { return s.part.MayHaveTool(d, op.Name) })
		}
		return sifted[service+"/"+op.Name] == nil && service != contracts.Procedures && !s.hasAllOf(service)
	})
}

func devicesOf(plant *config.Plant, service string) []config.Device {
	return slices.DeleteFunc(slices.Clone(plant.Devices), func(d config.Device) bool { return d.Service != service })
}

// view is what some areas show of one configuration.
type view struct {
	whole, part *config.Plant
	areas       []string
	past        Past
	// members are the devices, equipment and areas in view, and procedures the runs that touch nothing else.
	members, procedures []string
	// wired are the patterns of the points on other devices that its equipment is wired to. They can be named, but not read.
	wired []string
	// seen and hidden go by names in lower case. hidden has a key for every name of the plant. Both are false for a wired device.
	seen, hidden map[string]bool
}

func newView(plant *config.Plant, areas []string, past Past) *view {
	v := &view{whole: plant, areas: areas, past: past, members: slices.Clone(areas), seen: map[string]bool{}, hidden: map[string]bool{}}
	for _, area := range areas {
		v.members = append(v.members, plant.Members(area)...)
	}
	v.part = plant.Only(v.members)
	names := resolve.New(v.part)
	for _, name := range v.members {
		v.seen[strings.ToLower(name)] = true
	}
	for _, name := range v.members {
		v.wired = append(v.wired, slices.DeleteFunc(names.Shows(name), v.sees)...)
	}
	all, _ := procedure.Load(plant) // it was checked before it came into force
	for _, p := range all {
		if v.hidden[strings.ToLower(p.Name)] = !v.seesAllOf(p); v.seesAllOf(p) {
			v.procedures = append(v.procedures, contracts.Procedures+"/"+p.Name)
		}
	}
	services := v.part.ServiceNames()
	hide := func(name string) {
		isWired := slices.ContainsFunc(v.wired, func(point string) bool { return resolve.Device(point) == name })
		v.hidden[strings.ToLower(name)] = !v.seen[strings.ToLower(name)] && !isWired && !slices.Contains(services, name)
	}
	for _, d := range plant.Devices {
		hide(d.Name)
		hide(d.Service)
	}
	for _, area := range plant.Assets.Areas {
		hide(area.Name)
	}
	return v
}

// sees takes an area, equipment, a device, a point or a procedure's target.
func (v *view) sees(target string) bool {
	return v.seen[strings.ToLower(resolve.Device(target))] ||
		slices.ContainsFunc(v.wired, func(pattern string) bool { return config.MatchTarget(pattern, target) }) ||
		slices.ContainsFunc(v.procedures, func(name string) bool { return strings.EqualFold(name, target) })
}

// concerns is [view.sees], and true too of what concerns every area: the site, and a service that is in view.
func (v *view) concerns(target string) bool {
	_, isDevice := v.whole.Owner(target)
	isService := slices.Contains(v.part.ServiceNames(), target) && (isDevice != nil || !slices.ContainsFunc(v.whole.Devices, func(d config.Device) bool { return d.Name == target }))
	return v.sees(target) || target == contracts.WholeSite || target == v.whole.Site || isService
}

func (v *view) seesAllOf(p *procedure.Procedure) bool {
	return !slices.ContainsFunc(p.AllSteps(), func(step procedure.Step) bool {
		return step.Point != "" && !v.sees(step.Point) || step.Condition != nil && !v.seesEach(step.Condition.Inputs())
	})
}

func (v *view) seesEach(targets []string) bool {
	return !slices.ContainsFunc(targets, func(target string) bool { return target != "" && !v.sees(target) })
}

// hasAllOf is true of a service that is itself a device in view, such as the scheduler, and has no other that is not.
func (v *view) hasAllOf(service string) bool {
	return v.sees(service) && !slices.ContainsFunc(v.whole.Devices, func(d config.Device) bool { return d.Service == service && !v.sees(d.Name) })
}

// unknown is the one error for a name that is out of view, and for one that does not exist.
func (v *view) unknown(target string) error {
	return v.part.NoSuchDevice(resolve.Device(target))
}
