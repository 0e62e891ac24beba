package adssim

import (
	"bytes"
	"slices"
	"strings"

	"golang.org/x/text/encoding/charmap"

	"github.com/plantbus/plantbus/services/ads/internal/ams"
	"github.com/plantbus/plantbus/services/ads/internal/symbols"
)

const mostHandles = 8192

func (p *PLC) read(s ams.Span) ([]byte, ams.Code) {
	options, upload := p.server.options, p.compiled.upload
	var data []byte
	switch s.Group {
	case ams.GroupVariables:
		if uint64(s.Offset)+uint64(s.Length) > uint64(len(p.memory)) {
			return nil, ams.BadOffset
		}
		return bytes.Clone(p.memory[s.Offset:][:s.Length]), 0
	case ams.GroupValue:
		tag, code := p.handled(s.Offset)
		if code != 0 {
			return nil, code
		}
		data = p.fetch(tag)
	case ams.GroupVersion:
		data = []byte{p.version}
	case ams.GroupState:
		return ams.Words(nil, uint32(p.state()))[:min(s.Length, 4)], 0
	case ams.GroupSymbols:
		data = upload.Symbols
	case ams.GroupTypes:
		data = upload.Types
	case ams.GroupSymbolInfo:
		data = ams.Words(nil, uint32(len(p.table.Tags)), uint32(len(upload.Symbols)))
	case ams.GroupUploadInfo:
		if options.NoSums {
			return nil, ams.BadGroup
		}
		data = ams.Words(nil, uint32(len(p.table.Tags)), uint32(len(upload.Symbols)), uint32(len(p.compiled.types)), uint32(len(upload.Types)), mostHandles, uint32(len(p.handles)))
		if options.UTF8 && s.Length >= 64 {
			data = append(ams.Words(data, 0, 65001), make([]byte, 32)...)
		}
	default:
		return nil, ams.BadGroup
	}
	return fit(data, s.Length)
}

func fit(data []byte, length uint32) ([]byte, ams.Code) {
	if uint64(len(data)) > uint64(length) {
		return nil, ams.WrongSize
	}
	return data, 0
}

func (p *PLC) handled(handle uint32) (symbols.Tag, ams.Code) {
	switch tag, known := p.handles[handle]; {
	case !known:
		return symbols.Tag{}, ams.SymbolNotFound
	case tag == nil:
		return symbols.Tag{}, ams.VersionInvalid
	default:
		return *tag, 0
	}
}

func (p *PLC) write(group, offset uint32, data []byte) ams.Code {
	switch group {
	case ams.GroupVariables:
		if uint64(offset)+uint64(len(data)) > uint64(len(p.memory)) {
			return ams.BadOffset
		}
		copy(p.memory[offset:], data)
		p.written(Write{Offset: offset, Data: data})
	case ams.GroupValue:
		tag, code := p.handled(offset)
		switch {
		case code != 0:
			return code
		case tag.Symbol.Flags&symbols.SymbolReadOnly != 0:
			return ams.NotPermitted
		case len(data) != int(tag.Type.Size):
			return ams.WrongSize
		}
		p.store(tag, data)
		p.written(Write{tag.Name, p.offsetOf(tag), data})
	case ams.GroupRelease:
		if len(data) != 4 {
			return ams.WrongSize
		}
		delete(p.handles, le.Uint32(data))
	default:
		return ams.BadGroup
	}
	return 0
}

func (p *PLC) readWrite(s ams.Span, data []byte) ([]byte, ams.Code) {
	if s.Group == ams.GroupSumRead {
		return p.sum(s, data)
	}
	name, _, _ := bytes.Cut(data, []byte{0})
	if !p.server.options.UTF8 {
		name, _ = charmap.Windows1252.NewDecoder().Bytes(name) // every byte decodes
	}
	tag, err := p.table.Find(string(name))
	switch {
	case s.Group == ams.GroupTypeByName:
		if entry, ok := p.compiled.types[strings.ToLower(string(name))]; ok {
			return fit(entry, s.Length)
		}
		return nil, ams.SymbolNotFound
	case !slices.Contains([]uint32{ams.GroupHandleByName, ams.GroupValueByName, ams.GroupSymbolByName}, s.Group):
		return nil, ams.BadGroup
	case err != nil:
		return nil, ams.SymbolNotFound
	case s.Group == ams.GroupValueByName:
		return fit(p.fetch(tag), s.Length)
	case s.Group == ams.GroupHandleByName:
		return p.newHandle(tag, s.Length)
	}
	symbol, l := *tag.Symbol, p.compiled.layouts[strings.ToLower(tag.TypeName)]
	symbol.Name, symbol.Type, symbol.Comment, symbol.Offset, symbol.Size, symbol.ADST = tag.Name, tag.TypeName, tag.Comment, p.offsetOf(tag), l.Size, l.ADST
	return fit(p.compiled.symbolEntry(symbol), s.Length)
}

func (p *PLC) newHandle(tag symbols.Tag, length uint32) ([]byte, ams.Code) {
	if len(p.handles) >= mostHandles {
		return nil, ams.Busy
	}
	reply := ams.Words(nil, p.lastHandle+1)
	if length > 4 {
		typeName := p.compiled.text(tag.TypeName)
		reply = append(le.AppendUint16(ams.Words(reply, tag.Type.Size, 0), uint16(len(typeName)-1)), typeName...)
	}
	reply, code := fit(reply, length)
	if code == 0 {
		p.lastHandle++
		p.handles[p.lastHandle] = &tag
	}
	return reply, code
}

func (p *PLC) sum(s ams.Span, request []byte) ([]byte, ams.Code) {
	if p.server.options.NoSums {
		return nil, ams.Unsupported
	}
	if uint64(len(request)) != 12*uint64(s.Offset) {
		return nil, ams.WrongSize
	}
	var results, slots []byte
	for item := range slices.Chunk(request, 12) {
		span := spanAt(item)
		if uint64(len(slots))+uint64(span.Length) > ams.MaxData/2 {
			return nil, ams.WrongSize
		}
		data, code := p.read(span)
		results, slots = ams.Words(results, uint32(code)), append(append(slots, data...), make([]byte, int(span.Length)-len(data))...)
	}
	return fit(append(results, slots...), s.Length)
}

func spanAt(data []byte) ams.Span {
	return ams.Span{Group: le.Uint32(data), Offset: le.Uint32(data[4:]), Length: le.Uint32(data[8:])}
}
