package e2e

import (
	"crypto/rand"
	"encoding/json"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/bus"
)

// rogue stands where the policy would, with its login and its key, and sends
// the driver whatever a test crafts.
type rogue struct {
	*plant
	conn    *bus.Conn
	results chan []byte
}

// startRogue runs the broker and the driver, and no real policy.
func startRogue(t *testing.T, driverFlags ...string) *rogue {
	t.Helper()
	t.Parallel()
	p := newPlant(t)
	p.serve("broker")
	p.serve("modbus", driverFlags...)
	return p.rogue()
}

func (p *plant) rogue() *rogue {
	r := &rogue{plant: p, results: make(chan []byte, 100)}
	r.conn = p.connect(contracts.Policy, func(c *bus.Conn) {
		c.Subscribe(func(m bus.Message) { r.results <- m.Payload }, contracts.ChannelEvent, "modbus", contracts.EventResult)
	}).Conn
	return r
}

// sign signs with the key of one principal, under the name of another or the same.
func (p *plant) sign(name, keyOf string, message contracts.Signable) contracts.Envelope {
	p.t.Helper()
	envelope, err := contracts.Sign(name, p.credentials(keyOf).PrivateKey, message)
	testkit.Must(p.t, err)
	return envelope
}

func speedRequest(principal string, speed int64) contracts.Request {
	return contracts.Request{
		Origin: contracts.Origin{ID: rand.Text(), Site: "mill", Principal: principal, Time: time.Now()},
		Device: "mixer", Action: contracts.ActionWrite, Point: "speed", Value: contracts.Int(speed), OperatorID: "test", Reason: "a test",
	}
}

// plan has the driver plan a request, and returns the permit that the policy would sign.
func (r *rogue) plan(request contracts.Envelope) contracts.Permit {
	r.t.Helper()
	testkit.Until(r.t, "the driver is online", func() bool { return r.conn.Presence("modbus").Online })
	prepare, err := json.Marshal(contracts.Prepare{Request: request, Nonce: rand.Text()})
	testkit.Must(r.t, err)
	answer, err := r.conn.CallSigned(r.t.Context(), "modbus", prepare, contracts.ChannelPlan, "modbus")
	testkit.Must(r.t, err)
	if answer.Error != nil {
		r.t.Fatal(answer.Error)
	}
	return contracts.Permit{
		Request: request, Plan: contracts.Digest(answer.Result), Ticket: decode[contracts.Plan](r.t, string(answer.Result)).Ticket,
		Deadline: contracts.Millis(contracts.TicketLife),
	}
}

// planSpeed is plan for an honest request from claude.
func (r *rogue) planSpeed(speed int64) contracts.Permit {
	r.t.Helper()
	return r.plan(r.sign("claude", "claude", speedRequest("claude", speed)))
}

func (r *rogue) countersign(permit contracts.Permit) contracts.Envelope {
	return r.sign(contracts.Policy, contracts.Policy, permit)
}

func (r *rogue) send(permit contracts.Envelope) {
	r.t.Helper()
	testkit.Must(r.t, r.conn.Publish(permit.Bytes(), contracts.ChannelPermit, "modbus"))
}

// expectResult takes the driver's next result, and verifies its signature.
func (r *rogue) expectResult(permit contracts.Permit, want contracts.Status) contracts.Result {
	r.t.Helper()
	result, err := bus.Verify[contracts.Result](r.conn, "modbus", receive(r.t, r.results))
	testkit.Must(r.t, err)
	if result.Ticket != permit.Ticket || result.Status != want {
		r.t.Fatalf("the ticket %s should be %s, and the driver reports %+v (%v)", permit.Ticket, want, result, result.Error)
	}
	return result
}

// expectRefusal waits for the driver to log that it cannot trust a permit.
func (r *rogue) expectRefusal(cause string) {
	r.t.Helper()
	driver := r.services["modbus"]
	driver.await(&driver.stderr, "permit refused")
	driver.await(&driver.stderr, cause)
}

// expectOnly sends a proper permit behind all that went before, and expects
// the device to have seen just the earlier writes and that one. So the driver
// was able to write, and has had its chance to.
func (r *rogue) expectOnly(earlier ...uint16) {
	r.t.Helper()
	permit := r.planSpeed(7)
	r.send(r.countersign(permit))
	r.expectResult(permit, contracts.StatusApplied)
	r.expectWrites(append(earlier, 7)...)
}

func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(patience):
		t.Fatal("nothing has arrived")
	}
	return v
}
