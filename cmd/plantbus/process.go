package main

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/plantbus/plantbus/broker"
	"github.com/plantbus/plantbus/cmd/plantbus/internal/plantcmd"
	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/monitor"
	"github.com/plantbus/plantbus/internal/security/listen"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/console"
	"github.com/plantbus/plantbus/services/fleet"
	"github.com/plantbus/plantbus/services/mcp"
	"github.com/plantbus/plantbus/services/policy"
)

// serveFlags are shared by demo, up and run.
type serveFlags struct {
	AllowWrites   bool          `help:"Let permitted commands reach the devices. The policy, the driver and, for a run, the procedures service all need it."`
	Listen        string        `placeholder:"HOST:PORT" help:"Where MCP is served, at /mcp (127.0.0.1:8765). Port 0 picks a free one."`
	BusListen     string        `placeholder:"HOST:PORT" help:"Where the broker listens (127.0.0.1:1883). Port 0 picks a free one."`
	ConsoleListen string        `placeholder:"HOST:PORT" help:"Where the console is served (127.0.0.1:8766). Port 0 picks a free one."`
	ConsoleURL    string        `name:"console-url" placeholder:"URL" help:"The console's address in links to approvals, if people reach it by another than it listens on."`
	HubListen     string        `placeholder:"HOST:PORT" help:"At a centre, where its embedded hub listens for sites (127.0.0.1:4222). Port 0 picks a free one."`
	Toolsets      []string      `placeholder:"NAME" help:"Offer only these MCP toolsets."`
	Anonymous     bool          `help:"Let an MCP caller without a token read and dry-run."`
	Monitor       monitor.Flags `embed:""`
	Security      listen.Flags  `embed:""`
	cli.Output

	// seed is that of the demo's simulator.
	seed uint64
}

// process is what the services of one process share.
type process struct {
	serveFlags
	env     *cli.Env
	plant   *config.Plant
	group   *plantcmd.Group
	monitor *monitor.Monitor
	policy  policy.Options
	mcp     mcp.Options
	console console.Options
	hub     *listen.Port
	// broker is set where the process has its own.
	broker *broker.Broker
	// host is set where the process runs the whole plant.
	host *host
	// describe is a field since the table of services cannot refer to itself.
	describe func(*config.Plant) []contracts.Device
	// running gathers the addresses to print.
	running plantcmd.Running
}

// supervise calls start, and runs what that has started until ctx ends or any
// of it returns. With --tls, the monitor has the certificate of owner.
func (f serveFlags) supervise(ctx context.Context, env *cli.Env, plant *config.Plant, owner string, start func(context.Context, *process) error) error {
	// Neither a hang-up nor a closed pipe for the log may kill a process that has a timed write to return.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)
	return plantcmd.Supervise(ctx, func(ctx context.Context, group *plantcmd.Group) (err error) {
		p := &process{
			serveFlags: f, env: env, plant: plant, group: group, describe: describe, policy: policy.Options{HangUps: hangUps},
			mcp: mcp.Options{Anonymous: f.Anonymous, Toolsets: f.Toolsets}, running: plantcmd.Running{Site: plant.Site},
		}
		if p.monitor, err = f.Monitor.Open(env.State, env.Log, f.Security, owner); err != nil {
			return err
		}
		if p.monitor != nil {
			p.running.Metrics = p.monitor.URL + "/metrics"
			group.Go("monitor", p.monitor.Serve)
		}
		defer p.monitor.Started()
		return start(ctx, p)
	})
}

func (p *process) open(kind listen.Kind, address, owner string) (*listen.Port, error) {
	port, err := p.Security.Open(p.env.State, p.env.Log, kind, address, owner)
	if err == nil {
		p.monitor.WatchCertificate(owner, port)
	}
	return port, err
}

func (p *process) openMCP() error {
	port, err := p.open(listen.MCP, p.Listen, contracts.Facade)
	if err == nil {
		p.mcp.Listener, p.mcp.URL, p.running.MCP = port, port.URL+"/mcp", port.URL+"/mcp"
	}
	return err
}

func (p *process) openConsole() error {
	public := strings.TrimSuffix(p.ConsoleURL, "/")
	if u, err := url.Parse(public); public != "" && (err != nil || u.Host == "" || public != "http://"+u.Host && public != "https://"+u.Host) {
		return fmt.Errorf("--console-url %q is not an address without a path, such as https://plant.example.com:8766", p.ConsoleURL)
	}
	port, err := p.open(listen.Console, p.ConsoleListen, contracts.Console)
	if err == nil {
		p.running.Console = cmp.Or(public, port.URL)
		p.console = console.Options{Listener: port, URL: p.running.Console}
	}
	return err
}

func (p *process) openHub() (err error) {
	if fleet.EmbedsHub(p.plant) {
		if p.hub, err = p.open(listen.Hub, p.HubListen, config.FleetService); err == nil {
			p.running.Hub = p.hub.URL
		}
	}
	return err
}

// checkHub refuses a configuration that would open or close the embedded hub's port.
func (p *process) checkHub(next *config.Plant) error {
	if fleet.EmbedsHub(next) != (p.hub != nil) {
		return next.Section(config.FleetService).Errorf("the embedded hub is a listener, which a reload can neither open nor close: restart for this change")
	}
	return nil
}

func (p *process) startBroker() error {
	port, err := p.open(listen.Bus, p.BusListen, plantcmd.Broker)
	if err != nil {
		return err
	}
	b, err := broker.Listen(broker.Options{
		Listener: port, Site: p.plant.Site, RegistryFile: p.env.State.Registry(),
		Logger: p.env.Log.With("service", plantcmd.Broker), Metrics: p.monitor.For(plantcmd.Broker),
	})
	if err == nil {
		p.broker, p.env.Bus = b, port.URL
		p.group.Go(plantcmd.Broker, b.Serve)
	}
	return err
}

// advertise tells other commands, and the user, where the plant is.
func (p *process) advertise() {
	p.running.Bus, p.running.State = p.env.Bus, p.env.State
	plantcmd.Advertise(p.env)
}

// print shows the addresses. The output may be a file on a full disk, which must not stop the plant.
func (p *process) print() error {
	if err := p.running.Print(p.env, p.Output); err != nil {
		p.env.Log.Warn("the addresses cannot be printed", "cause", err)
	}
	return nil
}

// start runs a service under an identity.
func (p *process) start(b builtin, credentials contracts.Credentials, plant *config.Plant) (err error) {
	options := sdk.Options{Plant: plant, AllowWrites: p.AllowWrites}
	if !b.stateless {
		options.StateDir = p.env.State.Service(credentials.Name)
	}
	if options.Bus, err = p.env.FollowBus(credentials); err == nil {
		if p.broker != nil {
			options.Bus.Dial = p.broker.Dial
		}
		p.monitor.Expect(credentials.Name)
		p.group.Go(credentials.Name, func(ctx context.Context) error { return p.keepRunning(ctx, b, options) })
	}
	return err
}
