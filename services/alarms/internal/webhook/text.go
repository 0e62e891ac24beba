package webhook

import (
	"strings"
	"unicode"

	"github.com/plantbus/plantbus/sdk/tool"
)

// These are in bytes, and leave room below each receiver's limit.
const (
	longestTitle = 200
	longestLine  = 1500
	longestBody  = 3500
)

// inert keeps a device's or a person's words from becoming a mention or a
// disguised link in a chat. U+200B is a space of no width.
var inert = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "](", "]\u200b(")

// unlinked breaks up what a receiver would make more than text of: an address that could
// pass for the console's, an Adaptive Card's function, and an encoded word in a header.
var unlinked = strings.NewReplacer("://", ":\u200b//", "www.", "www\u200b.", "{", "{\u200b", "=?", "=\u200b?")

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }), " ")
}

func plain(text string, longest int) string { return Cut(unlinked.Replace(oneLine(text)), longest) }

// Cut shortens a text to a number of bytes, and shows that it has.
func Cut(text string, longest int) string {
	if len(text) <= longest {
		return text
	}
	return strings.ToValidUTF8(text[:longest-len("…")], "") + "…"
}

func (m Message) heading() string { return plain(m.title, longestTitle) }

func (m Message) body() string {
	return Cut(strings.Join(tool.Each(m.lines, func(line string) string { return plain(line, longestLine) }), "\n"), longestBody)
}

func (m Message) bodyAndLink() string { return strings.TrimSpace(m.body() + "\n" + m.link) }
