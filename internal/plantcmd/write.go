package plantcmd

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/cli"
)

// Write is `plantbus write`.
type Write struct {
	Device     string         `arg:"" help:"The device."`
	Point      string         `arg:"" help:"The point."`
	Value      string         `arg:"" help:"The value, in the point's own unit."`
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
	request := contracts.Request{
		Origin: contracts.Origin{ID: c.CommandID}, Device: c.Device, Action: contracts.ActionWrite, Point: c.Point,
		// Only the point's type can tell whether 007 is a number or a text, and its service parses either.
		Value:      contracts.Text(unshield(c.Value)),
		OperatorID: cmp.Or(c.OperatorID, c.As), Reason: unshield(c.Reason), DryRun: !c.Execute,
	}
	switch {
	case c.As == "":
		return errors.New("--as needs the name of an agent or a person")
	case c.Execute && strings.TrimSpace(c.Reason) == "":
		return errors.New("--execute needs --reason TEXT, for the audit log")
	case c.For != nil && *c.For <= 0:
		// Sent on, zero would mean for ever.
		return errors.New("--for must be longer than zero")
	case c.For != nil:
		request.For = contracts.Millis(*c.For)
	}
	plant, err := env.Connect(ctx, c.As)
	if err != nil {
		return err
	}
	defer plant.Conn.Close()
	outcome, err := plant.Submit(ctx, request)
	if err != nil {
		return err
	}
	return env.PrintOutcome(outcome, c.Output)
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
