// Package plc reads and writes the tags of one PLC runtime, by name.
//
// An address is good for one version of the program: after a change it still
// answers, with another variable's bytes. So every use of one is enclosed by
// two looks at the program's stamp, and writes use no address at all.
package plc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/plantbus/plantbus/services/ads/internal/ams"
	"github.com/plantbus/plantbus/services/ads/internal/symbols"
)

// mostTries bounds how often a read starts again because the program changed under it.
const mostTries = 3

var errChanging = errors.New("the PLC's program is being changed; try again when the download has ended")

// Program is what an upload has learned.
type Program struct {
	symbols.Upload
	// Runtime is the name and version that the PLC gives.
	Runtime string    `json:"runtime"`
	Time    time.Time `json:"discovered_at"`

	Table *symbols.Table `json:"-"`
}

// PLC is one ADS port. Its methods may be called concurrently.
type PLC struct {
	Link    *ams.Link
	Target  ams.Address
	Timeout time.Duration
	// OnUpload is given each program before any of it is used.
	OnUpload func(*Program)

	current atomic.Pointer[session]
	uploads singleflight.Group
}

// session is one version of the program, as seen over one connection.
type session struct {
	port  *ams.Port
	table *symbols.Table
	marks []mark
	stamp string
	// stateIsMemory says that the state can be read within a sum.
	stateIsMemory bool
}

// mark is memory that tells one version of the program from the next.
type mark struct {
	ams.Span
	// parts are the ranges that count; what lies between them changes by itself.
	parts [][2]uint32
}

var stateSpan = ams.Span{Group: ams.GroupState, Length: 2}

func (s *session) stampSpans() (spans []ams.Span) {
	for _, m := range s.marks {
		spans = append(spans, m.Span)
	}
	return spans
}

// stampOf returns "" where a mark could not be read, which matches no stamp.
func (s *session) stampOf(items []ams.Item) string {
	var stamp []byte
	for i, m := range s.marks {
		if items[i].Err != nil {
			return ""
		}
		for _, part := range m.parts {
			stamp = append(stamp, items[i].Data[part[0]:part[1]]...)
		}
	}
	return string(stamp)
}

// look asks, in one round trip where it can, for the state and whether the program is still this one.
func (s *session) look(ctx context.Context) (state ams.State, same bool, err error) {
	spans := s.stampSpans()
	if s.stateIsMemory {
		spans = append(spans, stateSpan)
	}
	items, err := s.port.ReadAll(ctx, spans)
	if err != nil {
		return 0, false, err
	}
	if last := items[len(items)-1]; s.stateIsMemory && last.Err == nil {
		state = ams.State(le.Uint16(last.Data))
	} else {
		state, err = s.port.State(ctx)
	}
	return state, s.stampOf(items) == s.stamp, err
}

// Check returns the program's state, having uploaded the program if that is not the one last seen.
func (p *PLC) Check(ctx context.Context) (ams.State, error) {
	_, state, err := p.check(ctx)
	return state, err
}

func (p *PLC) check(ctx context.Context) (*session, ams.State, error) {
	conn, err := p.Link.Connect(ctx, p.Timeout)
	if err != nil {
		return nil, 0, err
	}
	s := p.current.Load()
	for range mostTries {
		if s == nil || s.port.Conn != conn {
			if s, err = p.awaitUpload(ctx, conn); err != nil {
				return nil, 0, p.explain(ctx, conn, err)
			}
		}
		state, same, err := s.look(ctx)
		if err == nil && same {
			return s, state, nil
		}
		if err == nil || ams.Refused(err) { // a runtime that refuses may be restarting
			p.current.CompareAndSwap(s, nil)
		}
		if s = p.current.Load(); err != nil {
			return nil, 0, p.explain(ctx, conn, err)
		}
	}
	return nil, 0, errChanging
}

// awaitUpload shares one upload among its callers. It goes on when they stop
// waiting, or a large program on a slow line would never be finished.
func (p *PLC) awaitUpload(ctx context.Context, conn *ams.Conn) (*session, error) {
	done := p.uploads.DoChan("", func() (any, error) {
		s, program, err := upload(context.WithoutCancel(ctx), &ams.Port{Conn: conn, Target: p.Target, Timeout: p.Timeout})
		if err == nil {
			p.OnUpload(program)
			p.current.Store(s)
		}
		return s, err
	})
	select {
	case result := <-done:
		s, _ := result.Val.(*session)
		return s, result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("its symbols are still being uploaded: %w", ctx.Err())
	}
}

// Wait returns once no upload is under way. Closing the link ends one.
func (p *PLC) Wait() {
	_, _, _ = p.uploads.Do("", func() (any, error) { return nil, net.ErrClosed })
}

// runtimePorts are those of TwinCAT 3's first four runtimes, and of TwinCAT 2's.
var runtimePorts = []uint16{851, 852, 853, 854, 801, 811, 821, 831}

// explain turns a refusal into what an engineer can do about it.
func (p *PLC) explain(ctx context.Context, conn *ams.Conn, err error) error {
	if errors.Is(err, ams.NetIDNotFound) {
		return fmt.Errorf("the host knows no AMS NetId %s (%w). Set ams_net_id to the one that TwinCAT shows on the PLC, which need not be its IP address with .1.1", p.Target.NetID, err)
	}
	if !ams.Refused(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	stateOf := func(port uint16) (ams.State, error) {
		return (&ams.Port{Conn: conn, Target: ams.Address{NetID: p.Target.NetID, Port: port}, Timeout: p.Timeout}).State(ctx)
	}
	if state, failed := stateOf(ams.SystemPort); failed == nil && (state == ams.Config || state == ams.Reconfig) {
		return fmt.Errorf("TwinCAT is in config mode, in which no PLC program runs (%w). Restart TwinCAT in run mode", err)
	}
	if !errors.Is(err, ams.PortNotFound) {
		return fmt.Errorf("ADS port %d does not give its symbols (%w). Check that it is a PLC runtime with a program loaded", p.Target.Port, err)
	}
	var found []string
	for _, port := range runtimePorts {
		if _, failed := stateOf(port); failed == nil {
			found = append(found, fmt.Sprint(port))
		}
	}
	if found != nil {
		return fmt.Errorf("there is no PLC runtime on ADS port %d (%w). Set ads_port to one that answers: %s", p.Target.Port, err, strings.Join(found, ", "))
	}
	return fmt.Errorf("there is no PLC runtime on ADS port %d (%w). Check that the PLC project is activated, and ads_port: the first runtime is 851 on TwinCAT 3, and 801 on TwinCAT 2", p.Target.Port, err)
}
