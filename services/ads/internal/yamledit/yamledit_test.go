package yamledit

import (
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/ads/internal/adstest"
)

// expect also runs each case as Windows saves it, and without the last line break.
func expect(t *testing.T, before, after string, change func(*Document) error) {
	t.Helper()
	for _, saved := range []func(string) string{
		func(text string) string { return text },
		func(text string) string { return byteOrderMark + strings.ReplaceAll(text, "\n", "\r\n") },
		func(text string) string { return strings.TrimSuffix(text, "\n") },
	} {
		d := New([]byte(saved(before)))
		if err := change(d); err != nil || string(d.Bytes()) != saved(after) {
			t.Errorf("%q\n became %q\n and not %q: %v", saved(before), d.Bytes(), saved(after), err)
		}
	}
}

func TestSet(t *testing.T) {
	for _, c := range [][2]string{
		{"a:\n  b: old   # why\n\nc: 1\n", "a:\n  b: new   # why\n\nc: 1\n"},
		{"a: {é: 'it''s', b: \"x\\\"y\"}\n", "a: {é: 'it''s', b: new}\n"},
		{"a:\n  b:  # why\n", "a:\n  b: new  # why\n"},
		{"a:\n    x: |\n      text\n\n      more\n    # b: old\n\n# next\nc: 1\n", "a:\n    x: |\n      text\n\n      more\n    b: new\n    # b: old\n\n# next\nc: 1\n"},
		{"a:\n  x:\n  - 1\nc: 1\n", "a:\n  x:\n  - 1\n  b: new\nc: 1\n"},
		{"a: {x: [1, 2]} # why\n", "a: {x: [1, 2], b: new} # why\n"},
		{"a: {} # why\n", "a: # why\n  b: new\n"},
		{"a:\nc: 1\n", "a:\n  b: new\nc: 1\n"},
		{"---\nc: 1\n# the end\n", "---\nc: 1\n# the end\n\na:\n  b: new\n"},
		{"c: &c {b: old}\na:\n  <<: *c\n", "c: &c {b: old}\na:\n  <<: *c\n  b: new\n"},
	} {
		expect(t, c[0], c[1], func(d *Document) error { return d.Set([]string{"a", "b"}, "new") })
	}
}

func TestTextStaysText(t *testing.T) {
	expect(t, "a: 1\n", `a: "x\nb: [2] # c"`+"\n", func(d *Document) error { return d.Set([]string{"a"}, "x\nb: [2] # c") })
}

func TestSetList(t *testing.T) {
	for _, c := range [][4]string{
		{"m:\n  - a # one\n  # two\n  - b\nz: 1\n", "a b", "b c[1,2]", "m:\n  # two\n  - b\n  - \"c[1,2]\"\nz: 1\n"},
		{"m: # why\n- a\n", "a", "", "m: [] # why\n"},
		{"m: [] # why\n", "", "a .B", "m: # why\n  - a\n  - \".B\"\n"},
		{"m:\n", "", "a", "m:\n  - a\n"},
		{"m: a # why\n", "a", "a b", "m: [a, b] # why\n"},
		{"m: [a, 'b', c] # why\n", "a b c", "a c", "m: [a, c] # why\n"},
		{"m: [a, b, c]\n", "a b c", "a", "m: [a]\n"},
		{"m: [a, b]\n", "a b", "", "m: []\n"},
		{"m: [a, b]\n", "a b", "a c", "m: [a, c]\n"},
		{"m: [\n  a, # one\n  b, # two\n  c, # three\n]\n", "a b c", "a c", "m: [\n  a, # one\n  c, # three\n]\n"},
		{"{z: 1}\n", "", "a", "{z: 1, m: [a]}\n"},
	} {
		expect(t, c[0], c[3], func(d *Document) error { return d.SetList([]string{"m"}, strings.Fields(c[1]), strings.Fields(c[2])) })
	}
}

func TestAChangeThatWouldReachFurtherIsRefused(t *testing.T) {
	for _, text := range []string{"m: &m [a]\nz: *m\n", "z: &z [a]\nm: *z\n", "m: ['${TAG}']\n", "m: {a: 1}\n"} {
		d := New([]byte(text))
		if adstest.Fails(t, d.SetList([]string{"m"}, []string{"a"}, []string{"a", "b"}), "by hand"); string(d.Bytes()) != text {
			t.Errorf("%q became %q", text, d.Bytes())
		}
	}
	adstest.Fails(t, New([]byte("a: &a {b: 1}\nc: *a\n")).Set([]string{"a", "b"}, "2"), "a.b cannot be changed alone")
}

func TestAnyRemovalsAndAdditions(t *testing.T) {
	layouts := []string{"m: [a, b, c, d]", "m: [a,b,c,d,]", "m:\n - a\n - b # x\n\n - c\n - d", "m: [a, b, # x\n  c, d]", "m: [\n  a,\n  b,\n  c,\n  d\n]"}
	testkit.Property(t, func(t *rapid.T) {
		had := []string{"a", "b", "c", "d"}
		wanted := slices.DeleteFunc(slices.Clone(had), func(item string) bool { return rapid.Bool().Draw(t, item) })
		if len(wanted) == len(had) { // the subcommands add or remove, never both
			wanted = append(wanted, rapid.SliceOf(rapid.StringMatching(`[ -~ä]+`)).Draw(t, "added")...)
		}
		d := New([]byte("# first\n" + rapid.SampledFrom(layouts).Draw(t, "layout") + "\nz: 1 # last\n"))
		var got struct{ M []string }
		err := d.SetList([]string{"m"}, had, wanted)
		if text := string(d.Bytes()); err != nil || yaml.Unmarshal(d.Bytes(), &got) != nil || !slices.Equal(got.M, wanted) ||
			!strings.HasPrefix(text, "# first\n") || !strings.HasSuffix(text, "\nz: 1 # last\n") {
			t.Fatalf("for %q: %v\n%s", wanted, err, text)
		}
	})
}

func FuzzEdit(f *testing.F) {
	f.Add("a:\n  b: 'x' # c\n  m: [a,\n    b]\n")
	f.Add("a: {b: \"x\", m: a}\n")
	f.Fuzz(func(_ *testing.T, text string) {
		if !strings.Contains(text, "*") { // the configuration's loader bounds aliases
			_ = New([]byte(text)).Set([]string{"a", "b"}, "new")
			_ = New([]byte(text)).SetList([]string{"a", "m"}, []string{"a", "b"}, []string{"b", "c"})
		}
	})
}
