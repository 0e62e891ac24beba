package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

func TestTheManualNamesOnlyWhatExists(t *testing.T) {
	var tests strings.Builder
	pages := map[string]string{}
	testkit.Must(t, filepath.WalkDir("../..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.Name() == "node_modules" || entry.Name() == ".git") {
			return fs.SkipDir
		}
		isPage := strings.HasSuffix(path, ".md")
		if err != nil || !isPage && !strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		if isPage {
			pages[path] = string(text)
		} else {
			tests.Write(text)
		}
		return err
	}))
	for path, text := range pages {
		for _, name := range regexp.MustCompile("`((?:Test|Benchmark)[A-Z]\\w+)`").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "\nfunc "+name[1]+"(") {
				t.Errorf("%s names %s", path, name[1])
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s links to %s", path, link[1])
			}
		}
	}
}
