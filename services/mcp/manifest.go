package mcp

import (
	"bytes"
	"fmt"
	"time"

	gosdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/tool"
)

// manifest is a verified manifest with its schemas compiled.
type manifest struct {
	time       time.Time
	payload    []byte
	operations map[string]operation
}

type operation struct {
	contracts.Operation
	listedTool listedTool
}

func (c *catalog) receive(m bus.Message) {
	if len(m.Payload) == 0 {
		return
	}
	if err := c.accept(m.Names[0], m.Payload); err != nil {
		c.f.log.Warn("a manifest was skipped, and the tools stay as they were", "from", m.Names[0], "cause", err)
	} else if !m.Retained {
		// Retained ones come in any order, so they are taken together once connected.
		c.update()
	}
}

func (c *catalog) accept(service string, payload []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	current, known := c.manifests[service]
	if bytes.Equal(payload, current.payload) {
		return nil
	}
	signed, err := bus.Verify[contracts.Manifest](c.f.env.Conn, service, payload)
	switch {
	case err != nil:
		return err
	case signed.Site != c.f.env.Plant().Site || signed.Service != service:
		return fmt.Errorf("it was signed for the service %.80q of the site %.80q", signed.Service, signed.Site)
	case known && !signed.Time.After(current.time):
		return fmt.Errorf("it is from %s, and one from %s is in use", signed.Time.Format(time.RFC3339Nano), current.time.Format(time.RFC3339Nano))
	}
	next := manifest{signed.Time, payload, map[string]operation{}}
	for _, op := range signed.Operations {
		if op.Toolset == "" {
			op.Toolset = service
		}
		t, err := announcedTool(op)
		if err != nil {
			return err
		}
		next.operations[op.Name] = operation{op, t}
	}
	c.manifests[service] = next
	return nil
}

func announcedTool(op contracts.Operation) (t listedTool, err error) {
	if err := tool.Check(op); err != nil {
		return t, err
	}
	if t, err = newTool(op); err != nil {
		return t, err
	}
	// The MCP library panics at a schema that it dislikes, so it gets a trial.
	defer func() {
		if refusal := recover(); refusal != nil {
			err = fmt.Errorf("the operation %s: %v", op.Name, refusal)
		}
	}()
	gosdk.NewServer(&gosdk.Implementation{}, nil).AddTool(t.definition, nil)
	return t, nil
}
