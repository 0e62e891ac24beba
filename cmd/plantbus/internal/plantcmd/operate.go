package plantcmd

import (
	"context"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

// operation is a write under the name of a motor or a valve.
type operation struct {
	Equipment string `arg:"" help:"Its name."`
	writeFlags
}

type (
	// Start is `plantbus start`.
	Start struct{ operation }
	// Reset is `plantbus reset`.
	Reset struct{ operation }
	// Open is `plantbus open`.
	Open struct{ operation }
	// Close is `plantbus close`.
	Close struct{ operation }
)

// Run starts the motor.
func (c *Start) Run(ctx context.Context, env *cli.Env) error { return c.run(ctx, env, config.Start) }

// Run clears the motor's trip.
func (c *Reset) Run(ctx context.Context, env *cli.Env) error { return c.run(ctx, env, config.Reset) }

// Run opens the valve.
func (c *Open) Run(ctx context.Context, env *cli.Env) error { return c.run(ctx, env, config.Open) }

// Run closes the valve.
func (c *Close) Run(ctx context.Context, env *cli.Env) error { return c.run(ctx, env, config.Close) }

func (c *operation) run(ctx context.Context, env *cli.Env, action string) error {
	return c.submit(ctx, env, func(plant client.Client, request *contracts.Request) error {
		return plant.Operate(ctx, request, c.Equipment, action)
	})
}
