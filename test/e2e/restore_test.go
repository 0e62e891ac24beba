package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

func TestG13ARestoreRevivesNoCommand(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", "procedures: {batch: {steps: [{write: {mixer/speed: 700}}]}}\npolicy:\n")
	p.edit("  rules:\n", "  rules:\n    - {match: procedures/batch, roles: [operator], approval: person}\n")
	up, _ := p.up("--allow-writes")
	p.cli("procedure", "run", "batch", "--as", "claude", "--execute", "--reason", "a batch", "--command-id", "batch8", "--json").outcome(contracts.StatusPending)
	p.write("pump", "true", "--command-id", "start").outcome(contracts.StatusPending)
	p.cli("backup", "kept.tar.gz").succeeds()
	p.cli("approve", "batch8", "--as", "ann").succeeds()
	p.awaitWrites(1)
	p.cli("deny", "start", "--reason", "not now", "--as", "ann").wait()
	up.stop()
	testkit.Must(t, os.RemoveAll(string(p.store.Dir)))

	p.cli("restore", "kept.tar.gz").succeeds()
	_, at := p.up("--allow-writes")
	p.cli("audit", "accept", "--reason", "a new disk", "--as", "ann").succeeds()
	agent := asker{t, agentSession(t, at.MCP, p.token, "")}
	for _, id := range []string{"batch8", "start"} {
		told := agent.ask("get_command", `{"command_id":"`+id+`"}`)
		if testkit.Contains(t, told, `"status":"unknown"`, "its outcome is not known"); strings.Contains(told, "not_done") {
			t.Error(told)
		}
		p.cli("approve", id, "--as", "ann").fails("too late")
	}
	p.expectWrites(700)
	p.cli("audit", "verify").succeeds()
}
