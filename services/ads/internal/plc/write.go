package plc

import (
	"context"
	"fmt"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/ads/internal/ams"
	"github.com/plantbus/plantbus/services/ads/internal/symbols"
)

// CodeTagChanged refuses a write whose tag is no longer what was agreed to.
const CodeTagChanged = "tag_changed"

// longestEntry has room for a symbol with the longest name, type and comment.
const longestEntry = 200 << 10

// Write looks the tag up, has encode make its bytes, and sends them once. With
// an error, possible says whether they may have been written all the same.
func (p *PLC) Write(ctx context.Context, name string, encode func(symbols.Tag) ([]byte, error)) (possible bool, err error) {
	s, _, err := p.check(ctx)
	if err != nil {
		return false, err
	}
	tag, err := s.table.Find(name)
	if err != nil {
		return false, err
	}
	data, err := encode(tag)
	if err != nil {
		return false, err
	}
	// The PLC resolves a handle itself, so it cannot lead to another variable.
	handle, err := s.byName(ctx, ams.GroupHandleByName, tag.Name, 4)
	if err == nil && len(handle) != 4 {
		err = ams.ErrGarbled
	}
	if err != nil {
		return false, p.doubt(s, fmt.Errorf("the PLC gave no handle for %s: %w", tag.Name, err))
	}
	// Not waited for, since the time of a pulse is running. A handle that is lost only takes up memory.
	defer func() { go s.port.Write(context.WithoutCancel(ctx), ams.GroupRelease, 0, handle) }() //nolint:errcheck // see above

	// Only now, so that the handle is known to be of the version that data was made for.
	if same, err := s.stillHas(ctx, tag); err != nil {
		return false, p.doubt(s, err)
	} else if !same {
		p.current.CompareAndSwap(s, nil)
		return false, contracts.Errorf(CodeTagChanged, "the PLC's program changed just as %s was to be written; ask again", tag.Name)
	}
	err = s.port.Write(ctx, ams.GroupValue, le.Uint32(handle), data)
	return !ams.Unchanged(err), p.doubt(s, err)
}

// stillHas asks for the tag's variable again, as well as for the stamp.
func (s *session) stillHas(ctx context.Context, tag symbols.Tag) (bool, error) {
	entry, err := s.byName(ctx, ams.GroupSymbolByName, tag.Symbol.Name, longestEntry)
	if err != nil {
		return false, fmt.Errorf("the PLC did not describe %s: %w", tag.Symbol.Name, err)
	}
	if len(entry) >= 4 {
		entry = entry[:min(uint32(len(entry)), le.Uint32(entry))] // it may be padded
	}
	found, err := symbols.ParseSymbols(entry, s.table.UTF8Names)
	if err != nil || len(found) == 0 {
		return false, fmt.Errorf("%w: its description of %s is damaged", ams.ErrGarbled, tag.Symbol.Name)
	}
	now, was := found[0], tag.Symbol
	if now.Type != was.Type || now.Size != was.Size || now.Group != was.Group || now.Offset != was.Offset {
		return false, nil
	}
	_, same, err := s.look(ctx)
	return same, err
}

// doubt forgets the program after a refusal, which may be the first sign of a change.
func (p *PLC) doubt(s *session, err error) error {
	if ams.Refused(err) {
		p.current.CompareAndSwap(s, nil)
		return contracts.AsError(err, contracts.CodeDeviceRefused)
	}
	return err
}
