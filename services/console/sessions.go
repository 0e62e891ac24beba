package console

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/state"
)

const (
	// A session lasts a shift, and ends sooner once no page of it is open.
	sessionLasts = 12 * time.Hour
	sessionIdles = 30 * time.Minute
	// A screen's ends only when the screen is gone.
	screenIdles  = 30 * 24 * time.Hour
	mostSessions = 1000
)

// session is a person's login, however it was proved.
type session struct {
	Person string `json:"person"`
	// Enrolment changes when the person is revoked or rekeyed, which ends the session. A guest's is the provider.
	Enrolment string `json:"enrolment"`
	// Groups are those of a guest, who has at least one.
	Groups []string `json:"groups,omitzero"`
	// Screen marks one that can only look.
	Screen bool      `json:"screen,omitzero"`
	Began  time.Time `json:"began"`
	// seen is its last use, to the minute. It is stored as the time of its file.
	seen time.Time
}

func (s session) expired() bool {
	if s.Screen {
		return time.Since(s.seen) > screenIdles
	}
	return time.Since(s.Began) > sessionLasts || time.Since(s.seen) > sessionIdles
}

// sessions have a file each, named by the digest of their token. So whoever reads the
// folder cannot log in with it, and logging out needs no room on the disk.
type sessions struct {
	dir string
	log *slog.Logger

	mu       sync.Mutex
	byDigest map[string]session
}

// loadSessions leaves out what it cannot read. That costs a login, and must not cost the console.
func loadSessions(dir string, log *slog.Logger) *sessions {
	all := &sessions{dir: dir, log: log, byDigest: map[string]session{}}
	files, _ := os.ReadDir(dir) // there is none before the first login
	for _, file := range files {
		var s session
		text, readErr := os.ReadFile(filepath.Join(dir, file.Name()))
		info, statErr := file.Info()
		if err := errors.Join(readErr, statErr, json.Unmarshal(text, &s)); err != nil {
			log.Warn("a stored session cannot be read, and is ended", "error", err)
			all.remove(file.Name())
			continue
		}
		s.seen = info.ModTime()
		all.byDigest[file.Name()] = s
	}
	return all
}

// open begins a session under a new token, or afresh under the one given. It reports false when there are too many.
func (all *sessions) open(s session, token string) (_ string, ok bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for digest, old := range all.byDigest {
		if old.expired() {
			all.remove(digest)
		}
	}
	if token == "" {
		if token = rand.Text(); len(all.byDigest) >= mostSessions {
			return "", false
		}
	}
	s.Began, s.seen = time.Now(), time.Now()
	digest := contracts.Digest([]byte(token))
	all.byDigest[digest] = s
	text, err := json.Marshal(s)
	if err = errors.Join(err, os.MkdirAll(all.dir, 0o700), state.WriteFile(filepath.Join(all.dir, digest), text, 0o600)); err != nil {
		all.log.Warn("a session cannot be stored, and will not survive a restart", "error", err) // whoever logs in may have something to stop
	}
	return token, true
}

// use returns a session that is still good.
func (all *sessions) use(token string) (session, bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	digest := contracts.Digest([]byte(token))
	s, known := all.byDigest[digest]
	if !known || s.expired() {
		return session{}, false
	}
	if time.Since(s.seen) >= time.Minute {
		s.seen = time.Now()
		all.byDigest[digest] = s
		_ = os.Chtimes(filepath.Join(all.dir, digest), s.seen, s.seen) // at worst it ends early after a restart
	}
	return s, true
}

func (all *sessions) close(token string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.remove(contracts.Digest([]byte(token)))
}

func (all *sessions) remove(digest string) {
	delete(all.byDigest, digest)
	if err := os.Remove(filepath.Join(all.dir, digest)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		all.log.Error("an ended session cannot be removed, and may come back after a restart", "error", err)
	}
}
