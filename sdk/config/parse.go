package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileSize = 32 << 20
	maxDepth    = 32
	// Aliases can multiply a small file, so what they expand to is bounded too.
	maxNodes    = 2_000_000
	maxExpanded = 256 << 20
	// What aliases repeat has a weight, too. Among devices, this is 150,000 points of ten keys.
	maxRepeatedDevices = 3_000_000
	// Elsewhere each byte of text counts as well, since it may be a condition to compile.
	maxRepeatedElsewhere = 400_000
)

// ReadFile parses a YAML file.
func ReadFile(path string) (Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return Node{}, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return Node{}, err
	}
	return Parse(path, data)
}

// Parse parses YAML that problems will be reported in as file.
func Parse(file string, data []byte) (Node, error) {
	root := Node{element: element{line: 1}, file: file, repeats: &repeats{
		more: Problem{File: file, Line: 1, Message: fmt.Sprintf("aliases repeat more than %d problems, and the rest are not listed", mostRepeated)},
	}}
	if len(data) > maxFileSize {
		return Node{}, root.Errorf("the file is larger than %d MiB", maxFileSize>>20)
	}
	if mostValuesIn(data) > maxNodes {
		return Node{}, root.Errorf("the file has more than %d values", maxNodes)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var document yaml.Node
	var total size
	known := sizes{} // an alias may name a part of an earlier document
	for {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return Node{}, syntaxProblem(root, err)
		}
		measured := known.of(next.Content[0])
		if next.Content[0].Tag == "!!null" {
			continue
		}
		if document.Content != nil {
			root.line = int32(next.Line)
			return Node{}, root.Errorf("a second YAML document starts here; remove the ---")
		}
		document, total = next, measured
	}
	if document.Content == nil {
		return root, nil
	}
	if total.values > maxNodes || total.bytes > maxExpanded {
		return Node{}, root.Errorf("with its aliases and keys written out, the file has more than %d values or %d MiB", maxNodes, maxExpanded>>20)
	}
	b := builder{sizes: known, built: map[anchorAt]Node{}, texts: map[string]string{}}
	return b.build(root, document.Content[0], place{})
}

var syntaxPattern = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

func syntaxProblem(at Node, err error) error {
	message := err.Error()
	if match := syntaxPattern.FindStringSubmatch(message); match != nil {
		line, _ := strconv.ParseInt(match[1], 10, 32)
		at.line, message = int32(line), match[2]
	}
	return at.Errorf("not valid YAML at or just after this line: %s (check indentation and tabs, and quote a value with *, ${ or a colon in it)", message)
}

// builder turns the library's tree into Nodes, with aliases and merge keys resolved.
type builder struct {
	sizes sizes
	built map[anchorAt]Node
	// texts has one copy of each key and value, since most come again and again.
	texts map[string]string
	// devices and elsewhere are the weight that aliases have added so far.
	devices, elsewhere int64
}

type anchorAt struct {
	anchor *yaml.Node
	depth  int
}

type place struct {
	depth              int
	inDevices, inAlias bool
}

func (b *builder) build(n Node, source *yaml.Node, at place) (Node, error) {
	if at.depth > maxDepth {
		return n, n.Errorf("the file nests deeper than %d", maxDepth)
	}
	at.depth++
	switch source.Kind {
	case yaml.AliasNode:
		return b.buildAlias(n, source.Alias, at)
	case yaml.MappingNode:
		return b.buildMapping(n, source, at)
	case yaml.SequenceNode:
		n.shape, n.children = list, make([]element, len(source.Content))
		for i, item := range source.Content {
			child, err := b.build(Node{element{line: int32(item.Line)}, n.file, fmt.Sprintf("%s[%d]", n.path, i), n.repeats}, item, at)
			if err != nil {
				return n, err
			}
			n.children[i] = child.element
		}
	default:
		if source.Style&yaml.TaggedStyle != 0 && source.Tag != "!!str" {
			return n, n.Errorf("the tag %s is not supported; quote a value that starts with !", source.Tag)
		}
		if source.Tag != "!!null" {
			n.shape, n.text, n.quoted = scalar, b.shared(source.Value), source.Style != 0
		}
	}
	return n, nil
}

func (b *builder) shared(text string) string {
	if known, ok := b.texts[text]; ok {
		return known
	}
	b.texts[text] = text
	return text
}

// buildAlias builds an anchor once, however often it is used.
func (b *builder) buildAlias(n Node, anchor *yaml.Node, at place) (_ Node, err error) {
	switch added := b.sizes[anchor]; {
	case at.inAlias: // the outer one has counted it
	case at.inDevices:
		b.devices += added.weight
	default:
		b.elsewhere += added.weight + added.text
	}
	if b.devices > maxRepeatedDevices {
		return n, n.Errorf("aliases repeat too much: the limit is about 150,000 points in a file")
	}
	if b.elsewhere > maxRepeatedElsewhere {
		return n, n.Errorf("aliases repeat too much: outside devices, the limit is about %d KB in a file", maxRepeatedElsewhere/1000)
	}
	at.inAlias = true
	shared, built := b.built[anchorAt{anchor, at.depth}]
	if !built {
		if shared, err = b.build(n, anchor, at); err != nil {
			return n, err
		}
		b.built[anchorAt{anchor, at.depth}] = shared
	}
	n.shape, n.text, n.quoted, n.children, n.aliased = shared.shape, shared.text, shared.quoted, shared.children, true
	return n, nil
}

func (b *builder) buildMapping(n Node, source *yaml.Node, at place) (Node, error) {
	n.shape, n.children = mapping, make([]element, 0, len(source.Content)/2)
	firstLine := map[string]int32{}
	var inherited []Node
	for pair := range slices.Chunk(source.Content, 2) {
		key := pair[0]
		child := Node{element{key: b.shared(key.Value), line: int32(key.Line)}, n.file, joinPath(n.path, key.Value), n.repeats}
		if key.Kind != yaml.ScalarNode {
			return n, child.Errorf("a key must be a plain name")
		}
		if line, repeated := firstLine[key.Value]; repeated {
			return n, child.Errorf("the key is repeated; it first stands on line %d", line)
		}
		within := at
		within.inDevices = at.inDevices || key.Value == "devices" && at.depth <= 2 // in a section, or atop an included file
		child, err := b.build(child, pair[1], within)
		if err != nil {
			return n, err
		}
		if key.Tag != "!!merge" {
			firstLine[key.Value] = child.line
			n.children = append(n.children, child.element)
			continue
		}
		for _, base := range child.Items() {
			entries, err := base.Entries()
			if err != nil {
				return n, err
			}
			inherited = append(inherited, entries...)
		}
	}
	for _, child := range inherited {
		if _, overridden := firstLine[child.key]; !overridden {
			firstLine[child.key] = child.line
			n.children = append(n.children, child.element)
		}
	}
	return n, nil
}
