// Command plantbus runs a plant's services, and talks to a running plant.
package main

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	_ "time/tzdata" // a container or a Windows machine may have no zone files

	"github.com/alecthomas/kong"

	"github.com/plantbus/plantbus/cmd/plantbus/internal/conformance"
	"github.com/plantbus/plantbus/cmd/plantbus/internal/plantcmd"
	"github.com/plantbus/plantbus/internal/monitor/version"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/services/ads"
	"github.com/plantbus/plantbus/services/alarms"
	"github.com/plantbus/plantbus/services/esp32"
	"github.com/plantbus/plantbus/services/fleet"
	"github.com/plantbus/plantbus/services/historian"
	"github.com/plantbus/plantbus/services/modbus"
	"github.com/plantbus/plantbus/services/opcua"
	"github.com/plantbus/plantbus/services/policy"
	"github.com/plantbus/plantbus/services/procedures"
	"github.com/plantbus/plantbus/services/scheduler"
	"github.com/plantbus/plantbus/services/simulator"
	"github.com/plantbus/plantbus/services/uplink"
)

type commandLine struct {
	Env         cli.Env          `embed:""`
	LogLevel    slog.Level       `default:"info" placeholder:"LEVEL" help:"debug, info (the default), warn or error."`
	ShowVersion kong.VersionFlag `name:"version" env:"-" hidden:""`

	Demo     demoCommand       `cmd:"" group:"Run" help:"Run a simulated plant, with nothing to set up."`
	Up       upCommand         `cmd:"" group:"Run" help:"Run the broker and every configured service."`
	Service  runCommand        `cmd:"" group:"Run" name:"run" help:"Run one service, or the broker."`
	Simulate simulator.Command `cmd:"" group:"Run" help:"Run the demo's devices alone."`

	Init       plantcmd.Init       `cmd:"" group:"Set up" help:"Write a plant.yaml if there is none, and create the missing service identities."`
	Check      checkCommand        `cmd:"" group:"Set up" help:"Validate the configuration."`
	Reload     plantcmd.Reload     `cmd:"" group:"Set up" help:"Apply the configuration to the running plant, and print what has changed."`
	Principals plantcmd.Principals `embed:"" group:"Set up"`

	Health      plantcmd.Health     `cmd:"" group:"Operate" help:"Ask a process whether it is ready."`
	Backup      plantcmd.Backup     `cmd:"" group:"Operate" help:"Pack the state and the configuration into one file. The plant may be running."`
	Restore     plantcmd.Restore    `cmd:"" group:"Operate" help:"Unpack a backup into an empty state, and give its configuration back."`
	Renew       plantcmd.Renew      `cmd:"" group:"Operate" help:"Replace the TLS certificates that init has made."`
	Mosquitto   plantcmd.Mosquitto  `cmd:"" group:"Operate" help:"Write the logins and the ACL for a Mosquitto broker."`
	Conformance conformance.Command `cmd:"" group:"Operate" help:"Test a service of your own against the guarantees. It WRITES to the point that it is given."`

	Overview plantcmd.Overview `cmd:"" group:"Look and act" help:"Show what is going on."`
	Find     plantcmd.Find     `cmd:"" group:"Look and act" help:"Find points on all devices."`
	Events   plantcmd.Events   `cmd:"" group:"Look and act" help:"List what has happened."`
	Note     plantcmd.Note     `cmd:"" group:"Look and act" help:"Add a line to the timeline, for the next shift."`
	Devices  plantcmd.Devices  `cmd:"" group:"Look and act" help:"List the devices."`
	Status   plantcmd.Status   `cmd:"" group:"Look and act" help:"Show how a device has been answering."`
	Read     plantcmd.Read     `cmd:"" group:"Look and act" help:"Read one point of a device, or all of them."`
	Watch    plantcmd.Watch    `cmd:"" group:"Look and act" help:"Print readings as they are published."`
	History  historian.Command `cmd:"" group:"Look and act" help:"Print what a point has been, and import or export its past."`
	Write    plantcmd.Write    `cmd:"" group:"Look and act" help:"Write a point. Without --execute this is a dry run."`
	Start    plantcmd.Start    `cmd:"" group:"Look and act" help:"Start a motor. Without --execute this is a dry run."`
	Stop     plantcmd.Stop     `cmd:"" group:"Look and act" help:"Stop a motor, at once."`
	Reset    plantcmd.Reset    `cmd:"" group:"Look and act" help:"Clear a motor's trip. Without --execute this is a dry run."`
	Open     plantcmd.Open     `cmd:"" group:"Look and act" help:"Open a valve. Without --execute this is a dry run."`
	Close    plantcmd.Close    `cmd:"" group:"Look and act" help:"Close a valve. Without --execute this is a dry run."`
	Confirm  plantcmd.Confirm  `cmd:"" group:"Look and act" help:"Confirm or cancel your own pending command, such as a write of a PLC tag."`

	Procedure procedures.Command `cmd:"" group:"Look and act" help:"List, run and end procedures."`

	Policy policy.Commands `embed:"" group:"Safety policy"`
	Alarms alarms.Command  `cmd:"" group:"Alarms" help:"List, acknowledge and shelve alarms."`
	Modbus modbus.Command  `cmd:"" group:"Modbus" help:"Tools for Modbus devices."`
	ADS    ads.Command     `cmd:"" name:"ads" group:"ADS" help:"Set up, browse and read TwinCAT PLCs."`
	OPCUA  opcua.Command   `cmd:"" name:"opcua" group:"OPC UA" help:"Inspect and browse OPC UA servers."`
	ESP32  esp32.Command   `cmd:"" name:"esp32" group:"ESP32" help:"Tools for ESP32 modules."`

	Schedule scheduler.Command `cmd:"" group:"Scheduler" help:"Bring work orders into the schedule."`

	Uplink uplink.Command `cmd:"" group:"Many sites" help:"At a site: introduce it to the centre."`
	Fleet  fleet.Command  `cmd:"" group:"Many sites" help:"At the centre: add and list sites."`

	Version plantcmd.Version `cmd:"" help:"Print the version."`
}

// ProvideViewer is called by kong for each Run that takes a client of the running plant, and that then closes it.
func (c *commandLine) ProvideViewer(ctx context.Context) (client.Client, error) {
	return c.Env.Connect(ctx, "")
}

func main() {
	var line commandLine
	parser := kong.Must(&line,
		kong.Name("plantbus"),
		kong.Description("plantbus lets AI agents see a plant, and act on it through a safety policy."),
		kong.DefaultEnvars("PLANTBUS"),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Vars{"version": version.String(), "services": strings.Join(runnable(), ",")},
	)
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	parsed, err := parser.Parse(plantcmd.ShieldNegatives(args))
	parser.FatalIfErrorf(err)

	env := &line.Env
	env.Kinds, env.Stdout, env.Stderr = kinds(), os.Stdout, os.Stderr
	env.Log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: line.LogLevel}))
	if followsRunningPlant(parsed, env.Config) {
		plantcmd.UseRunningConfig(env)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if garbage := (collector{rest: plantRest}); os.Getenv("GOGC") == "" {
		if strings.HasPrefix(parsed.Command(), "run ") {
			garbage.rest = serviceRest
		}
		garbage.pace(ctx)
	}
	parsed.BindTo(ctx, (*context.Context)(nil))
	parser.FatalIfErrorf(parsed.Run(env, plantcmd.Checker(checkQuietly), historian.Describer(describe), plantcmd.JournalHead(policy.JournalHead)))
}

// followsRunningPlant reports whether the command should use the configuration
// that the plant on --state was started with.
func followsRunningPlant(parsed *kong.Context, config string) bool {
	if given(parsed, "config") {
		return false
	}
	switch command, _, _ := strings.Cut(parsed.Command(), " "); command {
	case "demo", "up", "init", "conformance":
		return false
	case "run", "check", "policy": // these are about the file at hand, if there is one
		_, err := os.Stat(config)
		return errors.Is(err, fs.ErrNotExist)
	}
	return true
}

// given reports whether a flag was set, on the command line or in the environment.
func given(parsed *kong.Context, flag string) bool {
	return os.Getenv("PLANTBUS_"+strings.ToUpper(flag)) != "" ||
		slices.ContainsFunc(parsed.Path, func(p *kong.Path) bool { return p.Flag != nil && p.Flag.Name == flag })
}
