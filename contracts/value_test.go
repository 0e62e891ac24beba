package contracts

import (
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/internal/testkit"
)

func parse(t testing.TB, text string) (v Value) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestAValueKeepsItsDigits(t *testing.T) {
	for in, want := range map[string]string{
		`2882429806056571124`:   `"2882429806056571124"`,
		`"2882429806056571124"`: `"2882429806056571124"`,
		`-9007199254740993`:     `"-9007199254740993"`,
		`9007199254740992`:      `9007199254740992`,
		`30.20`:                 `30.20`,
		`"\u0041"`:              `"A"`,
		`{ "a": [1, 2] }`:       `{"a":[1,2]}`,
		`null`:                  `null`,
	} {
		if got, err := json.Marshal(parse(t, in)); err != nil || string(got) != want {
			t.Errorf("%s travels as %s (%v), want %s", in, got, err, want)
		}
	}
}

func TestANumberThatWouldBeSlowToCompareIsRefused(t *testing.T) {
	for _, text := range []string{"1e9999", strings.Repeat("9", 401), "0." + strings.Repeat("1", 401)} {
		if err := json.Unmarshal([]byte(text), new(Value)); err == nil {
			t.Errorf("%.20s… was accepted", text)
		}
	}
}

func TestWhatIsNotANumberIsNoValue(t *testing.T) {
	for _, f := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		if v := Float(f, 64); !v.IsZero() || v.Equal(v) {
			t.Errorf("%v became %s", f, v)
		}
	}
}

func TestEqual(t *testing.T) {
	for _, c := range []struct {
		a, b  string
		equal bool
	}{
		{`3`, `3.0`, true}, {`1500`, `1.5e3`, true}, {`0`, `-0`, true}, {`"on"`, `"on"`, true},
		{`9007199254740993`, `9007199254740992`, false}, {`1`, `true`, false}, {`3`, `"3"`, false}, {`null`, `null`, false},
	} {
		if got := parse(t, c.a).Equal(parse(t, c.b)); got != c.equal {
			t.Errorf("%s equals %s: %v", c.a, c.b, got)
		}
	}
}

func TestCoerce(t *testing.T) {
	for _, c := range []struct {
		kind          DataType
		in, want, why string
	}{
		{TypeUint16, `"1500"`, `1500`, ""},
		{TypeUint16, `1.5e3`, `1500`, ""},
		{TypeUint16, `65535`, `65535`, ""},
		{TypeUint16, `70000`, "", "0 to 65535"},
		{TypeUint16, `-1`, "", "outside the range"},
		{TypeUint16, `1.5`, "", "fraction"},
		{TypeUint16, `true`, "", "not a number"},
		{TypeUint16, `"1500 rpm"`, "", "no unit"},
		{TypeUint16, `"0x10"`, "", "not a number"},
		{TypeInt16, `-32768`, `-32768`, ""},
		{TypeInt16, `-32769`, "", "outside the range"},
		{TypeUint64, `18446744073709551615`, `"18446744073709551615"`, ""},
		{TypeUint64, `18446744073709551616`, "", "outside the range"},
		{TypeBool, `"false"`, `false`, ""},
		{TypeBool, `1.0`, `true`, ""},
		{TypeBool, `0.001`, "", "not a bool"},
		{TypeBool, `"on"`, "", "not a bool"},
		{TypeBool, `null`, "", "not a bool"},
		{TypeFloat32, `230.1000001`, `230.1`, ""},
		{TypeFloat32, `1e39`, "", "outside the range"},
		{TypeFloat32, `1e-60`, "", "outside the range"},
		{TypeFloat64, `"NaN"`, "", "not a number"},
		{TypeFloat64, `"21,5"`, "", "decimal point"},
		{TypeString, `12`, "", "quotes"},
		{"struct", `1`, "", "cannot be written"},
	} {
		got, err := Coerce(c.kind, parse(t, c.in))
		if c.why == "" && (err != nil || string(got.AppendJSON(nil)) != c.want) {
			t.Errorf("%s as %s is %s (%v), want %s", c.in, c.kind, got, err, c.want)
		}
		if c.why != "" && (err == nil || AsError(err, "").Code != CodeInvalidValue || !strings.Contains(err.Error(), c.why)) {
			t.Errorf("%s as %s is %s (%v), want a refusal with %q", c.in, c.kind, got, err, c.why)
		}
	}
}

func TestEveryValueSurvivesTheWireAndItsOwnType(t *testing.T) {
	testkit.Property(t, func(t *rapid.T) {
		for kind, v := range map[DataType]Value{
			TypeInt64:   Int(rapid.Int64().Draw(t, "int")),
			TypeUint64:  Uint(rapid.Uint64().Draw(t, "uint")),
			TypeFloat32: Float(float64(rapid.Float32().Draw(t, "float32")), 32),
			TypeFloat64: Float(rapid.Float64().Draw(t, "float64"), 64),
			TypeString:  Text(rapid.String().Draw(t, "text")),
		} {
			var back Value
			if err := json.Unmarshal(v.AppendJSON(nil), &back); err != nil || back != v {
				t.Fatalf("%s came back as %s: %v", v, back, err)
			}
			if held, err := Coerce(kind, back); err != nil || held != v {
				t.Fatalf("a %s holds %s as %s: %v", kind, v, held, err)
			}
		}
	})
}

func TestAnAgeIsNeverUnderstated(t *testing.T) {
	if got, _ := json.Marshal(Millis(time.Millisecond + 1)); string(got) != "2" {
		t.Errorf("just over 1 ms travels as %s", got)
	}
	for _, text := range []string{"-1", "1.5", `"5"`, "9223372036854775807"} {
		if err := json.Unmarshal([]byte(text), new(Millis)); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}

func TestEveryRegisterIsSpelledAsItsNumber(t *testing.T) {
	for n := int64(-2); n < 1<<16+2; n++ {
		if got := Int(n).String(); got != strconv.FormatInt(n, 10) {
			t.Fatalf("%d is %s", n, got)
		}
	}
}
