package contracts

import (
	"encoding/json"
	"errors"
	"strings"
)

// Guest is a person who has logged in at the plant's OpenID Connect provider, or an agent that
// such a person has connected. The registry has neither, so the console or the facade vouches for them.
//
// On the wire, a guest's message is that service's own, with the guest as JSON after a space in
// [Origin.After]. A driver checks it as any other. [Sign] and [Peek] put the guest in and take it out.
type Guest struct {
	// Name has an @, which no name in the registry can.
	Name  string   `json:"name"`
	Roles []string `json:"roles"`

	host string
}

// guestAgent ends the name of an agent, after that of its person.
const guestAgent = "~agent"

// AgentOf is the name of the agents that a guest has connected.
func AgentOf(person string) string { return person + guestAgent }

// Person is the guest, or who has connected it.
func (g Guest) Person() string { return strings.TrimSuffix(g.Name, guestAgent) }

// Kind follows from the name.
func (g Guest) Kind() Kind {
	if g.Person() != g.Name {
		return KindAgent
	}
	return KindPerson
}

// hosted returns the message as it is signed by host.
func hosted(message Signable, host string) Signable {
	wrap := func(o *Origin) {
		if o.Guest != nil {
			guest, _ := json.Marshal(o.Guest) // it holds only strings
			o.Principal, o.After = host, o.After+" "+string(guest)
		}
	}
	switch m := message.(type) {
	case Request:
		wrap(&m.Origin)
		return m
	case Order:
		wrap(&m.Origin)
		return m
	}
	return message
}

// unwrap makes a hosted message the guest's.
func (o *Origin) unwrap() error {
	epoch, encoded, isHosted := strings.Cut(o.After, " ")
	if !isHosted {
		return nil
	}
	guest := &Guest{host: o.Principal}
	if DecodeStrict([]byte(encoded), guest) != nil || !strings.Contains(guest.Name, "@") || strings.Contains(guest.Name, "/") || len(guest.Name) > MaxText {
		return errors.New("its guest is malformed")
	}
	o.Principal, o.After, o.Guest = guest.Name, epoch, guest
	return nil
}
