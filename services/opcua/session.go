package opcua

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uacp"
	"github.com/gopcua/opcua/uasc"

	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/sdk/wait"
)

// mostAtOnce is how many nodes one request names, unless the server takes fewer.
const mostAtOnce = 1000

var errSilent, errClosed = errors.New("the server does not answer"), errors.New("the connection was closed")

// session is one connection, from its start to its end. It uses the library's secure channel and not its
// client, which checks no certificate and can stall when it reconnects.
type session struct {
	login
	channel *uasc.SecureChannel
	// isDowngraded is checked at each answer, since the library takes its policy from the server whenever it renews the channel.
	isDowngraded func() bool
	token        atomic.Pointer[ua.NodeID]
	life         context.Context
	end          context.CancelCauseFunc
	closed       chan struct{}
	// answers counts the responses, to tell a slow request from a silent link.
	answers atomic.Uint64

	// server tells a running server from any other, whatever its address.
	server string
	most   struct{ reads, browses, paths, items int }

	mu         sync.Mutex
	namespaces []string
	listings   map[string]listing
	types      map[string]facts
}

func open(life context.Context, l login, cfg *uasc.Config) (*session, error) {
	ctx, cancel := context.WithTimeout(life, l.Timeout)
	defer cancel()
	conn, err := uacp.Dial(ctx, l.Endpoint)
	if err != nil {
		return nil, fmt.Errorf("no OPC UA connection: %w", err)
	}
	cfg.Lifetime, cfg.RequestTimeout = uint32(time.Hour.Milliseconds()), l.Timeout
	failures, s := make(chan error, 16), &session{login: l, closed: make(chan struct{}), listings: map[string]listing{}, types: map[string]facts{}}
	if s.channel, err = uasc.NewSecureChannel(l.Endpoint, conn, cfg, failures); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	policy := cfg.SecurityPolicyURI
	s.isDowngraded = func() bool { return cfg.SecurityPolicyURI != policy }
	s.life, s.end = context.WithCancelCause(life)
	go s.watch(conn, failures)
	if err := s.channel.Open(s.life); err != nil {
		s.end(err)
		<-s.closed
		return nil, fmt.Errorf("no secure channel: %w", context.Cause(s.life))
	}
	return s, nil
}

// watch ends the session when its channel fails, and gives it back to the server when it ends.
func (s *session) watch(conn *uacp.Conn, failures <-chan error) {
	defer close(s.closed)
	for s.life.Err() == nil {
		select {
		case <-s.life.Done():
		case err := <-failures:
			if !isTooLarge(err) && !is(err, ua.StatusBadSubscriptionIDInvalid) {
				s.end(fmt.Errorf("the connection was lost: %w", err))
			}
		}
	}
	if errors.Is(context.Cause(s.life), errSilent) {
		_ = conn.SetLinger(0) // a write that has not left yet must not leave later
		_ = conn.Close()
	} else if token := s.token.Load(); token != nil {
		_ = s.channel.SendRequestWithTimeout(context.Background(), &ua.CloseSessionRequest{DeleteSubscriptions: true}, token, time.Second/2, func(ua.Response) error { return nil })
	}
	_, _ = s.channel.Close(), conn.Close()
}

func (s *session) close() {
	s.end(nil)
	<-s.closed
}

func (s *session) keepAlive() {
	for wait.Sleep(s.life, sessionTimeout/3) {
		_ = s.readNamespaces(s.life) // silence ends the session
	}
}

func call[R ua.Response](ctx context.Context, s *session, request ua.Request) (R, error) {
	return exchange[R](ctx, context.Background(), s, request, s.Timeout)
}

// exchange sends a request once, unless sending has ended, and awaits its answer until ctx ends. The two
// are apart because the library breaks the channel when it gives up on a request that it has numbered.
func exchange[R ua.Response](ctx, sending context.Context, s *session, request ua.Request, timeout time.Duration) (none R, _ error) {
	if err := cmp.Or(context.Cause(s.life), ctx.Err()); err != nil {
		return none, err
	}
	var response R
	done := make(chan error, 1)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				s.end(fmt.Errorf("the OPC UA library failed: %v", cause))
			}
		}()
		before, typed := s.answers.Load(), false
		err := s.channel.SendRequestWithTimeout(sending, request, s.token.Load(), timeout, func(r ua.Response) error {
			s.answers.Add(1)
			response, typed = r.(R)
			return nil
		})
		if err == nil && s.isDowngraded() {
			err = errors.New("the server has changed the security policy")
			s.end(err)
		} else if err == nil && !typed {
			err = ua.StatusBadUnknownResponse
		} else if errors.Is(err, io.EOF) {
			err = errClosed
			s.end(err)
		} else if errors.Is(err, context.DeadlineExceeded) || is(err, ua.StatusBadTimeout) && s.answers.Load() == before {
			err = errSilent
			s.end(err)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return response, err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-s.life.Done():
		return none, context.Cause(s.life)
	}
}

func is(err error, statuses ...ua.StatusCode) bool {
	status, ok := errors.AsType[ua.StatusCode](err)
	return ok && slices.Contains(statuses, status&^0xffff)
}

func isTooLarge(err error) bool {
	return is(err, ua.StatusBadEncodingLimitsExceeded, ua.StatusBadResponseTooLarge, ua.StatusBadRequestTooLarge, ua.StatusBadTooManyOperations) ||
		err != nil && (strings.Contains(err.Error(), "too many chunk") || strings.HasPrefix(err.Error(), "opcua: message too large"))
}

// inParts asks about items in as many requests as it takes. One that is too large even alone gets the result failed.
func inParts[In, Out any](items []In, most int, failed Out, ask func([]In) ([]Out, error)) (all []Out, _ error) {
	for part := range slices.Chunk(items, max(most, 1)) {
		results, err := ask(part)
		if isTooLarge(err) && len(part) > 1 {
			results, err = inParts(part, (len(part)+1)/2, failed, ask)
		} else if isTooLarge(err) {
			results, err = []Out{failed}, nil
		}
		if err == nil && len(results) != len(part) {
			err = fmt.Errorf("the server gave %d results for %d nodes", len(results), len(part))
		}
		if err != nil {
			return nil, err
		}
		all = append(all, results...)
	}
	return all, nil
}

func standard(n uint32) *ua.NodeID { return ua.NewNumericNodeID(0, n) }

func attribute(node *ua.NodeID, which ua.AttributeID) *ua.ReadValueID {
	return &ua.ReadValueID{NodeID: node, AttributeID: which, DataEncoding: &ua.QualifiedName{}}
}

func valueOf(node *ua.NodeID) *ua.ReadValueID { return attribute(node, ua.AttributeIDValue) }

// read has a MaxAge of zero, which tells a gateway to ask its device.
func (s *session) read(ctx context.Context, items ...*ua.ReadValueID) ([]*ua.DataValue, error) {
	return inParts(items, s.most.reads, &ua.DataValue{Status: ua.StatusBadEncodingLimitsExceeded}, func(part []*ua.ReadValueID) ([]*ua.DataValue, error) {
		answer, err := call[*ua.ReadResponse](ctx, s, &ua.ReadRequest{NodesToRead: part, TimestampsToReturn: ua.TimestampsToReturnNeither})
		if err != nil {
			return nil, err
		}
		return answer.Results, nil
	})
}

// as returns what a good value holds, or the zero T.
func as[T any](v *ua.DataValue) (held T) {
	if isGood(v.Status) && v.Value != nil {
		held, _ = v.Value.Value().(T)
	}
	return held
}

func (s *session) readNamespaces(ctx context.Context) error {
	values, err := s.read(ctx, valueOf(standard(id.Server_NamespaceArray)))
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.namespaces = as[[]string](values[0])
	}
	return err
}

// survey reads the server's limits, which the library would ignore.
func (s *session) survey(application string) error {
	s.most.reads = mostAtOnce
	values, err := s.read(s.life, tool.Each([]uint32{
		id.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead, id.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
		id.Server_ServerCapabilities_OperationLimits_MaxNodesPerTranslateBrowsePathsToNodeIDs, id.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
		id.Server_ServerStatus_StartTime,
	}, func(n uint32) *ua.ReadValueID { return valueOf(standard(n)) })...)
	if err != nil {
		return err
	}
	for i, most := range []*int{&s.most.reads, &s.most.browses, &s.most.paths, &s.most.items} {
		*most = int(min(cmp.Or(as[uint32](values[i]), mostAtOnce), mostAtOnce))
	}
	// Cloned PLCs share their URI, and not the moment of their start.
	s.server = application + " " + as[time.Time](values[4]).Format(time.RFC3339Nano)
	return s.readNamespaces(s.life)
}
