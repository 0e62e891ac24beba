package contracts

// OpReload is the policy's question to a service before and after a reload. Its
// argument is a [Configuration], and its result a [Readiness]. A service need not answer it.
const OpReload = "reload"

// Configuration names the file that the policy has in force, or is about to.
type Configuration struct {
	Site string `json:"site"`
	// Digest is that of the file, with those that it includes.
	Digest string `json:"digest"`
	// Reload is new at each reload, and each start of the policy.
	Reload string `json:"reload"`
}

// PayloadType implements [Signable].
func (Configuration) PayloadType() string { return payloadType("configuration") }

// Readiness says that a service has found nothing wrong with a [Configuration].
type Readiness struct {
	// InForce says that it has taken it up.
	InForce bool `json:"in_force,omitzero"`
	// NeedsRestart says that it cannot take up what has changed for it while it runs.
	NeedsRestart bool `json:"needs_restart,omitzero"`
	// Notes tell whoever reloads of what the change does beside the obvious.
	Notes []string `json:"notes,omitzero"`
}

// Reload is what a reload has changed, or would change.
type Reload struct {
	// Changes name the keys that were added, removed or changed.
	Changes []string `json:"changes"`
	Notes   []string `json:"notes,omitzero"`
	// Failures are of services that had agreed to the file, and then did not take it up.
	Failures []string `json:"failures,omitzero"`
}
