package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/fleetlink"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
)

// releasedFleet is a folder with what make-fleet.sh has packed.
type releasedFleet struct {
	t   *testing.T
	dir string
}

func unpackFleet(t *testing.T) releasedFleet {
	skipOnMosquitto(t)
	t.Parallel()
	f := releasedFleet{t, t.TempDir()}
	start(t, exec.Command(testkit.Program(t, "tar"), "-xzf", filepath.Join(released, "fleet.tar.gz"), "-C", f.dir)).succeeds()
	return f
}

func (f releasedFleet) text(name string) string { return strings.TrimSpace(readFile(f.t, f.dir, name)) }

// plant is the site or the centre.
func (f releasedFleet) plant(name string) *plant {
	dir := filepath.Join(f.dir, name)
	return &plant{t: f.t, dir: dir, store: identity.Store{Dir: state.Dir(filepath.Join(dir, ".plantbus")), Site: "mill"}, token: f.text("token")}
}

// expectCopy asks a centre for what the site had sent when its link was cut.
func (f releasedFleet) expectCopy(hq *centre) {
	then := map[string]any{"since": f.text("since.time"), "until": f.text("cut.time")}
	hq.await(`"id":"rule:fast"`, "get_alarm_history", "mill", then)
	then["device"], then["register"] = "plc", "speed"
	testkit.Contains(f.t, hq.await(`"max":1500`, "get_history", "mill", then), `"min":100`, `"unit":"RPM"`)
	testkit.Until(f.t, "the centre has the site's log", func() bool {
		return strings.TrimSpace(hq.cli("fleet", "audit", "mill").succeeds()) == f.text("audit.jsonl")
	})
}

func TestTheFirstReleasesCentreKeepsItsCopiesAndItsSiteItsBuffer(t *testing.T) {
	f := unpackFleet(t)
	hq, site := &centre{plant: f.plant("centre")}, f.plant("site")
	hq.start()
	f.expectCopy(hq)
	cut := map[string]any{"device": "plc", "register": "speed", "since": f.text("cut.time"), "until": f.text("until.time")}
	if text := hq.call("get_history", "mill", cut); strings.Contains(text, `"min":1400`) {
		t.Fatalf("the centre already has what should be in the buffer: %s", text)
	}

	dead := fmt.Sprint(deadPLC(t).Port)
	site.configure(strings.NewReplacer("${MODBUS_PORT}", dead, "${ADS_PORT}", dead, "${HUB_URL}", hq.at.Hub).Replace(readFile(t, site.configFile())))
	site.up()
	hq.await(`"min":1400`, "get_history", "mill", cut)
	testkit.Contains(t, hq.awaitLog(site), f.text("audit.jsonl"), `"value":1400`)
	hq.await(`"audit_log":"intact"`, "list_plants", "hq", nil)
}

// sent reads the messages out of the bytes that the site had sent to its hub.
func (f releasedFleet) sent() (messages []*nats.Msg) {
	wire := bufio.NewReader(strings.NewReader(readFile(f.t, f.dir, "sent.nats")))
	for line, err := wire.ReadString('\n'); err == nil; line, err = wire.ReadString('\n') {
		var subject, reply string
		var headerSize, size int
		if _, err := fmt.Sscanf(line, "HPUB %s %s %d %d", &subject, &reply, &headerSize, &size); err != nil {
			continue
		}
		body := make([]byte, size)
		_, err = io.ReadFull(wire, body)
		header, notHeader := nats.DecodeHeadersMsg(body[:headerSize])
		testkit.Must(f.t, errors.Join(err, notHeader))
		messages = append(messages, &nats.Msg{Subject: subject, Header: header, Data: body[headerSize:]})
	}
	return messages
}

// redate changes nothing of a report but its time, since a centre refuses an old one. It signs as that release did.
func redate(t *testing.T, m *nats.Msg, key ed25519.PrivateKey) (report string) {
	unpacker, err := gzip.NewReader(bytes.NewReader(m.Data))
	testkit.Must(t, err)
	text, err := io.ReadAll(unpacker)
	testkit.Must(t, err)
	report = regexp.MustCompile(`^\{"ts":"[^"]+"`).ReplaceAllString(string(text), `{"ts":"`+time.Now().Format(time.RFC3339Nano)+`"`)
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, err = io.WriteString(packer, report)
	testkit.Must(t, errors.Join(err, packer.Close()))
	signed := contracts.SigningBytes("application/vnd.plantbus.uplink.v1+gzip", fmt.Appendf(nil, "%s %x", m.Subject, sha256.Sum256(packed.Bytes())))
	m.Data = packed.Bytes()
	m.Header.Set("Plantbus-Signature", base64.StdEncoding.EncodeToString(ed25519.Sign(key, signed)))
	return report
}

func TestASiteOnTheFirstReleaseStillReportsToACentre(t *testing.T) {
	f := unpackFleet(t)
	hq, key := &centre{plant: f.plant("centre")}, f.plant("site").credentials("uplink").PrivateKey
	testkit.Must(t, os.RemoveAll(string(hq.store.Dir)))
	hq.cli("init").succeeds()
	hq.token = strings.TrimSpace(hq.cli("agent", "add", "claude").succeeds())
	hq.cli("fleet", "add", filepath.Join(f.dir, "card.json")).succeeds()
	hq.start()
	conn, err := fleetlink.Hub{URLs: []string{hq.at.Hub}}.Dial(t.Context(), key, testkit.Logger(t), func(error) {})
	testkit.Must(t, err)
	defer conn.Close()
	send := func(m *nats.Msg) (answer string) {
		testkit.Eventually(t, func() error {
			reply, err := conn.RequestMsg(m, patience)
			if err == nil {
				answer = string(reply.Data)
			}
			return err
		})
		return answer
	}
	var last *nats.Msg
	for _, m := range f.sent() {
		if strings.HasSuffix(m.Subject, ".data") {
			testkit.Contains(t, send(m), `"stream":"PLANTBUS"`, `"seq":`)
			continue
		}
		// Unless the receipt names the catalog as the site does, that is sent for ever.
		report := redate(t, m, key)
		if receipt := send(m); strings.Contains(receipt, "refusal") || strings.Contains(report, `"catalog":`) && !strings.Contains(receipt, regexp.MustCompile(`"catalog_digest":"\w+"`).FindString(report)) {
			t.Fatalf("the receipt is %s, for %s", receipt, report)
		}
		last = m
	}
	f.expectCopy(hq)
	for tool, want := range map[string]string{"list_devices": `"name":"plc"`, "list_motors": `"motor_id":"belt"`, "get_active_alerts": "rule:fast", "get_overview": "held point"} {
		testkit.Until(t, tool+" has "+want, func() bool {
			redate(t, last, key) // or the site would count as cut off
			send(last)
			return strings.Contains(hq.call(tool, "mill", nil), want)
		})
	}
	testkit.Contains(t, send(last), fmt.Sprintf(`"records":%d,`, strings.Count(f.text("audit.jsonl"), "\n")+1), `"challenge":`)
	testkit.Contains(t, hq.call("list_plants", "hq", nil), `"audit_log":"intact"`)
}
