package export

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/mqttclient"
)

// goodFor is how long a broker keeps a good reading that is not sent again. So none outlives
// the service, or its link, by more than that.
const goodFor = time.Minute

// namespace is the format of a unified namespace: each point is JSON, on a topic of its own.
type namespace struct {
	root   string
	expiry time.Duration
	log    *slog.Logger
	// retains is false where the broker cannot let a reading expire.
	retains bool
	// areas has the level of each device that is in one.
	areas map[string]string
	// sent has the last reading on each topic, and checked is when those were last looked through for renewal.
	sent    map[string]sentReading
	checked time.Time
}

type sentReading struct {
	reading
	at time.Time
}

var escapeLevel = strings.NewReplacer("%", "%25", "+", "%2B", "#", "%23")

func (n *namespace) status(online string) mqttclient.Message {
	return mqttclient.Message{Topic: n.root + "/status", Payload: []byte(`{"online":` + online + `}`), Retained: true}
}

func (n *namespace) connect(ctx context.Context, b mqttclient.Broker, _ func()) (*mqttclient.Conn, mqttclient.Message, error) {
	will := n.status("false")
	conn, err := mqttclient.DialExpiring(ctx, b, will)
	if n.retains = err == nil && conn.CanExpire(); err == nil && !n.retains {
		n.log.Info("the broker has no MQTT 5, so readings are sent again and again instead of being retained", "broker", b.URL)
	}
	return conn, will, err
}

func (n *namespace) all(plant *config.Plant, readings []reading) []mqttclient.Message {
	before := n.sent
	n.sent, n.areas = map[string]sentReading{}, map[string]string{}
	for _, area := range plant.Assets.Areas {
		for _, name := range plant.DirectMembers(area) {
			n.areas[name] = cmp.Or(n.areas[name], area.Name+"/")
		}
	}
	messages := n.changes(readings)
	for topic := range before {
		if _, stays := n.sent[topic]; !stays {
			messages = append(messages, mqttclient.Message{Topic: topic, Retained: true})
		}
	}
	return append(messages, n.status("true"))
}

func (n *namespace) changes(readings []reading) (messages []mqttclient.Message) {
	now := time.Now()
	for _, r := range readings {
		topic := n.root + "/" + n.areas[r.device] + r.device + "/" + escapeLevel.Replace(r.point)
		if r.quality == "" {
			delete(n.sent, topic)
			messages = append(messages, mqttclient.Message{Topic: topic, Retained: true})
		} else {
			n.sent[topic], messages = sentReading{r, now}, append(messages, n.message(topic, r))
		}
	}
	return append(messages, n.renewals(now)...)
}

// renewals repeats, unchanged, the readings whose time at the broker is half over.
func (n *namespace) renewals(now time.Time) (messages []mqttclient.Message) {
	if now.Sub(n.checked) < n.expiry/10 {
		return nil
	}
	n.checked = now
	for topic, last := range n.sent {
		if now.Sub(last.at) >= n.expiry/2 {
			n.sent[topic], messages = sentReading{last.reading, now}, append(messages, n.message(topic, last.reading))
		}
	}
	return messages
}

func (n *namespace) farewell() (messages []mqttclient.Message) {
	for topic, last := range n.sent {
		messages = append(messages, n.message(topic, reading{spec: last.spec, quality: contracts.CodeServiceOffline, time: time.Now()}))
	}
	return messages
}

func (n *namespace) message(topic string, r reading) mqttclient.Message {
	payload, _ := json.Marshal(struct { // values, texts and a time of today always encode
		Value     contracts.Value `json:"value"`
		Unit      string          `json:"unit"`
		Quality   string          `json:"quality"`
		Timestamp time.Time       `json:"timestamp"`
	}{r.value, r.spec.Name, r.quality, r.time.UTC()})
	m := mqttclient.Message{Topic: topic, Payload: payload, Retained: n.retains}
	if r.quality == contracts.QualityGood {
		m.Expiry = n.expiry
	}
	return m
}
