package policy

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

const (
	mostAtOnce   = 4096
	maxPointName = 256
)

// errSilence leaves a message unanswered, where no answer is sure to be true.
var errSilence = errors.New("no answer")

func (p *policy) receive(m bus.Message) {
	if m.Retained || p.handling.Load() >= mostAtOnce {
		return
	}
	p.handling.Add(1)
	p.work.start(func() {
		defer p.handling.Add(-1)
		if result, err := p.dispatch(m.Names[0], m.Payload); !errors.Is(err, errSilence) {
			p.conn.ReplySigned(m, result, err)
		}
	})
}

func (p *policy) dispatch(sender string, payload []byte) (any, error) {
	if len(payload) > contracts.MaxRequest {
		return nil, p.unauthenticated(contracts.Envelope{}, fmt.Errorf("it has more than %d bytes", contracts.MaxRequest))
	}
	signed, err := contracts.ParseEnvelope(payload)
	if err != nil {
		return nil, p.unauthenticated(signed, err)
	}
	switch signed.PayloadType {
	case contracts.Order{}.PayloadType():
		return p.takeAction(sender, signed)
	case contracts.Return{}.PayloadType():
		return struct{}{}, p.recordReturn(signed)
	case contracts.Heartbeat{}.PayloadType():
		return struct{}{}, p.recordHeartbeat(signed)
	}
	return p.request(signed)
}

// authenticate opens a request or an operator action against the registry as it is now.
func authenticate[T contracts.Asking](p *policy, signed contracts.Envelope) (message T, who contracts.Principal, err error) {
	registry, err := p.conn.Registry()
	if err != nil {
		return message, who, err
	}
	if signed.Signer() == contracts.Policy {
		return message, who, errors.New("the policy cannot ask for what it countersigns")
	}
	message, who, err = contracts.Authenticate[T](registry, signed)
	// Or the facade's key could make up an agent with any role.
	if guest := contracts.OriginOf(message).Guest; guest != nil && !p.plant().OIDC.CouldGive(*guest) {
		err = fmt.Errorf("no group under access.oidc gives %s its roles", guest.Name)
	}
	return message, who, err
}

func (p *policy) unauthenticated(signed contracts.Envelope, cause error) error {
	p.metrics.unauthenticated.Inc()
	if !p.gate.countFailure() {
		return errSilence
	}
	p.spend(signed)
	return contracts.Errorf(contracts.CodeUnauthenticated, "the policy does not accept the message: %v", cause)
}

// spend makes sure that a message which leaves no record never takes effect later.
func (p *policy) spend(signed contracts.Envelope) {
	if p.gate.spend(contracts.Digest(signed.Payload)) {
		p.announce()
	}
}

func (p *policy) currentRules() *rules.Set {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.rules
}

func (p *policy) request(signed contracts.Envelope) (contracts.Outcome, error) {
	request, who, err := authenticate[contracts.Request](p, signed)
	if err != nil {
		return contracts.Outcome{}, p.unauthenticated(signed, err)
	}
	if err := checkRequest(request); err != nil {
		return contracts.Outcome{}, err
	}
	if request.Principal == contracts.Procedures {
		return contracts.Outcome{}, contracts.Errorf(contracts.CodeForbidden, "the procedures service has no rights of its own: the policy asks it for each step of a permitted run")
	}
	p.noteUse(request.Principal)
	c := newCommand(signed, request)
	c.noteEquipment(p.currentRules().Names)
	if request.DryRun && !request.Shadow {
		return p.dryRun(c, who)
	}
	// A repeat waits here for the first, and then finds its outcome.
	claim, err := p.claims.acquire(p.ctx, string(c.key()))
	if err != nil {
		return contracts.Outcome{}, errSilence
	}
	defer claim.release()
	if outcome, repeated, err := p.repeatOf(c); repeated {
		return outcome, err
	}
	if p.gate.isSpent(c.digest()) {
		return contracts.Outcome{}, errSilence
	}
	if !p.withinRate(c) {
		p.spend(signed)
		return p.unrecorded(c.Outcome, p.rateLimited()), nil
	}
	var stale *contracts.Error
	if c.epoch, stale = p.checkFresh(request.Origin); stale != nil {
		return p.reject(c, c.Outcome, stale, nil)
	}
	if inShadow(request, who) {
		return p.shadow(c, who)
	}
	return p.execute(c, who, "")
}

func (p *policy) repeatOf(c *command) (outcome contracts.Outcome, repeated bool, err error) {
	p.mu.Lock()
	earlier, err := p.commands.find(p.grace, c.key())
	if earlier != nil {
		outcome = earlier.repeated()
	}
	p.mu.Unlock()
	switch {
	case err != nil:
		p.spend(c.Signed)
	case earlier == nil:
		return outcome, false, nil
	case !earlier.asksTheSame(c.request):
		outcome = p.unrecorded(c.Outcome, contracts.Errorf("command_id_reused",
			"the command_id %s belongs to an earlier command with other arguments, whose status is %s; use a new id", c.request.ID, outcome.Status))
	}
	return outcome, true, err
}

// checkRequest refuses what no policy could ever accept, which needs no record to stay true.
func checkRequest(r contracts.Request) error {
	if r.Principal == contracts.Anonymous && (!r.DryRun || r.Shadow) {
		return contracts.Errorf(contracts.CodeUnauthenticated, "a caller without a token may read and make dry runs, but not act")
	}
	err := errors.Join(contracts.CheckName(r.ID), contracts.CheckName(r.Device), contracts.CheckName(r.Action))
	switch isWrite := r.Action == contracts.ActionWrite; {
	case err != nil:
	case len(r.Reason) > contracts.MaxText || len(r.OperatorID) > contracts.MaxText:
		err = fmt.Errorf("a reason and an operator_id have at most %d bytes each", contracts.MaxText)
	case isWrite && (r.Point == "" || len(r.Point) > maxPointName || r.Value.IsZero() || r.Args != nil):
		err = fmt.Errorf("a write needs a register, named in at most %d bytes, and a value", maxPointName)
	case !isWrite && (r.Point != "" || !r.Value.IsZero() || r.For != 0):
		err = errors.New("only a write has a register, a value or a duration")
	}
	if err != nil {
		return contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	return nil
}

func (p *policy) withinRate(c *command) bool {
	set, r, size := p.currentRules(), c.request, len(c.Signed.Payload)
	if r.DryRun && !r.Shadow {
		return p.gate.allow(allowance{r.Principal, "dry run"}, set.RateLimit, size)
	}
	return p.gate.allow(allowance{r.Principal, "command"}, set.RateLimit, size) ||
		set.IsStop(c.target(), r.Value) && p.gate.allow(allowance{r.Principal, "stop " + p.ifKnown(c.target())}, set.RateLimit, size)
}

// ifKnown gives each point that exists an allowance of its own for stops, so that a
// whole plant can be stopped at once. Names that may be made up share one.
func (p *policy) ifKnown(point string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := p.rules.Names.Key(point)
	device, name, _ := strings.Cut(point, "/")
	_, commanded := p.points.lastPermit[key]
	if s := p.surveys.byDevice[device]; commanded || p.rules.Names.Actions(key) != nil || s != nil && (s.listed[strings.ToLower(name)] || s.found[strings.ToLower(name)].Writable) {
		return key
	}
	return ""
}

func (p *policy) rateLimited() *contracts.Error {
	return contracts.Errorf("rate_limited", "a principal may send %g commands a second; wait, then send it again", p.currentRules().RateLimit.PerSecond)
}

// checkFresh returns the epoch in which a message was signed, or why it is too old to act on.
func (p *policy) checkFresh(origin contracts.Origin) (epoch uint64, stale *contracts.Error) {
	if off := p.now().Sub(origin.Time); off.Abs() > contracts.MaxRequestAge {
		return 0, contracts.Errorf("stale_request", "it was signed at %s, %v away from the policy's clock, and the limit is %v; check that the clocks of both machines are right",
			origin.Time.Format(time.RFC3339), off.Abs().Round(time.Second), contracts.MaxRequestAge)
	}
	epoch, ok := p.gate.open(origin.After)
	if !ok {
		return 0, contracts.Errorf("stale_request", "it was signed before the policy last started; send it again, with a new command_id")
	}
	return epoch, nil
}

// unrecorded is a refusal that the journal does not have.
func (p *policy) unrecorded(o contracts.Outcome, why *contracts.Error) contracts.Outcome {
	o.Time = p.now().Round(0)
	return refused(o, contracts.StatusRejected, why)
}

// reject journals a refusal. If that fails, a new command is refused all the
// same, and a pending one stays as it is.
func (p *policy) reject(c *command, o contracts.Outcome, why *contracts.Error, evidence []journal.Evidence) (contracts.Outcome, error) {
	return p.conclude(c, o, func() error { return p.refuse(c, o, contracts.StatusRejected, why, evidence) })
}

// refuse journals a refusal or, where there have been too many, counts it. It is called with p.mu held.
func (p *policy) refuse(c *command, o contracts.Outcome, status contracts.Status, why *contracts.Error, evidence []journal.Evidence) error {
	t := c.moveTo(done, refused(o, status, why), p.now(), func(_ *command, r *journal.Record) {
		r.Details.Checks, r.Details.Warnings, r.Details.Evidence = o.Checks, o.Warnings, evidence
	})
	kind := refusalKind{c.request.Action, t.next.target(), cmp.Or(why.Code, string(status))}
	if c.phase == pending || !p.refusals.countOnly(c.request.Principal, kind, len(c.Signed.Payload)) {
		return p.commands.commit(journal.Change{}, t)
	}
	t.apply()
	c.onlyCounted = true
	c.Outcome.Message = strings.TrimSuffix(c.Outcome.Message, ".") + ". After so many refusals, the audit log only counts this one, and its command_id is not used up"
	return nil
}

// conclude runs decide under p.mu, unless a hold, a stop, a denial or its expiry
// has ended the command meanwhile, and returns where the command then stands.
func (p *policy) conclude(c *command, o contracts.Outcome, decide func() error) (_ contracts.Outcome, err error) {
	p.mu.Lock()
	if c.phase.undecided() {
		err = decide()
	}
	current, onlyCounted, unrecorded := c.Outcome, c.onlyCounted, err != nil && c.phase == judging
	p.mu.Unlock()
	if onlyCounted || unrecorded {
		p.spend(c.Signed)
	}
	if unrecorded {
		return p.unrecorded(o, contracts.AsError(err, codeJournal)), nil
	}
	return current, err
}
