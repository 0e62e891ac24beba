package tool

import (
	"cmp"
	"strconv"

	"github.com/plantbus/plantbus/contracts"
)

// The sizes of a page.
const (
	DefaultPage = 100
	LargestPage = 1000
)

// PageArgs is embedded in a tool's arguments, whose schema has vouched for the limit.
type PageArgs struct {
	// Limit is a float because JSON may spell 5 as 5.0.
	Limit  float64 `json:"limit,omitzero"`
	Cursor string  `json:"cursor,omitzero"`
}

// Bounds returns where the page starts, which is an offset or a record's number, and its size.
func (a PageArgs) Bounds() (start, limit int, err error) {
	if a.Cursor != "" {
		if start, err = strconv.Atoi(a.Cursor); err != nil || start < 0 {
			return 0, 0, contracts.Errorf(contracts.CodeInvalidArguments, "the cursor %.40q is not a next_cursor of this tool; leave it out to start again", a.Cursor)
		}
	}
	return start, cmp.Or(int(a.Limit), DefaultPage), nil
}

// Page is embedded in a tool's result, beside the list.
type Page struct {
	Total int `json:"total"`
	// Next is empty on the last page.
	Next string `json:"next_cursor,omitzero"`
}

// PageAfter describes the page of count entries from offset, in a list of total.
func PageAfter(offset, count, total int) Page {
	return Page{total, Cursor(NextOffset(offset, count, total))}
}

// Cursor spells where the next page starts. Zero, after the last page, is empty.
func Cursor[N int | int64](next N) string {
	if next == 0 {
		return ""
	}
	return strconv.FormatInt(int64(next), 10)
}

// NextOffset is that of the page that follows, or zero after the last.
func NextOffset(offset, count, total int) int {
	if count == 0 || offset+count >= total {
		return 0
	}
	return offset + count
}

// PageOf cuts a page out of a whole list.
func PageOf[T any](all []T, a PageArgs) ([]T, Page, error) {
	offset, limit, err := a.Bounds()
	page, _ := Cut(all, offset, limit)
	return page, PageAfter(offset, len(page), len(all)), err
}

// Cut returns up to limit entries from offset, and the offset of the next page, which is
// zero after the last. A limit that is unset or too large becomes [contracts.MaxPage].
func Cut[T any](all []T, offset, limit int) (page []T, next int) {
	offset = min(max(offset, 0), len(all))
	page = all[offset:min(offset+Limit(limit), len(all))]
	return List(page), NextOffset(offset, len(page), len(all))
}

// Limit brings the limit of a query on the bus within its bounds.
func Limit(limit int) int {
	if limit <= 0 {
		return contracts.MaxPage
	}
	return min(limit, contracts.MaxPage)
}

// List makes sure that an empty list is encoded as one, and not as null.
func List[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}

// Each converts a list. An empty one is encoded as a list too.
func Each[T, U any](items []T, view func(T) U) []U {
	views := make([]U, len(items))
	for i, item := range items {
		views[i] = view(item)
	}
	return views
}
