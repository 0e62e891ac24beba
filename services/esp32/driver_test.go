package esp32

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/esp32/esp32sim"
)

func TestEachFirmwareIsReadAndSwitched(t *testing.T) {
	eachFirmware(t, func(t *testing.T, f esp32sim.Firmware) {
		sim := simulate(t, esp32sim.Options{Firmware: f})
		r := newRig(t, entry(f, sim.Addr()))
		r.expect("", "")
		r.expect(threeProbes+" relay relay_feedback", "21 22 23 false false")
		expectWrites(t, sim)
		testkit.Must(t, r.write(true))
		r.expect("relay relay_feedback", "true true")
		sim.SetFaults(esp32sim.Faults{FeedbackPulled: true})
		r.expect("relay relay_feedback", "true false")
		testkit.Must(t, r.write(false))
		sim.SetFaults(esp32sim.Faults{OutputFailed: true})
		testkit.Must(t, r.write(true))
		r.expect("relay relay_feedback", "false false")
		expectWrites(t, sim, true, false, true)
	})
}

func TestAWriteWhoseReplyIsLostIsSentOnceAndStaysInDoubt(t *testing.T) {
	eachFirmware(t, func(t *testing.T, f esp32sim.Firmware) {
		sim := simulate(t, esp32sim.Options{Firmware: f})
		r := newRig(t, entry(f, sim.Addr()))
		r.expect("relay", "false") // a client that kept this connection would send a GET again
		sim.SetFaults(esp32sim.Faults{LoseWriteReply: true})
		if err := r.write(true); err == nil || isNotWritten(err) {
			t.Errorf("the write gave %v", err)
		}
		expectWrites(t, sim, true)
		r.expect("relay", "true")
	})
}

func TestNothingIsWrittenToAModuleThatIsAwayOrAfterThePermit(t *testing.T) {
	eachFirmware(t, func(t *testing.T, f esp32sim.Firmware) {
		sim := simulate(t, esp32sim.Options{Firmware: f})
		r := newRig(t, entry(f, sim.Addr()))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		expectNotWritten(t, r.Write(ended, "m", "relay", contracts.Bool(true)), "canceled")

		sim.SetFaults(esp32sim.Faults{Silent: true})
		r.modules[0].keys.Timeout /= 300
		r.modules[0].client.Timeout /= 300
		expectNotWritten(t, r.write(true), "m at "+sim.Addr().String())
		r.expectUnreachable("relay", "timeout")
		expectWrites(t, sim)
	})
}

func TestAPermitThatEndsDuringTheIdentityCheckSendsNothing(t *testing.T) {
	t.Parallel()
	permit, end := context.WithCancel(t.Context())
	defer end()
	host := handled(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/shelly" {
			t.Errorf("%s was sent", r.URL)
		}
		end()
		fmt.Fprint(w, `{"id": "bench", "gen": 3}`)
	})
	expectNotWritten(t, newRig(t, entry(esp32sim.Shelly, host)).Write(permit, "m", "relay", contracts.Bool(true)))
}

func TestLogins(t *testing.T) {
	t.Parallel()
	const password = "s3cret &+%ü"
	for _, options := range []esp32sim.Options{
		{Firmware: esp32sim.ESPHome}, {Firmware: esp32sim.Tasmota}, {Firmware: esp32sim.Tasmota, Version: "8.1.0"}, {Firmware: esp32sim.Shelly},
	} {
		t.Run(string(options.Firmware)+options.Version, func(t *testing.T) {
			options.Password = password
			sim := simulate(t, options)
			for _, id := range []string{"device_id: bench, ", ""} {
				configured := func(keys ...string) rig {
					return newRig(t, strings.Replace(entry(options.Firmware, sim.Addr(), keys...), "device_id: bench, ", id, 1))
				}
				for _, wrong := range []rig{configured(), configured("password: s3cret")} {
					err := wrong.write(true)
					expectNotWritten(t, err, "password")
					shown := wrong.show("m", "relay")
					if shown != "device_refused" && !strings.Contains(shown, "password") || strings.Contains(shown+err.Error(), "s3cret") {
						t.Errorf("with a wrong password: %s; %v", shown, err)
					}
				}
				r := configured("password: '" + password + "'")
				testkit.Must(t, r.write(true)) // before any read has met the challenge
				r.expect("relay cable0_p1", "true 21")
			}
			expectWrites(t, sim, true, true)
		})
	}
}

func TestAShellysNonceIsUsedAgainAndRenewedOnlyByARead(t *testing.T) {
	t.Parallel()
	sim := simulate(t, esp32sim.Options{Firmware: esp32sim.Shelly, Password: "pw"})
	keys := entry(esp32sim.Shelly, sim.Addr(), "password: pw")
	r := newRig(t, keys)
	for range 5 {
		r.expect("relay", "false")
	}
	if n := sim.Requests("/rpc/Shelly.GetStatus"); n != 6 {
		t.Errorf("five reads took %d requests, want one challenge among them", n)
	}
	newRig(t, keys).expect("relay", "false") // which outdates the first one's nonce
	testkit.Must(t, r.write(true))
	if n := sim.Requests("/rpc/Switch.Set"); n != 1 {
		t.Errorf("the order was sent %d times", n)
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	t.Parallel()
	elsewhere := simulate(t, esp32sim.Options{Firmware: esp32sim.Tasmota})
	host := handled(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+elsewhere.Addr().String()+r.RequestURI, http.StatusTemporaryRedirect)
	})
	newRig(t, entry(esp32sim.Tasmota, host)).expectUnreachable("relay", "redirects are not followed")
	r := newRig(t, "firmware: tasmota, host: '"+host+"', "+sameNames[esp32sim.Tasmota])
	r.expect("relay cable0_p1", "device_refused device_refused")
	if err := r.write(true); err == nil {
		t.Error("a redirect passed for an acknowledgement")
	}
	if n := elsewhere.Requests(""); n != 0 {
		t.Errorf("%d requests followed the redirect", n)
	}
}

func TestAnEndlessReplyIsCutOff(t *testing.T) {
	eachFirmware(t, func(t *testing.T, f esp32sim.Firmware) {
		var inHeader atomic.Bool
		host := handled(t, func(w http.ResponseWriter, _ *http.Request) {
			if inHeader.Load() {
				w.Header().Set("Padding", strings.Repeat("x", 1<<17))
			}
			for err := error(nil); err == nil; {
				_, err = w.Write([]byte(strings.Repeat(" \n", 1000)))
			}
		})
		r := newRig(t, entry(f, host))
		r.expectUnreachable("relay", "more than 65536 bytes")
		inHeader.Store(true)
		r.expectUnreachable("relay", "more than 65536 bytes")
	})
}

func TestATasmotaThatHangsUpGetsTheLikelyCause(t *testing.T) {
	t.Parallel()
	host := handled(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	newRig(t, entry(esp32sim.Tasmota, host)).expectUnreachable("relay", "SetOption128")
}

func TestAnOldESPHomeTakesObjectIDs(t *testing.T) {
	t.Parallel()
	sim := simulate(t, esp32sim.Options{Firmware: esp32sim.ESPHome, Version: "2025.6.0"})
	byName := newRig(t, entry(esp32sim.ESPHome, sim.Addr()))
	samples, err := byName.Read(t.Context(), "m", []string{"cable0_p1"})
	testkit.Must(t, err)
	testkit.Contains(t, samples[0].Fault.Message, `"Probe 1"`, "object id")
	expectNotWritten(t, byName.write(true), "404")

	r := newRig(t, fmt.Sprintf("firmware: esphome, host: '%v', %s", sim.Addr(), points("relay", "running", "probe_1", "probe_2", "probe_3")))
	testkit.Must(t, r.write(true))
	r.expect("cable0_p2 relay_feedback", "22 true")
}

func TestOddRepliesBecomeFaultsOfTheirOwnPoints(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		firmware, points, want string
		replies                map[string]string
	}{
		{"esphome", "a: {temperature: A}, b: {temperature: B}, c: {temperature: C}, d: {input: 'D?x#'}, e: {sensor: E}, f: {temperature: F}",
			"26.85 bad_reading bad_reading bad_reading 4.25 sensor_fault", map[string]string{
				"/sensor/A": `{"value": 300, "state": "300 K"}`, "/sensor/B": `{"value": 40, "state": "40 %"}`, "/sensor/C": `{"value": NaN}`,
				"/binary_sensor/D%3Fx%23": `{"value": "false"}`, "/sensor/E": `{"value": 4.25, "state": "4.3 A"}`, "/sensor/F": `{"value": 0, "state": "NA"}`,
			}},
		{"tasmota", "a: {switch: 1}, b: {switch: 2}, c: {temperature: BME280}, d: {temperature: AM2301}, e: {sensor: ENERGY.Power}, f: {input: 1}",
			"true sensor_missing 25 sensor_fault bad_reading bad_reading", map[string]string{
				"/cm?cmnd=Power1": `{"POWER1": "ON"}`, "/cm?cmnd=Power2": `{"POWER": "ON"}`,
				"/cm?cmnd=Status%2010": `{"StatusSNS": {"Time": "1970-01-01T00:00:09", "Switch1": "AUS", "BME280": {"Temperature": 77.0},
					"AM2301": {"Temperature": null}, "ENERGY": {"Power": [1, 2]}, "TempUnit": "F"}}`,
			}},
		{"tasmota", "a: {temperature: 012345678901}, b: {temperature: 0000000001E5}, c: {temperature: BME280}", "bad_reading bad_reading sensor_missing", map[string]string{
			"/cm?cmnd=Status%2010": `{"StatusSNS": {"Top": {"Id": "012345678901", "Temperature": 77}, "Foot": {"Id": "0000000001E5", "Temperature": 77}}}`,
		}},
		{"shelly", "a: {switch: 0}, b: {input: 0}, c: {temperature: 100}, d: {temperature: 101}, e: {sensor: 'switch:0.aenergy.total'}, f: {switch: 1}",
			"false sensor_fault sensor_fault sensor_missing 6.532 sensor_fault", map[string]string{
				"/rpc/Shelly.GetStatus": `{"switch:0": {"output": false, "errors": ["overtemp"], "aenergy": {"total": 6.532}}, "switch:1": {},
					"input:0": {"state": null}, "temperature:100": {"tC": 125, "errors": ["out_of_range"]}}`,
			}},
		{"shelly", "a: {switch: 0}", "bad_reading", map[string]string{"/rpc/Shelly.GetStatus": `<html>`}},
	} {
		r := newRig(t, fmt.Sprintf("firmware: %s, host: '%s', points: {%s}", c.firmware, canned(t, c.replies), c.points))
		r.expect("a b c d e f"[:2*len(strings.Fields(c.want))-1], c.want)
	}
}
