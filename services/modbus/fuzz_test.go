package modbus

import (
	"strings"
	"testing"

	"github.com/plantbus/plantbus/services/modbus/internal/codec"
	"github.com/plantbus/plantbus/services/modbus/internal/importer"
)

func FuzzImportList(f *testing.F) {
	f.Add("Name,Address,Register Type,Data Type,Length,Scale,Offset,Unit\nSpeed,0,holding,uint16,,0.1,-40,RPM\nSerial,2,input,string,4,,,\nRun,1,coil,bool\n")
	f.Add("Register;Name;Function;Type;Values;Not available\n0x10;Mode ${X};3;int16;0=off, 1=on;0x8000\n17.3;Mode;4;bit\n")
	fuzzImport(f, "list.csv", importer.Options{Addressing: codec.ZeroBased, ByteOrder: "ABCD"})
}

func FuzzImportHomeAssistant(f *testing.F) {
	f.Add("modbus:\n- type: tcp\n  host: plc\n  port: 502\n  timeout: 5\n  sensors:\n  - &s {name: t, address: 1, data_type: float32, swap: word, scale: 0.1, scan_interval: 5}\n  - {<<: *s, slave: 2}\n  switches: [{name: r, address: 2, write_type: coil}]\n")
	f.Add("- {name: s, address: 0x10, data_type: string, count: 4, slave: !secret id}\n- {name: n, address: 3, nan_value: 0x8000, virtual_count: 2}")
	fuzzImport(f, "configuration.yaml", importer.Options{})
}

// fuzzImport expects a profile that the driver loads, with as many points as were reported.
func fuzzImport(f *testing.F, name string, options importer.Options) {
	options.Device, options.Host = "d", "plc"
	f.Fuzz(func(t *testing.T, text string) {
		result, err := importer.Import(name, strings.NewReader(text), options)
		if err != nil {
			return
		}
		indented := strings.ReplaceAll(string(result.YAML), "\n", "\n  ")
		devices, err := Check(parsePlant(t, "site: test\nmodbus:\n  "+indented))
		points := 0
		for _, d := range devices {
			for _, p := range d.Points {
				if points++; p.Writable {
					t.Errorf("%s can be written", p.Name)
				}
			}
		}
		if err != nil || points != result.Imported {
			t.Errorf("%d of %d points load: %v\n%s", points, result.Imported, err, result.YAML)
		}
	})
}
