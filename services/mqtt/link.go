package mqtt

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/sparkplug"
)

const (
	tendPause = 100 * time.Millisecond
	pingPause = 2 * time.Second
)

// link keeps one broker connected, for all the devices on it.
type link struct {
	broker  mqttclient.Broker
	log     *slog.Logger
	changed func()
	// stop is nil until the link runs.
	stop context.CancelFunc

	mu      sync.Mutex
	conn    *mqttclient.Conn
	devices []*device
	byTopic map[string][]*device
	edges   map[sparkplug.Address]*edge
	// unsubscribed are the devices that this connection has not asked for yet.
	unsubscribed []*device
}

// serve makes devices those of the link. The ones that it had already go on undisturbed.
func (l *link) serve(devices []*device) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range l.devices {
		if !slices.Contains(devices, d) {
			close(d.retired)
		}
	}
	edges := map[sparkplug.Address]*edge{}
	l.byTopic = map[string][]*device{}
	for _, d := range devices {
		if !slices.Contains(l.devices, d) {
			l.unsubscribed = append(l.unsubscribed, d)
			if i := slices.IndexFunc(l.devices, func(old *device) bool { return old.Name == d.Name }); i >= 0 {
				d.inherit(l.devices[i])
			}
		}
		if !d.isSparkplug() {
			for _, topic := range slices.Compact(slices.Sorted(slices.Values(d.filters()))) {
				l.byTopic[topic] = append(l.byTopic[topic], d)
			}
			continue
		}
		address := d.edge.Edge()
		if edges[address] == nil {
			if edges[address] = l.edges[address]; edges[address] == nil {
				edges[address] = &edge{address: address, log: l.log, changed: l.changed, pause: firstRebirthPause}
			}
			edges[address].devices = map[string]*device{}
		}
		edges[address].devices[d.edge.Device] = d
	}
	l.devices, l.edges = devices, edges
}

// session is one connection, from the attempt to its loss.
func (l *link) session(ctx context.Context) {
	conn, err := mqttclient.Dial(ctx, l.broker, nil, l.receive)
	if err == nil {
		err = l.tend(ctx, conn)
		conn.Close()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = nil
	for _, e := range l.edges {
		e.isBorn, e.askedAt = false, time.Time{}
	}
	for _, d := range l.devices {
		d.lose(err)
	}
}

// tend subscribes, asks for rebirths and pings, until the connection ends. These wait for the broker, which receive must not.
func (l *link) tend(ctx context.Context, conn *mqttclient.Conn) error {
	l.mu.Lock()
	l.conn, l.unsubscribed = conn, l.devices
	l.mu.Unlock()
	ticker := time.NewTicker(tendPause)
	defer ticker.Stop()
	for pinged := time.Now(); ; {
		// A failure of any of these ends the connection.
		l.subscribe(ctx, conn)
		for _, request := range l.rebirthRequests() {
			_ = conn.Publish(ctx, request)
		}
		if time.Since(pinged) >= pingPause && conn.Ping(ctx) == nil {
			pinged = time.Now()
			l.vouch()
		}
		select {
		case <-ticker.C:
		case <-conn.Done():
			return conn.Err()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (l *link) subscribe(ctx context.Context, conn *mqttclient.Conn) {
	l.mu.Lock()
	devices := l.unsubscribed
	l.unsubscribed = nil
	var filters []string
	for _, d := range devices {
		if filters = append(filters, d.filters()...); d.isSparkplug() {
			d.lose(fmt.Errorf("%s: %w", d.edge, errUnborn))
		} else if d.down != nil {
			d.lose(errUnheard)
		}
	}
	l.mu.Unlock()
	denied, _ := conn.Subscribe(ctx, slices.Compact(slices.Sorted(slices.Values(filters)))...)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range devices {
		if i := slices.IndexFunc(d.filters(), func(filter string) bool { return slices.Contains(denied, filter) }); i >= 0 {
			d.lose(fmt.Errorf("the broker %s does not let this login read %s", l.broker.URL, d.filters()[i]))
		} else if e := l.edges[d.edge.Edge()]; e != nil {
			e.wantsRebirth = true
		}
	}
}

func (l *link) rebirthRequests() (requests []mqttclient.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.edges {
		if request, isDue := e.rebirthRequest(time.Now()); isDue {
			requests = append(requests, request)
		}
	}
	return requests
}

func (l *link) vouch() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range l.devices {
		d.vouch()
	}
}

func (l *link) receive(m mqttclient.Message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == nil || l.conn.Err() != nil {
		return
	}
	for _, d := range l.byTopic[m.Topic] {
		d.receivePlain(m, time.Now())
	}
	// Sparkplug retains nothing, so what a broker has kept says nothing of now.
	if from, verb, ok := sparkplug.ParseTopic(m.Topic); ok && !m.Retained && l.edges[from.Edge()] != nil {
		l.edges[from.Edge()].receive(from, verb, m.Payload, time.Now())
	}
}
