package mcp

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/tool"
)

// handler answers a call whose arguments fit its schema, with a result that
// encodes as a JSON object. c is the client of the plant that the call names.
type handler func(ctx context.Context, c client.Client, args arguments) (any, error)

// listedTool is a definition with its schema compiled.
type listedTool struct {
	definition *gosdk.Tool
	schema     *tool.Schema
	op         contracts.Operation
	// services are those that announce it. One of the facade's own has none.
	services []string
}

// newTool adds the arguments that the facade takes for every tool and for every command.
func newTool(op contracts.Operation) (listedTool, error) {
	added := []string{plantProperty}
	if op.Action {
		added = append(commandProperties(op.Clerical), added...)
	}
	input, err := extendSchema(op.InputSchema, added)
	if err != nil {
		return listedTool{}, err
	}
	schema, err := tool.Compile(input)
	if err != nil {
		return listedTool{}, err
	}
	hints := &gosdk.ToolAnnotations{ReadOnlyHint: !op.Action, IdempotentHint: !op.Action, OpenWorldHint: new(false)}
	if op.Action { // of a tool that only reads, it says nothing
		hints.DestructiveHint = &op.Destructive
	}
	return listedTool{op: op, schema: schema, definition: &gosdk.Tool{Name: op.Name, Description: op.Description, InputSchema: input, Annotations: hints}}, nil
}

const plantProperty = `"plant_id":{"type":"string"}`

// extendSchema appends properties to a schema's own, which keep their order.
func extendSchema(schema json.RawMessage, added []string) (json.RawMessage, error) {
	var root map[string]json.RawMessage
	if err := json.Unmarshal(schema, &root); err != nil {
		return nil, err
	}
	root["properties"] = joinObjects(root["properties"], []byte("{"+strings.Join(added, ",")+"}"))
	root["additionalProperties"] = json.RawMessage("false")
	return encode(root)
}

// joinObjects returns one JSON object with the members of both.
func joinObjects(a, b json.RawMessage) json.RawMessage {
	var members [][]byte
	for _, object := range []json.RawMessage{a, b} {
		if object = bytes.TrimSpace(object); isObject(object) {
			if inner := bytes.TrimSpace(object[1 : len(object)-1]); len(inner) > 0 {
				members = append(members, inner)
			}
		}
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}

func isObject(valid json.RawMessage) bool { return len(valid) > 0 && valid[0] == '{' }

// encode leaves <, > and & as they are, since a model reads the text.
func encode(v any) (json.RawMessage, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSpace(out.Bytes()), err
}

// addTool lists a tool, in place of any of the same name.
func (f *facade) addTool(t listedTool, handle handler) {
	f.listed.Store(t.definition.Name, t)
	f.server.AddTool(t.definition, func(ctx context.Context, req *gosdk.CallToolRequest) (*gosdk.CallToolResult, error) {
		return f.call(ctx, t, handle, req.Params.Arguments)
	})
}

// admitCall makes every check between a caller who is known and a tool's handler.
// Both the MCP library and [httpServer.serveDirect] come through here. end is never nil.
func (f *facade) admitCall(ctx context.Context, t listedTool, raw json.RawMessage) (c client.Client, args arguments, end func(), err error) {
	<-f.settled
	end = func() {}
	v, err := f.viewer(ctx)
	if err == nil && !v.isOffered(t) {
		err = contracts.Errorf(contracts.CodeUnknownOperation, "no tool is named %q", t.definition.Name)
	}
	if err != nil {
		return c, nil, end, err
	}
	if args, err = checkArguments(t, raw); err != nil {
		return c, nil, end, err
	}
	if who := callerOf(ctx); acts(t.definition.Name, args) {
		end = f.commands.begin()
	} else {
		if err := f.beginRead(who); err != nil {
			return c, nil, end, err
		}
		if end = func() { f.reads.end(who) }; f.calls.Load() > fewCalls {
			f.commands.giveWay()
		}
	}
	c, err = plantOf(ctx, v.Client, t.definition.Name, args.take("plant_id"))
	return c, args, end, err
}

// call runs a tool. Its first content is the text of its structured content.
func (f *facade) call(ctx context.Context, t listedTool, handle handler, raw json.RawMessage) (*gosdk.CallToolResult, error) {
	f.calls.Add(1)
	defer f.calls.Add(-1)
	var result any
	c, args, end, err := f.admitCall(ctx, t, raw)
	defer end()
	if err == nil {
		result, err = handle(ctx, c, args)
	}
	if err != nil {
		result = contracts.AsError(err, contracts.CodeInternal)
	}
	command, isCommand := result.(commandResult)
	failed := err != nil || isCommand && command.Error != ""
	f.answered.WithLabelValues(t.definition.Name, strconv.FormatBool(failed)).Inc()
	body, err := encode(result)
	if err != nil {
		return nil, err
	}
	var image []gosdk.Content
	if _, announced := result.(json.RawMessage); announced {
		body, image = splitImage(body)
	}
	if c.Plant != nil {
		body = tool.InZone(body, c.Plant.Timezone)
	}
	return &gosdk.CallToolResult{
		Content: append([]gosdk.Content{&gosdk.TextContent{Text: string(body)}}, image...), StructuredContent: body, IsError: failed,
	}, nil
}

// splitImage takes the field image_png out of a query's result, since a model
// can look at an image, and would only pay for its base64. The other fields keep their order.
func splitImage(body json.RawMessage) (json.RawMessage, []gosdk.Content) {
	const field = "image_png"
	var picture struct {
		PNG []byte `json:"image_png"`
	}
	if !bytes.Contains(body, []byte(field)) || json.Unmarshal(body, &picture) != nil || len(picture.PNG) == 0 {
		return body, nil
	}
	rest, fields := json.RawMessage("{}"), json.NewDecoder(bytes.NewReader(body))
	for _, _ = fields.Token(); fields.More(); { // it has just been parsed, so nothing fails
		var value json.RawMessage
		name, _ := fields.Token()
		if _ = fields.Decode(&value); name != field {
			member, _ := encode(map[string]json.RawMessage{name.(string): value})
			rest = joinObjects(rest, member)
		}
	}
	return rest, []gosdk.Content{&gosdk.ImageContent{Data: picture.PNG, MIMEType: "image/png"}}
}
