package insight

import (
	"encoding/json"
	"slices"
)

// budget is the most bytes of an answer for which no limit was given, whatever the size of the plant.
const budget = 3900

// shrinkable is a list in an answer. weight is how many times the room of others it deserves.
type shrinkable struct {
	size   func() int
	shrink func()
	weight int
}

// list makes a shrinkable that drops entries from the end, and keeps at least one.
func list[T any](entries *[]T, weight int) shrinkable {
	return shrinkable{
		size: func() int {
			if len(*entries) < 2 {
				return 0
			}
			return sizeOf(*entries)
		},
		shrink: func() { *entries = (*entries)[:len(*entries)-1] },
		weight: weight,
	}
}

// fit shortens the longest of an answer's lists, until the whole is within most bytes.
func fit(answer any, most int, lists ...shrinkable) {
	shares := make([]int, len(lists))
	for i, l := range lists {
		shares[i] = l.size() / l.weight
	}
	for sizeOf(answer) > most && slices.Max(shares) > 0 {
		i := slices.Index(shares, slices.Max(shares))
		lists[i].shrink()
		shares[i] = lists[i].size() / lists[i].weight
	}
}

func sizeOf(v any) int {
	encoded, _ := json.Marshal(v) // what cannot be encoded fails when it is sent
	return len(encoded)
}
