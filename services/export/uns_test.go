package export

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/mqttclient"
)

func startMosquitto(t *testing.T) mqttclient.Broker {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	testkit.Must(t, free.Close())
	file := filepath.Join(t.TempDir(), "mosquitto.conf")
	testkit.Must(t, os.WriteFile(file, fmt.Appendf(nil, "user root\nlistener %d 127.0.0.1\nallow_anonymous true\n", free.Addr().(*net.TCPAddr).Port), 0o644))
	broker := exec.CommandContext(t.Context(), testkit.Program(t, "mosquitto"), "-c", file)
	testkit.Must(t, broker.Start())
	t.Cleanup(func() { _ = broker.Wait() })
	testkit.Eventually(t, func() error {
		conn, err := net.Dial("tcp", free.Addr().String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return mqttclient.Broker{URL: "mqtt://" + free.Addr().String()}
}

// withoutMQTT5 stands before a broker, and refuses that version as one of 3.1.1 must.
func withoutMQTT5(t *testing.T, b mqttclient.Broker) mqttclient.Broker {
	front, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	t.Cleanup(func() { _ = front.Close() })
	go func() {
		for near, err := front.Accept(); err == nil; near, err = front.Accept() {
			go func() {
				defer near.Close()
				in := bufio.NewReader(near)
				if head, err := in.Peek(9); err != nil || head[8] == 5 {
					_, _ = near.Write([]byte{0x20, 2, 0, 1})
				} else if far, err := net.Dial("tcp", b.Address()); err == nil {
					defer far.Close()
					go func() { _, _ = io.Copy(near, far) }()
					_, _ = io.Copy(far, in)
				}
			}()
		}
	}()
	return mqttclient.Broker{URL: "mqtt://" + front.Addr().String()}
}

// subscribe returns how many messages of the reading have come to a new subscriber.
func subscribe(t *testing.T, b mqttclient.Broker) *atomic.Int32 {
	var count atomic.Int32
	conn, err := mqttclient.Dial(t.Context(), b, nil, func(mqttclient.Message) { count.Add(1) })
	testkit.Must(t, err)
	t.Cleanup(conn.Close)
	_, err = conn.Subscribe(t.Context(), "acme/tank/level")
	testkit.Must(t, err)
	testkit.Must(t, conn.Ping(t.Context()))
	return &count
}

func TestAGoodReadingDoesNotOutliveTheService(t *testing.T) {
	for _, hasMQTT5 := range []bool{true, false} {
		t.Run(fmt.Sprint("MQTT 5: ", hasMQTT5), func(t *testing.T) {
			t.Parallel()
			b := startMosquitto(t)
			if !hasMQTT5 {
				b = withoutMQTT5(t, b)
			}
			early, n := subscribe(t, b), &namespace{root: "acme", expiry: 3 * time.Second, log: testkit.Logger(t)}
			conn, _, err := n.connect(t.Context(), b, nil)
			testkit.Must(t, err)
			defer conn.Close()
			level := reading{device: "tank", point: "level", value: contracts.Int(5), quality: contracts.QualityGood, time: time.Now()}
			testkit.Must(t, publish(t.Context(), conn, n.all(&config.Plant{}, []reading{level})))
			testkit.Until(t, "it is renewed past its first expiry", func() bool {
				testkit.Must(t, publish(t.Context(), conn, n.changes(nil)))
				return early.Load() >= 4
			})
			if isKept := subscribe(t, b).Load() > 0; isKept != hasMQTT5 {
				t.Errorf("while it is renewed, the broker keeps it: %v", isKept)
			}
			testkit.Until(t, "the broker has dropped it", func() bool { return subscribe(t, b).Load() == 0 })
		})
	}
}
