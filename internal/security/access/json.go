package access

import (
	"encoding/json"
)

func decoded[T any](text json.RawMessage, err error) (v T, _ error) {
	if err == nil {
		err = json.Unmarshal(text, &v)
	}
	return v, err
}

func encoded[T any](v T, err error) (json.RawMessage, error) {
	if err != nil {
		return nil, err
	}
	return json.Marshal(v)
}

func kept[T any](all []T, shows func(*T) bool) []T {
	shown := []T{}
	for _, entry := range all {
		if shows(&entry) {
			shown = append(shown, entry)
		}
	}
	return shown
}
