package modbus

import (
	"encoding/json"
	"maps"
	"reflect"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

// A large plant is mostly many devices of a few models. This file keeps one copy of what they have in common.

// shareDescriptions gives the devices that have the same register map one description of it.
func shareDescriptions(profiles []*profile) {
	known := map[string][]contracts.Point{}
	details := map[wire.Range]map[string]contracts.Value{}
	for _, p := range profiles {
		encoded, _ := json.Marshal(p.spec.Points) // only a key: the comparison decides
		key := contracts.Digest(encoded)
		if reflect.DeepEqual(known[key], p.spec.Points) {
			p.spec.Points = known[key]
			continue
		}
		known[key] = p.spec.Points
		for i, pt := range p.points {
			if own := &p.spec.Points[i].Details; maps.Equal(details[pt.at], *own) {
				*own = details[pt.at]
			} else {
				details[pt.at] = *own
			}
		}
	}
}

// sharePoints leaves out the writable points, since two names for one register are told apart by their [point]s.
func sharePoints(profiles []*profile) {
	type key struct {
		name string
		at   wire.Range
	}
	known := map[key]*point{}
	for _, p := range profiles {
		for i, pt := range p.points {
			switch k := (key{pt.name, pt.at}); {
			case pt.writeFunction != 0 || pt.block != nil:
			case reflect.DeepEqual(known[k], pt):
				p.points[i] = known[k]
			default:
				known[k] = pt
			}
		}
	}
}
