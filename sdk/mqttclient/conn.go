package mqttclient

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"time"

	paho5 "github.com/eclipse/paho.golang/paho"
	paho "github.com/eclipse/paho.mqtt.golang"

	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	// patience is how long a broker may take over anything, before its connection is given up.
	patience  = 5 * time.Second
	keepAlive = 10 * time.Second

	firstRetry, slowestRetry = 250 * time.Millisecond, 5 * time.Second
	// largestPacket has room for the birth of a large edge node.
	largestPacket = 16 << 20
	refused       = 0x80
)

// Message is one that is published or received.
type Message struct {
	Topic   string
	Payload []byte
	// Retained, on one that is received, says that the broker had kept it.
	Retained bool
	// Expiry, if it is set, is how long the broker may keep it. It takes [DialExpiring].
	Expiry time.Duration
}

// Conn is one session with a broker.
type Conn struct {
	// It has one of the two clients.
	client  paho.Client
	client5 *paho5.Client
	life    context.Context
	end     context.CancelCauseFunc
}

// newConn opens the socket, and closes it when the connection ends.
func newConn(ctx context.Context, b Broker) (*Conn, net.Conn, error) {
	socket, stream, err := b.open(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("the broker %s: %w", b.URL, err)
	}
	c := &Conn{}
	c.life, c.end = context.WithCancelCause(context.Background())
	context.AfterFunc(c.life, func() {
		// The system would otherwise go on trying to deliver what it holds.
		if !errors.Is(context.Cause(c.life), net.ErrClosed) {
			_ = socket.SetLinger(0) // it fails only on a socket that is closed
		}
		_ = socket.Close()
	})
	return c, stream, nil
}

func (b Broker) clientID() string { return cmp.Or(b.ClientID, "plantbus"+rand.Text()[:12]) }

func (c *Conn) lose(b Broker, err error) {
	c.end(fmt.Errorf("the connection to %s is lost: %w", b.URL, err))
}

// Dial connects. receive gets one message at a time, and must not wait for the broker. will may be nil.
func Dial(ctx context.Context, b Broker, will *Message, receive func(Message)) (*Conn, error) {
	c, stream, err := newConn(ctx, b)
	if err != nil {
		return nil, err
	}
	options := paho.NewClientOptions().AddBroker("mqtt://" + b.Address()).SetProtocolVersion(4).
		SetCustomOpenConnectionFn(func(*url.URL, paho.ClientOptions) (net.Conn, error) { return stream, nil }).
		SetClientID(b.clientID()).SetUsername(b.Username).SetPassword(b.Password).
		SetAutoReconnect(false).SetKeepAlive(keepAlive).SetPingTimeout(patience).SetWriteTimeout(patience).SetMaxIncomingPacketSize(largestPacket).
		SetDefaultPublishHandler(func(_ paho.Client, m paho.Message) {
			receive(Message{Topic: m.Topic(), Payload: m.Payload(), Retained: m.Retained()})
		}).
		SetConnectionLostHandler(func(_ paho.Client, err error) { c.lose(b, err) })
	if will != nil {
		options.SetBinaryWill(will.Topic, will.Payload, 1, will.Retained)
	}
	c.client = paho.NewClient(options)
	if err := c.await(ctx, c.client.Connect()); err != nil {
		return nil, fmt.Errorf("the broker %s: %w", b.URL, err)
	}
	return c, nil
}

func (b Broker) open(ctx context.Context) (*net.TCPConn, net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	stream, err := new(net.Dialer).DialContext(ctx, "tcp", b.Address())
	if err != nil {
		return nil, nil, err
	}
	socket := stream.(*net.TCPConn)
	if !b.hasTLS() {
		return socket, socket, nil
	}
	settings, err := b.tls()
	if err == nil {
		secured := tls.Client(socket, settings)
		if err = secured.HandshakeContext(ctx); err == nil {
			return socket, secured, nil
		}
	}
	return nil, nil, errors.Join(err, socket.Close())
}

// pending is an exchange with the broker that is under way.
type pending interface {
	Done() <-chan struct{}
	Error() error
}

// await ends the connection on any failure, so that nothing which is still on its way can arrive later.
func (c *Conn) await(ctx context.Context, token pending) (err error) {
	timer := time.NewTimer(patience)
	defer timer.Stop()
	select {
	case <-token.Done():
		err = token.Error()
	case <-c.life.Done():
		err = c.Err()
	case <-ctx.Done():
		err = fmt.Errorf("the broker did not answer in time: %w", context.Cause(ctx))
	case <-timer.C:
		err = fmt.Errorf("the broker has not answered for %v", patience)
	}
	if err != nil {
		c.end(err)
	}
	return err
}

// Subscribe returns the filters that the broker refuses.
func (c *Conn) Subscribe(ctx context.Context, filters ...string) (denied []string, err error) {
	for some := range slices.Chunk(filters, 8) { // some hosted brokers take no more at once
		asked := map[string]byte{}
		for _, filter := range some {
			asked[filter] = 0
		}
		token := c.client.SubscribeMultiple(asked, nil).(*paho.SubscribeToken)
		if err := c.await(ctx, token); err != nil {
			return nil, err
		}
		for filter, code := range token.Result() {
			if code == refused {
				denied = append(denied, filter)
			}
		}
	}
	return denied, nil
}

// Publish hands a message to the system, at QoS 0. Only a [Conn.Ping] after it shows that the broker has it.
func (c *Conn) Publish(ctx context.Context, m Message) error {
	if c.client5 != nil {
		return c.await(ctx, c.publish5(m))
	}
	return c.await(ctx, c.client.Publish(m.Topic, 0, m.Retained, m.Payload))
}

// Ping returns once the broker has read all that was sent before.
func (c *Conn) Ping(ctx context.Context) error {
	// The library keeps its own pings to itself, and a broker must answer this even without such a subscription.
	const unused = "plantbus-ping"
	if c.client5 != nil {
		return c.await(ctx, c.unsubscribe5(unused))
	}
	return c.await(ctx, c.client.Unsubscribe(unused))
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err is why it has ended.
func (c *Conn) Err() error { return context.Cause(c.life) }

// Close takes leave, so that the broker drops the will.
func (c *Conn) Close() {
	if c.Err() == nil && c.client5 != nil {
		_ = c.await(context.Background(), begin(func() error { return c.client5.Disconnect(&paho5.Disconnect{}) })) // it ends either way
	} else if c.Err() == nil {
		c.client.Disconnect(250)
	}
	c.end(net.ErrClosed)
}

// Redial calls session again and again until ctx ends, with a pause that grows while sessions end early.
func Redial(ctx context.Context, session func()) {
	for pause := firstRetry; ctx.Err() == nil; pause = min(2*pause, slowestRetry) {
		began := time.Now()
		if session(); time.Since(began) > 2*slowestRetry {
			pause = firstRetry
		}
		wait.Sleep(ctx, pause)
	}
}
