package policy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
)

// Commands are the policy's subcommands.
type Commands struct {
	Pending pendingCommand `cmd:"" help:"List the commands that wait for an approval or a confirmation."`
	Approve approveCommand `cmd:"" help:"Approve a pending command, which is then checked afresh and carried out."`
	Deny    denyCommand    `cmd:"" help:"Deny a pending command."`
	Hold    holdCommand    `cmd:"" help:"Refuse commands on equipment, an area, a point, a device or the whole site. This is no lockout."`
	Release releaseCommand `cmd:"" help:"Release your own hold. An approver can override another's, by its id and with a reason."`
	Holds   holdsCommand   `cmd:"" help:"List the holds in force."`
	Audit   auditCommands  `cmd:"" help:"Export and verify the audit log."`
	Policy  struct {
		Test testCommand `cmd:"" help:"Run a table of cases against the rules, with no plant."`
	} `cmd:"" help:"Work on the safety rules."`
}

// person is embedded by the subcommands that a person signs.
type person struct {
	As string `required:"" placeholder:"NAME" help:"The person who signs."`
	cli.Output
}

// connected runs f on a connection to the running plant.
func connected(ctx context.Context, env *cli.Env, as string, f func(client.Client) error) error {
	c, err := env.Connect(ctx, as)
	if err != nil {
		return err
	}
	defer c.Conn.Close()
	return f(c)
}

type pendingCommand struct{ cli.Output }

// pendingEntry is a pending command, with the claims of its verified request.
type pendingEntry struct {
	contracts.Outcome
	Requester  string `json:"requester"`
	AsksTo     string `json:"asks_to"`
	OperatorID string `json:"operator_id"`
	Reason     string `json:"reason"`
}

func (cmd *pendingCommand) Run(ctx context.Context, env *cli.Env) error {
	return connected(ctx, env, "", func(c client.Client) error {
		commands, err := c.Pending(ctx)
		if err != nil {
			return err
		}
		entries, names := []pendingEntry{}, resolve.New(c.Plant)
		var rows [][]string
		for _, command := range commands {
			r, o := command.Request, command.Outcome
			o.Message = "" // addressed to the requester
			asked := asksTo(names, command)
			entries = append(entries, pendingEntry{o, r.Principal, asked, r.OperatorID, r.Reason})
			rows = append(rows, []string{"requester", r.Principal}, []string{"asks to", asked},
				[]string{"claims", fmt.Sprintf("operator %q, reason %q", r.OperatorID, r.Reason)})
			rows = append(append(rows, env.OutcomeRows(o)...), nil)
		}
		if cmd.JSON {
			return env.PrintJSON(map[string][]pendingEntry{"pending": entries})
		}
		if rows == nil {
			return env.PrintTable([][]string{{"Nothing is pending."}})
		}
		return env.PrintTable(rows[:len(rows)-1])
	})
}

// asksTo puts the action first where a write is one of a motor or a valve, which a control word does not show.
func asksTo(names *resolve.Names, command client.Command) string {
	r, o := command.Request, command.Outcome
	if r.Action != contracts.ActionWrite {
		return fmt.Sprintf("%s on %s with %s", r.Action, r.Device, r.Args)
	}
	if action, isAction := names.ActionOf(o.Device+"/"+o.Point, o.Value); isAction {
		return fmt.Sprintf("%s %s (write %s/%s %s)", action.Name, action.Of.Name, o.Device, o.Point, o.Value)
	}
	return fmt.Sprintf("write %s/%s %s", r.Device, r.Point, r.Value)
}

type decision struct {
	ID     string `arg:"" help:"The command's id, or REQUESTER/ID where two requesters use the same."`
	Reason string `placeholder:"TEXT" help:"Why, for the requester and the audit log."`
	person
}

type (
	approveCommand struct{ decision }
	denyCommand    struct{ decision }
)

func (cmd *approveCommand) Run(ctx context.Context, env *cli.Env) error {
	outcome, err := cmd.send(ctx, env, contracts.OrderApprove)
	if err != nil {
		return err
	}
	return env.PrintOutcome(outcome, cmd.Output)
}

func (cmd *denyCommand) Run(ctx context.Context, env *cli.Env) error {
	outcome, err := cmd.send(ctx, env, contracts.OrderDeny)
	if err != nil {
		return err
	}
	if err := env.PrintOutcome(outcome, cmd.Output); outcome.Error != codeDenied {
		return fmt.Errorf("the denial is NOT confirmed: %w", err)
	}
	return nil // the command has failed, and the denial has worked
}

// send also decides on a command that no longer waits, since the policy may still
// be able to stop it, and otherwise says what has happened instead.
func (d *decision) send(ctx context.Context, env *cli.Env, kind contracts.OrderKind) (outcome contracts.Outcome, err error) {
	err = connected(ctx, env, d.As, func(c client.Client) error {
		requester, id, named := strings.Cut(d.ID, "/")
		if !named {
			requester, id = "", d.ID
		}
		command, err := c.CommandNow(ctx, requester, id)
		if err == nil {
			outcome, err = c.Decide(ctx, "", kind, command, d.Reason)
		}
		return err
	})
	return outcome, err
}

type holdCommand struct {
	Target string `arg:"" help:"A motor, a valve, a silo, an area, device/point, a device, or '*' for the whole site."`
	Reason string `required:"" placeholder:"TEXT" help:"Why, for agents and the audit log."`
	person
}

func (cmd *holdCommand) Run(ctx context.Context, env *cli.Env) error {
	return connected(ctx, env, cmd.As, func(c client.Client) error {
		hold, err := client.Order[contracts.Hold](ctx, c, contracts.Order{Kind: contracts.OrderHold, Target: cmd.Target, Reason: cmd.Reason})
		if err != nil {
			return fmt.Errorf("the hold is NOT confirmed: %w", err)
		}
		if hold.Warning != "" {
			fmt.Fprintln(env.Stderr, "warning:", cli.Plain(hold.Warning))
		}
		return printHold(env, cmd.Output, "held", hold)
	})
}

type releaseCommand struct {
	Target string `arg:"" help:"The target of your own hold, or the id of any."`
	Reason string `placeholder:"TEXT" help:"Why, for the audit log."`
	person
}

func (cmd *releaseCommand) Run(ctx context.Context, env *cli.Env) error {
	return connected(ctx, env, cmd.As, func(c client.Client) error {
		holds, err := c.Holds(ctx)
		if err != nil {
			return err
		}
		chosen, err := chooseHold(holds, cmd.Target, cmd.As)
		if err != nil {
			return err
		}
		released, err := client.Order[contracts.Hold](ctx, c, contracts.Order{Kind: contracts.OrderRelease, Hold: chosen.ID, Reason: cmd.Reason})
		if err != nil {
			return err
		}
		for _, other := range holds {
			if other.ID != chosen.ID && overlap(other, chosen) {
				fmt.Fprintf(env.Stderr, "%s is still held by %s (id %s)\n", cli.Plain(contracts.Spell(other.Target)), other.By, other.ID)
			}
		}
		return printHold(env, cmd.Output, "released", released)
	})
}

// overlap reports whether a hold still covers some of what another one covered.
func overlap(remaining, released contracts.Hold) bool {
	return slices.ContainsFunc(released.Covers, func(scope string) bool {
		return slices.ContainsFunc(remaining.Covers, func(held string) bool {
			return held == contracts.WholeSite || strings.EqualFold(held, scope) || held == resolve.Device(scope)
		})
	})
}

// chooseHold lifts one hold. A target means the person's own, and another's is named by its id.
func chooseHold(holds []contracts.Hold, name, person string) (contracts.Hold, error) {
	if i := slices.IndexFunc(holds, func(h contracts.Hold) bool { return h.ID == name }); i >= 0 {
		return holds[i], nil
	}
	// A hold on MOTOR/start is kept under the motor's name.
	named := slices.DeleteFunc(slices.Clone(holds), func(h contracts.Hold) bool {
		return !strings.EqualFold(h.Target, name) && (h.Target != resolve.Device(name) || !slices.Contains(h.Equipment, h.Target))
	})
	own := slices.DeleteFunc(slices.Clone(named), func(h contracts.Hold) bool { return h.By != person })
	switch {
	case len(named) == 0:
		return contracts.Hold{}, fmt.Errorf("there is no hold on %q; see `plantbus holds`", name)
	case len(own) == 0:
		return contracts.Hold{}, fmt.Errorf("%s placed the hold on %s, and releases it. A person with the role approver can override that: `plantbus release %s --reason TEXT`", named[0].By, name, named[0].ID)
	case len(own) == 1:
		return own[0], nil
	}
	return contracts.Hold{}, errors.New("several of your holds are on that target; name one by its id from `plantbus holds`")
}

func printHold(env *cli.Env, format cli.Output, verb string, hold contracts.Hold) error {
	if format.JSON {
		return env.PrintJSON(hold)
	}
	row := []string{verb, hold.Target, "id " + hold.ID}
	if others := alsoCovered(hold); others != "" {
		row = append(row, "with "+others)
	}
	return env.PrintTable([][]string{row})
}

func alsoCovered(hold contracts.Hold) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(hold.Covers), func(scope string) bool { return scope == hold.Target }), ", ")
}

type holdsCommand struct{ cli.Output }

func (cmd *holdsCommand) Run(ctx context.Context, env *cli.Env) error {
	return connected(ctx, env, "", func(c client.Client) error {
		holds, err := c.Holds(ctx)
		switch {
		case err != nil:
			return err
		case cmd.JSON:
			return env.PrintJSON(map[string][]contracts.Hold{"holds": holds})
		case len(holds) == 0:
			return env.PrintTable([][]string{{"No hold is in force."}})
		}
		rows := [][]string{{"TARGET", "BY", "SINCE", "ID", "ALSO COVERS", "REASON"}}
		for _, h := range holds {
			rows = append(rows, []string{h.Target, h.By, env.TimeText(h.Since), h.ID, alsoCovered(h), strings.TrimSuffix(h.Reason+" ("+h.Widened+")", " ()")})
		}
		return env.PrintTable(rows)
	})
}
