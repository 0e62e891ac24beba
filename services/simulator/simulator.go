// Package simulator runs the devices of the demo plant. They speak their real
// protocols, so the real drivers run against them unchanged.
package simulator

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"text/template"

	"github.com/plantbus/plantbus/internal/cli"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

//go:embed plant.yaml.tmpl
var configTemplate string

// Options say which plant to simulate, and where.
type Options struct {
	// Seed picks the measurements. The same seed gives the same plant.
	Seed uint64
	// ModbusListen is host:port. Empty means a free loopback port.
	ModbusListen string
}

// Plant is the running devices.
type Plant struct {
	// Modbus has factory_sensor as unit 1 and virtual_plc as unit 2.
	Modbus *modbussim.Server

	config []byte
}

// Start starts the devices.
func Start(options Options) (*Plant, error) {
	server, err := modbussim.Listen(modbussim.Options{Address: options.ModbusListen})
	if err != nil {
		return nil, fmt.Errorf("simulated Modbus devices: %w; choose another address with --modbus-listen", err)
	}
	modbussim.FactorySensor(server.Unit(1), options.Seed)
	modbussim.VirtualPLC(server.Unit(2))

	at := struct {
		Host string
		Port int
	}{server.Addr().IP.String(), server.Addr().Port}
	if server.Addr().IP.IsUnspecified() {
		at.Host = "127.0.0.1"
	}
	var config bytes.Buffer
	if err := template.Must(template.New("").Parse(configTemplate)).Execute(&config, at); err != nil {
		server.Close()
		return nil, err
	}
	return &Plant{Modbus: server, config: config.Bytes()}, nil
}

// Config is a plant.yaml for the devices where they listen, with the demo's rules.
func (p *Plant) Config() []byte { return p.config }

// Close stops the devices.
func (p *Plant) Close() error { return p.Modbus.Close() }

// Command is `plantbus simulate`.
type Command struct {
	ModbusListen string `default:"127.0.0.1:5020" placeholder:"HOST:PORT" help:"Where the Modbus devices listen (127.0.0.1:5020)."`
	Seed         uint64 `placeholder:"N" help:"Picks the measurements. The same seed gives the same plant."`
}

// Run prints a plant.yaml for the devices, and serves them until ctx ends.
func (c *Command) Run(ctx context.Context, env *cli.Env) error {
	plant, err := Start(Options{Seed: c.Seed, ModbusListen: c.ModbusListen})
	if err != nil {
		return err
	}
	defer plant.Close()
	if _, err := env.Stdout.Write(plant.Config()); err != nil {
		return err
	}
	env.Log.Info("simulating factory_sensor (unit 1) and virtual_plc (unit 2)", "modbus", plant.Modbus.Addr().String())
	<-ctx.Done()
	return nil
}
