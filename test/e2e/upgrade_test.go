package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

// released holds what cddb449 has stored. Its make.sh says how.
const released = "testdata/cddb449"

func TestWhatTheFirstReleaseStoredOpensWhole(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	fixture, err := filepath.Abs(released)
	testkit.Must(t, err)
	t.Run("a state folder", func(t *testing.T) {
		t.Parallel()
		expectReleasedState(t, false, func(p *plant) {
			start(t, exec.Command(testkit.Program(t, "tar"), "-xzf", filepath.Join(fixture, "state.tar.gz"), "-C", p.dir)).succeeds()
		})
	})
	t.Run("a backup", func(t *testing.T) {
		t.Parallel()
		expectReleasedState(t, true, func(p *plant) { p.cli("restore", filepath.Join(fixture, "backup.tar.gz")).succeeds() })
	})
}

// deadPLC hangs up on everyone, so that only the stored catalog can name a tag.
func deadPLC(t *testing.T) *net.TCPAddr {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr)
}

func expectReleasedState(t *testing.T, restored bool, unpack func(*plant)) {
	p, plc := newPlant(t), deadPLC(t)
	p.gauge.Set(modbussim.HoldingRegisters, 0, 1500, 0)
	p.gauge.Set(modbussim.Coils, 0, 1, 0, 0)
	p.configure(strings.NewReplacer("${MODBUS_PORT}", fmt.Sprint(p.devices.Addr().Port), "${ADS_PORT}", fmt.Sprint(plc.Port)).Replace(readFile(t, released, "plant.yaml")))
	testkit.Must(t, os.RemoveAll(string(p.store.Dir)))
	unpack(p)
	// A catalog belongs to an address, and a test cannot choose its port.
	p.spoil("ads/catalogs/Machine1.json", func(catalog string) string {
		return regexp.MustCompile(`"address":"127.0.0.1:\d+`).ReplaceAllString(catalog, `"address":"`+plc.String())
	})
	secrets := decode[banner](t, readFile(t, released, "secrets.json"))
	_, at := p.up("--allow-writes")
	write := func(point, value string, flags ...string) *process {
		return p.cli(append([]string{"write", "plc", point, value, "--as", "claude", "--execute", "--reason", "fixture", "--json"}, flags...)...)
	}

	p.awaitWrites(1) // the timed write's return
	p.expectWrites(0)
	if restored {
		testkit.Contains(t, write("speed", "1").outcome(contracts.StatusRejected).Message, "restored from a backup")
		p.cli("audit", "accept", "--reason", "an upgrade", "--as", "ann").succeeds()
	}
	awaitReadyz(t, at.MCP, http.StatusOK)
	if !strings.HasPrefix(p.cli("audit", "export").succeeds(), readFile(t, released, "audit.jsonl")) {
		t.Error("the journal does not begin with the records that it had")
	}
	p.cli("audit", "verify").succeeds()

	agent := agentSession(t, at.MCP, secrets.Token, "")
	response, err := http.PostForm(at.Console+"/login", url.Values{"name": {"ann"}, "password": {secrets.Password}, "back": {"/static/icon.svg"}})
	if testkit.Must(t, err); response.Body.Close() != nil || response.Request.URL.Path == "/login" {
		t.Errorf("ann's password gets %s", response.Status)
	}

	testkit.Contains(t, p.cli("holds").succeeds(), "held point", "held motor")
	testkit.Contains(t, write("trim", "1").outcome(contracts.StatusRejected).Message, "held point")
	trigger(t, agent, motorArgs("belt", "start"), "held")
	write("speed", "1500", "--command-id", "spent").outcome(contracts.StatusApplied)
	testkit.Contains(t, write("speed", "7", "--command-id", "spent").outcome(contracts.StatusRejected).Error, "command_id_reused")
	p.expectWrites(0)
	if restored {
		p.cli("approve", "waiting", "--as", "ann").fails("its outcome is not known")
		p.expectWrites(0)
	} else {
		testkit.Contains(t, p.cli("pending").succeeds(), "waiting", "plc/pump")
		testkit.Contains(t, p.cli("approve", "waiting", "--as", "ann").succeeds(), "applied")
		p.expectWrites(0, 1)
	}

	testkit.Contains(t, p.cli("alarms").succeeds(), "active, acknowledged by ann", "shelved by ann until 2126-")
	then := map[string]any{"since": "2026-12-29T10:05:00Z", "until": "2026-12-29T10:05:20Z"}
	testkit.Contains(t, toolText(t, agent, "get_alarm_history", then), `"change":"acknowledged"`, "shelved alarm")
	then["device"], then["register"] = "plc", "speed"
	testkit.Contains(t, toolText(t, agent, "get_history", then), `"min":100`, `"max":1500`)
	testkit.Contains(t, toolText(t, agent, "list_work_orders", nil), "Drive shaft", "2099-01-31")
	testkit.Contains(t, toolText(t, agent, "list_discovered_tags", map[string]any{"machine_id": "Machine1"}), "MAIN.StartButton")
}
