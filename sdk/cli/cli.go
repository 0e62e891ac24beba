// Package cli is what every subcommand shares: the global flags, the way to a
// running plant, and printing.
package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// DefaultConfig is the default of --config.
const DefaultConfig = "plant.yaml"

// Env is bound to the Run method of every subcommand, beside a context.Context.
type Env struct {
	Config string    `default:"plant.yaml" placeholder:"FILE" help:"The plant's configuration (plant.yaml)."`
	State  state.Dir `default:".plantbus" placeholder:"DIR" help:"The folder with the plant's keys and data (.plantbus)."`
	Bus    string    `placeholder:"URL" help:"The broker, as mqtt://host:port or mqtts://host:port. By default, the one that runs on --state."`
	TLSCA  string    `name:"tls-ca" placeholder:"FILE" help:"The authorities that a server's certificate must come from. By default, the site's own and the system's."`

	// Kinds are the sections of the built-in services.
	Kinds  []config.Kind `kong:"-"`
	Stdout io.Writer     `kong:"-"`
	Stderr io.Writer     `kong:"-"`
	Log    *slog.Logger  `kong:"-"`

	// zone is that of the plant that was loaded last, if any was.
	zone atomic.Pointer[time.Location]
}

// Plant loads the configuration.
func (e *Env) Plant() (*config.Plant, error) {
	plant, err := config.Load(e.Config, e.Kinds...)
	if err != nil {
		return nil, err
	}
	e.zone.Store(plant.Timezone)
	return plant, nil
}

// TimeText gives a time on the plant's clock.
func (e *Env) TimeText(t time.Time) string {
	return t.In(cmp.Or(e.zone.Load(), time.Local)).Format(time.RFC3339)
}

// LockService claims a service's state folder, for a subcommand that does its work while it is not running.
func (e *Env) LockService(name string) (dir string, release func(), err error) {
	dir = e.State.Service(name)
	release, err = state.Lock(dir)
	return dir, release, err
}

// ReplaceFile replaces a file durably: after a crash it holds either the old content or the new.
func ReplaceFile(path string, data []byte, mode fs.FileMode) error {
	return state.WriteFile(path, data, mode)
}

// Output is embedded by the subcommands that print data.
type Output struct {
	JSON bool `help:"Print JSON."`
}

// Print prints v with --json, and otherwise the rows.
func (e *Env) Print(format Output, v any, rows [][]string) error {
	if format.JSON {
		return e.PrintJSON(v)
	}
	return e.PrintTable(rows)
}

// PrintJSON prints v, indented, with its times on the plant's clock.
func (e *Env) PrintJSON(v any) error {
	var indented bytes.Buffer
	line, err := e.encode(v)
	if err = cmp.Or(err, json.Indent(&indented, line, "", "  ")); err == nil {
		_, err = indented.WriteTo(e.Stdout)
	}
	return err
}

// PrintLine is [Env.PrintJSON] on one line, for output that a program reads as it comes.
func (e *Env) PrintLine(v any) error {
	line, err := e.encode(v)
	if err == nil {
		_, err = e.Stdout.Write(line)
	}
	return err
}

func (e *Env) encode(v any) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	if zone := e.zone.Load(); zone != nil {
		return tool.InZone(line.Bytes(), zone), err
	}
	return line.Bytes(), err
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
