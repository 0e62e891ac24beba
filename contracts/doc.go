// Package contracts is what crosses the plantbus bus: topics, messages and
// their signatures. It needs only the standard library.
//
// Telemetry is plain JSON, and a reader ignores fields that it does not know.
// Whatever a decision or an outcome rests on travels in an [Envelope], and
// there an unknown field is refused. A field added to a signed message must
// therefore be left out whenever it is not in use.
//
// The files in testdata pin the signed bytes for implementations in other
// languages.
package contracts
