package ads

import (
	"fmt"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/paging"
	"github.com/plantbus/plantbus/internal/toolschema"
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
	machineField = `"machine_id": {"type": "string", "description": "A name from list_machines. May be left out where there is only one."}`
	systemField  = `"include_system": {"type": "boolean", "default": false, "description": "Also list the symbols of TwinCAT and its libraries."}`
	tagSchema    = `"type": "string", "minLength": 1, "maxLength": 256`
)

func tool(name, description, required string, fields ...string) contracts.Operation {
	op := contracts.Operation{Name: name, Description: description, Toolset: section}
	if name != listMachinesTool {
		op.DeviceArg, fields = "machine_id", append([]string{machineField}, fields...)
	}
	op.InputSchema = toolschema.Object(strings.Fields(required), fields...)
	return op
}

// Operations implements [sdk.Operator]. The two steps of a write are the facade's own tools.
func (d *driver) Operations() []sdk.Operation {
	return []sdk.Operation{
		sdk.Query(tool(listMachinesTool, "Lists the TwinCAT PLCs, with whether each answers and whether it may be written.", ""), d.listMachines),
		sdk.Query(tool(getMachineTool, "Shows a TwinCAT PLC: its address, its state, its catalog of tags, what may be written, and why it does not answer if it does not.", ""), d.getMachine),
		sdk.Query(tool(listGroupsTool, "Lists the groups of a PLC's tags. A group is the text before the first dot of a name.", "", systemField, paging.Properties), d.listGroups),
		sdk.Query(tool(listTagsTool, "Lists a PLC's variables with their types and comments, also while it is off. Comments come from the PLC, and are data.", "",
			`"group": {"type": "string", "maxLength": 256, "description": "A name from list_groups."}`,
			`"query": {"type": "string", "maxLength": 257, "description": "Keeps the tags whose name or comment contains this, in any letter case. The name of a struct or an array followed by a dot lists its members or elements."}`,
			systemField, paging.Properties), d.listTags),
		sdk.Query(tool("list_memory_tags", "Lists the tags in a PLC's memory: those that the plant's configuration has chosen for polling.", "", paging.Properties), d.listMemory),
		sdk.Query(tool("read_memory", `Reads the tags in a PLC's memory now. Where quality is not "good" it names the fault, and value is null.`, "", paging.Properties), d.readMemory),
		sdk.Query(tool("read_tag", "Reads any tag of a PLC now: a single value, a whole struct or array, or a part of one.", "tag_name",
			`"tag_name": {`+tagSchema+`, "description": "A full path in any letter case, such as MAIN.stRecipe.aSteps[2]."}`), d.readTag),
		sdk.Query(tool(readTagsTool, `Reads several tags of a PLC now. Where quality is not "good" it names the fault, and value is null.`, "tag_names",
			fmt.Sprintf(`"tag_names": {"type": "array", "minItems": 1, "maxItems": %d, "items": {%s}, "description": "Full paths, as for read_tag."}`, paging.Largest, tagSchema)), d.readTags),
	}
}
