package policy

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/chain"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/sdk/bus"
)

// joinTimeout is how long a look-up waits for a command that is running.
const joinTimeout = 15 * time.Second

func (p *policy) answer(ctx context.Context, query contracts.Query) (any, error) {
	p.noteUse(bus.CallerOf(ctx).Principal())
	switch query.Op {
	case contracts.OpLastUse:
		p.lastUse.mu.Lock()
		defer p.lastUse.mu.Unlock()
		return maps.Clone(p.lastUse.heard), nil
	case contracts.OpCommand:
		return bus.Handle(ctx, query, p.lookUp)
	case contracts.OpLimits:
		return bus.Handle(ctx, query, p.limits)
	case contracts.OpAudit:
		return bus.Handle(ctx, query, p.audit)
	case journal.OpTimeline:
		return bus.Handle(ctx, query, p.timeline)
	case contracts.OpGrants:
		return bus.Handle(ctx, query, p.grants)
	case contracts.OpRunning:
		return p.listRunning(), nil
	case contracts.OpOwner:
		return bus.Handle(ctx, query, func(_ context.Context, q contracts.DeviceQuery) (string, error) { return p.plant().Owner(q.Device) })
	case contracts.OpAction:
		return bus.Handle(ctx, query, p.actionPoint)
	case contracts.OpRecords:
		return bus.Handle(ctx, query, p.records)
	case contracts.OpPending:
		return p.listPending(), nil
	case contracts.OpHolds:
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.holds.all(), nil
	case contracts.OpAlarms:
		return p.activeAlarms(), nil
	case contracts.OpCheckpoint:
		signed, _, err := p.checkpoint()
		return contracts.SignedCheckpoint{Checkpoint: signed}, err
	}
	return nil, contracts.Errorf(contracts.CodeUnknownOperation, "the policy does not answer the query %.80q", query.Op)
}

func (p *policy) records(ctx context.Context, query contracts.RecordsQuery) (contracts.RecordsPage, error) {
	page, err := p.journal.After(ctx, query.After)
	p.mu.Lock()
	defer p.mu.Unlock()
	page.Accepted = p.fork.Accepted
	return page, err
}

func (p *policy) lookUp(ctx context.Context, query contracts.LookUp) (found contracts.Command, err error) {
	if query.Principal == "" {
		if query.Principal, err = p.requesterOf(query.ID); err != nil {
			return found, err
		}
	}
	key := keyOf(query.Principal, query.ID)
	var stillRunning error
	if !query.Now {
		waiting, cancel := context.WithTimeout(ctx, joinTimeout)
		defer cancel()
		var claim *lease
		claim, stillRunning = p.claims.acquire(waiting, string(key))
		defer claim.release()
	}
	p.expirePending()
	p.mu.Lock()
	c, err := p.commands.find(p.grace, key)
	if c != nil {
		found = contracts.Command{Request: c.Signed, Outcome: c.Outcome}
	}
	loss := p.fork.lossWarning()
	p.mu.Unlock()
	switch {
	case err != nil:
		return found, err
	case c != nil:
		return found, nil
	case stillRunning != nil:
		return found, contracts.Errorf(contracts.CodeBusy, "the command is still being decided; look it up again")
	}
	return found, contracts.Errorf(contracts.CodeUnknownCommand,
		"%.64s has no command with the id %.64q. A dry run is not recorded. A command that was sent in the last %v may still arrive, so send it again only under the same id%s",
		query.Principal, query.ID, contracts.MaxRequestAge, loss)
}

// requesterOf finds the one principal whose command of that id has waited for a decision.
func (p *policy) requesterOf(id string) (string, error) {
	registry, err := p.conn.Registry()
	if err != nil {
		return "", err
	}
	var waiting, decided []string
	names := slices.Collect(maps.Keys(registry.Principals))
	p.mu.Lock()
	for _, c := range p.commands.live { // a guest is in no registry
		names = append(names, c.request.Principal)
	}
	p.mu.Unlock()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		p.mu.Lock()
		c, err := p.commands.find(p.grace, keyOf(name, id))
		if c != nil && (c.phase == pending || c.phase == running) {
			waiting = append(waiting, name)
		} else if c != nil && (!c.PendingSince.IsZero() || isRun(c.request)) {
			decided = append(decided, name)
		}
		if p.mu.Unlock(); err != nil {
			return "", err
		}
	}
	if waiting == nil {
		waiting = decided
	}
	switch len(waiting) {
	case 0:
		return "", contracts.Errorf(contracts.CodeUnknownCommand, "no command with the id %.64q waits for a decision; see `plantbus pending`", id)
	case 1:
		return waiting[0], nil
	}
	return "", contracts.Errorf(contracts.CodeInvalidArguments, "several requesters use the id %s; name one, as in %s/%[1]s", id, waiting[0])
}

func (p *policy) listPending() []contracts.Command {
	p.expirePending()
	p.mu.Lock()
	defer p.mu.Unlock()
	list := []contracts.Command{}
	for _, c := range p.commands.pending() {
		list = append(list, contracts.Command{Request: c.Signed, Outcome: c.Outcome})
	}
	return list
}

// listRunning has the oldest first.
func (p *policy) listRunning() []contracts.Running {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := []contracts.Running{}
	for _, c := range p.commands.runsOn(p.rules.Names, []string{contracts.WholeSite}, nil) {
		run := contracts.Running{Target: c.target(), Since: c.Outcome.Time, By: c.request.Principal, CommandID: c.request.ID, Points: c.Points}
		if i := slices.IndexFunc(c.Outcome.Steps, func(s contracts.Step) bool { return s.Status == contracts.StatusRunning }); i >= 0 {
			run.Step = c.Outcome.Steps[i].Text
		}
		list = append(list, run)
	}
	for point, chain := range p.points.chains {
		if p.points.onFor(point) != nil {
			chain = chain.shifted(time.Now(), p.now())
			list = append(list, contracts.Running{Target: point, Since: chain.Since, Until: chain.Until})
		}
	}
	slices.SortFunc(list, func(a, b contracts.Running) int { return a.Since.Compare(b.Since) })
	return list
}

func (p *policy) grants(_ context.Context, query contracts.GrantsQuery) (contracts.Grants, error) {
	registry, err := p.conn.Registry()
	who, listed := registry.Principals[query.Principal]
	if !listed {
		who.Roles = query.Roles
	}
	return p.currentRules().Grants(who), err
}

func (p *policy) limits(_ context.Context, query contracts.LimitsQuery) (map[string]contracts.Limits, error) {
	set, limits := p.currentRules(), map[string]contracts.Limits{}
	for _, point := range query.Points {
		if found, ruled := set.Limits(query.Device + "/" + point); ruled {
			limits[point] = found
		}
	}
	return limits, nil
}

func (p *policy) audit(ctx context.Context, query contracts.AuditQuery) (contracts.AuditPage, error) {
	page, err := p.journal.Page(ctx, p.currentRules().Names, query)
	if err == nil && query.Verify {
		var registry contracts.Registry
		registry, err = p.conn.Registry()
		chain.KeysIn(registry).Inspect(query, &page)
	}
	return page, err
}

func (p *policy) timeline(ctx context.Context, query journal.TimelineQuery) (journal.Timeline, error) {
	return p.journal.Timeline(ctx, p.currentRules().Names, query)
}

// actionPoint is asked by whoever commands equipment by its name, since their configuration may be older.
func (p *policy) actionPoint(_ context.Context, query contracts.ActionQuery) (contracts.ActionPoint, error) {
	write, err := p.plant().Assets.WriteFor(query.Equipment, query.Action)
	return contracts.ActionPoint{Point: write.Point, Value: write.Value, For: contracts.Millis(write.For)}, err
}
