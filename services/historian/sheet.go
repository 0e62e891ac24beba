package historian

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/table"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	mostProblems = 20
	// Rows that are further apart than this, and than three times the usual, have a hole between them.
	shortestHole = 2 * time.Minute
)

// sheetReader turns the tables of a file into the past of their points.
type sheetReader struct {
	*importCommand
	// devices go by their names in lower case.
	devices map[string]contracts.Device
	zone    *time.Location
	now     time.Time
	hold    time.Duration

	points []sheetPoint
	rows   []sheetRow
	// ignored are the headers of the columns of remarks.
	ignored  []string
	problems []error
}

type sheetPoint struct {
	device string
	contracts.Point
}

type sheetRow struct {
	at    time.Time
	where string
	// cells go by the place in points.
	cells []sheetCell
}

type sheetCell struct {
	value contracts.Value
	// bad says that the file marks the value as missing, which is more than an empty cell does.
	bad, incomplete bool
}

var errNoPoint = errors.New("has no such point, so rename the column or leave it out with --skip")

var withUnit = regexp.MustCompile(`^(.*?) ?[(\[]([^()\[\]]*)[)\]]$`)

// pointOf finds the point of a header such as speed, plc/speed or Speed (RPM). ours is false for another device's.
func (r *sheetReader) pointOf(header string) (p sheetPoint, ours bool, err error) {
	device, name := r.devices[strings.ToLower(r.Device)], strings.TrimPrefix(header, "'")
	if prefix, rest, found := strings.Cut(name, "/"); found && r.devices[strings.ToLower(prefix)].Name != "" {
		if device, name = r.devices[strings.ToLower(prefix)], rest; r.Device != "" && !strings.EqualFold(prefix, r.Device) {
			return p, false, nil
		}
	}
	if device.Name == "" {
		return p, true, errors.New("say with --device whose point it is")
	}
	bare, unit := name, ""
	if match := withUnit.FindStringSubmatch(name); match != nil {
		bare, unit = match[1], match[2]
	}
	for i, same := range []func(contracts.Point) bool{
		func(p contracts.Point) bool { return strings.EqualFold(p.Name, name) },
		func(p contracts.Point) bool { return strings.EqualFold(p.Name, bare) },
		func(p contracts.Point) bool { return table.Key(p.Name) == table.Key(bare) },
	} {
		found := slices.DeleteFunc(slices.Clone(device.Points), func(p contracts.Point) bool { return !same(p) })
		if len(found) != 1 {
			continue
		}
		if i > 0 && unit != "" && found[0].Unit != "" && !sameUnit(unit, found[0].Unit) {
			err = fmt.Errorf("it is in %.20s, and the point in %s; nothing is converted", unit, found[0].Unit)
		}
		return sheetPoint{device.Name, found[0]}, true, err
	}
	if (device.Partial || len(device.Points) == 0) && name != "" && !strings.Contains(name, "/") {
		return sheetPoint{device.Name, contracts.Point{Name: name}}, true, nil // its driver finds its points
	}
	names := tool.Each(device.Points, func(p contracts.Point) string { return p.Name })
	return p, true, fmt.Errorf("%s %w%s", device.Name, errNoPoint, tool.Hint(bare, slices.Values(names)))
}

func sameUnit(a, b string) bool {
	return strings.TrimPrefix(table.Key(a), "deg") == strings.TrimPrefix(table.Key(b), "deg")
}

// recognise is a [table.Recogniser].
func (r *sheetReader) recognise(header table.Row, below []table.Row) (score int, complete bool) {
	clock := r.clockOf(header, below)
	for column, cell := range header.Cells {
		if p, ours, err := r.pointOf(cell); ours && err == nil && !slices.Contains(clock, column) && (p.DataType != "" || clock != nil) {
			score++
		}
	}
	if complete = clock != nil && score > 0; clock != nil && len(header.Filled()) > 1 {
		score += 2
	}
	return score, complete
}

func (r *sheetReader) complain(where string, err error) {
	r.problems = append(r.problems, fmt.Errorf("%s: %w", where, err))
}

func (r *sheetReader) err() error {
	if more := len(r.problems) - mostProblems; more > 0 {
		return errors.Join(append(r.problems[:mostProblems], fmt.Errorf("and %d more", more))...)
	}
	return errors.Join(r.problems...)
}

// columnsOf returns the place in r.points of each column that has a point.
func (r *sheetReader) columnsOf(t *table.Table, clock []int) map[int]int {
	places := map[int]int{}
	for column, header := range t.Header.Cells {
		skipped := slices.ContainsFunc(r.Skip, func(pattern string) bool { return config.Match(pattern, header) })
		if slices.Contains(clock, column) || skipped || !slices.ContainsFunc(t.Body, func(row table.Row) bool { return row.Cell(column) != "" }) {
			continue
		}
		p, ours, err := r.pointOf(header)
		place := slices.IndexFunc(r.points, func(other sheetPoint) bool { return other.device == p.device && strings.EqualFold(other.Name, p.Name) })
		if err == nil && slices.Contains(slices.Collect(maps.Values(places)), place) {
			err = fmt.Errorf("another column has %s too", p.Name)
		}
		switch {
		case errors.Is(err, errNoPoint) && !strings.Contains(err.Error(), "did you mean") && !hasValues(t, column):
			r.ignored = append(r.ignored, header)
		case err != nil:
			r.complain("column "+t.Column(column), err)
		case !ours:
		case place < 0:
			places[column], r.points = len(r.points), append(r.points, p)
		default:
			places[column] = place
		}
	}
	return places
}

// hasValues reports whether a column has a number or a bool.
func hasValues(t *table.Table, column int) bool {
	return slices.ContainsFunc(t.Body, func(row table.Row) bool {
		_, err := table.Number(row.Cell(column), ".")
		return err == nil || slices.Contains([]string{"true", "false"}, table.Plain(row.Cell(column)))
	})
}

func (r *sheetReader) readTable(t *table.Table) error {
	columns := r.clockOf(t.Header, t.Body)
	if columns == nil {
		return fmt.Errorf("%s: no column is headed time, timestamp or date", t.Where(t.Header))
	}
	places := r.columnsOf(t, columns)
	clock, err := r.newClock(t, columns)
	if err = cmp.Or(err, r.err()); err != nil {
		return err
	}
	valued := slices.Sorted(maps.Keys(places))
	mark := cmp.Or(r.Decimal, t.DecimalMark(valued...))
	// In a column of unknown type, a text among numbers is a mistake.
	types := map[int]contracts.Point{}
	for column, place := range places {
		p := r.points[place].Point
		if p.DataType == "" && slices.ContainsFunc(t.Body, func(row table.Row) bool { _, err := table.Number(row.Cell(column), "."); return err == nil }) {
			p.DataType = contracts.TypeNumber
		}
		types[column] = p
	}
	var rows []sheetRow
	for i, row := range t.Body {
		ofUnits := i == 0 && !slices.ContainsFunc(valued, func(column int) bool {
			return types[column].Unit != "" && !sameUnit(row.Cell(column), types[column].Unit) || strings.ContainsAny(row.Cell(column), "0123456789") && types[column].Unit == ""
		})
		at, err := clock.read(row)
		if err != nil {
			if i == 0 && !slices.ContainsFunc(valued, func(column int) bool { _, err := table.Number(row.Cell(column), mark); return err == nil }) {
				err = fmt.Errorf("%w; if it is a row of units, they are not those of the points", err)
			}
			if !ofUnits && !slices.Equal(row.Cells, t.Header.Cells) { // the header comes again where exports were joined
				r.complain(t.Where(row), err)
			}
			continue
		}
		if len(row.Cells) > len(t.Header.Cells) {
			r.complain(t.Where(row), errors.New("it has more cells than the header"))
		}
		read := sheetRow{at, t.Where(row), make([]sheetCell, len(r.points))}
		for _, column := range valued {
			if read.cells[places[column]], err = readCell(row.Cell(column), types[column], mark); err != nil {
				r.complain(t.Where(row)+", column "+t.Column(column), err)
			}
		}
		rows = append(rows, read)
	}
	r.rows = append(r.rows, clock.settle(rows)...)
	return r.err()
}

var (
	missingMarks = strings.Fields("nan n/a na #n/a #nv null none nodata bad - -- ---")
	onMarks      = strings.Fields("true on yes 1 wahr ein ja")
	offMarks     = strings.Fields("false off no 0 falsch aus nein")
	wholeNumber  = regexp.MustCompile(`^-?[1-9]\d*$`)
)

func readCell(text string, p contracts.Point, mark string) (c sheetCell, err error) {
	text, c.incomplete = strings.CutSuffix(text, incompleteMark)
	plain := table.Plain(text)
	label := slices.IndexFunc(p.Labels, func(label string) bool { return strings.EqualFold(label, text) })
	switch isBool := p.DataType == contracts.TypeBool || p.DataType == "" && (plain == "true" || plain == "false"); {
	case text == "":
	case label >= 0:
		c.value = contracts.Text(p.Labels[label])
	case slices.Contains(missingMarks, plain) && (p.DataType != contracts.TypeString || p.Labels != nil):
		c.bad = true
	case isBool:
		if n, err := table.Number(text, mark); err == nil {
			plain = fmt.Sprint(n)
		}
		if c.value = contracts.Bool(slices.Contains(onMarks, plain)); !slices.Contains(onMarks, plain) && !slices.Contains(offMarks, plain) {
			err = fmt.Errorf("%.40q is neither true nor false", text)
		}
	case p.Labels != nil:
		err = fmt.Errorf("%.40q is none of the point's states%s", text, tool.Hint(text, slices.Values(p.Labels)))
	case p.DataType == contracts.TypeString || p.DataType == "":
		c.value = contracts.Text(defused.ReplaceAllString(text, "$1$2"))
	case wholeNumber.MatchString(text):
		c.value, err = contracts.Number(text) // every digit of a large counter
	default:
		var n float64
		n, err = table.Number(strings.TrimSuffix(text, p.Unit), mark)
		c.value = contracts.Float(n, 64)
	}
	return c, err
}

// defused matches what inert has made.
var defused = regexp.MustCompile(`(^|;)'([\s"]*[=+\-@])`)

// order sorts the rows, and makes one of those that have the same time.
func (r *sheetReader) order() error {
	slices.SortStableFunc(r.rows, func(a, b sheetRow) int { return a.at.Compare(b.at) })
	var rows []sheetRow
	for _, row := range r.rows {
		if len(rows) == 0 || !rows[len(rows)-1].at.Equal(row.at) {
			row.cells = append(row.cells, make([]sheetCell, len(r.points)-len(row.cells))...)
			rows = append(rows, row)
			continue
		}
		same := rows[len(rows)-1]
		for i, cell := range row.cells {
			if same.cells[i] == (sheetCell{}) {
				same.cells[i] = cell
			} else if cell != (sheetCell{}) && cell != same.cells[i] {
				r.complain(row.where, fmt.Errorf("it has the time of %s, and another value of %s", same.where, r.points[i].Name))
				break
			}
		}
	}
	r.rows = rows
	return r.err()
}

// usualInterval is the median of those between times in milliseconds, or a minute if there is none.
func usualInterval(times []int64) time.Duration {
	if len(times) < 2 {
		return time.Minute
	}
	intervals := make([]int64, len(times)-1)
	for i := range intervals {
		intervals[i] = times[i+1] - times[i]
	}
	slices.Sort(intervals)
	return time.Duration(intervals[(len(intervals)-1)/2]) * time.Millisecond
}

// past has each value hold until the next row, or before a hole and at the end for the usual interval.
func (r *sheetReader) past() (past []history.Past, holes int) {
	times := tool.Each(r.rows, func(row sheetRow) int64 { return row.at.UnixMilli() })
	lasts := cmp.Or(r.hold, usualInterval(times))
	longest := cmp.Or(r.hold, max(3*lasts, shortestHole))
	for i := 1; i < len(r.rows); i++ {
		if r.rows[i].at.Sub(r.rows[i-1].at) > longest {
			holes++
		}
	}
	for place, p := range r.points {
		one := history.Past{Device: p.device, Point: p.Name, Spec: inbox.UnitsOf(contracts.Device{Points: []contracts.Point{p.Point}})[p.Name]}
		var last history.Sample
		for _, row := range r.rows {
			cell := row.cells[place]
			if cell.value.IsZero() && (last.Value.IsZero() || r.hold > 0 && !cell.bad) {
				continue
			}
			if !last.Value.IsZero() && row.at.Sub(last.Time) > longest {
				one.Samples = append(one.Samples, history.Sample{Time: last.Time.Add(lasts)})
			}
			last = history.Sample{Time: row.at, Value: cell.value, Incomplete: cell.incomplete}
			one.Samples = append(one.Samples, last)
		}
		// A value does not reach past the present, where readings will come.
		if one.Until = last.Time.Add(min(lasts, max(r.now.Sub(last.Time), time.Millisecond))); one.Samples != nil {
			past = append(past, one)
		}
	}
	return past, holes
}
