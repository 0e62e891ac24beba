package assets

import (
	"context"
	"slices"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// wiring gathers the points behind an asset, so that each is read once, and all at one time.
type wiring struct {
	ctx    context.Context
	from   *sources
	query  contracts.ReadQuery
	inputs []input
	places map[string]int
}

func newWiring(ctx context.Context, from *sources, query contracts.ReadQuery) *wiring {
	return &wiring{ctx: ctx, from: from, query: query, places: map[string]int{}}
}

func (w *wiring) find(point string) input { return w.from.find(w.ctx, point, w.query.Passive)[0] }

// add has a point read. in is what find gave for it.
func (w *wiring) add(point string, in input) {
	place := slices.IndexFunc(w.inputs, func(other input) bool { return other.name == in.name })
	if place < 0 {
		place, w.inputs = len(w.inputs), append(w.inputs, in)
	}
	w.places[point] = place
}

func (w *wiring) need(points ...string) {
	for _, point := range points {
		if _, added := w.places[point]; !added {
			w.add(point, w.find(point))
		}
	}
}

func (w *wiring) read() { w.from.read(w.ctx, w.inputs, w.query) }

// point is a needed point's value, once read has been called.
func (w *wiring) point(name string) derived {
	in := w.inputs[w.places[name]]
	d := whole(in.value, in)
	d.labels = in.spec.Labels
	return d
}

// signal is something that is on or off: a point, or a condition. The zero signal is absent.
type signal struct {
	source  string
	formula *condition.Formula
}

// signalOf takes a source that read has accepted.
func signalOf(source string) signal {
	s := signal{source: source}
	if config.IsCondition(source) {
		s.formula, _ = condition.CompileFormula(source)
	}
	return s
}

func (s signal) exists() bool { return s.source != "" }

func (s signal) points() []string {
	switch {
	case s.formula != nil:
		return s.formula.Inputs()
	case s.exists() && !config.IsCondition(s.source):
		return []string{s.source}
	}
	return nil
}

// of is the signal's state once w has been read: a bool, or a fault.
func (s signal) of(w *wiring) derived {
	if s.formula != nil {
		return evaluate(s.formula, w.point)
	}
	d := w.point(s.source)
	if d.fault != nil {
		return d
	}
	on, err := contracts.Coerce(contracts.TypeBool, d.value)
	if err != nil {
		return whole(on, d.from[0].failed(contracts.Errorf(contracts.CodeBadReading, "it reads %.40s, which is neither on nor off", d.value)))
	}
	d.value = on
	return d
}

// trip is [signal.of] for a fault input, which may be a drive's fault code. Without one,
// equipment is known not to have tripped only while its feedback can be seen.
func (s signal) trip(w *wiring, feedback derived) derived {
	if !s.exists() {
		return combine(contracts.Bool(false), feedback)
	}
	if s.formula == nil {
		if code, isNumber := w.point(s.source).value.AsFloat(); isNumber {
			return combine(contracts.Bool(code != 0), w.point(s.source))
		}
	}
	return s.of(w)
}

func evaluate(f *condition.Formula, point func(name string) derived) derived {
	parts := tool.Each(f.Inputs(), point)
	d := combine(contracts.Value{}, parts...)
	if d.fault == nil {
		d = whole(d.value, d.from...) // a silo has a temperature even with a probe missing
	}
	if d.fault != nil {
		return d
	}
	part := func(name string) derived { return parts[slices.Index(f.Inputs(), name)] }
	err := f.CheckLabels(func(name string) []string { return part(name).labels })
	if err == nil {
		d.value, err = f.Eval(func(name string) contracts.Value { return part(name).value })
	}
	if err != nil {
		d.fault = contracts.Errorf(contracts.CodeBadReading, "it cannot be computed: %v", err)
	}
	return d
}

// combine is value, unless one of the parts that it was computed from has a fault.
func combine(value contracts.Value, parts ...derived) derived {
	d := derived{value: value}
	for _, part := range parts {
		for _, in := range part.from {
			if !slices.ContainsFunc(d.from, func(other input) bool { return other.name == in.name }) {
				d.from = append(d.from, in)
			}
		}
		if d.fault == nil && part.fault != nil {
			d.value, d.fault = contracts.Value{}, part.fault
		}
	}
	return d
}

// whole is value, unless one of the inputs that it was computed from has a fault.
func whole(value contracts.Value, inputs ...input) derived {
	for _, in := range inputs {
		if in.fault != nil {
			return derived{from: inputs, fault: contracts.Errorf(in.fault.Code, "%s cannot be read: %s", in.name, in.fault.Message)}
		}
	}
	return derived{value: value, from: inputs}
}

func isOn(v contracts.Value) bool { return v == contracts.Bool(true) }
