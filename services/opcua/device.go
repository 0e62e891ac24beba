package opcua

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"sync"

	"github.com/gopcua/opcua/ua"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/sdk/wait"
)

var errMoved = errors.New("the server's nodes have changed, and are looked up again")

// device is a profile, and what its points are on the server.
type device struct {
	*profile
	*service
	link *link
	// binding is held while all points are looked up.
	binding chan struct{}

	mu sync.Mutex
	// nodes are those of the session bound. Both maps are replaced, never changed.
	bound *session
	nodes map[*point]*node
	// byKey has the points on each node, the writable ones first.
	byKey  map[string][]*point
	memory memory
}

// memory outlasts a restart, so that points keep their types while the server is off.
type memory struct {
	Endpoint string `json:"endpoint"`
	// Nodes go by their source.
	Nodes map[string]remembered `json:"nodes"`
}

type remembered struct {
	facts
	// Node is the id with its namespace's URI, for a source that gives only the namespace's number.
	Node string `json:"node,omitzero"`
}

func (d *device) memoryFile() string { return filepath.Join("nodes", d.name+".json") }

func (d *device) recall() {
	data, err := os.ReadFile(filepath.Join(d.env.Dir, d.memoryFile()))
	if err == nil {
		err = json.Unmarshal(data, &d.memory)
	}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		d.env.Log.Warn("what was known of the nodes is lost, and is read from the server again", "device", d.name, "cause", err)
	}
	if err != nil || d.memory.Endpoint != d.Login.host() {
		d.memory = memory{Endpoint: d.Login.host()}
	}
}

func (d *device) recalled(from source) (r remembered, known bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r, known = d.memory.Nodes[from.String()]
	return r, known
}

// fixed replaces a namespace's number by the URI that it had at first, since a server may renumber them when it restarts.
func (d *device) fixed(from source) source {
	r, _ := d.recalled(from)
	from.Node = cmp.Or(r.Node, from.Node)
	return from
}

// bind returns the session, once all points have been looked up in it.
func (d *device) bind(ctx context.Context) (*session, map[*point]*node, error) {
	s, err := d.link.session(ctx)
	if err != nil {
		return nil, nil, err
	}
	select {
	case d.binding <- struct{}{}:
		defer func() { <-d.binding }()
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	if bound, _ := d.current(); bound != s {
		_, err = d.lookUp(ctx, s, d.points)
	}
	bound, nodes := d.current()
	if err == nil && bound != s {
		err = errMoved
	}
	return s, nodes, err
}

func (d *device) current() (*session, map[*point]*node) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.bound, d.nodes
}

// lookUp asks the server what points are now. If one has moved, it ends the session, so that all begins anew.
func (d *device) lookUp(ctx context.Context, s *session, points []*point) ([]*node, error) {
	found, err := s.resolve(ctx, tool.Each(points, func(p *point) source { return d.fixed(p.Source) })...)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bound != s && len(points) < len(d.points) || s.life.Err() != nil {
		return found, context.Cause(s.life)
	}
	nodes, learned := map[*point]*node{}, map[string]remembered{}
	maps.Copy(nodes, d.nodes)
	for i, p := range points {
		n := found[i]
		if n.fault == nil && (n.isArray && n.index < 0 || n.class != ua.NodeClassVariable) {
			n.fault = contracts.Errorf(contracts.CodeBadReading, "%s has no single value; name one of its members or elements", p.Source)
		}
		if d.bound == s && (nodes[p].key() != n.key() || nodes[p].whole != n.whole) {
			s.end(errMoved)
			return nil, errMoved
		}
		if earlier, known := d.memory.Nodes[p.Source.String()]; known && n.doubt != "" && n.Type == earlier.Type {
			n.Labels, n.Min, n.Max = earlier.Labels, earlier.Min, earlier.Max
		}
		if nodes[p] = n; n.fault == nil {
			learned[p.Source.String()] = remembered{n.facts, s.spellIfNumbered(p.Source, n)}
		}
	}
	if d.bound != s {
		d.byKey = map[string][]*point{}
		for _, writable := range []bool{true, false} {
			for _, p := range d.points {
				if key := nodes[p].key(); key != "" && writable == (d.whyReadOnly(p) == "") {
					d.byKey[key] = append(d.byKey[key], p)
				}
			}
		}
	}
	d.bound, d.nodes = s, nodes
	d.remember(learned)
	return found, nil
}

func (s *session) spellIfNumbered(from source, n *node) string {
	if uri, _, err := parseNode(from.Node); err != nil || uri != "" {
		return ""
	}
	return s.spell(n.id)
}

// remember stores what is news, and forgets the sources that are no longer configured. It is called with d.mu held.
func (d *device) remember(learned map[string]remembered) {
	isNews := false
	for source, r := range learned {
		isNews = isNews || !reflect.DeepEqual(d.memory.Nodes[source], r)
	}
	if !isNews {
		return
	}
	for _, source := range d.sources() {
		if _, fresh := learned[source]; !fresh {
			if r, known := d.memory.Nodes[source]; known {
				learned[source] = r
			}
		}
	}
	d.memory.Nodes = learned
	data, err := json.Marshal(d.memory)
	if err = cmp.Or(err, d.env.WriteFile(d.memoryFile(), data)); err != nil {
		d.env.Log.Error("what is known of the nodes could not be stored", "device", d.name, "cause", err)
	}
	wait.Wake(d.serving.Load().changed)
}

func (p *profile) sources() []string {
	all := tool.Each(p.points, func(p *point) string { return p.Source.String() })
	for _, m := range p.methods {
		all = append(all, m.Source.String(), m.Object)
	}
	return all
}

// pointsOn returns the configured points on a node of a session.
func (d *device) pointsOn(server string, n *node) []*point {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bound == nil || d.bound.server != server {
		return nil
	}
	return d.byKey[n.key()]
}

func (d *device) describePoint(p *point) contracts.Point {
	r, known := d.recalled(p.Source)
	described := r.point(p.name)
	if !known {
		described.WhyReadOnly = "the server has not shown this node yet"
	}
	described.WhyReadOnly = cmp.Or(d.whyReadOnly(p), described.WhyReadOnly)
	described.Unit, described.Description = cmp.Or(p.Unit, r.Unit), cmp.Or(p.Description, r.Description)
	described.Writable, described.Pushed, described.Poll = described.WhyReadOnly == "", true, contracts.Millis(d.Poll)
	described.Deadband, described.Feedback, described.Settle = p.Deadband, p.Feedback, contracts.Millis(p.Settle)
	described.Details = map[string]contracts.Value{"source": contracts.Text(p.Source.Node + p.Source.Path + p.Source.element())}
	return described
}
