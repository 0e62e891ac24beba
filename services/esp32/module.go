package esp32

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/plantbus/plantbus/services/esp32/internal/firmware"
)

// always makes a visit check the module's id, however lately that was done.
var always time.Time

// module is a profile, and the contact with it.
type module struct {
	*profile
	driver *driver
	// lost wakes the search.
	lost chan struct{}

	// turn is held for a visit, and guards the fields under it.
	turn         chan struct{}
	client       firmware.Client
	checkedAt    time.Time
	thermometers thermometers

	mu      sync.Mutex
	contact contact
}

// contact is where a module is thought to be, and how that has been going.
type contact struct {
	// address is unset while the host's name has to be resolved.
	address  netip.Addr
	identity firmware.Identity
	answers  bool
	// failures counts the visits in a row that did not reach the module.
	failures int
	// sweeps counts those made since it last answered, and note is what the last search came to.
	sweeps int
	note   string
}

func newModule(d *driver, p *profile) *module {
	m := &module{profile: p, driver: d, lost: make(chan struct{}, 1), turn: make(chan struct{}, 1), thermometers: thermometers{}}
	// Only an id can show that the module is still where it was last time.
	if p.keys.DeviceID != "" {
		m.contact.address = m.known().Address
	}
	return m
}

func (m *module) known() record {
	known := m.driver.memory.get(m.spec.Name)
	if known.Host != m.host {
		known.Address = netip.Addr{}
	}
	return known
}

func (m *module) remember(change func(*record)) {
	changed, err := m.driver.memory.update(m.spec.Name, change)
	if err != nil {
		m.driver.log.Error("what is known of a module cannot be saved, so a probe that is lost before the next start would not be missed", "device", m.spec.Name, "cause", err)
	}
	if changed {
		signal(m.driver.changed)
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// withContact returns the contact, after change if there is one.
func (m *module) withContact(change func(*contact)) contact {
	m.mu.Lock()
	defer m.mu.Unlock()
	if change != nil {
		change(&m.contact)
	}
	return m.contact
}

func (m *module) newClient(addr netip.Addr) firmware.Client {
	return firmware.Client{Address: netip.AddrPortFrom(addr, m.port), User: m.keys.User, Password: m.keys.Password, Timeout: m.keys.Timeout}
}

// visit calls do when it is this caller's turn, and the module has given its id
// later than since. Two modules can trade addresses between polls with no request
// failing, so each read passes the time at which it began.
func (m *module) visit(ctx context.Context, since time.Time, do func(*firmware.Client) error) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	addr, err := m.locate(ctx)
	if err != nil {
		return m.lose(m.host, err)
	}
	if addr != m.client.Address.Addr() {
		m.client, m.checkedAt = m.newClient(addr), time.Time{}
	}
	where := hostText(addr.String(), m.port)
	release, err := m.driver.addresses.Take(ctx, m.client.Address)
	if err != nil {
		return err
	}
	defer release()
	if since.IsZero() || !m.checkedAt.After(since) {
		if err := m.checkIdentity(ctx); err != nil {
			return m.lose(where, err)
		}
	}
	if err = do(&m.client); err != nil && firmware.Fault(err) == nil {
		return m.lose(where, err)
	}
	m.withContact(func(c *contact) { c.answers, c.failures, c.sweeps, c.note = true, 0, 0, "" })
	m.remember(func(r *record) { r.Host, r.Address = m.host, addr })
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	return nil
}

func (m *module) locate(ctx context.Context) (netip.Addr, error) {
	if addr := m.withContact(nil).address; addr.IsValid() {
		return addr, nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.keys.Timeout)
	defer cancel()
	addr, err := m.driver.resolver.Lookup(ctx, m.host)
	if err != nil {
		return addr, err
	}
	return m.withContact(func(c *contact) {
		if !c.address.IsValid() { // or the search has found it meanwhile
			c.address = addr
		}
	}).address, nil
}

func (m *module) checkIdentity(ctx context.Context) error {
	// A SiloScan is asked even without an id, for its version.
	if m.keys.DeviceID == "" && !m.isSiloScan() {
		return nil
	}
	identity, err := m.firmware.Identify(ctx, &m.client)
	if err != nil {
		return err
	}
	if m.keys.DeviceID != "" && !identity.Is(m.keys.DeviceID) {
		return fmt.Errorf("the module there is %.64q, not %q", identity.ID, m.keys.DeviceID)
	}
	m.checkedAt = time.Now()
	m.withContact(func(c *contact) { c.identity = identity })
	if m.isSiloScan() {
		m.remember(func(r *record) { r.Version = fmt.Sprintf("%.32s", identity.Version) })
	}
	return nil
}

// lose is called with the turn held.
func (m *module) lose(where string, cause error) error {
	m.checkedAt = time.Time{}
	clear(m.thermometers) // the module may have lost power
	note := m.withContact(func(c *contact) {
		c.answers, c.failures = false, c.failures+1
		if m.keys.DeviceID == "" {
			c.address = netip.Addr{}
		}
	}).note
	signal(m.lost)
	return fmt.Errorf("%s: %w%s", where, cause, note)
}
