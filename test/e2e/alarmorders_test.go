package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

const twoAlarms = `alarms:
  rules:
    - {name: high, when: 'point("gauge/level") > 10', severity: critical}
    - {name: idle, when: 'point("mixer/speed") == 0'}
policy:`

func TestG13AnAcknowledgementOfAPausedPolicyIsAnsweredTrulyAndCounts(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:", twoAlarms)
	for _, service := range []string{"broker", "policy", "modbus", "alarms"} {
		p.serve(service)
	}
	p.awaitOutput("rule:high", "alarms")
	ann := p.connect("ann")
	p.services["policy"].pause()
	_, err := ann.OrderAlert(t.Context(), contracts.Alert{ID: "rule:high", Target: "gauge/level"}, contracts.Order{Kind: contracts.OrderAcknowledge})
	p.services["policy"].resume()
	if err == nil || !strings.Contains(err.Error(), "not known yet") {
		t.Fatalf("ann was told %v", err)
	}
	// On a slow machine the order may be too old by now. Either way the two must agree.
	testkit.Until(t, "the policy has journaled the order", func() bool { return p.audit("gauge/level") != nil })
	if slices.Equal(p.audit("gauge/level"), []string{"rejected"}) {
		p.cli("alarms", "ack", "rule:high", "--as", "ann").succeeds()
	}
	p.awaitOutput("acknowledged by ann", "alarms")
}

func TestG11AlarmOrdersTakeARoleAndTheConsoleOffersNoOthers(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:", twoAlarms)
	passwords := map[string]string{}
	for name, flags := range map[string][]string{"eve": nil, "bob": {"--role", "operator"}, "amy": {"--role", "approver"}} {
		passwords[name] = strings.TrimSpace(p.cli(append([]string{"person", "add", name}, flags...)...).succeeds())
	}
	_, at := p.up()
	p.awaitOutput("rule:high", "alarms")
	p.awaitOutput("rule:idle", "alarms")
	for name, want := range map[string][2]int{"eve": {0, 0}, "bob": {2, 1}, "amy": {2, 2}} {
		page := consolePage(t, at, name, passwords[name], "/alarms")
		testkit.Contains(t, page, "alarm:rule:high")
		offered := func(order string) int { return strings.Count(page, `id="`+order+`:rule:`) }
		if got := [2]int{offered("acknowledge"), offered("shelve")}; got != want {
			t.Errorf("%s may acknowledge and shelve %v alarms, and not %v", name, got, want)
		}
	}

	shelve := func(alarm, name string) *process {
		return p.cli("alarms", "shelve", alarm, "--for", "1h", "--reason", "known", "--as", name)
	}
	shelve("high", "eve").fails("role")
	p.cli("alarms", "ack", "high", "--as", "eve").fails("role")
	shelve("high", "bob").fails("approver")
	shelve("idle", "bob").succeeds()
	shelve("high", "amy").succeeds()
	if got := p.audit("gauge/level"); !slices.Equal(got, []string{"rejected", "rejected", "shelved"}) {
		t.Errorf("the journal has %v", got)
	}
}
