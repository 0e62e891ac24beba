package console

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

const recordsPerPage = 50

type auditView struct {
	Target, Actor, Since string
	Verification         answer[history.Verification]
	Err                  error
	Records              []record
	Next                 int64
	// Faulty counts the records shown that are not as the policy wrote them.
	Faulty int
}

type record struct {
	journal.Entry
	Seq int64 `json:"seq"`
	// Fault says how it is not as the policy wrote it.
	Fault string `json:"-"`
}

func auditPage(ctx context.Context, v *visit) auditView {
	a := auditView{Target: v.field("target"), Actor: v.field("actor"), Since: v.field("since")}
	query := contracts.AuditQuery{Target: a.Target, Actor: a.Actor, Limit: recordsPerPage, Verify: true}
	query.Before, _ = strconv.ParseInt(v.field("before"), 10, 64)
	if a.Since != "" {
		query.Since, a.Err = tool.ParseTime("since", a.Since, time.Now(), v.client.Plant.Timezone)
	}
	var page contracts.AuditPage
	together(func() {
		if a.Err == nil {
			page, a.Err = v.client.Audit(ctx, query)
		}
	}, func() {
		a.Verification = answerOf(client.AskSigned[history.Verification](ctx, v.client, config.HistorianService, history.OpVerification, nil))
	})
	if len(page.Faults) != len(page.Records) {
		a.Err = errors.New("the records came without their verification")
		return a
	}
	a.Records, a.Next = make([]record, len(page.Records)), page.Next
	for i, line := range page.Records {
		r := &a.Records[i]
		if r.Fault = page.Faults[i]; json.Unmarshal(line, r) != nil {
			r.Fault = cmp.Or(r.Fault, "It cannot be read.")
		}
		if r.Fault != "" {
			a.Faulty++
		}
	}
	return a
}
