package plantcmd

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/plantbus/plantbus/internal/cli"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/identity"
	"github.com/plantbus/plantbus/internal/statedir"
)

const reloadPoll = 250 * time.Millisecond

// AskReload has every process on the state read the configuration again. The
// request lies beside the registry, so it reaches containers and Windows too,
// and only who may add principals can make it.
func AskReload(state statedir.Dir) error {
	return statedir.WriteFile(state.ReloadRequest(), []byte(rand.Text()+"\n"), 0o644)
}

// FollowReloads has plant take up new services at each SIGHUP or [AskReload],
// and then passes the word on. It also keeps a hang-up, or a closed pipe for the
// log, from killing a process that may have a timed write to return.
func FollowReloads(ctx context.Context, env *cli.Env, plant *config.Plant) <-chan os.Signal {
	hangUps, reloads := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE)
	request := func() string {
		text, _ := os.ReadFile(env.State.ReloadRequest()) // there is none until the first
		return string(text)
	}
	last := request()
	go func() {
		ticker := time.NewTicker(reloadPoll)
		defer ticker.Stop()
		for {
			select {
			case <-ctx.Done():
				return
			case <-hangUps:
			case <-ticker.C:
				previous := last
				if last = request(); last == previous {
					continue
				}
			}
			if file, err := plant.Reload(); err != nil {
				env.Log.Error("the configuration has errors, so no new service was taken up", "cause", err)
			} else if added := plant.Adopt(file); added != nil {
				env.Log.Info("new services were taken up", "services", added)
			}
			select {
			case reloads <- syscall.SIGHUP:
			default:
			}
		}
	}()
	return reloads
}

// Checker has every service check the configuration.
type Checker func(*cli.Env) error

// Reload is `plantbus reload`.
type Reload struct{}

// Run asks only if the configuration is valid.
func (Reload) Run(env *cli.Env, check Checker) error {
	if _, err := identity.OpenRegistry(env.State.Registry()).Current(); err != nil {
		return err
	}
	if err := check(env); err != nil {
		return err
	}
	if err := AskReload(env.State); err != nil {
		return err
	}
	_, err := fmt.Fprintf(env.Stdout, "A running plant now takes up the rules, and any new service of your own, from %s. The audit log has the outcome.\n", env.Config)
	return err
}
