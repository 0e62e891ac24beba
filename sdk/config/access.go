package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// accessSection says who sees what.
const accessSection = "access"

// OIDC is the plant's OpenID Connect provider. The keys that may hold a variable are left to the services that have it.
type OIDC struct {
	// Node does not exist where there is none.
	Node         Node `yaml:"-"`
	Issuer       Node `yaml:"issuer"`
	ClientID     Node `yaml:"client_id"`
	ClientSecret Node `yaml:"client_secret"`
	GroupsClaim  Node `yaml:"groups_claim"`
	Resource     Node `yaml:"resource"`
	Audience     Node `yaml:"audience"`

	Scopes []string `yaml:"scopes"`
	// People and Agents have the roles of each group.
	People map[string][]string `yaml:"people"`
	Agents map[string][]string `yaml:"agents"`
}

// Of has the roles of each group, for people or for their agents.
func (o OIDC) Of(kind contracts.Kind) map[string][]string {
	if kind == contracts.KindAgent {
		return o.Agents
	}
	return o.People
}

// Names reports whether a group is among those of people or of agents.
func (o OIDC) Names(group string) bool {
	_, ofPeople := o.People[group]
	_, ofAgents := o.Agents[group]
	return ofPeople || ofAgents
}

func (o OIDC) roles(kind contracts.Kind) []string {
	return slices.Concat(slices.Collect(maps.Values(o.Of(kind)))...)
}

// CouldGive reports whether any groups would give a guest these roles.
func (o OIDC) CouldGive(guest contracts.Guest) bool {
	all := o.roles(guest.Kind())
	return len(o.Of(guest.Kind())) > 0 && !slices.ContainsFunc(guest.Roles, func(role string) bool { return !slices.Contains(all, role) })
}

// readAccess comes after the areas are known.
func (p *Plant) readAccess() error {
	var keys struct {
		Roles Node `yaml:"roles"`
		OIDC  Node `yaml:"oidc"`
	}
	err := Decode(p.Section(accessSection), &keys)
	roles, entriesErr := keys.Roles.Entries()
	problems := []error{err, entriesErr, Decode(keys.OIDC, &p.OIDC)}
	p.OIDC.Node = keys.OIDC
	for _, role := range slices.Concat(p.OIDC.roles(contracts.KindPerson), p.OIDC.roles(contracts.KindAgent)) {
		if err := contracts.CheckName(role); err != nil {
			problems = append(problems, keys.OIDC.Errorf("a role: %v", err))
		}
	}
	p.sees = map[string][]string{}
	for _, role := range roles {
		var own struct {
			Sees []string `yaml:"sees"`
		}
		c := Checker{Node: role, Problems: []error{Decode(role, &own)}}
		c.FailIf(contracts.CheckName(role.key) != nil, "sees", "a role's name is letters, digits, _ and -")
		c.FailIf(!c.Has("sees"), "sees", "missing: list the areas that this role may see")
		for _, area := range own.Sees {
			_, known := p.Assets.Area(area)
			c.FailIf(!known, "sees", "no area is named %.80q%s", area, tool.Hint(area, slices.Values(tool.Each(p.Assets.Areas, func(a Area) string { return a.Name }))))
		}
		p.sees[role.key], problems = own.Sees, append(problems, c.Err())
	}
	return errors.Join(problems...)
}

// Sees lists the areas to which roles limit their holder. One role without `sees` lifts the limit, and so does having none.
func (p *Plant) Sees(roles []string) (areas []string, limited bool) {
	for _, role := range roles {
		own, listed := p.sees[role]
		if !listed {
			return nil, false
		}
		areas = append(areas, own...)
	}
	return slices.Compact(slices.Sorted(slices.Values(areas))), len(roles) > 0
}

// Only is the plant as if it had no other devices, equipment and areas than those named.
func (p *Plant) Only(names []string) *Plant {
	kept := map[string]bool{}
	for _, name := range names {
		kept[name] = true
	}
	part := *p
	part.IsPart, part.owners, part.definitions, part.root = true, maps.Clone(p.owners), nil, Node{}
	maps.DeleteFunc(part.owners, func(device, _ string) bool { return !kept[device] })
	part.Devices = without(p.Devices, func(d Device) bool { return !kept[d.Name] })
	// A built-in service's name tells nothing. An integrator's, or that of a driver's further instance, may.
	part.Services = without(p.Services, func(s Service) bool {
		return s.Name != s.Driver && !slices.ContainsFunc(part.Devices, func(d Device) bool { return d.Service == s.Name })
	})
	part.Assets = Assets{
		Silos:    without(p.Assets.Silos, func(s Silo) bool { return !kept[s.Name] }),
		Motors:   without(p.Assets.Motors, func(m Motor) bool { return !kept[m.Name] }),
		Valves:   without(p.Assets.Valves, func(v Valve) bool { return !kept[v.Name] }),
		Computed: without(p.Assets.Computed, func(c Computed) bool { return !kept[c.Name] }),
		Areas:    without(p.Assets.Areas, func(a Area) bool { return !kept[a.Name] }),
	}
	return &part
}

func without[T any](all []T, drop func(T) bool) (rest []T) {
	for _, one := range all {
		if !drop(one) {
			rest = append(rest, one)
		}
	}
	return rest
}

// CheckToolsets refuses a name that no service of the plant can have. An integrator's service may announce any.
func (p *Plant) CheckToolsets(names []string) error {
	if slices.ContainsFunc(p.Services, func(s Service) bool { return s.Driver == "" }) {
		return nil
	}
	return p.MissingToolset(names, nil)
}

// MissingToolset names the first toolset that is neither built in nor among those announced.
func (p *Plant) MissingToolset(names, announced []string) error {
	known := append([]string{CoreToolset}, announced...)
	for _, s := range p.Services {
		if s.Driver != "" {
			known = append(known, p.Toolset(s.Driver))
		}
	}
	for _, name := range names {
		if !slices.Contains(known, strings.ToLower(name)) {
			return fmt.Errorf("this plant has no toolset named %.80q%s", name, tool.Hint(name, slices.Values(slices.Compact(slices.Sorted(slices.Values(known))))))
		}
	}
	return nil
}

// CoreToolset has the tools that every plant has.
const CoreToolset = "core"

// Toolset names the tools of a built-in driver.
func (p *Plant) Toolset(driver string) string {
	return cmp.Or(p.Kind(driver).Toolset, driver)
}
