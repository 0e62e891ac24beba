package watch

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/condition"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
)

// causeLag is added to the delay of a rule that cannot be evaluated. A survey
// is not taken at one instant, so the cause may show only in the next.
const causeLag = 2 * time.Second

// Survey is one look at the plant.
type Survey struct {
	Time time.Time
	// CutOff says why there is no bus, and then there is nothing else.
	CutOff   string
	Services map[string]Service
	// Devices are those of the services that answered, the assets aside.
	Devices map[string]contracts.DeviceStatus
	// Readings go by device/point, as [Set.Inputs] spells it.
	Readings map[string]contracts.Reading
	// Definitions are what the drivers take those points to be, where they say.
	Definitions map[string]string
	// Labels are those of the points that read as texts.
	Labels map[string][]string
}

// Service is what a service said of itself.
type Service struct {
	// Silent says why it said nothing.
	Silent  string
	Problem string
	Alarms  []contracts.Alarm
}

// Verdict is what a survey means.
type Verdict struct {
	Findings   map[string]alarm.Finding
	Unobserved []contracts.Unobserved
	survey     Survey
	set        *Set
}

// About returns the finding for an alarm, also for one that the survey does not mention.
func (v Verdict) About(id string, alert contracts.Alert) alarm.Finding {
	if f, ok := v.Findings[id]; ok {
		return f
	}
	service, _, isOwn := strings.Cut(id, ".") // see ownAlarmID
	f := alarm.Finding{ID: id, Blind: cmp.Or(v.survey.CutOff, v.survey.Services[service].Silent)}
	if f.Blind != "" || !alert.Active {
		return f
	}
	subject := alert.Target
	if isOwn {
		subject = service
	}
	// Every rule that is configured has a finding.
	byRule := []string{kindRule, kindSiloTemperature, kindMotorMismatch, kindMotorTripped, kindValveMismatch, kindValveFault, kindUnobserved}
	switch _, unknown := v.set.plant.Owner(subject); {
	case !isOwn && strings.HasPrefix(strings.TrimPrefix(id, kindUnobserved+":"), contracts.WatchPrefix):
		f.Withdrawn = "its watch has ended"
	case !isOwn && slices.Contains(byRule, alert.Kind):
		f.Withdrawn = "its rule is no longer configured"
	case unknown != nil && subject != contracts.Policy && alert.Kind != kindBusOffline:
		f.Withdrawn = subject + " is no longer configured"
	case !isOwn && alert.Kind == kindDeviceOffline && (&judge{Set: v.set}).ignores(subject):
		f.Withdrawn = subject + " is now ignored"
	}
	return f
}

// judge is one survey being judged.
type judge struct {
	*Set
	Verdict
	// affected has, by the id of a cause's alarm, the subjects that it keeps from being observed.
	affected map[string][]string
	// probes and sensors hold the quality of each faulty device/point, by silo and by device.
	probes, sensors map[string]map[string]string
	// history is filled anew from earlier, so that it keeps only what is still watched.
	history *History
	earlier map[string]*tracked
}

// Judge raises one alarm for each cause, and none for what follows from it:
// a dead module is not also eight faulty probes and an unobserved silo.
func (s *Set) Judge(survey Survey, history *History) Verdict {
	j := &judge{Set: s, Verdict: Verdict{Findings: map[string]alarm.Finding{}, survey: survey, set: s}, affected: map[string][]string{}}
	j.history, j.earlier, history.byCondition = history, history.byCondition, map[string]*tracked{}
	if survey.CutOff != "" {
		j.trouble(alarm.Finding{Kind: kindBusOffline, Target: s.plant.Site, Delay: s.faultDelay}, contracts.SeverityCritical, "Nothing in the plant is observed: "+survey.CutOff+".")
		j.unobserved(s.plant.Site, survey.CutOff)
		return j.Verdict
	}
	j.sortFaults()
	for _, subject := range s.subjects {
		j.judgeSubject(subject)
	}
	j.judgeServices()
	j.judgeDevices()
	j.judgeProbes()
	return j.Verdict
}

// trouble adds a finding that is present, and says what it affects.
func (j *judge) trouble(f alarm.Finding, severity contracts.Severity, detail string) {
	f.ID = cmp.Or(f.ID, alarmID(f.Kind, f.Target))
	if unobserved := unique(j.affected[f.ID]); len(unobserved) > 0 {
		f.Affects, detail = unobserved, detail+" Unobserved as a result: "+alarm.Some(unobserved)+"."
	}
	f.Levels = []alarm.Level{{Severity: severity, Present: true, Detail: detail}}
	j.Findings[f.ID] = f
}

// unknown adds a finding that leaves an alarm as it is.
func (j *judge) unknown(kind, target, why string) {
	id := alarmID(kind, target)
	j.Findings[id] = alarm.Finding{ID: id, Blind: why}
}

// unobserved keeps the first reason for each target.
func (j *judge) unobserved(target, reason string) {
	if !slices.ContainsFunc(j.Unobserved, func(u contracts.Unobserved) bool { return u.Target == target }) {
		j.Unobserved = append(j.Unobserved, contracts.Unobserved{Target: target, Reason: reason})
	}
}

func (j *judge) judgeSubject(s subject) {
	var unexplained, blind string
	for _, r := range s.rules {
		f, failure := j.evaluate(r)
		j.Findings[r.id], blind = f, cmp.Or(blind, f.Blind)
		if failure != "" {
			unexplained = cmp.Or(unexplained, failure)
			j.unobserved(s.name, failure)
		}
		for _, input := range r.inputs() {
			reading := j.survey.Readings[input]
			for _, source := range reading.Missing {
				if id, _ := j.outage(deviceOf(source)); id != "" {
					j.affected[id] = append(j.affected[id], s.name)
				}
			}
			fault := j.faultOf(input)
			if fault == "" || reading.Quality == contracts.CodeChanging {
				continue
			}
			j.unobserved(s.name, fault)
			causes := j.causesOf(input)
			for _, id := range causes {
				j.affected[id] = append(j.affected[id], s.name)
			}
			if len(causes) == 0 {
				unexplained = cmp.Or(unexplained, fault)
			}
		}
	}
	if unexplained == "" {
		j.unknown(kindUnobserved, s.name, blind)
		return
	}
	f := alarm.Finding{ID: alarmID(kindUnobserved, s.name), Kind: kindUnobserved, Target: s.rules[0].target, Delay: j.faultDelay + causeLag}
	j.trouble(f, contracts.SeverityWarning, fmt.Sprintf("%s is unobserved: %s.", s.name, unexplained))
}

// faultOf says why an input has no value, if it has none.
func (j *judge) faultOf(input string) string {
	reading := j.survey.Readings[input]
	if reading.Quality == contracts.QualityGood && !reading.Value.IsZero() {
		return ""
	}
	_, outage := j.outage(deviceOf(input))
	return fmt.Sprintf("%s has no value: %.*s", input, longestText, cmp.Or(outage, reading.Detail, reading.Quality, "it was not read"))
}

// evaluate returns a failure where the inputs are good, and the rule makes no sense of them.
func (j *judge) evaluate(r rule) (f alarm.Finding, failure string) {
	f = alarm.Finding{ID: r.id, Kind: r.kind, Target: r.target, Delay: r.delay, Definition: r.definition}
	if r.kind == kindWatch {
		if f.Blind = cmp.Or(r.void, j.disagreement(r)); f.Blind != "" {
			return f, f.Blind
		}
	}
	var values []string
	for _, input := range r.inputs() {
		reading := j.survey.Readings[input]
		if fault := j.faultOf(input); fault != "" {
			f.Blind = cmp.Or(f.Blind, fault)
			continue
		}
		f.Missing = append(f.Missing, reading.Missing...)
		if _, isBool := reading.Value.AsBool(); !isBool || r.kind == kindRule || r.kind == kindWatch {
			values = append(values, strings.TrimSpace(fmt.Sprintf("%s is %.80s %s", input, reading.Value, reading.Unit)))
		}
	}
	inputsAreGood := f.Blind == ""
	value := func(input string) contracts.Value {
		if j.faultOf(input) != "" {
			return contracts.Value{}
		}
		return j.survey.Readings[input].Value
	}
	for _, l := range r.levels {
		// An input that only the clearing condition reads does not keep the alarm from being raised.
		present, err := j.eval(l.when, value)
		gone := !present
		if l.clear != nil {
			cleared, clearErr := j.eval(l.clear, value) // even in vain, for its history
			if err == nil {
				gone, err = cleared, clearErr
			}
		}
		if errors.Is(err, condition.ErrTooEarly) && inputsAreGood {
			// This passes by itself, so it is listed and is no alarm.
			f.Blind = err.Error()
			j.unobserved(r.id, f.Blind)
		} else if err != nil && inputsAreGood {
			failure = fmt.Sprintf("its condition fails: %.*s", longestText, err)
			f.Blind = failure
		}
		detail := l.message
		if len(values) > 0 {
			detail = strings.TrimSuffix(detail, ".") + ": " + alarm.Some(values) + "."
		}
		f.Levels = append(f.Levels, alarm.Level{Severity: l.severity, Present: present, Gone: gone, Detail: detail})
	}
	return f, failure
}

// causesOf returns the ids of the alarms that explain why an input has no value.
func (j *judge) causesOf(input string) (ids []string) {
	device := deviceOf(input)
	if id, _ := j.outage(device); id != "" {
		return []string{id}
	}
	var sources []string
	if i := slices.IndexFunc(j.plant.Assets.Silos, func(s config.Silo) bool { return s.Name == device }); i >= 0 {
		sources = j.plant.Assets.Silos[i].Probes
	}
	isEquipment := false
	for _, e := range j.plant.Assets.Equipment() {
		if e.Name == device {
			isEquipment, sources = true, append(e.Points(), e.Shown...)
		}
	}
	for _, source := range sources {
		if id, _ := j.outage(deviceOf(source)); id != "" {
			ids = append(ids, id)
		} else if isEquipment && len(j.sensors[deviceOf(source)]) > 0 { // a command point may bring a feedback of its own
			ids = append(ids, alarmID(kindSensorFault, deviceOf(source)))
		}
	}
	if len(j.probes[device]) > 0 || hasPoint(j.sensors[device], input) {
		ids = append(ids, alarmID(kindSensorFault, device))
	}
	for silo, faults := range j.probes {
		if hasPoint(faults, input) {
			ids = append(ids, alarmID(kindSensorFault, silo))
		}
	}
	return ids
}

func hasPoint(faults map[string]string, point string) bool {
	for faulty := range faults {
		if strings.EqualFold(faulty, point) {
			return true
		}
	}
	return false
}
