package ams

import (
	"errors"
	"fmt"
)

// Code is an ADS return code other than success.
type Code uint32

// The codes that plantbus tells apart.
const (
	PortNotFound    Code = 6
	NetIDNotFound   Code = 7
	Unsupported     Code = 0x701
	BadGroup        Code = 0x702
	BadOffset       Code = 0x703
	NotPermitted    Code = 0x704
	WrongSize       Code = 0x705
	BadData         Code = 0x706
	NotReady        Code = 0x707
	Busy            Code = 0x708
	SymbolNotFound  Code = 0x710
	VersionInvalid  Code = 0x711
	BadNotification Code = 0x714
	SymbolNotActive Code = 0x722
	AccessDenied    Code = 0x723
)

var meanings = map[Code]string{
	PortNotFound: "target port not found", NetIDNotFound: "target machine not found",
	Unsupported: "service not supported", BadGroup: "invalid index group", BadOffset: "invalid index offset",
	NotPermitted: "reading or writing not permitted", WrongSize: "wrong size", BadData: "invalid data",
	NotReady: "device not ready", Busy: "device busy", SymbolNotFound: "symbol not found",
	VersionInvalid: "symbol version invalid", BadNotification: "invalid notification handle",
	SymbolNotActive: "symbol not active", AccessDenied: "access denied",
}

// Error gives the number both ways, since manuals use one and forums the other.
func (c Code) Error() string {
	text := fmt.Sprintf("ADS error %d (0x%X)", uint32(c), uint32(c))
	if meaning, ok := meanings[c]; ok {
		text += ", " + meaning
	}
	return text
}

// Refused reports whether err is an ADS code, so that the other end did answer.
func Refused(err error) bool {
	_, ok := errors.AsType[Code](err)
	return ok
}

// unsent wraps the failure of a request that never left.
type unsent struct{ error }

func (e unsent) Unwrap() error { return e.error }

// Unchanged reports whether err proves that a write had no effect. A code that
// is not known does not: it may be a timeout somewhere along the route.
func Unchanged(err error) bool {
	_, kept := errors.AsType[unsent](err)
	code, _ := errors.AsType[Code](err)
	return kept || meanings[code] != ""
}

// State is what a PLC program, or TwinCAT as a whole, is doing.
type State uint16

// The states that plantbus tells apart.
const (
	Run      State = 5
	Stop     State = 6
	Config   State = 15
	Reconfig State = 16
)

func (s State) String() string {
	names := map[State]string{
		0: "invalid", 1: "idle", 2: "reset", 3: "init", 4: "start", Run: "run", Stop: "stop",
		11: "error", 12: "shutdown", Config: "config", Reconfig: "reconfig",
	}
	if name, ok := names[s]; ok {
		return name
	}
	return fmt.Sprint("state ", uint16(s))
}
