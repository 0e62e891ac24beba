package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

func TestG11AnAddressThatChangesByItsVariableIsAnotherDefinition(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("    mixer:\n", "    mixer:\n      slave_id: ${MIXER}\n")
	p.devices.Unit(3).Set(modbussim.Coils, 0, 0, 0, 0)
	p.serve("broker")
	p.serve("policy", "--allow-writes") // it never has the variable
	driver := func(unit int) {
		cmd := command(t, p.dir, slices.Concat([]string{"run", "modbus", "--allow-writes"}, onFreePorts)...)
		cmd.Env = append(cmd.Env, fmt.Sprint("MIXER=", unit), "PLANTBUS_BUS="+p.busURL())
		p.services["modbus"] = start(t, cmd)
		p.awaitPresence("modbus", true)
	}
	driver(1)
	p.write("horn", "true", "--for", "1h").outcome(contracts.StatusApplied)
	pending := p.write("pump", "true").outcome(contracts.StatusPending)
	p.crash("modbus")
	driver(3)
	p.cli("approve", "claude/"+pending.CommandID, "--as", "ann").fails("no longer do what was shown")
	p.services["modbus"].await(&p.services["modbus"].stderr, "a timed write may still be on")
	p.expectWrites(1)
}

func TestAMotorOnASlowDeviceStarts(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("        horn:", `        running: {address: 500, function_code: 2}
        fault: {address: 900, function_code: 4}
        remote: {address: 2000, function_code: 2}
        current: {address: 2000, function_code: 4}
        horn:`)
	p.edit("policy:\n", "assets:\n  motors:\n    fan: {command: mixer/heater, running: mixer/running, fault: mixer/fault, remote: mixer/remote, settle: 10s}\npolicy:\n")
	p.edit("poll: 200ms", "poll: 5s")
	p.edit("poll: 200ms", "poll: 5s")
	p.mixer.Set(modbussim.DiscreteInputs, 500, 0)
	p.mixer.Set(modbussim.DiscreteInputs, 2000, 1)
	p.mixer.Set(modbussim.InputRegisters, 900, 0)
	p.mixer.Set(modbussim.InputRegisters, 2000, 0)
	p.mixer.Connect(modbussim.Cell{Table: modbussim.Coils, Address: 2}, modbussim.Cell{Table: modbussim.DiscreteInputs, Address: 500}, 0)
	p.mixer.SetFaults(modbussim.Faults{Delay: 400 * time.Millisecond})
	p.up("--allow-writes")
	p.write("heater", "true").outcome(contracts.StatusApplied)
}
