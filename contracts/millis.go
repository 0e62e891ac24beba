package contracts

import (
	"fmt"
	"math"
	"strconv"
	"time"
)

// Millis is a duration that travels as a whole number of milliseconds. It is
// rounded up, so that an age is never understated.
type Millis time.Duration

// Duration converts m.
func (m Millis) Duration() time.Duration { return time.Duration(m) }

func (m Millis) String() string { return m.Duration().String() }

// MarshalJSON implements [encoding/json.Marshaler].
func (m Millis) MarshalJSON() ([]byte, error) {
	ms := m.Duration().Milliseconds()
	if m.Duration()%time.Millisecond > 0 {
		ms++
	}
	return strconv.AppendInt(nil, ms, 10), nil
}

// UnmarshalJSON implements [encoding/json.Unmarshaler].
func (m *Millis) UnmarshalJSON(data []byte) error {
	// Half the range, so that two durations can be added safely.
	const most = math.MaxInt64 / 2 / int64(time.Millisecond)
	ms, err := strconv.ParseInt(string(data), 10, 64)
	if err != nil || ms < 0 || ms > most {
		return fmt.Errorf("%.40s is not a whole, non-negative number of milliseconds", data)
	}
	*m = Millis(time.Duration(ms) * time.Millisecond)
	return nil
}
