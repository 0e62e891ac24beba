package journal

import (
	"bufio"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/chain"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/sqlite"
)

const (
	defaultPage  = 50
	largestPage  = 500
	maxPageBytes = 1 << 20
)

// Reader reads a journal without holding up its writer.
type Reader struct{ db *sql.DB }

// OpenReader opens the journal in a policy's state folder.
func OpenReader(dir string) (*Reader, error) {
	db, err := sqlite.OpenReader(File(dir))
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(4)
	return &Reader{db}, nil
}

// Close closes the reader.
func (r *Reader) Close() error { return r.db.Close() }

// Last is the last record, or zero.
func (r *Reader) Last() (head chain.Head, err error) {
	var line []byte
	err = r.db.QueryRow("SELECT seq, line FROM records ORDER BY seq DESC LIMIT 1").Scan(&head.Seq, &line)
	if errors.Is(err, sql.ErrNoRows) {
		return head, nil
	}
	head.Hash = contracts.Digest(line)
	return head, err
}

// Holds reports whether the checkpoint's record is in the journal.
func (r *Reader) Holds(c contracts.Checkpoint) (bool, error) {
	var line []byte
	err := r.db.QueryRow("SELECT line FROM records WHERE seq = ?", c.Seq).Scan(&line)
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return contracts.Digest(line) == c.Hash, err
}

// Lines yields every record in order. A line is valid until the next.
func (r *Reader) Lines(ctx context.Context) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		rows, err := r.db.QueryContext(ctx, "SELECT line FROM records ORDER BY seq")
		if err != nil {
			yield(nil, err)
			return
		}
		defer rows.Close()
		var line sql.RawBytes
		for rows.Next() {
			if err := rows.Scan(&line); !yield(line, err) {
				return
			}
		}
		if err := rows.Err(); err != nil {
			yield(nil, err)
		}
	}
}

// Export writes every record as a line.
func (r *Reader) Export(ctx context.Context, to io.Writer) error {
	out := bufio.NewWriter(to)
	for line, err := range r.Lines(ctx) {
		if err == nil {
			_, err = fmt.Fprintf(out, "%s\n", line)
		}
		if err != nil {
			return errors.Join(err, out.Flush())
		}
	}
	return out.Flush()
}

// After returns the next megabyte of records.
func (r *Reader) After(ctx context.Context, seq int64) (page contracts.RecordsPage, err error) {
	page.Lines = [][]byte{}
	rows, err := r.db.QueryContext(ctx, "SELECT seq, line FROM records WHERE seq >= ? ORDER BY seq", seq)
	if err != nil {
		return page, err
	}
	defer rows.Close()
	for size := 0; size < maxPageBytes && rows.Next(); {
		var at int64
		var line []byte
		if err := rows.Scan(&at, &line); err != nil {
			return page, err
		}
		if at == seq {
			page.Previous = contracts.Digest(line)
		} else {
			page.Lines, size = append(page.Lines, line), size+len(line)
		}
	}
	return page, rows.Err()
}

// LastChange is the time of a command's latest record.
func (r *Reader) LastChange(ctx context.Context, principal, id string) (time.Time, error) {
	var latest int64
	err := r.db.QueryRowContext(ctx, "SELECT latest_us FROM records WHERE actor = ? AND instr(line, ?) ORDER BY seq DESC LIMIT 1",
		principal, `"details":{"command_id":"`+id+`"`).Scan(&latest)
	return time.UnixMicro(latest), err
}

// Page returns the newest records that match.
func (r *Reader) Page(ctx context.Context, names *resolve.Names, q contracts.AuditQuery) (contracts.AuditPage, error) {
	page := contracts.AuditPage{Records: []json.RawMessage{}}
	where, args := "seq < ?", []any{cmp.Or(q.Before, math.MaxInt64)}
	if q.Actor != "" {
		where, args = where+" AND actor = ?", append(args, q.Actor)
	}
	if q.Target != "" {
		q.Targets = append(q.Targets, q.Target)
	}
	if q.Targets != nil {
		condition, more := within(names, q.Targets)
		where, args = where+" AND "+condition, append(args, more...)
	}
	rows, err := r.db.QueryContext(ctx, "SELECT seq, latest_us, line FROM records WHERE "+where+" ORDER BY seq DESC", args...)
	if err != nil {
		return page, err
	}
	defer rows.Close()
	limit, size := min(cmp.Or(max(q.Limit, 0), defaultPage), largestPage), 0
	for rows.Next() {
		var seq, latest int64
		var line []byte
		if err := rows.Scan(&seq, &latest, &line); err != nil {
			return page, err
		}
		if latest < q.Since.UnixMicro() {
			break
		}
		if len(page.Records) == limit || size > maxPageBytes {
			page.Next = seq + 1
			break
		}
		page.Records, size = append(page.Records, line), size+len(line)
	}
	return page, rows.Err()
}
