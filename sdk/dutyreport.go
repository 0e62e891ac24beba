package sdk

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

const reportRetry = time.Second

// report tells the policy of each return until it has been journaled.
func (ds *duties) report(ctx context.Context) {
	for {
		var retry <-chan time.Time
		if !ds.reportAll(ctx) {
			retry = time.After(reportRetry)
		}
		select {
		case <-retry:
		case <-ds.news:
		case <-ctx.Done():
			return
		}
	}
}

func (ds *duties) reportAll(ctx context.Context) (allJournaled bool) {
	ds.mu.Lock()
	returned := slices.DeleteFunc(slices.Clone(ds.list), func(d *duty) bool { return d.Status == "" })
	ds.mu.Unlock()
	for _, d := range returned {
		if !ds.reportOne(ctx, d) {
			return false
		}
		ds.drop(d)
	}
	return true
}

func (ds *duties) reportOne(ctx context.Context, d *duty) (journaled bool) {
	conn := ds.service.conn
	envelope, err := conn.Sign(d.Return)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*reportRetry)
	defer cancel()
	answer, err := conn.CallSigned(ctx, contracts.Policy, envelope.Bytes(), contracts.ChannelRequest, conn.Name())
	return err == nil && answer.Error == nil
}

// raise starts an alarm on a duty that is still open and has none of that kind.
func (ds *duties) raise(d *duty, kind, detail string) {
	alarm := contracts.Alarm{Kind: kind, Target: d.Device + "/" + d.Point, Active: true, Detail: detail, Time: time.Now()}
	ds.mu.Lock()
	isNew := d.Status == "" && slices.Contains(ds.list, d) && (d.alarm == nil || d.alarm.Kind != kind)
	if isNew {
		d.alarm = &alarm
	}
	ds.mu.Unlock()
	if isNew {
		ds.service.log.Error("alarm: "+detail, "target", alarm.Target, "command", d.CommandID)
		ds.publishAlarm(alarm)
	}
}

func (ds *duties) clearAlarm(d *duty) {
	ds.mu.Lock()
	alarm := d.alarm
	d.alarm = nil
	ds.mu.Unlock()
	if alarm != nil {
		ds.publishAlarm(contracts.Alarm{Kind: alarm.Kind, Target: alarm.Target, Detail: "the timed write has ended", Time: time.Now()})
	}
}

func (ds *duties) activeAlarms() []contracts.Alarm {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	active := []contracts.Alarm{}
	for _, d := range ds.list {
		if d.alarm != nil {
			active = append(active, *d.alarm)
		}
	}
	return active
}

// repeatAlarms is for a new connection: the bus may have been away when they began.
func (ds *duties) repeatAlarms() {
	for _, alarm := range ds.activeAlarms() {
		ds.publishAlarm(alarm)
	}
}

func (ds *duties) publishAlarm(alarm contracts.Alarm) {
	conn := ds.service.conn
	if payload, err := json.Marshal(alarm); err == nil {
		_ = conn.Publish(payload, contracts.ChannelEvent, conn.Name(), contracts.EventAlarm) // see repeatAlarms
	}
}
