package mcp

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/security/access"
	"github.com/plantbus/plantbus/sdk/client"
)

// viewer is a caller as the registry has it now, with the only client that may be used for it.
type viewer struct {
	client.Client
	who contracts.Principal
}

// viewer is asked at every call, since a session outlasts a change of roles.
func (f *facade) viewer(ctx context.Context) (viewer, error) {
	c := callerOf(ctx)
	who, err := f.principal(c)
	if err != nil {
		return viewer{}, contracts.AsError(err, contracts.CodeUnauthenticated)
	}
	plant := f.env.Client()
	if c.isGuest {
		plant.Guest = &contracts.Guest{Name: c.name, Roles: who.Roles}
	} else {
		f.reportUse(ctx, c)
	}
	return viewer{f.views.Client(plant, c.name, who), who}, nil
}

// isOffered reports whether the tool exists, as far as the caller is to know.
func (v viewer) isOffered(t listedTool) bool {
	return v.hasToolset(cmp.Or(t.op.Toolset, coreToolset)) && (t.services == nil || len(access.Offering(v.Client, t.op, t.services)) > 0)
}

func (v viewer) hasToolset(toolset string) bool {
	return v.who.Toolsets == nil || slices.ContainsFunc(v.who.Toolsets, func(name string) bool { return strings.EqualFold(name, toolset) })
}

func (f *facade) offers(v viewer, name string) bool {
	t, known := f.listed.Load(name)
	return known && v.isOffered(t.(listedTool))
}

// reportUse lets the policy hear of a caller once a minute, since it keeps each principal's last use.
func (f *facade) reportUse(ctx context.Context, c caller) {
	if at, heard := f.reported.Load(c.name); c == anonymous || heard && time.Since(at.(time.Time)) < time.Minute {
		return
	}
	f.reported.Store(c.name, time.Now())
	go func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), asideTimeout)
		defer cancel()
		_, _ = f.env.Client().Grants(ctx, c.name) // any question makes the policy note the use
	}()
}
