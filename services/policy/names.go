package policy

import (
	"encoding/json"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/security/access"
)

// namesTable keeps the plant's names for as long as the records that may use them.
var namesTable = journal.Table[access.Past]("names")

// announceNames tells the facade and the console which names to go on hiding once they are gone.
func (p *policy) announceNames() {
	p.announcing.Lock()
	defer p.announcing.Unlock()
	p.mu.Lock()
	names := p.pastNames
	p.mu.Unlock()
	payload, _ := json.Marshal(names)                                                          // strings always encode
	_ = p.conn.Retain(payload, contracts.ChannelEvent, contracts.Policy, contracts.EventNames) // the next connection repeats it
}
