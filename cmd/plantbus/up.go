package main

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/cli"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/plantcmd"
	"github.com/plantbus/plantbus/internal/service"
	"github.com/plantbus/plantbus/services/mcp"
)

const (
	defaultListen    = "127.0.0.1:8765"
	defaultBusListen = "127.0.0.1:1883"
)

// serveFlags are shared by demo, up and run.
type serveFlags struct {
	AllowWrites bool     `help:"Let permitted commands reach the devices. Both the policy and the driver need it."`
	Listen      string   `placeholder:"HOST:PORT" help:"Where MCP is served, at /mcp (127.0.0.1:8765). Port 0 picks a free one."`
	BusListen   string   `placeholder:"HOST:PORT" help:"Where the broker listens (127.0.0.1:1883). Port 0 picks a free one."`
	Toolsets    []string `placeholder:"NAME" help:"Offer only these MCP toolsets."`
	Anonymous   bool     `help:"Let an MCP caller without a token read and dry-run."`
	cli.Output
}

func (f serveFlags) listenMCP() (net.Listener, error) {
	listener, err := net.Listen("tcp", cmp.Or(f.Listen, defaultListen))
	return listener, plantcmd.ListenError("--listen", err)
}

// wire also keeps a hang-up, or a closed pipe for the log, from killing the
// process: it may hold a timed write that has to be returned.
func (f serveFlags) wire(listener net.Listener) wiring {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)
	return wiring{reload, mcp.Options{Listener: listener, Anonymous: f.Anonymous, Toolsets: f.Toolsets}}
}

func (f serveFlags) serviceEnv(env *cli.Env, plant *config.Plant, credentials contracts.Credentials) service.Env {
	return service.Env{
		Plant: plant, Bus: plantcmd.FollowBus(env, credentials),
		StateDir: env.State.Service(credentials.Name), AllowWrites: f.AllowWrites,
	}
}

type upCommand struct {
	serveFlags
}

func (c *upCommand) Run(ctx context.Context, env *cli.Env) error {
	release, err := plantcmd.Claim(env)
	if err != nil {
		return err
	}
	defer release()
	return c.up(ctx, env, func(_ *plantcmd.Group, _ *config.Plant, running plantcmd.Running) error {
		return running.Print(env, c.Output)
	})
}

// up runs the whole plant on a state that the caller has claimed. It calls
// ready once the built-in services are on the bus.
func (f serveFlags) up(ctx context.Context, env *cli.Env, ready func(*plantcmd.Group, *config.Plant, plantcmd.Running) error) error {
	plant, findings := checkPlant(env)
	if err := findings.Log(env); err != nil {
		return err
	}
	store, _, err := plantcmd.EnsureIdentities(env, plant)
	if err != nil {
		return err
	}
	listener, err := f.listenMCP()
	if err != nil {
		return err
	}
	defer listener.Close()
	w := f.wire(listener)

	return plantcmd.Supervise(ctx, func(ctx context.Context, group *plantcmd.Group) error {
		if env.Bus == "" {
			if env.Bus, err = plantcmd.StartBroker(group, env, plant.Site, cmp.Or(f.BusListen, defaultBusListen)); err != nil {
				return err
			}
		}
		if err := plantcmd.Advertise(env); err != nil {
			return err
		}
		var awaited []string
		for _, b := range builtins {
			for _, name := range b.instances(plant) {
				credentials, err := store.Credentials(name)
				if err != nil {
					return err
				}
				serviceEnv := f.serviceEnv(env, plant, credentials)
				group.Go(name, func(ctx context.Context) error { return b.run(ctx, serviceEnv, w) })
				awaited = append(awaited, name)
			}
		}
		if err := plantcmd.AwaitOnline(ctx, env, awaited); err != nil {
			return err
		}
		return ready(group, plant, plantcmd.Running{
			Site: plant.Site, MCP: plantcmd.MCPURL(listener), Bus: env.Bus, State: env.State, AllowWrites: &f.AllowWrites,
		})
	})
}
