package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/table"
	"github.com/plantbus/plantbus/services/modbus/internal/codec"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

func isBlank(cell string) bool {
	return slices.Contains([]string{"", "-", "--", "---", "–", "—", "/", "n/a"}, strings.ToLower(cell))
}

// byName turns lists of spellings into a lookup table.
func byName[T comparable](spelled map[T]string) map[string]T {
	lookup := map[string]T{}
	for value, names := range spelled {
		for name := range strings.FieldsSeq(names) {
			lookup[name] = value
		}
	}
	return lookup
}

var typeNames = byName(map[contracts.DataType]string{
	contracts.TypeBool:    "bool boolean bit 1bit binary digital coil discrete",
	contracts.TypeUint16:  "uint16 u16 uint16t word uword ushort unsignedshort unsigned16 unsignedint16 int16u 16bitunsigned 16bitunsignedinteger unsigned16bit bitfield16 enum16 bitmap16 acc16",
	contracts.TypeInt16:   "int16 i16 s16 sint16 int16t sword short signedshort signed16 signedint16 int16s 16bitsigned 16bitsignedinteger signed16bit sunssf",
	contracts.TypeUint32:  "uint32 u32 uint32t dword udword udint ulong unsignedlong unsigned32 unsignedint32 int32u 32bitunsigned 32bitunsignedinteger unsigned32bit bitfield32 enum32 bitmap32 acc32",
	contracts.TypeInt32:   "int32 i32 s32 sint32 int32t sdword dint long signedlong signed32 signedint32 int32s 32bitsigned 32bitsignedinteger signed32bit",
	contracts.TypeUint64:  "uint64 u64 uint64t qword lword ulint unsigned64 int64u 64bitunsigned acc64",
	contracts.TypeInt64:   "int64 i64 s64 sint64 int64t lint llong longlong signed64 int64s 64bitsigned",
	contracts.TypeFloat32: "float32 f32 real real32 single fp32 ieee754 32bitfloat float32bit",
	contracts.TypeFloat64: "float64 f64 double lreal real64 fp64 64bitfloat",
	contracts.TypeString:  "string str ascii text utf8",
	contracts.TypeUint8:   "uint8 u8 uint8t byte ubyte usint 8bit unsigned8 int8u 8bitunsigned",
	contracts.TypeInt8:    "int8 i8 s8 sint8 int8t sbyte signed8 int8s 8bitsigned",
	codec.TypeUint48:      "uint48 u48",
	codec.TypeInt48:       "int48 i48 s48",
	codec.TypeFloat16:     "float16 f16 half fp16",
	codec.TypeBCD16:       "bcd16",
	codec.TypeBCD32:       "bcd32 lbcd",
	codec.TypeMod10k:      "mod10k",
})

// families are the spellings that leave the width to a length column.
var families = byName(map[string]string{
	"int":   "int integer signed signedint signedinteger",
	"uint":  "uint unsigned unsignedint unsignedinteger enum bitfield bitmap rawhex",
	"bcd":   "bcd",
	"float": "float floatingpoint",
})

// structCodes are Python's, in which letter case is the sign.
var structCodes = map[string]contracts.DataType{
	"H": contracts.TypeUint16, "h": contracts.TypeInt16, "I": contracts.TypeUint32, "i": contracts.TypeInt32,
	"L": contracts.TypeUint32, "l": contracts.TypeInt32, "Q": contracts.TypeUint64, "q": contracts.TypeInt64,
	"e": codec.TypeFloat16, "f": contracts.TypeFloat32, "F": contracts.TypeFloat32, "d": contracts.TypeFloat64, "D": contracts.TypeFloat64,
}

// orderSuffixes end such types as floatbe: big endian, little endian, swapped words and swapped bytes.
var orderSuffixes = map[string]codec.Order{"be": codec.ABCD, "le": codec.DCBA, "sw": codec.CDAB, "sb": codec.BADC}

func isByte(t contracts.DataType) bool { return t == contracts.TypeUint8 || t == contracts.TypeInt8 }

// registersOf is how many registers a type takes. length is a string's.
func registersOf(t contracts.DataType, length int) int {
	if isByte(t) {
		return 1
	}
	return (&codec.Codec{Type: t, Length: length}).Count()
}

var sizedString = regexp.MustCompile(`^(?:string|str|ascii|char)(\d{1,3})$`)

// cellType is a data type as spelled.
type cellType struct {
	dataType contracts.DataType
	family   string
	order    *codec.Order
	// size is the number in string(20), which may count characters or registers.
	size int
}

func parseType(cell string) (t cellType, ok bool) {
	if len(cell) == 2 && strings.Contains("<>!", cell[:1]) {
		if t.dataType, ok = structCodes[cell[1:]]; cell[0] == '<' {
			t.order = new(codec.DCBA)
		}
		return t, ok
	}
	name := table.Key(cell)
	for _, order := range codec.Orders {
		if rest, found := strings.CutSuffix(name, strings.ToLower(order.String())); found {
			name, t.order = rest, &order
		}
	}
	if cut := len(name) - 2; cut > 0 && typeNames[name] == "" {
		if order, found := orderSuffixes[name[cut:]]; found {
			name, t.order = name[:cut], &order
		}
	}
	if match := sizedString.FindStringSubmatch(name); match != nil {
		t.size, _ = strconv.Atoi(match[1])
		name = "string"
	}
	t.dataType, t.family = typeNames[name], families[name]
	return t, t.dataType != "" || t.family != ""
}

func isType(cell string) bool {
	_, ok := parseType(cell)
	return ok
}

// The Modicon prefixes are not the function codes: 3x is read by function 4, and 4x by 3.
var tableNames = byName(map[wire.Table]string{
	wire.Coils:            "coil coils coilstatus discreteoutput discreteoutputs 0x",
	wire.DiscreteInputs:   "discreteinput discreteinputs discrete inputstatus di 1x",
	wire.HoldingRegisters: "holding holdingregister holdingregisters holdingreg hr 4x",
	wire.InputRegisters:   "input inputregister inputregisters inputreg ir 3x",
})

var (
	functionCodes = regexp.MustCompile(`0x[\da-f]+|\d+(?:\.0)?`)
	onlyCodes     = regexp.MustCompile(`^((fc|f|0x[\da-f]+|\d|h)|[^\pL\pN])+$`)
	tableByWrite  = map[uint64]wire.Table{5: wire.Coils, 15: wire.Coils, 6: wire.HoldingRegisters, 16: wire.HoldingRegisters}
)

// parseTable reads a table's name, or function codes such as "03/06/16", of which the first read counts.
func parseTable(cell string) (kind wire.Table) {
	name := strings.TrimPrefix(strings.TrimPrefix(table.Key(cell), "modbus"), "read")
	if kind = cmp.Or(tableNames[name], tableNames[strings.TrimPrefix(strings.Trim(name, "0123456789"), "read")]); kind != 0 {
		return kind
	}
	if cell = strings.ToLower(norm.NFKC.String(cell)); !onlyCodes.MatchString(cell) {
		return 0
	}
	for _, text := range functionCodes.FindAllString(cell, -1) {
		code, _ := parseWhole(text)
		if code >= 1 && code <= 4 {
			return wire.Table(code)
		}
		kind = cmp.Or(kind, tableByWrite[code])
	}
	return kind
}

func isTable(cell string) bool { return parseTable(cell) != 0 }

// headingTable is the table that a heading such as "Input registers (read only)" announces.
func headingTable(heading string) (kind wire.Table) {
	for phrase, named := range map[string]wire.Table{
		"coils": wire.Coils, "discreteoutput": wire.Coils, "discreteinput": wire.DiscreteInputs, "holdingregister": wire.HoldingRegisters, "inputregister": wire.InputRegisters,
	} {
		if strings.Contains(table.Key(heading), phrase) {
			if kind != 0 {
				return 0
			}
			kind = named
		}
	}
	return cmp.Or(kind, tableNames[table.Key(heading)])
}

var orderNames = byName(map[codec.Order]string{
	codec.ABCD: "abcd big bigendian none highwordfirst",
	codec.CDAB: "cdab word wordswap wordswapped lowwordfirst",
	codec.BADC: "badc byte byteswap byteswapped",
	codec.DCBA: "dcba wordbyte",
})

func parseOrder(cell string) (*codec.Order, error) {
	order, ok := orderNames[table.Key(cell)]
	if !ok {
		return nil, fmt.Errorf("the byte order %.40q is not known, or means different things to different vendors: use ABCD, CDAB, BADC or DCBA", cell)
	}
	return &order, nil
}

func parseWhole(cell string) (uint64, error) {
	text := table.Plain(cell)
	if hex, ok := strings.CutPrefix(text, "0x"); ok {
		return strconv.ParseUint(hex, 16, 31)
	}
	return strconv.ParseUint(strings.TrimSuffix(strings.TrimSuffix(text, ".0"), ",0"), 10, 31)
}

// cellAddress is an address as spelled.
type cellAddress struct {
	// first is as a profile takes it, and count is that of a range such as 5000-5003.
	first string
	count int
	// suffix is the 3 of 40001.3.
	suffix *int
}

var (
	thousands      = regexp.MustCompile(`\b([1-9]\d{0,2})[.,](\d{3})\b`)
	addressPattern = regexp.MustCompile(`^(0x[\da-f]{1,4}|[\da-f]{1,5}h|[134]x\d{4,5}|\d{1,6})(?:[.,:]b?(\d{1,2})|(?:-|~|\.{2,3}|to)(0x[\da-f]{1,4}|[\da-f]{1,5}h|\d{1,6}))?$`)
	scientific     = regexp.MustCompile(`^(\d)[.,]?(\d*)e\+0?([0-5])$`)
	hexRuns        = regexp.MustCompile(`(?:0x)?([\da-f]+)h?`)
)

func parseAddress(cell string, hex bool) (a cellAddress, ok bool) {
	text := thousands.ReplaceAllString(table.Plain(cell), "$1$2")
	if hex {
		digits, bit, hasBit := strings.Cut(table.Plain(cell), ".")
		if text = hexRuns.ReplaceAllString(digits, "0x$1"); hasBit {
			text += "." + bit
		}
	}
	// A spreadsheet's 1.001E+03 is an address, and its 4.00E+04 has lost digits.
	if m := scientific.FindStringSubmatch(table.Plain(cell)); !hex && m != nil {
		if places, _ := strconv.Atoi(m[3]); len(m[2]) >= places && strings.Trim(m[2][places:], "0") == "" {
			text = m[1] + m[2][:places]
		}
	}
	match := addressPattern.FindStringSubmatch(text)
	if match == nil {
		return a, false
	}
	spell := func(address string) string {
		if digits, ok := strings.CutSuffix(address, "h"); ok {
			address = "0x" + digits
		}
		if digits, ok := strings.CutPrefix(address, "0x"); ok {
			return "0x" + strings.ToUpper(digits)
		}
		return strings.Replace(address, "x", "", 1)
	}
	a.first = spell(match[1])
	if suffix, err := strconv.Atoi(match[2]); err == nil {
		a.suffix = &suffix
	}
	if match[3] == "" {
		return a, true
	}
	first, _ := parseWhole(a.first)
	last, _ := parseWhole(spell(match[3]))
	a.count = int(last) - int(first) + 1
	return a, a.count > 0
}

func isAddress(cell string) bool {
	_, ok := parseAddress(cell, false)
	return ok
}
