// Package bus is a principal's connection to the plantbus broker.
//
// Sessions are clean, every message is sent once at QoS 0, and nothing is
// queued while the broker is away: a command must never turn up late because
// a library kept it. The connection is restored by itself.
//
// A driver does not need this package beyond [Config]; see package sdk.
package bus

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/eclipse/paho.golang/paho"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/internal/busaddr"
)

// Config says where the bus is and who connects to it.
type Config struct {
	// URL is mqtt://host:port, or mqtts://host:port for TLS.
	URL string
	// TLS says whom to trust on mqtts. It defaults to the system's roots.
	TLS         *tls.Config
	Credentials contracts.Credentials
	// RegistryFile is the path of the site's public keys.
	RegistryFile string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Dial, if set, opens the connection in place of TCP to the URL.
	Dial func(context.Context) (net.Conn, error)
	// Metrics, if set, is given the metrics of one connection and of its service.
	Metrics prometheus.Registerer
}

// Message is a message as it arrived.
type Message struct {
	Channel contracts.Channel
	// Names are the topic's levels after the channel. There is at least one.
	Names   []string
	Payload []byte
	// Retained is set on a message that the broker had kept from before the subscription.
	Retained bool

	replyTo     string
	correlation []byte
	properties  paho.UserProperties
}

// Conn is a connection. Set it up with [Conn.Subscribe] and [Conn.OnConnect],
// then call [Conn.Start]. The other methods may be called concurrently.
type Conn struct {
	// wire is the socket of the latest session.
	wire atomic.Pointer[packetConn]

	config   Config
	log      *slog.Logger
	registry *identity.RegistryFile
	metrics  metrics
	passes   passes

	subscriptions []subscription
	onConnect     []func()
	stop          context.CancelFunc
	stopped       sync.WaitGroup

	// announcing keeps presence messages in the order in which they were set.
	announcing sync.Mutex

	mu       sync.Mutex
	client   *paho.Client  // nil between connections
	ready    chan struct{} // closed while the retained state is up to date
	lastErr  error
	own      *contracts.Presence
	presence map[string]contracts.Presence
	calls    map[string]*call
}

type subscription struct {
	channel contracts.Channel
	names   []string
	handle  func(Message)
}

// New checks config. It does not connect yet.
func New(config Config) (*Conn, error) {
	if len(config.Credentials.PrivateKey) != ed25519.PrivateKeySize {
		return nil, errors.New("bus: the credentials have no private key")
	}
	if config.Dial == nil {
		address, err := busaddr.Parse(config.URL)
		if err != nil {
			return nil, err
		}
		config.Dial = func(ctx context.Context) (net.Conn, error) { return address.Dial(ctx, config.TLS) }
	}
	c := &Conn{
		config:   config,
		log:      cmp.Or(config.Logger, slog.Default()),
		registry: identity.OpenRegistry(config.RegistryFile),
		ready:    make(chan struct{}),
		presence: map[string]contracts.Presence{},
		calls:    map[string]*call{},
	}
	c.metrics = c.measure()
	c.Subscribe(c.receiveReply, contracts.ChannelReply, c.Name())
	c.Subscribe(c.receivePresence, contracts.ChannelPresence, "+")
	return c, nil
}

// Name is the principal that is connected.
func (c *Conn) Name() string { return c.config.Credentials.Name }

// Site is the site that the connection belongs to.
func (c *Conn) Site() string { return c.config.Credentials.Site }

// Sign signs a message as the connected principal.
func (c *Conn) Sign(message contracts.Signable) (contracts.Envelope, error) {
	return c.config.Credentials.Sign(message)
}

// Registry returns the site's principals as they are now. The caller must not change it.
func (c *Conn) Registry() (contracts.Registry, error) { return c.registry.Current() }

// Subscribe has handle called for the messages on a channel whose names match;
// "+" matches any name. Handlers run one at a time, so one that waits holds up
// every message, replies included.
func (c *Conn) Subscribe(handle func(Message), channel contracts.Channel, names ...string) {
	c.subscriptions = append(c.subscriptions, subscription{channel, names, handle})
}

// OnConnect has f called after each connection, once the retained messages
// have been handled and before the service is announced as online.
func (c *Conn) OnConnect(f func()) { c.onConnect = append(c.onConnect, f) }

// Start connects in the background, and goes on doing so until [Conn.Close].
func (c *Conn) Start() {
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.stopped.Go(func() { c.keepConnected(ctx) })
}

// Close leaves the bus, announcing a service as offline.
func (c *Conn) Close() {
	if c.stop != nil {
		c.stop()
	}
	c.stopped.Wait()
}

// Ready waits until the connection is up and the retained messages have been handled.
func (c *Conn) Ready(ctx context.Context) error {
	c.mu.Lock()
	ready := c.ready
	c.mu.Unlock()
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return c.offlineError()
	}
}

// Connected reports whether [Conn.Ready] would return at once.
func (c *Conn) Connected() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.isReady()
}

// isReady is called with c.mu held.
func (c *Conn) isReady() bool {
	select {
	case <-c.ready:
		return true
	default:
		return false
	}
}

func (c *Conn) offlineError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return contracts.Errorf(contracts.CodeServiceOffline, "not connected to the bus at %s: %v", c.config.URL, cmp.Or(c.lastErr, errors.New("no answer yet")))
}

// Publish sends a message once. That it returns nil does not mean that anyone received it.
func (c *Conn) Publish(payload []byte, channel contracts.Channel, names ...string) error {
	return c.send(&paho.Publish{Topic: contracts.Topic(c.Site(), channel, names...), Payload: payload})
}

// Retain is [Conn.Publish] for a message that the broker keeps. An empty payload clears the topic.
func (c *Conn) Retain(payload []byte, channel contracts.Channel, names ...string) error {
	_, wire, err := c.outlet(payload)
	if err != nil {
		return err
	}
	return wire.retain(contracts.Topic(c.Site(), channel, names...), payload)
}

// send fails with a coded error only where no byte has left.
func (c *Conn) send(p *paho.Publish) error {
	client, _, err := c.outlet(p.Payload)
	if err == nil {
		_, err = client.Publish(context.Background(), p)
	}
	return err
}

// outlet returns the session that is to send payload.
func (c *Conn) outlet(payload []byte) (*paho.Client, *packetConn, error) {
	if len(payload) > contracts.MaxMessage {
		return nil, nil, contracts.Errorf(contracts.CodeTooLarge, "the message has %d bytes, and the limit is %d", len(payload), contracts.MaxMessage)
	}
	c.mu.Lock()
	client, wire := c.client, c.wire.Load()
	c.mu.Unlock()
	if client == nil {
		return nil, nil, c.offlineError()
	}
	c.metrics.sent.Inc()
	return client, wire, nil
}

func (c *Conn) receive(received paho.PublishReceived) (bool, error) {
	p := received.Packet
	c.metrics.received.Inc()
	channel, names, ok := contracts.SplitTopic(c.Site(), p.Topic)
	if !ok || len(p.Payload) > contracts.MaxMessage {
		return true, nil
	}
	m := Message{Channel: channel, Names: names, Payload: p.Payload, Retained: p.Retain}
	if p.Properties != nil {
		m.replyTo, m.correlation, m.properties = p.Properties.ResponseTopic, p.Properties.CorrelationData, p.Properties.User
	}
	for _, s := range c.subscriptions {
		if s.matches(m) {
			s.handle(m)
		}
	}
	return true, nil
}

func (s subscription) matches(m Message) bool {
	return s.channel == m.Channel && slices.EqualFunc(s.names, m.Names, func(want, got string) bool { return want == "+" || want == got })
}

func (m Message) String() string { return string(m.Channel) + "/" + strings.Join(m.Names, "/") }
