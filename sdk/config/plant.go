// Package config reads plant.yaml as far as all services share it: the site,
// and which service owns which device. Each service decodes its own section.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

// The built-in services that others ask by name.
const (
	AssetsService    = "assets"
	AlarmsService    = "alarms"
	HistorianService = "historian"
	UplinkService    = "uplink"
	FleetService     = "fleet"
)

// Plant is one site's configuration.
type Plant struct {
	Site     string
	Name     string
	Timezone *time.Location
	// Shifts are in the order of the day.
	Shifts []Shift
	// Devices are in file order.
	Devices []Device
	// Services are those that own devices or offer operations, in file order.
	// The policy and the facade are not among them.
	Services []Service
	Assets   Assets
	OIDC     OIDC

	// IsExcerpt marks a plant of which only one service's part is known.
	IsExcerpt bool
	// IsPart marks the result of [Plant.Only].
	IsPart bool

	root Node
	// included are the devices of each file that root includes.
	included []Node
	kinds    []Kind
	digest   func() string
	source   *source
	owners   map[string]string
	// sees has the areas of each role that is limited to some.
	sees map[string][]string
	// definitions are worked out when a device's are first needed.
	definitions map[string]func() Definitions
}

// Device is a device as configured.
type Device struct {
	Name    string
	Service string
	// Node is the device's entry, for its driver to decode. It may hold the key "service".
	Node Node
	// Via is an entry that several devices share, such as their broker's. A change in it defines each of them anew.
	Via Node
}

// Service is an instance of a built-in service, or an integrator's own.
type Service struct {
	Name string `json:"name"`
	// Driver is the section of a built-in service, and empty for an integrator's.
	Driver string `json:"driver,omitzero"`
}

// Load reads the file at path, with the sections of the built-in services as kinds says.
//
// If the file can be parsed at all, the plant comes back even beside an error,
// so that a check can go on to the other sections.
func Load(path string, kinds ...Kind) (*Plant, error) {
	read := func() (*Plant, error) {
		root, err := ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("there is no %s: run `plantbus init`, or name the file with --config", path)
		} else if err != nil {
			return nil, err
		}
		return New(root, kinds...)
	}
	p, err := read()
	if p != nil {
		p.source = &source{read: read}
	}
	return p, err
}

// New is [Load] for a file that is already parsed.
func New(root Node, kinds ...Kind) (*Plant, error) {
	sections, err := root.Entries()
	if err != nil {
		return nil, err
	}
	p := &Plant{root: root, kinds: kinds, owners: map[string]string{}, definitions: map[string]func() Definitions{}}
	problems := []error{p.readSite(), p.readZone(), p.readShifts()}
	known := []string{"site", "name", "timezone", "shifts", "services", contracts.Policy, accessSection}
	for _, kind := range kinds {
		known = append(known, kind.Name)
	}
	for _, section := range sections {
		switch kind := p.Kind(section.key); {
		case !slices.Contains(known, section.key):
			problems = append(problems, section.Errorf("unknown key%s", tool.Hint(section.key, slices.Values(known))))
		case section.key == "services":
			problems = append(problems, p.readServices(section))
		case kind.Read != nil:
			problems = append(problems, kind.Read(p, section))
		case kind.Name != "" && !kind.Always:
			problems = append(problems, p.AddService(section, Service{kind.Name, kind.Name}))
		}
	}
	for _, kind := range kinds {
		if kind.Always {
			problems = append(problems, p.AddService(p.Section(kind.Name), Service{kind.Name, kind.Name}))
		}
	}
	problems = append(problems, p.checkNames(), p.readAccess())
	for _, kind := range kinds {
		if kind.Check != nil {
			problems = append(problems, kind.Check(p))
		}
	}
	p.digest = sync.OnceValue(func() string { return sum(append(p.included, root)...) })
	return p, errors.Join(problems...)
}

// File is the path of the configuration file.
func (p *Plant) File() string { return p.root.file }

// Files are that file, and those that it includes.
func (p *Plant) Files() []string {
	files := []string{p.File()}
	for _, devices := range p.included {
		files = append(files, devices.file)
	}
	return files
}

// Section returns a top-level section, undecoded.
func (p *Plant) Section(name string) Node { return p.root.Get(name) }

// Owner returns the service that owns a device. A service's own name counts as
// a device, which is the target of its actions that concern no other.
func (p *Plant) Owner(device string) (string, error) {
	if service, ok := p.owners[device]; ok {
		return service, nil
	}
	if slices.ContainsFunc(p.Services, func(s Service) bool { return s.Name == device }) {
		return device, nil
	}
	return "", p.NoSuchDevice(device)
}

// NoSuchDevice is the error for a name that is no device's, with the nearest that are.
func (p *Plant) NoSuchDevice(name string) error {
	return contracts.Errorf(contracts.CodeUnknownDevice, "no device is named %.80q%s", name, tool.Hint(name, maps.Keys(p.owners)))
}

// ServiceNames lists the policy, and then [Plant.Services].
func (p *Plant) ServiceNames() []string {
	names := []string{contracts.Policy}
	for _, s := range p.Services {
		names = append(names, s.Name)
	}
	return names
}

// DevicesOf returns the devices of every instance of a driver, in file order.
func (p *Plant) DevicesOf(driver string) []Device {
	return slices.DeleteFunc(slices.Clone(p.Devices), func(d Device) bool {
		return !slices.Contains(p.Services, Service{Name: d.Service, Driver: driver})
	})
}

func (p *Plant) readSite() error {
	site := p.Section("site")
	err := errors.Join(Decode(site, &p.Site), Decode(p.Section("name"), &p.Name))
	if p.Name = cmp.Or(p.Name, p.Site); err != nil {
		return err
	}
	if !site.Exists() {
		return site.Errorf("missing: give the plant an id, such as `site: riverside`")
	} else if bad := contracts.CheckName(p.Site); bad != nil {
		return site.Errorf("%v", bad)
	}
	return nil
}

func (p *Plant) readZone() error {
	zone := "UTC"
	p.Timezone = time.UTC
	if err := Decode(p.Section("timezone"), &zone); err != nil {
		return err
	}
	location, err := time.LoadLocation(zone)
	if err != nil {
		return p.Section("timezone").Errorf("%q is not a time zone: use a name such as America/Chicago", zone)
	}
	p.Timezone = location
	return nil
}

func (p *Plant) readServices(section Node) error {
	entries, err := section.Entries()
	problems := []error{err}
	for _, entry := range entries {
		if p.Kind(entry.key).Name != "" {
			problems = append(problems, entry.Errorf("that is the name of a built-in service; choose another"))
		} else {
			problems = append(problems, p.readService(entry))
		}
	}
	return errors.Join(problems...)
}

func (p *Plant) readService(entry Node) error {
	var body struct {
		Devices []Node `yaml:"devices"`
		Config  Node   `yaml:"config"`
	}
	problems := []error{Decode(entry, &body), p.AddService(entry, Service{Name: entry.key})}
	names := map[string]bool{}
	for _, item := range body.Devices {
		device := Device{Service: entry.key, Node: item}
		if err := Decode(item, &device.Name); err != nil {
			problems = append(problems, err)
			continue
		}
		p.Devices, names[device.Name] = append(p.Devices, device), true
		p.definitions[device.Name] = sync.OnceValue(func() Definitions { return defineSettings(body.Config.without(names, device.Name)) })
	}
	return errors.Join(problems...)
}

// Kind is zero for a name that no built-in service has.
func (p *Plant) Kind(name string) Kind {
	if i := slices.IndexFunc(p.kinds, func(k Kind) bool { return k.Name == name }); i >= 0 {
		return p.kinds[i]
	}
	return Kind{}
}

// AddDevice is for a [Kind]'s Read.
func (p *Plant) AddDevice(kind string, device Device) {
	incidental := p.Kind(kind).Incidental
	p.Devices = append(p.Devices, device)
	p.definitions[device.Name] = sync.OnceValue(func() Definitions { return defineDevice(device, incidental) })
}

// AddService is for a [Kind]'s Read. A problem is reported at the node.
func (p *Plant) AddService(at Node, service Service) error {
	if err := contracts.CheckName(service.Name); err != nil {
		return at.Errorf("%v", err)
	}
	kept := []string{contracts.Policy, contracts.Anonymous, contracts.Facade, contracts.Console, contracts.Viewer, "broker"}
	if service.Name != service.Driver && (slices.Contains(kept, service.Name) || p.Kind(service.Name).Name != "") {
		return at.Errorf("plantbus keeps the name %s for itself; choose another", service.Name)
	}
	i := slices.IndexFunc(p.Services, func(s Service) bool { return s.Name == service.Name })
	if i < 0 {
		p.Services = append(p.Services, service)
	} else if p.Services[i] != service {
		return at.Errorf("another kind of service is already named %s", service.Name)
	}
	return nil
}

// checkNames gives each device its one owner.
func (p *Plant) checkNames() error {
	var problems []error
	first := map[string]Node{}
	for _, d := range p.Devices {
		earlier, repeated := first[strings.ToLower(d.Name)]
		switch err := contracts.CheckName(d.Name); {
		case err != nil:
			problems = append(problems, d.Node.Errorf("%v", err))
		case repeated:
			problems = append(problems, d.Node.Errorf("a device of this name already stands at %s", earlier.Position()))
		case d.Name != d.Service && slices.ContainsFunc(p.Services, func(s Service) bool { return s.Name == d.Name }):
			problems = append(problems, d.Node.Errorf("another service has this name; rename the device"))
		default:
			first[strings.ToLower(d.Name)], p.owners[d.Name] = d.Node, d.Service
		}
	}
	return errors.Join(problems...)
}
