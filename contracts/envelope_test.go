package contracts

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
)

// keyOf gives each name the key whose seed is the name's first letter, 32 times.
func keyOf(name string) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte(name[:1]), ed25519.SeedSize))
}

func publicKey(name string) ed25519.PublicKey { return keyOf(name).Public().(ed25519.PublicKey) }

func signed(t *testing.T, signer string, message Signable) Envelope {
	t.Helper()
	e, err := Sign(signer, keyOf(signer), message)
	testkit.Must(t, err)
	return e
}

var (
	noon    = time.Date(2026, 3, 2, 12, 0, 0, 500, time.UTC)
	request = Request{
		Origin: Origin{ID: "c1", Site: "riverside", Principal: "agent", Time: noon, After: "0-abc"},
		Device: "meter", Action: ActionWrite, Point: "total", Value: Uint(2882429806056571124), Reason: "zurücksetzen",
	}
)

func TestGoldenVectors(t *testing.T) {
	type vector struct {
		Signer   string   `json:"signer"`
		Seed     []byte   `json:"seed"`
		Signed   string   `json:"signed_bytes"`
		Digest   string   `json:"payload_digest"`
		Envelope Envelope `json:"envelope"`
	}
	var vectors []vector
	add := func(signer string, message Signable) Envelope {
		e := signed(t, signer, message)
		vectors = append(vectors, vector{signer, keyOf(signer).Seed(), string(SigningBytes(e.PayloadType, e.Payload)), Digest(e.Payload), e})
		return e
	}
	asked := add("agent", request)
	prepare, _ := json.Marshal(Prepare{Request: asked, Nonce: "N"})
	plan, _ := json.Marshal(Plan{Request: Digest(asked.Payload), Ticket: "T", AllowWrites: true, ResultWithin: Millis(7 * time.Second), Point: "total", Value: request.Value})
	add("modbus", Answer{To: Digest(prepare), Result: plan})
	add(Policy, Permit{Request: asked, Plan: Digest(plan), Ticket: "T", Deadline: Millis(2 * time.Second)})
	add("modbus", Result{Ticket: "T", Plan: Digest(plan), Status: StatusApplied, ReadBack: request.Value})
	add("modbus", Return{Site: "riverside", Ticket: "T", CommandID: "c1", Principal: "agent", Device: "meter", Point: "total", Value: Int(0), Status: StatusApplied, Due: noon, Time: noon, Cause: "timer"})
	add("modbus", Manifest{Site: "riverside", Service: "modbus", Version: "1", Time: noon, Operations: []Operation{{Name: "tare", Description: "Tare.", Toolset: "scale", InputSchema: []byte(`{"type":"object"}`), Action: true}}})
	add("lead", Order{Origin: Origin{ID: "o1", Site: "riverside", Principal: "lead", Time: noon, After: "0-abc"}, Kind: OrderApprove, Command: CommandQuery{Principal: "agent", ID: "c1"}, Request: Digest(asked.Payload)})
	add(Policy, Checkpoint{Site: "riverside", Seq: 7, Hash: Digest(nil), Time: noon})
	got, err := json.MarshalIndent(vectors, "", "  ")
	testkit.Must(t, err)
	testkit.Golden(t, "vectors.json", append(got, '\n'))
}

func TestSigningBytesAreThoseOfTheDSSESpecification(t *testing.T) {
	if got := string(SigningBytes("http://example.com/HelloWorld", []byte("hello world"))); got != "DSSEv1 29 http://example.com/HelloWorld 11 hello world" {
		t.Error(got)
	}
}

func TestOnlyTheSignedBytesOpen(t *testing.T) {
	e := signed(t, "agent", request)
	if got, err := Open[Request](e, publicKey("agent")); err != nil || got.Value != request.Value {
		t.Fatalf("opened as %+v: %v", got, err)
	}
	for i := range e.Payload {
		altered := e
		altered.Payload = slices.Clone(e.Payload)
		altered.Payload[i] ^= 1
		if _, err := Open[Request](altered, publicKey("agent")); err == nil {
			t.Fatalf("it opens with byte %d altered", i)
		}
	}
	for what, key := range map[string]ed25519.PublicKey{"another key": publicKey(Policy), "no key": nil} {
		if _, err := Open[Request](e, key); err == nil {
			t.Errorf("it opens with %s", what)
		}
	}
	twice := e
	twice.Signatures = append(twice.Signatures, e.Signatures...)
	if _, err := Open[Request](twice, publicKey("agent")); err == nil {
		t.Error("it opens with two signatures")
	}
}

func TestOneKindOfMessageNeverPassesForAnother(t *testing.T) {
	e := signed(t, Policy, Answer{})
	if _, err := Open[Permit](e, publicKey(Policy)); err == nil {
		t.Error("an answer opens as a permit")
	}
	e.PayloadType = Permit{}.PayloadType()
	if _, err := Open[Permit](e, publicKey(Policy)); err == nil {
		t.Error("a relabelled answer opens as a permit")
	}
}

func TestDecodeStrictRefusesWhatParsersCouldDisagreeOn(t *testing.T) {
	for in, why := range map[string]string{
		`{"value":1,"value":2}`:       "repeated",
		`{"value":1,"VALUE":2}`:       "repeated",
		`{"value":1,"\u0076alue":2}`:  "repeated",
		`{"args":{"a":1,"a":2}}`:      "repeated",
		`{"reason":"a","reaſon":"b"}`: "repeated",
		`{"Dry_Run":true}`:            "unknown field",
		`{"priority":1}`:              "unknown field",
		`{"value":1} {"value":2}`:     "after the end",
		"{\"reason\":\"\xff\"}":       "UTF-8",
		`{"args":` + nested(40) + `}`: "nested",
	} {
		if err := DecodeStrict([]byte(in), new(Request)); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%.50s: got %v, want %q", in, err, why)
		}
	}
	if err := DecodeStrict([]byte(`{"reason":"\\\":{","args":[{"a":1},{"a":2}]}`), new(Request)); err != nil {
		t.Error(err)
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func FuzzDecodeStrict(f *testing.F) {
	f.Add([]byte(`{"reason":"\\\":{","value":1e3,"args":[{"a":1},{"a":2}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Request
		if DecodeStrict(data, &first) != nil {
			return
		}
		again, err := json.Marshal(first)
		if err == nil && (DecodeStrict(again, &second) != nil || !first.Value.IsZero() && second.Value.IsZero()) {
			t.Errorf("%s is accepted, and its own encoding %s is not", data, again)
		}
	})
}

func TestAKeySpeaksOnlyForItselfAndItsKind(t *testing.T) {
	registry := Registry{Site: "riverside", Principals: map[string]Principal{
		"agent":   {Kind: KindAgent, PublicKey: publicKey("agent")},
		"bot":     {Kind: KindAgent, PublicKey: publicKey("bot")},
		"lead":    {Kind: KindPerson, PublicKey: publicKey("lead")},
		"facade":  {Kind: KindService, PublicKey: publicKey("facade"), SignsFor: KindAgent},
		"console": {Kind: KindService, PublicKey: publicKey("console"), SignsFor: KindPerson},
	}}
	for _, c := range []struct {
		signer, principal, site string
		accepted                bool
	}{
		{"agent", "agent", "riverside", true},
		{"facade", "agent", "riverside", true},
		{"facade", Anonymous, "riverside", true},
		{"console", "lead", "riverside", true},
		{"facade", "lead", "riverside", false},
		{"facade", "console", "riverside", false},
		{"facade", "revoked", "riverside", false},
		{"console", "agent", "riverside", false},
		{"agent", "bot", "riverside", false},
		{"agent", Anonymous, "riverside", false},
		{"stranger", "stranger", "riverside", false},
		{"agent", "agent", "hillside", false},
	} {
		_, _, err := Authenticate[Order](registry, signed(t, c.signer, Order{Origin: Origin{Site: c.site, Principal: c.principal}}))
		if (err == nil) != c.accepted {
			t.Errorf("%s for %s at %s: %v", c.signer, c.principal, c.site, err)
		}
	}
}

func TestNamesCannotReachIntoATopic(t *testing.T) {
	for _, name := range []string{"", "a/b", "+", "#", "a b", "a\n", "ü", strings.Repeat("a", 65)} {
		if CheckName(name) == nil {
			t.Errorf("%q is accepted", name)
		}
	}
	topic := Topic("riverside", ChannelReadings, "modbus", "meter", "1s")
	if channel, names, ok := SplitTopic("riverside", topic); topic != "plantbus/v1/riverside/readings/modbus/meter/1s" || !ok || channel != ChannelReadings || len(names) != 3 {
		t.Errorf("%s splits into %s, %v", topic, channel, names)
	}
	if _, _, ok := SplitTopic("river", topic); ok {
		t.Error("another site's topic is accepted")
	}
}
