package modbus

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/services/modbus/internal/codec"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

const (
	fastestPoll = 10 * time.Millisecond
	// The SDK gives up on a read after a minute, and a read may need two timeouts.
	longestTimeout = 30 * time.Second
	// A write waits out the pause too, and its permit lasts seconds.
	longestPause        = time.Second
	longestConnectDelay = 10 * time.Second
)

// profile is a device as configured and checked.
type profile struct {
	spec     contracts.Device
	service  string
	node     config.Node
	endpoint wire.Endpoint
	// line is the same for the devices that share a connection. port is zero on a serial line.
	line string
	port int
	// resolved are the host's IP addresses, where they are known. link is nil unless this process serves the device.
	resolved []netip.Addr
	link     *wire.Link
	unit     byte
	// separateUnit says that the unit id 0 or 255 is no second way to another unit.
	separateUnit   bool
	readOnly       bool
	timeout, pause time.Duration
	isSunSpec      bool
	// maxRegisters and maxGap bound a request, and the unnamed addresses that it may bridge.
	maxRegisters, maxGap int
	points               []*point
	// heartbeat has no point where the device has none.
	heartbeat     heartbeat
	heartbeatName string
}

// deviceKeys is a device's entry in the file.
type deviceKeys struct {
	Description string `yaml:"description"`
	Service     string `yaml:"service"`

	Host     string `yaml:"host"`
	Port     int    `yaml:"port"`
	Framing  string `yaml:"framing"`
	Serial   string `yaml:"serial"`
	Baud     int    `yaml:"baud"`
	Parity   string `yaml:"parity"`
	StopBits int    `yaml:"stop_bits"`
	DataBits int    `yaml:"data_bits"`
	SlaveID  int    `yaml:"slave_id"`

	SeparateUnit bool          `yaml:"separate_unit"`
	ConnectDelay time.Duration `yaml:"connect_delay"`
	SunSpec      bool          `yaml:"sunspec"`

	ByteOrder    string        `yaml:"byte_order"`
	Addressing   string        `yaml:"addressing"`
	Poll         time.Duration `yaml:"poll"`
	Timeout      time.Duration `yaml:"timeout"`
	MinInterval  time.Duration `yaml:"min_interval"`
	Pause        time.Duration `yaml:"pause"`
	MaxRegisters int           `yaml:"max_registers"`
	MaxGap       int           `yaml:"max_gap"`
	Publish      string        `yaml:"publish"`
	ReadOnly     bool          `yaml:"read_only"`
	Heartbeat    config.Node   `yaml:"heartbeat"`
	Registers    config.Node   `yaml:"registers"`
}

// checker adds the checks that several keys of a device or a register share.
type checker struct{ config.Checker }

func newChecker(node config.Node) *checker { return &checker{config.Checker{Node: node}} }

func (c *checker) between(key string, n, low, high int) {
	c.FailIf(n < low || n > high, key, "%d is not from %d to %d", n, low, high)
}

func (c *checker) poll(interval time.Duration) contracts.Millis {
	c.FailIf(c.Has("poll") && interval < fastestPoll, "poll", "the shortest interval is %v", fastestPoll)
	return contracts.Millis(interval)
}

// order keeps inherited where the entry has no byte_order.
func (c *checker) order(text string, inherited codec.Order) codec.Order {
	if !c.Has("byte_order") {
		return inherited
	}
	order, err := codec.ParseOrder(text)
	c.FailIf(err != nil, "byte_order", "%v", err)
	return order
}

// oneOf returns the choice that text is in any letter case, or the first of them after failing.
func oneOf[T ~string](c *checker, key, text string, choices ...T) T {
	var names []string
	for _, choice := range choices {
		if strings.EqualFold(string(choice), text) {
			return choice
		}
		names = append(names, string(choice))
	}
	c.Fail(key, "%.40q is not known%s", text, tool.Hint(text, slices.Values(names)))
	return choices[0]
}

// loadProfile returns as much of the device as is sound, beside its problems.
func loadProfile(device config.Device) (*profile, error) {
	keys := deviceKeys{
		Port: 502, Framing: "tcp", Baud: 9600, Parity: "none", StopBits: 1, DataBits: 8, SlaveID: 1,
		Poll: time.Second, Timeout: 3 * time.Second, MaxRegisters: wire.HoldingRegisters.MaxRead(), Publish: "always",
	}
	c := newChecker(device.Node)
	c.Add(config.Decode(device.Node, &keys))
	p := &profile{
		service: device.Service, node: device.Node, unit: byte(keys.SlaveID), readOnly: keys.ReadOnly, pause: keys.Pause,
		maxRegisters: keys.MaxRegisters, maxGap: keys.MaxGap, endpoint: keys.endpoint(c), separateUnit: keys.SeparateUnit,
		timeout: keys.Timeout, isSunSpec: keys.SunSpec,
	}
	_, p.port = p.hostAndPort()
	p.line = lineOf(p.endpoint)
	if p.endpoint.RTU || keys.SlaveID != 0 && keys.SlaveID != 255 {
		c.Forbid("this key belongs to a device with slave_id 0 or 255 on Modbus TCP", "separate_unit")
	}
	p.spec = contracts.Device{
		Name: device.Name, Protocol: "modbus", Address: p.endpoint.Address + " unit " + strconv.Itoa(keys.SlaveID),
		Description: keys.Description, Poll: c.poll(keys.Poll), Timeout: contracts.Millis(keys.Timeout + keys.ConnectDelay),
		MinInterval: contracts.Millis(keys.MinInterval), OnChange: oneOf(c, "publish", keys.Publish, "always", "on_change") == "on_change",
		Points: []contracts.Point{},
	}
	c.FailIf(p.endpoint.RTU && keys.SlaveID == 0, "slave_id", "on a serial line 0 addresses every device at once, and none answers")
	c.between("slave_id", keys.SlaveID, 0, 255)
	c.between("max_registers", keys.MaxRegisters, 1, wire.HoldingRegisters.MaxRead())
	c.between("max_gap", keys.MaxGap, 0, wire.Coils.MaxRead())
	c.FailIf(keys.Timeout < time.Millisecond || keys.Timeout > longestTimeout, "timeout", "%v is not from 1ms to %v", keys.Timeout, longestTimeout)
	c.FailIf(keys.Pause > longestPause, "pause", "the longest pause is %v; to read less often, set poll or min_interval", longestPause)
	c.FailIf(keys.ConnectDelay > longestConnectDelay, "connect_delay", "the longest delay is %v", longestConnectDelay)
	c.FailIf(keys.SunSpec && keys.MaxRegisters < longestSunSpecPoint, "max_registers", "a SunSpec text takes %d registers", longestSunSpecPoint)
	var notation codec.Notation
	if c.Has("addressing") {
		notation = oneOf(c, "addressing", keys.Addressing, codec.Notations...)
	}
	c.Add(p.loadHeartbeat(keys.Heartbeat, keys.Registers))
	return p, errors.Join(p.loadPoints(keys.Registers, notation, c.order(keys.ByteOrder, codec.ABCD)), c.Err())
}

func (k deviceKeys) endpoint(c *checker) wire.Endpoint {
	framing := oneOf(c, "framing", k.Framing, "tcp", "rtu", "ascii")
	e := wire.Endpoint{RTU: framing != "tcp", ASCII: framing == "ascii", ConnectDelay: k.ConnectDelay}
	if c.Has("serial") {
		c.Forbid("the device is on a serial port; remove this key or serial", "host", "port")
		c.FailIf(c.Has("framing") && !e.RTU, "framing", "a serial port carries rtu or ascii")
		c.FailIf(k.DataBits != 8 && (k.DataBits != 7 || !e.ASCII), "data_bits", "there are 8, or 7 with framing: ascii")
		c.between("baud", k.Baud, 50, 4_000_000)
		c.between("stop_bits", k.StopBits, 1, 2)
		parity := oneOf(c, "parity", k.Parity, "none", "even", "odd", "n", "e", "o")
		e.Address, e.RTU, e.Baud, e.Parity, e.StopBits, e.DataBits = k.Serial, true, k.Baud, strings.ToUpper(parity)[0], k.StopBits, k.DataBits
		return e
	}
	c.Forbid("this key belongs with serial; a gateway's line is set up in the gateway", "baud", "parity", "stop_bits", "data_bits")
	c.between("port", k.Port, 1, 65535)
	host := normalHost(k.Host)
	_, notIP := netip.ParseAddr(host)
	switch {
	case host == "" && c.Problems == nil:
		c.Fail("host", "missing: give the device's host name or IP address, or a serial port as serial")
	case notIP != nil && strings.ContainsAny(host, ":/ "):
		c.Fail("host", "give a host name or an IP address alone; the port has a key of its own")
	}
	e.Address = net.JoinHostPort(host, strconv.Itoa(k.Port))
	return e
}

// normalHost gives one spelling to each host, as far as that needs no lookup.
func normalHost(host string) string {
	host = strings.Trim(host, "[] ")
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.Unmap().String()
	}
	return strings.ToLower(host)
}

func (p *profile) loadPoints(registers config.Node, notation codec.Notation, order codec.Order) error {
	entries, err := registers.Entries()
	problems := []error{err}
	names, first := map[string]bool{}, map[string]int{}
	for i, entry := range entries {
		names[entry.Key()] = true
		if twin, taken := first[strings.ToLower(entry.Key())]; taken {
			problems = append(problems, entry.Errorf("this differs from %s (%s) by letter case alone, which rules and holds ignore; rename one", entries[twin].Key(), entries[twin].Position()))
		} else {
			first[strings.ToLower(entry.Key())] = i
		}
	}
	p.points, p.spec.Points = slices.Grow(p.points, len(entries)), slices.Grow(p.spec.Points, len(entries))
	for _, entry := range entries {
		point, spec, err := p.loadPoint(entry, notation, order, names)
		if problems = append(problems, err); err == nil {
			p.points, p.spec.Points = append(p.points, point), append(p.spec.Points, spec)
		}
	}
	// A rule that names a faulty register is not at fault itself.
	if p.spec.Partial = len(p.points) < len(entries) || err != nil; !p.spec.Partial {
		problems = append(problems, p.linkFactors(registers), p.linkBlocks(registers), p.checkFeedbacks(registers))
	}
	if p.isSunSpec {
		p.spec.Partial, p.spec.Points = true, append(p.spec.Points, modelsPoint)
		if i, taken := first[modelsPoint.Name]; taken {
			problems = append(problems, entries[i].Errorf("with sunspec: true, the driver has a point of this name; rename it"))
		}
	}
	return errors.Join(problems...)
}

func (p *profile) checkFeedbacks(registers config.Node) (err error) {
	for _, spec := range p.spec.Points {
		if spec.Feedback != "" && slices.ContainsFunc(p.points, func(pt *point) bool { return pt.writeOnly && pt.name == spec.Feedback }) {
			err = errors.Join(err, registers.Get(spec.Name).Get("feedback").Errorf("%s has access: write, so it is never read and can show nothing", spec.Feedback))
		}
	}
	return err
}

// maxRead is the most addresses of a table that the device takes in one request.
func (p *profile) maxRead(table wire.Table) int {
	if table.IsBits() {
		return 16 * p.maxRegisters
	}
	return p.maxRegisters
}
