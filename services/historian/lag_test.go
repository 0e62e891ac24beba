package historian

import (
	"testing"
	"time"
)

func TestOnlyALastingLagIsAProblem(t *testing.T) {
	const slow, quick = 3 * time.Second, 200 * time.Millisecond
	var h historian
	for _, took := range []time.Duration{slow, slow, slow, quick, slow, slow, slow} {
		if h.timeFlush(took); h.complaint != "" {
			t.Fatalf("a historian that catches up says: %s", h.complaint)
		}
	}
	if h.timeFlush(slow); h.complaint == "" {
		t.Error("a historian that has been behind for 12 s does not say so")
	}
}
