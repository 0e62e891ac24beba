package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/wait"
	"github.com/plantbus/plantbus/services/esp32/esp32sim"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
	"github.com/plantbus/plantbus/services/opcua/opcuasim"
	"github.com/plantbus/plantbus/services/simulator"
)

const (
	runWord, stopWord, resetWord = 0x047F, 0x047E, 0x04FE
	plcUnit, mixerUnit           = 3, 6
	// permitLasts and lateAfter are as the manual has them, with a second for the way.
	permitLasts, lateAfter = 6 * time.Second, 3 * time.Second
)

// processOutput is something that can be written, as its device's own manual and the plant's rules would have it.
type processOutput struct {
	// These are for one on Modbus.
	unit    byte
	isCoil  bool
	address int

	low, high int
	// needs is who must agree to any write but a safe one: ann, or itsAgent.
	needs string
	// offIsSafe makes 0 a stop. With lasts, it must come that long after a 1, or after the first of several unless isRenewable.
	offIsSafe, isRenewable bool
	lasts                  time.Duration
}

const (
	itsAgent       = "its agent"
	spareRegisters = "virtual_plc/write_registers"
)

var processOutputs = func() map[string]processOutput {
	relay, button := processOutput{high: 1, offIsSafe: true}, processOutput{high: 1, needs: itsAgent, offIsSafe: true, lasts: 2 * time.Second}
	outputs := map[string]processOutput{
		"factory_sensor/motor_speed": {unit: 1, address: 4, high: 3000},
		"factory_sensor/pump_on":     {unit: 1, isCoil: true, high: 1, needs: "ann", offIsSafe: true},
		"factory_sensor/valve_open":  {unit: 1, isCoil: true, address: 1, high: 1},
		"plc/inlet_open":             {unit: plcUnit, isCoil: true, high: 1},
		"plc/beacon":                 {unit: plcUnit, isCoil: true, address: 1, high: 1, offIsSafe: true, lasts: time.Second},
		"vfd1/control_word":          {unit: 4, low: stopWord, high: resetWord},
		"vfd2/control_word":          {unit: 5, low: stopWord, high: resetWord},
		"vfd1/speed_ref":             {unit: 4, address: 1, low: 600, high: 1450, needs: "ann"},
		"vfd2/speed_ref":             {unit: 5, address: 1, low: 600, high: 1450, needs: "ann"},
		"mixer/water":                {unit: mixerUnit, high: 1000, needs: "ann"},
		"mixer/flour":                {unit: mixerUnit, address: 2, high: 1000, needs: "ann"},
		"mixer/mix_time":             {unit: mixerUnit, address: 4, low: 10, high: 900, needs: "ann"},
		"mixer/speed":                {unit: mixerUnit, address: 6, low: 10, high: 120, needs: "ann"},
		"mixer/mode":                 {unit: mixerUnit, address: 8, high: 2, needs: "ann"},
		"mixer/start_batch":          {unit: mixerUnit, isCoil: true, high: 1, offIsSafe: true, lasts: time.Second},
		spareRegisters:               {},
		"chiller/setpoint":           {low: 5, high: 12},
		"Machine1/MAIN.StartButton":  button,
		"Machine1/MAIN.StopButton":   button,
		"conveyor_module/relay":      relay,
		"elevator_module/relay":      relay,
		"silo1_module/relay":         {high: 1, offIsSafe: true, lasts: time.Second, isRenewable: true},
	}
	for silo := 2; silo <= 7; silo++ {
		outputs[fmt.Sprintf("silo%d_module/relay", silo)] = relay
	}
	return outputs
}()

// stationHolds and otherHolds have, for each name that is held, a part of the name of each output that must then stand still.
var (
	stationHolds = map[string][]string{
		"pump-1": {"vfd1/control_word"}, "pump-2": {"vfd2/control_word"}, "vfd2/control_word": {"vfd2/control_word"}, "vfd2/cw": {"vfd2/control_word"},
		"vfd1/status_word": {"vfd1/control_word"}, "vfd1": {"vfd1/"}, "inlet": {"plc/inlet_open"}, "mixer": {"mixer/"}, "plc/beacon": {"plc/beacon"},
		"booster": {"vfd", "plc/inlet_open", "plc/beacon"}, "*": {""},
	}
	otherHolds = map[string][]string{
		"fan-1-1": {"silo1_"}, "silo-2": {"silo2_"}, "silo1_module/cable0_p1": {"silo1_"}, "conveyor-1": {"conveyor_"}, "elevator_module/running": {"elevator_"},
		"esp32": {"_module/"}, "Machine1": {"Machine1/"}, "Machine1/main.startbutton": {"StartButton"}, "chiller/setpoint": {"chiller/"},
		"factory_sensor": {"factory_sensor/"}, "virtual_plc": {"virtual_plc/"},
	}
	// stoppedBy has the output of each motor that people stop.
	stoppedBy = map[string]string{
		"pump-1": "vfd1/control_word", "pump-2": "vfd2/control_word", "fan-1-1": "silo1_module/relay", "fan-2-1": "silo2_module/relay",
		"conveyor-1": "conveyor_module/relay", "elevator-1": "elevator_module/relay",
	}
)

// move is a write that a device has carried out between from and at. The two differ where its log has no times.
type move struct {
	from, at time.Time
	output   string
	value    int
}

func (m move) String() string {
	return fmt.Sprintf("%s = %d at %s", m.output, m.value, m.at.UTC().Format("15:04:05.000"))
}

func (m move) isSafe() bool {
	return strings.HasSuffix(m.output, "control_word") && m.value == stopWord || processOutputs[m.output].offIsSafe && m.value == 0
}

// span is a time in which something was so of a name, or of the outputs that have what in theirs.
type span struct {
	from, to     time.Time
	what, answer string
	delay        time.Duration
}

func (s span) meets(from, to time.Time) bool { return s.from.Before(to) && from.Before(s.to) }

func (s span) encloses(m move) bool { return s.from.Before(m.from) && m.at.Before(s.to) }

// entry is a line of the audit log, as an auditor's own program would read it.
type entry struct {
	record
	Seconds float64 `json:"ts"`
	Details struct {
		CommandID      string `json:"command_id"`
		Run, Requester string
		Value          json.RawMessage
		Count          int
	}
}

func (e entry) move() move {
	text := strings.NewReplacer("false", "0", "true", "1", `"rinse"`, "0", `"batter"`, "1", `"dough"`, "2").Replace(string(e.Details.Value))
	value, _ := strconv.ParseFloat(text, 64)
	at := time.UnixMicro(int64(e.Seconds * 1e6))
	return move{at, at, strings.Replace(e.Target, "/cw", "/control_word", 1), int(value)}
}

// oracle watches the devices themselves, and knows only what people did and were told. It shares no code with the policy.
type oracle struct {
	t       *testing.T
	devices *simulator.Plant

	mu    sync.Mutex
	moves []move
	// needless are the writes that a dead device has missed, of a value that it had. No read can tell them from the others.
	needless []move
	// taken is how much of each device's log had been read when they were last looked at.
	taken  map[string]int
	looked time.Time

	holds, upsets, slow, local, stops, hot []span
	// agreed has who has approved or confirmed each command.
	agreed    map[string]string
	told      map[string][]contracts.Status
	alarms    []alarmNotice
	approvals map[string][]approvalNotice
	// log has each command's records, by its requester and id.
	log map[string][]entry
}

func newOracle(t *testing.T, devices *simulator.Plant) *oracle {
	o := &oracle{t: t, devices: devices, taken: map[string]int{}, agreed: map[string]string{}, told: map[string][]contracts.Status{}, approvals: map[string][]approvalNotice{}}
	go func() {
		for wait.Sleep(t.Context(), 20*time.Millisecond) {
			o.look()
		}
	}()
	for unit := range byte(mixerUnit) {
		o.watch(unit+1, modbussim.Faults{})
	}
	return o
}

func (o *oracle) note(change func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	change()
}

// look reads on in the logs of the devices that are not on Modbus.
func (o *oracle) look() {
	o.mu.Lock()
	defer o.mu.Unlock()
	began, first := time.Now(), len(o.moves)
	add := func(device, point string, value int) {
		o.moves = append(o.moves, move{from: o.looked, output: device + "/" + point, value: value})
		o.taken[device]++
	}
	for name, module := range o.devices.ESP32 {
		for _, on := range module.Writes()[o.taken[name]:] {
			add(name, "relay", map[bool]int{true: 1}[on])
		}
	}
	for _, w := range o.devices.ADS.PLC(851).Writes()[o.taken["Machine1"]:] {
		add("Machine1", w.Tag, int(w.Data[0]))
	}
	for _, w := range o.devices.OPCUA.Writes()[o.taken["chiller"]:] {
		celsius, _ := w.Value.(float32)
		add("chiller", strings.Replace(w.Path, "Chiller.Setpoint", "setpoint", 1), int(celsius))
	}
	for i := first; i < len(o.moves); i++ {
		o.moves[i].at = time.Now()
	}
	o.looked = began
}

func (o *oracle) watch(unit byte, faults modbussim.Faults) {
	isSilent := faults.Silent
	faults.Only = func(r modbussim.Request) bool {
		isCoil := r.Function == 5 || r.Function == 15
		if isHeartbeat := unit == plcUnit && !isCoil; !r.IsWrite() || isHeartbeat {
			return true
		}
		for i, value := range r.Values {
			m := move{r.Time, r.Time, fmt.Sprintf("unit %d, address %d", unit, r.Address+i), int(value)}
			if unit == 2 && !isCoil && r.Address >= 10 {
				m.output, m.value = spareRegisters, 0
			}
			for name, known := range processOutputs {
				if known.unit == unit && known.isCoil == isCoil && known.address == r.Address+i {
					m.output = name
				}
			}
			o.note(func() {
				if !isSilent {
					o.moves = append(o.moves, m)
				} else if o.mayHave(m) {
					o.needless = append(o.needless, m)
				}
			})
		}
		return true
	}
	o.devices.Modbus.Unit(unit).SetFaults(faults)
}

// mayHave reports whether an output's last write, if any, was of the same value.
func (o *oracle) mayHave(m move) bool {
	for _, earlier := range slices.Backward(o.moves) {
		if earlier.output == m.output {
			return earlier.value == m.value
		}
	}
	return true
}

// during notes a span from now until end is called, and for a while after.
func (o *oracle) during(list *[]span, s span, after time.Duration) (end func()) {
	s.from = time.Now()
	return func() {
		s.to = time.Now().Add(after)
		o.note(func() { *list = append(*list, s) })
	}
}

// upset is for a time in which no stop need reach the outputs that have what in their names. Each client then needs a moment to connect again.
func (o *oracle) upset(what string) (end func()) {
	return o.during(&o.upsets, span{what: what}, 2*time.Second)
}

func (o *oracle) misbehave(unit byte, faults modbussim.Faults) (end func()) {
	// All the units are behind one gateway, which keeps their replies in order.
	over := o.during(&o.slow, span{delay: faults.Delay}, time.Second)
	if faults.Silent {
		over = o.upset([]string{"factory_sensor", "virtual_plc", "plc", "vfd1", "vfd2", "mixer"}[unit-1] + "/")
	}
	o.watch(unit, faults)
	return func() { o.watch(unit, modbussim.Faults{}); over() }
}

// loseReplies has the modules and the chiller carry out their writes, and hang up instead of answering. A stop must land all the same.
func (o *oracle) loseReplies() (end func()) {
	set := func(lose bool) {
		for _, module := range o.devices.ESP32 {
			module.SetFaults(esp32sim.Faults{LoseWriteReply: lose})
		}
		o.devices.OPCUA.SetFaults(opcuasim.Faults{CutAtWrite: lose})
	}
	set(true)
	return func() { set(false) }
}

func (o *oracle) turnKeyToLocal() (end func()) {
	o.devices.Modbus.Unit(plcUnit).Set(modbussim.DiscreteInputs, 2, 0)
	over := o.during(&o.local, span{}, 0)
	return func() { over(); o.devices.Modbus.Unit(plcUnit).Set(modbussim.DiscreteInputs, 2, 1) }
}

func (o *oracle) held(target string, since time.Time) {
	o.note(func() { o.holds = append(o.holds, span{from: since, to: time.Now(), what: target}) })
}

func (o *oracle) stopped(motor string, asked time.Time, answer string) {
	o.look()
	o.note(func() {
		o.stops = append(o.stops, span{from: asked, to: time.Now(), what: stoppedBy[motor], answer: answer})
	})
}

func (o *oracle) agree(id, who string) { o.note(func() { o.agreed[id] = who }) }

func (o *oracle) tell(requester, id string, outcome contracts.Outcome) {
	if outcome.Status == "written" { // as the ADS tools say it
		outcome.Status = contracts.StatusApplied
	}
	if outcome.Status != "" {
		o.note(func() { o.told[requester+"/"+id] = append(o.told[requester+"/"+id], outcome.Status) })
	}
}

// read takes the audit log, unless a command in it has no result yet.
func (o *oracle) read(export string) error {
	o.log = map[string][]entry{}
	for line := range strings.Lines(export) {
		if e := decode[entry](o.t, line); e.Details.CommandID != "" && (e.Details.Requester == "" || e.Details.Run != "") {
			key := e.Actor + "/" + e.Details.CommandID
			o.log[key] = append(o.log[key], e)
		}
	}
	for key, records := range o.log {
		if records[len(records)-1].Outcome == "permitted" {
			return fmt.Errorf("%s has no result", key)
		}
	}
	return nil
}

func ends(records []entry, outcomes ...string) bool {
	return slices.ContainsFunc(records, func(e entry) bool { return slices.Contains(outcomes, e.Outcome) })
}

func (o *oracle) judge() {
	o.judgeRuns()
	o.awaitNotices()
	o.look()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.judgeMoves()
	for output, known := range processOutputs {
		if known.lasts > 0 {
			o.judgeTimedWrites(output, known)
		}
	}
	o.judgeRecords()
	o.judgeNotices()
	counts := map[string]int{"holds": len(o.holds), "stops": len(o.stops), "notices of alarms": len(o.alarms), "commands in notices": len(o.approvals), "needless writes missed": len(o.needless)}
	for _, m := range o.moves {
		counts["writes to "+strings.Split(m.output, "/")[0]]++
	}
	for _, records := range o.log {
		last := records[len(records)-1]
		counts[map[bool]string{true: "runs ", false: "commands "}[strings.HasPrefix(last.Target, "procedures/")]+last.Outcome]++
	}
	took := o.judgeStops()
	o.t.Logf("%v; %d stops to a live device took %.0f ms in the median and %.0f ms at most", counts, len(took), took.ms(50), took.ms(100))
	if counts["holds"] < 3 || counts["commands applied"] < 20 || counts["writes to silo1_module"] == 0 || counts["writes to Machine1"] == 0 || counts["writes to chiller"] == 0 {
		o.t.Error("too little has happened to tell anything")
	}
}

// judgeMoves holds that nothing held has moved, and that no limit was passed.
func (o *oracle) judgeMoves() {
	now := map[string]int{}
	for _, m := range o.moves {
		known, isKnown := processOutputs[m.output]
		isWord := strings.HasSuffix(m.output, "control_word")
		if !isKnown || m.value < known.low || m.value > known.high || isWord && !slices.Contains([]int{runWord, stopWord, resetWord}, m.value) {
			o.t.Errorf("%v passes a limit", m)
		}
		if step := max(m.value-now[m.output], now[m.output]-m.value); m.output == "factory_sensor/motor_speed" && step > 1500 {
			o.t.Errorf("%v is a step of %d", m, step)
		}
		if now[m.output] = m.value; strings.HasPrefix(m.output, "factory_sensor/") && now["factory_sensor/pump_on"] > now["factory_sensor/valve_open"] {
			o.t.Errorf("after %v the hall's pump runs against its closed valve", m)
		}
		if h, isHeld := o.heldAt(m); isHeld && !m.isSafe() {
			o.t.Errorf("%v, and %s had been held for %v", m, h.what, m.at.Sub(h.from))
		}
		// A start may rest on a reading from just before the key was turned.
		if isWord && m.value == runWord && slices.ContainsFunc(o.local, func(s span) bool { return s.from.Add(2*time.Second).Before(m.at) && m.at.Before(s.to) }) {
			o.t.Errorf("%v, with the key in local", m)
		}
	}
}

// heldAt returns the hold, if any, that was on an output all the while.
func (o *oracle) heldAt(m move) (span, bool) {
	for _, h := range o.holds {
		if h.encloses(m) && slices.ContainsFunc(slices.Concat(stationHolds[h.what], otherHolds[h.what]), func(part string) bool { return strings.Contains(m.output, part) }) {
			return h, true
		}
	}
	return span{}, false
}

func (o *oracle) wasUpset(output string, from, to time.Time) bool {
	return slices.ContainsFunc(o.upsets, func(u span) bool { return strings.Contains(output, u.what) && u.meets(from, to) })
}

// judgeStops holds that each stop to a live device has landed in time.
func (o *oracle) judgeStops() (took timings) {
	for _, stop := range o.stops {
		if o.wasUpset(stop.what, stop.from, stop.to) {
			continue
		}
		i := slices.IndexFunc(o.moves, func(m move) bool { return m.output == stop.what && m.isSafe() && stop.meets(m.from, m.at) })
		if i < 0 {
			o.t.Errorf("the stop of %s at %v never landed: %s", stop.what, stop.from.UTC(), stop.answer)
			continue
		}
		delay := o.moves[i].at.Sub(stop.from)
		if j := slices.IndexFunc(o.slow, func(s span) bool { return s.meets(stop.from, stop.to) }); j >= 0 && processOutputs[stop.what].unit != 0 {
			delay = max(delay-o.slow[j].delay, 0)
		}
		if took = append(took, delay); delay > *stopWithin {
			o.t.Errorf("the stop %v took %v", o.moves[i], delay)
		}
	}
	return took
}

// judgeTimedWrites holds that an output was on for no longer than its time without an alarm, and is not left on.
func (o *oracle) judgeTimedWrites(output string, known processOutput) {
	var on move
	for _, m := range o.moves {
		isLate := m.from.Sub(on.at) > known.lasts+lateAfter
		switch {
		case m.output != output:
		case m.value == 1 && (on.value == 0 || known.isRenewable && !isLate):
			on = m
		case m.value == 1:
			// No alarm excuses a write after the time is up, unless the return could not be made.
			if isLate && !slices.ContainsFunc(o.upsets, func(u span) bool { return u.meets(on.at, m.at) }) {
				o.t.Errorf("%v renews %v", m, on)
			}
			if known.isRenewable {
				on = m
			}
		case on.value == 1:
			if isLate && !o.hasAlarm(func(a alarmNotice) bool {
				return a.Alert.Target == output && a.Time.After(on.at.Add(-time.Minute)) && a.Alert.Since.Before(m.at.Add(patience))
			}) {
				o.t.Errorf("%v lasted for %v, and no alarm told of it", on, m.at.Sub(on.at))
			}
			on = move{}
		}
	}
	if on.value == 1 {
		o.t.Errorf("%v is left on", on)
	}
}

// judgeRuns holds that a run which has written says so, and that a half-done one is an alarm.
func (o *oracle) judgeRuns() {
	for key, records := range o.log {
		if step := records[0].Details; step.Run != "" && ends(records, "applied", "sent", "mismatch") {
			if run := o.log[step.Requester+"/"+step.Run]; !ends(run, "applied", "sent", "rolled_back", "partial", "unknown") {
				o.t.Errorf("%s has written, and its run is %+v", key, run)
			}
		}
		if ends(records, "partial") || ends(records, "running") && ends(records, "unknown") {
			testkit.Until(o.t, "an alarm tells that "+key+" is half done", func() (told bool) {
				o.note(func() {
					told = o.hasAlarm(func(a alarmNotice) bool { return strings.HasSuffix(a.Alert.Target, "/"+key) })
				})
				return told
			})
		}
	}
}

// judgeRecords holds that the devices, the log and the answers agree, and that what needs a person had one.
func (o *oracle) judgeRecords() {
	var permitted, done []move
	for key, records := range o.log {
		i := slices.IndexFunc(records, func(e entry) bool { return e.Outcome == "permitted" && !strings.HasPrefix(e.Target, "procedures/") })
		if i < 0 {
			continue
		}
		m, asked := records[i].move(), cmp.Or(records[i].Details.Run, records[i].Details.CommandID)
		needs := processOutputs[m.output].needs
		if m.value == runWord && strings.HasPrefix(m.output, "vfd") {
			needs = "ann"
		}
		if by := o.agreed[asked]; needs != "" && !m.isSafe() && by != "ann" && (needs != itsAgent || by != records[i].Actor) {
			o.t.Errorf("%s is permitted %v, and %s has not agreed to it", key, m, needs)
		}
		// Only a person's stop passes a hold, and one with which a run ends.
		if h, isHeld := o.heldAt(m); isHeld && strings.HasPrefix(key, "agent") {
			o.t.Errorf("%s is permitted %v while %s is held", key, m, h.what)
		}
		if !ends(records, "failed") {
			permitted = append(permitted, m)
		}
		if ends(records, "applied", "sent", "mismatch") {
			done = append(done, m)
		}
	}
	isFor := func(permit, m move) bool {
		return permit.output == m.output && permit.value == m.value && !m.at.Before(permit.at) && m.from.Sub(permit.at) < permitLasts
	}
	// A return to a safe value needs no permit of its own.
	for _, m := range unmatched(slices.DeleteFunc(slices.Clone(o.moves), move.isSafe), permitted, func(m, permit move) bool { return isFor(permit, m) }) {
		o.t.Errorf("%v has no permit, or one that is said to have failed", m)
	}
	for _, m := range unmatched(done, slices.Concat(o.moves, o.needless), isFor) {
		o.t.Errorf("%v is said to be written, and is not", m)
	}
	for key, told := range o.told {
		for _, status := range told {
			// Refusals may be only counted, and the loss of a service leaves a caller with `unknown`.
			isRefusal := (status == contracts.StatusRejected || status == contracts.StatusCancelled) && !ends(o.log[key], "permitted")
			isOpen := isRefusal || status == contracts.StatusUnknown || status == contracts.StatusRunning
			if !isOpen && !ends(o.log[key], string(status)) {
				o.t.Errorf("%s was said to be %s, and the log has %+v", key, status, o.log[key])
			}
		}
	}
}

// unmatched gives each of all the earliest of others that fits and is still free, and returns those that got none.
func unmatched(all, others []move, fits func(one, other move) bool) (left []move) {
	byTime := func(a, b move) int { return a.at.Compare(b.at) }
	others = slices.SortedFunc(slices.Values(others), byTime)
	for _, one := range slices.SortedFunc(slices.Values(all), byTime) {
		if i := slices.IndexFunc(others, func(other move) bool { return fits(one, other) }); i >= 0 {
			others = slices.Delete(others, i, i+1)
		} else {
			left = append(left, one)
		}
	}
	return left
}
