package e2e

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/simulator"
)

// simulatedPast is the simulator's own record, from which right answers are worked out.
type simulatedPast struct{ history.Simulation }

func pastOf(a asker) simulatedPast {
	until := decode[history.Simulated](a.t, a.ask("get_alarm_history", `{"since":"1h"}`)).SimulatedUntil
	if until.IsZero() {
		a.t.Fatal("the demo's past is not marked as simulated")
	}
	return simulatedPast{simulator.Past(0, until.UTC())}
}

func (p simulatedPast) samples(point string) []history.Sample {
	return p.Points[slices.IndexFunc(p.Points, func(one history.Past) bool { return one.Device+"/"+one.Point == point })].Samples
}

func (p simulatedPast) at(point string, at time.Time) (n float64) {
	for _, s := range p.samples(point) {
		if !s.Time.After(at) {
			n, _ = s.Value.AsFloat()
		}
	}
	return n
}

func (p simulatedPast) becomes(point, value string) (times []time.Time) {
	for _, s := range p.samples(point)[1:] {
		if strings.Trim(s.Value.JSON(), `"`) == value {
			times = append(times, s.Time)
		}
	}
	return times
}

// lasted gives the seconds for which a point had each value in a period, and how often it took each.
// A change at the period's first instant belongs to it, and one at its last to the next.
func (p simulatedPast) lasted(point string, from, to time.Time) (seconds, times map[string]float64) {
	seconds, times = map[string]float64{}, map[string]float64{}
	all := append(slices.Clone(p.samples(point)), history.Sample{Time: to})
	for i, s := range all[:len(all)-1] {
		value := strings.Trim(s.Value.JSON(), `"`)
		if span := min(all[i+1].Time.Unix(), to.Unix()) - max(s.Time.Unix(), from.Unix()); span > 0 {
			if seconds[value] += float64(span); i > 0 && !s.Time.Before(from) {
				times[value]++
			}
		}
	}
	return seconds, times
}

func (p simulatedPast) extremes(point string, from, to time.Time) (low, high float64) {
	low, high = p.at(point, from), p.at(point, from)
	for _, s := range p.samples(point) {
		if n, ok := s.Value.AsFloat(); ok && s.Time.After(from) && s.Time.Before(to) {
			low, high = min(low, n), max(high, n)
		}
	}
	return low, high
}

type trendsAnswer struct {
	Times  []time.Time
	Until  time.Time
	Shifts []string
	Series []struct {
		Point                      string
		Min, Max, Increase, Starts []float64
		HoursOn                    []float64 `json:"hours_on"`
		States                     []map[string]float64
		Exact, Incomplete          []bool
	}
}

// question counts what its answer costs.
type question struct {
	*testing.T
	agent        asker
	calls, bytes int
}

// ask makes one call, whose arguments are a format, in which a time is RFC 3339.
func (q *question) ask(tool, format string, args ...any) string {
	q.Helper()
	for i, arg := range args {
		if at, isTime := arg.(time.Time); isTime {
			args[i] = at.Format(time.RFC3339)
		}
	}
	text := q.agent.ask(tool, fmt.Sprintf(format, args...))
	q.calls, q.bytes = q.calls+1, q.bytes+len(text)
	return text
}

func (q *question) trends(format string, args ...any) trendsAnswer {
	q.Helper()
	text := q.ask("get_trends", format, args...)
	answer := decode[trendsAnswer](q, text)
	if len(answer.Series) == 0 || slices.Contains(answer.Series[0].Exact, false) {
		q.Fatalf("it is not exact: %s", text)
	}
	return answer
}

func (q *question) near(what string, got, want float64) {
	q.Helper()
	if math.Abs(got-want) > 0.001 {
		q.Errorf("%s is %v, and should be %v", what, got, want)
	}
}

func (q *question) has(text string, parts ...string) {
	q.Helper()
	testkit.Contains(q, text, parts...)
}

func TestTheDemosQuestionsGetRightAnswersWithinTheirBudgets(t *testing.T) {
	t.Parallel()
	_, at := startDemo(t, "--allow-writes")
	a := asker{t, agentSession(t, at.MCP, at.Token, "")}
	past := pastOf(a)
	a.await("get_overview", `{}`, `"name":"silo-7","state":"critical"`, `"name":"pump-1","state":"running"`, `"id":"silo_temperature:silo-7"`)
	trip, closed := past.becomes("vfd1/fault_code", "ran_dry")[0], past.becomes("plc/inlet_open", "false")[0]
	from, to := past.Until.Add(-47*time.Hour).Truncate(time.Hour), past.Until.Truncate(time.Hour)
	stamp := func(at time.Time) string { return `"` + at.Format(time.RFC3339) + `"` }
	answer := func(name string, calls, bytes int, check func(*question)) {
		t.Run(name, func(t *testing.T) {
			q := &question{T: t, agent: asker{t, a.ClientSession}}
			if check(q); q.calls > calls || q.bytes > bytes {
				t.Errorf("the budget is %d calls and %d bytes", calls, bytes)
			}
			t.Logf("%d calls, %d bytes", q.calls, q.bytes)
		})
	}
	// says is a question that one call answers.
	says := func(name string, bytes int, tool, args string, parts ...string) {
		answer(name, 1, bytes, func(q *question) { q.has(q.ask(tool, "%s", args), parts...) })
	}

	says("what is going on", 4000, "get_overview", `{}`, `"value":"32.1 °C"`, `"name":"silo-4","state":"incomplete"`, `"name":"pump-2","state":"stopped"`, `"holds":[]`)
	says("what may I do", 4000, "find_points", `{"writable":true}`, `"min":0,"max":3000`, `"approval":["start"]`, "switch-to-pump-2")
	says("find every pressure", 1000, "find_points", `{"query":"pressure"}`, `"factory_sensor/pressure"`, `"plc/pressure","value":3.8,"unit":"bar"`, `"total":2`)
	answer("why did the pump trip", 3, 10_000, func(q *question) {
		when := decode[insight.Events](q, q.ask("get_events", `{"since":"48h","about":"pump-1","kinds":["alarm"]}`)).Events[0].Time
		q.near("the trip's error in seconds", when.Sub(trip).Seconds(), 0)
		changes := q.ask("find_changes", `{"since":%q,"until":%q,"area":"booster"}`, when.Add(-30*time.Minute), when.Add(5*time.Minute))
		q.has(changes, `"plc/level"`, `"after":"ran_dry"`, `"simulated_until"`)
		if first := decode[history.Changes](q, changes).First; !slices.Contains(first, "plc/inlet_open") {
			q.Errorf("the first to move are %v", first)
		}
		q.has(q.ask("get_events", `{"since":%q,"until":%q,"about":"booster"}`, when.Add(-30*time.Minute), when.Add(5*time.Minute)),
			stamp(trip)+`,"kind":"state","target":"vfd1/fault_code","text":"none → ran_dry"`, stamp(closed)+`,"kind":"changed_elsewhere","target":"plc/inlet_open"`)
	})
	for _, step := range []string{"shift", "day"} {
		answer("kWh per "+step, 1, 2000, func(q *question) {
			got := q.trends(`{"points":["plc/energy"],"since":%q,"until":%q,"step":%q,"stats":["increase"]}`, from, to, step)
			for i, end := range append(got.Times[1:], got.Until) {
				q.near("the energy up to "+stamp(end), got.Series[0].Increase[i], past.at("plc/energy", end)-past.at("plc/energy", got.Times[i]))
				if step == "shift" && got.Shifts[i] != []string{"night", "early", "late", "night"}[(got.Times[i].Hour()+2)/8] {
					q.Errorf("the shift at %v is %s", got.Times[i], got.Shifts[i])
				}
			}
		})
	}
	for name, point := range map[string]string{"starts and run hours": "pump-*", "how many batches": "mixer/batch_running", "has the fan run": "fan-7-1"} {
		answer(name, 1, 2000, func(q *question) {
			for _, s := range q.trends(`{"points":[%q],"since":%q,"until":%q,"stats":["starts","hours_on"]}`, point, from, to).Series {
				seconds, times := past.lasted(s.Point, from, to)
				q.near(s.Point+"'s starts", s.Starts[0], times["true"])
				q.near(s.Point+"'s hours", s.HoursOn[0], seconds["true"]/3600)
			}
		})
	}
	answer("write the handover", 2, 8000, func(q *question) {
		q.has(q.ask("get_overview", `{}`), "silo-7 has passed its critical limit")
		q.has(q.ask("get_events", `{"since":%q}`, trip.Add(-4*time.Hour)), stamp(trip), "pump-1 signals a fault", "lost its pressure", "plantbus started", `"simulated_until"`)
	})
	says("tell me at 80%", 500, "add_watch", `{"condition":"point(\"plc/level\") > 80","message":"The tank is full."}`, `"already_holds":false`)

	// A maintenance engineer
	for name, point := range map[string]string{"which faults has the drive had": "vfd1/fault_code", "how long was the inlet closed": "inlet/state", "what was the mixer set to": "mixer/mode"} {
		answer(name, 1, 1000, func(q *question) {
			got := q.trends(`{"points":[%q],"since":%q,"until":%q,"stats":["states"]}`, point, from, to).Series[0].States[0]
			seconds, _ := past.lasted(point, from, to)
			for value, want := range seconds {
				q.near("the time as "+value, got[value], want)
			}
		})
	}
	for name, point := range map[string]string{"how low did the tank get": "plc/level", "how low did the pressure get": "plc/pressure", "what was the peak power": "station/power", "how fast has silo 7 warmed": "silo-7/max_temp_c"} {
		answer(name, 1, 1000, func(q *question) {
			got := q.trends(`{"points":[%q],"since":%q,"until":%q,"step":"day","stats":["min","max"]}`, point, from, to)
			for i, end := range append(got.Times[1:], got.Until) {
				low, high := past.extremes(point, got.Times[i], end)
				q.near("the least", got.Series[0].Min[i], low)
				q.near("the most", got.Series[0].Max[i], high)
			}
		})
	}
	says("was the key in local", 1000, "get_events", `{"since":"48h","about":"key_in_remote"}`, stamp(past.becomes("plc/key_in_remote", "false")[0]), stamp(past.becomes("plc/key_in_remote", "true")[0]))
	says("who closed the inlet", 1000, "get_events", `{"since":"48h","about":"inlet","kinds":["command","changed_elsewhere"]}`, stamp(closed)+`,"kind":"changed_elsewhere"`, "close inlet", `"total":2`)
	says("was the station quiet before", 500, "find_changes", fmt.Sprintf(`{"since":%s,"until":%s,"area":"booster"}`, stamp(closed.Add(-time.Hour)), stamp(closed.Add(-5*time.Minute))), `"changes":[]`)

	// The keeper of the silos
	hot := slices.IndexFunc(past.samples("silo-7/max_temp_c"), func(s history.Sample) bool { n, _ := s.Value.AsFloat(); return n > 30 })
	says("since when is silo 7 critical", 1500, "get_events", `{"since":"48h","about":"silo-7","kinds":["alarm"]}`, stamp(past.samples("silo-7/max_temp_c")[hot].Time)+`,"kind":"alarm","target":"silo-7","text":"silo_temperature worsened`)
	says("can silo 4 be trusted", 1000, "get_trends", `{"points":["silo-4/max_temp_c"],"since":"48h","step":"day","stats":["max"]}`, `"incomplete":[false,`, "true]")
	says("when did its probe fail", 2000, "get_history", `{"device":"silo4_module","register":"cable8_p2","since":"47h","step":"day"}`, `"from":`+stamp(past.Until.Add(-20*time.Hour)), "sensor_fault")

	// An operator, and a planner
	says("how is the booster", 3000, "get_overview", `{"area":"booster"}`, `"name":"inlet","state":"open"`, `"alerts":[]`)
	says("may I stop the last pump", 2000, "trigger_motor_action", `{"motor_id":"pump-1","action":"stop"}`, `"would_execute":false`, "Only a person stops the last pump")
	says("wait for pressure", 500, "wait_for", `{"condition":"point(\"plc/pressure\") > 3.5"}`, `"met":true`)
	says("tell the next shift", 500, "add_note", `{"text":"Mind the inlet.","about":"inlet"}`, "demo-agent: Mind the inlet.")
	says("what was noted", 1000, "get_events", `{"since":"48h","kinds":["note"]}`, "Mind the inlet.", `demo-agent began to watch for point(\"plc/level\") > 80: The tank is full.`, `"total":2`)
	says("a name that is misspelled", 500, "get_events", `{"since":"1h","about":"pmup-1"}`, "pump-1")

	// An auditor
	says("did anybody command anything", 500, "get_events", `{"since":"49h","kinds":["command","hold"]}`, `"events":[]`)
	answer("do the live values go on from the past", 1, 1500, func(q *question) {
		points := []string{"plc/level", "plc/pressure", "plc/flow", "vfd1/speed", "vfd2/speed_ref", "mixer/water", "silo-7/max_temp_c", "silo-4/avg_temp_c", "plc/energy"}
		list, _ := json.Marshal(points)
		for i, r := range decode[struct{ Readings []struct{ Value float64 } }](q, q.ask("read_points", `{"points":%s}`, list)).Readings {
			step := r.Value - past.at(points[i], past.Until)
			if points[i] != "plc/energy" || step < 0 || step > 0.1+4*time.Since(past.Until).Hours() {
				q.near(points[i]+"'s step", step, 0)
			}
		}
	})
	testkit.Eventually(t, func() error {
		if text := a.ask("get_trends", `{"points":["pump-1"],"since":"24h","stats":["hours_on"]}`); strings.Contains(text, "exact") || !strings.Contains(text, "hours_on") {
			return fmt.Errorf("the past does not join the present: %s", text)
		}
		return nil
	})
}

func TestTheConsoleSaysWhereThePastIsSimulated(t *testing.T) {
	t.Parallel()
	_, at := startDemo(t)
	pastOf(asker{t, agentSession(t, at.MCP, at.Token, "")})
	for path, marks := range map[string]int{"/timeline?since=24h": 1, "/trends?point=plc/level&since=24h": 2} {
		testkit.Eventually(t, func() error {
			if n := strings.Count(consolePage(t, at, at.Approver, at.Password, path), "simulated past"); n != marks {
				return fmt.Errorf("%s says so %d times, and not %d", path, n, marks)
			}
			return nil
		})
	}
}

func TestOnlyAnEmptyHistoryOfTheDemoGetsAPast(t *testing.T) {
	t.Parallel()
	state := t.TempDir()
	var answers [2]string
	for i := range answers {
		demo, at := startDemo(t, "--state", state, "--seed", fmt.Sprint(i))
		a := asker{t, agentSession(t, at.MCP, at.Token, "")}
		until := pastOf(a).Until
		answers[i] = a.ask("get_trends", fmt.Sprintf(`{"points":["plc/flow"],"since":%q,"until":%q}`, until.Add(-40*time.Hour).Format(time.RFC3339), until.Add(-time.Hour).Format(time.RFC3339)))
		demo.stop()
	}
	if answers[0] != answers[1] || !strings.Contains(answers[0], "mean") {
		t.Errorf("the past was\n%s\nand is\n%s", answers[0], answers[1])
	}
	p := newPlant(t)
	p.edit("policy:", "historian: {demo_past: true}\npolicy:")
	p.cli("check").fails("only the site demo")
}
