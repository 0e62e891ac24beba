package mcp

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"
)

// Each line is passed on or refused, and none costs the session the line after it.
func FuzzStdioLines(f *testing.F) {
	f.Add(initializeCall+"\r\n\n[]\nnot json", false)
	f.Add(`{"jsonrpc":"2.0","id":1.5,"result":{}}`+"\n"+`{"jsonrpc":"2.0","id":{}}`, true)
	f.Fuzz(func(t *testing.T, input string, overlong bool) {
		if overlong {
			input += strings.Repeat("x", maxMessage+2)
		}
		input += "\n" + `{"jsonrpc":"2.0","method":"last"}`
		open := 0
		for line := range strings.Lines(input) {
			if strings.TrimSpace(line) != "" {
				open++
			}
		}
		out := new(closer)
		conn := newLineConn(io.NopCloser(strings.NewReader(input)), out)
		defer conn.Close()
		var last []byte
		message, err := conn.Read(t.Context())
		for ; err == nil; message, err = conn.Read(t.Context()) {
			last, _ = json.Marshal(message)
			open--
		}
		for refusal := range bytes.Lines(out.Bytes()) {
			if open--; !json.Valid(refusal) {
				t.Errorf("the refusal %q is not one line of JSON", refusal)
			}
		}
		if open != 0 || !errors.Is(err, io.EOF) || !bytes.Contains(last, []byte(`"last"`)) {
			t.Errorf("%d lines are unaccounted for, the last message is %s, and the session ends with %v", open, last, err)
		}
	})
}
