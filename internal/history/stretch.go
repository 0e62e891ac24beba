package history

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/internal/history/inbox"
)

const (
	// CauseUnitChanged is that of the gap with which a stretch begins. It keeps a roll-up or a rate from spanning two.
	CauseUnitChanged = "unit_changed"

	// unitsNote, with a device's name, is the note that holds its points' eras.
	unitsNote     = "units/"
	mostStretches = 100
)

// era is the time from which a point has had a unit. The first is from zero. Its JSON is a stored format.
type era struct {
	Start int64 `json:"start,omitzero"`
	inbox.Spec
}

func (p *series) describe(eras []era) {
	if len(eras) > 0 {
		p.described, p.writable = eras[len(eras)-1].Type != "", eras[len(eras)-1].Writable
	}
}

// Stretch is a part of a period in which a point had one unit and scale.
type Stretch struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	inbox.Unit
	Figures
}

// Label is the unit and the scale, for people.
func (s Stretch) Label() string {
	label := cmp.Or(s.Name, "no unit")
	if s.Scale != 0 {
		label += fmt.Sprintf(", scale %g", s.Scale)
	}
	if s.Offset != 0 {
		label += fmt.Sprintf(", offset %g", s.Offset)
	}
	return label
}

// Latest is r without the values of earlier stretches, which one axis cannot show.
func (r Result) Latest() Result {
	if len(r.Stretches) == 0 {
		return r
	}
	from := r.Stretches[len(r.Stretches)-1].From
	r.Rows = slices.Clone(r.Rows)
	for i, row := range r.Rows {
		if row.Time.Before(from) {
			r.Rows[i] = Row{Time: row.Time, Gap: CauseUnitChanged}
		}
	}
	return r
}

// SetUnits says what a device's readings mean from now on. A point whose unit
// or scale differs begins a new stretch. One that is left out keeps its own.
func (s *Store) SetUnits(device string, units map[string]inbox.Spec) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, changed := strings.ToLower(device), false
	if s.eraCount >= 2*mostPoints || len(device) > longestName {
		return fmt.Errorf("the history has no room for the units of %.80s", device)
	}
	if s.eras[key] == nil {
		s.eras[key] = map[string][]era{}
	}
	for name, unit := range units {
		name, unit.Name = strings.ToLower(name), fmt.Sprintf("%.64s", unit.Name)
		eras, p := s.eras[key][name], s.devices[key][name]
		switch {
		case len(name) > longestName || len(eras) > 0 && eras[len(eras)-1].Spec == unit:
			continue
		case len(eras) > 0 && eras[len(eras)-1].Unit == unit.Unit:
			s.eras[key][name] = slices.Clone(eras)
			s.eras[key][name][len(eras)-1].Spec = unit
		case len(eras) == 0 || p == nil: // what was recorded without a unit has the first that is known
			s.eras[key][name] = s.onlyEra(unit)
		default:
			s.eras[key][name] = append(eras, era{s.endStretch(p), unit})
		}
		s.eraCount += len(s.eras[key][name]) - len(eras)
		if changed = true; p != nil {
			p.describe(s.eras[key][name])
		}
	}
	if !changed {
		return nil
	}
	note, err := json.Marshal(s.eras[key])
	if err == nil {
		s.unsaved.notes[unitsNote+key] = note
	}
	return err
}

// onlyEra is the eras of a point that has never had another unit. Most points have one of a few, and share it.
func (s *Store) onlyEra(spec inbox.Spec) []era {
	const mostShared = 1000
	eras := s.onlyEras[spec]
	if eras == nil {
		if eras = []era{{Spec: spec}}; len(s.onlyEras) < mostShared {
			s.onlyEras[spec] = eras
		}
	}
	return eras
}

// endStretch ends a point's value just after its last poll, and returns that time.
func (s *Store) endStretch(p *series) int64 {
	end := entry{p.last.at + 1, kindGap, CauseUnitChanged}
	if p.group != nil {
		end.at = max(end.at, p.group.latest+1)
	}
	s.append(p, end)
	return end.at
}

// awaitsUnit reports that nothing has been recorded in the point's new unit.
func (p *series) awaitsUnit() bool { return p.last.kind == kindGap && p.last.text == CauseUnitChanged }

func (s *Store) loadEras() error {
	s.eraCount = 0
	return each(s.db, func(rows *sql.Rows) error {
		var eras map[string][]era
		var key string
		var note []byte
		if err := rows.Scan(&key, &note); err != nil {
			return err
		}
		err := json.Unmarshal(note, &eras)
		device := strings.TrimPrefix(key, unitsNote)
		s.eras[device] = eras
		for name, own := range eras {
			if len(own) == 1 && own[0].Start == 0 {
				eras[name] = s.onlyEra(own[0].Spec)
			}
			if s.eraCount += len(own); s.devices[device][name] != nil {
				s.devices[device][name].describe(own)
			}
		}
		return err
	}, "SELECT key, value FROM notes WHERE key GLOB ?", unitsNote+"*")
}

// within returns the eras that touch a window. There is always one.
func (w window) within(eras []era) ([]era, error) {
	touching := []era{{}}
	for _, e := range eras {
		if e.Start <= w.since {
			touching[0] = e
		} else if e.Start < w.until {
			touching = append(touching, e)
		}
	}
	if len(touching) > mostStretches {
		return nil, invalid("the unit or scale has changed more than %d times in that period; ask for a shorter one", mostStretches)
	}
	return touching, nil
}

// summarize gives r the unit and the figures of the last stretch that has a value, and lists them all if there are several.
func (t *tally) summarize(r *Result) {
	var stretches []Stretch
	for i, e := range t.eras {
		to := t.until
		if i+1 < len(t.eras) {
			to = t.eras[i+1].Start
		}
		if whole := t.wholes[i]; whole.ms > 0 || whole.text != "" {
			stretches = append(stretches, Stretch{t.time(max(e.Start, t.since)), t.time(to), e.Unit, whole.figures()})
		}
	}
	if r.Unit = t.eras[len(t.eras)-1].Name; stretches == nil {
		return
	}
	last := stretches[len(stretches)-1]
	if r.Unit, r.Figures = last.Name, last.Figures; r.Rate != nil && r.Rate.From.Before(last.From) {
		r.Rate = nil
	}
	if len(stretches) == 1 {
		return
	}
	r.Stretches = stretches
	r.Note = fmt.Sprintf("The unit or scale changed in this period, last at %s. The overall unit, min, mean, max and rate, and a plot, cover only the time since then. "+
		"Each row and each stretch has its own unit.", last.From.Format(time.RFC3339))
	for i, start := range t.starts {
		r.Rows[i].Unit = &t.eras[t.eraAt(start)].Name
	}
}

func (t *tally) eraAt(ms int64) (i int) {
	for i+1 < len(t.eras) && t.eras[i+1].Start <= ms {
		i++
	}
	return i
}
