package plc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/plantbus/plantbus/services/ads/internal/ams"
	"github.com/plantbus/plantbus/services/ads/internal/symbols"
)

const (
	// An online change need not raise the symbol version, but on TwinCAT 3 it raises this.
	changeCount = "TwinCAT_SystemInfoVarList._AppInfo.OnlineChangeCnt"
	// A restart with another program can bring both counters back to what they were.
	buildTime = "TwinCAT_SystemInfoVarList._AppInfo.AppTimestamp"

	codePageUTF8   = 65001
	allStringsUTF8 = 4
)

var (
	le          = binary.LittleEndian
	versionSpan = ams.Span{Group: ams.GroupVersion, Length: 1}
)

// outline is what a PLC says of its program without any table.
type outline struct {
	info mark
	// sizes holds the count and the bytes of the symbols, then of the types.
	sizes                  [4]uint32
	utf8Names, utf8Strings bool
	version, changes       string
}

func (o outline) String() string { return fmt.Sprintf("%v %x %x", o.sizes, o.version, o.changes) }

func readOutline(ctx context.Context, port *ams.Port) (o outline, err error) {
	var info []byte
	// From the newest form to the oldest, which knows of no types.
	for _, o.info.Span = range []ams.Span{{Group: ams.GroupUploadInfo, Length: 64}, {Group: ams.GroupUploadInfo, Length: 24}, {Group: ams.GroupSymbolInfo, Length: 8}} {
		if info, err = port.Read(ctx, o.info.Span); !ams.Refused(err) {
			break
		}
	}
	if err != nil {
		return o, err
	}
	if len(info) < 8 {
		return o, fmt.Errorf("%w: the sizes of its tables are cut short", ams.ErrGarbled)
	}
	o.info.Length, o.info.parts = uint32(len(info)), [][2]uint32{{0, min(uint32(len(info)), 16)}}
	for i := range min(len(info)/4, len(o.sizes)) {
		o.sizes[i] = le.Uint32(info[4*i:])
	}
	if len(info) >= 36 {
		o.utf8Names, o.utf8Strings = le.Uint32(info[28:]) == codePageUTF8, le.Uint32(info[32:])&allStringsUTF8 != 0
	}
	// A PLC may lack either.
	version, err := port.Read(ctx, versionSpan)
	if err != nil && !ams.Refused(err) {
		return o, err
	}
	changes, err := port.ReadWrite(ctx, ams.Span{Group: ams.GroupValueByName, Length: 4}, []byte(changeCount+"\x00"))
	if err != nil && !ams.Refused(err) {
		return o, err
	}
	o.version, o.changes = string(version), string(changes)
	return o, nil
}

// upload returns a program whose tables and stamp are all of one version.
func upload(ctx context.Context, port *ams.Port) (*session, *Program, error) {
	name, version, err := port.Info(ctx)
	if err != nil {
		return nil, nil, err
	}
	after, err := readOutline(ctx, port)
	for try := 0; err == nil && try < mostTries; try++ {
		before := after
		s, program, failure := uploadTables(ctx, port, before)
		if after, err = readOutline(ctx, port); err == nil && after.String() == before.String() {
			program.Runtime, program.Time = name+" "+version, time.Now().UTC()
			return s, &program, failure
		}
	}
	if err == nil {
		err = errChanging
	}
	return nil, nil, err
}

func uploadTables(ctx context.Context, port *ams.Port, o outline) (_ *session, program Program, err error) {
	program.UTF8Names, program.UTF8Strings = o.utf8Names, o.utf8Strings
	if program.Symbols, err = readTable(ctx, port, ams.GroupSymbols, o.sizes[1]); err != nil {
		return nil, program, err
	}
	if program.Types, err = readTable(ctx, port, ams.GroupTypes, o.sizes[3]); err != nil {
		return nil, program, err
	}
	if program.Table, err = symbols.NewTable(program.Upload); err != nil {
		return nil, program, err
	}
	s := &session{port: port, table: program.Table}
	if o.version != "" {
		s.marks = append(s.marks, mark{versionSpan, [][2]uint32{{0, 1}}})
	}
	if m, ok := applicationMark(program.Table); ok {
		s.marks = append(s.marks, m)
	} else {
		s.marks = append(s.marks, o.info)
	}
	items, err := port.ReadAll(ctx, append(s.stampSpans(), stateSpan))
	if err != nil {
		return nil, program, err
	}
	if s.stamp, s.stateIsMemory = s.stampOf(items), items[len(items)-1].Err == nil; s.stamp == "" {
		return nil, program, errors.New("the PLC does not tell the version of its program, so no address in it can be trusted")
	}
	return s, program, nil
}

func readTable(ctx context.Context, port *ams.Port, group, size uint32) ([]byte, error) {
	if size > ams.MaxData {
		return nil, fmt.Errorf("the PLC has a table of %d bytes, and the limit is %d MiB; publish fewer symbols", size, ams.MaxData>>20)
	}
	if size == 0 {
		return nil, nil
	}
	return port.Read(ctx, ams.Span{Group: group, Length: size})
}

// applicationMark covers the change count and the build time with one span.
func applicationMark(table *symbols.Table) (mark, bool) {
	count, err := table.Find(changeCount)
	if err != nil || count.Type.Size != 4 || count.Offset == symbols.Elsewhere {
		return mark{}, false
	}
	m := mark{spanOf(count), [][2]uint32{{0, 4}}}
	built, err := table.Find(buildTime)
	if at := built.Offset - count.Offset; err == nil && built.Type.Size == 4 && at < 256 {
		m.Length, m.parts = at+4, append(m.parts, [2]uint32{at, at + 4})
	}
	return m, true
}

func spanOf(tag symbols.Tag) ams.Span {
	return ams.Span{Group: tag.Symbol.Group, Offset: tag.Offset, Length: tag.Type.Size}
}
