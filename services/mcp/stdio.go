package mcp

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
)

// stdioServer serves one client as the agent whose key the facade holds.
type stdioServer struct {
	f     *facade
	agent caller
	in    io.ReadCloser
	out   io.WriteCloser
}

func newStdioServer(f *facade, credentials contracts.Credentials, options Options) (*stdioServer, error) {
	key, _ := credentials.PrivateKey.Public().(ed25519.PublicKey)
	s := &stdioServer{f, caller{name: credentials.Name, key: string(key)}, options.Stdin, options.Stdout}
	registry, err := f.env.Conn.Registry()
	if err != nil {
		return nil, err
	}
	// A model must never hold a person's key, nor one that speaks for others.
	if p, ok := registry.Principals[s.agent.name]; ok && p.Kind != contracts.KindAgent {
		return nil, fmt.Errorf("%s is a %s, and MCP on standard input runs only as an agent: name one with --as (see `plantbus agent add`)", s.agent.name, p.Kind)
	}
	if err := f.checkCaller(s.agent); err != nil {
		return nil, err
	}
	f.server.AddReceivingMiddleware(s.refuseRevoked)
	return s, nil
}

func (s *stdioServer) refuseRevoked(next gosdk.MethodHandler) gosdk.MethodHandler {
	return func(ctx context.Context, method string, req gosdk.Request) (gosdk.Result, error) {
		if err := s.f.checkCaller(s.agent); err != nil {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: err.Error()}
		}
		return next(ctx, method, req)
	}
}

func (s *stdioServer) serve(ctx context.Context) error {
	conn := newLineConn(s.in, s.out)
	defer conn.Close()
	session, err := s.f.server.Connect(withCaller(ctx, s.agent), newDuplex(ctx, conn, s.f.limits.requests), nil)
	if err != nil {
		return err
	}
	var cause error
	ended := make(chan struct{})
	go func() {
		cause = session.Wait()
		close(ended)
	}()
	select {
	case <-ended:
		if errors.Is(cause, syscall.EPIPE) || errors.Is(cause, io.ErrClosedPipe) {
			return nil // the client has gone
		}
		return cause
	case <-ctx.Done():
		s.f.drain(ended)
		return nil
	}
}
