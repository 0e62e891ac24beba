package rules

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// testCase is one row of an integrator's table.
type testCase struct {
	Name      string `yaml:"name"`
	Principal struct {
		Kind  string   `yaml:"kind"`
		Roles []string `yaml:"roles"`
	} `yaml:"principal"`
	Command struct {
		Target string          `yaml:"target"`
		Value  contracts.Value `yaml:"value"`
		For    time.Duration   `yaml:"for"`
		Raw    *Raw            `yaml:"raw"`
		// Arguments are a procedure's.
		Arguments map[string]contracts.Value `yaml:"arguments"`
	} `yaml:"command"`
	Readings  config.Node    `yaml:"readings"`
	SinceLast *time.Duration `yaml:"since_last"`
	Held      bool           `yaml:"held"`
	Expect    string         `yaml:"expect"`
	Error     string         `yaml:"error"`
	Warnings  *[]string      `yaml:"warnings"`
}

// CaseResult says whether the rules decided a case as expected.
type CaseResult struct {
	Name     string `json:"name"`
	Position string `json:"position"`
	Passed   bool   `json:"passed"`
	Decision string `json:"decision"`
	Message  string `json:"message,omitzero"`
}

var decisions = []string{"permitted", "pending", "rejected"}

// RunCases judges each case of a file with the same code that judges commands,
// on a plant that allows writes. The error is for a file that is not a sound table.
func (s *Set) RunCases(plant *config.Plant, file config.Node) ([]CaseResult, error) {
	var table struct {
		Cases []config.Node `yaml:"cases"`
	}
	if err := config.Decode(file, &table); err != nil {
		return nil, err
	}
	if len(table.Cases) == 0 {
		return nil, file.Get("cases").Errorf("there are no cases")
	}
	var results []CaseResult
	var problems []error
	for i, node := range table.Cases {
		c := testCase{Name: fmt.Sprintf("case %d", i+1)}
		err := config.Decode(node, &c)
		var facts *Facts
		if err == nil {
			facts, err = s.factsOf(plant, &c, node)
		}
		if problems = append(problems, err); err == nil {
			results = append(results, c.compare(s.Judge(facts), node))
		}
	}
	return results, errors.Join(problems...)
}

func (s *Set) factsOf(plant *config.Plant, c *testCase, node config.Node) (*Facts, error) {
	if c.Expect = strings.ToLower(c.Expect); !slices.Contains(decisions, c.Expect) {
		return nil, node.Get("expect").Errorf("expected %s", strings.Join(decisions, ", "))
	}
	kind := contracts.Kind(cmp.Or(strings.ToLower(c.Principal.Kind), string(contracts.KindAgent)))
	if kind != contracts.KindAgent && kind != contracts.KindPerson && kind != contracts.KindService {
		return nil, node.Get("principal").Get("kind").Errorf("expected agent, person or service")
	}
	device, name, _ := strings.Cut(c.Command.Target, "/")
	if s.Names.IsEquipment(device) {
		write, err := plant.Assets.WriteFor(device, strings.ToLower(name))
		if err != nil || !c.Command.Value.IsZero() {
			return nil, node.Get("command").Errorf("a command on equipment names an action, such as %s/start, and no value: %v", device, cmp.Or(err, errors.New("remove the value")))
		}
		c.Command.Value = write.Value
		device, name, _ = strings.Cut(write.Point, "/")
	}
	if _, err := plant.Owner(device); err != nil || name == "" {
		return nil, node.Get("command").Get("target").Errorf("expected device/point or device/action: %v", cmp.Or(err, errors.New("the second part is missing")))
	}
	f := &Facts{
		Request: contracts.Request{
			Origin: contracts.Origin{Principal: "the " + string(kind)}, Device: device, Action: name,
			For: contracts.Millis(c.Command.For), Reason: c.Name,
		},
		Principal: contracts.Principal{Kind: kind, Roles: c.Principal.Roles},
		// A case states the current value only where a step limit needs it.
		Plan:        contracts.Plan{AllowWrites: true, NoReadBack: true, Timed: true, Raw: (*contracts.RawRange)(c.Command.Raw)},
		AllowWrites: true, SinceLast: c.SinceLast,
	}
	if !c.Command.Value.IsZero() {
		f.Request.Action, f.Plan.Point, f.Plan.Value = contracts.ActionWrite, name, c.Command.Value
	}
	if device == contracts.Procedures {
		if err := s.screenSteps(f, procedure.Call{Name: name, Arguments: c.Command.Arguments}); err != nil {
			return nil, node.Get("command").Errorf("%v", err)
		}
	}
	if c.Held {
		f.Holds = []contracts.Hold{{Target: c.Command.Target, By: "a person"}}
	}
	return f, s.readEvidence(f, c.Readings)
}

// readEvidence refuses a reading that no rule looks at. Misspelled, it would
// leave the real input missing, and a case that expects a refusal would pass for that.
func (s *Set) readEvidence(f *Facts, readings config.Node) error {
	interlocks, warnings := s.newTrial(f).rules.inputs()
	inputs := slices.Compact(slices.Sorted(slices.Values(slices.Concat(interlocks, warnings, []string{f.Target()}))))
	entries, err := readings.Entries()
	problems := []error{err}
	f.Evidence = map[string]Evidence{}
	for _, entry := range entries {
		var given struct {
			Value contracts.Value `yaml:"value"`
			Age   time.Duration   `yaml:"age"`
			Fault string          `yaml:"fault"`
		}
		if _, plain := entry.Entries(); plain != nil {
			err = config.Decode(entry, &given.Value)
		} else {
			err = config.Decode(entry, &given)
		}
		evidence := Evidence{Value: given.Value, Age: given.Age}
		switch {
		case err != nil:
		case !slices.Contains(inputs, entry.Key()) && !s.reads(entry.Key()):
			err = entry.Errorf("no rule reads this point%s", tool.Hint(entry.Key(), slices.Values(inputs)))
		case given.Value.IsZero() == (given.Fault == ""):
			err = entry.Errorf("give either a value or a fault")
		case given.Fault != "":
			evidence.Fault = contracts.Errorf(given.Fault, "%s", given.Fault)
		}
		f.Evidence[entry.Key()], problems = evidence, append(problems, err)
	}
	return errors.Join(problems...)
}

// reads lets cases share one set of readings, of which each needs only some.
func (s *Set) reads(point string) bool {
	interlocks, warnings := Matching(s.Rules).inputs()
	return slices.Contains(slices.Concat(interlocks, warnings), point) || slices.Contains(s.literalTargets(), point)
}

func (c *testCase) compare(v Verdict, node config.Node) CaseResult {
	r := CaseResult{Name: c.Name, Position: node.Position(), Decision: "permitted"}
	code, because := "", ""
	if v.Refusal != nil {
		r.Decision, code, because = "rejected", v.Refusal.Code, fmt.Sprintf(" (%s: %s)", v.Refusal.Code, v.Refusal.Message)
	} else if v.Needs != "" {
		r.Decision = "pending"
	}
	switch {
	case r.Decision != c.Expect:
		r.Message = fmt.Sprintf("expected %s, and it is %s%s", c.Expect, r.Decision, because)
	case c.Error != "" && c.Error != code:
		r.Message = fmt.Sprintf("expected the error %s, and it is %s%s", c.Error, r.Decision, because)
	case c.Error == "" && (code == "no_rule" || code == contracts.CodeForbidden):
		// A misspelled target or role is refused too, and would pass for the limit that the case is about.
		r.Message = fmt.Sprintf("it is rejected before any limit is tried%s; if that is what the case is for, add `error: %s`", because, code)
	case c.Warnings != nil && !slices.EqualFunc(v.Warnings, *c.Warnings, strings.Contains):
		r.Message = fmt.Sprintf("expected warnings with %q, and they are %q", *c.Warnings, v.Warnings)
	}
	r.Passed = r.Message == ""
	return r
}
