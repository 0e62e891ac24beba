package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

const twoMachines = "scheduler: {resources: [{id: 1, name: Mill}, {id: 2, name: Lathe}]}\n"

func TestAReloadStartsAndStopsServicesUnderUp(t *testing.T) {
	skipOnMosquitto(t) // which would need the new logins
	t.Parallel()
	var posted output
	chat := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&posted, r.Body) }))
	defer chat.Close()
	p := newPlant(t)
	up, at := p.up("--allow-writes", "--metrics-listen", "127.0.0.1:0")
	agent := agentSession(t, at.MCP, p.token, "")
	p.write("horn", "true", "--for", "30m").outcome(contracts.StatusApplied)

	farm := newPlant(t)
	p.edit("    gauge:\n", fmt.Sprintf("    tank: {host: 127.0.0.1, port: %d, service: farm, poll: 200ms, registers: {level: {address: 0, function_code: 3, unit: m}}}\n    gauge:\n", farm.devices.Addr().Port))
	p.edit("policy:\n", twoMachines+fmt.Sprintf("alarms: {webhook: {url: '%s'}, rules: [{name: empty, when: 'point(\"tank/level\") == 0'}]}\npolicy:\n", chat.URL))
	p.edit("  rules:\n    - {name: speed", "  rules:\n    - {name: plan, match: scheduler/*, roles: [operator]}\n    - {name: speed")
	testkit.Contains(t, p.cli("reload", "--dry-run").succeeds(), "tank", "dry run")
	if _, err := p.store.Credentials("farm"); err == nil {
		t.Error("a dry run has made an identity")
	}
	p.cli("reload").succeeds()
	p.cli("read", "tank", "level").succeeds()
	testkit.Contains(t, p.cli("status", "scheduler").succeeds(), "scheduler")
	up.await(&posted, "rule:empty raised")
	awaitTool(t, agent, "get_history", map[string]any{"device": "tank", "register": "level", "since": "1m"}, `"unit":"m"`)

	act := func(tool string, args map[string]any) {
		args["dry_run"], args["operator_id"], args["reason"] = false, "test", "a test"
		testkit.Contains(t, toolText(t, agent, tool, args), `"applied"`)
	}
	act("create_work_order", map[string]any{"title": "Shaft", "due_date": "2099-01-31", "estimated_hours": 1})
	act("schedule_work_order", map[string]any{"work_order_id": 1, "resource_id": 2, "start": "2098-01-06T09:00", "hours": 1})
	p.edit("id: 2, name: Lathe", "id: 3, name: Saw")
	p.cli("reload").fails("nothing has changed", "Lathe (id 2) is gone, and is still booked")
	p.edit("id: 1, name: Mill", "id: 2, name: Big lathe")
	p.edit("site: mill\n", "site: mill\ntimezone: Asia/Tokyo\n")
	p.cli("reload").succeeds()
	testkit.Contains(t, toolText(t, agent, "get_work_order", map[string]any{"work_order_id": 1}), "Big lathe", "2098-01-06T18:00")
	testkit.Contains(t, toolText(t, agent, "list_resources", nil), "Saw")

	p.edit("policy:\n", "fleet: {}\npolicy:\n")
	p.cli("reload").fails("nothing has changed", "embedded hub")
	p.edit("fleet: {}\n", "")
	for _, service := range []string{"modbus", "farm", "modbus"} {
		p.edit(map[string]string{"modbus": "service: farm", "farm": "service: modbus"}[service], "service: "+service)
		p.cli("reload").succeeds()
		p.cli("read", "tank", "level").succeeds()
		p.awaitPresence("farm", service == "farm")
	}
	awaitReadyz(t, strings.TrimSuffix(at.Metrics, "metrics")+"mcp", http.StatusOK)
	p.expectWrites(1) // the horn is still on
	up.stop()
	p.expectWrites(1, 0)
}

func TestAReloadGivesAnIdleProcessWorkAndTakesItAway(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	p := startPlant(t)
	scheduler := p.serve("scheduler", "--idle-if-unused")
	for round := range 2 {
		p.edit("policy:\n", twoMachines+"policy:\n")
		p.cli("reload").succeeds()
		p.cli("read", "scheduler", "open_orders").succeeds()
		p.edit(twoMachines, "")
		p.cli("reload").succeeds()
		testkit.Until(t, "it idles again", func() bool { return strings.Count(scheduler.stderr.String(), "so it idles") == round+2 })
		p.awaitPresence("scheduler", true)
	}
	scheduler.stop()
	p.awaitPresence("scheduler", false)
	p.edit("policy:\n", twoMachines+"policy:\n")
	testkit.Contains(t, p.cli("reload").succeeds(), "no process runs scheduler")
}

func TestAPolicyThatIsDownTriesAgainAtAReload(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	up, _ := p.up()
	up.stop()
	whole := readFile(t, p.store.Dir.Service("policy"), "journal.db")
	p.spoil("policy/journal.db", overwritten)
	p.up("--allow-writes")
	p.spoil("policy/journal.db", func(string) string { return whole })
	p.cli("reload").succeeds()
	p.write("speed", "100").outcome(contracts.StatusApplied)
}

func TestAChangedUnitStartsANewStretchAtTheSiteAndAtTheCentre(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	c := newCentre(t)
	p := c.newSite("north")
	c.start("--tls", "--plaintext", "bus")
	password, err := p.store.Add("bob", contracts.KindPerson, nil)
	testkit.Must(t, err)
	p.mixer.Set(modbussim.HoldingRegisters, 0, 45)
	p.edit("unit: RPM", "unit: °C")
	up, _ := p.up()
	c.dialOut(p, c.at.Hub)
	p.cli("reload").succeeds()
	query := map[string]any{"device": "mixer", "register": "speed", "since": "5m", "step": "1m"}
	c.await(`"max":45`, "get_history", "north", query)

	p.edit("unit: °C", "unit: °F, scale: 1.8, offset: 32")
	p.edit("every: 200ms", "every: 300ms")
	p.cli("reload").succeeds()
	p.awaitOutput("113, 113, 113", "history", "mixer", "speed")
	c.await(`"max":113`, "get_history", "north", query)
	up.stop()
	p.edit("scale: 1.8, offset: 32", "scale: 2")
	_, at := p.up()

	p.awaitOutput("90, 90, 90", "history", "mixer", "speed")
	testkit.Contains(t, p.cli("history", "mixer", "speed").succeeds(), "45, 45, 45 (°C)", "113, 113, 113 (°F, scale 1.8, offset 32)", "90, 90, 90 (°F, scale 2)")
	testkit.Contains(t, p.cli("history", "mixer", "speed", "--csv").succeeds(), ",45,45,45,°C,", ",113,113,113,°F,")
	testkit.Contains(t, c.await(`"max":90`, "get_history", "north", query), `"unit":"°C","min":45,"mean":45,"max":45`, `"offset":32,"min":113,"mean":113,"max":113`, `"note"`)

	testkit.Contains(t, consolePage(t, at, "bob", password, "/trends?point=mixer/speed"), "The unit or scale changed", "45, 45, 45 (°C)")
}

func TestABackupGivesTheConfigurationBackAndOverwritesNone(t *testing.T) {
	t.Parallel()
	const meters = "devices: {meter: {host: 127.0.0.1, port: 1, registers: {kwh: {address: 0, function_code: 4}}}}\n"
	p := newPlant(t)
	testkit.Must(t, os.Mkdir(filepath.Join(p.dir, "more"), 0o755))
	testkit.Must(t, os.WriteFile(filepath.Join(p.dir, "more", "meters.yaml"), []byte(meters), 0o644))
	p.edit("modbus:\n", "modbus:\n  include: [more/meters.yaml]\n")
	backup := filepath.Join(t.TempDir(), "plant.tar.gz")
	p.cli("backup", backup).succeeds()

	elsewhere := t.TempDir()
	testkit.Contains(t, start(t, command(t, elsewhere, "restore", backup)).succeeds(), "Restored the configuration")
	original := readFile(t, p.configFile())
	if readFile(t, elsewhere, "plant.yaml") != original || readFile(t, elsewhere, "more", "meters.yaml") != meters {
		t.Error("the configuration has not come back as it was")
	}

	p.edit("max: 3000", "max: 10")
	testkit.Contains(t, p.cli("restore", backup, "--state", "again").succeeds(), "NOT restored", "plant.yaml differs")
	testkit.Contains(t, readFile(t, p.configFile()), "max: 10}")
	if aside, _ := filepath.Glob(filepath.Join(p.dir, "again", "restored-config-*", "plant.yaml")); len(aside) != 1 || readFile(t, aside[0]) != original {
		t.Errorf("the backup's configuration is not in %v", aside)
	}
}

func TestASiloDoesNotMissAProbeThatAReloadHasRemoved(t *testing.T) {
	t.Parallel()
	const second = "        top: {address: 3, function_code: 3}\n"
	p := newPlant(t)
	p.mixer.Set(modbussim.HoldingRegisters, 3, 20)
	p.edit("        unruled:", second+"        unruled:")
	p.edit("policy:\n", "assets: {silos: {bin: {probes: ['mixer/t*']}}}\npolicy:\n")
	_, at := p.up()
	agent := agentSession(t, at.MCP, p.token, "")
	awaitTool(t, agent, "list_silos", nil, `"sensors_total":2,"sensors_valid":2`)
	p.edit(second, "")
	p.cli("reload").succeeds()
	awaitTool(t, agent, "list_silos", nil, `"sensors_total":1,"sensors_valid":1`)
}

func TestAReloadStopsADriverOnlyIfItCanReturnItsTimedWrites(t *testing.T) {
	t.Parallel()
	for _, answers := range []bool{true, false} {
		p := newPlant(t)
		p.up("--allow-writes")
		p.write("horn", "true", "--for", "30m").outcome(contracts.StatusApplied)
		if !answers {
			testkit.Must(t, p.devices.Close())
			testkit.Until(t, "the mixer is offline", func() bool { return p.cli("read", "mixer", "speed").wait() != 0 })
		}
		p.configure("site: mill\n")
		if reload := p.cli("reload"); answers {
			reload.succeeds()
			p.expectWrites(1, 0)
		} else {
			reload.fails("nothing has changed", "mixer/horn cannot be returned")
		}
	}
}

// consolePage logs in, and returns the page that follows.
func consolePage(t *testing.T, at banner, name, password, path string) string {
	t.Helper()
	jar, err := cookiejar.New(nil)
	testkit.Must(t, err)
	response, err := (&http.Client{Jar: jar}).PostForm(at.Console+"/login", url.Values{"name": {name}, "password": {password}, "back": {path}})
	testkit.Must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return string(page)
}
