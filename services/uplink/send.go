package uplink

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/fleetlink"
	"github.com/plantbus/plantbus/sdk/client"
)

const (
	// A message gets answerTime, and as long again as it takes on a link of slowestLink bytes a second.
	answerTime  = 5 * time.Second
	slowestLink = 8 << 10
	// localTime bounds a question to one of the site's own services.
	localTime = 3 * time.Second
)

func patienceFor(ctx context.Context, m *nats.Msg) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, answerTime+time.Duration(len(m.Data))*time.Second/slowestLink)
}

// sender moves the outbox and the journal to the hub's stream. Nothing leaves
// the outbox before the stream has it, so the centre may get a batch twice.
type sender struct {
	client client.Client
	outbox *outbox
	stream jetstream.JetStream
	key    ed25519.PrivateKey

	mu sync.Mutex
	// records is how many the stream has taken in this pass.
	records int64
	pass    string
}

// send publishes one batch, even an empty one: it is how the centre finds a hole in the audit log.
func (s *sender) send(ctx context.Context) (more bool, err error) {
	s.mu.Lock()
	audit := &fleetlink.Audit{Pass: s.pass, After: s.records}
	s.mu.Unlock()
	if page, err := records(ctx, s.client, audit.After); err == nil { // otherwise they wait in the journal
		audit.Lines = page.Lines
	}
	entries, last, more, err := s.outbox.oldest(entryBytes)
	if err != nil {
		return false, fmt.Errorf("read the buffer: %w", err)
	}
	m, err := fleetlink.Seal(fleetlink.DataSubject(s.client.Plant.Site), fleetlink.Batch{Entries: entries, Audit: audit}, s.key)
	if err != nil {
		return false, err
	}
	ctx, cancel := patienceFor(ctx, m)
	defer cancel()
	if _, err := s.stream.PublishMsg(ctx, m); err != nil {
		return false, fmt.Errorf("the hub has not stored a batch: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pass == audit.Pass {
		s.records += int64(len(audit.Lines))
	}

	return more || len(bytes.Join(audit.Lines, nil)) >= entryBytes/2, s.outbox.sent(last, s.records)
}

// rewind goes back in the journal, if the centre lacks records that this pass has left behind.
func (s *sender) rewind(receipt fleetlink.Receipt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if receipt.Hole == s.pass && receipt.Records >= 0 && receipt.Records < s.records {
		s.records, s.pass = receipt.Records, newPass()
	}
}

func newPass() string { return rand.Text()[:12] }

func records(ctx context.Context, c client.Client, after int64) (contracts.RecordsPage, error) {
	ctx, cancel := context.WithTimeout(ctx, localTime)
	defer cancel()
	return client.AskSigned[contracts.RecordsPage](ctx, c, contracts.Policy, contracts.OpRecords, contracts.RecordsQuery{After: after})
}
