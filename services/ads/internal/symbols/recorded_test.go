package symbols

import (
	"encoding/hex"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/ads/internal/adstest"
)

// expected is the recording as npm's ads-client decodes it.
type expected struct {
	Symbols []Symbol
	Types   []expectedType
	Struct  map[string]any `json:"hurz_Struct"`
}

type expectedType struct {
	Name, Type                string
	Size, Offset, ADST, Flags uint32
	Dims                      []expectedDimension
	Enum                      []Attribute
	Members                   []expectedType
}

type expectedDimension struct {
	StartIndex int32
	Length     uint32
}

func asExpected(d Declaration) expectedType {
	e := expectedType{d.Name, d.Type, d.Size, d.Offset, d.ADST, d.Flags, []expectedDimension{}, []Attribute{}, []expectedType{}}
	for _, dimension := range d.Dimensions {
		e.Dims = append(e.Dims, expectedDimension{dimension.Lower, dimension.Count})
	}
	for _, item := range d.Enum {
		e.Enum = append(e.Enum, Attribute{item.Name, hex.EncodeToString(item.Value)})
	}
	for _, m := range d.Members {
		e.Members = append(e.Members, asExpected(m))
	}
	return e
}

func recording(t *testing.T) (Upload, *Table, expected) {
	u := Upload{Symbols: adstest.Recorded(t, "symbols.bin"), Types: adstest.Recorded(t, "datatypes.bin")}
	table, err := NewTable(u)
	testkit.Must(t, err)
	var want expected
	testkit.Must(t, json.Unmarshal(adstest.Recorded(t, "expected.json"), &want))
	return u, table, want
}

func TestRecordedTables(t *testing.T) {
	u, _, want := recording(t)
	symbols, err := ParseSymbols(u.Symbols, false)
	testkit.Must(t, err)
	types, err := ParseTypes(u.Types, false)
	testkit.Must(t, err)
	if len(symbols) != 374 || len(types) != 108 || len(want.Symbols) != 374 || len(want.Types) != 108 {
		t.Fatalf("%d symbols and %d types", len(symbols), len(types))
	}
	for i, got := range symbols {
		if got.Attributes = append([]Attribute{}, got.Attributes...); !reflect.DeepEqual(got, want.Symbols[i]) {
			t.Errorf(" got %+v\nwant %+v", got, want.Symbols[i])
		}
	}
	for i, d := range types {
		if got := asExpected(d); !reflect.DeepEqual(got, want.Types[i]) {
			t.Errorf(" got %+v\nwant %+v", got, want.Types[i])
		}
	}
}

func TestRecordedStruct(t *testing.T) {
	_, table, want := recording(t)
	tag, data := find(t, table, "main.HURZ_struct"), adstest.Recorded(t, "hurz_Struct.bin")
	encoded, err := tag.JSON(data)
	testkit.Must(t, err)
	var got map[string]any
	testkit.Must(t, json.Unmarshal(encoded, &got))

	// ads-client spells every 64-bit integer as a text, and gives dates a zone that the PLC does not know.
	for name, spelling := range map[string][2]any{
		"hurz_LWORD": {"4", 4.0}, "hurz_LINT": {"11", 11.0}, "hurz_ULINT": {"12", 12.0},
		"hurz_DATE": {"1978-03-28T00:00:00.000Z", "1978-03-28"}, "hurz_DATE_AND_TIME": {"1996-05-06T15:36:30.000Z", "1996-05-06T15:36:30"},
	} {
		if want.Struct[name] == spelling[0] {
			want.Struct[name] = spelling[1]
		}
	}
	if len(got) != 22 || !reflect.DeepEqual(got, want.Struct) || tag.Symbol.Group != 0x4040 || tag.Offset != 417176 {
		t.Errorf(" got %s at %d\nwant %v", encoded, tag.Offset, want.Struct)
	}
	// Each member, addressed by itself, reads the same, and encodes to the PLC's own bytes.
	for member := range tag.Singles() {
		own := data[member.Offset-tag.Offset:][:member.Type.Size]
		value, err := member.Value(own)
		testkit.Must(t, err)
		again, _, err := member.Type.Encode(value)
		testkit.Must(t, err)
		if member.Type.DataType() == "string" { // the PLC has left junk beyond the text
			own, again = own[:10], again[:10]
		}
		if !strings.Contains(string(encoded), member.Name[len(tag.Name)+1:]+`":`+string(value.AppendJSON(nil))) || string(again) != string(own) {
			t.Errorf("%s reads %s from % x, which encodes as % x", member.Name, value, own, again)
		}
	}
}

func TestEveryRecordedVariableHasAValue(t *testing.T) {
	_, table, _ := recording(t)
	own := 0
	for _, tag := range table.Tags {
		if encoded, err := tag.JSON(make([]byte, tag.Symbol.Size)); err != nil || !json.Valid(encoded) {
			t.Errorf("%s (%s): %v", tag.Name, tag.TypeName, err)
		}
		if tag.System() == (tag.Group() == "MAIN") {
			t.Errorf("%s is taken for the system's: %v", tag.Name, tag.System())
		} else if !tag.System() {
			own++
		}
	}
	if own != 374-243 {
		t.Errorf("%d variables are the program's own", own)
	}
}

func TestRecordedPaths(t *testing.T) {
	_, table, _ := recording(t)
	for path, want := range map[string]struct {
		offset   uint32
		dataType string
	}{
		"MAIN.hurz_MULTI_INT_ARRAY[1,3]":                     {(1*5 + 1) * 2, "int16"},
		"MAIN.hurz_STRING_ARRAY[7]":                          {7 * 81, "string"},
		"MAIN.hurz_STRUCT_ARRAY[1].hurz_BOOL":                {336, "bool"},
		"MAIN.hurz_LTIME":                                    {0, "uint64"},
		"MAIN.rivTimer.IN":                                   {8, "bool"},
		"MAIN.eState":                                        {0, "string"},
		"MAIN.fbState.State":                                 {0, "opaque"},
		"TwinCAT_SystemInfoVarList.__PlcTask.pszName":        {8, "opaque"},
		"TwinCAT_SystemInfoVarList._AppInfo.TComSrvPtr":      {32, "opaque"},
		"TwinCAT_SystemInfoVarList._AppInfo.OnlineChangeCnt": {8, "uint32"},
		"TwinCAT_SystemInfoVarList._AppInfo.AppTimestamp":    {20, "datetime"},
		"TwinCAT_SystemInfoVarList._TaskInfo":                {0, "array"},
	} {
		tag := find(t, table, strings.ToUpper(path))
		if tag.Name != path || tag.Offset-tag.Symbol.Offset != want.offset || string(tag.Type.DataType()) != want.dataType {
			t.Errorf("%s is %s, a %s at %d", path, tag.Name, tag.Type.DataType(), tag.Offset-tag.Symbol.Offset)
		}
	}
}
