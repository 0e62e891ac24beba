// Package testkit holds what the tests of several packages share.
package testkit

import (
	"bytes"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// patience is generous: it only bounds a test that is going to fail.
const patience = 60 * time.Second

// Eventually waits until check returns nil, and fails with its last error if it never does.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("still so after %v: %v", patience, err)
		}
		time.Sleep(pause)
	}
}

// Until is [Eventually] for a plain condition.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("waiting until %s", what)
		}
		return nil
	})
}

// Program returns the path of an outside program. See [Missing].
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, name)
	}
	return path
}

// Missing skips a test that needs something which is not installed. Where CI
// is set it fails instead, so that no evidence is lost unnoticed.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed, and CI must not skip this test", what)
	}
	t.Skipf("%s is not installed; .ci/run installs it", what)
}

// Golden compares got with a file in testdata, which -update rewrites.
func Golden(t testing.TB, name string, got []byte) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		Must(t, os.WriteFile(path, got, 0o644))
	}
	want, err := os.ReadFile(path)
	Must(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("%s differs; if that is meant, run the test with -update\n got: %s\nwant: %s", path, got, want)
	}
}

// Property is [rapid.Check] with a fixed seed, so that a run can be repeated.
// -rapid.seed picks another.
func Property(t *testing.T, holds func(*rapid.T)) {
	t.Helper()
	seedOnce.Do(func() {
		if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
			Must(t, seed.Value.Set("1"))
		}
	})
	rapid.Check(t, holds)
}

var seedOnce sync.Once

// Must stops the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Contains fails the test for each part that text lacks.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.5000s", part, text)
		}
	}
}

// Logger logs to the test's output. A benchmark's log is dropped.
func Logger(t testing.TB) *slog.Logger {
	if _, ok := t.(*testing.B); ok {
		return slog.New(slog.DiscardHandler)
	}
	return slog.New(slog.NewTextHandler(t.Output(), nil))
}
