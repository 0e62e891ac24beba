package assets

import (
	"errors"
	"fmt"

	"github.com/plantbus/plantbus/sdk/config"
)

// Kind is how the section is read.
var Kind = config.Kind{
	Name: config.AssetsService, Always: true, Read: read, Check: checkNames,
	Incidental: []string{"capacity_t", "warn_above_c", "critical_above_c"},
}

// warmGrainC is where grain that loses its aeration may go on to heat itself.
const warmGrainC = 27

func read(p *config.Plant, section config.Node) error {
	var body struct {
		Areas    config.Node `yaml:"areas"`
		Silos    config.Node `yaml:"silos"`
		Motors   config.Node `yaml:"motors"`
		Valves   config.Node `yaml:"valves"`
		Computed config.Node `yaml:"computed"`
		Rain     string      `yaml:"rain"`
	}
	problems := []error{config.Decode(section, &body)}
	each := func(list config.Node, read func(config.Node) error) {
		entries, err := list.Entries()
		problems = append(problems, err)
		for _, node := range entries {
			problems = append(problems, read(node))
		}
	}
	eachDevice := func(list config.Node, read func(config.Node) error) {
		each(list, func(node config.Node) error {
			p.AddDevice(config.AssetsService, config.Device{Name: node.Key(), Service: config.AssetsService, Node: node})
			return read(node)
		})
	}
	a := &p.Assets
	eachDevice(body.Silos, func(node config.Node) error {
		a.Silos = append(a.Silos, config.Silo{Name: node.Key(), Node: node, WarnAboveC: 28, CriticalAboveC: 30})
		return config.Decode(node, &a.Silos[len(a.Silos)-1])
	})
	eachDevice(body.Motors, func(node config.Node) error {
		motor, err := readMotor(node, body.Rain)
		a.Motors = append(a.Motors, motor)
		return err
	})
	eachDevice(body.Valves, func(node config.Node) error {
		valve, err := readValve(node)
		a.Valves = append(a.Valves, valve)
		return err
	})
	eachDevice(body.Computed, func(node config.Node) error {
		device := config.Computed{Name: node.Key()}
		each(node, func(point config.Node) error {
			device.Points = append(device.Points, config.Formula{Name: point.Key(), Node: point})
			return config.Decode(point, &device.Points[len(device.Points)-1])
		})
		if a.Computed = append(a.Computed, device); device.Points == nil {
			return node.Errorf("missing: give it a point, such as power: {value: ...}")
		}
		return nil
	})
	each(body.Areas, func(node config.Node) error {
		a.Areas = append(a.Areas, config.Area{Name: node.Key(), Node: node})
		return config.Decode(node, &a.Areas[len(a.Areas)-1])
	})
	giveMotorsTheirDrives(a)
	return errors.Join(problems...)
}

// rainOf is the device/point that is true, or above zero, while it rains.
func rainOf(p *config.Plant) (at config.Node, rain string) {
	at = p.Section(config.AssetsService).Get("rain")
	_ = config.Decode(at, &rain) // read has reported it
	return at, rain
}

func warningsOf(motor config.Motor, rain string) (warnings []config.MotorWarning) {
	if motor.Kind == "fan" && motor.Silo != "" {
		warnings = append(warnings, config.MotorWarning{
			OnStop: true, When: fmt.Sprintf("point(%q) >= %d", motor.Silo+"/max_temp_c", warmGrainC),
			Message: fmt.Sprintf("Without its fan, the grain in %s may heat further: it is at %d °C or more.", motor.Silo, warmGrainC),
		})
	}
	if motor.Kind == "fan" && rain != "" {
		warnings = append(warnings, config.MotorWarning{When: fmt.Sprintf("on(point(%q))", rain), Message: "It is raining, and the fan would draw damp air into the grain."})
	}
	return warnings
}
