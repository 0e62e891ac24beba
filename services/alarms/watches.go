package alarms

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/catalog"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/services/alarms/internal/watch"
)

const (
	usualWatch   = 24 * time.Hour
	longestWatch = 30 * 24 * time.Hour
	// firedLife is how long a watch's alarm is listed if nobody acknowledges it.
	firedLife = 24 * time.Hour

	// A watch counts until its alarms have left the list, so these also bound how much an agent can disturb people.
	mostWatchesEach = 25
	mostWatches     = 200
	mostWatchInputs = 16

	codeUnknownWatch   = "unknown_watch"
	codeTooManyWatches = "too_many_watches"
)

// orderWatch adds or ends a watch once the policy has journaled that. It answers after the next evaluation.
func (s *server) orderWatch(ctx context.Context, args contracts.AlertOrder) (none contracts.Watch, err error) {
	o, who, err := s.authenticate(args.Order)
	if err != nil {
		return none, err
	}
	vet := func(sent *sentOrder) error { return s.board.vetUnwatch(sent, who) }
	switch {
	case o.Principal == contracts.Anonymous || who.Kind != contracts.KindAgent && who.Kind != contracts.KindPerson:
		return none, contracts.Errorf(contracts.CodeForbidden, "only an agent or a person can %.40s", o.Kind)
	case o.Kind == contracts.OrderWatch:
		w, err := newWatch(ctx, s.env.Client(), o)
		if err != nil {
			return none, err
		}
		vet = func(sent *sentOrder) error { return s.board.vetWatch(sent, w) }
	case o.Kind != contracts.OrderUnwatch:
		return none, refuse("%.40q is not an order about a watch", o.Kind)
	}
	sent, err := s.journal(ctx, o, args.Order, vet)
	if err != nil {
		return none, err
	}
	s.board.carryOut(sent, time.Now())
	s.board.save() // a failure becomes the service's problem at the next evaluation
	select {
	case <-s.wake():
	case <-ctx.Done():
	}
	s.board.mu.Lock()
	defer s.board.mu.Unlock()
	return s.board.describe(cmp.Or(s.board.watch(o.Alarm), sent.Watch)), nil
}

// newWatch refuses a watch that could never be evaluated.
func newWatch(ctx context.Context, c client.Client, o contracts.Order) (*watch.Watch, error) {
	name, isWatch := strings.CutPrefix(o.Alarm, contracts.WatchPrefix)
	span := cmp.Or(o.For.Duration(), usualWatch)
	switch {
	case !isWatch || contracts.CheckName(name) != nil:
		return nil, refuse("a watch's id is %s and a name", contracts.WatchPrefix)
	case span < 0 || span > longestWatch:
		return nil, refuse("expires: a watch lasts for at most %d days", longestWatch/usualWatch)
	case strings.TrimSpace(o.Reason) == "" || len(o.Reason) > contracts.MaxText:
		return nil, refuse("message: give what people should be told, in at most %d bytes", contracts.MaxText)
	case len(o.Condition) > contracts.MaxText:
		return nil, refuse("condition: is longer than %d bytes", contracts.MaxText)
	}
	when, err := condition.CompileOverTime(o.Condition)
	if err != nil {
		return nil, refuse("condition: %v", err)
	}
	if n := len(when.Inputs()); n == 0 || n > mostWatchInputs || when.UsesValue() {
		return nil, refuse(`condition: must read from 1 to %d points, as in point("hall/temperature") > 35`, mostWatchInputs)
	}
	if err := checkInputs(ctx, c, when); err != nil {
		return nil, err
	}
	expires := time.Now().Add(span).Round(time.Second).In(c.Plant.Timezone)
	return watch.NewWatch(c.Plant, contracts.Watch{ID: o.Alarm, By: o.Principal, Condition: o.Condition, Message: o.Reason, Expires: expires}, when), nil
}

// checkInputs asks the drivers, since some points are known only at run time.
func checkInputs(ctx context.Context, c client.Client, when *condition.Expr) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	points, err := catalog.Ask(ctx, c, when.Inputs())
	if err != nil {
		return contracts.Errorf(contracts.AsError(err, contracts.CodeNoAnswer).Code, "no watch was added: %v", err)
	}
	if err := cmp.Or(when.CheckTypes("", points.Type), when.CheckLabels(points.Labels)); err != nil {
		return refuse("condition: %v", err)
	}
	return nil
}

// withWatches adds those that are to be evaluated now to a set.
func (b *board) withWatches(set *watch.Set, now time.Time) *watch.Set {
	b.mu.Lock()
	defer b.mu.Unlock()
	return set.With(slices.DeleteFunc(slices.Clone(b.watches), func(w *watch.Watch) bool { return !b.isWatching(w, now) }))
}

// explainReload names the watches that a configuration disables.
func (b *board) explainReload(old, next *config.Plant) (notes []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, w := range b.watches {
		if input := w.Redefined(next); input != "" && w.Redefined(old) == "" && w.CannotFire == "" && w.FiredAt.IsZero() && b.isWatching(w, time.Now()) {
			notes = append(notes, fmt.Sprintf("%s of %s is disabled, since %s is removed or redefined; add it anew if it is still wanted: %s", w.ID, w.By, input, w.Condition))
		}
	}
	return notes
}

// All that follows is called with b.mu held.

// watch returns nil if there is none of that id.
func (b *board) watch(id string) *watch.Watch {
	if i := slices.IndexFunc(b.watches, func(w *watch.Watch) bool { return w.ID == id }); i >= 0 {
		return b.watches[i]
	}
	return nil
}

// isWatching is true until a watch expires or, if it has fired, until its alarm clears. w may be nil.
func (b *board) isWatching(w *watch.Watch, now time.Time) bool {
	switch {
	case w == nil || w.Ended:
		return false
	case w.FiredAt.IsZero():
		return now.Before(w.Expires)
	}
	a := b.alarms[w.ID]
	return a != nil && a.Active && now.Sub(w.FiredAt) < firedLife
}

// reviewWatches notes those that have fired, and forgets those that are over.
func (b *board) reviewWatches(now time.Time) {
	b.watches = slices.DeleteFunc(b.watches, func(w *watch.Watch) bool {
		if a := b.alarms[w.ID]; a != nil && a.Listed() && w.FiredAt.IsZero() {
			w.FiredAt = a.Since.Truncate(time.Second).In(w.Expires.Location())
		}
		isOver := !b.isWatching(w, now)
		for _, id := range w.AlarmIDs() {
			switch a := b.alarms[id]; {
			case a == nil || !a.Listed():
			case !a.Active && now.Sub(a.Since) >= firedLife:
				delete(b.alarms, id)
			default:
				isOver = false
			}
		}
		return isOver
	})
}

// describe adds why a watch cannot fire just now.
func (b *board) describe(w *watch.Watch) contracts.Watch {
	shown := w.Watch
	if i := slices.IndexFunc(b.unobserved, func(u contracts.Unobserved) bool { return u.Target == w.ID }); i >= 0 && w.CannotFire == "" {
		shown.CannotFire = "for now, " + b.unobserved[i].Reason
	}
	return shown
}

func (b *board) vetWatch(sent *sentOrder, w *watch.Watch) error {
	all := slices.Clone(b.watches)
	for _, other := range b.orders {
		if !other.Done && other.Order.Kind == contracts.OrderWatch {
			all = append(all, other.Watch)
		}
	}
	const remedy = "One that has raised an alarm counts until that has cleared and is acknowledged, for a day at most"
	switch {
	case b.watch(w.ID) != nil || b.alarms[w.ID] != nil:
		return refuse("there is a watch %s already", w.ID)
	case len(all) >= mostWatches:
		return contracts.Errorf(codeTooManyWatches, "the plant has %d watches, which is the limit. %s", mostWatches, remedy)
	case len(slices.DeleteFunc(all, func(other *watch.Watch) bool { return other.By != w.By })) >= mostWatchesEach:
		return contracts.Errorf(codeTooManyWatches, "%s has %d watches, which is the limit; end one. %s", w.By, mostWatchesEach, remedy)
	}
	sent.Watch = w
	return nil
}

func (b *board) vetUnwatch(sent *sentOrder, who contracts.Principal) error {
	o, w := sent.Order, b.watch(sent.Order.Alarm)
	switch {
	case !b.isWatching(w, sent.Sent):
		open := slices.DeleteFunc(slices.Clone(b.watches), func(w *watch.Watch) bool { return !b.isWatching(w, sent.Sent) })
		ids := tool.Each(open, func(w *watch.Watch) string { return w.ID })
		return contracts.Errorf(codeUnknownWatch, "there is no watch %.80q, or it is over%s", o.Alarm, tool.Hint(o.Alarm, slices.Values(ids)))
	case o.Condition != "":
		return refuse("an order to end a watch has no condition")
	case w.By != o.Principal && (who.Kind != contracts.KindPerson || len(who.Roles) == 0):
		return contracts.Errorf(contracts.CodeForbidden, "only %s, or a person with a role, can end %s", w.By, w.ID)
	}
	sent.Watch = w
	return nil
}

func (b *board) carryOutWatch(sent *sentOrder) {
	if sent.Order.Kind == contracts.OrderWatch {
		b.watches = append(b.watches, sent.Watch)
	} else if w := b.watch(sent.Order.Alarm); w != nil {
		w.Ended = true
	}
}
