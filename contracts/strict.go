package contracts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// DecodeStrict decodes signed JSON into v. It refuses unknown fields, and
// anything that two parsers could read differently: a repeated key, a field in
// another letter case, and bytes that are not UTF-8.
func DecodeStrict(data []byte, v any) error {
	if !utf8.Valid(data) {
		return errors.New("not UTF-8")
	}
	if err := decodeKnown(data, v); err != nil {
		return err
	}
	return checkKeys(data)
}

func decodeKnown(data []byte, v any) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(v); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("data after the end of the message")
	}
	return nil
}

// checkKeys scans JSON that is known to be valid. The token API would do, at
// several times the cost of verifying the signature.
func checkKeys(data []byte) error {
	type key struct {
		object int
		name   string
	}
	seen := map[key]bool{}
	var open []int // where each enclosing object or array starts
	var lastString []byte
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '{', '[':
			if open = append(open, i); len(open) > maxDepth {
				return fmt.Errorf("nested more than %d deep", maxDepth)
			}
		case '}', ']':
			open = open[:len(open)-1]
		case '"':
			start := i
			for i++; data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
			lastString = data[start : i+1]
		case ':':
			name := string(lastString[1 : len(lastString)-1])
			if strings.Contains(name, `\`) {
				name, _ = Value{string(lastString)}.AsText()
			}
			// Upper case first: Go's decoder also folds such letters as the long s.
			folded := key{open[len(open)-1], strings.ToLower(strings.ToUpper(name))}
			if seen[folded] {
				return fmt.Errorf("the key %.80q is repeated", name)
			}
			if len(open) == 1 && name != folded.name {
				return fmt.Errorf("unknown field %.80q", name)
			}
			seen[folded] = true
		}
	}
	return nil
}
