package mcp

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/connlimit"
	"github.com/plantbus/plantbus/sdk/tool"
)

// statelessVersion is the first revision of MCP without sessions.
const statelessVersion = "2026-07-28"

type httpServer struct {
	f         *facade
	listener  net.Listener
	anonymous bool
	replica   bool
	sessions  *sessions
	// requests counts open requests and streams, and commands those that came when there were too many.
	requests, commands tally
	// The MCP library needs one handler for each generation of the protocol.
	stateful, stateless http.Handler
	// streams ends when the open streams must.
	streams context.Context
}

func newHTTPServer(f *facade, options Options) *httpServer {
	handler := func(stateless bool) http.Handler {
		return gosdk.NewStreamableHTTPHandler(func(*http.Request) *gosdk.Server { return f.server }, &gosdk.StreamableHTTPOptions{
			Stateless: stateless, JSONResponse: true, MaxRequestBodyBytes: maxMessage, PropagateRequestCancellation: true,
		})
	}
	s := &httpServer{
		f: f, listener: options.Listener, anonymous: options.Anonymous, replica: options.Replica,
		sessions: newSessions(f.limits), stateful: handler(false), stateless: handler(true),
	}
	f.server.AddReceivingMiddleware(s.enrol)
	return s
}

func (s *httpServer) serve(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	streams, endStreams := context.WithCancel(context.WithoutCancel(ctx))
	defer endStreams()
	s.streams = streams
	mux := http.NewServeMux()
	mux.Handle("/mcp", s.admit(s.serveMCP))
	mux.Handle("/mcp/{$}", s.admit(s.serveMCP))
	if s.replica {
		mux.HandleFunc("/sse", func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusNotFound, "no_sessions", "this facade is one of several, and legacy SSE needs a session: use /mcp")
		})
	} else {
		mux.Handle("GET /sse", s.admit(s.openSSE))
		mux.Handle("POST /sse", s.admit(s.postSSE))
	}
	mux.HandleFunc("GET "+metadataPath, s.f.guests.serveMetadata)
	mux.HandleFunc("GET "+metadataPath+"/", s.f.guests.serveMetadata)
	mux.HandleFunc("GET /readyz", s.ready)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	server := &http.Server{
		Handler:     http.NewCrossOriginProtection().Handler(refuseWebPages(unbuffered(mux))),
		ReadTimeout: 30 * time.Second, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ConnState: closeUnused(ctx), ConnContext: connlimit.WithConn,
		ErrorLog: slog.NewLogLogger(s.f.log.Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	var err error
	select {
	case err = <-failed:
		stop()
	case <-ctx.Done():
	}

	go func() {
		defer endStreams()
		s.awaitCalls(streams)
	}()
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		_ = server.Shutdown(context.WithoutCancel(ctx)) // Close, below, ends it
	}()
	s.f.drain(answered)
	_ = server.Close()
	s.f.env.Conn.Close()
	for session := range s.f.server.Sessions() {
		_ = session.Close()
	}
	return err
}

// unbuffered tells a proxy such as nginx to pass each event of a stream on at once.
func unbuffered(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Accel-Buffering", "no")
		next.ServeHTTP(w, r)
	})
}

// awaitCalls returns once no tool call has run for a moment, or at once if none
// is running. A client gives up on its calls when its stream ends, even on one
// whose answer has just arrived.
func (s *httpServer) awaitCalls(ctx context.Context) {
	for quietAt := time.Now(); ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		if s.f.calls.Load() > 0 {
			quietAt = time.Now().Add(flushTimeout / 2)
		} else if !time.Now().Before(quietAt) {
			return
		}
	}
}

// closeUnused closes, when ctx ends, the connections that have carried no
// request yet. Clients keep such spares, and Shutdown would wait for them.
func closeUnused(ctx context.Context) func(net.Conn, http.ConnState) {
	var mu sync.Mutex
	unused := map[net.Conn]func() bool{}
	return func(conn net.Conn, state http.ConnState) {
		mu.Lock()
		defer mu.Unlock()
		if state == http.StateNew {
			unused[conn] = context.AfterFunc(ctx, func() { _ = conn.Close() })
		} else if spare, ok := unused[conn]; ok {
			spare()
			delete(unused, conn)
		}
	}
}

func (s *httpServer) ready(w http.ResponseWriter, _ *http.Request) {
	reasons, status := s.f.env.Client().Unready(), http.StatusOK
	if len(reasons) > 0 {
		status = http.StatusServiceUnavailable
	}
	respond(w, status, struct {
		Ready   bool     `json:"ready"`
		Reasons []string `json:"reasons"`
	}{len(reasons) == 0, tool.List(reasons)})
}

func respond(w http.ResponseWriter, status int, body any) {
	data, _ := encode(body) // only strings and bools come here
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n'))
}

func refuse(w http.ResponseWriter, status int, code, format string, args ...any) {
	respond(w, status, contracts.Errorf(code, format, args...))
}

func (s *httpServer) serveMCP(w http.ResponseWriter, r *http.Request) {
	id := r.Header.Get("Mcp-Session-Id")
	switch {
	case s.replica || r.Header.Get("Mcp-Protocol-Version") >= statelessVersion:
		s.serveDirect(w, r, s.stateless)
	case id == "":
		s.stateful.ServeHTTP(w, r)
	default:
		s.inSession(w, r, id, func(*session) { s.serveDirect(w, r, s.stateful) })
	}
}

// inSession calls serve if the caller is who opened the session. Anyone else
// learns no more than if it did not exist, and can open one of their own.
func (s *httpServer) inSession(w http.ResponseWriter, r *http.Request, id string, serve func(*session)) {
	found := s.sessions.enter(id, callerOf(r.Context()))
	if found == nil {
		refuse(w, http.StatusNotFound, "unknown_session", "you have no session with this id: it has ended, or is another's; initialize a new one")
		return
	}
	defer s.sessions.leave(found)
	serve(found)
}

// enrol records a streamable session as it is initialized.
func (s *httpServer) enrol(next gosdk.MethodHandler) gosdk.MethodHandler {
	return func(ctx context.Context, method string, req gosdk.Request) (gosdk.Result, error) {
		opened, ok := req.GetSession().(*gosdk.ServerSession)
		if ok && method == "initialize" && opened.ID() != "" && opened.InitializeParams() == nil {
			entry := &session{id: opened.ID(), owner: callerOf(ctx), close: func() { _ = opened.Close() }}
			if err := s.sessions.add(entry); err != nil {
				return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: err.Error()}
			}
			defer s.sessions.leave(entry)
			go func() {
				_ = opened.Wait()
				s.sessions.remove(entry)
			}()
		}
		return next(ctx, method, req)
	}
}
