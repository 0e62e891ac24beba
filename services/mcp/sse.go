package mcp

import (
	"crypto/rand"
	"net/http"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
)

// openSSE serves a legacy session. The library's handler would let any caller post to it.
func (s *httpServer) openSSE(w http.ResponseWriter, r *http.Request) {
	id := rand.Text()
	transport := &gosdk.SSEServerTransport{Endpoint: "/sse?sessionid=" + id, Response: w, MaxRequestBodyBytes: maxMessage}
	entry := &session{id: id, owner: callerOf(r.Context()), sse: transport}
	if err := s.sessions.add(entry); err != nil {
		refuse(w, http.StatusTooManyRequests, contracts.CodeBusy, "%v", err)
		return
	}
	defer s.sessions.remove(entry)
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache")
	conn, err := transport.Connect(r.Context())
	if err != nil {
		return // the client has gone
	}
	if opened, err := s.f.server.Connect(r.Context(), newDuplex(r.Context(), conn, s.f.limits.requests), nil); err == nil {
		_ = opened.Wait()
	}
}

func (s *httpServer) postSSE(w http.ResponseWriter, r *http.Request) {
	id := r.URL.Query().Get("sessionid")
	if id == "" {
		// With this status, a client that tries streamable HTTP first falls back to SSE.
		w.Header().Set("Allow", http.MethodGet)
		refuse(w, http.StatusMethodNotAllowed, "unknown_session", "GET /sse opens a legacy session; streamable HTTP is at /mcp")
		return
	}
	s.inSession(w, r, id, func(found *session) {
		if found.sse == nil {
			refuse(w, http.StatusNotFound, "unknown_session", "this session was opened on /mcp")
			return
		}
		found.sse.ServeHTTP(w, r)
	})
}
