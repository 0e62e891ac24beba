package importer

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/sdk/table"
)

// formulaStep is a factor, a power of ten with or without a scale register, or a last term that is added.
var formulaStep = regexp.MustCompile(`^(?:([*/])(-?\d+(?:\.\d+)?)|\*math\.pow\(10,(?:sf\["?(\d+)"?\])?([+-]?\d{1,2})?\)|([+-]\d+(?:\.\d+)?)$)`)

// readFormula takes what is linear in x, such as x / 50 - 40 or x * Math.pow(10, sf['101']).
func (r *register) readFormula(formula string) error {
	r.formula = formula
	rest, ok := strings.CutPrefix(table.Plain(formula), "x")
	for ok && rest != "" {
		step := formulaStep.FindStringSubmatch(rest)
		if ok = step != nil && (step[3] == "" || r.scaledBy == ""); !ok {
			break
		}
		n, _ := strconv.ParseFloat(cmp.Or(step[2], step[4], step[5], "0"), 64) // digits
		switch rest = rest[len(step[0]):]; {
		case step[1] == "*":
			r.scale *= n
		case step[1] == "/":
			r.scale /= n
		case step[5] != "":
			r.offset = n
		default:
			r.scale, r.scaledBy = r.scale*math.Pow(10, n), cmp.Or(step[3], r.scaledBy)
		}
	}
	if size := math.Abs(r.scale); !ok || !(size >= 1e-30 && size <= 1e30) {
		return fmt.Errorf("its formula %.60q is not a scale and an offset; make it a computed point", formula)
	}
	return nil
}
