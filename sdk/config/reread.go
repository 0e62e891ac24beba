package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// source is the file behind a process's configurations. Its services share what was last read of it.
type source struct {
	read func() (*Plant, error)

	mu     sync.Mutex
	latest *Plant
}

// Digest is the same for two plants that were read from files with the same content.
func (p *Plant) Digest() string {
	if p.digest == nil {
		return ""
	}
	return p.digest()
}

// Reread reads the file again. With a digest, that must be the file's, and what
// was read earlier will do if it has it. An excerpt is of a file of its own, and takes any.
func (p *Plant) Reread(digest string) (*Plant, error) {
	if p.source == nil || digest == p.Digest() && !p.IsExcerpt {
		return p, nil
	}
	p.source.mu.Lock()
	defer p.source.mu.Unlock()
	if latest := p.source.latest; latest != nil && latest.Digest() == digest && !p.IsExcerpt {
		return latest, nil
	}
	next, err := p.source.read()
	switch {
	case err != nil:
		return nil, err
	case next.Site != p.Site:
		return nil, fmt.Errorf("%s is now of the site %s, and a running plant cannot change its id from %s", p.File(), next.Site, p.Site)
	case digest != "" && next.Digest() != digest && !p.IsExcerpt:
		return nil, fmt.Errorf("its %s is not the policy's: copy that here, with the files that it includes", p.File())
	case next.Digest() == p.Digest():
		return p, nil
	}
	next.source, p.source.latest = p.source, next
	return next, nil
}

// sum covers the file and those that it includes, apart from comments and layout.
// The order of keys counts, since a procedure writes in that order.
func sum(roots ...Node) string {
	h := sha256.New()
	for _, root := range roots {
		root.hashInto(h, nil)
	}
	return hex.EncodeToString(h.Sum(nil)[:16])
}

// Without is the plant of a service that has read no configuration.
func Without(site string) *Plant {
	return &Plant{Site: site, Name: site, Timezone: time.UTC, IsExcerpt: true}
}

// LoadExcerpt reads what an integrator's service needs of a file: the time zone,
// and its own entry under `services`. It does not judge the rest. A missing file is an [fs.ErrNotExist].
func LoadExcerpt(path, site, service string) (*Plant, error) {
	read := func() (*Plant, error) {
		root, err := ReadFile(path)
		if err != nil {
			return nil, err
		}
		p := Without(site)
		p.root, p.owners, p.definitions = root, map[string]string{}, map[string]func() Definitions{}
		entry := root.Get("services").Get(service)
		p.digest = func() string { return sum(entry, root.Get("timezone")) }
		_ = p.readZone() // it may need a variable that this process lacks, and is then UTC
		return p, errors.Join(p.readService(entry), p.checkNames())
	}
	p, err := read()
	if err == nil {
		p.source = &source{read: read}
	}
	return p, err
}

// Settings is a service's own section: that of its kind, or an integrator's `config`.
func (p *Plant) Settings(service string) Node {
	for _, s := range p.Services {
		if s.Name == service && s.Driver != "" {
			return p.Section(s.Driver)
		}
	}
	return p.Section("services").Get(service).Get("config")
}

// Concerns reports whether next differs in a service's settings or devices.
func (p *Plant) Concerns(service string, next *Plant) bool {
	own := func(p *Plant) string {
		var nodes []Node
		for _, d := range p.Devices {
			if d.Service == service {
				nodes = append(nodes, Node{element: element{shape: scalar, text: d.Name}}, d.Node)
			}
		}
		// The devices of a driver's other instances are not its concern.
		settings := p.Settings(service)
		settings.children = slices.DeleteFunc(slices.Clone(settings.children), func(n element) bool {
			return nodes != nil && p.Section(settings.key).Exists() && (n.key == "devices" || n.key == "include")
		})
		return sum(append(nodes, settings)...)
	}
	return own(p) != own(next)
}

// Same reports whether two nodes say the same, wherever they stand.
func Same(a, b Node) bool { return sum(a) == sum(b) }
