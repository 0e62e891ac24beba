package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/alecthomas/kong"

	"github.com/plantbus/plantbus/cmd/plantbus/internal/plantcmd"
	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/historian"
	"github.com/plantbus/plantbus/services/mcp"
	"github.com/plantbus/plantbus/services/simulator"
)

const freePort = "127.0.0.1:0"

type demoCommand struct {
	Stdio bool `help:"Serve MCP on standard input and output as the demo's agent, and use free ports."`
	simulator.Options
	serveFlags
}

func (c *demoCommand) Run(ctx context.Context, env *cli.Env, parsed *kong.Context) error {
	if !given(parsed, "state") {
		dir, err := os.MkdirTemp("", "plantbus-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		env.State = state.Dir(dir)
	}
	c.Anonymous, env.Bus = true, "" // no other broker knows the demo's logins
	c.seed = c.Seed
	if c.Stdio {
		c.Listen, c.BusListen, c.ConsoleListen = cmp.Or(c.Listen, freePort), cmp.Or(c.BusListen, freePort), cmp.Or(c.ConsoleListen, freePort)
		env.Stdout = env.Stderr
	}
	release, err := plantcmd.Claim(env)
	if err != nil {
		return err
	}
	defer release()
	demo, err := plantcmd.NewDemo(env)
	if err != nil {
		return err
	}
	devices, err := simulator.Start(c.Options)
	if err != nil {
		return err
	}
	defer devices.Close()
	env.Config = filepath.Join(string(env.State), "demo.yaml")
	if err := os.WriteFile(env.Config, devices.Config(), 0o644); err != nil {
		return err
	}
	return c.up(ctx, env, func(ctx context.Context, p *process) error {
		if err := plantcmd.AwaitDevices(ctx, env, p.plant); err != nil {
			return err
		}
		if c.Stdio {
			credentials, err := identity.Store{Dir: env.State}.Credentials(demo.Agent)
			if err != nil {
				return err
			}
			second := *p
			second.mcp = mcp.Options{Stdin: os.Stdin, Stdout: os.Stdout, Toolsets: c.Toolsets}
			if err := second.start(builtinNamed(contracts.Facade), credentials, p.plant); err != nil {
				return err
			}
		}
		demo.Running = p.running
		return demo.Print(env, c.Output)
	})
}

func runHistorian(p *process) service {
	return historian.Demo(func(plant *config.Plant, now time.Time) (history.Simulation, []contracts.Device) {
		return simulator.Past(p.seed, now.In(plant.Timezone)), p.describe(plant)
	}).Run
}
