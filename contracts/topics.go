package contracts

import (
	"fmt"
	"regexp"
	"strings"
)

// The services that every site has.
const (
	Policy  = "policy"  // countersigns commands
	Facade  = "mcp"     // serves MCP, and signs for agents
	Console = "console" // serves the web pages, and signs for persons
	Viewer  = "cli"     // is the login of the subcommands that only look
)

// WholeSite is the target, of a hold or a record, that stands for every device.
const WholeSite = "*"

// Spell gives a target as a sentence names it.
func Spell(target string) string {
	if target == WholeSite {
		return "the whole site"
	}
	return target
}

// Channel is the first level of a topic below the site.
type Channel string

// The channels, with the levels that follow each.
const (
	ChannelPresence Channel = "presence" // service; retained [Presence]
	ChannelManifest Channel = "manifest" // service; retained, signed [Manifest]
	ChannelCatalog  Channel = "catalog"  // service, device; retained [Catalog]
	ChannelReadings Channel = "readings" // service, device, group; retained [Readings]
	ChannelEvent    Channel = "event"    // service, kind
	ChannelQuery    Channel = "query"    // service; [Query]
	ChannelReply    Channel = "reply"    // client; [Answer]
	ChannelRequest  Channel = "request"  // client; signed [Request], [Order], [Return] or [Heartbeat]
	ChannelPlan     Channel = "plan"     // service; [Prepare], from the policy alone
	ChannelPermit   Channel = "permit"   // service; signed [Permit], from the policy alone
)

// The kinds of event.
const (
	EventResult        = "result"        // signed [Result]
	EventAlarm         = "alarm"         // [Alarm]
	EventConfiguration = "configuration" // retained, signed [Configuration]
	EventCheckpoint    = "checkpoint"    // retained, signed [Checkpoint]
	EventNames         = "names"         // retained; each name that the plant has had, and the areas that showed it
)

const topicRoot = "plantbus/v1/"

var namePattern = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// CheckName reports whether name can be a level of a topic: the name of a
// site, a principal, a device, an operation or a command id.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%.80q is not a valid name: use 1 to 64 letters, digits, _ and -", name)
	}
	return nil
}

// Topic joins a topic or, where a name is "+" or "#", a filter.
func Topic(site string, channel Channel, names ...string) string {
	return topicRoot + site + "/" + string(channel) + "/" + strings.Join(names, "/")
}

// SplitTopic undoes [Topic]. It reports false for a topic outside the site.
func SplitTopic(site, topic string) (channel Channel, names []string, ok bool) {
	rest, ok := strings.CutPrefix(topic, topicRoot+site+"/")
	levels := strings.Split(rest, "/")
	if !ok || len(levels) < 2 {
		return "", nil, false
	}
	return Channel(levels[0]), levels[1:], true
}
