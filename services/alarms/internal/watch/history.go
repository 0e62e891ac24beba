package watch

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk/config"
)

// handover is how long after a reload a driver may still serve a point as it was defined before.
const handover = 12 * time.Second

// History is what the rules with unchanged_for or rate remember from one survey
// to the next, and across a reload. The zero value remembers nothing yet.
type History struct {
	// byCondition goes by the condition's text.
	byCondition map[string]*tracked
}

type tracked struct {
	tracker *condition.Tracker
	plant   *config.Plant
	// definitions is what its inputs are in plant. It is not evaluated before from.
	definitions string
	from        time.Time
}

// eval is [condition.Expr.Eval] with the history, which it carries over from the last survey.
func (j *judge) eval(e *condition.Expr, value func(string) contracts.Value) (bool, error) {
	if err := e.CheckLabels(func(point string) []string { return j.survey.Labels[point] }); err != nil {
		return false, err
	}
	if !e.UsesHistory() {
		return e.Eval(contracts.Value{}, value)
	}
	t := j.history.byCondition[e.String()]
	if t == nil {
		t = j.earlier[e.String()]
	}
	if t == nil {
		t = &tracked{tracker: e.Track()}
	}
	if t.plant != j.plant {
		definitions := definitionsOf(j.plant, e.Inputs(), map[string]bool{})
		if t.plant != nil && t.definitions != definitions {
			t.tracker, t.from = e.Track(), j.survey.Time.Add(handover)
		}
		t.plant, t.definitions = j.plant, definitions
	}
	if j.history.byCondition[e.String()] = t; j.survey.Time.Before(t.from) {
		return false, condition.ErrTooEarly
	}
	return t.tracker.Eval(j.survey.Time, func(input string) contracts.Value {
		// A value that lacks some of its sources would show a change where there was none.
		if len(j.survey.Readings[input].Missing) > 0 {
			return contracts.Value{}
		}
		return value(input)
	})
}

// definitionsOf spells what points are, through the formulas, probes and signals behind them. seen has those that it has spelled.
func definitionsOf(plant *config.Plant, points []string, seen map[string]bool) (all string) {
	for _, point := range points {
		if seen[point] {
			continue
		}
		seen[point] = true
		device, name, _ := strings.Cut(point, "/")
		all += plant.Definition(device, name) + " "
		for _, silo := range plant.Assets.Silos {
			if silo.Name == device {
				all += fmt.Sprint(silo.Probes)
			}
		}
		for _, e := range plant.Assets.Equipment() {
			if e.Name == device {
				all += definitionsOf(plant, slices.Concat(e.Points(), e.Shown), seen)
			}
		}
		for _, computed := range plant.Assets.Computed {
			i := slices.IndexFunc(computed.Points, func(f config.Formula) bool { return strings.EqualFold(f.Name, name) })
			if computed.Name != device || i < 0 {
				continue
			}
			if formula, err := condition.CompileFormula(computed.Points[i].Value); err == nil {
				all += computed.Points[i].Value + definitionsOf(plant, formula.Inputs(), seen)
			}
		}
	}
	return all
}
