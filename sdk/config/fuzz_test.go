package config

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// A tree holds what the library's own decoder finds, with aliases and merges resolved.
func FuzzParse(f *testing.F) {
	f.Add("a: &x {b: one, c: [two, ~]}\nd:\n  <<: *x\n  b: 'three'\n")
	f.Add("- ? k\n  : |\n    text\n- [a: b, {c, d}]\n")
	f.Add("a: &a [*a]")
	f.Fuzz(func(t *testing.T, text string) {
		root, err := Parse("f.yaml", []byte(text))
		if err != nil {
			expectPlaced(t, text, err)
			return
		}
		var reference any
		if yaml.Unmarshal([]byte(text), &reference) == nil && !holds(root, reference) {
			t.Errorf("%q is %v, and is read as %+v", text, reference, root)
		}
	})
}

func holds(n Node, reference any) bool {
	switch want := reference.(type) {
	case string:
		return n.shape == scalar && n.text == want
	case []any:
		for i, item := range want {
			if n.shape != list || len(n.children) != len(want) || !holds(n.child(i), item) {
				return false
			}
		}
	case map[string]any:
		for key, value := range want {
			if !holds(n.Get(key), value) {
				return false
			}
		}
	}
	return true
}

func expectPlaced(t *testing.T, text string, err error) {
	if problem, ok := errors.AsType[*Problem](err); !ok || problem.File != "f.yaml" || problem.Line < 1 || problem.Line > len(text)+2 {
		t.Errorf("%q: the error has no place in the file: %v", text, err)
	}
}

// What is decoded means the same when it is written out plainly.
func FuzzDecode(f *testing.F) {
	f.Add("port: 0x1F6\naddress: 010\nscale: .5\npoll: 1.5 S\nverify: Yes\nmax: +1e3\nroles: a")
	f.Add("port: 65536\nmax:\nprot: 1")
	f.Fuzz(func(t *testing.T, text string) {
		first, err := decode(text)
		if err != nil {
			expectPlaced(t, text, err)
			return
		}
		plain, err := yaml.Marshal(map[string]any{"port": first.Port, "address": first.Address, "scale": first.Scale, "poll": first.Poll.String(), "verify": first.Verify})
		if _, isNumber := first.Max.AsRat(); isNumber {
			plain = append(plain, "max: "+first.Max.String()...)
		}
		second, decodeErr := decode(string(plain))
		if err != nil || decodeErr != nil || first.Poll < 0 || second.Port != first.Port || second.Address != first.Address || second.Scale != first.Scale ||
			second.Poll != first.Poll || second.Verify != first.Verify || !second.Max.IsZero() && !second.Max.Equal(first.Max) {
			t.Errorf("%+v comes back as %+v: %v", first, second, decodeErr)
		}
	})
}

// In a plant that loads, every device has one owner, and that is a service of the plant.
func FuzzPlant(f *testing.F) {
	f.Add("site: s\nmodbus: {devices: {a: {}, b: {service: other}}}\nservices: {scale: {devices: [c]}}\nscheduler: {}")
	f.Add("site: s\nmodbus: {devices: {a: {}}}\nassets:\n  motors: {m: {command: a/run}}\n  silos: {s: {}}")
	f.Fuzz(func(t *testing.T, text string) {
		root, err := Parse("f.yaml", []byte(text))
		if err != nil || root.Get("modbus").Get("include").Exists() { // that would read any file
			return
		}
		plant, err := New(root, Driver("modbus"), Kind{Name: "scheduler"})
		if err != nil {
			expectPlaced(t, text, err)
			return
		}
		seen := map[string]bool{}
		for _, d := range plant.Devices {
			owner, err := plant.Owner(d.Name)
			if err != nil || owner != d.Service || seen[strings.ToLower(d.Name)] || !slices.Contains(plant.ServiceNames()[1:], owner) {
				t.Errorf("%s of %s belongs to %q: %v", d.Name, d.Service, owner, err)
			}
			seen[strings.ToLower(d.Name)] = true
		}
	})
}
