package plantcmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Principals is the commands that add and remove principals. They work on the
// state folder, whether or not the plant runs.
type Principals struct {
	Agent struct {
		Add addAgent `cmd:"" help:"Create an agent, and print its bearer token."`
	} `cmd:"" help:"AI agents, which call the MCP tools."`
	Person struct {
		Add addPerson `cmd:"" help:"Create a person, and print their password."`
	} `cmd:"" help:"People, who approve commands and place holds."`
	Service struct {
		Add addService `cmd:"" help:"Create an identity for a service of your own, and print its credentials file."`
	} `cmd:"" help:"Services of your own."`
	List   listPrincipals `cmd:"" name:"principals" help:"List the agents, people and services, with their roles, expiry and last use."`
	Roles  setRoles       `cmd:"" help:"Replace the roles of an agent or a person, and keep the token or password."`
	Shadow struct {
		Report shadowReport `cmd:"" help:"Show what agents in shadow mode would have done, and what would have been refused."`
		Off    shadowOff    `cmd:"" help:"Take an agent out of shadow mode, so that its commands are carried out."`
	} `cmd:"" help:"Agents in shadow mode, whose commands are judged and never sent."`
	Revoke revoke `cmd:"" help:"Remove an agent, a person or a service, at once."`
	Rekey  rekey  `cmd:"" help:"Replace a principal's key, and print its new token or password."`
}

// openStore prefers the registry's word on the site, so that a mistake in the
// configuration never stands in the way of revoking a key.
func openStore(env *cli.Env) (identity.Store, error) {
	registry, err := identity.OpenRegistry(env.State.Registry()).Current()
	if errors.Is(err, fs.ErrNotExist) {
		var plant *config.Plant
		if plant, err = env.Plant(); err == nil {
			registry.Site = plant.Site
		}
	}
	return identity.Store{Dir: env.State, Site: registry.Site}, err
}

// RequireAgent keeps a model from being attached under a person's or a service's key.
func RequireAgent(env *cli.Env, name string) error {
	registry, err := identity.OpenRegistry(env.State.Registry()).Current()
	if err == nil && registry.Principals[name].Kind != contracts.KindAgent {
		err = fmt.Errorf("%s is not an agent of this plant; `plantbus agent add` creates one", name)
	}
	return err
}

type newPrincipal struct {
	Name    string   `arg:"" help:"Letters, digits, _ and -."`
	Role    []string `placeholder:"ROLE" help:"A role that the policy's rules name. Repeat it for more."`
	Expires string   `placeholder:"SPAN" help:"How long it lasts, such as 8h or 30d. By default, for good."`
	cli.Output
}

func (p newPrincipal) add(env *cli.Env, who contracts.Principal, secretName string) error {
	if who.Roles = p.Role; p.Expires != "" {
		span, err := tool.ParseSpan(p.Expires)
		if err != nil {
			return fmt.Errorf("--expires: %w", err)
		}
		who.Expires = time.Now().Add(span).Round(0)
	}
	store, err := openStore(env)
	if err != nil {
		return err
	}
	secret, err := store.AddAs(p.Name, who)
	if err != nil {
		return err
	}
	if len(p.Role) == 0 {
		fmt.Fprintf(env.Stderr, "%s has no --role, so no rule will allow its commands, and it sees every area.\n", p.Name)
	}
	if p.JSON {
		return env.PrintJSON(map[string]string{"name": p.Name, secretName: secret})
	}
	_, err = fmt.Fprintln(env.Stdout, secret)
	return err
}

type addAgent struct {
	newPrincipal
	Toolsets []string `placeholder:"NAME" help:"Give it only these toolsets, such as core,history."`
	Shadow   bool     `help:"Put it in shadow mode: its commands are judged and journaled, and never sent."`
}

func (c *addAgent) Run(env *cli.Env) error {
	if plant, err := env.Plant(); err == nil {
		if err := plant.CheckToolsets(c.Toolsets); err != nil {
			return fmt.Errorf("--toolsets: %w", err)
		}
	}
	return c.add(env, contracts.Principal{Kind: contracts.KindAgent, Toolsets: c.Toolsets, Shadow: c.Shadow}, "token")
}

type addPerson struct{ newPrincipal }

func (c *addPerson) Run(env *cli.Env) error {
	return c.add(env, contracts.Principal{Kind: contracts.KindPerson}, "password")
}

// introduce reloads a plant that is running. The service's identity is sound either way.
func introduce(ctx context.Context, env *cli.Env, plant *config.Plant, service string) {
	if _, notRunning := env.BusURL(); notRunning != nil {
		return
	}
	if _, err := askReload(ctx, env, plant, false); err != nil {
		fmt.Fprintf(env.Stderr, "The running plant has not taken up %s, so run `plantbus reload` again: %v\n", service, err)
	} else {
		fmt.Fprintf(env.Stderr, "The running plant has taken up %s, with all else that has changed in %s.\n", service, env.Config)
	}
}

type addService struct {
	Name       string `arg:"" help:"Its name under services in plant.yaml."`
	cli.Output        // the file is JSON either way
}

func (c *addService) Run(ctx context.Context, env *cli.Env, check Checker) error {
	store, err := openStore(env)
	if err != nil {
		return err
	}
	// init and up create the identity of a configured service, which is then only printed.
	plant, _ := env.Plant()
	if plant != nil && slices.Contains(plant.Services, config.Service{Name: c.Name}) {
		if plant, err = check(env); err != nil {
			return err
		}
		if _, err = store.Ensure(c.Name); err == nil {
			introduce(ctx, env, plant, c.Name)
		}
	} else if _, err = store.Add(c.Name, contracts.KindService, nil); err == nil && (plant == nil || !slices.ContainsFunc(plant.Services, func(s config.Service) bool { return s.Name == c.Name })) {
		fmt.Fprintf(env.Stderr, "%s is not a service in a valid %s. Once it is, run `plantbus reload`.\n", c.Name, env.Config)
	}
	if err != nil {
		return err
	}
	credentials, err := store.Credentials(c.Name)
	if err != nil {
		return err
	}
	return env.PrintJSON(credentials)
}

type revoke struct {
	Name string `arg:"" help:"The principal."`
}

func (c *revoke) Run(env *cli.Env) error {
	store, err := openStore(env)
	if err != nil {
		return err
	}
	if err := store.Revoke(c.Name); err != nil {
		return err
	}
	_, err = fmt.Fprintf(env.Stdout, "Revoked %s.\n", c.Name)
	return err
}
