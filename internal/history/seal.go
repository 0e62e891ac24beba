package history

import (
	"database/sql"
	"encoding/json"
	"math"
	"slices"
)

// A point's last block waits in its tail, where later entries join it, until it is worth a row of its own
// or, since changes are pruned by the row, has a day of them.
const (
	fullTailBytes   = 480
	fullTailEntries = 512
	// Three of largestBlock fit a page.
	largestBlock = 1300
)

// shelf is one of the two forms in which a point's past is kept.
type shelf int

const (
	everyChange shelf = iota
	rolledUp
)

// tables name each shelf's table, and its column among the tails.
var tables = [...]string{everyChange: "blocks", rolledUp: "rollups"}

// seal is the front of a head, on its way to the shelves.
type seal struct {
	of *series
	// was is the series when the seal began.
	was series
	// value is the last in the head.
	value string
}

// done is called with the store's lock held, once the seal is on the disk.
func (sl seal) done(s *Store) {
	p := sl.of
	p.head, p.sealed, p.sealedValue = slices.Clone(p.head[len(sl.was.head):]), sl.was.last.at, sl.value
	s.headBytes -= len(sl.was.head)
}

// sealRows returns the statements that seal the heads. With all, nothing stays in their tails.
func sealRows(tx *sql.Tx, seals []seal, all bool) (rows []row, err error) {
	if len(seals) == 0 {
		return nil, nil
	}
	tails, err := tailsOf(tx, seals)
	if err != nil {
		return nil, err
	}
	index := eventIndex{}
	var fresh, held []entry
	for i := range seals {
		p := &seals[i].was
		fresh = slices.AppendSeq(fresh[:0], entries(string(p.head), p.sealed))
		seals[i].value = index.add(p, p.sealedValue, fresh)
		tail := tails[p.id]
		for n, more := range [...][]entry{everyChange: fresh, rolledUp: rollUp(fresh)} {
			on := shelf(n)
			earlier, err := unpack(tail[on], 0, math.MaxInt64)
			if err != nil {
				return nil, err
			}
			if tail[on], held = []byte{}, append(append(held[:0], earlier...), more...); all || len(held) > 2*fullTailEntries {
				rows = append(rows, shelve(on, p.id, held)...)
			} else if block := pack(held); len(block) < fullTailBytes && len(held) < fullTailEntries && (on == rolledUp || p.last.at-held[0].at < day.Milliseconds()) {
				tail[on] = block
			} else {
				rows = append(rows, insertBlock(on, p.id, held, block)...)
			}
		}
		rows = append(rows,
			row{"REPLACE INTO tails VALUES (?, ?, ?)", []any{p.id, tail[everyChange], tail[rolledUp]}},
			row{"UPDATE points SET sealed = ?, value = ? WHERE id = ?", []any{p.last.at, seals[i].value, p.id}})
	}
	return append(rows, index.rows()...), nil
}

func tailsOf(tx *sql.Tx, seals []seal) (map[int64][2][]byte, error) {
	ids := make([]int64, len(seals))
	for i, sl := range seals {
		ids[i] = sl.was.id
	}
	list, _ := json.Marshal(ids) // numbers always encode
	tails := map[int64][2][]byte{}
	return tails, each(tx, func(rows *sql.Rows) error {
		var id int64
		var tail [2][]byte
		err := rows.Scan(&id, &tail[everyChange], &tail[rolledUp])
		tails[id] = tail
		return err
	}, "SELECT point, blocks, rollups FROM tails WHERE point IN (SELECT value FROM json_each(?))", string(list))
}

// shelve returns the statements that store any number of entries.
func shelve(on shelf, point int64, all []entry) (rows []row) {
	for some := range slices.Chunk(all, [...]int{everyChange: fullTailEntries, rolledUp: 64}[on]) {
		rows = append(rows, insertBlock(on, point, some, pack(some))...)
	}
	return rows
}

var insertions = [...]string{everyChange: "INSERT INTO blocks VALUES (?, ?, ?)", rolledUp: "INSERT INTO rollups VALUES (?, ?, ?)"}

// insertBlock takes entries with their block, and halves one that would waste much of a page.
func insertBlock(on shelf, point int64, all []entry, block []byte) []row {
	if half := len(all) / 2; len(block) > largestBlock && half >= 32 {
		return append(insertBlock(on, point, all[:half], pack(all[:half])), insertBlock(on, point, all[half:], pack(all[half:]))...)
	}
	return []row{{insertions[on], []any{point, all[0].at, block}}}
}

// each calls scan for each row of a query, within a transaction or not.
func each(db interface {
	Query(string, ...any) (*sql.Rows, error)
}, scan func(*sql.Rows) error, statement string, args ...any,
) error {
	rows, err := db.Query(statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}
