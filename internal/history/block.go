package history

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A block holds entries of one point, without loss. It is a stored format: a zero, which no
// list of plain entries begins with, the count, the times, each entry's class, the words, and
// the numbers in three lists: values with the extremes of summaries, means, and deviations.
const (
	// A class below firstWord is the kind of an entry of numbers. Any other entry is one of the block's words.
	firstWord   = 8
	mostInBlock = 1 << 16
)

var errSenseless = errors.New("a block of values makes no sense")

// scratch is a list that stays on its caller's stack, if it is no longer than a usual block.
// Sealing a large plant would otherwise make garbage faster than all the rest of it.
func scratch[T any](length int) []T {
	return append(make([]T, 0, fullTailEntries), make([]T, length)...)
}

func pack(all []entry) []byte {
	classes, places := scratch[int64](len(all)), map[entry]int64{}
	values := scratch[string](0)
	var means, deviations []string
	var words []byte
	for i, e := range all {
		classes[i] = int64(e.kind)
		if e.kind.isSummary() {
			if fields := strings.Split(e.text, " "); len(fields) == 4 && isPlainNumber(fields[0]) && isPlainNumber(fields[1]) {
				values, means, deviations = append(values, fields[:2]...), append(means, fields[2]), append(deviations, fields[3])
				continue
			}
		} else if e.kind != kindGap && isPlainNumber(e.text) {
			values = append(values, e.text)
			continue
		}
		word := entry{0, e.kind, e.text}
		if places[word] == 0 {
			places[word] = firstWord + int64(len(places))
			words = appendText(append(words, byte(e.kind)), e.text)
		}
		classes[i] = places[word]
	}
	out := appendColumn(appendTimes(binary.AppendUvarint([]byte{0}, uint64(len(all))), all), classes)
	out = append(binary.AppendUvarint(out, uint64(len(places))), words...)
	return appendNumbers(appendNumbers(appendNumbers(out, values), means), deviations)
}

func beginsAsNumber(text string) bool {
	return text != "" && (text[0] == '-' || '0' <= text[0] && text[0] <= '9')
}

// isPlainNumber leaves out such as 20.0, which no form of numbers would give back.
func isPlainNumber(text string) bool {
	if !beginsAsNumber(text) {
		return false
	}
	return text[len(text)-1] != '0' || !strings.Contains(text, ".") || strings.Contains(text, "e")
}

// appendTimes stores each interval as a count of polls, and each time as how far it is off that of its poll.
func appendTimes(out []byte, all []entry) []byte {
	if len(all) == 0 {
		return out
	}
	polls, jitter := scratch[int64](len(all)-1), scratch[int64](len(all)-1)
	for i := range jitter {
		jitter[i] = all[i+1].at - all[i].at
	}
	period := periodOf(jitter)
	for i, interval := range jitter {
		polls[i] = (interval + period/2) / period
		if jitter[i] -= polls[i] * period; i > 0 {
			jitter[i] += jitter[i-1]
		}
	}
	return appendColumn(appendColumn(binary.AppendVarint(binary.AppendVarint(out, all[0].at), period), polls), jitter)
}

// periodOf guesses how often the point was polled, as the mean of the first intervals that are about the shortest.
func periodOf(intervals []int64) int64 {
	if len(intervals) == 0 {
		return 1
	}
	sample := append(make([]int64, 0, 64), intervals[:min(len(intervals), 64)]...)
	slices.Sort(sample)
	var sum, count int64
	for short, i := sample[len(sample)/8], len(sample)/8; i < len(sample) && sample[i] <= short+short/2; i++ {
		sum, count = sum+sample[i], count+1
	}
	period := sum / max(count, 1)
	if unit := int64(math.Pow10(len(strconv.FormatInt(period+period/20, 10)) - 2)); unit > 1 { // polls are set in round numbers
		period = (period + unit/2) / unit * unit
	}
	return max(period, 1)
}

// unpack also reads a list of plain entries, as the first release stored them. It leaves out
// the entries before the last one before from, and those after the first one after to.
func unpack(block []byte, from, to int64) ([]entry, error) {
	if len(block) == 0 || block[0] != 0 {
		return slices.Collect(entries(string(block), 0)), nil
	}
	r := &reader{block, 8}
	all := make([]entry, r.count(mostInBlock))
	if len(all) > 0 {
		all[0].at = r.varint()
		period := r.varint()
		polls, jitter := r.column(len(all)-1), r.column(len(all)-1)
		for i, due := 0, all[0].at; i < len(polls); i++ {
			due += polls[i] * period
			all[i+1].at = due + jitter[i]
		}
	}
	classes := r.column(len(all))
	words := make([]entry, r.count(len(all)))
	for i := range words {
		words[i] = entry{0, kind(r.count(int(lastKind))), r.text()}
	}
	var plain, summaries int
	for _, class := range classes {
		switch {
		case class < 0 || class > int64(lastKind) && class < firstWord || class >= firstWord+int64(len(words)):
			return nil, errSenseless
		case class >= firstWord:
		case kind(class).isSummary():
			summaries++
		default:
			plain++
		}
	}
	values, means, deviations := r.numbers(plain+2*summaries), r.numbers(summaries), r.numbers(summaries)
	if !r.ok() {
		return nil, errSenseless
	}
	// All the numbers are spelled into one string. Meanwhile classes holds where each entry's text ends.
	spelled, first := make([]byte, 0, 8*plain+32*summaries), 0
	for i := 0; i < len(all); i++ {
		e, class := &all[i], classes[i]
		if i+1 < len(all) && all[i+1].at < from {
			first = i + 1
		}
		switch e.kind = kind(class); {
		case class >= firstWord:
			e.kind, e.text = words[class-firstWord].kind, words[class-firstWord].text
		case first > i && e.kind.isSummary():
			values.values, means.values, deviations.values = values.values[2:], means.values[1:], deviations.values[1:]
		case first > i:
			values.values = values.values[1:]
		case e.kind.isSummary():
			spelled = values.appendNext(append(values.appendNext(spelled), ' '))
			spelled = deviations.appendNext(append(means.appendNext(append(spelled, ' ')), ' '))
		default:
			spelled = values.appendNext(spelled)
		}
		if classes[i] = int64(len(spelled)); e.at > to {
			all = all[:i+1]
		}
	}
	texts, start := string(spelled), int64(0)
	for i := first; i < len(all); i++ {
		if classes[i] > start {
			all[i].text, start = texts[start:classes[i]], classes[i]
		}
	}
	return all[first:], nil
}
