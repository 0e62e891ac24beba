package adssim

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/ads/internal/ams"
	"github.com/plantbus/plantbus/services/ads/internal/symbols"
)

const mostWritesKept = 10_000

// PLC is one runtime. Like a real one, it serves any address in its memory,
// whichever variable lies there now.
type PLC struct {
	server *Server

	// The rest is guarded by server.mu.
	compiled   *compiler
	table      *symbols.Table
	memory     []byte
	version    byte
	stopped    bool
	handles    map[uint32]*symbols.Tag // nil once the program has changed
	lastHandle uint32
	writes     []Write
	// cycle is the program's code.
	cycle func()
}

// Write is a write that has reached a PLC's memory.
type Write struct {
	// Tag is empty for a write by address.
	Tag    string
	Offset uint32
	Data   []byte
}

// Download replaces the program, and raises the symbol version.
func (p *PLC) Download(program Program) error {
	return p.load(program, func(*symbols.Table, []byte) { p.version++ })
}

// OnlineChange replaces the program, and keeps the values of the variables that
// keep their name and type. TwinCAT 3 shows it by its count of online changes alone.
func (p *PLC) OnlineChange(program Program) error {
	return p.load(program, func(old *symbols.Table, memory []byte) {
		for _, was := range old.Tags {
			if is, err := p.table.Find(was.Name); err == nil && is.Signature() == was.Signature() {
				copy(p.bytesOf(is), memory[was.Offset:])
			}
		}
		if p.server.options.TwinCAT2 {
			p.version++
		} else {
			p.count(appInfo + ".OnlineChangeCnt")
		}
	})
}

func (p *PLC) load(program Program, finish func(old *symbols.Table, memory []byte)) error {
	c := &compiler{options: p.server.options, layouts: map[string]layout{}, types: map[string][]byte{}}
	if c.compile(program); c.err != nil {
		return c.err
	}
	table, err := symbols.NewTable(c.upload)
	if err != nil {
		return err
	}
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	old, memory := p.table, p.memory
	size := uint32(len(memory))
	for _, tag := range table.Tags {
		size = max(size, tag.Symbol.Offset+tag.Symbol.Size)
	}
	p.compiled, p.table, p.memory = c, table, make([]byte, size)
	for handle := range maps.Keys(p.handles) {
		p.handles[handle] = nil
	}
	finish(old, memory)
	p.server.notify()
	return nil
}

// SetRunning stops or starts the program. A stopped PLC still serves its memory.
func (p *PLC) SetRunning(running bool) {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	p.stopped = !running
	p.server.notify()
}

func (p *PLC) state() ams.State {
	if p.stopped {
		return ams.Stop
	}
	return ams.Run
}

// Set gives a value to a tag, as the program would.
func (p *PLC) Set(name string, value contracts.Value) error {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	return p.set(name, value)
}

func (p *PLC) set(name string, value contracts.Value) error {
	tag, err := p.table.Find(name)
	if err != nil {
		return err
	}
	data, _, err := tag.Type.Encode(value)
	if err == nil {
		p.store(tag, data)
	}
	return err
}

// Get returns a tag's single value, or no value.
func (p *PLC) Get(name string) contracts.Value {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	return p.get(name)
}

func (p *PLC) get(name string) (value contracts.Value) {
	if tag, err := p.table.Find(name); err == nil {
		value, _ = tag.Value(p.bytesOf(tag))
	}
	return value
}

// count adds one to a UDINT.
func (p *PLC) count(name string) {
	if tag, err := p.table.Find(name); err == nil && tag.Type.Size == 4 {
		le.PutUint32(p.bytesOf(tag), le.Uint32(p.bytesOf(tag))+1)
	}
}

// Memory calls use with a tag's offset and bytes, which it may change.
func (p *PLC) Memory(name string, use func(offset uint32, data []byte)) error {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	tag, err := p.table.Find(name)
	if err == nil {
		use(p.offsetOf(tag), p.bytesOf(tag))
	}
	return err
}

// Writes returns the writes that clients have made, up to the latest 10,000.
func (p *PLC) Writes() []Write {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	return slices.Clone(p.writes)
}

// Handles counts the handles that have not been released.
func (p *PLC) Handles() int {
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	return len(p.handles)
}

// offsetOf also knows where the members are that a client must ask for by name.
func (p *PLC) offsetOf(tag symbols.Tag) uint32 {
	if tag.Offset != symbols.Elsewhere {
		return tag.Offset
	}
	parent, _ := p.table.Find(tag.Name[:strings.LastIndexAny(tag.Name, ".[")])
	i := 0
	for parent.Part(i).Name != tag.Name {
		i++
	}
	if parent.Type.Kind == symbols.Array {
		return p.offsetOf(parent) + uint32(i)*tag.Type.Size
	}
	return p.offsetOf(parent) + p.compiled.layouts[strings.ToLower(parent.TypeName)].Members[i].Offset
}

func (p *PLC) bytesOf(tag symbols.Tag) []byte { return p.memory[p.offsetOf(tag):][:tag.Type.Size] }

// fetch gives a BIT as a whole byte, and store takes it so.
func (p *PLC) fetch(tag symbols.Tag) []byte {
	if tag.Mask != 0 {
		return []byte{min(p.bytesOf(tag)[0]&tag.Mask, 1)}
	}
	return bytes.Clone(p.bytesOf(tag))
}

func (p *PLC) store(tag symbols.Tag, data []byte) {
	switch into := p.bytesOf(tag); {
	case tag.Mask == 0:
		copy(into, data)
	case data[0] != 0:
		into[0] |= tag.Mask
	default:
		into[0] &^= tag.Mask
	}
}

func (p *PLC) written(w Write) {
	p.writes = append(p.writes[max(0, len(p.writes)+1-mostWritesKept):], w)
	p.run()
}

func (p *PLC) run() {
	if p.cycle != nil && !p.stopped {
		p.cycle()
	}
}
