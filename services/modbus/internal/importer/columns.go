package importer

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/plantbus/plantbus/sdk/table"
	"github.com/plantbus/plantbus/sdk/tool"
)

// field is what a column means, as --column names it.
type field string

const (
	fieldName         field = "name"
	fieldAddress      field = "address"
	fieldHexAddress   field = "address_hex"
	fieldLastAddress  field = "last_address"
	fieldTable        field = "function_code"
	fieldType         field = "data_type"
	fieldLength       field = "length"
	fieldBit          field = "bit"
	fieldByte         field = "byte"
	fieldOrder        field = "byte_order"
	fieldScale        field = "scale"
	fieldDivisor      field = "divisor"
	fieldDecimals     field = "decimals"
	fieldExponent     field = "exponent"
	fieldFormula      field = "formula"
	fieldRange        field = "range"
	fieldMin          field = "min"
	fieldMax          field = "max"
	fieldAccess       field = "access"
	fieldOffset       field = "offset"
	fieldNotAvailable field = "not_available"
	fieldUnit         field = "unit"
	fieldDescription  field = "description"
	fieldSlaveID      field = "slave_id"
)

// spelling is the headers of a field, best first, as [headerKey] gives them. Where a
// header has several meanings in the wild, fits must hold for most of its cells.
type spelling struct {
	field   field
	headers string
	fits    func(cell string) bool
}

const addressHeaders = "address modbusaddress registeraddress pointaddress startaddress startingaddress dataaddress addressdec addressdecimal decimaladdress addr regaddr regaddress adresse registeradresse"

const nameHeaders = "name tagname volttronpointname pointname registername signalname parametername variablename itemname tag point signal parameter variable symbol label bezeichnung title documentedname"

// spellings are tried in order, and a field or a column is taken once.
var spellings = []spelling{
	{fieldAddress, addressHeaders, func(cell string) bool { return isAddress(cell) || bareHex.MatchString(cell) }},
	{fieldAddress, addressHeaders, nil},
	{fieldAddress, "register modbusregister registernumber registerno startregister reg dec decimal", isAddress},
	{fieldHexAddress, "addresshex hexaddress registerhex registeraddresshex modbusaddresshex startaddresshex addrhex adressehex hex", nil},
	{fieldAddress, "offset", isAddress},
	{fieldLastAddress, "endaddress addressend addrend lastaddress endregister", nil},
	{fieldTable, "functioncode function fc func readfunction readfunctioncode modbusfunction functioncodes funktionscode registertype regtype modbustype inputtype objecttype datamodel table area type typ", isTable},
	{fieldType, "datatype dataformat datentyp valuetype vartype", nil},
	{fieldType, "type typ format registertype modbusregister encoding size sizeofvariable", isType},
	{fieldType, "type typ", nil},
	{fieldTable, "functioncode fc funktionscode registertype regtype table", nil},
	{fieldName, nameHeaders, func(string) bool { return true }},
	{fieldName, nameHeaders, nil},
	{fieldName, "register item description beschreibung", nil},
	{fieldLength, "length size count quantity registers registercount numberofregisters noofregisters words wordcount len regs lengthbytes sizebytes bytes länge anzahl", nil},
	{fieldBit, "bit bits bitnumber bitno bitposition bitoffset", nil},
	{fieldByte, "byte byteposition", func(cell string) bool { return byteNames[table.Key(cell)] != "" }},
	{fieldOrder, "byteorder wordorder endianness endian swap", nil},
	{fieldScale, multipliers + " scale scalefactor scalingfactor factor gain coefficient faktor skalierung sf", nil},
	{fieldScale, "scaling", func(cell string) bool { return strings.ContainsAny(cell, "0123456789") }},
	{fieldDivisor, "divisor divider divideby divisionfactor teiler", nil},
	{fieldExponent, "exponent poweroften", nil},
	{fieldFormula, "formula formel", nil},
	{fieldRange, "range valuerange datarange values bereich wertebereich", nil},
	{fieldMin, "min minimum minvalue", nil},
	{fieldMax, "max maximum maxvalue", nil},
	{fieldAccess, "access rw readwrite clientaccess zugriff", nil},
	{fieldDecimals, "decimals decimalplaces nachkommastellen", nil},
	{fieldOffset, "valueoffset offset", nil},
	{fieldNotAvailable, "notavailable nanvalue nan invalidvalue", nil},
	{fieldSlaveID, "slaveid slave slaveaddress unitid unitidentifier deviceaddress deviceid serverid", nil},
	{fieldUnit, "unit units engunits engineeringunits engineeringunit unitofmeasurement uom dbusunit einheit", nil},
	{fieldDescription, "description desc notes note comment comments remarks remark meaning info beschreibung kommentar", nil},
}

var bracketed = regexp.MustCompile(`[(\[][^)\]]*[)\]]`)

// headerKey is [table.Key], and also drops a remark in brackets, unless it changes what the numbers mean.
func headerKey(header string) string {
	return table.Key(bracketed.ReplaceAllStringFunc(norm.NFKC.String(header), func(remark string) string {
		switch remark = table.Key(remark); {
		case strings.HasPrefix(remark, "hex"):
			return "hex"
		case strings.HasPrefix(remark, "byte"):
			return "bytes"
		}
		return ""
	}))
}

func checkMappings(mappings map[string]string) error {
	known := map[string]bool{}
	for _, s := range spellings {
		known[string(s.field)] = true
	}
	for name := range mappings {
		if !known[name] {
			return fmt.Errorf("--column takes FIELD=HEADER, and %.40q is no field%s (the fields are %s)",
				name, tool.Hint(name, maps.Keys(known)), strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
	}
	return nil
}

// recognise is a [table.Recogniser]. An address and a name count for more than all other fields.
func (j *job) recognise(header table.Row, below []table.Row) (score int, complete bool) {
	const essential = 100
	for f := range j.match(header, below) {
		if score++; f == fieldName || f == fieldAddress || f == fieldHexAddress {
			score += essential
		}
	}
	return score, score > 2*essential
}

// match gives fields their columns. A field that --column sets to nothing gets none.
func (j *job) match(header table.Row, body []table.Row) map[field]int {
	columns, taken := map[field]int{}, map[int]bool{}
	keys := make([]string, len(header.Cells))
	for column, cell := range header.Cells {
		keys[column], taken[column] = headerKey(cell), j.ignores(cell)
	}
	for name, wanted := range j.Column {
		column := slices.IndexFunc(header.Cells, func(cell string) bool { return strings.EqualFold(cell, table.Tidy(wanted)) })
		if column < 0 && table.Key(wanted) != "" {
			column = slices.IndexFunc(header.Cells, func(cell string) bool { return table.Key(cell) == table.Key(wanted) })
		}
		if wanted != "" && column >= 0 {
			columns[field(name)], taken[column] = column, true
		}
	}
	settled := func(fields ...field) bool {
		return slices.ContainsFunc(fields, func(f field) bool {
			_, found := columns[f]
			_, mapped := j.Column[string(f)]
			return found || mapped
		})
	}
	for _, s := range spellings {
		for want := range strings.FieldsSeq(s.headers) {
			for column, have := range keys {
				isAddress := s.field == fieldAddress || s.field == fieldHexAddress
				if have != want || taken[column] || settled(s.field) || isAddress && settled(fieldAddress, fieldHexAddress) {
					continue
				}
				if s.fits == nil || mostly(body, column, s.fits) && (s.field != fieldName || isFilled(body, column)) {
					columns[s.field], taken[column] = column, true
				}
			}
		}
	}
	return columns
}

// isFilled reports whether at least half of the rows, headings apart, have a cell in the column.
func isFilled(rows []table.Row, column int) bool {
	balance := 0
	for _, r := range rows {
		if r.Cell(column) != "" {
			balance++
		} else if len(r.Filled()) > 1 {
			balance--
		}
	}
	return balance >= 0
}

func mostly(rows []table.Row, column int, fits func(string) bool) bool {
	balance := 0
	for _, r := range rows {
		if cell := r.Cell(column); fits(cell) {
			balance++
		} else if !isBlank(cell) && len(r.Filled()) > 1 {
			balance--
		}
	}
	return balance > 0
}

// registerList is a sheet whose columns are understood.
type registerList struct {
	*table.Table
	columns map[field]int
}

func (t *registerList) has(f field) bool {
	_, ok := t.columns[f]
	return ok
}

// column is -1 for a field that has none.
func (t *registerList) column(f field) int {
	if column, ok := t.columns[f]; ok {
		return column
	}
	return -1
}

// get returns a row's cell for a field, and nothing for such fillers as a dash.
func (t *registerList) get(r table.Row, f field) string {
	if column, ok := t.columns[f]; ok && !isBlank(r.Cell(column)) {
		return r.Cell(column)
	}
	return ""
}

// other returns the column with that header if no field has it, or -1.
func (t *registerList) other(header string) int {
	column := slices.IndexFunc(t.Header.Cells, func(cell string) bool { return headerKey(cell) == header })
	if slices.Contains(slices.Collect(maps.Values(t.columns)), column) {
		return -1
	}
	return column
}

func (j *job) understand(s *table.Table) (*registerList, error) {
	t := &registerList{s, j.match(s.Header, s.Body)}
	found := fmt.Sprintf("%s has the headers %.400s", t.Where(t.Header), fmt.Sprintf("%q", t.Header.Filled()))
	for _, name := range slices.Sorted(maps.Keys(j.Column)) {
		if j.Column[name] != "" && !t.has(field(name)) {
			return nil, fmt.Errorf("--column %s=%.80q matches no column: %s", name, j.Column[name], found)
		}
	}
	if !t.has(fieldAddress) && !t.has(fieldHexAddress) {
		return nil, fmt.Errorf("no column is recognised as the address: %s. Name it with --column address=HEADER", found)
	}
	if !t.has(fieldName) {
		return nil, fmt.Errorf("no column is recognised as the name: %s. Name it with --column name=HEADER", found)
	}
	return t, j.checkDoubts(t)
}
