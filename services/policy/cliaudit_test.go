package policy

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongVerificationDrawsABar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for pause, drawn := range map[time.Duration]bool{0: false, progressDelay / 4: true} {
			slow := func(yield func([]byte, error) bool) {
				for i := 0; i < 10 && yield(nil, nil); i++ {
					time.Sleep(pause)
				}
			}
			var out strings.Builder
			passed := 0
			for range withProgress(t.Context(), &out, slow, 10, func([]byte) int { return 1 }) {
				passed++
			}
			if got := out.String(); passed != 10 || (got != "") != drawn || strings.Contains(got, "70%") != drawn {
				t.Errorf("with %v a line, %d lines passed, and it drew %q", pause, passed, got)
			}
		}
	})
}
