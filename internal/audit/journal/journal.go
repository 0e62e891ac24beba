package journal

import (
	"crypto/ed25519"
	"database/sql"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/chain"
	"github.com/plantbus/plantbus/sdk/sqlite"
)

var migrations = []string{`
	-- The line is the record. The other columns only serve searches: latest_us is
	-- the newest time so far, which never falls even when the clock does.
	CREATE TABLE records (
		seq INTEGER PRIMARY KEY, latest_us INTEGER NOT NULL,
		actor TEXT NOT NULL COLLATE NOCASE, device TEXT NOT NULL COLLATE NOCASE,
		target TEXT NOT NULL COLLATE NOCASE, line TEXT NOT NULL);
	CREATE INDEX records_by_actor ON records (actor);
	CREATE INDEX records_by_device ON records (device);
	CREATE TABLE state (
		kind TEXT NOT NULL, key TEXT NOT NULL, live INTEGER NOT NULL, value TEXT NOT NULL,
		PRIMARY KEY (kind, key));
	CREATE INDEX live_state ON state (kind) WHERE live`,
}

// Journal is the journal of one policy. Commit and Head must not be called concurrently.
type Journal struct {
	*Reader
	db                     *sql.DB
	insert, put, drop, get *sql.Stmt
	site                   string
	key                    ed25519.PrivateKey

	head   chain.Head
	latest int64
	// unsure is set after a failed commit, which may have reached the disk all the same.
	unsure bool
}

// File is the journal in a policy's state folder.
func File(dir string) string { return filepath.Join(dir, "journal.db") }

// Open opens or creates the journal in dir, which the caller has locked.
func Open(dir, site string, key ed25519.PrivateKey) (*Journal, error) {
	db, err := sqlite.Open(File(dir), migrations)
	if err != nil {
		return nil, err
	}
	addSearchIndexes(db)
	j := &Journal{db: db, site: site, key: key}
	prepare := func(query string) *sql.Stmt {
		statement, prepareErr := db.Prepare(query)
		err = errors.Join(err, prepareErr)
		return statement
	}
	j.insert = prepare(insertRecord)
	j.put = prepare("INSERT INTO state VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE SET live = excluded.live, value = excluded.value")
	j.drop = prepare("DELETE FROM state WHERE kind = ? AND key = ?")
	j.get = prepare("SELECT value FROM state WHERE kind = ? AND key = ?")
	if err = errors.Join(err, j.findHead()); err == nil {
		j.Reader, err = OpenReader(dir)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return j, nil
}

// Close closes the journal.
func (j *Journal) Close() error { return errors.Join(j.Reader.Close(), j.db.Close()) }

// Head is the last record.
func (j *Journal) Head() chain.Head { return j.head }

func (j *Journal) findHead() error {
	var line []byte
	err := j.db.QueryRow("SELECT seq, latest_us, line FROM records ORDER BY seq DESC LIMIT 1").Scan(&j.head.Seq, &j.latest, &line)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	j.head.Hash, j.unsure = contracts.Digest(line), false
	return nil
}

// Change is records and state that reach the disk together, or not at all.
type Change struct {
	Records []Record
	Urgency Urgency
	rows    []row
	err     error
}

type row struct {
	kind, key string
	live      bool
	value     []byte // nil deletes
}

// Table is a kind of state, with values of type T.
type Table[T any] string

// LastUse has when each agent and person was last heard from.
const LastUse Table[time.Time] = "last_use"

// Put stores a value as it is now. Live values are those that [Table.Live] returns.
func (t Table[T]) Put(c *Change, key string, value T, live bool) {
	encoded, err := json.Marshal(value)
	c.rows, c.err = append(c.rows, row{string(t), key, live, encoded}), errors.Join(c.err, err)
}

// Delete removes a value.
func (t Table[T]) Delete(c *Change, key string) {
	c.rows = append(c.rows, row{kind: string(t), key: key})
}

// Get returns a stored value.
func (t Table[T]) Get(j *Journal, key string) (value T, found bool, err error) {
	var encoded []byte
	if err = j.get.QueryRow(string(t), key).Scan(&encoded); errors.Is(err, sql.ErrNoRows) {
		return value, false, nil
	} else if err != nil {
		return value, false, err
	}
	return value, true, json.Unmarshal(encoded, &value)
}

// Live returns, by key, the values that a starting policy must take up again.
func (t Table[T]) Live(r *Reader) (map[string]T, error) {
	rows, err := r.db.Query("SELECT key, value FROM state INDEXED BY live_state WHERE live AND kind = ?", string(t))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	values := map[string]T{}
	for rows.Next() {
		var key string
		var encoded []byte
		var value T
		if err := errors.Join(rows.Scan(&key, &encoded), json.Unmarshal(encoded, &value)); err != nil {
			return nil, err
		}
		values[key] = value
	}
	return values, rows.Err()
}

// Commit returns nil once the changes are synced to disk.
func (j *Journal) Commit(changes ...Change) error {
	if j.unsure {
		if err := j.findHead(); err != nil {
			return err
		}
	}
	head, latest := j.head, j.latest
	err := sqlite.Transact(j.db, func(tx *sql.Tx) (err error) {
		for _, change := range changes {
			if err := j.writeState(tx, change); err != nil {
				return err
			}
			for _, r := range change.Records {
				var line []byte
				if line, head, err = seal(head, r, j.site, j.key); err != nil {
					return err
				}
				latest = max(latest, r.Time.UnixMicro())
				if err := store(tx.Stmt(j.insert), head.Seq, latest, r.Actor, r.Target, line); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if j.unsure = err != nil; err == nil {
		j.head, j.latest = head, latest
	}
	return err
}

const insertRecord = "INSERT INTO records VALUES (?, ?, ?, ?, ?, ?)"

func store(insert *sql.Stmt, seq, latest int64, actor, target string, line []byte) error {
	device, _, _ := strings.Cut(target, "/")
	_, err := insert.Exec(seq, latest, actor, device, target, string(line))
	return err
}

func (j *Journal) writeState(tx *sql.Tx, change Change) error {
	err := change.err
	for _, r := range change.rows {
		switch {
		case err != nil:
		case r.value == nil:
			_, err = tx.Stmt(j.drop).Exec(r.kind, r.key)
		default:
			_, err = tx.Stmt(j.put).Exec(r.kind, r.key, r.live, string(r.value))
		}
	}
	return err
}
