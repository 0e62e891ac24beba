package lan

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Nothing here opens a socket.

func TestTheRangeGuard(t *testing.T) {
	for text, want := range map[string]string{
		"192.168.1.0/24": "192.168.1.0/24: 254", " 192.168.1.77/24 ": "192.168.1.0/24: 254", "10.1.7.255/22": "10.1.4.0/22: 1022",
		"172.31.255.254/31": "172.31.255.254/31: 2", "127.0.0.1": "127.0.0.1/32: 1", "172.16.0.0/30": "172.16.0.0/30: 2",

		"10.0.0.0/21": "too wide", "192.168.0.0/16": "too wide", "0.0.0.0/0": "too wide",
		"172.15.255.0/24": "not private", "172.32.0.0/24": "not private", "11.0.0.0/24": "not private", "203.0.113.5": "not private",
		"169.254.0.0/24": "not private", "100.64.0.0/24": "not private", "224.0.0.0/24": "not private", "0.0.0.0/24": "not private",
		"fd00::/120": "not an IPv4", "::ffff:10.0.0.0/120": "not an IPv4", "010.0.0.0/24": "not an IPv4", "10.0.0.0/33": "not an IPv4",
		"": "not an IPv4", "localhost": "not an IPv4", "10.0.0.1-10.0.0.9": "not an IPv4",
	} {
		subnet, err := ParseSubnet(text)
		got := fmt.Sprintf("%v: %d", subnet, len(subnet.Hosts(80)))
		if err != nil && subnet.Hosts(80) == nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}

func TestEveryAddressOfEveryAllowedRangeIsPrivate(t *testing.T) {
	allowed := 0
	for n := range 1 << 22 {
		prefix := netip.PrefixFrom(netip.AddrFrom4([4]byte{byte(n >> 14), byte(n >> 6), byte(n << 2), 0}), widestBits)
		if n%64 != 0 && n%64 != 63 { // the first and the last of each /16
			continue
		}
		if _, err := allow(prefix); err == nil {
			allowed++
			if last := netip.AddrFrom4([4]byte{byte(n >> 14), byte(n >> 6), byte(n<<2 | 3), 255}); !last.IsPrivate() && !last.IsLoopback() {
				t.Fatalf("%v is allowed", prefix)
			}
		}
	}
	if want := 2 * (256 + 256 + 16 + 1); allowed != want {
		t.Errorf("%d ranges are allowed, want %d", allowed, want)
	}
	if _, err := Around(netip.MustParseAddr("203.0.113.5")); err == nil {
		t.Error("a public address has a subnet to sweep")
	}
}

func TestASweepIsBoundedInTimeAndConcurrency(t *testing.T) {
	for each, wantComplete := range map[time.Duration]bool{ConnectTimeout: true, time.Hour: false} {
		synctest.Test(t, func(t *testing.T) {
			subnet, _ := ParseSubnet("127.0.0.0/22")
			var mu sync.Mutex
			var now, most, visited int
			count := func(by int) {
				mu.Lock()
				defer mu.Unlock()
				now, visited = now+by, visited+max(by, 0)
				most = max(most, now)
			}
			began := time.Now()
			complete := Sweep(t.Context(), subnet.Hosts(1), func(ctx context.Context, _ netip.AddrPort) {
				count(1)
				defer count(-1)
				select {
				case <-time.After(each):
				case <-ctx.Done():
				}
			})
			if complete != wantComplete || complete != (visited == 1022) || most != Parallel || time.Since(began) > Longest {
				t.Errorf("complete %v: %d visits, %d at once, in %v", complete, visited, most, time.Since(began))
			}
		})
	}
}

func TestAnAddressHasOneUserAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turns Turns
		var users sync.WaitGroup
		began := time.Now()
		for i := range 20 {
			users.Go(func() {
				release, _ := turns.Take(t.Context(), netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i%2)))
				time.Sleep(time.Second)
				release()
			})
		}
		synctest.Wait()
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := turns.Take(impatient, netip.AddrPortFrom(netip.IPv6Loopback(), 0))
		users.Wait()
		if err == nil || time.Since(began) != 10*time.Second || len(turns.held) != 0 {
			t.Errorf("%v after %v, with %d held", err, time.Since(began), len(turns.held))
		}
	})
}

func TestOnlyOneLabelUnderLocalIsMDNS(t *testing.T) {
	for name, want := range map[string]bool{
		"silo3.local": true, "Silo-3.LOCAL": true, "silo3.corp.local": false, "silo3": false, "main fan.local": false, strings.Repeat("a", 64) + ".local": false,
	} {
		if IsMDNS(name) != want {
			t.Errorf("IsMDNS(%q) is not %v", name, want)
		}
	}
}
