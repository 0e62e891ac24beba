package main

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

const module = "github.com/plantbus/plantbus/"

// forbidden says why a package may not import another, if it may not. Paths
// within the module have no prefix.
func forbidden(from, to string) string {
	within := func(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }
	serviceOf := func(path string) string { return strings.Split(path, "/")[1] }
	switch {
	case within(from, "contracts") && (strings.Contains(strings.Split(to, "/")[0], ".") || isOurs(to)):
		return "contracts imports only the standard library"
	case within(to, "github.com/mochi-mqtt") && !within(from, "broker"):
		return "only the broker imports mochi"
	case !within(to, "services") || within(from, "cmd"):
		return ""
	case !within(from, "services"):
		return "only the binary wires services"
	case serviceOf(from) == serviceOf(to) || serviceOf(from) == "simulator" && strings.HasSuffix(to, "sim"):
		return ""
	}
	return "services do not import each other"
}

func isOurs(path string) bool {
	return slices.Contains([]string{"broker", "cmd", "deploy", "internal", "sdk", "services"}, strings.Split(path, "/")[0])
}

func TestPackagesKeepToTheirLayers(t *testing.T) {
	listing, err := exec.Command("go", "list", "-json=ImportPath,Imports", module+"...").Output()
	testkit.Must(t, err)
	var seen []string
	for decoder := json.NewDecoder(strings.NewReader(strings.ReplaceAll(string(listing), module, ""))); decoder.More(); {
		var p struct {
			ImportPath string
			Imports    []string
		}
		testkit.Must(t, decoder.Decode(&p))
		seen = append(seen, p.ImportPath)
		for _, imported := range p.Imports {
			if rule := forbidden(p.ImportPath, imported); rule != "" {
				t.Errorf("%s imports %s, but %s", p.ImportPath, imported, rule)
			}
		}
	}
	if !slices.Contains(seen, "contracts") || !slices.Contains(seen, "services/policy") {
		t.Errorf("only these packages were checked: %v", seen)
	}
}

func TestTheLayerRulesCatchEachBreach(t *testing.T) {
	for _, breach := range [][2]string{
		{"contracts", "golang.org/x/sync/errgroup"},
		{"contracts", "internal/suggest"},
		{"sdk/bus", "github.com/mochi-mqtt/server/v2/packets"},
		{"services/mcp", "services/policy"},
		{"services/policy", "services/modbus/modbussim"},
		{"services/simulator", "services/modbus"},
		{"internal/cli", "services/policy"},
	} {
		if forbidden(breach[0], breach[1]) == "" {
			t.Errorf("%s may import %s", breach[0], breach[1])
		}
	}
}
