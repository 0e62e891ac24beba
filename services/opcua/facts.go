package opcua

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/gopcua/opcua/id"
	"github.com/gopcua/opcua/ua"

	"github.com/plantbus/plantbus/contracts"
)

// facts are what the server says of a variable.
type facts struct {
	Type        ua.TypeID        `json:"type"`
	Labels      map[int64]string `json:"labels,omitzero"`
	Unit        string           `json:"unit,omitzero"`
	Description string           `json:"description,omitzero"`
	Min         contracts.Value  `json:"min,omitzero"`
	Max         contracts.Value  `json:"max,omitzero"`
	WhyReadOnly string           `json:"why_read_only,omitzero"`
	// doubt names a range or a list of labels that could not be read. While it is set, the node takes only stops.
	doubt string
}

func (f *facts) askProperty(r *ua.ReferenceDescription, more *questions) {
	name := r.BrowseName.Name
	if !slices.Contains([]string{"EngineeringUnits", "EURange", "InstrumentRange", "EnumStrings", "EnumValues"}, name) {
		return
	}
	more.add(valueOf(r.NodeID.NodeID), func(v *ua.DataValue) {
		if f.takeProperty(v); !isGood(v.Status) && v.Status != ua.StatusBadWaitingForInitialData && v.Status != ua.StatusUncertainInitialValue && name != "EngineeringUnits" {
			f.doubt = fmt.Sprintf("its %s cannot be read: %s", name, statusName(v.Status))
		}
	})
}

func (f *facts) takeProperty(v *ua.DataValue) {
	labels := map[int64]string{}
	for i, text := range as[[]*ua.LocalizedText](v) {
		labels[int64(i)] = oneLine(text.Text)
	}
	for _, object := range append(as[[]*ua.ExtensionObject](v), cmp.Or(as[*ua.ExtensionObject](v), &ua.ExtensionObject{})) {
		switch held := object.Value.(type) {
		case *ua.EUInformation:
			f.Unit = oneLine(held.DisplayName.Text)
		case *ua.Range:
			f.narrow(held.Low, held.High)
		case *ua.EnumValueType:
			labels[held.Value] = oneLine(held.DisplayName.Text)
		case *ua.EnumDefinition:
			for _, field := range held.Fields {
				labels[field.Value] = oneLine(cmp.Or(field.Name, field.DisplayName.Text))
			}
		}
	}
	if len(labels) > 0 && f.Type >= ua.TypeIDSByte && f.Type <= ua.TypeIDUint64 {
		f.Labels = labels
	}
}

// narrow takes a range. One that was never set is 0 to 0.
func (f *facts) narrow(low, high float64) {
	if low == 0 && high == 0 {
		return
	}
	bits, largest := 64, math.MaxFloat64
	if f.Type == ua.TypeIDFloat {
		bits, largest = 32, math.MaxFloat32
	}
	least, most := -largest, largest
	if !f.Min.IsZero() {
		least, _ = f.Min.AsFloat()
		most, _ = f.Max.AsFloat()
	}
	if low > high { // an inverted scale
		low, high = high, low
	}
	if low > least {
		least = min(low, largest)
	}
	if high < most {
		most = max(high, -largest)
	}
	f.Min, f.Max = contracts.Float(least, bits), contracts.Float(most, bits)
}

// typeOf follows a data type up to the built-in one that encodes it. An abstract one gives Variant.
func (s *session) typeOf(ctx context.Context, dataType *ua.NodeID, depth int) (f facts, _ error) {
	s.mu.Lock()
	f, known := s.types[dataType.String()]
	s.mu.Unlock()
	switch number := dataType.IntID(); {
	case known || depth > deepestType:
		return f, nil
	case dataType.Namespace() != 0 || number > id.Enumeration:
	case number == id.Enumeration:
		return facts{Type: ua.TypeIDInt32}, nil
	case number == 0 || number >= id.BaseDataType:
		return facts{Type: ua.TypeIDVariant}, nil
	default:
		return facts{Type: ua.TypeID(number)}, nil
	}
	above := hierarchy(dataType)
	above.BrowseDirection, above.ReferenceTypeID = ua.BrowseDirectionInverse, standard(id.HasSubtype)
	results, err := s.browse(ctx, above, hierarchy(dataType))
	if f.Type = ua.TypeIDVariant; err == nil && len(results[0].References) > 0 {
		f, err = s.typeOf(ctx, results[0].References[0].NodeID.NodeID, depth+1)
	}
	if err != nil {
		return f, err
	}
	var more questions
	if f.Type == ua.TypeIDInt32 { // of any other type, such a definition names bits
		more.add(attribute(dataType, ua.AttributeIDDataTypeDefinition), f.takeProperty)
	}
	for _, r := range results[1].References {
		f.askProperty(r, &more)
	}
	if err = more.ask(ctx, s); err == nil && f.doubt == "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.types[dataType.String()] = f
	}
	return f, err
}
