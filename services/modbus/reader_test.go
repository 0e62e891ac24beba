package modbus

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

func TestReadsAreMergedWithinTheDevicesLimits(t *testing.T) {
	for _, c := range []struct{ keys, registers, want string }{
		{"max_gap: 8", "a: {address: 0}, b: {address: 9}, c: {address: 19}", "0×10 19×1"},
		{"poll: 1s", "a: {address: 0}, b: {address: 2}", "0×1 2×1"}, // reading address 1 could clear it
		{"max_gap: 0", "b: {address: 2}, a: {address: 0}, c: {address: 3}", "0×1 2×2"},
		{"max_registers: 5, max_gap: 8", "a: {address: 0}, b: {address: 3}, c: {address: 4, data_type: float32}", "0×4 4×2"},
		{"max_registers: 5", "a: {address: 0, data_type: uint64}, b: {address: 1}, c: {address: 1, bit: 3}", "0×4"},
		{"max_gap: 200", "a: {address: 0}, b: {address: 124}, c: {address: 125}", "0×125 125×1"},
		{"max_gap: 8", "a: {address: 0}, b: {address: 1, function_code: 4}", "0×1 1×1"},
	} {
		server := listen(t, modbussim.Options{})
		modbussim.VirtualPLC(server.Unit(1))
		adjacent(server.Unit(1), 0, 200)
		d := oneDevice(t, keysFor(server)+", "+c.keys, c.registers)
		equal(t, c.registers, requestsDuring(server, func() { poll(t, d, "d") }), c.want)
	}
}

func TestAHoleIsLearnedAndNotBridgedAgain(t *testing.T) {
	eachFraming(t, func(t *testing.T, server *modbussim.Server, at string) {
		d := oneDevice(t, at, adjacent(server.Unit(1), 11174, 1)+", "+adjacent(server.Unit(1), 11176, 2))
		equal(t, "first poll", poll(t, d, "d"), "11174 11176 11177")
		equal(t, "later requests", requestsDuring(server, func() { poll(t, d, "d") }), "11174×1 11176×2")
	})
}

func TestASizeCapIsLearnedExactly(t *testing.T) {
	server := listen(t, modbussim.Options{})
	server.Unit(1).SetFaults(modbussim.Faults{MaxCount: 61})
	d := oneDevice(t, keysFor(server), adjacent(server.Unit(1), 0, 171))
	equal(t, "first poll", poll(t, d, "d"), counting(171))
	equal(t, "later requests", requestsDuring(server, func() { poll(t, d, "d") }), "0×61 61×61 122×49")
}

func TestASizeCapCountsGapsAndSplitsNoValue(t *testing.T) {
	server := listen(t, modbussim.Options{})
	server.Unit(1).SetFaults(modbussim.Faults{MaxCount: 61})
	adjacent(server.Unit(1), 0, 171)
	var floats []string
	for address := 0; address < 170; address += 3 {
		floats = append(floats, fmt.Sprintf("f%d: {address: %[1]d, data_type: uint32}", address))
	}
	d := oneDevice(t, keysFor(server)+", max_gap: 8", strings.Join(floats, ", "))
	poll(t, d, "d")
	equal(t, "later requests", requestsDuring(server, func() { poll(t, d, "d") }), "0×59 60×59 120×50")
}

// Whatever the holes and the cap, the first poll gives every value that can be had, and the layout then comes to rest.
func TestLearningFindsEveryValueThatExists(t *testing.T) {
	server := listen(t, modbussim.Options{})
	unit := server.Unit(1)
	testkit.Property(t, func(r *rapid.T) {
		adjacent(unit, 0, 64)
		limit := rapid.IntRange(2, 40).Draw(r, "cap")
		unit.SetFaults(modbussim.Faults{MaxCount: limit})
		holes := rapid.SliceOfN(rapid.IntRange(0, 61), 0, 6).Draw(r, "holes")
		for _, hole := range holes {
			unit.Remove(holding, hole)
		}
		var entries, want []string
		for i, address := range rapid.SliceOfN(rapid.IntRange(0, 60), 1, 30).Draw(r, "addresses") {
			dataType, shown, last := "uint16", address, address
			if rapid.Bool().Draw(r, "wide") {
				dataType, shown, last = "uint32", address<<16|(address+1), address+1
			}
			entries, want = append(entries, fmt.Sprintf("p%d: {address: %d, data_type: %s}", i, address, dataType)), append(want, fmt.Sprint(shown))
			if slices.Contains(holes, address) || slices.Contains(holes, last) {
				want[i] = "device_refused"
			}
		}
		d := oneDevice(t, keysFor(server), strings.Join(entries, ", "))
		defer d.close()
		for range 3 {
			if got := poll(t, d, "d"); got != strings.Join(want, " ") {
				r.Fatalf("got %s, want %s", got, want)
			}
		}
		var names []string
		for _, pt := range d.devices[0].points {
			names = append(names, pt.name)
		}
		for _, b := range d.devices[0].reader.plan(names).blocks {
			if b.Count > limit || touching(holes...)(modbussim.Request{Address: b.Start, Count: b.Count}) {
				r.Fatalf("%s is still asked for", b.Range)
			}
		}
	})
}

func TestAnExceptionIsAnAnswer(t *testing.T) {
	server := listen(t, modbussim.Options{})
	unit := server.Unit(1)
	d := oneDevice(t, keysFor(server), "a: {address: 0}, b: {address: 0, function_code: 4}")
	unit.Set(modbussim.InputRegisters, 0, 7)
	equal(t, "without holding register 0", poll(t, d, "d"), "device_refused 7")
	for exception, want := range map[byte]string{1: "device_refused device_refused", 6: "device_refused device_refused", 10: "unreachable", 11: "unreachable"} {
		unit.SetFaults(modbussim.Faults{Exception: exception})
		equal(t, fmt.Sprint("exception ", exception), poll(t, d, "d"), want)
	}
}

func TestRefusedPointsCostLittleAndComeBack(t *testing.T) {
	server := listen(t, modbussim.Options{})
	d := oneDevice(t, keysFor(server), adjacent(server.Unit(1), 0, 50))
	server.Unit(1).SetFaults(modbussim.Faults{Exception: 4}) // as while it starts up
	refused := strings.TrimSpace(strings.Repeat("device_refused ", 50))
	equal(t, "first poll", poll(t, d, "d"), refused)
	equal(t, "later requests", requestsDuring(server, func() { equal(t, "later poll", poll(t, d, "d"), refused) }), "0×1 1×1 2×1 3×1")
	equal(t, "the next in turn", requestsDuring(server, func() { poll(t, d, "d") }), "4×1 5×1 6×1 7×1")

	server.Unit(1).SetFaults(modbussim.Faults{})
	equal(t, "once it has started", poll(t, d, "d"), counting(50))
	equal(t, "merged again", requestsDuring(server, func() { poll(t, d, "d") }), "0×50")
}

func TestAnOldCutIsTestedAndMended(t *testing.T) {
	server := listen(t, modbussim.Options{})
	d := oneDevice(t, keysFor(server)+", max_gap: 8", adjacent(server.Unit(1), 0, 1)+", "+adjacent(server.Unit(1), 2, 1))
	poll(t, d, "d")
	age := func() { d.devices[0].reader.spans[1].cutAt = time.Now().Add(-retryCutAfter) }
	twoPolls := func() {
		equal(t, "values", poll(t, d, "d")+" "+poll(t, d, "d"), "0 2 0 2")
	}
	age()
	equal(t, "with the hole still there", requestsDuring(server, twoPolls), "0×1 2×1 0×3 0×1 2×1")
	age()
	server.Unit(1).Set(holding, 1, 1)
	equal(t, "with the hole gone", requestsDuring(server, twoPolls), "0×1 2×1 0×3 0×3")
}

func TestADeviceThatIgnoresABadAddressKeepsItsOtherValues(t *testing.T) {
	t.Parallel()
	server := listen(t, modbussim.Options{})
	d := oneDevice(t, keysFor(server)+", "+shortTimeout, adjacent(server.Unit(1), 0, 4))
	server.Unit(1).Remove(holding, 0)
	server.Unit(1).SetFaults(modbussim.Faults{SilentRefusal: true})
	testkit.Until(t, "the address is left out", func() bool {
		var got string
		asked := requestsDuring(server, func() { got = poll(t, d, "d") })
		return got == "no_answer 1 2 3" && !strings.Contains(asked, "0×")
	})
	equal(t, "that point alone", poll(t, d, "d", "r0"), "no_answer")
	server.Unit(1).SetFaults(modbussim.Faults{Silent: true})
	equal(t, "that point of a device that has gone", poll(t, d, "d", "r0"), "unreachable")
}

func TestADamagedReplyIsAFaultOnItsPointsOnly(t *testing.T) {
	eachFraming(t, func(t *testing.T, server *modbussim.Server, at string) {
		unit := server.Unit(1)
		d := oneDevice(t, at+", "+shortTimeout, adjacent(unit, 10, 1)+", "+adjacent(unit, 50, 2)+", "+adjacent(unit, 90, 1))
		for _, damage := range []modbussim.Damage{modbussim.Garbled, modbussim.Truncated, modbussim.Short, modbussim.Oversized} {
			unit.SetFaults(modbussim.Faults{Damage: damage, Only: touching(50)})
			equal(t, fmt.Sprint("damage ", damage), poll(t, d, "d"), "10 bad_reading bad_reading 90")
			unit.SetFaults(modbussim.Faults{})
			equal(t, "the next poll", poll(t, d, "d"), "10 50 51 90")
		}
	})
}

func TestALateReplyIsNeverTakenForTheNext(t *testing.T) {
	eachFraming(t, func(t *testing.T, server *modbussim.Server, at string) {
		unit := server.Unit(1)
		unit.Set(holding, 10, 111)
		unit.Set(holding, 50, 555)
		// Two profiles of one unit, so that the second read is the very next request.
		d := startDriver(t,
			"a: {"+at+", "+shortTimeout+", registers: {x: {address: 10}}}",
			"b: {"+at+", timeout: 30s, registers: {x: {address: 50}}}")
		unit.SetFaults(modbussim.Faults{Delay: 2 * time.Second, Only: touching(10)})
		equal(t, "the late read", poll(t, d, "a"), "unreachable")
		unit.SetFaults(modbussim.Faults{})
		equal(t, "the next read", poll(t, d, "b"), "555")
		equal(t, "the next cycle", poll(t, d, "a")+" "+poll(t, d, "b"), "111 555")
		equal(t, "connections", server.MostConnections(), 1)
	})
}

func units(server *modbussim.Server, keys string, ids ...int) (devices []string) {
	for _, id := range ids {
		server.Unit(byte(id)).Set(holding, 0, uint16(11*id))
		devices = append(devices, fmt.Sprintf("u%d: {%s, slave_id: %[1]d, registers: {x: {address: 0, access: read_write}}}", id, keys))
	}
	return devices
}

func TestUnitsShareOneConnectionWithEachOtherAndWithWrites(t *testing.T) {
	server := listen(t, modbussim.Options{SingleConnection: true})
	devices := units(server, keysFor(server), 1, 2, 3)
	devices[2] = strings.Replace(devices[2], "127.0.0.1", "LocalHost", 1)
	d := startDriver(t, devices...)
	var all sync.WaitGroup
	for id := 1; id <= 3; id++ {
		all.Go(func() {
			for range 50 {
				equal(t, "value", poll(t, d, fmt.Sprint("u", id)), fmt.Sprint(11*id))
			}
		})
	}
	for range 20 {
		testkit.Must(t, d.Write(t.Context(), "u2", "x", value(t, "22")))
	}
	all.Wait()
	equal(t, "writes", len(server.Writes()), 20)
	equal(t, "connections", server.MostConnections(), 1)
}

func TestADeadUnitCostsOneRequestAndComesBack(t *testing.T) {
	eachFraming(t, func(t *testing.T, server *modbussim.Server, at string) {
		dead := server.Unit(2)
		d := startDriver(t, append(units(server, at, 1, 3),
			"u2: {"+at+", slave_id: 2, "+shortTimeout+", registers: {"+adjacent(dead, 0, 300)+"}}")...)
		dead.SetFaults(modbussim.Faults{Silent: true})
		for range 2 {
			asked := requestsDuring(server, func() { equal(t, "the dead unit", poll(t, d, "u2"), "unreachable") })
			equal(t, "requests", len(strings.Fields(asked)), 1)
			equal(t, "its neighbours", poll(t, d, "u1")+" "+poll(t, d, "u3"), "11 33")
		}
		dead.SetFaults(modbussim.Faults{})
		equal(t, "once it is back", poll(t, d, "u2"), counting(300))
	})
}

func TestADeadUnitsRetryMakesWayForItsNeighbours(t *testing.T) {
	t.Parallel()
	server := listen(t, modbussim.Options{})
	d := startDriver(t, units(server, keysFor(server)+", "+shortTimeout, 1, 2)...)
	server.Unit(2).SetFaults(modbussim.Faults{Silent: true})
	equal(t, "the dead unit", poll(t, d, "u2"), "unreachable")

	// With a timeout longer than the test, only making way lets the neighbour through.
	d.byName["u2"].reader.unit.Timeout = time.Hour
	retried := make(chan string)
	go func() { retried <- poll(t, d, "u2") }()
	testkit.Until(t, "the retry is under way", func() bool { return len(server.Requests()) == 2 })
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	_, err := d.Read(ctx, "u1", []string{"x"})
	testkit.Must(t, err)
	equal(t, "the retry", <-retried, "unreachable")
}

func TestADeviceWithNoRegistersIsStillAsked(t *testing.T) {
	server := listen(t, modbussim.Options{})
	server.Unit(1)
	d := startDriver(t, "d: {"+keysFor(server)+"}")
	equal(t, "while it answers", poll(t, d, "d"), "")
	server.Close()
	equal(t, "once it has gone", poll(t, d, "d"), "unreachable")
}
