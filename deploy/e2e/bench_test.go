package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"
)

// BenchmarkStack times three tool calls from an MCP client to `plantbus up`.
// They take turns, so that whatever else the machine does hits all alike.
func BenchmarkStack(b *testing.B) {
	for _, protocol := range []string{"2025-11-25", "2026-07-28"} {
		b.Run(protocol, func(b *testing.B) {
			p := newPlant(b)
			_, at := p.up("--allow-writes")
			session := agentSession(b, at.MCP, p.token, protocol)
			if got := session.InitializeResult().ProtocolVersion; got != protocol {
				b.Fatalf("negotiated %s", got)
			}
			times := map[string][]time.Duration{}
			measure := func(name, tool string, args map[string]any, want string) {
				began := time.Now()
				text := toolText(b, session, tool, args)
				times[name] = append(times[name], time.Since(began))
				if !strings.Contains(text, want) {
					b.Fatalf("%s gave %s", tool, text)
				}
			}
			for i := 0; b.Loop(); i++ {
				measure("idle", "list_plants", map[string]any{}, `"mill"`)
				measure("read", "read_device", map[string]any{"device": "gauge", "register": "level", "max_age_ms": 0}, `"quality":"good"`)
				measure("write", "write_device", writeArgs("mixer", "speed", 1+i%3000), `"status":"applied"`)
			}
			median := func(name string) float64 {
				slices.Sort(times[name])
				return float64(times[name][len(times[name])/2]) / float64(time.Microsecond)
			}
			b.ReportMetric(0, "ns/op")
			for name := range times {
				b.ReportMetric(median(name), name+"-µs")
			}
			b.ReportMetric(median("read")/median("idle"), "read/idle")
			b.ReportMetric(median("write")/median("idle"), "write/idle")
		})
	}
}
