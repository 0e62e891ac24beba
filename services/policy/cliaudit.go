package policy

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/audit/chain"
	"github.com/plantbus/plantbus/internal/audit/journal"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/bus"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

const (
	// A record can hold the whole of the rules.
	longestLine = 64 << 20
	// A shorter run is over before a bar could be read.
	progressDelay = 500 * time.Millisecond
)

type auditCommands struct {
	Export     exportCommand     `cmd:"" help:"Print the journal as JSON Lines. The plant need not be running."`
	Verify     verifyCommand     `cmd:"" help:"Check the journal, or an export, for tampering."`
	Checkpoint checkpointCommand `cmd:"" help:"Print a signed checkpoint of the journal, to keep on another machine."`
	Key        keyCommand        `cmd:"" help:"Print the policy's public key, for an auditor."`
	Accept     acceptCommand     `cmd:"" help:"Accept a journal that disagrees with an earlier checkpoint, as after a restore."`
}

func openJournal(env *cli.Env) (*journal.Reader, error) {
	reader, err := journal.OpenReader(env.State.Service(contracts.Policy))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no journal: the policy has not run on this --state", env.State)
	}
	return reader, err
}

type exportCommand struct {
	JSON bool `help:"Has no effect: an export is always JSON Lines."`
}

func (*exportCommand) Run(ctx context.Context, env *cli.Env) error {
	reader, err := openJournal(env)
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.Export(ctx, env.Stdout)
}

type verifyCommand struct {
	File       string   `arg:"" optional:"" help:"An export, or - for standard input. By default, the journal in --state."`
	Checkpoint []string `sep:"none" placeholder:"FILE" help:"Checkpoints kept elsewhere, one a line. Only these can show that the end was cut off."`
	PolicyKey  string   `placeholder:"BASE64" help:"The policy's public key, as 'audit key' prints it. By default, the one in the registry of --state."`
	cli.Output
}

// verification is what verify prints as JSON.
type verification struct {
	Intact  bool  `json:"intact"`
	Records int64 `json:"records,omitzero"`
	// CheckpointSeq is the last record that a checkpoint covers.
	CheckpointSeq  int64  `json:"checkpoint_seq"`
	FirstBadRecord int64  `json:"first_bad_record,omitzero"`
	Message        string `json:"message"`
}

func (cmd *verifyCommand) Run(ctx context.Context, env *cli.Env) error {
	keys, err := cmd.keys(env)
	if err != nil {
		return err
	}
	checkpoints, err := cmd.checkpoints(env, keys)
	if err != nil {
		return err
	}
	head, err := cmd.verify(ctx, env, keys, checkpoints)
	result := verification{Intact: err == nil, Records: head.Seq}
	for _, c := range checkpoints {
		result.CheckpointSeq = max(result.CheckpointSeq, c.Seq)
	}
	switch tampering, tampered := errors.AsType[*chain.Tampering](err); {
	case tampered:
		result.FirstBadRecord, result.Message = tampering.Seq, tampering.Error()
	case err != nil:
		return err
	case result.CheckpointSeq == 0:
		result.Message = fmt.Sprintf("%d records are intact. Without a --checkpoint, records cut off the end would not show.", head.Seq)
	default:
		result.Message = fmt.Sprintf("%d records are intact, and a checkpoint shows that none is missing up to record %d.", head.Seq, result.CheckpointSeq)
	}
	if cmd.JSON {
		return errors.Join(err, env.PrintJSON(result))
	}
	if err == nil {
		_, err = fmt.Fprintln(env.Stdout, result.Message)
	}
	return err
}

func (cmd *verifyCommand) keys(env *cli.Env) (chain.Keys, error) {
	if cmd.PolicyKey != "" {
		return chain.ParseKeys(cmd.PolicyKey)
	}
	registry, err := identity.OpenRegistry(env.State.Registry()).Current()
	keys := chain.KeysIn(registry)
	if len(keys.Current) != ed25519.PublicKeySize {
		return keys, errors.Join(errors.New("the policy's public key is needed: give --policy-key, or the plant's --state"), err)
	}
	return keys, nil
}

// checkpoints reads those given and, for the journal itself, the one beside it.
func (cmd *verifyCommand) checkpoints(env *cli.Env, keys chain.Keys) (all []contracts.Checkpoint, err error) {
	paths, beside := cmd.Checkpoint, checkpointFile(env.State.Service(contracts.Policy))
	if _, err := os.Stat(beside); err == nil && cmd.File == "" {
		paths = append(paths, beside)
	}
	for _, path := range paths {
		found, err := readCheckpoints(path, keys)
		if err != nil {
			return nil, fmt.Errorf("the checkpoints in %s: %w", path, err)
		}
		all = append(all, found...)
	}
	return all, nil
}

func readCheckpoints(path string, keys chain.Keys) (all []contracts.Checkpoint, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for line, err := range lines(file) {
		var signed contracts.Envelope
		var checkpoint contracts.Checkpoint
		if err == nil {
			signed, err = contracts.ParseEnvelope(line)
		}
		if err == nil {
			checkpoint, err = keys.OpenCheckpoint(signed)
		}
		if err != nil {
			return nil, fmt.Errorf("number %d: %w", len(all)+1, err)
		}
		all = append(all, checkpoint)
	}
	if all == nil {
		return nil, errors.New("there are none")
	}
	return all, nil
}

func (cmd *verifyCommand) verify(ctx context.Context, env *cli.Env, keys chain.Keys, checkpoints []contracts.Checkpoint) (chain.Head, error) {
	if cmd.File == "" {
		reader, err := openJournal(env)
		if err != nil {
			return chain.Head{}, err
		}
		defer reader.Close()
		last, err := reader.Last()
		if err != nil {
			return chain.Head{}, err
		}
		return chain.Verify(withProgress(ctx, env.Stderr, reader.Lines(ctx), last.Seq, func([]byte) int { return 1 }), keys, checkpoints)
	}
	file, total := os.Stdin, int64(0)
	if cmd.File != "-" {
		var err error
		if file, err = os.Open(cmd.File); err != nil {
			return chain.Head{}, err
		}
		defer file.Close()
	}
	if info, err := file.Stat(); err == nil {
		total = info.Size()
	}
	return chain.Verify(withProgress(ctx, env.Stderr, lines(file), total, func(line []byte) int { return len(line) + 1 }), keys, checkpoints)
}

// lines skips what an editor or a shell may add to an export: a byte order
// mark, carriage returns, and blank lines.
func lines(r io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(make([]byte, 64<<10), longestLine)
		for scanner.Scan() {
			line := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte("\uFEFF")))
			if bytes.IndexByte(line, 0) >= 0 {
				yield(nil, errors.New("the file is not UTF-8 text; PowerShell's > writes UTF-16, so save it again as UTF-8"))
				return
			}
			if len(line) > 0 && !yield(line, nil) {
				return
			}
		}
		if err := scanner.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(nil, fmt.Errorf("a line is longer than %d MiB, so this is no export", longestLine>>20))
		} else if err != nil {
			yield(nil, err)
		}
	}
}

// withProgress draws a bar once the lines have taken a while. A total of zero is one that is not known.
func withProgress(ctx context.Context, out io.Writer, all iter.Seq2[[]byte, error], total int64, weight func([]byte) int) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var bar *progressbar.ProgressBar
		var done int64
		began := time.Now()
		for line, err := range all {
			if done += int64(weight(line)); bar == nil && total > 0 && time.Since(began) > progressDelay {
				bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(out), progressbar.OptionSetDescription("verifying"), progressbar.OptionThrottle(progressDelay/5))
				defer fmt.Fprintln(out)
			}
			if bar != nil {
				_ = bar.Set64(min(done, total)) // a bar that cannot be drawn stops nothing
			}
			if !yield(line, errors.Join(err, ctx.Err())) {
				return
			}
		}
	}
}

type keyCommand struct{}

func (keyCommand) Run(env *cli.Env) error {
	registry, err := identity.OpenRegistry(env.State.Registry()).Current()
	if err == nil {
		_, err = fmt.Fprintln(env.Stdout, chain.KeysIn(registry))
	}
	return err
}

// JournalHead finds the last record of the journal in a policy's folder, if there is one.
func JournalHead(dir string) (chain.Head, error) {
	reader, err := journal.OpenReader(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return chain.Head{}, nil
	} else if err != nil {
		return chain.Head{}, err
	}
	defer reader.Close()
	return reader.Last()
}

type checkpointCommand struct {
	Kept bool `help:"Print all that the historian has kept, one a line."`
	JSON bool `help:"Has no effect: a checkpoint is always one line of JSON."`
}

func (cmd *checkpointCommand) Run(ctx context.Context, env *cli.Env) error {
	return connected(ctx, env, "", func(c client.Client) error {
		for query := (history.CheckpointsQuery{}); cmd.Kept; {
			page, err := client.AskSigned[[]history.Kept](ctx, c, config.HistorianService, history.OpCheckpoints, query)
			if err != nil || len(page) == 0 {
				return err
			}
			for _, kept := range page {
				query.After = kept.Number
				fmt.Fprintf(env.Stdout, "%s\n", kept.Signed.Bytes())
			}
		}
		signed, err := bus.AskSigned[contracts.SignedCheckpoint](ctx, c.Conn, contracts.Policy, contracts.OpCheckpoint, nil)
		if err == nil {
			_, err = fmt.Fprintf(env.Stdout, "%s\n", signed.Checkpoint.Bytes())
		}
		return err
	})
}

type acceptCommand struct {
	Reason string `required:"" placeholder:"TEXT" help:"What happened to the journal, for the audit log."`
	person
}

func (cmd *acceptCommand) Run(ctx context.Context, env *cli.Env) error {
	return connected(ctx, env, cmd.As, func(c client.Client) error {
		accepted, err := client.Order[contracts.Checkpoint](ctx, c, contracts.Order{Kind: contracts.OrderAccept, Reason: cmd.Reason})
		switch {
		case err != nil:
		case cmd.JSON:
			err = env.PrintJSON(accepted)
		default:
			_, err = fmt.Fprintf(env.Stdout, "Accepted that record %d of %s is not in this journal. Commands are permitted again.\n", accepted.Seq, env.TimeText(accepted.Time))
		}
		return err
	})
}
