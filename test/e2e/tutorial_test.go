package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

// tutorial is a reader who follows docs/tutorial.md. Only the ports differ from the page's.
type tutorial struct {
	t          *testing.T
	dir, drive string
	mcp, token string
}

func TestTheTutorialIsTrue(t *testing.T) {
	skipOnMosquitto(t)
	t.Parallel()
	reader := &tutorial{t: t, dir: t.TempDir(), drive: freeAddress(t).String()}
	page := strings.ReplaceAll(readFile(t, "..", "..", "docs", "tutorial.md"), "127.0.0.1:5020", reader.drive)
	blocks := regexp.MustCompile("(?m)(?:^(.*)\n\n)?^```(\\w*)\n((?s).*?)^```").FindAllStringSubmatch(page, -1)
	if want := strings.Count(page, "```") / 2; len(blocks) != want || want == 0 {
		t.Fatalf("%d of the page's %d blocks can be read", len(blocks), want)
	}
	for _, block := range blocks {
		switch lead, language, body := block[1], block[2], block[3]; language {
		case "csv", "yaml":
			reader.edit(lead, body)
		case "sh":
			reader.run(strings.TrimSpace(body), "")
		case "console":
			for _, step := range strings.Split("\n"+body, "\n$ ")[1:] {
				line, shown, _ := strings.Cut(step, "\n")
				reader.run(line, shown)
			}
		default:
			reader.call(body)
		}
	}
}

// edit does to a file what the sentence before a block says.
func (r *tutorial) edit(lead, body string) {
	said := regexp.MustCompile("^(Save this as|Add this to|In) `(.+?)`").FindStringSubmatch(lead)
	if said == nil {
		r.t.Fatalf("%q does not say where its block goes", lead)
	}
	text := body
	switch said[1] {
	case "Add this to":
		text = readFile(r.t, r.dir, said[2]) + body
	case "In": // each line replaces the one that begins alike
		text = readFile(r.t, r.dir, said[2])
		for line := range strings.Lines(body) {
			beginning, _, _ := strings.Cut(line, ",")
			old := regexp.MustCompile(regexp.QuoteMeta(beginning) + ",.*\n").FindString(text)
			if old == "" {
				r.t.Fatalf("%s has no line that begins with %q:\n%s", said[2], beginning, text)
			}
			text = strings.Replace(text, old, line, 1)
		}
	}
	testkit.Must(r.t, os.WriteFile(filepath.Join(r.dir, said[2]), []byte(text), 0o644))
}

// run gives a line to the shell, and looks for what the page shows in its output.
func (r *tutorial) run(line, shown string) {
	line, inBackground := strings.CutSuffix(line, " &")
	launch := func(flags ...string) *process {
		cmd := exec.Command("sh", "-c", strings.Join(slices.Concat([]string{"exec", line}, flags), " "))
		cmd.Dir, cmd.Env = r.dir, environment("PATH="+filepath.Dir(binary(r.t)))
		return start(r.t, cmd)
	}
	var p *process
	switch words := strings.Fields(line); {
	case words[1] == "simulate" && inBackground:
		p = launch("--modbus-listen", r.drive, "--ads-listen", "127.0.0.1:0")
		p.await(&p.stderr, r.drive)
	case words[1] == "up" && inBackground:
		p = launch(slices.DeleteFunc(slices.Clone(onFreePorts), func(flag string) bool { return flag == "--json" })...)
		p.await(&p.stdout, "writes")
		r.mcp = regexp.MustCompile(`http://\S+/mcp`).FindString(p.stdout.String())
	default:
		p = launch()
		if printed := p.succeeds(); words[1] == "agent" {
			r.token = strings.TrimSpace(printed)
		}
	}
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for want := range strings.Lines(shown) {
		if printed := p.stdout.String() + p.stderr.String(); !strings.Contains(squeeze(printed), squeeze(want)) {
			r.t.Errorf("%s does not print %q:\n%s", line, want, printed)
		}
	}
}

// call makes a tool call as the agent, and compares its result.
func (r *tutorial) call(block string) {
	tool, rest, _ := strings.Cut(block, " ")
	arguments, excerpt, _ := strings.Cut(rest, "\n→ ")
	agent, err := newCaller(r.mcp, r.token)
	testkit.Must(r.t, err)
	defer agent.close()
	testkit.Must(r.t, agent.gives(r.t, tool, arguments, excerpt))
}
