package importer

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/xuri/excelize/v2"
	"golang.org/x/text/unicode/norm"
)

const (
	// headerSearch is how many filled rows may stand above the header.
	headerSearch = 50
	maxColumns   = 256
	maxUnzipped  = 128 << 20
)

var errTooManyRows = fmt.Errorf("the list has more than %d rows", maxRows)

// sheet is a grid of cells, without its empty rows.
type sheet struct {
	// name is empty for a text file.
	name string
	rows []row
	// pointIsDecimal says that 1.000 is one, and not a thousand.
	pointIsDecimal bool
}

type row struct {
	number int
	cells  []string
}

func (r row) cell(column int) string {
	if column < 0 || column >= len(r.cells) {
		return ""
	}
	return r.cells[column]
}

func (r row) filled() []string {
	return slices.DeleteFunc(slices.Clone(r.cells), func(cell string) bool { return cell == "" })
}

func (s *sheet) add(number int, cells []string) error {
	r := row{number: number}
	for _, cell := range cells[:min(len(cells), maxColumns)] {
		r.cells = append(r.cells, tidy(cell))
	}
	if len(r.filled()) > 0 {
		s.rows = append(s.rows, r)
	}
	if len(s.rows) > maxRows {
		return errTooManyRows
	}
	return nil
}

// tidy leaves printable text on one line.
func tidy(cell string) string {
	return strings.Join(strings.FieldsFunc(norm.NFC.String(cell), func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsGraphic(r) }), " ")
}

func (s *sheet) where(r row) string {
	if s.name == "" {
		return fmt.Sprint("line ", r.number)
	}
	return fmt.Sprintf("sheet %s, row %d", s.name, r.number)
}

// readDelimited takes the separator that gives the best header.
func (j *job) readDelimited(text string) error {
	separators := []rune{',', ';', '\t', '|'}
	best, bestScore := separators[0], -1
	for _, separator := range separators {
		top, _ := splitText(text, separator, headerSearch) // its trouble shows below, if it is the one
		if _, score := j.findHeader(top); score > bestScore {
			best, bestScore = separator, score
		}
	}
	s, err := splitText(text, best, maxRows+1)
	if err != nil {
		return err
	}
	return j.readSheets(s)
}

func splitText(text string, separator rune, rows int) (*sheet, error) {
	reader := csv.NewReader(strings.NewReader(text))
	// Lists have such things as 3" in cells without quotes.
	reader.Comma, reader.FieldsPerRecord, reader.LazyQuotes, reader.TrimLeadingSpace = separator, -1, true, separator != '\t'
	s := &sheet{pointIsDecimal: separator == ','}
	for len(s.rows) < rows {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return s, err
		}
		line, _ := reader.FieldPos(0)
		if len(s.rows) > 0 && holdsRows(cells, separator, len(s.rows[len(s.rows)-1].cells)) {
			return s, fmt.Errorf("line %d opens a quote that it does not close, so the rows after it run together", line)
		}
		if err := s.add(line, cells); err != nil {
			return s, err
		}
	}
	return s, nil
}

// holdsRows reports whether a cell goes on over a line that has as many columns as a row.
func holdsRows(cells []string, separator rune, columns int) bool {
	return columns > 2 && slices.ContainsFunc(cells, func(cell string) bool {
		return slices.ContainsFunc(strings.Split(cell, "\n")[1:], func(line string) bool { return strings.Count(line, string(separator)) == columns-1 })
	})
}

func (j *job) readWorkbook(data []byte) error {
	book, err := excelize.OpenReader(bytes.NewReader(data), excelize.Options{UnzipSizeLimit: maxUnzipped})
	if err != nil {
		return fmt.Errorf("it cannot be read as an xlsx workbook of at most %d MiB unpacked, with no password: %w", maxUnzipped>>20, err)
	}
	defer book.Close()
	names := book.GetSheetList()
	for _, wanted := range j.Sheet {
		if !slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, wanted) }) {
			return fmt.Errorf("--sheet %.80q is not among %q", wanted, names)
		}
	}
	var sheets, lists []*sheet
	var listNames []string
	for _, name := range names {
		if j.Sheet != nil && !slices.ContainsFunc(j.Sheet, func(wanted string) bool { return strings.EqualFold(name, wanted) }) {
			continue
		}
		s, err := readSheet(book, name)
		if err != nil {
			return fmt.Errorf("sheet %s: %w", name, err)
		}
		sheets = append(sheets, s)
		if _, score := j.findHeader(s); score >= essentialScore {
			lists, listNames = append(lists, s), append(listNames, name)
		}
	}
	switch {
	case j.Sheet != nil:
		return j.readSheets(sheets...)
	case len(lists) > 1:
		return fmt.Errorf("the sheets %q all hold registers: name those of this device with --sheet", listNames)
	case len(lists) == 0 && len(sheets) > 0:
		// Its error will say which flag is needed.
		lists = append(lists, slices.MaxFunc(sheets, func(a, b *sheet) int { return cmp.Compare(len(a.rows), len(b.rows)) }))
	}
	return j.readSheets(lists...)
}

func readSheet(book *excelize.File, name string) (*sheet, error) {
	rows, err := book.Rows(name)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	s := &sheet{name: name}
	for number := 1; rows.Next() && number <= excelize.TotalRows; number++ {
		// Raw, because a cell's format may show a scale of 0.001 as 0.00.
		cells, err := rows.Columns(excelize.Options{RawCellValue: true})
		if err = cmp.Or(err, s.add(number, cells)); err != nil {
			return nil, err
		}
	}
	s.pointIsDecimal = true
	return s, rows.Error()
}
