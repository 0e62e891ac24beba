package rules

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
)

// leastMaxAge leaves a read and a decision time to happen.
const leastMaxAge = 10 * time.Millisecond

// Load reads and compiles a plant's policy section. Beside an error it returns
// the rules that are sound, so that they can be checked further.
func Load(plant *config.Plant) (*Set, error) {
	s := &Set{RateLimit: RateLimit{PerSecond: 20, Burst: 100}, ApprovalTimeout: 15 * time.Minute, Plant: plant, Names: resolve.New(plant), reported: map[string]bool{}}
	section := plant.Section("policy")
	problems := []error{config.Decode(section, s)}
	if s.RateLimit.PerSecond <= 0 || s.RateLimit.Burst < 1 {
		problems = append(problems, section.Get("rate_limit").Errorf("per_second and burst must be above zero"))
	}
	if s.ApprovalTimeout <= 0 {
		problems = append(problems, section.Get("approval_timeout").Errorf("must be above zero"))
	}
	decoded, names, compiled := s.Rules, map[string]config.Node{}, map[string]*condition.Expr{}
	s.Rules = nil
	for i, node := range section.Get("rules").Items() {
		if i >= len(decoded) || decoded[i] == nil {
			continue // reported by Decode
		}
		r := decoded[i]
		r.node = node
		if r.Name == "" {
			r.Name = fmt.Sprintf("#%d", i+1)
		}
		if earlier, repeated := names[r.Name]; repeated {
			problems = append(problems, node.Get("name").Errorf("the rule at %s has the same name", earlier.Position()))
		}
		names[r.Name] = node
		if err := errors.Join(r.checkMatch(), r.checkLimits(), r.compile(plant, compiled)); err != nil {
			problems = append(problems, err)
			continue
		}
		s.Rules = append(s.Rules, r)
	}
	// First, so that a conflict with one is reported at the plant's own rule.
	builtIn, err := equipmentRules(plant, compiled)
	s.Rules, problems = append(builtIn, s.Rules...), append(problems, err)
	ofProcedures, err := s.loadProcedures(compiled)
	s.Rules, problems = append(s.Rules, ofProcedures...), append(problems, err)
	s.index, s.inputs, s.byDefinition = newIndex(s.Rules), sync.OnceValue(s.findInputs), sync.OnceValue(plant.PointsByDefinition)
	found := findings{seen: s.reported}
	found.problem(s.placePatterns(), s.checkGuards())
	for _, target := range s.literalTargets() {
		found.problem(s.For(target, nil).checkSafeValues(target))
	}
	// A pattern stands in for its points, which may be found only at run time.
	tried := map[string]bool{}
	for _, p := range s.patterns {
		if !p.onEquipment && !tried[p.Text] { // its own rules have its points
			tried[p.Text] = true
			found.problem(s.checkInterlocks(p.Text, contracts.Point{}))
		}
	}
	return s, errors.Join(append(problems, found.problems...)...)
}

// JSON is the rules in a form that comments and layout do not change.
func (s *Set) JSON() json.RawMessage {
	encoded, _ := json.Marshal(s) // Decode admits no value that cannot be encoded
	return encoded
}

func (r *Rule) checkMatch() error {
	at := r.node.Get("match")
	if len(r.Match) == 0 {
		return at.Errorf("missing: name a device/point or device/action")
	}
	var problems []error
	for _, pattern := range r.Match {
		device, name, _ := strings.Cut(pattern, "/")
		if device == "" || name == "" || strings.Contains(name, "/") {
			problems = append(problems, at.Errorf("%q is not of the form device/point; all points of a device are device/*", pattern))
		} else if r.Raw != nil && strings.Contains(name, "*") {
			problems = append(problems, at.Errorf("* grants no raw write; name the action"))
		}
	}
	for _, role := range r.Roles {
		if err := contracts.CheckName(role); err != nil {
			problems = append(problems, r.node.Get("roles").Errorf("%v; write several as [a, b]", err))
		}
	}
	return errors.Join(problems...)
}

func (r *Rule) checkLimits() error {
	var problems []error
	problem := func(wrong bool, key, message string) {
		if wrong {
			problems = append(problems, r.node.Get(key).Errorf("%s", message))
		}
	}
	const notNumber = "expected a number, with a decimal point and without quotes or a unit"
	problem(!r.Min.IsZero() && !isNumber(r.Min), "min", notNumber)
	problem(!r.Max.IsZero() && !isNumber(r.Max), "max", notNumber)
	problem(!r.MaxStep.IsZero() && !isNumber(r.MaxStep), "max_step", notNumber)
	problem(isNumber(r.Min) && isNumber(r.Max) && compare(r.Min, r.Max) > 0, "max", "is below min")
	problem(isNumber(r.MaxStep) && compare(r.MaxStep, contracts.Int(0)) <= 0, "max_step", "must be above zero")
	problem(r.node.Get("max_age").Exists() && r.MaxStep.IsZero(), "max_age", "goes with the rule's max_step; an interlock or a warning has its own")
	problem(r.node.Get("max_age").Exists() && r.MaxAge < leastMaxAge, "max_age", "cannot be met; use at least "+leastMaxAge.String())
	problem(r.RequireFor && r.MaxFor == 0, "require_for", "also give max_for")
	problem(r.Untimed && r.MaxFor == 0, "untimed", "goes with the max_for that it relaxes; without one, a write stays anyway")
	problem(r.Untimed && r.RequireFor, "untimed", "contradicts require_for")
	entries, _ := r.node.Entries() // Decode has read them
	for _, entry := range entries {
		// A list whose lines were lost, or are still comments, must not pass for a guard.
		problem(entry.Key() == "interlocks" && !entry.Exists(), "interlocks", "the key has no value; list the interlocks, or remove it")
	}
	r.Approval = strings.ToLower(r.Approval)
	problem(r.Approval != "" && r.Approval != "none" && r.Approval != approvalByPerson, "approval", "expected none or person")
	if r.Raw != nil {
		raw := r.node.Get("raw")
		complete := raw.Get("function_code").Exists() && raw.Get("from").Exists() && raw.Get("to").Exists()
		problem(!complete || r.Raw.From < 0 || r.Raw.To < r.Raw.From, "raw", "needs function_code, from and to, with to no less than from")
		for _, key := range []string{"min", "max", "max_step", "safe_value", "max_for"} {
			problem(r.node.Get(key).Exists(), key, "does not apply to a raw write; give the register a name to limit its value")
		}
	}
	return errors.Join(problems...)
}

// clause is an interlock or a warning, where the two are treated alike.
type clause struct {
	source   string
	maxAge   time.Duration
	compiled **condition.Expr
	node     config.Node
	key      string
}

func (r *Rule) conditions() []clause {
	var all []clause
	// A motor's conditions stand nowhere in the file.
	at := func(key string, i int) config.Node {
		if items := r.node.Get(key).Items(); i < len(items) {
			return items[i]
		}
		return r.node
	}
	for i, c := range r.Interlocks {
		if c != nil {
			all = append(all, clause{c.Require, c.MaxAge, &c.compiled, at("interlocks", i), "require"})
		}
	}
	for i, c := range r.Warnings {
		if c != nil {
			all = append(all, clause{c.When, c.MaxAge, &c.compiled, at("warnings", i), "when"})
		}
	}
	return all
}

// compile takes a condition that has been compiled before from known, since an alias can repeat one many times.
func (r *Rule) compile(plant *config.Plant, known map[string]*condition.Expr) error {
	var problems []error
	for _, c := range r.conditions() {
		at := c.node.Get(c.key)
		if c.node.Get("max_age").Exists() && c.maxAge < leastMaxAge {
			problems = append(problems, c.node.Get("max_age").Errorf("cannot be met; use at least %v", leastMaxAge))
		}
		if c.source == "" {
			problems = append(problems, at.Errorf("missing: give a condition"))
			continue
		}
		compiled := known[c.source]
		if compiled == nil {
			var err error
			if compiled, err = condition.Compile(c.source); err != nil {
				problems = append(problems, at.Errorf("%v", err))
				continue
			}
		}
		*c.compiled, known[c.source] = compiled, compiled
		for _, input := range compiled.Inputs() {
			device, _, _ := strings.Cut(input, "/")
			if _, err := plant.Owner(device); err != nil {
				problems = append(problems, at.Errorf("%v", err))
			}
		}
	}
	return errors.Join(problems...)
}

// literalTargets are the targets that rules name without a *, each once.
func (s *Set) literalTargets() []string {
	var targets []string
	seen := map[string]bool{}
	for _, r := range s.Rules {
		for _, pattern := range r.Match {
			if !strings.Contains(pattern, "*") && !seen[pattern] {
				targets, seen[pattern] = append(targets, pattern), true
			}
		}
	}
	return targets
}

func (m Matching) checkSafeValues(target string) error {
	for i, r := range m {
		if _, agreed := m[:i+1].safeValue(); !agreed {
			earlier, _ := m[:i].safeValue()
			return r.node.Get("safe_value").Errorf("an earlier rule gives %s the safe value %s", target, earlier)
		}
	}
	return nil
}
