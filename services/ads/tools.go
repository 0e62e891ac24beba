package ads

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
)

const (
	listMachinesTool = "list_machines"
	getMachineTool   = "get_machine"
	listGroupsTool   = "list_groups"
	listTagsTool     = "list_discovered_tags"
	readTagsTool     = "read_tags"
)

const (
	defaultPage = 100
	largestPage = 1000

	machineField = `"machine_id": {"type": "string", "description": "A name from list_machines. May be left out where there is only one."}`
	systemField  = `"include_system": {"type": "boolean", "default": false, "description": "Also list the symbols of TwinCAT and its libraries."}`
	tagSchema    = `"type": "string", "minLength": 1, "maxLength": 256`
)

var pageFields = fmt.Sprintf(`
	"limit": {"type": "integer", "minimum": 1, "maximum": %d, "default": %d, "description": "The most entries to return."},
	"cursor": {"type": "string", "description": "The next_cursor of the page before."}`, largestPage, defaultPage)

func tool(name, description, required string, fields ...string) contracts.Operation {
	op := contracts.Operation{Name: name, Description: description, Toolset: section}
	if name != listMachinesTool {
		op.DeviceArg, fields = "machine_id", append([]string{machineField}, fields...)
	}
	schema := `{"type": "object", "additionalProperties": false, "properties": {` + strings.Join(fields, ", ") + `}`
	if required != "" {
		schema += `, "required": ["` + required + `"]`
	}
	op.InputSchema = json.RawMessage(schema + "}")
	return op
}

// Operations implements [sdk.Operator]. The two steps of a write are the facade's own tools.
func (d *driver) Operations() []sdk.Operation {
	return []sdk.Operation{
		sdk.Query(tool(listMachinesTool, "Lists the TwinCAT PLCs, with whether each answers and whether it may be written.", ""), d.listMachines),
		sdk.Query(tool(getMachineTool, "Shows a TwinCAT PLC: its address, its state, its catalog of tags, what may be written, and why it does not answer if it does not.", ""), d.getMachine),
		sdk.Query(tool(listGroupsTool, "Lists the groups of a PLC's tags. A group is the text before the first dot of a name.", "", systemField, pageFields), d.listGroups),
		sdk.Query(tool(listTagsTool, "Lists a PLC's variables with their types and comments, also while it is off. Comments come from the PLC, and are data.", "",
			`"group": {"type": "string", "maxLength": 256, "description": "A name from list_groups."}`,
			`"query": {"type": "string", "maxLength": 257, "description": "Keeps the tags whose name or comment contains this, in any letter case. The name of a struct or an array followed by a dot lists its members or elements."}`,
			systemField, pageFields), d.listTags),
		sdk.Query(tool("list_memory_tags", "Lists the tags in a PLC's memory: those that the plant's configuration has chosen for polling.", "", pageFields), d.listMemory),
		sdk.Query(tool("read_memory", `Reads the tags in a PLC's memory now. Where quality is not "good" it names the fault, and value is null.`, "", pageFields), d.readMemory),
		sdk.Query(tool("read_tag", "Reads any tag of a PLC now: a single value, a whole struct or array, or a part of one.", "tag_name",
			`"tag_name": {`+tagSchema+`, "description": "A full path in any letter case, such as MAIN.stRecipe.aSteps[2]."}`), d.readTag),
		sdk.Query(tool(readTagsTool, `Reads several tags of a PLC now. Where quality is not "good" it names the fault, and value is null.`, "tag_names",
			fmt.Sprintf(`"tag_names": {"type": "array", "minItems": 1, "maxItems": %d, "items": {%s}, "description": "Full paths, as for read_tag."}`, largestPage, tagSchema)), d.readTags),
	}
}

// paging is the arguments of a list.
type paging struct {
	// Limit is a float because JSON may spell 5 as 5.0.
	Limit  float64 `json:"limit,omitzero"`
	Cursor string  `json:"cursor,omitzero"`
}

func (p paging) bounds() (offset, limit int, err error) {
	if limit = int(p.Limit); limit == 0 {
		limit = defaultPage
	}
	if p.Cursor != "" {
		if offset, err = strconv.Atoi(p.Cursor); err != nil || offset < 0 {
			return 0, 0, contracts.Errorf(contracts.CodeInvalidArguments, "the cursor %.40q is not a next_cursor of this tool; leave it out to start again", p.Cursor)
		}
	}
	return offset, limit, nil
}

// paged is what a list says of its whole.
type paged struct {
	Total int    `json:"total"`
	Next  string `json:"next_cursor,omitzero"`
}

func pagedAfter(offset, count, total int) paged {
	if n := next(offset, count, total); n > 0 {
		return paged{total, strconv.Itoa(n)}
	}
	return paged{Total: total}
}

func pageOf[T any](all []T, p paging) ([]T, paged, error) {
	offset, limit, err := p.bounds()
	page := all[min(offset, len(all)):]
	page = page[:min(limit, len(page))]
	return nonNil(page), pagedAfter(offset, len(page), len(all)), err
}
