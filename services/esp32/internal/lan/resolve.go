package lan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/net/ipv4"
)

// Wi-Fi does not repeat a multicast that was lost, so a query is sent a few times.
const (
	queries       = 3
	queryPatience = 700 * time.Millisecond
)

var (
	mdnsGroup = netip.MustParseAddrPort("224.0.0.251:5353")
	mdnsName  = regexp.MustCompile(`(?i)^[a-z0-9_-]{1,63}\.local$`)
)

// IsMDNS reports whether name is one label under .local. Longer names there
// belong to a company's own DNS.
func IsMDNS(name string) bool { return mdnsName.MatchString(name) }

// Resolver turns a host into an address. A static binary cannot leave mDNS to
// the system, so it asks by itself.
type Resolver struct {
	// Responder is asked instead of the multicast group, if it is set.
	Responder netip.AddrPort
}

// Lookup returns the address of host, which may be one already.
func (r Resolver) Lookup(ctx context.Context, host string) (netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return addr, nil
	}
	if IsMDNS(host) {
		addr, err := r.query(ctx, host+".")
		if err != nil {
			err = fmt.Errorf("mDNS gave no address for %s: %w", host, err)
		}
		return addr, err
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	if err != nil {
		return netip.Addr{}, err
	}
	return addrs[0].Unmap(), nil
}

// query is the one-shot query of RFC 6762, section 5.1. It comes from a port
// other than 5353, so it is answered by unicast, and needs no listener.
func (r Resolver) query(ctx context.Context, name string) (netip.Addr, error) {
	question, err := (&dnsmessage.Message{
		Header:    dnsmessage.Header{ID: uint16(rand.Uint32())},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}},
	}).Pack()
	if err != nil {
		return netip.Addr{}, err
	}
	conn, err := net.ListenUDP("udp4", nil)
	if err != nil {
		return netip.Addr{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	packet := make([]byte, 9000)
	for range queries {
		if err := errors.Join(r.send(conn, question), conn.SetReadDeadline(time.Now().Add(queryPatience))); err != nil {
			return netip.Addr{}, cmp.Or(ctx.Err(), err)
		}
		for {
			n, err := conn.Read(packet)
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			} else if err != nil {
				return netip.Addr{}, cmp.Or(ctx.Err(), err)
			}
			if addr, ok := addressIn(packet[:n], name); ok {
				return addr, nil
			}
		}
	}
	return netip.Addr{}, errors.New("nothing answered")
}

// send asks on every interface, since a gateway's modules are seldom behind its default route.
func (r Resolver) send(conn *net.UDPConn, question []byte) error {
	if r.Responder.IsValid() {
		_, err := conn.WriteToUDPAddrPort(question, r.Responder)
		return err
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	const usable = net.FlagUp | net.FlagMulticast
	err = errors.New("no network interface takes multicast")
	for _, i := range interfaces {
		if i.Flags&usable == usable && ipv4.NewPacketConn(conn).SetMulticastInterface(&i) == nil {
			if _, failed := conn.WriteToUDPAddrPort(question, mdnsGroup); failed == nil {
				err = nil
			}
		}
	}
	return err
}

func addressIn(packet []byte, name string) (netip.Addr, bool) {
	var reply dnsmessage.Message
	if reply.Unpack(packet) != nil || !reply.Response {
		return netip.Addr{}, false
	}
	for _, answer := range reply.Answers {
		// A time to live of zero withdraws the record.
		if a, ok := answer.Body.(*dnsmessage.AResource); ok && answer.Header.TTL > 0 && strings.EqualFold(answer.Header.Name.String(), name) {
			return netip.AddrFrom4(a.A), true
		}
	}
	return netip.Addr{}, false
}
