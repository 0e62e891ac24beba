package broker

import (
	"fmt"

	mqtt "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/plantbus/plantbus/contracts"
)

// hooks is where mochi calls back.
type hooks struct {
	mqtt.HookBase
	broker *Broker
}

func connectionOf(client *mqtt.Client) *connection { return client.Net.Conn.(*connection) }

func (*hooks) ID() string { return "plantbus" }

func (*hooks) Provides(hook byte) bool {
	switch hook {
	case mqtt.OnPacketRead, mqtt.OnConnectAuthenticate, mqtt.OnPacketEncode, mqtt.OnACLCheck, mqtt.OnPublish,
		mqtt.OnPublishDropped, mqtt.OnSubscribe, mqtt.OnSubscribed, mqtt.OnPacketProcessed:
		return true
	}
	return false
}

func (*hooks) OnPacketRead(client *mqtt.Client, p packets.Packet) (packets.Packet, error) {
	c := connectionOf(client)
	switch p.FixedHeader.Type {
	case packets.Connect:
		// mochi would publish the will past the ACL, or not at all after a
		// panic. A second CONNECT is an error, and must not swap a checked will.
		if c.client == nil && p.Connect.WillFlag {
			c.will = &will{p.Connect.WillTopic, p.Connect.WillPayload}
		}
		p.Connect.WillFlag, p.Connect.WillRetain, p.Connect.WillQos = false, false, 0
		p.Properties.TopicAliasMaximum = 0
	case packets.Publish:
		c.publishing = publication{p.FixedHeader.Retain, len(p.Payload)}
	case packets.Disconnect:
		// mochi reads no reason from a packet of one byte, which is sent to give one.
		if p.ReasonCode == packets.CodeDisconnect.Code && p.FixedHeader.Remaining != 1 {
			c.will = nil
		}
	}
	return p, nil
}

func (h *hooks) OnConnectAuthenticate(client *mqtt.Client, p packets.Packet) bool {
	c := connectionOf(client)
	err := h.broker.logIn(c, client, p.Connect)
	if err != nil {
		c.dropped.CompareAndSwap(nil, &err) // mochi closes it, after telling the client
	}
	return err == nil
}

// OnPacketEncode tells a client the packet limit, which mochi keeps to itself.
func (*hooks) OnPacketEncode(_ *mqtt.Client, p packets.Packet) packets.Packet {
	if p.FixedHeader.Type == packets.Connack {
		p.Properties.MaximumPacketSize = maxPacket
	}
	return p
}

// OnACLCheck is asked about each publication, each filter, and each delivery.
// Every refusal is made here, because mochi delivers what OnPublish refuses.
func (h *hooks) OnACLCheck(client *mqtt.Client, topic string, publish bool) bool {
	c := connectionOf(client)
	if !publish {
		return c.acl.MayRead(topic)
	}
	allowed := c.publishing.size <= contracts.MaxMessage && c.acl.MayPublish(topic, c.publishing.retain)
	if !allowed {
		h.broker.refused.Inc()
	}
	if !allowed && !c.warned {
		// At QoS 0 the client cannot be told. Once is enough, and cannot flood the log.
		c.warned = true
		h.broker.log.Warn("refused a message; further refusals on this connection are not logged", "login", c.key.login,
			"topic", fmt.Sprintf("%.300s", topic), "retain", c.publishing.retain, "bytes", c.publishing.size)
	}
	return allowed
}

func (h *hooks) OnPublish(_ *mqtt.Client, p packets.Packet) (packets.Packet, error) {
	if p.FixedHeader.Retain {
		h.broker.retained.keep(p)
	}
	return p, nil
}

// OnPublishDropped makes a loss visible: the subscriber reconnects, and gets
// the retained state afresh.
func (*hooks) OnPublishDropped(client *mqtt.Client, _ packets.Packet) {
	connectionOf(client).drop(fmt.Errorf("it has fallen %d messages behind", maxBacklog))
}

// OnSubscribe grants QoS 0, whatever is asked. A clean session gains nothing
// from more, and mochi's flow control for it stalls for good.
func (*hooks) OnSubscribe(client *mqtt.Client, p packets.Packet) packets.Packet {
	for i, filter := range p.Filters {
		p.Filters[i].Qos = 0
		if _, repeated := client.State.Subscriptions.Get(filter.Filter); repeated && filter.RetainHandling == retainedIfNew {
			p.Filters[i].RetainHandling = retainedNever
		}
	}
	return p
}

func (*hooks) OnSubscribed(client *mqtt.Client, p packets.Packet, reasons []byte) {
	c := connectionOf(client)
	for i, reason := range reasons {
		if reason == packets.CodeGrantedQos0.Code && p.Filters[i].RetainHandling != retainedNever {
			c.granted = append(c.granted, p.Filters[i])
		}
	}
}

// OnPacketProcessed follows SUBACK with the retained messages.
func (h *hooks) OnPacketProcessed(client *mqtt.Client, p packets.Packet, _ error) {
	if p.FixedHeader.Type != packets.Subscribe {
		return
	}
	c := connectionOf(client)
	for _, subscription := range c.granted {
		h.broker.retained.deliver(c, subscription)
	}
	c.granted = nil
}
