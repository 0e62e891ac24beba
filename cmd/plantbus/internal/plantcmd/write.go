package plantcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
)

// Write is `plantbus write`.
type Write struct {
	Device string `arg:"" help:"The device."`
	Point  string `arg:"" help:"The point."`
	Value  string `arg:"" help:"The value, in the point's own unit. An integer may be in hex, as in 0x047F."`
	writeFlags
}

// writeFlags are those of every command that is a dry run without --execute.
type writeFlags struct {
	As         string         `required:"" placeholder:"NAME" help:"The agent or person who asks."`
	Execute    bool           `help:"Act. Needs --reason."`
	Reason     string         `placeholder:"TEXT" help:"Why, for the audit log."`
	For        *time.Duration `placeholder:"DURATION" help:"Go back to the rule's safe value after this long, such as 300ms."`
	CommandID  string         `placeholder:"ID" help:"Repeating a command with the same id returns its outcome, and does not write again."`
	OperatorID string         `placeholder:"TEXT" help:"On whose behalf, for the audit log (the name in --as)."`
	cli.Output
}

// Run submits the command, and prints its outcome.
func (c *Write) Run(ctx context.Context, env *cli.Env) error {
	return c.submit(ctx, env, func(plant client.Client, request *contracts.Request) (err error) {
		request.Device, request.Action, request.Point = c.Device, contracts.ActionWrite, c.Point
		request.Value, err = c.value(ctx, plant)
		return err
	})
}

// value is a text, since only the point's type can tell whether 007 is a number, and its service parses
// either. No service parses hex, so that is converted here.
func (c *Write) value(ctx context.Context, plant client.Client) (contracts.Value, error) {
	text := contracts.Text(unshield(c.Value))
	digits, isHex := strings.CutPrefix(strings.ToLower(c.Value), "0x")
	number, err := strconv.ParseUint(digits, 16, 64)
	if !isHex || err != nil {
		return text, nil
	}
	page, err := plant.Points(ctx, contracts.PointsQuery{Device: c.Device, Name: c.Point})
	if err != nil || len(page.Points) != 1 {
		return text, err
	}
	switch p := page.Points[0]; {
	case !strings.Contains(string(p.DataType), "int") || slices.Contains(p.Labels, c.Value):
		return text, nil
	case !p.Resolution.IsZero():
		return text, fmt.Errorf("%s/%s is scaled, so %s could mean its raw value; give a decimal number in the point's own unit", c.Device, c.Point, c.Value)
	}
	return contracts.Uint(number), nil
}

// submit has fill say what is written, and prints the outcome.
func (c *writeFlags) submit(ctx context.Context, env *cli.Env, fill func(client.Client, *contracts.Request) error) error {
	request := contracts.Request{
		Origin: contracts.Origin{ID: c.CommandID}, OperatorID: cmp.Or(c.OperatorID, c.As), Reason: unshield(c.Reason), DryRun: !c.Execute,
	}
	switch {
	case c.Execute && strings.TrimSpace(c.Reason) == "":
		return errors.New("--execute needs --reason TEXT, for the audit log")
	case c.For != nil && *c.For <= 0:
		// Sent on, zero would mean for ever.
		return errors.New("--for must be longer than zero")
	case c.For != nil:
		request.For = contracts.Millis(*c.For)
	}
	plant, err := env.ConnectAs(ctx, c.As)
	if err != nil {
		return err
	}
	defer plant.Conn.Close()
	if err := fill(plant, &request); err != nil {
		return err
	}
	outcome, err := plant.Submit(ctx, request)
	if err != nil {
		return err
	}
	if outcome.Status == contracts.StatusPending && outcome.Needs == contracts.NeedsConfirmation {
		defer fmt.Fprintf(env.Stderr, "To carry it out: plantbus confirm %s --as %s\n", outcome.CommandID, c.As)
	}
	return env.PrintOutcome(outcome, c.Output)
}

// Confirm is `plantbus confirm`.
type Confirm struct {
	ID     string `arg:"" help:"The pending command's id."`
	As     string `required:"" placeholder:"NAME" help:"The agent or person who asked for it."`
	Cancel bool   `help:"Withdraw the command."`
	cli.Output
}

// Run takes the requester's second step. Repeating it prints the first outcome.
func (c *Confirm) Run(ctx context.Context, env *cli.Env) error {
	plant, err := env.ConnectAs(ctx, c.As)
	if err != nil {
		return err
	}
	defer plant.Conn.Close()
	command, err := plant.Command(ctx, c.As, c.ID)
	if err != nil {
		return err
	}
	kind := contracts.OrderConfirm
	if c.Cancel {
		kind = contracts.OrderCancel
	}
	outcome, err := plant.Decide(ctx, "", kind, command, "")
	if err != nil {
		return err
	}
	if err = env.PrintOutcome(outcome, c.Output); err == nil && c.Cancel != (outcome.Status == contracts.StatusCancelled) {
		err = fmt.Errorf("it is too late to %s the command: it is %s", kind, outcome.Status)
	}
	return err
}

var negativeNumber = regexp.MustCompile(`^-[0-9.][0-9.,eE+-]*$`)

// ShieldNegatives puts a space before each negative number, which the parser
// would otherwise take for a flag. [Write] removes it.
func ShieldNegatives(args []string) []string {
	args = slices.Clone(args)
	for i, arg := range args {
		if negativeNumber.MatchString(arg) {
			args[i] = " " + arg
		}
	}
	return args
}

func unshield(arg string) string {
	if number, ok := strings.CutPrefix(arg, " "); ok && negativeNumber.MatchString(number) {
		return number
	}
	return arg
}
