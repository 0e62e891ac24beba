// Package wire is a Modbus client for TCP, and for RTU and ASCII on a serial port or over TCP.
//
// It exists because a command's outcome depends on things that general clients
// hide: whether a request's bytes left, and that a write is never repeated.
package wire

import (
	"errors"
	"fmt"
)

// Table is one of a unit's four address spaces, numbered by the function that reads it.
type Table byte

// The tables.
const (
	Coils Table = iota + 1
	DiscreteInputs
	HoldingRegisters
	InputRegisters
)

// The functions that write.
const (
	WriteCoil      = 5
	WriteRegister  = 6
	WriteCoils     = 15
	WriteRegisters = 16
	MaskWrite      = 22
)

const (
	identify      = 43
	exceptionFlag = 0x80
	maxPDU        = 253
)

// Addresses is the size of every table.
const Addresses = 1 << 16

// IsBits reports whether the table holds bits, and not 16-bit registers.
func (t Table) IsBits() bool { return t == Coils || t == DiscreteInputs }

// MaxRead is the most addresses that one request can read.
func (t Table) MaxRead() int {
	if t.IsBits() {
		return 2000
	}
	return 125
}

// MaxWrite is the most addresses that one request can write.
func (t Table) MaxWrite() int {
	return [...]int{Coils: 1968, HoldingRegisters: 123, InputRegisters: 0}[t]
}

// WriteFunction is the plainest function that writes count addresses, which is the one that most devices have.
func (t Table) WriteFunction(count int) byte {
	switch {
	case t == Coils && count == 1:
		return WriteCoil
	case t == Coils:
		return WriteCoils
	case count == 1:
		return WriteRegister
	}
	return WriteRegisters
}

func (t Table) String() string {
	return [...]string{"", "coil", "discrete input", "holding register", "input register"}[t]
}

// Range is a run of addresses in one table, as they are sent.
type Range struct {
	Table        Table
	Start, Count int
}

// End is the first address after r.
func (r Range) End() int { return r.Start + r.Count }

// Overlaps reports whether r and other share an address.
func (r Range) Overlaps(other Range) bool {
	return r.Table == other.Table && r.Start < other.End() && other.Start < r.End()
}

// Check says why a request of at most limit addresses cannot carry r.
func (r Range) Check(limit int) error {
	switch {
	case r.Count < 1 || r.Count > limit:
		return fmt.Errorf("one request takes 1 to %d %ss, not %d", limit, r.Table, r.Count)
	case r.Start < 0 || r.Start > Addresses-r.Count:
		return fmt.Errorf("addresses run from 0 to 65535, which leaves out %s", r)
	}
	return nil
}

func (r Range) String() string {
	if r.Count == 1 {
		return fmt.Sprintf("%s %d", r.Table, r.Start)
	}
	return fmt.Sprintf("%ss %d to %d", r.Table, r.Start, r.End()-1)
}

// Exception is a refusal by a device, or by a gateway on its behalf.
type Exception byte

// The exceptions that change what a caller does next.
const (
	IllegalFunction Exception = 1
	IllegalAddress  Exception = 2
	IllegalValue    Exception = 3
	DeviceFailure   Exception = 4
	Busy            Exception = 6
	NoGatewayPath   Exception = 10
	NoGatewayAnswer Exception = 11
)

var exceptionNames = map[Exception]string{
	IllegalFunction: "illegal function", IllegalAddress: "illegal data address", IllegalValue: "illegal data value",
	DeviceFailure: "device failure", 5: "accepted, and still at work", Busy: "device busy", 8: "memory parity error",
	NoGatewayPath: "the gateway has no path to the unit", NoGatewayAnswer: "the unit did not answer the gateway",
}

func (e Exception) Error() string {
	if name, ok := exceptionNames[e]; ok {
		return fmt.Sprintf("exception %d (%s)", byte(e), name)
	}
	return fmt.Sprintf("exception %d", byte(e))
}

func isException(err error) bool {
	_, ok := errors.AsType[Exception](err)
	return ok
}

// ErrGarbled is wrapped by the error for a reply that is damaged, or does not fit its request.
var ErrGarbled = errors.New("garbled reply")

func garbled(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrGarbled, fmt.Sprintf(format, args...))
}

// unsent is an error from before the first byte of a request left.
type unsent struct{ error }

func (e unsent) Unwrap() error { return e.error }

// Unsent reports whether err arose before any byte of the request left.
func Unsent(err error) bool {
	_, ok := errors.AsType[unsent](err)
	return ok
}

// Unchanged reports whether err proves that a write changed nothing. After a
// device failure or a gateway's exception, it may have.
func Unchanged(err error) bool {
	e, _ := errors.AsType[Exception](err)
	return Unsent(err) || e == IllegalFunction || e == IllegalAddress || e == IllegalValue || e == Busy
}

// Answered reports whether the unit itself replied, however badly, to the request that ended in err.
func Answered(err error) bool {
	if e, ok := errors.AsType[Exception](err); ok {
		return e != NoGatewayPath && e != NoGatewayAnswer
	}
	return err == nil || errors.Is(err, ErrGarbled)
}
