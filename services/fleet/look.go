package fleet

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/cli"
	"github.com/plantbus/plantbus/internal/client"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/history"
)

// connect returns the client of a site, at a running centre.
func connect(ctx context.Context, env *cli.Env, site string) (client.Client, error) {
	c, err := env.Connect(ctx, "")
	if err != nil {
		return c, err
	}
	if c, err = c.At(ctx, site); err == nil && c.Remote == nil {
		err = fmt.Errorf("%s is this plant itself, whose log `plantbus audit export` prints", site)
	}
	if err != nil {
		c.Conn.Close()
	}
	return c, err
}

type sitesCommand struct{ cli.Output }

func (cmd *sitesCommand) Run(ctx context.Context, env *cli.Env) error {
	if _, _, _, err := centre(env); err != nil {
		return err
	}
	c, err := env.Connect(ctx, "")
	if err != nil {
		return err
	}
	defer c.Conn.Close()
	sites, err := c.AllSites(ctx)
	if err != nil {
		return err
	}
	if cmd.JSON {
		return env.PrintJSON(map[string][]client.Site{"sites": sites})
	}
	rows := [][]string{{"SITE", "LINK", "LAST DATA", "DEVICES", "ALARMS", "AUDIT LOG", ""}}
	for _, s := range sites {
		state, age, alarms := "cut off", "none", "unknown"
		if s.Online {
			state = "online"
		}
		if !s.LastData.IsZero() {
			age = s.LastDataAge.Duration().Round(time.Second).String() + " ago"
		}
		if s.Alerts != nil {
			alarms = strings.TrimSuffix(fmt.Sprintf("%d, %s", *s.Alerts, s.Worst), ", ")
		}
		rows = append(rows, []string{s.ID, state, age, fmt.Sprint(s.DeviceCount), alarms, fmt.Sprintf("%s, %d records", s.Audit, s.Records), s.Detail})
	}
	return env.PrintTable(rows)
}

type auditCommand struct {
	Site        string `arg:"" help:"The site's id."`
	Checkpoints bool   `xor:"what" help:"Print the site's checkpoints instead, for 'audit verify --checkpoint'."`
	Key         bool   `xor:"what" help:"Print the key of the site's policy instead, for 'audit verify --policy-key'."`
}

func (cmd *auditCommand) Run(ctx context.Context, env *cli.Env) error {
	_, _, cards, err := centre(env)
	if err != nil {
		return err
	}
	card, err := cardOf(cmd.Site, cards)
	if err != nil {
		return err
	}
	if cmd.Key {
		_, err := fmt.Fprintln(env.Stdout, card.PolicyKeys)
		return err
	}
	c, err := connect(ctx, env, cmd.Site)
	if err != nil {
		return err
	}
	defer c.Conn.Close()
	next := recordsAfter
	if cmd.Checkpoints {
		next = checkpointsAfter
	}
	for after := int64(0); ; {
		lines, last, err := next(ctx, c, after)
		if err != nil || len(lines) == 0 {
			return err
		}
		if _, err := fmt.Fprintf(env.Stdout, "%s\n", bytes.Join(lines, []byte("\n"))); err != nil {
			return err
		}
		after = last
	}
}

func recordsAfter(ctx context.Context, c client.Client, after int64) (lines [][]byte, last int64, err error) {
	page, err := client.AskSigned[contracts.RecordsPage](ctx, c, contracts.Policy, contracts.OpRecords, contracts.RecordsQuery{After: after})
	return page.Lines, after + int64(len(page.Lines)), err
}

func checkpointsAfter(ctx context.Context, c client.Client, after int64) (lines [][]byte, last int64, err error) {
	page, err := client.AskSigned[[]history.Kept](ctx, c, config.HistorianService, history.OpCheckpoints, history.CheckpointsQuery{After: after})
	for _, kept := range page {
		lines, last = append(lines, kept.Signed.Bytes()), kept.Number
	}
	return lines, last, err
}
