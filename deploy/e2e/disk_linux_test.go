package e2e

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

func TestG4NoRecordNoCommand(t *testing.T) {
	t.Parallel()
	p := startPlant(t)
	// With a file size limit of zero, every write of the policy's to a file fails.
	policy := p.services["policy"].cmd.Process.Pid
	var normal unix.Rlimit
	testkit.Must(t, unix.Prlimit(policy, unix.RLIMIT_FSIZE, nil, &normal))
	testkit.Must(t, unix.Prlimit(policy, unix.RLIMIT_FSIZE, &unix.Rlimit{Max: normal.Max}, nil))
	p.write("speed", "100").fails("journal")
	p.write("horn", "false").fails("journal") // a stop is no exception
	p.expectWrites()

	testkit.Must(t, unix.Prlimit(policy, unix.RLIMIT_FSIZE, &normal, nil))
	testkit.Until(t, "the policy has recovered", func() bool { return p.observer.Presence("policy").Problem == "" })
	p.write("speed", "200").outcome(contracts.StatusApplied)
	p.expectWrites(200)
	if got := p.audit("mixer/speed"); !slices.Equal(got, []string{"permitted", "applied"}) {
		t.Errorf("the journal holds %v", got)
	}
	p.cli("audit", "verify").succeeds()
}
