package insight

import (
	"fmt"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/client"
)

const longestText = 200

func shorten(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// plain spells a value without the quotes that would be escaped in an answer.
func plain(v contracts.Value) string {
	if text, isText := v.AsText(); isText && text != "" {
		return shorten(text, 80)
	} else if v.IsZero() {
		return "?"
	}
	return v.String()
}

// some keeps the first names, and adds "and N more" for the rest.
func some(names []string, most int) []string {
	if len(names) <= most {
		return names
	}
	return append(names[:most:most], fmt.Sprintf("and %d more", len(names)-most))
}

// after is text behind a prefix, or nothing if there is no text.
func after(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func now(c client.Client) time.Time { return local(c, time.Now()) }

func local(c client.Client, t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.In(c.Plant.Timezone).Truncate(time.Second)
}

// Spell writes a duration as a person would, 2h for 2h0m0s, and zero as "".
func Spell(m contracts.Millis) string {
	text := m.String()
	switch d := m.Duration(); {
	case d == 0:
		return ""
	case d%time.Hour == 0:
		return strings.TrimSuffix(text, "0m0s")
	case d%time.Minute == 0:
		return strings.TrimSuffix(text, "0s")
	}
	return text
}
