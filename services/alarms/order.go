package alarms

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/alerts"
	"github.com/plantbus/plantbus/sdk/wait"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
)

const (
	codeUnknownAlarm = "unknown_alarm"
	codeAlarmChanged = "alarm_changed"
	journalPatience  = 5 * time.Second
	// orderLife is how long after it was sent an order can still reach the
	// journal, whichever way the signer's clock and the policy's differ.
	orderLife = 2 * contracts.MaxRequestAge
)

// order applies a person's order once the policy has journaled it. The policy
// decides who may give one, and that it is fresh and is not a replay.
func (s *server) order(ctx context.Context, args contracts.AlertOrder) (none contracts.Alert, err error) {
	o, who, err := s.authenticate(args.Order)
	if err != nil {
		return none, err
	}
	if who.Kind != contracts.KindPerson || len(who.Roles) == 0 {
		return none, s.refuseOutsider(ctx, o, args.Order)
	}
	sent, err := s.journal(ctx, o, args.Order, func(sent *sentOrder) error { return s.vet(o, who, sent.Seen) })
	if err != nil {
		return none, err
	}
	alert, overtaken := s.board.carryOut(sent, time.Now())
	s.board.save() // a failure becomes the service's problem at the next evaluation
	s.wake()
	if overtaken {
		return none, contracts.Errorf(codeAlarmChanged, "the order is journaled, and covers %s as you saw it. It came back or got worse meanwhile, and wants your attention again", o.Alarm)
	}
	return alert, nil
}

func (s *server) authenticate(signed contracts.Envelope) (o contracts.Order, who contracts.Principal, err error) {
	registry, err := s.env.Conn.Registry()
	if err != nil {
		return o, who, err
	}
	if o, who, err = contracts.Authenticate[contracts.Order](registry, signed); err != nil {
		return o, who, contracts.AsError(err, contracts.CodeUnauthenticated)
	}
	if off := time.Since(o.Time).Abs(); off > orderLife {
		return o, who, contracts.Errorf("stale_request", "it was signed %v away from the clock of the alarms service; check that the clocks of both machines are right", off.Round(time.Second))
	}
	return o, who, nil
}

// journal has the policy journal an order that vet accepts. Without an error, the caller must carry it out.
func (s *server) journal(ctx context.Context, o contracts.Order, signed contracts.Envelope, vet func(*sentOrder) error) (*sentOrder, error) {
	waiting, cancel := context.WithTimeout(ctx, journalPatience)
	defer cancel()
	sent, err := s.board.begin(waiting, o, contracts.Digest(signed.Payload), vet)
	if err != nil {
		return nil, err
	}
	s.board.save() // so that it is settled after a crash too

	ctx, cancel = context.WithTimeout(ctx, journalPatience)
	defer cancel()
	answer, err := s.env.Conn.CallSigned(ctx, contracts.Policy, signed.Bytes(), contracts.ChannelRequest, s.env.Conn.Name())
	switch {
	case err != nil && contracts.AsError(err, contracts.CodeNoAnswer).Code == contracts.CodeNoAnswer:
		s.board.doubt(sent)
		return nil, contracts.Errorf(contracts.CodeNoAnswer, "it is not known yet whether the order counts, because %v. "+
			"It takes effect if the policy journals it within %v of its signing, and otherwise never: look at the alarms again once the policy answers", err, contracts.MaxRequestAge)
	case err != nil:
		s.board.abandon(sent)
		return nil, contracts.Errorf(contracts.AsError(err, "").Code, "nothing has changed, since the policy must journal the order first: %v", err)
	case answer.Error != nil:
		s.board.abandon(sent)
		return nil, answer.Error
	}
	return sent, nil
}

// refuseOutsider has the policy refuse an order, and journal that. It is never
// noted on the board, where it could hold up the order of someone who may give one.
func (s *server) refuseOutsider(ctx context.Context, o contracts.Order, signed contracts.Envelope) error {
	if !slices.Contains([]contracts.OrderKind{contracts.OrderAcknowledge, contracts.OrderShelve, contracts.OrderUnshelve}, o.Kind) {
		return notAboutAnAlarm(o)
	}
	ctx, cancel := context.WithTimeout(ctx, journalPatience)
	defer cancel()
	if answer, err := s.env.Conn.CallSigned(ctx, contracts.Policy, signed.Bytes(), contracts.ChannelRequest, s.env.Conn.Name()); err == nil && answer.Error != nil {
		return answer.Error
	}
	return contracts.Errorf(contracts.CodeForbidden, "only a person with a role can %s", o.Kind)
}

func notAboutAnAlarm(o contracts.Order) error {
	return contracts.Errorf(contracts.CodeInvalidArguments, "%.40q is not an order about an alarm", o.Kind)
}

func refuse(format string, args ...any) error {
	return contracts.Errorf(contracts.CodeInvalidArguments, format, args...)
}

// vet refuses what would change nothing, so that the journal does not say
// otherwise, and what only this service can know to be forbidden.
func (s *server) vet(o contracts.Order, who contracts.Principal, seen alarm.Alarm) error {
	alert := seen.Alert
	if !seen.Listed() || alert.Target != o.Target {
		return contracts.Errorf(codeUnknownAlarm, "no alarm with the id %.200q is listed for %.200q", o.Alarm, o.Target)
	}
	switch o.Kind {
	case contracts.OrderAcknowledge:
		if alert.Acknowledged {
			return refuse("%s has acknowledged %s already", alert.AcknowledgedBy, alert.ID)
		}
	case contracts.OrderShelve:
		if longest := s.settings.Load().maxShelve; o.For <= 0 || o.For.Duration() > longest {
			return refuse("an alarm is shelved for a time above zero and of at most %v, which is alarms.max_shelve", longest)
		}
		if !alerts.MayShelve(who, alert) {
			return contracts.Errorf(contracts.CodeForbidden, "%s is critical, and only a person with the role approver can shelve it", alert.ID)
		}
	case contracts.OrderUnshelve:
		if !alert.IsShelved() {
			return refuse("%s is not shelved", alert.ID)
		}
	default:
		return notAboutAnAlarm(o)
	}
	return nil
}

// settleOrders finds out from the journal what became of each order that the policy has not answered.
func (s *server) settleOrders(ctx context.Context) {
	for wait.Sleep(ctx, period/4) {
		for _, sent := range s.board.inDoubt() {
			s.settle(ctx, sent)
		}
	}
}

func (s *server) settle(ctx context.Context, sent *sentOrder) {
	ctx, cancel := context.WithTimeout(ctx, journalPatience)
	defer cancel()
	tooLate := time.Since(sent.Sent).Abs() > orderLife
	if tooLate {
		// This waits for a record that is on its way to the disk.
		if _, err := s.env.Client().Holds(ctx); err != nil {
			return
		}
	}
	switch outcome, err := s.journaled(ctx, sent); {
	case err != nil:
	case outcome == string(contracts.StatusRejected) || outcome == "" && tooLate:
		s.env.Log.Info("an order that the policy had not answered has lapsed", "order", sent.Order.Kind, "id", sent.Order.Alarm, "by", sent.Order.Principal)
		s.board.abandon(sent)
	case outcome != "":
		s.board.carryOut(sent, time.Now())
		s.wake()
	}
}

// journaled returns the outcome of an order's first record, or "" if it has none.
func (s *server) journaled(ctx context.Context, sent *sentOrder) (outcome string, err error) {
	query := contracts.AuditQuery{Actor: sent.Order.Principal, Since: sent.Order.Time.Add(-orderLife), Limit: 500}
	for {
		page, err := s.env.Client().Audit(ctx, query)
		if err != nil {
			return "", err
		}
		for _, line := range page.Records {
			var record struct {
				Outcome string `json:"outcome"`
				Details struct {
					Signed contracts.Envelope `json:"signed"`
				} `json:"details"`
			}
			if json.Unmarshal(line, &record) == nil && contracts.Digest(record.Details.Signed.Payload) == sent.Digest {
				outcome = record.Outcome
			}
		}
		if query.Before = page.Next; page.Next == 0 {
			return outcome, nil
		}
	}
}
