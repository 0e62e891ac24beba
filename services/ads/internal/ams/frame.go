// Package ams speaks ADS over AMS/TCP: its frames, one shared connection to a
// host, and the commands that plantbus sends.
package ams

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// MaxData is the most data in one frame, and so the largest table of symbols or types.
const MaxData = 32 << 20

const (
	prefixSize = 6
	headerSize = 32
)

var le = binary.LittleEndian

// ErrGarbled marks bytes that are not what the protocol allows at their place.
var ErrGarbled = errors.New("the reply is not valid ADS")

// Command is what a frame asks for or answers.
type Command uint16

// The commands. Write-control (5), which starts and stops a PLC, is left out on purpose.
const (
	DeviceInfo         Command = 1
	Read               Command = 2
	Write              Command = 3
	ReadState          Command = 4
	AddNotification    Command = 6
	DeleteNotification Command = 7
	Notification       Command = 8
	ReadWrite          Command = 9
)

// The index groups.
const (
	GroupVariables    = 0x4040
	GroupHandleByName = 0xF003
	GroupValueByName  = 0xF004
	GroupValue        = 0xF005 // the offset is a handle
	GroupRelease      = 0xF006
	GroupVersion      = 0xF008
	GroupSymbolByName = 0xF009
	GroupSymbols      = 0xF00B
	GroupSymbolInfo   = 0xF00C
	GroupTypes        = 0xF00E
	GroupUploadInfo   = 0xF00F
	GroupTypeByName   = 0xF011
	GroupSumRead      = 0xF080
	GroupState        = 0xF100
)

// SystemPort is the ADS port of TwinCAT itself.
const SystemPort = 10000

// NetID names an AMS router.
type NetID [6]byte

// ParseNetID reads six numbers joined by dots.
func ParseNetID(text string) (id NetID, err error) {
	parts := strings.Split(strings.TrimSpace(text), ".")
	valid := len(parts) == len(id)
	for i := 0; valid && i < len(id); i++ {
		n, err := strconv.ParseUint(parts[i], 10, 8)
		id[i], valid = byte(n), err == nil
	}
	if !valid || id == (NetID{}) {
		return NetID{}, fmt.Errorf("%.40q is not an AMS NetId: write six numbers up to 255, such as 192.168.0.10.1.1", text)
	}
	return id, nil
}

func (id NetID) String() string {
	return fmt.Sprintf("%d.%d.%d.%d.%d.%d", id[0], id[1], id[2], id[3], id[4], id[5])
}

// Address names an ADS device.
type Address struct {
	NetID NetID
	Port  uint16
}

// Frame is a request, a reply or a notification.
type Frame struct {
	Target, Source Address
	Command        Command
	Reply          bool
	// Error is the router's, and with one the data may be absent.
	Error  Code
	Invoke uint32
	Data   []byte
}

// Bytes encodes f with its TCP prefix.
func (f Frame) Bytes() []byte {
	out := make([]byte, 2, prefixSize+headerSize+len(f.Data))
	out = le.AppendUint32(out, uint32(headerSize+len(f.Data)))
	for _, a := range []Address{f.Target, f.Source} {
		out = le.AppendUint16(append(out, a.NetID[:]...), a.Port)
	}
	flags := uint16(4)
	if f.Reply {
		flags |= 1
	}
	out = le.AppendUint16(le.AppendUint16(out, uint16(f.Command)), flags)
	return append(Words(out, uint32(len(f.Data)), uint32(f.Error), f.Invoke), f.Data...)
}

// ReadFrame reads the next frame. Its memory grows with the bytes that come,
// and not with the length that they claim.
func ReadFrame(r io.Reader) (Frame, error) {
	var head [prefixSize + headerSize]byte
	if _, err := io.ReadFull(r, head[:prefixSize]); err != nil {
		return Frame{}, err
	}
	length := le.Uint32(head[2:])
	if le.Uint16(head[:]) != 0 || length < headerSize || length > headerSize+8+MaxData {
		return Frame{}, fmt.Errorf("%w: a frame starts with % x", ErrGarbled, head[:prefixSize])
	}
	h := head[prefixSize:]
	if _, err := io.ReadFull(r, h); err != nil {
		return Frame{}, err
	}
	size := le.Uint32(h[20:])
	if size != length-headerSize {
		return Frame{}, fmt.Errorf("%w: a frame with %d bytes of data claims %d", ErrGarbled, length-headerSize, size)
	}
	data := bytes.NewBuffer(make([]byte, 0, min(size, 64<<10)+bytes.MinRead))
	if _, err := io.CopyN(data, r, int64(size)); err != nil {
		return Frame{}, err
	}
	return Frame{
		Target: Address{NetID(h), le.Uint16(h[6:])}, Source: Address{NetID(h[8:]), le.Uint16(h[14:])},
		Command: Command(le.Uint16(h[16:])), Reply: h[18]&1 != 0,
		Error: Code(le.Uint32(h[24:])), Invoke: le.Uint32(h[28:]), Data: data.Bytes(),
	}, nil
}

// Words appends 32-bit fields.
func Words(out []byte, words ...uint32) []byte {
	for _, w := range words {
		out = le.AppendUint32(out, w)
	}
	return out
}
