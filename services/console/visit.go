package console

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/internal/security/connlimit"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/client"
)

const (
	// patience leaves time to show the last good values of a device that has just fallen silent.
	patience = 2 * time.Second
	// rememberFor is how old a trend or a list of events on an open page may be.
	rememberFor = 5 * time.Second
)

var errNobody = errors.New("no such person")

// visit is a request by someone who is logged in. Pages and forms get nothing
// else, so all that they know of the plant comes through its client.
type visit struct {
	*http.Request
	session
	token     string
	principal contracts.Principal
	client    client.Client
	names     *resolve.Names
	// memory outlives the visit for as long as its page is open.
	memory *memory
	// missing is set by a page about something that the plant does not have.
	missing error
	// longestShelf is set by the page on which alarms are shelved.
	longestShelf contracts.Millis
}

// clientFor is the one place where a request gets its way to the plant. It looks the session's person up afresh.
func (c *console) clientFor(s session) (plant client.Client, who contracts.Principal, err error) {
	if plant = c.env.Client(); s.Groups != nil {
		plant.Guest, err = c.guest(s)
		who = plant.Principal(s.Person)
	} else if who, err = c.person(s.Person); err == nil && enrolment(who) != s.Enrolment {
		err = errNobody
	}
	return c.views.Client(plant, s.Person, who), who, err
}

// person looks a name up afresh. An agent, a service and whoever has expired is nobody here.
func (c *console) person(name string) (contracts.Principal, error) {
	registry, err := c.env.Conn.Registry()
	p := registry.Principals[name]
	if err == nil && (p.Kind != contracts.KindPerson || p.HasExpired()) {
		err = errNobody
	}
	return p, err
}

// enrolment is a digest that changes when a person is rekeyed, or revoked and added again.
func enrolment(p contracts.Principal) string {
	return contracts.Digest(append([]byte(p.SecretHash), p.PublicKey...))
}

// visitor returns who is logged in, or nil.
func (c *console) visitor(r *http.Request) *visit {
	cookie, err := r.Cookie(c.cookieName())
	if err != nil {
		return nil
	}
	s, open := c.sessions.use(cookie.Value)
	if !open {
		return nil
	}
	plant, p, err := c.clientFor(s)
	if errors.Is(err, errNobody) {
		c.sessions.close(cookie.Value)
		return nil
	} else if err != nil {
		return nil
	}
	connlimit.ClaimRequest(r.Context(), s.Person)
	v := &visit{Request: r.WithContext(bus.OnBehalfOf(r.Context(), s.Person)), session: s, token: cookie.Value, principal: p}
	v.lookThrough(plant)
	return v
}

func (v *visit) lookThrough(c client.Client) { v.client, v.names = c, resolve.New(c.Plant) }

// formToken is in every form that the session is shown.
func (v *visit) formToken() string { return contracts.Digest([]byte("form " + v.token)) }

func (v *visit) field(name string) string { return strings.TrimSpace(v.Form.Get(name)) }

func (v *visit) origin() contracts.Origin { return contracts.Origin{Principal: v.Person} }

// answer is what a service said, or why it did not. A page shows a failure as one, never as an empty list.
type answer[T any] struct {
	Value T
	Err   error
}

func answerOf[T any](value T, err error) answer[T] { return answer[T]{value, err} }

// together asks several questions at once, so that silent services cost one timeout.
func together(questions ...func()) {
	var asked sync.WaitGroup
	for _, ask := range questions {
		asked.Go(ask)
	}
	asked.Wait()
}

// memory spares the services the costly questions of one open page. No other page or person shares it.
type memory struct {
	since   time.Time
	answers *sync.Map
}

// age is called before each drawing of the page.
func (m *memory) age() {
	if time.Since(m.since) > rememberFor {
		m.since, m.answers = time.Now(), &sync.Map{}
	}
}

// remember keeps no failure that came of running out of time.
func remember[T any](ctx context.Context, v *visit, key string, ask func() (T, error)) answer[T] {
	if known, ok := v.memory.answers.Load(key); ok {
		return known.(answer[T])
	}
	fresh := answerOf(ask())
	if ctx.Err() == nil {
		v.memory.answers.Store(key, fresh)
	}
	return fresh
}
