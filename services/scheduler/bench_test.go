package scheduler

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/scheduler/internal/plan"
)

// BenchmarkLargeShop answers from 100,000 unfinished orders and 100,000 blocks, encoding included.
// The blocks fill ten machines from now on, and leave only half hours free, so a search passes 10,000 of them.
func BenchmarkLargeShop(b *testing.B) {
	const orders, machines = 100_000, 10
	yaml := "site: s\ntimezone: America/Chicago\nscheduler:\n  resources:\n"
	for id := 1; id <= machines; id++ {
		yaml += fmt.Sprintf("    - {id: %d, name: Mill %[1]d}\n", id)
	}
	dir, now := b.TempDir(), time.Date(2030, 1, 7, 7, 0, 0, 0, time.UTC)
	s, random := alone(b, yaml, dir, now), rand.New(rand.NewPCG(1, 1))
	var all plan.Change
	for _, r := range s.plan.Resources {
		from := now.Unix()
		for range orders / machines {
			id, span := int64(len(all.Orders)+1), r.NextSlot(from, plan.Seconds(1.5), false)[0]
			all.Booked, from = append(all.Booked, plan.Block{ID: id, Order: id, Resource: r.ID, Span: span}), span.End+plan.Seconds(0.5)
			all.Orders = append(all.Orders, plan.Order{
				ID: id, Title: fmt.Sprint("Part ", id), Due: s.zone.Date(span.End) + plan.Date(random.IntN(30)-5),
				Estimate: float64(1 + random.IntN(4)), Priority: 1 + random.IntN(5), Status: plan.Scheduled,
			})
		}
	}
	testkit.Must(b, s.store.Save(all, nil))
	testkit.Must(b, s.store.Close())

	b.Run("start", func(b *testing.B) {
		for b.Loop() {
			testkit.Must(b, alone(b, yaml, dir, now).store.Close())
		}
	})
	s = alone(b, yaml, dir, now)
	measure(b, s, "find_next_slot", s.findSlot, slotArgs{Resource: 1, Hours: 4}, `"start":"2039-`)
	measure(b, s, "utilization_report", s.utilization, dateRange{"2030-01-01", "2039-12-31"}, `"booked_hours":15000`)
	measure(b, s, "late_risk_report", s.lateRisk, riskArgs{}, `"next_cursor"`)
	measure(b, s, "list_work_orders", s.listOrders, listArgs{}, `"total":100000`)
}

func measure[In, Out any](b *testing.B, s *scheduler, name string, answer func(In, int64) (Out, error), in In, want string) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			out, err := look(s, answer)(b.Context(), section, in)
			testkit.Must(b, err)
			if text, err := json.Marshal(out); err != nil || !strings.Contains(string(text), want) {
				b.Fatalf("%s is missing from %.300s: %v", want, text, err)
			}
		}
	})
}
