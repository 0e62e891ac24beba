package plc

import (
	"context"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/ads/internal/ams"
	"github.com/plantbus/plantbus/services/ads/internal/symbols"
)

const (
	// The PLC's task waits during a sum, and Beckhoff advises this many variables at most.
	tagsInSum  = 500
	bytesInSum = 256 << 10
)

const (
	codeNotRunning = "plc_not_running"
	codeNotSingle  = "not_single_value"
)

// Shapes says which tags a read takes.
type Shapes int

const (
	// Singles gives a struct or an array a fault, without reading it.
	Singles Shapes = iota
	// Whole takes any tag, for as long as they fit one answer together.
	Whole
)

// Reading is a tag's bytes, or why there are none.
type Reading struct {
	// Tag is zero if the name is not known.
	Tag  symbols.Tag
	Data []byte
	Err  error
}

// Read returns a reading for each name, all from one version of the program,
// and the time before which none was made.
func (p *PLC) Read(ctx context.Context, names []string, shapes Shapes) ([]Reading, time.Time, error) {
	for range mostTries {
		s, state, err := p.check(ctx)
		if err != nil {
			return nil, time.Time{}, err
		}
		began, readings := time.Now(), s.prepare(names, shapes, state)
		same, err := s.read(ctx, readings)
		if err == nil && same {
			return readings, began, nil
		}
		if err != nil && !ams.Refused(err) {
			return nil, began, err
		}
		if p.current.CompareAndSwap(s, nil); err != nil {
			return nil, began, p.explain(ctx, s.port.Conn, err)
		}
	}
	return nil, time.Time{}, errChanging
}

// prepare finds the tags, and gives an error to those that are not to be read.
func (s *session) prepare(names []string, shapes Shapes, state ams.State) []Reading {
	readings, room := make([]Reading, len(names)), symbols.MaxWeight
	for i, name := range names {
		tag, err := s.table.Find(name)
		switch {
		case err != nil:
			tag = symbols.Tag{}
		case shapes == Singles && tag.Parts() > 0:
			err = contracts.Errorf(codeNotSingle, "%s is of type %.80s, and not a single value. Read a part of it, such as %s; list its parts with the query %q; or read it whole with read_tag or `plantbus ads read`",
				tag.Name, tag.TypeName, tag.Part(0).Name, tag.Name+".")
		case tag.Readable() != nil:
			err = tag.Readable()
		case state != ams.Run:
			err = contracts.Errorf(codeNotRunning, "the PLC program is in the state %s, so its values are frozen; start it in TwinCAT", state)
		case shapes == Whole && tag.Weight() > room:
			err = contracts.Errorf(contracts.CodeTooLarge, "with %s the answer would be too large; read it in a call of its own", tag.Name)
		case shapes == Whole:
			room -= tag.Weight()
		}
		readings[i] = Reading{Tag: tag, Err: err}
	}
	return readings
}

// read fills in the readings that have no error. The stamp comes at the end of
// the last sum, and so vouches for all that was read before it.
func (s *session) read(ctx context.Context, readings []Reading) (same bool, err error) {
	var batch []*Reading
	var size uint32
	needed := false
	for i := range readings {
		switch r := &readings[i]; {
		case r.Err != nil:
			continue
		case r.Tag.Offset == symbols.Elsewhere:
			err = s.readByName(ctx, r)
		default:
			if len(batch) == tagsInSum || batch != nil && size+r.Tag.Type.Size > bytesInSum {
				_, err = s.readBatch(ctx, batch, nil)
				batch, size = nil, 0
			}
			batch, size = append(batch, r), size+r.Tag.Type.Size
		}
		if needed = true; err != nil {
			return false, err
		}
	}
	if !needed {
		return true, nil
	}
	marks, err := s.readBatch(ctx, batch, s.stampSpans())
	return err == nil && s.stampOf(marks) == s.stamp, err
}

// readBatch returns the items of the spans that follow the batch.
func (s *session) readBatch(ctx context.Context, batch []*Reading, then []ams.Span) ([]ams.Item, error) {
	spans := make([]ams.Span, 0, len(batch)+len(then))
	for _, r := range batch {
		spans = append(spans, spanOf(r.Tag))
	}
	items, err := s.port.ReadAll(ctx, append(spans, then...))
	if err != nil {
		return nil, err
	}
	for i, r := range batch {
		r.take(items[i].Data, items[i].Err)
	}
	return items[len(batch):], nil
}

func (s *session) readByName(ctx context.Context, r *Reading) error {
	data, err := s.byName(ctx, ams.GroupValueByName, r.Tag.Name, r.Tag.Type.Size)
	if err != nil && !ams.Refused(err) {
		return err
	}
	r.take(data, err)
	return nil
}

func (s *session) byName(ctx context.Context, group uint32, name string, length uint32) ([]byte, error) {
	encoded, err := symbols.EncodeText(name, s.table.UTF8Names)
	if err != nil {
		return nil, ams.SymbolNotFound
	}
	return s.port.ReadWrite(ctx, ams.Span{Group: group, Length: length}, encoded)
}

func (r *Reading) take(data []byte, err error) {
	switch r.Data = data; {
	case ams.Refused(err):
		r.Err = contracts.Errorf(contracts.CodeDeviceRefused, "the PLC refused to read %s: %v", r.Tag.Name, err)
	case err != nil:
		r.Err = contracts.Errorf(contracts.CodeBadReading, "%s: %v", r.Tag.Name, err)
	}
}
