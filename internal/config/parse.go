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
	root := Node{file: file, line: 1}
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
			root.line = next.Line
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
	return build(root, document.Content[0], 0)
}

var syntaxPattern = regexp.MustCompile(`^yaml: (?:line (\d+): )?(.*)`)

func syntaxProblem(at Node, err error) error {
	message := err.Error()
	if match := syntaxPattern.FindStringSubmatch(message); match != nil {
		at.line, _ = strconv.Atoi(match[1])
		message = match[2]
	}
	return at.Errorf("not valid YAML at or just after this line: %s (check indentation and tabs, and quote a value with *, ${ or a colon in it)", message)
}

// build turns the library's tree into Nodes, with aliases and merge keys resolved.
func build(n Node, source *yaml.Node, depth int) (Node, error) {
	if depth > maxDepth {
		return n, n.Errorf("the file nests deeper than %d", maxDepth)
	}
	switch source.Kind {
	case yaml.AliasNode:
		return build(n, source.Alias, depth+1)
	case yaml.MappingNode:
		return buildMapping(n, source, depth)
	case yaml.SequenceNode:
		n.shape = list
		for i, item := range source.Content {
			child, err := build(Node{file: n.file, line: item.Line, path: fmt.Sprintf("%s[%d]", n.path, i)}, item, depth+1)
			if err != nil {
				return n, err
			}
			n.children = append(n.children, child)
		}
	default:
		if source.Style&yaml.TaggedStyle != 0 && source.Tag != "!!str" {
			return n, n.Errorf("the tag %s is not supported; quote a value that starts with !", source.Tag)
		}
		if source.Tag != "!!null" {
			n.shape, n.text, n.quoted = scalar, source.Value, source.Style != 0
		}
	}
	return n, nil
}

func buildMapping(n Node, source *yaml.Node, depth int) (Node, error) {
	n.shape = mapping
	firstLine := map[string]int{}
	var inherited []Node
	for pair := range slices.Chunk(source.Content, 2) {
		key := pair[0]
		child := Node{file: n.file, line: key.Line, key: key.Value, path: joinPath(n.path, key.Value)}
		if key.Kind != yaml.ScalarNode {
			return n, child.Errorf("a key must be a plain name")
		}
		if line, repeated := firstLine[key.Value]; repeated {
			return n, child.Errorf("the key is repeated; it first stands on line %d", line)
		}
		child, err := build(child, pair[1], depth+1)
		if err != nil {
			return n, err
		}
		if key.Tag != "!!merge" {
			firstLine[key.Value] = key.Line
			n.children = append(n.children, child)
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
			child.path = joinPath(n.path, child.key)
			n.children = append(n.children, child)
		}
	}
	return n, nil
}
