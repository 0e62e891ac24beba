package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

const mostHolds = 1000

var (
	holdTable    = journal.Table[hold]("hold")
	errOvertaken = &contracts.Error{Message: "nothing was written: a stop or a hold came after this request was signed, and cancelled it"}
)

// holds are those in force, with the barriers that they and stops leave behind.
type holds struct {
	byID map[string]hold
	// barriers has, for each scope, the first epoch whose requests may still act on it.
	barriers map[string]uint64
}

// all lists the holds, oldest first.
func (hs *holds) all() []contracts.Hold { return hs.where(func(hold) bool { return true }) }

// on lists the holds that cover any of the targets.
func (hs *holds) on(names *resolve.Names, targets []string) []contracts.Hold {
	return hs.where(func(h hold) bool {
		return slices.ContainsFunc(targets, func(target string) bool { return names.Covers(h.Covers, target) })
	})
}

// near is for a point that its driver defines otherwise than the policy does.
// It may be any held point or device of that driver, under another name.
func (hs *holds) near(plant *config.Plant, target string) []contracts.Hold {
	service, _ := plant.Owner(resolve.Device(target))
	return hs.where(func(h hold) bool {
		return slices.ContainsFunc(h.Covers, func(scope string) bool {
			owner, _ := plant.Owner(resolve.Device(scope))
			return owner == service || scope == contracts.WholeSite
		})
	})
}

func (hs *holds) where(fits func(hold) bool) []contracts.Hold {
	found := []contracts.Hold{}
	for _, h := range hs.byID {
		if fits(h) {
			found = append(found, h.Hold)
		}
	}
	slices.SortFunc(found, func(a, b contracts.Hold) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	return found
}

// raiseBarrier cancels the requests within the scopes that were signed before the epoch, and are still on their way.
func (hs *holds) raiseBarrier(epoch uint64, scopes ...string) {
	for _, scope := range scopes {
		hs.barriers[strings.ToLower(scope)] = epoch
	}
}

// overtook reports whether a stop or a hold on any of the targets came after the epoch.
func (hs *holds) overtook(names *resolve.Names, targets []string, epoch uint64) bool {
	return slices.ContainsFunc(targets, func(target string) bool {
		return slices.ContainsFunc(names.Within(target), func(scope string) bool { return hs.barriers[scope] > epoch })
	})
}

// recallOpen recalls the permits within the scopes whose write can still start,
// apart from stops, and returns them all.
func (p *policy) recallOpen(scopes ...string) (open []*permit) {
	p.mu.Lock()
	open = p.commands.permits(p.rules.Names, scopes)
	p.mu.Unlock()
	for _, g := range open {
		if !g.Safe {
			p.recall(g)
		}
	}
	return open
}

// hold answers once nothing that was permitted earlier can still be written.
func (p *policy) hold(o *operatorAction) (contracts.Hold, error) {
	h := hold{Hold: contracts.Hold{ID: o.ID, Target: o.Target, By: o.Principal, Reason: o.Reason, Since: p.now().Round(0)}}
	why := o.checkPerson(true)
	if why == nil {
		why = p.checkTarget(&h)
		o.target = h.Target
	}
	if err := p.placeHold(o, &h, why); err != nil {
		return contracts.Hold{}, err
	}
	open := p.recallOpen(h.Covers...)
	p.announce()
	for _, g := range open {
		<-g.ended
	}
	if p.grace.Err() != nil {
		return contracts.Hold{}, errSilence
	}
	return h.Hold, nil
}

func (p *policy) placeHold(o *operatorAction, h *hold, why *contracts.Error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, taken := p.holds.byID[h.ID]; why == nil && (taken || len(p.holds.byID) >= mostHolds) {
		why = contracts.Errorf(contracts.CodeInvalidArguments, "a hold with that id is in force already, or %d holds are", mostHolds)
	}
	if why != nil {
		return p.refuseAction(o, why)
	}
	*h = binder{p.rules, p.surveys}.bind(*h)
	change := p.actionRecord(o, actionOutcomes[o.Kind], journal.Details{Hold: h.ID, Covers: h.Covers})
	holdTable.Put(&change, h.ID, *h, true)
	cause := fmt.Sprintf("a hold that %s placed on %s", h.By, h.Target)
	if err := p.commands.commit(change, p.cancelPending(h.Covers, nil, cause)...); err != nil {
		return err
	}
	p.holds.byID[h.ID] = *h
	p.holds.raiseBarrier(p.gate.advance(), h.Covers...)
	p.commands.endRuns(p.rules.Names, h.Covers, nil, cause)
	return nil
}

// release lifts a person's own hold, as each takes off only their own padlock.
// An approver may override another's, with a reason.
func (p *policy) release(o *operatorAction) (contracts.Hold, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h, inForce := p.holds.byID[o.Hold]
	override := inForce && h.By != o.Principal
	why := o.checkPerson(false)
	if inForce {
		o.target = h.Target
	}
	switch {
	case o.who.Kind != contracts.KindPerson:
	case !inForce:
		why = contracts.Errorf("unknown_hold", "no hold with the id %.80q is in force", o.Hold)
	case override && !o.who.HasRole(contracts.RoleApprover):
		why = contracts.Errorf(contracts.CodeForbidden, "%s placed this hold, so only %[1]s, or a person with the role %s, can release it", h.By, contracts.RoleApprover)
	case override && strings.TrimSpace(o.Reason) == "":
		why = contracts.Errorf(codeMissingReason, "%s placed this hold; to override it, give a reason", h.By)
	}
	if why != nil {
		return contracts.Hold{}, p.refuseAction(o, why)
	}
	details := journal.Details{Hold: h.ID, Covers: h.Covers, Override: override}
	if override {
		details.Message = "an override of the hold that " + h.By + " placed"
	}
	change := p.actionRecord(o, actionOutcomes[o.Kind], details)
	holdTable.Delete(&change, h.ID)
	if err := p.recorder.commit(change); err != nil {
		return contracts.Hold{}, err
	}
	delete(p.holds.byID, h.ID)
	return h.Hold, nil
}
