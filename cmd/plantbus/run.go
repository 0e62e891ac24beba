package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/cli"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/identity"
	"github.com/plantbus/plantbus/internal/plantcmd"
	"github.com/plantbus/plantbus/internal/suggest"
)

type runCommand struct {
	Service     string `arg:"" enum:"${services}" help:"One of ${services}."`
	Name        string `help:"Which instance of a driver to run, as named by the service key of its devices."`
	Credentials string `placeholder:"FILE" help:"The service's credentials, if they are not in --state."`
	Stdio       bool   `help:"With mcp: serve one client on standard input and output."`
	As          string `placeholder:"AGENT" help:"With --stdio: the agent that the client acts as."`
	serveFlags
}

func (c *runCommand) Run(ctx context.Context, env *cli.Env) error {
	if c.Stdio && c.Service != identity.Facade {
		return errors.New("--stdio goes with `run mcp` alone")
	}
	plant, err := env.Plant()
	if err != nil {
		return err
	}
	w := c.wire(nil)
	if c.Service == plantcmd.Broker {
		return c.runBroker(ctx, env, plant)
	}
	b := builtins[slices.IndexFunc(builtins, func(b builtin) bool { return b.name == c.Service })]
	credentials, err := c.credentials(env, plant, b)
	if err != nil {
		return err
	}
	switch {
	case c.Stdio:
		w.mcp.Stdin, w.mcp.Stdout = os.Stdin, os.Stdout
	case c.Service == identity.Facade:
		if w.mcp.Listener, err = c.listenMCP(); err != nil {
			return err
		}
		defer w.mcp.Listener.Close()
		if err := (plantcmd.Running{Site: plant.Site, MCP: plantcmd.MCPURL(w.mcp.Listener)}).Print(env, c.Output); err != nil {
			return err
		}
	}
	return plantcmd.Supervise(ctx, func(_ context.Context, group *plantcmd.Group) error {
		group.Go(c.Service, func(ctx context.Context) error { return b.run(ctx, c.serviceEnv(env, plant, credentials), w) })
		return nil
	})
}

func (c *runCommand) runBroker(ctx context.Context, env *cli.Env, plant *config.Plant) error {
	release, err := plantcmd.Claim(env)
	if err != nil {
		return err
	}
	defer release()
	return plantcmd.Supervise(ctx, func(_ context.Context, group *plantcmd.Group) error {
		if env.Bus, err = plantcmd.StartBroker(group, env, plant.Site, cmp.Or(c.BusListen, defaultBusListen)); err != nil {
			return err
		}
		if err := plantcmd.Advertise(env); err != nil {
			return err
		}
		return plantcmd.Running{Site: plant.Site, Bus: env.Bus, State: env.State}.Print(env, c.Output)
	})
}

// credentials finds the identity to run as, and makes sure that it fits the service.
func (c *runCommand) credentials(env *cli.Env, plant *config.Plant, b builtin) (credentials contracts.Credentials, err error) {
	name := c.Name
	if c.Stdio {
		name = c.As
	}
	instances := b.instances(plant)
	switch {
	case len(instances) == 0:
		return credentials, fmt.Errorf("%s has no %s devices", plant.File(), b.name)
	case c.Credentials != "":
		credentials, err = identity.ReadCredentials(c.Credentials)
	case c.Stdio && name == "":
		return credentials, errors.New("--stdio needs --as AGENT; `plantbus agent add` creates one")
	default:
		credentials, err = identity.Store{Dir: env.State}.Credentials(cmp.Or(name, b.name))
	}
	switch {
	case err != nil:
	case credentials.Site != plant.Site:
		err = fmt.Errorf("the credentials of %s are for the site %q, and %s is that of %q", credentials.Name, credentials.Site, plant.File(), plant.Site)
	case name != "" && name != credentials.Name:
		err = fmt.Errorf("the credentials are those of %s, not %s", credentials.Name, name)
	case c.Stdio:
		err = plantcmd.RequireAgent(env, credentials.Name)
	case !slices.Contains(instances, credentials.Name):
		err = fmt.Errorf("%s is not a %s service of this plant%s", credentials.Name, b.name, suggest.Hint(credentials.Name, slices.Values(instances)))
	}
	return credentials, err
}
