package config

import (
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/contracts"
)

// incidental reports whether a key changes neither what a point is nor what its
// value means, or is that of a secret, which a digest would expose to guessing.
// Any other key counts, so a new one errs on the side of refusing.
func incidental(key string) bool {
	switch key {
	case "description", "service", "poll", "publish", "deadband", "timeout", "min_interval", "settle", "access", "read_only", "user", "username":
		return true
	}
	return slices.ContainsFunc([]string{"password", "secret", "token", "key"}, func(end string) bool { return strings.HasSuffix(key, end) })
}

// Definitions tells whether two processes mean the same by a device's points,
// since each reads the configuration at a time of its own. The zero value knows nothing.
type Definitions struct {
	// shared is the digest of what all points have in common, and values are the variables in that.
	shared, values string
	entries        map[string]*element
	// also are the keys that the device's kind calls incidental.
	also []string
}

// Definition is [Definitions.Of] for a point of any device. It rests on the
// file's text, since a process has only the variables of its own section.
func (p *Plant) Definition(device, point string) string {
	if define := p.definitions[device]; define != nil {
		return define().Of(point)
	}
	return ""
}

// Resolved is [Plant.Definition] for the device's own driver, which also has the variables in the entry.
// Their digest follows a dot, so that whoever lacks them can still compare the rest.
func (p *Plant) Resolved(device, point string) string {
	define := p.definitions[device]
	if define == nil {
		return ""
	}
	d := define()
	values := d.values
	if entry, listed := d.entries[strings.ToLower(point)]; listed {
		values += d.valuesIn(*entry)
	}
	if values == "" {
		return d.Of(point)
	}
	return d.Of(point) + "." + contracts.Digest([]byte(values))[:12]
}

// valuesIn lists the variables that bear on a definition, with their values.
func (d Definitions) valuesIn(n element) string {
	var values []string
	for _, match := range variablePattern.FindAllString(n.text, -1) {
		if name := match[2 : len(match)-1]; !incidental(strings.ToLower(name)) {
			values = append(values, name+"="+strconv.Quote(os.Getenv(name)))
		}
	}
	for _, child := range n.children {
		if !d.isIncidental(child.key) {
			values = append(values, d.valuesIn(child))
		}
	}
	return strings.Join(slices.Sorted(slices.Values(values)), "")
}

func (d Definitions) isIncidental(key string) bool {
	return incidental(key) || slices.Contains(d.also, key)
}

// Unit is the unit that a point's entry gives, and whether it has an entry.
func (p *Plant) Unit(device, point string) (unit string, listed bool) {
	if define := p.definitions[device]; define != nil {
		if entry, listed := define().entries[strings.ToLower(point)]; listed {
			return entry.get("unit").text, true
		}
	}
	return "", false
}

// PointsByDefinition has each point that the file lists, as device/point, under its definition.
func (p *Plant) PointsByDefinition() map[string]string {
	points := map[string]string{}
	for _, device := range p.Devices {
		d := p.definitions[device.Name]()
		for _, entry := range d.entries {
			points[d.digest(*entry)] = device.Name + "/" + entry.key
		}
	}
	return points
}

// DevicesDefinedAs lists the drivers' devices with a definition: one machine, under one name or several.
func (p *Plant) DevicesDefinedAs(definition string) (names []string) {
	for _, device := range p.Devices {
		if device.Node.shape == mapping && definition != "" && p.Definition(device.Name, "") == definition {
			names = append(names, device.Name)
		}
	}
	return names
}

// defineDevice takes each mapping in a device's entry for a table of its points.
func defineDevice(device Device, also []string) Definitions {
	d := Definitions{entries: map[string]*element{}, also: also}
	shared := element{shape: mapping}
	if via := device.Via; via.Exists() {
		via.key = "" // its name is no more than a label
		shared.children = []element{via.element}
	}
	for _, child := range device.Node.children {
		if child.shape != mapping || slices.Contains(also, child.key) {
			shared.children = append(shared.children, child)
			continue
		}
		for i, point := range child.children {
			d.entries[strings.ToLower(point.key)] = &child.children[i]
		}
	}
	d.shared, d.values = d.digest(shared), d.valuesIn(shared)
	return d
}

// defineSettings is for an integrator's service, of whose settings any may bear on any point of the device.
func defineSettings(settings element) Definitions {
	if !settings.exists() {
		return Definitions{}
	}
	return Definitions{shared: Definitions{}.digest(settings), values: Definitions{}.valuesIn(settings)}
}

// without leaves out the entries for the other devices: those under such a name, or with it as their name.
func (n element) without(devices map[string]bool, own string) element {
	children := n.children
	n.children = nil
	for _, child := range children {
		name := child.key
		if n.shape == list {
			name = child.get("name").text
		}
		if name == own {
			n.children = append(n.children, child)
		} else if !devices[name] {
			n.children = append(n.children, child.without(devices, own))
		}
	}
	return n
}

// Of is a digest of all that makes a point what it is, apart from its name. It
// is empty where the configuration says nothing of the device.
func (d Definitions) Of(point string) string {
	if entry, listed := d.entries[strings.ToLower(point)]; listed {
		return d.digest(*entry)
	}
	return d.shared
}

func (d Definitions) digest(n element) string {
	h := sha256.New()
	h.Write([]byte(d.shared))
	n.hashInto(h, d.isIncidental)
	return hex.EncodeToString(h.Sum(nil)[:12])
}

// hashInto leaves out comments and layout. For a definition, skipped is set, and it also leaves out those keys and the order of the rest.
func (n element) hashInto(h hash.Hash, skipped func(key string) bool) {
	_, _ = io.WriteString(h, "("+strconv.Itoa(int(n.shape))+strconv.Quote(n.text))
	children := n.children
	if n.shape == mapping && skipped != nil {
		children = slices.DeleteFunc(slices.Clone(children), func(child element) bool { return skipped(child.key) })
		slices.SortFunc(children, func(a, b element) int { return strings.Compare(a.key, b.key) })
	}
	for _, child := range children {
		if n.shape == mapping {
			_, _ = io.WriteString(h, strconv.Quote(child.key))
		}
		child.hashInto(h, skipped)
	}
	h.Write([]byte(")"))
}
