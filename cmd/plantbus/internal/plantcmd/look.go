package plantcmd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
)

// Devices is `plantbus devices`.
type Devices struct {
	cli.Output
}

// Run lists every configured device, also those that do not answer.
func (c *Devices) Run(ctx context.Context, env *cli.Env, plant client.Client) error {
	defer plant.Conn.Close()
	devices := plant.Devices(ctx)
	rows := [][]string{{"DEVICE", "PROTOCOL", "ADDRESS", "POINTS", "STATE"}}
	for _, d := range devices {
		state := onlineText(d.Online)
		if !d.Online && d.LastError != "" {
			state += ": " + d.LastError
		}
		rows = append(rows, []string{d.Name, d.Protocol, d.Address, strconv.Itoa(d.PointCount), state})
	}
	return env.Print(c.Output, map[string][]client.Device{"devices": devices}, rows)
}

func onlineText(online bool) string {
	if online {
		return "online"
	}
	return "offline"
}

// Status is `plantbus status`.
type Status struct {
	Device string `arg:"" help:"The device."`
	cli.Output
}

// Run shows a device's state and its last good readings.
func (c *Status) Run(ctx context.Context, env *cli.Env, plant client.Client) error {
	defer plant.Conn.Close()
	s, err := plant.Status(ctx, c.Device)
	if err != nil {
		return err
	}
	if c.JSON {
		return env.PrintJSON(s)
	}
	zone := plant.Plant.Timezone
	err = env.PrintTable(withoutEmpty([][]string{
		{"device", s.Name}, {"description", s.Description}, {"protocol", s.Protocol}, {"address", s.Address},
		{"state", onlineText(s.Online)}, {"points", strconv.Itoa(s.PointCount)}, {"skipped polls", strconv.Itoa(s.Overruns)},
		{"last good read", timeText(s.LastGoodAt, zone)}, {"last error", s.LastError}, {"last error at", timeText(s.LastErrorAt, zone)},
	}))
	if err != nil || len(s.LastGood) == 0 {
		return err
	}
	fmt.Fprint(env.Stdout, "\nLast good readings:\n")
	return env.PrintTable(readingRows(s.LastGood, zone))
}

// Read is `plantbus read`.
type Read struct {
	Device string         `arg:"" help:"The device."`
	Point  string         `arg:"" optional:"" help:"The point. Without it, all of them."`
	MaxAge *time.Duration `placeholder:"DURATION" help:"Accept a reading this old (the poll interval). 0 reads the device now."`
	cli.Output
}

// Run prints readings. It fails if the one point that was asked for has no value.
func (c *Read) Run(ctx context.Context, env *cli.Env) error {
	if c.MaxAge != nil && *c.MaxAge < 0 {
		return errors.New("--max-age cannot be negative")
	}
	plant, err := env.Connect(ctx, "")
	if err != nil {
		return err
	}
	defer plant.Conn.Close()
	readings, err := c.readAll(ctx, plant)
	switch {
	case err != nil:
	case !c.JSON:
		err = env.PrintTable(readingRows(readings, plant.Plant.Timezone))
	case c.Point != "":
		err = env.PrintJSON(readings[0])
	default:
		err = env.PrintJSON(map[string][]contracts.Reading{"readings": readings})
	}
	if err == nil && c.Point != "" && readings[0].Quality != contracts.QualityGood {
		err = fmt.Errorf("%s/%s has no value: %s", c.Device, c.Point, cli.Plain(qualityText(readings[0])))
	}
	return err
}

func (c *Read) readAll(ctx context.Context, plant client.Client) ([]contracts.Reading, error) {
	query := contracts.ReadQuery{Device: c.Device, MaxAge: (*contracts.Millis)(c.MaxAge)}
	if c.Point != "" {
		query.Points = []string{c.Point}
	}
	readings := []contracts.Reading{}
	for {
		page, err := plant.Read(ctx, query)
		if err != nil {
			return nil, err
		}
		readings = append(readings, page.Readings...)
		if page.Next <= query.Offset {
			return readings, nil
		}
		query.Offset = page.Next
	}
}

func readingRows(readings []contracts.Reading, zone *time.Location) [][]string {
	rows := [][]string{{"POINT", "VALUE", "UNIT", "TIME", "AGE", "QUALITY"}}
	for _, r := range readings {
		value := "-"
		if r.Quality == contracts.QualityGood {
			value = r.Value.String()
		}
		rows = append(rows, []string{r.Point, value, r.Unit, timeText(r.Time, zone), r.Age.String(), qualityText(r)})
	}
	return rows
}

func qualityText(r contracts.Reading) string {
	if r.Quality == contracts.QualityGood && r.Missing != nil {
		return "incomplete: without " + strings.Join(r.Missing, ", ")
	}
	if r.Detail == "" {
		return r.Quality
	}
	return r.Quality + ": " + r.Detail
}
