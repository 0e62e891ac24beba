package sqlite

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

func TestMigrationsKeepTheData(t *testing.T) {
	path := filepath.Join(t.TempDir(), "odd ?#% name.db")
	migrations := []string{"CREATE TABLE t (a); INSERT INTO t VALUES (7)", "ALTER TABLE t ADD b DEFAULT 8"}
	db, err := Open(path, migrations[:1])
	testkit.Must(t, err)
	testkit.Must(t, db.Close())
	if _, err := Open(path, []string{migrations[0], "DELETE FROM t; NONSENSE"}); err == nil {
		t.Fatal("a broken migration passed")
	}
	db, err = Open(path, migrations)
	testkit.Must(t, err)
	var sum, synchronous int
	testkit.Must(t, db.QueryRow("SELECT a + b, synchronous FROM t, pragma_synchronous").Scan(&sum, &synchronous))
	testkit.Must(t, db.Close())
	if sum != 15 || synchronous != 2 {
		t.Errorf("the sum is %d, and synchronous %d", sum, synchronous)
	}
	if _, err := Open(path, migrations[:1]); err == nil || !strings.Contains(err.Error(), "a newer plantbus") {
		t.Errorf("an older build opens it: %v", err)
	}
}
