package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

func TestLessGarbageGathersWhileMuchMemoryIsInUse(t *testing.T) {
	before := debug.SetGCPercent(100)
	defer debug.SetGCPercent(before)
	collector{rest: serviceRest}.pace(t.Context())
	large := make([]byte, 256<<20)
	testkit.Until(t, "a quarter is allowed", func() bool {
		runtime.GC()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(percent)
		return percent[0].Value.Uint64() == 25
	})
	runtime.KeepAlive(large)
}
