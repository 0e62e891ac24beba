package symbols

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/ads/internal/adstest"
	"github.com/plantbus/plantbus/services/ads/internal/ams"
)

func led(parts ...[]byte) []byte {
	body := slices.Concat(parts...)
	return append(ams.Words(nil, uint32(4+len(body))), body...)
}

func shorts(numbers ...int) (out []byte) {
	for _, n := range numbers {
		out = le.AppendUint16(out, uint16(n))
	}
	return out
}

func symbolBytes(name, typeName string, size uint32) []byte {
	return led(ams.Words(nil, 0x4040, 1000, size, 0, 0), shorts(len(name), len(typeName), 0), []byte(name+"\x00"+typeName+"\x00\x00"), []byte("newer fields"))
}

func typeBytes(d Declaration) []byte {
	body := []byte(d.Name + "\x00" + d.Type + "\x00\x00")
	for _, dimension := range d.Dimensions {
		body = ams.Words(body, uint32(dimension.Lower), dimension.Count)
	}
	for _, m := range d.Members {
		body = append(body, typeBytes(m)...)
	}
	if d.Flags&TypeMask != 0 {
		body = append(body, make([]byte, d.Size)...)
	}
	if d.Enum != nil {
		d.Flags, body = d.Flags|TypeEnum, append(body, shorts(len(d.Enum))...)
	}
	for _, item := range d.Enum {
		body = slices.Concat(body, []byte{byte(len(item.Name))}, []byte(item.Name+"\x00"), item.Value)
	}
	return led(ams.Words(nil, 1, 0, 0, d.Size, d.Offset, 0, d.Flags), shorts(len(d.Name), len(d.Type), 0, len(d.Dimensions), len(d.Members)), body)
}

// uploadOf has the one variable MAIN.x.
func uploadOf(typeName string, size uint32, types ...Declaration) Upload {
	u := Upload{Symbols: symbolBytes("MAIN.x", typeName, size)}
	for _, d := range types {
		u.Types = append(u.Types, typeBytes(d)...)
	}
	return u
}

func tableOf(t testing.TB, typeName string, size uint32, types ...Declaration) *Table {
	t.Helper()
	table, err := NewTable(uploadOf(typeName, size, types...))
	testkit.Must(t, err)
	return table
}

func find(t testing.TB, table *Table, path string) Tag {
	t.Helper()
	tag, err := table.Find(path)
	testkit.Must(t, err)
	return tag
}

func valueOf(t testing.TB, text string) (v contracts.Value) {
	t.Helper()
	testkit.Must(t, json.Unmarshal([]byte(text), &v))
	return v
}

var mode = Declaration{Name: "E_Mode", Type: "SINT", Size: 1, Flags: TypeMask, Enum: []EnumItem{{"Fault", []byte{0xff}}, {"Auto", []byte{2}}}}

// None of the elementary types is in the table, as on an older runtime.
func TestValuesBothWays(t *testing.T) {
	for _, c := range [][3]string{
		{"BOOL", "01", `true`}, {"SINT", "80", `-128`}, {"BYTE", "ff", `255`}, {"INT", "feff", `-2`}, {"WORD", "feff", `65534`},
		{"DINT", "00000080", `-2147483648`}, {"UDINT", "ffffffff", `4294967295`},
		{"LINT", "0000000000000080", `"-9223372036854775808"`}, {"ULINT", "ffffffffffffffff", `"18446744073709551615"`},
		{"REAL", "9a196643", `230.1`}, {"LREAL", "9a9999999999b93f", `0.1`},
		{"TIME", "d2040000", `1234`}, {"LTIME", "00ca9a3b00000000", `1000000000`},
		{"TOD", "c0705303", `55800000`}, {"TIME_OF_DAY", "c0705303", `55800000`},
		{"DATE", "80510100", `"1970-01-02"`}, {"DT", "ffffffff", `"2106-02-07T06:28:15"`}, {"LDT", "002f685900000000", `"1970-01-01T00:00:01.5"`},
		{"STRING(3)", "80e44100", `"€äA"`}, {"WSTRING(3)", "41003dd800de0000", `"A😀"`},
		{"INT (2..100)", "6400", `100`}, {"E_Mode", "ff", `"Fault"`}, {"T_Alias", "02", `"Auto"`}, {"UXINT", "0100000000000000", `1`},
	} {
		data, _ := hex.DecodeString(c[1])
		tag := tableOf(t, c[0], uint32(len(data)), mode, Declaration{Name: "T_Alias", Type: "E_Mode", Size: 1}, Declaration{Name: "UXINT", Size: 8}).Tags[0]
		got, err := tag.JSON(data)
		again, lands, encodeErr := tag.Type.Encode(valueOf(t, c[2]))
		if err != nil || encodeErr != nil || string(got) != c[2] || string(again) != string(data) || lands != valueOf(t, c[2]) {
			t.Errorf("%v reads %s (%v), and is written as %x (%v)", c, got, err, again, encodeErr)
		}
	}
}

func TestValuesThatOnlyThePLCMakes(t *testing.T) {
	for _, c := range [][3]string{
		{"STRING(3)", "41004243", `"A"`}, {"STRING(1)", "4142", `"AB"`}, {"WSTRING(2)", "410000004200", `"A"`},
		{"E_Mode", "07", `7`}, {"BOOL", "02", `true`}, {"ARRAY [0..1] OF REAL", "0000c07f0000803f", `[null,1]`},
		{"ARRAY [1..2,0..2] OF USINT", "010203040506", `[[1,2,3],[4,5,6]]`},
		{"REAL", "0000c07f", "holds NaN"}, {"POINTER TO INT", "0100000000000000", "an address"}, {"REFERENCE TO INT", "0100", "an address"},
		{"INT", "01000000", "it has 4 bytes, and its type INT has 2"}, {"ST_Missing", "00", "does not describe"},
	} {
		data, _ := hex.DecodeString(c[1])
		got, err := tableOf(t, c[0], uint32(len(data)), mode).Tags[0].JSON(data)
		if err == nil && string(got) != c[2] || err != nil && !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%v reads %s (%v)", c, got, err)
		}
	}
}

func TestNothingIsMadeToFit(t *testing.T) {
	for _, c := range []struct {
		typeName    string
		size        uint32
		value, want string
	}{
		{"UINT", 2, `70000`, "outside the range"}, {"INT", 2, `1.5`, "fraction"}, {"BOOL", 1, `0.001`, "not a bool"},
		{"REAL", 4, `1e39`, "outside the range"}, {"INT (2..100)", 2, `101`, "2 to 100"}, {"TOD", 4, `86400000`, "0 to 86399999"},
		{"TIME", 4, `"T#5s"`, "counts ms"}, {"STRING(3)", 4, `"four"`, "takes 4 bytes, and the tag holds 3"},
		{"STRING(3)", 4, `"Ж"`, "Windows-1252"}, {"STRING(3)", 4, `"a\u0000b"`, "NUL"}, {"STRING(3)", 4, `1`, "not a text"},
		{"WSTRING(1)", 4, `"😀"`, "takes 2 UTF-16 units"}, {"E_Mode", 1, `3`, "use one of Auto, Fault"}, {"E_Mode", 1, `"Aut"`, "did you mean Auto"},
		{"DATE", 4, `"1969-12-31"`, "before 1970"}, {"DT", 4, `"2106-02-07T06:28:16"`, "too late"}, {"DT", 4, `"2026-01-01T00:00:00.5"`, "fraction"},
		{"DT", 4, `"2026-01-01T00:00:00Z"`, "no time zone"}, {"ARRAY [1..1] OF INT", 2, `1`, "single value"}, {"POINTER TO INT", 8, `0`, "single value"},
	} {
		_, _, err := tableOf(t, c.typeName, c.size, mode).Tags[0].Type.Encode(valueOf(t, c.value))
		if adstest.Fails(t, err, c.want); contracts.AsError(err, "").Code != contracts.CodeInvalidValue {
			t.Errorf("%v has the code %q", c, contracts.AsError(err, "").Code)
		}
	}
}

func TestWhatIsReadCanBeWrittenBack(t *testing.T) {
	names := []string{"BOOL", "SINT", "UINT", "DINT", "LINT", "ULINT", "REAL", "LREAL", "DATE", "DT", "LDT", "LTIME"}
	testkit.Property(t, func(t *rapid.T) {
		of := Elementary(rapid.SampledFrom(names).Draw(t, "type"))
		if value := of.value(rapid.SliceOfN(rapid.Byte(), int(of.Size), int(of.Size)).Draw(t, "bytes"), 0); !value.IsZero() {
			if _, lands, err := of.Encode(value); err != nil || lands != value {
				t.Fatalf("%s lands as %s: %v", value, lands, err)
			}
		}
	})
}

func TestNegativeBounds(t *testing.T) {
	const name = "ARRAY [-5..5,1..100] OF REAL"
	want := []Dimension{{-5, 11}, {1, 100}}
	for _, types := range [][]Declaration{{{Name: name, Type: "REAL", Size: 4400, Dimensions: want}}, nil} {
		table := tableOf(t, name, 4400, types...)
		if got := table.Tags[0].Type.Dimensions; !slices.Equal(got, want) {
			t.Errorf("the dimensions are %v", got)
		}
		if tag := find(t, table, "main.x[-4, 02]"); tag.Name != "MAIN.x[-4,2]" || tag.Offset != 1000+404 {
			t.Errorf("%s is at %d", tag.Name, tag.Offset)
		}
		for _, path := range []string{"[-6,1]", "[5,101]", "[4294967291,1]", "[0]", "[0][1]", "[0,1", ".a", "["} {
			_, err := table.Find("MAIN.x" + path)
			adstest.Fails(t, err, "MAIN.x[-5,1] to MAIN.x[5,100]")
		}
	}
}

func TestMembersWithoutAPlainOffset(t *testing.T) {
	table := tableOf(t, "FB", 4, Declaration{Name: "FB", Size: 4, Members: []Declaration{
		{Name: "n", Type: "INT", Size: 2}, {Name: "Speed", Type: "INT", Size: 2, Flags: TypeProperty},
		{Name: "located", Type: "INT", Size: 2, Offset: Elsewhere}, {Name: "static", Type: "INT", Size: 2, Flags: TypeStatic},
		{Name: "beyond", Type: "INT", Size: 2, Offset: 3}, {Name: "old", Type: "BYTE", Size: 2, Offset: 2, Dimensions: []Dimension{{1, 2}}},
	}})
	got, err := table.Tags[0].JSON([]byte{7, 0, 1, 2})
	if want := `{"n":7,"Speed":null,"located":null,"static":null,"beyond":null,"old":[1,2]}`; err != nil || string(got) != want {
		t.Errorf("got %s: %v", got, err)
	}
	adstest.Fails(t, find(t, table, "MAIN.x.Speed").Readable(), "property")
	adstest.Fails(t, find(t, table, "MAIN.x.beyond").Readable(), "outside its parent")
	if find(t, table, "MAIN.x.located").Offset != Elsewhere || find(t, table, "MAIN.x.static").Offset != Elsewhere {
		t.Error("a member that is stored elsewhere has an address")
	}
}

func hostileUploads() map[string]struct {
	Upload
	want string
} {
	member := func(typeName string, size uint32) []Declaration {
		return []Declaration{{Name: "m", Type: typeName, Size: size}}
	}
	var chain, unions []Declaration
	nested := Declaration{Name: "m", Type: "BYTE", Size: 1}
	for i := range 1000 {
		chain = append(chain, Declaration{Name: fmt.Sprint("T", i), Size: 1, Members: member(fmt.Sprint("T", i+1), 1)})
		if i < 20 { // 50 to the power of 20 values, all in one byte
			unions = append(unions, Declaration{Name: fmt.Sprint("T", i), Size: 1, Members: slices.Repeat(member(fmt.Sprint("T", i+1), 1), 50)})
		}
		if i < 100 {
			nested = Declaration{Name: "m", Size: 1, Members: []Declaration{nested}}
		}
	}
	patched := func(at int, with ...byte) Upload {
		u := uploadOf("INT", 2, mode)
		copy(u.Types[at:], with)
		return u
	}
	return map[string]struct {
		Upload
		want string
	}{
		"length past the end": {patched(0, 0xff, 0xff, 0xff, 0xff), "damaged"},
		"length of zero":      {patched(0, 0, 0, 0, 0), "damaged"},
		"false size":          {patched(16, 0xff, 0xff, 0xff, 0xff), "damaged"},
		"false name length":   {patched(32, 0xff, 0xff), "damaged"},
		"false member count":  {patched(38, 0xff, 0xff, 0xff, 0xff), "damaged"},
		"symbol cut short":    {Upload{Symbols: symbolBytes("MAIN.x", "INT", 2)[:33]}, "damaged"},
		"nested entries":      {uploadOf("m", 1, nested), "nest deeper"},
		"struct in itself":    {uploadOf("A", 1, Declaration{Name: "A", Size: 1, Members: member("B", 1)}, Declaration{Name: "B", Size: 1, Members: member("A", 1)}), "contains itself"},
		"alias of itself":     {uploadOf("A", 1, Declaration{Name: "A", Type: "a", Size: 1}), "contains itself"},
		"array of itself":     {uploadOf("A", 1, Declaration{Name: "A", Type: "A", Size: 1, Dimensions: []Dimension{{0, 1}}}), "contains itself"},
		"deep chain":          {uploadOf("T0", 1, chain...), "nests deeper"},
		"unions of unions":    {uploadOf("T0", 1, unions...), "too large"},
		"huge array":          {uploadOf("ARRAY [0..999999999] OF DINT", 4e9), "too large"},
		"overflowing array":   {uploadOf("ARRAY [1..65536,1..65536,1..65536,1..65536] OF BYTE", 0), "larger than a PLC's memory"},
		"array of nothing":    {uploadOf("ARRAY [1..2000000000] OF E", 0, Declaration{Name: "E", Members: member("PVOID", 0)}), "too large"},
	}
}

func TestHostileTablesGetAnErrorInBoundedMemory(t *testing.T) {
	for name, c := range hostileUploads() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		table, err := NewTable(c.Upload)
		if err == nil {
			err = table.Tags[0].Readable()
		}
		runtime.ReadMemStats(&after)
		if used := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), c.want) || used > 4<<20 {
			t.Errorf("%s took %d bytes, and gave: %v", name, used, err)
		}
	}
	huge := tableOf(t, "ARRAY [0..999999999] OF DINT", 4e9)
	if tag := find(t, huge, "MAIN.x[999999999]"); tag.Offset != 1000+4*999999999 || tag.Readable() != nil {
		t.Errorf("the last element of a huge array is at %d", tag.Offset)
	}
}

func FuzzTable(f *testing.F) {
	for _, c := range hostileUploads() {
		if len(c.Types) < 1000 {
			f.Add(c.Symbols, c.Types, "MAIN.x.m")
		}
	}
	sound := uploadOf("ARRAY [-1..1] OF S", 12, mode, Declaration{Name: "S", Size: 4, Members: []Declaration{
		{Name: "e", Type: "E_Mode", Size: 1}, {Name: "b", Type: "BIT", Size: 1, Offset: 9, Flags: TypeBits}, {Name: "s", Type: "STRING(1)", Size: 2, Offset: 2},
	}})
	f.Add(sound.Symbols, sound.Types, "main.X[0].e")
	f.Fuzz(func(t *testing.T, symbols, types []byte, path string) {
		table, err := NewTable(Upload{Symbols: symbols, Types: types})
		if err != nil {
			return
		}
		tags := table.Tags
		if tag, err := table.Find(path); err == nil {
			tags = append(tags, tag)
		}
		for _, tag := range tags {
			if tag.Readable() != nil {
				continue
			}
			data := make([]byte, tag.Type.Size)
			copy(data, path)
			if encoded, err := tag.JSON(data); err == nil && (!json.Valid(encoded) || len(encoded) > 8*tag.Weight()) {
				t.Fatalf("%s, of weight %d, reads as %.200s", tag.Name, tag.Weight(), encoded)
			}
			for single := range tag.Singles() {
				if single.Offset != Elsewhere && (single.Offset < tag.Offset || single.Offset+single.Type.Size > tag.Offset+tag.Type.Size) {
					t.Fatalf("%s lies outside %s", single.Name, tag.Name)
				}
				if data, _, err := single.Type.Encode(contracts.Text(path)); err == nil && len(data) != int(single.Type.Size) {
					t.Fatalf("%s is written with %d bytes", single.Name, len(data))
				}
			}
		}
	})
}
