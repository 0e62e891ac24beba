package rules

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

// equipmentRules limit the points of motors and valves, by whichever tool they are
// written. They name no role, so the plant's own rules still say who may command them.
func equipmentRules(plant *config.Plant, compiled map[string]*condition.Expr) (all []*Rule, err error) {
	add := func(e *config.Equipment, rules []*Rule) {
		if slices.ContainsFunc(rules, func(r *Rule) bool { return r.compile(plant, compiled) != nil }) {
			err = errors.Join(err, e.Node.Errorf("its limits cannot be put in force"))
		} else {
			all = append(all, rules...)
		}
	}
	for _, m := range plant.Assets.Motors {
		add(&m.Equipment, append(pointRules("motor", &m.Equipment), motorRules(m)...))
	}
	for _, v := range plant.Assets.Valves {
		add(&v.Equipment, pointRules("valve", &v.Equipment))
	}
	return all, err
}

// pointRules bind every write of the equipment's points and setpoints, apart from a stop.
func pointRules(kind string, e *config.Equipment) (rules []*Rule) {
	for _, point := range e.Points() {
		action := e.Actions[slices.IndexFunc(e.Actions, func(a config.Action) bool { return a.Point == point })]
		rules = append(rules, &Rule{Name: kind + " " + e.Name, Match: []string{point}, SafeValue: action.Rest, node: e.Node.Get("command")})
	}
	remote := e.Remote
	if remote == "" {
		return rules
	} else if !config.IsCondition(remote) {
		remote = fmt.Sprintf("on(point(%q))", remote)
	}
	return append(rules, &Rule{
		Name: kind + " " + e.Name, Match: append(e.Points(), e.Setpoints...), node: e.Node.Get("command"),
		Interlocks: []*Interlock{{Require: remote, MaxAge: e.MaxAge, Message: e.Name + " is under local control."}},
	})
}

func motorRules(m config.Motor) (rules []*Rule) {
	for _, action := range m.Actions {
		r := &Rule{Name: "motor " + m.Name, Match: []string{m.Name + "/" + action.Name}, node: m.Node.Get("command")}
		require := func(format, point, message string) {
			r.Interlocks = []*Interlock{{Require: fmt.Sprintf(format, m.Name+"/"+point), MaxAge: m.MaxAge, Message: m.Name + message}}
		}
		switch sharesWord := strings.EqualFold(action.Point, m.Actions[0].Point); {
		case action.Name == config.Start:
			require(`point(%q) == "stopped"`, "state", " can be started only when it is stopped and has no fault.")
		case action.Name == config.Reset && sharesWord:
			require(`!point(%q)`, "running", " cannot be reset while it runs, since that would stop it.")
		case action.Name == config.Reset:
			require(`!point(%q)`, "mismatch", " may still be told to run, so a reset could start it. Stop it first.")
		}
		for _, w := range m.Warnings {
			if action.Name != config.Reset && w.OnStop == (action.Name == config.Stop) {
				r.Warnings = append(r.Warnings, &Warning{When: w.When, Message: w.Message})
			}
		}
		rules = append(rules, r)
	}
	return rules
}

func isStop(a resolve.Action) bool { return a.Name == config.Stop }

// stopsOn lists the actions on a point that are stops. Neither position of a valve is safe
// of itself, so one is a stop only where a rule makes it the safe value of the valve's command.
func (s *Set) stopsOn(point string) []resolve.Action {
	return slices.DeleteFunc(s.Names.Actions(point), func(a resolve.Action) bool {
		if a.Name != config.Open && a.Name != config.Close {
			return !isStop(a)
		}
		safe, _ := s.For(point, nil).safeValue()
		return !sameValue(safe, a.Value)
	})
}

func withValue(actions []resolve.Action, value contracts.Value) []resolve.Action {
	return slices.DeleteFunc(actions, func(a resolve.Action) bool { return !sameValue(a.Value, value) })
}

// ActionsOf lists the actions that a write is, by the value that would land or else by the one that was asked for.
func (s *Set) ActionsOf(point string, planned, asked contracts.Value) []resolve.Action {
	if actions := withValue(s.Names.Actions(point), planned); len(actions) > 0 {
		return actions
	}
	return withValue(s.Names.Actions(point), asked)
}

// Reverses reports whether a command sends a valve back, which need not wait for the stroke that an earlier write began.
func (s *Set) Reverses(f *Facts, point string, value contracts.Value) bool {
	now, earlier := s.ActionsOf(f.Target(), f.Plan.Value, f.Request.Value), s.ActionsOf(point, value, value)
	return len(now) > 0 && len(earlier) > 0 && now[0].Of == earlier[0].Of && now[0].Name != earlier[0].Name && now[0].Of.Actions[0].Name == config.Open
}

// equipmentWrite is what a trial knows of a write to a point of equipment.
type equipmentWrite struct {
	// pulse is the length of the action, if it is one.
	pulse    contracts.Millis
	isButton bool
	// bypasses names the equipment, if the write is none of its actions. Then only the rules in naming can grant it.
	bypasses string
	naming   Matching
}

// recognise narrows a trial's rules to those of the action that its write is.
func (s *Set) recognise(t *trial, target string, understood bool) {
	all := s.Names.Actions(target)
	if !t.isWrite() || all == nil {
		return
	}
	actions, stops := s.ActionsOf(target, t.Plan.Value, t.Request.Value), s.stopsOn(target)
	// A stop may be what its value rounds to.
	if len(actions) == 0 && t.Safe && len(withValue(slices.Clone(stops), t.SafeValue)) > 0 {
		actions = stops
	}
	t.Safe = understood && len(actions) > 0 && len(withValue(stops, actions[0].Value)) > 0
	t.rules = s.under(target, actions, nil)
	t.binding, t.limits = t.rules, t.rules.Limits()
	e := all[0].Of
	if len(actions) == 0 {
		t.bypasses, t.naming = e.Name, s.naming(target)
	} else {
		t.pulse, t.isButton = contracts.Millis(actions[0].For), !strings.EqualFold(e.Actions[0].Point, e.Actions[1].Point)
	}
	// An interval counts from the last command on any of the equipment's points.
	for _, point := range e.Points() {
		t.Paced = t.Paced || s.For(point, nil).Limits().MinInterval > 0 || s.guards(point).Limits().MinInterval > 0
	}
}
