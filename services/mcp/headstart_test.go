package mcp

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAReadGivesWayToEarlierCommandsAndNeverForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h headStarts
		expectWait := func(what string, want time.Duration) {
			t.Helper()
			began := time.Now()
			if h.giveWay(); time.Since(began) != want {
				t.Errorf("%s, a read waited %v, and not %v", what, time.Since(began), want)
			}
		}
		expectWait("with no command", 0)

		time.AfterFunc(7*time.Millisecond, h.begin())
		h.begin()()
		expectWait("behind a quick command and one that has ended", 7*time.Millisecond)

		defer h.begin()()
		time.AfterFunc(longestHeadStart/2, func() { t.Cleanup(h.begin()) })
		expectWait("behind a slow command, with another coming later", longestHeadStart)
	})
}
