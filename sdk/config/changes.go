package config

import (
	"cmp"
	"fmt"
	"slices"
)

const (
	// deepestChange is the level of a point's entry, within which a change is not told further.
	deepestChange = 5
	mostChanges   = 200
)

// Changes lists what next has added, removed or changed, by its keys. It gives no value, which may be a secret.
func (p *Plant) Changes(next *Plant) []string {
	changes := compare([]string{}, "", 0, p.withIncludes(), next.withIncludes())
	if more := len(changes) - mostChanges; more > 0 {
		changes = append(changes[:mostChanges], fmt.Sprintf("and %d more", more))
	}
	return changes
}

// withIncludes is the file as if it held the devices that it includes.
func (p *Plant) withIncludes() element {
	root := p.root.element
	root.children = slices.Clone(root.children)
	for i, section := range root.children {
		if section.get("include").exists() || section.get("devices").exists() {
			devices := element{key: "devices", shape: mapping}
			for _, d := range p.DevicesOf(section.key) {
				devices.children = append(devices.children, d.Node.element)
			}
			root.children[i].children = []element{devices}
		}
	}
	return root
}

func compare(changes []string, path string, depth int, old, next element) []string {
	before, after := old.parts(), next.parts()
	switch {
	case Same(Node{element: old}, Node{element: next}):
		return changes
	case depth > 1 && !old.exists():
		return append(changes, "added "+path)
	case depth > 1 && !next.exists():
		return append(changes, "removed "+path)
	case depth == deepestChange || before == nil && old.exists() || after == nil && next.exists():
		return append(changes, "changed "+path)
	}
	count, earlier := len(changes), map[string]element{}
	for _, part := range before {
		earlier[part.key] = part
	}
	for _, part := range after {
		changes = compare(changes, joinPath(path, part.key), depth+1, earlier[part.key], part)
		delete(earlier, part.key)
	}
	for _, part := range before {
		if _, removed := earlier[part.key]; removed {
			changes = compare(changes, joinPath(path, part.key), depth+1, part, element{})
		}
	}
	if len(changes) == count {
		return append(changes, "changed "+cmp.Or(path, "the order of the sections")) // only the order
	}
	return changes
}

// parts are a mapping's entries, or the items of a list in which each has a name of its own.
func (n element) parts() (parts []element) {
	if n.shape != list {
		return n.children
	}
	named := map[string]bool{"": true}
	for _, item := range n.children {
		if item.key = item.get("name").text; named[item.key] {
			return nil
		}
		parts, named[item.key] = append(parts, item), true
	}
	return parts
}
