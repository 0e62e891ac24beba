package access

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
)

// Withheld takes the place of a text that names something out of view, since it may give its value too.
const Withheld = "(withheld: it names something outside your areas)"

// namePattern finds what could be a name, with its point if it has one.
var namePattern = regexp.MustCompile(`[\w-]+(/[^\s"\\,;:()]*[^\s"\\,;:().])?`)

// pointPattern finds the device of what is certainly a point: an input of a condition, or a field that holds one.
var pointPattern = regexp.MustCompile(`(?:\(\\?["']|"point":")([\w-]+)/`)

// ownWords are the fields whose text is a point's own name, unit or value, or one of our fixed words.
var ownWords = []string{"register", "unit", "value", "before", "read_back", "from", "to", "last", "status", "state", "kind", "action", "outcome", "error", "payload", "sig"}

func (v *view) hides(name string) bool {
	device := strings.ToLower(resolve.Device(name))
	if v.isGone(device) && v.past.hides(name, v.areas) {
		return true
	}
	if !strings.Contains(name, "/") || v.hidden[device] {
		return v.hidden[device]
	}
	_, isKnown := v.hidden[device] // so it is in view, wired, or a service
	return (isKnown || device == contracts.Procedures) && !v.sees(name) && name != contracts.Procedures+"/"+contracts.ActionWriteMany
}

// isGone is true of a device that the plant no longer has. It may have been out of view.
func (v *view) isGone(device string) bool {
	_, isKnown := v.hidden[strings.ToLower(device)]
	return !isKnown
}

func (v *view) mentions(text string) bool {
	return slices.ContainsFunc(namePattern.FindAllString(text, -1), v.hides) ||
		slices.ContainsFunc(pointPattern.FindAllStringSubmatch(text, -1), func(match []string) bool { return v.isGone(match[1]) })
}

// scrub is the last step of every answer that is not about one device alone. Whatever a rule, an
// alarm or a person has said of a thing in view may name another, and that is taken out here.
func (v *view) scrub(answer json.RawMessage) (json.RawMessage, error) {
	if !v.mentions(string(answer)) {
		return answer, nil
	}
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(answer))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, err
	}
	return json.Marshal(v.scrubbed(tree))
}

func (v *view) scrubbed(node any) any {
	switch node := node.(type) {
	case string:
		if v.mentions(node) {
			return Withheld
		}
	case []any:
		node = slices.DeleteFunc(node, func(entry any) bool {
			object, _ := entry.(map[string]any)
			name, isName := entry.(string)
			if isName {
				return namePattern.FindString(name) == name && v.hides(name)
			}
			point, _ := object["point"].(string) // such as a piece of evidence
			return v.mentions(point) || strings.Contains(point, "/") && v.isGone(resolve.Device(point))
		})
		for i, entry := range node {
			node[i] = v.scrubbed(entry)
		}
		return node
	case map[string]any:
		for key, value := range node {
			if _, isText := value.(string); strings.Contains(key, "/") && v.mentions(key) {
				delete(node, key)
			} else if !isText || !slices.Contains(ownWords, key) {
				node[key] = v.scrubbed(value)
			}
		}
	}
	return node
}

func (v *view) scrubError(err error) error {
	problem := contracts.AsError(err, contracts.CodeInternal)
	// An unknown point's error only repeats what was asked for, and suggests points of the same device.
	if problem.Code != contracts.CodeUnknownPoint && v.mentions(problem.Message) {
		problem.Message = Withheld
	}
	return problem
}
