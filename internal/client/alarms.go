package client

import (
	"context"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
)

// Alerts returns the plant's alarms, on the signed word of their service.
func (c Client) Alerts(ctx context.Context) (contracts.AlertList, error) {
	return bus.AskSigned[contracts.AlertList](ctx, c.Conn, contracts.Alarms, contracts.OpAlerts, nil)
}

// OrderAlert acknowledges, shelves or unshelves an alert from [Client.Alerts].
// The caller sets the order's Kind, and its For, Reason and Principal where they apply.
func (c Client) OrderAlert(ctx context.Context, alert contracts.Alert, order contracts.Order) (contracts.Alert, error) {
	order.Alarm, order.Target = alert.ID, alert.Target
	signed, err := c.SignOrder(order)
	if err != nil {
		return contracts.Alert{}, contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	return bus.AskSigned[contracts.Alert](ctx, c.Conn, contracts.Alarms, contracts.OpAlertOrder, contracts.AlertOrder{Order: signed})
}
