package alarms

import (
	"context"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
)

const (
	codeUnknownAlarm = "unknown_alarm"
	codeAlarmChanged = "alarm_changed"
	journalPatience  = 5 * time.Second
)

// order applies a person's order once the policy has journaled it. The policy
// decides who is a person, and that the order is fresh and is not a replay.
func (s *server) order(ctx context.Context, args contracts.AlertOrder) (none contracts.Alert, err error) {
	registry, err := s.Conn.Registry()
	if err != nil {
		return none, err
	}
	o, _, err := contracts.Authenticate[contracts.Order](registry, args.Order)
	if err != nil {
		return none, contracts.AsError(err, contracts.CodeUnauthenticated)
	}
	alerts := s.board.list().Alerts
	i := slices.IndexFunc(alerts, func(a contracts.Alert) bool { return a.ID == o.Alarm && a.Target == o.Target })
	if i < 0 {
		return none, contracts.Errorf(codeUnknownAlarm, "no alarm with the id %.200q is listed for %.200q", o.Alarm, o.Target)
	}
	apply, err := s.plan(o, alerts[i])
	if err != nil {
		return none, err
	}
	ctx, cancel := context.WithTimeout(ctx, journalPatience)
	defer cancel()
	answer, err := s.Conn.CallSigned(ctx, contracts.Policy, args.Order.Bytes(), contracts.ChannelRequest, s.Conn.Name())
	if err != nil {
		return none, contracts.Errorf(contracts.AsError(err, contracts.CodeNoAnswer).Code, "nothing has changed, since the policy must journal the order first: %v", err)
	}
	if answer.Error != nil {
		return none, answer.Error
	}
	alert, applied := s.board.change(alerts[i], apply)
	if !applied {
		return none, contracts.Errorf(codeAlarmChanged, "%s changed while the order was being journaled; look at it again", o.Alarm)
	}
	s.board.save() // a failure becomes the service's problem at the next evaluation
	s.wake()
	return alert, nil
}

// plan refuses what would change nothing, so that the journal does not say otherwise.
func (s *server) plan(o contracts.Order, alert contracts.Alert) (func(*alarm.Alarm) contracts.Transition, error) {
	refuse := func(format string, args ...any) error {
		return contracts.Errorf(contracts.CodeInvalidArguments, format, args...)
	}
	switch o.Kind {
	case contracts.OrderAcknowledge:
		if alert.Acknowledged {
			return nil, refuse("%s has acknowledged %s already", alert.AcknowledgedBy, alert.ID)
		}
		return func(a *alarm.Alarm) contracts.Transition { return a.Acknowledge(time.Now(), o.Principal, o.Reason) }, nil
	case contracts.OrderShelve:
		if o.For <= 0 || o.For.Duration() > s.maxShelve {
			return nil, refuse("an alarm is shelved for a time above zero and of at most %v, which is alarms.max_shelve", s.maxShelve)
		}
		return func(a *alarm.Alarm) contracts.Transition {
			return a.Shelve(time.Now(), o.Principal, o.Reason, o.For.Duration())
		}, nil
	case contracts.OrderUnshelve:
		if !alert.IsShelved() {
			return nil, refuse("%s is not shelved", alert.ID)
		}
		return func(a *alarm.Alarm) contracts.Transition { return a.Unshelve(time.Now(), o.Principal, o.Reason) }, nil
	}
	return nil, refuse("%.40q is not an order about an alarm", o.Kind)
}
