// Package cli is what every subcommand shares: the global flags, the way to a
// running plant, and printing.
package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/plantbus/plantbus/internal/client"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/identity"
	"github.com/plantbus/plantbus/internal/statedir"
	"github.com/plantbus/plantbus/sdk/bus"
)

const connectTimeout = 3 * time.Second

// Env is bound to the Run method of every subcommand, beside a context.Context.
type Env struct {
	Config string       `default:"plant.yaml" placeholder:"FILE" help:"The plant's configuration (plant.yaml)."`
	State  statedir.Dir `default:".plantbus" placeholder:"DIR" help:"The folder with the plant's keys and data (.plantbus)."`
	Bus    string       `placeholder:"URL" help:"The broker, as mqtt://host:port. By default, the one that runs on --state."`

	// Drivers names the sections of the built-in drivers.
	Drivers []string     `kong:"-"`
	Stdout  io.Writer    `kong:"-"`
	Stderr  io.Writer    `kong:"-"`
	Log     *slog.Logger `kong:"-"`
}

// Plant loads the configuration.
func (e *Env) Plant() (*config.Plant, error) {
	plant, err := config.Load(e.Config, e.Drivers...)
	if err != nil {
		return nil, err
	}
	return plant, nil
}

// BusURL is --bus, or the address that a running broker has left in the state folder.
func (e *Env) BusURL() (string, error) {
	if e.Bus != "" {
		return e.Bus, nil
	}
	url, err := os.ReadFile(e.State.BusURL())
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("no plant is running on %s: start one with `plantbus up`, or give its --state or --bus", e.State)
	}
	return strings.TrimSpace(string(url)), err
}

// BusConfig is how the principal name reaches the running plant.
func (e *Env) BusConfig(name string) (bus.Config, error) {
	url, err := e.BusURL()
	if err != nil {
		return bus.Config{}, err
	}
	credentials, err := identity.Store{Dir: e.State}.Credentials(name)
	return bus.Config{URL: url, Credentials: credentials, RegistryFile: e.State.Registry(), Logger: e.Log}, err
}

// Connect joins the running plant as a principal or, with no name, as the
// viewer. Each setUp may subscribe first. The caller closes the client's Conn.
func (e *Env) Connect(ctx context.Context, as string, setUp ...func(client.Client) error) (client.Client, error) {
	busConfig, err := e.BusConfig(cmp.Or(as, identity.Viewer))
	if err != nil {
		return client.Client{}, err
	}
	busConfig.Logger = slog.New(slog.DiscardHandler) // a failure to connect is returned
	var c client.Client
	if c.Plant, err = e.Plant(); err != nil {
		return c, err
	}
	if c.Conn, err = bus.New(busConfig); err != nil {
		return c, err
	}
	for _, f := range setUp {
		if err := f(c); err != nil {
			return c, err
		}
	}
	c.Conn.Start()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := c.Conn.Ready(ctx); err != nil {
		c.Conn.Close()
		return c, fmt.Errorf("is the plant running? %w", err)
	}
	return c, nil
}

// Output is embedded by the subcommands that print data.
type Output struct {
	JSON bool `help:"Print JSON."`
}

// PrintJSON prints v, indented.
func (e *Env) PrintJSON(v any) error {
	encoder := json.NewEncoder(e.Stdout)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(v)
}

// PrintTable prints rows in aligned columns, each cell as [Plain] text.
func (e *Env) PrintTable(rows [][]string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(table, Plain(cell), "\t")
		}
		fmt.Fprintln(table)
	}
	err := table.Flush()
	for line := range strings.Lines(text.String()) {
		_, printErr := fmt.Fprintln(e.Stdout, strings.TrimRight(line, " \n"))
		err = cmp.Or(err, printErr)
	}
	return err
}

// Plain quotes text that holds control characters, so that an agent's reason
// or a device's string cannot redraw the terminal of the person who reads it.
func Plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.Quote(text)
	}
	return text
}
