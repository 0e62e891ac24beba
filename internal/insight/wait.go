package insight

import (
	"context"
	"errors"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/wait"
)

const waitInterval = 200 * time.Millisecond

// Waited is how a wait ended. Values and Faults are those of the last look.
type Waited struct {
	Met    bool                       `json:"met"`
	Time   time.Time                  `json:"time"`
	Values map[string]contracts.Value `json:"values"`
	// Faults says why an input has no value, so that the condition could not be met.
	Faults  map[string]string `json:"faults,omitempty"`
	Message string            `json:"message,omitzero"`
}

// Wait looks at the drivers' polls until a condition holds, or the time is up.
func Wait(ctx context.Context, c client.Client, source string, timeout time.Duration) (last Waited, err error) {
	compiled, err := condition.CompileOverTime(source)
	if err == nil && len(compiled.Inputs()) == 0 {
		err = errors.New(`it reads no point; write it like point("tank/level") > 80`)
	}
	if err != nil {
		return last, contracts.Errorf(contracts.CodeInvalidArguments, "condition: %v", err)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	last = Waited{Time: now(c), Values: map[string]contracts.Value{}, Message: "no device answered in time"}
	for tracker := compiled.Track(); ; {
		readings := Read(ctx, c, compiled.Inputs(), contracts.ReadQuery{Passive: true})
		// A wrong name is an error however short the wait.
		for _, r := range readings {
			if r.Quality == contracts.CodeUnknownPoint || r.Quality == contracts.CodeUnknownDevice {
				return last, contracts.Errorf(r.Quality, "%s", r.Detail)
			}
		}
		if ctx.Err() != nil {
			return last, nil
		}
		last = Waited{Time: now(c), Values: map[string]contracts.Value{}, Faults: map[string]string{}}
		for _, r := range readings {
			switch last.Values[r.Point] = r.Value; {
			case r.Quality != contracts.QualityGood:
				last.Faults[r.Point] = shorten(r.Quality+after(": ", r.Detail), longestText)
			case r.Missing != nil:
				last.Faults[r.Point] = "incomplete: " + r.Missing[0] + " has no value"
			}
		}
		last.Met, err = tracker.Eval(time.Now(), func(point string) contracts.Value {
			if last.Faults[point] != "" {
				return contracts.Value{}
			}
			return last.Values[point]
		})
		switch {
		case errors.Is(err, condition.ErrTooEarly):
			last.Message = err.Error() + "; its history begins with the wait, so use add_watch for a longer one"
		case err != nil && len(last.Faults) == 0:
			return last, contracts.Errorf(contracts.CodeInvalidArguments, "condition: %v", err)
		}
		if last.Met = last.Met && err == nil; last.Met || !wait.Sleep(ctx, waitInterval) {
			return last, nil
		}
	}
}
