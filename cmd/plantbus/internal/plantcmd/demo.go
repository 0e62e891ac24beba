package plantcmd

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"text/template"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/cli"
)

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
