// Package glob matches names against the patterns of plant.yaml.
package glob

import "strings"

// WholeSite is the target, of a hold or a record, that stands for every device.
const WholeSite = "*"

// Spell gives a target as a sentence names it.
func Spell(target string) string {
	if target == WholeSite {
		return "the whole site"
	}
	return target
}

// Name knows only *. Brackets, which path.Match reads as a class, are part of PLC
// tag names. Letter case is ignored, or a limit spelled in another would be lost.
func Name(pattern, name string) bool {
	pattern, name = strings.ToLower(pattern), strings.ToLower(name)
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return pattern == name
	}
	rest, ok := strings.CutPrefix(name, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if ok {
			_, rest, ok = strings.Cut(rest, part)
		}
	}
	return ok && strings.HasSuffix(rest, parts[len(parts)-1])
}

// Target matches a device/point. A * does not cross the slash.
func Target(pattern, target string) bool {
	devicePattern, namePattern, _ := strings.Cut(pattern, "/")
	device, name, _ := strings.Cut(target, "/")
	return Name(devicePattern, device) && Name(namePattern, name)
}

// Touches reports whether a hold's target concerns a device, or the device of a device/point.
// What is held is an output, so it is rarely the very point that shows a machine's state.
func Touches(target, device string) bool {
	held, _, _ := strings.Cut(target, "/")
	device, _, _ = strings.Cut(device, "/")
	return held == WholeSite || strings.EqualFold(held, device)
}
