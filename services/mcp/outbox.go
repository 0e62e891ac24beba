package mcp

import (
	"context"
	"sync"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

// outbox takes over the sending of change notifications. The MCP library
// writes them to one session after another, so a client that has stopped
// reading would hold up all the others. Here each session has its own turn,
// and a notification that is still waiting is not queued twice.
type outbox struct {
	mu      sync.Mutex
	waiting map[gosdk.Session]map[notice]gosdk.Request
}

type notice struct{ method, uri string }

func newOutbox() *outbox { return &outbox{waiting: map[gosdk.Session]map[notice]gosdk.Request{}} }

func (o *outbox) queue(send gosdk.MethodHandler) gosdk.MethodHandler {
	return func(ctx context.Context, method string, req gosdk.Request) (gosdk.Result, error) {
		key := notice{method: method}
		switch params := req.GetParams().(type) {
		case *gosdk.ResourceUpdatedNotificationParams:
			key.uri = params.URI
		case *gosdk.ToolListChangedParams:
		default:
			return send(ctx, method, req)
		}
		session := req.GetSession()
		if s, ok := session.(*gosdk.ServerSession); ok && s.InitializeParams() == nil {
			return nil, nil // the library would notify a client that has not said a word yet
		}
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.waiting[session] == nil {
			o.waiting[session] = map[notice]gosdk.Request{}
			go o.deliver(session, send)
		}
		o.waiting[session][key] = req
		return nil, nil
	}
}

func (o *outbox) deliver(session gosdk.Session, send gosdk.MethodHandler) {
	for batch := o.take(session); len(batch) > 0; batch = o.take(session) {
		for key, req := range batch {
			_, _ = send(context.Background(), key.method, req) // a session with no open stream misses it
		}
	}
}

func (o *outbox) take(session gosdk.Session) map[notice]gosdk.Request {
	o.mu.Lock()
	defer o.mu.Unlock()
	batch := o.waiting[session]
	if len(batch) == 0 {
		delete(o.waiting, session)
	} else {
		o.waiting[session] = map[notice]gosdk.Request{}
	}
	return batch
}
