package codec

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

// Notation is how a manual numbers addresses. It is empty where nobody has said.
type Notation string

// The notations.
const (
	ZeroBased Notation = "zero_based"
	OneBased  Notation = "one_based"
	Modicon   Notation = "modicon"
)

// Notations are those that can be stated.
var Notations = []Notation{ZeroBased, OneBased, Modicon}

// AmbiguousError is an address such as 40001 in no stated notation.
type AmbiguousError struct {
	Number  int
	Modicon wire.Range
}

func (e *AmbiguousError) Error() string {
	text := fmt.Sprintf("%d can be read in more than one way: as modicon it is %s (function code %d)", e.Number, e.Modicon, e.Modicon.Table)
	if e.Number < wire.Addresses {
		text += fmt.Sprintf(", as one_based it is wire address %d, and as zero_based it is wire address %d", e.Number-1, e.Number)
	}
	return text
}

// Resolve returns the address that is sent for text. table is zero where none
// was given, and comes back zero unless the notation names one.
func (n Notation) Resolve(text string, table wire.Table) (wire.Table, int, error) {
	digits, base := text, 10
	if hex, ok := strings.CutPrefix(strings.ToLower(text), "0x"); ok {
		digits, base = hex, 16
	}
	parsed, err := strconv.ParseUint(digits, base, 31)
	if err != nil {
		return 0, 0, fmt.Errorf("%.40q is not an address: give a whole number, or one such as 0x1F", text)
	}
	number := int(parsed)
	modicon, isModicon := readModicon(number, len(text))
	isModicon = isModicon && base == 10
	switch {
	case n == Modicon && !isModicon:
		return 0, 0, fmt.Errorf("%s is not a modicon address: coils start at 00001, discrete inputs at 10001, input registers at 30001 and holding registers at 40001, or with six digits at 400001", text)
	case n == Modicon && table != 0 && table != modicon.Table:
		return 0, 0, fmt.Errorf("as a modicon address %s is %s, which function code %d does not read", text, modicon, table)
	case n == Modicon:
		return modicon.Table, modicon.Start, nil
	// Many devices have plain register addresses from 10001 on, so those alone raise no doubt.
	case n == "" && isModicon && (!modicon.Table.IsBits() || modicon.Table == wire.DiscreteInputs && table == wire.DiscreteInputs):
		return 0, 0, &AmbiguousError{number, modicon}
	case n == OneBased && number == 0:
		return 0, 0, fmt.Errorf("there is no address 0 where addressing is %s; if the manual has one, it is %s", OneBased, ZeroBased)
	case n == OneBased:
		number--
	}
	if number >= wire.Addresses {
		return 0, 0, fmt.Errorf("%s is past the last address, which is sent as 65535", text)
	}
	return table, number, nil
}

// readModicon takes the width as written, since only a leading zero tells coil 010001 from discrete input 10001.
func readModicon(number, width int) (wire.Range, bool) {
	size := 10_000
	if width >= 6 {
		size = 100_000
	}
	table := map[int]wire.Table{0: wire.Coils, 1: wire.DiscreteInputs, 3: wire.InputRegisters, 4: wire.HoldingRegisters}[number/size]
	start := number%size - 1
	return wire.Range{Table: table, Start: start, Count: 1}, table != 0 && start >= 0 && start < wire.Addresses
}
