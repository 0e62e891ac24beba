package broker_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

// subscribeWithoutOptions is a SUBSCRIBE to "#" that lacks its last byte, on which mochi panics.
var subscribeWithoutOptions = []byte{0x82, 6, 0, 1, 0, 0, 1, '#'}

func TestTheWillIsPublishedUnlessTheServiceLeavesNormally(t *testing.T) {
	for name, c := range map[string]struct {
		leave func(*site, *peer)
		will  bool
	}{
		"normal":                  {func(_ *site, p *peer) { p.write(0xe0, 0) }, false},
		"reason 4":                {func(_ *site, p *peer) { p.write(0xe0, 2, 4, 0) }, true},
		"reason 4, no properties": {func(_ *site, p *peer) { p.write(0xe0, 1, 4) }, true},
		"socket closed":           {func(_ *site, p *peer) { _ = p.socket.Close() }, true},
		"panic in mochi":          {func(_ *site, p *peer) { p.write(subscribeWithoutOptions...) }, true},
		"revoked":                 {func(s *site, _ *peer) { testkit.Must(s.t, s.store.Revoke("scale")) }, true},
		"second CONNECT with another will": {func(s *site, p *peer) {
			p.send(s.connectPacket("scale", withWill("permit/modbus")))
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			watcher, scale := s.listen("modbus"), s.connect("scale", withID("scale"), withWill("presence/scale"))
			c.leave(s, scale)
			if !c.will {
				scale.awaitClose()
				s.connect("scale", withID("scale")) // answered only when the earlier session is over
				expect(t, watcher.received())
				return
			}
			if m := next[*packets.Publish](watcher); m.Topic != root+"presence/scale" {
				t.Errorf("the will came on %s", m.Topic)
			}
			expect(t, s.listen("ann").received(), "presence/scale=offline")
		})
	}
}

func TestWhatAClientSaysAsItLeavesIsDelivered(t *testing.T) {
	const messages = 500
	s := newSite(t)
	ann := s.listen("ann")
	s.inMemory = true
	// It hears itself, so the broker writes to it after it has gone.
	scale := s.listen("scale")
	var last bytes.Buffer
	for range messages {
		_, err := (&packets.Publish{Topic: root + "event/scale/weighed", Payload: make([]byte, 2000), Properties: &packets.Properties{}}).WriteTo(&last)
		testkit.Must(t, err)
	}
	scale.write(last.Bytes()...)
	testkit.Must(t, scale.socket.Close())
	for range messages {
		next[*packets.Publish](ann)
	}
}

func TestNoSessionOutlivesItsConnection(t *testing.T) {
	s := newSite(t)
	persistent := func(c *packets.Connect) {
		c.ClientID, c.CleanStart, c.Properties.SessionExpiryInterval = "modbus", false, new(uint32(3600))
	}
	first, ack := s.try("modbus", persistent)
	if expiry := ack.Properties.SessionExpiryInterval; expiry == nil || *expiry != 0 {
		t.Error("the client is not told that its session will not be kept")
	}
	first.send(&packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}, Subscriptions: []packets.SubOptions{{Topic: root + "permit/modbus", QoS: 1}}})
	next[*packets.Suback](first)
	first.write(0xe0, 0)
	first.awaitClose()
	policy := s.connect("policy")
	policy.publish("permit/modbus", "while away", false)

	second, ack := s.try("modbus", persistent)
	if ack.SessionPresent {
		t.Error("the session was resumed")
	}
	policy.publish("permit/modbus", "not subscribed", false)
	second.subscribe(root + "reply/modbus")
	expect(t, second.received())
}

func TestMalformedPacketsEndOnlyTheirOwnConnection(t *testing.T) {
	s := newSite(t)
	bystander := s.connect("ann")
	p := s.connect("claude")
	p.write(subscribeWithoutOptions...)
	p.awaitClose()

	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		packet := []byte{byte(random.IntN(16)<<4 | random.IntN(2)<<1), byte(3 + random.IntN(12))}
		for range packet[1] {
			packet = append(packet, byte(random.IntN(4)))
		}
		for _, p := range []*peer{s.dial(), s.connect("claude")} {
			p.write(packet...)
			_ = p.socket.(*net.TCPConn).CloseWrite()
			p.awaitClose()
			_ = p.socket.Close()
		}
	}
	bystander.ping()
}

func TestASilentSocketIsClosed(t *testing.T) {
	s := newSite(t)
	silent, halfway := s.dial(), s.dial()
	halfway.write(0x10, 100, 0, 4, 'M', 'Q')
	silent.awaitClose()
	halfway.awaitClose()
}

func TestStoppingClosesEveryConnectionEvenAsMoreArrive(t *testing.T) {
	s := newSite(t)
	silent, connected := s.dial(), s.connect("modbus", withWill("presence/modbus"))
	connect := s.connectPacket("claude")
	var arriving sync.WaitGroup
	started := make(chan struct{})
	arriving.Go(func() {
		for i := range 200 {
			if i == 20 {
				close(started)
			}
			if socket, err := net.Dial("tcp", s.address); err == nil {
				defer socket.Close()
				_, _ = connect.WriteTo(socket)
			}
		}
	})
	<-started
	s.stop()
	arriving.Wait()
	silent.awaitClose()
	connected.awaitClose()
}

func TestSizeLimits(t *testing.T) {
	s := newSite(t)
	if _, ack := s.try("claude", withID(strings.Repeat("x", 3000))); ack.ReasonCode != 0 || *ack.Properties.MaximumPacketSize <= contracts.MaxMessage {
		t.Errorf("a CONNECT within the limit got %v", ack)
	}
	stranger := s.dial()
	_, _ = s.connectPacket("claude", withID(strings.Repeat("x", 5000))).WriteTo(stranger.socket) // may be cut off
	if answer, err := packets.ReadPacket(stranger.reader); err == nil {
		t.Errorf("an oversized CONNECT was answered with %v", answer)
	}

	watcher, modbus := s.listen("ann"), s.connect("modbus")
	largest := strings.Repeat("x", contracts.MaxMessage)
	if !modbus.publish("catalog/modbus/pump", largest, false) || len(next[*packets.Publish](watcher).Payload) != len(largest) {
		t.Error("the largest payload did not pass")
	}
	if modbus.publish("catalog/modbus/pump", largest+"x", false) {
		t.Error("a payload over the limit was accepted")
	}
	// The header alone is enough to be refused.
	modbus.write(binary.AppendUvarint([]byte{0x30}, 2*contracts.MaxMessage)...)
	modbus.awaitClose()
	expect(t, watcher.received())
}
