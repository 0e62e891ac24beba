package insight

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	// mostOfEach is more than fit the budget, and bounds the work before a list is cut.
	mostOfEach = 30
	mostRecent = 6
	recentSpan = 24 * time.Hour
	// notesSpan covers a weekend.
	notesSpan = 72 * time.Hour
)

// Overview is what is going on. Each list has the most pressing first, and is null where it is not known.
type Overview struct {
	Time          time.Time `json:"time"`
	Shift         string    `json:"shift,omitzero"`
	You           You       `json:"you"`
	WritesEnabled bool      `json:"writes_enabled"`
	Areas         []string  `json:"areas,omitzero"`

	Alerts     []Alert                `json:"alerts"`
	Unobserved []contracts.Unobserved `json:"unobserved"`
	Holds      []Hold                 `json:"holds"`
	Pending    []Pending              `json:"pending"`
	Running    []contracts.Running    `json:"running"`
	Watches    []contracts.Watch      `json:"watches,omitempty"`
	Equipment  []Equipment            `json:"equipment"`
	Devices    []Device               `json:"devices"`
	// Recent and Notes have the newest first.
	Recent []Event `json:"recent"`
	Notes  []Event `json:"notes"`

	// Totals has the whole length of each list that is cut, and the counts of what no list shows.
	Totals  map[string]int `json:"totals,omitempty"`
	Unknown []string       `json:"unknown,omitzero"`
}

// You is who asks.
type You struct {
	Name  string   `json:"name"`
	Roles []string `json:"roles"`
	// Shadow says that its commands are judged and never sent.
	Shadow  bool      `json:"shadow,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
}

// Alert is an alarm that is active and not shelved.
type Alert struct {
	ID           string             `json:"id"`
	Severity     contracts.Severity `json:"severity"`
	Since        time.Time          `json:"since"`
	Detail       string             `json:"detail"`
	Acknowledged bool               `json:"acknowledged,omitzero"`
	CannotClear  string             `json:"cannot_clear,omitzero"`
}

// Hold is a hold in force.
type Hold struct {
	Target string    `json:"target"`
	By     string    `json:"by"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
}

// Pending is a command that waits for a confirmation or an approval.
type Pending struct {
	CommandID string    `json:"command_id"`
	By        string    `json:"by"`
	Text      string    `json:"text"`
	Needs     string    `json:"needs"`
	ExpiresAt time.Time `json:"expires_at"`
}

// Equipment is a motor, a valve or a silo, whose Value is its warmest probe's.
type Equipment struct {
	Name  string `json:"name"`
	State string `json:"state"`
	Value string `json:"value,omitzero"`
	Held  bool   `json:"held,omitzero"`
}

// Device is a device, and why it is offline if it is.
type Device struct {
	Name   string `json:"name"`
	Online bool   `json:"online"`
	Error  string `json:"error,omitzero"`
}

// survey is an overview in the making. Each part is filled by a goroutine of its own.
type survey struct {
	Overview
	c      client.Client
	area   Subject
	names  *resolve.Names
	alerts *contracts.AlertList
	holds  []contracts.Hold
	// mu guards Totals and Unknown.
	mu sync.Mutex
}

// Survey gives the overview of the plant or of one area, to the principal who asks.
func Survey(ctx context.Context, c client.Client, principal, area string) (_ Overview, err error) {
	s := &survey{c: c, names: resolve.New(c.Plant), Overview: Overview{Time: now(c), Totals: map[string]int{}}}
	if s.area, err = InArea(c.Plant, area); err != nil {
		return s.Overview, err
	}
	who := c.Principal(principal)
	s.You, s.Shift = You{principal, tool.List(who.Roles), who.Shadow, local(c, who.Expires)}, shiftAt(c.Plant, s.Time)
	s.WritesEnabled = c.Remote == nil && c.Presence(contracts.Policy).AllowWrites
	if areas := slices.DeleteFunc(areasOf(c.Plant), func(name string) bool { return !s.area.Has(name) }); len(areas) > 0 {
		s.Areas = some(areas, 12)
	}

	ctx, cancel := context.WithTimeout(ctx, 8*time.Second)
	defer cancel()
	var troubles, others sync.WaitGroup
	ask := func(group *sync.WaitGroup, part string, fill func(context.Context) error) {
		group.Go(func() {
			if err := fill(ctx); err != nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.Unknown = append(s.Unknown, part+": "+shorten(err.Error(), 110))
			}
		})
	}
	ask(&troubles, "alerts", s.addAlerts)
	ask(&troubles, "holds", s.addHolds)
	ask(&others, "pending and running", s.addCommands)
	ask(&others, "devices", s.addDevices)
	ask(&others, "recent", s.addRecent)
	ask(&others, "notes", s.addNotes)
	troubles.Wait()
	s.addEquipment(ctx)
	others.Wait()
	// The policy may have left while it was being asked.
	s.WritesEnabled = s.WritesEnabled && c.Presence(contracts.Policy).AllowWrites
	slices.Sort(s.Unknown)
	s.cut()
	return s.Overview, nil
}

func shiftAt(plant *config.Plant, t time.Time) string {
	if plant.Shifts == nil {
		return ""
	}
	current := plant.Shifts[len(plant.Shifts)-1] // it began yesterday
	for _, shift := range plant.Shifts {
		if shift.Minute <= t.Hour()*60+t.Minute() {
			current = shift
		}
	}
	return current.Name
}

func (s *survey) count(what string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n > 0 {
		s.Totals[what] += n
	}
}

func (s *survey) addAlerts(ctx context.Context) error {
	all, err := s.c.Alerts(ctx)
	if err != nil {
		return err
	}
	s.alerts, s.Alerts, s.Unobserved = &all, []Alert{}, []contracts.Unobserved{}
	for _, a := range all.Alerts {
		switch {
		case !s.area.HasAlert(a):
		case a.Active && a.IsShelved():
			s.count("alerts_shelved", 1)
		case a.Active:
			s.Alerts = append(s.Alerts, Alert{a.ID, a.Severity, local(s.c, a.Since), shorten(a.Detail, longestText), a.Acknowledged, shorten(a.CannotClear, 80)})
		case !a.Acknowledged:
			s.count("alerts_cleared_unacknowledged", 1)
		}
	}
	for _, w := range all.Watches {
		if compiled, err := condition.CompileOverTime(w.Condition); err != nil || s.area.Has(compiled.Inputs()...) {
			w.Condition, w.Message, w.Expires = shorten(w.Condition, 120), shorten(w.Message, 80), local(s.c, w.Expires)
			s.Watches = append(s.Watches, w)
		}
	}
	for _, u := range all.Unobserved {
		if s.area.Has(u.Target) {
			s.Unobserved = append(s.Unobserved, contracts.Unobserved{Target: u.Target, Reason: shorten(u.Reason, 100)})
		}
	}
	return nil
}

func (s *survey) addHolds(ctx context.Context) (err error) {
	if s.holds, err = s.c.Holds(ctx); err != nil {
		return err
	}
	s.Holds = []Hold{}
	for _, h := range s.holds {
		if s.area.Has(slices.Concat([]string{h.Target}, h.Covers, h.Equipment)...) {
			s.Holds = append(s.Holds, Hold{h.Target, h.By, shorten(h.Reason, 120), local(s.c, h.Since)})
		}
	}
	return nil
}

func (s *survey) addCommands(ctx context.Context) error {
	pending, err := s.c.Pending(ctx)
	if err != nil {
		return err
	}
	s.Pending = []Pending{}
	for _, command := range pending {
		o := command.Outcome
		target := o.Device + "/" + o.Point + o.Action
		if s.area.IsMovedBy(append(tool.Each(o.Steps, func(step contracts.Step) string { return step.Point }), target)) {
			_, text := CommandWords(s.names, target, o.Summary, o.Value, o.Unit)
			s.Pending = append(s.Pending, Pending{o.CommandID, command.Request.Principal, shorten(text, 120), o.Needs, local(s.c, o.ExpiresAt)})
		}
	}
	running, err := s.c.Running(ctx)
	if err != nil {
		return err
	}
	s.Running = []contracts.Running{}
	for _, r := range running {
		if s.area.IsMovedBy(append(r.Points, r.Target)) {
			r.Target = cmp.Or(s.names.WiredTo(r.Target), r.Target)
			r.Since, r.Until, r.Step, r.Points = local(s.c, r.Since), local(s.c, r.Until), shorten(r.Step, 120), nil
			s.Running = append(s.Running, r)
		}
	}
	return nil
}

func (s *survey) addDevices(ctx context.Context) error {
	var online []Device
	s.Devices = []Device{}
	for _, d := range s.c.Devices(ctx) {
		switch {
		case d.Service == config.AssetsService || !s.area.Has(d.Name):
		case d.Online:
			online = append(online, Device{Name: d.Name, Online: true})
		default:
			s.Devices = append(s.Devices, Device{Name: d.Name, Error: shorten(d.LastError, 80)})
		}
	}
	s.count("devices_offline", len(s.Devices))
	s.Devices = append(s.Devices, online...)
	return nil
}

// addEquipment reads only as much as can be shown, beginning with what an alarm or a hold names.
func (s *survey) addEquipment(ctx context.Context) {
	var all []Equipment
	shownBy, trouble, temperature := map[string]string{}, map[string]int{}, map[string]contracts.Severity{}
	add := func(name, point string) {
		if s.area.Has(name) {
			held := slices.ContainsFunc(s.holds, func(h contracts.Hold) bool { return h.Touches(name) })
			if all, shownBy[name] = append(all, Equipment{Name: name, Held: held}), name+"/"+point; held {
				trouble[name] = 1
			}
		}
	}
	for _, e := range s.c.Plant.Assets.Equipment() {
		add(e.Name, "state")
	}
	for _, silo := range s.c.Plant.Assets.Silos {
		add(silo.Name, "max_temp_c")
	}
	for _, a := range cmp.Or(s.alerts, &contracts.AlertList{}).Alerts {
		if a.Active {
			if trouble[a.Target] = max(trouble[a.Target], 1+a.Severity.Rank()); a.Kind == "silo_temperature" {
				temperature[a.Target] = a.Severity
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Equipment) int { return trouble[b.Name] - trouble[a.Name] })
	s.count("equipment", len(all))
	s.Equipment = tool.List(all[:min(len(all), mostOfEach)])

	ctx, cancel := context.WithTimeout(ctx, valuePatience)
	defer cancel()
	for i, r := range Read(ctx, s.c, tool.Each(s.Equipment, func(e Equipment) string { return shownBy[e.Name] }), contracts.ReadQuery{Passive: true}) {
		e := &s.Equipment[i]
		state, isText := r.Value.AsText()
		if !isText && r.Quality == contracts.QualityGood {
			e.Value, state = r.Value.String()+after(" ", r.Unit), string(temperature[e.Name])
			if r.Missing != nil {
				state = cmp.Or(state, "incomplete")
			} else if s.alerts != nil {
				state = cmp.Or(state, "normal")
			}
		}
		e.State = cmp.Or(state, "unknown")
	}
	interest := func(e Equipment) int {
		return slices.Index([]string{"running", "moving", "incomplete", "unknown", "fault"}, e.State)
	}
	slices.SortStableFunc(s.Equipment, func(a, b Equipment) int { return cmp.Or(trouble[b.Name]-trouble[a.Name], interest(b)-interest(a)) })
}

func (s *survey) addRecent(ctx context.Context) error {
	t := newTimeline(s.c, s.area, s.Time.Add(-recentSpan), time.Now(), []string{KindCommand, KindAlarm, KindHold, KindConfiguration})
	t.most = mostOfEach
	t.gather(ctx)
	events := fold(t.events, false)
	slices.SortStableFunc(events, func(a, b Event) int { return cmp.Or(b.latest().Compare(a.latest()), b.at.Compare(a.at)) })
	s.Recent = events[:min(len(events), mostRecent)]
	for i, e := range s.Recent {
		s.Recent[i].Text = shorten(e.Text, 120)
	}
	return t.failure
}

func (s *survey) addNotes(ctx context.Context) error {
	t := newTimeline(s.c, s.area, s.Time.Add(-notesSpan), time.Now(), []string{KindNote})
	t.withoutWatches = true // the overview lists those apart
	if t.gather(ctx); t.failure == nil {
		s.Notes = tool.List(t.events)
		slices.Reverse(s.Notes)
	}
	for i, note := range s.Notes {
		s.Notes[i].Kind, s.Notes[i].Text = "", shorten(note.Text, 300)
	}
	return t.failure
}

func (s *survey) cut() {
	lengths := func() map[string]int {
		return map[string]int{
			"alerts": len(s.Alerts), "unobserved": len(s.Unobserved), "holds": len(s.Holds), "pending": len(s.Pending),
			"running": len(s.Running), "watches": len(s.Watches), "equipment": len(s.Equipment), "devices": len(s.Devices), "notes": len(s.Notes),
		}
	}
	for name, n := range lengths() {
		s.Totals[name] = max(s.Totals[name], n)
	}
	fit(&s.Overview, budget, first(&s.Alerts, 4), first(&s.Unobserved, 1), first(&s.Holds, 2), first(&s.Pending, 2), first(&s.Running, 2),
		first(&s.Watches, 1), first(&s.Equipment, 4), first(&s.Devices, 2), first(&s.Recent, 2), first(&s.Notes, 2))
	for name, n := range lengths() {
		if s.Totals[name] == n {
			delete(s.Totals, name)
		}
	}
}

// first is [list], for one that may be far longer than could fit.
func first[T any](entries *[]T, weight int) shrinkable {
	*entries = (*entries)[:min(len(*entries), mostOfEach)]
	return list(entries, weight)
}
