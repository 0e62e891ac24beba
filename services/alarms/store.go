package alarms

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/sqlite"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
)

var migrations = []string{`
	CREATE TABLE alarms (id TEXT PRIMARY KEY, body TEXT NOT NULL) STRICT;
	CREATE TABLE transitions (seq INTEGER PRIMARY KEY, body TEXT NOT NULL) STRICT;
	CREATE TABLE cursors (reader TEXT PRIMARY KEY, seq INTEGER NOT NULL) STRICT`,
}

// store mirrors a [state] on disk. It remembers what it has written, and so writes only what differs.
type store struct {
	db      *sql.DB
	digests map[string]string
	seq     int64
	cursors map[reader]int64
}

func openStore(dir string) (*store, state, error) {
	path := filepath.Join(dir, "alarms.db")
	loaded := state{alarms: map[string]*alarm.Alarm{}, cursors: map[reader]int64{}}
	db, err := sqlite.Open(path, migrations)
	if err != nil {
		return nil, loaded, err
	}
	err = errors.Join(
		eachRow(db, "SELECT body FROM alarms", func(a alarm.Alarm) { loaded.alarms[a.ID] = &a }),
		eachRow(db, "SELECT body FROM transitions ORDER BY seq", func(t contracts.Transition) { loaded.outbox = append(loaded.outbox, t) }),
		eachRow(db, "SELECT json_group_object(reader, seq) FROM cursors", func(all map[reader]int64) { loaded.cursors = all }),
	)
	if err != nil {
		return nil, loaded, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return &store{db, digests(loaded.alarms), loaded.lastSeq(), maps.Clone(loaded.cursors)}, loaded, nil
}

func eachRow[T any](db *sql.DB, query string, take func(T)) error {
	all, err := sqlite.Query(db, func(rows *sql.Rows, row *T) error {
		var body []byte
		if err := rows.Scan(&body); err != nil {
			return err
		}
		return json.Unmarshal(body, row)
	}, query)
	for _, row := range all {
		take(row)
	}
	return err
}

// digests leave out the texts that follow the readings, or each new reading would be a write to disk.
func digests(alarms map[string]*alarm.Alarm) map[string]string {
	all := map[string]string{}
	for id, a := range alarms {
		if lasting := *a; a.Listed() {
			lasting.Detail, lasting.CannotClear = "", ""
			body, _ := json.Marshal(lasting) // what cannot be encoded fails when it is written
			all[id] = contracts.Digest(body)
		}
	}
	return all
}

// outdate has the next save write every alarm, with its latest texts.
func (s *store) outdate() {
	for id := range s.digests {
		s.digests[id] = ""
	}
}

func (s *store) save(now *state) error {
	current, fresh := digests(now.alarms), now.after(s.seq)
	if len(fresh) == 0 && maps.Equal(current, s.digests) && maps.Equal(now.cursors, s.cursors) {
		return nil
	}
	err := sqlite.Transact(s.db, func(tx *sql.Tx) (err error) {
		exec := func(statement string, args ...any) {
			if err == nil {
				_, err = tx.Exec(statement, args...)
			}
		}
		encode := func(v any) string {
			body, encodeErr := json.Marshal(v)
			err = errors.Join(err, encodeErr)
			return string(body)
		}
		for id := range s.digests {
			if current[id] == "" {
				exec("DELETE FROM alarms WHERE id = ?", id)
			}
		}
		for id, digest := range current {
			if s.digests[id] != digest {
				exec("REPLACE INTO alarms VALUES (?, ?)", id, encode(now.alarms[id]))
			}
		}
		for _, t := range fresh {
			exec("REPLACE INTO transitions VALUES (?, ?)", t.Seq, encode(t))
		}
		exec("DELETE FROM transitions WHERE seq <= ?", now.lastSeq()-keptTransitions)
		for r, seq := range now.cursors {
			exec("REPLACE INTO cursors VALUES (?, ?)", string(r), seq)
		}
		return err
	})
	if err == nil {
		s.digests, s.seq, s.cursors = current, now.lastSeq(), maps.Clone(now.cursors)
	}
	return err
}
