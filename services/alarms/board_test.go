package alarms

import (
	"fmt"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
	"github.com/plantbus/plantbus/services/alarms/internal/watch"
)

func newBoard(t *testing.T, dir string) *board {
	t.Helper()
	b, err := openBoard(dir, testkit.Logger(t))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = b.store.db.Close() })
	return b
}

// show has the board see one alarm, or with no severity none.
func (b *board) show(severity contracts.Severity, detail string) {
	f := alarm.Finding{ID: "x", Levels: []alarm.Level{{Severity: severity, Present: severity != "", Gone: severity == "", Detail: detail}}}
	b.observe(watch.Verdict{Findings: map[string]alarm.Finding{"x": f}}, time.Now())
}

func (b *board) exec(t *testing.T, statement string) {
	t.Helper()
	_, err := b.store.db.Exec(statement)
	testkit.Must(t, err)
}

func TestAlarmsGoOnWhileTheirStateCannotBeSaved(t *testing.T) {
	dir := t.TempDir()
	b := newBoard(t, dir)
	b.exec(t, "PRAGMA query_only = on")
	b.show(contracts.SeverityCritical, "hot")
	testkit.Contains(t, b.save(), "cannot be saved")
	if _, _, ok := b.nextFor(toWebhook); !ok || len(b.list().Alerts) != 1 {
		t.Error("the alarm should be listed, and on its way to people")
	}
	b.exec(t, "PRAGMA query_only = off")
	if problem := b.save(); problem != "" {
		t.Fatal(problem)
	}
	if again := newBoard(t, dir); len(again.list().Alerts) != 1 || len(again.outbox) != 1 {
		t.Errorf("it was not saved later: %+v", again.state)
	}

	b.exec(t, "PRAGMA query_only = on")
	b.show(contracts.SeverityCritical, "a little hotter")
	if problem := b.save(); problem != "" {
		t.Errorf("a new reading alone should not be written: %s", problem)
	}
}

func TestWhatIsOverLeavesTheDisk(t *testing.T) {
	dir := t.TempDir()
	b := newBoard(t, dir)
	b.show(contracts.SeverityWarning, "")
	seen := b.list().Alerts[0]
	b.save()
	acknowledge := func(a *alarm.Alarm) contracts.Transition { return a.Acknowledge(time.Now(), "ann", "") }
	b.alarms["x"].Since = seen.Since.Add(time.Second)
	if _, applied := b.change(seen, acknowledge); applied {
		t.Error("an acknowledgement covered a later occurrence")
	}
	b.change(b.list().Alerts[0], acknowledge)
	b.show("", "")
	b.save()
	if again := newBoard(t, dir); len(again.alarms) != 0 || len(again.outbox) != 3 {
		t.Errorf("got %+v", again.state)
	}
}

func TestTheFirstStoredFormatStillOpens(t *testing.T) {
	dir := t.TempDir()
	newBoard(t, dir).exec(t, `INSERT INTO alarms VALUES ('sensor_fault:silo', '{"id":"sensor_fault:silo","target":"silo","kind":"sensor_fault",
		"severity":"warning","detail":"d","since":"2026-01-01T00:00:00Z","active":true,"acknowledged":true,"acknowledged_by":"ann",
		"shelved":{"until":"2026-01-02T00:00:00Z","by":"bob","reason":"r"},"causes":["a"],"missing":["b"],"shelved_severity":"info","shelved_causes":["c"]}')`)
	a := newBoard(t, dir).alarms["sensor_fault:silo"]
	got := fmt.Sprintln(a.Active, a.Severity, a.Since.Day(), a.AcknowledgedBy, a.Shelved.Until.Day(), a.Shelved.By, a.Causes, a.Missing, a.ShelvedSeverity, a.ShelvedCauses)
	testkit.Contains(t, got, "true warning 1 ann 2 bob [a] [b] info [c]")
}
