// Package history stores what a site's points have been, and answers for any
// stretch of time. The historian keeps one store, and the fleet one for each site.
//
// A point is a list of changes. Each second's changes go to the disk as one row
// of a log, since a row for each point would touch a page for each. Every five
// minutes they are sealed into a packed block for each point, with its roll-up, and
// those that are events go into an index by time.
package history

import (
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/sdk/sqlite"
)

var migrations = []string{`
	-- A group is a poll group. Its points have their last values until the time in "until".
	CREATE TABLE groups (id INTEGER PRIMARY KEY, service TEXT NOT NULL, device TEXT NOT NULL, name TEXT NOT NULL,
		latest INTEGER NOT NULL, until INTEGER NOT NULL, cause TEXT NOT NULL);
	-- The entries up to the time in "sealed" are in blocks, and the later ones in the log.
	CREATE TABLE points (id INTEGER PRIMARY KEY, device TEXT NOT NULL, name TEXT NOT NULL, grp INTEGER NOT NULL, sealed INTEGER NOT NULL);
	CREATE TABLE log (id INTEGER PRIMARY KEY AUTOINCREMENT, entries BLOB NOT NULL);
	CREATE TABLE blocks (point INTEGER NOT NULL, start INTEGER NOT NULL, entries BLOB NOT NULL, UNIQUE (point, start));
	CREATE TABLE rollups (point INTEGER NOT NULL, start INTEGER NOT NULL, entries BLOB NOT NULL, PRIMARY KEY (point, start)) WITHOUT ROWID;
	CREATE TABLE transitions (at INTEGER NOT NULL, seq INTEGER NOT NULL, target TEXT NOT NULL COLLATE NOCASE, json TEXT NOT NULL, UNIQUE (at, seq));
	CREATE TABLE checkpoints (seq INTEGER NOT NULL, hash TEXT NOT NULL, at INTEGER NOT NULL, signed TEXT NOT NULL, UNIQUE (seq, hash));
	CREATE TABLE notes (key TEXT PRIMARY KEY, value BLOB NOT NULL)`, `
	-- "value" is the last that the point had up to the time in "sealed".
	ALTER TABLE points ADD COLUMN value TEXT NOT NULL DEFAULT '';
	CREATE TABLE tails (point INTEGER PRIMARY KEY, blocks BLOB NOT NULL, rollups BLOB NOT NULL);
	CREATE TABLE events (hour INTEGER NOT NULL, bursts BLOB NOT NULL);
	CREATE INDEX events_by_hour ON events (hour);
	CREATE TABLE links (at INTEGER NOT NULL, device TEXT NOT NULL, cause TEXT NOT NULL);
	CREATE INDEX links_by_time ON links (at);
	CREATE TABLE upgrade (last INTEGER NOT NULL, begun INTEGER NOT NULL);
	INSERT INTO upgrade SELECT (SELECT coalesce(max(rowid), 0) FROM blocks), 0 FROM points LIMIT 1`,
}

// bucket is the finest step that roll-ups can answer.
const (
	bucket   = 5 * time.Minute
	bucketMs = int64(bucket / time.Millisecond)
)

// readers is how many questions can read the disk at one time.
const readers = 2

// Store is one site's history. It is safe for concurrent use.
type Store struct {
	settings   atomic.Pointer[Settings]
	dir        string
	db, reader *sql.DB
	walks      [len(tables)]*sql.Stmt

	mu     sync.Mutex
	series []*series // by id, from 1
	// devices holds the series by device and point, in lower case.
	devices map[string]map[string]*series
	groups  map[groupKey]*group
	links   map[string]*link
	// eras go by device and point too, and eraCount counts them all.
	eras     map[string]map[string][]era
	eraCount int
	onlyEras map[inbox.Spec][]era
	unsaved  batch
	// unsavedLinks stay until they are on the disk, so that a question sees them during a flush too.
	unsavedLinks []linkChange
	// simulatedUntil is zero unless the history begins with a [Simulation].
	simulatedUntil time.Time
	// headBytes is the size of all heads.
	headBytes int

	// flushing is held by whoever writes to the disk, and is taken before mu.
	flushing sync.Mutex
	chores
}

type groupKey struct{ service, device, name string }

type group struct {
	groupKey
	id int64
	// latest is the time of the last poll. Its values hold until until, and cause is why no longer.
	latest, until int64
	cause         string
	// members are by their names as they are published. One that is left out is nil.
	members map[string]*series
}

type series struct {
	id           int64
	device, name string
	// group is nil for a point that is no longer published.
	group *group
	// head holds the entries after the time sealed.
	head   []byte
	sealed int64
	// sealedValue is the last value before the head.
	sealedValue string
	// described says that a catalog has told whether it is writable.
	described, writable bool
	// hasStates says that its head may hold a bool or a text.
	hasStates bool
	// last has no text after a restart that found nothing in the log.
	last entry
}

// Open opens or creates the store in dir, which the caller has locked.
func Open(dir string, settings Settings) (*Store, error) {
	s := &Store{
		dir: dir, unsaved: newBatch(), links: map[string]*link{}, onlyEras: map[inbox.Spec][]era{},
		devices: map[string]map[string]*series{}, groups: map[groupKey]*group{}, eras: map[string]map[string][]era{},
	}
	path, err := s.path(), os.MkdirAll(dir, 0o700)
	if err == nil {
		err = sqlite.Check(path)
	}
	if err == nil {
		s.db, err = sqlite.Open(path, migrations)
	}
	if err != nil {
		return nil, err
	}
	if s.reader, err = sqlite.OpenReader(path); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	s.reader.SetMaxOpenConns(readers)
	s.settings.Store(&settings)
	if err := s.load(); err != nil {
		return nil, errors.Join(sqlite.ExplainLoad(path, err), s.Close())
	}
	s.Configure(settings)
	return s, nil
}

// explain says where an error is damage.
func (s *Store) explain(err error) error {
	if errors.Is(err, errSenseless) {
		return sqlite.ExplainLoad(s.path(), err)
	}
	return sqlite.Explain(s.path(), err)
}

func (s *Store) path() string { return filepath.Join(s.dir, "history.db") }

// Close does not flush.
func (s *Store) Close() error { return errors.Join(s.reader.Close(), s.db.Close()) }

func (s *Store) load() error {
	byID := map[int64]*group{}
	groupsErr := each(s.db, func(rows *sql.Rows) error {
		g := &group{members: map[string]*series{}}
		err := rows.Scan(&g.id, &g.service, &g.device, &g.name, &g.latest, &g.until, &g.cause)
		byID[g.id], s.groups[g.groupKey] = g, g
		if l := s.linkOf(g.device); g.until > l.until {
			l.until, l.cause = g.until, g.cause
		}
		return err
	}, "SELECT * FROM groups")
	pointsErr := each(s.db, func(rows *sql.Rows) error {
		var device, name, value string
		var groupID, sealed int64
		err := rows.Scan(&device, &name, &groupID, &sealed, &value)
		p := s.newSeries(device, name)
		p.sealedValue = value
		if p.sealed, p.last.at, p.group = sealed, sealed, byID[groupID]; p.group != nil {
			p.group.members[name] = p
		}
		return err
	}, "SELECT device, name, grp, sealed, value FROM points ORDER BY id")
	logErr := each(s.db, func(rows *sql.Rows) error {
		var row string
		if err := rows.Scan(&s.lastLog, &row); err != nil {
			return err
		}
		return s.replay(row)
	}, "SELECT id, entries FROM log ORDER BY id")
	if err := errors.Join(groupsErr, pointsErr, logErr, s.loadEras(), s.loadSimulated(), s.prepareWalks()); err != nil {
		return err
	}
	if err := s.beginUpgrade(); err != nil {
		return err
	}
	return each(s.db, func(rows *sql.Rows) error {
		var at int64
		var device, cause string
		err := rows.Scan(&at, &device, &cause)
		if cause != "" {
			s.linkOf(device).lostAt = at
		}
		return err
	}, "SELECT max(at), device, cause FROM links GROUP BY device")
}

func (s *Store) replay(row string) error {
	for e := (entry{}); row != ""; {
		id, rest, _ := uvarint(row)
		var ok bool
		if e, row, ok = next(rest, e.at); !ok || id < 1 || id > uint64(len(s.series)) {
			return errors.New("its log of changes makes no sense")
		}
		if p := s.series[id-1]; e.at > p.last.at {
			s.extend(p, entry{e.at, e.kind, strings.Clone(e.text)})
		}
	}
	return nil
}

func (s *Store) newSeries(device, name string) *series {
	p := &series{id: int64(len(s.series) + 1), device: device, name: name}
	s.register(p)
	return p
}

func (s *Store) register(p *series) {
	key := strings.ToLower(p.device)
	if s.devices[key] == nil {
		s.devices[key] = map[string]*series{}
	}
	s.series, s.devices[key][strings.ToLower(p.name)] = append(s.series, p), p
	p.describe(s.erasOf(p))
}

func (s *Store) extend(p *series, e entry) {
	before := len(p.head)
	p.head, p.last = e.appendTo(p.head, p.last.at), e
	s.headBytes += len(p.head) - before
	p.hasStates = p.hasStates || e.kind != kindGap && isState(e.text)
}
