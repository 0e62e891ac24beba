package broker_test

import (
	"os"
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

var everyone = []string{"policy", "modbus", "scale", "claude", "ann"}

func TestWhoMayPublishAndWhoReceives(t *testing.T) {
	s := newSite(t)
	services, policy, modbus := everyone[:3], everyone[:1], everyone[1:2]
	senders, listeners := map[string]*peer{}, map[string]*peer{}
	for _, name := range everyone {
		senders[name], listeners[name] = s.connect(name), s.listen(name)
	}
	for _, c := range []struct {
		topic            string
		retainable       bool
		writers, readers []string
	}{
		{"presence/modbus", true, modbus, everyone},
		{"manifest/modbus", true, modbus, everyone},
		{"catalog/modbus/pump", true, modbus, everyone},
		{"readings/modbus/pump/1s", true, modbus, everyone},
		{"event/modbus/result", true, modbus, everyone},
		{"query/modbus", false, everyone, modbus},
		{"plan/modbus", false, policy, modbus},
		{"permit/modbus", false, policy, modbus},
		{"request/claude", false, []string{"claude"}, policy},
		{"reply/claude", false, append([]string{"claude"}, services...), []string{"claude"}},
		{"query/claude", false, everyone, nil},
		{topic: "presence/claude"},
		{topic: "presence/modbus/more"},
		{topic: "query/modbus/more"},
		{topic: "query/"},
		{topic: "query/not a name"},
		{topic: "readings/modbus/pump"},
		{topic: "anything/modbus"},
	} {
		for _, sender := range everyone {
			for _, retain := range []bool{false, true} {
				want := slices.Contains(c.writers, sender) && (c.retainable || !retain)
				if got := senders[sender].publish(c.topic, "x", retain); got != want {
					t.Errorf("%s on %s, retain %v: accepted is %v", sender, c.topic, retain, got)
				}
				for name, listener := range listeners {
					if got := listener.received(); (len(got) > 0) != (want && slices.Contains(c.readers, name)) {
						t.Errorf("%s on %s, retain %v: %s received %q", sender, c.topic, retain, name, got)
					}
				}
			}
		}
	}
	expect(t, s.listen("modbus").received(),
		"catalog/modbus/pump=x", "event/modbus/result=x", "manifest/modbus=x", "presence/modbus=x", "readings/modbus/pump/1s=x")
}

func TestAFilterIsGrantedIfItCanMatchAnythingReadable(t *testing.T) {
	claude := newSite(t).connect("claude")
	for filter, want := range map[string]bool{
		"#": true, "plantbus/#": true, "+/+/+/readings/#": true, root + "#": true, root + "reply/+": true,
		root + "readings/+/pump/+": true, root + "presence/modbus/#": true,
		root + "reply/ann": false, root + "permit/#": false, root + "request/+": false, root + "query/modbus": false,
		root + "presence/+/+": false, "plantbus/v1/other/#": false, "$SYS/#": false, "$share/group/" + root + "#": false,
	} {
		if got := claude.subscribe(filter); got != want {
			t.Errorf("%s: granted is %v", filter, got)
		}
	}
}

func TestAnotherSitesTopicsAreClosed(t *testing.T) {
	policy := newSite(t).connect("policy")
	policy.send(&packets.Publish{Topic: "plantbus/v1/other/permit/modbus", QoS: 1, PacketID: 1, Properties: &packets.Properties{}})
	if code := next[*packets.Puback](policy).ReasonCode; code != packets.PubackNotAuthorized {
		t.Errorf("acknowledged with %#x", code)
	}
}

func TestABadLoginIsRefused(t *testing.T) {
	s := newSite(t)
	for name, change := range map[string]func(*packets.Connect){
		"wrong password":     func(c *packets.Connect) { c.Password = []byte("guess") },
		"another's password": func(c *packets.Connect) { c.Username = "policy" },
		"no password":        func(c *packets.Connect) { c.PasswordFlag = false },
		"unknown name":       func(c *packets.Connect) { c.Username = "nobody" },
		"no login":           func(c *packets.Connect) { c.UsernameFlag, c.PasswordFlag = false, false },
	} {
		p, ack := s.try("claude", change)
		if ack.ReasonCode != packets.ConnackBadUsernameOrPassword {
			t.Errorf("%s: answered with %#x", name, ack.ReasonCode)
		}
		p.awaitClose()
	}
}

func TestPrincipalsComeAndGoWithoutARestart(t *testing.T) {
	s := newSite(t)
	s.add("newcomer", contracts.KindAgent)
	newcomer, claude, ann := s.connect("newcomer"), s.connect("claude"), s.connect("ann")
	oldPassword := s.password("claude")

	testkit.Must(t, s.store.Revoke("newcomer"))
	testkit.Must(t, s.store.Revoke("claude"))
	s.add("claude", contracts.KindAgent)

	newcomer.awaitClose()
	claude.awaitClose()
	ann.ping()
	s.connect("claude")
	if _, ack := s.try("claude", func(c *packets.Connect) { c.Password = []byte(oldPassword) }); ack.ReasonCode == 0 {
		t.Error("the replaced password still works")
	}
}

func TestAClientInTheBrokersProcessIsTrustedNoMoreThanAnother(t *testing.T) {
	s := newSite(t)
	ann := s.listen("ann")
	s.inMemory = true
	if _, ack := s.try("scale", func(c *packets.Connect) { c.Password = []byte("wrong") }); ack.ReasonCode == 0 {
		t.Error("a wrong password was taken")
	}
	scale := s.connect("scale", withWill("presence/scale"))
	if scale.publish("permit/modbus", "forged", false) || !scale.publish("event/scale/weighed", "7", false) {
		t.Error("the ACL is not that of a service")
	}
	expect(t, ann.received(), "event/scale/weighed=7")
	testkit.Must(t, s.store.Revoke("scale"))
	scale.awaitClose()
	if will := next[*packets.Publish](ann); will.Topic != root+"presence/scale" {
		t.Errorf("its will is %v", will)
	}
	left := s.connect("modbus")
	s.stop()
	left.awaitClose()
}

func TestAnUnreadableRegistryAdmitsNobodyUntilItIsRepaired(t *testing.T) {
	s := newSite(t)
	claude := s.connect("claude")
	good, err := os.ReadFile(s.store.Dir.Registry())
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(s.store.Dir.Registry(), []byte("{"), 0o644))
	claude.awaitClose()
	if _, ack := s.try("claude"); ack.ReasonCode == 0 {
		t.Error("admitted by a broken registry")
	}
	testkit.Must(t, os.WriteFile(s.store.Dir.Registry(), good, 0o644))
	s.connect("claude")
}

func TestAClientIDEvictsOnlyWithinItsLogin(t *testing.T) {
	s := newSite(t)
	watcher := s.listen("ann")
	first := s.connect("modbus", withID("modbus"), withWill("presence/modbus"))
	s.connect("claude", withID("modbus"))
	first.ping()
	expect(t, watcher.received())

	second := s.connect("modbus", withID("modbus"), withWill("presence/modbus"))
	second.publish("presence/modbus", "online", true)
	first.awaitClose()
	expect(t, watcher.received(), "presence/modbus=offline", "presence/modbus=online")
}

func TestAWillIsAllowedOnlyOnAServicesOwnPresence(t *testing.T) {
	s := newSite(t)
	watcher := s.listen("modbus")
	for _, c := range [][2]string{
		{"claude", "permit/modbus"}, {"policy", "permit/modbus"}, {"claude", "presence/claude"},
		{"scale", "presence/modbus"}, {"scale", "event/scale/alarm"},
	} {
		p, ack := s.try(c[0], withWill(c[1]))
		if ack.ReasonCode == 0 {
			t.Fatalf("%s may leave a will on %s", c[0], c[1])
		}
		p.awaitClose()
	}
	expect(t, watcher.received())
}

func TestATopicAliasCannotPassTheACL(t *testing.T) {
	s := newSite(t)
	watcher, claude := s.listen("modbus"), s.connect("claude")
	claude.send(&packets.Publish{Topic: root + "query/modbus", Properties: &packets.Properties{TopicAlias: new(uint16(1))}})
	if code := next[*packets.Disconnect](claude).ReasonCode; code != packets.DisconnectTopicAliasInvalid {
		t.Errorf("disconnected with %#x", code)
	}
	expect(t, watcher.received())
}
