package sdk_test

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"os/signal"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/bus"
)

// lamp stands in for a device with one output.
type lamp struct{ on atomic.Bool }

func (*lamp) Describe(context.Context) ([]contracts.Device, error) {
	return []contracts.Device{{
		Name: "gate", Protocol: "example", Poll: contracts.Millis(time.Second),
		Points: []contracts.Point{{Name: "lamp", DataType: contracts.TypeBool, Writable: true}},
	}}, nil
}

func (l *lamp) Read(_ context.Context, _ string, points []string) ([]sdk.Sample, error) {
	samples := make([]sdk.Sample, len(points))
	for i := range points {
		samples[i].Value = contracts.Bool(l.on.Load())
	}
	return samples, nil
}

func (l *lamp) Write(ctx context.Context, _, _ string, value contracts.Value) error {
	if err := ctx.Err(); err != nil {
		return sdk.NotWritten(err)
	}
	on, _ := value.AsBool()
	l.on.Store(on)
	return nil
}

// A whole service, for a plant whose configuration has `services: {lamps: {devices: [gate]}}`.
func Example() {
	file, err := os.ReadFile(".plantbus/credentials/lamps.json")
	if err != nil {
		log.Fatal(err)
	}
	connection := bus.Config{URL: "mqtt://127.0.0.1:1883", RegistryFile: ".plantbus/registry/registry.json"}
	if err := json.Unmarshal(file, &connection.Credentials); err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := sdk.Serve(ctx, sdk.Options{Bus: connection, AllowWrites: true, StateDir: "lamps-state"}, new(lamp)); err != nil {
		log.Print(err)
	}
}
