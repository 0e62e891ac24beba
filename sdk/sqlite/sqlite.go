// Package sqlite opens a service's database the one way that all of them use.
package sqlite

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite" // registers the driver
)

const writerOptions = "_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"

// Open opens or creates the database at path, for one writer whose commits are
// synced to disk. migrations[n] takes the schema from version n to n+1, and
// must never change once it has been released.
func Open(path string, migrations []string) (*sql.DB, error) {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := create(path); err != nil {
			return nil, fmt.Errorf("create %s: %w", path, err)
		}
	}
	db, err := open(path, writerOptions)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if err := migrate(db, migrations); err != nil {
		return nil, errors.Join(Explain(path, fmt.Errorf("%s: %w", path, err)), db.Close())
	}
	return db, nil
}

// create gives a database its name only once it has a header, so that an empty
// file is always damage, and never what a crash or a full disk has left.
func create(path string) error {
	temp := filepath.Join(filepath.Dir(path), ".new-"+filepath.Base(path))
	defer os.Remove(temp)
	db, err := open(temp, writerOptions)
	if err != nil {
		return err
	}
	if err := errors.Join(db.Ping(), db.Close()); err != nil {
		return err
	}
	// What is left of a database that was moved aside must not be taken for this one's, nor be lost.
	if err := os.Rename(path+"-wal", path+"-wal.old"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(temp, path)
}

// OpenReader opens an existing database beside its writer, if one is running.
func OpenReader(path string) (*sql.DB, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	return open(path, "mode=ro")
}

func open(path, options string) (*sql.DB, error) {
	return sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_pragma=busy_timeout(2000)&"+options)
}

func migrate(db *sql.DB, migrations []string) error {
	var version int
	if err := db.QueryRow("PRAGMA user_version").Scan(&version); err != nil {
		return err
	}
	if version > len(migrations) {
		return fmt.Errorf("a newer plantbus wrote it (format %d), and this build reads up to format %d", version, len(migrations))
	}
	for ; version < len(migrations); version++ {
		err := Transact(db, func(tx *sql.Tx) error {
			_, err := tx.Exec(fmt.Sprintf("%s; PRAGMA user_version = %d", migrations[version], version+1))
			return err
		})
		if err != nil {
			return fmt.Errorf("migrate to format %d: %w", version+1, err)
		}
	}
	return nil
}

// Transact commits all that change does, or none of it.
func Transact(db *sql.DB, change func(*sql.Tx) error) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	if err := change(tx); err != nil {
		_ = tx.Rollback() // on a full disk SQLite has rolled back already
		return err
	}
	return tx.Commit()
}

// Query returns every row, as scan reads it. With no row, the list is empty and not nil.
func Query[T any](db *sql.DB, scan func(*sql.Rows, *T) error, statement string, args ...any) ([]T, error) {
	rows, err := db.Query(statement, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	all := []T{}
	for rows.Next() {
		var item T
		if err := scan(rows, &item); err != nil {
			return nil, err
		}
		all = append(all, item)
	}
	return all, rows.Err()
}
