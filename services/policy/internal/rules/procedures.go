package rules

import (
	"errors"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/internal/plant/procedure"
	"github.com/plantbus/plantbus/sdk/config"
)

// RunFacts are the further facts of a run, and of its steps. They are zero for any other command.
type RunFacts struct {
	// Procedure is the name by which the rules know a run.
	Procedure string
	// Obstacles are what stands in the way of its steps, and StepsNeedApproval whether any needs one.
	Obstacles         []*contracts.Error
	StepsNeedApproval bool
	// Granted says why no role is needed here: the role for a procedure covers its
	// steps, and write_many takes the role for each of them.
	Granted string
	// Ahead marks a step that is judged before earlier ones have changed what its conditions read.
	Ahead bool
	// InFrame marks a write in a frame, whose driver reads what it held.
	InFrame bool
	// Reserved names another run that has the target.
	Reserved string
}

func (t *trial) checkRun() {
	if t.Reserved != "" && !t.Safe {
		t.fail("reserved", "reserved", "%s", t.Reserved)
	}
	for _, obstacle := range t.Obstacles {
		t.fail("steps", obstacle.Code, "%s", obstacle.Message)
	}
	if t.Procedure != "" && t.Obstacles == nil {
		t.pass("steps", "every step is within its limits. An interlock that may change during the run refuses only at its step; see the warnings for any that is not met now")
	}
}

// InterlockInputs are the points that a command's interlocks read.
func (s *Set) InterlockInputs(f *Facts) []string {
	inputs, _ := s.newTrial(f).binding.inputs()
	return inputs
}

// Unmet says why each of a command's interlocks is false or unreadable, apart from those that are excused.
func (s *Set) Unmet(f *Facts, excused func(require string, inputs []string) bool) (unmet []string) {
	t := s.newTrial(f)
	for _, r := range t.binding {
		for _, interlock := range r.Interlocks {
			if why, _ := t.whyUnmet(interlock); why != nil && !excused(interlock.Require, interlock.compiled.Inputs()) {
				unmet = append(unmet, why.Message)
			}
		}
	}
	return unmet
}

// With makes a frame's verdict rest on all that the verdicts of its writes do.
func (v Verdict) With(writes []Verdict) Verdict {
	for _, w := range writes {
		v.Compared = append(v.Compared, w.Compared...)
		v.Inputs, v.Advisory, v.rules = slices.Concat(v.Inputs, w.Inputs), slices.Concat(v.Advisory, w.Advisory), slices.Concat(v.rules, w.rules)
		v.Window = min(v.Window, w.Window)
	}
	return v
}

// screenSteps adds what the rules say of a procedure's steps, as far as that needs no plant.
func (s *Set) screenSteps(f *Facts, call procedure.Call) error {
	run, err := procedure.Plan(s.Plant, s.Procedures, contracts.ActionRunProcedure, call)
	if problem, coded := errors.AsType[*contracts.Error](err); coded && problem.Code == contracts.CodeInvalidArguments {
		f.Obstacles = append(f.Obstacles, problem)
		return nil
	} else if err != nil {
		return err
	}
	f.Procedure = run.Name
	for _, step := range run.Steps {
		if step.Value.IsZero() {
			continue
		}
		own := Facts{Request: f.Request, Principal: contracts.Principal{Kind: contracts.KindAgent}, Plan: f.Plan, AllowWrites: true, RunFacts: RunFacts{Granted: run.Name}}
		own.Request.Action, own.Request.For, own.Plan.Value = contracts.ActionWrite, contracts.Millis(step.For), step.Value
		own.Request.Device, own.Plan.Point, _ = strings.Cut(step.Point, "/")
		verdict := s.Screen(&own)
		if f.StepsNeedApproval = f.StepsNeedApproval || verdict.Needs != ""; verdict.Refusal != nil {
			f.Obstacles = append(f.Obstacles, verdict.Refusal)
		}
	}
	return nil
}

// loadProcedures returns a rule for each procedure's own interlocks. It names no role.
func (s *Set) loadProcedures(compiled map[string]*condition.Expr) (rules []*Rule, err error) {
	s.Procedures, err = procedure.Load(s.Plant)
	for _, p := range s.Procedures {
		r := &Rule{Name: "procedure " + p.Name, Match: []string{contracts.Procedures + "/" + p.Name}, node: p.Node}
		problem := config.Decode(p.Interlocks, &r.Interlocks)
		if problem == nil {
			problem = r.compile(s.Plant, compiled)
		}
		if err = errors.Join(err, problem); problem == nil && r.Interlocks != nil {
			rules = append(rules, r)
		}
	}
	return rules, err
}

// runTargets are what a rule can match on the procedures service.
func (s *Set) runTargets() []string {
	targets := []string{contracts.Procedures + "/" + contracts.ActionWriteMany}
	for _, p := range s.Procedures {
		targets = append(targets, contracts.Procedures+"/"+p.Name)
	}
	return targets
}

// isWrittenByProcedure reports whether a point is of use without a role of its own.
func (s *Set) isWrittenByProcedure(point string) bool {
	return slices.ContainsFunc(s.Procedures, func(p *procedure.Procedure) bool {
		return slices.ContainsFunc(p.AllSteps(), func(step procedure.Step) bool { return s.Names.Key(step.Point) == s.Names.Key(point) })
	})
}

func (l *linter) lintProcedure(p *procedure.Procedure) {
	if len(l.For(contracts.Procedures+"/"+p.Name, nil).roles(nil)) == 0 {
		l.warn(p.Node.Errorf("no rule gives procedures/%s to a role, so nobody can run it", p.Name))
	}
	for _, step := range slices.Concat(p.Steps, p.OnFailure) {
		var err error
		if step.Writes() {
			err = l.checkStepWrite(p, step)
		} else if step.Condition != nil {
			err = errors.Join(step.Condition.CheckTypes("", l.points.Type), step.Condition.CheckLabels(l.points.Labels))
			for _, input := range step.Condition.Inputs() {
				err = errors.Join(err, l.points.Check(input))
			}
		}
		if err != nil {
			l.problem(step.Node.Errorf("%v", err))
		}
	}
}

func (l *linter) checkStepWrite(p *procedure.Procedure, step procedure.Step) error {
	point, limits := l.points.Point(step.Point), l.For(step.Point, nil).Limits()
	if err := l.points.Check(step.Point); err != nil {
		return err
	}
	if point.Name != "" && !Limitable(point) {
		return errors.New(step.Point + " is read-only")
	}
	if kind := l.points.Type(step.Point); step.Over > 0 && (kind == contracts.TypeBool || kind == contracts.TypeString) {
		return errors.New(step.Point + " is no number, so it cannot be ramped")
	}
	for _, value := range p.Samples(step) {
		if err := canHold(point, value); err != nil && point.Name != "" {
			return err
		}
		if step.Equipment == "" && isNumber(value) && outside(value, limits) && !sameValue(limits.SafeValue, value) {
			return contracts.Errorf("out_of_bounds", "%s is outside the bounds that the rules give %s", value, step.Point)
		}
	}
	return nil
}
