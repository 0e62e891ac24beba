package sdk

import (
	"context"
	"slices"
	"time"

	"github.com/plantbus/plantbus/sdk/wait"
)

const reportRetry = time.Second

func (tws *timedWrites) wakeReport() { wait.Wake(tws.news) }

// report tells the policy of each return until it has been journaled, and saves
// the list once a disk that has failed takes it.
func (tws *timedWrites) report(ctx context.Context) {
	for {
		var retry <-chan time.Time
		if journaled := tws.reportAll(ctx); tws.store.catchUp(tws.snapshot) != nil || !journaled {
			retry = time.After(reportRetry)
		}
		select {
		case <-retry:
		case <-tws.news:
		case <-ctx.Done():
			return
		}
	}
}

func (tws *timedWrites) reportAll(ctx context.Context) (allJournaled bool) {
	tws.mu.Lock()
	returned := slices.DeleteFunc(slices.Clone(tws.list), func(tw *timedWrite) bool { return tw.Status == "" })
	tws.mu.Unlock()
	for _, tw := range returned {
		if tws.service.conn.Report(ctx, tw.Return) != nil {
			return false
		}
		tws.drop(tw)
	}
	return true
}
