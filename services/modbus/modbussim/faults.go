package modbussim

import "time"

// Faults are the ways in which a unit misbehaves. The zero value is a healthy unit.
type Faults struct {
	// Only limits the faults to the requests for which it returns true, such as
	// Request.IsWrite. It is called once for each request, and must not call the unit.
	Only func(Request) bool

	// Silent neither carries a request out nor answers it.
	Silent bool
	// LoseReply carries a request out and does not answer it.
	LoseReply bool
	// HangUp carries a request out and closes the connection instead of answering.
	HangUp bool
	// IgnoreWrite acknowledges a write and does not carry it out.
	IgnoreWrite bool
	// Exception answers with that exception code, and carries nothing out.
	Exception byte
	// Delay holds the reply back, and with it every later one on the connection.
	Delay time.Duration
	// Damage spoils the reply.
	Damage Damage

	// MaxCount refuses a request for more addresses than this.
	MaxCount int
	// SilentRefusal answers nothing where the unit would give an exception.
	SilentRefusal bool
}

// Damage is a way to spoil a reply.
type Damage int

// The kinds of [Damage].
const (
	Garbled   Damage = iota + 1 // a byte is changed on the way
	Truncated                   // the last byte never arrives
	Short                       // well framed, with less data than was asked for
	Oversized                   // well framed, with more
)
