package config

import (
	"errors"
	"path/filepath"
	"slices"
)

// Kind says how the section of a built-in service is read, as far as all services need it.
type Kind struct {
	// Name is the section's key, and the service's name.
	Name string
	// Always runs the service even without its section.
	Always bool
	// Toolset names the service's tools for agents, where that is not its Name.
	Toolset string
	// TwoStep says that every write on its devices waits for a confirmation.
	TwoStep bool
	// ToolsKey is the key under which each device lists its own tools, where the driver has no others.
	ToolsKey string
	// Incidental are further keys of a device or a point that change neither what it is nor what its value means.
	Incidental []string
	// Read adds the section's services and devices. Without it there is one service, and no device.
	Read func(p *Plant, section Node) error
	// Check, if set, runs once every device has its owner.
	Check func(p *Plant) error
}

// WithToolsUnder sets ToolsKey.
func (k Kind) WithToolsUnder(key string) Kind {
	k.ToolsKey = key
	return k
}

// MayHaveTool is false if a device lists its tools, and not that one.
func (p *Plant) MayHaveTool(d Device, name string) bool {
	return !slices.ContainsFunc(p.Services, func(s Service) bool {
		key := p.Kind(s.Driver).ToolsKey
		return s.Name == d.Service && key != "" && !d.Node.Get(key).Get(name).Exists()
	})
}

// Driver is the kind of a section that has `devices`, and may have `include`.
// A device's `service` gives it to an instance of that name.
func Driver(name string, incidental ...string) Kind {
	return Kind{Name: name, Incidental: incidental, Read: (*Plant).readDriver}
}

// InTwoSteps sets TwoStep.
func (k Kind) InTwoSteps() Kind {
	k.TwoStep = true
	return k
}

func (p *Plant) readDriver(section Node) error {
	var body struct {
		Include []Node `yaml:"include"`
		Devices Node   `yaml:"devices"`
	}
	problems := []error{Decode(section, &body)}
	lists := []Node{body.Devices}
	for _, include := range body.Include {
		devices, err := readInclude(include)
		if devices.Exists() && slices.ContainsFunc(lists[1:], func(earlier Node) bool { return earlier.file == devices.file }) {
			return errors.Join(append(problems, include.Errorf("%s is included twice", devices.file))...)
		}
		lists, problems = append(lists, devices), append(problems, err)
	}
	p.included = append(p.included, lists[1:]...)
	for _, list := range lists {
		entries, err := list.Entries()
		problems = append(problems, err)
		for _, entry := range entries {
			service := Service{Name: section.key, Driver: section.key}
			problems = append(problems, Decode(entry.Get("service"), &service.Name), p.AddService(entry.Get("service"), service))
			p.AddDevice(section.key, Device{Name: entry.key, Service: service.Name, Node: entry})
		}
	}
	return errors.Join(problems...)
}

func readInclude(include Node) (devices Node, err error) {
	var path string
	if err := Decode(include, &path); err != nil {
		return Node{}, err
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(include.file), path)
	}
	root, err := ReadFile(path)
	if _, placed := errors.AsType[*Problem](err); placed {
		return Node{}, err
	} else if err != nil {
		return Node{}, include.Errorf("%v", err)
	}
	var body struct {
		Devices Node `yaml:"devices"`
	}
	if err = Decode(root, &body); err == nil && !body.Devices.Exists() {
		err = include.Errorf("%s has no devices", path)
	}
	return body.Devices, err
}
