package mqtt

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/sparkplug"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	section = "mqtt"
	// defaultSettle allows for two passages through the broker, and a device that reports in its own time.
	defaultSettle = 3 * time.Second
)

// Kind is how the section is read.
var Kind = config.Kind{Name: section, Read: readSection, Incidental: []string{"stale_after", "writable", "client_id", "ca", "certificate"}}

func readSection(plant *config.Plant, node config.Node) error {
	var body struct {
		Brokers config.Node `yaml:"brokers"`
		Devices config.Node `yaml:"devices"`
	}
	c := config.Checker{Node: node, Problems: []error{config.Decode(node, &body)}}
	entries, err := body.Devices.Entries()
	c.Add(err)
	for _, entry := range entries {
		service, broker := config.Service{Name: section, Driver: section}, ""
		c.Add(errors.Join(config.Decode(entry.Get("service"), &service.Name), config.Decode(entry.Get("broker"), &broker)))
		c.Add(plant.AddService(entry.Get("service"), service))
		plant.AddDevice(section, config.Device{Name: entry.Key(), Service: service.Name, Node: entry, Via: body.Brokers.Get(broker)})
	}
	return c.Err()
}

// profile is a device as configured and checked.
type profile struct {
	config.Device
	keys   deviceKeys
	broker mqttclient.Broker
	// edge is zero unless the device speaks Sparkplug. It then has no points here.
	edge   sparkplug.Address
	points []*plainPoint
	zone   string
}

type deviceKeys struct {
	Description string        `yaml:"description"`
	Service     string        `yaml:"service"`
	Broker      string        `yaml:"broker"`
	StaleAfter  time.Duration `yaml:"stale_after"`
	Settle      time.Duration `yaml:"settle"`

	AvailabilityTopic string      `yaml:"availability_topic"`
	Points            config.Node `yaml:"points"`

	Sparkplug string   `yaml:"sparkplug"`
	Writable  []string `yaml:"writable"`
}

// Check describes the plant's devices, whichever instance serves them, and returns every problem in their configuration.
func Check(plant *config.Plant) ([]contracts.Device, error) {
	profiles, err := load(plant, "")
	return tool.Each(profiles, func(p *profile) contracts.Device { return p.describe() }), err
}

// load returns the devices of one service or, with no name, of them all.
func load(plant *config.Plant, service string) ([]*profile, error) {
	var all, own []*profile
	var problems []error
	reported := map[string]bool{}
	for _, device := range plant.DevicesOf(section) {
		p, err := loadProfile(plant, device)
		var brokerErr error
		if p.broker, brokerErr = loadBroker(plant, device.Via); !reported[p.keys.Broker] {
			err = errors.Join(err, brokerErr)
		}
		// Another service's device may need variables that this process lacks.
		if all = append(all, p); service == "" || device.Service == service {
			own, problems, reported[p.keys.Broker] = append(own, p), append(problems, err), true
		}
	}
	return own, errors.Join(errors.Join(problems...), checkTwins(all))
}

func loadBroker(plant *config.Plant, node config.Node) (b mqttclient.Broker, err error) {
	if err := config.Decode(node, &b); err != nil || !node.Exists() {
		return b, err
	}
	c := config.Checker{Node: node}
	b.Check(&c, plant)
	return b, c.Err()
}

func loadProfile(plant *config.Plant, device config.Device) (*profile, error) {
	p := &profile{Device: device, zone: plant.Timezone.String(), keys: deviceKeys{Settle: defaultSettle}}
	if err := config.Decode(device.Node, &p.keys); err != nil {
		return p, err
	}
	c := config.Checker{Node: device.Node}
	brokers, _ := plant.Section(section).Get("brokers").Entries()
	c.FailIf(!device.Via.Exists(), "broker", "name one of mqtt.brokers%s", tool.Hint(p.keys.Broker, slices.Values(tool.Each(brokers, config.Node.Key))))
	c.FailIf(c.Has("stale_after") && p.keys.StaleAfter < 100*time.Millisecond, "stale_after", "it must be at least 100ms")
	if c.Has("sparkplug") {
		levels := append(strings.Split(p.keys.Sparkplug, "/"), "", "")
		p.edge = sparkplug.Address{Group: levels[0], Node: levels[1], Device: levels[2]}
		c.FailIf(p.edge.Group == "" || p.edge.Node == "" || p.edge.String() != p.keys.Sparkplug || !mqttclient.IsTopic(p.keys.Sparkplug),
			"sparkplug", "give GROUP/NODE/DEVICE, or GROUP/NODE for an edge node's own metrics")
		c.Forbid("a Sparkplug device's birth gives its points, and its death its availability", "points", "availability_topic")
		return p, c.Err()
	}
	c.Forbid("is for a Sparkplug device; give a point `access: read_write`", "writable")
	c.FailIf(c.Has("availability_topic") && !mqttclient.IsTopic(p.keys.AvailabilityTopic), "availability_topic", oneTopic)
	entries, err := p.keys.Points.Entries()
	c.Add(err)
	c.FailIf(err == nil && len(entries) == 0, "points", "missing: give the device its points, or `sparkplug`")
	names := map[string]bool{}
	for _, entry := range entries {
		point, err := loadPoint(entry, p.keys.Settle, plant.Timezone)
		if names[strings.ToLower(entry.Key())] {
			err = entry.Errorf("another point has this name, letter case aside")
		}
		if names[strings.ToLower(entry.Key())] = true; err == nil {
			p.points = append(p.points, point)
		}
		c.Add(err)
	}
	for _, point := range p.points {
		if feedback := point.keys.Feedback; feedback != "" && (feedback == point.Name || !p.keys.Points.Get(feedback).Exists()) {
			c.Add(point.node.Get("feedback").Errorf("name another point of this device%s", tool.Hint(feedback, maps.Keys(names))))
		}
	}
	return p, c.Err()
}

// checkTwins refuses a second name for an output, which a hold or a limit would miss,
// and a command that the broker would hand back as the device's own word.
func checkTwins(all []*profile) error {
	type place struct{ broker, topic string }
	type command struct{ path, by string }
	var problems []error
	read, commanded, edges := map[place]string{}, map[place][]command{}, map[place]string{}
	for _, p := range all {
		for _, point := range p.points {
			read[place{p.broker.Address(), point.keys.Topic}] = p.Name + "/" + point.Name
		}
	}
	for _, p := range all {
		if at := (place{p.broker.Address(), p.keys.Sparkplug}); edges[at] != "" {
			problems = append(problems, p.Node.Get("sparkplug").Errorf("%s is the same device; describe it once", edges[at]))
		} else if at.topic != "" {
			edges[at] = p.Name
		}
		for _, point := range p.points {
			at, own := place{p.broker.Address(), point.keys.CommandTopic}, command{point.keys.CommandPath, p.Name + "/" + point.Name}
			if !point.Writable {
				continue
			}
			twin := slices.IndexFunc(commanded[at], func(c command) bool { return c.path == own.path || c.path == "" || own.path == "" })
			if node := point.node.Get("command_topic"); read[at] != "" {
				problems = append(problems, node.Errorf("%s is read from that topic, so a command would prove itself; give the topic on which the device reports", read[at]))
			} else if twin >= 0 {
				problems = append(problems, node.Errorf("%s is commanded there too; make one of them read-only", commanded[at][twin].by))
			}
			commanded[at] = append(commanded[at], own)
		}
	}
	return errors.Join(problems...)
}

func (p *profile) isSparkplug() bool { return p.keys.Sparkplug != "" }

// describe has none of a Sparkplug device's points.
func (p *profile) describe() contracts.Device {
	return contracts.Device{
		Name: p.Name, Protocol: map[bool]string{false: section, true: "sparkplug"}[p.isSparkplug()], Description: p.keys.Description,
		Address: cmp.Or(p.keys.Sparkplug, p.broker.Address()), StaleAfter: contracts.Millis(p.keys.StaleAfter), Partial: p.isSparkplug(), PushOnly: true,
		Points: tool.Each(p.points, func(point *plainPoint) contracts.Point { return point.Point }),
	}
}
