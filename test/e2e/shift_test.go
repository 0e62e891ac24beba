package e2e

import (
	"database/sql"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

const (
	// The cells of the shift's plant that the mill does not have.
	beltOn, beltRuns = 3, 4
	grainProbe       = 2

	shiftSections = `assets:
  silos: {bin: {probes: [gauge/grain], warn_above_c: 28, critical_above_c: 30}}
  motors: {belt: {command: mixer/belt_on, running: mixer/belt_runs, settle: 30s}}
  areas: {hall: {members: [belt, mixer]}}
alarms:
  max_shelve: 2h
  rules:
    - {name: idle, when: 'point("mixer/speed") < 1', message: The mixer idles.}
    - {name: fast, when: 'point("mixer/speed") > 1000', severity: critical, message: The mixer is fast.}
    - {name: trimmed, when: 'point("mixer/trim") > 1', severity: critical, message: The trim is off.}
    - {name: unruled, when: 'point("mixer/unruled") < 1', message: Nothing is set.}
policy:
`
	shiftRules = `  rules:
    - {name: belt, match: belt/*, roles: [operator]}
    - {name: ask-belt, match: belt/start, approval: person}
    - {name: ask-speed, match: mixer/speed, approval: person}
`
)

// slowly is how the shift's devices answer.
var slowly = modbussim.Faults{Delay: 40 * time.Millisecond}

// shift is a plant with slow devices, and two people who may do everything.
type shift struct {
	*plant
	console   string
	passwords map[string]string
}

func newShift(t *testing.T) *shift {
	s := &shift{plant: newPlant(t), passwords: map[string]string{}}
	s.edit("policy:\n", shiftSections)
	s.edit("burst: 100000}\n  rules:\n", "burst: 100000}\n"+shiftRules)
	s.edit("        heater:", "        belt_on: {address: 3, function_code: 1, access: read_write}\n        belt_runs: {address: 4, function_code: 1}\n        heater:")
	s.edit("        level:", "        grain: {address: 2, function_code: 4, unit: °C}\n        level:")
	s.mixer.Set(modbussim.Coils, beltOn, 0, 0)
	s.gauge.Set(modbussim.InputRegisters, grainProbe, 20)
	s.mixer.SetFaults(slowly)
	s.gauge.SetFaults(slowly)
	for _, name := range []string{"amy", "bob"} {
		var err error
		s.passwords[name], err = s.store.Add(name, contracts.KindPerson, []string{"approver", "operator"})
		testkit.Must(t, err)
	}
	return s
}

func (s *shift) start() *shift {
	_, at := s.up("--allow-writes")
	s.console = at.Console
	return s
}

// person logs in at a page, in a browser of their own.
func (s *shift) person(name, page string) browser {
	b := newBrowser(s.t.(*testing.T))
	b.open(s.console + page)
	b.logIn(name, s.passwords[name])
	return b
}

func TestG13AClickLandsOnTheAlarmThatWasShownInABrowser(t *testing.T) {
	t.Parallel()
	s := newShift(t).start()
	amy, bob := s.person("amy", "/alarms"), s.person("bob", "/alarms")
	acknowledged := func(want int) {
		t.Helper()
		if got := strings.Count(s.cli("audit", "export").succeeds(), `"outcome":"acknowledged"`); got != want {
			t.Fatalf("%d alarms were acknowledged, not %d", got, want)
		}
	}
	const first = "article:first-of-type [value=acknowledge]"

	// A critical alarm slides in under the pointer, which has not moved.
	amy.sees("main", "The mixer idles", "Nothing is set")
	at := amy.aim(first)
	s.mixer.Set(modbussim.HoldingRegisters, 1, 50)
	amy.holds(fmt.Sprintf(`document.elementFromPoint(%v, %v).closest('[id="acknowledge:rule:trimmed"]')`, at.X, at.Y))
	bob.aim(first) // which takes long enough for the page to count as at rest
	testkit.Contains(t, amy.told(func() { amy.tap(at, 1) }), pageMoved)
	acknowledged(0)

	// The second click of a pair comes after the page has taken up the first.
	amy.act(first, "You acknowledged the critical alarm on mixer/trim")
	bob.sees(`[id="alarm:rule:trimmed"]`, "Acknowledged by amy")
	amy.tap(amy.aim(`[value=acknowledge]`), 2)
	s.mixer.Set(modbussim.HoldingRegisters, 1, 0)
	amy.lacks(`[id="alarm:rule:trimmed"]`)
	acknowledged(1)

	// A warning turns critical while its form is open.
	const bin = `[id="alarm:silo_temperature:bin"] `
	s.gauge.Set(modbussim.InputRegisters, grainProbe, 29)
	amy.tap(amy.aim(bin+"summary"), 1)
	amy.holds(`[...document.querySelector('` + bin + `select').options].map(o => o.value).join() == "15m,1h,2h"`)
	reason := strings.Repeat("点検中です", 80)
	amy.holds(fmt.Sprintf("document.querySelector(%q).value = %q", bin+"[name=reason]", reason))
	s.gauge.Set(modbussim.InputRegisters, grainProbe, 35)
	amy.sees(bin+".tag.critical", "critical")
	amy.act(bin+"[value=shelve]", "warning: ", "has changed since you saw it, and is now critical")
	bob.sees(bin+".tag.critical", "critical")
	amy.holds(`document.querySelector('` + bin + `[name=seen]').value.endsWith("critical")`)
	amy.act(bin+"[value=shelve]", "You shelved the critical alarm on bin")
	bob.sees(bin, "Shelved by amy", reason)

	// What is shelved or over comes last, and has no colour.
	s.mixer.Set(modbussim.HoldingRegisters, 0, 2000)
	bob.sees("article.critical", "The mixer is fast")
	s.mixer.Set(modbussim.HoldingRegisters, 0, 0)
	bob.sees("#cleared ~ article.over", "cleared, was critical", "It said:")
	bob.sees("#shelved + article.over", "shelved, critical")
	bob.lacks("article.critical, #shelved ~ article.warning")

	_, err := s.connect("claude").OrderWatch(t.Context(), contracts.Order{Kind: contracts.OrderWatch, Condition: `point("gauge/level") > 90`, Reason: "The tank is full.", For: contracts.Millis(time.Hour)})
	testkit.Must(t, err)
	amy.sees("#watches", "The tank is full.", "Set by claude")
	amy.fits("alarm-groups")
	bob.act("#watches button", "You ended the watch of claude")
	amy.lacks("#watches")
}

func TestG13HoldsAndStopsAreToldTrulyToTwoPeopleInABrowser(t *testing.T) {
	t.Parallel()
	s := newShift(t)
	s.mixer.Set(modbussim.Coils, beltOn, 1, 1)
	s.mixer.Connect(modbussim.Cell{Table: modbussim.Coils, Address: beltOn}, modbussim.Cell{Table: modbussim.Coils, Address: beltRuns}, 500*time.Millisecond)
	amy, bob := s.start().person("amy", "/holds"), s.person("bob", "/holds")

	// A finger's two taps are two single clicks.
	at := amy.aim("#hold-site button")
	amy.tap(at, 1)
	amy.tap(at, 1)
	bob.sees("article", "Held by amy")
	amy.sees("#site-held", "HELD")
	amy.act("#hold-site button", "no second one was placed")
	if got := s.audit("*"); len(slices.DeleteFunc(got, func(outcome string) bool { return outcome != "held" })) != 1 {
		t.Fatalf("the journal has %v", s.audit("*"))
	}

	// A refusal keeps what was typed, and a release does not hide another hold.
	amy.fill("#hold [name=target]", "bel")
	amy.fill("#hold [name=reason]", "a new belt")
	amy.act("#hold button", "warning: ", "belt")
	amy.holds(`(f => f.target.value == "bel" && f.reason.value == "a new belt" && (f.target.value = "belt"))(document.querySelector("#hold").elements)`)
	amy.act("#hold button", "done: ", "You placed a hold on belt")
	const ofBelt = `article:has([href="equipment/belt"]) `
	bob.tap(bob.aim(ofBelt+"summary"), 1)
	bob.fill(ofBelt+"[name=reason]", "it is fitted")
	bob.act(ofBelt+"[value=release]", "info: ", "You released the hold of amy on belt", "STILL HELD")
	amy.lacks(ofBelt)
	amy.holds(`notice.textContent == ""`)

	// By keyboard alone: find the motor, and stop it under the hold.
	bob.tabTo("#find input")
	bob.keys("belt")
	bob.enter()
	bob.sees(`[id="point:mixer/belt_on"]`, "true", "held")
	bob.fits("search")
	bob.tabTo(".skip")
	bob.keys("\r")
	bob.holds(`document.activeElement.id == "main"`)
	bob.tabTo(`[id="name:belt"]`)
	bob.enter()
	bob.sees("#state", "running")
	bob.sees("main .box.info", "The whole site", "amy")
	bob.tabTo("#stop button")
	testkit.Contains(t, bob.told(func() { bob.keys("\r") }), "done: ", "You stopped belt.")
	s.expectWrites(0)
	bob.sees("#state", "stopped")
	bob.sees(".events", "bob: stop belt: applied")
	bob.holds(`[...document.querySelectorAll(".phase title")].map(e => e.textContent).join().match(/running.*stopped/)`)
	bob.holds(`document.activeElement.matches("#stop button")`)
	bob.fits("motor")
	bob.tabTo(`[href^="timeline?about="]`)
	bob.enter()
	bob.tabTo("#note [name=text]")
	testkit.Contains(t, bob.told(func() { bob.keys("It squeals <b>loudly</b>.\r") }), "Your note")
	amy.submit("nav [href=timeline]")
	amy.sees(".events", "bob: It squeals <b>loudly</b>.", "released by bob", "stop belt")
	amy.fits("timeline")

	// A stop that the device refuses has no tick.
	s.mixer.Set(modbussim.Coils, beltOn, 1, 1)
	s.mixer.SetFaults(modbussim.Faults{Only: modbussim.Request.IsWrite, Exception: 2})
	amy.open(s.console + "/equipment/belt")
	amy.act("#stop button", "critical: ", "belt was not stopped")

	// A role that no rule names has no button.
	s.passwords["eve"] = strings.TrimSpace(s.cli("person", "add", "eve", "--role", "visitor").succeeds())
	amy.tap(amy.aim("#logout button"), 1)
	amy.sees("main", "Password")
	amy.logIn("eve", s.passwords["eve"])
	amy.sees("#no-stop", "No role of yours")
	amy.lacks("#stop")
}

func TestG13AnApprovalSaysWhatHappenedInABrowser(t *testing.T) {
	t.Parallel()
	s := newShift(t)
	s.mixer.Set(modbussim.HoldingRegisters, 0, 100)
	s.edit("timeout: 1s", "timeout: 10s")
	amy, bob := s.start().person("amy", "/"), s.person("bob", "/holds")
	s.awaitOutput("100", "read", "mixer", "speed")

	amy.open(s.write("speed", "110").outcome(contracts.StatusPending).ApprovalURL)
	amy.sees("#change", "100 → 110")
	s.mixer.Set(modbussim.HoldingRegisters, 0, 20)
	amy.sees("#change", "20 → 110")
	amy.sees("#moved", "It was 100")
	amy.fits("moved")

	// Bob's hold, and then his stop, land while the policy waits for the device to answer its checks.
	overtake := func(point, button, outcome string) {
		t.Helper()
		answer := make(chan struct{})
		letAnswer := sync.OnceFunc(func() { close(answer) })
		defer letAnswer()
		journaled := func(outcome string) {
			testkit.Until(t, point+" is "+outcome, func() bool { return slices.Contains(s.audit(point), outcome) })
		}
		approve, other := amy.aim("[value=approve]"), bob.aim(button)
		testkit.Contains(t, amy.told(func() {
			s.mixer.SetFaults(modbussim.Faults{Only: func(modbussim.Request) bool { <-answer; return false }})
			amy.tap(approve, 1)
			journaled("approved")
			bob.tap(other, 1)
			journaled(outcome)
			letAnswer()
		}), "warning: ", "It was not carried out")
		s.mixer.SetFaults(slowly)
	}
	bob.fill("#hold [name=target]", "mixer/speed")
	bob.fill("#hold [name=reason]", "cleaning")
	overtake("mixer/speed", "#hold button", "held")
	s.expectWrites()
	bob.open(s.console + "/equipment/belt")
	bob.sees("#state", "stopped")
	amy.open(s.write("belt_on", "true").outcome(contracts.StatusPending).ApprovalURL)
	overtake("mixer/belt_on", "#stop button", "permitted")
	testkit.Until(t, "the stop has its result", func() bool { return slices.Contains(s.audit("mixer/belt_on"), "applied") })
	s.expectWrites(0)

	// The motor starts only when the test lets it, and Approve is tapped twice.
	s.awaitOutput("stopped", "read", "belt", "state")
	link := s.write("belt_on", "true").outcome(contracts.StatusPending).ApprovalURL
	amy.open(link)
	bob.open(link)
	amy.sees("#change", "start belt")
	amy.sees("#write", "mixer/belt_on")
	approve := amy.aim("[value=approve]")
	testkit.Contains(t, amy.told(func() {
		amy.tap(approve, 1)
		amy.tap(approve, 1)
		amy.sees("#status", "under way")
		bob.sees("#approver", "amy")
		// That is longer than a page waits for any service.
		bob.holds(`(window.began ??= performance.now(), performance.now() - began > 4000)`)
		bob.sees("#result", "It is being carried out")
		s.mixer.Set(modbussim.Coils, beltRuns, 1)
	}), "done: ", "You approved it, and it was applied.")
	bob.sees("#status", "applied")
	s.expectWrites(0, 1)

	// A record is edited long after the historian has read it.
	bob.submit("nav [href=audit]")
	bob.sees("#verification", "Intact")
	bob.sees("#records", "start belt")
	db, err := sql.Open("sqlite", filepath.Join(s.store.Dir.Service(contracts.Policy), "journal.db")+"?_pragma=busy_timeout(10000)")
	testkit.Must(t, err)
	defer db.Close()
	_, err = db.Exec(`UPDATE records SET line = CAST(replace(CAST(line AS TEXT), '"cleaning"', '"painting"') AS BLOB)`)
	testkit.Must(t, err)
	bob.sees("#verification.critical", "TAMPERED WITH", "1 of the records")
	bob.sees("#records tr:has(.critical)", "not genuine", "painting")
	bob.fits("tampered")
}

func TestG8ASilentDeviceAnAbsentDriverAndARestartInABrowser(t *testing.T) {
	t.Parallel()
	s := newShift(t)
	const last = "total_with_a_very_long_name_that_would_scroll_a_phone_sideways"
	var registers string
	for i := range 60 {
		registers += fmt.Sprintf("        r%02d: {address: %d, function_code: 4}\n", i, 10+i)
		s.gauge.Set(modbussim.InputRegisters, 10+i, uint16(i))
	}
	s.edit("unit: cm}\n", "unit: cm}\n"+registers+"        "+last+": {address: 70, function_code: 4, data_type: uint32, unit: kWh}\n")
	s.edit("slave_id: 2\n      poll: 200ms\n      timeout: 1s", "slave_id: 2\n      poll: 200ms\n      timeout: 5s")
	s.gauge.Set(modbussim.InputRegisters, 70, 12345678>>16, 12345678&0xffff)
	for _, service := range []string{"broker", "policy", "historian", "modbus", "assets", "alarms"} {
		s.serve(service)
	}
	s.console = s.serve("console", "--console-listen", freeAddress(t).String()).banner().Console
	const page, row = "/devices/gauge?offset=50", `[id="point:` + last + `"] `
	amy, screen := s.person("amy", page), newBrowser(t)
	screen.open(s.console + "/alarms")
	screen.click("[name=screen]")
	screen.logIn("bob", s.passwords["bob"])
	screen.sees("main", "The mixer idles")
	screen.lacks("main button, nav [href=schedule]")
	amy.sees(row, "12345678 kWh", "good")
	amy.holds(`document.querySelector('` + row + `svg')`)

	// The socket stays open. The table must never go, and the driver is not to blame.
	amy.holds(`(window.seen = [], new MutationObserver(() => seen.push(document.querySelector("#points") ? document.querySelector("#stale")?.innerText ?? "" : "no table")).observe(live, {subtree: true, childList: true, characterData: true}), true)`)
	s.gauge.SetFaults(modbussim.Faults{Silent: true})
	amy.sees(row+"s", "12345678 kWh")
	amy.sees("#stale", "No current values")
	amy.holds(`seen.filter(text => text).length >= 2`)
	amy.holds(`!seen.some(text => /no table|modbus/.test(text))`)
	amy.fits("silent")

	s.crash("modbus")
	amy.sees("#stale", "modbus is offline")
	amy.sees(row+"s", "12345678 kWh")
	amy.submit(row + "a")
	amy.fill("#choose input:not([type=hidden])", "mixer/speed")
	amy.submit("#choose button")
	amy.holds(`[...document.querySelectorAll(".plot .y")].some(e => /^12\d{6}$/.test(e.textContent)) && document.querySelectorAll(".plot").length == 2`)
	amy.holds(`document.querySelector(".limit.warning").textContent == "idle 1"`)
	amy.sees("figure", "Off the chart: fast 1000")
	amy.fits("trends")

	// The pages stay open through a restart, and their forms go on working.
	amy.submit("nav [href=holds]")
	amy.fill("#hold-site [name=reason]", "after the restart")
	s.crash("console")
	s.services["console"] = s.cli("run", "console", "--json", "--console-listen", strings.TrimPrefix(s.console, "http://"))
	s.awaitPresence("console", true)
	amy.act("#hold-site button", "You placed a hold")
	screen.sees("#site-held", "HELD")
	screen.sees("main", "modbus")
	amy.sees("article", "after the restart")
	s.cli("revoke", "bob").succeeds()
	screen.sees("main", "Password")
}

func TestG15TheConsoleTellsNothingOfAnAreaThatMayNotBeSeenInABrowser(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	p, at, _ := startTwoAreas(t)
	p.addAgent("novice", "--role", "operator", "--shadow")
	for _, point := range [][2]string{{"mixer", "trim"}, {"zq-oven", "speed"}} {
		p.cli("write", point[0], point[1], "7", "--as", "novice", "--execute", "--reason", "a trial").succeeds()
	}
	b := newBrowser(t)
	b.open(at.Console + "/equipment/siren")
	b.logIn("cal", strings.TrimSpace(p.cli("person", "add", "cal", "--role", "contractor").succeeds()))
	b.act("#stop button", "You stopped siren")
	for page, text := range map[string]string{
		"": "siren", "areas/yard": "gauge", "equipment/siren": "stop siren", "devices/mixer": "good", "search?q=speed": "mixer/speed", "trends?point=speed": "Min, mean, max",
		"timeline": "stop siren", "alarms": "withheld", "holds": "Nothing is held", "audit": "Intact", "approvals": "No command", "shadow": "mixer/trim",
		"approvals/claude/c": "Not found", "schedule": "Not found", "devices/z-oven": "Not found", "equipment/z-fan": "Not found", "areas/z-hall": "Not found",
	} {
		b.open(at.Console + "/" + page)
		b.sees("main", text)
		b.holds(fmt.Sprintf("!new RegExp(%q).test(document.documentElement.outerHTML)", mark))
	}
	b.open(at.Console + "/shadow")
	b.fits("shadow")
}

func TestBookingsOnARemovedResourceShowInABrowser(t *testing.T) {
	t.Parallel()
	s := newShift(t)
	s.edit("policy:\n", "scheduler: {resources: [{id: 1, name: Mill}, {id: 2, name: Lathe}]}\npolicy:\n")
	s.edit("burst: 100000}\n  rules:\n", "burst: 100000}\n  rules:\n    - {match: scheduler/*, roles: [operator]}\n")
	up, at := s.up("--allow-writes")
	agent := agentSession(t, at.MCP, s.token, "")
	const title = "Gearbox housings for the second line"
	awaitTool(t, agent, "create_work_order", map[string]any{"title": title, "due_date": "2090-03-10", "estimated_hours": 1}, "applied")
	toolText(t, agent, "schedule_work_order", map[string]any{"work_order_id": 1, "resource_id": 2, "start": "2090-03-07T09:00", "hours": 1})
	up.stop()
	s.edit(", {id: 2, name: Lathe}", "")
	amy := s.start().person("amy", "/schedule?from=2090-03-09")
	amy.sees("h1", "Monday, 6 March 2090")
	amy.sees(`[id="resource:2"]`, "no longer configured", title, "09:00–10:00", "at risk")
	amy.fits("removed-resource")
}

func TestEveryPageFitsAPlantOf200DevicesInABrowser(t *testing.T) {
	t.Parallel()
	s := newShift(t)
	var devices, motors, areas string
	for i := range 200 {
		devices += fmt.Sprintf("    drive-%03d: {host: 127.0.0.1, port: %d, slave_id: %d, poll: 5s, registers: {run: {address: 0, function_code: 1, access: read_write}, load_%03[1]d: {address: 0, function_code: 4, unit: A}}}\n", i, s.devices.Addr().Port, 10+i)
		if i%10 == 7 {
			motors += fmt.Sprintf("motor-%03d: {command: drive-%03[1]d/run}, ", i)
		}
		unit := s.devices.Unit(byte(10 + i))
		unit.Set(modbussim.Coils, 0, uint16(i%2))
		unit.Set(modbussim.InputRegisters, 0, uint16(i))
	}
	for i := range 20 {
		areas += fmt.Sprintf(`line-%02d: {members: ["motor-%02[1]d*", "drive-%02[1]d*"]}, `, i)
	}
	s.mixer.SetFaults(modbussim.Faults{})
	s.gauge.SetFaults(modbussim.Faults{})
	s.edit("  devices:\n", "  devices:\n"+devices)
	s.edit("motors: {", "motors: {"+motors)
	s.edit("areas: {", "areas: {"+areas)
	amy := s.start().person("amy", "/")
	amy.holds(`document.querySelectorAll(".tile.running").length == 20 && !document.querySelector(".tile.bad")`)
	amy.sees(`[id="area:line-13"]`, "motor-137", "as commanded", "drive-139")
	amy.fits("large-plant")
	amy.tabTo("#find input")
	amy.keys("load 137")
	amy.enter()
	amy.sees("#found tr:first-child", "drive-137/load_137", "137 A")
	for _, page := range []string{"search?q=load", "areas/line-13", "equipment/motor-137", "devices/drive-137", "trends?point=load_13*", "timeline", "alarms", "holds", "approvals", "audit", "nowhere"} {
		amy.open(s.console + "/" + page)
		amy.lacks("main .box.bad")
		amy.fits("large-" + page[:strings.IndexAny(page+"/", "/?")])
	}
	s.devices.Unit(10 + 197).SetFaults(modbussim.Faults{Silent: true})
	amy.open(s.console)
	amy.sees("#troubles", "motor-197", "drive-197")
	amy.sees(`[id="motor:motor-187"]`, "running")
	amy.fits("large-troubles")
}
