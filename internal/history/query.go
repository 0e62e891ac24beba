package history

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	mostGaps = 100
	// mostStates is the most values that a row tells apart. The time in any others goes under otherStates.
	mostStates  = 12
	otherStates = `"(others)"`

	incompleteNote = "Figures marked incomplete were derived without some of their inputs, such as a probe that had failed. A rise or fall there may not be real."
)

func countState(states map[string]int64, value string, ms int64) map[string]int64 {
	if states == nil {
		states = map[string]int64{}
	}
	if _, known := states[value]; !known && len(states) >= mostStates {
		value = otherStates
	}
	states[value] += ms
	return states
}

func inSeconds(states map[string]int64) map[string]float64 {
	seconds := map[string]float64{}
	for value, ms := range states {
		seconds[fmt.Sprintf("%.100s", Plain(valueOf(value)))] += float64(ms) / 1000
	}
	return seconds
}

// valueOf takes the text of an entry, and gives no value for none.
func valueOf(text string) (v contracts.Value) {
	_ = v.UnmarshalJSON([]byte(text)) // it was a value
	return v
}

// Plain spells a value for a cell: a text without its quotes, and no value as nothing.
func Plain(v contracts.Value) string {
	if s, ok := v.AsText(); ok || v.IsZero() {
		return s
	}
	return v.String()
}

// Query is the arguments of get_history.
type Query struct {
	Device string `json:"device"`
	Point  string `json:"register"`
	tool.Period
	Step string `json:"step,omitzero"`
	Plot bool   `json:"plot,omitzero"`
}

// Result is what a point has been.
type Result struct {
	Simulated
	Device string    `json:"device"`
	Point  string    `json:"register"`
	Unit   string    `json:"unit"`
	Since  time.Time `json:"since"`
	Until  time.Time `json:"until"`
	Step   string    `json:"step"`
	Figures
	Rate *Rate `json:"rate_of_change,omitzero"`
	// Stretches and Note are set where the period has values of more than one unit or
	// scale. Unit, Figures and Rate are then those of the last stretch.
	Stretches []Stretch `json:"stretches,omitzero"`
	Note      string    `json:"note,omitzero"`
	// Gaps are the first of GapsTotal.
	Gaps      []Gap `json:"gaps"`
	GapsTotal int   `json:"gaps_total"`
	Rows      []Row `json:"rows"`
	// PNG is the plot, under the name that the facade turns into an image.
	PNG []byte `json:"image_png,omitzero"`
}

// Figures are those of the time in which a point had a value. The mean is weighted by time.
type Figures struct {
	Min  contracts.Value `json:"min"`
	Mean contracts.Value `json:"mean"`
	Max  contracts.Value `json:"max"`
	// Text is the last value of a point that is no number.
	Text contracts.Value `json:"value,omitzero"`
	// States has the seconds of each text, where there was more than one.
	States map[string]float64 `json:"states,omitzero"`
	// Incomplete says that some of the values were derived without all their inputs.
	Incomplete bool `json:"incomplete,omitzero"`
}

// Row is one step, or the part of one that lies in one stretch.
type Row struct {
	Time time.Time `json:"time"`
	Figures
	// Unit is set where the result has stretches.
	Unit *string `json:"unit,omitzero"`
	// Gap is the reason of the first gap in the step.
	Gap string `json:"gap,omitzero"`
	// Rows is set on a row without a value that stands for several.
	Rows int `json:"rows,omitzero"`
}

// Blank reports whether the row has no value.
func (r Row) Blank() bool { return r.Min.IsZero() && r.Text.IsZero() }

// Folded has one row for each run of rows without a value, and with one reason.
func (r Result) Folded() Result {
	var rows []Row
	for _, row := range r.Rows {
		if last := len(rows) - 1; last >= 0 && row.Blank() && rows[last].Blank() && row.Gap == rows[last].Gap && row.Unit == rows[last].Unit {
			rows[last].Rows = max(rows[last].Rows, 1) + 1
		} else {
			rows = append(rows, row)
		}
	}
	r.Rows = rows
	return r
}

// Unfolded is the reverse of [Result.Folded].
func (r Result) Unfolded(zone *time.Location) Result {
	step, _ := tool.ParseSpan(r.Step) // the history spelled it
	starts := window{since: r.Since.UnixMilli(), until: r.Until.UnixMilli(), step: max(step, time.Second).Milliseconds()}.starts(zone)
	var rows []Row
	for _, row := range r.Rows {
		next, _ := slices.BinarySearch(starts, row.Time.UnixMilli()+1)
		more := starts[next:min(len(starts), next+max(row.Rows-1, 0))]
		row.Rows = 0
		rows = append(rows, row)
		for _, start := range more {
			row.Time = time.UnixMilli(start).In(zone)
			rows = append(rows, row)
		}
	}
	r.Rows = rows
	return r
}

// Gap is a time in which a point had no value.
type Gap struct {
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	Reason string    `json:"reason"`
}

// Rate is the slope of the straight line that best fits the last run of values without a gap.
type Rate struct {
	PerHour contracts.Value `json:"per_hour"`
	From    time.Time       `json:"from"`
	To      time.Time       `json:"to"`
}

// History answers a query, with times in zone.
func (s *Store) History(q Query, now time.Time, zone *time.Location) (Result, error) {
	since, until, err := q.Times(now, zone)
	if err != nil {
		return Result{}, err
	}
	w, err := newWindow(since, until, now.Add(-s.settings.Load().Keep), q.Step, usualRows)
	if err != nil {
		return Result{}, err
	}
	if w.shelf == rolledUp {
		w = w.widened(now)
	}
	v, err := s.find(q.Device, q.Point)
	if err != nil {
		return Result{}, err
	}
	eras, err := w.within(v.eras)
	if err != nil {
		return Result{}, err
	}
	t := newTally(w, eras, zone)
	if err := s.walk(context.Background(), &v, w.shelf, w.since, w.until, t.take); err != nil {
		return Result{}, err
	}
	result := t.result()
	result.Device, result.Point = v.device, v.name
	if q.Plot {
		result.PNG, err = plot(result.Latest())
	}
	return result, err
}

func (s *Store) find(device, name string) (view, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	points := s.devices[strings.ToLower(device)]
	found := points[strings.ToLower(name)]
	if found == nil {
		names := slices.Values(tool.Each(slices.Collect(maps.Values(points)), func(p *series) string { return p.name }))
		if points == nil {
			return view{}, contracts.Errorf(contracts.CodeUnknownDevice, "the history has no device named %.80q, and keeps only those that are polled%s", device, tool.Hint(device, maps.Keys(s.devices)))
		}
		return view{}, contracts.Errorf(contracts.CodeUnknownPoint, "the history of %s has no register named %.80q, and keeps only those that are polled%s", device, name, tool.Hint(name, names))
	}
	return s.viewOf(found), nil
}

// tally turns entries, in order, into a result.
type tally struct {
	window
	zone *time.Location
	// wholes has a cell for each of eras, and cells one for each row, which begins at its time in starts.
	eras          []era
	starts        []int64
	wholes, cells []cell
	gaps          []Gap
	// gapsTotal counts the gaps, of which the last is lastGap.
	gapsTotal int
	lastGap   entry
	gapEnd    int64
	fit       fit
}

type cell struct {
	extent
	text, gap  string
	incomplete bool
	// states has the milliseconds of each text.
	states map[string]int64
}

func newTally(w window, eras []era, zone *time.Location) *tally {
	t := &tally{window: w, zone: zone, eras: eras, wholes: make([]cell, len(eras)), gaps: []Gap{}}
	t.starts = w.starts(zone)
	for _, e := range eras[1:] {
		t.starts = append(t.starts, e.Start)
	}
	slices.Sort(t.starts)
	t.starts = slices.Compact(t.starts)
	t.cells = make([]cell, len(t.starts))
	return t
}

func (t *tally) time(ms int64) time.Time { return time.UnixMilli(ms).In(t.zone) }

// take is for [Store.walk].
func (t *tally) take(was entry, to int64) bool {
	from := max(was.at, t.since)
	if from >= to {
		return true
	}
	unit, numeric := extentOf(was)
	fill := func(c *cell, ms int64) {
		switch c.incomplete = c.incomplete || was.kind.isIncomplete(); {
		case numeric:
			c.add(unit, ms)
		case was.kind == kindGap:
			c.gap = cmp.Or(c.gap, was.text)
		default:
			c.text, c.states = was.text, countState(c.states, was.text, ms)
		}
	}
	fill(&t.wholes[t.eraAt(from)], to-from)
	for i, ms := range overlaps(t.starts, from, to) {
		fill(&t.cells[i], ms)
	}
	switch {
	case was.kind.isIncomplete():
		t.fit = fit{} // an input that drops out is no change of the value
	case numeric:
		t.fit.add(from, to, unit.area)
	case was.kind == kindGap:
		t.addGap(was, from, to)
	}
	return true
}

func (t *tally) addGap(e entry, from, to int64) {
	if from != t.gapEnd || e.text != t.lastGap.text {
		if t.gapsTotal++; t.gapsTotal <= mostGaps {
			t.gaps = append(t.gaps, Gap{From: t.time(from), Reason: e.text})
		}
	}
	if t.lastGap, t.gapEnd = e, to; t.gapsTotal <= mostGaps {
		t.gaps[len(t.gaps)-1].To = t.time(to)
	}
}

func (t *tally) result() Result {
	r := Result{
		Since: t.time(t.since), Until: t.time(t.until), Step: spell(time.Duration(t.step) * time.Millisecond),
		Gaps: t.gaps, GapsTotal: t.gapsTotal, Rows: make([]Row, len(t.cells)),
	}
	for i, c := range t.cells {
		r.Rows[i] = Row{Time: t.time(t.starts[i]), Figures: c.figures(), Gap: c.gap}
	}
	if f := t.fit; f.to-f.from >= 1000 {
		r.Rate = &Rate{rounded(f.slope()*float64(hourMs), 4), t.time(f.from), t.time(f.to)}
	}
	if t.summarize(&r); slices.ContainsFunc(t.wholes, func(c cell) bool { return c.incomplete }) {
		r.Note = strings.TrimSpace(r.Note + " " + incompleteNote)
	}
	return r
}

func (c cell) figures() (f Figures) {
	if f.Incomplete = c.incomplete; len(c.states) > 1 {
		f.States = inSeconds(c.states)
	}
	if c.text != "" {
		f.Text = valueOf(c.text)
	}
	if c.ms > 0 {
		f.Min, f.Max = valueOf(c.min.text), valueOf(c.max.text)
		f.Mean = rounded(c.mean(), 7)
		// Seven digits can fall outside the extremes of a counter.
		if mean, _ := f.Mean.AsFloat(); mean <= c.min.float {
			f.Mean = f.Min
		} else if mean >= c.max.float {
			f.Mean = f.Max
		}
	}
	return f
}

func rounded(f float64, digits int) contracts.Value {
	f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'g', digits, 64), 64)
	return contracts.Float(f, 64)
}

// fit is a least-squares line through a run of values without a gap. Times and values
// are counted from its start, which keeps a constant's slope at exactly zero.
type fit struct {
	from, to int64
	first    float64
	// area and moment are the integrals of the value, and of time × value.
	area, moment float64
}

func (f *fit) add(from, to int64, value float64) {
	if from != f.to {
		*f = fit{from: from, first: value}
	}
	area := (value - f.first) * float64(to-from)
	f.to, f.area, f.moment = to, f.area+area, f.moment+area*float64(from+to-2*f.from)/2
}

func (f fit) slope() float64 {
	length := float64(f.to - f.from)
	return 12 * (f.moment - f.area*length/2) / (length * length * length)
}
