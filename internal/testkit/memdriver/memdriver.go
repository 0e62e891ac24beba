// Package memdriver is a driver whose devices are a map, for the tests of the
// SDK and the policy.
package memdriver

import (
	"context"
	"slices"
	"sync"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
)

// Write is a write that reached a device.
type Write struct {
	Target string
	Value  contracts.Value
}

// Hooks stand in for a device's behaviour.
type Hooks struct {
	// Read runs before each read, and its error is the read's.
	Read func(ctx context.Context, device string) error
	// Write replaces each write; land logs it and stores the value.
	Write func(ctx context.Context, w Write, land func()) error
}

// Driver holds a sample for each device/point.
type Driver struct {
	Devices []contracts.Device
	Ops     []sdk.Operation

	mu      sync.Mutex
	hooks   Hooks
	samples map[string]sdk.Sample
	writes  []Write
	reads   int
}

// New starts every point at false or 0.
func New(devices ...contracts.Device) *Driver {
	d := &Driver{Devices: devices, samples: map[string]sdk.Sample{}}
	for _, device := range devices {
		for _, p := range device.Points {
			zero, _ := contracts.Coerce(p.DataType, contracts.Int(0))
			d.Set(device.Name+"/"+p.Name, zero)
		}
	}
	return d
}

// SetHooks replaces the hooks.
func (d *Driver) SetHooks(hooks Hooks) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hooks = hooks
}

// Set changes a value, as the plant itself would.
func (d *Driver) Set(target string, value contracts.Value) {
	d.SetSample(target, sdk.Sample{Value: value})
}

// SetSample is Set for a fault.
func (d *Driver) SetSample(target string, sample sdk.Sample) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.samples[target] = sample
}

// Get returns a value.
func (d *Driver) Get(target string) contracts.Value {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.samples[target].Value
}

// Writes returns the writes that have landed.
func (d *Driver) Writes() []Write {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.writes)
}

// Reads counts the calls of Read.
func (d *Driver) Reads() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.reads
}

// Describe implements [sdk.Driver].
func (d *Driver) Describe(context.Context) ([]contracts.Device, error) { return d.Devices, nil }

// Operations implements [sdk.Operator].
func (d *Driver) Operations() []sdk.Operation { return d.Ops }

// Read implements [sdk.Driver].
func (d *Driver) Read(ctx context.Context, device string, points []string) ([]sdk.Sample, error) {
	d.mu.Lock()
	d.reads++
	hook := d.hooks.Read
	samples := make([]sdk.Sample, len(points))
	for i, point := range points {
		samples[i] = d.samples[device+"/"+point]
	}
	d.mu.Unlock()
	if hook != nil {
		return samples, hook(ctx, device)
	}
	return samples, nil
}

// Write implements [sdk.Writer].
func (d *Driver) Write(ctx context.Context, device, point string, value contracts.Value) error {
	w := Write{device + "/" + point, value}
	land := func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.writes, d.samples[w.Target] = append(d.writes, w), sdk.Sample{Value: value}
	}
	d.mu.Lock()
	hook := d.hooks.Write
	d.mu.Unlock()
	if hook != nil {
		return hook(ctx, w, land)
	}
	land()
	return nil
}
