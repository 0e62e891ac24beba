package firmware

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
)

// parrot listens on loopback, and answers every request with the bytes in reply.
func parrot(f *testing.F, reply *atomic.Pointer[string]) *net.TCPAddr {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(f, err)
	f.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				_, _ = io.WriteString(conn, *reply.Load())
			}
			_ = conn.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr)
}

// Whatever a module says, a sample is a fault or a value of its kind, and never both.
func FuzzReply(f *testing.F) {
	const ok = "HTTP/1.1 200 OK\r\n\r\n"
	f.Add(ok + `{"id":"s","gen":2,"switch:1":{"output":true},"temperature:1":{"tC":null,"errors":["read"]},"a":{"b":1}}`)
	f.Add(ok + `{"POWER":"ON","StatusSNS":{"Switch1":"off","1":{"Temperature":70.1},"TempUnit":"F"},"StatusNET":{"Hostname":"t"}}`)
	f.Add(ok + `{"value":21.5,"state":"21.5 °C"}`)
	f.Add(ok + `{"value":1e308,"state":"1e308 K"}`)
	f.Add(ok + `{"present":true,"sensores":[{"idx":0,"estado":"valid","temp":126}],"state":"on"}`) //nolint:misspell // the firmware's keys are Spanish
	f.Add(ok + "event: ping\ndata: {\"title\":\"node\"}\n\n")
	f.Add("HTTP/1.1 401 No\r\nWWW-Authenticate: Digest realm=\"s\", nonce=\"1\", qop=\"auth\", algorithm=SHA-256\r\n\r\n")
	var reply atomic.Pointer[string]
	address := parrot(f, &reply).AddrPort()
	sources := []Source{{Switch, "1"}, {Input, "1"}, {Temperature, "1"}, {Sensor, "a.b"}}
	f.Fuzz(func(t *testing.T, text string) {
		reply.Store(&text)
		c := &Client{Address: address, User: "admin", Password: "secret", Timeout: 20 * time.Second}
		expect := func(kind Kind, s Sample) {
			_, fits := s.Value.AsFloat()
			if kind == Switch || kind == Input {
				_, fits = s.Value.AsBool()
			}
			if fits == (s.Fault != nil) || !fits && !s.Value.IsZero() {
				t.Errorf("a %s has the value %s and the fault %v", kind, s.Value, s.Fault)
			}
		}
		for _, firmware := range All {
			if identity, err := firmware.Identify(t.Context(), c); err == nil && identity.ID == "" {
				t.Errorf("%s takes a module without an id", firmware.Name())
			}
			if general, ok := firmware.(General); ok {
				samples, _ := general.Read(t.Context(), c, sources)
				for i, sample := range samples {
					expect(sources[i].Kind, sample)
				}
			}
		}
		probes, _ := SiloScan{}.Cable(t.Context(), c, 0)
		for _, probe := range probes {
			if expect(Temperature, probe.Sample); probe.Index < 0 || probe.Index >= MaxProbes {
				t.Errorf("%+v is believed", probe)
			}
		}
		relay, _ := SiloScan{}.Relay(t.Context(), c)
		expect(Switch, relay.State)
	})
}
