package importer

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/services/scheduler/internal/plan"
)

// Orders that are imported are sound, and read the same from a clean export.
func FuzzOrders(f *testing.F) {
	f.Add("reference,title,customer,due_date,estimated_hours,priority,status\nA-1,\"Shaft, long\",Müller,2030-03-04,1.5,2,open\n")
	f.Add("Aufträge\nAuftrags-Nr.;Bezeichnung;Liefertermin;Stunden;Priorität\nA-1;Welle;25.03.30;1,5 Std.;hoch\nSumme;;;1,5\n")
	f.Add("Title\tDue\tHours\nCap\t3/25/2030 12:00 AM\t1:30\nLid\t4 Mar 2030\t90 min\n")
	f.Fuzz(func(t *testing.T, text string) {
		rows, _, err := Read("orders.csv", strings.NewReader(text), Options{})
		if err != nil {
			return
		}
		clean, seen := [][]string{{"reference", "title", "customer", "due_date", "estimated_hours"}}, map[string]bool{}
		for _, r := range rows {
			if err := errors.Join(plan.CheckText(r.Title), r.Due.Check(), plan.CheckEstimate(r.Estimate)); err != nil || r.Title == "" || seen[r.Identity()] {
				t.Fatalf("%+v is imported: %v", r, err)
			}
			clean, seen[r.Identity()] = append(clean, []string{r.Reference, r.Title, r.Customer, fmt.Sprint(r.Due), fmt.Sprint(r.Estimate)}), true
		}
		var export bytes.Buffer
		if err := csv.NewWriter(&export).WriteAll(clean); err != nil {
			t.Fatal(err)
		}
		again, _, err := Read("orders.csv", &export, Options{})
		if err != nil || len(again) != len(rows) {
			t.Fatalf("%q gives %v: %v", clean, again, err)
		}
		for i, r := range rows {
			if a := again[i]; a.Identity() != r.Identity() || a.Due != r.Due || a.Estimate != r.Estimate {
				t.Errorf("%+v comes back as %+v", r, a)
			}
		}
	})
}
