package history

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

// A column is a list of integers, stored as their differences of the order that makes them smallest,
// divided by their common factor, in Rice codes. Order 0 is from their median. It is a stored format.
const (
	highestOrder = 2
	// sparse, in place of an order, says that only the few that are not the median follow, with their places.
	sparse = 3
	// riceGroup values share a Rice parameter, of which allZero says that no code follows.
	riceGroup = 32
	allZero   = 63
	// After so many ones, a value follows whole, behind its length.
	riceEscape = 12
)

func zigzag(n int64) uint64   { return uint64(n<<1) ^ uint64(n>>63) }
func unzigzag(u uint64) int64 { return int64(u>>1) ^ -int64(u&1) }

func appendColumn(out []byte, values []int64) []byte {
	if len(values) == 0 {
		return out
	}
	median := medianOf(values)
	order, others := bestOrder(values, median)
	if others > 0 && others < len(values)/5 {
		return appendSparse(out, values, median)
	}
	return appendDifferences(out, append(scratch[int64](0), values...), order, median)
}

// appendDifferences overwrites values.
func appendDifferences(out []byte, values []int64, order int, median int64) []byte {
	for pass := range order {
		for i := len(values) - 1; i > pass; i-- {
			values[i] -= values[i-1]
		}
	}
	if out = append(out, byte(order)); order == 0 {
		out = binary.AppendVarint(out, median)
		for i := range values {
			values[i] -= median
		}
	}
	for _, first := range values[:order] {
		out = binary.AppendVarint(out, first)
	}
	factor := commonFactor(values[order:])
	w := bitWriter{out: binary.AppendUvarint(out, uint64(factor))}
	if factor == 0 {
		return w.out
	}
	for start := order; start < len(values); start += riceGroup { // slices.Chunk would move values to the heap
		group, lengths := values[start:min(start+riceGroup, len(values))], 0
		for i := range group {
			if factor > 1 {
				group[i] /= factor
			}
			lengths += bits.Len64(zigzag(group[i]))
		}
		if lengths == 0 {
			w.write(allZero, 6)
			continue
		}
		k := min(max(lengths-len(group)/4, 0)/len(group), allZero-1)
		w.write(uint64(k), 6)
		for _, n := range group {
			w.rice(zigzag(n), k)
		}
	}
	w.write(0, 7) // ends the last byte
	return w.out
}

func appendSparse(out []byte, values []int64, median int64) []byte {
	var skips, others []int64
	next := 0
	for i, n := range values {
		if n != median {
			skips, others, next = append(skips, int64(i-next)), append(others, n), i+1
		}
	}
	return appendColumn(appendColumn(binary.AppendUvarint(binary.AppendVarint(append(out, sparse), median), uint64(len(others))), skips), others)
}

// medianOf goes by a sample.
func medianOf(values []int64) int64 {
	var sample [15]int64
	for i := range sample {
		sample[i] = values[i*len(values)/len(sample)]
	}
	slices.Sort(sample[:])
	return sample[len(sample)/2]
}

// bestOrder also counts the values that are not the median.
func bestOrder(values []int64, median int64) (order, others int) {
	var lengths [highestOrder + 1]int
	for i, n := range values {
		if n != median {
			others++
		}
		if i >= highestOrder {
			step := n - values[i-1]
			lengths[0] += bits.Len64(zigzag(n - median))
			lengths[1] += bits.Len64(zigzag(step))
			lengths[2] += bits.Len64(zigzag(step - values[i-1] + values[i-2]))
		}
	}
	return slices.Index(lengths[:], slices.Min(lengths[:])), others
}

// commonFactor is zero if all the values are.
func commonFactor(values []int64) (factor int64) {
	for _, n := range values {
		if n = max(n, -n); n < 0 || factor == 1 {
			return 1
		}
		for n != 0 {
			factor, n = n, factor%n
		}
	}
	return factor
}

type bitWriter struct {
	out     []byte
	pending uint64
	count   int
}

func (w *bitWriter) write(value uint64, count int) {
	if count > 32 {
		w.write(value, 32)
		value, count = value>>32, count-32
	}
	w.pending |= value & (1<<count - 1) << w.count
	for w.count += count; w.count >= 8; w.count -= 8 {
		w.out, w.pending = append(w.out, byte(w.pending)), w.pending>>8
	}
}

func (w *bitWriter) rice(u uint64, k int) {
	if ones := u >> k; ones < riceEscape {
		w.write(1<<ones-1, int(ones)+1)
		w.write(u, k)
		return
	}
	w.write(1<<riceEscape-1, riceEscape)
	w.write(uint64(bits.Len64(u)-1), 6)
	w.write(u, bits.Len64(u))
}

// reader reads a block. Past its end it gives zeros, and is no longer [reader.ok].
type reader struct {
	block []byte
	bit   int
}

func (r *reader) ok() bool { return r.bit <= 8*len(r.block) }

func (r *reader) fail() { r.bit = 8*len(r.block) + 8 }

// peek returns the next 57 bits or more.
func (r *reader) peek() uint64 {
	rest := r.block[min(r.bit>>3, len(r.block)):]
	if len(rest) < 8 {
		var padded [8]byte
		copy(padded[:], rest)
		rest = padded[:]
	}
	return binary.LittleEndian.Uint64(rest) >> (r.bit & 7)
}

func (r *reader) read(count int) uint64 {
	if count > 56 {
		return r.read(32) | r.read(count-32)<<32
	}
	value := r.peek() & (1<<count - 1)
	r.bit += count
	return value
}

func (r *reader) uvarint() uint64 {
	n, size := binary.Uvarint(r.block[min(r.bit>>3, len(r.block)):])
	if r.bit += 8 * size; size <= 0 {
		r.fail()
	}
	return n
}

func (r *reader) varint() int64 { return unzigzag(r.uvarint()) }

// count reads a number that may be at most most.
func (r *reader) count(most int) int {
	n := r.uvarint()
	if n > uint64(most) {
		r.fail()
		return 0
	}
	return int(n)
}

func (r *reader) text() string {
	length := r.count(len(r.block))
	start := r.bit >> 3
	if r.bit += 8 * length; !r.ok() {
		return ""
	}
	return string(r.block[start : start+length])
}

func (r *reader) column(length int) []int64 {
	values := make([]int64, length)
	if length == 0 {
		return values
	}
	order, median := r.count(min(sparse, length)), int64(0)
	if order == 0 || order == sparse {
		median = r.varint()
	}
	if order == sparse {
		return r.sparse(values, median)
	}
	for i := range order {
		values[i] = r.varint()
	}
	factor := int64(r.uvarint())
	for i, k := order, 0; i < length && factor != 0; i++ {
		if (i-order)%riceGroup == 0 {
			k = int(r.read(6))
		}
		if k == allZero {
			continue
		}
		if ones := bits.TrailingZeros64(^r.peek()); ones < riceEscape {
			r.bit += ones + 1
			values[i] = unzigzag(uint64(ones)<<k|r.read(k)) * factor
		} else {
			r.bit += riceEscape
			values[i] = unzigzag(r.read(int(r.read(6))+1)) * factor
		}
	}
	r.bit = (r.bit + 7) &^ 7
	for i := 0; median != 0 && i < length; i++ {
		values[i] += median
	}
	for pass := order - 1; pass >= 0; pass-- {
		for i := pass + 1; i < length; i++ {
			values[i] += values[i-1]
		}
	}
	return values
}

func (r *reader) sparse(values []int64, median int64) []int64 {
	for i := range values {
		values[i] = median
	}
	count := r.count(len(values) / 5)
	skips, others, rest := r.column(count), r.column(count), values
	for i, skip := range skips {
		if skip < 0 || skip >= int64(len(rest)) {
			r.fail()
			break
		}
		rest[skip], rest = others[i], rest[skip+1:]
	}
	return values
}
