package alarms

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Command is `plantbus alarms`.
type Command struct {
	List        listCommand        `cmd:"" default:"withargs" help:"List the alarms, what is unobserved, and the watches. This is the default."`
	Ack         ackCommand         `cmd:"" aliases:"acknowledge" help:"Record that you have seen an alarm. That does not clear it."`
	Shelve      shelveCommand      `cmd:"" help:"Set an alarm aside for a time, or until it gets worse."`
	Unshelve    unshelveCommand    `cmd:"" help:"Bring a shelved alarm back early."`
	Unwatch     unwatchCommand     `cmd:"" help:"End an agent's watch."`
	TestWebhook testWebhookCommand `cmd:"" help:"Send a sample to each receiver of alarms.webhook, and show its answer."`
}

type listCommand struct{ cli.Output }

func (cmd *listCommand) Run(ctx context.Context, env *cli.Env, c client.Client) error {
	defer c.Conn.Close()
	list, err := c.Alerts(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("the alarms are not known: %w", err)
	case cmd.JSON:
		return env.PrintJSON(list)
	}
	rows := [][]string{{"No alarm is listed."}}
	if len(list.Alerts) > 0 {
		rows = alertRows(env, list.Alerts...)
	}
	err = env.PrintTable(rows)
	if len(list.Unobserved) > 0 {
		rows = [][]string{nil, {"UNOBSERVED", "REASON"}}
		for _, u := range list.Unobserved {
			rows = append(rows, []string{u.Target, u.Reason})
		}
		err = errors.Join(err, env.PrintTable(rows))
	}
	if len(list.Watches) > 0 {
		rows = [][]string{nil, {"WATCH", "BY", "EXPIRES", "CONDITION", "MESSAGE"}}
		for _, w := range list.Watches {
			rows = append(rows, []string{w.ID, w.By, env.TimeText(w.Expires), w.Condition, w.Message})
		}
		err = errors.Join(err, env.PrintTable(rows))
	}
	return err
}

func alertRows(env *cli.Env, alerts ...contracts.Alert) [][]string {
	rows := [][]string{{"ID", "SEVERITY", "STATE", "SINCE", "DETAIL"}}
	for _, a := range alerts {
		state := []string{"cleared", "unacknowledged"}
		if a.Active {
			state[0] = "active"
		}
		if a.Acknowledged {
			state[1] = "acknowledged by " + a.AcknowledgedBy
		}
		if a.IsShelved() {
			state = append(state, fmt.Sprintf("shelved by %s until %s", a.Shelved.By, env.TimeText(a.Shelved.Until)))
		}
		if a.CannotClear != "" {
			a.Detail += " It cannot clear: " + a.CannotClear + "."
		}
		rows = append(rows, []string{a.ID, string(a.Severity), strings.Join(state, ", "), env.TimeText(a.Since), a.Detail})
	}
	return rows
}

// signed is embedded by the subcommands that a person signs.
type signed struct {
	Alarm string `arg:"" help:"The alarm's id or, if that is clear, its target or its rule's name."`
	As    string `required:"" placeholder:"NAME" help:"The person who signs."`
	cli.Output
}

type ackCommand struct {
	signed
	Reason string `placeholder:"TEXT" help:"A remark for the audit log."`
}

func (cmd *ackCommand) Run(ctx context.Context, env *cli.Env) error {
	return cmd.send(ctx, env, contracts.Order{Kind: contracts.OrderAcknowledge, Reason: cmd.Reason})
}

type shelveCommand struct {
	signed
	For    time.Duration `required:"" placeholder:"DURATION" help:"For how long, such as 30m or 8h."`
	Reason string        `required:"" placeholder:"TEXT" help:"Why, for the next shift and the audit log."`
}

func (cmd *shelveCommand) Run(ctx context.Context, env *cli.Env) error {
	return cmd.send(ctx, env, contracts.Order{Kind: contracts.OrderShelve, For: contracts.Millis(max(cmd.For, 0)), Reason: cmd.Reason})
}

type unshelveCommand struct {
	signed
	Reason string `placeholder:"TEXT" help:"A remark for the audit log."`
}

func (cmd *unshelveCommand) Run(ctx context.Context, env *cli.Env) error {
	return cmd.send(ctx, env, contracts.Order{Kind: contracts.OrderUnshelve, Reason: cmd.Reason})
}

type unwatchCommand struct {
	Watch  string `arg:"" help:"The watch's id."`
	As     string `required:"" placeholder:"NAME" help:"Its author, or a person with a role."`
	Reason string `placeholder:"TEXT" help:"A remark for the audit log."`
	cli.Output
}

func (cmd *unwatchCommand) Run(ctx context.Context, env *cli.Env) error {
	c, err := env.Connect(ctx, cmd.As)
	if err != nil {
		return err
	}
	defer c.Conn.Close()
	id := contracts.WatchPrefix + strings.TrimPrefix(cmd.Watch, contracts.WatchPrefix)
	w, err := c.OrderWatch(ctx, contracts.Order{Kind: contracts.OrderUnwatch, Alarm: id, Reason: cmd.Reason})
	if err != nil {
		return err
	}
	return env.Print(cmd.Output, w, [][]string{{fmt.Sprintf("Ended %s of %s: %s", w.ID, w.By, w.Condition)}})
}

type testWebhookCommand struct{ cli.Output }

func (cmd *testWebhookCommand) Run(ctx context.Context, env *cli.Env) error {
	tests, err := sendSamples(ctx, env)
	if err != nil {
		return err
	}
	if len(tests) == 0 {
		return errors.New("alarms.webhook names no receiver; if you have just added one, run plantbus reload")
	}
	rows := [][]string{{"RECEIVER", "RESULT", "ANSWER"}}
	for _, test := range tests {
		result := "accepted"
		if !test.Accepted {
			result, err = "failed", errors.New("not every receiver has accepted the sample")
		}
		rows = append(rows, []string{test.Receiver, result, test.Answer})
	}
	return errors.Join(env.Print(cmd.Output, tests, rows), err)
}

// sendSamples leaves it to the running service, whose network and variables are the ones that count.
func sendSamples(ctx context.Context, env *cli.Env) ([]contracts.WebhookTest, error) {
	c, err := env.Connect(ctx, "")
	if err == nil {
		defer c.Conn.Close()
		return client.AskSigned[[]contracts.WebhookTest](ctx, c, contracts.Alarms, contracts.OpTestWebhook, nil)
	}
	plant, err := env.Plant()
	if err != nil {
		return nil, err
	}
	s, err := load(plant)
	if err != nil {
		return nil, err
	}
	fmt.Fprintln(env.Stderr, "The plant cannot be reached, so this command sends the samples itself.")
	return testWebhooks(ctx, s.receivers), nil
}

func (s *signed) send(ctx context.Context, env *cli.Env, order contracts.Order) error {
	c, err := env.Connect(ctx, s.As)
	if err != nil {
		return err
	}
	defer c.Conn.Close()
	list, err := c.Alerts(ctx)
	if err != nil {
		return err
	}
	alert, err := choose(list.Alerts, s.Alarm)
	if err != nil {
		return err
	}
	if alert, err = c.OrderAlert(ctx, alert, order); err != nil {
		return err
	}
	return env.Print(s.Output, alert, alertRows(env, alert))
}

// choose takes one alarm, and never guesses: a person answers for each that they acknowledge.
func choose(alerts []contracts.Alert, name string) (contracts.Alert, error) {
	var all, meant []string
	var found contracts.Alert
	for _, a := range alerts {
		if a.ID == name {
			return a, nil
		}
		if strings.EqualFold(a.ID, name) || strings.EqualFold(a.Target, name) || strings.EqualFold(a.ID, "rule:"+name) {
			found, meant = a, append(meant, cli.Plain(a.ID))
		}
		all = append(all, cli.Plain(a.ID))
	}
	switch len(meant) {
	case 0:
		return found, fmt.Errorf("no alarm is listed as %.200q%s", name, tool.Hint(name, slices.Values(all)))
	case 1:
		return found, nil
	}
	return contracts.Alert{}, fmt.Errorf("%q has several alarms; name one of %s", name, strings.Join(meant, ", "))
}
