package tool

import (
	"bytes"
	"slices"
	"strings"
	"time"
)

// timeKeys are the fields that hold a time, beside those that end in _at.
var timeKeys = []string{"time", "timestamp", "ts", "since", "until", "from", "to", "expires"}

// InZone puts a result's times on the plant's clock, since each service and device stamps them on its own.
// body is compact JSON, in which a quote within a text is escaped, so no value can pass for a field.
func InZone(body []byte, zone *time.Location) []byte {
	const mark = `":"2`
	var out []byte
	for copied, from := 0, 0; ; {
		i := bytes.Index(body[from:], []byte(mark))
		if i < 0 {
			if out == nil {
				return body
			}
			return append(out, body[copied:]...)
		}
		keyEnd, start := from+i, from+i+len(mark)-1
		key, end := string(body[bytes.LastIndexByte(body[:keyEnd], '"')+1:keyEnd]), start+bytes.IndexByte(body[start:], '"')
		if from = start; end < start || !strings.HasSuffix(key, "_at") && !slices.Contains(timeKeys, key) {
			continue
		}
		if t, err := time.Parse(time.RFC3339Nano, string(body[start:end])); err == nil {
			out, copied = t.In(zone).AppendFormat(append(out, body[copied:start]...), time.RFC3339Nano), end
		}
	}
}
