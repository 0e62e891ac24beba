package bus

import (
	"bytes"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

// writeLog notes what is written, and the size of each write.
type writeLog struct {
	net.Conn
	sizes []int
	bytes []byte
}

func (w *writeLog) Write(b []byte) (int, error) {
	w.sizes, w.bytes = append(w.sizes, len(b)), append(w.bytes, b...)
	return len(b), nil
}

func (*writeLog) SetWriteDeadline(time.Time) error { return nil }

func TestMessagesThatAreSentTogetherShareWritesAndNoneIsLeftWaiting(t *testing.T) {
	log, c := &writeLog{}, &Conn{}
	wire := &packetConn{Conn: log}
	c.wire.Store(wire)
	send := func() {
		wire.Lock()
		defer wire.Unlock()
		_, _ = wire.Write(make([]byte, 1024))
	}
	c.Together(func() {
		for range 20 {
			send()
		}
	})
	if send(); !slices.Equal(log.sizes, []int{mostGathered, 4096, 1024}) {
		t.Errorf("the writes had %v bytes", log.sizes)
	}
}

func TestARetainedMessageIsWrittenAsPahoWouldWriteIt(t *testing.T) {
	// A packet's length takes another byte from 128 and from 16,384 on.
	for _, size := range []int{0, 1, 121, 122, 16377, 16378, 1 << 20} {
		var want bytes.Buffer
		log, payload := &writeLog{}, bytes.Repeat([]byte("x"), size)
		_, pahoErr := (&packets.Publish{Topic: "a/b", Payload: payload, Retain: true, Properties: &packets.Properties{}}).WriteTo(&want)
		if err := (&packetConn{Conn: log}).retain("a/b", payload); err != nil || pahoErr != nil || !bytes.Equal(log.bytes, want.Bytes()) {
			t.Errorf("%d bytes gave %.12x, %v, and paho %.12x, %v", size, log.bytes, err, want.Bytes(), pahoErr)
		}
	}
}
