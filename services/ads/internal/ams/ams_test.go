package ams

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/ads/internal/adstest"
)

// peer connects a port to answer, which returns the bytes to send for each request.
func peer(t *testing.T, target Address, answer func(Frame) []byte) *Port {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	go func() {
		socket, err := listener.Accept()
		for err == nil {
			var request Frame
			if request, err = ReadFrame(socket); err == nil {
				_, err = socket.Write(answer(request))
			}
		}
	}()
	link := NewLink(listener.Addr().String(), NetID{}, func(error) {})
	t.Cleanup(func() { link.Close(); listener.Close() })
	conn, err := link.Connect(t.Context(), time.Minute)
	testkit.Must(t, err)
	return &Port{Conn: conn, Target: target, Timeout: time.Minute}
}

func replyTo(request Frame, data []byte) []byte {
	return Frame{Target: request.Source, Source: request.Target, Command: request.Command, Invoke: request.Invoke, Reply: true, Data: data}.Bytes()
}

// parsed reads frames that come a byte at a time, and expects each to encode as it came.
func parsed(t *testing.T, lines []string) (frames []Frame) {
	t.Helper()
	stream, err := hex.DecodeString(strings.Join(lines, ""))
	testkit.Must(t, err)
	in := iotest.OneByteReader(bytes.NewReader(stream))
	for _, line := range lines {
		frame, err := ReadFrame(in)
		if testkit.Must(t, err); hex.EncodeToString(frame.Bytes()) != line {
			t.Fatalf("%s was read as %+v", line, frame)
		}
		frames = append(frames, frame)
	}
	return frames
}

// replay has the client repeat each recorded request, byte for byte, and take the recorded reply.
func replay(t *testing.T, frames []Frame) (byGroup map[uint32]int) {
	pairs := make(chan []Frame, 1)
	port := peer(t, frames[0].Target, func(request Frame) []byte {
		pair := <-pairs
		if request.Command != pair[0].Command || !bytes.Equal(request.Data, pair[0].Data) {
			t.Errorf("sent %x in place of %x", request.Data, pair[0].Data)
		}
		return replyTo(request, pair[1].Data)
	})
	byGroup = map[uint32]int{}
	for pair := range slices.Chunk(frames, 2) {
		if pair[0].Reply || !pair[1].Reply || pair[0].Invoke != pair[1].Invoke || pair[0].Source != pair[1].Target {
			t.Fatalf("%+v is not a request and its reply", pair)
		}
		pairs <- pair
		data := pair[0].Data
		span := Span{le.Uint32(data), le.Uint32(data[4:]), le.Uint32(data[8:])}
		var got []byte
		var err error
		switch byGroup[span.Group]++; {
		case pair[0].Command == Write:
			testkit.Must(t, port.Write(t.Context(), span.Group, span.Offset, data[12:]))
			continue
		case pair[0].Command == Read:
			got, err = port.Read(t.Context(), span)
		case span.Group != GroupSumRead:
			got, err = port.ReadWrite(t.Context(), span, data[16:])
		default:
			var spans []Span
			for item := range slices.Chunk(data[16:], 12) {
				spans = append(spans, Span{le.Uint32(item), le.Uint32(item[4:]), le.Uint32(item[8:])})
			}
			var items []Item
			items, err = port.ReadAll(t.Context(), spans)
			got = make([]byte, 4*len(items))
			for _, item := range items {
				got, err = append(got, item.Data...), errors.Join(err, item.Err)
			}
		}
		if testkit.Must(t, err); len(got) == 0 || !bytes.Equal(got, pair[1].Data[8:]) {
			t.Errorf("took %x from %x", got, pair[1].Data)
		}
	}
	return byGroup
}

func TestCapturedFrames(t *testing.T) {
	var lines []string
	for line := range strings.Lines(string(adstest.Recorded(t, "capture-frames.txt"))) {
		lines = append(lines, strings.Fields(line)[1])
	}
	if got := replay(t, parsed(t, lines)); len(got) != 3 || got[GroupHandleByName] != 23 || got[GroupValue] != 23 || got[GroupSumRead] != 100 {
		t.Errorf("the requests were %v", got)
	}
}

// The file's other packets are UDP discovery, which plantbus does not use.
func TestSingleFrames(t *testing.T) {
	var lines []string
	for line := range strings.Lines(string(adstest.Recorded(t, "single-frames.tsv"))) {
		if strings.HasPrefix(line, "Ams-") {
			lines = append(lines, strings.Fields(line)[1])
		}
	}
	if got := replay(t, parsed(t, lines)); len(lines) != 8 || got[GroupRelease] != 1 {
		t.Errorf("%d frames had the requests %v", len(lines), got)
	}
}

func TestAFailedItemKeepsItsSlot(t *testing.T) {
	spans := []Span{{Length: 2}, {Length: 3}, {Length: 1}}
	reply := append(Words(nil, 0, uint32(BadOffset), 0), 1, 1, 9, 9, 9, 3)
	items, err := splitSum(spans, reply)
	if testkit.Must(t, err); string(items[0].Data) != "\x01\x01" || items[1].Data != nil || !errors.Is(items[1].Err, BadOffset) || string(items[2].Data) != "\x03" {
		t.Errorf("got %v", items)
	}
	_, err = splitSum(spans, reply[:len(reply)-3])
	adstest.Fails(t, err, "15 bytes in place of 18")
}

func TestRepliesThatAreNotADS(t *testing.T) {
	for want, answer := range map[string]func(Frame) []byte{
		"host and port":       func(Frame) []byte { return []byte("HTTP/1.1 400 Bad Request\r\n\r\n") },
		"it has no result":    func(r Frame) []byte { return replyTo(r, []byte{0}) },
		"its length is false": func(r Frame) []byte { return replyTo(r, Words(nil, 0, 0xffffffff, 7)) },
		"another request":     func(r Frame) []byte { r.Command = Write; return replyTo(r, Words(nil, 0, 4, 7)) },
	} {
		_, err := peer(t, Address{}, answer).Read(t.Context(), Span{Length: 4})
		adstest.Fails(t, err, want)
	}
}

func TestALateReplyIsNotTakenForTheNext(t *testing.T) {
	var late []byte
	ctx, giveUp := context.WithCancel(t.Context())
	port := peer(t, Address{}, func(r Frame) []byte {
		if late == nil {
			late = replyTo(r, Words(nil, 0, 4, 111))
			giveUp()
			return nil
		}
		notification := Frame{Command: Notification, Invoke: r.Invoke, Data: Words(nil, 0, 4, 222)}
		return slices.Concat(late, notification.Bytes(), replyTo(r, Words(nil, 0, 4, 555)))
	})
	_, err := port.Read(ctx, Span{Length: 4})
	adstest.Fails(t, err, "canceled")
	if data, err := port.Read(t.Context(), Span{Length: 4}); err != nil || le.Uint32(data) != 555 {
		t.Errorf("got %v: %v", data, err)
	}
}

func TestOnlyKnownRefusalsProveThatNothingWasWritten(t *testing.T) {
	port := peer(t, Address{}, func(r Frame) []byte { return replyTo(r, r.Data[12:]) })
	for code, want := range map[Code]bool{VersionInvalid: true, AccessDenied: true, 0x745: false, 0x15: false} {
		if err := port.Write(t.Context(), GroupValue, 1, Words(nil, uint32(code))); !errors.Is(err, code) || Unchanged(err) != want {
			t.Errorf("%v proves it: %v", err, Unchanged(err))
		}
	}
	ended, end := context.WithCancel(t.Context())
	end()
	if err := port.Write(ended, GroupValue, 1, Words(nil, 0)); !Unchanged(err) {
		t.Errorf("a write whose permit had ended gave %v", err)
	}
}

func TestAFalseFrameLengthCostsNoMemory(t *testing.T) {
	for _, claimed := range []uint32{MaxData, 1<<32 - 33} {
		frame := Frame{}.Bytes()
		le.PutUint32(frame[2:], headerSize+claimed)
		le.PutUint32(frame[26:], claimed)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ReadFrame(bytes.NewReader(frame))
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; err == nil || used > 1<<20 {
			t.Errorf("a claim of %d bytes took %d: %v", claimed, used, err)
		}
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(replyTo(Frame{Command: ReadWrite}, append(Words(nil, 0, 11, 0, 0x703), 1, 2, 3)), uint32(1), uint32(2))
	f.Fuzz(func(t *testing.T, stream []byte, first, second uint32) {
		frame, err := ReadFrame(bytes.NewReader(stream))
		if err != nil {
			return
		}
		if again, err := ReadFrame(bytes.NewReader(frame.Bytes())); err != nil || !bytes.Equal(again.Bytes(), frame.Bytes()) {
			t.Fatalf("%+v does not survive encoding: %v", frame, err)
		}
		data, _ := result(frame)
		data, _ = counted(data, MaxData)
		if items, err := splitSum([]Span{{Length: first}, {Length: second}}, data); err == nil && items[1].Err == nil && len(items[1].Data) != int(second) {
			t.Fatalf("an item of %d bytes has %d", second, len(items[1].Data))
		}
	})
}
