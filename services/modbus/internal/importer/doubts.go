package importer

import (
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/sdk/table"
)

var (
	bareHex = regexp.MustCompile(`^(?i)\d[\da-f]{0,2}[a-f][\da-f]{0,2}$`)
	fromOne = regexp.MustCompile(`(1|one)based?|base1|from1`)
	// bearsOnValues matches the keys of headers that speak of how a register becomes a value.
	bearsOnValues = regexp.MustCompile(`scal|skal|fa[ck]tor|gain|divi[sd]|teiler|multipl|[ck]oef|^ratio|ratio$|resolution|auflösung|precision|decimals|exponent|formul|formel|` +
		`equation|expression|conver|umrechn|transform|offset|mask|shift|endian|swap|(byte|word)order|signed|^sign$|vorzeichen|^bits?|slave|unitid|invert|negate|unit$|units$|einheit`)
	// harmlessHeaders match it too, and need no question. Some are read with Kepware's scaling.
	harmlessHeaders = strings.Fields("isscale scaling scaledlow scaledhigh scaleddatatype negatevalue")
	// roundNumbers matches the headers, such as max or poll, under which a 10 or a 1000 is no scale.
	roundNumbers = regexp.MustCompile(`min|max|default|initial|low|high|rate|poll|interval|time|example|value|^(no|nr|id|index)$`)
)

// checkDoubts stops at a column that would give wrong numbers if it were misread or left out.
func (j *job) checkDoubts(t *registerList) error {
	address := t.Header.Cell(max(t.column(fieldAddress), t.column(fieldHexAddress)))
	if j.Addressing == "" && fromOne.MatchString(table.Key(address)) {
		return fmt.Errorf("the header %q suggests that addresses count from 1: say so with --addressing one_based or --addressing modicon", address)
	}
	if !j.sets(fieldOffset) && t.has(fieldOffset) && t.countsUp(fieldOffset) {
		return fmt.Errorf("the column %[1]q looks like addresses: use it with --column address=%[1]q, leave it out with --column offset=, or add it to the values with --column offset=%[1]q", t.Header.Cells[t.columns[fieldOffset]])
	}
	for _, f := range slices.Sorted(maps.Keys(t.columns)) {
		header := t.Header.Cells[t.columns[f]]
		for column, other := range t.Header.Cells {
			isRival := f == fieldAddress && slices.Contains(strings.Fields(addressHeaders), headerKey(other)) && t.hasOtherAddresses(column)
			if !j.sets(f) && !j.ignores(other) && column != t.columns[f] && (headerKey(other) == headerKey(header) || isRival) && f != fieldDescription {
				return fmt.Errorf("both %q and %q could be the %s: choose with --column %[3]s=HEADER, after renaming one if they are the same", header, other, f)
			}
		}
	}
	for _, r := range t.Body {
		if cell := t.get(r, fieldAddress); bareHex.MatchString(cell) {
			return fmt.Errorf("%s has the address %q, so the whole column may be hexadecimal: if it is, pass --column address_hex=%q", t.Where(r), cell, t.Header.Cells[t.columns[fieldAddress]])
		}
	}
	for column, header := range t.Header.Cells {
		if example := t.couldChangeValues(column); example != "" && !j.leavesOut(header) {
			return fmt.Errorf("the column %[1]q, with cells such as %.40[2]q, could change what a value means: say what it holds with --column FIELD=%[1]q, or that it changes nothing with --ignore %[1]q", header, example)
		}
	}
	return nil
}

func (j *job) sets(f field) bool {
	_, set := j.Column[string(f)]
	return set
}

// leavesOut reports whether the flags ignore a header, or give its field another column or none.
func (j *job) leavesOut(header string) bool {
	return j.ignores(header) || slices.ContainsFunc(spellings, func(s spelling) bool {
		return j.sets(s.field) && slices.Contains(strings.Fields(s.headers), headerKey(header))
	})
}

// couldChangeValues returns a telling cell of a column that no field has, if its header or its cells are those of a scale, a type or the like.
func (t *registerList) couldChangeValues(column int) (example string) {
	key := headerKey(t.Header.Cells[column])
	if key == "" || slices.Contains(slices.Collect(maps.Values(t.columns)), column) || slices.Contains(harmlessHeaders, key) {
		return ""
	}
	isFactor := func(cell string) bool {
		n, err := table.Number(cell, ".")
		return err == nil && n > 0 && isPowerOfTen(n)
	}
	isNamedTable := func(cell string) bool {
		return isTable(cell) && len(cell) > 3 && strings.Trim(cell, "0123456789.,-/x ") != ""
	}
	isOrder := func(cell string) bool { _, err := parseOrder(cell); return err == nil }
	named := bearsOnValues.MatchString(key)
	if !named && (roundNumbers.MatchString(key) || !mostly(t.Body, column, isFactor)) && (t.has(fieldType) || !mostly(t.Body, column, isType)) &&
		(t.has(fieldTable) || !mostly(t.Body, column, isNamedTable)) && (t.has(fieldOrder) || !mostly(t.Body, column, isOrder)) {
		return ""
	}
	// A column changes nothing if all its cells are neutral. That is 1 for a factor, and 0 for an offset or the like.
	neutral := []string{"none", "no", "false", "0"}
	if !named || factorWords.MatchString(key) {
		neutral[3] = "1"
	}
	for _, r := range t.Body {
		if cell := r.Cell(column); !isBlank(cell) && !slices.Contains(neutral, strings.ToLower(cell)) && cell != t.Header.Cells[column] {
			return cell
		}
	}
	return ""
}

var factorWords = regexp.MustCompile(`fa[ck]tor|gain|divi|multipl|ratio`)

// isPowerOfTen allows for the rounding in such a range as 0 to 6553.6.
func isPowerOfTen(n float64) bool { return math.Abs(math.Log10(n)-math.Round(math.Log10(n))) < 1e-4 }

func (t *registerList) hasOtherAddresses(column int) bool {
	return mostly(t.Body, column, isAddress) && slices.ContainsFunc(t.Body, func(r table.Row) bool {
		a, aErr := parseWhole(r.Cell(column))
		b, bErr := parseWhole(t.get(r, fieldAddress))
		return aErr == nil && bErr == nil && a != b
	})
}

// countsUp reports whether a field's cells are three or more different addresses.
func (t *registerList) countsUp(f field) bool {
	seen := map[uint64]bool{}
	for _, r := range t.Body {
		if cell := t.get(r, f); cell != "" {
			n, err := strconv.ParseUint(cell, 0, 16)
			if err != nil {
				return false
			}
			seen[n] = true
		}
	}
	return len(seen) >= 3 && 2*len(seen) > len(t.Body)
}
