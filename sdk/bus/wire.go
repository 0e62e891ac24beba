package bus

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"math"
	"net"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

// mostGathered is how many bytes may wait for more, which bounds the delay of a command among them.
const mostGathered = 16 << 10

// packetConn gives paho buffered reads, and one bounded write for each packet.
// paho locks a connection around the several writes that make up a packet.
type packetConn struct {
	net.Conn
	reader *bufio.Reader
	mu     sync.Mutex
	packet []byte
	// gathering counts the calls of [Conn.Together] that are under way.
	gathering int
}

// Together joins the messages that are sent during send into few writes. send must not wait for anything.
func (c *Conn) Together(send func()) {
	if wire := c.wire.Load(); wire != nil {
		wire.gather(1)
		defer wire.gather(-1)
	}
	send()
}

func (p *packetConn) gather(calls int) {
	p.Lock()
	defer p.Unlock()
	p.gathering += calls
}

func (p *packetConn) Read(b []byte) (int, error) { return p.reader.Read(b) }

func (p *packetConn) Lock() { p.mu.Lock() }

func (p *packetConn) Write(b []byte) (int, error) {
	p.packet = append(p.packet, b...)
	return len(b), nil
}

func (p *packetConn) Unlock() {
	defer p.mu.Unlock()
	if len(p.packet) == 0 || p.gathering > 0 && len(p.packet) < mostGathered {
		return
	}
	_ = p.SetWriteDeadline(time.Now().Add(networkTimeout))
	if _, err := p.Conn.Write(p.packet); err != nil {
		_ = p.Close() // the reader notices, and the session ends
	}
	p.packet = p.packet[:0]
}

// retain writes a retained PUBLISH at QoS 0, with no properties. Every reading is one, and
// paho's way of making it is a quarter of all the work of a driver that has one for each value.
func (p *packetConn) retain(topic string, payload []byte) error {
	const retainFlag, noProperties = 1, 0
	if len(topic) > math.MaxUint16 {
		return fmt.Errorf("the topic %.80q is too long", topic)
	}
	p.Lock()
	defer p.Unlock()
	p.packet = binary.AppendUvarint(append(p.packet, packets.PUBLISH<<4|retainFlag), uint64(2+len(topic)+1+len(payload)))
	p.packet = append(binary.BigEndian.AppendUint16(p.packet, uint16(len(topic))), topic...)
	p.packet = append(append(p.packet, noProperties), payload...)
	return nil
}
