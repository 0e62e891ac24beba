package bus

import (
	"context"
	"encoding/json"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/plantbus/plantbus/contracts"
)

const (
	maxQueriesAtOnce = 1024
	queryTimeout     = 25 * time.Second
	// A signed answer is base64 inside its envelope, and so a third larger.
	maxResult = contracts.MaxMessage/4*3 - 4096
)

// ServeQueries has answer called, concurrently, for each query to this service.
// Its result is encoded as JSON, and signed if the query asks for that.
func (c *Conn) ServeQueries(ctx context.Context, answer func(context.Context, contracts.Query) (any, error)) {
	slots := make(chan struct{}, maxQueriesAtOnce)
	c.Subscribe(func(m Message) {
		var query contracts.Query
		refuse := func(code, format string, args ...any) {
			c.reply(m, query.Nonce != "", nil, contracts.Errorf(code, format, args...))
		}
		if m.Retained {
			return
		}
		if len(m.Payload) > 2*contracts.MaxRequest {
			refuse(contracts.CodeTooLarge, "the query has %d bytes, and the limit is %d", len(m.Payload), 2*contracts.MaxRequest)
			return
		}
		if err := json.Unmarshal(m.Payload, &query); err != nil {
			refuse(contracts.CodeInvalidArguments, "malformed query: %v", err)
			return
		}
		select {
		case slots <- struct{}{}:
		default:
			refuse(contracts.CodeBusy, "%s is answering %d queries already; try again", c.Name(), maxQueriesAtOnce)
			return
		}
		c.stopped.Go(func() {
			defer func() { <-slots }()
			ctx, cancel := context.WithTimeout(ctx, queryTimeout)
			defer cancel()
			result, err := answer(ctx, query)
			c.reply(m, query.Nonce != "", result, err)
		})
	}, contracts.ChannelQuery, c.Name())
}

// Handle decodes a query's arguments, and calls answer with them.
func Handle[In, Out any](ctx context.Context, query contracts.Query, answer func(context.Context, In) (Out, error)) (any, error) {
	var args In
	if len(query.Args) > 0 {
		if err := json.Unmarshal(query.Args, &args); err != nil {
			return nil, contracts.Errorf(contracts.CodeInvalidArguments, "malformed arguments for %s: %v", query.Op, err)
		}
	}
	return answer(ctx, args)
}

// ReplySigned answers m with result, or with err if that is not nil. A reply
// that cannot be sent is dropped, and the caller's wait runs out.
func (c *Conn) ReplySigned(m Message, result any, err error) { c.reply(m, true, result, err) }

func (c *Conn) reply(m Message, signed bool, result any, err error) {
	// The caller chooses the topic, and must not make the policy publish on one that only it may.
	channel, names, ok := contracts.SplitTopic(c.Site(), m.replyTo)
	if !ok || channel != contracts.ChannelReply || len(names) != 1 || contracts.CheckName(names[0]) != nil {
		return
	}
	var answer contracts.Answer
	if err == nil {
		answer.Result, err = json.Marshal(result)
	}
	if len(answer.Result) > maxResult {
		err = contracts.Errorf(contracts.CodeTooLarge, "the answer would have %d bytes, and the limit is %d; ask for less", len(answer.Result), maxResult)
	}
	if err != nil {
		answer = contracts.Answer{Error: contracts.AsError(err, contracts.CodeInternal)}
	}
	var payload []byte
	if signed {
		answer.To = contracts.Digest(m.Payload)
		var envelope contracts.Envelope
		envelope, err = c.Sign(answer)
		payload = envelope.Bytes()
	} else {
		payload, err = json.Marshal(answer)
	}
	if err == nil {
		err = c.send(&paho.Publish{Topic: m.replyTo, Payload: payload, Properties: &paho.PublishProperties{CorrelationData: m.correlation}})
	}
	if err != nil {
		c.log.Debug("a reply was dropped", "to", m.replyTo, "cause", err)
	}
}
