package mcp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// catalog keeps the list of tools: the core set, and what services announce.
type catalog struct {
	f *facade
	// toolsets are those asked for, or none for all.
	toolsets []string
	// direct are the core tools that [httpServer.serveDirect] may answer, by their names in JSON.
	direct map[string]compiledTool

	mu sync.Mutex
	// own says of each of the facade's own tools whether it is listed.
	own map[string]bool
	// services are in order of precedence: built-in drivers first.
	services []config.Service
	// manifests also has those of services that the plant has not taken up yet.
	manifests map[string]manifest
	announced map[string]*offer
}

// compiledTool is an [ownTool] that is ready to be called.
type compiledTool struct {
	listedTool
	handle handler
}

func (own ownTool) compile() compiledTool {
	t, err := newTool(own.Operation)
	if err != nil {
		panic(fmt.Sprintf("the facade's own tool %s: %v", own.Name, err))
	}
	if hints := t.definition.Annotations; actsAtOnce(own.Name) {
		hints.ReadOnlyHint, hints.IdempotentHint, hints.DestructiveHint = false, own.Destructive, &own.Destructive
	}
	return compiledTool{t, own.handle}
}

func newCatalog(f *facade, toolsets []string) (*catalog, error) {
	c := &catalog{f: f, direct: map[string]compiledTool{}, manifests: map[string]manifest{}, announced: map[string]*offer{}}
	for _, name := range toolsets {
		if name = strings.ToLower(strings.TrimSpace(name)); name != "" {
			c.toolsets = append(c.toolsets, name)
		}
	}
	c.takeUp(f.env.Plant())
	if err := f.env.Plant().CheckToolsets(c.toolsets); err != nil {
		return nil, fmt.Errorf("--toolsets: %w", err)
	}
	for _, core := range coreTools() {
		if c.wants(coreToolset) && !core.Action && !actsAtOnce(core.Name) {
			c.direct[strconv.Quote(core.Name)] = core.compile()
		}
	}
	f.env.Conn.Subscribe(c.receive, contracts.ChannelManifest, "+")
	f.env.Conn.OnConnect(c.update)
	return c, nil
}

// takeUp lists the tools for a configuration.
func (c *catalog) takeUp(plant *config.Plant) {
	defer c.update()
	c.mu.Lock()
	defer c.mu.Unlock()
	isBuiltIn := func(s config.Service) bool { return s.Driver != "" }
	integrators := slices.DeleteFunc(slices.Clone(plant.Services), isBuiltIn)
	c.services = append(slices.DeleteFunc(slices.Clone(plant.Services), func(s config.Service) bool { return !isBuiltIn(s) }), integrators...)
	// Listing a tool anew tells the clients that other commands may apply to them now.
	rulesChanged := slices.ContainsFunc([]string{contracts.Policy, contracts.Procedures, config.AssetsService}, func(section string) bool {
		return !config.Same(plant.Section(section), c.f.env.Plant().Section(section))
	})
	next := map[string]bool{}
	for _, own := range slices.Concat(coreTools(), tagTools(plant), motorTools(plant), watchTools(plant)) {
		if next[own.Name] = c.wants(cmp.Or(own.Toolset, coreToolset)); next[own.Name] && (!c.own[own.Name] || rulesChanged && own.Action) {
			t := own.compile()
			delete(c.announced, own.Name)
			c.f.addTool(t.listedTool, t.handle)
		}
	}
	for name, listed := range c.own {
		if listed && !next[name] {
			c.f.server.RemoveTools(name)
		}
	}
	c.own = next
}

func (c *catalog) wants(toolset string) bool {
	return c.toolsets == nil || slices.Contains(c.toolsets, strings.ToLower(toolset))
}

func (c *catalog) reportMissingToolsets() {
	c.mu.Lock()
	defer c.mu.Unlock()
	var announced []string
	for _, s := range c.services {
		for _, op := range c.manifests[s.Name].operations {
			announced = append(announced, strings.ToLower(op.Toolset))
		}
	}
	if err := c.f.env.Plant().MissingToolset(c.toolsets, announced); err != nil {
		c.f.log.Warn("one of --toolsets stays unlisted until a service announces it", "cause", err)
	}
}

// update lists what the manifests offer. A name stays with the service that
// has it for as long as that service announces it.
func (c *catalog) update() {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := map[string]*offer{}
	for name, held := range c.announced {
		if op, ok := c.manifests[held.holder.Name].operations[name]; ok && c.wants(op.Toolset) && slices.Contains(c.services, held.holder) {
			next[name] = &offer{operation: op, holder: held.holder}
		}
	}
	for _, s := range c.services {
		for name, op := range c.manifests[s.Name].operations {
			_, isCore := c.own[name]
			switch held := next[name]; {
			case !c.wants(op.Toolset):
			case isCore:
				c.f.log.Warn("an operation is not listed: a core tool has its name", "from", s.Name, "operation", name)
			case held == nil:
				next[name] = &offer{operation: op, holder: s}
			case !c.shares(held, s):
				c.f.log.Warn("an operation is not listed: another service has a tool of its name", "from", s.Name, "operation", name, "holder", held.holder.Name)
			}
		}
	}
	for name, o := range next {
		for _, s := range c.services {
			if c.shares(o, s) {
				o.services = append(o.services, s.Name)
			}
		}
		held := c.announced[name]
		if held == nil || !reflect.DeepEqual(held.Operation, o.Operation) || !slices.Equal(held.services, o.services) {
			o.listedTool.services = o.services
			c.f.addTool(o.listedTool, func(ctx context.Context, at client.Client, args arguments) (any, error) {
				return callOffer(ctx, at, o, args)
			})
		}
	}
	for name := range c.announced {
		if next[name] == nil {
			c.f.server.RemoveTools(name)
		}
	}
	c.announced = next
}

// shares reports whether calls of o can go to s: another instance of the same
// built-in driver, or an integrator's service that announces the very same
// operation. Either gets only the calls for its own devices.
func (c *catalog) shares(o *offer, s config.Service) bool {
	switch {
	case s == o.holder:
		return true
	case o.DeviceArg == "" || s.Driver != o.holder.Driver:
		return false
	}
	return s.Driver != "" || reflect.DeepEqual(c.manifests[s.Name].operations[o.Name].Operation, o.Operation)
}

// explainUnknown refuses a tool that the caller does not have, with the nearest names of those that it has.
func (c *catalog) explainUnknown(next gosdk.MethodHandler) gosdk.MethodHandler {
	return func(ctx context.Context, method string, req gosdk.Request) (gosdk.Result, error) {
		call, isCall := req.(*gosdk.CallToolRequest)
		if !isCall {
			return next(ctx, method, req)
		}
		v, err := c.f.viewer(ctx)
		if err != nil {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: err.Error()}
		}
		if c.isListed(call.Params.Name) && c.f.offers(v, call.Params.Name) {
			return next(ctx, method, req)
		}
		names := slices.DeleteFunc(c.listed(), func(name string) bool { return !c.f.offers(v, name) })
		return nil, &jsonrpc.Error{
			Code:    jsonrpc.CodeInvalidParams,
			Message: fmt.Sprintf("no tool is named %.80q%s", call.Params.Name, tool.Hint(call.Params.Name, slices.Values(names))),
		}
	}
}

func (c *catalog) isListed(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.own[name] || c.announced[name] != nil
}

func (c *catalog) listed() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	names := slices.Collect(maps.Keys(c.announced))
	for name, listed := range c.own {
		if listed {
			names = append(names, name)
		}
	}
	return names
}
