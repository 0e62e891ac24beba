package main

import (
	"context"

	"github.com/plantbus/plantbus/cmd/plantbus/internal/plantcmd"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/config"
)

type upCommand struct {
	serveFlags
}

func (c *upCommand) Run(ctx context.Context, env *cli.Env) error {
	release, err := plantcmd.Claim(env)
	if err != nil {
		return err
	}
	defer release()
	return c.up(ctx, env, func(_ context.Context, p *process) error { return p.print() })
}

// up runs the whole plant on a state that the caller has claimed. It calls
// ready once each built-in service is on the bus, or has said why it is down.
func (f serveFlags) up(ctx context.Context, env *cli.Env, ready func(context.Context, *process) error) (err error) {
	plant, findings := checkPlant(env)
	defer func() {
		if err != nil && ctx.Err() == nil {
			f.rescueAll(env, plant)
		}
	}()
	if err := findings.Log(env); err != nil {
		return err
	}
	store, _, err := plantcmd.EnsureIdentities(env, plant)
	if err == nil && f.Security.TLS {
		err = plantcmd.EnsureCertificates(env, plant.Site, nil)
	}
	if err != nil {
		return err
	}
	return f.supervise(ctx, env, plant, plantcmd.Broker, func(ctx context.Context, p *process) error {
		for _, b := range builtins {
			if err := b.listen(p); err != nil {
				return err
			}
		}
		if env.Bus == "" {
			if err := p.startBroker(); err != nil {
				return err
			}
		}
		p.advertise()
		p.policy.Check = func(next *config.Plant) error { return checkSections(next, nil).Err() }
		p.host = newHost(p, store)
		p.policy.Host = p.host.prepare
		awaited, err := p.host.startAll(plant)
		if err != nil {
			return err
		}
		if err := plantcmd.AwaitOnline(ctx, env, awaited); err != nil {
			return err
		}
		p.running.AllowWrites = &f.AllowWrites
		return ready(ctx, p)
	})
}
