// Package oidc takes the word of the plant's OpenID Connect provider on who someone is: from a
// login at the console, or from the access token that an agent shows to the facade.
package oidc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	gooidc "github.com/coreos/go-oidc/v3/oidc"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/config"
)

const (
	patience = 5 * time.Second
	// retryPause keeps callers from queueing behind a provider that is down.
	retryPause = 2 * time.Second
)

// ErrProviderDown is within the error of whatever had to ask the provider, and could not.
var ErrProviderDown = errors.New("the login provider cannot be reached")

// Provider is the plant's, as one configuration has it.
type Provider struct {
	Issuer string
	// Resource is the facade's public address, if it is configured, and Audience what an access token for it must name.
	Resource, Audience string
	// Scopes are those that an agent should ask for.
	Scopes []string

	keys        config.OIDC
	clientID    string
	groupsClaim string
	client      *http.Client

	mu         sync.Mutex
	discovered *gooidc.Provider
	failure    error
	failedAt   time.Time
}

// load returns nil for a plant without a provider. It asks nothing, and leaves the client's secret unread.
func load(plant *config.Plant) (*Provider, error) {
	keys := plant.OIDC
	if !keys.Node.Exists() {
		return nil, nil //nolint:nilnil // having none is no error
	}
	p := &Provider{Scopes: keys.Scopes, keys: keys, groupsClaim: "groups", client: &http.Client{Timeout: patience}}
	c := config.Checker{Node: keys.Node, Problems: []error{
		config.Decode(keys.Issuer, &p.Issuer), config.Decode(keys.ClientID, &p.clientID), config.Decode(keys.GroupsClaim, &p.groupsClaim),
		config.Decode(keys.Resource, &p.Resource), config.Decode(keys.Audience, &p.Audience),
	}}
	if c.Err() != nil {
		return nil, c.Err()
	}
	c.FailIf(!isSafe(p.Issuer), "issuer", "give the provider's https:// address; http:// will do only on this machine")
	c.FailIf(p.Resource != "" && !isSafe(p.Resource), "resource", "give the https:// address at which agents reach MCP, such as https://plant.example.com:8765/mcp")
	c.FailIf(p.clientID == "" && keys.People != nil, "client_id", "missing: the console needs it to log people in")
	c.FailIf(p.Audience != "" && p.Audience == p.clientID, "audience", "is the console's client_id, so a token for the console would open MCP")
	c.FailIf(keys.People == nil && keys.Agents == nil, "people", "missing: give people or agents, with the roles of each group")
	return p, c.Err()
}

// Check validates the keys for `plantbus check`, the client's secret too.
func Check(plant *config.Plant) error {
	_, err := load(plant)
	return errors.Join(err, config.Decode(plant.OIDC.ClientSecret, new(string)))
}

func isSafe(address string) bool {
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return false
	}
	ip, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "https" || u.Scheme == "http" && (ip.IsLoopback() || u.Hostname() == "localhost")
}

// Follow gives take the plant's provider now, and again at each reload. That is nil where there is none.
func Follow(env *sdk.Env, take func(*Provider)) error {
	var current *Provider
	prepare := func(plant *config.Plant) (apply func(), err error) {
		next, err := load(plant)
		return func() {
			next.inherit(current)
			current = next
			take(next)
		}, err
	}
	apply, err := prepare(env.Plant())
	if err == nil {
		apply()
		env.OnReload(prepare)
	}
	return err
}

// inherit takes over what is known of the same provider, so that a reload does not need it to be up.
func (p *Provider) inherit(earlier *Provider) {
	if p != nil && earlier != nil && p.Issuer == earlier.Issuer {
		earlier.mu.Lock()
		defer earlier.mu.Unlock()
		p.discovered = earlier.discovered
	}
}

// discover asks the provider for its endpoints when they are first needed. Its keys are then kept, and fetched again for one that is new.
func (p *Provider) discover() (*gooidc.Provider, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.discovered != nil || time.Since(p.failedAt) < retryPause {
		return p.discovered, p.failure
	}
	var err error
	if p.discovered, err = gooidc.NewProvider(gooidc.ClientContext(context.Background(), p.client), p.Issuer); err != nil {
		p.failure, p.failedAt = fmt.Errorf("%w: %.300s", ErrProviderDown, err.Error()), time.Now()
		return nil, p.failure
	}
	p.failure = nil
	return p.discovered, nil
}

// Identity is who the provider says that someone is.
type Identity struct {
	// Name is a person's, and fit for [contracts.Guest].
	Name    string
	Subject string
	// Groups are those of theirs that the configuration names.
	Groups  []string
	Expires time.Time
}

func (p *Provider) identify(token *gooidc.IDToken, claims map[string]any) (Identity, error) {
	text := func(claim string) string { s, _ := claims[claim].(string); return s }
	// An address that anyone can type into a profile must not pass for another's name.
	if verified, stated := claims["email_verified"]; stated && verified != true && verified != "true" {
		delete(claims, "email")
		delete(claims, "preferred_username")
	}
	name := strings.ToLower(cmp.Or(text("email"), text("preferred_username"), text("upn"), token.Subject))
	if token.Subject == "" || len(name) > 120 || strings.ContainsFunc(name, func(r rune) bool { return r == '/' || r == '~' || !unicode.IsGraphic(r) || unicode.IsSpace(r) }) {
		return Identity{}, fmt.Errorf("the token's name %.60q cannot stand in the audit log", name)
	}
	if issuer, _ := url.Parse(p.Issuer); !strings.Contains(name, "@") { // load has parsed it
		name += "@" + issuer.Hostname()
	}
	groups, isList := claims[p.groupsClaim].([]any)
	if !isList {
		groups = []any{claims[p.groupsClaim]}
	}
	who := Identity{Name: name, Subject: token.Subject, Expires: token.Expiry}
	for _, entry := range groups {
		if group, _ := entry.(string); p.keys.Names(group) && !slices.Contains(who.Groups, group) {
			who.Groups = append(who.Groups, group)
		}
	}
	return who, nil
}

// Guest gives an identity the roles that its groups have now. Whoever is in none of them is not let in.
func (p *Provider) Guest(who Identity, kind contracts.Kind) (*contracts.Guest, error) {
	if p == nil {
		return nil, errors.New("the plant no longer has a login provider")
	}
	guest, admitted := &contracts.Guest{Name: who.Name, Roles: []string{}}, false
	for _, group := range who.Groups {
		roles, named := p.keys.Of(kind)[group]
		guest.Roles, admitted = append(guest.Roles, roles...), admitted || named
	}
	if !admitted {
		key := map[contracts.Kind]string{contracts.KindAgent: "agents", contracts.KindPerson: "people"}[kind]
		return nil, fmt.Errorf("the claim %q of %s has none of the groups under access.oidc.%s", p.groupsClaim, who.Name, key)
	}
	if guest.Roles = slices.Compact(slices.Sorted(slices.Values(guest.Roles))); kind == contracts.KindAgent {
		guest.Name = contracts.AgentOf(who.Name)
	}
	return guest, nil
}

// Admits reports whether any group may come in as that kind.
func (p *Provider) Admits(kind contracts.Kind) bool { return p != nil && p.keys.Of(kind) != nil }
