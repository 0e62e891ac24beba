package ams

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// slowestTransfer, in bytes a second, lengthens the timeout of a large read.
const slowestTransfer = 256 << 10

// Port is an ADS device, as reached over one connection.
type Port struct {
	Conn    *Conn
	Target  Address
	Timeout time.Duration

	noSums atomic.Bool
}

// call returns what follows the result of a successful reply.
func (p *Port) call(ctx context.Context, command Command, data []byte, expected uint32) ([]byte, error) {
	timeout := p.Timeout + time.Duration(expected/slowestTransfer)*time.Second
	reply, err := p.Conn.exchange(ctx, Frame{Target: p.Target, Command: command, Data: data}, timeout)
	if err != nil {
		return nil, err
	}
	if reply.Error == 0 && (reply.Command != command || reply.Source != p.Target) {
		return nil, fmt.Errorf("%w: it answers another request", ErrGarbled)
	}
	return result(reply)
}

func result(reply Frame) ([]byte, error) {
	switch {
	case reply.Error != 0:
		return nil, reply.Error
	case len(reply.Data) < 4:
		return nil, fmt.Errorf("%w: it has no result", ErrGarbled)
	case le.Uint32(reply.Data) != 0:
		return nil, Code(le.Uint32(reply.Data))
	}
	return reply.Data[4:], nil
}

// counted returns the data that follows its own length.
func counted(data []byte, most uint32) ([]byte, error) {
	if len(data) < 4 || le.Uint32(data) > most || int(le.Uint32(data)) > len(data)-4 {
		return nil, fmt.Errorf("%w: its length is false", ErrGarbled)
	}
	return data[4 : 4+le.Uint32(data)], nil
}

// Info returns the device's name and version.
func (p *Port) Info(ctx context.Context) (name, version string, err error) {
	data, err := p.call(ctx, DeviceInfo, nil, 0)
	if err != nil {
		return "", "", err
	}
	if len(data) < 4 {
		return "", "", fmt.Errorf("%w: the device info is cut short", ErrGarbled)
	}
	text, _, _ := bytes.Cut(data[4:min(len(data), 20)], []byte{0})
	return string(text), fmt.Sprintf("%d.%d.%d", data[0], data[1], le.Uint16(data[2:])), nil
}

// State returns the device's state.
func (p *Port) State(ctx context.Context) (State, error) {
	data, err := p.call(ctx, ReadState, nil, 0)
	if err != nil {
		return 0, err
	}
	if len(data) < 2 {
		return 0, fmt.Errorf("%w: the state is cut short", ErrGarbled)
	}
	return State(le.Uint16(data)), nil
}

// Span is a piece of a device's memory.
type Span struct{ Group, Offset, Length uint32 }

// Read returns up to s.Length bytes.
func (p *Port) Read(ctx context.Context, s Span) ([]byte, error) {
	data, err := p.call(ctx, Read, Words(nil, s.Group, s.Offset, s.Length), s.Length)
	if err != nil {
		return nil, err
	}
	return counted(data, s.Length)
}

// ReadWrite sends data, and returns up to s.Length bytes.
func (p *Port) ReadWrite(ctx context.Context, s Span, data []byte) ([]byte, error) {
	data, err := p.call(ctx, ReadWrite, append(Words(nil, s.Group, s.Offset, s.Length, uint32(len(data))), data...), s.Length)
	if err != nil {
		return nil, err
	}
	return counted(data, s.Length)
}

// Write sends data once, unless ctx has ended. See [Unchanged].
func (p *Port) Write(ctx context.Context, group, offset uint32, data []byte) error {
	_, err := p.call(ctx, Write, append(Words(nil, group, offset, uint32(len(data))), data...), 0)
	return err
}

// Item is one span's bytes, all of them, or why the device gave none.
type Item struct {
	Data []byte
	Err  error
}

// ReadAll reads spans in order: in one request, or one by one from a device
// that has no sum reads. The PLC's task waits meanwhile, so callers keep it short.
func (p *Port) ReadAll(ctx context.Context, spans []Span) (items []Item, err error) {
	if len(spans) > 1 && !p.noSums.Load() {
		items, err = p.sum(ctx, spans)
		if isUnsupported(err) {
			p.noSums.Store(true)
		} else if err != nil && !errors.Is(err, WrongSize) { // a small device may find the sum too large
			return nil, err
		}
	}
	summed := items != nil
	if !summed {
		items = make([]Item, len(spans))
	}
	for i, s := range spans {
		// A group that a device does not serve within a sum may still be read alone.
		if summed && !isUnsupported(items[i].Err) {
			continue
		}
		data, err := p.Read(ctx, s)
		switch {
		case err != nil && !Refused(err):
			return nil, err
		case err == nil && len(data) != int(s.Length):
			data, err = nil, fmt.Errorf("%w: it has %d bytes in place of %d", ErrGarbled, len(data), s.Length)
		}
		items[i] = Item{data, err}
	}
	return items, nil
}

func isUnsupported(err error) bool { return errors.Is(err, Unsupported) || errors.Is(err, BadGroup) }

func (p *Port) sum(ctx context.Context, spans []Span) ([]Item, error) {
	request, length := make([]byte, 0, 12*len(spans)), uint32(0)
	for _, s := range spans {
		request, length = Words(request, s.Group, s.Offset, s.Length), length+4+s.Length
	}
	data, err := p.ReadWrite(ctx, Span{GroupSumRead, uint32(len(spans)), length}, request)
	if err != nil {
		return nil, err
	}
	return splitSum(spans, data)
}

// splitSum takes a sum's reply apart. A failed item keeps its slot, and a reply
// of any other length is refused, since every later value would be shifted.
func splitSum(spans []Span, data []byte) ([]Item, error) {
	var length uint64
	for _, s := range spans {
		length += 4 + uint64(s.Length)
	}
	if uint64(len(data)) != length {
		return nil, fmt.Errorf("%w: a sum read has %d bytes in place of %d", ErrGarbled, len(data), length)
	}
	items, slots := make([]Item, len(spans)), data[4*len(spans):]
	for i, s := range spans {
		if code := Code(le.Uint32(data[4*i:])); code != 0 {
			items[i].Err = code
		} else {
			items[i].Data = slots[:s.Length]
		}
		slots = slots[s.Length:]
	}
	return items, nil
}
