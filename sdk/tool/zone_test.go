package tool

import (
	"testing"
	"time"
)

func TestTimesAreOnThePlantsClockAndTextsStayAsTheyAre(t *testing.T) {
	const texts = `"value":"2026-03-01T10:00:00Z","note":"{\"time\":\"2026-03-01T10:00:00Z\"}","from":"2 bar","x":"2"}`
	got := InZone([]byte(`{"since":"2026-03-01T10:00:00.25Z","a":{"cleared_at":"2026-03-01T04:00:00-06:00"},`+texts), time.FixedZone("", 3600))
	if want := `{"since":"2026-03-01T11:00:00.25+01:00","a":{"cleared_at":"2026-03-01T11:00:00+01:00"},` + texts; string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
