package webhook

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/tool"
	"github.com/plantbus/plantbus/services/alarms/internal/alarm"
)

// Message is what is to be said, for people and for programs.
type Message struct {
	title string
	lines []string
	// link is ours, where title and lines may quote anybody.
	link string
	// urgency is empty for news that wants nothing done.
	urgency contracts.Severity

	notice notice
	alerts []postableAlert
}

// notice is the body of the format json.
type notice struct {
	Text string `json:"text"`
	Site string `json:"site"`
	Loss
	*contracts.Transition
	Approvals []Approval `json:"approvals,omitempty"`
}

// Approval is a command that waits for a person, or has done so. Its JSON is posted, and is a stored format.
type Approval struct {
	Requester string `json:"requester"`
	CommandID string `json:"command_id"`
	// Summary says what it does, in the plant's words.
	Summary    string           `json:"summary"`
	Reason     string           `json:"reason,omitzero"`
	OperatorID string           `json:"operator_id,omitzero"`
	ExpiresAt  time.Time        `json:"expires_at"`
	URL        string           `json:"approval_url,omitzero"`
	Status     contracts.Status `json:"status"`
	ApprovedBy string           `json:"approved_by,omitzero"`
	Error      string           `json:"error,omitzero"`
	Message    string           `json:"message,omitzero"`
}

func (r *Receiver) clock(t time.Time) string {
	return t.In(r.plant.Timezone).Format("2006-01-02 15:04:05 MST")
}

// Change tells of a change of an alarm, and of those before it that were dropped.
func (r *Receiver) Change(t contracts.Transition, lost Loss) Message {
	m := Message{title: fmt.Sprintf("%s: %s alarm %s %s", r.plant.Name, t.Alert.Severity, t.Alert.ID, t.Change)}
	if t.By != "" {
		m.title += " by " + t.By
	}
	when, detail := r.clock(t.Time), t.Alert.Detail
	if t.Change == contracts.ChangeShelved {
		when += " until " + r.clock(t.Alert.Shelved.Until)
	}
	if t.Reason != "" {
		when += " (" + t.Reason + ")"
	}
	if !t.Alert.Active {
		detail = "It was: " + detail
	} else if !t.Alert.Acknowledged && !t.Alert.IsShelved() && t.Change != contracts.ChangeEased {
		m.urgency = t.Alert.Severity
	}
	m.lines = []string{detail, "At " + when + "."}
	text := fmt.Sprintf("%s at %s. %s", m.title, when, detail)
	if lost.Count > 0 {
		m.lines, text = append(m.lines, lost.text()), text+" "+lost.text()
	}
	m.notice = notice{Text: inert.Replace(oneLine(text)), Site: r.plant.Site, Loss: lost, Transition: &t}
	m.alerts = r.alertsAfter(t)
	return m
}

// Decisions tells of one command that needs an approval, or sums up several.
func (r *Receiver) Decisions(approvals []Approval) Message {
	var m Message
	if len(approvals) == 1 {
		m = r.decision(approvals[0])
	} else {
		m = summary(approvals)
	}
	m.title = r.plant.Name + ": " + m.title
	text := inert.Replace(plain(m.title+". "+strings.Join(m.lines, " "), longestBody))
	m.notice = notice{Text: strings.TrimSpace(text + " " + m.link), Site: r.plant.Site, Approvals: approvals}
	m.alerts = tool.Each(approvals, r.approvalAlert)
	return m
}

func (r *Receiver) decision(a Approval) Message {
	m := Message{title: a.state() + ": " + a.Summary, link: a.URL}
	if a.Status != contracts.StatusPending {
		m.lines = []string{fmt.Sprintf("%s had asked for it, as command %s.", a.Requester, a.CommandID)}
		if a.Message != "" {
			m.lines = append(m.lines, "Result: "+a.Message)
		}
		if a.ApprovedBy != "" && a.Error != "" {
			m.urgency = contracts.SeverityWarning
		}
		return m
	}
	m.urgency, m.lines = contracts.SeverityWarning, []string{fmt.Sprintf("%s asks to %s.", a.Requester, a.Summary)}
	if a.Reason != "" {
		m.lines = append(m.lines, fmt.Sprintf("Its reason, which nothing has checked: %q", a.Reason))
	}
	if a.OperatorID != "" && a.OperatorID != a.Requester {
		m.lines = append(m.lines, fmt.Sprintf("It says that it acts for %q.", a.OperatorID))
	}
	m.lines = append(m.lines, "It expires at "+r.clock(a.ExpiresAt)+".")
	if a.URL == "" {
		m.lines = append(m.lines, fmt.Sprintf("Decide with plantbus approve or plantbus deny, for %s/%s.", a.Requester, a.CommandID))
	}
	return m
}

func (a Approval) state() string {
	switch {
	case a.Status == contracts.StatusPending:
		return "approval needed"
	case a.ApprovedBy != "":
		return fmt.Sprintf("approved by %s, and %s", a.ApprovedBy, strings.ReplaceAll(string(a.Status), "_", " "))
	case a.Error == "denied":
		return "denied"
	}
	return string(a.Status)
}

// summary has a line for each requester and state, so that one who floods hides no other.
func summary(approvals []Approval) (m Message) {
	groups, waiting := map[string][]string{}, 0
	for _, a := range approvals {
		group := fmt.Sprintf("%s, for %s", a.state(), a.Requester)
		if groups[group] = append(groups[group], a.Summary); a.Status == contracts.StatusPending {
			waiting++
			m.urgency, m.link = contracts.SeverityWarning, ""
			if list, found := strings.CutSuffix(a.URL, "/"+a.Requester+"/"+a.CommandID); found {
				m.link = list
			}
		}
	}
	m.title = fmt.Sprintf("%d more commands need approval, and %d no longer do", waiting, len(approvals)-waiting)
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		m.lines = append(m.lines, fmt.Sprintf("%s (%d): %s", group, len(groups[group]), plain(alarm.Some(groups[group]), 300)))
	}
	return m
}
