package console

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/oidc"
)

const (
	callbackPath = "/login/callback"
	// loginLasts is in seconds, and leaves time to look for a second factor.
	loginLasts = 600
)

// loginCookie keeps a login's secrets in the browser that began it, so that a stranger's attempts take no room here.
func (c *console) loginCookie(value url.Values, seconds int) *http.Cookie {
	return &http.Cookie{Name: c.cookieName() + "-login", Value: value.Encode(), Path: callbackPath, MaxAge: seconds, HttpOnly: true, Secure: c.secure, SameSite: http.SameSiteLaxMode}
}

func (c *console) sendToProvider(w http.ResponseWriter, r *http.Request) {
	provider, form := c.provider.Load(), loginForm{Back: local(r.FormValue("back"))}
	if !provider.Admits(contracts.KindPerson) {
		c.askToLogIn(w, http.StatusNotFound, form)
		return
	}
	// The provider sends the browser back to the console's own address, where the cookie must be.
	if own, _ := url.Parse(c.url); own != nil && own.Host != r.Host && r.FormValue("moved") == "" {
		http.Redirect(w, r, c.url+r.URL.Path+"?"+url.Values{"back": {form.Back}, "moved": {"1"}}.Encode(), http.StatusSeeOther)
		return
	}
	address, login, err := provider.Begin(c.url + callbackPath)
	if err != nil {
		c.refuseGuest(w, form, err)
		return
	}
	if len(form.Back) > 1000 { // a cookie has little room
		form.Back = "/"
	}
	http.SetCookie(w, c.loginCookie(url.Values{"state": {login.State}, "nonce": {login.Nonce}, "verifier": {login.Verifier}, "back": {form.Back}}, loginLasts))
	http.Redirect(w, r, address, http.StatusSeeOther)
}

func (c *console) logInByProvider(w http.ResponseWriter, r *http.Request) {
	var begun url.Values
	ended := c.loginCookie(nil, -1)
	if cookie, err := r.Cookie(ended.Name); err == nil {
		begun, _ = url.ParseQuery(cookie.Value) // without its state, the login fails
	}
	http.SetCookie(w, ended)
	provider, form := c.provider.Load(), loginForm{Back: local(begun.Get("back"))}
	if !provider.Admits(contracts.KindPerson) {
		c.askToLogIn(w, http.StatusNotFound, form)
		return
	}
	login := oidc.Login{State: begun.Get("state"), Nonce: begun.Get("nonce"), Verifier: begun.Get("verifier")}
	who, err := provider.Finish(r.Context(), c.url+callbackPath, login, r.URL.Query())
	if err == nil {
		_, err = provider.Guest(who, contracts.KindPerson)
	}
	if err != nil {
		c.refuseGuest(w, form, err)
		return
	}
	c.admit(w, r, form, session{Person: who.Name, Enrolment: provider.Issuer, Groups: who.Groups})
}

func (c *console) refuseGuest(w http.ResponseWriter, form loginForm, cause error) {
	c.log.Warn("a company login failed", "cause", cause)
	if errors.Is(cause, oidc.ErrProviderDown) {
		form.Problem = "The login provider cannot be reached. A local name and password still work."
		c.askToLogIn(w, http.StatusServiceUnavailable, form)
		return
	}
	form.Problem = "You are not logged in: " + cause.Error() + "."
	c.askToLogIn(w, http.StatusUnauthorized, form)
}

// guest gives a session from the provider the roles that its groups have now. It asks the provider nothing.
func (c *console) guest(s session) (*contracts.Guest, error) {
	provider := c.provider.Load()
	guest, err := provider.Guest(oidc.Identity{Name: s.Person, Groups: s.Groups}, contracts.KindPerson)
	if err != nil || provider.Issuer != s.Enrolment {
		return nil, errNobody
	}
	return guest, nil
}
