package policy

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/client"
)

func (r *rig) acceptJournal() {
	r.t.Helper()
	_, err := client.Order[contracts.Checkpoint](r.t.Context(), r.lead, contracts.Order{Kind: contracts.OrderAccept, Reason: "a new disk"})
	testkit.Must(r.t, err)
}

func TestG13WhatWasUndecidedInALostJournalIsUnknownForGood(t *testing.T) {
	// Without the restore's marker, the policy learns of the loss only from the broker, after it has started.
	for name, marked := range map[string]bool{"restored": true, "copied back": false} {
		t.Run(name, func(t *testing.T) {
			inBakery(t, func(t *testing.T, r *bakeryRig) {
				r.run(r.agent, "done", "recipe", "pending")
				r.run(r.agent, "denied", "recipe", "pending")
				r.run(r.agent, "c1", "spin-up", "running")
				restore := r.backUp(contracts.Policy)
				r.driver.Set("mixer/level", contracts.Int(9))
				time.Sleep(time.Minute)
				r.expectCommand("c1", "applied")
				r.decide(r.lead, contracts.OrderDeny, r.command("denied"), "rejected denied")
				r.decide(r.lead, contracts.OrderApprove, r.command("done"), "applied")
				r.write(r.agent, "later mixer/motor false", "applied")
				written := len(r.driver.Writes())

				r.stopPolicy()
				if restore(); marked {
					testkit.Must(t, os.WriteFile(state.Restored(r.Store.Dir.Service(contracts.Policy)), nil, 0o600))
				}
				r.startPolicy()
				r.acceptJournal()
				for range 2 {
					for _, id := range []string{"done", "denied"} {
						r.expectCommand(id, "unknown journal_diverged")
						r.decide(r.lead, contracts.OrderApprove, r.command(id), "error too_late")
						r.run(r.agent, id, "recipe", "unknown journal_diverged")
					}
					r.expectSteps("unknown journal_diverged: applied unknown unknown unknown unknown unknown unknown")
					r.restartPolicy()
				}
				if kinds := r.alarmKinds(); len(r.driver.Writes()) != written || !slices.Equal(kinds, []string{"run_partial procedures/spin-up/agent/c1"}) {
					t.Errorf("the device got %v, and the alarms are %v", r.driver.Writes()[written:], kinds)
				}
				_, err := r.lead.Command(t.Context(), "agent", "later")
				testkit.Contains(t, err.Error(), "may have been carried out")
			})
		})
	}
}

func TestG13ACheckpointOfAnotherPolicyEndsARunUnderWay(t *testing.T) {
	inBakery(t, func(t *testing.T, r *bakeryRig) {
		r.run(r.agent, "c1", "spin-up", "running")
		r.run(r.agent, "c2", "recipe", "pending")
		signed, err := contracts.Sign(contracts.Policy, r.Env(contracts.Policy, true).Bus.Credentials.PrivateKey, contracts.Checkpoint{Site: "s", Seq: 999, Hash: "other", Time: time.Now()})
		testkit.Must(t, err)
		testkit.Must(t, r.Client(contracts.Procedures).Conn.Publish(signed.Bytes(), contracts.ChannelEvent, contracts.Procedures, contracts.EventCheckpoint))
		time.Sleep(time.Second)
		r.acceptJournal()
		r.driver.Set("mixer/level", contracts.Int(9))
		time.Sleep(time.Minute)
		r.expectCommand("c1", "rolled_back run_ended")
		r.expectCommand("c2", "unknown journal_diverged")
	})
}
