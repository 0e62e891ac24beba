package watch

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk/config"
)

// Watch is a rule that a principal has added, and that fires once. Its CannotFire
// is set for good, once a point has changed its meaning. Its JSON is a stored format.
type Watch struct {
	contracts.Watch
	// Meanings has a digest of what each input was when the watch was added.
	Meanings map[string]string `json:"meanings"`
	// Ended is set by an order.
	Ended bool `json:"ended,omitzero"`

	when *condition.Expr
	// checked is the last configuration that Meanings were compared with.
	checked *config.Plant
}

// NewWatch takes a watch whose condition compiles to when.
func NewWatch(plant *config.Plant, w contracts.Watch, when *condition.Expr) *Watch {
	meanings := map[string]string{}
	for _, input := range when.Inputs() {
		meanings[input] = meaningOf(plant, input)
	}
	return &Watch{Watch: w, Meanings: meanings, when: when}
}

// AlarmIDs are those of the alarms that w can raise.
func (w *Watch) AlarmIDs() []string { return []string{w.ID, alarmID(kindUnobserved, w.ID)} }

func meaningOf(plant *config.Plant, input string) string {
	service, _ := plant.Owner(deviceOf(input))
	return contracts.Digest(fmt.Append(nil, service == "", definitionsOf(plant, []string{input}, map[string]bool{})))
}

// check voids w if it would not mean in plant what its author meant.
func (w *Watch) check(plant *config.Plant) {
	if w.checked == plant || w.CannotFire != "" {
		return
	}
	var err error
	if w.checked = plant; w.when == nil {
		if w.when, err = condition.CompileOverTime(w.Condition); err != nil {
			w.CannotFire = fmt.Sprintf("it can never fire, since its condition is no longer valid: %v", err)
			return
		}
	}
	if input := w.Redefined(plant); input != "" {
		w.CannotFire = fmt.Sprintf("it can never fire, since %s has been removed or redefined; end it, and add it anew if it is still wanted", input)
	}
}

// Redefined names an input that does not mean in plant what it meant when w was added, if there is one.
func (w *Watch) Redefined(plant *config.Plant) string {
	for _, input := range slices.Sorted(maps.Keys(w.Meanings)) {
		if w.Meanings[input] != meaningOf(plant, input) {
			return input
		}
	}
	return ""
}

// With returns the set with these watches among its rules. It voids those whose points have changed.
func (s *Set) With(watches []*Watch) *Set {
	if len(watches) == 0 {
		return s
	}
	more := *s
	more.subjects = slices.Clone(s.subjects)
	for _, w := range watches {
		w.check(s.plant)
		r := rule{id: w.ID, kind: kindWatch, target: w.ID}
		switch {
		case w.CannotFire == "":
			r.target = fmt.Sprintf("%.*s", longestTarget, w.when.Inputs()[0])
			r.levels = []level{{severity: contracts.SeverityWarning, when: w.when, message: fmt.Sprintf("A watch of %s says: %s (%s)", w.By, w.Message, w.Condition)}}
		case w.FiredAt.IsZero():
			r.void = fmt.Sprintf("%s watched for %s, and %s", w.By, w.Condition, w.CannotFire)
		default:
			continue // which withdraws its alarm
		}
		more.subjects = append(more.subjects, subject{w.ID, []rule{r}})
	}
	more.inputs = more.findInputs()
	return &more
}

// disagreement names an input that its driver has from another configuration, as during a reload.
func (j *judge) disagreement(r rule) string {
	for _, input := range r.inputs() {
		device, point, _ := strings.Cut(input, "/")
		if theirs, ours := j.survey.Definitions[input], j.plant.Definition(device, point); theirs != "" && ours != "" && theirs != ours {
			return "the driver of " + input + " has read another definition of it than the alarms service; run plantbus reload"
		}
	}
	return ""
}
