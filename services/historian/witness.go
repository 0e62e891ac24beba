package historian

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/chain"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/wait"
)

const (
	witnessInterval = 2 * time.Second
	// An edit of an old record shows only when the log is read from its start.
	rereadIntact   = 6 * time.Hour
	rereadTampered = time.Minute
)

// witness keeps the policy's checkpoints, and holds its journal to them.
type witness struct {
	conn  *bus.Conn
	store *history.Store

	// These belong to run. head is as far as the journal has been verified, since began.
	head     chain.Head
	began    time.Time
	accepted time.Time

	mu sync.Mutex
	// last is the checkpoint that was kept last, and lastHash that of its record.
	last     []byte
	lastHash string
	verdict  history.Verification
}

// newWitness must come before the connection starts.
func newWitness(conn *bus.Conn, store *history.Store) (*witness, error) {
	w := &witness{conn: conn, store: store, verdict: history.Verification{State: history.Unverified, Message: "the historian has not read the log yet"}}
	kept, err := store.LastCheckpoint()
	for _, k := range kept {
		w.last = k.Signed.Bytes()
	}
	conn.Subscribe(w.receive, contracts.ChannelEvent, contracts.Policy, contracts.EventCheckpoint)
	return w, err
}

// receive shows the policy the checkpoint before, by which one that has lost records finds out.
func (w *witness) receive(m bus.Message) {
	checkpoint, err := bus.Verify[contracts.Checkpoint](w.conn, contracts.Policy, m.Payload)
	if err != nil || checkpoint.Site != w.conn.Site() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if checkpoint.Hash == w.lastHash {
		return
	}
	if w.last != nil {
		_ = w.conn.Publish(w.last, contracts.ChannelEvent, w.conn.Name(), contracts.EventCheckpoint) // the verdict does not rest on it
	}
	signed, _ := contracts.ParseEnvelope(m.Payload) // Verify has parsed it
	w.store.AddCheckpoint(checkpoint, signed)
	w.last, w.lastHash = m.Payload, checkpoint.Hash
}

func (w *witness) run(ctx context.Context) {
	for ctx.Err() == nil {
		if w.conn.Presence(contracts.Policy).Online {
			w.check(ctx)
		}
		wait.Sleep(ctx, witnessInterval)
	}
}

func (w *witness) check(ctx context.Context) {
	tampered := w.state().State == history.Tampered
	if age := time.Since(w.began); age > rereadIntact || tampered && age > rereadTampered {
		w.head, w.began = chain.Head{}, time.Now()
	}
	err := w.follow(ctx)
	verdict := history.Verification{State: history.Intact, Records: w.head.Seq, CheckedAt: time.Now()}
	verdict.Message = fmt.Sprintf("Records 1 to %d are signed by the policy, in an unbroken chain that agrees with the historian's checkpoints.", w.head.Seq)
	if !w.accepted.IsZero() {
		verdict.Message += " A person has accepted that records from before " + w.accepted.Format(time.RFC3339) + " were lost."
	}
	if _, found := errors.AsType[*chain.Tampering](err); found {
		verdict.State, verdict.Message = history.Tampered, "The audit log is not as the policy wrote it: "+err.Error()+"."
	} else if err != nil {
		if tampered {
			return // silence clears nothing
		}
		verdict.State, verdict.Message = history.Unverified, "The log could not be read: "+err.Error()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.verdict = verdict
}

// follow verifies the records after w.head.
func (w *witness) follow(ctx context.Context) error {
	registry, err := w.conn.Registry()
	if err != nil {
		return err
	}
	// Before the records are asked for, so that it cannot be of a newer one.
	_, highest, err := w.store.Pins(w.accepted, 0, 0)
	for err == nil {
		var page contracts.RecordsPage
		if page, err = bus.AskSigned[contracts.RecordsPage](ctx, w.conn, contracts.Policy, contracts.OpRecords, contracts.RecordsQuery{After: w.head.Seq}); err != nil {
			break
		}
		if !page.Accepted.Equal(w.accepted) || page.Previous != w.head.Hash && w.head.Seq > 0 {
			w.head, w.accepted = chain.Head{}, page.Accepted
			_, highest, err = w.store.Pins(w.accepted, 0, 0)
			continue
		}
		if len(page.Lines) == 0 {
			return w.head.Reaches(highest)
		}
		var pins []contracts.Checkpoint
		if pins, _, err = w.store.Pins(w.accepted, w.head.Seq+1, w.head.Seq+int64(len(page.Lines))); err == nil {
			w.head, err = chain.Extend(w.head, chain.Lines(page.Lines), chain.KeysIn(registry), pins)
		}
	}
	return err
}

func (w *witness) state() history.Verification {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.verdict
}

func (w *witness) alarms() []contracts.Alarm {
	if v := w.state(); v.State == history.Tampered {
		return []contracts.Alarm{{Kind: "audit_tampered", Target: contracts.Policy, Active: true, Detail: v.Message, Time: v.CheckedAt}}
	}
	return []contracts.Alarm{}
}
