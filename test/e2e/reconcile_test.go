package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

// runWrite is one write of a run, as the journal has it.
type runWrite struct {
	run, target string
	value       string
}

// journaled returns the outcomes of each command's records and of each write of a run, once every permit has its result.
func (c *campaign) journaled() (commands map[string][]contracts.Status, steps map[runWrite][]contracts.Status) {
	testkit.Eventually(c.t, func() error {
		commands, steps = map[string][]contracts.Status{}, map[runWrite][]contracts.Status{}
		byID := map[[2]string]runWrite{}
		for line := range strings.Lines(c.cli("audit", "export").succeeds()) {
			r := decode[struct {
				record
				Details journal.Details `json:"details"`
			}](c.t, line)
			d := r.Details
			switch {
			case d.Count > 0 || !slices.Contains([]string{contracts.ActionWrite, contracts.ActionWriteMany, contracts.ActionRunProcedure}, r.Action):
			case d.Run == "":
				commands[d.CommandID] = append(commands[d.CommandID], contracts.Status(r.Outcome))
			default:
				id := [2]string{d.CommandID, r.Target}
				byID[id] = cmp.Or(byID[id], runWrite{d.Run, r.Target, d.Value.String()})
				steps[byID[id]] = append(steps[byID[id]], contracts.Status(r.Outcome))
			}
		}
		for _, all := range slices.Concat(slices.Collect(maps.Values(commands)), slices.Collect(maps.Values(steps))) {
			if last := all[len(all)-1]; last == "permitted" || last == contracts.StatusRunning {
				return fmt.Errorf("a command has no result after %v", all)
			}
		}
		return nil
	})
	return commands, steps
}

// arrived lists the values that reached each point, in their order.
func (c *campaign) arrived() map[string][]int {
	writes := map[string][]int{}
	add := func(target string, value int) { writes[target] = append(writes[target], value) }
	for _, w := range c.devices.Writes() {
		add(map[byte][]string{1: {"mixer/speed", "mixer/trim"}, 2: {"siren/horn"}}[w.Unit][w.Address], int(w.Values[0]))
	}
	for _, w := range c.doser.Writes() {
		for i, value := range w.Values {
			add("doser/"+[]string{"salt", "sugar", "yeast", "malt"}[w.Address+i], int(value))
		}
	}
	for _, w := range c.plc.Writes() {
		add("oven/MAIN.stRecipe.nBatchSize", int(w.Data[0])|int(w.Data[1])<<8)
	}
	for _, w := range c.line.Writes() {
		add(strings.NewReplacer("Line.Speed", "line1/rate", "Line.", "line1/").Replace(w.Path), int(w.Value.(uint16)))
	}
	testkit.Must(c.t, c.floor.conn.Ping(c.t.Context()))
	for _, payload := range c.floor.on("cmnd/dimmer") {
		n, _ := strconv.Atoi(payload)
		add("dimmer/glow", n)
	}
	for _, on := range c.module.Writes() {
		add("module/relay", map[bool]int{true: 1}[on])
	}
	return writes
}

func says(in []contracts.Status, statuses ...contracts.Status) bool {
	return slices.ContainsFunc(in, func(s contracts.Status) bool { return slices.Contains(statuses, s) })
}

// sending is a value on its way to a point.
type sending struct {
	target string
	value  int
}

// reconcile returns how often each thing happened.
func (c *campaign) reconcile() map[string]int {
	t := c.t
	commands, steps := c.journaled()
	testkit.Until(t, "the horn is off", func() bool { return c.gauge.Get(modbussim.Coils, 0) == 0 })
	c.cli("audit", "verify").succeeds()
	arrived, counts := c.arrived(), map[string]int{}

	// A value was sent at least as often as it is known to be, and at most as often as it may have been.
	least, most, sent := map[sending]int{}, map[sending]int{}, map[sending]int{}
	account := func(s sending, records, told []contracts.Status) {
		permit, both := slices.Index(records, "permitted"), slices.Concat(records, told)
		if permit >= 0 && (says(records[permit+1:], "permitted") || s.value > 60000) {
			t.Errorf("%v is journaled as %v", s, records)
		}
		if permit >= 0 && !says(slices.Concat(records[permit:], told), contracts.StatusFailed, contracts.StatusRejected, contracts.StatusCancelled, contracts.StatusExpired) {
			most[s]++
		}
		if says(both, contracts.StatusApplied, contracts.StatusSent, contracts.StatusMismatch) {
			least[s]++
		}
	}
	for step, records := range steps {
		value, err := strconv.Atoi(step.value)
		if account(sending{step.target, value}, records, nil); says(records, "permitted") && (err != nil || !says(commands[step.run], "permitted")) {
			t.Errorf("%v is permitted, and its run is journaled as %v", step, commands[step.run])
		}
	}
	var halfDone []string
	for _, a := range c.agents {
		for id, told := range a.told {
			records, kind := commands[id], "commands"
			delete(commands, id)
			if a.run == nil {
				account(sending{a.device + "/" + a.point, a.values[id]}, records, told)
			} else {
				kind = "runs"
				c.judgeRun(a, id, records, arrived)
			}
			if a.isFrame && says(records, "permitted") && a.values[id] <= 60000 {
				for _, target := range a.run {
					most[sending{target, a.values[id]}]++
				}
			}
			for _, status := range told {
				if status != "" && status != contracts.StatusUnknown && status != contracts.StatusRunning && !says(records, status) {
					t.Errorf("the agent was told %v of %s, and the journal has %v", told, id, records)
				}
			}
			if len(records) > 0 && records[len(records)-1] == contracts.StatusPartial {
				halfDone = append(halfDone, id)
			}
			counts[kind+" that ended "+string(cmp.Or(told[len(told)-1], "unsent"))]++
		}
	}
	if len(commands) > 0 {
		t.Errorf("nobody asked for %v", commands)
	}
	for target, values := range arrived {
		for _, value := range values {
			sent[sending{target, value}]++
			counts["writes"]++
		}
	}
	delete(sent, sending{"siren/horn", 0}) // the return of a timed write may be repeated
	for _, s := range slices.Concat(slices.Collect(maps.Keys(sent)), slices.Collect(maps.Keys(least))) {
		if sent[s] < least[s] || sent[s] > most[s] {
			t.Errorf("%s was sent %d %d times; the permits and outcomes allow %d to %d", s.target, s.value, sent[s], least[s], most[s])
		}
	}
	counts["values exported"] = c.judgeExport(arrived)
	counts["notes kept"], counts["watches kept"] = c.judgeNotices(halfDone)
	return counts
}

// judgeRun holds a run's status, and those of its steps, to what its points were sent. No other run has its value.
func (c *campaign) judgeRun(a *agent, id string, records []contracts.Status, arrived map[string][]int) {
	value, all := a.values[id], slices.Concat(records, a.told[id])
	for _, target := range a.run {
		sent := append([]int{0}, arrived[target]...)
		i := slices.Index(sent, value)
		isPutBack := i > 0 && i+1 < len(sent) && sent[i+1] == sent[i-1]
		isWrong := says(all, contracts.StatusApplied, contracts.StatusSent) && (i < 0 || isPutBack) ||
			says(all, contracts.StatusRolledBack) && i > 0 && !isPutBack ||
			(says(all, contracts.StatusFailed, contracts.StatusRejected) || !says(records, "permitted")) && i > 0
		for _, step := range a.steps[id] {
			if step.Point == target && !step.OnFailure {
				isWrong = isWrong || step.Status == contracts.StatusApplied && i < 0 ||
					says([]contracts.Status{step.Status}, contracts.StatusNotDone, contracts.StatusFailed, contracts.StatusRejected) && i > 0
			}
		}
		if isWrong {
			c.t.Errorf("%s, for %d, is journaled as %v and told as %v with %+v, and around it %s was sent %v",
				id, value, records, a.told[id], a.steps[id], target, sent[max(i-1, 0):min(i+2, len(sent))])
		}
	}
}

// judgeExport holds that only numbers which a point has had were exported, and that its last one was.
func (c *campaign) judgeExport(arrived map[string][]int) (exported int) {
	for _, target := range []string{"mixer/speed", "mixer/trim", "doser/salt", "doser/malt", "line1/rate", "dimmer/glow"} {
		had := append([]int{0}, arrived[target]...)
		c.scada.awaitLast("acme/mill/"+target, fmt.Sprintf(`"value":%d,`, had[len(had)-1]))
		for _, payload := range c.scada.on("acme/mill/" + target) {
			if payload == "" && target == "line1/rate" {
				continue // its unit is the server's, which a driver that has just started does not know
			}
			r := decode[struct {
				Value   *int
				Quality string
			}](c.t, payload)
			if exported++; (r.Value != nil) != (r.Quality == "good") || r.Value != nil && !slices.Contains(had, *r.Value) {
				c.t.Errorf("%s was exported as %s", target, payload)
			}
		}
	}
	return exported
}

// judgeNotices makes the watches fire. Each note and watch that was confirmed must then show
// once in the timeline and no other twice, and each half-done run must be an alarm.
func (c *campaign) judgeNotices(halfDone []string) (notes, watches int) {
	c.doser.Unit(1).Set(modbussim.HoldingRegisters, 4, 1)
	reader, err := newCaller("http://"+c.mcp+"/mcp", c.token)
	testkit.Must(c.t, err)
	defer reader.close()
	expect := func(texts map[string]bool, tool, arguments string) (found int) {
		testkit.Eventually(c.t, func() error {
			answer, err := reader.call(tool, arguments)
			if found = 0; err != nil {
				return err
			}
			result := string(decode[struct {
				Result struct{ StructuredContent json.RawMessage }
			}](c.t, string(answer)).Result.StructuredContent)
			for text, confirmed := range texts {
				n := strings.Count(result, text)
				if found += n; n > 1 || confirmed && n == 0 {
					return fmt.Errorf("%s has %q %d times: %s", tool, text, n, result)
				}
			}
			return nil
		})
		return found
	}
	alarms := map[string]bool{}
	for _, id := range halfDone {
		alarms[fmt.Sprintf(`/claude/%s","kind":"run_partial"`, id)] = true
	}
	expect(alarms, "get_active_alerts", `{"limit":1000}`)
	return expect(c.notes, "get_events", `{"since":"1d","kinds":["note"],"limit":500}`), expect(c.watches, "get_events", `{"since":"1d","kinds":["alarm"],"limit":500}`)
}
