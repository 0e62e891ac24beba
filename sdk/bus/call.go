package bus

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/plantbus/plantbus/contracts"
)

// defaultPatience bounds a call whose context has no deadline.
const defaultPatience = 30 * time.Second

// reportPatience is short, since a service repeats a report until it is answered.
const reportPatience = 2 * time.Second

// call waits for one reply. The channel is closed when none can come any more.
type call struct {
	service string
	reply   chan []byte
}

// Ask sends a query to a service and decodes its result into a T. The answer
// is only as trustworthy as the broker; see [AskSigned].
//
// Every error is a [*contracts.Error]. A service that is offline gives
// [contracts.CodeServiceOffline] at once.
func Ask[T any](ctx context.Context, c *Conn, service, op string, args any) (T, error) {
	return ask[T](ctx, c, service, contracts.Query{Op: op}, args)
}

// AskSigned is [Ask] for an answer that the service has signed for this very query.
func AskSigned[T any](ctx context.Context, c *Conn, service, op string, args any) (T, error) {
	return ask[T](ctx, c, service, contracts.Query{Op: op, Nonce: rand.Text()}, args)
}

func ask[T any](ctx context.Context, c *Conn, service string, query contracts.Query, args any) (result T, err error) {
	if args != nil {
		query.Args, err = json.Marshal(args)
	}
	payload, encodeErr := json.Marshal(query)
	if err = errors.Join(err, encodeErr); err != nil {
		return result, contracts.AsError(err, contracts.CodeInvalidArguments)
	}
	var answer contracts.Answer
	if query.Nonce != "" {
		answer, err = c.CallSigned(ctx, service, payload, contracts.ChannelQuery, service)
	} else {
		answer, err = c.callPlain(ctx, service, payload)
	}
	switch {
	case err != nil:
		return result, err
	case answer.Error != nil:
		return result, answer.Error
	case query.Nonce != "":
		err = contracts.DecodeStrict(answer.Result, &result)
	default:
		err = json.Unmarshal(answer.Result, &result)
	}
	if err != nil {
		return result, badAnswer(service, err)
	}
	return result, nil
}

func (c *Conn) callPlain(ctx context.Context, service string, payload []byte) (answer contracts.Answer, err error) {
	reply, err := c.exchange(ctx, service, payload, contracts.ChannelQuery, service)
	if err != nil {
		return answer, err
	}
	if err := json.Unmarshal(reply, &answer); err != nil {
		return answer, badAnswer(service, err)
	}
	return answer, nil
}

// CallSigned publishes payload once, and waits for the answer that service
// signs for it. An error with [contracts.CodeNoAnswer] means that the message
// may have arrived; with any other, it was not sent.
func (c *Conn) CallSigned(ctx context.Context, service string, payload []byte, channel contracts.Channel, name string) (contracts.Answer, error) {
	reply, err := c.exchange(ctx, service, payload, channel, name)
	if err != nil {
		return contracts.Answer{}, err
	}
	answer, err := Verify[contracts.Answer](c, service, reply)
	if err == nil && answer.To != contracts.Digest(payload) {
		err = errors.New("it answers another message")
	}
	if err != nil {
		return contracts.Answer{}, badAnswer(service, err)
	}
	return answer, nil
}

// Report signs a service's word to the policy, and returns nil once that has taken it.
func (c *Conn) Report(ctx context.Context, report contracts.Signable) error {
	signed, err := c.Sign(report)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, reportPatience)
	defer cancel()
	answer, err := c.CallSigned(ctx, contracts.Policy, signed.Bytes(), contracts.ChannelRequest, c.Name())
	if err == nil && answer.Error != nil {
		return answer.Error
	}
	return err
}

// Verify opens a message that a service has signed. The policy's key comes
// from the credentials, and any other from the registry.
func Verify[T contracts.Signable](c *Conn, service string, payload []byte) (message T, err error) {
	envelope, err := contracts.ParseEnvelope(payload)
	if err != nil {
		return message, err
	}
	if service == contracts.Policy {
		return contracts.Open[T](envelope, c.config.Credentials.PolicyKey)
	}
	registry, err := c.Registry()
	if err != nil {
		return message, err
	}
	signer := registry.Principals[service]
	if signer.Kind != contracts.KindService {
		return message, fmt.Errorf("no service named %.80q is in the registry", service)
	}
	return contracts.Open[T](envelope, signer.PublicKey)
}

func badAnswer(service string, cause error) error {
	return contracts.Errorf(contracts.CodeNoAnswer, "the answer from %s cannot be trusted: %v", service, cause)
}

// exchange correlates replies itself, because paho's rpc extension loses fast ones.
func (c *Conn) exchange(ctx context.Context, service string, payload []byte, channel contracts.Channel, name string) ([]byte, error) {
	if len(payload) > 2*contracts.MaxRequest {
		return nil, contracts.Errorf(contracts.CodeTooLarge, "the message has %d bytes, and the limit is %d", len(payload), 2*contracts.MaxRequest)
	}
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, defaultPatience)
		defer cancel()
	}
	id, waiting := rand.Text(), &call{service: service, reply: make(chan []byte, 1)}
	c.mu.Lock()
	connected, online := c.client != nil, service == "" || c.presence[service].Online
	problem := c.presence[service].Problem
	c.calls[id] = waiting
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.calls, id)
	}()
	if connected && !online && problem != "" {
		return nil, contracts.Errorf(contracts.CodeServiceOffline, "the service %s is down: %s", service, problem)
	}
	if connected && !online {
		return nil, contracts.Errorf(contracts.CodeServiceOffline, "the service %s is offline; try again when it is back", service)
	}
	properties := &paho.PublishProperties{ResponseTopic: contracts.Topic(c.Site(), contracts.ChannelReply, c.Name()), CorrelationData: []byte(id)}
	if channel == contracts.ChannelQuery {
		properties.User = c.introduce(ctx, service)
	}
	err := c.send(&paho.Publish{Topic: contracts.Topic(c.Site(), channel, name), Payload: payload, Properties: properties})
	if err != nil {
		return nil, contracts.AsError(err, contracts.CodeNoAnswer)
	}
	select {
	case reply, ok := <-waiting.reply:
		if !ok {
			return nil, contracts.Errorf(contracts.CodeNoAnswer, "contact with %s was lost before it answered", service)
		}
		return reply, nil
	case <-ctx.Done():
		return nil, contracts.Errorf(contracts.CodeNoAnswer, "%s did not answer in time", service)
	}
}

func (c *Conn) receiveReply(m Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiting, ok := c.calls[string(m.correlation)]; ok {
		delete(c.calls, string(m.correlation))
		waiting.reply <- m.Payload
	}
}

// abandonCalls is called with c.mu held.
func (c *Conn) abandonCalls(lost func(*call) bool) {
	for id, waiting := range c.calls {
		if lost(waiting) {
			delete(c.calls, id)
			close(waiting.reply)
		}
	}
}
