package mcp

import (
	"crypto/ed25519"
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/client"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/bus"
)

import gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

func TestTheFacadeAnswersACallByItselfJustAsTheLibraryWould(t *testing.T) {
	s := hall(t).serve(Options{})
	session := s.initialize(s.token)
	const meta = `,"_meta":{"io.modelcontextprotocol/protocolVersion":"` + statelessVersion + `","io.modelcontextprotocol/clientCapabilities":{},"io.modelcontextprotocol/clientInfo":{"name":"x","version":"1"}}`
	for _, way := range []struct {
		meta    string
		headers []string
	}{
		{``, []string{"Mcp-Session-Id", session}},
		{`,"_meta":{"progressToken":7}`, []string{"Mcp-Session-Id", session, "Mcp-Protocol-Version", sessionVersion}},
		{``, []string{"Mcp-Session-Id", session, "Mcp-Protocol-Version", "1999-01-01"}},
		{meta, []string{"Mcp-Session-Id", session}},
		{meta, []string{"Mcp-Protocol-Version", statelessVersion, "Mcp-Method", "tools/call", "Mcp-Name", "list_registers"}},
		{meta, []string{"Mcp-Protocol-Version", statelessVersion, "Mcp-Method", "tools/call", "Mcp-Name", "list_plants"}},
		{``, []string{"Mcp-Protocol-Version", statelessVersion, "Mcp-Method", "tools/call", "Mcp-Name", "list_registers"}},
	} {
		call := rpc(5, "tools/call", `{"name":"list_registers","arguments":{"device":"hall"}`+way.meta+`}`)
		for _, edit := range [][2]string{
			{"", ""}, {`"hall"`, `"<hall\u2028>"`}, {`"device"`, `"devise"`}, {`{"device":"hall"}`, `null`}, {`{"device":"hall"}`, `[1]`},
			{`"id":5`, `"id":"a-1"`}, {`"id":5`, `"id":5.5`}, {`"id":5`, `"id":{}`}, {`"2.0"`, `"1.0"`}, {`"arguments"`, `"Arguments"`}, {`"params"`, `"Params"`}, {`}}`, `}`},
		} {
			message := strings.Replace(call, edit[0], edit[1], 1)
			direct := s.post("/mcp", s.token, message, way.headers...)
			library := s.post("/mcp", s.token, strings.Repeat(" ", largestDirect)+message, way.headers...)
			same := direct.status == library.status && direct.header.Get("Content-Type") == library.header.Get("Content-Type")
			if !same || direct.status == http.StatusOK && !reflect.DeepEqual(decode(t, direct.body), decode(t, library.body)) {
				t.Errorf("%s with %q:\n%d %s\n%d %s", message, way.headers, direct.status, direct.body, library.status, library.body)
			}
		}
	}
}

func TestOnlyCallsThatLookAreAnsweredWithoutTheLibrary(t *testing.T) {
	conn, err := bus.New(bus.Config{URL: "mqtt://127.0.0.1:1", Credentials: contracts.Credentials{PrivateKey: make([]byte, ed25519.PrivateKeySize)}})
	testkit.Must(t, err)
	f := &facade{client: client.Client{Conn: conn, Plant: &config.Plant{}}, server: gosdk.NewServer(&gosdk.Implementation{}, nil)}
	f.tools, err = newCatalog(f, nil)
	testkit.Must(t, err)
	for name, want := range map[string]bool{"read_device": true, "write_device": false, "trigger_motor_action": false} {
		if _, _, direct := (&httpServer{f: f}).parseDirect([]byte(rpc(1, "tools/call", `{"name":"`+name+`","arguments":{}}`)), nil); direct != want {
			t.Errorf("%s is answered directly: %v", name, direct)
		}
	}
}
