package e2e

import (
	"net"
	"os"
	"sync/atomic"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
)

func listen(t testing.TB) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

var lastPort atomic.Int32

// freeAddress is for a server that cannot be given port 0, or that restarts. It is below the ports
// that the system hands out, which any other socket could take while the server is not listening.
func freeAddress(t testing.TB) (address *net.TCPAddr) {
	testkit.Eventually(t, func() error {
		address = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 20000 + (os.Getpid()*512+int(lastPort.Add(1)))%10000}
		listener, err := net.ListenTCP("tcp", address)
		if err != nil {
			return err
		}
		return listener.Close()
	})
	return address
}
