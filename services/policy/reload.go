package policy

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const (
	// A built-in service may have a large plant to check, or a timed write to return.
	// An integrator's need not answer at all.
	reloadTimeout, foreignReloadTimeout = 20 * time.Second, 2 * time.Second
	inForceInterval                     = 20 * time.Millisecond
)

// reloadAsked is `plantbus reload`.
func (p *policy) reloadAsked(o *operatorAction) (contracts.Reload, error) {
	why := o.stale
	if o.who.Kind != contracts.KindService {
		why = contracts.Errorf(contracts.CodeForbidden, "a reload is asked for with the plant's own keys, by `plantbus reload`")
	}
	if why != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		return contracts.Reload{}, p.refuseAction(o, why)
	}
	return p.reload(o.Configuration, o.DryRun)
}

// reload puts the file in force for the whole plant, or nowhere. Every service
// first checks it; only then is it journaled and announced. digest, if set, is
// that of the file which the requester has checked.
func (p *policy) reload(digest string, dryRun bool) (contracts.Reload, error) {
	p.reloading.Lock()
	defer p.reloading.Unlock()
	old := p.plant()
	next, set, err := p.readRules(digest)
	var configuration contracts.Configuration
	var joined, apart, notes []string
	var start func() error
	if err == nil && p.options.Host != nil {
		start, err = p.options.Host(old, next)
	}
	if err == nil {
		configuration = contracts.Configuration{Site: next.Site, Digest: next.Digest(), Reload: rand.Text()}
		joined, apart, notes, err = p.askServices(old, next, configuration)
	}
	if err == nil {
		err = errors.Join(p.checkRunning(old, set, apart), p.checkTimers(set), p.checkMotors(old, next))
	}
	if err != nil {
		if !dryRun {
			p.recordRefusedReload(err)
		}
		return contracts.Reload{}, contracts.AsError(err, contracts.CodeInvalidConfiguration)
	}
	result := contracts.Reload{Changes: old.Changes(next), Notes: notes}
	for _, service := range apart {
		result.Notes = append(result.Notes, service+" takes up its changes when it is restarted")
	}
	for _, service := range gained(old, next) {
		switch {
		case slices.Contains(joined, service.Name): // it has been idling
		case start != nil:
			joined = append(joined, service.Name)
		default:
			result.Notes = append(result.Notes, fmt.Sprintf("no process runs %s yet: run `plantbus init`, and then `plantbus run %s --name %[1]s`", service.Name, service.Driver))
		}
	}
	if dryRun {
		return result, nil
	}
	if err := p.putInForce(set, configuration, result.Changes); err != nil {
		return contracts.Reload{}, err
	}
	if start != nil {
		if err := start(); err != nil {
			result.Failures = []string{err.Error()}
		}
	}
	p.announceNames()
	p.announceConfiguration()
	result.Failures = append(result.Failures, p.awaitServices(joined, next, configuration)...)
	if result.Failures = append(result.Failures, p.awaitReturns(old, next)...); result.Failures != nil {
		p.recordRefusedReload(errors.New("it is in force, but not everywhere: " + strings.Join(result.Failures, "; ")))
	}
	p.outdateSurveys("")
	return result, nil
}

func (p *policy) readRules(digest string) (*config.Plant, *rules.Set, error) {
	next, err := p.plant().Reread("")
	switch {
	case err != nil:
		return nil, nil, err
	case digest != "" && digest != next.Digest():
		return nil, nil, fmt.Errorf("the policy's %s is not the file that was checked; give reload that one, or try again if it has just changed", next.File())
	case digest == "" && p.options.Check != nil:
		if err := p.options.Check(next); err != nil {
			return nil, nil, err
		}
	}
	set, err := rules.Load(next)
	return next, set, err
}

// gained returns the built-in services that next has, under a name that old lacks.
func gained(old, next *config.Plant) []config.Service {
	had := old.ServiceNames()
	return slices.DeleteFunc(slices.Clone(next.Services), func(s config.Service) bool { return s.Driver == "" || slices.Contains(had, s.Name) })
}

// askServices has each running service check the file. It returns those that will
// take it up, those that it concerns and that cannot while they run, and what they have to say of it.
func (p *policy) askServices(old, next *config.Plant, configuration contracts.Configuration) (joined, apart, notes []string, err error) {
	var mu sync.Mutex
	var asked sync.WaitGroup
	services := slices.Concat(old.Services, gained(old, next), []config.Service{{Name: contracts.Facade, Driver: contracts.Facade}, {Name: contracts.Console, Driver: contracts.Console}})
	for _, service := range services {
		if !p.conn.Presence(service.Name).Online {
			continue // it reads the file when it starts, or hears of it when it is back
		}
		asked.Go(func() {
			isForeign, timeout := service.Driver == "", reloadTimeout
			if isForeign {
				timeout = foreignReloadTimeout
			}
			ctx, cancel := context.WithTimeout(p.ctx, timeout)
			defer cancel()
			ready, refusal := bus.AskSigned[contracts.Readiness](ctx, p.conn, service.Name, contracts.OpReload, configuration)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case refusal != nil && (!isForeign || contracts.AsError(refusal, "").Code == contracts.CodeInvalidConfiguration):
				err = errors.Join(err, fmt.Errorf("%s: %w", service.Name, refusal))
			case refusal == nil && !ready.NeedsRestart:
				joined, notes = append(joined, service.Name), append(notes, ready.Notes...)
			case old.Concerns(service.Name, next):
				apart = append(apart, service.Name)
			}
		})
	}
	asked.Wait()
	slices.Sort(apart)
	return joined, apart, notes, err
}

// putInForce journals the reload, and swaps the rules.
func (p *policy) putInForce(set *rules.Set, configuration contracts.Configuration, changes []string) error {
	names := p.pastNames.With(set.Plant) // only a reload replaces them, so no command need wait for this
	p.mu.Lock()
	defer p.mu.Unlock()
	change := p.rulesRecord("reload", "loaded", set, journal.Details{Changes: changes})
	change.Urgency = journal.ForPerson
	namesTable.Put(&change, "", names, false)
	if err := p.recorder.commit(change); err != nil {
		return err
	}
	for _, d := range p.rules.Plant.Devices {
		if owner, _ := set.Plant.Owner(d.Name); owner != d.Service {
			p.formerOwners[d.Name] = d.Service
		}
	}
	set.Names.Inherit(p.rules.Names)
	p.rules, p.pastNames = set, names
	p.inForce.Store(&inForce{set.Plant, configuration})
	clear(p.surveys.byDevice)
	clear(p.surveys.unbound)
	p.rebindHolds("")
	p.log.Info("the configuration was reloaded", "changes", len(changes))
	return nil
}

// inForce is the configuration that the policy judges by.
type inForce struct {
	plant     *config.Plant
	announced contracts.Configuration
}

func (p *policy) plant() *config.Plant { return p.inForce.Load().plant }

func (p *policy) announceConfiguration() {
	p.announcing.Lock()
	defer p.announcing.Unlock()
	if signed, err := p.conn.Sign(p.inForce.Load().announced); err == nil {
		_ = p.conn.Retain(signed.Bytes(), contracts.ChannelEvent, contracts.Policy, contracts.EventConfiguration) // the next connection repeats it
	}
}

// awaitServices returns what went wrong with each service that has not taken the file up.
func (p *policy) awaitServices(services []string, next *config.Plant, configuration contracts.Configuration) (failures []string) {
	ctx, cancel := context.WithTimeout(p.ctx, reloadTimeout)
	defer cancel()
	errs := make([]error, len(services))
	var awaited sync.WaitGroup
	for i, name := range services {
		mustRun := slices.ContainsFunc(next.Services, func(s config.Service) bool { return s.Name == name && s.Driver != "" })
		awaited.Go(func() { errs[i] = p.awaitService(ctx, name, mustRun, configuration) })
	}
	awaited.Wait()
	for i, err := range errs {
		if err != nil {
			failures = append(failures, fmt.Sprintf("%s has not taken it up: %v", services[i], err))
		}
	}
	return failures
}

// awaitService waits for one that must run through its start or restart. Any other may leave the bus.
func (p *policy) awaitService(ctx context.Context, name string, mustRun bool, configuration contracts.Configuration) error {
	for ; ; time.Sleep(inForceInterval) {
		ready, err := bus.AskSigned[contracts.Readiness](ctx, p.conn, name, contracts.OpReload, configuration)
		switch presence := p.conn.Presence(name); {
		case err == nil && ready.InForce, !presence.Online && !mustRun:
			return nil
		case !presence.Online && presence.Problem != "":
			return errors.New("it is down: " + presence.Problem)
		case err != nil && contracts.AsError(err, "").Code == contracts.CodeInvalidConfiguration:
			return err
		case ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		}
	}
}

func (p *policy) recordRefusedReload(cause error) {
	p.log.Error("the reload has failed", "cause", cause)
	p.mu.Lock()
	defer p.mu.Unlock()
	_ = p.recorder.commit(p.ownRecord("reload", string(contracts.StatusRejected), journal.Details{Message: fmt.Sprintf("%.4000s", cause)})) // logged either way
}
