package journal

import (
	"database/sql"
	"encoding/json"
	"errors"
	"math"
	"os"

	"github.com/plantbus/plantbus/sdk/sqlite"
)

// Copy is another site's journal, as far as it has been verified.
type Copy struct {
	*Reader
	db *sql.DB
}

// OpenCopy opens or creates a copy in dir, which the caller has locked.
func OpenCopy(dir string) (*Copy, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	db, err := sqlite.Open(File(dir), migrations)
	if err != nil {
		return nil, err
	}
	addSearchIndexes(db)
	reader, err := OpenReader(dir)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Copy{reader, db}, nil
}

// Close closes the copy.
func (c *Copy) Close() error { return errors.Join(c.Reader.Close(), c.db.Close()) }

// Append stores verified lines that follow the record after, and returns once they are synced to disk.
func (c *Copy) Append(after int64, lines [][]byte) error {
	return sqlite.Transact(c.db, func(tx *sql.Tx) error {
		var latest int64
		if err := tx.QueryRow("SELECT coalesce((SELECT latest_us FROM records WHERE seq = ?), 0)", after).Scan(&latest); err != nil {
			return err
		}
		insert, err := tx.Prepare(insertRecord)
		if err != nil {
			return err
		}
		for i, line := range lines {
			var r struct {
				Seconds float64 `json:"ts"`
				Actor   string  `json:"actor"`
				Target  string  `json:"target"`
			}
			_ = json.Unmarshal(line, &r) // whatever the policy has signed is kept, and these only serve searches
			latest = max(latest, int64(math.Round(r.Seconds*1e6)))
			if err := store(insert, after+int64(i)+1, latest, r.Actor, r.Target, line); err != nil {
				return err
			}
		}
		return nil
	})
}
