// Package yamledit changes one value of a YAML file, and leaves every other
// byte as it was. Encoding a parsed file again would not: it drops empty lines,
// and moves comments and indentation.
package yamledit

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const byteOrderMark = "\uFEFF"

// Document is the text of a file.
type Document struct {
	mark, text, newline string
}

// New starts editing text.
func New(text []byte) *Document {
	d := &Document{newline: "\n"}
	var marked bool
	if d.text, marked = strings.CutPrefix(string(text), byteOrderMark); marked {
		d.mark = byteOrderMark
	}
	if strings.Contains(d.text, "\r\n") {
		d.newline = "\r\n"
	}
	return d
}

// Bytes is the text with the changes so far.
func (d *Document) Bytes() []byte { return []byte(d.mark + d.text) }

// Set gives a single value to the key at path. Missing keys are added.
func (d *Document) Set(path []string, value string) error {
	return d.change(path, map[string]string{"": value}, func(s *source, key, old *yaml.Node) {
		s.replaceValue(key, old, quote(value))
	}, func(bool, string) string { return " " + quote(value) })
}

// SetList changes the list at path from had to wanted, which holds some of
// had's items and then new ones. The items that stay keep their comments.
func (d *Document) SetList(path, had, wanted []string) error {
	leaves := map[string]string{}
	for i, item := range wanted {
		leaves["\x00"+strconv.Itoa(i)] = item
	}
	return d.change(path, leaves, func(s *source, key, old *yaml.Node) {
		s.changeList(key, old, had, wanted)
	}, func(flow bool, indent string) string { return newList(wanted, flow, indent) })
}

// change edits the value at path, or adds it as spelled by fresh. The result is
// parsed again, and is taken only if it means just what was asked for.
func (d *Document) change(path []string, leaves map[string]string, edit func(s *source, key, old *yaml.Node), fresh func(flow bool, indent string) string) error {
	root, err := parse(d.text)
	if err != nil {
		return err
	}
	s := newSource(d.text)
	var key *yaml.Node
	node, rest := root, path
	for ; len(rest) > 0 && node.Kind == yaml.MappingNode; rest = rest[1:] {
		i := 0
		for i < len(node.Content) && node.Content[i].Value != rest[0] {
			i += 2
		}
		if i == len(node.Content) {
			break
		}
		s.flow = s.flow || node.Style&yaml.FlowStyle != 0
		if key != nil && !s.flow {
			s.step = strings.Repeat(" ", max(1, node.Column-key.Column))
		}
		key, node = node.Content[i], node.Content[i+1]
	}
	if len(rest) == 0 {
		edit(s, key, node)
	} else {
		s.addKeys(key, node, rest, fresh)
	}
	text, at := s.apply(d.newline), "\x00"+strings.Join(path, "\x00")
	want := flatten(root)
	maps.DeleteFunc(want, func(leaf, _ string) bool { return leaf == at || strings.HasPrefix(leaf, at+"\x00") })
	for leaf, value := range leaves {
		want[at+leaf] = value
	}
	if edited, err := parse(text); err != nil || s.stuck || !maps.Equal(flatten(edited), want) {
		return fmt.Errorf("%s cannot be changed alone, because of an anchor, an alias, a variable or its layout; change it by hand", strings.Join(path, "."))
	}
	d.text = text
	return nil
}

func parse(text string) (*yaml.Node, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return nil, errors.New("it does not start with keys and values")
	}
	return document.Content[0], nil
}

// flatten gives each single value by its path, with aliases followed. What is
// empty has no entry. The caller has bounded what the aliases expand to.
func flatten(root *yaml.Node) map[string]string {
	leaves := map[string]string{}
	var walk func(path string, n *yaml.Node)
	walk = func(path string, n *yaml.Node) {
		switch {
		case n.Kind == yaml.AliasNode:
			walk(path, n.Alias)
		case n.Kind == yaml.MappingNode:
			for pair := range slices.Chunk(n.Content, 2) {
				walk(path+"\x00"+pair[0].Value, pair[1])
			}
		case n.Kind == yaml.SequenceNode:
			for i, item := range n.Content {
				walk(path+"\x00"+strconv.Itoa(i), item)
			}
		case n.Tag != "!!null":
			leaves[path] = n.Value
		}
	}
	walk("", root)
	return leaves
}

var plain = regexp.MustCompile(`^\w[\w.-]*$`)

func quote(text string) string {
	if plain.MatchString(text) && !strings.EqualFold(text, "null") {
		return text
	}
	return strconv.Quote(text)
}

func quoteAll(items []string) (quoted []string) {
	for _, item := range items {
		quoted = append(quoted, quote(item))
	}
	return quoted
}

// newList is what follows the colon of a list's key.
func newList(items []string, flow bool, indent string) string {
	if flow || len(items) == 0 {
		return " [" + strings.Join(quoteAll(items), ", ") + "]"
	}
	dash := "\n" + indent + "- "
	return dash + strings.Join(quoteAll(items), dash)
}
