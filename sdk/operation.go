package sdk

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/plantbus/plantbus/contracts"
)

// Operator is a [Driver] with operations of its own, which agents see as tools.
type Operator interface {
	Operations() []Operation
}

// Locator is an [Operator] whose operations can name a device in other ways
// than by their DeviceArg. Without it, that argument may be left out only where
// the service has one device.
type Locator interface {
	// Locate returns the device that the arguments mean. If they mean none of this
	// service's, the error has [contracts.CodeUnknownDevice], and another may be tried.
	Locate(args json.RawMessage) (device string, err error)
}

// PartLocator is a [Locator] that also serves callers who may see only some of its devices.
// Without it, they must name the device wherever Locate finds none of theirs.
type PartLocator interface {
	// LocateAmong is Locate, as if the service had only these devices.
	LocateAmong(args json.RawMessage, devices []string) (device string, err error)
}

// Operation is made by [Query] or [Action].
type Operation struct {
	spec  contracts.Operation
	query func(ctx context.Context, device string, args json.RawMessage) (any, error)
	plan  func(ctx context.Context, device string, args json.RawMessage) (Step, error)
}

// Actions names those of a driver's operations that are commands, and that a rule can therefore match.
func Actions(operator Operator) (names []string) {
	for _, op := range operator.Operations() {
		if op.spec.Action {
			names = append(names, op.spec.Name)
		}
	}
	return names
}

// Spec is how the operation is announced.
func (o Operation) Spec() contracts.Operation { return o.spec }

// Query makes an operation that changes nothing. The arguments are checked
// against spec.InputSchema and decoded into an In. Out must encode as a JSON object.
// Where spec has a DeviceArg, each caller has one call at a time at the device, and the rest queue.
func Query[In, Out any](spec contracts.Operation, answer func(ctx context.Context, device string, in In) (Out, error)) Operation {
	spec.Action = false
	return Operation{spec: spec, query: func(ctx context.Context, device string, args json.RawMessage) (any, error) {
		in, err := decodeArgs[In](args)
		if err != nil {
			return nil, err
		}
		return answer(ctx, device, in)
	}}
}

// Action makes an operation that is a command. plan checks the arguments and
// must change nothing: it also runs for dry runs, and for requests that the
// policy goes on to refuse.
func Action[In any](spec contracts.Operation, plan func(ctx context.Context, device string, in In) (Step, error)) Operation {
	spec.Action = true
	return Operation{spec: spec, plan: func(ctx context.Context, device string, args json.RawMessage) (Step, error) {
		in, err := decodeArgs[In](args)
		if err != nil {
			return Step{}, err
		}
		return plan(ctx, device, in)
	}}
}

// Step is an action that is ready to be carried out.
type Step struct {
	// Summary tells an approver, and the audit log, what would be done.
	Summary  string
	Warnings []string
	// Raw is set by an action that writes unnamed device memory. Only a rule
	// that names the range allows it.
	Raw *contracts.RawRange
	// Definition, if set, is a digest of all that the action rests on. A change of it voids a pending approval.
	Definition string
	// Do is called at most once, and only with a permit. ctx and the error mean
	// what they do for [Writer.Write].
	Do func(ctx context.Context) (Done, error)
}

type originKey struct{}

// OriginOf returns the verified id and principal of the command that a [Step]'s
// Do was given ctx for. A service that stores them with its change can say what
// became of a command whose result was lost in a crash.
func OriginOf(ctx context.Context) contracts.Origin {
	origin, _ := ctx.Value(originKey{}).(contracts.Origin)
	return origin
}

// Done is what became of a [Step].
type Done struct {
	// Status is applied, sent or mismatch.
	Status contracts.Status
	// Message explains a mismatch.
	Message string
	// Data is nil, or encodes as a JSON object whose fields join the tool's result.
	Data any
}

func decodeArgs[T any](args json.RawMessage) (in T, err error) {
	if len(args) == 0 {
		return in, nil
	}
	if err := json.Unmarshal(args, &in); err != nil {
		return in, contracts.AsError(fmt.Errorf("malformed arguments: %w", err), contracts.CodeInvalidArguments)
	}
	return in, nil
}
