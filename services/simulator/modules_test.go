package simulator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

// grain reads every probe of the demo's silos. A faulty one is nil.
//
//nolint:misspell // the firmware's keys are Spanish
func grain(t *testing.T, seed uint64) (temperatures [silos][]*float64) {
	modules, err := startModules("", seed)
	testkit.Must(t, err)
	defer modules.close()
	for silo := range temperatures {
		for _, cable := range []int{0, 8} {
			response, err := http.Get(fmt.Sprintf("http://%s/api/probe?i=%d", modules.Host(fmt.Sprintf("silo%d_module", silo+1)), cable))
			testkit.Must(t, err)
			var reply struct{ Sensores []struct{ Temp *float64 } }
			testkit.Must(t, json.NewDecoder(response.Body).Decode(&reply))
			response.Body.Close()
			for _, probe := range reply.Sensores {
				temperatures[silo] = append(temperatures[silo], probe.Temp)
			}
		}
	}
	return temperatures
}

func TestTheSeedPicksTheGrainAndLeavesTheStory(t *testing.T) {
	spell := func(seed uint64) string { text, _ := json.Marshal(grain(t, seed)); return string(text) }
	if first, again, other := spell(1), spell(1), spell(2); first != again || first == other {
		t.Errorf("seed 1 gave %s and %s, and seed 2 %s", first, again, other)
	}
	for seed := range uint64(5) {
		for i, probes := range grain(t, seed) {
			var good []float64
			for _, probe := range probes {
				if probe != nil {
					good = append(good, *probe)
				}
			}
			silo, hottest := i+1, slices.Max(good)
			if (silo == 7) != (hottest == 32.1) || silo != 7 && hottest > 24 || len(probes) != 8 || (silo == 4) != (len(good) == 7) {
				t.Errorf("with seed %d, silo %d has %v of %d probes", seed, silo, good, len(probes))
			}
		}
	}
}
