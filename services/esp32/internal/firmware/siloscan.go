package firmware

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
)

// The limits of a SiloScan.
const (
	Cables = 16
	// MaxProbes is the most on one cable that are believed.
	MaxProbes = 64
)

// SiloScan reads chains of DS18B20 probes, and has one relay.
type SiloScan struct{}

// Name implements [Firmware].
func (SiloScan) Name() string { return "siloscan" }

// Identify implements [Firmware].
func (SiloScan) Identify(ctx context.Context, c *Client) (Identity, error) {
	status, err := get[object](ctx, c, "/api/status")
	identity := Identity{ID: field[string](status, "device_id"), Version: field[string](status, "fw")}
	if err == nil && (identity.ID == "" || identity.Version == "") {
		err = notA("a SiloScan")
	}
	return identity, err
}

// HasFeedback reports whether a version has a feedback line. Before it, state repeats the output pin.
func (SiloScan) HasFeedback(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(strings.TrimLeft(version, "vV"), "%d.%d", &major, &minor)
	return err != nil || major > 0 || minor >= 6
}

// Probe is one sensor of a cable.
type Probe struct {
	// Index is its place in the module's list, from 0.
	Index int
	// ROM is its serial number, or empty if the module could not read one.
	ROM string
	Sample
}

// Cable returns the probes that a cable has now: none, if it is unplugged.
func (SiloScan) Cable(ctx context.Context, c *Client, cable int) ([]Probe, error) {
	reply, err := get[struct {
		Present *bool    `json:"present"`
		Sensors []object `json:"sensores"` //nolint:misspell // the firmware's keys are Spanish
	}](ctx, c, fmt.Sprint("/api/probe?i=", cable))
	switch {
	case err != nil:
		return nil, err
	case reply.Present == nil:
		return nil, malformed("the reply does not say whether cable %d is present", cable)
	case !*reply.Present:
		return nil, nil
	}
	var probes []Probe
	for _, sensor := range reply.Sensors {
		index := field[*int](sensor, "idx")
		if index == nil || *index < 0 || *index >= MaxProbes || slices.ContainsFunc(probes, func(p Probe) bool { return p.Index == *index }) {
			return nil, malformed("the probes of cable %d do not each have an idx of their own from 0 to %d", cable, MaxProbes-1)
		}
		probe := Probe{Index: *index, Sample: probeSample(sensor)}
		// A broken bus reads as all zeros or all ones.
		if rom := strings.ToUpper(field[string](sensor, "rom")); len(rom) == 16 && strings.Trim(rom, "0F") != "" {
			probe.ROM = rom
		}
		probes = append(probes, probe)
	}
	return probes, nil
}

func probeSample(sensor object) Sample {
	if state := field[string](sensor, "estado"); state != "valid" {
		return faulted(CodeSensorFault, "the module reports the probe as %.20q", state)
	}
	sample := number("the probe", field[contracts.Value](sensor, "temp"))
	if degrees, ok := sample.Value.AsFloat(); ok && (degrees < -55 || degrees > 125) {
		return faulted(CodeSensorFault, "the probe gives %.20s, and a DS18B20 measures from -55 to 125 °C", sample.Value)
	}
	return sample
}

// Relay is the last order, the output pin, and the feedback line.
type Relay struct {
	id                      string
	Commanded, Drive, State Sample
}

// Relay reads the relay.
func (SiloScan) Relay(ctx context.Context, c *Client) (Relay, error) {
	reply, err := get[object](ctx, c, "/api/relay")
	if isNotFound(err) {
		err = fmt.Errorf("%w: there is no relay before firmware 0.4.0; update it, or set relay: false", err)
	}
	part := func(key string) Sample { return onOff("the relay's "+key, field[contracts.Value](reply, key)) }
	return Relay{field[string](reply, "id"), part("commanded"), part("drive"), part("state")}, err
}

// Switch sends the order once. See [Unchanged].
func (s SiloScan) Switch(ctx context.Context, c *Client, on bool) error {
	relay, err := s.Relay(ctx, c)
	if err != nil {
		return beforeWrite{err}
	}
	body, _ := json.Marshal(map[string]string{"id": relay.id, "state": word(on)}) // texts always encode
	return c.write(ctx, request{http.MethodPost, "/api/relay", "application/json", body}, ignoreBody)
}

func word(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
