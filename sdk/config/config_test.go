package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

type sample struct {
	Host    string          `yaml:"host"`
	Port    uint16          `yaml:"port"`
	Address int             `yaml:"address"`
	Scale   float64         `yaml:"scale"`
	Poll    time.Duration   `yaml:"poll"`
	Verify  bool            `yaml:"verify"`
	Max     contracts.Value `yaml:"max"`
	Roles   []string        `yaml:"roles"`
}

func decode(text string) (s sample, err error) {
	root, err := Parse("f.yaml", []byte(text))
	if err == nil {
		err = Decode(root, &s)
	}
	return s, err
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "host: plc\naddress: 10\npoll: 500ms\nverify: false\nroles: [operator]\n"
	utf16 := []byte{0xFF, 0xFE}
	for _, c := range []byte(clean) {
		utf16 = append(utf16, c, 0)
	}
	for _, text := range []string{
		clean, "\uFEFF" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), string(utf16), "---\n" + clean + "---\n",
		"host: plc\naddress: 0010\npoll: 500 MS\nverify: No\nroles: operator\n",
		"<<: {host: old, address: 0x0A, poll: 0.5s}\nhost: plc\nroles:\n- operator\n",
	} {
		s, err := decode(text)
		if err != nil || s.Host != "plc" || s.Address != 10 || s.Poll != 500*time.Millisecond || s.Verify || len(s.Roles) != 1 {
			t.Errorf("%q gives %+v: %v", text, s, err)
		}
	}
}

func TestAnErrorNamesFileLineAndKey(t *testing.T) {
	bomb := "a: &a [x, x, x, x, x, x, x, x, x, x]\n"
	for _, pair := range []string{"ba", "cb", "dc", "ed", "fe", "gf", "hg"} {
		bomb += pair[:1] + ": &" + pair[:1] + " [" + strings.Repeat("*"+pair[1:]+",", 10) + "]\n"
	}
	long := strings.Repeat("x", 100_000)
	for text, want := range map[string]string{
		"host: a\nprot: 1":          "f.yaml:2: prot: unknown key",
		"\nport: 70000":             "f.yaml:2: port: expected a whole number from 0 to 65535",
		"poll: 5":                   "f.yaml:1: poll: expected a duration with its unit",
		"scale: 0,1":                "f.yaml:1: scale: expected a number with a decimal point",
		"scale: .inf":               "f.yaml:1: scale: expected a number",
		"host: a\nmax:":             "f.yaml:2: max: the key has no value",
		"max: 1\nmax: 2":            "f.yaml:2: max: the key is repeated; it first stands on line 1",
		"host: [a]":                 "f.yaml:1: host: expected a single value, found a list",
		"host: a\n---\nport: 1":     "f.yaml:2: a second YAML document",
		"host: a\n\tport: 1":        "not valid YAML",
		"host: !secret plc":         "f.yaml:1: host: the tag !secret is not supported",
		"host: ${PLANTBUS_NOT_SET}": "f.yaml:1: host: the environment variable PLANTBUS_NOT_SET is not set",
		"host: &a [*a]":             "f.yaml:",

		"roles: [" + strings.Repeat("a,", maxNodes) + "]":                     "f.yaml:1: the file has more than 2000000 values",
		"host: &a " + long + "\nroles: [" + strings.Repeat("*a,", 3000) + "]": "or 256 MiB",
		"? " + long + "\n: [" + strings.Repeat("a,", 3000) + "]":              "or 256 MiB",

		bomb: "more than 2000000 values",
		"host: " + strings.Repeat("[", 40) + strings.Repeat("]", 40): "nests deeper than 32",
	} {
		if _, err := decode(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %.200v, want %q", text, err, want)
		}
	}
}

func TestAVariableStaysAValueAndASecret(t *testing.T) {
	t.Setenv("SECRET", "hunter2\nport: 1")
	if s, err := decode("host: ${SECRET}"); err != nil || s.Host != "hunter2\nport: 1" || s.Port != 0 {
		t.Errorf("got %+v: %v", s, err)
	}
	if _, err := decode("port: ${SECRET}"); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestALimitKeepsItsDigits(t *testing.T) {
	if s, err := decode("max: 2882429806056571124"); err != nil || s.Max != contracts.Int(2882429806056571124) {
		t.Errorf("got %s: %v", s.Max, err)
	}
}

func load(t *testing.T, plant string) (*Plant, error) {
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "more.yaml"), []byte("devices:\n  meter: {service: farm}\n"), 0o644))
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "plant.yaml"), []byte(plant), 0o644))
	return Load(filepath.Join(dir, "plant.yaml"), Driver("modbus"))
}

func TestEachDeviceHasOneOwner(t *testing.T) {
	// Another service's variable is not needed to learn that.
	plant, err := load(t, "site: s\nmodbus:\n  include: [more.yaml]\n  devices:\n    mixer: {host: '${PLANTBUS_NOT_SET}'}\nservices:\n  weighbridge: {devices: [scale1]}\n")
	testkit.Must(t, err)
	for device, want := range map[string]string{"mixer": "modbus", "meter": "farm", "scale1": "weighbridge", "weighbridge": "weighbridge"} {
		if got, err := plant.Owner(device); got != want {
			t.Errorf("%s belongs to %q: %v", device, got, err)
		}
	}
	if _, err := plant.Owner("mixr"); err == nil || !strings.Contains(err.Error(), "did you mean mixer") {
		t.Errorf("got %v", err)
	}
}

func TestAnUnsoundPlantIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"name: x":              "site: missing",
		"site: a/b":            "not a valid name",
		"site: s\nmodbuss: {}": "plant.yaml:2: modbuss: unknown key; did you mean modbus?",
		"site: s\nmodbus: {include: [none.yaml]}":                       "plant.yaml:2: modbus.include[0]:",
		"site: s\nmodbus: {include: [more.yaml], devices: {Meter: {}}}": "more.yaml:2: devices.meter: a device of this name already stands at",
		"site: s\nmodbus: {include: [more.yaml, ./more.yaml]}":          "included twice",
		"site: s\nservices: {policy: {}}":                               "plantbus keeps the name policy",
		"site: s\nservices: {a: {devices: [b]}, b: {}}":                 "another service has this name",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestWhatAnAliasRepeatsHasItsOwnPlaceAndABoundedNumberOfProblems(t *testing.T) {
	root, err := Parse("f.yaml", []byte("devices:\n  a: &a {roles: [x, [y]]}\n  b: *a\n  c: {<<: *a}\n  d: ["+strings.Repeat("*a,", 5000)+"]"))
	testkit.Must(t, err)
	devices := root.Get("devices")
	for _, name := range []string{"a", "b", "c"} {
		testkit.Contains(t, Decode(devices.Get(name), new(sample)).Error(), "f.yaml:2: devices."+name+".roles[1]: expected a single value")
	}
	text := Decode(devices.Get("d"), new([]sample)).Error()
	if listed := strings.Count(text, "expected a single value"); listed > mostRepeated || !strings.Contains(text, "the rest are not listed") {
		t.Errorf("%d problems are listed", listed)
	}
}

// A procedure makes the writes of one step in the order of their keys.
func TestAnotherOrderOfKeysIsAChange(t *testing.T) {
	file := filepath.Join(t.TempDir(), "plant.yaml")
	write := func(writes string) {
		testkit.Must(t, os.WriteFile(file, []byte("site: s\nprocedures:\n  fill: {steps: [{write: {"+writes+"}}]}\n"), 0o644))
	}
	write("plc/pump: 1, plc/valve: 1")
	old, err := Load(file, Kind{Name: "procedures"})
	testkit.Must(t, err)

	write("plc/valve: 1, plc/pump: 1")
	next, err := old.Reread("")
	testkit.Must(t, err)
	if changes := strings.Join(old.Changes(next), "; "); next.Digest() == old.Digest() || changes != "changed procedures.fill.steps" {
		t.Errorf("the digest went from %s to %s, with the changes %q", old.Digest(), next.Digest(), changes)
	}

	write(" plc/valve:  1,plc/pump: 1 ")
	if same, err := next.Reread(""); err != nil || same != next {
		t.Errorf("layout alone is a change: %v", err)
	}
}
