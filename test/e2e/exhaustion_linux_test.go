package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"golang.org/x/sys/unix"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
)

// onSmallDisk moves the state to a disk of its own, and returns what fills that to the last byte.
func (p *plant) onSmallDisk(size string) (fill func()) {
	state := string(p.store.Dir)
	testkit.Must(p.t, errors.Join(os.Rename(state, state+".old"), os.Mkdir(state, 0o700)))
	if err := unix.Mount("tmpfs", state, "tmpfs", 0, "size="+size); err != nil {
		p.t.Skipf("only root can mount a small disk: %v", err)
	}
	p.t.Cleanup(func() { testkit.Must(p.t, unix.Unmount(state, unix.MNT_DETACH)) })
	testkit.Must(p.t, os.CopyFS(state, os.DirFS(state+".old")))
	return func() {
		p.t.Helper()
		file, err := os.OpenFile(filepath.Join(state, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		testkit.Must(p.t, err)
		defer file.Close()
		for block := make([]byte, 1<<20); err == nil; {
			_, err = file.Write(block)
		}
		if !errors.Is(err, unix.ENOSPC) {
			p.t.Fatal(err)
		}
	}
}

func TestG12APlantStartsOnAFullDiskAndKeysCanBeRevoked(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	p := newPlant(t)
	fill := p.onSmallDisk("128m")
	up, _ := p.up("--allow-writes")
	p.write("horn", "true", "--for", "30m").outcome(contracts.StatusApplied)
	fill()
	p.cli("revoke", "guest").succeeds()
	fill()
	token := strings.TrimSpace(p.cli("rekey", "claude").succeeds())
	up.kill()

	fill()
	up, at := p.up("--allow-writes")
	p.awaitWrites(2)
	p.write("horn", "false").outcome(contracts.StatusApplied)
	toolText(t, agentSession(t, at.MCP, token, ""), "read_device", map[string]any{"device": "mixer"})
	p.cli("revoke", "guest").fails("no principal is named")
	up.stop()

	fill()
	for _, service := range []string{"broker", "modbus", "policy"} {
		p.serve(service, "--allow-writes")
	}
	p.write("horn", "false").outcome(contracts.StatusApplied)
	if got := p.written(); len(got) < 4 || slices.Contains(got[1:], 1) {
		t.Errorf("the device was sent %v", got)
	}
}

func TestG12OnlyTheJournalUsesTheLastOfADisk(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.onSmallDisk("30m")
	p.edit("policy:", fmt.Sprintf("uplink: {url: 'nats://%s'}\nhistorian: {min_free_mb: 0}\nalarms: {rules: [{name: on, when: 'point(\"gauge/level\") > 0'}]}\npolicy:", listen(t).Addr()))
	_, at := p.up()
	awaitUnready(t, at.MCP, "historian: ", "uplink: ", "alarms: ", "the disk is full")
	testkit.Contains(t, p.cli("alarms").succeeds(), "rule:on")
	if free, err := state.FreeBytes(string(p.store.Dir)); err != nil || free == 0 {
		t.Errorf("%d bytes are left: %v", free, err)
	}
}

func TestG12NoClientUsesUpTheFileHandlesOrShutsOthersOut(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	const handles = 600
	p := newPlant(t)
	cmd := exec.Command(testkit.Program(t, "prlimit"), slices.Concat([]string{fmt.Sprint("--nofile=", handles), binary(t), "up", "--allow-writes", "--metrics-listen", "127.0.0.1:0"}, onFreePorts)...)
	cmd.Dir, cmd.Env = p.dir, environment()
	up := start(t, cmd)
	at := up.banner()
	dial := func(address string) net.Conn {
		parsed, err := url.Parse(address)
		testkit.Must(t, err)
		conn, err := net.Dial("tcp", parsed.Host)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		testkit.Must(t, conn.SetDeadline(time.Now().Add(patience)))
		return conn
	}

	login := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, Properties: &packets.Properties{},
		Username: "guest", UsernameFlag: true, Password: []byte(p.credentials("guest").Password), PasswordFlag: true,
	}
	answers := map[byte]int{}
	for range handles {
		conn := dial(at.Bus)
		_, err := login.WriteTo(conn)
		testkit.Must(t, err)
		ack, err := packets.ReadPacket(conn)
		testkit.Must(t, err)
		answers[ack.Content.(*packets.Connack).ReasonCode]++
	}
	if answers[packets.ConnackSuccess]+answers[packets.ConnackQuotaExceeded] != handles {
		t.Errorf("the logins were answered with %v", answers)
	}
	for _, address := range []string{at.Bus, at.MCP, at.Console, at.Metrics} {
		for range handles {
			dial(address) // and says nothing
		}
	}

	p.write("horn", "true", "--for", "2s").outcome(contracts.StatusApplied)
	p.awaitWrites(2)
	testkit.Contains(t, toolText(t, agentSession(t, at.MCP, p.token, ""), "write_device", writeArgs("mixer", "speed", 7)), `"applied"`)
	p.cli("health", at.Console+"/static/icon.svg").succeeds()
	p.cli("health", at.Metrics).succeeds()
	p.expectWrites(1, 0, 7)
	if log := up.stderr.String(); strings.Contains(log, "too many open files") || strings.Contains(log, "not connected to the bus") {
		t.Errorf("the plant was disturbed:\n%.2000s", log)
	}
}

func TestSystemdNeverGivesUpRestarting(t *testing.T) {
	unit, service, _ := strings.Cut(readFile(t, "../../deploy/systemd/plantbus.service"), "[Service]")
	testkit.Contains(t, unit, "\nStartLimitIntervalSec=0\n")
	testkit.Contains(t, service, "\nRestart=always\n")
}

func TestAliasesAreCheapOrRefusedUnderTheCap(t *testing.T) {
	t.Parallel()
	repeat := func(n int, format string) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, format, i+1)
		}
		return text.String()
	}
	devices := func(n int, registers string) string {
		return "site: mill\nmodbus:\n  devices:\n    d: &d\n      host: 127.0.0.1\n      registers:\n" + registers + repeat(n-1, "    d%d: {<<: *d, port: %[1]d}\n")
	}
	for name, c := range map[string]struct{ yaml, want string }{
		"a real plant":    {devices(1000, repeat(100, "        r%d: {address: %[1]d, function_code: 3, data_type: int16, scale: 0.1, unit: bar}\n")), "1000 devices"},
		"too many points": {devices(600, repeat(1000, "        r%d: {address: %[1]d, function_code: 3}\n")), "aliases repeat too much"},
		"mistakes":        {devices(190, "        r: &r {"+repeat(100, "k%d: 1, ")+"}\n"+repeat(100, "        r%d: *r\n")), "the rest are not listed"},
		"conditions": {
			"site: mill\npolicy: {rules: [{match: a/b, interlocks: [&i {require: '" + strings.Repeat("1 < 2 && ", 200) + "true'}" + strings.Repeat(", *i", 20_000) + "]}]}",
			"aliases repeat too much",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlant(t)
			p.configure(c.yaml)
			check := start(t, p.capped("check"))
			check.wait()
			testkit.Contains(t, check.stdout.String()+check.stderr.String(), c.want)
		})
	}
}
