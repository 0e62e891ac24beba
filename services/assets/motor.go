package assets

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

// The states of a motor. Only tools say unknown: the point then has a fault instead.
const (
	stateRunning = "running"
	stateStopped = "stopped"
	stateFault   = "fault"
	stateUnknown = "unknown"
)

type motor struct {
	config.Motor
	*agreement
	running, fault, remote signal
}

func newMotor(m config.Motor) *motor {
	return &motor{m, &agreement{}, signalOf(m.Running), signalOf(m.Fault), signalOf(m.Remote)}
}

// agreement times how long equipment's feedback has differed from its command, also across a reload.
type agreement struct {
	mu sync.Mutex
	// agreed is when the feedback was last asked for and found to follow the command.
	agreed time.Time
	order  contracts.Value
}

// since returns when the present disagreement began, at the earliest. Another order begins it anew.
func (a *agreement) since(asked time.Time, agrees bool, order contracts.Value) time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	if (agrees || !order.IsZero() && order != a.order) && asked.After(a.agreed) || a.agreed.IsZero() {
		a.agreed, a.order = asked, order
	}
	return a.agreed
}

func describe(e *config.Equipment, protocol string, points ...contracts.Point) contracts.Device {
	return contracts.Device{
		Name: e.Name, Protocol: protocol, Address: strings.Join(e.Points(), ", "), Description: e.Description, Points: points,
		// A disagreement is timed from the poll before it, so that must be a small part of settle.
		Poll: contracts.Millis(min(max(e.Settle/5, 100*time.Millisecond), time.Second)),
	}
}

func (m *motor) describe() contracts.Device {
	return describe(&m.Equipment, "motor",
		contracts.Point{Name: "state", DataType: contracts.TypeString, Labels: []string{stateRunning, stateStopped, stateFault}, Description: "From the feedback, the command and the fault input"},
		contracts.Point{Name: "running", DataType: contracts.TypeBool, Description: "The feedback, or the command point where there is none"},
		contracts.Point{Name: "mismatch", DataType: contracts.TypeBool, Description: "The feedback has not followed the command"},
		contracts.Point{Name: "tripped", DataType: contracts.TypeBool, Description: "The fault input is set"})
}

func (m *motor) observe(ctx context.Context, from *sources, query contracts.ReadQuery) observation {
	asked, w := time.Now(), newWiring(ctx, from, query)
	told := w.wireOrder(&m.Equipment, m.remote)
	feedback := m.feedbackOf(told.command.spec)
	w.need(slices.Concat(feedback.points(), m.fault.points())...)
	w.read()
	told = w.readOrder(&m.Equipment, told, m.remote, feedback.exists())

	// Where there is no feedback the command stands in, and the other way round.
	running, command := told.derived, told.derived
	if feedback.exists() {
		running = feedback.of(w)
	} else if !told.stands() {
		running = w.unseen(told)
	}
	if !told.stands() {
		command = running
	}
	mismatch := combine(contracts.Bool(command.value != running.value), command, running)
	// Only a reading made once the motor has had its time can show that it failed.
	due := m.since(asked, command.fault == nil && command.value == running.value, contracts.Value{}).Add(max(m.Settle, told.command.spec.Settle.Duration()))
	disagreement := fmt.Sprintf("%s is %s, and its feedback %s is %s", told.command.name, told.command.value, feedback.source, running.value)
	if isOn(mismatch.value) && oldest(mismatch.from).made.Before(due) {
		mismatch.value, mismatch.fault = contracts.Value{}, contracts.Errorf(contracts.CodeChanging, "%s; it may be starting or stopping", disagreement)
	}
	tripped := m.fault.trip(w, running)
	state := combine(contracts.Text(stateStopped), mismatch, tripped)
	switch {
	case isOn(tripped.value):
		state = derived{value: contracts.Text(stateFault), detail: m.Fault + " is set", from: state.from}
	case isOn(mismatch.value):
		state = derived{value: contracts.Text(stateFault), detail: disagreement, from: state.from}
	case state.fault == nil && isOn(running.value):
		state.value = contracts.Text(stateRunning)
	}
	return observation{inputs: w.inputs, points: map[string]derived{"state": state, "running": running, "mismatch": mismatch, "tripped": tripped}}
}

// feedbackOf falls back on the feedback of a bool command point.
func (m *motor) feedbackOf(command contracts.Point) signal {
	if m.Running == "" && command.Feedback != "" && m.Actions[0].Mirrored {
		return signal{source: resolve.Device(m.Actions[0].Point) + "/" + command.Feedback}
	}
	return m.running
}
