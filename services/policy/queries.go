package policy

import (
	"context"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/sdk/bus"
)

const (
	// joinTimeout is how long a look-up waits for a command that is running.
	joinTimeout     = 15 * time.Second
	describeTimeout = 2 * time.Second
)

func (p *policy) answer(ctx context.Context, query contracts.Query) (any, error) {
	switch query.Op {
	case contracts.OpCommand:
		return bus.Handle(ctx, query, p.lookUp)
	case contracts.OpLimits:
		return bus.Handle(ctx, query, p.limits)
	case contracts.OpAudit:
		return bus.Handle(ctx, query, p.journal.Page)
	case contracts.OpRecords:
		return bus.Handle(ctx, query, p.records)
	case contracts.OpPending:
		return p.listPending(), nil
	case contracts.OpHolds:
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.holdsOn(nil), nil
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

func (p *policy) lookUp(ctx context.Context, query contracts.CommandQuery) (contracts.Command, error) {
	key := keyOf(query.Principal, query.ID)
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	claim, stillRunning := p.claims.acquire(ctx, string(key))
	defer claim.release()
	p.expirePending()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch c, err := p.find(key); {
	case err != nil:
		return contracts.Command{}, err
	case c != nil:
		return contracts.Command{Request: c.Signed, Outcome: c.Outcome}, nil
	case stillRunning != nil:
		return contracts.Command{}, contracts.Errorf(contracts.CodeBusy, "the command is still being decided; look it up again")
	}
	return contracts.Command{}, contracts.Errorf(contracts.CodeUnknownCommand,
		"%.64s has no command with the id %.64q. A dry run is not recorded. A command that was sent in the last %v may still arrive, so send it again only under the same id",
		query.Principal, query.ID, contracts.MaxRequestAge)
}

func (p *policy) listPending() []contracts.Command {
	p.expirePending()
	p.mu.Lock()
	defer p.mu.Unlock()
	list := []contracts.Command{}
	for _, c := range p.pending() {
		list = append(list, contracts.Command{Request: c.Signed, Outcome: c.Outcome})
	}
	return list
}

func (p *policy) limits(_ context.Context, query contracts.LimitsQuery) (map[string]contracts.Limits, error) {
	set, limits := p.currentRules(), map[string]contracts.Limits{}
	for _, point := range query.Points {
		if matching := set.For(query.Device+"/"+point, nil); matching != nil {
			limits[point] = matching.Limits()
		}
	}
	return limits, nil
}

// describeDevices asks the running services for their points. A device that is
// not described whole and in time is left out.
func (p *policy) describeDevices() (devices []contracts.Device) {
	ctx, cancel := context.WithTimeout(p.ctx, describeTimeout)
	defer cancel()
	var mu sync.Mutex
	var asked sync.WaitGroup
	for _, configured := range p.env.Plant.Now().Devices {
		asked.Go(func() {
			if device, err := p.describe(ctx, configured); err == nil {
				mu.Lock()
				defer mu.Unlock()
				devices = append(devices, device)
			}
		})
	}
	asked.Wait()
	return devices
}

func (p *policy) describe(ctx context.Context, configured config.Device) (contracts.Device, error) {
	device := contracts.Device{Name: configured.Name}
	for query := (contracts.PointsQuery{Device: device.Name}); ; {
		page, err := bus.AskSigned[contracts.PointsPage](ctx, p.conn, configured.Service, contracts.OpPoints, query)
		device.Points, device.Partial = append(device.Points, page.Points...), page.Partial
		if err != nil || page.Partial || page.Next <= query.Offset {
			return device, err
		}
		query.Offset = page.Next
	}
}
