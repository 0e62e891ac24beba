package config

import (
	"encoding"
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// funcUnmarshaler is the older form of [yaml.Unmarshaler], which the library still calls.
type funcUnmarshaler interface {
	UnmarshalYAML(unmarshal func(any) error) error
}

func (n Node) decodeText(into encoding.TextUnmarshaler) error {
	text, err := n.expanded()
	if err != nil {
		return err
	}
	return n.unmarshal(func() error { return into.UnmarshalText([]byte(text)) })
}

func (n Node) decodeByLibrary(into any) error {
	source, err := n.toYAML()
	if err != nil {
		return err
	}
	if _, isTime := into.(*time.Time); isTime {
		source.Style = 0 // a date is one in quotes too
	}
	return n.unmarshal(func() error { return source.Decode(into) })
}

// unmarshal places the error of a type's own decoding at n. The library panics on a struct whose tags it cannot use.
func (n Node) unmarshal(decode func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
		switch {
		case err == nil:
		case n.hasVariable(): // the cause may quote a secret
			err = n.Errorf("%s is not valid here, once the variables are filled in", n.describe())
		default:
			err = n.Errorf("%s", strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: unmarshal errors:")), " "))
		}
	}()
	return decode()
}

func (n element) hasVariable() bool {
	for _, child := range n.children {
		if child.hasVariable() {
			return true
		}
	}
	return variablePattern.MatchString(n.text)
}

// toYAML is n as the library has it, with its lines, and its variables filled in.
func (n Node) toYAML() (*yaml.Node, error) {
	out := &yaml.Node{Kind: yaml.ScalarNode, Line: int(n.line)}
	switch n.shape {
	case absent:
		out.Tag = "!!null"
	case scalar:
		var err error
		if out.Value, err = n.expanded(); err != nil {
			return nil, err
		}
		// Quotes around a variable are YAML's need, and do not make a number text.
		if n.quoted && out.Value == n.text || out.ShortTag() == "!!null" {
			out.Style = yaml.DoubleQuotedStyle
		}
	case list:
		out.Kind = yaml.SequenceNode
	case mapping:
		out.Kind = yaml.MappingNode
	}
	for _, child := range n.placedChildren() {
		value, err := child.toYAML()
		if err != nil {
			return nil, err
		}
		if n.shape == mapping {
			out.Content = append(out.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: child.key, Line: int(child.line)})
		}
		out.Content = append(out.Content, value)
	}
	return out, nil
}
