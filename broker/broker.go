// Package broker is the embedded MQTT 5 broker: mochi, with a login for each
// principal and an ACL that denies whatever it does not name.
//
// mochi parses packets and routes live messages. Accepting connections,
// sessions, wills and retained messages are done here, because mochi's own
// versions can panic, hang, race or lose messages; docs/broker.md has the list.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/monitor/metric"
	"github.com/plantbus/plantbus/internal/security/connlimit"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	// maxPacket leaves room for a topic and properties beside the largest payload.
	maxPacket = contracts.MaxMessage + 4<<10
	// maxConnect is the most that a stranger can make the broker read.
	maxConnect = 4 << 10
	// maxBacklog is how many live messages may wait for one subscriber.
	maxBacklog = 8192
	// maxBacklogBytes bounds those of them that are larger than largeMessage, for all connections of a login together.
	maxBacklogBytes = 128 << 20
	largeMessage    = 4 << 10
	// maxSessions is how many connections one login may have.
	maxSessions = 64
	// maxFilters is how many subscriptions one connection may have, and maxTopic how long a filter or a topic may be.
	maxFilters = 256
	maxTopic   = 512
	// One login may retain this much. Each topic counts for retainedCost more than its payload.
	maxRetained  = 256 << 20
	retainedCost = 1 << 10

	connectTimeout = 3 * time.Second
	writeTimeout   = 10 * time.Second
	registryPoll   = 250 * time.Millisecond
	acceptPause    = 100 * time.Millisecond
)

// Options says where a broker listens, and whom it admits.
type Options struct {
	// Address is host:port. Port 0 picks a free one.
	Address string
	// Listener, if set, is served in place of Address. It may speak TLS, and should come from [connlimit.New].
	Listener net.Listener
	Site     string
	// RegistryFile lists the principals. Changes to it take effect within a second.
	RegistryFile string
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// Metrics, if set, is given the broker's metrics.
	Metrics prometheus.Registerer
}

// Broker is a broker whose port is open.
type Broker struct {
	site             string
	log              *slog.Logger
	registry         *identity.RegistryFile
	listener         net.Listener
	server           *mqtt.Server
	pipes            chan pipe
	retained         retained
	dropped, refused prometheus.Counter
	// warnings keeps whoever can reach the port from filling the disk with the log.
	warnings allowance

	mu sync.Mutex
	// sessions holds the connections that have logged in.
	sessions map[sessionKey]*connection
	// accounts has an entry for each login that has ever connected.
	accounts map[string]*account
}

// Listen opens the port. [Broker.Serve] closes it.
func Listen(options Options) (*Broker, error) {
	capabilities := mqtt.NewDefaultServerCapabilities()
	capabilities.MaximumPacketSize = maxPacket
	capabilities.MaximumClientWritesPending = maxBacklog
	capabilities.MaximumSessionExpiryInterval = 0
	capabilities.MaximumMessageExpiryInterval = 0
	capabilities.RetainAvailable = 0   // see retained; clients are not told this
	capabilities.TopicAliasMaximum = 0 // the ACL would see the alias, not the topic
	capabilities.Compatibilities.NoInheritedPropertiesOnAck = true
	b := &Broker{
		site:     options.Site,
		log:      cmp.Or(options.Logger, slog.Default()),
		registry: identity.OpenRegistry(options.RegistryFile),
		pipes:    make(chan pipe),
		sessions: map[sessionKey]*connection{},
		accounts: map[string]*account{},
		server: mqtt.New(&mqtt.Options{
			Capabilities: capabilities, InlineClient: true,
			ClientNetReadBufferSize: 16 << 10, ClientNetWriteBufferSize: 16 << 10,
			Logger: slog.New(slog.DiscardHandler), // mochi logs whole packets, passwords included
		}),
	}
	err := b.server.AddHook(&hooks{broker: b}, nil)
	if err != nil {
		return nil, err
	}
	// Go sets TCP_NODELAY on every connection that it accepts.
	if b.listener = options.Listener; b.listener == nil {
		if b.listener, err = net.Listen("tcp", options.Address); err != nil {
			return nil, err
		}
		b.listener = connlimit.New(b.listener, connlimit.Budget())
	}
	b.measure(options.Metrics)
	return b, nil
}

func (b *Broker) measure(r prometheus.Registerer) {
	b.dropped = metric.Counter(r, "plantbus_broker_dropped_clients_total", "Clients that were refused, revoked, malformed or too slow.")
	b.refused = metric.Counter(r, "plantbus_broker_refused_messages_total", "Messages that the ACL or the size limit refused.")
	metric.Gauge(r, "plantbus_broker_clients", "Clients that are logged in.", func() float64 {
		b.mu.Lock()
		defer b.mu.Unlock()
		return float64(len(b.sessions))
	})
	metric.Ready(r, func() bool {
		_, err := b.principals()
		return err == nil
	})
}

// URL is where a client on this machine connects, if there is no TLS.
func (b *Broker) URL() string {
	address := *b.listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "mqtt://" + address.String()
}

// Dial connects a client in this process, without a socket. It logs in, and is limited, like any other.
func (b *Broker) Dial(ctx context.Context) (net.Conn, error) {
	theirs, ours := newPipe()
	select {
	case b.pipes <- ours:
		return theirs, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("the embedded broker is not running: %w", ctx.Err())
	}
}

// Serve runs the broker until ctx ends, and returns when every connection has closed.
func (b *Broker) Serve(ctx context.Context) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	running.Go(func() {
		for {
			select {
			case p := <-b.pipes:
				running.Go(func() { b.serveConnection(ctx, p) })
			case <-ctx.Done():
				_ = b.listener.Close()
				return
			}
		}
	})
	running.Go(func() { b.followRegistry(ctx) })
	for {
		socket, err := b.listener.Accept()
		switch {
		case err == nil:
			running.Go(func() { b.serveConnection(ctx, socket) })
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, net.ErrClosed):
			return err
		default: // such as too many open files, which passes
			b.log.Warn("cannot accept a connection", "cause", err)
			time.Sleep(acceptPause)
		}
	}
}

// principals reads the registry. Nobody is admitted by one that cannot be read.
func (b *Broker) principals() (map[string]contracts.Principal, error) {
	registry, err := b.registry.Current()
	if err != nil {
		return nil, err
	}
	if registry.Site != b.site {
		return nil, fmt.Errorf("the registry is that of the site %q, not %q", registry.Site, b.site)
	}
	return registry.Principals, nil
}

// followRegistry drops the connections of a principal that is revoked, replaced or expired.
func (b *Broker) followRegistry(ctx context.Context) {
	for wait.Sleep(ctx, registryPoll) {
		// Read under the lock, the registry is no older than any session.
		b.mu.Lock()
		principals, err := b.principals()
		for key, c := range b.sessions {
			if p := principals[key.login]; p.LoginHash != c.principal.LoginHash || p.Kind != c.principal.Kind || p.HasExpired() {
				c.drop(cmp.Or(err, errors.New("the login was revoked, or has expired")))
			}
		}
		b.mu.Unlock()
	}
}
