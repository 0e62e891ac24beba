package policy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/services/policy/internal/rules"
)

// A reload must not leave an output on that nothing can turn off.

// reportTimeout is how long a driver gets to report the returns that it has made for a reload.
const reportTimeout = 3 * time.Second

// timers lists the points that a timed write may have on, by their devices' own names. It is called with p.mu held.
func (p *policy) timers(plant *config.Plant) (points []string) {
	for _, point := range slices.Sorted(maps.Keys(p.points.chains)) {
		device, name, _ := strings.Cut(point, "/")
		if i := slices.IndexFunc(plant.Devices, func(d config.Device) bool { return strings.EqualFold(d.Name, device) }); i >= 0 && p.points.onFor(point) != nil {
			points = append(points, plant.Devices[i].Name+"/"+name)
		}
	}
	return points
}

func isRedefined(point string, old, next *config.Plant) bool {
	device, name, _ := strings.Cut(point, "/")
	return old.Definition(device, name) != next.Definition(device, name)
}

// checkTimers refuses rules that a running timer would not keep to, since nothing holds a return back or changes it.
func (p *policy) checkTimers(next *rules.Set) (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	old := p.rules
	for _, point := range p.timers(old.Plant) {
		owner, _ := old.Plant.Owner(resolve.Device(point))
		var why string
		switch redefined := isRedefined(point, old.Plant, next.Plant); {
		case redefined && !p.conn.Presence(owner).Online:
			why = "and " + owner + ", which must do that before the point changes, is not running"
		case redefined: // its driver returns it first
		case next.GuardsStop(point) && !old.GuardsStop(point):
			why = "past the new rule on its stop"
		case !next.ReturnsAs(old, point):
			why = "at a value that would no longer be its safe value"
		}
		if why != "" {
			err = errors.Join(err, fmt.Errorf("a timed write will stop %s, %s; stop it now, or reload when it has returned", point, why))
		}
	}
	return err
}

// checkMotors refuses to take a running motor's command point from it, since its stop would then go elsewhere.
func (p *policy) checkMotors(old, next *config.Plant) (err error) {
	stopOf := func(plant *config.Plant, m config.Motor) (device, point string) {
		stop, _ := plant.Assets.WriteFor(m.Name, "stop")
		device, point, _ = strings.Cut(stop.Point, "/")
		return device, point
	}
	ctx, cancel := context.WithTimeout(p.ctx, describeTimeout)
	defer cancel()
	for _, motor := range old.Assets.Motors {
		device, point := stopOf(old, motor)
		_, listed := old.Unit(device, point)
		keeps := func(m config.Motor) bool {
			d, pt := stopOf(next, m)
			return strings.EqualFold(d+"/"+pt, device+"/"+point) || listed && next.Definition(d, pt) == old.Definition(device, point)
		}
		if !slices.ContainsFunc(next.Assets.Motors, keeps) && p.read(ctx, motor.Name, []string{"state"}, 0)[0].Value == contracts.Text("running") {
			err = errors.Join(err, fmt.Errorf("%s is running, and no motor would have %s/%s to stop it; stop it first", motor.Name, device, point))
		}
	}
	return err
}

// awaitReturns names the timed writes on changed points whose return has not been reported.
func (p *policy) awaitReturns(old, next *config.Plant) (failures []string) {
	for deadline := time.Now().Add(reportTimeout); ; time.Sleep(inForceInterval) {
		p.mu.Lock()
		open := slices.DeleteFunc(p.timers(old), func(point string) bool { return !isRedefined(point, old, next) })
		p.mu.Unlock()
		if len(open) == 0 || time.Now().After(deadline) {
			for _, point := range open {
				failures = append(failures, "the timed write on "+point+" has not been returned, so its old output may still be on; see `plantbus alarms`")
			}
			return failures
		}
	}
}
