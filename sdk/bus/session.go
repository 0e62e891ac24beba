package bus

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	keepAliveSeconds = 5
	networkTimeout   = 5 * time.Second
	firstRetry       = 50 * time.Millisecond
	slowestRetry     = time.Second
)

func (c *Conn) keepConnected(ctx context.Context) {
	reported := ""
	for pause := firstRetry; ; pause = min(2*pause, slowestRetry) {
		began := time.Now()
		err := c.session(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > networkTimeout {
			pause, reported = firstRetry, ""
		}
		c.mu.Lock()
		c.lastErr = err
		c.mu.Unlock()
		if err.Error() != reported {
			reported = err.Error()
			c.log.Warn("not connected to the bus; trying again", "url", c.config.URL, "cause", err)
		}
		if !wait.Sleep(ctx, pause) {
			return
		}
	}
}

// session runs one connection to its end. Each gets a new paho client, so that
// nothing can be carried over to the next.
func (c *Conn) session(ctx context.Context) error {
	setup, cancel := context.WithTimeout(ctx, networkTimeout)
	defer cancel()
	socket, err := c.config.Dial(setup)
	if err != nil {
		return err
	}
	wire := &packetConn{Conn: socket, reader: bufio.NewReader(socket)}
	c.wire.Store(wire)
	client := paho.NewClient(paho.ClientConfig{
		Conn:              wire,
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){c.receive},
	})
	if ack, err := client.Connect(setup, c.connectPacket()); err != nil {
		if ack != nil && (ack.ReasonCode == packets.ConnackBadUsernameOrPassword || ack.ReasonCode == packets.ConnackNotAuthorized) {
			return fmt.Errorf("the broker refused the login of %s: it is revoked, or belongs to another plant", c.Name())
		}
		if ack != nil && ack.ReasonCode == packets.ConnackQuotaExceeded {
			return fmt.Errorf("%s has as many connections to the broker as one login may have", c.Name())
		}
		return fmt.Errorf("the broker did not take the login (if it has TLS, use mqtts://): %w", err)
	}
	defer c.endSession(client)
	c.metrics.connections.Inc()
	c.mu.Lock()
	c.client = client
	c.mu.Unlock()
	if err := c.subscribe(setup, client); err != nil {
		return err
	}
	for _, f := range c.onConnect {
		f()
	}
	c.mu.Lock()
	close(c.ready)
	c.mu.Unlock()
	c.announce()
	select {
	case <-client.Done():
		return errors.New("the connection was lost")
	case <-ctx.Done():
		return nil
	}
}

func (c *Conn) connectPacket() *paho.Connect {
	login := c.config.Credentials
	packet := &paho.Connect{
		ClientID: login.Name + "." + rand.Text()[:8], CleanStart: true, KeepAlive: keepAliveSeconds,
		Username: login.Name, UsernameFlag: true, Password: []byte(login.Password), PasswordFlag: true,
		Properties: &paho.ConnectProperties{
			// paho sizes its queue of incoming messages by this.
			ReceiveMaximum:     new(uint16(1024)),
			RequestProblemInfo: true,
		},
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.own != nil {
		// A fixed id makes the broker drop the service's half-dead earlier connection.
		packet.ClientID = login.Name
		packet.WillMessage = &paho.WillMessage{
			Topic: contracts.Topic(login.Site, contracts.ChannelPresence, login.Name), Payload: offline, Retain: true,
		}
	}
	return packet
}

// subscribe returns once the retained messages have been handled: they are
// ahead of an echo that is sent after the subscriptions.
func (c *Conn) subscribe(ctx context.Context, client *paho.Client) error {
	var filters []paho.SubscribeOptions
	for _, s := range c.subscriptions {
		if filter := (paho.SubscribeOptions{Topic: contracts.Topic(c.Site(), s.channel, s.names...)}); !slices.Contains(filters, filter) {
			filters = append(filters, filter)
		}
	}
	if _, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: filters}); err != nil {
		return fmt.Errorf("subscribe as %s: %w", c.Name(), err)
	}
	// A broker may drop messages when many retained ones fill its queue, the echo among them.
	for {
		attempt, cancel := context.WithTimeout(ctx, networkTimeout/5)
		_, err := c.exchange(attempt, "", []byte("{}"), contracts.ChannelReply, c.Name())
		cancel()
		if err == nil || ctx.Err() != nil || errors.Is(attempt.Err(), context.Canceled) {
			return err
		}
	}
}

func (c *Conn) endSession(client *paho.Client) {
	// With this reason the broker publishes the will, which says offline.
	_ = client.Disconnect(&paho.Disconnect{ReasonCode: packets.DisconnectDisconnectWithWillMessage})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.client = nil
	if c.isReady() {
		c.ready = make(chan struct{})
	}
	clear(c.presence)
	c.abandonCalls(func(*call) bool { return true })
}
