package assets

import (
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
)

// order is what equipment has been told, as far as its command point shows that.
type order struct {
	// derived is true for the first action, start or open, and false for the second. It is
	// empty for buttons, for any other value of a control word, and under local control.
	derived
	command input
}

// stands reports whether the command point shows an order.
func (o order) stands() bool { return o.from != nil }

// isLatched reports whether one point keeps the last start or stop, or open or close.
func isLatched(e *config.Equipment) bool {
	return strings.EqualFold(e.Actions[0].Point, e.Actions[1].Point) && e.Actions[0].For == 0 && e.Actions[1].For == 0
}

// wireOrder adds the command point to w, unless it is a button or cannot be read back.
func (w *wiring) wireOrder(e *config.Equipment, remote signal) (o order) {
	if isLatched(e) {
		if o.command = w.find(e.Actions[0].Point); !o.command.spec.NoReadBack {
			w.add(e.Actions[0].Point, o.command)
			w.need(remote.points()...)
		}
	}
	return o
}

// readOrder completes the order once w has been read. hasFeedback says that something else can tell the state.
func (w *wiring) readOrder(e *config.Equipment, o order, remote signal, hasFeedback bool) order {
	if !isLatched(e) || o.command.spec.NoReadBack || hasFeedback && remote.exists() && remote.of(w).value == contracts.Bool(false) {
		return o
	}
	if o.derived = w.point(e.Actions[0].Point); o.fault != nil {
		return o
	}
	o.command = o.from[0]
	for i, action := range e.Actions[:2] {
		asBool, err := contracts.Coerce(contracts.TypeBool, o.command.value)
		if action.Value.Equal(o.command.value) || err == nil && sameBool(asBool, action.Value) {
			o.value = contracts.Bool(i == 0)
			return o
		}
	}
	if o.derived = (derived{}); !hasFeedback || e.Actions[0].Mirrored {
		o.derived = whole(o.value, o.command.failed(contracts.Errorf(contracts.CodeBadReading, "it reads %.40s, which is neither on nor off", o.command.value)))
	}
	return o
}

func sameBool(b, value contracts.Value) bool {
	other, err := contracts.Coerce(contracts.TypeBool, value)
	return err == nil && other == b
}

// unseen is the feedback of equipment that has none, and whose command cannot be read back.
func (w *wiring) unseen(o order) derived {
	in := o.command.failed(contracts.Errorf(contracts.CodeBadReading, "it cannot be read back, and there is no feedback"))
	w.inputs = append(w.inputs, in)
	return whole(contracts.Value{}, in)
}
