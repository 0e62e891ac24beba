package contracts

import (
	"errors"
	"fmt"
)

// Codes that several services share. They are stable, and programs may branch
// on them. A service may add codes of its own.
const (
	CodeInvalidArguments     = "invalid_arguments"
	CodeInvalidConfiguration = "invalid_configuration"
	CodeInvalidValue         = "invalid_value"
	CodeUnknownDevice        = "unknown_device"
	CodeUnknownPoint         = "unknown_register"
	CodeUnknownOperation     = "unknown_operation"
	CodeUnknownCommand       = "unknown_command"
	CodeNotWritable          = "not_writable"
	CodeConflictingRules     = "conflicting_rules"
	CodeWritesDisabled       = "writes_disabled"
	CodeUnauthenticated      = "unauthenticated"
	CodeForbidden            = "forbidden"
	CodeDeviceUnreachable    = "device_unreachable"
	CodeDeviceRefused        = "device_refused"
	CodeStale                = "stale"
	CodeBadReading           = "bad_reading"
	CodeChanging             = "changing" // a motor's points, while it follows a command
	CodeDefinitionChanged    = "definition_changed"
	CodeServiceOffline       = "service_offline"
	CodeNoAnswer             = "no_answer"
	CodeBusy                 = "busy"
	CodeTooLate              = "too_late"    // a decision on a command that no longer waits for one
	CodeInProgress           = "in_progress" // a command that is permitted, and has no result yet
	CodeTooLarge             = "too_large"
	CodeInternal             = "internal_error"
)

// Error is a failure on the wire: a stable code, and a message that says what
// to do next.
type Error struct {
	Code    string `json:"error"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an [Error] with a formatted message.
func Errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsError puts err on the wire with its whole message. It keeps the code of an
// [Error] that err wraps, and otherwise uses fallback.
func AsError(err error, fallback string) *Error {
	if coded, ok := errors.AsType[*Error](err); ok {
		fallback = coded.Code
	}
	return &Error{Code: fallback, Message: err.Error()}
}
