// Package mcp is the facade through which agents see the plant: it turns MCP
// tool calls into bus messages. It decides nothing about a command, and knows
// no device protocol.
package mcp

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/monitor/metric"
	"github.com/plantbus/plantbus/internal/monitor/version"
	"github.com/plantbus/plantbus/internal/security/access"
	"github.com/plantbus/plantbus/internal/security/oidc"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/config"
)

// Options say how the facade is reached: on Listener, or on Stdin and Stdout.
type Options struct {
	// Listener serves /mcp, /sse, /readyz and /healthz. Run closes it.
	Listener net.Listener
	// URL is that of /mcp on the listener.
	URL string
	// Stdin and Stdout serve one client, as the agent whose credentials the
	// facade runs with.
	Stdin  io.ReadCloser
	Stdout io.WriteCloser
	// Anonymous lets an HTTP caller without a token read and dry-run.
	Anonymous bool
	// Replica makes the facade one of several with the same identity, behind
	// one address. It keeps no sessions, so any of them can take any call.
	Replica bool
	// Toolsets narrows the tools to these sets. Without any, all are listed.
	Toolsets []string
}

// maxMessage is the largest MCP message that a client may send, in bytes.
const maxMessage = 256 << 10

// limits cannot be configured. They are variables so that tests can shrink them.
type limits struct {
	// sessions and requests are the most that one principal may have open. There are
	// more sessions than reads, so that a client with one for each call can still open one to stop.
	sessions, requests int
	// idle is how long a session lasts without a request or an open stream.
	idle time.Duration
	// write is how long a client may leave a response or an event unread.
	write time.Duration
	// keepAlive is the pause between comments on a stream.
	keepAlive time.Duration
	// settle is how long the first calls wait for services that are still starting.
	settle time.Duration
	// grace is how long running calls get to finish at shutdown.
	grace time.Duration
	// notify is the least time between two notifications about one device.
	notify time.Duration
}

var defaultLimits = limits{
	sessions: 512, requests: 512, idle: 30 * time.Minute, write: 10 * time.Second,
	keepAlive: 25 * time.Second, settle: 3 * time.Second, grace: 3 * time.Second, notify: 500 * time.Millisecond,
}

// flushTimeout is how long the answers of abandoned calls get to leave.
const flushTimeout = time.Second

type facade struct {
	env    *sdk.Env
	log    *slog.Logger
	limits limits
	server *gosdk.Server
	info   gosdk.Implementation
	tools  *catalog
	guests guests
	views  *access.Views
	// settled is closed once the plant is up, or has had its time to come up.
	settled chan struct{}
	// calls counts the tool calls that are running.
	calls    atomic.Int64
	reads    tally
	commands headStarts
	// reported has when the policy last heard of each caller.
	reported sync.Map
	// listed has the latest listedTool of each name, also after that has been removed.
	listed   sync.Map
	answered *prometheus.CounterVec
}

// Run serves MCP until ctx ends or, on standard input, until the input does.
func (o Options) Run(ctx context.Context, env *sdk.Env) error {
	return run(ctx, env, o, defaultLimits)
}

func run(ctx context.Context, env *sdk.Env, options Options, limits limits) (err error) {
	if options.Listener != nil {
		defer options.Listener.Close()
	} else if options.Stdin == nil || options.Stdout == nil {
		return errors.New("the MCP facade needs a listener, or standard input and output")
	}
	conn := env.Conn
	f := &facade{
		env: env, views: access.Follow(conn),
		log: env.Log, limits: limits, settled: make(chan struct{}),
		answered: metric.Counters(env.Metrics, "plantbus_mcp_calls_total", "Tool calls that were answered.", "tool", "failed"),
	}
	watcher := newWatcher(f, env.Bus)
	f.info = gosdk.Implementation{Name: "plantbus", Title: env.Plant().Name, Version: version.String()}
	f.server = gosdk.NewServer(&f.info, &gosdk.ServerOptions{
		Instructions: instructionsFor(env.Plant()),
		Capabilities: &gosdk.ServerCapabilities{
			Tools: &gosdk.ToolCapabilities{ListChanged: true}, Resources: &gosdk.ResourceCapabilities{Subscribe: true}, Prompts: &gosdk.PromptCapabilities{},
		},
		SubscribeHandler: watcher.subscribe, UnsubscribeHandler: watcher.unsubscribe,
		SetCacheable: func(_ context.Context, _ gosdk.Request, c *gosdk.Cacheable) { c.CacheScope = "private" },
	})
	if f.tools, err = newCatalog(f, options.Toolsets); err != nil {
		return err
	}
	f.addResources(env.Plant().Devices)
	f.addPrompts()
	env.OnReload(func(next *config.Plant) (func(), error) { return func() { f.takeUp(next) }, nil })
	f.server.AddReceivingMiddleware(f.awaitPlant, f.tools.explainUnknown, f.listWhatApplies, f.screenResources)
	f.server.AddSendingMiddleware(watcher.screen, newOutbox().queue)

	var serve func(context.Context) error
	if options.Listener != nil {
		f.guests.address = options.URL
		if err := oidc.Follow(env, f.guests.take); err != nil {
			return err
		}
		if !options.Replica { // a presence has one client id, which replicas would take from each other
			conn.SetPresence(contracts.Presence{})
			env.ServeQueries(ctx, func(_ context.Context, query contracts.Query) (any, error) {
				return nil, contracts.Errorf(contracts.CodeUnknownOperation, "the facade does not answer the query %.80q", query.Op)
			})
		}
		serve = newHTTPServer(f, options).serve
	} else {
		stdio, err := newStdioServer(f, env.Bus.Credentials, options)
		if err != nil {
			return err
		}
		serve = stdio.serve
	}

	conn.Start()
	defer conn.Close()
	ctx, stop := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer stop()
	background.Go(func() { f.settle(ctx) })
	background.Go(func() { watcher.run(ctx) })
	return serve(ctx)
}

// takeUp lists the devices and the tools of a new configuration.
func (f *facade) takeUp(next *config.Plant) {
	old := f.env.Plant()
	isIn := func(plant *config.Plant) func(config.Device) bool {
		return func(d config.Device) bool { _, err := plant.Owner(d.Name); return err == nil }
	}
	f.addResources(slices.DeleteFunc(slices.Clone(next.Devices), isIn(old)))
	for _, d := range slices.DeleteFunc(slices.Clone(old.Devices), isIn(next)) {
		f.server.RemoveResources(f.deviceURI(d.Name))
	}
	f.tools.takeUp(next)
}

// settle gives services that started together with the facade time to announce
// themselves, because many clients list the tools only once.
func (f *facade) settle(ctx context.Context) {
	defer close(f.settled)
	waiting, cancel := context.WithTimeout(ctx, f.limits.settle)
	defer cancel()
	// A service publishes its manifest before its presence.
	for f.env.Conn.Ready(waiting) == nil && !f.allOnline() && waiting.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	if ctx.Err() == nil {
		f.tools.reportMissingToolsets()
	}
}

func (f *facade) allOnline() bool {
	for _, s := range services(f.env.Client()) {
		if !s.Online {
			return false
		}
	}
	return true
}

func (f *facade) awaitPlant(next gosdk.MethodHandler) gosdk.MethodHandler {
	return func(ctx context.Context, method string, req gosdk.Request) (gosdk.Result, error) {
		switch method {
		case "tools/list", "tools/call", "resources/read":
			<-f.settled
		}
		return next(ctx, method, req)
	}
}

// drain waits for done, which closes when every running call has been
// answered. Leaving the bus makes those that take too long answer at once, a
// command as unknown.
func (f *facade) drain(done <-chan struct{}) {
	select {
	case <-done:
		return
	case <-time.After(f.limits.grace):
	}
	f.env.Conn.Close()
	select {
	case <-done:
	case <-time.After(flushTimeout):
	}
}
