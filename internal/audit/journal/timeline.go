package journal

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"math"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
)

// OpTimeline is the policy's query for what people read of the journal: [TimelineQuery]; [Timeline].
const OpTimeline = "timeline"

const mostEntries = 2000

// TimelineQuery asks for the newest records of a period.
type TimelineQuery struct {
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Targets are as those of a [contracts.AuditQuery]. None means all.
	Targets   []string `json:"targets,omitzero"`
	OnlyNotes bool     `json:"only_notes,omitzero"`
	// Shadow, if it is set, keeps only the commands of agents on trial, or only the rest.
	Shadow *bool `json:"shadow,omitzero"`
	// Before is the Next of the page before.
	Before int `json:"before,omitzero"`
	Limit  int `json:"limit,omitzero"`
}

// Timeline has its entries newest first. With Next, there are more in the period, from CutAt backwards.
type Timeline struct {
	Entries []Entry   `json:"entries"`
	Next    int       `json:"next,omitzero"`
	CutAt   time.Time `json:"cut_at,omitzero"`
}

// Entry is a record without its proofs. A permit has one only where its result is not in the period.
type Entry struct {
	Seconds float64 `json:"ts"`
	Actor   string  `json:"actor"`
	Action  string  `json:"action"`
	Target  string  `json:"target"`
	Outcome string  `json:"outcome"`
	Details Details `json:"details"`
	// Points are those of the steps of a run in shadow.
	Points []string `json:"points,omitzero"`
	// Permitted is when its command was permitted, in Unix seconds, if that is in the period.
	Permitted float64 `json:"permitted,omitzero"`
}

// Began is when its command was permitted, or else the time of the record.
func (e Entry) Began() time.Time { return Entry{Seconds: cmp.Or(e.Permitted, e.Seconds)}.Time() }

// Time is that of the record.
func (e Entry) Time() time.Time { return time.UnixMicro(int64(math.Round(e.Seconds * 1e6))) }

// Timeline answers [OpTimeline].
func (r *Reader) Timeline(ctx context.Context, names *resolve.Names, q TimelineQuery) (timeline Timeline, err error) {
	first, err := r.firstFrom(ctx, q.Since)
	if err != nil {
		return timeline, err
	}
	end, err := r.firstFrom(ctx, q.Until.Add(time.Microsecond))
	if err != nil {
		return timeline, err
	}
	where, args := "seq >= ? AND seq < ?", []any{first, cmp.Or(q.Before, end)}
	if q.Shadow != nil {
		where, args = where+" AND ("+isShadow+") = ?", append(args, *q.Shadow)
	}
	if q.OnlyNotes {
		where += " AND " + isNote
	}
	if q.Targets != nil {
		condition, more := within(names, q.Targets)
		where, args = where+" AND "+condition, append(args, more...)
	}
	rows, err := r.db.QueryContext(ctx, "SELECT seq, line FROM records WHERE "+where+" ORDER BY seq DESC", args...)
	if err != nil {
		return timeline, err
	}
	defer rows.Close()
	limit := mostEntries
	if q.Limit > 0 {
		limit = min(limit, q.Limit)
	}
	latest := map[string]int{} // by actor and command id
	for size := 0; rows.Next(); {
		var seq int
		var line sql.RawBytes
		if err := rows.Scan(&seq, &line); err != nil {
			return timeline, err
		}
		// A permit's checks and evidence are not worth decoding.
		if between(line, `"outcome":"`, '"') == "permitted" {
			if i, ended := latest[between(line, `"actor":"`, '"')+"/"+between(line, `"command_id":"`, '"')]; ended {
				timeline.Entries[i].Permitted, _ = strconv.ParseFloat(between(line, `"ts":`, ','), 64)
				continue
			}
		}
		e := entryOf(line)
		if !names.IsUnknown(resolve.Device(e.Target)) { // or else only that tells what a hold was on
			e.Details.Covers = nil
		}
		if len(timeline.Entries) == limit || size > 2*maxPageBytes {
			timeline.Next, timeline.CutAt = seq+1, e.Time()
			break
		}
		if key := e.Actor + "/" + e.Details.CommandID; e.Details.Requester == "" || e.Details.Run != "" {
			if _, seen := latest[key]; !seen {
				latest[key] = len(timeline.Entries)
			}
		}
		timeline.Entries, size = append(timeline.Entries, e), size+len(e.Details.Reason)+len(e.Details.Message)+len(e.Details.Summary)+40*(len(e.Points)+len(e.Details.Covers))+300
	}
	return timeline, rows.Err()
}

// between is what follows the first key in a line, up to end.
func between(line []byte, key string, end byte) string {
	_, rest, _ := bytes.Cut(line, []byte(key))
	value, _, _ := bytes.Cut(rest, []byte{end})
	return string(value)
}

func entryOf(line []byte) (e Entry) {
	// The signed message is the last of the details, and most of the line.
	if at := bytes.LastIndex(line, []byte(`,"signed":{`)); at < 0 || json.Unmarshal(append(line[:at:at], "}}"...), &e) != nil {
		_ = json.Unmarshal(line, &e) // an edited record shows what can be read of it
	}
	d := &e.Details
	for _, step := range d.Steps {
		if step.Point != "" && e.Outcome == string(contracts.StatusShadow) && !slices.Contains(e.Points, step.Point) {
			e.Points = append(e.Points, step.Point)
		}
	}
	d.Checks, d.Warnings, d.Evidence, d.Steps, d.Data, d.Rules, d.Signed = nil, nil, nil, nil, nil, nil, nil
	d.Changes = d.Changes[:min(len(d.Changes), 20)]
	if e.Outcome == string(contracts.StatusApplied) {
		d.Message = ""
	}
	return e
}

// firstFrom is the number of the first record at or after a time. latest_us never falls.
func (r *Reader) firstFrom(ctx context.Context, at time.Time) (seq int, err error) {
	var last int
	if err := r.db.QueryRowContext(ctx, "SELECT coalesce(max(seq), 0) FROM records").Scan(&last); err != nil {
		return 0, err
	}
	return 1 + sort.Search(last, func(i int) bool {
		var latest int64
		if failure := r.db.QueryRowContext(ctx, "SELECT latest_us FROM records WHERE seq > ? ORDER BY seq LIMIT 1", i).Scan(&latest); failure != nil {
			err = failure
		}
		return latest >= at.UnixMicro()
	}), err
}
