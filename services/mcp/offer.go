package mcp

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/access"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// offer is an announced operation that is listed as a tool.
type offer struct {
	operation
	// holder is the service whose definition is listed.
	holder config.Service
	// services are those that calls can go to, the holder among them.
	services []string
}

func callOffer(ctx context.Context, c client.Client, o *offer, args arguments) (_ any, err error) {
	var request contracts.Request
	if o.Action {
		if request, err = newRequest(ctx, args, o.Clerical); err != nil {
			return nil, err
		}
	}
	// The keys come out sorted, so a repeated command has the same content in whatever order it is given.
	call := contracts.Call{Name: o.Name}
	if call.Args, err = encode(args); err != nil {
		return nil, err
	}
	service := o.holder.Name
	switch named := args.text(o.DeviceArg); {
	case o.DeviceArg == "":
		call.Device = service
	case c.Remote != nil: // which refuses it
		call.Device = named
	case named != "":
		call.Device = named
		service, err = ownerAmong(c, o, named)
	default:
		call.Device, service, err = locate(ctx, c, o, call)
		if err == nil && c.Screen != nil { // the service would otherwise choose again, among all its devices
			args[o.DeviceArg], _ = encode(call.Device) // a string always encodes
			call.Args, err = encode(args)
		}
	}
	if err != nil {
		return nil, err
	}
	if o.Action {
		request.Device, request.Action, request.Args = call.Device, call.Name, call.Args
		return submit(ctx, c, request)
	}
	result, err := client.Ask[json.RawMessage](ctx, c, service, contracts.OpCall, call)
	if err == nil && !isObject(result) {
		err = contracts.Errorf(contracts.CodeInternal, "%s answered %s with something other than a JSON object", service, o.Name)
	}
	return result, err
}

func ownerAmong(c client.Client, o *offer, device string) (string, error) {
	service, err := c.Plant.Owner(device)
	if err != nil || slices.Contains(o.services, service) {
		return service, err
	}
	var served []string
	for _, d := range c.Plant.Devices {
		if slices.Contains(o.services, d.Service) {
			served = append(served, d.Name)
		}
	}
	return "", contracts.Errorf(contracts.CodeUnknownDevice, "%s belongs to the service %s, which does not offer %s%s",
		device, service, o.Name, tool.Hint(device, slices.Values(served)))
}

// locate asks the offering services which device a call means. It takes an
// answer only when every other service has said that the device is not one of
// its own: one that is silent, or has several that fit, may be the one meant.
func locate(ctx context.Context, c client.Client, o *offer, call contracts.Call) (device, service string, err error) {
	services := access.Offering(c, o.Operation, o.services)
	answers := make([]contracts.DeviceQuery, len(services))
	failures := make([]error, len(services))
	var asked sync.WaitGroup
	for i, s := range services {
		asked.Go(func() {
			answers[i], failures[i] = client.Ask[contracts.DeviceQuery](ctx, c, s, contracts.OpLocate, call)
		})
	}
	asked.Wait()
	var found []string
	for i, s := range services {
		if failures[i] != nil {
			if err = failures[i]; contracts.AsError(err, "").Code != contracts.CodeUnknownDevice {
				return "", "", err
			}
			continue
		}
		if owner, _ := c.Plant.Owner(answers[i].Device); owner != s {
			return "", "", contracts.Errorf(contracts.CodeUnknownDevice, "%s chose the device %.80q, which is not its own; give %s", s, answers[i].Device, o.DeviceArg)
		}
		found, service = append(found, answers[i].Device), s
	}
	switch len(found) {
	case 0:
		return "", "", err
	case 1:
		return found[0], service, nil
	}
	return "", "", invalid("give %s: it could be %s", o.DeviceArg, strings.Join(found, " or "))
}
