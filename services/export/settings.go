package export

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/mqttclient"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	section = "export"

	formatUNS        = "uns"
	formatSparkplug  = "sparkplug"
	formatPrometheus = "prometheus"
)

// Kind is how the section is read.
var Kind = config.Kind{Name: section}

// receiver is one entry of the section.
type receiver struct {
	mqttclient.Broker `yaml:",inline"`

	Format string   `yaml:"format"`
	Points []string `yaml:"points"`
	Prefix string   `yaml:"prefix"`
	Group  string   `yaml:"group"`
	Node   string   `yaml:"node"`
}

// Check validates the section.
func Check(plant *config.Plant) ([]contracts.Device, error) {
	_, err := load(plant, "")
	return nil, err
}

func load(plant *config.Plant, busURL string) (receivers []receiver, _ error) {
	var entries []config.Node
	problems := []error{config.Decode(plant.Section(section), &entries)}
	for _, entry := range entries {
		var r receiver
		if err := config.Decode(entry, &r); err != nil {
			problems = append(problems, err)
			continue
		}
		c := config.Checker{Node: entry}
		r.check(&c, plant)
		if err := r.NotTheBus(busURL); err != nil && r.Address() != "" {
			c.Fail("url", "%v", err)
		}
		c.FailIf(slices.ContainsFunc(receivers, func(other receiver) bool { return other.name() == r.name() }), "format", "an earlier entry sends to the same place; list all the points in one")
		receivers, problems = append(receivers, r), append(problems, c.Err())
	}
	return receivers, errors.Join(problems...)
}

func (r *receiver) check(c *config.Checker, plant *config.Plant) {
	isLevel := func(text string) bool { return mqttclient.IsTopic(text) && !strings.Contains(text, "/") }
	switch r.Format {
	case formatUNS:
		r.Check(c, plant)
		c.Forbid("is for the format sparkplug", "group", "node")
		r.Prefix = strings.TrimSuffix(r.Prefix, "/")
		c.FailIf(!mqttclient.IsTopic(r.Prefix) || strings.HasPrefix(r.Prefix, "$"), "prefix", "give the first levels of each topic, such as the company's name, without + or #")
	case formatSparkplug:
		r.Check(c, plant)
		c.Forbid("is for the format uns", "prefix")
		r.Node = cmp.Or(r.Node, plant.Site)
		c.FailIf(!isLevel(r.Group), "group", "give the group's id, without /, + or #")
		c.FailIf(!isLevel(r.Node), "node", "give the edge node's id, without /, + or #")
	case formatPrometheus:
		c.Forbid("has no use here: Prometheus fetches /metrics", "url", "username", "password", "client_id", "ca", "certificate", "key", "prefix", "group", "node")
	default:
		c.Fail("format", "use uns, sparkplug or prometheus")
	}
	c.FailIf(c.Has("points") && len(r.Points) == 0, "points", "it is empty; leave it out to export everything")
	devices := tool.Each(plant.Devices, func(d config.Device) string { return d.Name })
	for _, pattern := range r.Points {
		chosen := choose(plant, []string{pattern})
		device, _, _ := strings.Cut(pattern, "/")
		c.FailIf(len(chosen) == 0, "points", "%.80q is no area, and matches no device or equipment%s", pattern, tool.Hint(device, slices.Values(devices)))
	}
}

// name tells receivers apart, in the log and in metrics too.
func (r receiver) name() string {
	return strings.Join(strings.Fields(r.Format+" "+r.Address()+" "+r.Prefix+" "+r.Group+" "+r.Node), " ")
}
