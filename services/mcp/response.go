package mcp

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// revocationCheck is how often a silent stream's owner is looked up.
const revocationCheck = time.Second

// response bounds each write to a client. If it turns out to be an event
// stream, it is also kept alive, and ends with its owner's token or the facade.
type response struct {
	http.ResponseWriter
	server *httpServer
	caller caller
	// ctx is the request's.
	ctx    context.Context
	cancel context.CancelFunc

	mu        sync.Mutex
	streaming bool
	finished  bool
}

func (r *response) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished {
		return 0, http.ErrHandlerTimeout
	}
	if !r.streaming && r.Header().Get("Content-Type") == "text/event-stream" {
		r.streaming = true
		go r.tend()
	}
	if r.streaming {
		if err := r.server.f.checkCaller(r.caller); err != nil {
			r.cancel()
			return 0, err
		}
	}
	r.extendDeadline()
	return r.ResponseWriter.Write(data)
}

// Flush implements [http.Flusher]. A write that fails ends the request's context.
func (r *response) Flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished {
		_ = http.NewResponseController(r.ResponseWriter).Flush()
	}
}

func (r *response) extendDeadline() {
	_ = http.NewResponseController(r.ResponseWriter).SetWriteDeadline(time.Now().Add(r.server.f.limits.write))
}

func (r *response) tend() {
	defer r.cancel()
	check, keepAlive := time.NewTicker(revocationCheck), time.NewTicker(r.server.f.limits.keepAlive)
	defer check.Stop()
	defer keepAlive.Stop()
	for {
		select {
		case <-check.C:
			if r.server.f.checkCaller(r.caller) != nil {
				return
			}
		case <-keepAlive.C:
			// Proxies, and Node's fetch, drop a stream that stays silent.
			if _, err := r.Write([]byte(": keep-alive\n\n")); err != nil {
				return
			}
			r.Flush()
		case <-r.server.streams.Done():
			return
		case <-r.ctx.Done():
			return
		}
	}
}

// finish is called as the handler returns, after which nothing may write.
func (r *response) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	if r.streaming {
		r.extendDeadline() // for the end of the stream
	}
}
