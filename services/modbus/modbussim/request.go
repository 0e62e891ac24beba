package modbussim

import (
	"encoding/binary"
	"time"
)

// The function codes beside those of the four tables.
const (
	writeCoil      = 5
	writeRegister  = 6
	writeCoils     = 15
	writeRegisters = 16
	maskWrite      = 22
	identify       = 43
)

// The exceptions that a healthy unit gives.
const (
	illegalFunction = 1
	illegalAddress  = 2
	illegalValue    = 3
)

// Request is a request as it reached the server.
type Request struct {
	Time           time.Time
	Unit, Function byte
	Address, Count int
	// Values are what a write carries: registers, coils as 0 and 1, or the two masks of function 22.
	Values []uint16
	PDU    []byte

	// table is zero for a function that has none, and malformed is the exception that the PDU deserves.
	table     Table
	malformed byte
}

// IsWrite reports whether the request would change the device. As
// Request.IsWrite it fits [Faults.Only].
func (r Request) IsWrite() bool { return r.table != 0 && r.Function >= writeCoil }

func parseRequest(unit byte, pdu []byte) Request {
	r := Request{Time: time.Now(), Unit: unit, Function: pdu[0], PDU: pdu}
	var wellFormed bool
	switch r.Function {
	case 1, 2, 3, 4:
		r.table = Table(r.Function)
	case writeCoil, writeCoils:
		r.table = Coils
	case writeRegister, writeRegisters, maskWrite:
		r.table = HoldingRegisters
	case identify:
		wellFormed = len(pdu) == 4 && pdu[1] == 14 && pdu[2] >= 1 && pdu[2] <= 4
	default:
		r.malformed = illegalFunction
		return r
	}
	if r.table != 0 && len(pdu) >= 5 {
		wellFormed = r.parseBody(binary.BigEndian.Uint16(pdu[3:]), pdu[5:])
	}
	if !wellFormed {
		r.malformed = illegalValue
	}
	return r
}

// parseBody takes the word after the address, and the bytes after that.
func (r *Request) parseBody(word uint16, rest []byte) bool {
	r.Address, r.Count = int(binary.BigEndian.Uint16(r.PDU[1:])), 1
	switch r.Function {
	case writeCoil:
		r.Values = []uint16{word >> 15}
		return len(rest) == 0 && (word == 0 || word == 0xFF00)
	case writeRegister:
		r.Values = []uint16{word}
		return len(rest) == 0
	case maskWrite:
		if len(rest) == 2 {
			r.Values = []uint16{word, binary.BigEndian.Uint16(rest)}
		}
		return len(rest) == 2
	}
	r.Count = int(word)
	size := r.table.size(r.Count)
	if !r.IsWrite() {
		return len(rest) == 0 && size >= 1 && size <= 250
	}
	if size < 1 || size > 246 || len(rest) != 1+size || int(rest[0]) != size {
		return false
	}
	for i := range r.Count {
		if r.table == Coils {
			r.Values = append(r.Values, uint16(rest[1+i/8]>>(i%8)&1))
		} else {
			r.Values = append(r.Values, binary.BigEndian.Uint16(rest[1+2*i:]))
		}
	}
	return true
}
