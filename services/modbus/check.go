package modbus

import (
	"errors"
	"net"
	"path/filepath"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

// section is the driver's key in plant.yaml.
const section = "modbus"

// Kind is how the section is read.
var Kind = config.Driver(section, "pause", "max_registers", "max_gap", "heartbeat", "connect_delay", "sunspec")

// Check describes the plant's Modbus devices, whichever instance serves them,
// and returns every problem in their configuration, joined.
func Check(plant *config.Plant) ([]contracts.Device, error) {
	all, err := load(plant, net.DefaultResolver.LookupNetIP, func(config.Device) bool { return true })
	var devices []contracts.Device
	for _, p := range all.wanted {
		p.spec.Actions = []string{writeTool}
		devices = append(devices, p.spec)
	}
	return devices, err
}

// roster is the devices of a configuration.
type roster struct {
	// wanted are those that were asked for, and sound all that have no problem of their own.
	wanted, sound []*profile
	claims        claims
}

func loadService(plant *config.Plant, service string) (roster, error) {
	r, err := load(plant, net.DefaultResolver.LookupNetIP, func(device config.Device) bool { return device.Service == service })
	shareDescriptions(r.sound)
	sharePoints(r.sound)
	return r, err
}

// load returns the wanted devices. The others count only where they clash with
// one of those, since they may need variables that this process lacks.
func load(plant *config.Plant, find lookup, wanted func(config.Device) bool) (f roster, err error) {
	var problems []error
	isWanted := map[*profile]bool{}
	for _, device := range plant.DevicesOf(section) {
		p, err := loadProfile(device)
		if err == nil {
			f.sound = append(f.sound, p)
		}
		if isWanted[p] = wanted(device); isWanted[p] {
			f.wanted, problems = append(f.wanted, p), append(problems, err)
		}
	}
	byLine := map[string][]*profile{}
	for _, p := range f.sound {
		byLine[p.line] = append(byLine[p.line], p)
	}
	for _, p := range f.wanted {
		problems = append(problems, checkLine(byLine[p.line]))
		delete(byLine, p.line)
	}
	resolve(f.sound, find)
	for _, p := range f.wanted {
		problems = append(problems, checkSpelling(p, f.sound))
	}
	f.claims, err = checkWritable(f.sound, func(p *profile) bool { return isWanted[p] })
	return f, errors.Join(append(problems, err)...)
}

// lineOf is the same for endpoints that can be seen to be one, without asking the network.
func lineOf(e wire.Endpoint) string {
	if e.Baud == 0 {
		if port, ok := strings.CutPrefix(e.Address, "localhost:"); ok {
			return "127.0.0.1:" + port
		}
		return e.Address
	}
	if target, err := filepath.EvalSymlinks(e.Address); err == nil {
		return target
	}
	return filepath.Clean(e.Address)
}

// checkLine checks the devices of one endpoint against each other.
func checkLine(profiles []*profile) error {
	var problems []error
	for _, p := range profiles {
		first, settings := profiles[0], p.endpoint
		settings.Address = first.endpoint.Address
		switch {
		case p.service != first.service:
			problems = append(problems, p.node.Get("service").Errorf("%s (%s) is on the same endpoint, and belongs to the service %s; an endpoint has one connection, so give both to one service", first.spec.Name, first.node.Position(), first.service))
		case settings != first.endpoint:
			problems = append(problems, p.node.Errorf("%s (%s) is on the same endpoint with other framing or line settings, or another connect_delay; make them agree", first.spec.Name, first.node.Position()))
		}
	}
	return errors.Join(problems...)
}
