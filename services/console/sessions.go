package console

import (
	"crypto/rand"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A session lasts a shift, and ends sooner once no page of it is open.
	sessionLasts = 12 * time.Hour
	sessionIdles = 30 * time.Minute
	mostSessions = 1000
	mostGuessers = 10_000
)

// session is a person's login. Sessions live in memory, so a restart ends them.
type session struct {
	id, person string
	// secretHash ties it to the password, so that a revoked or rekeyed person is logged out.
	secretHash string
	// formToken is in every form that the session is shown.
	formToken   string
	began, seen time.Time
	notice      notice
}

// notice is how the last form fared.
type notice struct {
	Text   string
	Failed bool
}

func (s session) expired() bool {
	return time.Since(s.began) > sessionLasts || time.Since(s.seen) > sessionIdles
}

type sessions struct {
	mu   sync.Mutex
	byID map[string]*session
}

// open reports false when there are too many.
func (all *sessions) open(person, secretHash string) (id string, ok bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	maps.DeleteFunc(all.byID, func(_ string, s *session) bool { return s.expired() })
	if len(all.byID) >= mostSessions {
		return "", false
	}
	if all.byID == nil {
		all.byID = map[string]*session{}
	}
	id = rand.Text()
	all.byID[id] = &session{id: id, person: person, secretHash: secretHash, formToken: rand.Text(), began: time.Now(), seen: time.Now()}
	return id, true
}

// use returns a copy of a session that is still good.
func (all *sessions) use(id string) (session, bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s := all.byID[id]
	if s == nil || s.expired() {
		return session{}, false
	}
	s.seen = time.Now()
	return *s, true
}

// swapNotice stores one and returns the one before.
func (all *sessions) swapNotice(id string, n notice) (before notice) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s := all.byID[id]; s != nil {
		before, s.notice = s.notice, n
	}
	return before
}

func (all *sessions) close(id string) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byID, id)
}

// throttle counts wrong passwords by address and name, and more loosely by
// address. Never by name alone: a stranger could then lock the approver out.
type throttle struct {
	mu       sync.Mutex
	guessers map[guesser]*rate.Limiter
}

type guesser struct{ address, name string }

// try calls check unless there have been too many failures.
func (t *throttle) try(address, name string, check func() bool) (passed, throttled bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.guessers == nil {
		t.guessers = map[guesser]*rate.Limiter{}
	}
	if len(t.guessers) >= mostGuessers {
		maps.DeleteFunc(t.guessers, func(_ guesser, l *rate.Limiter) bool { return l.Tokens() >= float64(l.Burst()) })
	}
	limiters := map[guesser]*rate.Limiter{{address, ""}: rate.NewLimiter(1, 50), {address, "=" + name}: rate.NewLimiter(rate.Every(30*time.Second), 5)}
	for key := range limiters {
		if known := t.guessers[key]; known != nil {
			if limiters[key] = known; known.Tokens() < 1 {
				return false, true
			}
		}
	}
	if check() {
		return true, false
	}
	for key, l := range limiters {
		if l.Allow(); len(t.guessers) < mostGuessers {
			t.guessers[key] = l
		}
	}
	return false, false
}
