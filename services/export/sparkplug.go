package export

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/sparkplug"
)

// edgeNode is the format in which the site is a Sparkplug edge node, with its devices under it.
type edgeNode struct {
	address sparkplug.Address
	ignored prometheus.Counter

	session, seq uint8
	// born has each device's metrics, as the host now has them.
	born map[string]map[string]sparkplug.Metric
}

func newEdgeNode(r receiver, ignored prometheus.Counter) *edgeNode {
	// The will of an earlier process may still come. bdSeq starts from the clock, so that a host can tell the two apart.
	return &edgeNode{address: sparkplug.Address{Group: r.Group, Node: r.Node}, ignored: ignored, session: uint8(time.Now().UnixMilli())}
}

func (e *edgeNode) sessionMetric() sparkplug.Metric {
	return sparkplug.NewMetric(sparkplug.Session, sparkplug.Int64, contracts.Int(int64(e.session)), time.Now())
}

func (e *edgeNode) connect(ctx context.Context, b mqttclient.Broker, sendAll func()) (*mqttclient.Conn, mqttclient.Message, error) {
	e.session++
	death := sparkplug.Payload{Time: time.Now(), Metrics: []sparkplug.Metric{e.sessionMetric()}}
	will := mqttclient.Message{Topic: e.address.Topic(sparkplug.Death), Payload: death.Encode()}
	conn, err := mqttclient.Dial(ctx, b, &will, func(m mqttclient.Message) {
		if e.asksForRebirth(m) {
			sendAll()
		}
	})
	if err == nil { // a broker that lets us only publish costs no more than the rebirths
		_, err = conn.Subscribe(ctx, e.address.Topic(sparkplug.Command), e.of("+").Topic(sparkplug.Command))
	}
	return conn, will, err
}

func (e *edgeNode) farewell() []mqttclient.Message { return nil }

func (e *edgeNode) asksForRebirth(m mqttclient.Message) bool {
	p, err := sparkplug.Decode(m.Payload)
	isRebirth := err == nil && m.Topic == e.address.Topic(sparkplug.Command) && p.Find(sparkplug.Rebirth, sparkplug.Boolean) == contracts.Bool(true)
	if !isRebirth || len(p.Metrics) > 1 {
		e.ignored.Inc()
	}
	return isRebirth
}

func (e *edgeNode) of(device string) sparkplug.Address {
	return sparkplug.Address{Group: e.address.Group, Node: e.address.Node, Device: device}
}

func (e *edgeNode) message(device, verb string, metrics ...sparkplug.Metric) mqttclient.Message {
	payload := sparkplug.Payload{Time: time.Now(), Metrics: metrics, Seq: new(e.seq)}
	e.seq++
	return mqttclient.Message{Topic: e.of(device).Topic(verb), Payload: payload.Encode()}
}

func (e *edgeNode) all(_ *config.Plant, readings []reading) []mqttclient.Message {
	e.seq, e.born = 0, map[string]map[string]sparkplug.Metric{}
	birth := e.message("", sparkplug.Birth, e.sessionMetric(), sparkplug.NewMetric(sparkplug.Rebirth, sparkplug.Boolean, contracts.Bool(false), time.Now()))
	return append([]mqttclient.Message{birth}, e.changes(readings)...)
}

// changes gives a device a new birth if a metric comes, goes or changes its type.
func (e *edgeNode) changes(readings []reading) (messages []mqttclient.Message) {
	data, wasBorn, reborn := map[string][]sparkplug.Metric{}, map[string]bool{}, map[string]bool{}
	for _, r := range readings {
		if _, seen := wasBorn[r.device]; !seen {
			if wasBorn[r.device] = len(e.born[r.device]) > 0; !wasBorn[r.device] {
				e.born[r.device] = map[string]sparkplug.Metric{}
			}
		}
		before := e.born[r.device][r.point]
		m := metricOf(r, before.Type)
		reborn[r.device] = reborn[r.device] || r.quality == "" || m.Type != before.Type
		if e.born[r.device][r.point] = m; r.quality == "" {
			delete(e.born[r.device], r.point)
		}
		m.Unit = ""
		data[r.device] = append(data[r.device], m)
	}
	for _, device := range slices.Sorted(maps.Keys(data)) {
		if !reborn[device] {
			messages = append(messages, e.message(device, sparkplug.Data, data[device]...))
			continue
		}
		if wasBorn[device] {
			messages = append(messages, e.message(device, sparkplug.Death))
		}
		var metrics []sparkplug.Metric
		for _, point := range slices.Sorted(maps.Keys(e.born[device])) {
			metrics = append(metrics, e.born[device][point])
		}
		if metrics != nil {
			messages = append(messages, e.message(device, sparkplug.Birth, metrics...))
		}
	}
	return messages
}

// metricOf goes by the value, since a register may read as a scaled number or as a label.
func metricOf(r reading, born sparkplug.Type) sparkplug.Metric {
	t, value := sparkplug.Double, r.value
	_, isBool := value.AsBool()
	exact, isNumber := value.AsRat()
	isWhole := r.spec.Scale == 0 && (value.IsZero() || isNumber && exact.IsInt())
	switch {
	case value.IsZero() && born != 0:
		t = born
	case isBool || value.IsZero() && r.spec.Type == contracts.TypeBool:
		t = sparkplug.Boolean
	case r.spec.Type == contracts.TypeString || !isNumber && !value.IsZero():
		if _, isText := value.AsText(); !isText && !value.IsZero() {
			value = contracts.Text(value.JSON())
		}
		t = sparkplug.String
	case isWhole && r.spec.Type == contracts.TypeInt64:
		t = sparkplug.Int64
	case isWhole && r.spec.Type == contracts.TypeUint64:
		t = sparkplug.UInt64
	}
	m := sparkplug.NewMetric(r.point, t, value, r.time)
	m.Unit, m.Quality = r.spec.Name, new(map[string]int32{contracts.QualityGood: sparkplug.QualityGood, contracts.CodeStale: sparkplug.QualityStale}[r.quality])
	return m
}
