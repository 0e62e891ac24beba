package mcp

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/connlimit"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/internal/security/oidc"
)

// refuseWebPages keeps out a page in the browser of someone who can reach the
// facade. After DNS rebinding such a page has the facade's own origin, but
// under a name of its author's, so only localhost and addresses will do.
func refuseWebPages(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		address, err := netip.ParseAddr(host)
		isAddress, isLocal := err == nil, address.IsLoopback() || strings.EqualFold(host, "localhost")
		arrival, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
		origin := r.Header.Get("Origin")
		_, originHost, _ := strings.Cut(origin, "://")
		switch {
		case arrival != nil && arrival.IP.IsLoopback() && !isLocal:
			refuse(w, http.StatusForbidden, contracts.CodeForbidden, "on a loopback address the Host header must be localhost or that address, not %.80q", r.Host)
		case origin != "" && (originHost != r.Host || !isLocal && !isAddress):
			refuse(w, http.StatusForbidden, contracts.CodeForbidden, "requests from the web origin %.80q are refused", origin)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// admit serves a request as the principal whose token it bears.
func (s *httpServer) admit(next http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, ok := s.authenticate(w, r)
		if !ok {
			return
		}
		if r.ContentLength > maxMessage {
			refuse(w, http.StatusRequestEntityTooLarge, contracts.CodeTooLarge, "the message has %d bytes, and the limit is %d", r.ContentLength, maxMessage)
			return
		}
		switch limit := s.f.limits.requests; {
		case s.requests.begin(who, limit):
			defer s.requests.end(who)
		case holdsCommand(r) && s.commands.begin(who, limit):
			defer s.commands.end(who)
		default:
			refuse(w, http.StatusTooManyRequests, contracts.CodeBusy, "%s has %d requests and streams open already", who.name, limit)
			return
		}
		defer connlimit.ClaimRequest(r.Context(), who.name)()
		ctx, cancel := context.WithCancel(withCaller(r.Context(), who))
		defer cancel()
		out := &response{ResponseWriter: w, server: s, caller: who, ctx: ctx, cancel: cancel}
		defer out.finish()
		next(out, r.WithContext(ctx))
	})
}

// authenticate answers the request itself if it reports false.
func (s *httpServer) authenticate(w http.ResponseWriter, r *http.Request) (caller, bool) {
	header, given := r.Header["Authorization"]
	if !given {
		if !s.anonymous {
			w.Header().Set("WWW-Authenticate", s.f.guests.challenge())
			refuse(w, http.StatusUnauthorized, contracts.CodeUnauthenticated, "send an agent's token as `Authorization: Bearer TOKEN`; `plantbus agent add` makes one")
		}
		return anonymous, s.anonymous
	}
	registry, err := s.f.env.Conn.Registry()
	if err != nil {
		s.f.log.Error("no token can be checked", "cause", err)
		refuse(w, http.StatusServiceUnavailable, contracts.CodeInternal, "the registry of principals cannot be read; the facade's log says why")
		return caller{}, false
	}
	c, err := s.bearer(r.Context(), registry, header[0])
	switch {
	case err == nil:
		return c, true
	case errors.Is(err, oidc.ErrProviderDown): // a 401 would have the client throw a good token away
		s.f.log.Warn("a token cannot be checked", "cause", err)
		refuse(w, http.StatusServiceUnavailable, contracts.CodeServiceOffline, "the token cannot be checked, since %v", oidc.ErrProviderDown)
	case errors.Is(err, errNotAdmitted):
		refuse(w, http.StatusForbidden, contracts.CodeForbidden, "%v", err)
	default:
		w.Header().Set("WWW-Authenticate", s.f.guests.challenge()+`, error="invalid_token"`)
		refuse(w, http.StatusUnauthorized, contracts.CodeUnauthenticated, "%.400s", err.Error())
	}
	return caller{}, false
}

func (s *httpServer) bearer(ctx context.Context, registry contracts.Registry, header string) (caller, error) {
	if words := strings.Fields(header); len(words) == 2 && strings.EqualFold(words[0], "Bearer") {
		if provider := s.f.guests.current(); provider != nil && strings.Contains(words[1], ".") {
			return s.f.guests.admit(ctx, provider, words[1])
		}
		if name, ok := identity.AgentByToken(registry, words[1]); ok && registry.Principals[name].HasExpired() {
			return caller{}, expiry(name, registry.Principals[name])
		} else if ok {
			return caller{name: name, key: string(registry.Principals[name].PublicKey)}, nil
		}
	}
	return caller{}, errors.New("the Authorization header does not hold the bearer token of an agent of this plant; it may have been revoked")
}
