package mcp

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/bus"
)

func TestAnnouncedOperationsAreTools(t *testing.T) {
	s := hall(t)
	a := s.agent()
	a.call("weigh", `{"plant_id":"works","scale":"hall","grams":3}`).ok(`{"on":"hall","got":["grams","scale"]}`)
	a.call("weigh", `{"scale":null}`).ok(`{"on":"hall","got":null}`)

	id := a.call("tare", `{"grams":1,"scale":"hall"}`).ok(`{"status":"dry_run","would_execute":true,"action":"tare","summary":"work on hall"}`).field("command_id")
	s.wantWrites()
	for _, args := range []string{`"grams":1,"scale":"hall"`, `"scale": "hall", "grams": 1`} {
		a.call("tare", `{`+args+`,"command_id":"`+id+`",`+forReal+`}`).ok(`{"status":"applied","device":"hall","offset":12}`).lacks("forged").lacks(`"data"`)
	}
	a.call("book", `{"grams":2,"dry_run":true}`).ok(`{"status":"dry_run"}`)
	a.call("book", `{"grams":3}`).ok(`{"status":"applied","device":"rig","ticket_id":3}`)
	s.wantWrites("hall:1", "rig:3")

	listed := a.toolNames()
	s.stopRig()
	a.eventually("weigh", `{"scale":"hall"}`, `{"error":"service_offline"}`)
	a.call("weigh", `{}`).fails("service_offline")
	s.RestartBroker()
	a.eventually("list_plants", `{}`, `{"plants":[{"writes_enabled":true}]}`)
	if got := a.toolNames(); got != listed {
		t.Errorf("with the service offline the tools are %s", got)
	}
}

func TestAChangeOfToolsIsNotified(t *testing.T) {
	everyWay(t, func(t *testing.T, w way) {
		s := newSite(t, hallYAML)
		s.limits.settle = 0
		a := s.connect(w, s.token)
		if got := a.toolNames(); got != coreNames {
			t.Fatalf("the tools are %s", got)
		}
		// A client opens its stream in the background, so a first change may come too early.
		announcer, n := s.Client("rig").Conn, 0
		testkit.Until(t, "the client hears of a change", func() bool {
			n++
			announce(t, announcer, manifestOf("rig", query(fmt.Sprint("tool", n))))
			time.Sleep(20 * time.Millisecond) // the MCP library notifies only after a pause
			return a.times("tools") > 0
		})
	})
}

func TestTheFirstListWaitsForStartingServices(t *testing.T) {
	s := newSite(t, hallYAML)
	a := s.agent()
	first := make(chan string)
	go func() { first <- a.toolNames() }()
	s.startPolicy(true)
	s.drive("rig", newRig("hall").withTools())
	if got := <-first; !strings.Contains(got, "weigh") {
		t.Errorf("the first list is %s", got)
	}
}

func query(name string) contracts.Operation {
	return contracts.Operation{Name: name, Description: "Asks.", Toolset: "extra", InputSchema: json.RawMessage(`{"type":"object"}`)}
}

func manifestOf(service string, operations ...contracts.Operation) contracts.Manifest {
	return contracts.Manifest{Site: "works", Service: service, Time: time.Now(), Operations: operations}
}

func signed(t *testing.T, signer *bus.Conn, m contracts.Manifest) []byte {
	envelope, err := signer.Sign(m)
	testkit.Must(t, err)
	return envelope.Bytes()
}

func announce(t *testing.T, from *bus.Conn, m contracts.Manifest) {
	testkit.Must(t, from.Retain(signed(t, from, m), contracts.ChannelManifest, from.Name()))
}

func (a *agent) awaitTool(name string) {
	a.t.Helper()
	testkit.Until(a.t, name+" is listed", func() bool { return strings.Contains(a.toolNames(), name) })
}

func TestOnlyAServicesOwnNewerManifestChangesItsTools(t *testing.T) {
	s := newSite(t, hallYAML)
	s.limits.settle = 0
	s.Add("stranger", contracts.KindService)
	a, rig, stranger := s.agent(), s.Client("rig").Conn, s.Client("stranger").Conn
	old := manifestOf("rig", query("zz_old"))
	announce(t, rig, manifestOf("rig", query("zz_current")))
	a.awaitTool("zz_current")

	withSchema := func(schema string) []byte {
		op := query("zz_bad")
		op.InputSchema = json.RawMessage(schema)
		return signed(t, rig, manifestOf("rig", query("zz_fine"), op))
	}
	elsewhere := manifestOf("rig")
	elsewhere.Site = "elsewhere"
	announce(t, stranger, manifestOf("stranger", query("zz_unconfigured")))
	testkit.Must(t, rig.Retain(nil, contracts.ChannelManifest, "rig"))
	for says, payload := range map[string][]byte{
		"is in use":                 signed(t, rig, old),
		"signature does not verify": signed(t, stranger, manifestOf("rig")),
		"not a signed message":      []byte("{"),
		`site \"elsewhere\"`:        signed(t, rig, elsewhere),
		`service \"stranger\"`:      signed(t, rig, manifestOf("stranger")),
		"not a valid name":          signed(t, rig, manifestOf("rig", query("modbus.read_tag"))),
		"at most 48 characters":     signed(t, rig, manifestOf("rig", query(strings.Repeat("n", 64)))),
		"at its root":               withSchema(`{"anyOf":[{"type":"object"}]}`),
		"$ref":                      withSchema(`{"type":"object","properties":{"a":{"$ref":"#/$defs/a"}},"$defs":{"a":{"type":"string"}}}`),
		"schema.nullable":           withSchema(`{"type":"object","properties":{"nullable":{"type":["array","null"]}}}`),
		"schema.anything":           withSchema(`{"type":"object","properties":{"anything":true}}`),
		"x-mcp-header":              withSchema(`{"type":"object","properties":{"a":{"type":"number","x-mcp-header":"A"}}}`),
	} {
		testkit.Must(t, rig.Retain(payload, contracts.ChannelManifest, "rig"))
		s.awaitLog(says)
		if got := a.toolNames(); got != coreNames+" zz_current" {
			t.Fatalf("after a manifest refused with %q, the tools are %s", says, got)
		}
	}

	announce(t, rig, manifestOf("rig", query("zz_next")))
	testkit.Until(t, "the next version's tools replace the last's", func() bool { return a.toolNames() == coreNames+" zz_next" })
}

func TestANameIsNeverTakenOver(t *testing.T) {
	s := newSite(t, "site: works\nservices:\n  early: {}\n  rig: {devices: [hall]}\n")
	s.limits.settle = 0
	s.drive("rig", newRig("hall").withTools())
	a := s.agent()
	a.awaitTool("weigh")
	announce(t, s.Client("early").Conn, manifestOf("early", query("read_device"), query("weigh"), query("zz_own")))
	a.awaitTool("zz_own")
	a.call("read_device", `{"device":"hall","register":"speed"}`).ok(`{"value":0}`)
	a.call("weigh", `{"grams":1}`).ok(`{"on":"hall"}`)
	s.awaitLog("a core tool has its name")
	s.awaitLog("another service has a tool of its name")
}

// finder locates a device by the number of grams.
type finder struct {
	*rig
	grams string
}

func (f finder) Locate(args json.RawMessage) (string, error) {
	switch {
	case !strings.Contains(string(args), "grams"):
		return f.devices[0], nil
	case strings.Contains(string(args), f.grams):
		return f.devices[0], nil
	case strings.Contains(string(args), "99"):
		return "", errors.New("several scales fit")
	}
	return "", contracts.Errorf(contracts.CodeUnknownDevice, "no scale has that load")
}

func TestCallsAreRoutedByDevice(t *testing.T) {
	for kind, plantYAML := range map[string]string{
		"instances of a driver":     "modbus:\n  devices: {n1: {service: north}, s1: {service: south}}\nservices:\n  plain: {devices: [p1]}\n",
		"an integrator's instances": "services:\n  north: {devices: [n1]}\n  south: {devices: [s1]}\n  plain: {devices: [p1]}\n",
	} {
		t.Run(kind, func(t *testing.T) {
			s := newSite(t, "site: works\n"+plantYAML)
			s.startPolicy(true)
			s.drive("north", finder{newRig("n1").withTools(), "1"})
			stopSouth := s.drive("south", finder{newRig("s1").withTools(), "2"})
			s.drive("plain", newRig("p1"))
			a := s.agent()
			a.call("weigh", `{"scale":"n1"}`).ok(`{"on":"n1"}`)
			a.call("weigh", `{"scale":"s1"}`).ok(`{"on":"s1"}`)
			a.call("weigh", `{"scale":"p1"}`).fails("unknown_device", "does not offer weigh", "n1")
			a.call("weigh", `{"grams":2}`).ok(`{"on":"s1"}`)
			a.call("weigh", `{"grams":3}`).fails("unknown_device", "no scale has that load")
			a.call("weigh", `{}`).fails("invalid_arguments", "give scale", "n1 or s1")
			a.call("weigh", `{"grams":199}`).fails("invalid_arguments", "several scales fit")

			// The silent instance may be the one that is meant.
			stopSouth()
			a.eventually("weigh", `{}`, `{"error":"service_offline"}`)
			a.call("weigh", `{"scale":"n1"}`).ok(`{"on":"n1"}`)
		})
	}
}
