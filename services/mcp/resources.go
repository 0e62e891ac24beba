package mcp

import (
	"context"
	"slices"
	"strings"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

func (f *facade) deviceURI(device string) string {
	return "plantbus://" + f.env.Plant().Site + "/devices/" + device
}

func (f *facade) resourceOf(d config.Device) *gosdk.Resource {
	return &gosdk.Resource{
		URI: f.deviceURI(d.Name), Name: d.Name, MIMEType: "application/json",
		Description: "The current readings of " + d.Name + ". Subscribe to hear when they change.",
	}
}

// addResources makes each device a resource.
func (f *facade) addResources(devices []config.Device) {
	for _, d := range devices {
		f.server.AddResource(f.resourceOf(d), func(ctx context.Context, _ *gosdk.ReadResourceRequest) (*gosdk.ReadResourceResult, error) {
			return f.readResource(ctx, d.Name)
		})
	}
}

// screenResources keeps each caller to the devices that it may see.
func (f *facade) screenResources(next gosdk.MethodHandler) gosdk.MethodHandler {
	return func(ctx context.Context, method string, req gosdk.Request) (gosdk.Result, error) {
		if read, ok := req.(*gosdk.ReadResourceRequest); ok && !f.shows(ctx, read.Params.URI) {
			return nil, gosdk.ResourceNotFoundError(read.Params.URI)
		}
		result, err := next(ctx, method, req)
		if list, ok := result.(*gosdk.ListResourcesResult); ok && err == nil {
			// It is one page, since a cursor would spell the name of another's last device.
			if v, err := f.viewer(ctx); err != nil || !v.hasToolset(coreToolset) {
				list.Resources, list.NextCursor = []*gosdk.Resource{}, ""
			} else if v.Screen != nil {
				list.Resources, list.NextCursor = tool.Each(v.Plant.Devices, f.resourceOf), ""
			}
		}
		return result, err
	}
}

// shows reports whether the resource is a device that the caller may read.
func (f *facade) shows(ctx context.Context, uri string) bool {
	v, err := f.viewer(ctx)
	name, isDevice := strings.CutPrefix(uri, f.deviceURI(""))
	return err == nil && isDevice && v.hasToolset(coreToolset) && slices.ContainsFunc(v.Plant.Devices, func(d config.Device) bool { return d.Name == name })
}

// readResource puts a failure into the content: that the device is out of
// reach is the very news that a subscriber comes to fetch.
func (f *facade) readResource(ctx context.Context, device string) (*gosdk.ReadResourceResult, error) {
	if err := f.beginRead(callerOf(ctx)); err != nil {
		return nil, err
	}
	defer f.reads.end(callerOf(ctx))
	v, err := f.viewer(ctx)
	if err != nil {
		return nil, err
	}
	page, err := v.Read(ctx, contracts.ReadQuery{Device: device, Limit: tool.LargestPage})
	if err != nil && contracts.AsError(err, "").Code == contracts.CodeBusy {
		return nil, err // which says nothing about the device
	}
	content := struct {
		readings
		Online bool `json:"online"`
		*contracts.Error
	}{readings: readings{device, tool.List(page.Readings), tool.Cursor(page.Next)}, Online: err == nil}
	if err != nil {
		content.Error = contracts.AsError(err, contracts.CodeInternal)
	}
	text, err := encode(content)
	if err != nil {
		return nil, err
	}
	return &gosdk.ReadResourceResult{Contents: []*gosdk.ResourceContents{{Text: string(tool.InZone(text, v.Plant.Timezone))}}}, nil
}
