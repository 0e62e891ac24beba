package symbols

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"time"
	"unicode/utf16"

	"github.com/plantbus/plantbus/contracts"
)

// MaxWeight bounds a value that is read whole; see [Tag.Weight].
const MaxWeight = 1 << 20

// CodeUnreadable is the fault of a tag that has no value to show, such as a pointer.
const CodeUnreadable = "not_readable"

// TypeOpaque is the data type of such a tag.
const TypeOpaque contracts.DataType = "opaque"

// The PLC's dates have no zone, so none is claimed.
const dateTimeLayout = "2006-01-02T15:04:05.999999999"

// Weight is about how many bytes the tag takes, on the wire or as JSON.
func (t Tag) Weight() int { return int(min(max(t.Type.weight, uint64(t.Type.Size)), heaviest)) }

// Readable says why the tag cannot be read whole, if it cannot.
func (t Tag) Readable() error {
	switch {
	case t.Type.Kind <= Broken:
		return contracts.Errorf(CodeUnreadable, "%s cannot be read: %s", t.Name, t.Type.Why)
	case t.Weight() > MaxWeight:
		return contracts.Errorf(contracts.CodeTooLarge, "%s (%.80s) is too large to read whole; read its members or elements", t.Name, t.TypeName)
	}
	return nil
}

// Value decodes a single value.
func (t Tag) Value(data []byte) (contracts.Value, error) {
	if !t.Type.Single() || len(data) != int(t.Type.Size) {
		return contracts.Value{}, contracts.Errorf(contracts.CodeBadReading, "%d bytes are not a single value of %s", len(data), t.Name)
	}
	value := t.Type.value(data, t.Mask)
	if value.IsZero() {
		return value, contracts.Errorf(contracts.CodeBadReading, "%s holds NaN or an infinity", t.Name)
	}
	return value, nil
}

// JSON decodes a tag of any shape. Within a struct or an array, what has no value is null.
func (t Tag) JSON(data []byte) (json.RawMessage, error) {
	if err := t.Readable(); err != nil {
		return nil, err
	}
	if t.Type.Single() || len(data) != int(t.Type.Size) {
		value, err := t.Value(data)
		return value.AppendJSON(nil), err
	}
	return t.Type.appendJSON(nil, data, 0), nil
}

func (t *Type) appendJSON(out, data []byte, mask byte) []byte {
	switch t.Kind {
	case Array:
		return t.appendRows(out, data, t.Dimensions)
	case Struct:
		out = append(out, '{')
		for i, m := range t.Members {
			if i > 0 {
				out = append(out, ',')
			}
			out = append(contracts.Text(m.Name).AppendJSON(out), ':')
			if m.Type.Kind == Opaque || m.Offset == Elsewhere {
				out = append(out, "null"...)
			} else {
				out = m.Type.appendJSON(out, data[m.Offset:m.Offset+m.Type.Size], m.Mask)
			}
		}
		return append(out, '}')
	}
	return t.value(data, mask).AppendJSON(out)
}

func (t *Type) appendRows(out, data []byte, dimensions []Dimension) []byte {
	if len(dimensions) == 0 {
		return t.Element.appendJSON(out, data, 0)
	}
	count := int(dimensions[0].Count)
	stride := len(data) / count
	out = append(out, '[')
	for i := range count {
		if i > 0 {
			out = append(out, ',')
		}
		out = t.appendRows(out, data[i*stride:(i+1)*stride], dimensions[1:])
	}
	return append(out, ']')
}

func (t *Type) value(data []byte, mask byte) contracts.Value {
	for _, item := range t.Enum {
		if bytes.Equal(item.Value, data) {
			return contracts.Text(item.Name)
		}
	}
	raw := unsigned(data)
	switch t.Kind {
	case Bool:
		return contracts.Bool(raw != 0 && (mask == 0 || data[0]&mask != 0))
	case Signed:
		unused := 64 - 8*t.Size
		return contracts.Int(int64(raw<<unused) >> unused)
	case Float:
		if t.Size == 4 {
			return contracts.Float(float64(math.Float32frombits(uint32(raw))), 32)
		}
		return contracts.Float(math.Float64frombits(raw), 64)
	case String:
		return contracts.Text(decodeText(data, t.utf8))
	case WString:
		var units []uint16
		for ; len(data) > 0 && le.Uint16(data) != 0; data = data[2:] {
			units = append(units, le.Uint16(data))
		}
		return contracts.Text(string(utf16.Decode(units)))
	case Date, DateTime:
		return contracts.Text(time.Unix(int64(raw/t.ticks()), int64(raw%t.ticks())).UTC().Format(t.layout()))
	}
	return contracts.Uint(raw)
}

// ticks is how many of a date's counts make a second.
func (t *Type) ticks() uint64 {
	if t.Size == 8 {
		return 1e9
	}
	return 1
}

func (t *Type) layout() string {
	if t.Kind == Date {
		return time.DateOnly
	}
	return dateTimeLayout
}

// DataType is the type's name on the bus.
func (t *Type) DataType() contracts.DataType {
	if t.Enum != nil {
		return contracts.TypeString
	}
	return t.storedAs()
}

func (t *Type) storedAs() contracts.DataType {
	if number, ok := map[Kind]string{Signed: "int", Unsigned: "uint", Float: "float"}[t.Kind]; ok {
		return contracts.DataType(fmt.Sprint(number, 8*t.Size))
	}
	return map[Kind]contracts.DataType{
		Opaque: TypeOpaque, Broken: TypeOpaque, Struct: "struct", Array: "array",
		Bool: contracts.TypeBool, String: contracts.TypeString, WString: contracts.TypeString, Date: "date", DateTime: "datetime",
	}[t.Kind]
}

// Labels are the names of an enum.
func (t *Type) Labels() (labels []string) {
	for _, item := range t.Enum {
		labels = append(labels, item.Name)
	}
	return labels
}
