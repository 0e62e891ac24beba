package importer

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/table"
	"github.com/plantbus/plantbus/services/modbus/internal/codec"
)

// multipliers are the headers that say which way their factor works.
const multipliers = "multiplier multiplicationfactor multiplyby multiplikator resolution auflösung"

// isIOBroker knows that program's lists, in which a factor multiplies, 0 is none, and a formula replaces it.
func (t *registerList) isIOBroker() bool {
	return strings.EqualFold(t.Header.Cell(t.column(fieldAddress)), "_address")
}

// settleFactor finds whether the scale column multiplies or divides, or asks.
func (rr *rowReader) settleFactor() error {
	var fractions, wholes, exponents, multiplying, dividing int
	for _, r := range rr.Body {
		n, err := table.Number(rr.get(r, fieldScale), rr.mark)
		if err != nil || n == 1 {
			continue
		}
		t, _ := rr.typeOf(r)
		switch implied := rr.rangeOf(r).impliedScale(t.dataType); {
		case isAbout(implied, 1):
		case isAbout(implied, math.Abs(n)):
			multiplying++
		case isAbout(implied, 1/math.Abs(n)):
			dividing++
		}
		switch {
		case math.Abs(n) < 1 && n != 0:
			fractions++
		case n <= 0:
			exponents++
		case n == math.Trunc(n):
			wholes++
		}
	}
	header := rr.Header.Cell(rr.column(fieldScale))
	switch rr.scaledRanges = multiplying+dividing > 0; {
	case !rr.has(fieldScale) || rr.sets(fieldScale) || rr.isIOBroker() || slices.Contains(strings.Fields(multipliers), headerKey(header)):
	case dividing > 0 && multiplying == 0:
		rr.divides = true
		rr.note("%q divides, as the ranges show.", header)
	case multiplying > 0 && dividing == 0:
		rr.note("%q multiplies, as the ranges show.", header)
	case exponents > 0 && fractions == 0:
		return fmt.Errorf("%[1]q has numbers of 0 or less, which may be powers of ten: say what it holds with --column exponent=%[1]q, --column scale=%[1]q or --column divisor=%[1]q", header)
	case rr.scaledRanges || wholes > 0 && wholes >= fractions:
		return fmt.Errorf("some vendors multiply by their %[1]q and others divide, and this list does not show which: say so with --column scale=%[1]q or --column divisor=%[1]q", header)
	case fractions > 0:
		rr.note("%q multiplies, since most of its factors are below 1.", header)
	}
	return nil
}

// checkDecimals asks about a column of decimals that may only say how many to show.
func (rr *rowReader) checkDecimals() error {
	for _, r := range rr.Body {
		t, _ := rr.typeOf(r)
		isScaled := t.family == "float" || (&codec.Codec{Type: t.dataType}).IsFloat() || strings.HasPrefix(rr.get(r, fieldUnit), "0") ||
			cmp.Or(rr.get(r, fieldScale), rr.get(r, fieldDivisor), "1") != "1"
		if decimals := cmp.Or(rr.get(r, fieldDecimals), "0"); decimals != "0" && isScaled && !rr.sets(fieldDecimals) {
			return fmt.Errorf("%s has decimals beside a float or a scale, so %[2]q may only say how many to show: pass --ignore %[2]q if so, or --column decimals=%[2]q if they divide",
				rr.Where(r), rr.Header.Cell(rr.column(fieldDecimals)))
		}
	}
	return nil
}

var (
	// scaledUnit is a unit with its resolution, such as 0.1V, or that alone.
	scaledUnit = regexp.MustCompile(`^(0[.,]\d+|10*) ?([^\d\s.,/=:~-][^=]*)?$`)
	// doubtfulUnit may mean that the value was multiplied, or is to be.
	doubtfulUnit = regexp.MustCompile(`(?i)^[^=]*([x×*/] ?(10+|0[.,]0*1)\)?$)|^([x×*] ?(10+|0[.,]0*1)|1/10+)\b`)
	namedValues  = regexp.MustCompile(`^-?\d+ ?[=:] ?\pL`)
	registerName = regexp.MustCompile(`^\pL[\pL\d_ ]+$`)
)

func (rr *rowReader) readScale(r table.Row, _ cellAddress, reg *register) (err error) {
	reg.scale = 1
	cell, formula := rr.get(r, fieldScale), rr.get(r, fieldFormula)
	switch {
	case formula != "" && rr.isIOBroker():
		return reg.readFormula(formula)
	case cell == "" || cell == "0" && (rr.isIOBroker() || reg.dataType == contracts.TypeString):
	case registerName.MatchString(cell) && strings.Trim(cell, "xX0123456789 ") != "":
		reg.scaledBy = cell
	default:
		if reg.scale, err = parseScale(cell, rr.mark, rr.rangeOf(r).isNegative()); err != nil {
			return fmt.Errorf("its scale: %w", err)
		}
		if rr.divides {
			reg.scale = 1 / reg.scale
		}
	}
	number := func(f field, otherwise float64) float64 {
		if cell := rr.get(r, f); cell != "" && err == nil {
			if otherwise, err = table.Number(cell, rr.mark); err != nil {
				err = fmt.Errorf("its %s: %w", f, err)
			}
		}
		return otherwise
	}
	divisor := number(fieldDivisor, 1) * math.Pow(10, number(fieldDecimals, 0)-number(fieldExponent, 0))
	if reg.offset = number(fieldOffset, 0); err != nil {
		return err
	}
	if reg.scale /= divisor; reg.scale == 0 || math.IsInf(reg.scale, 0) || math.IsNaN(reg.scale) {
		return errors.New("its divisor or decimals leave no usable scale")
	}
	if formula != "" {
		if reg.scale != 1 || reg.offset != 0 || reg.scaledBy != "" {
			return fmt.Errorf("its formula %.60q may replace its scale, or come on top of it", formula)
		}
		err = reg.readFormula(formula)
	}
	return cmp.Or(err, rr.readUnit(reg), rr.readKepwareScaling(r, reg))
}

// readUnit takes out of a unit what is none: a resolution, or the names of values.
func (rr *rowReader) readUnit(reg *register) error {
	match := scaledUnit.FindStringSubmatch(reg.unit)
	switch {
	case namedValues.MatchString(reg.unit):
		reg.unit, reg.description = "", cmp.Or(reg.description, reg.name)+" ("+reg.unit+")"
	case match != nil && match[1] == "1":
		reg.unit = match[2]
	case match != nil:
		step, err := table.Number(match[1], rr.mark)
		if err != nil || reg.scale != 1 && !isAbout(reg.scale, step) {
			return fmt.Errorf("its unit %.40q and its scale %v disagree", reg.unit, reg.scale)
		}
		reg.scale, reg.unit = step, match[2]
		rr.note("A unit such as 0.1V is taken as a scale and a unit.")
	case doubtfulUnit.MatchString(reg.unit):
		return fmt.Errorf("its unit %.40q may mean that the value was multiplied, or is to be: write one such as 0.1V", reg.unit)
	}
	return nil
}

// parseScale also takes 1/10, /10 and x0.1. A negative whole number is taken only where the row's range is negative too.
func parseScale(cell, mark string, mayBeNegative bool) (float64, error) {
	if above, below, isFraction := strings.Cut(table.Plain(cell), "/"); isFraction {
		a, aErr := table.Number(cmp.Or(above, "1"), mark)
		b, bErr := table.Number(below, mark)
		if aErr == nil && bErr == nil && a != 0 && b != 0 {
			return a / b, nil
		}
	}
	bare := strings.TrimLeft(table.Plain(cell), "x×*")
	n, err := table.Number(bare, mark)
	switch {
	case err != nil:
	case bare != table.Plain(cell) && n > 1:
		err = fmt.Errorf("%q may mean that the value was multiplied, or is to be: write it as %v or %v", cell, 1/n, n)
	case n == 0 || n < 0 && n == math.Trunc(n) && !mayBeNegative:
		err = fmt.Errorf("%q looks like a power of ten: write the factor itself, %v", cell, math.Pow(10, n))
	}
	return n, err
}

// linkScales names each value's scale register, and takes out the values that have none.
func (j *job) linkScales(d *device) {
	byRow := map[string][]register{}
	for _, r := range d.registers {
		byRow[r.address], byRow[r.label] = append(byRow[r.address], r), append(byRow[r.label], r)
	}
	var kept []register
	for _, r := range d.registers {
		if found := byRow[r.scaledBy]; r.scaledBy != "" {
			if len(found) != 1 || !found[0].isPlainInteger() {
				j.skip(r.where, r.label, fmt.Errorf("it is scaled by %.60q, and %.40q is not one plain integer register of this list", cmp.Or(r.formula, r.scaledBy), r.scaledBy))
				j.Imported--
				continue
			}
			r.scaledBy = found[0].name
		}
		kept = append(kept, r)
	}
	d.registers = kept
}

func (r *register) isPlainInteger() bool {
	return strings.Contains(string(r.dataType), "int") && r.scale == 0 && r.offset == 0 && r.scaledBy == "" && !r.writeOnly
}

// readKepwareScaling takes Kepware's scaling, which maps a raw range onto a scaled one.
func (rr *rowReader) readKepwareScaling(r table.Row, reg *register) (err error) {
	switch kind := table.Key(r.Cell(rr.other("scaling"))); kind {
	case "", "none", "no":
		return nil
	case "linear":
	default:
		return fmt.Errorf("its scaling is %.40q, and a profile scales only linearly", kind)
	}
	var ends [4]float64
	for i, header := range []string{"rawlow", "rawhigh", "scaledlow", "scaledhigh"} {
		if ends[i], err = table.Number(r.Cell(rr.other(header)), rr.mark); err != nil {
			return fmt.Errorf("its linear scaling: %w", err)
		}
	}
	if ends[0] == ends[1] || ends[2] == ends[3] {
		return errors.New("a range of its linear scaling is empty")
	}
	reg.scale = (ends[3] - ends[2]) / (ends[1] - ends[0])
	reg.offset = (ends[2]*ends[1] - ends[3]*ends[0]) / (ends[1] - ends[0])
	if negate := table.Key(r.Cell(rr.other("negatevalue"))); negate == "1" || negate == "true" {
		reg.scale, reg.offset = -reg.scale, -reg.offset
	}
	return nil
}
