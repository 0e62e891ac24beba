package sdk

import (
	"context"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
)

// Deviceless is the [Driver] of a service that owns no device, such as one that
// only watches the plant. Every field may be left out. The service reports
// trouble with [Env.SetProblem].
type Deviceless struct {
	// Tools are announced, and agents can call them.
	Tools []Operation
	// Costly are the ops at which callers take turns, as a search of a database needs. [contracts.OpCall] stands for all the tools.
	Costly []string
	// Queries answer other services, by the query's op. Agents do not see them.
	Queries map[string]Handler
	// Alarms returns those that the service has active.
	Alarms func() []contracts.Alarm
	// Work runs while the service is on the bus, and must return once ctx has
	// ended. When it returns, [Env.Serve] stops and returns its error.
	Work func(ctx context.Context) error
}

// Handler answers a query. It is made by [Answer].
type Handler func(context.Context, contracts.Query) (any, error)

// Answer makes a handler that decodes a query's arguments into an In. Out must encode as JSON.
func Answer[In, Out any](answer func(context.Context, In) (Out, error)) Handler {
	return func(ctx context.Context, query contracts.Query) (any, error) { return bus.Handle(ctx, query, answer) }
}

// Describe implements [Driver].
func (Deviceless) Describe(context.Context) ([]contracts.Device, error) { return nil, nil }

// Read implements [Driver]. It is never called.
func (Deviceless) Read(context.Context, string, []string) ([]Sample, error) { return nil, nil }

// Operations implements [Operator].
func (d Deviceless) Operations() []Operation { return d.Tools }

// Answerer is a [Driver] with queries of its own, by op, which agents do not see. It is asked once, and not again after a reload.
type Answerer interface {
	Answers() map[string]Handler
}

// serveQueries adds a [Deviceless] service's own queries to those of every driver.
func (s *service) serveQueries(ctx context.Context, driver Driver) {
	own, _ := driver.(Deviceless)
	if other, ok := driver.(Answerer); ok {
		own.Queries = other.Answers()
	}
	s.env.ServeQueries(ctx, func(ctx context.Context, query contracts.Query) (any, error) {
		if answer := own.Queries[query.Op]; answer != nil {
			return answer(ctx, query)
		}
		if query.Op == contracts.OpAlarms && own.Alarms != nil {
			return append([]contracts.Alarm{}, own.Alarms()...), nil
		}
		return s.answer(ctx, query)
	}, own.Costly...)
}

// work returns when the service is to stop.
func (s *service) work(ctx context.Context) error {
	if own, _ := s.current().driver.(Deviceless); own.Work != nil {
		return own.Work(ctx)
	}
	<-ctx.Done()
	return nil
}
