package fleet

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/silos"
	"github.com/plantbus/plantbus/sdk/tool"
)

// The qualities that only the centre gives.
const (
	qualityStale     = "stale"
	qualityNotPolled = "not_polled"
	mostLastGood     = 50
)

// The methods here are called with the site's lock held.

func (s *site) device(name string) (contracts.Device, error) {
	d, known := s.Catalog.Devices[name]
	if !known {
		return d, contracts.Errorf(contracts.CodeUnknownDevice, "%s has no device named %.80q%s", s.id, name, tool.Hint(name, maps.Keys(s.Catalog.Devices)))
	}
	return d, nil
}

// statuses are those of a service's devices.
func (s *site) statuses(service string, now time.Time) []contracts.DeviceStatus {
	reported := map[string]contracts.DeviceStatus{}
	for _, status := range s.Report.Devices {
		reported[status.Name] = status
	}
	statuses, cutOff := []contracts.DeviceStatus{}, s.current(now)
	for _, d := range s.Catalog.Outline.Devices {
		if d.Service != service {
			continue
		}
		status, described := reported[d.Name], s.Catalog.Devices[d.Name]
		status.Address, status.PointCount = cmp.Or(status.Address, described.Address), cmp.Or(status.PointCount, len(described.Points))
		if status.Name = d.Name; cutOff != nil {
			status.Online, status.Faults, status.LastError, status.LastErrorAt = false, nil, cutOff.Error(), s.Heard
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func (s *site) status(service, name string, now time.Time, points ...string) (status contracts.DeviceStatus, err error) {
	d, err := s.device(name)
	if err != nil {
		return status, err
	}
	for _, found := range s.statuses(service, now) {
		if found.Name == name {
			status = found
		}
	}
	latest := s.latest(name)
	for _, p := range d.Points {
		if r := latest[strings.ToLower(p.Name)].reading(name, p, now); r.Quality == contracts.QualityGood && len(status.LastGood) < mostLastGood && (points == nil || slices.Contains(points, p.Name)) {
			status.LastGood = append(status.LastGood, r)
		}
	}
	return status, nil
}

func (s *site) points(q contracts.PointsQuery) (page contracts.PointsPage, err error) {
	d, err := s.device(q.Device)
	if err != nil {
		return page, err
	}
	search := strings.ToLower(q.Search)
	found := slices.DeleteFunc(slices.Clone(d.Points), func(p contracts.Point) bool {
		return !strings.Contains(strings.ToLower(p.Name), search) && !strings.Contains(strings.ToLower(p.Description), search)
	})
	page.Points, page.Next = tool.Cut(found, q.Offset, q.Limit)
	page.Total, page.Partial = len(found), d.Partial
	return page, nil
}

// sample is a point in the last poll that had it.
type sample struct {
	value         contracts.Value
	fault, ended  string
	at, goodUntil time.Time
}

// latest returns a device's samples, by their points' names in lower case.
func (s *site) latest(device string) map[string]sample {
	samples := map[string]sample{}
	for _, p := range s.Polls[device] {
		var readings contracts.Readings
		_ = json.Unmarshal(p.Readings, &readings) // the history has decoded it before
		add := func(name string, value contracts.Value, fault string) {
			if key := strings.ToLower(name); !samples[key].at.After(p.Time) {
				samples[key] = sample{value, fault, p.Ended, p.Time, p.Time.Add(readings.StaleAfter.Duration())}
			}
		}
		for name, value := range readings.Values {
			add(name, value, "")
		}
		for name, code := range readings.Faults {
			add(name, contracts.Value{}, cmp.Or(code, contracts.CodeBadReading))
		}
	}
	return samples
}

// reading is the sample as it was, however old.
func (m sample) reading(device string, p contracts.Point, now time.Time) contracts.Reading {
	r := contracts.Reading{Device: device, Point: p.Name, Unit: p.Unit, DataType: p.DataType, Time: m.at, Age: contracts.Millis(max(now.Sub(m.at), 0))}
	switch {
	case m.at.IsZero():
		r.Quality, r.Detail, r.Time, r.Age = qualityNotPolled, "the site has sent no reading of it; only points that it polls reach the centre", now, 0
	case m.fault != "" || m.value.IsZero():
		r.Quality = cmp.Or(m.fault, contracts.CodeBadReading)
	default:
		r.Quality, r.Value = contracts.QualityGood, m.value
	}
	return r
}

func (s *site) read(q contracts.ReadQuery, now time.Time) (page contracts.ReadPage, err error) {
	d, err := s.device(q.Device)
	if err = cmp.Or(s.current(now), err); err != nil {
		return page, err
	}
	points, err := s.named(d, q.Points)
	if len(q.Points) == 0 {
		points, page.Next = tool.Cut(d.Points, q.Offset, q.Limit)
	}
	if err != nil {
		return page, err
	}
	latest, missing, unreachable := s.latest(d.Name), s.faultedProbes(d.Name), 0
	for _, p := range points {
		m := latest[strings.ToLower(p.Name)]
		r := m.reading(d.Name, p, now)
		switch {
		case m.at.IsZero():
		case m.ended != "":
			r.Value, r.Quality, r.Detail = contracts.Value{}, m.ended, "no reading has come since"
		case now.After(m.goodUntil.Add(s.patience())):
			r.Value, r.Quality, r.Detail = contracts.Value{}, qualityStale, "this is the newest that has reached the centre; the site may be sending a backlog"
		case q.MaxAge != nil && (*q.MaxAge == 0 || r.Age > *q.MaxAge):
			return page, contracts.Errorf(qualityStale, "the centre cannot have a device read, and its newest %s/%s is %d ms old: allow more, or leave max_age_ms out", d.Name, p.Name, r.Age.Duration().Milliseconds())
		}
		if strings.HasSuffix(p.Name, "_temp_c") {
			r.Missing = missing
		}
		if page.Readings = append(page.Readings, r); r.Quality == contracts.CodeDeviceUnreachable {
			unreachable++
		}
	}
	if unreachable > 0 && unreachable == len(points) {
		return contracts.ReadPage{}, contracts.Errorf(contracts.CodeDeviceUnreachable, "%s is unreachable at %s, so it has no current value", d.Name, s.id)
	}
	return page, nil
}

// faultedProbes are those that a silo's temperatures leave out, as of the last
// report. The lost probe may be the hot one, and a poll does not say that it is lost.
func (s *site) faultedProbes(device string) (points []string) {
	var silo silos.Thermometry
	_ = json.Unmarshal(s.Report.Thermometry[device].Value, &silo) // any other device has none
	for _, probe := range silo.Faulted {
		points = append(points, probe.Point)
	}
	return points
}

func (s *site) named(d contracts.Device, names []string) (points []contracts.Point, err error) {
	if len(names) > contracts.MaxPage {
		return nil, contracts.Errorf(contracts.CodeTooLarge, "a read names at most %d points", contracts.MaxPage)
	}
	for _, name := range names {
		i := slices.IndexFunc(d.Points, func(p contracts.Point) bool { return strings.EqualFold(p.Name, name) })
		if i < 0 {
			known := tool.Each(d.Points, func(p contracts.Point) string { return p.Name })
			return nil, contracts.Errorf(contracts.CodeUnknownPoint, "%s has described no register of %s named %.80q%s", s.id, d.Name, name, tool.Hint(name, slices.Values(known)))
		}
		points = append(points, d.Points[i])
	}
	return points, nil
}
