package importer

import (
	"fmt"
	"strings"
	"testing"
)

func shown(text string, options Options) string {
	rows, _, err := Read("orders.csv", strings.NewReader(text), options)
	if err != nil {
		return err.Error()
	}
	var lines []string
	for _, r := range rows {
		lines = append(lines, fmt.Sprintf("%s|%s|%s|%v|%v|%d|%s", r.Reference, r.Title, r.Customer, r.Due, r.Estimate, r.Priority, r.Status))
	}
	return strings.Join(lines, " / ")
}

func TestOrdersReadTheSameHoweverTheyAreSaved(t *testing.T) {
	const want = "A-1|Shaft, long|Müller|2030-03-04|1.5|2|open / A-2|Cap||2030-03-25|1200|0|done"
	for name, text := range map[string]string{
		"clean": "reference,title,customer,due_date,estimated_hours,priority,status\nA-1,\"Shaft, long\",Müller,2030-03-04,1.5,2,open\nA-2,Cap,,2030-03-25,1200,,done\n",
		"German": "\uFEFFAufträge März;;\r\n\r\nAuftrags-Nr.;Kunde;Bezeichnung;Menge;Liefertermin;Stunden;Priorität;Status\r\n" +
			"A-1;Müller;Shaft, long;4;04.03.2030;1,5 Std.;hoch;Freigegeben\r\n;;;\r\nA-2;;Cap;9;25.03.30;1.200;;Erledigt\r\nSumme;;;13;;1.201,5\r\n",
		"a report": "ID\tWO #\tItem\tDescription\tCustomer\tCustomer Name\tDue\tEst. Hrs\tPrio\tStatus\n---\t---\n7\tA-1\tX1\tShaft, long\tC1\tMüller\t3/4/2030 12:00:00 AM\t1:30\t2 - High\tReleased\nPage 1 of 2\n" +
			"ID\tWO #\tItem\tDescription\tCustomer\tCustomer Name\tDue\tEst. Hrs\tPrio\tStatus\n8\tA-2\tX2\tCap\t\t\t3/25/2030\t72000 min\t\tCOMPLETE\n(2 rows affected)\n",
	} {
		if got := shown(text, Options{}); got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestEachErrorNamesItsRowAndColumn(t *testing.T) {
	got := shown(`Order,Title,Due,Hours,Priority,Status
1,Good,2030-01-01,1
2,,03/04/2030,2 days
3,Late,9999-12-31,0,7,REL
01,Twin,2030-01-01,1
4,Comma,2030-01-01,1,5,3,open
1.23457E+11,#N/A,2030-01-01,1
Forgotten
`, Options{})
	for _, want := range []string{
		"line 3, column B (Title): it is empty",
		`line 3, column C (Due): "03/04/2030" could be 3 April 2030 (--date-order dmy) or 4 March 2030 (--date-order mdy)`,
		"line 3, column D (Hours): ", "line 4, column C (Due): 9999-12-31 is not within", "line 4, column D (Hours): the hours must be above 0",
		"line 4, column E (Priority): a priority is from 1", `line 4, column F (Status): "REL" is not a status`,
		"line 5, column A (Order): line 2 has the reference", `line 6, column G: "open" has no header`,
		"line 7, column A (Order): ", "line 7, column B (Title): ", "line 8, column C (Due): it is empty",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestColumnsAreNeverGuessed(t *testing.T) {
	for _, c := range []struct{ text, columns, want string }{
		{"Title,Due,Duration\nCap,2030-01-01,90", "", "--column estimated_hours=HEADER"},
		{"Title,Due,Duration,Status\nCap,2030-01-01,90,REL", "estimated_hours=duration status=", "|Cap||2030-01-01|90|0|"},
		{"Title,Deadline,Delivery date,Hours\nCap,2030-01-01,2030-01-02,1", "", "B (Deadline) and C (Delivery date) could each be the due_date"},
		{"Job,Due,Hours\nCap,2030-01-01,1", "title=Job", "|Cap||2030-01-01|1|0|"},
		{"Title,Due,Hours\nCap,2030-01-01,1", "customer=Buyer", "no column is the customer"},
		{"Title,Due,Hours\nCap,2030-01-01,1", "hours=Hours", "did you mean estimated_hours?"},
		{"Title,Due,Hours\nCap,2030-01-01,1\ncap,2030-01-01,2", "", "line 2 has the same title, customer and due date"},
		{"Title,Due,Hours\n", "", "no order below the header"},
	} {
		if got := shown(c.text, Options{Column: strings.Fields(c.columns)}); !strings.Contains(got, c.want) {
			t.Errorf("%q with %q: got %s, want %s", c.text, c.columns, got, c.want)
		}
	}
}
