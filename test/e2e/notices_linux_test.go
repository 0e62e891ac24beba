package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/wait"
)

// alarmNotice and approvalNotice are what a webhook's receiver reads.
type alarmNotice struct {
	Seq    int
	Time   time.Time `json:"ts"`
	Change string
	Alert  struct {
		ID, Kind, Target, Detail string
		Since                    time.Time
	}
}

type approvalNotice struct {
	Requester, Summary, Status string
	CommandID                  string `json:"command_id"`
	ApprovedBy                 string `json:"approved_by"`
}

const bearingAlarm = "rule:elevator-bearing"

// ServeHTTP is the webhook. The oracle learns of alarms in no other way.
func (o *oracle) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var notice struct {
		alarmNotice
		Approvals []approvalNotice
	}
	if json.NewDecoder(r.Body).Decode(&notice) != nil {
		return // its sender was killed
	}
	o.note(func() {
		if notice.Approvals == nil {
			o.alarms = append(o.alarms, notice.alarmNotice)
		}
		for _, a := range notice.Approvals {
			key := a.Requester + "/" + a.CommandID
			o.approvals[key] = append(o.approvals[key], a)
		}
	})
}

func (o *oracle) hasAlarm(matches func(alarmNotice) bool) bool {
	return slices.ContainsFunc(o.alarms, matches)
}

func (o *oracle) hasNoticed(key string) (noticed bool) {
	o.note(func() { noticed = o.approvals[key] != nil })
	return noticed
}

// overheat heats the elevator's bearing until a notice tells of it, and cools it until one tells of that, over and over.
func (o *oracle) overheat(ctx context.Context) {
	expect := func(celsius float64, change string) {
		since := time.Now()
		o.devices.ESP32["elevator_module"].SetCable(0, celsius)
		if !wait.Until(o.t.Context(), patience, func() (told bool) {
			o.note(func() {
				told = o.hasAlarm(func(a alarmNotice) bool {
					return a.Alert.ID == bearingAlarm && a.Change == change && a.Time.After(since)
				})
			})
			return told || ctx.Err() != nil
		}) {
			o.t.Errorf("the bearing has been at %v °C since %v, and no notice says that its alarm is %s", celsius, since.UTC(), change)
		}
	}
	for wait.Sleep(ctx, 3*time.Second) {
		hot := span{from: time.Now()}
		expect(90, "raised")
		expect(30, "cleared")
		if hot.to = time.Now(); ctx.Err() != nil {
			hot.to = hot.to.Add(patience) // the last notice has not been waited for
		}
		o.note(func() { o.hot = append(o.hot, hot) })
	}
}

// awaitNotices holds that whoever was asked for an approval is told how it has ended.
func (o *oracle) awaitNotices() {
	testkit.Eventually(o.t, func() (err error) {
		o.note(func() {
			for key, notices := range o.approvals {
				records, last := o.log[key], notices[len(notices)-1].Status
				if len(records) == 0 || (last == "pending" || last == "running") && records[len(records)-1].Outcome != last {
					err = fmt.Errorf("the last notice of %s says %s, and the log has %+v", key, last, records)
				}
			}
		})
		return err
	})
}

// judgeNotices holds that no change of an alarm went untold, and that each notice is true.
func (o *oracle) judgeNotices() {
	last := 0
	for _, a := range o.alarms {
		if a.Seq > last+1 {
			o.t.Errorf("the changes of alarms from %d to %d were never sent", last+1, a.Seq-1)
		}
		last = max(last, a.Seq)
		if a.Alert.ID == bearingAlarm && a.Change == "raised" && !slices.ContainsFunc(o.hot, func(s span) bool { return s.meets(a.Time, a.Time) }) {
			o.t.Errorf("a notice says that the bearing was hot at %v, and it was not", a.Time)
		}
		outcome := "partial"
		if strings.Contains(a.Alert.Detail, "may be half done") { // it was under way in the backup
			outcome = "unknown"
		}
		if parts := strings.Split(a.Alert.Target, "/"); a.Alert.Kind == "run_partial" && !ends(o.log[strings.Join(parts[2:], "/")], outcome) {
			o.t.Errorf("a notice says %q, and the log has no outcome %s", a.Alert.Detail, outcome)
		}
	}
	if !o.hasAlarm(func(a alarmNotice) bool { return a.Alert.ID == bearingAlarm && a.Change == "cleared" }) {
		o.t.Error("no notice has told of the bearing")
	}
	for key, notices := range o.approvals {
		records := o.log[key]
		for _, n := range notices {
			if !ends(records, "pending") || !ends(records, n.Status) || n.ApprovedBy != "" && n.ApprovedBy != o.agreed[n.CommandID] {
				o.t.Errorf("a notice says %+v, and the log has %+v", n, records)
			}
			// What a person is asked for is what the device then gets.
			for _, e := range records {
				m := e.move()
				want := fmt.Sprintf(`^set %s( from \S+)? to %s\b`, e.Target, e.Details.Value)
				if m.value == runWord && strings.HasSuffix(m.output, "/control_word") {
					want = "^start pump-" + m.output[len("vfd"):len("vfd1")]
				}
				if e.Outcome == "permitted" && e.Action == "write" && !regexp.MustCompile(want).MatchString(n.Summary) {
					o.t.Errorf("a notice asks to %s, and %v is permitted", n.Summary, m)
				}
			}
		}
	}
}
