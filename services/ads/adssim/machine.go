package adssim

import (
	"errors"
	"time"

	"github.com/plantbus/plantbus/contracts"
)

// Machine1 loads the demo's program. MAIN.StartButton sets Globals.bRun and
// MAIN.StopButton clears it. While it is set, a part is counted each second.
func Machine1(p *PLC) error {
	err := p.Download(Program{
		Types: []Type{
			{Name: "E_State", Values: []string{"Stopped", "Running"}},
			{Name: "ST_Recipe", Members: []Variable{
				{Name: "sName", Type: "STRING(31)", Comment: "The product"},
				{Name: "fSpeed", Type: "REAL", Comment: "Belt speed in m/s"},
				{Name: "nBatchSize", Type: "UINT", Comment: "Parts in a batch"},
				{Name: "tDwell", Type: "TIME", Comment: "Time in the oven"},
			}},
		},
		Variables: []Variable{
			{Name: "Globals.bRun", Type: "BOOL", Comment: "The machine is running"},
			{Name: "Globals.eState", Type: "E_State", Comment: "What the machine is doing"},
			{Name: "Globals.nCounter", Type: "UDINT", Comment: "Parts made"},
			{Name: "MAIN.StartButton", Type: "BOOL", Comment: "Pulse to start the machine"},
			{Name: "MAIN.StopButton", Type: "BOOL", Comment: "Pulse to stop the machine"},
			{Name: "MAIN.stRecipe", Type: "ST_Recipe", Comment: "The current recipe"},
			{Name: "MAIN.aZoneTemperatures", Type: "ARRAY [1..3] OF REAL", Comment: "Oven zones in °C"},
			{Name: "MAIN.sMessage", Type: "STRING(80)", Comment: "The line on the operator's panel"},
		},
	})
	if err != nil {
		return err
	}
	p.server.mu.Lock()
	defer p.server.mu.Unlock()
	for name, value := range map[string]string{
		"stRecipe.sName": "Oat biscuits", "stRecipe.fSpeed": "0.35", "stRecipe.nBatchSize": "480", "stRecipe.tDwell": "90000",
		"aZoneTemperatures[1]": "180", "aZoneTemperatures[2]": "205.5", "aZoneTemperatures[3]": "165",
	} {
		err = errors.Join(err, p.set("MAIN."+name, contracts.Text(value)))
	}
	var lastPart time.Time
	p.cycle = func() {
		on := func(name string) bool { return p.get(name) == contracts.Bool(true) }
		running, state := (on("Globals.bRun") || on("MAIN.StartButton")) && !on("MAIN.StopButton"), "Stopped"
		if running {
			state = "Running"
		}
		if running && time.Since(lastPart) >= time.Second {
			lastPart = time.Now()
			p.count("Globals.nCounter")
		}
		// A changed program may lack these.
		_ = p.set("Globals.bRun", contracts.Bool(running))
		_ = p.set("Globals.eState", contracts.Text(state))
		_ = p.set("MAIN.sMessage", contracts.Text(state))
	}
	p.run()
	return err
}
