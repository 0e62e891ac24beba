package mcp

import (
	"encoding/json"
	"testing"
	"time"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// BenchmarkRead reports a read through the facade, the broker and a driver in
// memory, as a multiple of a call that touches none of the last two. The calls
// take turns, so that a busy machine slows both alike.
func BenchmarkRead(b *testing.B) {
	for _, w := range allWays {
		b.Run(w.transport+"-"+w.version, func(b *testing.B) {
			s := hall(b)
			a := s.connect(w, s.token)
			calls := []*gosdk.CallToolParams{
				{Name: "list_plants"},
				{Name: "read_device", Arguments: json.RawMessage(`{"device":"hall","register":"temperature","max_age_ms":0}`)},
			}
			a.toolNames()
			var took [2]time.Duration
			for b.Loop() {
				for i, call := range calls {
					began := time.Now()
					if got, err := a.CallTool(b.Context(), call); err != nil || got.IsError {
						b.Fatal(got, err)
					}
					took[i] += time.Since(began)
				}
			}
			b.ReportMetric(float64(took[0].Microseconds())/float64(b.N), "µs/list_plants")
			b.ReportMetric(float64(took[1])/float64(took[0]), "read/list_plants")
		})
	}
}
