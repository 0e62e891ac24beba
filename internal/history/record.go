package history

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/sdk/config"
)

const (
	// CauseNoData is that of a gap about which no more is known.
	CauseNoData = "no_data"

	longestValue = 1024
	longestName  = 256
	mostPoints   = 1_000_000
	// A poll dated further ahead would hide every true one until its time came.
	furthestAhead = time.Minute
)

// add records what has changed in one poll.
func (s *Store) add(key groupKey, poll contracts.Readings, retained bool) error {
	device := key.device
	if ahead := time.Until(poll.Time); ahead > furthestAhead {
		return fmt.Errorf("the readings of %s are dated %v ahead, and are not stored: set the clocks", device, ahead.Round(time.Minute))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g := cmp.Or(s.groups[key], &group{groupKey: key, id: int64(len(s.groups) + 1), members: map[string]*series{}})
	at, until := max(poll.Time.UnixMilli(), g.latest), poll.Time.Add(poll.StaleAfter.Duration()).UnixMilli()
	// A pushed value that has not changed comes again with its old time, and counts from when it was confirmed.
	if confirmed := min(poll.CurrentAt.UnixMilli(), time.Now().UnixMilli()); poll.Time.UnixMilli() <= g.latest && confirmed > at && (g.cause == "" || confirmed > g.until) {
		at = confirmed
	} else if g.cause != "" && poll.Time.UnixMilli() <= g.latest {
		return nil // a retained poll does not end the outage that followed it
	}
	if until <= at {
		return fmt.Errorf("the readings of %s are stale, or older than some that are stored, and are left out: look at the clocks", device)
	}
	if len(s.series) >= mostPoints && len(g.members) < len(poll.Values)+len(poll.Faults) {
		return fmt.Errorf("the history has %d points, which is its limit, so those of %s are not stored", len(s.series), device)
	}
	s.groups[key], s.unsaved.groups[g] = g, true
	if at > g.until {
		for _, p := range g.members {
			awaits := p != nil && p.awaitsUnit()
			if s.change(p, entry{g.until, kindGap, cmp.Or(g.cause, CauseNoData)}); awaits && retained {
				s.change(p, entry{at, kindGap, CauseUnitChanged})
			}
		}
	}
	g.latest, g.until, g.cause = at, until, ""
	s.heard(s.linkOf(device), poll, at, until)

	for name, value := range poll.Values {
		if _, faulty := poll.Faults[name]; faulty {
			continue
		}
		kind := valueKind(poll.Incomplete[name] > 0)
		switch p, text := s.member(g, name), value.JSON(); {
		case retained && p != nil && p.awaitsUnit(): // it may be in the old unit
		case value.IsZero():
			s.change(p, entry{at, kindGap, contracts.CodeBadReading})
		case len(text) > longestValue:
			s.change(p, entry{at, kindGap, contracts.CodeTooLarge})
		case p != nil && (p.last.kind != kind || p.last.text != text):
			s.change(p, entry{at, kind, text})
		}
	}
	for name, code := range poll.Faults {
		s.change(s.member(g, name), entry{at, kindGap, fmt.Sprintf("%.64s", cmp.Or(code, contracts.CodeBadReading))})
	}
	if len(g.members) > len(poll.Values) {
		for name := range g.members {
			_, hasValue := poll.Values[name]
			if _, hasFault := poll.Faults[name]; !hasValue && !hasFault {
				s.dismiss(g, name, g.latest)
			}
		}
	}
	return nil
}

// member returns nil for a point that is left out.
func (s *Store) member(g *group, name string) *series {
	p, known := g.members[name]
	if known {
		return p
	}
	if name = strings.Clone(name); len(name) <= longestName && !s.excludes(g.device, name) {
		if p = s.devices[strings.ToLower(g.device)][strings.ToLower(name)]; p == nil {
			p = s.newSeries(g.device, name)
		} else if old := p.group; old != nil {
			if delete(old.members, p.name); old.until < g.latest {
				s.change(p, entry{old.until, kindGap, cmp.Or(old.cause, CauseNoData)})
			}
		}
		p.name, p.group, s.unsaved.series[p] = name, g, true
	}
	g.members[name] = p
	return p
}

// dismiss ends a point that a group no longer has, or its last value would go on for ever.
func (s *Store) dismiss(g *group, name string, at int64) {
	if p := g.members[name]; p != nil {
		s.change(p, entry{at, kindGap, CauseNoData})
		p.group, s.unsaved.series[p] = nil, true
	}
	delete(g.members, name)
}

func (s *Store) change(p *series, e entry) {
	if p != nil && (e.kind != p.last.kind || e.text != p.last.text) {
		s.append(p, e)
	}
}

func (s *Store) append(p *series, e entry) {
	e.at = max(e.at, p.last.at+1)
	s.extend(p, e)
	b := &s.unsaved
	b.log, b.logAt = e.appendTo(binary.AppendUvarint(b.log, uint64(p.id)), b.logAt), e.at
}

// Interrupt ends the values of a service, or with "" of all, before they would go stale.
func (s *Store) Interrupt(service string, at time.Time, cause string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, g := range s.groups {
		if until := max(at.UnixMilli(), g.latest+1); (service == "" || g.service == service) && until < g.until {
			g.until, g.cause, s.unsaved.groups[g] = until, cause, true
			if l := s.linkOf(g.device); until < l.until {
				l.until, l.cause = until, cause
			}
		}
	}
}

// Configure takes up new settings. A point that they exclude keeps the history that it has.
func (s *Store) Configure(settings Settings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings.Store(&settings)
	for _, g := range s.groups {
		for name, p := range g.members {
			if p == nil || s.excludes(g.device, name) {
				s.dismiss(g, name, g.latest+1)
			}
		}
	}
}

func (s *Store) excludes(device, point string) bool {
	return slices.ContainsFunc(s.settings.Load().Exclude, func(pattern string) bool { return config.MatchTarget(pattern, device+"/"+point) })
}

// AddTransition records a change of an alarm, once however often it is given.
func (s *Store) AddTransition(t contracts.Transition) {
	encoded, err := json.Marshal(t)
	if err == nil {
		s.queue("INSERT OR IGNORE INTO transitions VALUES (?, ?, ?, ?)", t.Time.UnixMilli(), t.Seq, t.Alert.Target, string(encoded))
	}
}

// AddCheckpoint keeps a verified checkpoint, unless its record has one.
func (s *Store) AddCheckpoint(c contracts.Checkpoint, signed contracts.Envelope) {
	s.queue("INSERT OR IGNORE INTO checkpoints VALUES (?, ?, ?, ?)", c.Seq, c.Hash, c.Time.UnixMilli(), string(signed.Bytes()))
}

func (s *Store) queue(statement string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved.rows = append(s.unsaved.rows, row{statement, args})
}

// SetNote stores the owner's own state, together with all that was recorded before it.
func (s *Store) SetNote(key string, value []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsaved.notes[key] = value
}

// Note returns a note as it was last flushed, or nil.
func (s *Store) Note(key string) (value []byte, err error) {
	err = s.reader.QueryRow("SELECT (SELECT value FROM notes WHERE key = ?)", key).Scan(&value)
	return value, err
}

// Take records an item, and returns its poll if it is one.
func (s *Store) Take(item inbox.Item) (poll contracts.Readings, err error) {
	if item.Outage != "" {
		s.Interrupt(item.Service, item.At, fmt.Sprintf("%.64s", item.Outage))
		return poll, nil
	}
	if item.Units != nil {
		return poll, s.SetUnits(item.Device, item.Units)
	}
	if poll, err = decodePoll(item.Poll); err != nil {
		return poll, fmt.Errorf("the readings of %s are malformed: %w", item.Device, err)
	}
	return poll, s.add(groupKey{item.Service, item.Device, item.Group}, poll, item.Retained)
}
