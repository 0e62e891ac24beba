package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/glob"
	"github.com/plantbus/plantbus/internal/journal"
	"github.com/plantbus/plantbus/sdk/bus"
)

const (
	mostHolds = 1000
	// A hold is urgent, so its target is checked only if that is quick.
	targetCheckTimeout = time.Second
)

var (
	holdTable    = journal.Table[contracts.Hold]("hold")
	errOvertaken = &contracts.Error{Message: "nothing was written: a safe write or a hold came after this request was signed, and cancelled it"}
)

// holdsOn lists the holds on any of the scopes or, with none, all. It is called with p.mu held.
func (p *policy) holdsOn(scopes []string) []contracts.Hold {
	holds := []contracts.Hold{}
	for _, hold := range p.holds {
		if scopes == nil || slices.Contains(scopes, strings.ToLower(hold.Target)) {
			holds = append(holds, hold)
		}
	}
	slices.SortFunc(holds, func(a, b contracts.Hold) int { return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.ID, b.ID)) })
	return holds
}

// isOvertaken reports whether a safe write or a hold came after the request was
// signed. It is called with p.mu held.
func (p *policy) isOvertaken(a *attempt) bool {
	return slices.ContainsFunc(a.scopesAsPlanned(), func(scope string) bool { return p.barriers[scope] > a.after })
}

// recallOpen recalls the permits within a scope whose write can still start,
// apart from safe writes, and returns them all.
func (p *policy) recallOpen(scope string) (open []*permit) {
	p.mu.Lock()
	for _, c := range p.live {
		if c.Permit != nil && !c.Permit.GivenUp && slices.Contains(c.scopes(), strings.ToLower(scope)) {
			open = append(open, c.Permit)
		}
	}
	p.mu.Unlock()
	for _, g := range open {
		if !g.Safe {
			p.recall(g)
		}
	}
	return open
}

// hold answers once nothing that was permitted earlier can still be written.
func (p *policy) hold(o *order) (contracts.Hold, error) {
	hold := contracts.Hold{ID: o.ID, Target: o.Target, By: o.Principal, Reason: o.Reason, Since: p.now().Round(0)}
	why := o.checkPerson(true)
	if why == nil {
		why = p.checkTarget(&hold)
		o.target = hold.Target
	}
	if err := p.placeHold(o, hold, why); err != nil {
		return contracts.Hold{}, err
	}
	open := p.recallOpen(hold.Target)
	p.announce()
	for _, g := range open {
		<-g.ended
	}
	if p.grace.Err() != nil {
		return contracts.Hold{}, errSilence
	}
	return hold, nil
}

func (p *policy) placeHold(o *order, hold contracts.Hold, why *contracts.Error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, taken := p.holds[hold.ID]; why == nil && (taken || len(p.holds) >= mostHolds) {
		why = contracts.Errorf(contracts.CodeInvalidArguments, "a hold with that id is in force already, or %d holds are", mostHolds)
	}
	if why != nil {
		return p.refuseOrder(o, why)
	}
	scope := strings.ToLower(hold.Target)
	change := p.orderRecord(o, orderOutcomes[o.Kind], journal.Details{Hold: hold.ID})
	holdTable.Put(&change, hold.ID, hold, true)
	if err := p.enact(change, p.cancelPending(scope, nil, fmt.Sprintf("a hold that %s placed on %s", hold.By, hold.Target))...); err != nil {
		return err
	}
	p.holds[hold.ID], p.barriers[scope] = hold, p.gate.advance()
	return nil
}

// checkTarget gives a hold its target's canonical name, and refuses a misspelled
// one: such a hold would protect nothing, while its author believed that it did.
func (p *policy) checkTarget(hold *contracts.Hold) *contracts.Error {
	if hold.Target == glob.WholeSite {
		return nil
	}
	device, point, onePoint := strings.Cut(hold.Target, "/")
	service, err := p.env.Plant.Owner(device)
	switch {
	case err != nil:
		return contracts.AsError(err, contracts.CodeUnknownDevice)
	case !onePoint:
		return nil
	case point == "" || strings.ContainsAny(point, "*/"):
		return contracts.Errorf(contracts.CodeInvalidArguments, "a hold names device/point, a device, or *; to hold all of %s, name it alone", device)
	}
	ctx, cancel := context.WithTimeout(p.ctx, targetCheckTimeout)
	defer cancel()
	page, err := bus.AskSigned[contracts.PointsPage](ctx, p.conn, service, contracts.OpPoints, contracts.PointsQuery{Device: device, Name: point})
	switch {
	case err == nil && len(page.Points) == 1:
		hold.Target = device + "/" + page.Points[0].Name
	case err != nil && contracts.AsError(err, "").Code == contracts.CodeUnknownPoint:
		return contracts.AsError(err, "")
	default:
		hold.Warning = fmt.Sprintf("the spelling of %s could not be checked: %v", point, cmp.Or(err, errors.New("the answer names no point")))
	}
	return nil
}

func (p *policy) release(o *order) (contracts.Hold, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	hold, inForce := p.holds[o.Hold]
	why := o.checkPerson(false)
	if inForce {
		o.target = hold.Target
	} else if o.who.Kind == contracts.KindPerson {
		why = contracts.Errorf("unknown_hold", "no hold with the id %.80q is in force", o.Hold)
	}
	if why != nil {
		return contracts.Hold{}, p.refuseOrder(o, why)
	}
	change := p.orderRecord(o, orderOutcomes[o.Kind], journal.Details{Hold: hold.ID})
	holdTable.Delete(&change, hold.ID)
	if err := p.commit(change); err != nil {
		return contracts.Hold{}, err
	}
	delete(p.holds, hold.ID)
	return hold, nil
}
