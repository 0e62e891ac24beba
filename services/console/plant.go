package console

import (
	"context"
	"slices"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/sdk/client"
)

// atAGlance is about as many tiles as fit a screen.
const atAGlance = 50

// overview is the plant, or one area of it.
type overview struct {
	// Sites is nil except at a centre.
	Sites *answer[[]client.Site]
	// Area is set on an area's own page, which also has Events.
	Area   string
	Events answer[insight.Events]

	Running answer[[]contracts.Running]
	// Troubles are set where the plant is too large to take in at a glance.
	Troubles []troubled
	Sections []section
	Services []serviceState
}

// section is an area, or without a name what lies in none.
type section struct {
	Name, Description string
	// Areas are those directly within it.
	Areas     []string
	Equipment []equipment
	Devices   []client.Device
}

// troubled is equipment or a device that is not as it should be.
type troubled struct{ Name, State, Class string }

type serviceState struct {
	Name string
	contracts.Presence
}

func plantPage(ctx context.Context, v *visit) (o overview) {
	c := v.client
	area, err := insight.InArea(c.Plant, v.PathValue("area"))
	if v.missing = err; err != nil {
		return o
	}
	isShown := func(name string) bool { return area.Names == nil || slices.Contains(area.Scopes, name) }
	var all []equipment
	var devices []client.Device
	together(
		func() { all = lookAtAll(ctx, v, slices.DeleteFunc(equipmentNames(c.Plant), not(isShown))) },
		func() { devices = c.Devices(ctx) },
		func() { o.Running = runningOn(ctx, v, area) },
		func() {
			if area.Names != nil {
				o.Area, o.Events = area.Names[0], recentEvents(ctx, v, area.Names[0])
			} else if client.IsCentre(c.Plant) && c.Remote == nil {
				o.Sites = new(answerOf(c.AllSites(ctx)))
			}
		})
	devices = slices.DeleteFunc(devices, func(d client.Device) bool { return kindOf(c.Plant, d.Name) != "" })

	if len(all)+len(devices) > atAGlance {
		o.Troubles = troubles(all, devices)
	}
	placed := map[string]bool{}
	fill := func(s section, has func(string) bool) {
		s.Equipment = slices.DeleteFunc(slices.Clone(all), func(e equipment) bool { return !has(e.Name) })
		s.Devices = slices.DeleteFunc(slices.Clone(devices), func(d client.Device) bool { return !has(d.Name) })
		if s.Name != "" || len(s.Equipment)+len(s.Devices) > 0 {
			o.Sections = append(o.Sections, s)
		}
	}
	for _, a := range c.Plant.Assets.Areas {
		if !isShown(a.Name) {
			continue
		}
		s, members := section{Name: a.Name, Description: a.Description}, slices.Compact(slices.Sorted(slices.Values(c.Plant.DirectMembers(a))))
		for _, member := range members {
			if placed[member] = true; v.names.IsArea(member) {
				s.Areas = append(s.Areas, member)
			}
		}
		fill(s, func(name string) bool { return slices.Contains(members, name) })
	}
	if o.Area == "" {
		fill(section{}, func(name string) bool { return !placed[name] })
		for _, name := range c.Plant.ServiceNames() {
			o.Services = append(o.Services, serviceState{name, c.Presence(name)})
		}
	}
	return o
}

func troubles(all []equipment, devices []client.Device) (found []troubled) {
	for _, class := range []string{"critical", "warning", "bad"} {
		for _, e := range all {
			if e.Class() == class {
				found = append(found, troubled{e.Name, e.State, class})
			}
		}
	}
	for _, d := range devices {
		if !d.Online {
			found = append(found, troubled{d.Name, "offline", "bad"})
		} else if len(d.Faults) > 0 {
			found = append(found, troubled{d.Name, "faulty", "bad"})
		}
	}
	return found
}

func not(is func(string) bool) func(string) bool { return func(name string) bool { return !is(name) } }
