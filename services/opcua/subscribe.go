package opcua

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/gopcua/opcua/ua"

	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	// recheckInterval is how often the points that are missing or writable are looked up again.
	recheckInterval = 5 * time.Second
	// semanticsChanged is the bit of a status that tells of another unit or range.
	semanticsChanged = 1 << 14
)

// Subscribe implements [sdk.Pusher].
func (dr *driver) Subscribe(ctx context.Context, name string, _ []string, feed *sdk.Feed) error {
	d := dr.byName[name]
	s, nodes, err := d.bind(ctx)
	if err != nil {
		return err
	}
	keepAlives := uint32(d.keepAlive() / d.Poll)
	created, err := call[*ua.CreateSubscriptionResponse](s.life, s, &ua.CreateSubscriptionRequest{
		RequestedPublishingInterval: float64(d.Poll.Milliseconds()), RequestedMaxKeepAliveCount: keepAlives, RequestedLifetimeCount: 60 * keepAlives,
		MaxNotificationsPerPublish: 2 * mostAtOnce, PublishingEnabled: true,
	})
	if err != nil {
		return fmt.Errorf("the server gave no subscription: %w", err)
	}
	sub := subscription{device: d, session: s, feed: feed, id: created.SubscriptionID, points: d.points, doubtful: map[uint32]bool{}}
	// A server may keep a slower pace than was asked for.
	sub.patience = max(d.StaleAfter, time.Duration(created.RevisedPublishingInterval*float64(created.RevisedMaxKeepAliveCount))*time.Millisecond) + d.Login.Timeout
	if err = sub.monitor(ctx, nodes); err == nil {
		err = sub.follow(ctx)
	}
	_, undeleted := call[*ua.DeleteSubscriptionsResponse](s.life, s, &ua.DeleteSubscriptionsRequest{SubscriptionIDs: []uint32{sub.id}})
	if undeleted == nil && sub.waiting != nil {
		undeleted = sub.drain()
	}
	if undeleted != nil {
		s.end(undeleted)
	}
	return fmt.Errorf("%s: %w", d.Login.Endpoint, err)
}

type subscription struct {
	device  *device
	session *session
	feed    *sdk.Feed
	id      uint32
	// points and doubtful go by the client handle. doubtful has those that are looked up again now and then.
	points   []*point
	doubtful map[uint32]bool
	patience time.Duration
	// waiting gets the answer to the Publish that is open.
	waiting chan published
}

type published struct {
	*ua.PublishResponse
	err error
}

func (sub *subscription) monitor(ctx context.Context, nodes map[*point]*node) error {
	var items []*ua.MonitoredItemCreateRequest
	for i, p := range sub.points {
		if nodes[p].fault != nil || p.Access == "read_write" {
			sub.doubtful[uint32(i)] = true
		}
		if nodes[p].fault != nil {
			sub.feed.Push(p.name, sdk.Sample{Fault: nodes[p].fault})
			continue
		}
		items = append(items, &ua.MonitoredItemCreateRequest{ItemToMonitor: nodes[p].item(), MonitoringMode: ua.MonitoringModeReporting, RequestedParameters: &ua.MonitoringParameters{
			ClientHandle: uint32(i), SamplingInterval: float64(sub.device.Poll.Milliseconds()), QueueSize: 1, DiscardOldest: true, Filter: ua.NewExtensionObject(nil),
		}})
	}
	results, err := inParts(items, sub.session.most.items, &ua.MonitoredItemCreateResult{StatusCode: ua.StatusBadTooManyOperations}, func(part []*ua.MonitoredItemCreateRequest) ([]*ua.MonitoredItemCreateResult, error) {
		answer, err := call[*ua.CreateMonitoredItemsResponse](ctx, sub.session, &ua.CreateMonitoredItemsRequest{SubscriptionID: sub.id, TimestampsToReturn: ua.TimestampsToReturnServer, ItemsToCreate: part})
		if err != nil {
			return nil, err
		}
		return answer.Results, nil
	})
	for i, r := range results {
		if !isGood(r.StatusCode) {
			sub.feed.Push(sub.points[items[i].RequestedParameters.ClientHandle].name, faulty("the server does not monitor it: %s", statusName(r.StatusCode)))
		}
	}
	return err
}

// follow keeps one Publish open, so that messages come in order and a missing one shows.
func (sub *subscription) follow(ctx context.Context) error {
	var acks []*ua.SubscriptionAcknowledgement
	for next, checked := uint32(1), time.Now(); ; {
		sub.waiting = make(chan published, 1)
		go func(answers chan<- published, request ua.Request) {
			answer, err := exchange[*ua.PublishResponse](sub.session.life, context.Background(), sub.session, request, sub.patience)
			answers <- published{answer, err}
		}(sub.waiting, &ua.PublishRequest{SubscriptionAcknowledgements: acks})
		var answer published
		select {
		case <-ctx.Done():
			return ctx.Err()
		case answer = <-sub.waiting:
		}
		if sub.waiting, acks = nil, nil; answer.err != nil {
			return answer.err
		}
		sub.followReload(ctx)
		message := answer.NotificationMessage
		if answer.SubscriptionID != sub.id {
			continue // the last word on an earlier subscription
		} else if len(message.NotificationData) > 0 {
			if message.SequenceNumber != next && next != 0 {
				return fmt.Errorf("message %d of the subscription was lost", next)
			}
			next, acks = message.SequenceNumber+1, []*ua.SubscriptionAcknowledgement{{SubscriptionID: sub.id, SequenceNumber: message.SequenceNumber}}
		}
		for _, data := range message.NotificationData {
			if changes, ok := data.Value.(*ua.DataChangeNotification); !ok {
				return errors.New("the server has ended the subscription")
			} else if err := sub.push(ctx, changes.MonitoredItems, answer.ResponseHeader.Timestamp); err != nil {
				return err
			}
		}
		if !answer.MoreNotifications {
			sub.feed.Alive()
		}
		if time.Since(checked) > recheckInterval && len(sub.doubtful) > 0 {
			points := tool.Each(slices.Collect(maps.Keys(sub.doubtful)), func(handle uint32) *point { return sub.points[handle] })
			if _, err := sub.device.lookUp(ctx, sub.session, points); err != nil {
				return err
			}
			checked = time.Now()
		}
	}
}

// followReload goes over to the device's successor, where a reload has left the subscription running.
func (sub *subscription) followReload(ctx context.Context) {
	old := sub.device
	next := old.serving.Load().byName[old.name]
	if next == old || next == nil || !slices.EqualFunc(sub.points, next.points, func(a, b *point) bool { return a.Source.String() == b.Source.String() }) {
		return
	}
	if s, _, err := next.bind(ctx); err == nil && s == sub.session {
		sub.device, sub.points = next, next.points
	}
}

// drain awaits the open Publish, which would otherwise take the next subscription's first message.
func (sub *subscription) drain() error {
	select {
	case <-sub.waiting:
		return nil
	case <-time.After(time.Second):
		return errors.New("the subscription is being replaced")
	}
}

// push dates each value by its age on the server's clock, which may be years off.
func (sub *subscription) push(ctx context.Context, changes []*ua.MonitoredItemNotification, sent time.Time) error {
	now := time.Now()
	changes = slices.DeleteFunc(changes, func(c *ua.MonitoredItemNotification) bool { return int(c.ClientHandle) >= len(sub.points) })
	var redefined []*point
	for _, c := range changes {
		if c.Value.Status&semanticsChanged != 0 {
			redefined = append(redefined, sub.points[c.ClientHandle])
		}
	}
	if redefined != nil {
		if _, err := sub.device.lookUp(ctx, sub.session, redefined); err != nil {
			return err
		}
	}
	_, nodes := sub.device.current()
	sub.feed.Together(func() {
		for _, c := range changes {
			p := sub.points[c.ClientHandle]
			sample := nodes[p].sample(c.Value)
			if sample.Time = now; !c.Value.ServerTimestamp.IsZero() && !sent.IsZero() {
				sample.Time = now.Add(-sent.Sub(c.Value.ServerTimestamp))
			}
			if c.Value.Status == ua.StatusBadNodeIDUnknown {
				sub.doubtful[c.ClientHandle] = true
			}
			sub.feed.Push(p.name, sample)
		}
	})
	return nil
}
