package access

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// screen is a [client.Screen]: it filters what one principal asks and is told. It refuses any query that it has no filter for.
type screen struct {
	*view
	principal string
}

// question is one query that is being filtered. next sends a query to the service.
type question struct {
	screen
	service, op string
	args        json.RawMessage
	next        client.Asker
}

var errClosed = contracts.Errorf(contracts.CodeForbidden, "that concerns the whole plant, and your roles are limited to some areas")

func (s screen) Query(service, op string, args json.RawMessage, next client.Asker) (answer json.RawMessage, err error) {
	q := question{s, service, op, args, next}
	switch op {
	case contracts.OpRead, contracts.OpPoints, contracts.OpStatus:
		if answer, err = q.aboutOneDevice(); err == nil && service != assetsService {
			return answer, nil
		}
	case contracts.OpFind:
		if answer, err = q.find(); err == nil {
			return answer, nil
		}
	default:
		answer, err = q.answer()
	}
	return s.finish(answer, err)
}

func (s screen) finish(answer json.RawMessage, err error) (json.RawMessage, error) {
	if own, isOwn := errors.AsType[ownError](err); isOwn {
		return nil, own.error
	} else if err != nil {
		return nil, s.scrubError(err)
	}
	return s.scrub(answer)
}

// ownError marks an error that is not scrubbed. It repeats only a name that the caller gave, so
// withholding it for a hidden name, and not for a made-up one, would tell which names exist.
type ownError struct{ error }

func (e ownError) Unwrap() error { return e.error }

func (q question) ask() (json.RawMessage, error) { return q.next(q.service, q.op, q.args) }

func (q question) answer() (json.RawMessage, error) {
	switch q.op {
	case contracts.OpLimits, contracts.OpLastGood:
		return q.aboutOneDevice()
	case contracts.OpAlarmLimits:
		return edit(q, func(l *contracts.AlarmLimits) {
			l.Thresholds = kept(l.Thresholds, func(t *contracts.Threshold) bool { return q.sees(t.Point) })
		})
	case contracts.OpDevices:
		return sift(q, func(d *contracts.DeviceStatus) bool { return q.sees(d.Name) })
	case contracts.OpCall:
		return q.call()
	case contracts.OpLocate:
		return q.locate()
	case contracts.OpAction:
		action, _ := decoded[contracts.ActionQuery](q.args, nil)
		if !q.sees(action.Equipment) {
			_, err := q.part.Assets.WriteFor(action.Equipment, action.Action)
			return nil, ownError{err}
		}
		return q.ask()
	case contracts.OpAlerts:
		return edit(q, q.siftAlerts)
	case contracts.OpHolds:
		return sift(q, q.showsHold)
	case contracts.OpPending:
		return sift(q, func(c *contracts.Command) bool { return q.showsCommand(c.Outcome) })
	case contracts.OpCommand:
		command, err := decoded[contracts.Command](q.ask())
		if err == nil && !q.showsCommand(command.Outcome) || err != nil && contracts.AsError(err, "").Code == contracts.CodeUnknownCommand {
			return nil, contracts.Errorf(contracts.CodeUnknownCommand, "no command in your areas has that id. A dry run is not recorded, and a restore loses the commands since its backup")
		}
		return encoded(command, err)
	case contracts.OpRunning:
		return sift(q, func(r *contracts.Running) bool { return q.seesEach(r.Points) && (r.Points != nil || q.sees(r.Target)) })
	case contracts.OpGrants:
		return edit(q, func(g *contracts.Grants) {
			g.Actions = slices.DeleteFunc(g.Actions, func(a contracts.ActionGrant) bool { return !q.sees(a.Equipment) })
			g.Procedures = slices.DeleteFunc(g.Procedures, func(name string) bool { return !q.sees(contracts.Procedures + "/" + name) })
		})
	case contracts.OpAudit:
		return q.audit()
	case journal.OpTimeline:
		return q.timeline()
	case contracts.OpEvents, contracts.OpSamples:
		return q.inPart()
	case contracts.OpAlertOrder, contracts.OpWatch:
		signed, _ := decoded[contracts.AlertOrder](q.args, nil)
		order, _ := contracts.Peek[contracts.Order](signed.Order)
		return q.Send(order, q.ask)
	case history.OpVerification:
		return q.ask()
	}
	return nil, errClosed
}

func (q question) aboutOneDevice() (json.RawMessage, error) {
	var about struct{ Device string }
	if json.Unmarshal(q.args, &about) != nil || !q.sees(about.Device) {
		return nil, ownError{q.unknown(about.Device)}
	}
	return q.ask()
}

// locate has the service choose as if it had no device out of view.
func (q question) locate() (json.RawMessage, error) {
	call, err := decoded[contracts.Call](q.args, nil)
	if err != nil {
		return nil, err
	}
	if own := devicesOf(q.part, q.service); len(own) < len(devicesOf(q.whole, q.service)) {
		call.Among = tool.List(tool.Each(own, func(d config.Device) string { return d.Name }))
	}
	found, err := decoded[contracts.DeviceQuery](q.next(q.service, q.op, call))
	if err == nil && !q.sees(found.Device) { // the service does not heed Among
		return nil, contracts.Errorf(contracts.CodeUnknownDevice, "name the device; list_devices has them")
	}
	return encoded(found, err)
}

func (q question) find() (json.RawMessage, error) {
	query, err := decoded[contracts.FindQuery](q.args, nil)
	if query.Devices == nil {
		query.Devices = q.members
	}
	if query.Devices = slices.DeleteFunc(slices.Clone(query.Devices), func(device string) bool { return !q.sees(device) }); err != nil || len(query.Devices) == 0 {
		return encoded(contracts.FindPage{}, err)
	}
	return q.next(q.service, q.op, query)
}

// inPart has the historian answer as if the plant had nothing else.
func (q question) inPart() (json.RawMessage, error) {
	answer, err := q.next(q.service, history.OpPart, history.PartQuery{Names: q.members, Query: contracts.Query{Op: q.op, Args: q.args}})
	if err != nil && slices.Contains([]string{contracts.CodeUnknownDevice, contracts.CodeInvalidArguments}, contracts.AsError(err, "").Code) {
		err = ownError{err}
	}
	return answer, err
}

func (s screen) siftAlerts(list *contracts.AlertList) {
	list.Alerts = slices.DeleteFunc(list.Alerts, func(a contracts.Alert) bool { return !s.showsAlert(a) })
	list.Unobserved = slices.DeleteFunc(list.Unobserved, func(u contracts.Unobserved) bool { return !s.concerns(u.Target) })
	list.Watches = slices.DeleteFunc(list.Watches, func(w contracts.Watch) bool { return w.By != s.principal && s.mentions(w.Condition) })
}

func (s screen) showsAlert(a contracts.Alert) bool {
	return s.concerns(a.Target) || a.Kind == contracts.AlarmRunPartial && slices.ContainsFunc(a.Affects, s.sees)
}

// showsHold also keeps a hold on a hidden target that binds something in view. It then gives that as the target, and withholds the reason.
func (s screen) showsHold(h *contracts.Hold) bool {
	if s.concerns(h.Target) {
		return true
	}
	inView := slices.DeleteFunc(slices.Concat(h.Equipment, h.Covers), func(target string) bool { return !s.concerns(target) })
	if len(inView) > 0 {
		h.Target, h.Reason, h.Widened = inView[0], Withheld, ""
	}
	return len(inView) > 0
}

func (s screen) showsCommand(o contracts.Outcome) bool {
	if o.Device == contracts.Procedures && o.Action == contracts.ActionWriteMany {
		return o.Steps != nil && s.seesEach(tool.Each(o.Steps, func(step contracts.Step) string { return step.Point }))
	}
	return s.sees(o.Device + "/" + o.Point + o.Action)
}

// edit asks, and changes the answer.
func edit[T any](q question, change func(*T)) (json.RawMessage, error) {
	answer, err := decoded[T](q.ask())
	change(&answer)
	return encoded(answer, err)
}

// sift asks for a list, and keeps the entries that shows approves of. It may change them.
func sift[T any](q question, shows func(*T) bool) (json.RawMessage, error) {
	return edit(q, func(list *[]T) { *list = kept(*list, shows) })
}
