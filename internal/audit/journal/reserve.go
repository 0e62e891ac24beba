package journal

import (
	"errors"

	sqlite "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/plantbus/plantbus/internal/state"
)

// Urgency is a change's claim on the room that is kept for a full disk.
type Urgency int

// The urgencies, from the lowest.
const (
	Ordinary Urgency = iota
	// ForStop may use half of the reserve, so that agents' stops cannot use up a person's.
	ForStop
	ForPerson
)

const (
	reserveStep = 64 << 10
	// leastRoom is the free space below which the disk counts as full.
	leastRoom = 256 << 10
)

var errNoRoom = errors.New("the disk is full")

// Reserve is room on the journal's disk that only urgent changes may take.
type Reserve struct {
	file state.Reserve
	most int64
}

// NewReserve keeps up to most bytes in dir. On a small disk it keeps a quarter of the room.
func NewReserve(dir string, most int64) *Reserve {
	file := state.Reserve{Dir: dir}
	file.Size = file.Left()
	return &Reserve{file, most}
}

// Refill fails while the disk is too full for ordinary changes.
func (r *Reserve) Refill() error {
	free, err := state.FreeBytes(r.file.Dir)
	if err != nil {
		return err
	}
	if free < leastRoom {
		return errNoRoom
	}
	r.file.Size = max(r.file.Left(), min(r.most, (r.file.Left()+int64(min(free, 1<<40)))/4))
	return r.file.Fill()
}

// Retry repeats a commit that has failed on a full disk, and frees a little more of the reserve each time.
func (r *Reserve) Retry(err error, urgency Urgency, again func() error) error {
	var floor int64
	if urgency == ForStop {
		floor = r.file.Size / 2
	}
	for r.isFull(err) && urgency != Ordinary {
		if err = again(); !r.isFull(err) || r.file.Left() <= floor || !r.file.Spend(reserveStep) {
			break
		}
	}
	return err
}

func (r *Reserve) isFull(err error) bool {
	if failure, ok := errors.AsType[*sqlite.Error](err); ok && failure.Code() == codes.SQLITE_FULL {
		return true
	}
	if err == nil {
		return false
	}
	free, freeErr := state.FreeBytes(r.file.Dir)
	return freeErr == nil && free < reserveStep
}

// Compact lets the next commits write over the log of earlier ones, and so take little new room.
func (j *Journal) Compact() {
	_, _ = j.db.Exec("PRAGMA wal_checkpoint(PASSIVE)") // the commit that follows shows whether it helped
}
