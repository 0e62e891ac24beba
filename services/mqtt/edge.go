package mqtt

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/sparkplug"
)

const firstRebirthPause, longestRebirthPause = time.Second, time.Minute

// edge is a Sparkplug edge node, whose devices share one sequence. It is guarded by its link's mu.
type edge struct {
	address sparkplug.Address
	// devices has the node's own metrics under no name.
	devices map[string]*device
	log     *slog.Logger
	changed func()

	// isBorn says that every message since the node's birth has come.
	isBorn  bool
	session contracts.Value
	next    uint8

	wantsRebirth bool
	askedAt      time.Time
	pause        time.Duration
}

func (e *edge) lose(cause error, wantsRebirth bool) {
	e.isBorn, e.wantsRebirth = false, wantsRebirth
	for _, d := range e.devices {
		d.lose(fmt.Errorf("the edge node %s: %w", e.address, cause))
	}
}

var errUnborn = errors.New("no birth has come")

func (e *edge) receive(from sparkplug.Address, verb string, data []byte, now time.Time) {
	if verb != sparkplug.Birth && verb != sparkplug.Data && verb != sparkplug.Death {
		return
	}
	p, err := sparkplug.Decode(data)
	isNode, d := from.Device == "", e.devices[from.Device]
	switch session := p.Find(sparkplug.Session, sparkplug.UInt64); {
	case isNode && verb == sparkplug.Death:
		// The will of an earlier connection may come after the birth of this one.
		if session.IsZero() || e.session.IsZero() || session == e.session {
			e.lose(errors.New("it has died"), false)
		}
		return
	case err != nil || p.Seq == nil:
		e.lose(cmp.Or(err, errors.New("its message has no seq")), true)
		return
	case isNode && verb == sparkplug.Birth:
		e.lose(errors.New("it has not announced this device"), false)
		e.isBorn, e.session = true, session
	case !e.isBorn:
		e.wantsRebirth = true
		return
	case *p.Seq != e.next:
		e.lose(fmt.Errorf("a message was missed, since %d came instead of %d", *p.Seq, e.next), true)
		return
	}
	if e.next = *p.Seq + 1; d != nil {
		e.pass(d, verb, p, now)
	}
}

// pass gives a device its message, which has come in order.
func (e *edge) pass(d *device, verb string, p sparkplug.Payload, now time.Time) {
	switch {
	case verb == sparkplug.Death:
		d.lose(fmt.Errorf("%s has died", d.edge))
		return
	case verb == sparkplug.Birth:
		born, err := newBirth(p.Metrics, d.keys)
		if err != nil {
			d.lose(fmt.Errorf("%s: %w", d.edge, err))
			return
		}
		if born.skipped != nil {
			e.log.Warn("metrics are left out, since their names are unfit for points or differ only in case", "device", d.Name, "count", len(born.skipped), "first", born.skipped[0])
		}
		clear(d.latest)
		d.born, d.down = born, nil
		e.changed()
	case d.down != nil:
		e.wantsRebirth = true
		return
	}
	push := func(point string, sample sdk.Sample) { d.push(point, kept{sample, now}) }
	if err := d.born.samples("", p.Metrics, cmp.Or(p.Time, now), push); err != nil {
		d.lose(fmt.Errorf("%s: %w", d.edge, err))
		e.wantsRebirth = true
	}
	d.alive()
}

// rebirthRequest returns one if it is due. A node that keeps needing them is asked less and less often.
func (e *edge) rebirthRequest(now time.Time) (request mqttclient.Message, isDue bool) {
	since := now.Sub(e.askedAt)
	if !e.wantsRebirth || since < e.pause {
		return request, false
	}
	if e.askedAt, e.pause = now, min(2*e.pause, longestRebirthPause); since > 2*e.pause {
		e.pause = firstRebirthPause
	}
	payload := sparkplug.Payload{Time: now, Metrics: []sparkplug.Metric{sparkplug.NewMetric(sparkplug.Rebirth, sparkplug.Boolean, contracts.Bool(true), now)}}
	return mqttclient.Message{Topic: e.address.Topic(sparkplug.Command), Payload: payload.Encode()}, true
}
