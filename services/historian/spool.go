package historian

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/wait"
)

// An import reaches a running historian as a file in its folder, and not over the bus:
// only who may write that folder may add to the history, whether the plant runs or not.
const (
	importSuffix = ".import"
	answerSuffix = ".answer"
	spoolPoll    = 200 * time.Millisecond
	// spoolPatience is how long a historian may take to pick the file up.
	spoolPatience = time.Minute
)

type importAnswer struct {
	history.Loaded
	Error string `json:"error,omitzero"`
}

// deliver stores the samples itself, unless the historian is running.
func deliver(ctx context.Context, env *cli.Env, settings history.Settings, past []history.Past) (loaded history.Loaded, err error) {
	dir, release, err := env.LockService(config.HistorianService)
	if errors.Is(err, state.ErrInUse) {
		return handOver(ctx, dir, past)
	}
	if err != nil {
		return loaded, err
	}
	defer release()
	store, err := history.Open(dir, settings)
	if err != nil {
		return loaded, err
	}
	if loaded, err = store.Load(past); err != nil {
		err = fmt.Errorf("nothing was imported: %w", err)
	}
	return loaded, errors.Join(err, store.Close())
}

func handOver(ctx context.Context, dir string, past []history.Past) (history.Loaded, error) {
	var answer importAnswer
	path := filepath.Join(dir, rand.Text()+importSuffix)
	encoded, err := json.Marshal(past)
	if err == nil {
		err = state.WriteFile(path, encoded, 0o644) // the folder is private, and its owner may be another user
	}
	for began := time.Now(); err == nil; time.Sleep(spoolPoll) {
		if encoded, err = os.ReadFile(path + answerSuffix); err == nil {
			if err = errors.Join(json.Unmarshal(encoded, &answer), os.Remove(path+answerSuffix)); answer.Error != "" {
				err = errors.New("nothing was imported: " + answer.Error)
			}
			break
		}
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		// Whoever removes the file decides whether it is imported.
		waited := time.Since(began)
		if (ctx.Err() != nil || waited > spoolPatience) && os.Remove(path) == nil {
			err = errors.New("nothing was imported: the historian has not taken the file; look at `plantbus alarms`")
		} else if ctx.Err() != nil || waited > 10*spoolPatience {
			err = errors.New("the historian has taken the file, and not answered. It stores all of it or none, and importing it again does no harm")
		}
	}
	return answer.Loaded, err
}

// takeImports loads what [handOver] leaves, until ctx ends.
func (h *historian) takeImports(ctx context.Context) {
	for wait.Sleep(ctx, flushInterval) {
		names, _ := fs.Glob(os.DirFS(h.env.Dir), "*"+importSuffix) // the pattern is valid
		for _, name := range names {
			path := filepath.Join(h.env.Dir, name)
			encoded, err := os.ReadFile(path)
			if os.Remove(path) != nil {
				continue
			}
			var answer importAnswer
			if err == nil {
				answer.Loaded, err = h.load(encoded)
			}
			if err != nil {
				answer.Error = err.Error()
			}
			h.env.Log.Info("an import has ended", "stored", answer.Stored, "skipped", answer.Skipped, "error", answer.Error)
			encoded, _ = json.Marshal(answer) // it has only numbers and a text
			if err := state.WriteFile(path+answerSuffix, encoded, 0o644); err != nil {
				h.env.Log.Error("an import cannot be answered", "cause", err)
			}
		}
	}
}

func (h *historian) load(encoded []byte) (history.Loaded, error) {
	var past []history.Past
	if err := json.Unmarshal(encoded, &past); err != nil {
		return history.Loaded{}, err
	}
	return h.fill(past)
}

func (h *historian) fill(past []history.Past) (history.Loaded, error) {
	h.importing.Lock()
	defer h.importing.Unlock()
	h.record() // so that no reading which has come is taken for a gap
	loaded, err := h.store.Load(past)
	return loaded, h.heed(err)
}
