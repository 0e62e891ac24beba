package plantcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/insight"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/tool"
)

type listPrincipals struct{ cli.Output }

type listedPrincipal struct {
	Name     string         `json:"name"`
	Kind     contracts.Kind `json:"kind"`
	Roles    []string       `json:"roles"`
	Expires  time.Time      `json:"expires,omitzero"`
	Expired  bool           `json:"expired,omitzero"`
	LastUse  time.Time      `json:"last_use,omitzero"`
	Toolsets []string       `json:"toolsets,omitzero"`
	Shadow   bool           `json:"shadow,omitzero"`
}

func (c *listPrincipals) Run(ctx context.Context, env *cli.Env) error {
	registry, err := identity.OpenRegistry(env.State.Registry()).Current()
	if err != nil {
		return err
	}
	used, err := lastUse(ctx, env)
	if err != nil {
		fmt.Fprintf(env.Stderr, "The last use is not known: %v\n", err)
	}
	zone := time.Local
	if plant, err := env.Plant(); err == nil {
		zone = plant.Timezone
	}
	var all []listedPrincipal
	for _, name := range slices.Sorted(maps.Keys(registry.Principals)) {
		p := registry.Principals[name]
		all = append(all, listedPrincipal{name, p.Kind, tool.List(p.Roles), p.Expires, p.HasExpired(), used[name], p.Toolsets, p.Shadow})
	}
	slices.SortStableFunc(all, func(a, b listedPrincipal) int { return cmp.Compare(a.Kind, b.Kind) })
	rows := [][]string{{"NAME", "KIND", "ROLES", "EXPIRES", "LAST USE", ""}}
	for _, p := range all {
		var marks []string
		if p.Expired {
			marks = append(marks, "expired")
		}
		if p.Shadow {
			marks = append(marks, "shadow")
		}
		if p.Toolsets != nil {
			marks = append(marks, "toolsets "+strings.Join(p.Toolsets, ","))
		}
		rows = append(rows, []string{p.Name, string(p.Kind), strings.Join(p.Roles, ","), timeText(p.Expires, zone), timeText(p.LastUse, zone), strings.Join(marks, "; ")})
	}
	return env.Print(c.Output, map[string][]listedPrincipal{"principals": all}, rows)
}

// lastUse asks the policy or, where that is not running, reads what it has stored.
func lastUse(ctx context.Context, env *cli.Env) (map[string]time.Time, error) {
	if plant, err := env.Connect(ctx, ""); err == nil {
		defer plant.Conn.Close()
		if used, err := client.Ask[map[string]time.Time](ctx, plant, contracts.Policy, contracts.OpLastUse, nil); err == nil {
			return used, nil
		}
	}
	reader, err := journal.OpenReader(env.State.Service(contracts.Policy))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errors.New("the policy is not running, and has no journal here")
	} else if err != nil {
		return nil, err
	}
	defer reader.Close()
	return journal.LastUse.Live(reader)
}

type setRoles struct {
	Name string   `arg:"" help:"The agent or person."`
	Role []string `xor:"roles" required:"" placeholder:"ROLE" help:"A role. Repeat it for more."`
	None bool     `xor:"roles" required:"" help:"Take all roles away. Whoever has none sees every area, and commands nothing."`
}

func (c *setRoles) Run(env *cli.Env) error {
	store, err := openStore(env)
	if err != nil {
		return err
	}
	if err := store.SetRoles(c.Name, c.Role); err != nil {
		return err
	}
	_, err = fmt.Fprintf(env.Stdout, "The roles of %s are now: %s.\n", c.Name, cmp.Or(strings.Join(c.Role, ", "), "none"))
	return err
}

type shadowOff struct {
	Name string `arg:"" help:"The agent."`
}

func (c *shadowOff) Run(env *cli.Env) error {
	store, err := openStore(env)
	if err != nil {
		return err
	}
	if err := store.EndShadow(c.Name); err != nil {
		return err
	}
	_, err = fmt.Fprintf(env.Stdout, "The trial of %s has ended. What its roles allow is carried out from now on.\n", c.Name)
	return err
}

type shadowReport struct {
	Since string `default:"7d" help:"A span back from now, a date or a time."`
	Until string `help:"Likewise. By default, now."`
	cli.Output
}

func (c *shadowReport) Run(ctx context.Context, env *cli.Env, plant client.Client) error {
	defer plant.Conn.Close()
	report, err := insight.ReportShadows(ctx, plant, tool.Period{Since: c.Since, Until: c.Until})
	if err != nil {
		return err
	}
	defer tell(env, c.Output, "", report.Unknown)
	rows := [][]string{{"AGENT", "WOULD EXECUTE", "NEEDS APPROVAL", "REFUSED", ""}}
	for _, a := range report.Agents {
		rows = append(rows, []string{a.Name, strconv.Itoa(a.WouldExecute), strconv.Itoa(a.NeedsApproval), strconv.Itoa(a.Refused), map[bool]string{false: "its trial has ended"}[a.InShadow]})
	}
	if err := env.Print(c.Output, report, rows); err != nil || c.JSON {
		return err
	}
	fmt.Fprint(env.Stdout, "\nWhat they asked for:\n")
	if err := env.PrintTable(eventRows(report.Commands)); err != nil {
		return err
	}
	fmt.Fprint(env.Stdout, "\nWhat others did to the same points:\n")
	return env.PrintTable(eventRows(report.Meanwhile))
}
