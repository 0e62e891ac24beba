package mcp

import (
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
)

func TestShutdownDoesNotWaitForOpenStreams(t *testing.T) {
	s := hall(t)
	s.limits.grace = time.Hour
	s.serve(Options{})
	legacy, _ := s.openSSE(s.token)
	streams := []stream{s.listen(s.token, s.initialize(s.token)), s.listenStateless(s.token), legacy}
	s.initialize(s.token)
	spare, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	testkit.Must(t, err)
	defer spare.Close()
	s.stopFacade()
	for _, open := range streams {
		open.rest()
	}
}

func TestACommandUnderWayIsAnsweredAtShutdown(t *testing.T) {
	for status, grace := range map[string]time.Duration{"applied": time.Hour, "unknown": time.Millisecond} {
		t.Run(status, func(t *testing.T) {
			everyWay(t, func(t *testing.T, w way) {
				s := hall(t)
				s.limits.grace = grace
				blocked := make(chan struct{})
				release := sync.OnceFunc(func() { close(blocked) })
				defer release()
				s.rig.with(func() { s.rig.blocked = blocked })
				a := s.connect(w, s.token)
				var stopping sync.WaitGroup
				defer stopping.Wait()
				stopping.Go(func() {
					testkit.Until(t, "the write has left", func() bool { return len(s.rig.written()) == 1 })
					if status == "applied" {
						time.AfterFunc(50*time.Millisecond, release) // a slow device
					}
					s.stopFacade()
				})
				got := a.call("write_device", write("speed", "5")).has(`{"status":"` + status + `"}`)
				if got.isError != (status == "unknown") {
					t.Errorf("isError is %t for %s", got.isError, got.text)
				}
				s.wantWrites("hall/speed=5")
			})
		})
	}
}
