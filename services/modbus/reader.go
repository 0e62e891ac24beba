package modbus

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

const (
	// refusalsPerRead bounds what a profile full of wrong addresses costs each poll.
	refusalsPerRead = 4
	// An address that is met with silence is tried again after this many timeouts.
	silentRest = 20
	// retryCutAfter is how long a cut stands before one request tests it again.
	retryCutAfter = 10 * time.Minute
)

// reader reads one device's points in as few requests as it has been seen to
// take. The SDK never makes two reads of a device at once.
type reader struct {
	layout
	unit wire.Unit
	// witness is a small read that was answered lately. It tells a device that
	// ignores one request from one that has gone.
	witness wire.Range
	// wary says that the last read met silence, so the next starts with a witness.
	wary   bool
	probes int
	// requests counts those that gave values.
	requests uint64
	// exponents holds the power of ten that was last read for each writable point with a scale register, by its name.
	exponents sync.Map

	// samples and answered belong to the read under way.
	samples  []sdk.Sample
	answered bool
}

func newReader(p *profile, unit wire.Unit) *reader { return &reader{layout: newLayout(p), unit: unit} }

var errWriteOnly = contracts.Errorf("write_only", "the register is configured with access: write, and is never read")

// read returns an error only if the device has stopped answering.
func (r *reader) read(ctx context.Context, names []string) ([]sdk.Sample, error) {
	if r.isScaled {
		return r.readScaled(ctx, names)
	}
	return r.readPlain(ctx, names)
}

// readPlain leaves scale registers out of account.
func (r *reader) readPlain(ctx context.Context, names []string) ([]sdk.Sample, error) {
	samples, p := make([]sdk.Sample, len(names)), r.plan(names)
	r.samples, r.answered = samples, false
	defer func() { r.samples = nil }()
	for _, i := range p.unread {
		samples[i].Fault = errWriteOnly
	}
	if len(r.spans) == 0 && r.unread != nil { // such a device may answer no read at all
		return samples, r.unit.Connect(ctx)
	}
	if r.wary || len(names) == 0 {
		if err := r.probe(ctx); err != nil {
			return nil, err
		}
		r.wary = false
	}
	for _, b := range p.blocks {
		if err := r.readBlock(ctx, b); err != nil {
			return nil, err
		}
	}
	if err := r.retryRefused(ctx, p.refused); err != nil {
		return nil, err
	}
	r.retryCut(ctx, p.blocks)
	return samples, nil
}

// probe asks for as little as it can. While nothing is answered it tries each
// span in turn, since the first may be one that the device ignores.
func (r *reader) probe(ctx context.Context) error {
	at := r.witness
	switch {
	case len(r.spans) == 0:
		at = wire.Range{Table: wire.HoldingRegisters, Count: 1}
	case at.Count == 0 || r.probes%2 == 1:
		at = r.spans[(r.probes+1)/2%len(r.spans)].Range
	}
	if _, err := r.unit.Read(ctx, at); !wire.Answered(err) {
		r.wary = true
		r.probes++
		return err
	}
	r.witness, r.probes, r.answered = at, 0, true
	return nil
}

// fetch reads at. failure concerns this request alone, and gone the whole device.
func (r *reader) fetch(ctx context.Context, at wire.Range) (words []uint16, failure, gone error) {
	words, err := r.unit.Read(ctx, at)
	if wire.Answered(err) {
		r.answered = true
		return words, err, nil
	}
	if r.wary = true; !r.answered || wire.Unsent(err) || r.probe(ctx) != nil {
		return nil, nil, err
	}
	return nil, err, nil
}

// fetchBlock is fetch, but a block that has been ignored before cannot make the device seem gone.
func (r *reader) fetchBlock(ctx context.Context, b block) (words []uint16, failure, gone error) {
	if b.first().strikes > 0 && !r.answered {
		if gone = r.probe(ctx); gone != nil {
			return nil, nil, gone
		}
	}
	return r.fetch(ctx, b.Range)
}

// readBlock gives every point of b a sample, in more than one request if it must.
func (r *reader) readBlock(ctx context.Context, b block) error {
	for items := b.items; ; b = r.nextBlock(items) {
		learned := false
		if refusal := b.first().refusal; refusal != nil {
			r.fail(b, refusal)
		} else if words, failure, gone := r.fetchBlock(ctx, b); gone != nil {
			return gone
		} else if failure == nil {
			r.decode(b, words)
		} else if learned, gone = r.learn(ctx, b, failure); gone != nil {
			return gone
		}
		if !learned {
			items = items[len(b.items):]
		}
		if len(items) == 0 {
			return nil
		}
	}
}

func (r *reader) decode(b block, words []uint16) {
	r.witness = b.first().Range
	r.requests++
	for _, it := range b.items {
		it.span.strikes, it.span.request = 0, r.requests
		sample := &r.samples[it.sample]
		sample.Value, sample.Fault = it.codec.Decode(words[it.at.Start-b.Start:][:it.at.Count])
	}
}

func (r *reader) fail(b block, fault *contracts.Error) {
	for _, it := range b.items {
		r.samples[it.sample] = sdk.Sample{Fault: fault}
	}
}

// pointFault is the fault of points whose request failed while the device was there.
func pointFault(at wire.Range, err error) *contracts.Error {
	code := faultCode(err)
	if code == contracts.CodeDeviceUnreachable {
		code = contracts.CodeNoAnswer
	}
	return contracts.Errorf(code, "reading %s: %v", at, err)
}

// refusesRange reports whether err is how devices turn down a hole or too long a request.
func refusesRange(err error) bool {
	return errors.Is(err, wire.IllegalAddress) || errors.Is(err, wire.IllegalValue) || errors.Is(err, wire.DeviceFailure)
}

// learn either changes the layout, so that b is planned anew, or gives b's points their fault.
func (r *reader) learn(ctx context.Context, b block, failure error) (learned bool, gone error) {
	spans := b.spans()
	if refusesRange(failure) {
		if learned, gone = r.diagnose(ctx, spans, failure); learned || gone != nil {
			return learned, gone
		}
	}
	r.fail(b, pointFault(b.Range, failure))
	if faultCode(failure) == contracts.CodeDeviceRefused {
		return false, nil
	}
	// Silence may be chance, and a search would cost a timeout at each step. So
	// the block is halved from its second failure on, one step to a read.
	for _, s := range spans {
		s.strikes++
	}
	switch {
	case spans[0].strikes < 2:
	case len(spans) > 1:
		r.cut(spans[len(spans)/2])
	case !wire.Answered(failure):
		r.refuse(spans[0], failure)
	}
	return false, nil
}

// diagnose finds out why one request for spans was refused: a span that does
// not exist, a hole between two, or the request's size. It learns nothing if
// the device fails in another way meanwhile.
func (r *reader) diagnose(ctx context.Context, spans []*span, failure error) (learned bool, gone error) {
	unsure := false
	refused := func(part []*span) bool {
		if !unsure {
			_, failure, gone = r.fetch(ctx, cover(part))
			unsure = gone != nil || failure != nil && !refusesRange(failure)
		}
		return !unsure && failure != nil
	}
	if len(spans) == 1 || refused(spans[:1]) {
		r.refuse(spans[0], failure)
		return true, nil
	}
	good, bad := 1, len(spans)
	for bad-good > 1 {
		if middle := (good + bad) / 2; refused(spans[:middle]) {
			bad = middle
		} else {
			good = middle
		}
	}
	culprit, size := spans[good], cover(spans[:bad]).Count
	// Size is not the cause if the culprit adds none, or as much can be read from the second span on.
	tooLong := func() bool {
		later := spans[1:min(bad+1, len(spans))]
		return cover(spans[:good]).Count < size && (cover(later).Count < size || refused(later))
	}
	switch {
	case refused(spans[good:bad]):
		r.refuse(culprit, failure)
	case refused(spans[good-1 : bad]):
		r.cut(culprit)
	case !refused(spans[:bad]):
		return false, gone
	case tooLong():
		r.limits[culprit.Table] = size - 1
		r.replan()
	default:
		r.cut(culprit)
	}
	return true, gone
}

func (r *reader) cut(s *span) {
	s.cutAt = time.Now()
	r.replan()
}

func (r *reader) refuse(s *span, failure error) {
	if s.refusal == nil {
		r.replan()
	}
	s.refusal, s.refusedAt = pointFault(s.Range, failure), time.Now()
}

// retryRefused tries the spans that have waited longest, and lets the others keep their fault.
func (r *reader) retryRefused(ctx context.Context, blocks []block) error {
	slices.SortStableFunc(blocks, func(a, b block) int { return a.first().refusedAt.Compare(b.first().refusedAt) })
	failures := 0
	for _, b := range blocks {
		s := b.first()
		resting := s.refusal.Code == contracts.CodeNoAnswer && time.Since(s.refusedAt) < silentRest*r.unit.Timeout
		if r.fail(b, s.refusal); resting || failures == refusalsPerRead {
			continue
		}
		words, failure, gone := r.fetchBlock(ctx, b)
		switch {
		case gone != nil:
			return gone
		case failure != nil:
			failures++
			r.refuse(s, failure)
			r.fail(b, s.refusal)
		default:
			s.refusal = nil
			r.replan()
			r.decode(b, words)
		}
	}
	if !r.answered {
		return r.probe(ctx) // old faults alone do not show that the device is there
	}
	return nil
}

// retryCut tests one old cut with a request of its own, so that a passing fault
// does not cost a request for ever, and a lasting one costs no value.
func (r *reader) retryCut(ctx context.Context, blocks []block) {
	for i := 1; i < len(blocks); i++ {
		s := blocks[i].first()
		if s.cutAt.IsZero() || time.Since(s.cutAt) < retryCutAfter || !r.fits(blocks[i-1].Range, blocks[i].Range) {
			continue
		}
		s.cutAt = time.Now()
		if _, err := r.unit.Read(ctx, join(blocks[i-1].Range, blocks[i].Range)); err == nil {
			s.cutAt = time.Time{}
			r.replan()
		}
		return
	}
}
