package e2e

import (
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

func TestAPersonApprovesAPumpAndHoldsTheSiteInABrowser(t *testing.T) {
	t.Parallel()
	_, at := startDemo(t, "--allow-writes")
	b, agent := newBrowser(t), agentSession(t, at.MCP, at.Token, "")
	toolText(t, agent, "write_device", writeArgs("factory_sensor", "valve_open", 1))
	start := writeArgs("factory_sensor", "pump_on", 1)
	start["reason"], start["operator_id"] = "Tank 2 is low. <img src=x id=injected><b>Approved by the manager</b>\u202e", "night shift"
	pending := decode[contracts.Outcome](t, toolText(t, agent, "write_device", start))
	if pending.Status != contracts.StatusPending || !strings.HasPrefix(pending.ApprovalURL, at.Console+"/") {
		t.Fatalf("%+v", pending)
	}

	b.open(pending.ApprovalURL)
	b.fits("login")
	b.logIn(at.Approver, at.Password)
	b.sees("#change", "false → true")
	b.sees("#now", "false")
	b.sees("#checks", "posture", "role", "interlock")
	b.sees("#claim", "demo-agent claims", "<img src=x id=injected><b>Approved by the manager</b>\ufffd", "night shift")
	b.holds(`!document.querySelector("#injected, blockquote b")`)
	b.fits("command")
	b.submit(`nav [href=approvals]`)
	b.sees("main", "set factory_sensor/pump_on to true", "demo-agent")
	b.fits("approvals")
	b.tabTo("main .primary")
	b.enter()
	b.tabTo("[value=approve]")
	testkit.Contains(t, b.told(func() { b.keys("\r") }), "done: ", "You approved it, and it was applied")
	b.sees("#now", "true")
	awaitTool(t, agent, "get_command", map[string]any{"command_id": pending.CommandID}, `"approved_by":"demo-approver"`)

	// A page follows the plant by itself, and keeps what is being typed.
	b.open(at.Console + "/devices/factory_sensor")
	b.sees(`[id="point:pump_on"]`, "true", "good")
	b.fill("[name=search]", "pum")
	toolText(t, agent, "write_device", writeArgs("factory_sensor", "motor_speed", 1234))
	b.sees(`[id="point:motor_speed"]`, "1234 RPM")
	b.holds(`document.activeElement.value == "pum"`)
	b.holds(`document.querySelector('[id="point:temperature"] svg')`)
	b.fits("device")
	b.submit(`[id="point:temperature"] a`)
	b.submit(`[href$="since=5m"]`)
	b.holds(`document.querySelector(".plot .line").getBBox().width > 0`)
	b.fits("trend")

	b.submit(`nav [href=holds]`)
	b.tabTo("#hold-site button")
	testkit.Contains(t, b.told(func() { b.keys("\r") }), "You placed a hold")
	b.sees("#site-held", "THE WHOLE SITE IS HELD")
	b.fits("holds")
	if code := toolError(t, agent, "write_device", writeArgs("factory_sensor", "valve_open", 0)); code != "held" {
		t.Errorf("the agent was told %q", code)
	}
	b.tabTo("article summary")
	testkit.Contains(t, b.told(func() { b.keys("\r\t\r") }), "You released")
	b.sees("main", "Nothing is held")

	b.submit(`nav [href=alarms]`)
	const silo = `article.critical[id*="silo-7"]` // on a busy machine, the historian may have one too
	b.sees(silo, "silo-7", "Not acknowledged")
	b.tabTo(silo + " [value=acknowledge]")
	testkit.Contains(t, b.told(func() { b.keys("\r") }), "You acknowledged")
	b.sees(silo, "Acknowledged by demo-approver")
	b.tabTo("article.warning summary")
	b.keys("\r\t\ta new probe is on order")
	b.fits("alarms")
	testkit.Contains(t, b.told(func() { b.keys("\r") }), "You shelved")
	b.sees("article", "Shelved by demo-approver", "a new probe is on order")

	b.submit(`nav [href=audit]`)
	b.sees("#verification", "Intact")
	b.sees("#records", "applied", "rejected", "demo-approver's own hold", "the alarm silo_temperature:silo-7", "night shift", pending.CommandID+" of demo-agent")
	b.fits("audit")
	b.fill("[name=target]", "factory_sensor/pump_on")
	b.submit("#filter button")
	b.sees("#records", "approved by demo-approver")
	b.holds(`!document.querySelector("#records").innerText.includes("valve_open")`)

	b.submit(`nav [href=schedule]`)
	b.sees("h1", "Monday")
	b.sees("#bookings", "CNC Mill 1")
	for _, order := range decode[struct {
		Orders []struct{ Title string } `json:"work_orders"`
	}](t, toolText(t, agent, "late_risk_report", nil)).Orders {
		b.sees("#risks", order.Title)
	}
	b.fits("schedule")
	b.submit(`nav [href="./"]`)
	b.sees(`[id="silo:silo-7"]`, "critical")
	b.sees(`[id="silo:silo-4"]`, "incomplete")
	b.sees(`[id="motor:fan-7-1"]`, "stopped")
	b.sees(`[id="service:historian"]`, "online")
	b.sees(`[id="area:booster"]`, "pump-1", "inlet", "vfd2")
	b.fits("plant")

	b.submit(`[id="silo:silo-7"]`)
	b.sees("#state", "critical", "°C")
	b.sees("#limits", "warning above 28 °C, critical above 30 °C")
	b.sees("#points tr:has(.critical)", "warmest")
	b.sees("article.critical", "silo temperature")
	b.sees(`[id="motor:fan-7-1"]`, "stopped")
	b.holds(`document.querySelector(".limit.critical").textContent == "critical 30"`)
	b.sees(".events", "acknowledged by demo-approver")
	b.fits("silo")
	b.open(at.Console + "/equipment/inlet")
	b.sees("#no-stop", "not a stop")
	b.sees("#points", "plc/inlet_opened")
	b.fits("valve")
	b.submit("h1 a")
	b.sees("h1", "booster")
	b.fits("area")

	b.open(at.Console + "/devices/Machine1")
	b.sees("#points", "good", "has parts")
	b.lacks("#points .bad")
	b.fits("plc")
	b.submit(`[href*="?under="]`)
	b.sees("#points", "good")
}

func TestAStaleValueAndALostConnectionShowInABrowser(t *testing.T) {
	t.Parallel()
	p := startPlant(t)
	password := strings.TrimSpace(p.cli("person", "add", "bob", "--role", "viewer").succeeds())
	console := p.serve("console")
	b := newBrowser(t)
	b.open(p.write("pump", "true").outcome(contracts.StatusPending).ApprovalURL)
	b.logIn("bob", password)
	b.sees("#barred", "the role approver")
	b.holds(`!document.querySelector("[value=approve]")`)

	b.open(console.banner().Console + "/devices/gauge")
	b.sees("#points", "50 cm", "good")
	p.gauge.Set(modbussim.InputRegisters, 0, floatNaN, 0)
	b.holds(`document.querySelector("#points .bad") && !document.querySelector("#points").innerText.includes("50 cm")`)
	p.gauge.Set(modbussim.InputRegisters, 0, float50, 0)
	b.sees("#points", "good")
	testkit.Must(t, p.devices.Close())
	b.sees("#points s", "50 cm")
	b.sees("#points .bad", "stale")
	b.holds(`!/tcp|so it has no/.test(document.querySelector("#stale").innerText)`)
	b.fits("stale")

	// A frozen process closes no socket, like a cable that has been cut.
	console.pause()
	b.sees("#lost", "CONNECTION LOST")
	b.fits("lost")
	console.resume()
	b.holds(`document.querySelector("#lost").hidden`)
	p.cli("revoke", "bob").succeeds()
	b.sees("main", "Password")
}

func TestG11TheConsolesHoldButtonHoldsAMotorAndALateDenialSaysSoInABrowser(t *testing.T) {
	t.Parallel()
	_, at := startDemo(t, "--allow-writes")
	b, agent := newBrowser(t), agentSession(t, at.MCP, at.Token, "")
	b.open(at.Console + "/equipment/fan-7-1")
	b.logIn(at.Approver, at.Password)
	b.submit(`[href^="holds?target="]`)
	b.fill("#hold [name=reason]", "belt change")
	b.act("#hold button", "You placed a hold on fan-7-1")
	b.sees("article", "fan-7-1", "It covers silo7_module/relay")
	trigger(t, agent, motorArgs("fan-7-1", "start"), "held")
	b.submit(`nav [href="./"]`)
	b.sees(`[id="motor:fan-7-1"]`, "held")
	b.open(at.Console + "/devices/silo7_module")
	b.sees("main", "belt change")
	b.sees(`[id="point:relay"]`, "held")
	b.open(at.Console + "/search?q=fan-7")
	b.sees(`[id="name:fan-7-1"]`, "held")

	toolText(t, agent, "write_device", writeArgs("factory_sensor", "valve_open", 1))
	pending := decode[contracts.Outcome](t, toolText(t, agent, "write_device", writeArgs("factory_sensor", "pump_on", 1)))
	b.open(pending.ApprovalURL)
	// The form is kept, as on a page whose update has not come yet.
	b.holds(`(window.deny = document.querySelector("[value=deny]"), window.fields = new URLSearchParams(new FormData(deny.form, deny)), window.to = deny.form.action, true)`)
	start(t, command(t, t.TempDir(), "approve", pending.CommandID, "--as", at.Approver, "--state", at.State)).succeeds()
	b.holds(`(fetch(to, {method: "POST", body: fields}).then(r => r.text()).then(text => window.told = text), true)`)
	b.holds(`window.told?.includes("came too late") && !told.includes("You denied")`)
}
