package client

import (
	"context"
	"crypto/rand"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/wait"
)

// Alerts returns the plant's alarms, on the signed word of their service.
func (c Client) Alerts(ctx context.Context) (contracts.AlertList, error) {
	return AskSigned[contracts.AlertList](ctx, c, contracts.Alarms, contracts.OpAlerts, nil)
}

// OrderAlert acknowledges, shelves or unshelves an alert from [Client.Alerts].
// The caller sets the order's Kind, and its For, Reason and Principal where they apply.
func (c Client) OrderAlert(ctx context.Context, alert contracts.Alert, order contracts.Order) (contracts.Alert, error) {
	order.Alarm, order.Target = alert.ID, alert.Target
	return orderAlarms[contracts.Alert](ctx, c, contracts.OpAlertOrder, order)
}

// OrderWatch adds or ends a watch. The order's Alarm is the watch's id, which is made up for a new one.
func (c Client) OrderWatch(ctx context.Context, order contracts.Order) (contracts.Watch, error) {
	if order.Target = contracts.Alarms; order.Alarm == "" {
		order.Alarm = contracts.WatchPrefix + strings.ToLower(rand.Text()[:8])
	}
	return orderAlarms[contracts.Watch](ctx, c, contracts.OpWatch, order)
}

func orderAlarms[T any](ctx context.Context, c Client, op string, order contracts.Order) (result T, err error) {
	signed, err := c.SignOrder(order)
	if err != nil {
		return result, contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	return AskSigned[T](ctx, c, contracts.Alarms, op, contracts.AlertOrder{Order: signed})
}

// FollowTransitions calls take for each change of an alarm, until ctx ends. It
// begins with those that the alarms service still has, and does so again after
// any failure, since that service may have lost its count. So take sees repeats.
func FollowTransitions(ctx context.Context, conn *bus.Conn, take func(contracts.Transition)) {
	for after := int64(0); ctx.Err() == nil; {
		page, err := bus.Ask[[]contracts.Transition](ctx, conn, contracts.Alarms, contracts.OpTransitions, contracts.TransitionsQuery{After: after})
		before := after
		for _, t := range page {
			take(t)
			after = t.Seq
		}
		if err != nil {
			after = 0
		}
		if after <= before {
			wait.Sleep(ctx, time.Second)
		}
	}
}
