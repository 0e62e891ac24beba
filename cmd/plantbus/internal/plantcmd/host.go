package plantcmd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/wait"
)

// Broker is the broker's name, on the command line and in the state folder.
const Broker = "broker"

const wakePatience = 5 * time.Second

// configPathFile is where a running plant leaves the path of its configuration.
func configPathFile(state state.Dir) string { return filepath.Join(string(state), "config-path") }

// Claim makes this process the one that hosts the plant on --state. release
// also withdraws what [Advertise] has written.
func Claim(env *cli.Env) (release func(), err error) {
	unlock, err := state.Lock(env.State.Service(Broker))
	if err != nil {
		return nil, err
	}
	return func() {
		// Either may be missing, and one left behind only makes a later error less exact.
		_ = os.Remove(env.State.BusURL())
		_ = os.Remove(configPathFile(env.State))
		unlock()
	}, nil
}

// Advertise lets other commands on the same --state find the bus and the
// configuration. The plant runs without that, so a failure is only logged.
func Advertise(env *cli.Env) {
	write := func(path, line string) error {
		if (identity.Store{Dir: env.State}).WriteFile(path, []byte(line+"\n"), 0o644) == nil {
			return nil
		}
		// A killed process has left its own file, and overwriting that takes no more room.
		return os.WriteFile(path, []byte(line+"\n"), 0o644)
	}
	config, err := filepath.Abs(env.Config)
	if err == nil {
		err = errors.Join(write(env.State.BusURL(), env.Bus), write(configPathFile(env.State), config))
	}
	if err != nil && !errors.Is(err, syscall.EROFS) { // a container, whose fellows are given --bus
		env.Log.Error("the bus's address cannot be left in the state folder, so other commands need --bus", "bus", env.Bus, "cause", err)
	}
}

// UseRunningConfig points env at the configuration of the plant that runs on
// its state, if one does and this process can see the file.
func UseRunningConfig(env *cli.Env) {
	line, err := os.ReadFile(configPathFile(env.State))
	if err != nil {
		return
	}
	path := strings.TrimSuffix(string(line), "\n")
	if _, err := os.Stat(path); err == nil {
		env.Config = path
	}
}

// newViewer returns a connection that is not started yet. Unlike [cli.Env.Connect], it puts no limit on a slow start.
func newViewer(env *cli.Env) (*bus.Conn, error) {
	config, err := env.BusConfig(contracts.Viewer)
	if err != nil {
		return nil, err
	}
	return bus.New(config)
}

// AwaitOnline waits until each service is on the bus or has said why it is down, or ctx ends.
func AwaitOnline(ctx context.Context, env *cli.Env, services []string) error {
	conn, err := newViewer(env)
	if err != nil {
		return err
	}
	changed := make(chan struct{}, 1)
	conn.Subscribe(func(bus.Message) { wait.Wake(changed) }, contracts.ChannelPresence, "+")
	conn.Start()
	defer conn.Close()
	for slices.ContainsFunc(services, func(name string) bool { return conn.Presence(name) == contracts.Presence{} }) {
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// wakePolicy has a policy that is down try to start again, and gives it a moment for that.
func wakePolicy(ctx context.Context, conn *bus.Conn) {
	if presence := conn.Presence(contracts.Policy); presence.Online || presence.Problem == "" {
		return
	}
	order, err := conn.Sign(contracts.Order{Origin: contracts.Origin{Site: conn.Site(), Principal: conn.Name()}, Kind: contracts.OrderReload, DryRun: true})
	if err != nil || conn.Publish(order.Bytes(), contracts.ChannelRequest, conn.Name()) != nil {
		return // the reload goes on to say that the policy is down
	}
	wait.Until(ctx, wakePatience, func() bool { return conn.Presence(contracts.Policy).Online })
}

// Running is what a process that serves says about itself, once.
type Running struct {
	Site        string    `json:"site"`
	MCP         string    `json:"mcp_url,omitzero"`
	Console     string    `json:"console_url,omitzero"`
	Hub         string    `json:"hub_url,omitzero"`
	Bus         string    `json:"bus_url,omitzero"`
	Metrics     string    `json:"metrics_url,omitzero"`
	State       state.Dir `json:"state,omitzero"`
	AllowWrites *bool     `json:"allow_writes,omitzero"`
}

// Print prints r.
func (r Running) Print(env *cli.Env, format cli.Output) error {
	if format.JSON {
		return env.PrintLine(r)
	}
	return env.PrintTable(r.rows())
}

func (r Running) rows() [][]string {
	rows := [][]string{{"site", r.Site}, {"mcp", r.MCP}, {"console", r.Console}, {"hub", r.Hub}, {"bus", r.Bus}, {"metrics", r.Metrics}, {"state", string(r.State)}}
	switch {
	case r.AllowWrites == nil:
	case *r.AllowWrites:
		rows = append(rows, []string{"writes", "allowed, where the policy permits them"})
	default:
		rows = append(rows, []string{"writes", "off: only dry runs work. Start with --allow-writes to act."})
	}
	return withoutEmpty(rows)
}
