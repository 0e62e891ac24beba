package plantcmd

import (
	"fmt"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

func TestAValueThatLacksAnInputIsNotShownAsGood(t *testing.T) {
	rows := readingRows([]contracts.Reading{{Point: "max_temp_c", Value: contracts.Int(24), Quality: contracts.QualityGood, Missing: []string{"module/cable2"}}}, time.UTC)
	testkit.Contains(t, fmt.Sprint(rows[1]), "max_temp_c 24", "incomplete: without module/cable2")

	line := watchLine{Device: "silo", State: stateLive, Readings: &contracts.Readings{
		Values: map[string]contracts.Value{"count": contracts.Int(8), "max_temp_c": contracts.Int(24)}, Incomplete: map[string]int{"max_temp_c": 1},
	}}
	testkit.Contains(t, line.text(time.UTC), "count=8 max_temp_c=24(incomplete)")
}
