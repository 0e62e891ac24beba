package config

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
)

type shape uint8

const (
	absent shape = iota // also a key with nothing after it
	scalar
	list
	mapping
)

// Node is a part of a YAML file that remembers where it stands, so that any
// service can report a problem by file, line and key. The zero Node is absent.
type Node struct {
	element
	file, path string
	// repeats counts the file's problems within what aliases stand for.
	repeats *repeats
}

// element is what is kept of a Node. A large plant has half a million, so it holds nothing that its parent can tell.
type element struct {
	key, text string
	// children are shared by all aliases of one anchor.
	children []element
	line     int32
	shape    shape
	quoted   bool
	// aliased is set on what an alias stands for.
	aliased bool
}

func (n element) exists() bool { return n.shape != absent }

// get is [Node.Get], where no problem is to be reported.
func (n element) get(key string) element {
	if i := n.index(key); i >= 0 {
		return n.children[i]
	}
	return element{}
}

func (n element) index(key string) int {
	if n.shape != mapping {
		return -1
	}
	return slices.IndexFunc(n.children, func(child element) bool { return child.key == key })
}

// mostRepeated bounds the problems that aliases can make of a few mistakes.
const mostRepeated = 1000

type repeats struct {
	count atomic.Int64
	more  Problem
}

// muted reports whether further problems at n go unlisted.
func (n Node) muted() bool { return n.aliased && n.repeats.count.Load() >= mostRepeated }

// child gives the i-th child of n its place.
func (n Node) child(i int) Node {
	child := Node{element: n.children[i], file: n.file, repeats: n.repeats}
	if child.aliased = child.aliased || n.aliased; n.shape == list {
		child.path = n.path + "[" + strconv.Itoa(i) + "]"
	} else {
		child.path = joinPath(n.path, child.key)
	}
	return child
}

func (n Node) placedChildren() []Node {
	if n.children == nil {
		return nil
	}
	children := make([]Node, len(n.children))
	for i := range children {
		children[i] = n.child(i)
	}
	return children
}

// Problem is one thing wrong at one place in a file.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line"`
	Key     string `json:"key,omitzero"`
	Message string `json:"message"`
}

func (p *Problem) Error() string {
	if p.Key == "" {
		return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
	}
	return fmt.Sprintf("%s:%d: %s: %s", p.File, p.Line, p.Key, p.Message)
}

// Errorf returns a [Problem] at n.
func (n Node) Errorf(format string, args ...any) error {
	if n.aliased && n.repeats.count.Add(1) > mostRepeated {
		return &n.repeats.more
	}
	return &Problem{File: n.file, Line: int(cmp.Or(n.line, 1)), Key: n.path, Message: fmt.Sprintf(format, args...)}
}

// Position is n's file and line, for pointing at it from another problem.
func (n Node) Position() string { return fmt.Sprintf("%s:%d", n.file, n.line) }

// Key is the key that n stands under in a mapping.
func (n Node) Key() string { return n.key }

// Exists reports whether n has a value.
func (n Node) Exists() bool { return n.exists() }

// Get returns the value of a key. If that is absent, its problems are reported
// at the line of n.
func (n Node) Get(key string) Node {
	if i := n.index(key); i >= 0 {
		return n.child(i)
	}
	return Node{element{key: key, line: n.line, aliased: n.aliased}, n.file, joinPath(n.path, key), n.repeats}
}

// Entries returns the values of a mapping in file order. An absent node has none.
func (n Node) Entries() ([]Node, error) {
	if n.shape != mapping && n.shape != absent {
		return nil, n.Errorf("expected keys with values, found %s", n.describe())
	}
	return n.placedChildren(), nil
}

// Items returns the items of a list. Any other value counts as a list of one.
func (n Node) Items() []Node {
	if n.shape == list || n.shape == absent {
		return n.placedChildren()
	}
	return []Node{n}
}

func (n Node) describe() string {
	switch n.shape {
	case list:
		return "a list"
	case mapping:
		return "keys with values"
	}
	return fmt.Sprintf("%.60q", n.text)
}

var variablePattern = regexp.MustCompile(`\$\{[A-Za-z_][A-Za-z0-9_]*\}`)

// expanded returns a scalar with each ${NAME} replaced. That happens only when
// a service decodes its own section, so a process needs only its own secrets,
// and after parsing, so a variable cannot add keys.
func (n Node) expanded() (text string, err error) {
	if n.shape != scalar {
		return "", n.Errorf("expected a single value, found %s", n.describe())
	}
	text = variablePattern.ReplaceAllStringFunc(n.text, func(match string) string {
		name := match[2 : len(match)-1]
		value, ok := os.LookupEnv(name)
		if !ok {
			err = n.Errorf("the environment variable %s is not set", name)
		}
		return value
	})
	return text, err
}

func joinPath(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
