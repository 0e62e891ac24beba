package broker

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/acl"
	"github.com/plantbus/plantbus/internal/security/connlimit"
	"github.com/plantbus/plantbus/internal/security/identity"
)

// sessionKey scopes a client id to its login, so that nobody can evict another.
type sessionKey struct{ login, clientID string }

// connection is a client's socket, and what the broker knows about the client.
// mochi carries it as the client's net.Conn.
type connection struct {
	net.Conn
	// unread is the start of CONNECT, which was inspected before mochi saw it.
	unread  []byte
	dropped atomic.Pointer[error]
	ended   chan struct{}

	// These are set at login, before any other goroutine can reach the connection.
	client    *mqtt.Client
	key       sessionKey
	principal contracts.Principal
	acl       acl.List
	account   *account

	// refusal is what CONNACK says in place of a wrong password.
	refusal packets.Code

	// These belong to the goroutine that reads the socket.
	will       *will
	publishing publication
	granted    []packets.Subscription
	filters    map[string]packets.Subscription
	warned     bool
}

type will struct {
	topic   string
	payload []byte
}

// publication is what the ACL needs to know of a PUBLISH, beyond its topic.
type publication struct {
	retain bool
	size   int
}

func (c *connection) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// Write gives up on a client that does not read. mochi would wait for ever,
// or carry on after half a packet.
func (c *connection) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(writeTimeout))
	n, err := c.Conn.Write(p)
	// A client that has left may have said last things, which are still to be read.
	if hasLeft := errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET); err != nil && !hasLeft {
		_ = c.Close()
	}
	return n, err
}

// Close never waits. TLS would, to say goodbye to a client that may not be reading.
func (c *connection) Close() error {
	if secured, ok := c.Conn.(*tls.Conn); ok {
		return secured.NetConn().Close()
	}
	return c.Conn.Close()
}

// SetDeadline is mochi's keep-alive timer, which concerns reading alone.
func (c *connection) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// drop ends the connection for a cause that is worth a line in the log.
func (c *connection) drop(cause error) {
	c.dropped.CompareAndSwap(nil, &cause)
	_ = c.Close()
}

func (b *Broker) serveConnection(ctx context.Context, socket net.Conn) {
	c := &connection{Conn: socket, ended: make(chan struct{})}
	defer close(c.ended)
	defer c.Close()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	err := b.converse(c)
	b.endSession(c)

	if code, ok := errors.AsType[packets.Code](err); ok && code.Code >= packets.ErrUnspecifiedError.Code {
		c.drop(err)
	}
	if cause := c.dropped.Load(); cause != nil {
		b.dropped.Inc()
		if b.warnings.Allow() {
			b.log.Warn("dropped a client", "login", c.key.login, "from", c.RemoteAddr(), "cause", *cause)
		}
	}
}

func (b *Broker) converse(c *connection) error {
	defer func() {
		// mochi indexes past the end of some malformed packets.
		if cause := recover(); cause != nil {
			c.drop(fmt.Errorf("malformed packet: %v", cause))
		}
	}()
	_ = c.SetReadDeadline(time.Now().Add(connectTimeout))
	// A packet's length takes up to four bytes after its type, and any CONNECT is longer than that.
	header := make([]byte, 5)
	if _, err := io.ReadFull(c.Conn, header); err != nil {
		if _, plain := errors.AsType[tls.RecordHeaderError](err); plain {
			c.drop(errors.New("it does not speak TLS: use mqtts://"))
		}
		return err
	}
	if length, n := binary.Uvarint(header[1:]); n <= 0 || length > maxConnect {
		return packets.ErrPacketTooLarge
	}
	c.unread = header
	return b.server.EstablishConnection("tcp", c)
}

// logIn checks a CONNECT, and starts the session if it passes.
func (b *Broker) logIn(c *connection, client *mqtt.Client, connect packets.ConnectParams) error {
	login := string(connect.Username)
	principals, err := b.principals()
	if err != nil {
		return err
	}
	principal, known := principals[login]
	if !identity.Matches(principal.LoginHash, string(connect.Password)) || !known {
		return fmt.Errorf("unknown login %.80q, or wrong password", login)
	}
	if principal.HasExpired() {
		return fmt.Errorf("the login %s has expired", login)
	}
	if c.will != nil && (principal.Kind != contracts.KindService || c.will.topic != contracts.Topic(b.site, contracts.ChannelPresence, login)) {
		return fmt.Errorf("%s may not leave a will on %.200q: only a service may, on its own presence topic", login, c.will.topic)
	}
	c.key, c.filters = sessionKey{login, client.ID}, map[string]packets.Subscription{}
	c.principal, c.acl = principal, acl.For(b.site, login, principal.Kind)
	earlier, err := b.startSession(c)
	if err != nil {
		c.refusal = packets.ErrQuotaExceeded
		return err
	}
	c.client = client
	connlimit.Claim(c.Conn, login)
	// To mochi every connection is a new client. It then has no session to
	// resume, and never runs its takeover, which can leave the newcomer deaf.
	client.ID = fmt.Sprintf("%p", c)
	if earlier != nil {
		// Waiting puts the earlier connection's will ahead of all that this one says.
		earlier.drop(errors.New("the same login has connected again with its client id"))
		<-earlier.ended
	}
	return nil
}

// startSession returns the connection that c replaces, if there is one.
func (b *Broker) startSession(c *connection) (earlier *connection, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.account = b.accounts[c.key.login]; c.account == nil {
		c.account = &account{waiting: map[*connection]int{}}
		b.accounts[c.key.login] = c.account
	}
	if earlier = b.sessions[c.key]; earlier == nil {
		if c.account.sessions >= maxSessions {
			return nil, fmt.Errorf("%s has %d connections already", c.key.login, maxSessions)
		}
		c.account.sessions++
	}
	b.sessions[c.key] = c
	c.account.join(c)
	return earlier, nil
}

// endSession runs however the connection ended, a panic included.
func (b *Broker) endSession(c *connection) {
	if c.client == nil {
		return
	}
	b.server.UnsubscribeClient(c.client)
	b.server.Clients.Delete(c.client.ID)
	c.account.leave(c)
	if c.will != nil {
		// Retained whatever the client asked: it has a retained "online" to replace.
		if err := b.server.Publish(c.will.topic, c.will.payload, true, 0); err != nil {
			b.log.Error("cannot publish a will", "login", c.key.login, "cause", err)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sessions[c.key] == c {
		delete(b.sessions, c.key)
		c.account.sessions--
	}
}
