package sparkplug

import (
	"errors"
	"time"
)

// The numbers of the fields of a payload, a metric, a property set, a property and a template.
const (
	payloadTime, payloadMetrics, payloadSeq, payloadUUID = 1, 2, 3, 4

	metricName, metricAlias, metricTime, metricType, metricHistorical = 1, 2, 3, 4, 5
	metricNull, metricProperties                                      = 7, 9

	intValue, longValue, floatValue, doubleValue, boolValue = 10, 11, 12, 13, 14
	stringValue, bytesValue, templateValue                  = 15, 16, 18

	setKeys, setValues                                      = 1, 2
	propertyType, propertyInt, propertyLong, propertyString = 1, 3, 4, 8

	templateMetrics, templateIsDefinition = 2, 5
)

const deepestTemplate = 16

// The values of the property Quality that the specification has.
const (
	QualityBad   = 0
	QualityGood  = 192
	QualityStale = 500
)

// Payload is a message.
type Payload struct {
	Time    time.Time
	Metrics []Metric
	// Seq counts an edge node's messages from 0 to 255. A command and a node's death have none.
	Seq *uint8
}

// Metric is one value in a payload. After a birth, it may have only its alias, and no type.
type Metric struct {
	Name  string
	Alias *uint64
	Time  time.Time
	Type  Type
	// Historical marks one that was stored, and is not the current value.
	Historical bool
	// Unit, Description and Quality are the properties engUnit, Documentation and Quality.
	Unit, Description string
	Quality           *int32
	// Members are those of a template's instance.
	Members []Metric

	// value is zero for a null.
	value field
}

// Decode reads a payload. What it returns refers to data.
func Decode(data []byte) (p Payload, err error) {
	err = eachField(data, func(f field) (err error) {
		switch f.number {
		case payloadTime:
			p.Time = timeOf(f.bits)
		case payloadSeq:
			p.Seq = new(uint8(f.bits))
		case payloadMetrics:
			p.Metrics, err = appendMetric(p.Metrics, f.bytes, 0)
		case payloadUUID:
			if string(f.bytes) == "SPBV1.0_COMPRESSED" {
				err = errors.New("the payload is compressed; turn that off at the edge node")
			}
		}
		return err
	})
	return p, err
}

// timeOf takes zero, and what lies past the year 9999, for no time.
func timeOf(millis uint64) time.Time {
	if millis == 0 || millis >= 253402300800000 {
		return time.Time{}
	}
	return time.UnixMilli(int64(millis))
}

func appendMetric(metrics []Metric, data []byte, depth int) ([]Metric, error) {
	var m Metric
	var isNull bool
	err := eachField(data, func(f field) error {
		switch f.number {
		case metricName:
			m.Name = string(f.bytes)
		case metricAlias:
			m.Alias = &f.bits
		case metricTime:
			m.Time = timeOf(f.bits)
		case metricType:
			m.Type = Type(f.bits)
		case metricHistorical:
			m.Historical = f.bits != 0
		case metricNull:
			isNull = f.bits != 0
		case metricProperties:
			return m.readProperties(f.bytes)
		case intValue, longValue, floatValue, doubleValue, boolValue, stringValue, bytesValue:
			m.value = f
		case templateValue:
			return m.readTemplate(f.bytes, depth+1)
		}
		return nil
	})
	if isNull {
		m.value, m.Members = field{}, nil
	}
	return append(metrics, m), err
}

func (m *Metric) readTemplate(data []byte, depth int) error {
	if depth > deepestTemplate {
		return errors.New("the payload's templates are nested too deeply")
	}
	isDefinition := false
	err := eachField(data, func(f field) (err error) {
		switch f.number {
		case templateMetrics:
			m.Members, err = appendMetric(m.Members, f.bytes, depth)
		case templateIsDefinition:
			isDefinition = f.bits != 0
		}
		return err
	})
	if isDefinition {
		m.Members = nil
	}
	return err
}

func (m *Metric) readProperties(data []byte) error {
	var keys, values [][]byte
	err := eachField(data, func(f field) error {
		switch f.number {
		case setKeys:
			keys = append(keys, f.bytes)
		case setValues:
			values = append(values, f.bytes)
		}
		return nil
	})
	if err != nil || len(keys) != len(values) {
		return errMalformed
	}
	for i, key := range keys {
		if string(key) == "Quality" {
			m.Quality = new(int32(QualityBad)) // until a number says otherwise
		}
		err := eachField(values[i], func(f field) error {
			switch name := string(key); {
			case name == "engUnit" && f.number == propertyString:
				m.Unit = string(f.bytes)
			case name == "Documentation" && f.number == propertyString:
				m.Description = string(f.bytes)
			case name == "Quality" && (f.number == propertyInt || f.number == propertyLong):
				*m.Quality = int32(f.bits)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Encode writes a payload, without templates or descriptions.
func (p Payload) Encode() []byte {
	fields := []field{varint(payloadTime, uint64(p.Time.UnixMilli()))}
	for _, m := range p.Metrics {
		fields = append(fields, delimited(payloadMetrics, m.encode()))
	}
	if p.Seq != nil {
		fields = append(fields, varint(payloadSeq, uint64(*p.Seq)))
	}
	return encode(fields...)
}

func (m Metric) encode() []byte {
	var fields, properties []field
	if m.Name != "" {
		fields = append(fields, delimited(metricName, m.Name))
	}
	if m.Alias != nil {
		fields = append(fields, varint(metricAlias, *m.Alias))
	}
	if !m.Time.IsZero() {
		fields = append(fields, varint(metricTime, uint64(m.Time.UnixMilli())))
	}
	if fields = append(fields, varint(metricType, uint64(m.Type))); m.Historical {
		fields = append(fields, varint(metricHistorical, 1))
	}
	property := func(key string, t Type, value field) {
		properties = append(properties, delimited(setKeys, key), delimited(setValues, encode(varint(propertyType, uint64(t)), value)))
	}
	if m.Unit != "" {
		property("engUnit", String, delimited(propertyString, m.Unit))
	}
	if m.Quality != nil {
		property("Quality", Int32, varint(propertyInt, uint64(uint32(*m.Quality))))
	}
	if properties != nil {
		fields = append(fields, delimited(metricProperties, encode(properties...)))
	}
	if m.value.number == 0 {
		return encode(append(fields, varint(metricNull, 1))...)
	}
	return encode(append(fields, m.value)...)
}
