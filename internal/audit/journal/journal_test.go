package journal

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/chain"
	"github.com/plantbus/plantbus/internal/plant/resolve"
	"github.com/plantbus/plantbus/internal/testkit"
	"github.com/plantbus/plantbus/sdk/config"
)

var (
	policyKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{1}, ed25519.SeedSize))
	forgerKey = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{2}, ed25519.SeedSize))
	publicKey = policyKey.Public().(ed25519.PublicKey)
	epoch     = time.Unix(1_800_000_000, 0)
)

// extend adds records to a chain until it has n.
func extend(log [][]byte, n int, key ed25519.PrivateKey, reason string) [][]byte {
	log = slices.Clone(log)
	var head chain.Head
	if len(log) > 0 {
		head = chain.Head{Seq: int64(len(log)), Hash: contracts.Digest(log[len(log)-1])}
	}
	for len(log) < n {
		var line []byte
		line, head, _ = seal(head, Record{Time: epoch, Actor: "agent", Details: Details{Reason: reason}}, "s", key)
		log = append(log, line)
	}
	return log
}

func firstBad(lines [][]byte, checkpoints ...contracts.Checkpoint) int {
	_, err := chain.Verify(chain.Lines(lines), chain.Keys{Current: publicKey}, checkpoints)
	if tampering, ok := errors.AsType[*chain.Tampering](err); ok {
		return int(tampering.Seq)
	}
	return 0
}

func TestG10EveryKindOfTamperingIsFoundAtItsFirstRecord(t *testing.T) {
	// Large records, so that the chain spans several windows.
	const n = 24
	log := extend(nil, n, policyKey, strings.Repeat("x", (1<<20)/7))
	checkpoint := contracts.Checkpoint{Seq: n, Hash: contracts.Digest(log[n-1])}
	if bad := firstBad(log, checkpoint); bad != 0 {
		t.Fatalf("record %d of an untouched chain is bad", bad)
	}
	other := extend(nil, n, policyKey, "another log")
	for _, i := range []int{0, 1, 6, 7, 8, 14, n - 2} {
		with := func(lines ...[]byte) [][]byte { return slices.Concat(log[:i], lines, log[i+1:]) }
		for kind, lines := range map[string][][]byte{
			"edited":                   with(bytes.Replace(log[i], []byte("agent"), []byte("agenT"), 1)),
			"reformatted":              with(bytes.Replace(log[i], []byte(":"), []byte(": "), 1)),
			"removed":                  with(),
			"preceded by a forgery":    with(extend(log[:i], i+1, forgerKey, "")[i], log[i]),
			"swapped with the next":    slices.Concat(log[:i], [][]byte{log[i+1], log[i]}, log[i+2:]),
			"cut off":                  log[:i],
			"cut in the middle":        append(slices.Clone(log[:i]), log[i][:200]),
			"rewritten with a new log": extend(log[:i], n, forgerKey, "forged"),
		} {
			if bad := firstBad(lines, checkpoint); bad != i+1 {
				t.Errorf("record %d was %s, and the report names %d", i+1, kind, bad)
			}
		}
		if bad := firstBad(with(log[i], log[i]), checkpoint); bad != i+2 {
			t.Errorf("record %d was repeated, and the report names %d", i+1, bad)
		}
		if bad := firstBad(with(other[i]), checkpoint); bad != max(i+1, 2) {
			t.Errorf("record %d came from another log, and the report names %d", i+1, bad)
		}
	}
	if bad := firstBad(extend(log[:5], n+3, policyKey, "with the stolen key"), checkpoint); bad != n {
		t.Errorf("a log rewritten with the policy's own key is reported at %d", bad)
	}
}

func TestG10AnyChangedByteIsFoundInItsRecord(t *testing.T) {
	log := extend(nil, 4, policyKey, "routine")
	testkit.Property(t, func(t *rapid.T) {
		lines, i := slices.Clone(log), rapid.IntRange(0, len(log)-1).Draw(t, "record")
		lines[i] = slices.Clone(lines[i])
		lines[i][rapid.IntRange(0, len(lines[i])-1).Draw(t, "byte")] ^= rapid.ByteMin(1).Draw(t, "bits")
		if bad := firstBad(lines); bad != i+1 {
			t.Fatalf("the report names %d: %s", bad, lines[i])
		}
	})
}

func TestAChangeIsWholeOrAbsentAndTheChainOutlivesARestart(t *testing.T) {
	dir, table := t.TempDir(), Table[func()]("unencodable")
	for range 2 {
		j, err := Open(dir, "s", policyKey)
		testkit.Must(t, err)
		good, broken := Change{Records: []Record{{Time: epoch}}}, Change{}
		table.Put(&broken, "", func() {}, true)
		if j.Commit(good, broken) == nil {
			t.Fatal("a broken change was committed")
		}
		testkit.Must(t, j.Commit(good))
		testkit.Must(t, j.Close())
	}
	reader, err := OpenReader(dir)
	testkit.Must(t, err)
	defer reader.Close()
	if head, err := chain.Verify(reader.Lines(t.Context()), chain.Keys{Current: publicKey}, nil); err != nil || head.Seq != 2 {
		t.Errorf("%d records: %v", head.Seq, err)
	}
}

func TestASearchMissesNothingWhenTheClockWasSetBack(t *testing.T) {
	j, err := Open(t.TempDir(), "s", policyKey)
	testkit.Must(t, err)
	defer j.Close()
	for i, minute := range []time.Duration{0, 10, 1, 11} {
		testkit.Must(t, j.Commit(Change{Records: []Record{{Time: epoch.Add(minute * time.Minute), Actor: "a", Target: fmt.Sprint("Mixer/P", i)}}}))
	}
	for _, c := range []struct {
		query contracts.AuditQuery
		want  int
	}{
		{contracts.AuditQuery{Since: epoch.Add(5 * time.Minute)}, 3},
		{contracts.AuditQuery{Target: "Mixer"}, 4},
		{contracts.AuditQuery{Target: "mixer/p1"}, 1},
		{contracts.AuditQuery{Actor: "a' OR '1'='1"}, 0},
		{contracts.AuditQuery{Before: 4, Limit: 2}, 2},
	} {
		if page, err := j.Page(t.Context(), resolve.New(&config.Plant{}), c.query); err != nil || len(page.Records) != c.want {
			t.Errorf("%+v gives %d records: %v", c.query, len(page.Records), err)
		}
	}
}

// BenchmarkVerify reads a journal from SQLite. Its live heap must not grow with the length.
func BenchmarkVerify(b *testing.B) {
	j, err := Open(b.TempDir(), "s", policyKey)
	testkit.Must(b, err)
	defer j.Close()
	batch := Change{Records: slices.Repeat([]Record{{Time: epoch, Actor: "agent", Target: "mixer/speed", Details: Details{Reason: strings.Repeat("x", 500)}}}, 10_000)}
	for _, n := range []int64{100_000, 1_000_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for j.Head().Seq < n {
				testkit.Must(b, j.Commit(batch))
			}
			var peak uint64
			sampled := func(yield func([]byte, error) bool) {
				var seen int64
				for line, err := range j.Lines(b.Context()) {
					if seen++; seen%(n/10) == 0 {
						var stats runtime.MemStats
						runtime.GC()
						runtime.ReadMemStats(&stats)
						peak = max(peak, stats.HeapAlloc)
					}
					if !yield(line, err) {
						return
					}
				}
			}
			for b.Loop() {
				_, err := chain.Verify(sampled, chain.Keys{Current: publicKey}, nil)
				testkit.Must(b, err)
			}
			b.ReportMetric(float64(peak)/(1<<20), "live-MiB")
		})
	}
}

func TestASearchForEquipmentReadsOnlyItsOwnRecords(t *testing.T) {
	j, err := Open(t.TempDir(), "s", policyKey)
	testkit.Must(t, err)
	defer j.Close()
	testkit.Must(t, j.Commit(Change{Records: []Record{
		{Target: "old/run", Details: Details{CommandID: "c", Equipment: "Fan"}},
		{Target: "old/run", Details: Details{Equipment: "fan-2"}},
		{Target: "old/run", Details: Details{Reason: `","equipment":"fan"`}},
	}}))
	names := resolve.New(&config.Plant{})
	if page, err := j.Page(t.Context(), names, contracts.AuditQuery{Target: "fan"}); err != nil || len(page.Records) != 1 {
		t.Errorf("found %s, %v", page.Records, err)
	}
	where, args := within(names, []string{"fan"})
	rows, err := j.db.Query("EXPLAIN QUERY PLAN SELECT line FROM records WHERE "+where, args...)
	testkit.Must(t, err)
	defer rows.Close()
	var plan, step string
	for rows.Next() {
		testkit.Must(t, rows.Scan(new(int), new(int), new(int), &step))
		plan += step + "\n"
	}
	if rows.Err() != nil || strings.Contains(plan, "SCAN") || !strings.Contains(plan, "records_by_equipment") {
		t.Errorf("the plan is\n%s", plan)
	}
}
