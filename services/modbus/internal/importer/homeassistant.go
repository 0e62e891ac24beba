package importer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/plantbus/plantbus/sdk/table"
	"github.com/plantbus/plantbus/services/modbus/internal/codec"
)

const (
	maxYAML   = 1 << 20
	maxWeight = 4_000_000
	maxDepth  = 64
)

// spend takes the weight of a node, with its aliases followed, from a budget,
// and stops below zero. A mapping weighs the square of its size, since the
// library compares each key with every other.
func spend(budget int, n *yaml.Node, depth int) int {
	switch size := len(n.Content); {
	case depth > maxDepth:
		return -1
	case n.Alias != nil:
		return spend(budget, n.Alias, depth+1)
	case n.Kind == yaml.MappingNode:
		budget -= size * size / 2
	}
	budget -= 10 + len(n.Value)
	for i := 0; i < len(n.Content) && budget >= 0; i++ {
		budget = spend(budget, n.Content[i], depth+1)
	}
	return budget
}

// setting is a value in Home Assistant's configuration, with any alias followed.
type setting struct{ *yaml.Node }

// UnmarshalYAML keeps the node, whose tag tells !secret from a value.
func (s *setting) UnmarshalYAML(node *yaml.Node) error {
	s.Node = node
	return nil
}

// elsewhere reports whether the value is in another file, as with !secret and !include.
func (s setting) elsewhere() bool {
	return s.Node != nil && strings.HasPrefix(s.Tag, "!") && !strings.HasPrefix(s.Tag, "!!")
}

// entry is a hub or an entity.
type entry map[string]setting

// get returns a value that is in this file.
func (e entry) get(key string) string {
	if s := e[key]; s.Node != nil && !s.elsewhere() {
		return table.Tidy(s.Value)
	}
	return ""
}

func (e entry) where() string {
	if s := cmp.Or(e["name"], e["address"]); s.Node != nil {
		return fmt.Sprint("line ", s.Line)
	}
	return "an entity"
}

// entries reads a list of mappings, or a single one.
func (s setting) entries() (list []entry, err error) {
	switch {
	case s.Node == nil:
	case s.elsewhere():
		err = fmt.Errorf("line %d: the entries are in %s %.80s; import that file", s.Line, s.Tag, s.Value)
	case s.Kind == yaml.MappingNode:
		list = make([]entry, 1)
		err = s.Decode(&list[0])
	default:
		err = s.Decode(&list)
	}
	return list, err
}

var platforms = []string{"sensors", "binary_sensors", "switches", "lights", "fans", "climates", "covers"}

// findHubs takes configuration.yaml, a package, or an included list of hubs or of sensors.
func findHubs(root setting) ([]entry, error) {
	list, err := root.entries()
	if err != nil || len(list) == 0 {
		return nil, err
	}
	if section, ok := list[0]["modbus"]; ok {
		return section.entries()
	}
	if _, ok := list[0]["address"]; ok {
		return []entry{{"sensors": root}}, nil
	}
	if slices.ContainsFunc(platforms, func(platform string) bool { return list[0][platform].Node != nil }) {
		return list, nil
	}
	for _, name := range slices.Sorted(maps.Keys(list[0])) {
		if inner, _ := list[0][name].entries(); len(inner) == 1 && inner[0]["modbus"].Node != nil {
			return inner[0]["modbus"].entries()
		}
	}
	return nil, nil
}

func (j *job) readHomeAssistant(file io.Reader) error {
	if j.Addressing != "" && j.Addressing != codec.ZeroBased || len(j.Column) > 0 || j.FunctionCode != 0 || j.ByteOrder != "" {
		return errors.New("a Home Assistant file settles its addresses, tables and byte orders itself: leave those flags out")
	}
	text, err := table.Text(file, j.Encoding)
	if err != nil {
		return err
	}
	if len(text) > maxYAML {
		return fmt.Errorf("a Home Assistant file has at most %d MiB", maxYAML>>20)
	}
	var root setting
	if err := yaml.Unmarshal([]byte(text), &root); err != nil {
		return fmt.Errorf("%w (check for tabs, no-break spaces and text around the YAML)", err)
	}
	if root.Node != nil && spend(maxWeight, root.Node, 0) < 0 {
		return errors.New("with its aliases written out, the file is too large or too deep: import its modbus section alone")
	}
	hubs, err := findHubs(root)
	if err != nil {
		return err
	}
	if len(hubs) == 0 {
		return errors.New("it has no modbus section as Home Assistant writes it")
	}
	j.Addressing = codec.ZeroBased
	for _, hub := range hubs {
		if err := j.readHub(hub); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) readHub(hub entry) error {
	if err := j.checkKeys(hub, hubKeys); err != nil {
		return err
	}
	units, hidden := map[string]*device{}, ""
	for _, platform := range platforms {
		if hub[platform].elsewhere() {
			j.skip(fmt.Sprint("line ", hub[platform].Line), platform, fmt.Errorf("they are in %.80s; import that file", hub[platform].Value))
			continue
		}
		entities, err := hub[platform].entries()
		if err != nil {
			return err
		}
		for _, e := range entities {
			registers, err := readEntity(platform, e)
			if doubt := j.checkKeys(e, entityKeys); err == nil && doubt != nil {
				return doubt
			}
			if err != nil {
				j.skip(e.where(), e.get("name"), err)
				continue
			}
			unit, id := j.unitOf(e)
			// One id can stand in for only one of those that are hidden, or one unit's values would get another's names.
			if unit != id {
				if hidden = cmp.Or(hidden, unit); hidden != unit {
					j.skip(e.where(), e.get("name"), errors.New("its unit id is a second one that is not in this file; write the ids out, and import again"))
					continue
				}
			}
			if units[unit] == nil {
				units[unit] = j.newDevice(slices.Concat(j.connection(hub), []pair{{"slave_id", id}}, j.timing(hub))...)
			}
			for _, r := range registers {
				if err := j.add(units[unit], r); err != nil {
					j.skip(e.where(), r.name, err)
				}
			}
		}
	}
	return nil
}

// unitOf returns what tells an entity's unit from the others, and its id as far as the file shows it.
func (j *job) unitOf(e entry) (unit, id string) {
	s := cmp.Or(e["device_address"], e["slave"])
	if s.Node == nil {
		return j.usualUnit(), j.usualUnit()
	}
	if n, err := parseWhole(s.Value); err == nil && !s.elsewhere() && n <= 255 {
		return fmt.Sprint(n), fmt.Sprint(n)
	}
	if j.SlaveID == nil {
		j.note("The unit id %s %.80s is not in this file, so slave_id is set to 1. --slave-id changes that.", s.Tag, s.Value)
	}
	return s.Tag + s.Value, j.usualUnit()
}

func (j *job) connection(hub entry) []pair {
	number := func(key string, otherwise uint64) string {
		n, err := parseWhole(hub.get(key))
		if err != nil && hub[key].Node != nil {
			j.note("The hub's %s is not a number in this file, so it is set to %d: check it.", key, otherwise)
		}
		return fmt.Sprint(cmp.Or(n, otherwise))
	}
	kind := strings.ToLower(hub.get("type"))
	if kind == "udp" {
		j.note("The hub uses Modbus UDP, which plantbus does not speak. The profile works only if the device also has TCP or RTU.")
	}
	if kind == "serial" && j.Host == "" {
		parity := map[string]string{"e": "even", "o": "odd"}[table.Key(hub.get("parity"))]
		keys := []pair{{"serial", hub.get("port")}, {"baud", number("baudrate", 9600)}, {"parity", cmp.Or(parity, "none")}, {"stop_bits", number("stopbits", 1)}}
		if strings.EqualFold(hub.get("method"), "ascii") {
			keys = append(keys, pair{"framing", "ascii"}, pair{"data_bits", number("bytesize", 8)})
		}
		return keys
	}
	port := j.port
	if port == "" {
		port = number("port", 502)
	}
	keys := []pair{{"host", cmp.Or(j.Host, hub.get("host"))}, {"port", port}}
	if kind == "rtuovertcp" {
		keys = append(keys, pair{"framing", "rtu"})
	}
	return keys
}

// timing keeps the pace that the device is known to bear. Home Assistant polls every 15 s unless told otherwise.
func (j *job) timing(hub entry) []pair {
	keys := []pair{{"poll", "15s"}}
	if seconds, err := parseWhole(hub.get("timeout")); err == nil && seconds > 0 {
		keys = append(keys, pair{"timeout", fmt.Sprint(min(seconds, 30), "s")})
	}
	if seconds, err := parseWhole(hub.get("delay")); err == nil && seconds > 0 {
		if keys = append(keys, pair{"connect_delay", fmt.Sprint(min(seconds, 10), "s")}); seconds > 10 {
			j.note("The hub's delay is cut to 10 s, the longest connect_delay.")
		}
	} else if err != nil && hub["delay"].Node != nil {
		j.note("The hub's delay is not a whole number in this file: if the device needs it, set connect_delay.")
	}
	const wait = "message_wait_milliseconds"
	if millis, err := parseWhole(hub.get(wait)); err == nil && millis <= 1000 {
		keys = append(keys, pair{"pause", fmt.Sprint(millis, "ms")})
	} else if hub[wait].Node != nil {
		j.note("The hub's %s is not a number up to 1000 in this file: if the device needs it, set pause.", wait)
	}
	return keys
}

// These keys of Home Assistant are either read, or known to change no value.
var (
	hubKeys    = regexp.MustCompile(`^(name|type|host|port|method|baudrate|bytesize|parity|stopbits|delay|timeout|message_wait_milliseconds|retries|retry_on_empty|close_comm_on_error|` + strings.Join(platforms, "|") + `)$`)
	entityKeys = regexp.MustCompile(`^(name|unique_id|address|slave|device_address|scan_interval|lazy_error_count|input_type|write_type|data_type|structure|count|swap|nan_value|` +
		`((current|target)_temp_)?(scale|offset)|virtual_count|slave_count|unit_of_measurement|temperature_unit|device_class|state_class|icon|command_o(n|ff)|verify|` +
		`(min|max)_temp|temp_step|target_temp_(write_)?registers?|write_registers|(hvac|fan|swing)_\w+|brightness_address|color_temp_\w+)$`)
	// displayKeys change what Home Assistant shows of a value.
	displayKeys = []string{"precision", "min_value", "max_value", "zero_suppress"}
)

func (j *job) checkKeys(e entry, known *regexp.Regexp) error {
	for _, key := range slices.Sorted(maps.Keys(e)) {
		if slices.Contains(displayKeys, key) {
			j.note("%s is not applied, so a reading is what the device holds.", key)
		} else if !known.MatchString(key) && !j.ignores(key) {
			return fmt.Errorf("%s: the key %.40q is not known, and could change a value: if it does not, pass --ignore %.40[2]q", e.where(), key)
		}
	}
	return nil
}
