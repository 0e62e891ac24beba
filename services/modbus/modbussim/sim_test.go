package modbussim

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
)

func start(t *testing.T, options Options) *Server {
	server, err := Listen(options)
	testkit.Must(t, err)
	t.Cleanup(func() { server.Close() })
	VirtualPLC(server.Unit(1))
	return server
}

func dial(t *testing.T, server *Server) net.Conn {
	conn, err := net.Dial("tcp", server.Addr().String())
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	testkit.Must(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	return conn
}

// ask sends a PDU to unit 1, and returns the reply's.
func ask(t *testing.T, conn net.Conn, pdu string) string {
	data, err := hex.DecodeString(strings.ReplaceAll(pdu, " ", ""))
	testkit.Must(t, err)
	_, err = conn.Write(append([]byte{0, 1, 0, 0, 0, byte(1 + len(data)), 1}, data...))
	testkit.Must(t, err)
	reply, err := readTCP(bufio.NewReader(conn))
	testkit.Must(t, err)
	return fmt.Sprintf("%X", reply.pdu)
}

func TestMbpollReadsAndWritesTheSimulator(t *testing.T) {
	program, server := testkit.Program(t, "mbpoll"), start(t, Options{})
	server.Unit(2).Set(HoldingRegisters, 0, 0x4366, 0x199A)
	values := regexp.MustCompile(`(?m)^\[\d+\]:\s+(\S+)`)
	for _, c := range [][2]string{
		{"-t 4 -r 98 -c 2 127.0.0.1", "198 199"}, {"-t 3 -r 0 -c 2 127.0.0.1", "200 201"},
		{"-t 0 -r 0 -c 9 127.0.0.1", "0 1 0 1 0 1 0 1 0"}, {"-t 1 -r 0 -c 3 127.0.0.1", "1 0 1"},
		{"-a 2 -t 4:float -B -r 0 127.0.0.1", "230.1"},
		{"-t 4 -r 5 127.0.0.1 7", ""}, {"-t 4 -r 6 127.0.0.1 8 9", ""}, {"-t 4 -r 5 -c 4 127.0.0.1", "7 8 9 108"},
		{"-t 0 -r 0 127.0.0.1 1", ""}, {"-t 0 -r 1 127.0.0.1 0 1", ""}, {"-t 0 -r 0 -c 3 127.0.0.1", "1 0 1"},
		{"-t 4 -r 99 -c 2 127.0.0.1", "Illegal data address"},
	} {
		output, err := exec.Command(program, strings.Fields(fmt.Sprintf("-1 -0 -o 10 -p %d %s", server.Addr().Port, c[0]))...).CombinedOutput()
		var got []string
		for _, match := range values.FindAllStringSubmatch(string(output), -1) {
			got = append(got, match[1])
		}
		if err == nil && strings.Join(got, " ") != c[1] || err != nil && !strings.Contains(string(output), "failed: "+c[1]+"\n") {
			t.Errorf("mbpoll %s: %v\n%s", c[0], err, output)
		}
	}
}

func TestMalformedRequestsGetTheirExceptions(t *testing.T) {
	conn := dial(t, start(t, Options{}))
	for pdu, want := range map[string]string{
		"03 0000 0001": "03020064", "03 0000 007E": "8303", "03 0000 0000": "8303", "03 00": "8303", "01 0000 07D1": "8103",
		"03 FFFF 0002": "8302", "05 0000 0001": "8503", "10 0000 0002 02 0001": "9003", "16 0000 0000": "9603",
		"08 0000 0000": "8801", "2B 0E 04 02": "2B0E04820000010203312E30", "2B 0E 04 07": "AB02",
	} {
		if got := ask(t, conn, pdu); got != want {
			t.Errorf("%s was answered with %s, want %s", pdu, got, want)
		}
	}
}

func TestASingleConnectionDeviceTurnsASecondAway(t *testing.T) {
	server := start(t, Options{SingleConnection: true})
	ask(t, dial(t, server), "03 0000 0001")
	if _, err := dial(t, server).Read(make([]byte, 1)); !errors.Is(err, io.EOF) || server.MostConnections() != 2 {
		t.Errorf("the second client got %v, and %d were counted", err, server.MostConnections())
	}
}

func TestFeedbackFollowsUntilItsWireBreaks(t *testing.T) {
	server := start(t, Options{})
	unit, conn := server.Unit(1), dial(t, server)
	unit.Connect(Cell{Coils, 0}, Cell{DiscreteInputs, 0}, time.Millisecond)
	ask(t, conn, "05 0000 FF00")
	testkit.Until(t, "the feedback is on", func() bool { return unit.Get(DiscreteInputs, 0) == 1 })
	unit.Disconnect(Cell{Coils, 0})
	ask(t, conn, "05 0000 0000")
	if unit.Get(Coils, 0) != 0 || len(unit.pending) != 0 || unit.Get(DiscreteInputs, 0) != 1 {
		t.Error("the feedback followed a broken wire")
	}
}

func TestTheFactorySensorStaysInItsRanges(t *testing.T) {
	unit := start(t, Options{}).Unit(2)
	FactorySensor(unit, 7)
	seen := map[float32]bool{}
	for second := range 600 {
		now := time.Now().Add(time.Duration(second) * time.Second)
		float := func(address int) float32 {
			return math.Float32frombits(uint32(unit.value(Cell{HoldingRegisters, address}, now))<<16 | uint32(unit.value(Cell{HoldingRegisters, address + 1}, now)))
		}
		temperature, humidity, pressure := float(0), float(2), unit.value(Cell{InputRegisters, 0}, now)
		if seen[temperature] = true; temperature < 20 || temperature > 30 || humidity < 40 || humidity > 60 || pressure < 900 || pressure > 1100 {
			t.Fatalf("after %d s: %v °C, %v %%RH, %v kPa", second, temperature, humidity, pressure)
		}
	}
	if len(seen) < 30 {
		t.Errorf("the temperature took %d values", len(seen))
	}
}
