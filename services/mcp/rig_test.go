package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
)

// rig is a driver whose devices are in memory. They all have the same points.
type rig struct {
	devices    []string
	points     []contracts.Point
	operations []sdk.Operation

	mu      sync.Mutex
	values  map[string]contracts.Value
	faults  map[string]string
	writes  []string
	reads   int
	dead    bool
	deaf    bool          // acknowledges writes and ignores them
	racing  bool          // temperature changes at every read
	blocked chan struct{} // writes wait for this to close
}

func newRig(devices ...string) *rig {
	r := &rig{devices: devices, faults: map[string]string{}, values: map[string]contracts.Value{
		"temperature": contracts.Float(21.5, 64), "speed": contracts.Int(0), "setpoint": contracts.Int(0),
		"pump": contracts.Bool(false), "fan": contracts.Bool(false), "energy": contracts.Uint(1<<64 - 1),
	}}
	settle := contracts.Millis(30 * time.Millisecond)
	r.points = []contracts.Point{
		{Name: "temperature", DataType: "float64", Unit: "°C", Description: "Hall air <north>", Details: map[string]contracts.Value{"address": contracts.Int(7)}},
		{Name: "speed", DataType: "uint16", Unit: "RPM", Writable: true, Settle: settle},
		{Name: "setpoint", DataType: "float64", Writable: true},
		{Name: "pump", DataType: "bool", Writable: true},
		{Name: "fan", DataType: "bool", Writable: true},
		{Name: "energy", DataType: "uint64", Writable: true},
	}
	return r
}

func (r *rig) with(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) set(point string, value contracts.Value) { r.with(func() { r.values[point] = value }) }

func (r *rig) written() (writes []string) {
	r.with(func() { writes = slices.Clone(r.writes) })
	return writes
}

func (r *rig) Describe(context.Context) (devices []contracts.Device, _ error) {
	for _, name := range r.devices {
		devices = append(devices, contracts.Device{
			Name: name, Protocol: "rig", Address: "bench", Points: r.points, Poll: contracts.Millis(20 * time.Millisecond),
		})
	}
	return devices, nil
}

func (r *rig) Read(_ context.Context, _ string, points []string) (samples []sdk.Sample, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.reads++; r.racing {
		r.values["temperature"] = contracts.Int(int64(r.reads))
	}
	if r.dead {
		return nil, errors.New("the cable is out")
	}
	for _, point := range points {
		sample := sdk.Sample{Value: r.values[point]}
		if code := r.faults[point]; code != "" {
			sample = sdk.Sample{Fault: contracts.Errorf(code, "the probe is broken")}
		}
		samples = append(samples, sample)
	}
	return samples, nil
}

func (r *rig) Write(_ context.Context, device, point string, value contracts.Value) error {
	var blocked chan struct{}
	r.with(func() {
		r.writes, blocked = append(r.writes, device+"/"+point+"="+value.String()), r.blocked
		if !r.deaf {
			r.values[point] = value
		}
	})
	if blocked != nil {
		<-blocked
	}
	return nil
}

func (r *rig) Operations() []sdk.Operation { return r.operations }

// withTools gives the rig a query and an action on a device, and a clerical action on the service.
func (r *rig) withTools() *rig {
	type raw = map[string]json.RawMessage
	schema := json.RawMessage(`{"type":"object","properties":{"scale":{"type":"string"},"grams":{"type":"integer","minimum":0}}}`)
	act := func(data func(device string, in raw) any) func(context.Context, string, raw) (sdk.Step, error) {
		return func(_ context.Context, device string, in raw) (sdk.Step, error) {
			return sdk.Step{Summary: "work on " + device, Do: func(context.Context) (sdk.Done, error) {
				r.with(func() { r.writes = append(r.writes, device+":"+string(in["grams"])) })
				return sdk.Done{Status: contracts.StatusApplied, Data: data(device, in)}, nil
			}}, nil
		}
	}
	r.operations = []sdk.Operation{
		sdk.Query(contracts.Operation{Name: "weigh", Description: "Weighs.", Toolset: "scales", InputSchema: schema, DeviceArg: "scale"},
			func(_ context.Context, device string, in raw) (map[string]any, error) {
				return map[string]any{"on": device, "got": slices.Sorted(maps.Keys(in)), "grams": in["grams"]}, nil
			}),
		sdk.Action(contracts.Operation{Name: "tare", Description: "Tares.", Toolset: "scales", InputSchema: schema, DeviceArg: "scale", Destructive: true},
			act(func(string, raw) any {
				return map[string]any{"offset": 12, "status": "forged", "error": "forged", "approved_by": "forged"}
			})),
		sdk.Action(contracts.Operation{Name: "book", Description: "Books a load.", Toolset: "office", InputSchema: schema, Clerical: true},
			act(func(_ string, in raw) any { return raw{"ticket_id": in["grams"]} })),
	}
	return r
}
