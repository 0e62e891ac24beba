package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

func TestG13APulseThatOutlastsItsTimeIsAnAlarm(t *testing.T) {
	t.Parallel()
	for _, outage := range []string{"paused", "killed"} {
		t.Run(outage, func(t *testing.T) {
			t.Parallel()
			p := newPlant(t)
			up, _ := p.up("--allow-writes")
			write := p.write("horn", "true", "--for", "1s")
			p.awaitWrites(1)
			up.pause()
			write.kill()
			if len(p.written()) > 1 {
				t.Skip("the machine is too busy to stop the plant within the pulse")
			}
			time.Sleep(2 * time.Second) // the outage
			if outage == "paused" {
				up.resume()
			} else {
				up.kill()
				p.up("--allow-writes")
			}
			testkit.Contains(t, p.awaitReturn("mixer/horn"), `"late":true`)
			p.awaitAlarm("modbus.late_return:mixer/horn")
			p.expectWrites(1, 0)
		})
	}
}

func TestG13AMotorThatRunsOnAfterACrashIsAnAlarmAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", "assets:\n  motors:\n    siren: {kind: fan, command: mixer/horn, running: mixer/sounding, settle: 2s}\npolicy:\n")
	p.edit("        pump: {", "        sounding: {address: 0, function_code: 2, data_type: bool}\n        pump: {")
	p.mixer.Set(modbussim.DiscreteInputs, 0, 0)
	up, _ := p.up("--allow-writes")
	start := p.write("horn", "true", "--for", "1h")
	p.awaitWrites(1)
	p.mixer.Set(modbussim.DiscreteInputs, 0, 1)
	start.outcome(contracts.StatusApplied)
	up.kill()
	p.up("--allow-writes")
	testkit.Contains(t, p.awaitReturn("mixer/horn"), `"outcome":"mismatch"`)
	p.awaitAlarm("modbus.return_mismatch:mixer/horn")
	p.expectWrites(1, 0)
}

func TestG13AModbusButtonThatClearsItselfIsSent(t *testing.T) {
	t.Parallel()
	p := startPlant(t)
	p.mixer.SetFaults(modbussim.Faults{IgnoreWrite: true}) // no read can tell that from a coil that is cleared at once
	p.write("horn", "true", "--for", "300ms").outcome(contracts.StatusSent)
	p.write("horn", "true", "--for", "30m").outcome(contracts.StatusMismatch)
}

func TestG13AnUntimedCoilThatClearsItselfIsSentUnlessItMustStay(t *testing.T) {
	t.Parallel()
	p := newStation(t)
	p.edit(", running: panel/runs_1", "")
	p.edit("    pump-2: {command: plc/spare_pump, running: panel/runs_2, settle: 500ms}", "  valves: {inlet: {command: plc/spare_pump}}")
	_, at := p.up("--allow-writes")
	p.mixer.SetFaults(modbussim.Faults{IgnoreWrite: true})
	testkit.Contains(t, p.set("jog", "true").outcome(contracts.StatusSent).Message, "reads false again", "ignored")
	for _, command := range []string{"pump", "spare_pump"} { // a motor's and a valve's
		p.set(command, "true").outcome(contracts.StatusMismatch)
	}
	run, err := callers(t, at.MCP, p.token, 1)[0].call("write_many", `{"writes":[{"device":"plc","register":"jog","value":true}],"dry_run":false,"operator_id":"test","reason":"a test"}`)
	testkit.Must(t, err)
	testkit.Contains(t, string(run), `"status":"mismatch"`)
	p.edit("{name: none, match: plc/jog}", "{match: plc/jog, safe_value: true}")
	p.cli("reload").succeeds()
	p.set("jog", "true").outcome(contracts.StatusMismatch)
}

func TestG12AFullDiskKeepsNoTimedWriteOnAndReturnsNoneTwice(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("match: mixer/trim, roles: [operator]", "match: mixer/trim, roles: [operator], safe_value: 0, max_for: 1h")
	disk := p.store.Dir.Service("modbus")
	testkit.Must(t, os.MkdirAll(disk, 0o700))
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=64k"); err != nil {
		t.Skipf("only root can mount a small disk: %v", err)
	}
	t.Cleanup(func() { testkit.Must(t, unix.Unmount(disk, unix.MNT_DETACH)) })
	p.serve("broker")
	p.serve("policy", "--allow-writes")
	p.serve("modbus", "--allow-writes")
	p.write("horn", "true", "--for", "1h").outcome(contracts.StatusApplied)
	p.write("trim", "0.5", "--for", "1h").outcome(contracts.StatusApplied)
	ballast := filepath.Join(disk, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 1<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("the disk is not full: %v", err)
	}
	p.write("horn", "false").outcome(contracts.StatusApplied)
	testkit.Contains(t, p.write("horn", "true", "--for", "1s").outcome(contracts.StatusFailed).Message, "could not be stored")

	// The first restart returns the trim, and the second has nothing left to return.
	for range 2 {
		p.crash("modbus")
		p.serve("modbus", "--allow-writes")
		p.awaitReturn("mixer/trim")
	}
	p.services["modbus"].stop()
	p.expectWrites(1, 5, 0, 0)

	testkit.Must(t, os.Remove(ballast))
	p.serve("modbus", "--allow-writes")
	testkit.Until(t, "the list is saved again", func() bool {
		files, err := os.ReadDir(disk)
		return err == nil && !slices.ContainsFunc(files, func(f os.DirEntry) bool { return strings.HasPrefix(f.Name(), "duties.ended") })
	})
	p.expectWrites(1, 5, 0, 0)
}
