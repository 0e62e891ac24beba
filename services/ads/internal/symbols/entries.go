// Package symbols understands a PLC program from its tables of symbols and
// types: where each tag is, and what its bytes mean. It does no I/O.
package symbols

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/charmap"
)

// maxDepth is how deeply types may nest.
const maxDepth = 32

var le = binary.LittleEndian

// The flags of a symbol.
const (
	SymbolReference  = 0x4
	SymbolGUID       = 0x8
	SymbolReadOnly   = 0x20
	SymbolAttributes = 0x1000
)

// The flags of a type or a member.
const (
	TypeReference  = 0x4
	TypeBits       = 0x20
	TypeProperty   = 0x40
	TypeGUID       = 0x80
	TypeMask       = 0x200
	TypeMethods    = 0x800
	TypeAttributes = 0x1000
	TypeEnum       = 0x2000
	TypeStatic     = 0x20000
)

// Elsewhere is the offset of a member that is not stored within its parent.
const Elsewhere = 0xFFFFFFFF

// Attribute is a pragma on a declaration.
type Attribute struct{ Name, Value string }

// Symbol is an entry of the symbol table: a whole variable.
type Symbol struct {
	Name, Type, Comment string
	Group, Offset, Size uint32
	ADST, Flags         uint32
	Attributes          []Attribute
}

// Dimension is one index range of an array.
type Dimension struct {
	Lower int32
	Count uint32
}

// EnumItem is a named value, as the PLC stores it.
type EnumItem struct {
	Name  string
	Value []byte
}

// Declaration is an entry of the type table, or a member of one.
type Declaration struct {
	// Type names the alias's target, the enum's base, the array's element or the member's type.
	Name, Type, Comment string
	Size, Offset        uint32
	ADST, Flags         uint32
	Dimensions          []Dimension
	Members             []Declaration
	Attributes          []Attribute
	Enum                []EnumItem
}

var errCutShort = errors.New("it is shorter than its contents")

// cursor reads fields. After the first failure it gives zeros, and err says why.
type cursor struct {
	data []byte
	utf8 bool
	err  error
}

func (c *cursor) take(n uint32) (taken []byte) {
	if c.err == nil && uint64(n) > uint64(len(c.data)) {
		c.err = errCutShort
	}
	if c.err == nil {
		taken, c.data = c.data[:n], c.data[n:]
	}
	return taken
}

func (c *cursor) number(size uint32) uint32 { return uint32(unsigned(c.take(size))) }

func (c *cursor) text(length uint32) string { return decodeText(c.take(length+1), c.utf8) }

// entry takes a part that is led by its own length. Whatever a reader leaves
// of it, padding or the fields of a newer TwinCAT, is passed over.
func (c *cursor) entry() *cursor {
	length := c.number(4)
	if c.err == nil && length < 4 {
		c.err = errCutShort
	}
	data := c.take(length - 4)
	return &cursor{data, c.utf8, c.err}
}

// repeat stops at the first failure, so a false count costs nothing.
func (c *cursor) repeat(count uint32, read func()) {
	for ; count > 0 && c.err == nil; count-- {
		read()
	}
}

func (c *cursor) attributes() (list []Attribute) {
	c.repeat(c.number(2), func() {
		name, value := c.number(1), c.number(1)
		list = append(list, Attribute{c.text(name), c.text(value)})
	})
	return list
}

func parseAll[T any](what string, data []byte, utf8 bool, parse func(*cursor) T) (list []T, err error) {
	for table := (&cursor{data: data, utf8: utf8}); len(table.data) > 0; {
		entry := table.entry()
		if list = append(list, parse(entry)); entry.err != nil {
			return nil, fmt.Errorf("entry %d of the table of %s is damaged: %w", len(list), what, entry.err)
		}
	}
	return list, nil
}

// ParseSymbols reads a symbol table, or the one entry of a look-up by name.
func ParseSymbols(data []byte, utf8 bool) ([]Symbol, error) {
	return parseAll("symbols", data, utf8, func(c *cursor) Symbol {
		s := Symbol{Group: c.number(4), Offset: c.number(4), Size: c.number(4), ADST: c.number(4), Flags: c.number(2)}
		dimensions, name, typ, comment := c.number(2), c.number(2), c.number(2), c.number(2)
		s.Name, s.Type, s.Comment = c.text(name), c.text(typ), c.text(comment)
		if s.Flags&(SymbolGUID|SymbolAttributes) != 0 {
			c.take(8 * dimensions) // the type repeats them
		}
		if s.Flags&SymbolGUID != 0 {
			c.take(16)
		}
		if s.Flags&SymbolAttributes != 0 {
			s.Attributes = c.attributes()
		}
		return s
	})
}

// ParseTypes reads a type table.
func ParseTypes(data []byte, utf8 bool) ([]Declaration, error) {
	return parseAll("types", data, utf8, func(c *cursor) Declaration { return c.declaration(0) })
}

func (c *cursor) declaration(depth int) Declaration {
	if depth > maxDepth {
		c.err = fmt.Errorf("its members nest deeper than %d", maxDepth)
	}
	c.take(12) // the version and two hashes
	d := Declaration{Size: c.number(4), Offset: c.number(4), ADST: c.number(4), Flags: c.number(4)}
	name, typ, comment, dimensions, members := c.number(2), c.number(2), c.number(2), c.number(2), c.number(2)
	d.Name, d.Type, d.Comment = c.text(name), c.text(typ), c.text(comment)
	c.repeat(dimensions, func() { d.Dimensions = append(d.Dimensions, Dimension{int32(c.number(4)), c.number(4)}) })
	c.repeat(members, func() {
		member := c.entry()
		d.Members = append(d.Members, member.declaration(depth+1))
		c.err = member.err
	})
	if d.Flags&TypeGUID != 0 {
		c.take(16)
	}
	if d.Flags&TypeMask != 0 {
		c.take(d.Size)
	}
	if d.Flags&TypeMethods != 0 {
		c.repeat(c.number(2), func() { c.entry() })
	}
	if d.Flags&TypeAttributes != 0 {
		d.Attributes = c.attributes()
	}
	if d.Flags&TypeEnum != 0 {
		c.repeat(c.number(2), func() { d.Enum = append(d.Enum, EnumItem{c.text(c.number(1)), c.take(d.Size)}) })
	}
	return d
}

// unsigned reads a little-endian number of up to 8 bytes.
func unsigned(data []byte) uint64 {
	var padded [8]byte
	copy(padded[:], data)
	return le.Uint64(padded[:])
}

// decodeText stops at the first NUL, since old text remains after it.
func decodeText(data []byte, utf8 bool) string {
	data, _, _ = bytes.Cut(data, []byte{0})
	if utf8 {
		return strings.ToValidUTF8(string(data), "\uFFFD")
	}
	var text strings.Builder
	text.Grow(len(data))
	for _, b := range data {
		text.WriteRune(charmap.Windows1252.DecodeByte(b))
	}
	return text.String()
}

// EncodeText returns text with its terminator, in UTF-8 or Windows-1252.
func EncodeText(text string, utf8 bool) ([]byte, error) {
	if utf8 {
		return []byte(text + "\x00"), nil
	}
	return charmap.Windows1252.NewEncoder().Bytes([]byte(text + "\x00"))
}
