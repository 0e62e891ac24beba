package opcua

import (
	"cmp"
	"encoding/hex"
	"errors"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	section    = "opcua"
	mostPoints = 10_000

	signAndEncrypt, signOnly, noSecurity = "sign_and_encrypt", "sign", "none"
)

// Kind is how the section is read.
var Kind = config.Driver(section, "server_certificate", "security", "stale_after").WithToolsUnder("methods")

// login is all that a connection rests on.
type login struct {
	Endpoint    string        `yaml:"endpoint"`
	Security    string        `yaml:"security"`
	Certificate string        `yaml:"server_certificate"`
	Username    string        `yaml:"username"`
	Password    string        `yaml:"password"`
	Timeout     time.Duration `yaml:"timeout"`
}

// profile is a device as configured and checked.
type profile struct {
	Login       login         `yaml:",inline"`
	Description string        `yaml:"description"`
	Service     string        `yaml:"service"`
	ReadOnly    bool          `yaml:"read_only"`
	Poll        time.Duration `yaml:"poll"`
	StaleAfter  time.Duration `yaml:"stale_after"`
	Points      config.Node   `yaml:"points"`
	Methods     config.Node   `yaml:"methods"`

	name    string
	entry   config.Node
	points  []*point
	methods []*method
	// byName goes by a point's name in lower case.
	byName map[string]*point
}

// source says where a node is.
type source struct {
	Node  string `yaml:"node" json:"node,omitzero"`
	Path  string `yaml:"path" json:"path,omitzero"`
	Index *int   `yaml:"index" json:"index,omitzero"`
}

type point struct {
	Source      source        `yaml:",inline"`
	Access      string        `yaml:"access"`
	Unit        string        `yaml:"unit"`
	Description string        `yaml:"description"`
	Deadband    float64       `yaml:"deadband"`
	Feedback    string        `yaml:"feedback"`
	Settle      time.Duration `yaml:"settle"`

	name string
}

// Check describes the plant's OPC UA devices, and returns every problem in their configuration, joined.
func Check(plant *config.Plant) ([]contracts.Device, error) {
	profiles, err := load(plant, "")
	// Without the server, not even the types of the points are known.
	return tool.Each(profiles, func(p *profile) contracts.Device { return p.describe([]contracts.Point{}) }), err
}

// load returns a service's devices, or all of them. The others' problems are left out, since they may need variables that this process lacks.
func load(plant *config.Plant, service string) (profiles []*profile, _ error) {
	var all []*profile
	var problems []error
	outputs := map[string]string{}
	for _, device := range plant.DevicesOf(section) {
		p, err := loadProfile(device)
		if service == "" || service == device.Service {
			profiles, problems = append(profiles, p), append(problems, err)
		}
		problems, all = append(problems, p.clash(all, outputs)), append(all, p)
	}
	return profiles, errors.Join(problems...)
}

// clash refuses two writable names for one node, as far as the file shows them. outputs has the names so far, by their address.
func (p *profile) clash(earlier []*profile, outputs map[string]string) error {
	c := config.Checker{Node: p.entry}
	for _, other := range earlier {
		c.FailIf(!p.ReadOnly && !other.ReadOnly && p.Service != other.Service && p.Login.host() == other.Login.host(), "service",
			"%s is the same server and is writable too; give both to one service, which can then tell when they name one node", other.name)
		c.Add(p.clashOfMethods(other))
	}
	for _, point := range p.points {
		if address := p.Login.host() + point.Source.String(); p.whyReadOnly(point) == "" {
			if outputs[address] != "" {
				c.Add(p.Points.Get(point.name).Errorf("%s is the same node and is writable too, and a rule for one name would not bind the other; keep one", outputs[address]))
			}
			outputs[address] = p.name + "/" + point.name
		}
	}
	return c.Err()
}

func loadProfile(device config.Device) (*profile, error) {
	p := &profile{name: device.Name, entry: device.Node, byName: map[string]*point{}, Login: login{Security: signAndEncrypt, Timeout: 3 * time.Second}, ReadOnly: true, Poll: time.Second}
	c := config.Checker{Node: device.Node}
	if err := config.Decode(device.Node, p); err != nil {
		return p, err
	}
	p.Service, p.StaleAfter = device.Service, cmp.Or(p.StaleAfter, p.keepAlive()+p.Login.Timeout)
	p.Login.check(c.FailIf)
	c.FailIf(p.Login.Certificate == "" && p.Login.needsCertificate(), "server_certificate", "missing: `plantbus opcua inspect %s` shows it", p.Login.Endpoint)
	c.FailIf(p.Poll < 10*time.Millisecond || p.Poll > time.Minute, "poll", "%v is not from 10ms to 1m", p.Poll)
	c.FailIf(p.StaleAfter <= p.keepAlive(), "stale_after", "it must be above %v, which is how often the server shows that it is there", p.keepAlive())
	entries, err := p.Points.Entries()
	c.Add(err)
	c.FailIf(len(entries) > mostPoints, "points", "it lists %d, and the limit is %d", len(entries), mostPoints)
	for _, entry := range entries {
		c.Add(p.addPoint(entry))
	}
	for _, point := range p.points {
		if feedback := p.byName[strings.ToLower(point.Feedback)]; feedback != nil && feedback != point {
			point.Feedback = feedback.name
		} else if point.Feedback != "" {
			c.Add(p.Points.Get(point.name).Get("feedback").Errorf("%.80q is not another point of this device", point.Feedback))
		}
	}
	entries, err = p.Methods.Entries()
	c.Add(err)
	for _, entry := range entries {
		c.Add(p.addMethod(entry))
	}
	return p, c.Err()
}

// check also puts the keys into their plain spelling.
func (l *login) check(failIf func(wrong bool, key, format string, args ...any)) {
	l.Security = strings.ToLower(l.Security)
	at, err := url.Parse(strings.TrimSpace(l.Endpoint))
	sound := err == nil && at.Scheme == "opc.tcp" && at.Hostname() != "" && at.User == nil
	if failIf(!sound, "endpoint", "give the server's address, such as opc.tcp://192.168.0.10:4840, with no login in it"); sound {
		at.Host = net.JoinHostPort(at.Hostname(), cmp.Or(at.Port(), "4840"))
		l.Endpoint = at.String()
	}
	if l.Certificate != "" {
		digest, err := hex.DecodeString(strings.NewReplacer("sha256", "", ":", "", " ", "").Replace(strings.ToLower(l.Certificate)))
		failIf(err != nil || len(digest) != 32, "server_certificate", "this is no SHA-256 fingerprint, which is sha256: and 64 hex digits; `plantbus opcua inspect` shows it")
		l.Certificate = "sha256:" + hex.EncodeToString(digest)
	}
	failIf(!slices.Contains([]string{signAndEncrypt, signOnly, noSecurity}, l.Security), "security", "%.40q is not known; use sign_and_encrypt, sign or none", l.Security)
	failIf(l.Username == "" && l.Password != "", "username", "missing, and there is a password")
	failIf(l.Timeout < time.Millisecond || l.Timeout > 15*time.Second, "timeout", "%v is not from 1ms to 15s", l.Timeout)
}

// needsCertificate is true even without security where there is a password, which is encrypted for that certificate.
func (l login) needsCertificate() bool { return l.Security != noSecurity || l.Username != "" }

// host is the same for endpoints that can be seen to be one server, without asking the network.
func (l login) host() string {
	return strings.Replace(strings.ToLower(strings.TrimSuffix(l.Endpoint, "/")), "//localhost:", "//127.0.0.1:", 1)
}

func (p *profile) addPoint(entry config.Node) error {
	point, c := &point{name: entry.Key(), Access: "read"}, config.Checker{Node: entry}
	if err := config.Decode(entry, point); err != nil {
		return err
	}
	point.Access = strings.ToLower(point.Access)
	point.Source.check(&c)
	c.FailIf(point.Access != "read" && point.Access != "read_write", "access", "%.40q is not known; use read or read_write", point.Access)
	c.FailIf(point.Deadband < 0, "deadband", "it cannot be negative")
	if err := contracts.CheckName(point.name); err != nil {
		c.Add(entry.Errorf("%v", err))
	} else if other := p.byName[strings.ToLower(point.name)]; other != nil {
		c.Add(entry.Errorf("%s has the same name, letter case aside", other.name))
	}
	p.points, p.byName[strings.ToLower(point.name)] = append(p.points, point), point
	return c.Err()
}

func (s source) check(c *config.Checker) {
	c.FailIf((s.Node == "") == (s.Path == ""), "node", "give either a node, such as 'nsu=urn:line1;s=Speed', or a path, such as Tanks.T1.Level")
	_, _, err := parseNode(s.Node)
	c.FailIf(s.Node != "" && err != nil, "node", "%v", err)
	c.FailIf(s.Path != "" && (slices.Contains(strings.Split(s.Path, "."), "") || strings.Contains(s.Path, "/")), "path", "join the browse names below Objects with dots; within a name, a dot is %%2E and a slash %%2F")
	c.FailIf(s.Index != nil && (*s.Index < 0 || *s.Index >= noSuchIndex), "index", "an array's elements count from 0")
}

// keepAlive is how often a server that has no news is to say so.
func (p *profile) keepAlive() time.Duration { return max(p.Poll, time.Second) }

// whyReadOnly is what the file has against a write.
func (p *profile) whyReadOnly(point *point) string {
	switch {
	case p.ReadOnly:
		return "the device is configured with read_only: true"
	case point.Access != "read_write":
		return "it is not configured with access: read_write"
	}
	return ""
}

func (p *profile) describe(points []contracts.Point) contracts.Device {
	return contracts.Device{
		Name: p.name, Protocol: section, Address: p.Login.Endpoint, Description: p.Description, Points: points, Partial: true,
		Timeout: contracts.Millis(p.Login.Timeout), StaleAfter: contracts.Millis(p.StaleAfter), OnChange: true,
		Actions: tool.Each(p.methods, func(m *method) string { return m.name }),
	}
}
