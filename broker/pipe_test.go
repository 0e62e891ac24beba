package broker

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
)

func TestAPipeBehavesAsASocket(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b := newPipe()
		return a, b, func() { _, _ = a.Close(), b.Close() }, nil
	})
}

func TestAPipeThatIsNotReadHoldsNoMoreThanItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writer, _ := newPipe()
		err := writer.SetWriteDeadline(time.Now().Add(writeTimeout))
		total, block := 0, make([]byte, 1<<10)
		for err == nil && total <= mostPiped {
			var n int
			n, err = writer.Write(block)
			total += n
		}
		if total != mostPiped || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("it took %d bytes, and then gave %v", total, err)
		}
	})
}
