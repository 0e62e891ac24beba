package adssim

import (
	"cmp"
	"slices"

	"github.com/plantbus/plantbus/services/ads/internal/ams"
	"github.com/plantbus/plantbus/services/ads/internal/symbols"
)

func (c *compiler) text(text string) []byte {
	encoded, err := symbols.EncodeText(text, c.options.UTF8)
	if err != nil {
		c.err = cmp.Or(c.err, err)
		return []byte{0}
	}
	return encoded
}

// texts returns the lengths of an entry's name, type and comment, and then the three.
func (c *compiler) texts(name, typeName, comment string) (lengths, texts []byte) {
	for _, text := range []string{name, typeName, comment} {
		encoded := c.text(text)
		lengths, texts = le.AppendUint16(lengths, uint16(len(encoded)-1)), append(texts, encoded...)
	}
	return lengths, texts
}

// extras returns the GUID and the attributes, with the flags that announce them.
func (c *compiler) extras(attributes []symbols.Attribute, guidFlag uint32) (out []byte, flags uint32) {
	if !c.options.TwinCAT2 {
		out, flags = make([]byte, 16), guidFlag
	}
	if attributes != nil {
		out, flags = le.AppendUint16(out, uint16(len(attributes))), flags|symbols.SymbolAttributes
	}
	for _, a := range attributes {
		name, value := c.text(a.Name), c.text(a.Value)
		out = slices.Concat(out, []byte{byte(len(name) - 1), byte(len(value) - 1)}, name, value)
	}
	return out, flags
}

// entry pads its parts, and puts their length in front.
func entry(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	length := roundUp(uint32(4+len(body)), 8)
	return slices.Concat(ams.Words(nil, length), body, make([]byte, int(length)-4-len(body)))
}

func (c *compiler) symbolEntry(s symbols.Symbol) []byte {
	lengths, texts := c.texts(s.Name, s.Type, s.Comment)
	extras, flags := c.extras(s.Attributes, symbols.SymbolGUID)
	return entry(ams.Words(nil, s.Group, s.Offset, s.Size, s.ADST, s.Flags&symbols.SymbolReadOnly|flags), lengths, texts, extras)
}

func (c *compiler) typeEntry(d symbols.Declaration) []byte {
	lengths, body := c.texts(d.Name, d.Type, d.Comment)
	lengths = le.AppendUint16(le.AppendUint16(lengths, uint16(len(d.Dimensions))), uint16(len(d.Members)))
	for _, dimension := range d.Dimensions {
		body = ams.Words(body, uint32(dimension.Lower), dimension.Count)
	}
	for _, m := range d.Members {
		body = append(body, c.typeEntry(m)...)
	}
	extras, flags := c.extras(d.Attributes, symbols.TypeGUID)
	if d.Enum != nil {
		extras, flags = le.AppendUint16(extras, uint16(len(d.Enum))), flags|symbols.TypeEnum
	}
	for _, item := range d.Enum {
		name := c.text(item.Name)
		extras = slices.Concat(extras, []byte{byte(len(name) - 1)}, name, item.Value)
	}
	return entry(ams.Words(nil, 1, 0, 0, d.Size, d.Offset, d.ADST, d.Flags|flags), lengths, body, extras)
}
