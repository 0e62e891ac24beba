package mcp

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// lineConn is MCP's stdio transport. The library's own ends the session at a
// line that is malformed or too long; this one refuses the line and goes on.
type lineConn struct {
	in       io.ReadCloser
	messages chan jsonrpc.Message
	// cause is why messages was closed.
	cause  error
	closed chan struct{}
	close  sync.Once

	writing sync.Mutex
	out     io.WriteCloser
}

func newLineConn(in io.ReadCloser, out io.WriteCloser) *lineConn {
	c := &lineConn{in: in, out: out, messages: make(chan jsonrpc.Message), closed: make(chan struct{})}
	go c.readLines()
	return c
}

func (c *lineConn) readLines() {
	defer close(c.messages)
	reader := bufio.NewReaderSize(c.in, maxMessage+len("\r\n"))
	for c.cause == nil {
		var line []byte
		if line, c.cause = reader.ReadSlice('\n'); errors.Is(c.cause, bufio.ErrBufferFull) {
			c.refuse(jsonrpc.CodeInvalidRequest, fmt.Sprintf("the message is longer than the limit of %d bytes", maxMessage))
			for errors.Is(c.cause, bufio.ErrBufferFull) {
				_, c.cause = reader.ReadSlice('\n')
			}
			continue
		}
		if line = bytes.TrimSpace(line); len(line) == 0 {
			continue
		}
		message, err := jsonrpc.DecodeMessage(bytes.Clone(line))
		if err != nil {
			c.refuse(jsonrpc.CodeParseError, fmt.Sprintf("each line must be one JSON-RPC message: %.200v", err))
			continue
		}
		select {
		case c.messages <- message:
		case <-c.closed:
			c.cause = io.EOF
		}
	}
}

func (c *lineConn) refuse(code int64, message string) {
	refusal, _ := json.Marshal(jsonrpc.Error{Code: code, Message: message})              // a number and a string always encode
	_ = c.writeLine(fmt.Appendf(nil, `{"jsonrpc":"2.0","id":null,"error":%s}`, refusal)) // the next answer meets the same error
}

func (c *lineConn) Read(ctx context.Context) (jsonrpc.Message, error) {
	select {
	case message, ok := <-c.messages:
		if !ok {
			return nil, c.cause
		}
		return message, nil
	case <-c.closed:
		return nil, io.EOF
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *lineConn) Write(_ context.Context, message jsonrpc.Message) error {
	line, err := jsonrpc.EncodeMessage(message)
	if err != nil {
		return err
	}
	return c.writeLine(line)
}

func (c *lineConn) writeLine(line []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := c.out.Write(append(line, '\n'))
	return err
}

func (c *lineConn) Close() error {
	c.close.Do(func() {
		close(c.closed)
		_, _ = c.in.Close(), c.out.Close()
	})
	return nil
}

func (c *lineConn) SessionID() string { return "" }
