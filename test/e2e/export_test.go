package e2e

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/sparkplug"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

const exportYAML = `assets: {areas: {yard: {members: [gauge]}}}
export:
  - {format: uns, url: "mqtt://%[1]s", prefix: acme}
  - {format: sparkplug, url: "mqtt://%[2]s", group: Acme, points: [yard, mixer/t*]}
  - {format: uns, url: "mqtt://%[3]s", prefix: deaf}
  - {format: prometheus, points: ["*/level", mixer/horn]}
policy:
`

func TestReadingsAreExportedWithTheirQualityAndNoCommandComesBack(t *testing.T) {
	t.Parallel()
	f, p := startFloor(t), newPlant(t)
	host := node(t, "host.ts", f.url())
	host.await(&host.stdout, "subscribed")
	decodes := func(text string) { t.Helper(); host.await(&host.stdout, text) }
	line, metrics := newCable(t, f.address), freeAddress(t).String()
	p.edit("policy:\n", fmt.Sprintf(exportYAML, line.Addr(), f.address, listen(t).Addr()))
	up, at := p.up("--allow-writes", "--metrics-listen", metrics)
	scrapes := func(pattern string) (page string) {
		t.Helper()
		testkit.Until(t, "/metrics has "+pattern, func() bool {
			response, err := http.Get("http://" + metrics + "/metrics")
			testkit.Must(t, err)
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			page = string(body)
			return regexp.MustCompile(pattern).MatchString(page)
		})
		return page
	}

	f.awaitLast("acme/mill/yard/gauge/level", `{"value":50,"unit":"cm","quality":"good","timestamp":"`)
	f.awaitLast("acme/mill/status", `{"online":true}`)
	decodes("spBv1.0/Acme/NBIRTH/mill 0 bdSeq=")
	decodes("level=50:Double:192")
	// Only a birth has the unit, and a slow start can make the first value stale.
	if !regexp.MustCompile(`DBIRTH/mill/gauge \d+ level=\w+:Double:\d+:cm`).MatchString(host.stdout.String()) {
		t.Errorf("the gauge was born without its unit:\n%s", &host.stdout)
	}
	scrapes(`plantbus_point_value{device="gauge",point="level",.*unit="cm"} 50`)
	// One receiver never answers, and the plant is none the worse.
	awaitReadyz(t, at.MCP, http.StatusOK)
	p.write("trim", "-1.5").outcome(contracts.StatusApplied)
	f.awaitLast("acme/mill/mixer/trim", `"value":-1.5`)
	decodes("trim=-1.5:Double:192")

	p.gauge.Set(modbussim.InputRegisters, 0, floatNaN)
	f.awaitLast("acme/mill/yard/gauge/level", `"value":null`, `"quality":"bad_reading"`)
	decodes("level=null:Double:0")
	if page := scrapes(`plantbus_point_good{device="gauge",point="level".*} 0`); strings.Contains(page, `plantbus_point_value{device="gauge"`) || strings.Contains(page, `point="speed"`) {
		t.Errorf("a fault, or a point that was not chosen, has a value:\n%s", page)
	}

	command := func(device, name string, kind sparkplug.Type, value contracts.Value) {
		payload := sparkplug.Payload{Time: time.Now(), Metrics: []sparkplug.Metric{sparkplug.NewMetric(name, kind, value, time.Now())}}
		f.say(sparkplug.Address{Group: "Acme", Node: "mill", Device: device}.Topic(sparkplug.Command), string(payload.Encode()), false)
	}
	command("mixer", "trim", sparkplug.Double, contracts.Int(9))
	command("", "Node Control/Reboot", sparkplug.Boolean, contracts.Bool(true))
	scrapes(`plantbus_export_ignored_commands_total{.*} 2`)
	births := func() int { return strings.Count(host.stdout.String(), "/NBIRTH/") }
	before := births()
	command("", sparkplug.Rebirth, sparkplug.Boolean, contracts.Bool(true))
	testkit.Until(t, "the node is born again", func() bool { return births() > before })
	p.expectWrites(0xfff1)

	// What changed while a broker was away is there once it is back.
	line.plug(false)
	f.awaitLast("acme/mill/status", `{"online":false}`)
	p.gauge.Set(modbussim.InputRegisters, 0, float50)
	p.edit("        unruled: {address: 2, function_code: 3, access: read_write}\n", "")
	p.edit("members: [gauge]", "members: [gauge, mixer]")
	p.cli("reload").succeeds()
	line.plug(true)
	f.awaitLast("acme/mill/yard/gauge/level", `"value":50`)
	f.awaitLast("acme/mill/yard/mixer/trim", `"value":-1.5`)
	f.awaitLast("acme/mill/mixer/trim", "")
	f.awaitLast("acme/mill/mixer/unruled", "")

	up.stop()
	f.awaitLast("acme/mill/yard/gauge/level", `"value":null`, contracts.CodeServiceOffline)
	decodes("spBv1.0/Acme/NDEATH/mill")
	next := 0
	for _, match := range regexp.MustCompile(`/(NBIRTH|D[A-Z]+)/mill\S* (\d+)`).FindAllStringSubmatch(host.stdout.String(), -1) {
		if match[1] == "NBIRTH" {
			next = 0
		}
		if next++; match[2] != fmt.Sprint((next-1)%256) {
			t.Fatalf("the sequence has a gap:\n%s", &host.stdout)
		}
	}
}
