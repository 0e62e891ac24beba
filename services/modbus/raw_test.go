package modbus

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

func virtualPLC(t *testing.T, keys, registers string) (*driver, *modbussim.Server) {
	server := listen(t, modbussim.Options{})
	modbussim.VirtualPLC(server.Unit(1))
	return oneDevice(t, keysFor(server)+keys, registers), server
}

// answer spells a tool's result as JSON, or its error's code.
func answer[T any](result T, err error) string {
	if err != nil {
		return contracts.AsError(err, "no code").Code
	}
	text, _ := json.Marshal(result)
	return string(text)
}

func TestRawReads(t *testing.T) {
	d, server := virtualPLC(t, ", max_registers: 2", "")
	equal(t, "requests", requestsDuring(server, func() {
		equal(t, "input registers", answer(d.readRegisters(t.Context(), "d", readArgs{FunctionCode: 4, Address: 5, Count: 3})),
			`{"device":"d","unit_id":1,"function_code":4,"start_address":5,"count":3,"values":[205,206,207]}`)
	}), "5×2 7×1")
	equal(t, "coils", answer(d.readTable(1)(t.Context(), "d", readArgs{Address: 1})),
		`{"device":"d","unit_id":1,"function_code":1,"start_address":1,"count":1,"values":[{"address":1,"value":true}]}`)
	equal(t, "a hole", answer(d.readTable(3)(t.Context(), "d", readArgs{Address: 99, Count: 2})), "device_refused")
	equal(t, "requests past the limits", requestsDuring(server, func() {
		for _, args := range []readArgs{{FunctionCode: 3, Count: 126}, {FunctionCode: 2, Count: 2001}, {FunctionCode: 3, Address: 65535, Count: 2}} {
			equal(t, fmt.Sprint(args), answer(d.readRegisters(t.Context(), "d", args)), "invalid_arguments")
		}
	}), "")
}

func TestRawReadsKeepMinInterval(t *testing.T) {
	d, _ := virtualPLC(t, ", min_interval: 50ms", "x: {address: 0}")
	began := time.Now()
	poll(t, d, "d")
	_, err := d.readRegisters(t.Context(), "d", readArgs{FunctionCode: 3})
	testkit.Must(t, err)
	poll(t, d, "d")
	if took := time.Since(began); took < 100*time.Millisecond {
		t.Errorf("three reads took %v", took)
	}
}

func TestAnAddressPicksOnlyAmongConfiguredDevices(t *testing.T) {
	d := startDriver(t, "a: {host: localhost, port: 5020}", "b: {host: localhost, port: 5020, slave_id: 2}")
	for args, want := range map[string]string{
		`{"host":"127.0.0.1","port":5020,"slave_id":2}`: `"b"`, `{"slave_id":1}`: `"a"`, `{"host":"LOCALHOST"}`: "invalid_arguments", ``: "invalid_arguments",
		`{"host":"127.0.0.1","port":5021}`: "unknown_device", `{"host":"127.0.0.2"}`: "unknown_device", `{"slave_id":3}`: "unknown_device",
	} {
		equal(t, args, answer(d.Locate(json.RawMessage(args))), want)
	}
	equal(t, "one device and the other's address", answer(d.located("a", where{SlaveID: new(2)})), "invalid_arguments")
}

func TestAScanStepsOverHolesAndIsBounded(t *testing.T) {
	d, server := virtualPLC(t, "", "")
	server.Unit(1).Remove(holding, 96)
	server.Unit(1).Set(holding, 98, 0)
	server.Unit(1).Set(holding, 110, 7)
	equal(t, "result", answer(d.scan(t.Context(), "d", scanArgs{Start: 95, End: 112})),
		`{"device":"d","unit_id":1,"start":95,"end":112,"found":[{"address":95,"value":195},{"address":97,"value":197},{"address":99,"value":199},{"address":110,"value":7}],`+
			`"refused":[{"from":96,"to":96},{"from":100,"to":109},{"from":111,"to":111}]}`)
	equal(t, "requests", requestsDuring(server, func() {
		for _, args := range []scanArgs{{End: maxScan + 1}, {Start: 100}} {
			equal(t, fmt.Sprint(args), answer(d.scan(t.Context(), "d", args)), "invalid_arguments")
		}
	}), "")
	server.Close()
	equal(t, "a device that has gone", answer(d.scan(t.Context(), "d", scanArgs{})), "device_unreachable")
}

func TestASlowScanSaysWhereToGoOn(t *testing.T) {
	d, server := virtualPLC(t, ", max_registers: 10", "")
	d.scanTime = 10 * time.Millisecond
	server.Unit(1).SetFaults(modbussim.Faults{Delay: 2 * d.scanTime})
	result, err := d.scan(t.Context(), "d", scanArgs{})
	testkit.Must(t, err)
	if result.NextStart == nil || *result.NextStart != len(result.Found) || len(result.Found) > 10 {
		t.Errorf("got %s", answer(result, nil))
	}
}

func TestDeviceInfo(t *testing.T) {
	t.Parallel()
	d, server := virtualPLC(t, ", "+shortTimeout, "")
	expect := func(when, want string) {
		t.Helper()
		if got := answer(d.deviceInfo(t.Context(), "d", struct{}{})); !strings.Contains(got, want) {
			t.Errorf("%s: %s", when, got)
		}
	}
	expect("with an identity", `"connected":true,"device_identification_supported":true,"identity":{"model_name":"Simulator","product_code":"VPLC-100",`+
		`"product_name":"Virtual PLC","revision":"1.0","user_application_name":"demo","vendor_name":"plantbus","vendor_url":"https://plantbus.example"}}`)
	server.Unit(1).SetIdentity()
	expect("without one", `"connected":true,"device_identification_supported":false,"identity":{}}`)
	server.Unit(1).SetFaults(modbussim.Faults{SilentRefusal: true})
	expect("when the function is ignored", `"connected":true,"device_identification_supported":false`)
	server.Close()
	expect("when it has gone", `"connected":false`)
}

func TestRawWritesThatAreRefusedSendNothing(t *testing.T) {
	server := listen(t, modbussim.Options{})
	d := startDriver(t,
		"d: {"+keysFor(server)+", registers: {x: {address: 10, data_type: float32}}}",
		"twin: {"+keysFor(server)+", registers: {y: {address: 20}}}",
		"sealed: {"+keysFor(server)+", slave_id: 2, read_only: true}")
	for _, c := range []struct {
		device          string
		function        byte
		address, count  int
		value           uint16
		code, mentioned string
	}{
		{"d", 3, 11, 1, 0, "not_writable", "d/x"}, {"d", 3, 19, 2, 0, "not_writable", "twin/y"}, {"sealed", 3, 0, 1, 0, "not_writable", "read_only"},
		{"d", 3, 100, 124, 0, "invalid_arguments", "123"}, {"d", 1, 0, 1969, 0, "invalid_arguments", "1968"}, {"d", 3, 65535, 2, 0, "invalid_arguments", "65535"},
		{"d", 6, 0, 2, 0, "invalid_arguments", "one value"}, {"d", 1, 0, 1, 2, "invalid_value", "0 or 1"},
	} {
		values := append(make([]uint16, c.count-1), c.value)
		_, err := d.planWrite(t.Context(), c.device, writeArgs{FunctionCode: c.function, Address: c.address, Values: values})
		equal(t, fmt.Sprint(c), answer(0, err), c.code)
		mentions(t, err, c.mentioned)
	}
	equal(t, "connections", server.MostConnections(), 0)
}

func TestARawWritesOutcomeComesFromReadingBack(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		faults modbussim.Faults
		want   string
	}{
		"healthy":    {modbussim.Faults{}, "applied"},
		"lost reply": {modbussim.Faults{LoseReply: true}, "applied"},
		"ignored":    {modbussim.Faults{IgnoreWrite: true}, "mismatch"},
		"refused":    {modbussim.Faults{Exception: 2}, "illegal data address"},
		"lost":       {modbussim.Faults{Silent: true}, "not sent again"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, server := virtualPLC(t, ", "+shortTimeout, "")
			c.faults.Only = modbussim.Request.IsWrite
			server.Unit(1).SetFaults(c.faults)
			step, err := d.planWrite(t.Context(), "d", writeArgs{FunctionCode: 3, Address: 50, Values: []uint16{1, 2}})
			testkit.Must(t, err)
			equal(t, "range", *step.Raw, contracts.RawRange{FunctionCode: 3, From: 50, To: 51})
			equal(t, "requests for the plan", len(server.Requests()), 0)
			if done, err := step.Do(t.Context()); err == nil {
				equal(t, "status", string(done.Status), c.want)
			} else {
				mentions(t, err, c.want)
			}
			equal(t, "writes", len(server.Writes()), 1)
		})
	}
}
