package policy

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/glob"
	"github.com/plantbus/plantbus/internal/journal"
)

const codeJournal = "journal_unavailable"

func journalProblem(cause error) *contracts.Error {
	return contracts.Errorf(codeJournal, "the journal cannot be written, so every command is refused until it can: %v", cause)
}

// commit journals changes, after all that has been waiting, or fails with
// nothing changed. It is called with p.mu held.
func (p *policy) commit(changes ...journal.Change) error {
	all := slices.Concat(p.backlog, changes)
	if p.journalErr != nil {
		recovered := p.ownRecord("journal", "recovered", journal.Details{Message: "commands were refused without a record: " + p.journalErr.Error()})
		all = slices.Insert(all, len(p.backlog), recovered)
	}
	began := time.Now()
	err := p.journal.Commit(all...)
	p.metrics.commits.Observe(time.Since(began).Seconds())
	if wasFailing := p.journalErr != nil; wasFailing != (err != nil) {
		p.work.start(func() { p.reportJournal(err) })
	}
	if p.journalErr = err; err != nil {
		return journalProblem(err)
	}
	for _, change := range all {
		for _, r := range change.Records {
			p.metrics.records.WithLabelValues(r.Outcome).Inc()
		}
	}
	if len(p.backlog) > 0 {
		p.backlog = nil
		maps.DeleteFunc(p.live, func(_ commandKey, c *command) bool { return !c.isLive() })
	}
	return nil
}

// commitEventually is for what has happened, whether or not it can be journaled
// now. It is called with p.mu held.
func (p *policy) commitEventually(change journal.Change) {
	if p.commit(change) != nil {
		p.backlog = append(p.backlog, change)
	}
}

// enact journals a change and updates together, and then applies the updates.
// It is called with p.mu held.
func (p *policy) enact(change journal.Change, updates ...update) error {
	changes := []journal.Change{change}
	for _, u := range updates {
		changes = append(changes, u.change)
	}
	if err := p.commit(changes...); err != nil {
		return err
	}
	for _, u := range updates {
		p.apply(u)
	}
	return nil
}

func (p *policy) retryJournal() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.journalErr != nil {
		_ = p.commit() // stays in p.journalErr
	}
}

// ownRecord is a record of something that the policy did unasked.
func (p *policy) ownRecord(action, outcome string, details journal.Details) journal.Change {
	return journal.Change{Records: []journal.Record{{
		Time: p.now(), Actor: contracts.Policy, Action: action, Target: glob.WholeSite, Outcome: outcome, Details: details,
	}}}
}

func (p *policy) reportJournal(err error) {
	if err != nil {
		p.log.Error(journalProblem(err).Message)
	} else {
		p.log.Info("the journal can be written again")
	}
	p.announce()
	p.mu.Lock()
	alarm := p.journalAlarm()
	p.mu.Unlock()
	p.publishAlarm(alarm)
}

// journalAlarm is called with p.mu held.
func (p *policy) journalAlarm() contracts.Alarm {
	alarm := contracts.Alarm{Kind: codeJournal, Detail: "the journal can be written again"}
	if p.journalErr != nil {
		alarm.Active, alarm.Detail = true, journalProblem(p.journalErr).Message
	}
	return alarm
}

func (p *policy) activeAlarms() []contracts.Alarm {
	p.mu.Lock()
	defer p.mu.Unlock()
	active := []contracts.Alarm{}
	for _, alarm := range []contracts.Alarm{p.journalAlarm(), p.fork.alarm()} {
		if alarm.Target, alarm.Time = contracts.Policy, p.now(); alarm.Active {
			active = append(active, alarm)
		}
	}
	return active
}

func (p *policy) repeatAlarms() {
	for _, alarm := range p.activeAlarms() {
		p.publishAlarm(alarm)
	}
}

func (p *policy) publishAlarm(alarm contracts.Alarm) {
	alarm.Target, alarm.Time = contracts.Policy, p.now()
	if payload, err := json.Marshal(alarm); err == nil {
		_ = p.conn.Publish(payload, contracts.ChannelEvent, contracts.Policy, contracts.EventAlarm) // see repeatAlarms
	}
}
