// Package access keeps a principal to the areas that its roles may see. Whoever serves a
// principal asks the plant through [Views.Client], and so needs no check of their own.
package access

import (
	"encoding/json"
	"strings"
	"sync"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

// Views keeps what each set of areas shows, until the configuration or the plant's past changes.
type Views struct {
	mu      sync.Mutex
	plant   *config.Plant
	past    Past
	byAreas map[string]*view
}

// Follow must be called before conn is started.
func Follow(conn *bus.Conn) *Views {
	vs := &Views{byAreas: map[string]*view{}}
	conn.Subscribe(func(m bus.Message) {
		var past Past
		if json.Unmarshal(m.Payload, &past) == nil {
			vs.mu.Lock()
			defer vs.mu.Unlock()
			vs.past = past
			clear(vs.byAreas)
		}
	}, contracts.ChannelEvent, contracts.Policy, contracts.EventNames)
	return vs
}

// Client returns c as the principal may use it: unchanged, or with a part of the plant and a screen before the services.
func (vs *Views) Client(c client.Client, name string, who contracts.Principal) client.Client {
	if areas, limited := c.Plant.Sees(who.Roles); limited {
		v := vs.of(c.Plant, areas)
		c.Plant, c.Screen = v.part, screen{v, name}
	}
	return c
}

func (vs *Views) of(plant *config.Plant, areas []string) *view {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if vs.plant != plant {
		vs.plant = plant
		clear(vs.byAreas)
	}
	key := strings.Join(areas, " ")
	if vs.byAreas[key] == nil {
		vs.byAreas[key] = newView(plant, areas, vs.past)
	}
	return vs.byAreas[key]
}
