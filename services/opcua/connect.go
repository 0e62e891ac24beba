package opcua

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"
	"github.com/gopcua/opcua/uasc"
	"golang.org/x/sync/singleflight"
)

const (
	// sessionTimeout is short, since a PLC has few sessions and keeps a dead one this long.
	sessionTimeout = 15 * time.Second
	// loginPause keeps a wrong password from being tried at every read.
	loginPause = 10 * time.Second
)

// policies are those that we use, the best first. The others rest on SHA-1.
var policies = []string{ua.SecurityPolicyURIAes256Sha256RsaPss, ua.SecurityPolicyURIAes128Sha256RsaOaep, ua.SecurityPolicyURIBasic256Sha256}

var modes = map[string]ua.MessageSecurityMode{signAndEncrypt: ua.MessageSecurityModeSignAndEncrypt, signOnly: ua.MessageSecurityModeSign, noSecurity: ua.MessageSecurityModeNone}

var errLogin = errors.New("the server refused the login")

// link is a device's one connection, which is made when it is needed.
type link struct {
	login
	// dir holds the client certificate.
	dir  string
	life context.Context
	stop context.CancelFunc

	current    atomic.Pointer[session]
	connecting singleflight.Group
	// mu is held while connecting.
	mu        sync.Mutex
	refusal   error
	refusedAt time.Time
}

func newLink(l login, dir string) *link {
	life, stop := context.WithCancel(context.Background())
	return &link{login: l, dir: dir, life: life, stop: stop}
}

func (l *link) close() {
	l.stop()
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.current.Load(); s != nil {
		<-s.closed
	}
}

func (l *link) session(ctx context.Context) (*session, error) {
	if s := l.current.Load(); s != nil && s.life.Err() == nil {
		return s, nil
	}
	select {
	case <-ctx.Done():
		return nil, fmt.Errorf("%s: still connecting: %w", l.Endpoint, ctx.Err())
	case r := <-l.connecting.DoChan("", func() (any, error) { return nil, l.reconnect() }):
		return l.current.Load(), r.Err
	}
}

func (l *link) reconnect() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.current.Load(); old != nil && old.life.Err() == nil {
		return nil
	} else if old != nil {
		<-old.closed
	}
	if time.Since(l.refusedAt) < loginPause {
		return l.refusal
	}
	s, err := l.connect()
	if err == nil {
		l.current.Store(s)
	} else if err = fmt.Errorf("%s: %w", l.Endpoint, err); errors.Is(err, errLogin) {
		l.refusal, l.refusedAt = err, time.Now()
	}
	return err
}

// endpoints asks what a server offers. Nothing in the answer is proven.
func (l login) endpoints(ctx context.Context) ([]*ua.EndpointDescription, error) {
	s, err := open(ctx, l, &uasc.Config{SecurityPolicyURI: ua.SecurityPolicyURINone, SecurityMode: ua.MessageSecurityModeNone})
	if err != nil {
		return nil, err
	}
	defer s.close()
	answer, err := call[*ua.GetEndpointsResponse](ctx, s, &ua.GetEndpointsRequest{EndpointURL: l.Endpoint})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(answer.Endpoints, func(e *ua.EndpointDescription) bool { return !strings.HasPrefix(e.EndpointURL, "opc.tcp") }), nil
}

// choose picks the endpoint and the kind of login. It never settles for less security than is configured.
func (l login) choose(offered []*ua.EndpointDescription) (*ua.EndpointDescription, *ua.UserTokenPolicy, error) {
	wanted, kind := policies, ua.UserTokenTypeAnonymous
	if l.Security == noSecurity {
		wanted = []string{ua.SecurityPolicyURINone}
	}
	problem, noToken := fmt.Errorf("the server has no endpoint for security: %s; `plantbus opcua inspect` shows what it has", l.Security), "the server takes no anonymous login; give a username and a password"
	if l.Username != "" {
		kind, noToken = ua.UserTokenTypeUserName, "the server takes no password on this endpoint, or only in clear, and none was sent"
	}
	for _, policy := range wanted {
		for _, e := range offered {
			if e.SecurityPolicyURI != policy || e.SecurityMode != modes[l.Security] {
				continue
			} else if err := l.checkPin(e.ServerCertificate); err != nil {
				problem = err
				continue
			}
			for _, token := range e.UserIdentityTokens {
				if token.TokenType == kind && (l.Username == "" || l.Security == signAndEncrypt || cmp.Or(token.SecurityPolicyURI, policy) != ua.SecurityPolicyURINone) {
					return e, token, nil
				}
			}
			problem = errors.New(noToken)
		}
	}
	return nil, nil, problem
}

func (l login) checkPin(certificate []byte) error {
	if got := fingerprint(certificate); got != l.Certificate && (l.needsCertificate() || l.Certificate != "") {
		return fmt.Errorf("the server's certificate is %s, and server_certificate is %s, so no login was sent; change it only after checking the new one at the server itself", got, cmp.Or(l.Certificate, "not given"))
	}
	return nil
}

// connect dials the configured address, whichever the server advertises.
func (l *link) connect() (*session, error) {
	offered, err := l.endpoints(l.life)
	if err != nil {
		return nil, err
	}
	endpoint, token, err := l.choose(offered)
	if err != nil {
		return nil, err
	}
	cfg, uri, hint := &uasc.Config{SecurityPolicyURI: endpoint.SecurityPolicyURI, SecurityMode: endpoint.SecurityMode}, "urn:plantbus", ""
	if l.Security != noSecurity {
		own, err := ownCertificate(l.dir)
		if err != nil {
			return nil, err
		}
		cfg.Certificate, cfg.LocalKey, uri = bytes.Join(own.Certificate, nil), own.PrivateKey.(*rsa.PrivateKey), own.Leaf.URIs[0].String()
		cfg.RemoteCertificate, cfg.Thumbprint = endpoint.ServerCertificate, uapolicy.Thumbprint(endpoint.ServerCertificate)
		hint = "; the server may not trust our certificate yet, which `plantbus opcua certificate` prints"
	}
	s, err := open(l.life, l.login, cfg)
	if err != nil {
		return nil, fmt.Errorf("%w%s", err, hint)
	}
	// The library takes the channel's certificate from the server's reply.
	if l.Security != noSecurity {
		err = l.checkPin(cfg.RemoteCertificate)
	}
	if err == nil {
		err = s.logIn(cfg.Certificate, uri, token)
	}
	if err == nil {
		err = s.survey(endpoint.Server.ApplicationURI)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	go s.keepAlive()
	return s, nil
}

func (s *session) logIn(own []byte, uri string, policy *ua.UserTokenPolicy) error {
	nonce := make([]byte, 32)
	rand.Read(nonce)
	created, err := call[*ua.CreateSessionResponse](s.life, s, &ua.CreateSessionRequest{
		ClientDescription: &ua.ApplicationDescription{ApplicationURI: uri, ProductURI: "urn:plantbus", ApplicationName: ua.NewLocalizedText("plantbus"), ApplicationType: ua.ApplicationTypeClient},
		EndpointURL:       s.Endpoint, SessionName: "plantbus", ClientNonce: nonce, ClientCertificate: own, RequestedSessionTimeout: float64(sessionTimeout.Milliseconds()),
	})
	if err != nil {
		return fmt.Errorf("the server gave no session: %w", err)
	}
	s.token.Store(created.AuthenticationToken)
	// This is the certificate that the password is encrypted for.
	if s.needsCertificate() {
		if err := cmp.Or(s.checkPin(created.ServerCertificate), s.channel.VerifySessionSignature(created.ServerCertificate, nonce, created.ServerSignature.Signature)); err != nil {
			return err
		}
	}
	request := &ua.ActivateSessionRequest{ClientSignature: &ua.SignatureData{}, UserTokenSignature: &ua.SignatureData{}, UserIdentityToken: ua.NewExtensionObject(&ua.AnonymousIdentityToken{PolicyID: policy.PolicyID})}
	request.ClientSignature.Signature, request.ClientSignature.Algorithm, err = s.channel.NewSessionSignature(slices.Clip(created.ServerCertificate), created.ServerNonce)
	if err == nil && s.Username != "" {
		user := &ua.UserNameIdentityToken{PolicyID: policy.PolicyID, UserName: s.Username}
		user.Password, user.EncryptionAlgorithm, err = s.channel.EncryptUserPassword(policy.SecurityPolicyURI, s.Password, created.ServerCertificate, created.ServerNonce)
		request.UserIdentityToken = ua.NewExtensionObject(user)
	}
	if err == nil {
		_, err = call[*ua.ActivateSessionResponse](s.life, s, request)
	}
	if is(err, ua.StatusBadUserAccessDenied, ua.StatusBadIdentityTokenRejected, ua.StatusBadIdentityTokenInvalid) {
		return fmt.Errorf("%w of %s: %w", errLogin, cmp.Or(s.Username, "an anonymous user"), err)
	}
	return err
}
