package sdk

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/monitor/version"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	defaultTimeout = contracts.Millis(3 * time.Second)
	defaultSettle  = contracts.Millis(time.Second)
	maxPointName   = 256
)

// operation is an [Operation] with its schema compiled.
type operation struct {
	Operation
	schema *tool.Schema
}

// generation is a driver with the configuration that it was built from. A reload
// replaces it, and never changes it.
type generation struct {
	// serial counts from 1.
	serial     uint64
	service    string
	driver     Driver
	plant      *config.Plant
	devices    []*device
	byName     map[string]*device
	operations map[string]*operation
	announced  contracts.Manifest
	manifest   []byte
	// stopFollowing ends the watch on a [Changer].
	stopFollowing func()
}

func (s *service) current() *generation { return s.generation.Load() }

// describe asks a driver what it has, and refuses what the bus could not carry.
// The devices that old has too are shared with it, and left as they are.
func (s *service) describe(ctx context.Context, driver Driver, plant *config.Plant, old *generation) (*generation, []contracts.Device, error) {
	described, err := driver.Describe(ctx)
	if err != nil {
		return nil, nil, err
	}
	g := &generation{serial: old.serial + 1, service: s.conn.Name(), driver: driver, plant: plant, byName: map[string]*device{}}
	if err := s.describeOperations(g, old); err != nil {
		return nil, nil, err
	}
	for _, spec := range described {
		if err := contracts.CheckName(spec.Name); err != nil {
			return nil, nil, err
		}
		if g.byName[spec.Name] != nil {
			return nil, nil, fmt.Errorf("the device %s is described twice", spec.Name)
		}
		if err := g.checkPoints(spec.Points); err != nil {
			return nil, nil, fmt.Errorf("the device %s: %w", spec.Name, err)
		}
		d := old.byName[spec.Name]
		if d == nil {
			d = newDevice(s, spec, len(g.devices)/pollTogether)
		}
		g.devices, g.byName[spec.Name] = append(g.devices, d), d
	}
	return g, described, nil
}

func (s *service) describeOperations(g, old *generation) error {
	g.announced = contracts.Manifest{
		Site: s.conn.Site(), Service: g.service, Version: version.String(),
		Time: time.Now(), Operations: []contracts.Operation{},
	}
	g.operations = map[string]*operation{}
	if operator, ok := g.driver.(Operator); ok {
		for _, op := range operator.Operations() {
			op.spec.Toolset = cmp.Or(op.spec.Toolset, g.service)
			if err := tool.Check(op.spec); err != nil {
				return err
			}
			if g.operations[op.spec.Name] != nil {
				return fmt.Errorf("the operation %s is offered twice", op.spec.Name)
			}
			schema, err := tool.Compile(op.spec.InputSchema)
			if err != nil {
				return err
			}
			g.operations[op.spec.Name] = &operation{op, schema}
			g.announced.Operations = append(g.announced.Operations, op.spec)
		}
	}
	if reflect.DeepEqual(g.announced.Operations, old.announced.Operations) {
		g.announced, g.manifest = old.announced, old.manifest
		return nil
	}
	// Only a later manifest replaces an earlier, even if the clock has been set back.
	if last := old.announced.Time.Round(0); !g.announced.Time.After(last) {
		g.announced.Time = last.Add(time.Millisecond)
	}
	envelope, err := s.conn.Sign(g.announced)
	g.manifest = envelope.Bytes()
	return err
}

func (g *generation) device(name string) (*device, error) {
	if d, ok := g.byName[name]; ok {
		return d, nil
	}
	return nil, contracts.Errorf(contracts.CodeUnknownDevice, "%s has no device named %.80q%s", g.service, name, tool.Hint(name, maps.Keys(g.byName)))
}

// operation finds what a call names, and checks its arguments and its device.
func (g *generation) operation(call contracts.Call, action bool) (*operation, error) {
	op := g.operations[call.Name]
	if op == nil || op.spec.Action != action {
		return nil, g.unknownOperation(call.Name)
	}
	if err := op.schema.Validate(call.Args); err != nil {
		return nil, err
	}
	// The policy judges the call's device, so the arguments must mean that one.
	meant, err := g.locate(op, call)
	if err == nil && meant != call.Device {
		err = contracts.Errorf(contracts.CodeInvalidArguments, "the arguments of %s concern %s, not %.80q", call.Name, meant, call.Device)
	}
	return op, err
}

func (g *generation) unknownOperation(name string) error {
	return contracts.Errorf(contracts.CodeUnknownOperation, "%s offers no such operation as %.80q", g.service, name)
}

// locate returns the device that an operation's arguments mean.
func (g *generation) locate(op *operation, call contracts.Call) (string, error) {
	if op.spec.DeviceArg == "" {
		return g.service, nil
	}
	args, err := decodeArgs[map[string]contracts.Value](call.Args)
	if err != nil {
		return "", err
	}
	name, given := args[op.spec.DeviceArg].AsText()
	if !given {
		if name, err = g.guessDevice(op, call); err != nil {
			return "", contracts.AsError(err, contracts.CodeInvalidArguments)
		}
	}
	_, err = g.device(name)
	return name, err
}

// guessDevice is for a call that leaves its device out.
func (g *generation) guessDevice(op *operation, call contracts.Call) (string, error) {
	names := call.Among
	if names == nil {
		names = slices.Collect(maps.Keys(g.byName))
	} else if locator, ok := g.driver.(PartLocator); ok {
		return locator.LocateAmong(call.Args, names)
	}
	if locator, ok := g.driver.(Locator); ok {
		if name, err := locator.Locate(call.Args); call.Among == nil || err == nil && slices.Contains(names, name) {
			return name, err
		}
	} else if len(names) == 1 {
		return names[0], nil
	}
	return "", fmt.Errorf("%s is required%s", op.spec.DeviceArg, tool.Hint("", slices.Values(names)))
}
