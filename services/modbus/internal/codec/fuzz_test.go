package codec

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

// What a point reads can be written to it, and then reads the same.
func FuzzRegisters(f *testing.F) {
	f.Add(uint64(302), uint8(0), int32(1), int32(0), uint8(1))
	f.Add(uint64(0x7FC00000), uint8(1), int32(1), int32(0), uint8(0))
	f.Add(uint64(1<<63), uint8(3), int32(-25), int32(2731), uint8(2))
	f.Fuzz(func(t *testing.T, raw uint64, order uint8, factor, offset int32, places uint8) {
		decimal := func(n int32) contracts.Value { return number(fmt.Sprintf("%de-%d", n, places%24)) }
		scale, _ := NewScale(decimal(factor), decimal(offset)) // none for a factor of 0
		for _, kind := range Types {
			c := Codec{Type: kind, Order: Orders[order%4], Length: 4}
			if c.IsNumber() {
				c.Scale = scale
			}
			words := c.Order.split(raw, c.Count())
			value, fault := c.Decode(words)
			if fault != nil {
				continue
			}
			if c.Scale != nil && !value.Equal(c.Scale.apply(c.number(c.Order.join(words)))) {
				t.Errorf("%s %04X reads as %s, which exact arithmetic does not give", kind, words, value)
			}
			// A text with bytes that are not UTF-8 reads as a longer one, which may not fit.
			if again, err := c.Round(value); err != nil && kind != contracts.TypeString || err == nil && !again.Equal(value) {
				t.Errorf("%s %04X reads as %s, and after writing that as %s: %v", kind, words, value, again, err)
			}
		}
	})
}

func FuzzAddress(f *testing.F) {
	for _, seed := range []string{"0", "0x1F", "40001", "465536", "010001", "65536"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, notation := range []Notation{"", ZeroBased, OneBased, Modicon} {
			table, address, err := notation.Resolve(text, 0)
			if err != nil {
				continue
			}
			written, err := strconv.Atoi(text)
			if address < 0 || address >= wire.Addresses || (table != 0) != (notation == Modicon) ||
				err == nil && (notation == ZeroBased && address != written || notation != "" && notation != ZeroBased && (address+1)%10_000 != written%10_000) {
				t.Errorf("as %q, %q is address %d of table %d", notation, text, address, table)
			}
		}
	})
}
