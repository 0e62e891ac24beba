package broker_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"go.uber.org/goleak"

	"github.com/plantbus/plantbus/broker"
	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
)

const (
	root     = "plantbus/v1/mill/"
	patience = 20 * time.Second
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// site is a broker with the services policy, modbus and scale, the agent claude and the person ann.
type site struct {
	t       *testing.T
	store   identity.Store
	address string
	broker  *broker.Broker
	stop    func()
	// inMemory connects new peers as the services inside up are, with no socket.
	inMemory bool
}

func newSite(t *testing.T) *site {
	t.Helper()
	t.Parallel()
	s := &site{t: t, store: identity.Store{Dir: state.Dir(t.TempDir()), Site: "mill"}}
	_, err := s.store.Ensure("modbus", "scale")
	testkit.Must(t, err)
	s.add("claude", contracts.KindAgent)
	s.add("ann", contracts.KindPerson)
	b, err := broker.Listen(broker.Options{Address: "127.0.0.1:0", Site: "mill", RegistryFile: s.store.Dir.Registry(), Logger: testkit.Logger(t)})
	testkit.Must(t, err)
	s.broker, s.address = b, strings.TrimPrefix(b.URL(), "mqtt://")
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- b.Serve(ctx) }()
	s.stop = sync.OnceFunc(func() {
		cancel()
		select {
		case err := <-served:
			testkit.Must(t, err)
		case <-time.After(patience):
			t.Error("the broker does not stop")
		}
	})
	t.Cleanup(s.stop)
	return s
}

func (s *site) add(name string, kind contracts.Kind) {
	_, err := s.store.Add(name, kind, nil)
	testkit.Must(s.t, err)
}

func (s *site) password(name string) string {
	credentials, err := s.store.Credentials(name)
	testkit.Must(s.t, err)
	return credentials.Password
}

// peer speaks MQTT 5 packet by packet, with paho's codec and none of its good manners.
type peer struct {
	t      *testing.T
	name   string
	socket net.Conn
	reader *bufio.Reader
}

func (s *site) open() (net.Conn, error) {
	if s.inMemory {
		return s.broker.Dial(s.t.Context())
	}
	return net.Dial("tcp", s.address)
}

func (s *site) dial() *peer {
	s.t.Helper()
	socket, err := s.open()
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { _ = socket.Close() })
	return &peer{t: s.t, socket: socket, reader: bufio.NewReader(socket)}
}

func (s *site) connectPacket(name string, changes ...func(*packets.Connect)) *packets.Connect {
	connect := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, Properties: &packets.Properties{},
		Username: name, UsernameFlag: true, Password: []byte(s.password(name)), PasswordFlag: true,
	}
	for _, change := range changes {
		change(connect)
	}
	return connect
}

func (s *site) try(name string, changes ...func(*packets.Connect)) (*peer, *packets.Connack) {
	s.t.Helper()
	p := s.dial()
	p.name = name
	p.send(s.connectPacket(name, changes...))
	return p, next[*packets.Connack](p)
}

func (s *site) connect(name string, changes ...func(*packets.Connect)) *peer {
	s.t.Helper()
	p, ack := s.try(name, changes...)
	if ack.ReasonCode != 0 {
		s.t.Fatalf("%s was refused with %#x", name, ack.ReasonCode)
	}
	return p
}

func withID(id string) func(*packets.Connect) {
	return func(c *packets.Connect) { c.ClientID = id }
}

func withWill(topic string) func(*packets.Connect) {
	return func(c *packets.Connect) {
		c.WillFlag, c.WillRetain, c.WillTopic, c.WillMessage, c.WillProperties = true, true, root+topic, []byte("offline"), &packets.Properties{}
	}
}

func (p *peer) send(packet io.WriterTo) {
	p.t.Helper()
	_, err := packet.WriteTo(p.socket)
	testkit.Must(p.t, err)
}

func (p *peer) write(raw ...byte) {
	p.t.Helper()
	_, err := p.socket.Write(raw)
	testkit.Must(p.t, err)
}

func next[T packets.Packet](p *peer) T {
	p.t.Helper()
	testkit.Must(p.t, p.socket.SetReadDeadline(time.Now().Add(patience)))
	packet, err := packets.ReadPacket(p.reader)
	testkit.Must(p.t, err)
	content, ok := packet.Content.(T)
	if !ok {
		p.t.Fatalf("%s expected %T, and got %v", p.name, content, packet)
	}
	return content
}

// subscribe takes a whole filter, and returns whether it was granted.
func (p *peer) subscribe(filter string) bool {
	p.t.Helper()
	p.send(&packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}, Subscriptions: []packets.SubOptions{{Topic: filter}}})
	return next[*packets.Suback](p).Reasons[0] < 0x80
}

// publish returns whether the message was accepted, once it has been passed on.
func (p *peer) publish(topic, payload string, retain bool) bool {
	p.t.Helper()
	p.send(&packets.Publish{Topic: root + topic, Payload: []byte(payload), Retain: retain, QoS: 1, PacketID: 1, Properties: &packets.Properties{}})
	accepted := next[*packets.Puback](p).ReasonCode == 0
	p.ping()
	return accepted
}

func (p *peer) ping() {
	p.t.Helper()
	p.send(&packets.Pingreq{})
	next[*packets.Pingresp](p)
}

// received lists, as topic=payload, all that has been delivered so far. It
// sends itself a message to mark the end, so the peer must have subscribed to its replies.
func (p *peer) received() []string {
	p.t.Helper()
	p.send(&packets.Publish{Topic: root + "reply/" + p.name, Payload: []byte("end"), Properties: &packets.Properties{}})
	var messages []string
	for m := next[*packets.Publish](p); string(m.Payload) != "end"; m = next[*packets.Publish](p) {
		messages = append(messages, strings.TrimPrefix(m.Topic, root)+"="+string(m.Payload))
	}
	return messages
}

// listen connects, and subscribes to all that name may read.
func (s *site) listen(name string) *peer {
	s.t.Helper()
	p := s.connect(name)
	if !p.subscribe("#") {
		s.t.Fatalf("%s may not subscribe to #", name)
	}
	return p
}

func (p *peer) awaitClose() {
	p.t.Helper()
	testkit.Must(p.t, p.socket.SetReadDeadline(time.Now().Add(patience)))
	if _, err := io.Copy(io.Discard, p.reader); errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatal("the broker has kept the connection open")
	}
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("got %q, want %q", got, want)
	}
}
