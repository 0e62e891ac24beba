// Package console is the service at which persons watch the plant, stop equipment,
// approve commands and place holds. It signs for whoever has logged in.
package console

import (
	"context"
	"embed"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/access"
	"github.com/plantbus/plantbus/internal/security/listen"
	"github.com/plantbus/plantbus/internal/security/oidc"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/client"
)

const largestForm = 16 << 10

//go:embed static
var static embed.FS

// Options say where the console is.
type Options struct {
	Listener net.Listener
	// URL is the address at which people reach it.
	URL string
}

type console struct {
	env    *sdk.Env
	log    *slog.Logger
	url    string
	secure bool
	views  *access.Views
	// provider holds nil where the plant has none.
	provider atomic.Pointer[oidc.Provider]
	sessions *sessions
	throttle throttle
	// forms are those that are being carried out.
	forms singleflight.Group
}

// Run serves until ctx ends.
func (o Options) Run(ctx context.Context, env *sdk.Env) error {
	c := &console{
		env: env, log: env.Log, url: strings.TrimSuffix(o.URL, "/"), secure: strings.HasPrefix(o.URL, "https:"),
		views: access.Follow(env.Conn), sessions: loadSessions(filepath.Join(env.Dir, "sessions"), env.Log),
	}
	if err := oidc.Follow(env, c.provider.Store); err != nil {
		return err
	}
	return env.Serve(ctx, sdk.Deviceless{
		Queries: map[string]sdk.Handler{client.OpConsoleURL: func(context.Context, contracts.Query) (any, error) { return o.URL, nil }},
		Work:    func(ctx context.Context) error { return listen.ServeHTTP(ctx, o.Listener, c.routes(), c.log) },
	})
}

// page is an address that only looks.
type page struct {
	path, template string
	load           func(context.Context, *visit) any
	// ofSites says that a centre has it for each site too, below /plants/SITE.
	ofSites bool
}

// form is an address that acts.
type form struct {
	path string
	do   func(context.Context, *visit) notice
}

// pages and forms are all that takes a login.
var (
	pages = []page{
		{"/{$}", "plant", data(plantPage), true},
		{"/areas/{area}", "plant", data(plantPage), true},
		{"/equipment/{equipment}", "equipment", data(equipmentPage), true},
		{"/devices/{device}", "device", data(devicePage), true},
		{"/search", "search", data(searchPage), true},
		{"/trends", "trends", data(trendsPage), true},
		{"/timeline", "timeline", data(timelinePage), true},
		{"/alarms", "alarms", alarmsPage, true},
		{"/holds", "holds", data(holdsPage), true},
		{"/audit", "audit", data(auditPage), true},
		{"/approvals", "approvals", data(runningNow), false},
		{"/approvals/{principal}/{id}", "command", data(commandPage), false},
		{"/shadow", "shadow", data(shadowPage), false},
		{"/schedule", "schedule", data(schedulePage), false},
		{"/", "plant", noPage, true},
	}
	forms = []form{
		{"/equipment/{equipment}/stop", stopEquipment},
		{"/alarms", orderAlarm},
		{"/watches/end", endWatch},
		{"/approvals/{principal}/{id}", decide},
		{"/approvals/{principal}/{id}/end", endRun},
		{"/holds", orderHold},
		{"/notes", addNote},
	}
)

// data hands a page's view to its template.
func data[T any](load func(context.Context, *visit) T) func(context.Context, *visit) any {
	return func(ctx context.Context, v *visit) any { return load(ctx, v) }
}

func (c *console) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /static/", http.FileServerFS(static))
	mux.Handle("GET /login", http.RedirectHandler("/", http.StatusSeeOther))
	mux.HandleFunc("POST /login", c.logInByPassword)
	mux.HandleFunc("GET /login/provider", c.sendToProvider)
	mux.HandleFunc("GET "+callbackPath, c.logInByProvider)
	mux.HandleFunc("POST /logout", c.logOut)
	for _, p := range pages {
		if mux.Handle("GET "+p.path, c.show(p)); p.ofSites {
			mux.Handle("GET /plants/{plant}"+p.path, c.show(p))
		}
	}
	for _, f := range forms {
		mux.Handle("POST "+f.path, c.act(f))
	}

	guarded := http.NewCrossOriginProtection().Handler(http.MaxBytesHandler(mux, largestForm))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("Cache-Control", "no-store") // the back button must not bring up old values
		guarded.ServeHTTP(w, r)
	})
}
