package uplink

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/fleetlink"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/config"
)

func TestALinkThatStaysDownIsAnAlarmWithItsFirstCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &health{log: testkit.Logger(t), setProblem: func(string) {}}
		h.note(sending, errNoConnection)
		time.Sleep(lasting)
		h.note(dialling, explain(nats.ErrAuthorization))
		if alarms := h.alarms(time.Now()); len(alarms) != 0 {
			t.Errorf("%+v", alarms)
		}
		time.Sleep(time.Second)
		h.stored(true, nil)
		testkit.Contains(t, fmt.Sprint(h.alarms(time.Now())), "uplink_down", "fleet add", causeBufferFull)
		h.note(dialling, nil)
		h.note(sending, nil)
		time.Sleep(lasting)
		if alarms := h.alarms(time.Now()); len(alarms) != 0 {
			t.Errorf("%+v", alarms)
		}
	})
}

func TestOnlyAHoleInThisPassSendsRecordsAgain(t *testing.T) {
	s := &sender{pass: "now", records: 10}
	for _, receipt := range []fleetlink.Receipt{{Records: 3}, {Records: 3, Hole: "earlier"}, {Records: -1, Hole: "now"}, {Records: 99, Hole: "now"}} {
		if s.rewind(receipt); s.records != 10 {
			t.Fatalf("%+v moves the uplink to record %d", receipt, s.records)
		}
	}
	if s.rewind(fleetlink.Receipt{Records: 3, Hole: "now"}); s.records != 3 || s.pass == "now" {
		t.Errorf("record %d in the pass %s", s.records, s.pass)
	}
}

func TestATransitionIsBufferedOnceEvenIfTheCountStartsAgain(t *testing.T) {
	k, now := &collector{}, time.Now()
	for _, seq := range []int64{1, 2, 1, 2, 3} {
		k.takeTransition(contracts.Transition{Seq: seq, Time: now})
	}
	if k.takeTransition(contracts.Transition{Seq: 1, Time: now.Add(time.Second)}); len(k.events.Transitions) != 4 {
		t.Errorf("%+v", k.events.Transitions)
	}
}

func TestTheSectionIsChecked(t *testing.T) {
	for section, want := range map[string]string{
		"":                                 "plant.yaml:2: uplink.url: missing",
		"{url: 'tls://hub', every: 1ms}":   "from 200ms to 5m",
		"{url: 'tls://hub', buffer_mb: 0}": "at least 1",
		"{url: 'tls://hub', buffer: 1GB}":  "buffer_mb",
		"{url: 'tls://hub'}":               "<nil>",
	} {
		file := filepath.Join(t.TempDir(), "plant.yaml")
		testkit.Must(t, os.WriteFile(file, []byte("site: north\nuplink: "+section), 0o644))
		plant, err := config.Load(file, Kind)
		testkit.Must(t, err)
		_, err = Check(plant)
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
