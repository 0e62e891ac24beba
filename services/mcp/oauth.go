package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/oidc"
)

const (
	metadataPath = "/.well-known/oauth-protected-resource"
	mostTokens   = 10_000
)

// guests are the agents that come with an access token from the plant's provider. The facade issues none itself.
type guests struct {
	// address is where the facade listens, for a plant that configures no public one.
	address string

	mu       sync.Mutex
	provider *oidc.Provider
	// byToken spares each call a signature check. latest lets a session outlast the token that opened it.
	byToken map[string]oidc.Identity
	latest  map[caller]oidc.Identity
}

// take has every token checked anew, and ends the sessions of another provider's agents.
func (g *guests) take(next *oidc.Provider) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if next == nil || g.provider == nil || next.Issuer != g.provider.Issuer {
		g.latest = map[caller]oidc.Identity{}
	}
	g.provider, g.byToken = next, map[string]oidc.Identity{}
}

// current is nil where no agent may come by the provider.
func (g *guests) current() *oidc.Provider {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.provider.Admits(contracts.KindAgent) {
		return nil
	}
	return g.provider
}

// resource never comes from a request's Host, which whoever has a token for another server could choose.
func (g *guests) resource(p *oidc.Provider) string { return cmp.Or(p.Resource, g.address) }

// errNotAdmitted is within the error for a good token of someone in none of the groups.
var errNotAdmitted = errors.New("the token is good, but gives no access")

func (g *guests) admit(ctx context.Context, p *oidc.Provider, token string) (caller, error) {
	digest := contracts.Digest([]byte(token))
	g.mu.Lock()
	who := g.byToken[digest]
	g.mu.Unlock()
	if !time.Now().Before(who.Expires) {
		var err error
		if who, err = p.Verify(ctx, token, cmp.Or(p.Audience, g.resource(p))); err != nil {
			return caller{}, err
		}
	}
	guest, err := p.Guest(who, contracts.KindAgent)
	if err != nil {
		return caller{}, fmt.Errorf("%w: %w", errNotAdmitted, err)
	}
	c := caller{name: guest.Name, key: who.Subject, isGuest: true}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.byToken) >= mostTokens {
		clear(g.byToken)
		maps.DeleteFunc(g.latest, func(_ caller, old oidc.Identity) bool { return time.Now().After(old.Expires) })
	}
	if g.provider == p {
		g.byToken[digest] = who
	}
	if who.Expires.Before(g.latest[c].Expires) { // a stream may rest on the later one
		who.Expires = g.latest[c].Expires
	}
	g.latest[c] = who
	return c, nil
}

// guest returns a caller with the roles that its latest token's groups have now.
func (g *guests) guest(c caller) (*contracts.Guest, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !time.Now().Before(g.latest[c].Expires) {
		return nil, fmt.Errorf("the token of %s has expired", c.name)
	}
	return g.provider.Guest(g.latest[c], contracts.KindAgent)
}

// challenge tells a client without a good token where to learn how to get one.
func (g *guests) challenge() string {
	const plain = `Bearer realm="plantbus"`
	p := g.current()
	if p == nil {
		return plain
	}
	address, _ := url.Parse(g.resource(p)) // it has been checked, or is our own
	address.Path = metadataPath + address.Path
	return fmt.Sprintf("%s, resource_metadata=%q", plain, address)
}

// serveMetadata is the protected resource metadata of RFC 9728.
func (g *guests) serveMetadata(w http.ResponseWriter, _ *http.Request) {
	p := g.current()
	if p == nil {
		refuse(w, http.StatusNotFound, "no_provider", "this plant takes only its own tokens; `plantbus agent add` makes one")
		return
	}
	respond(w, http.StatusOK, struct {
		Resource string   `json:"resource"`
		Servers  []string `json:"authorization_servers"`
		Methods  []string `json:"bearer_methods_supported"`
		Scopes   []string `json:"scopes_supported,omitzero"`
	}{g.resource(p), []string{p.Issuer}, []string{"header"}, p.Scopes})
}
