package mqttclient

import (
	"context"
	"fmt"
	"time"

	"github.com/eclipse/paho.golang/packets"
	paho5 "github.com/eclipse/paho.golang/paho"
)

// DialExpiring connects only to publish: over MQTT 5 if the broker has it, and otherwise as [Dial] does.
// [Conn.CanExpire] tells which.
func DialExpiring(ctx context.Context, b Broker, will Message) (*Conn, error) {
	c, stream, err := newConn(ctx, b)
	if err != nil {
		return nil, err
	}
	c.client5 = paho5.NewClient(paho5.ClientConfig{
		Conn:               packets.NewThreadSafeConn(stream),
		OnClientError:      func(err error) { c.lose(b, err) },
		OnServerDisconnect: func(d *paho5.Disconnect) { c.lose(b, fmt.Errorf("%s", d.Packet().Reason())) },
	})
	login := &paho5.Connect{
		ClientID: b.clientID(), CleanStart: true, KeepAlive: uint16(keepAlive / time.Second),
		Username: b.Username, UsernameFlag: b.Username != "", Password: []byte(b.Password), PasswordFlag: b.Password != "",
		WillMessage: &paho5.WillMessage{Topic: will.Topic, Payload: will.Payload, QoS: 1, Retain: will.Retained},
	}
	connecting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	ack, err := c.client5.Connect(connecting, login)
	switch {
	case err == nil && ack.ReasonCode == packets.ConnackSuccess:
		return c, nil
	case ack != nil && ack.ReasonCode >= refused && ack.ReasonCode != packets.ConnackUnsupportedProtocolVersion:
		c.end(err)
		return nil, fmt.Errorf("the broker %s: %s", b.URL, (&packets.Connack{ReasonCode: ack.ReasonCode}).Reason())
	}
	// An older broker refuses in its own version's terms, or just hangs up.
	c.end(err)
	return Dial(ctx, b, &will, func(Message) {})
}

// CanExpire reports whether the broker heeds a message's Expiry.
func (c *Conn) CanExpire() bool { return c.client5 != nil }

func (c *Conn) publish5(m Message) pending {
	p := &paho5.Publish{Topic: m.Topic, Payload: m.Payload, Retain: m.Retained}
	if m.Expiry > 0 {
		p.Properties = &paho5.PublishProperties{MessageExpiry: new(uint32(max(m.Expiry/time.Second, 1)))}
	}
	return begin(func() error {
		_, err := c.client5.Publish(c.life, p)
		return err
	})
}

func (c *Conn) unsubscribe5(filter string) pending {
	return begin(func() error {
		if ack, err := c.client5.Unsubscribe(c.life, &paho5.Unsubscribe{Topics: []string{filter}}); ack == nil {
			return err
		}
		return nil // a refusal is an answer too
	})
}

// call is a [pending] for the MQTT 5 client, whose methods block.
type call struct {
	done chan struct{}
	err  error
}

func begin(do func() error) *call {
	c := &call{done: make(chan struct{})}
	go func() {
		defer close(c.done)
		c.err = do()
	}()
	return c
}

func (c *call) Done() <-chan struct{} { return c.done }
func (c *call) Error() error          { return c.err }
