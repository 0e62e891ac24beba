package broker_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/plantbus/plantbus/internal/testkit"
)

func (p *peer) retain(topic, payload string) {
	p.t.Helper()
	p.send(&packets.Publish{Topic: root + topic, Payload: []byte(payload), Retain: true, Properties: &packets.Properties{}})
}

func TestASubscriberGetsEveryRetainedMessageOfABigSite(t *testing.T) {
	const devices = 20_000 // more than the queue and the socket's buffers hold
	s := newSite(t)
	modbus := s.connect("modbus")
	for i := range devices {
		modbus.retain(fmt.Sprint("catalog/modbus/d", i), strings.Repeat("x", 1000))
	}
	modbus.ping()
	if got := len(s.listen("ann").received()); got != devices {
		t.Errorf("got %d of %d", got, devices)
	}
}

func TestRetainedMessagesAreFlaggedNeverExpireAndCanBeCleared(t *testing.T) {
	s := newSite(t)
	early, modbus := s.listen("claude"), s.connect("modbus")
	expect(t, early.received()) // the broker looks for retained messages just after it acknowledges
	modbus.publish("catalog/modbus/kept", "1", true)
	modbus.publish("catalog/modbus/kept", "2", true)
	modbus.publish("catalog/modbus/kept", "live", false)
	modbus.publish("catalog/modbus/gone", "1", true)
	modbus.publish("catalog/modbus/gone", "", true)
	if m := next[*packets.Publish](early); m.Retain {
		t.Error("a live message is flagged as retained")
	}
	late := s.listen("ann")
	if m := next[*packets.Publish](late); !m.Retain || string(m.Payload) != "2" || m.Properties.MessageExpiry != nil {
		t.Errorf("got %v", m)
	}
	expect(t, late.received())

	for _, handling := range []byte{1, 2} { // only for a new subscription; never
		late.send(&packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}, Subscriptions: []packets.SubOptions{{Topic: "#", RetainHandling: handling}}})
		next[*packets.Suback](late)
		expect(t, late.received())
	}
}

func TestASubscriberIsNeverLeftWithAnOlderRetainedMessage(t *testing.T) {
	const topics = 50
	s := newSite(t)
	modbus := s.connect("modbus")
	for round := range 100 {
		ann := s.connect("ann")
		var publishing sync.WaitGroup
		publishing.Go(func() {
			for i := range topics {
				modbus.retain(fmt.Sprint("catalog/modbus/d", i), strconv.Itoa(round))
			}
		})
		ann.send(&packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}, Subscriptions: []packets.SubOptions{{Topic: "#"}}})
		publishing.Wait()
		modbus.ping()
		ann.send(&packets.Publish{Topic: root + "reply/ann", Properties: &packets.Properties{}})
		last := map[string]string{}
		for ended := false; !ended; {
			if m, ok := next[packets.Packet](ann).(*packets.Publish); ok {
				last[m.Topic], ended = string(m.Payload), m.Topic == root+"reply/ann"
			}
		}
		for i := range topics {
			if got := last[fmt.Sprint(root, "catalog/modbus/d", i)]; got != strconv.Itoa(round) {
				t.Fatalf("round %d ended with %q on d%d", round, got, i)
			}
		}
		_ = ann.socket.Close()
	}
}

func TestASubscriberThatFallsBehindIsDroppedAndHoldsUpNobody(t *testing.T) {
	s := newSite(t)
	slow, modbus := s.listen("ann"), s.connect("modbus")
	testkit.Must(t, slow.socket.(*net.TCPConn).SetReadBuffer(64<<10))
	payload := strings.Repeat("x", 2000)
	for range 16_000 {
		modbus.retain("readings/modbus/pump/1s", payload)
	}
	modbus.ping()
	slow.awaitClose()
}

func (s *site) mosquitto(ctx context.Context, program, login string, args ...string) *exec.Cmd {
	host, port, err := net.SplitHostPort(s.address)
	testkit.Must(s.t, err)
	cmd := exec.CommandContext(ctx, testkit.Program(s.t, program), append([]string{"-h", host, "-p", port, "-u", login, "-P", s.password(login)}, args...)...)
	cmd.Stderr = s.t.Output()
	return cmd
}

// At QoS 1, mosquitto_sub sets a Receive Maximum, on which mochi stalls.
func TestMosquittosClientsLoseNothing(t *testing.T) {
	const messages = 500
	for _, options := range [][]string{{"-V", "5", "-q", "1"}, {"-V", "5", "-q", "2"}, {"-V", "311", "-q", "0"}} {
		t.Run(strings.Join(options, " "), func(t *testing.T) {
			s := newSite(t)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			s.connect("modbus").publish("presence/modbus", "subscribed", true)
			sub := s.mosquitto(ctx, "mosquitto_sub", "ann", append(options, "-t", root+"#", "-C", strconv.Itoa(1+messages))...)
			stdout, err := sub.StdoutPipe()
			testkit.Must(t, err)
			testkit.Must(t, sub.Start())
			lines := bufio.NewScanner(stdout)
			lines.Scan()

			pub := s.mosquitto(ctx, "mosquitto_pub", "modbus", append(options, "-t", root+"readings/modbus/pump/1s", "-m", "reading", "--repeat", strconv.Itoa(messages))...)
			testkit.Must(t, pub.Run())
			got := 0
			for lines.Scan() && lines.Text() == "reading" {
				got++
			}
			if err := sub.Wait(); err != nil || got != messages {
				t.Errorf("got %d of %d: %v", got, messages, err)
			}
		})
	}
}
