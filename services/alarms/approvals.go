package alarms

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
	"github.com/plantbus/plantbus/services/alarms/internal/webhook"
)

// mostOutcomes bounds the outcomes that wait for a receiver. The policy bounds the commands that are pending.
const mostOutcomes = 500

// approvals are the commands that wait for a person, and the outcomes that a receiver is still due.
// Each is kept as it last stood, so that nobody is asked to approve what is over. Its JSON is a stored format.
type approvals struct {
	// Seq counts the changes, and Commands are in the order of their last.
	Seq      int64      `json:"seq"`
	Commands []approval `json:"commands,omitempty"`
}

type approval struct {
	webhook.Approval
	Seq int64 `json:"seq"`
}

func keyOf(a webhook.Approval) contracts.CommandQuery {
	return contracts.CommandQuery{Principal: a.Requester, ID: a.CommandID}
}

func (a approval) isOpen() bool {
	return a.Status == contracts.StatusPending || a.Status == contracts.StatusRunning
}

func (all *approvals) put(a webhook.Approval) {
	all.Seq++
	all.Commands = append(slices.DeleteFunc(all.Commands, func(old approval) bool { return keyOf(old.Approval) == keyOf(a) }), approval{a, all.Seq})
}

// merge is part of [board.merge]. What has been noted in memory is newer.
func (all *approvals) merge(file approvals) {
	if all.Seq == 0 {
		*all = file
		return
	}
	for _, a := range file.Commands {
		if !slices.ContainsFunc(all.Commands, func(mine approval) bool { return keyOf(mine.Approval) == keyOf(a.Approval) }) {
			all.put(a.Approval)
		}
	}
}

// followApprovals asks the policy, and does not listen for events, so that no restart of either can lose one.
func (s *server) followApprovals(ctx context.Context) {
	for wait.Sleep(ctx, period/2) {
		open, wanted := s.board.openApprovals()
		if !wanted {
			continue
		}
		asking, cancel := context.WithTimeout(ctx, patience)
		if changed := approvalChanges(asking, s.env.Client(), open); changed != nil {
			s.board.noteApprovals(changed)
			s.board.save() // a failure becomes the service's problem at the next evaluation
		}
		cancel()
	}
}

// approvalChanges returns those of the open commands that have moved on, and the new ones. It leaves what it cannot find out for the next time.
func approvalChanges(ctx context.Context, c client.Client, open []webhook.Approval) (changed []webhook.Approval) {
	pending, err := c.Pending(ctx)
	if err != nil {
		return nil
	}
	known, waiting := map[contracts.CommandQuery]bool{}, map[contracts.CommandQuery]bool{}
	for _, a := range open {
		known[keyOf(a)] = true
	}
	var console string
	for _, command := range pending {
		key := contracts.CommandQuery{Principal: command.Request.Principal, ID: command.Request.ID}
		if waiting[key] = true; known[key] || command.Outcome.Needs != contracts.NeedsApproval {
			continue
		}
		a := webhook.Approval{
			Requester: key.Principal, CommandID: key.ID, Summary: webhook.Cut(inPlantsWords(c.Plant, command.Outcome), contracts.MaxText),
			Reason: command.Request.Reason, OperatorID: webhook.Cut(command.Request.OperatorID, 100), ExpiresAt: command.Outcome.ExpiresAt, Status: contracts.StatusPending,
		}
		if changed == nil {
			console = c.ConsoleURL(ctx)
		}
		if console != "" {
			a.URL = console + "/" + client.ApprovalPath(key.Principal, key.ID)
		}
		changed = append(changed, a)
	}
	for _, a := range open {
		if waiting[keyOf(a)] {
			continue
		}
		command, err := c.CommandNow(ctx, a.Requester, a.CommandID)
		o := command.Outcome
		if err != nil && contracts.AsError(err, "").Code == contracts.CodeUnknownCommand {
			o = contracts.Outcome{Status: contracts.StatusUnknown, Message: "the policy's journal no longer has this command"}
		} else if err != nil || o.Status == a.Status || o.Error == contracts.CodeInProgress {
			continue
		}
		a.Status, a.ApprovedBy, a.Error, a.Message = o.Status, o.ApprovedBy, o.Error, webhook.Cut(o.Message, contracts.MaxText)
		changed = append(changed, a)
	}
	return changed
}

// inPlantsWords says what a command does, as the end of the sentence "NAME asks to ...".
func inPlantsWords(plant *config.Plant, o contracts.Outcome) string {
	if o.Point == "" {
		return describeAction(o)
	}
	point := o.Device + "/" + o.Point
	text := "set " + point
	if !o.Before.IsZero() {
		text += " from " + o.Before.String()
	}
	text = strings.TrimSpace(fmt.Sprintf("%s to %s %s", text, o.Value, o.Unit))
	if action, isAction := resolve.New(plant).ActionOf(point, o.Value); isAction {
		if text = action.Name + " " + action.Of.Name; action.Of.Description != "" {
			text += " (" + strings.TrimSuffix(action.Of.Description, ".") + ")"
		}
		if action.For > 0 {
			return text // the duration is that of a button's press
		}
	}
	if o.For > 0 {
		text += " for " + o.For.String()
	}
	return text
}

// describeAction has the steps of a write_many, which has no name of its own.
func describeAction(o contracts.Outcome) string {
	summary := strings.TrimSuffix(cmp.Or(o.Summary, o.Action), ".")
	switch {
	case o.Device != contracts.Procedures:
		return fmt.Sprintf("have %s do this: %s", o.Device, summary)
	case o.Action != contracts.ActionWriteMany:
		return "run " + summary
	}
	var steps []string
	for _, step := range o.Steps {
		if !step.OnFailure {
			steps = append(steps, step.Text)
		}
	}
	return fmt.Sprintf("make %d writes: %s", len(steps), strings.Join(steps, "; "))
}

// openApprovals also forgets the outcomes that nobody is due, and everything if no receiver wants approvals.
func (b *board) openApprovals() (open []webhook.Approval, wanted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	told := b.approvals.Seq
	for _, q := range b.queues {
		if q.to.Approvals {
			wanted, told = true, min(told, q.ApprovalSeq)
		}
	}
	for _, a := range b.approvals.Commands {
		if a.isOpen() {
			open = append(open, a.Approval)
		}
	}
	outcomes := len(b.approvals.Commands) - len(open)
	b.approvals.Commands = slices.DeleteFunc(b.approvals.Commands, func(a approval) bool {
		if a.isOpen() {
			return !wanted
		}
		outcomes--
		return a.Seq <= told || outcomes >= mostOutcomes
	})
	return open, wanted
}

func (b *board) noteApprovals(changed []webhook.Approval) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range changed {
		b.approvals.put(a)
	}
	b.wakeQueues()
}

func (b *board) approvalsDue(q *queue) []approval {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q.to == nil || !q.to.Approvals {
		q.ApprovalSeq = b.approvals.Seq
	}
	from, _ := slices.BinarySearchFunc(b.approvals.Commands, q.ApprovalSeq+1, func(a approval, seq int64) int { return cmp.Compare(a.Seq, seq) })
	return slices.Clone(b.approvals.Commands[from:])
}
