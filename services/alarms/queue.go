package alarms

import (
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/wait"
	"github.com/plantbus/plantbus/services/alarms/internal/webhook"
)

// place is how far a receiver has got through the outbox. Its JSON is a stored format.
type place struct {
	Format webhook.Format `json:"format"`
	Mark   string         `json:"mark"`
	// Seq is the last transition that it is done with, and ApprovalSeq likewise.
	Seq         int64        `json:"seq"`
	ApprovalSeq int64        `json:"approval_seq,omitzero"`
	Lost        webhook.Loss `json:"lost"`
}

// queue is one receiver's way through the outbox. It is guarded by board.mu.
type queue struct {
	place
	// to is nil once the receiver has left the configuration, and in a queue that was only read from disk.
	to *webhook.Receiver
	// news is signalled when there may be more to send, and changed when to has been replaced.
	news, changed chan struct{}

	failure      error
	failingSince time.Time
}

// pair finds each receiver's queue, or nil. One whose address or format is new takes over from one that is gone.
func pair(queues []*queue, receivers []*webhook.Receiver) []*queue {
	paired := make([]*queue, len(receivers))
	for _, fits := range []func(*queue, *webhook.Receiver) bool{
		func(q *queue, r *webhook.Receiver) bool { return q.Mark == r.Mark() && q.Format == r.Format },
		func(q *queue, r *webhook.Receiver) bool { return q.Mark == r.Mark() },
		func(q *queue, r *webhook.Receiver) bool { return q.Format == r.Format },
		func(*queue, *webhook.Receiver) bool { return true },
	} {
		for i, r := range receivers {
			if at := slices.IndexFunc(queues, func(q *queue) bool { return fits(q, r) && !slices.Contains(paired, q) }); at >= 0 && paired[i] == nil {
				paired[i] = queues[at]
			}
		}
	}
	return paired
}

// setReceivers gives each its queue. One that is added is not sent the past.
func (b *board) setReceivers(receivers []*webhook.Receiver) {
	b.mu.Lock()
	defer b.mu.Unlock()
	paired := pair(b.queues, receivers)
	for _, q := range b.queues {
		q.to = nil
		wait.Wake(q.changed)
	}
	for i, r := range receivers {
		if paired[i] == nil {
			paired[i] = &queue{place: b.end(), news: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
		}
		q := paired[i]
		if q.Mark != r.Mark() {
			q.failure = nil
		}
		q.to, q.Format, q.Mark = r, r.Format, r.Mark()
	}
	b.queues = paired
	b.trimSpared()
}

// end is the place of a receiver that is due nothing.
func (s *stored) end() place { return place{Seq: s.lastSeq(), ApprovalSeq: s.approvals.Seq} }

// slowest is the last transition that every receiver is done with.
func (s *stored) slowest() int64 {
	seq := s.lastSeq()
	for _, q := range s.queues {
		seq = min(seq, q.Seq)
	}
	return seq
}

// mergeQueues is part of [board.merge]. With takePlaces, the receivers go on from where the file has them.
func (b *board) mergeQueues(file *stored, takePlaces bool) {
	receivers := make([]*webhook.Receiver, len(b.queues))
	for i, q := range b.queues {
		receivers[i] = q.to
	}
	for i, theirs := range pair(file.queues, receivers) {
		if theirs == nil {
			theirs = &queue{place: file.end()}
		}
		q := b.queues[i]
		if takePlaces {
			q.Seq, q.Lost, theirs.Lost = theirs.Seq, theirs.Lost, q.Lost
		}
		if q.Lost.Count += theirs.Lost.Count; b.approvals.Seq == 0 {
			q.ApprovalSeq = theirs.ApprovalSeq
		}
	}
}

// What follows, up to and without nextPost, is called with b.mu held.

func (b *board) wakeQueues() {
	for _, q := range b.queues {
		wait.Wake(q.news)
	}
}

func (q *queue) isDue(t contracts.Transition) bool { return t.Seq > q.Seq && q.to.Wants(t) }

func (b *board) drop(t contracts.Transition) {
	for _, q := range b.queues {
		if q.isDue(t) {
			q.Lost.Add(t)
		}
	}
}

// overflow takes a transition that the outbox has no room for. A critical one goes on waiting for those who are due it.
func (b *board) overflow(t contracts.Transition) {
	if webhook.SeverityOf(t) != contracts.SeverityCritical {
		b.drop(t)
	} else if slices.ContainsFunc(b.queues, func(q *queue) bool { return q.isDue(t) }) {
		if b.spared = append(b.spared, t); len(b.spared)%keptTransitions == 0 {
			b.thinSpared()
		}
	}
}

// thinSpared keeps each alarm's first and last critical change, so one that chatters cannot push out another.
func (b *board) thinSpared() {
	first, last := map[string]int64{}, map[string]int64{}
	for _, t := range b.spared {
		if last[t.Alert.ID] = t.Seq; first[t.Alert.ID] == 0 {
			first[t.Alert.ID] = t.Seq
		}
	}
	b.spared = slices.DeleteFunc(b.spared, func(t contracts.Transition) bool {
		between := t.Seq != first[t.Alert.ID] && t.Seq != last[t.Alert.ID]
		if between {
			b.drop(t)
		}
		return between
	})
}

func (b *board) trimSpared() { b.spared = after(b.spared, b.slowest()) }

// post is a transition on its way to a receiver.
type post struct {
	contracts.Transition
	// from is the queue's Seq, and lost what it had dropped, when the post was taken.
	from int64
	lost webhook.Loss
}

func (b *board) nextPost(q *queue) (p post, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting := after(b.spared, q.Seq)
	if len(waiting) == 0 {
		waiting = after(b.outbox, q.Seq)
	}
	if len(waiting) == 0 {
		return p, false
	}
	return post{waiting[0], q.Seq, q.Lost.Clone()}, true
}

// posted takes a queue past a transition. If its receiver has refused that, the next post says so.
func (b *board) posted(q *queue, p post, refused bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if q.Seq != p.from || q.to == nil {
		return // the file has come back meanwhile, with other numbers
	}
	if !refused {
		q.Lost.Forget(p.lost)
	} else if q.isDue(p.Transition) {
		q.Lost.Add(p.Transition)
	}
	q.Seq = p.Seq
	b.trimSpared()
}
