package console

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
)

// mayStop offers the button in doubt. The policy has the last word.
func mayStop(ctx context.Context, v *visit, motor string) bool {
	grants := remember(ctx, v, "grants", func() (contracts.Grants, error) { return v.client.Grants(ctx, v.Person) })
	return grants.Err != nil || slices.ContainsFunc(grants.Value.Actions, func(a contracts.ActionGrant) bool {
		return a.Equipment == motor && a.Action == config.Stop
	})
}

// stopEquipment is the only write that the console asks for.
func stopEquipment(ctx context.Context, v *visit) notice {
	motor := v.PathValue("equipment")
	request := contracts.Request{Origin: v.origin(), Reason: cmp.Or(v.field("reason"), "(none given)")}
	if err := v.client.Operate(ctx, &request, motor, config.Stop); err != nil {
		return refused("%s was not stopped: %s", motor, forPeople(err.Error(), v.client.Plant.Timezone))
	}
	o, err := v.client.Submit(ctx, request)
	if err != nil {
		o.Message = err.Error()
	}
	switch why := forPeople(o.Message, v.client.Plant.Timezone); o.Status {
	case contracts.StatusApplied:
		return done("You stopped %s.", motor)
	case contracts.StatusSent:
		return notice{Kind: kindMind, Text: fmt.Sprintf("The stop was sent to %s, and no reading confirms it. Watch its state.", motor)}
	case contracts.StatusMismatch, contracts.StatusUnknown:
		return notice{Kind: kindDoubt, Text: fmt.Sprintf("%s may still be running: %s", motor, why)}
	default:
		return notice{Kind: kindDoubt, Text: fmt.Sprintf("%s was not stopped: %s", motor, why)}
	}
}
