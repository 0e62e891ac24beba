package backup

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/sqlite"
)

func TestADatabaseThatCannotBeCopiedFailsTheBackup(t *testing.T) {
	folder := state.Dir(t.TempDir())
	testkit.Must(t, os.MkdirAll(folder.Service("policy"), 0o700))
	db, err := sqlite.Open(filepath.Join(folder.Service("policy"), "journal.db"), []string{"CREATE TABLE t (n)"})
	testkit.Must(t, err)
	testkit.Must(t, db.Close())
	// SQLite creates no file under so long a path, as on a disk that has run out of inodes.
	temp := filepath.Join(t.TempDir(), strings.Repeat(strings.Repeat("d", 200)+"/", 4))
	testkit.Must(t, os.MkdirAll(temp, 0o700))

	if packed, err := Write(folder, nil, temp, io.Discard); err == nil || !strings.Contains(err.Error(), "journal.db") {
		t.Errorf("it packed %d files, with the error %v", packed.Files, err)
	}
}

func TestAServicesFolderOnAnotherDiskIsPacked(t *testing.T) {
	folder, elsewhere := state.Dir(t.TempDir()), t.TempDir()
	testkit.Must(t, os.MkdirAll(folder.Service("modbus"), 0o700))
	testkit.Must(t, os.WriteFile(filepath.Join(elsewhere, "kept.json"), []byte("{}"), 0o600))
	inner, unmounted := filepath.Join(folder.Service("modbus"), "link"), folder.Service("scheduler")
	for link, to := range map[string]string{folder.Service("historian"): elsewhere, inner: elsewhere, unmounted: filepath.Join(elsewhere, "gone")} {
		testkit.Must(t, os.Symlink(to, link))
	}

	packed, err := Write(folder, nil, t.TempDir(), io.Discard)
	if err != nil || packed.Files != 1 {
		t.Errorf("it packed %d files: %v", packed.Files, err)
	}
	testkit.Contains(t, fmt.Sprint(packed), inner, unmounted)
}
