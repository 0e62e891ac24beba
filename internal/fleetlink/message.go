package fleetlink

import (
	"encoding/json"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/history/inbox"
	"github.com/plantbus/plantbus/internal/plant/silos"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// The bounds of the time between a site's reports.
const (
	MinEvery = 200 * time.Millisecond
	MaxEvery = 5 * time.Minute
)

// The tools of the assets service whose results are in a [Report].
const (
	ToolSilos       = "list_silos"
	ToolMotors      = "list_motors"
	ToolThermometry = silos.ToolThermometry
)

// AssetPage is the result of either tool that lists.
type AssetPage struct {
	Silos  []json.RawMessage `json:"silos,omitzero"`
	Motors []json.RawMessage `json:"motors,omitzero"`
	tool.Page
}

// Batch is what a site adds to the hub's stream. It may arrive more than once.
type Batch struct {
	Entries []Entry `json:"entries"`
	Audit   *Audit  `json:"audit,omitzero"`
}

// Entry is a row of the uplink's buffer.
type Entry struct {
	// Run is random for each start of the uplink, and N counts its entries. One
	// number for all would repeat after a restored backup, and new data pass for old.
	Run         string                 `json:"run"`
	N           int64                  `json:"n"`
	Items       []inbox.Item           `json:"items,omitempty"`
	Transitions []contracts.Transition `json:"transitions,omitempty"`
	Checkpoints []contracts.Envelope   `json:"checkpoints,omitempty"`
}

// Audit is the next records of the journal. Without any, it still shows how many have been sent.
type Audit struct {
	// Pass is new whenever the uplink goes back in the journal. See [Receipt.Hole].
	Pass  string   `json:"pass"`
	After int64    `json:"after"`
	Lines [][]byte `json:"lines,omitempty"`
}

// Report is how a site stands now. It is never buffered, and is answered with a [Receipt].
type Report struct {
	Time time.Time `json:"ts"`
	// Every is the time between reports.
	Every contracts.Millis `json:"every_ms"`
	// Buffered is how many bytes wait at the site.
	Buffered int64 `json:"buffered"`

	// Catalog is left out while the centre has the one with CatalogDigest.
	Catalog       *Catalog `json:"catalog,omitzero"`
	CatalogDigest string   `json:"catalog_digest"`

	Presence map[string]contracts.Presence `json:"presence"`
	Devices  []contracts.DeviceStatus      `json:"devices"`
	Alerts   Part[contracts.AlertList]     `json:"alerts"`
	Holds    Part[[]contracts.Hold]        `json:"holds"`
	// Witness is what the site's own historian makes of the audit log.
	Witness Part[history.Verification] `json:"witness"`
	// These are as the assets service's tools give them.
	Silos       Part[[]json.RawMessage]          `json:"silos"`
	Motors      Part[[]json.RawMessage]          `json:"motors"`
	Thermometry map[string]Part[json.RawMessage] `json:"thermometry"`

	// Proof answers the last [Receipt.Challenge].
	Proof *Proof `json:"proof,omitzero"`
}

// Catalog is what seldom changes about a site.
type Catalog struct {
	Outline config.Outline `json:"outline"`
	// Devices lacks those whose service has not described them.
	Devices map[string]contracts.Device `json:"devices"`
}

// Part is what one of the site's services answered, or why it did not.
type Part[T any] struct {
	Value T                `json:"value,omitzero"`
	Error *contracts.Error `json:"error,omitzero"`
}

// PartOf takes the results of a query.
func PartOf[T any](value T, err error) Part[T] {
	if err != nil {
		return Part[T]{Error: contracts.AsError(err, contracts.CodeNoAnswer)}
	}
	return Part[T]{Value: value}
}

// Get undoes [PartOf].
func (p Part[T]) Get() (T, error) {
	if p.Error != nil {
		return p.Value, p.Error
	}
	return p.Value, nil
}

// Proof is the digest that a record has in the site's journal now, and empty if it is gone.
type Proof struct {
	Seq  int64  `json:"seq"`
	Hash string `json:"hash"`
}

// Receipt is all that ever travels from the centre to a site.
type Receipt struct {
	// Refusal is why the report was not taken.
	Refusal       string `json:"refusal,omitzero"`
	CatalogDigest string `json:"catalog_digest"`
	// Records is how many the centre has. Hole is the pass that has gone on
	// without those that follow, which must therefore be sent again.
	Records int64  `json:"records"`
	Hole    string `json:"hole,omitzero"`
	// Challenge is the last record of which the centre knows.
	Challenge int64 `json:"challenge"`
}
