// Package insight answers the questions that people and agents ask of a whole plant: what is going on,
// where a point is, and what has happened. It only asks the services, so it serves a centre's sites too.
//
// Its answers are small, and in the plant's time zone. One that lacks a part says so under "unknown".
package insight

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const mostSubjects = 500

// Subject is what a question is about. The zero value is the whole plant.
type Subject struct {
	// Names are areas, devices, equipment and points, as the plant spells them.
	Names []string
	// Scopes are the devices and points under which anything about them is filed.
	Scopes []string
	names  *resolve.Names
}

// About resolves an area, equipment, a device, a point or a bare point name, with *.
func About(ctx context.Context, c client.Client, text string) (s Subject, err error) {
	if text = strings.TrimSuffix(strings.TrimSpace(text), "/*"); text == "" || text == contracts.WholeSite {
		return s, nil
	}
	for _, name := range WholeNames(c.Plant) {
		if config.Match(text, name) {
			s.Names = append(s.Names, name)
		}
	}
	if s.Names == nil {
		if s.Names, err = pointsNamed(ctx, c, text); err != nil {
			return s, err
		}
	}
	if len(s.Names) > mostSubjects {
		return s, contracts.Errorf(contracts.CodeTooLarge, "%.80q matches more than %d names; narrow it, or leave it out", text, mostSubjects)
	}
	return subjectOf(resolve.New(c.Plant), s.Names), nil
}

// formerly finds a name that the plant no longer has in the audit log. It is the zero subject if the log lacks it too.
func formerly(ctx context.Context, c client.Client, name string) Subject {
	log, _ := client.Ask[journal.Timeline](ctx, c, contracts.Policy, journal.OpTimeline, journal.TimelineQuery{Until: time.Now(), Targets: []string{name}})
	for _, e := range log.Entries {
		for _, known := range []string{e.Target, resolve.Device(e.Target), e.Details.Equipment} {
			// A refusal may be of a name that never existed.
			if strings.EqualFold(known, name) && e.Outcome != string(contracts.StatusRejected) && e.Outcome != string(contracts.StatusShadow) {
				return subjectOf(resolve.New(c.Plant), []string{known})
			}
		}
	}
	return Subject{}
}

func subjectOf(names *resolve.Names, all []string) Subject {
	var scopes []string
	for _, name := range all {
		scopes = append(scopes, names.Related(name)...)
	}
	return Subject{all, slices.Compact(slices.Sorted(slices.Values(scopes))), names}
}

// InArea is [About] for an argument that must be an area. Scopes are its members alone.
func InArea(plant *config.Plant, area string) (s Subject, err error) {
	if area = strings.TrimSpace(area); area == "" {
		return s, nil
	}
	areas := areasOf(plant)
	i := slices.IndexFunc(areas, func(name string) bool { return strings.EqualFold(name, area) })
	if len(areas) == 0 {
		return s, contracts.Errorf(contracts.CodeInvalidArguments, "this plant has no areas; leave area out")
	} else if i < 0 {
		return s, contracts.Errorf(contracts.CodeUnknownDevice, "no area is named %.80q%s", area, tool.Hint(area, slices.Values(areas)))
	}
	return Subject{Names: areas[i : i+1], Scopes: append(plant.Members(areas[i]), areas[i]), names: resolve.New(plant)}, nil
}

func areasOf(plant *config.Plant) []string {
	return tool.Each(plant.Assets.Areas, func(a config.Area) string { return a.Name })
}

// WholeNames are those of the areas, the devices and the equipment.
func WholeNames(plant *config.Plant) []string {
	return append(areasOf(plant), tool.Each(plant.Devices, func(d config.Device) string { return d.Name })...)
}

func pointsNamed(ctx context.Context, c client.Client, text string) ([]string, error) {
	pattern := text
	device, name, isFull := strings.Cut(text, "/")
	if !isFull {
		pattern, name = "*/"+text, text
	}
	_, unknown := c.Plant.Owner(device)
	if isFull && unknown == nil && !strings.Contains(name, "*") {
		page, err := c.Points(ctx, contracts.PointsQuery{Device: device, Name: name})
		if err == nil && len(page.Points) == 1 {
			return []string{device + "/" + page.Points[0].Name}, nil
		} else if err != nil && contracts.AsError(err, "").Code == contracts.CodeUnknownPoint {
			return nil, err
		}
		return []string{text}, nil // its past can be asked for while its driver is away
	}
	page, unsearched := c.Find(ctx, contracts.FindQuery{Match: []string{pattern}, Limit: mostSubjects + 1})
	if page.Total > 0 {
		return tool.Each(page.Found, nameOf), nil
	}
	known := WholeNames(c.Plant)
	if isFull && unknown != nil {
		text = device
	} else {
		near, _ := c.Find(ctx, contracts.FindQuery{Limit: contracts.MaxPage})
		known = append(known, tool.Each(near.Found, func(f contracts.Found) string { return f.Point.Name })...)
	}
	hint := tool.Hint(text, slices.Values(slices.Compact(slices.Sorted(slices.Values(known)))))
	if len(unsearched) > 0 {
		hint += " (not searched: " + unsearched[0] + ")"
	}
	return nil, contracts.Errorf(contracts.CodeUnknownDevice, "no area, equipment, device or point is named %.80q%s", text, hint)
}

func nameOf(f contracts.Found) string { return f.Device + "/" + f.Point.Name }

// Has reports whether any of the targets, each a device, a point or the whole site, concerns the subject.
func (s Subject) Has(targets ...string) bool {
	return s.names == nil || slices.ContainsFunc(targets, func(target string) bool {
		return target == contracts.WholeSite || s.names.Covers(s.Scopes, target) ||
			slices.ContainsFunc(s.Scopes, func(scope string) bool { return strings.EqualFold(resolve.Device(scope), target) })
	})
}

// IsMovedBy reports whether writing the points would move anything of the subject.
func (s Subject) IsMovedBy(points []string) bool {
	return s.Has(points...) || s.Has(s.names.Equipment(points)...)
}

// HasAlert is [Subject.Has] for an alarm's target, and for what its trouble leaves unobserved.
func (s Subject) HasAlert(a contracts.Alert) bool { return s.Has(a.Target) || s.Has(a.Affects...) }
