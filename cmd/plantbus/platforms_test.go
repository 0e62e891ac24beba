package main

import (
	"cmp"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

type importerFunc func(string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

// Compiling for each would take minutes. deploy/cross-compile.sh does that.
func TestTheSourceTypeChecksForEachPlatform(t *testing.T) {
	if testing.Short() {
		t.Skip("this runs none of the product's code")
	}
	files, parsed := token.NewFileSet(), map[string]*ast.File{}
	for _, platform := range [][2]string{{"linux", "arm64"}, {"darwin", "arm64"}, {"windows", "amd64"}} {
		list := exec.Command("go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap", ".")
		list.Env, list.Stderr = append(os.Environ(), "GOOS="+platform[0], "GOARCH="+platform[1], "CGO_ENABLED=0"), t.Output()
		listing, err := list.Output()
		testkit.Must(t, err)
		checked := map[string]*types.Package{"unsafe": types.Unsafe}
		for decoder := json.NewDecoder(strings.NewReader(string(listing))); decoder.More(); {
			var p struct {
				ImportPath, Dir string
				GoFiles         []string
				ImportMap       map[string]string
			}
			if testkit.Must(t, decoder.Decode(&p)); p.ImportPath == "unsafe" {
				continue
			}
			var sources []*ast.File
			for _, name := range p.GoFiles {
				path := filepath.Join(p.Dir, name)
				if parsed[path] == nil {
					parsed[path], err = parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
					testkit.Must(t, err)
				}
				sources = append(sources, parsed[path])
			}
			config := types.Config{
				IgnoreFuncBodies: !strings.HasPrefix(p.ImportPath, module), Sizes: types.SizesFor("gc", platform[1]),
				Importer: importerFunc(func(path string) (*types.Package, error) { return checked[cmp.Or(p.ImportMap[path], path)], nil }),
			}
			if checked[p.ImportPath], err = config.Check(p.ImportPath, files, sources, nil); err != nil {
				t.Fatalf("%s/%s: %v", platform[0], platform[1], err)
			}
		}
	}
}
