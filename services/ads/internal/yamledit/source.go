package yamledit

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// source finds the bytes of parsed nodes, and gathers the changes to them. It
// knows the layouts that people write; another gives a text that is refused.
type source struct {
	text  string
	lines []int // where each starts
	// flow is set within brackets or braces, and step is one level of indentation.
	flow    bool
	step    string
	splices []splice
	stuck   bool
}

type splice struct {
	from, to int
	text     string
}

func newSource(text string) *source {
	s := &source{text: text, step: "  ", lines: []int{0}}
	for line := range strings.Lines(text) {
		s.lines = append(s.lines, s.lines[len(s.lines)-1]+len(line))
	}
	return s
}

func (s *source) replace(from, to int, text string) {
	s.splices = append(s.splices, splice{from, to, text})
}

func (s *source) apply(newline string) string {
	slices.SortStableFunc(s.splices, func(a, b splice) int { return cmp.Compare(a.from, b.from) })
	var out strings.Builder
	done := 0
	for _, change := range s.splices {
		out.WriteString(s.text[done:max(done, change.from)] + strings.ReplaceAll(change.text, "\n", newline))
		done = max(done, change.from, change.to)
	}
	return out.String() + s.text[done:]
}

func (s *source) start(n *yaml.Node) int {
	at := s.lines[min(n.Line, len(s.lines))-1]
	for range n.Column - 1 {
		_, size := utf8.DecodeRuneInString(s.text[at:])
		at += size
	}
	return at
}

// end is where a single value, or a collection in brackets or braces, stops.
func (s *source) end(n *yaml.Node) int {
	at := s.start(n)
	switch {
	case n.Anchor != "" && n.Kind == yaml.ScalarNode:
		s.stuck = true
	case n.Kind == yaml.AliasNode:
		at += 1 + len(n.Value)
	case n.Kind != yaml.ScalarNode:
		if len(n.Content) > 0 {
			at = s.end(n.Content[len(n.Content)-1])
		}
		at = s.find(at, "]}") + 1
	case n.Style&(yaml.DoubleQuotedStyle|yaml.SingleQuotedStyle) != 0:
		mark := s.text[at]
		for at++; at < len(s.text) && (s.text[at] != mark || strings.HasPrefix(s.text[at:], "''")); at++ {
			if s.text[at] == mark || mark == '"' && s.text[at] == '\\' {
				at++
			}
		}
		at++
	default:
		at += len(n.Value)
	}
	return min(at, len(s.text))
}

// find returns the next of some characters that is not in a comment.
func (s *source) find(at int, characters string) int {
	for ; at < len(s.text) && !strings.Contains(characters, s.text[at:at+1]); at++ {
		if s.text[at] == '#' {
			at = s.lineEnd(at) - 1
		}
	}
	return min(at, len(s.text)-1)
}

func (s *source) lineStart(at int) int { return strings.LastIndex(s.text[:at], "\n") + 1 }

func (s *source) lineEnd(at int) int {
	if length := strings.IndexAny(s.text[at:], "\r\n"); length >= 0 {
		return at + length
	}
	return len(s.text)
}

func (s *source) afterColon(key *yaml.Node) int { return s.find(s.end(key), ":") + 1 }

func indentOf(n *yaml.Node) string { return strings.Repeat(" ", n.Column-1) }

// blockEnd is the end of the last line of a mapping that is laid out by indentation.
func (s *source) blockEnd(mapping *yaml.Node) (end int) {
	first := mapping.Content[0]
	for _, at := range s.lines[min(first.Line, len(s.lines))-1:] {
		line := s.text[at:s.lineEnd(at)]
		content := strings.TrimSpace(line)
		if content == "" || content[0] == '#' {
			continue
		}
		if !strings.HasPrefix(line, indentOf(first)) || line == "---" || line == "..." {
			break
		}
		end = at + len(line)
	}
	return end
}

// addKeys puts a path into the mapping, or the empty value, that key has.
func (s *source) addKeys(key, node *yaml.Node, path []string, fresh func(flow bool, indent string) string) {
	inBraces := func() string {
		return strings.Join(quoteAll(path), ": {") + ":" + fresh(true, "") + strings.Repeat("}", len(path)-1)
	}
	indented := func(indent string) (text string) {
		for _, name := range path {
			text, indent = text+"\n"+indent+quote(name)+":", indent+s.step
		}
		return text + fresh(false, indent)
	}
	switch isEmpty := node.Tag == "!!null" || node.Kind == yaml.MappingNode && len(node.Content) == 0; {
	case isEmpty && key != nil && s.flow:
		s.replaceValue(key, node, "{"+inBraces()+"}")
	case isEmpty && key != nil:
		s.replaceByBlock(key, node, indented(indentOf(key)+s.step))
	case node.Kind != yaml.MappingNode || isEmpty:
		s.stuck = true
	case node.Style&yaml.FlowStyle != 0:
		at := s.end(node.Content[len(node.Content)-1])
		s.replace(at, at, ", "+inBraces())
	default:
		first, at := node.Content[0], s.blockEnd(node)
		if key != nil {
			s.step = strings.Repeat(" ", max(1, first.Column-key.Column))
			s.replace(at, at, indented(indentOf(first)))
			break
		}
		// A new section goes at the very end, so that the comments of the last one stay with it.
		if rest := s.text[at:]; !strings.Contains(rest, "\n---") && !strings.Contains(rest, "\n...") {
			at = len(strings.TrimRight(s.text, "\r\n"))
		}
		s.replace(at, at, "\n"+indented(indentOf(first)))
	}
}

func isBlank(n *yaml.Node) bool { return n.Tag == "!!null" && n.Value == "" }

func (s *source) replaceValue(key, old *yaml.Node, text string) {
	if isBlank(old) {
		s.replace(s.afterColon(key), s.afterColon(key), " "+text)
	} else {
		s.replace(s.start(old), s.end(old), text)
	}
}

// replaceByBlock puts lines below a key, after any comment beside it.
func (s *source) replaceByBlock(key, old *yaml.Node, lines string) {
	end := s.afterColon(key)
	if !isBlank(old) {
		end = s.end(old)
		s.replace(s.afterColon(key), end, "")
	}
	s.replace(s.lineEnd(end), s.lineEnd(end), lines)
}

func (s *source) changeList(key, old *yaml.Node, had, wanted []string) {
	items := old.Content
	if old.Kind == yaml.ScalarNode && old.Tag != "!!null" {
		items = []*yaml.Node{old}
	}
	if !slices.EqualFunc(items, had, func(item *yaml.Node, name string) bool { return item.Value == name }) {
		s.stuck = true
		return
	}
	var kept, removed []*yaml.Node
	for _, item := range items {
		if len(kept) < len(wanted) && item.Value == wanted[len(kept)] {
			kept = append(kept, item)
		} else {
			removed = append(removed, item)
		}
	}
	added := quoteAll(wanted[len(kept):])
	switch {
	case len(items) == 0 && !s.flow && len(wanted) > 0:
		s.replaceByBlock(key, old, newList(wanted, false, indentOf(key)+s.step))
	case old.Kind != yaml.SequenceNode || len(items) == 0:
		s.replaceValue(key, old, newList(wanted, true, "")[1:])
	case old.Style&yaml.FlowStyle != 0:
		s.changeBrackets(items, kept, removed, added)
	default:
		last := items[len(items)-1]
		end, dash := s.lineEnd(s.end(last)), s.text[s.lineStart(s.start(last)):s.start(last)]
		for _, item := range removed {
			s.removeLine(item)
		}
		for _, item := range added {
			s.replace(end, end, "\n"+dash+item)
		}
		if len(wanted) == 0 {
			s.replace(s.afterColon(key), s.afterColon(key), " []")
		}
	}
}

// removeLine takes the line break before an item too, and the comment beside it.
func (s *source) removeLine(item *yaml.Node) {
	before := strings.TrimSuffix(strings.TrimSuffix(s.text[:s.lineStart(s.start(item))], "\n"), "\r")
	s.replace(len(before), s.lineEnd(s.end(item)), "")
}

// pastComma includes the spaces after a comma, unless a comment needs them.
func (s *source) pastComma(comma int) int {
	if rest := strings.TrimLeft(s.text[comma+1:], " "); !strings.HasPrefix(rest, "#") {
		return len(s.text) - len(rest)
	}
	return comma + 1
}

func (s *source) changeBrackets(items, kept, removed []*yaml.Node, added []string) {
	last := items[len(items)-1]
	for _, item := range removed {
		from, to := s.start(item), s.end(item)
		if next := s.find(to, ",]"); s.text[next] == ',' {
			to = s.pastComma(next)
		} else if len(kept) > 0 && added == nil {
			// The last item takes the comma before it along.
			comma := s.find(s.end(kept[len(kept)-1]), ",")
			s.replace(comma, s.pastComma(comma), "")
		}
		if rest := strings.TrimSpace(s.text[to:s.lineEnd(to)]); strings.TrimSpace(s.text[s.lineStart(from):from]) == "" && (rest == "" || rest[0] == '#') {
			s.removeLine(item)
		} else {
			s.replace(from, to, "")
		}
	}
	if text := strings.Join(added, ", "); text != "" {
		if len(kept) > 0 && kept[len(kept)-1] == last {
			text = ", " + text
		}
		s.replace(s.end(last), s.end(last), text)
	}
}
