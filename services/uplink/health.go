package uplink

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/nats-io/nats.go"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/config"
)

// lasting is how long the link may fail before that is an alarm, and how long a full buffer stays one.
const lasting = time.Minute

// The jobs that can be in trouble. The first of them that is explains the others.
const (
	dialling = iota
	sending
	reporting
	jobs
)

var errNoConnection = errors.New("there is no connection to the hub")

// health keeps what is wrong. A link that is down is an alarm, and leaves the
// site ready: nothing at the site depends on it.
type health struct {
	setProblem func(string)
	log        *slog.Logger

	mu       sync.Mutex
	troubles [jobs]trouble
	// dropped is when readings last had to go.
	dropped time.Time
}

type trouble struct {
	err   error
	since time.Time
}

func explain(err error) error {
	if errors.Is(err, nats.ErrAuthorization) {
		return errors.New("the hub does not know this site's key: give the card from `plantbus uplink enrol` to `plantbus fleet add` at the centre")
	}
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return fmt.Errorf("%w; set uplink.ca to the hub's authority, use a name that is in its certificate, and restart", err)
	}
	return fmt.Errorf("the hub cannot be reached: %w", err)
}

// resume begins with the link down, for as long as it was when the uplink stopped. So a restart clears no alarm.
func (h *health) resume(down time.Duration) {
	h.troubles[sending] = trouble{errNoConnection, time.Now().Add(-down)}
}

// note takes how a job has just gone, and logs a change.
func (h *health) note(job int, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := &h.troubles[job]
	switch {
	case err == nil && t.err != nil && job == sending:
		h.log.Info("the hub takes the site's data")
	case err == nil || errors.Is(err, errNoConnection): // dialling has the cause
	case t.err == nil || withoutNumbers(t.err) != withoutNumbers(err):
		h.log.Warn("the link is down, and data waits at the site", "cause", err)
	}
	if t.err == nil {
		t.since = time.Now()
	}
	t.err = err
}

// withoutNumbers makes errors alike that differ in a port or a count.
func withoutNumbers(err error) string {
	return strings.Join(strings.FieldsFunc(err.Error(), unicode.IsDigit), "")
}

// link returns the trouble that explains most, since the time of the oldest.
func (h *health) link() (worst trouble) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.troubles {
		if t.err != nil && (worst.err == nil || t.since.Before(worst.since)) {
			worst = trouble{cmp.Or(worst.err, t.err), t.since}
		}
	}
	return worst
}

// stored takes the results of [collector.store].
func (h *health) stored(dropped bool, err error) {
	problem := ""
	if err != nil {
		problem = "the uplink's buffer cannot be written, so the centre's history will have a gap; commands are not affected: " + err.Error()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if dropped {
		if time.Since(h.dropped) > lasting {
			h.log.Warn("the buffer is full, and the oldest readings are being dropped")
		}
		h.dropped = time.Now()
	}
	h.setProblem(problem)
}

func (h *health) alarms(now time.Time) []contracts.Alarm {
	alarms := []contracts.Alarm{}
	if t := h.link(); t.err != nil && now.Sub(t.since) > lasting {
		alarms = append(alarms, contracts.Alarm{
			Kind: "uplink_down", Target: config.UplinkService, Active: true, Time: t.since,
			Detail: "The centre cannot see this site. Commands are not affected, and data waits here. The cause: " + t.err.Error(),
		})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Sub(h.dropped) < lasting {
		alarms = append(alarms, contracts.Alarm{
			Kind: causeBufferFull, Target: config.UplinkService, Active: true, Time: h.dropped,
			Detail: "The uplink's buffer has reached buffer_mb, or the disk is nearly full. The oldest readings will not reach the centre. The site's own history and the audit log are not affected.",
		})
	}
	return alarms
}
