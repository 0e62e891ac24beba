//go:build unix

package modbus

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/services/modbus/modbussim"
)

func buildLibmodbusServer(t *testing.T) string {
	flags, err := exec.Command(testkit.Program(t, "pkg-config"), "--cflags", "--libs", "libmodbus").Output()
	if err != nil {
		testkit.Missing(t, "libmodbus-dev")
	}
	program := filepath.Join(t.TempDir(), "server")
	args := append([]string{"-o", program, "testdata/libmodbus_server.c"}, strings.Fields(string(flags))...)
	if output, err := exec.Command(testkit.Program(t, "cc"), args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return program
}

// background runs cmd until stop is called, or the test ends.
func background(t *testing.T, cmd *exec.Cmd) (stop func()) {
	cmd.Stderr = t.Output()
	testkit.Must(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill() // it may have ended
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// serialServer joins the pseudo-terminal port to a new server.
func serialServer(t *testing.T, program, port string) (unplug func()) {
	far := filepath.Join(t.TempDir(), "far")
	unplug = background(t, exec.Command(testkit.Program(t, "socat"), "pty,raw,echo=0,link="+port, "pty,raw,echo=0,link="+far))
	testkit.Eventually(t, func() error {
		_, err := os.Stat(far)
		return err
	})
	server := exec.Command(program, far)
	stdout, err := server.StdoutPipe()
	testkit.Must(t, err)
	background(t, server)
	_, err = bufio.NewReader(stdout).ReadString('\n')
	testkit.Must(t, err)
	return unplug
}

func TestRTUAgainstLibmodbusOverPseudoTerminals(t *testing.T) {
	t.Parallel()
	program, port := buildLibmodbusServer(t), filepath.Join(t.TempDir(), "ttyUSB0")
	unplug := serialServer(t, program, port)
	d := exerciseLibmodbus(t, "serial: "+port+", baud: 19200, stop_bits: 2")

	unplug()
	equal(t, "with the adapter pulled out", poll(t, d, "d", "r5"), "unreachable")
	_ = os.Remove(port) // a killed socat leaves its link behind
	serialServer(t, program, port)
	equal(t, "with the adapter back", poll(t, d, "d", "r5"), "5")
}

func TestTCPAgainstLibmodbus(t *testing.T) {
	t.Parallel()
	server := exec.Command(buildLibmodbusServer(t))
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Must(t, err)
	defer listener.Close()
	socket, err := listener.File()
	testkit.Must(t, err)
	defer socket.Close()
	server.ExtraFiles = []*os.File{socket}
	background(t, server)
	exerciseLibmodbus(t, fmt.Sprint("host: 127.0.0.1, port: ", listener.Addr().(*net.TCPAddr).Port))
}

// exerciseLibmodbus uses every function that the driver sends, except identification, which libmodbus lacks.
func exerciseLibmodbus(t *testing.T, at string) *driver {
	block := adjacent(listen(t, modbussim.Options{}).Unit(1), 0, 125)
	d := oneDevice(t, at+", slave_id: 7, timeout: 20s", block+`,
      last: {address: 199, function_code: 4}, beyond: {address: 200, function_code: 4},
      di0: {address: 0, function_code: 2}, di8: {address: 8, function_code: 2}, di9: {address: 9, function_code: 2},
      fc5: {address: 3, function_code: 1, access: read_write}, fc15: {address: 4, function_code: 1, access: read_write, write_function_code: 15},
      fc6: {address: 150, data_type: int16, scale: 0.1, access: read_write}, fc16: {address: 151, data_type: float32, byte_order: CDAB, access: read_write},
      bit: {address: 160, bit: 0, access: read_write}, fc22: {address: 160, bit: 1, access: read_write, write_function_code: 22}, word: {address: 160}`)
	equal(t, "every point", poll(t, d, "d"), counting(125)+" 1199 device_refused true false true false false 15 1.3959207e-38 false false 160")
	for point, json := range map[string]string{"fc5": "true", "fc15": "true", "fc6": "-5.1", "fc16": "230.1", "bit": "true", "fc22": "true"} {
		testkit.Must(t, write(t, d, point, json))
		equal(t, point, poll(t, d, "d", point), json)
	}
	equal(t, "the bits' register", poll(t, d, "d", "word"), "163")
	raw, err := d.readRegisters(t.Context(), "d", readArgs{FunctionCode: 3, Address: 150, Count: 3})
	testkit.Must(t, err)
	equal(t, "the written registers", fmt.Sprintf("%04X", raw.Values), "[FFCD 199A 4366]")
	return d
}
