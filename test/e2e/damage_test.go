package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

// spoil rewrites a file of the state, and returns a check that it has stayed so.
func (p *plant) spoil(file string, change func(string) string) (expectKept func()) {
	path := filepath.Join(string(p.store.Dir), "services", file)
	spoiled := change(readFile(p.t, path))
	testkit.Must(p.t, os.WriteFile(path, []byte(spoiled), 0o600))
	return func() {
		p.t.Helper()
		if readFile(p.t, path) != spoiled {
			p.t.Errorf("%s was changed", file)
		}
	}
}

func cutInHalf(content string) string   { return content[:len(content)/2] }
func cutToNothing(string) string        { return "" }
func overwritten(content string) string { return strings.Repeat("x", len(content)) }

// lastPageOverwritten leaves a file that SQLite opens without complaint.
func lastPageOverwritten(content string) string {
	const page = 4096
	return content[:len(content)-page] + strings.Repeat("x", page)
}

// awaitUnready waits until the /readyz beside url is refused with each of the texts.
func awaitUnready(t *testing.T, url string, texts ...string) {
	t.Helper()
	testkit.Eventually(t, func() error {
		response, err := http.Get(url[:strings.LastIndex(url, "/")] + "/readyz")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		if response.StatusCode != http.StatusServiceUnavailable || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(string(body), text) }) {
			return fmt.Errorf("/readyz answers %d, and should name %q: %s", response.StatusCode, texts, body)
		}
		return nil
	})
}

// leaveHornOn is a crash in the middle of a timed write.
func (p *plant) leaveHornOn(victim *process) {
	p.t.Helper()
	p.write("horn", "true", "--for", "30m").outcome(contracts.StatusApplied)
	victim.kill()
}

func TestG12ADamagedFileTakesDownItsServiceAlone(t *testing.T) {
	t.Parallel()
	var posted output
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&posted, r.Body) }))
	defer chat.Close()
	p := newPlant(t)
	p.edit("      slave_id: 2\n", "      slave_id: 2\n      service: farm\n")
	p.edit(fmt.Sprintf("port: %d\n      slave_id", p.devices.Addr().Port), fmt.Sprintf("port: %d\n      slave_id", newPlant(t).devices.Addr().Port))
	// The default fault_delay lets a service say why it is down before its alarm is posted.
	p.edit("policy:", fmt.Sprintf("scheduler: {resources: [{id: 1, name: Mill}]}\nuplink: {url: 'nats://%s'}\nalarms: {webhook: {url: '%s'}}\npolicy:", listen(t).Addr(), chat.URL))
	up, _ := p.up("--allow-writes")
	up.stop()
	damage := map[string]func(string) string{
		"historian/history.db": cutInHalf, "alarms/alarms.db": overwritten, "scheduler/schedule.db": cutToNothing, "uplink/outbox.db": lastPageOverwritten,
	}
	testkit.Must(t, os.WriteFile(filepath.Join(p.store.Dir.Service("farm"), "duties.json"), []byte(`{"version": 1, "duties": []}`), 0o600))
	kept, told := []func(){p.spoil("farm/duties.json", cutInHalf)}, []string{"duties.json"}
	for file, change := range damage {
		kept, told = append(kept, p.spoil(file, change)), append(told, file+" is damaged")
	}

	up, at := p.up("--allow-writes", "--metrics-listen", "127.0.0.1:0")
	p.write("horn", "false").outcome(contracts.StatusApplied)
	p.write("speed", "100").outcome(contracts.StatusApplied)
	awaitUnready(t, at.MCP, append(told, "To recover")...)
	awaitUnready(t, at.Metrics, append(told, "To recover")...)
	agent := agentSession(t, at.MCP, p.token, "")
	for _, text := range told {
		awaitTool(t, agent, "get_active_alerts", map[string]any{"min_severity": "critical"}, text)
		up.await(&posted, text)
	}
	for tool, args := range map[string]map[string]any{
		"get_history": {"device": "mixer", "register": "speed", "since": "1h"}, "list_work_orders": nil, "create_work_order": {"title": "t", "due_date": "2099-01-01", "estimated_hours": 1},
	} {
		result, err := agent.CallTool(t.Context(), &gosdk.CallToolParams{Name: tool, Arguments: args})
		testkit.Must(t, err)
		testkit.Contains(t, result.Content[0].(*gosdk.TextContent).Text, "service_offline", "To recover")
	}
	p.cli("backup", "rest.tar.gz").fails("the backup is written", "history.db", "schedule.db")
	for _, expectKept := range kept {
		expectKept()
	}

	damage["farm/duties.json"] = nil
	for file := range damage {
		path := filepath.Join(string(p.store.Dir), "services", file)
		testkit.Must(t, os.Rename(path, path+".damaged"))
	}
	p.cli("reload").succeeds()
	awaitReadyz(t, at.MCP, http.StatusOK)
	awaitReadyz(t, strings.TrimSuffix(at.Metrics, "metrics")+"mcp", http.StatusOK)
	toolText(t, agent, "list_work_orders", nil)
	up.stop()
}

func TestG12AServiceOfItsOwnStaysToSayThatItsFileIsDamaged(t *testing.T) {
	t.Parallel()
	p := startPlant(t)
	p.serve("historian")
	p.crash("historian") // its write-ahead log is left, and must stay too
	kept := []func(){p.spoil("historian/history.db", cutToNothing), p.spoil("historian/history.db-wal", func(content string) string { return content })}
	historian := p.launch("historian", "--metrics-listen", "127.0.0.1:0")
	awaitUnready(t, historian.banner().Metrics, "historian is down", "To recover")
	testkit.Until(t, "the bus knows why", func() bool { return p.observer.Presence("historian").Problem != "" })
	p.cli("history", "mixer", "speed", "--since", "1h").fails("history.db is damaged", "plantbus reload")
	p.write("horn", "false").outcome(contracts.StatusApplied)
	historian.stop()
	for _, expectKept := range kept {
		expectKept()
	}
}

func TestG12ATimedWriteIsReturnedWhateverKeepsThePlantFromStarting(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	taken := listen(t).Addr().String()
	fail := func(words ...string) func(*plant) {
		return func(p *plant) {
			p.cli(slices.Concat(words[:len(words)-1], []string{"--allow-writes"}, onFreePorts, []string{words[len(words)-1], taken})...).fails(taken)
		}
	}
	for name, restart := range map[string]func(*plant){
		"the broker's port":       fail("up", "--bus-listen"),
		"the facade's port":       fail("up", "--listen"),
		"a driver's metrics port": fail("run", "modbus", "--metrics-listen"),
		"a mistake in the rules": func(p *plant) {
			p.edit("max: 3000", "maximum: 3000")
			p.cli(slices.Concat([]string{"up", "--allow-writes"}, onFreePorts)...).fails("maximum")
		},
		"a damaged journal": func(p *plant) {
			p.spoil("policy/journal.db", overwritten)
			p.spoil("policy/journal.db-wal", cutToNothing)
			_, at := p.up("--allow-writes")
			p.awaitWrites(2)
			awaitUnready(p.t.(*testing.T), at.MCP, "policy: ", "journal.db")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlant(t)
			up, _ := p.up("--allow-writes")
			p.leaveHornOn(up)
			restart(p)
			p.expectWrites(1, 0)
		})
	}
}
