package modbus

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

func TestEveryKeyReachesTheDescription(t *testing.T) {
	devices, err := Check(parsePlant(t, plantYAML(`d: {host: PLC.example, slave_id: 7, addressing: Modicon, byte_order: little, poll: 2s, timeout: 1s,
      min_interval: 500ms, pause: 5ms, publish: on_change, description: Dryer, registers: {
      level: {address: 30001, data_type: FLOAT32, scale: "0.5", offset: -1, unit: cm, poll: 5s, deadband: 0.2},
      mode: {address: 40003, enum: {2: auto, 0: "off"}, access: read_write, feedback: state, settle: 3s},
      state: {address: 30003, enum: {2: auto, 0: "off"}},
      reset: {address: 40004, bit: 3, access: read_write, verify: false}}}`)))
	testkit.Must(t, err)
	got, err := json.MarshalIndent(devices, "", " ")
	testkit.Must(t, err)
	testkit.Golden(t, "described.json", append(got, '\n'))
	equal(t, "labels", strings.Join(devices[0].Points[1].Labels, " "), "off auto")
}

func TestAStandAloneDevicesFileLoadsUnchanged(t *testing.T) {
	server := listen(t, modbussim.Options{})
	server.Unit(1).Set(holding, 0, 0x4366, 0x199A)
	server.Unit(1).Set(modbussim.Coils, 0, 1)
	profiles, err := included(t, `
devices:
  d:
    `+strings.ReplaceAll(keysFor(server), ", ", "\n    ")+`
    slave_id: 1
    byte_order: big
    registers:
      temperature:
        address: 0
        function_code: 3
        data_type: float32
        scale: 1.0
        unit: "°C"
        access: read
      pump_on: {address: 0, function_code: 1, data_type: bool, scale: 1.0, unit: "", access: read_write}
`)
	testkit.Must(t, err)
	d := newDriver(roster{wanted: profiles})
	defer d.close()
	equal(t, "values", poll(t, d, "d"), "230.1 true")
}

func TestEachNotationSendsItsOwnAddress(t *testing.T) {
	for _, c := range [][3]string{{"zero_based", "0", "0×1"}, {"modicon", "40001", "0×1"}, {"one_based", "40001", "40000×1"}, {"zero_based", "40001", "40001×1"}} {
		server := listen(t, modbussim.Options{})
		server.Unit(1)
		d := oneDevice(t, keysFor(server)+", addressing: "+c[0], "x: {address: "+c[1]+"}")
		equal(t, c[0]+" "+c[1], requestsDuring(server, func() { poll(t, d, "d") }), c[2])
		equal(t, "function", server.Requests()[0].Function, 3)
	}
}

func TestOrderIsPerRegisterAndSentinelsAreFaults(t *testing.T) {
	server := listen(t, modbussim.Options{})
	server.Unit(1).Set(holding, 0, 0x4241, 0x0043, 0x5858, 0x4366, 0x199A, 0x199A, 0x4366, 0x8000, 0, 0xFFFF, 0xFFFF, 302, 68)
	d := oneDevice(t, keysFor(server), `
      text: {address: 0, data_type: string, length: 3, byte_order: BADC}, big: {address: 3, data_type: float32},
      swapped: {address: 5, data_type: FLOAT32, byte_order: CDAB},
      power: {address: 7, data_type: int32, scale: 0.1, not_available: [0x80000000]}, yield: {address: 9, data_type: uint32, not_available: 4294967295},
      a: {address: 11, data_type: int16, scale: 0.1}, b: {address: 12, data_type: int16, scale: 0.1}`)
	equal(t, "requests", requestsDuring(server, func() {
		equal(t, "values", poll(t, d, "d"), `"ABC" 230.1 230.1 not_available not_available 30.2 6.8`)
	}), "0×13")
}

// onlyProblem expects one problem, and no others that follow from it.
func onlyProblem(t *testing.T, line int, key, text string, devices ...string) {
	t.Helper()
	_, err := Check(parsePlant(t, plantYAML(devices...)))
	p, ok := errors.AsType[*config.Problem](err)
	if !ok || p.File != "plant.yaml" || p.Line != line || !strings.HasSuffix(p.Key, key) || !strings.Contains(p.Message, text) || strings.Contains(err.Error(), "\n") {
		t.Errorf("%s\nshould give only %q at %s on line %d, and gave: %v", devices, text, key, line, err)
	}
}

func TestADevicesMistakesAreNamedByLineAndKey(t *testing.T) {
	for _, c := range [][3]string{
		{"port: 502", "host", "missing"}, {"host: 'plc:502'", "host", "a key of its own"}, {"host: a, port: 0", "port", "1 to 65535"},
		{"host: a, slave: 1", "slave", "slave_id"}, {"host: a, slave_id: 256", "slave_id", "0 to 255"},
		{"host: a, byte_order: mixed", "byte_order", "ABCD (1122 3344, also big), CDAB (3344 1122, also little), BADC (2211 4433) or DCBA"},
		{"host: a, addressing: 1_based", "addressing", "one_based"}, {"host: a, framing: udp", "framing", "rtu"},
		{"host: a, poll: 1ms", "poll", "10ms"}, {"host: a, poll: 5", "poll", "unit"}, {"host: a, timeout: 1m", "timeout", "30s"},
		{"host: a, pause: 2s", "pause", "1s"}, {"host: a, max_registers: 126", "max_registers", "1 to 125"}, {"host: a, publish: never", "publish", "on_change"},
		{"host: a, baud: 9600", "baud", "serial"}, {"serial: COM3, host: a", "host", "serial port"}, {"serial: COM3, parity: mark", "parity", "not known"},
		{"serial: COM3, slave_id: 0", "slave_id", "every device"}, {"serial: COM3, framing: tcp", "framing", "rtu"},
		{"host: a, addressing: one_based, registers: {x: {address: 0}}", "x.address", "no address 0"},
		{"host: a, max_registers: 2, registers: {x: {address: 0, data_type: int64}}", "x.address", "max_registers is 2"},
	} {
		onlyProblem(t, 4, c[1], c[2], "d: {"+c[0]+"}")
	}
}

func TestARegistersMistakesAreNamedByLineAndKey(t *testing.T) {
	for _, c := range [][3]string{
		{"unit: V", "address", "missing"}, {"address: 65535, data_type: float32", "address", "65535"},
		{"address: 40001", "address", "as modicon it is holding register 0 (function code 3), as one_based it is wire address 40000"},
		{"address: 0, function_code: 6", "function_code", "write_function_code"}, {"address: 0, data_type: float", "data_type", "float32"},
		{"address: 0, function_code: 1, data_type: uint16", "data_type", "bool"}, {"address: 0, bit: 16", "bit", "0 to 15"},
		{"address: 0, data_type: string", "length", "missing"}, {"address: 0, data_type: string, length: 126", "length", "1 to 125"},
		{"address: 0, length: 2", "length", "only a string"}, {"address: 0, scale: 0", "scale", "hide"}, {"address: 0, scale: '0,1'", "scale", "decimal point"},
		{"address: 0, scale: 2, enum: {0: a}", "scale", "plain number"}, {"address: 0, enum: {0: a, 1: A}", "enum.1", "already"},
		{"address: 0, not_available: [0x10000]", "not_available", "not a raw uint16"}, {"address: 0, deadband: -1", "deadband", "negative"},
		{"address: 0, function_code: 4, access: read_write", "access", "no input register can be written"},
		{"address: 0, data_type: int32, access: read_write, write_function_code: 6", "write_function_code", "[16]"},
		{"address: 0, access: read_write, feedback: x", "feedback", "no other register"},
	} {
		// y names x, and gets no problem from x's.
		onlyProblem(t, 5, "x."+c[1], c[2], "d: {host: a, registers: {", "  x: {"+c[0]+"},", "  y: {address: 9, access: read_write, feedback: x}}}")
	}
	onlyProblem(t, 6, "SPEED", "speed (plant.yaml:5) by letter case alone", "d: {host: a, registers: {", "  speed: {address: 0},", "  SPEED: {address: 1}}}")
	onlyProblem(t, 4, "a/b", "slash", "d: {host: a, registers: {a/b: {address: 0}}}")
	for _, tool := range []string{"Write_Registers", "read_coils"} {
		onlyProblem(t, 4, "access", "tool", "d: {host: a, registers: {"+tool+": {address: 0, access: read_write}}}")
	}
}

func TestDevicesOnOneEndpointAreCheckedTogether(t *testing.T) {
	const first = "a: {host: localhost, registers: {x: {address: 4, data_type: int32, access: read_write}, b0: {address: 9, bit: 0, access: read_write}}}"
	second := func(keys, register string) string {
		return "b: {host: 127.0.0.1" + keys + ", registers: {y: {" + register + "}}}"
	}
	for _, register := range []string{"address: 5", "address: 9", "address: 9, bit: 0", "address: 9, bit: 8, byte_order: BADC"} {
		onlyProblem(t, 5, "b.registers.y", "is also written as a/", first, second("", register+", access: read_write"))
	}
	onlyProblem(t, 5, "b", "other framing", first, second(", framing: rtu", "address: 0"))
	onlyProblem(t, 5, "b.service", "one connection", first, second(", service: other", "address: 0"))
	for _, sound := range []string{
		second("", "address: 5"), second("", "address: 9, bit: 1, access: read_write"), second("", "address: 5, function_code: 1, access: read_write"),
		second(", slave_id: 2", "address: 5, access: read_write"), second(", read_only: true", "address: 5, access: read_write"),
	} {
		devices, err := Check(parsePlant(t, plantYAML(first, sound)))
		testkit.Must(t, err)
		equal(t, sound, devices[1].Points[0].Writable, strings.Contains(sound, "read_write") && !strings.Contains(sound, "read_only"))
	}
}

func TestADeviceWithAFaultyRegisterIsDescribedAsPartial(t *testing.T) {
	devices, _ := Check(parsePlant(t, plantYAML("a: {host: a, registers: {x: {address: 0, data_type: float33}}}", "b: {host: b, registers: {x: {address: 0}}}")))
	equal(t, "partial", [2]bool{devices[0].Partial, devices[1].Partial}, [2]bool{true, false})
}

func TestOnlyDevicesWithTheSameRegistersShareADescription(t *testing.T) {
	const registers = "registers: {x: {address: 0, access: read_write}}}"
	r, err := loadService(parsePlant(t, plantYAML(
		"a: {serial: COM1, "+registers, "b: {serial: COM2, read_only: true, "+registers, "c: {serial: COM3, "+registers,
	)), section)
	testkit.Must(t, err)
	a, b, c := &r.wanted[0].spec.Points[0], &r.wanted[1].spec.Points[0], &r.wanted[2].spec.Points[0]
	if a != c || !a.Writable || b.Writable {
		t.Errorf("a has %p %+[1]v, b %p %+[2]v and c %p %+[3]v", a, b, c)
	}
}

func TestDevicesThatShareTheirPointsEachReadTheirOwnValues(t *testing.T) {
	server := listen(t, modbussim.Options{})
	var devices []string
	for unit, scale := range []string{"1", "1", "0.5"} {
		server.Unit(byte(unit+1)).Set(holding, 0, uint16(10*unit+10), 7)
		devices = append(devices, fmt.Sprintf("d%d: {%s, slave_id: %d, registers: {x: {address: 0, scale: %s}, w: {address: 1, access: read_write}}}", unit, keysFor(server), unit+1, scale))
	}
	r, err := loadService(parsePlant(t, plantYAML(devices...)), section)
	testkit.Must(t, err)
	if a, b := r.wanted[0].points, r.wanted[1].points; a[0] != b[0] || a[1] == b[1] {
		t.Error("a point that is only read is to be shared, and a writable one is not")
	}
	if scale := r.wanted[2].spec.Points[0].Details["scale"]; scale.JSON() != "0.5" || len(r.wanted[0].spec.Points[0].Details) != 2 {
		t.Errorf("the details are %v and %v", r.wanted[0].spec.Points[0].Details, r.wanted[2].spec.Points[0].Details)
	}
	d := newDriver(r)
	defer d.close()
	for device, want := range map[string]string{"d0": "10", "d1": "20", "d2": "15"} {
		if got := poll(t, d, device, "x"); got != want {
			t.Errorf("%s/x is %s, and not %s", device, got, want)
		}
	}
}
