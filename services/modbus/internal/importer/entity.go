package importer

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/table"
	"github.com/plantbus/plantbus/services/modbus/internal/codec"
	"github.com/plantbus/plantbus/services/modbus/internal/wire"
)

func readEntity(platform string, e entry) ([]register, error) {
	for _, key := range []string{"address", "input_type", "write_type", "data_type", "structure", "count", "swap", "scale", "offset", "nan_value", "current_temp_scale", "current_temp_offset", "target_temp_scale", "target_temp_offset"} {
		if e[key].elsewhere() {
			return nil, fmt.Errorf("its %s is %s %.80s, which is not in this file", key, e[key].Tag, e[key].Value)
		}
	}
	// In lower case, the name is that of the entity's id.
	r := register{name: strings.ToLower(pointName(e.get("name"))), description: e.get("name"), unit: e.get("unit_of_measurement")}
	if unit := e.get("temperature_unit"); unit != "" {
		r.unit = "°" + strings.TrimPrefix(unit, "°")
	}
	if seconds, err := parseWhole(e.get("scan_interval")); err == nil && seconds > 0 {
		r.poll = fmt.Sprint(seconds, "s")
	}
	var err error
	switch platform {
	case "sensors", "climates":
		err = cmp.Or(r.place(e.get("address"), cmp.Or(e.get("input_type"), "holding")), r.readSensor(e))
	case "binary_sensors":
		if r.dataType, err = contracts.TypeBool, r.place(e.get("address"), cmp.Or(e.get("input_type"), "coil")); !r.at.Table.IsBits() {
			r.bit = new(0)
		}
	case "covers":
		err = errors.New("covers are not imported; add its status register by hand")
	default:
		err = r.readSwitch(e)
	}
	if err != nil {
		return nil, err
	}
	return r.withCompanions(e)
}

func (r *register) place(address, kind string) error {
	start, err := parseWhole(address)
	if err != nil {
		return fmt.Errorf("%.40q is not an address", address)
	}
	if r.address, r.at.Start, r.at.Table = fmt.Sprint(start), int(start), tableNames[strings.TrimSuffix(table.Key(kind), "s")]; r.at.Table == 0 {
		return fmt.Errorf("%.40q is not holding, input, coil or discrete_input", kind)
	}
	return nil
}

func (r *register) readSensor(e entry) (err error) {
	spelled := cmp.Or(e.get("data_type"), "int16")
	if strings.EqualFold(spelled, "custom") {
		spelled = e.get("structure")
	}
	t, _ := parseType(spelled)
	if r.dataType = t.dataType; t.dataType == "" {
		return fmt.Errorf("a profile has no type for %.40q", spelled)
	}
	count, _ := parseWhole(e.get("count")) // a string without one is refused later
	if r.order, err = parseOrder(cmp.Or(e.get("swap"), "none")); err != nil {
		return err
	}
	if t.order != nil {
		*r.order ^= *t.order
	}
	r.at.Count, r.notAvailable = int(count), e.get("nan_value")
	if r.dataType == contracts.TypeString {
		if *r.order&codec.CDAB != 0 {
			return errors.New("a profile cannot reverse the words of a string")
		}
		return nil
	}
	return r.readScaling(e, "current_temp_")
}

// readScaling prefers the keys with a prefix, which a thermostat may have for each of its two registers.
func (r *register) readScaling(e entry, prefix string) (err error) {
	scale := cmp.Or(e.get(prefix+"scale"), e.get("scale"), "1")
	if r.scale, err = table.Number(scale, "."); err != nil || r.scale == 0 {
		return fmt.Errorf("its scale %.40q is not a number other than 0", scale)
	}
	r.offset, err = table.Number(cmp.Or(e.get(prefix+"offset"), e.get("offset"), "0"), ".")
	return err
}

// readSwitch makes a point of where the switch's state is read.
func (r *register) readSwitch(e entry) error {
	verify := entry{}
	if list, _ := e["verify"].entries(); len(list) == 1 {
		verify = list[0]
	}
	if err := r.place(cmp.Or(verify.get("address"), e.get("address")), cmp.Or(verify.get("input_type"), e.get("write_type"), "holding")); err != nil {
		return err
	}
	on, onErr := parseWhole(cmp.Or(verify.get("state_on"), e.get("command_on"), "1"))
	off, offErr := parseWhole(cmp.Or(verify.get("state_off"), e.get("command_off"), "0"))
	switch r.dataType = contracts.TypeBool; {
	case r.at.Table.IsBits() || on == 1 && off == 0:
	case onErr != nil || offErr != nil || on == off || max(on, off) >= wire.Addresses:
		return errors.New("its on and off are not two values of one register")
	default:
		r.dataType, r.enum = contracts.TypeUint16, []pair{{fmt.Sprint(off), "off"}, {fmt.Sprint(on), "on"}}
	}
	return nil
}

// withCompanions adds a thermostat's setpoint, and the copies that virtual_count makes at the next addresses.
func (r register) withCompanions(e entry) ([]register, error) {
	all := []register{r}
	if address := e.get("target_temp_register"); address != "" {
		target := r
		target.name += "_target"
		if err := cmp.Or(target.place(address, "holding"), target.readScaling(e, "target_temp_")); err != nil {
			return nil, err
		}
		all = append(all, target)
	}
	copies, _ := parseWhole(cmp.Or(e.get("virtual_count"), e.get("slave_count"), "0"))
	if copies > uint64(r.at.Table.MaxRead()) {
		return nil, fmt.Errorf("%d copies do not fit one request", copies)
	}
	for i := 1; i <= int(copies); i++ {
		next := r
		next.at.Start += i * registersOf(r.dataType, r.at.Count)
		next.name, next.address = fmt.Sprint(r.name, "_", i), strconv.Itoa(next.at.Start)
		all = append(all, next)
	}
	return all, nil
}
