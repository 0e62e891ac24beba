package adssim

import (
	"bytes"
	"time"

	"github.com/plantbus/plantbus/services/ads/internal/ams"
)

const (
	mostWatches = 550
	onChange    = 4
	// unixEpoch is 1970 in the 100 ns since 1601 that a notification's time counts.
	unixEpoch = 116444736000000000
)

// watch is a notification that a client has asked for.
type watch struct {
	request ams.Frame
	plc     *PLC
	span    ams.Span
	cyclic  bool
	every   time.Duration
	sent    []byte
	sentAt  time.Time
}

// route returns a reply's data, or the router's error. It is called with s.mu held.
func (s *Server) route(c *client, request ams.Frame) ([]byte, ams.Code) {
	plc, isSystem := s.plcs[request.Target.Port], request.Target.Port == ams.SystemPort
	var data []byte
	var code ams.Code
	switch {
	case request.Target.NetID != s.netID:
		return nil, ams.NetIDNotFound
	case !isSystem && (plc == nil || s.configMode):
		return nil, ams.PortNotFound
	case request.Command == ams.DeviceInfo:
		data = s.deviceInfo(isSystem)
	case isSystem && request.Command == ams.ReadState && s.configMode:
		data = ams.Words(nil, uint32(ams.Config))
	case isSystem && request.Command == ams.ReadState:
		data = ams.Words(nil, uint32(ams.Run))
	case isSystem:
		code = ams.Unsupported
	default:
		data, code = plc.command(c, request)
	}
	if request.Command == ams.Read || request.Command == ams.ReadWrite {
		data = append(ams.Words(nil, uint32(len(data))), data...)
	}
	return append(ams.Words(nil, uint32(code)), data...), 0
}

func (s *Server) deviceInfo(isSystem bool) []byte {
	info, name := le.AppendUint16([]byte{3, 1}, 4024), "Plc30 App"
	if s.options.TwinCAT2 {
		info, name = le.AppendUint16([]byte{2, 11}, 2300), "TCatPlcCtrl"
	}
	if isSystem {
		name = "TwinCAT System"
	}
	return append(append(info, name...), make([]byte, 16-len(name))...)
}

func (p *PLC) command(c *client, request ams.Frame) ([]byte, ams.Code) {
	data := request.Data
	least, known := map[ams.Command]int{ams.ReadState: 0, ams.Read: 12, ams.Write: 12, ams.ReadWrite: 16, ams.AddNotification: 24, ams.DeleteNotification: 4}[request.Command]
	switch {
	case !known:
		return nil, ams.Unsupported
	case len(data) < least:
		return nil, ams.WrongSize
	}
	switch request.Command {
	case ams.Read:
		return p.read(spanAt(data))
	case ams.Write:
		span := spanAt(data)
		if uint64(span.Length) != uint64(len(data)-12) {
			return nil, ams.WrongSize
		}
		return nil, p.write(span.Group, span.Offset, data[12:])
	case ams.ReadWrite:
		return p.readWrite(spanAt(data), data[16:])
	case ams.AddNotification:
		return c.watch(p, request)
	case ams.DeleteNotification:
		if c.watches[le.Uint32(data)] == nil {
			return nil, ams.BadNotification
		}
		delete(c.watches, le.Uint32(data))
		return nil, 0
	}
	return ams.Words(nil, uint32(p.state())), 0
}

func (c *client) watch(p *PLC, request ams.Frame) ([]byte, ams.Code) {
	w := &watch{
		request: request, plc: p, span: spanAt(request.Data),
		cyclic: le.Uint32(request.Data[12:]) != onChange, every: 100 * time.Duration(le.Uint32(request.Data[20:])),
	}
	_, code := p.read(w.span)
	if len(c.watches) >= mostWatches {
		code = ams.Busy
	}
	if code != 0 {
		return ams.Words(nil, 0), code
	}
	c.last++
	c.watches[c.last] = w
	return ams.Words(nil, c.last), 0
}

// notify sends the samples that are due. It is called with s.mu held.
func (s *Server) notify() {
	now := time.Now()
	for _, c := range s.clients {
		for handle, w := range c.watches {
			data, code := w.plc.read(w.span)
			if code != 0 || !w.sentAt.IsZero() && (now.Sub(w.sentAt) < w.every || !w.cyclic && bytes.Equal(data, w.sent)) {
				continue
			}
			w.sent, w.sentAt = data, now
			stamps := le.AppendUint64(ams.Words(nil, 1), uint64(now.UnixNano()/100+unixEpoch))
			stamps = append(ams.Words(stamps, 1, handle, uint32(len(data))), data...)
			c.send(ams.Frame{
				Target: w.request.Source, Source: w.request.Target, Command: ams.Notification,
				Data: append(ams.Words(nil, uint32(len(stamps))), stamps...),
			})
		}
	}
}
