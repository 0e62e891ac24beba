package ads

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Command is `plantbus ads`.
type Command struct {
	SetupMachine       setupCommand      `cmd:"" help:"Add a PLC to the configuration, or change its address."`
	SetWritePermission permissionCommand `cmd:"" help:"Allow or forbid writes to a PLC."`
	Discover           discoverCommand   `cmd:"" help:"Connect to a PLC, and store its catalog of tags."`
	ListGroups         groupsCommand     `cmd:"" help:"List the groups of a PLC's tags."`
	ListTags           tagsCommand       `cmd:"" help:"List a PLC's tags."`
	Memory             memoryCommand     `cmd:"" help:"Choose the tags that are polled and published."`
	Read               readCommand       `cmd:"" help:"Read tags now, whole structs and arrays too."`
	ReadMemory         readMemoryCommand `cmd:"" help:"Read the tags in memory now."`
}

type machineFlag struct {
	Machine string `placeholder:"NAME" help:"The PLC. May be left out where there is only one."`
}

// choose returns the configuration, and the machine in it that is meant.
func (f machineFlag) choose(env *cli.Env) (*config.Plant, *profile, error) {
	plant, err := env.Plant()
	if err != nil {
		return nil, nil, err
	}
	machines := plant.DevicesOf(section)
	var names []string
	for _, device := range machines {
		if names = append(names, device.Name); strings.EqualFold(device.Name, f.Machine) || f.Machine == "" && len(machines) == 1 {
			p, err := loadProfile(device)
			return plant, p, err
		}
	}
	switch hint := tool.Hint(f.Machine, slices.Values(names)); {
	case names == nil:
		return nil, nil, fmt.Errorf("%s has no ADS machine; add one with `plantbus ads setup-machine`", plant.File())
	case f.Machine == "":
		return nil, nil, fmt.Errorf("say which --machine%s", hint)
	default:
		return nil, nil, fmt.Errorf("%s has no ADS machine named %.80q%s", plant.File(), f.Machine, hint)
	}
}

// access is the way to one machine: through its service or, while no plant
// runs, through a driver of this process's own.
type access struct {
	*profile
	plant  client.Client
	driver *driver
	close  func()
}

// ProvideAccess is called by kong for each Run that takes an access, and that then closes it.
func (f machineFlag) ProvideAccess(ctx context.Context, env *cli.Env) (*access, error) {
	plant, p, err := f.choose(env)
	if err != nil {
		return nil, err
	}
	running, notRunning := env.Connect(ctx, "")
	if notRunning == nil {
		return &access{profile: p, plant: running, close: running.Conn.Close}, nil
	}
	if env.Bus != "" {
		return nil, notRunning
	}
	// A second connection would cut the service off. Its lock shows that it is not there.
	dir, release, err := env.LockService(p.Service)
	if err != nil {
		return nil, fmt.Errorf("the PLC is left alone, since a second connection would cut off the first: %w", errors.Join(err, notRunning))
	}
	d := newDriver(ctx, &sdk.Env{Name: p.Service, Log: env.Log, Dir: dir}, plant, []*profile{p})
	return &access{profile: p, driver: d, close: func() { d.close(); release() }}, nil
}

// ask calls a tool, which answer implements.
func ask[In, Out any](ctx context.Context, a *access, tool string, answer func(*driver, context.Context, string, In) (Out, error), in In) (out Out, err error) {
	if a.driver != nil {
		return answer(a.driver, ctx, a.name, in)
	}
	var args map[string]json.RawMessage
	encoded, err := json.Marshal(in)
	if err = errors.Join(err, json.Unmarshal(encoded, &args)); err != nil {
		return out, err
	}
	args["machine_id"] = contracts.Text(a.name).AppendJSON(nil)
	out, err = client.Call[Out](ctx, a.plant, a.Service, contracts.Call{Name: tool, Device: a.name}, args)
	if err != nil {
		if code := contracts.AsError(err, "").Code; code == contracts.CodeUnknownDevice || code == contracts.CodeServiceOffline {
			err = fmt.Errorf("%w. If %s was added after the plant started, run `plantbus reload`", err, a.name)
		}
	}
	return out, err
}

func (a *access) allTags(ctx context.Context, f filter) (all tagList, err error) {
	for in := (tagsQuery{f, tool.PageArgs{Limit: tool.LargestPage}}); in.Cursor != "" || all.Tags == nil; in.Cursor = all.Next {
		page, err := ask(ctx, a, listTagsTool, (*driver).listTags, in)
		if err != nil {
			return all, err
		}
		all.source, all.Page, all.Tags = page.source, page.Page, append(tool.List(all.Tags), page.Tags...)
	}
	return all, nil
}

func printList[T any](env *cli.Env, format cli.Output, list T, warnings []string, rows [][]string) error {
	for _, warning := range warnings {
		fmt.Fprintln(env.Stderr, "Warning:", cli.Plain(warning))
	}
	return env.Print(format, list, rows)
}

type discoverCommand struct {
	machineFlag
	cli.Output
}

func (c *discoverCommand) Run(ctx context.Context, env *cli.Env, a *access) error {
	defer a.close()
	info, err := ask(ctx, a, getMachineTool, (*driver).getMachine, struct{}{})
	if err != nil {
		return err
	}
	if !info.Online {
		return fmt.Errorf("%s (%s): %s", a.name, a.address(), cli.Plain(info.Problem))
	}
	return printList(env, c.Output, info, nil, [][]string{
		{"machine", info.ID}, {"runtime", info.Runtime}, {"state", info.State},
		{"tags", strconv.Itoa(info.TagCount)}, {"system tags", strconv.Itoa(info.SystemCount)}, {"discovered", env.TimeText(info.DiscoveredAt)},
	})
}

type systemFlag struct {
	IncludeSystem bool `help:"Also list the symbols of TwinCAT and its libraries."`
}

type groupsCommand struct {
	machineFlag
	systemFlag
	cli.Output
}

func (c *groupsCommand) Run(ctx context.Context, env *cli.Env, a *access) error {
	defer a.close()
	var all groupList
	for in := (groupsQuery{c.IncludeSystem, tool.PageArgs{Limit: tool.LargestPage}}); in.Cursor != "" || all.Groups == nil; in.Cursor = all.Next {
		page, err := ask(ctx, a, listGroupsTool, (*driver).listGroups, in)
		if err != nil {
			return err
		}
		all.source, all.Page, all.Groups = page.source, page.Page, append(tool.List(all.Groups), page.Groups...)
	}
	rows := [][]string{{"GROUP", "TAGS"}}
	for _, g := range all.Groups {
		rows = append(rows, []string{g.Name, strconv.Itoa(g.TagCount)})
	}
	return printList(env, c.Output, all, all.Warnings, rows)
}

type tagsCommand struct {
	machineFlag
	Group string `placeholder:"NAME" help:"Only this group."`
	Query string `placeholder:"TEXT" help:"Only the tags with this in their name or comment. A struct's or an array's name with a dot after it lists its parts."`
	systemFlag
	cli.Output
}

func (c *tagsCommand) Run(ctx context.Context, env *cli.Env, a *access) error {
	defer a.close()
	all, err := a.allTags(ctx, filter{c.Group, c.Query, c.IncludeSystem})
	if err != nil {
		return err
	}
	rows := [][]string{{"TAG", "TYPE", "ACCESS", "COMMENT"}}
	for _, tag := range all.Tags {
		rows = append(rows, []string{tag.Name, tag.Type, map[bool]string{false: "read", true: "read_write"}[tag.Writable], tag.Comment})
	}
	return printList(env, c.Output, all, all.Warnings, rows)
}

type readCommand struct {
	machineFlag
	Tag []string `required:"" sep:"none" placeholder:"PATH" help:"The tag, such as MAIN.stRecipe.aSteps[2]. May be repeated."`
	cli.Output
}

func (c *readCommand) Run(ctx context.Context, env *cli.Env, a *access) error {
	defer a.close()
	list, err := ask(ctx, a, readTagsTool, (*driver).readTags, namesQuery{c.Tag})
	if err != nil {
		return err
	}
	if c.JSON && len(list.Readings) == 1 {
		err = env.PrintJSON(oneReading{list.Machine, list.Readings[0]})
	} else {
		err = printList(env, c.Output, list, nil, readingRows(list.Readings))
	}
	for _, r := range list.Readings {
		if err == nil && r.Quality != contracts.QualityGood {
			err = fmt.Errorf("%s has no value: %s", cli.Plain(r.Name), cli.Plain(r.Detail))
		}
	}
	return err
}

func readingRows(readings []tagReading) [][]string {
	rows := [][]string{{"TAG", "TYPE", "QUALITY", "VALUE"}}
	for _, r := range readings {
		value := r.Detail
		if r.Quality == contracts.QualityGood {
			value = strings.TrimSpace(string(r.Value) + " " + r.Unit)
		}
		rows = append(rows, []string{r.Name, r.Type, r.Quality, value})
	}
	return rows
}

type readMemoryCommand struct {
	machineFlag
	cli.Output
}

// Run reads the list in the file, which a running service may not have loaded yet.
func (c *readMemoryCommand) Run(ctx context.Context, env *cli.Env, a *access) error {
	defer a.close()
	all := readingList{a.name, []tagReading{}, tool.Page{Total: len(a.Memory)}}
	for names := range slices.Chunk(a.Memory, namesInQuery) {
		page, err := ask(ctx, a, readTagsTool, (*driver).readTags, namesQuery{names})
		if err != nil {
			return err
		}
		all.Readings = append(all.Readings, page.Readings...)
	}
	return printList(env, c.Output, all, nil, readingRows(all.Readings))
}

// namesInQuery of the longest names fit one query on the bus.
const namesInQuery = 400
