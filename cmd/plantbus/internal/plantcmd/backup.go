package plantcmd

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/cmd/plantbus/internal/backup"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/config"
)

// Backup is `plantbus backup`.
type Backup struct {
	File string `arg:"" help:"A new file, or - for standard output."`
}

// Run packs the state, whether or not the plant runs.
func (c *Backup) Run(env *cli.Env, check Checker) error {
	registry, err := identity.OpenRegistry(env.State.Registry()).Current()
	if err != nil {
		return err
	}
	files, missing := configFiles(env, registry.Site)
	packed, err := c.write(env, files)
	if err != nil {
		return err
	}
	held := fmt.Sprintf("and the configuration %s", strings.Join(files, ", "))
	if missing != nil {
		held = fmt.Sprintf("and NOT the configuration, since %v; name it with --config", missing)
	}
	_, err = fmt.Fprintf(env.Stderr, "Backed up %s of the state, %s. The backup holds every private key.\n", count(packed.Files, "file"), held)
	if _, invalid := check(env); missing == nil && invalid != nil {
		fmt.Fprintln(env.Stderr, "That configuration does not pass `plantbus check` here, so a plant may not start from it.")
	}
	if packed.Damaged != nil {
		err = errors.Join(err, fmt.Errorf("the backup is written, but keep an earlier one too, since it holds these damaged files as they are: %s", strings.Join(packed.Damaged, ", ")))
	}
	if packed.Links != nil {
		err = errors.Join(err, fmt.Errorf("the backup is written, but without these links, which lead nowhere or are inside a service's folder; link the whole folder instead: %s", strings.Join(packed.Links, ", ")))
	}
	return err
}

// configFiles takes a configuration with mistakes too, as far as it can be read.
func configFiles(env *cli.Env, site string) ([]string, error) {
	plant, _ := config.Load(env.Config, env.Kinds...)
	if plant == nil {
		if _, err := os.Stat(env.Config); err != nil {
			return nil, fmt.Errorf("there is no %s", env.Config)
		}
		return []string{env.Config}, nil
	}
	if plant.Site != site && plant.Site != "" {
		return nil, fmt.Errorf("%s is that of the site %s", env.Config, plant.Site)
	}
	return slices.DeleteFunc(plant.Files(), func(file string) bool { return file == "" }), nil
}

func (c *Backup) write(env *cli.Env, config []string) (packed backup.Contents, err error) {
	if c.File == "-" {
		return backup.Write(env.State, config, string(env.State), env.Stdout) // a container's only writable place
	}
	file, err := os.OpenFile(c.File, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return packed, err
	}
	packed, err = backup.Write(env.State, config, filepath.Dir(c.File), file)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return packed, errors.Join(err, os.Remove(c.File))
	}
	return packed, nil
}

// Restore is `plantbus restore`.
type Restore struct {
	File string `arg:"" help:"A backup, or - for standard input."`
}

// Run unpacks a backup into an empty state, and gives its configuration back.
func (c *Restore) Run(env *cli.Env) (err error) {
	file := os.Stdin
	if c.File != "-" {
		if file, err = os.Open(c.File); err != nil {
			return err
		}
		defer file.Close()
	}
	files, config, err := backup.Restore(env.State, file)
	if err != nil {
		return fmt.Errorf("nothing was restored: %w", err)
	}
	_, err = fmt.Fprintf(env.Stdout, "Restored %s. What happened after the backup is lost, so the policy will permit only stops.\n"+
		"Revoke and hold again whatever was revoked or held since, and then run `plantbus audit accept`.\n", count(files, "file"))
	return errors.Join(err, restoreConfig(env, config))
}

// restoreConfig sets the backup's configuration aside in the state, where it cannot go to --config.
func restoreConfig(env *cli.Env, config backup.Config) (err error) {
	if len(config) == 0 {
		_, err = fmt.Fprintln(env.Stdout, "The backup holds no configuration.")
		return err
	}
	main := env.Config
	switch written, obstacle := config.Place(main); {
	case obstacle != nil:
		aside, err := os.MkdirTemp(string(env.State), "restored-config-")
		if main = filepath.Join(aside, config[0].Name); err == nil {
			_, err = config.Place(main)
		}
		if err != nil {
			return fmt.Errorf("the configuration was not restored, and is the folder config in the backup, which tar can unpack: %w", errors.Join(obstacle, err))
		}
		fmt.Fprintf(env.Stdout, "The configuration was NOT restored: %v. The backup's is %s; compare the two before you start the plant.\n", obstacle, main)
	case written == 0:
		fmt.Fprintf(env.Stdout, "%s is the same as the backup's.\n", main)
	default:
		fmt.Fprintf(env.Stdout, "Restored the configuration, %s.\n", main)
	}
	for _, f := range config {
		if path.Dir(f.Name) == backup.Outside {
			fmt.Fprintf(env.Stdout, "An include from another folder is in %s: move it to where the configuration names it.\n", filepath.Join(filepath.Dir(main), f.Name))
		}
	}
	return nil
}
