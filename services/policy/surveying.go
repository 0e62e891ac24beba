package policy

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const (
	surveyTimeout     = 2 * time.Second
	stopSurveyTimeout = 250 * time.Millisecond
	surveyInterval    = 15 * time.Second
	surveysAtOnce     = 8
	codeLimitUnbound  = rules.CodeLimitUnbound
	anyName           = "*"
)

// namesOn lists the names that limits and holds rely on, on one device. It is called with p.mu held.
func (p *policy) namesOn(device string) (names []string) {
	for _, pattern := range p.rules.PatternsOn(device) {
		if pattern.MustMatch() {
			names = append(names, strings.ToLower(pattern.Name))
		}
	}
	for _, h := range p.holds.byID {
		for scope := range h.Bound {
			if held, name, isPoint := strings.Cut(scope, "/"); isPoint && held == device {
				names = append(names, strings.ToLower(name))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// surveyFor makes sure that the names on a planned command's device still mean
// something. A rename gives a point a name that no earlier survey has listed, so
// this does not depend on hearing of the driver's restart.
func (p *policy) surveyFor(a *attempt) *contracts.Error {
	device, planned := a.request.Device, strings.ToLower(a.facts.Plan.Point)
	p.mu.Lock()
	others := slices.DeleteFunc(p.namesOn(device), func(name string) bool { return config.Match(name, cmp.Or(planned, a.request.Action)) })
	known, unbound, isStop := p.surveys.byDevice[device], p.surveys.unbound[device], p.rules.IsStop(a.facts.Target(), a.request.Value)
	p.mu.Unlock()
	if len(others) == 0 && unbound == "" {
		return nil
	}
	timeout := surveyTimeout
	if isStop {
		timeout = stopSurveyTimeout
	}
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	if known == nil || known.stale || known.partial || planned != "" && !known.listed[planned] {
		if _, err := p.survey(ctx, device); err != nil {
			return contracts.Errorf(contracts.AsError(err, contracts.CodeNoAnswer).Code, "it is not known whether the limits and holds on %s still name its points: %v", device, err)
		}
	}
	if !isStop {
		p.surveyAll(ctx, p.unaskedFor(device))
	}
	return nil
}

// unaskedFor lists the devices that were never surveyed, and on which a limit
// might match that matches nothing on this one.
func (p *policy) unaskedFor(device string) (unasked []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pattern := range p.rules.PatternsOn(device) {
		if pattern.MustMatch() && !slices.ContainsFunc(pattern.Devices, func(d string) bool { return p.surveys.matches(p.rules, pattern, d) }) {
			unasked = append(unasked, slices.DeleteFunc(slices.Clone(pattern.Devices), func(d string) bool { return p.surveys.byDevice[d] != nil })...)
		}
	}
	slices.Sort(unasked)
	return slices.Compact(unasked)
}

// keepSurveying finds what has come unbound before any command meets it, so that there is an alarm.
func (p *policy) keepSurveying() {
	ticker := time.NewTicker(surveyInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-p.surveys.due:
		case <-p.ctx.Done():
			return
		}
		var due []string
		for _, d := range p.plant().Devices {
			p.mu.Lock()
			s := p.surveys.byDevice[d.Name]
			isDue := (s == nil || s.stale || s.partial) && p.namesOn(d.Name) != nil
			p.mu.Unlock()
			if isDue && p.conn.Presence(d.Service).Online {
				due = append(due, d.Name)
			}
		}
		p.surveyAll(p.ctx, due)
	}
}

// outdateSurveys is for a service that has started, or for all of them with no name.
func (p *policy) outdateSurveys(service string) {
	p.mu.Lock()
	for device, s := range p.surveys.byDevice {
		if owner, _ := p.plant().Owner(device); service == "" || owner == service {
			outdated := *s
			outdated.stale, p.surveys.byDevice[device] = true, &outdated
		}
	}
	p.mu.Unlock()
	wait.Wake(p.surveys.due)
}

func (p *policy) surveyAll(ctx context.Context, devices []string) {
	var surveying errgroup.Group
	surveying.SetLimit(surveysAtOnce)
	for _, device := range devices {
		surveying.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
			defer cancel()
			_, err := p.survey(ctx, device)
			return err
		})
	}
	_ = surveying.Wait() // a survey that failed is stale, and is made again
}

// survey asks a device's driver about the names that are in use and any further
// ones, and brings the holds and the limits up to date with its answer.
func (p *policy) survey(ctx context.Context, device string, further ...string) (*survey, error) {
	p.mu.Lock()
	set, known := p.rules, p.surveys.byDevice[device]
	q := inquiry{policy: p, names: set.Names, device: device, partial: known != nil && known.partial}
	names := slices.Concat(p.namesOn(device), further, []string{anyName})
	p.mu.Unlock()
	s, err := q.ask(ctx, names)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rules != set {
		return nil, contracts.Errorf(contracts.CodeBusy, "the rules were reloaded meanwhile; try again with a new command_id")
	}
	known = cmp.Or(p.surveys.byDevice[device], &survey{})
	if err != nil {
		unanswered := *known
		unanswered.stale, p.surveys.byDevice[device] = true, &unanswered
		return nil, err
	}
	p.surveys.byDevice[device] = s
	if q.learned || !maps.EqualFunc(s.found, known.found, func(a, b contracts.Point) bool { return a.Name == b.Name && a.Writable == b.Writable }) {
		p.rebindHolds(device)
		p.surveys.findUnbound(p.rules, device)
	}
	return s, nil
}

// receiveManifest notes a service's actions, which a limit can match as well as a point.
func (p *policy) receiveManifest(m bus.Message) {
	service := m.Names[0]
	manifest, err := bus.Verify[contracts.Manifest](p.conn, service, m.Payload)
	if err != nil || manifest.Site != p.conn.Site() || manifest.Service != service {
		return
	}
	var actions []string
	for _, op := range manifest.Operations {
		if op.Action {
			actions = append(actions, op.Name)
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.surveys.actions[service] = actions
	p.surveys.findUnbound(p.rules, "")
}
