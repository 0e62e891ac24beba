package plantcmd

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
)

// devicesPatience is less than MCP clients give a server to start.
const devicesPatience = 30 * time.Second

//go:embed demo.tmpl
var demoText string

// Demo is what `plantbus demo` tells its user.
type Demo struct {
	Running
	Agent    string `json:"agent"`
	Token    string `json:"token"`
	Approver string `json:"approver"`
	Password string `json:"password"`
}

// NewDemo creates the demo's agent and person. On a state that an earlier demo
// has used it replaces them, since a token is stored nowhere.
func NewDemo(env *cli.Env) (Demo, error) {
	demo := Demo{Agent: "demo-agent", Approver: "demo-approver"}
	store := identity.Store{Dir: env.State, Site: "demo"}
	if _, err := store.Ensure(); err != nil {
		return demo, err
	}
	replace := func(name string, kind contracts.Kind, roles ...string) (string, error) {
		_ = store.Revoke(name) // if it is there and stays, Add says so
		return store.Add(name, kind, roles)
	}
	var err error
	if demo.Token, err = replace(demo.Agent, contracts.KindAgent, "operator", "planner"); err != nil {
		return demo, err
	}
	demo.Password, err = replace(demo.Approver, contracts.KindPerson, contracts.RoleApprover, "operator")
	return demo, err
}

// AwaitDevices waits until the simulated devices are connected, or an agent's
// first answer could call a healthy one offline.
func AwaitDevices(ctx context.Context, env *cli.Env, plant *config.Plant) error {
	conn, err := newViewer(env)
	if err != nil {
		return err
	}
	conn.Start()
	defer conn.Close()
	for _, device := range stillOffline(ctx, client.Client{Conn: conn, Plant: plant}) {
		if ctx.Err() == nil {
			env.Log.Warn("a simulated device is not connected yet", "device", device.Name, "cause", device.LastError)
		}
	}
	return ctx.Err()
}

// stillOffline waits for every device to be online, and returns those that are not.
func stillOffline(ctx context.Context, c client.Client) (offline []client.Device) {
	wait.Until(ctx, devicesPatience, func() bool {
		offline = slices.DeleteFunc(c.Devices(ctx), func(d client.Device) bool { return d.Online })
		return len(offline) == 0
	})
	return offline
}

// Print prints the addresses, and what to try next.
func (d Demo) Print(env *cli.Env, format cli.Output) error {
	if format.JSON {
		return env.PrintLine(d)
	}
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	state, err := filepath.Abs(string(d.State))
	if err != nil {
		return err
	}
	args := []string{"demo", "--stdio"}
	if *d.AllowWrites {
		args = append(args, "--allow-writes")
	}
	entry, err := json.Marshal(struct {
		Command string   `json:"command"`
		Args    []string `json:"args"`
	}{binary, args})
	if err != nil {
		return err
	}
	fmt.Fprint(env.Stdout, "The plantbus demo is running, on simulated devices and with two days of simulated past. Ctrl-C stops it.\n\n")
	if err := env.PrintTable(append(d.rows(), []string{"agent", d.Agent}, []string{"token", d.Token}, []string{"console login", d.Approver}, []string{"password", d.Password})); err != nil {
		return err
	}
	return template.Must(template.New("demo").Parse(demoText)).Execute(env.Stdout, struct {
		Demo
		Entry, Binary, StateFlag string
		Temporary                bool
	}{d, string(entry), shellWord(binary), "--state " + shellWord(state), strings.Contains(binary, "go-build")})
}

var plainWord = regexp.MustCompile(`^[\w./:\\-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
