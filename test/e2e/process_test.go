package e2e

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
)

// patience only bounds a test that is going to fail.
const patience = 60 * time.Second

var buildDir string

func TestMain(m *testing.M) {
	// Most of a test's time is spent waiting for a process, not computing.
	_ = flag.Set("test.parallel", fmt.Sprint(max(4, runtime.GOMAXPROCS(0))))
	var err error
	if buildDir, err = os.MkdirTemp("", "plantbus-e2e-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

var build = sync.OnceValues(func() (string, error) {
	path := filepath.Join(buildDir, "plantbus")
	// With -trimpath, the test of `go install` finds the dependencies compiled.
	mode, cgo := "-trimpath", "CGO_ENABLED=0"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		mode, cgo = "-race", "CGO_ENABLED=1"
	}
	cmd := exec.Command("go", "build", mode, "-buildvcs=false", "-o", path, "github.com/plantbus/plantbus/cmd/plantbus")
	cmd.Env = append(os.Environ(), cgo)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build plantbus: %w\n%s", err, output)
	}
	return path, nil
})

// binary is the path of plantbus, built once, and with the race detector if the tests are.
func binary(t testing.TB) string {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("these tests stop processes with Unix signals")
	}
	path, err := build()
	testkit.Must(t, err)
	return path
}

// environment is this process's, without the user's own settings for plantbus.
func environment(more ...string) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "PLANTBUS_") })
	return append(append(env, "GORACE=atexit_sleep_ms=0"), more...)
}

// command is plantbus with args, to be run in dir.
func command(t testing.TB, dir string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(binary(t), args...)
	cmd.Dir, cmd.Env = dir, environment()
	return cmd
}

// output collects what a process prints, and may be read meanwhile.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// process is a running program. It is killed when the test ends, and its log
// is shown if the test has failed.
type process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

// start runs cmd, and collects the outputs that the caller has not connected.
func start(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	cmd.Stderr, cmd.WaitDelay = &p.stderr, time.Second
	testkit.Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // wait reports the exit code
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.kill()
		log := p.stderr.String()
		if strings.Contains(log, "WARNING: DATA RACE") || strings.Contains(log, "\ngoroutine ") {
			t.Errorf("%s raced or panicked", p)
		}
		if t.Failed() && log != "" {
			t.Logf("%s logged:\n%.20000s", p, log)
		}
	})
	return p
}

func (p *process) String() string {
	return fmt.Sprintf("`%s %.200s`", filepath.Base(p.cmd.Path), strings.Join(p.cmd.Args[1:], " "))
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// wait returns the exit code.
func (p *process) wait() int {
	p.t.Helper()
	return p.waitUpTo(patience)
}

func (p *process) waitUpTo(limit time.Duration) int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(limit):
		p.t.Fatalf("%s is still running", p)
	}
	return p.cmd.ProcessState.ExitCode()
}

// kill ends the process as a power cut would.
func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended
	<-p.exited
}

func (p *process) signal(signal os.Signal) {
	p.t.Helper()
	testkit.Must(p.t, p.cmd.Process.Signal(signal))
}

// pause freezes the process. Its threads run on for a while after the signal, so this waits for the last.
func (p *process) pause() {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(p.cmd.Process.Pid, &status, syscall.WUNTRACED, nil); err != nil || !status.Stopped() {
		p.t.Fatalf("%s did not pause: status %#x, %v", p, status, err)
	}
}

func (p *process) resume() {
	p.t.Helper()
	p.signal(syscall.SIGCONT)
}

// stop asks the process to end, and expects it to do so without an error.
func (p *process) stop() {
	p.t.Helper()
	p.signal(syscall.SIGTERM)
	p.succeeds()
}

// succeeds expects the exit code 0, and returns the standard output.
func (p *process) succeeds() string {
	p.t.Helper()
	if code := p.wait(); code != 0 {
		p.t.Fatalf("%s exited with %d\n%s", p, code, &p.stdout)
	}
	return p.stdout.String()
}

// fails expects a non-zero exit code, and each of the texts on standard error.
func (p *process) fails(texts ...string) {
	p.t.Helper()
	if p.wait() == 0 {
		p.t.Errorf("%s succeeded:\n%s", p, &p.stdout)
	}
	testkit.Contains(p.t, p.stderr.String(), texts...)
}

// await waits until one of the process's outputs holds text.
func (p *process) await(o *output, text string) {
	p.t.Helper()
	testkit.Until(p.t, fmt.Sprintf("%s prints %q", p, text), func() bool {
		running := p.running()
		found := strings.Contains(o.String(), text)
		if !found && !running {
			p.t.Fatalf("%s ended without printing %q", p, text)
		}
		return found
	})
}

// banner is what demo, up and run print with --json, once they serve.
type banner struct {
	Site     string `json:"site"`
	MCP      string `json:"mcp_url"`
	Console  string `json:"console_url"`
	Bus      string `json:"bus_url"`
	Hub      string `json:"hub_url"`
	Metrics  string `json:"metrics_url"`
	State    string `json:"state"`
	Agent    string `json:"agent"`
	Token    string `json:"token"`
	Approver string `json:"approver"`
	Password string `json:"password"`
}

func (p *process) banner() banner {
	p.t.Helper()
	p.await(&p.stdout, "\n")
	return decode[banner](p.t, p.stdout.String())
}

// onFreePorts are the flags with which a test runs demo, up or run.
var onFreePorts = []string{"--json", "--listen", "127.0.0.1:0", "--bus-listen", "127.0.0.1:0", "--console-listen", "127.0.0.1:0"}

// startDemo runs `plantbus demo` with more flags, and waits until it serves.
func startDemo(t testing.TB, flags ...string) (*process, banner) {
	t.Helper()
	skipOnMosquitto(t)
	cmd := command(t, t.TempDir(), slices.Concat([]string{"demo"}, onFreePorts, flags)...)
	cmd.Env = environment("TMPDIR=" + t.TempDir()) // a killed demo leaves its state behind
	demo := start(t, cmd)
	return demo, demo.banner()
}

func decode[T any](t testing.TB, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return v
}
