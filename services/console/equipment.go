package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/internal/plant/silos"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	kindSilo  = "silo"
	kindMotor = "motor"
	kindValve = "valve"

	stateUnknown = "unknown"
)

// kindOf is empty for a name that is no equipment's.
func kindOf(plant *config.Plant, name string) string {
	switch a := plant.Assets; {
	case slices.ContainsFunc(a.Silos, func(s config.Silo) bool { return s.Name == name }):
		return kindSilo
	case slices.ContainsFunc(a.Motors, func(m config.Motor) bool { return m.Name == name }):
		return kindMotor
	case slices.ContainsFunc(a.Valves, func(v config.Valve) bool { return v.Name == name }):
		return kindValve
	}
	return ""
}

func equipmentNames(plant *config.Plant) []string {
	return append(tool.Each(plant.Assets.Silos, func(s config.Silo) string { return s.Name }),
		tool.Each(plant.Assets.Equipment(), func(e *config.Equipment) string { return e.Name })...)
}

// equipment is how a motor, a valve or a silo stands.
type equipment struct {
	Name, Kind, State string
	// Detail says why the state is not known.
	Detail string
	// Unconfirmed marks a motor without feedback, whose state is only what it was told.
	Unconfirmed bool
	Silo        silos.Thermometry
}

// Class is the colour of its state.
func (e equipment) Class() string {
	return map[string]string{"fault": "critical", "critical": "critical", "warning": "warning", "incomplete": "bad", stateUnknown: "bad"}[e.State]
}

// lookAtAll asks about each by itself, so that a silent device leaves only its own equipment unknown.
func lookAtAll(ctx context.Context, v *visit, names []string) []equipment {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	all := make([]equipment, len(names))
	var asked sync.WaitGroup
	for i, name := range names {
		asked.Go(func() {
			var err error
			if all[i], err = lookAt(ctx, v, name); isLate(err) {
				all[i].State, all[i].Detail = stateUnknown, lateReading
			} else if err != nil {
				all[i].State, all[i].Detail = stateUnknown, err.Error()
			}
		})
	}
	if asked.Wait(); v.client.Remote != nil {
		markUnconfirmed(ctx, v, all)
	}
	return all
}

func lookAt(ctx context.Context, v *visit, name string) (e equipment, err error) {
	e = equipment{Name: name, Kind: kindOf(v.client.Plant, name)}
	if e.Kind == kindSilo {
		call := contracts.Call{Name: silos.ToolThermometry, Device: config.AssetsService}
		e.Silo, err = client.Call[silos.Thermometry](ctx, v.client, config.AssetsService, call, map[string]string{"silo_id": name})
		e.State = e.Silo.Condition
		return e, err
	}
	query := contracts.ReadQuery{Device: name, Points: []string{"state"}, Passive: true}
	if e.Kind == kindMotor {
		query.Points = append(query.Points, "running")
	}
	page, err := v.client.Read(ctx, query)
	if err != nil {
		return e, err
	}
	state := page.Readings[0]
	if e.State, _ = state.Value.AsText(); state.Quality == contracts.CodeChanging {
		e.State = contracts.CodeChanging
	} else if state.Quality != contracts.QualityGood {
		e.State, e.Detail = stateUnknown, cmp.Or(state.Detail, words(state.Quality))
	}
	if m, isMotor := v.client.Plant.Assets.Motor(name); isMotor && m.Running == "" {
		e.Unconfirmed = slices.EqualFunc(page.Readings[1].Sources, []string{m.Command}, strings.EqualFold)
	}
	return e, nil
}

// markUnconfirmed is for a centre, whose readings do not name their sources.
func markUnconfirmed(ctx context.Context, v *visit, all []equipment) {
	type motor struct {
		ID       string `json:"motor_id"`
		Feedback string `json:"feedback"`
	}
	list, _ := client.Call[struct {
		Motors []motor `json:"motors"`
	}](ctx, v.client, config.AssetsService, contracts.Call{Name: "list_motors", Device: config.AssetsService}, tool.PageArgs{Limit: tool.LargestPage}) // then the states are unknown too
	for i := range all {
		all[i].Unconfirmed = slices.Contains(list.Motors, motor{ID: all[i].Name})
	}
}

type equipmentView struct {
	equipment
	Description string
	// In are its areas and its silo, and Parts a silo's motors and valves.
	In    []string
	Parts []equipment
	// Points are those that a motor or a valve is wired to, the faulty first.
	Points  []insight.Reading
	MayStop bool
	Running answer[[]contracts.Running]
	Charts  charts
	Events  answer[insight.Events]
}

func equipmentPage(ctx context.Context, v *visit) (e equipmentView) {
	plant, name := v.client.Plant, v.PathValue("equipment")
	kind := kindOf(plant, name)
	if kind == "" {
		v.missing = fmt.Errorf("no motor, valve or silo is named %.80q%s", name, tool.Hint(name, slices.Values(equipmentNames(plant))))
		return e
	}
	for _, area := range plant.Assets.Areas {
		if slices.Contains(plant.Members(area.Name), name) {
			e.In = append(e.In, area.Name)
		}
	}
	shown, wired, charted := []string{name}, []string(nil), []string{name + "/state"}
	for _, other := range plant.Assets.Equipment() {
		if other.Silo == name {
			shown, charted = append(shown, other.Name), append(charted, other.Name+"/state")
		} else if other.Name == name {
			e.Description, wired = other.Description, wiring(other)
			if other.Silo != "" {
				e.In = append(e.In, other.Silo)
			}
		}
	}
	if kind == kindSilo {
		charted[0] = name + "/max_temp_c"
	}
	subject, _ := insight.About(ctx, v.client, name) // the plant has it
	together(
		func() {
			all := lookAtAll(ctx, v, shown)
			e.equipment, e.Parts = all[0], all[1:]
		},
		func() { e.Points = readPoints(ctx, v, wired) },
		func() { e.MayStop = kind == kindMotor && mayStop(ctx, v, name) },
		func() { e.Running = runningOn(ctx, v, subject) },
		func() { e.Charts = chartsOf(ctx, v, charted) },
		func() { e.Events = recentEvents(ctx, v, name) })
	e.Description = cmp.Or(e.Description, e.Silo.Description)
	slices.SortStableFunc(e.Points, func(a, b insight.Reading) int { return trouble(b) - trouble(a) })
	return e
}

func wiring(e *config.Equipment) []string {
	points := slices.DeleteFunc(slices.Concat(e.Points(), e.Shown, []string{e.Remote}), func(point string) bool { return point == "" || config.IsCondition(point) })
	return slices.Compact(slices.Sorted(slices.Values(points)))
}

func trouble(r insight.Reading) int {
	if r.Quality == contracts.QualityGood {
		return 0
	}
	return 1
}
