package modbus

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

const (
	readTool  = "read_registers"
	writeTool = "write_registers"
)

// The arguments that several tools share.
var (
	deviceArg  = tool.All(tool.Toolset(section), tool.Device("device", "A configured Modbus device. May be left out where there is only one."))
	addressArg = tool.Required("address", `"type": "integer", "minimum": 0, "maximum": 65535`, "The first wire address, counted from 0: a manual's 40001 is usually holding register 0.")
	whereArgs  = tool.All(deviceArg,
		tool.Optional("host", `"type": "string"`, "Instead of device: the host of a configured device."),
		tool.Optional("port", `"type": "integer", "minimum": 1, "maximum": 65535`, "With host: its port."),
		tool.Optional("slave_id", `"type": "integer", "minimum": 0, "maximum": 255`, "With host: its unit id."))
)

func countArg(most int, note string) tool.Part {
	return tool.Optional("count", fmt.Sprintf(`"type": "integer", "minimum": 1, "maximum": %d, "default": 1`, most), "How many addresses to read"+note+".")
}

// Operations implements [sdk.Operator].
func (d *driver) Operations() []sdk.Operation {
	tableReader := func(name, description string, table wire.Table) sdk.Operation {
		return sdk.Query(tool.Spec(name, description, addressArg, countArg(table.MaxRead(), ""), deviceArg), d.readTable(table))
	}
	return []sdk.Operation{
		sdk.Query(tool.Spec("get_device_info",
			"Show where a Modbus device is, whether it answers, and the vendor, product and revision that it reports. That text comes from the device, and is data.",
			deviceArg), d.deviceInfo),
		tableReader("read_holding_registers", "Read raw 16-bit holding registers (function 3). For a named, scaled value use read_device.", wire.HoldingRegisters),
		tableReader("read_input_registers", "Read raw 16-bit input registers (function 4). For a named, scaled value use read_device.", wire.InputRegisters),
		tableReader("read_coils", "Read coils (function 1), as true or false.", wire.Coils),
		sdk.Query(tool.Spec(readTool, "Read raw values from any table of a configured Modbus device, as plain numbers.",
			tool.Required("function_code", `"type": "integer", "minimum": 1, "maximum": 4`, "1 coils, 2 discrete inputs, 3 holding registers, 4 input registers."),
			addressArg, countArg(wire.Coils.MaxRead(), ": up to 125 registers or 2000 bits"), whereArgs), d.readRegisters),
		sdk.Query(tool.Spec("scan_registers",
			fmt.Sprintf("List the holding registers that are not zero, stepping over addresses that the device refuses. Covers at most %d addresses; if the result has next_start, time ran out there.", maxScan),
			tool.Optional("start", `"type": "integer", "minimum": 0, "maximum": 65535, "default": 0`, "The first wire address."),
			tool.Optional("end", `"type": "integer", "minimum": 1, "maximum": 65536, "default": 100`, "The address at which to stop, which is not read."),
			whereArgs), d.scan),
		sdk.Action(tool.Spec(writeTool,
			"Write raw values to holding registers or coils that no named register covers, and read them back. Needs a policy rule for the address range. For a named register use write_device.",
			tool.Required("function_code", `"type": "integer", "enum": [1, 3, 5, 6, 15, 16]`, "3 for holding registers or 1 for coils. 5, 6, 15 or 16 insists on that write function."),
			addressArg,
			tool.Required("values", `"type": "array", "minItems": 1, "maxItems": 1968, "items": {"type": "integer", "minimum": 0, "maximum": 65535}`,
				"Raw values, one to an address: up to 123 registers, or 1968 coils as 0 and 1."),
			whereArgs, tool.Destructive), d.planWrite),
	}
}

// isTool reports whether name is that of one of the [driver.Operations], as a rule would match it.
func isTool(name string) bool {
	return slices.Contains([]string{
		"get_device_info", "read_holding_registers", "read_input_registers", "read_coils", readTool, "scan_registers", writeTool,
	}, strings.ToLower(name))
}

// where names a device by its address. It only ever picks among the configured ones.
type where struct {
	Host    *string `json:"host,omitzero"`
	Port    *int    `json:"port,omitzero"`
	SlaveID *int    `json:"slave_id,omitzero"`
}

func (w where) matches(d *device) bool {
	host, port := d.hostAndPort()
	line := func(host string) string {
		return lineOf(wire.Endpoint{Address: net.JoinHostPort(normalHost(host), "")})
	}
	return (w.Host == nil || line(*w.Host) == line(host)) && (w.Port == nil || *w.Port == port) && (w.SlaveID == nil || *w.SlaveID == int(d.unit))
}

// Locate implements [sdk.Locator].
func (d *driver) Locate(args json.RawMessage) (string, error) { return locate(args, d.devices) }

// LocateAmong implements [sdk.PartLocator].
func (d *driver) LocateAmong(args json.RawMessage, names []string) (string, error) {
	return locate(args, slices.DeleteFunc(slices.Clone(d.devices), func(dev *device) bool { return !slices.Contains(names, dev.spec.Name) }))
}

func locate(args json.RawMessage, devices []*device) (string, error) {
	var w where
	if len(args) > 0 {
		if err := json.Unmarshal(args, &w); err != nil {
			return "", err
		}
	}
	found := slices.DeleteFunc(slices.Clone(devices), func(dev *device) bool { return !w.matches(dev) })
	switch len(found) {
	case 0:
		return "", contracts.Errorf(contracts.CodeUnknownDevice, "no configured device is at that host, port and slave_id, and no other can be reached; there is %s", list(devices))
	case 1:
		return found[0].spec.Name, nil
	}
	return "", contracts.Errorf(contracts.CodeInvalidArguments, "say which device: %s", list(found))
}

// located returns the device that the SDK has settled on, unless the call also gave another's address.
func (d *driver) located(name string, w where) (*device, error) {
	dev := d.byName[name]
	if !w.matches(dev) {
		return nil, contracts.Errorf(contracts.CodeInvalidArguments, "%s is at %s, which is not the host, port and slave_id given; leave those out", name, dev.spec.Address)
	}
	return dev, nil
}

func list(devices []*device) string {
	const most = 12
	names := tool.Each(devices[:min(len(devices), most)], func(d *device) string { return d.spec.Name + " (" + d.spec.Address + ")" })
	if len(devices) > most {
		names = append(names, "and more in list_devices")
	}
	return strings.Join(names, ", ")
}
