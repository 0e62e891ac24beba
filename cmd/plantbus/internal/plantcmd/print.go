package plantcmd

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/plantbus/plantbus/internal/monitor/version"
	"github.com/plantbus/plantbus/sdk/cli"
)

// withoutEmpty drops the labels that have no value.
func withoutEmpty(rows [][]string) [][]string {
	return slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
}

// timeText spells t in the plant's time zone.
func timeText(t time.Time, zone *time.Location) string {
	if t.IsZero() {
		return ""
	}
	return t.In(zone).Format("2006-01-02T15:04:05.000Z07:00")
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Version is `plantbus version`.
type Version struct {
	cli.Output
}

// Run prints the version.
func (c *Version) Run(env *cli.Env) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	if c.JSON {
		return env.PrintJSON(map[string]string{"version": version.String(), "go": runtime.Version(), "platform": platform})
	}
	_, err := fmt.Fprintf(env.Stdout, "plantbus %s (%s, %s)\n", version.String(), runtime.Version(), platform)
	return err
}
