// Package alarms is the service that watches the plant, keeps its alarms and
// tells people, with its tool and its subcommands.
package alarms

import (
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/monitor/metric"
	"github.com/plantbus/plantbus/internal/plant/alerts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
	"github.com/plantbus/plantbus/services/alarms/internal/watch"
)

// period is the time between two evaluations that nobody has asked for.
const period = time.Second

type server struct {
	env      *sdk.Env
	settings atomic.Pointer[settings]
	board    *board
	surveyor *surveyor
	// samples keeps anyone on the bus from flooding the receivers with tests.
	samples *rate.Limiter
	// asked wakes the loop for those who wait on next.
	asked chan struct{}

	mu sync.Mutex
	// next is closed once an evaluation that has not begun yet has ended.
	next chan struct{}
}

// Run watches the plant until ctx ends.
func Run(ctx context.Context, env *sdk.Env) error {
	s := &server{env: env, surveyor: newSurveyor(env), samples: rate.NewLimiter(rate.Every(time.Minute), 10), asked: make(chan struct{}, 1), next: make(chan struct{})}
	first, err := load(env.Plant())
	if err != nil {
		return err
	}
	s.settings.Store(&first)
	env.OnReload(s.prepareReload)
	s.board = newBoard(env.Dir, first.receivers, env.Log)
	env.ExplainReload(func(next *config.Plant) []string { return s.board.explainReload(env.Plant(), next) })
	if err := s.board.open(); err != nil {
		s.board.closed <- err
	}
	defer s.board.close()
	metric.Gauges(env.Metrics, "plantbus_alarms_active", "Alarms that are active and not shelved.", "severity", s.countActive)
	return env.Serve(ctx, sdk.Deviceless{
		Tools: []sdk.Operation{sdk.Query(alerts.Tool, s.activeAlerts)}, Queries: s.queries(), Work: s.work,
		Alarms: func() []contracts.Alarm { return append(s.board.failing(), s.board.ownAlarms()...) },
	})
}

// prepareReload swaps only the settings. The alarms stay on the board, with their delays.
func (s *server) prepareReload(plant *config.Plant) (apply func(), err error) {
	next, err := load(plant)
	return func() {
		s.board.setReceivers(next.receivers)
		s.settings.Store(&next)
	}, err
}

func (s *server) work(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(func() { s.reopen(ctx) })
	background.Go(func() { s.settleOrders(ctx) })
	background.Go(func() { s.board.deliver(ctx, s.env.Reloaded) })
	background.Go(func() { s.followApprovals(ctx) })
	s.watch(ctx)
	return nil
}

// reopen gives the board its file back, whenever it has lost that.
func (s *server) reopen(ctx context.Context) {
	for {
		select {
		case err := <-s.board.closed:
			s.env.Log.Error("alarms work from memory", "cause", err)
			s.env.Retry(ctx, err, s.board.open)
		case <-ctx.Done():
			return
		}
	}
}

func (s *server) countActive(yield func(string, float64)) {
	counts := map[contracts.Severity]float64{contracts.SeverityInfo: 0, contracts.SeverityWarning: 0, contracts.SeverityCritical: 0}
	for _, a := range s.board.list().Alerts {
		counts[a.Severity] += metric.Of(a.Active && !a.IsShelved())
	}
	for severity, count := range counts {
		yield(string(severity), count)
	}
}

// watch makes every evaluation, so that any number of askers share one.
func (s *server) watch(ctx context.Context) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	var history watch.History
	s.env.SetProblem(s.board.save())
	for {
		select {
		case <-ticker.C:
		case <-s.asked:
		case <-ctx.Done():
			return
		}
		s.mu.Lock()
		done := s.next
		s.next = make(chan struct{})
		s.mu.Unlock()

		watched := s.board.withWatches(s.settings.Load().watched, time.Now())
		survey := s.surveyor.survey(ctx, watched)
		if ctx.Err() != nil {
			return // its questions were cut short, which says nothing of the plant
		}
		survey.Time = time.Now()
		s.board.observe(watched.Judge(survey, &history), survey.Time)
		if survey.CutOff == "" {
			s.publish()
		}
		s.env.SetProblem(s.board.save())
		close(done)
	}
}

// wake asks for an evaluation, and returns what is closed when that has ended.
func (s *server) wake() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	wait.Wake(s.asked)
	return s.next
}

// publish sends the transitions that the bus has not had, those from while it was away too.
func (s *server) publish() {
	for {
		t, ok := s.board.unpublished()
		if !ok {
			return
		}
		payload, err := json.Marshal(t)
		if err != nil || s.env.Conn.Publish(payload, contracts.ChannelEvent, s.env.Conn.Name(), contracts.EventTransition) != nil {
			return
		}
		s.board.markPublished(t.Seq)
	}
}
