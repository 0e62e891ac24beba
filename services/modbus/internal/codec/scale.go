package codec

import (
	"errors"
	"math"
	"math/big"
	"strconv"

	"github.com/plantbus/plantbus/contracts"
)

// Scale is raw × factor + offset in exact decimal arithmetic, so that 302 × 0.1
// is 30.2. A raw float counts as the shortest decimal that identifies it.
type Scale struct {
	factor, offset *big.Rat
	// Where both are short, most values need no big numbers.
	shortFactor, shortOffset decimal
	short                    bool
}

// NewScale returns nil for a scale that changes nothing.
func NewScale(factor, offset contracts.Value) (*Scale, error) {
	if factor == contracts.Int(1) && offset == contracts.Int(0) {
		return nil, nil // most points, which need no arithmetic
	}
	f, factorOK := factor.AsRat()
	o, offsetOK := offset.AsRat()
	switch {
	case !factorOK || !offsetOK:
		return nil, errors.New("scale and offset are numbers with a decimal point, such as 0.1")
	case f.Sign() == 0:
		return nil, errors.New("a scale of 0 would hide every value")
	case o.Sign() == 0 && factor.Equal(contracts.Int(1)):
		return nil, nil
	}
	s := &Scale{factor: f, offset: o}
	s.shortFactor, factorOK = shortRat(f)
	s.shortOffset, offsetOK = shortRat(o)
	s.short = factorOK && offsetOK
	return s, nil
}

// apply gives no value for no value.
func (s *Scale) apply(raw contracts.Value) contracts.Value {
	exact, ok := raw.AsRat()
	if !ok {
		return contracts.Value{}
	}
	exact.Add(exact.Mul(exact, s.factor), s.offset)
	places, _ := exact.FloatPrec()
	value, _ := contracts.Number(exact.FloatString(places)) // no value if it has hundreds of digits
	return value
}

func (s *Scale) undo(value *big.Rat) *big.Rat {
	raw := new(big.Rat).Sub(value, s.offset)
	return raw.Quo(raw, s.factor)
}

// decimal is digits / 10^places.
type decimal struct {
	digits int64
	places int
}

// A float64 holds every whole number below shortLimit and every power of ten up
// to maxPlaces exactly, and a decimal of 15 digits comes back from one unchanged.
const (
	shortLimit = 1e15
	maxPlaces  = 22
)

// applyShort is apply for results of at most 15 digits, without big numbers.
func (s *Scale) applyShort(raw decimal) (contracts.Value, bool) {
	productPlaces := raw.places + s.shortFactor.places
	places := max(productPlaces, s.shortOffset.places)
	if !s.short || places > maxPlaces {
		return contracts.Value{}, false
	}
	product := float64(raw.digits) * float64(s.shortFactor.digits) * math.Pow10(places-productPlaces)
	offset := float64(s.shortOffset.digits) * math.Pow10(places-s.shortOffset.places)
	if math.Abs(product)+math.Abs(offset) >= shortLimit {
		return contracts.Value{}, false
	}
	return contracts.Float((product+offset)/math.Pow10(places), 64), true
}

func shortRat(r *big.Rat) (decimal, bool) {
	places, _ := r.FloatPrec()
	return parseShort([]byte(r.FloatString(places)))
}

func shortFloat(f float64, bits int) (decimal, bool) {
	var buffer [32]byte
	return parseShort(strconv.AppendFloat(buffer[:0], f, 'f', -1, bits))
}

func parseShort(text []byte) (d decimal, ok bool) {
	for i, c := range text {
		switch {
		case c == '.':
			d.places = len(text) - 1 - i
		case '0' <= c && c <= '9' && d.digits < shortLimit/10:
			d.digits = 10*d.digits + int64(c-'0')
		case c != '-':
			return decimal{}, false
		}
	}
	if text[0] == '-' {
		d.digits = -d.digits
	}
	return d, true
}

// MostExponent bounds the power of ten in a scale register, either way.
const MostExponent = 10

var powersOfTen = func() (scales [2*MostExponent + 1]*Scale) {
	for i := range scales {
		scales[i] = &Scale{factor: powerOfTen(i - MostExponent), offset: new(big.Rat)}
	}
	return scales
}()

func powerOfTen(exponent int) *big.Rat {
	power, _ := new(big.Rat).SetString("1e" + strconv.Itoa(exponent))
	return power
}

// TimesTenTo returns a number times a power of ten, exactly.
func TimesTenTo(number contracts.Value, exponent int) contracts.Value {
	return powersOfTen[exponent+MostExponent].apply(number)
}

// TimesTenTo returns c with its scale, which has no offset, times a power of ten.
func (c Codec) TimesTenTo(exponent int) *Codec {
	factor := powerOfTen(exponent)
	if c.Scale != nil {
		factor.Mul(factor, c.Scale.factor)
	}
	c.Scale = &Scale{factor: factor, offset: new(big.Rat)}
	return &c
}

// Resolution is one raw step of a scaled integer. Other points have none.
func (c *Codec) Resolution() contracts.Value {
	if c.Scale == nil || c.IsFloat() {
		return contracts.Value{}
	}
	return (&Scale{factor: new(big.Rat).Abs(c.Scale.factor), offset: new(big.Rat)}).apply(contracts.Int(1))
}
