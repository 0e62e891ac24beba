package contracts

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func FuzzEnvelope(f *testing.F) {
	genuine, err := Sign("agent", keyOf("agent"), Request{Device: "pump", Value: Int(1)})
	if err != nil {
		f.Fatal(err)
	}
	f.Add(genuine.Bytes())
	f.Add([]byte(`{"payloadType":"x","payload":"e30=","signatures":[{"keyid":"agent","sig":""},{}]}`))
	key := publicKey("agent")
	f.Fuzz(func(t *testing.T, data []byte) {
		e, err := ParseEnvelope(data)
		if err != nil {
			return
		}
		if again, err := ParseEnvelope(e.Bytes()); err != nil || !reflect.DeepEqual(again, e) {
			t.Errorf("%+v comes back as %+v: %v", e, again, err)
		}
		if _, err := Open[Request](e, key); err == nil && !bytes.Equal(e.Payload, genuine.Payload) {
			t.Errorf("%s passes as signed", e.Payload)
		}
	})
}

// The scanner of keys is held to the standard library's tokens.
func FuzzStrictKeys(f *testing.F) {
	for _, seed := range []string{`{"a":{"k":1,"\u004b":2}}`, `{"a":[{"b":"\":"},{"b":2}]}`, `{"A":1}`, nested(maxDepth), nested(maxDepth + 1)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !json.Valid(data) || !bytes.Equal(data, bytes.ToValidUTF8(data, nil)) {
			return
		}
		tokens := json.NewDecoder(bytes.NewReader(data))
		tokens.UseNumber()
		if err, want := DecodeStrict(data, new(json.RawMessage)), isUnambiguous(tokens, 1); (err == nil) != want {
			t.Errorf("%s is unambiguous: %v; the error is %v", data, want, err)
		}
	})
}

func isUnambiguous(tokens *json.Decoder, depth int) bool {
	first, _ := tokens.Token()
	if _, opens := first.(json.Delim); !opens {
		return true
	}
	for seen := map[string]bool{}; tokens.More(); {
		if first == json.Delim('{') {
			key, _ := tokens.Token()
			folded := strings.ToLower(strings.ToUpper(key.(string)))
			if seen[folded] || depth == 1 && folded != key {
				return false
			}
			seen[folded] = true
		}
		if !isUnambiguous(tokens, depth+1) {
			return false
		}
	}
	_, _ = tokens.Token()
	return depth <= maxDepth
}

var valueSeeds = []string{`1500`, `"1500"`, `-0.0`, `1e-46`, `9007199254740993`, `"18446744073709551615"`, `true`, `"\ud800é"`, `[1, {"a": null}]`}

func FuzzValue(f *testing.F) {
	for _, seed := range valueSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var v Value
		if v.UnmarshalJSON(data) != nil {
			return
		}
		if again := parse(t, string(v.AppendJSON(nil))); again != v {
			t.Errorf("%s comes back as %s", v, again)
		}
		if text := string(bytes.TrimSpace(data)); isNumberStart(text[0]) {
			if _, exact := v.AsRat(); !exact || v.String() != text {
				t.Errorf("the number %s has become %s", text, v)
			}
		}
	})
}

func FuzzCoerce(f *testing.F) {
	for _, seed := range valueSeeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var v Value
		if v.UnmarshalJSON(data) != nil {
			return
		}
		for _, kind := range []DataType{TypeBool, TypeInt8, TypeUint16, TypeInt64, TypeUint64, TypeFloat32, TypeFloat64, TypeNumber, TypeString} {
			held, err := Coerce(kind, v)
			if err != nil {
				continue
			}
			if again, err := Coerce(kind, held); err != nil || again != held {
				t.Errorf("as %s, %s is %s and then %s: %v", kind, v, held, again, err)
			}
			if _, whole := integerRanges[kind]; whole && !held.Equal(unquote(v)) {
				t.Errorf("as %s, %s has become %s", kind, v, held)
			}
		}
	})
}

func FuzzTopic(f *testing.F) {
	f.Add("mill", "plantbus/v1/mill/readings/modbus/mixer/1s")
	f.Add("mill", "plantbus/v1/mill2/reply/ann")
	f.Add("+", "plantbus/v1/+/reply/")
	f.Fuzz(func(t *testing.T, site, topic string) {
		if channel, names, ok := SplitTopic(site, topic); ok && (len(names) == 0 || Topic(site, channel, names...) != topic) {
			t.Errorf("%q splits into %q and %q", topic, channel, names)
		}
		_, names, _ := SplitTopic(site, Topic(site, ChannelReply, site))
		if CheckName(site) == nil && (!slices.Equal(names, []string{site}) || strings.ContainsAny(site, "+#$\x00\n")) {
			t.Errorf("the name %q is not one plain level", site)
		}
	})
}

func FuzzReadings(f *testing.F) {
	f.Add([]byte(`{"ts":"2030-01-31T08:00:00.5+01:00","stale_after_ms":3000,"values":{"a":1.50,"b":"<x>","c":null},"faults":{"d":"timeout"}}`))
	f.Add([]byte(`{"stale_after_ms":9223372036855}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second Readings
		if json.Unmarshal(data, &first) != nil {
			return
		}
		if twice := 2 * first.StaleAfter; twice < 0 || first.StaleAfter < 0 {
			t.Errorf("%s are stale after %v", data, first.StaleAfter)
		}
		text, err := json.Marshal(first)
		if err != nil {
			return // Go reads some zone offsets that it will not write
		}
		if err := json.Unmarshal(text, &second); err != nil || !second.Time.Equal(first.Time) || second.StaleAfter != first.StaleAfter || !reflect.DeepEqual(second.Faults, first.Faults) {
			t.Errorf("%+v come back as %+v: %v", first, second, err)
		}
		for name, v := range first.Values {
			if spelled := v.AppendJSON(nil); spelled[0] != '{' && spelled[0] != '[' && second.Values[name] != v {
				t.Errorf("%s comes back as %s", v, second.Values[name])
			}
		}
	})
}
