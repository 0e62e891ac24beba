package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/sdk/bus"
)

const (
	checkpointInterval = 10 * time.Second
	onlySafeWrites     = "Only stops are permitted until an approver runs `plantbus audit accept`"
)

var forkTable = journal.Table[fork]("fork")

// fork tracks checkpoints of the policy's own key that are not in its journal.
// One means that a second policy runs, or that the journal was cut or restored.
type fork struct {
	// Foreign is the newest such checkpoint that nobody has accepted. After
	// `plantbus restore` it stands for the first lost record, and has no hash.
	Foreign *contracts.Checkpoint `json:"foreign,omitzero"`
	// Accepted is the time of the last one that a person accepted. Older ones are history.
	Accepted time.Time `json:"accepted,omitzero"`
}

func (f fork) problem() string {
	if f.Foreign == nil {
		return ""
	}
	if f.Foreign.Hash == "" {
		return fmt.Sprintf("the journal was restored from a backup, and whatever came after record %d is lost. "+onlySafeWrites, f.Foreign.Seq-1)
	}
	return fmt.Sprintf("record %d, which this policy's key vouched for at %s, is not in its journal: a second policy is running, or the journal was cut or restored. "+
		onlySafeWrites, f.Foreign.Seq, f.Foreign.Time.Format(time.RFC3339))
}

// checkpointFile holds the latest checkpoint beside the journal. It shows a
// database that was replaced by mistake; one kept elsewhere shows much more.
func checkpointFile(dir string) string { return filepath.Join(dir, "checkpoint.json") }

func (p *policy) checkpoint() (contracts.Envelope, int64, error) {
	p.mu.Lock()
	head := p.journal.Head()
	p.mu.Unlock()
	if head.Seq == 0 {
		return contracts.Envelope{}, 0, contracts.Errorf(codeJournal, "the journal has no record yet")
	}
	signed, err := p.conn.Sign(contracts.Checkpoint{Site: p.conn.Site(), Seq: head.Seq, Hash: head.Hash, Time: p.now()})
	return signed, head.Seq, err
}

func (p *policy) publishCheckpoint() {
	p.checkpoints.Lock()
	defer p.checkpoints.Unlock()
	signed, seq, err := p.checkpoint()
	if err != nil {
		return
	}
	_ = p.conn.Retain(signed.Bytes(), contracts.ChannelEvent, contracts.Policy, contracts.EventCheckpoint) // the next one makes up for it
	if seq != p.checkpoints.onDisk && state.WriteFile(checkpointFile(p.env.Dir), append(signed.Bytes(), '\n'), 0o600) == nil {
		p.checkpoints.onDisk = seq
	}
}

func (p *policy) checkKeptCheckpoint() error {
	kept, err := os.ReadFile(checkpointFile(p.env.Dir))
	if err == nil {
		p.receiveCheckpoint(bus.Message{Payload: kept})
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// checkRestored takes the word of `plantbus restore`, since no checkpoint need have survived.
func (p *policy) checkRestored() error {
	marker := state.Restored(p.env.Dir)
	if _, err := os.Stat(marker); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fork.Foreign = &contracts.Checkpoint{Site: p.conn.Site(), Seq: p.journal.Head().Seq + 1, Time: p.now()}
	p.log.Error(p.fork.problem())
	change := p.ownRecord("checkpoint", "diverged", journal.Details{Message: p.fork.problem()})
	forkTable.Put(&change, "", p.fork, true)
	if err := p.recorder.commit(change); err != nil {
		return err
	}
	return os.Remove(marker)
}

// receiveCheckpoint runs on the connection's goroutine, so a retained checkpoint
// is judged before the policy is announced.
func (p *policy) receiveCheckpoint(m bus.Message) {
	met, err := bus.Verify[contracts.Checkpoint](p.conn, contracts.Policy, m.Payload)
	if err != nil || met.Site != p.conn.Site() {
		return
	}
	ours, err := p.journal.Holds(met)
	if err != nil {
		return
	}
	p.mu.Lock()
	if ours {
		p.inherited = nil
	}
	known := p.fork.Foreign
	if ours || !met.Time.After(p.fork.Accepted) || known != nil && !met.Time.After(known.Time) {
		p.mu.Unlock()
		return
	}
	p.fork.Foreign = &met
	current := p.fork
	if known == nil {
		signed, _ := contracts.ParseEnvelope(m.Payload) // Verify has parsed it
		change := p.ownRecord("checkpoint", "diverged", journal.Details{Message: current.problem(), Signed: &signed})
		forkTable.Put(&change, "", current, true)
		p.recorder.commitEventually(change)
		p.abandonUndecided()
	}
	p.mu.Unlock()
	if known == nil {
		p.log.Error(current.problem())
		p.announce()
		p.publishAlarms(false)
	}
}

func (p *policy) acceptFork(o *operatorAction) (contracts.Checkpoint, error) {
	accepted, err := p.recordAcceptance(o)
	if err == nil {
		p.announce()
		p.publishAlarms(false)
	}
	return accepted, err
}

func (p *policy) recordAcceptance(o *operatorAction) (contracts.Checkpoint, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	why, foreign := o.checkPerson(true), p.fork.Foreign
	if why == nil && !o.who.HasRole(contracts.RoleApprover) {
		why = contracts.Errorf(contracts.CodeForbidden, "accepting the journal takes the role %s, which %s does not have", contracts.RoleApprover, o.Principal)
	}
	if why == nil && foreign == nil {
		why = contracts.Errorf("not_awaited", "the journal agrees with every checkpoint that the policy has met, so there is nothing to accept")
	}
	if why != nil {
		return contracts.Checkpoint{}, p.refuseAction(o, why)
	}
	next := fork{Accepted: foreign.Time}
	change := p.actionRecord(o, actionOutcomes[o.Kind], journal.Details{Message: fmt.Sprintf("the checkpoint of record %d with the hash %s", foreign.Seq, cmp.Or(foreign.Hash, "that was lost in a restore"))})
	forkTable.Put(&change, "", next, true)
	if err := p.recorder.commit(change); err != nil {
		return contracts.Checkpoint{}, err
	}
	p.fork = next
	return *foreign, nil
}
