package modbussim

import (
	"math"
	"math/rand/v2"
	"time"
)

// FactorySensor fills u with a sensor that also runs a motor, a pump and a valve:
//
//	holding 0-1  temperature, float32, 20 to 30 °C
//	holding 2-3  humidity, float32, 40 to 60 %RH
//	holding 4    motor speed, RPM
//	input 0      pressure, 900 to 1100 kPa
//	coil 0       pump
//	coil 1       valve
//
// The measurements are sines of the whole seconds since the call, and seed sets their phases.
func FactorySensor(u *Unit, seed uint64) {
	random, start := rand.New(rand.NewPCG(seed, 0)), time.Now()
	sine := func(low, high, periodSeconds float64) func(time.Time) float64 {
		phase := random.Float64()
		return func(now time.Time) float64 {
			turns := phase + math.Floor(now.Sub(start).Seconds())/periodSeconds
			return math.Round(100*(low+(high-low)*(1+math.Sin(2*math.Pi*turns))/2)) / 100
		}
	}
	driveFloat := func(address int, source func(time.Time) float64) {
		for word, shift := range []int{16, 0} {
			u.Drive(HoldingRegisters, address+word, func(now time.Time) uint16 {
				return uint16(math.Float32bits(float32(source(now))) >> shift)
			})
		}
	}
	driveFloat(0, sine(20, 30, 120))
	driveFloat(2, sine(40, 60, 300))
	pressure := sine(900, 1100, 600)
	u.Drive(InputRegisters, 0, func(now time.Time) uint16 { return uint16(pressure(now)) })
	u.Set(HoldingRegisters, 4, 0)
	u.Set(Coils, 0, 0, 0)
}

// VirtualPLC fills addresses 0 to 99 of u with values that tell where they came
// from: a holding register is 100 more than its address and an input register
// 200 more, odd coils are on, and so are even discrete inputs. It has all
// seven identity objects.
func VirtualPLC(u *Unit) {
	for address := range 100 {
		n := uint16(address)
		u.Set(HoldingRegisters, address, 100+n)
		u.Set(InputRegisters, address, 200+n)
		u.Set(Coils, address, n%2)
		u.Set(DiscreteInputs, address, (n+1)%2)
	}
	u.SetIdentity("plantbus", "VPLC-100", "1.0", "https://plantbus.example", "Virtual PLC", "Simulator", "demo")
}
