package console

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/client"
)

type holdsView struct {
	Target string
	// Targets are what the field suggests.
	Targets []string
}

func holdsPage(_ context.Context, v *visit) holdsView {
	return holdsView{v.field("target"), insight.WholeNames(v.client.Plant)}
}

// SiteHeld reports whether a hold covers everything.
func (f frame) SiteHeld() bool {
	return slices.ContainsFunc(f.Holds.Value, func(h contracts.Hold) bool { return h.Target == contracts.WholeSite })
}

// HoldsOn lists the holds that concern an area, equipment, a device or a point.
func (f frame) HoldsOn(target string) []contracts.Hold { return holdsOn(f.v, f.Holds.Value, target) }

func holdsOn(v *visit, all []contracts.Hold, target string) (found []contracts.Hold) {
	device := resolve.Device(target)
	for _, h := range all {
		concerns := h.Touches(device)
		if v.names.IsArea(target) {
			concerns = concerns || slices.Contains(v.client.Plant.Members(h.Target), target)
		} else if device != target && !v.names.IsEquipment(device) {
			concerns = v.names.Covers(append([]string{h.Target}, h.Covers...), target)
		}
		if concerns {
			found = append(found, h)
		}
	}
	return found
}

func orderHold(ctx context.Context, v *visit) notice {
	order := contracts.Order{Origin: v.origin(), Kind: contracts.OrderKind(v.field("do")), Reason: v.field("reason")}
	switch order.Kind {
	case contracts.OrderHold:
		order.Target = v.field("target")
		return hold(ctx, v, order)
	case contracts.OrderRelease:
		order.Hold = v.field("hold")
		return release(ctx, v, order)
	}
	return refused("A hold can be placed or released.")
}

// holdsNow asks only briefly, so that placing a hold is not kept waiting.
func holdsNow(ctx context.Context, v *visit) ([]contracts.Hold, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return v.client.Holds(ctx)
}

func hold(ctx context.Context, v *visit, order contracts.Order) notice {
	// Whoever holds the site is in a hurry, and is not kept back by an empty field.
	if order.Target == contracts.WholeSite && order.Reason == "" {
		order.Reason = "(none given)"
	}
	inForce, _ := holdsNow(ctx, v) // in doubt, a second hold is better than none
	for _, h := range inForce {
		if h.By == v.Person && strings.EqualFold(h.Target, order.Target) {
			return notice{Kind: kindNeedless, Text: fmt.Sprintf("You had a hold on %s already, so no second one was placed.", contracts.Spell(h.Target))}
		}
	}
	h, err := client.Order[contracts.Hold](ctx, v.client, order)
	n := done("You placed a hold on %s. %s", contracts.Spell(h.Target), h.Warning)
	if h.Warning != "" {
		n.Kind = kindMind
	}
	return v.unless(err, n)
}

// release says so where the thing stays held.
func release(ctx context.Context, v *visit, order contracts.Order) notice {
	h, err := client.Order[contracts.Hold](ctx, v.client, order)
	if err != nil {
		return v.failure(err)
	}
	n := done("You released the hold of %s on %s.", h.By, contracts.Spell(h.Target))
	left, err := holdsNow(ctx, v)
	if err != nil {
		n.Kind, n.Text = kindMind, n.Text+" It is not known whether others remain."
	} else if others := holdsOn(v, left, h.Target); others != nil {
		n.Kind, n.Text = kindMind, fmt.Sprintf("%s It is STILL HELD, by the hold of %s on %s.", n.Text, others[0].By, contracts.Spell(others[0].Target))
	}
	return n
}
