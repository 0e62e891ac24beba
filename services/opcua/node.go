package opcua

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
)

const (
	// noSuchIndex is past the end of any array.
	noSuchIndex = 1_000_000_000
	deepestType = 16
)

// node is what one session has found at a source.
type node struct {
	entry
	facts
	// path and route lead to it from Objects, if it was found that way.
	path     string
	route    []entry
	listedAt time.Time
	// index is that of an array's element, or -1.
	index int
	// whole is set where the server has not shown that it heeds an index, so that the whole array is read.
	whole    bool
	isArray  bool
	hasParts bool
	fault    *contracts.Error
}

// key is the same for all the names of a node within a session, and empty for one that is missing.
func (n *node) key() string {
	if n == nil || n.fault != nil {
		return ""
	}
	return n.id.String() + " " + strconv.Itoa(n.index)
}

func (n *node) item() *ua.ReadValueID {
	item := valueOf(n.id)
	if n.index >= 0 && !n.whole {
		item.IndexRange = strconv.Itoa(n.index)
	}
	return item
}

func (s *session) resolve(ctx context.Context, sources ...source) ([]*node, error) {
	nodes, err := s.locate(ctx, sources...)
	if err != nil {
		return nil, err
	}
	return nodes, s.describe(ctx, nodes)
}

var attributes = []ua.AttributeID{
	ua.AttributeIDDataType, ua.AttributeIDValueRank, ua.AttributeIDAccessLevel, ua.AttributeIDUserAccessLevel, ua.AttributeIDDescription,
}

// describe fills in the facts of the variables among nodes.
func (s *session) describe(ctx context.Context, nodes []*node) error {
	nodes = slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return n.fault != nil || n.class != ua.NodeClassVariable })
	var items []*ua.ReadValueID
	for _, n := range nodes {
		items = append(items, tool.Each(attributes, func(a ua.AttributeID) *ua.ReadValueID { return attribute(n.id, a) })...)
	}
	values, err := s.read(ctx, items...)
	if err != nil {
		return err
	}
	below, err := s.browse(ctx, tool.Each(nodes, func(n *node) *ua.BrowseDescription { return hierarchy(n.id) })...)
	if err != nil {
		return err
	}
	var more questions
	for i, n := range nodes {
		own := values[i*len(attributes):]
		dataType := as[*ua.NodeID](own[0])
		if dataType == nil {
			n.fault = contracts.Errorf(contracts.CodeUnknownPoint, "%s is no variable that the server shows: %s", n.id, statusName(own[0].Status))
			continue
		}
		if n.facts, err = s.typeOf(ctx, dataType, 0); err != nil {
			return err
		}
		n.take(own, below[i], &more)
	}
	return more.ask(ctx, s)
}

// take notes a variable's attributes, and asks for what else there is to know of it.
func (n *node) take(own []*ua.DataValue, below *ua.BrowseResult, more *questions) {
	rank := as[int32](own[1])
	n.isArray = rank > 0
	if text := as[*ua.LocalizedText](own[4]); text != nil {
		n.Description = oneLine(text.Text)
	}
	if as[byte](own[2])&as[byte](own[3])&byte(ua.AccessLevelTypeCurrentWrite) == 0 {
		n.WhyReadOnly = "the server's access level does not let this login write it"
	}
	if !isGood(below.StatusCode) {
		n.doubt = "its range cannot be looked up: " + statusName(below.StatusCode)
	}
	if n.Type == ua.TypeIDVariant || rank == 0 || rank < -1 { // only its value tells
		more.add(valueOf(n.id), func(v *ua.DataValue) {
			if v.Value != nil && v.Value.Type() != ua.TypeIDNull {
				n.Type, n.isArray = v.Value.Type(), v.Value.Has(ua.VariantArrayValues)
			}
		})
	}
	if n.index >= 0 {
		// Some servers ignore an index, and would replace the whole array by one element.
		probe := valueOf(n.id)
		probe.IndexRange = strconv.Itoa(noSuchIndex)
		more.add(probe, func(v *ua.DataValue) {
			heeds := v.Status == ua.StatusBadIndexRangeNoData || isGood(v.Status) && v.Value != nil && v.Value.Has(ua.VariantArrayValues) && v.Value.ArrayLength() == 0
			if n.whole = !heeds; !n.isArray {
				n.fault = contracts.Errorf(contracts.CodeUnknownPoint, "%s is no array", cmp.Or(n.path, n.id.String()))
			} else if v.Status == ua.StatusBadEncodingLimitsExceeded {
				n.fault = contracts.Errorf(contracts.CodeTooLarge, "the server gives %s only whole, and it is too large for that", n.id)
			} else if n.whole {
				n.WhyReadOnly = "the server does not write single elements of it"
			}
		})
	}
	for _, r := range below.References {
		n.hasParts = n.hasParts || r.ReferenceTypeID.IntID() != id.HasProperty
		n.askProperty(r, more)
	}
}

// questions are reads that go in one request, each with what takes its answer.
type questions struct {
	items  []*ua.ReadValueID
	takers []func(*ua.DataValue)
}

func (q *questions) add(item *ua.ReadValueID, take func(*ua.DataValue)) {
	q.items, q.takers = append(q.items, item), append(q.takers, take)
}

func (q *questions) ask(ctx context.Context, s *session) error {
	values, err := s.read(ctx, q.items...)
	for i, v := range values {
		q.takers[i](v)
	}
	return err
}

// oneLine is short enough for a page of them to fit a message.
func oneLine(text string) string {
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(strings.ToValidUTF8(text, "")), " "))
}
