package alarms

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/alarms/internal/watch"
)

const (
	// patience bounds each half of a survey: asking the services, and reading the inputs.
	patience    = 3 * time.Second
	busPatience = period / 2
	// pointsPerRead keeps a query with the longest names within the bus's limit.
	pointsPerRead = 200
)

// surveyor asks the plant how it is.
type surveyor struct {
	env *sdk.Env

	// mu guards heard, labels, and the survey under way.
	mu sync.Mutex
	// heard holds the alarms that services have announced since the last survey.
	// Asking would miss one that is over quickly, or is a service's last word.
	heard  map[string][]contracts.Alarm
	labels map[string]knownLabels
}

// newSurveyor must come before the connection starts.
func newSurveyor(env *sdk.Env) *surveyor {
	s := &surveyor{env: env, heard: map[string][]contracts.Alarm{}, labels: map[string]knownLabels{}}
	env.Conn.Subscribe(s.hear, contracts.ChannelEvent, "+", contracts.EventAlarm)
	return s
}

// devicesByService has every service, and the devices that it must report on.
func devicesByService(plant *config.Plant) map[string][]string {
	devices := map[string][]string{contracts.Policy: nil}
	for _, service := range plant.Services {
		devices[service.Name] = nil
	}
	for _, device := range plant.Devices {
		if device.Service != config.AssetsService {
			devices[device.Service] = append(devices[device.Service], device.Name)
		}
	}
	return devices
}

func (s *surveyor) hear(m bus.Message) {
	var alarm contracts.Alarm
	service := m.Names[0]
	if !slices.Contains(s.env.Plant().ServiceNames(), service) || m.Retained || len(m.Payload) > contracts.MaxRequest || json.Unmarshal(m.Payload, &alarm) != nil || !alarm.Active {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.heard[service]) < watch.MostOwnAlarms {
		s.heard[service] = append(s.heard[service], alarm)
	}
}

func (s *surveyor) survey(ctx context.Context, set *watch.Set) watch.Survey {
	var survey watch.Survey
	err := s.connected(ctx)
	if err == nil {
		survey = s.ask(ctx, client.Client{Conn: s.env.Conn, Plant: set.Plant()}, set.Inputs())
		err = s.connected(ctx) // or a bus lost half-way would pass for every service failing
	}
	if err != nil {
		return watch.Survey{CutOff: "the alarms service is " + err.Error()}
	}
	return survey
}

func (s *surveyor) connected(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, busPatience)
	defer cancel()
	return s.env.Conn.Ready(ctx)
}

func (s *surveyor) ask(ctx context.Context, c client.Client, inputs map[string][]string) watch.Survey {
	survey := watch.Survey{Services: map[string]watch.Service{}, Devices: map[string]contracts.DeviceStatus{}, Readings: map[string]contracts.Reading{}, Definitions: map[string]string{}, Labels: map[string][]string{}}
	forEach(ctx, devicesByService(c.Plant), func(ctx context.Context, service string, devices []string) {
		report, statuses := s.askService(ctx, service, devices)
		s.mu.Lock()
		defer s.mu.Unlock()
		report.Alarms = append(report.Alarms, s.heard[service]...)
		delete(s.heard, service)
		survey.Services[service] = report
		for _, status := range statuses {
			survey.Devices[status.Name] = status
		}
	})
	forEach(ctx, inputs, func(ctx context.Context, device string, points []string) {
		// Asking what is known to be away would only hold up every other alarm.
		service, _ := c.Plant.Owner(device)
		if status := survey.Devices[device]; survey.Services[service].Silent != "" || !status.Online && !status.LastErrorAt.IsZero() {
			return
		}
		for chunk := range slices.Chunk(points, pointsPerRead) {
			readings, definitions := read(ctx, c, device, chunk)
			s.mu.Lock()
			for i, point := range chunk {
				survey.Readings[device+"/"+point], survey.Definitions[device+"/"+point] = readings[i], definitions[i]
			}
			s.mu.Unlock()
			for i, point := range chunk {
				// The labels of the assets are known to the configuration's check.
				if _, isText := readings[i].Value.AsText(); isText && service != config.AssetsService {
					labels := s.labelsOf(ctx, c, device+"/"+point)
					s.mu.Lock()
					survey.Labels[device+"/"+point] = labels
					s.mu.Unlock()
				}
			}
		}
	})
	return survey
}

func forEach(ctx context.Context, all map[string][]string, ask func(context.Context, string, []string)) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var asking sync.WaitGroup
	// A service answers only so many queries at once, and agents have theirs.
	slots := make(chan struct{}, 256)
	for name, parts := range all {
		slots <- struct{}{}
		asking.Go(func() {
			defer func() { <-slots }()
			ask(ctx, name, parts)
		})
	}
	asking.Wait()
}

// askService returns a status for each of the devices, unless the service is silent.
func (s *surveyor) askService(ctx context.Context, name string, devices []string) (report watch.Service, statuses []contracts.DeviceStatus) {
	alarms, err := bus.Ask[[]contracts.Alarm](ctx, s.env.Conn, name, contracts.OpAlarms, nil)
	if err != nil && contracts.AsError(err, "").Code == contracts.CodeUnknownOperation {
		err = nil // a service that is not built on the SDK need have no alarms
	}
	var answered []contracts.DeviceStatus
	if err == nil && len(devices) > 0 {
		answered, err = bus.Ask[[]contracts.DeviceStatus](ctx, s.env.Conn, name, contracts.OpDevices, nil)
		if err != nil && contracts.AsError(err, "").Code == contracts.CodeUnknownOperation {
			err, devices = nil, nil // it only publishes, and is watched by its presence alone
		}
	}
	presence := s.env.Conn.Presence(name)
	switch {
	case !presence.Online && presence.Problem != "":
		return watch.Service{Silent: fmt.Sprintf("the service %s is down: %.600s", name, presence.Problem)}, nil
	case !presence.Online:
		return watch.Service{Silent: "the service " + name + " is offline"}, nil
	case err != nil:
		return watch.Service{Silent: fmt.Sprintf("the service %s does not report: %.200s", name, err)}, nil
	}
	places := make(map[string]int, len(answered))
	for i := range slices.Backward(answered) {
		places[answered[i].Name] = i
	}
	statuses = make([]contracts.DeviceStatus, len(devices))
	for i, device := range devices {
		if place, described := places[device]; described {
			statuses[i] = answered[place]
		} else {
			statuses[i] = contracts.DeviceStatus{Name: device, LastError: "the service " + name + " does not describe it", LastErrorAt: time.Now()}
		}
	}
	return watch.Service{Problem: presence.Problem, Alarms: alarms}, statuses
}

// read returns a reading and a definition for each point. A failure is the reading's quality.
func read(ctx context.Context, c client.Client, device string, points []string) ([]contracts.Reading, []string) {
	page, err := c.Read(ctx, contracts.ReadQuery{Device: device, Points: points, Passive: true, Definitions: true})
	definitions := make([]string, len(points))
	if err == nil {
		copy(definitions, page.Definitions)
		return page.Readings, definitions
	}
	failure := contracts.AsError(err, contracts.CodeNoAnswer)
	if half := len(points) / 2; half > 0 && failure.Code == contracts.CodeUnknownPoint {
		// One misspelled tag must not blind the device's other rules.
		first, firstDefinitions := read(ctx, c, device, points[:half])
		second, secondDefinitions := read(ctx, c, device, points[half:])
		return append(first, second...), append(firstDefinitions, secondDefinitions...)
	}
	return slices.Repeat([]contracts.Reading{{Quality: failure.Code, Detail: failure.Message}}, len(points)), definitions
}
