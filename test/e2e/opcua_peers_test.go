package e2e

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

const peerYAML = `site: mill
opcua:
  devices:
    line1:
      endpoint: %s
      server_certificate: %s
      username: op
      password: sesame
      read_only: false
      poll: 100ms
      timeout: 10s
      points:
        speed: {node: 'nsu=urn:line1;s=Speed', access: read_write, settle: 5s}
        mode: {path: Line.Mode, access: read_write}
        zone: {path: 'Line.Zones[1]', access: read_write}
        ticks: {path: Line.Ticks}
      methods:
        double: {path: Line.Double, arguments: {Number: integer}}
policy:
  rules:
    - {name: speed, match: line1/speed, roles: [operator], approval: person}
    - {name: rest, match: [line1/mode, line1/zone, line1/double], roles: [operator]}
`

func TestOPCUAAgainstServersThatWeDidNotWrite(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	t.Run("node-opcua", func(t *testing.T) {
		t.Parallel()
		if _, err := os.Stat("node/node_modules/node-opcua"); err != nil {
			testkit.Missing(t, "node-opcua (npm ci)")
		}
		tryOPCUAPeer(t, testkit.Program(t, "node"), "node/opcua.ts", true)
	})
	t.Run("asyncua", func(t *testing.T) {
		t.Parallel()
		// asyncua's own program lies beside the Python that has it.
		tryOPCUAPeer(t, filepath.Join(filepath.Dir(testkit.Program(t, "uaserver")), "python"), "python/opcua_server.py", false)
	})
}

// tryOPCUAPeer takes whether the server is one that has a trust list and heeds an array's index.
func tryOPCUAPeer(t *testing.T, program, script string, isThorough bool) {
	p, folder, address := newPlant(t), t.TempDir(), freeAddress(t).String()
	_, port, err := net.SplitHostPort(address)
	testkit.Must(t, err)
	var goOn io.Writer
	startServer := func() *process {
		cmd := exec.Command(program, script, port, folder)
		cmd.Env = []string{"HOME=" + folder, "PATH=" + os.Getenv("PATH"), "PYTHONDONTWRITEBYTECODE=1"}
		goOn, err = cmd.StdinPipe()
		testkit.Must(t, err)
		server := start(t, cmd)
		server.await(&server.stdout, "ready\n")
		return server
	}
	testkit.Must(t, os.MkdirAll(filepath.Join(folder, "trusted", "certs"), 0o700))
	testkit.Must(t, os.WriteFile(filepath.Join(folder, "trusted", "certs", "plantbus.pem"), []byte(p.cli("opcua", "certificate").succeeds()), 0o600))
	server, link := startServer(), newCable(t, address)
	endpoint := "opc.tcp://" + link.Addr().String()
	offered := p.cli("opcua", "inspect", endpoint).succeeds()
	testkit.Contains(t, offered, "sign_and_encrypt", "username")
	pin, wrong := regexp.MustCompile(`sha256:\w+`).FindString(offered), "sha256:"+strings.Repeat("0", 64)
	p.cli("opcua", "browse", endpoint, "--server-certificate", wrong, "--username", "op").fails(pin, wrong)
	p.cli("opcua", "browse", endpoint, "--server-certificate", pin, "--username", "op").fails("refused the login")
	if isThorough {
		p.cli("opcua", "browse", endpoint, "--server-certificate", pin, "--username", "op", "--state", t.TempDir()).fails("may not trust our certificate")
	}
	p.configure(fmt.Sprintf(peerYAML, endpoint, pin))
	testkit.Contains(t, p.cli("opcua", "browse", "line1", "Line").succeeds(), `speed: {path: "Line.Speed"} # uint16, rpm, the server allows writes, Belt speed`, `zones_2: {path: "Line.Zones[2]"}`)

	_, at := p.up("--allow-writes")
	agent := agentSession(t, at.MCP, p.token, "")
	for point, want := range map[string]string{"speed": `100,"unit":"rpm"`, "mode": `"Auto"`, "zone": "2.5", "Line.Batch": `"B 17"`, "Line.Due": `"2026-03-01T06:00:00Z"`, "Line.Zones[2]": "3.5"} {
		testkit.Contains(t, toolText(t, agent, "read_device", map[string]any{"device": "line1", "register": point, "max_age_ms": 0}), `"value":`+want)
	}
	testkit.Contains(t, toolText(t, agent, "list_registers", map[string]any{"device": "line1", "under": "Line"}), "Line.Speed", "Belt speed", "rpm")
	testkit.Contains(t, toolText(t, agent, "list_registers", map[string]any{"device": "line1", "query": "batch"}), "Line.Batch")
	testkit.Contains(t, toolText(t, agent, "double", map[string]any{"Number": 21, "dry_run": false, "operator_id": "test", "reason": "a test"}), `"status":"sent"`, `"Twice":42`)
	watch := p.cli("watch", "line1")
	awaitTicks := func() {
		from := len(watch.stdout.String())
		testkit.Until(t, "changes are published", func() bool {
			return len(regexp.MustCompile(`ticks=\d`).FindAllString(watch.stdout.String()[from:], 3)) == 3
		})
	}
	awaitTicks()

	p.writeTo("line1", "mode", "Manual").outcome(contracts.StatusApplied)
	if p.writeTo("line1", "speed", "3001").refusal(contracts.CodeInvalidValue); isThorough {
		p.writeTo("line1", "zone", "9.5").outcome(contracts.StatusApplied)
	} else {
		p.writeTo("line1", "zone", "9.5").refusal(contracts.CodeNotWritable)
	}
	p.awaitOutput("3.5", "read", "line1", "Line.Zones[2]")
	approve := func(value string) *process {
		return p.cli("approve", p.writeTo("line1", "speed", value).outcome(contracts.StatusPending).CommandID, "--as", "ann", "--json")
	}
	approve("1500").outcome(contracts.StatusApplied)

	cut := approve("777")
	server.await(&server.stdout, "write 777\n")
	link.plug(false)
	link.plug(true)
	_, err = fmt.Fprintln(goOn)
	testkit.Must(t, err)
	if cut.wait(); !regexp.MustCompile(`"status": "(applied|unknown)"`).MatchString(cut.stdout.String()) {
		t.Errorf("a write whose answer was lost ended as %s", &cut.stdout)
	}
	p.awaitOutput("777", "read", "line1", "speed", "--max-age", "0")
	if got := regexp.MustCompile(`write \d+`).FindAllString(server.stdout.String(), -1); fmt.Sprint(got) != "[write 1500 write 777]" {
		t.Errorf("the server counts %v", got)
	}

	awaitTicks()
	server.kill()
	p.awaitOutput("offline", "devices")
	startServer()
	awaitTicks()
	testkit.Contains(t, p.cli("read", "line1", "speed").succeeds(), "100")
}
