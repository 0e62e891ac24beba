package journal

import (
	"database/sql"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/sdk/tool"
)

// These look at the start of a line as text. A quote in a user's text is escaped, so no such text can pass for a field.
const (
	isNote   = `instr(substr(line, 1, 250), '","action":"note","target":') > 0`
	isShadow = `instr(substr(line, 1, 700), '","outcome":"shadow","details":') > 0`
	isHold   = `(instr(substr(line, 1, 250), '","action":"hold","target":') > 0 OR instr(substr(line, 1, 250), '","action":"release","target":') > 0)`

	equipmentAt   = `instr(substr(line, 1, 800), '"equipment":"')`
	hasEquipment  = equipmentAt + " > 0"
	fromEquipment = "substr(line, " + equipmentAt + " + 13, 200)"
	equipmentName = "substr(" + fromEquipment + ", 1, instr(" + fromEquipment + `, '"') - 1) COLLATE NOCASE`
)

// asJSON lets a search pass over a line that an edit has broken.
const asJSON = `iif(json_valid(CAST(line AS TEXT)), CAST(line AS TEXT), '{}')`

// addSearchIndexes only makes searches faster, so a journal without them is of the same format, and a full disk may refuse them.
func addSearchIndexes(db *sql.DB) {
	_, _ = db.Exec("CREATE INDEX IF NOT EXISTS notes ON records (seq) WHERE " + isNote)
	_, _ = db.Exec("CREATE INDEX IF NOT EXISTS holds ON records (seq) WHERE " + isHold)
	_, _ = db.Exec("CREATE INDEX IF NOT EXISTS records_by_equipment ON records (" + equipmentName + ") WHERE " + hasEquipment)
}

// within is the condition that a record concerns any of the targets, under all that names relates them to.
// A command on equipment is also found by the equipment's name, since its device or point may have had another.
// A hold is also found by what it has covered, since it may have been placed under a name that is gone.
func within(names *resolve.Names, targets []string) (where string, args []any) {
	var devices, whole, points, equipment []any
	for _, scope := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(tool.Each(targets, names.Related)...)))) {
		if device := resolve.Device(scope); !slices.Contains(devices, any(device)) {
			devices = append(devices, device)
		}
		if strings.Contains(scope, "/") {
			points = append(points, scope)
		} else if whole = append(whole, scope); names.IsEquipment(scope) || names.IsUnknown(scope) {
			equipment = append(equipment, scope)
		}
	}
	in := func(column string, values []any) string {
		args = append(args, values...)
		return column + " IN (" + strings.TrimSuffix(strings.Repeat("?,", len(values)), ",") + ")"
	}
	scopes := holdScopes(names, targets)
	holds := func() string {
		const id = "json_extract(" + asJSON + ", '$.details.hold')"
		covering := "SELECT " + id + " FROM records, json_each(" + asJSON + ", '$.details.covers') WHERE " + isHold + " AND target != '*' AND " + in("lower(value)", scopes)
		return "SELECT seq FROM records WHERE " + isHold + " AND " + id + " IN (" + covering + ")"
	}
	// One device's index has its records in order. Of several, only the numbers are sorted, and not the lines.
	if where = in("device", devices); equipment != nil {
		where += " UNION ALL SELECT seq FROM records WHERE " + hasEquipment + " AND " + in(equipmentName, equipment)
	}
	if scopes != nil {
		where += " UNION ALL " + holds()
	}
	if len(devices) > 1 || equipment != nil || scopes != nil {
		where = "seq IN (SELECT seq FROM records WHERE " + where + ")"
	}
	where += " AND (" + in("device", whole) + " OR " + in("target", points) + " OR " + hasEquipment + " AND " + in(equipmentName, equipment)
	if scopes != nil {
		where += " OR seq IN (" + holds() + ")"
	}
	return where + ")", args
}

// holdScopes lists, in lower case, what a hold must cover to bind the equipment among the targets.
func holdScopes(names *resolve.Names, targets []string) (scopes []any) {
	var all []string
	for _, target := range targets {
		if target == contracts.WholeSite {
			continue
		}
		for _, scope := range names.Moves(target) {
			if names.WiredTo(scope) != "" {
				all = append(all, names.Within(scope)...)
			}
		}
	}
	for _, scope := range slices.Compact(slices.Sorted(slices.Values(all))) {
		scopes = append(scopes, scope)
	}
	return scopes
}
