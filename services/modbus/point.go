package modbus

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/services/modbus/internal/codec"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

const maxPointName = 256

// point is a named value in a device's memory.
type point struct {
	name  string
	at    wire.Range
	codec codec.Codec
	// writeFunction is zero for a point that is only read.
	writeFunction byte
	// framed says that it can be written in one request with its neighbours.
	framed bool
	// writeOnly is never read.
	writeOnly bool
	// factor is its scale register, and block the registers that it is written with. Both are linked by name once all are loaded.
	factor                *point
	block                 *registerBlock
	factorName, blockName string
	// startsRequest keeps it out of a request for the addresses before it.
	startsRequest bool
}

// extent is the addresses that are read and written with the point.
func (pt *point) extent() wire.Range {
	if pt.block != nil {
		return pt.block.at
	}
	return pt.at
}

// pointKeys is a register's entry in the file.
type pointKeys struct {
	Address      string `yaml:"address"`
	FunctionCode int    `yaml:"function_code"`
	Unit         string `yaml:"unit"`
	Description  string `yaml:"description"`

	DataType      string          `yaml:"data_type"`
	ByteOrder     string          `yaml:"byte_order"`
	Scale         contracts.Value `yaml:"scale"`
	Offset        contracts.Value `yaml:"offset"`
	Bit           int             `yaml:"bit"`
	Bits          string          `yaml:"bits"`
	Byte          string          `yaml:"byte"`
	Sign          string          `yaml:"sign"`
	ScaleRegister string          `yaml:"scale_register"`
	Length        int             `yaml:"length"`
	Enum          config.Node     `yaml:"enum"`
	NotAvailable  []string        `yaml:"not_available"`

	Poll     time.Duration `yaml:"poll"`
	Deadband float64       `yaml:"deadband"`

	Access            string        `yaml:"access"`
	WriteFunctionCode int           `yaml:"write_function_code"`
	Block             string        `yaml:"block"`
	Verify            bool          `yaml:"verify"`
	Feedback          string        `yaml:"feedback"`
	Settle            time.Duration `yaml:"settle"`
}

// loadPoint checks one entry of registers. names are those of all its entries.
func (p *profile) loadPoint(node config.Node, notation codec.Notation, order codec.Order, names map[string]bool) (*point, contracts.Point, error) {
	keys := pointKeys{Scale: contracts.Int(1), Offset: contracts.Int(0), Access: "read", Verify: true}
	if err := config.Decode(node, &keys); err != nil {
		return nil, contracts.Point{}, err
	}
	// A number in quotes is still that number. What is not one is refused with the encoding.
	for _, v := range []*contracts.Value{&keys.Scale, &keys.Offset} {
		*v, _ = contracts.Coerce(contracts.TypeNumber, *v)
	}
	c, pt := newChecker(node), &point{name: node.Key(), factorName: keys.ScaleRegister, blockName: keys.Block, writeOnly: strings.EqualFold(keys.Access, "write")}
	if pt.name == "" || len(pt.name) > maxPointName || strings.ContainsFunc(pt.name, func(r rune) bool { return r == '/' || !unicode.IsGraphic(r) }) {
		return nil, contracts.Point{}, node.Errorf("a register's name is 1 to %d bytes of printable text without a slash", maxPointName)
	}
	// Each step rests on the one before, so it would only repeat that one's problems.
	if pt.at = keys.place(c, notation); c.Problems == nil {
		pt.codec = keys.encoding(c, pt.at.Table, order)
		pt.at.Count = pt.codec.Count()
	}
	if c.Problems != nil {
		return nil, contracts.Point{}, c.Err()
	}
	if err := pt.at.Check(pt.at.Table.MaxRead()); err != nil {
		c.Fail("address", "%v", err)
	} else if pt.at.Count > p.maxRead(pt.at.Table) && p.maxRegisters > 0 {
		c.Fail("address", "the value takes %d registers, which must be read together, and max_registers is %d", pt.at.Count, p.maxRegisters)
	}
	isHeartbeat := pt.name == p.heartbeatName
	if isHeartbeat {
		if checkHeartbeat(c, pt); c.Problems != nil {
			return nil, contracts.Point{}, c.Err()
		}
		p.heartbeat.point = pt
	}
	if function := keys.writeFunction(c, pt, names, isHeartbeat); !p.readOnly {
		pt.writeFunction = function
		pt.framed = pt.at.Table == wire.HoldingRegisters && pt.codec.Field == 0 && keys.Block == "" && (!c.Has("write_function_code") || function == pt.at.Table.WriteFunction(2))
	}
	var whyReadOnly string
	if p.readOnly {
		whyReadOnly = "its device is configured as read_only"
	} else if isHeartbeat {
		whyReadOnly = "it is the device's heartbeat, which only the driver writes"
	}
	if keys.Deadband < 0 {
		c.Fail("deadband", "a deadband is not negative")
	}
	keys.checkLinks(c, pt, names)
	var low, high, resolution contracts.Value
	dataType := pt.codec.Described()
	if pt.factorName != "" {
		dataType = contracts.TypeNumber // its range moves with the factor
	} else if pt.writeFunction != 0 && pt.codec.HasOwnRange() {
		low, high = pt.codec.Range()
		resolution = pt.codec.Resolution()
	}
	return pt, contracts.Point{
		Name: pt.name, DataType: dataType, Unit: keys.Unit, Description: keys.Description,
		Labels: pt.codec.Labels(), Writable: pt.writeFunction != 0 && !isHeartbeat, WhyReadOnly: whyReadOnly, Min: low, Max: high, Resolution: resolution,
		Poll: c.poll(keys.Poll), Deadband: keys.Deadband, OnDemand: pt.writeOnly,
		NoReadBack: !keys.Verify || pt.writeOnly, Feedback: keys.Feedback, Settle: contracts.Millis(keys.Settle), Details: keys.details(pt),
	}, c.Err()
}

func (k pointKeys) place(c *checker, notation codec.Notation) wire.Range {
	if c.Has("function_code") && (k.FunctionCode < 1 || k.FunctionCode > 4) {
		c.Fail("function_code", "%d reads nothing: use 1 (coil), 2 (discrete input), 3 (holding register) or 4 (input register); how to write is write_function_code", k.FunctionCode)
		return wire.Range{}
	}
	table, start, err := notation.Resolve(k.Address, wire.Table(k.FunctionCode))
	if _, ambiguous := errors.AsType[*codec.AmbiguousError](err); ambiguous {
		c.Fail("address", "%v. Say which with addressing on the device", err)
	} else if !c.Has("address") {
		c.Fail("address", "missing")
	} else if err != nil {
		c.Fail("address", "%v", err)
	}
	return wire.Range{Table: cmp.Or(table, wire.HoldingRegisters), Start: start}
}

func (k pointKeys) writeFunction(c *checker, pt *point, names map[string]bool, isHeartbeat bool) byte {
	if c.Has("feedback") && (!names[k.Feedback] || k.Feedback == pt.name) {
		c.Fail("feedback", "%.80q is no other register of this device%s", k.Feedback, tool.Hint(k.Feedback, maps.Keys(names)))
	}
	access := oneOf(c, "access", k.Access, "read", "read_write", "read_only", "write")
	if (access == "read" || access == "read_only") && !isHeartbeat {
		return 0
	}
	switch {
	case pt.at.Table.MaxWrite() == 0:
		c.Fail("access", "no %s can be written; a writable point has function_code 1 or 3", pt.at.Table)
		return 0
	case pt.at.Count > pt.at.Table.MaxWrite():
		c.Fail("length", "one request writes at most %d registers", pt.at.Table.MaxWrite())
	case isTool(pt.name):
		c.Fail("access", "a rule could not tell this register from the tool of the same name; rename it")
	}
	able := []int{int(pt.at.Table.WriteFunction(pt.at.Count)), int(pt.at.Table.WriteFunction(2))}
	if k.Block != "" {
		able = able[1:]
	} else if pt.codec.Field != 0 && k.ScaleRegister == "" {
		able = append(able, wire.MaskWrite)
	}
	if !c.Has("write_function_code") {
		return byte(able[0])
	}
	if !slices.Contains(able, k.WriteFunctionCode) {
		c.Fail("write_function_code", "%d cannot write this point; use one of %v", k.WriteFunctionCode, slices.Compact(able))
	}
	return byte(k.WriteFunctionCode)
}

// checkLinks checks the keys that tie a point to other registers, or need it to be read.
func (k pointKeys) checkLinks(c *checker, pt *point, names map[string]bool) {
	if c.Has("scale_register") && (!names[k.ScaleRegister] || k.ScaleRegister == pt.name) {
		c.Fail("scale_register", "%.80q is no other register of this device%s", k.ScaleRegister, tool.Hint(k.ScaleRegister, maps.Keys(names)))
	}
	if c.Has("block") {
		c.FailIf(k.Block == "", "block", "give the block a name")
		c.FailIf(pt.at.Table != wire.HoldingRegisters, "block", "a block is made of holding registers")
		c.FailIf(pt.writeOnly || !k.Verify, "block", "a write to another member sends this one as it reads, so it must read back what it holds")
	}
	if pt.writeOnly {
		c.Forbid("a register with access: write is never read", "poll", "deadband")
		c.FailIf(pt.codec.Field != 0 && k.WriteFunctionCode != wire.MaskWrite, "access",
			"the register's other bits must be read before these are written; use read_write, or write_function_code: 22")
	}
}

// details give the address as it is sent, which is what the raw tools take.
func (k pointKeys) details(pt *point) map[string]contracts.Value {
	details := map[string]contracts.Value{
		"address": contracts.Int(int64(pt.at.Start)), "function_code": contracts.Int(int64(pt.at.Table)),
	}
	e := &pt.codec
	if e.Count() > 1 || e.Order&codec.BADC != 0 {
		details["byte_order"] = contracts.Text(e.Order.String())
	}
	if e.Scale != nil {
		details["scale"], details["offset"] = k.Scale, k.Offset
	}
	if first := bits.TrailingZeros16(e.Field); e.Field != 0 && e.Type == contracts.TypeBool {
		details["bit"] = contracts.Int(int64(first))
	} else if e.Field != 0 {
		details["bits"] = contracts.Text(fmt.Sprint(first, "-", bits.Len16(e.Field)-1))
	}
	if e.Type != e.Described() || k.ScaleRegister != "" {
		details["encoding"] = contracts.Text(string(e.Type))
	}
	for key, text := range map[string]string{"sign": k.Sign, "scale_register": k.ScaleRegister, "block": k.Block} {
		if text != "" {
			details[key] = contracts.Text(text)
		}
	}
	if pt.writeOnly {
		details["access"] = contracts.Text("write")
	}
	if e.Length != 0 {
		details["length"] = contracts.Int(int64(e.Length))
	}
	if e.Enum != nil {
		details["enum"] = contracts.Text(e.Legend())
	}
	return details
}
