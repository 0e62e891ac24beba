package sparkplug

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

// field is one of a protobuf message. A varint or a fixed number is in bits.
type field struct {
	number protowire.Number
	wire   protowire.Type
	bits   uint64
	bytes  []byte
}

var errMalformed = errors.New("the payload is not Sparkplug B")

func eachField(data []byte, take func(field) error) error {
	for len(data) > 0 {
		var f field
		var n int
		if f.number, f.wire, n = protowire.ConsumeTag(data); n < 0 {
			return errMalformed
		}
		switch data = data[n:]; f.wire {
		case protowire.VarintType:
			f.bits, n = protowire.ConsumeVarint(data)
		case protowire.Fixed64Type:
			f.bits, n = protowire.ConsumeFixed64(data)
		case protowire.Fixed32Type:
			var bits uint32
			bits, n = protowire.ConsumeFixed32(data)
			f.bits = uint64(bits)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(data)
		default:
			n = -1
		}
		if n < 0 {
			return errMalformed
		}
		if err := take(f); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

func varint(number protowire.Number, bits uint64) field {
	return field{number: number, wire: protowire.VarintType, bits: bits}
}

func delimited[T string | []byte](number protowire.Number, data T) field {
	return field{number: number, wire: protowire.BytesType, bytes: []byte(data)}
}

func encode(fields ...field) (data []byte) {
	for _, f := range fields {
		switch data = protowire.AppendTag(data, f.number, f.wire); f.wire {
		case protowire.Fixed32Type:
			data = protowire.AppendFixed32(data, uint32(f.bits))
		case protowire.Fixed64Type:
			data = protowire.AppendFixed64(data, f.bits)
		case protowire.BytesType:
			data = protowire.AppendBytes(data, f.bytes)
		default:
			data = protowire.AppendVarint(data, f.bits)
		}
	}
	return data
}
