package opcua

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gopcua/opcua/ua"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/config"
	"github.com/plantbus/plantbus/sdk/tool"
)

type browseCommand struct {
	Server string `arg:"" help:"A device of the configuration, or an endpoint."`
	Path   string `arg:"" optional:"" help:"The branch, such as Tanks.T1. By default, all of Objects."`

	Security          string `default:"sign_and_encrypt" help:"With an endpoint: sign_and_encrypt, sign or none."`
	ServerCertificate string `placeholder:"SHA256" help:"With an endpoint: its fingerprint, from inspect."`
	Username          string `placeholder:"NAME" help:"With an endpoint: the login. Its password is taken from OPCUA_PASSWORD."`
	cli.Output
}

type listedPoint struct {
	Name string `json:"name"`
	source
	DataType    contracts.DataType `json:"data_type"`
	Unit        string             `json:"unit,omitzero"`
	Description string             `json:"description,omitzero"`
	Writable    bool               `json:"writable"`
}

var notInNames = regexp.MustCompile(`(%..|[^a-z0-9])+`)

func (c *browseCommand) link(env *cli.Env) (*link, error) {
	if strings.Contains(c.Server, ":") {
		l := login{Endpoint: c.Server, Security: c.Security, Certificate: c.ServerCertificate, Username: c.Username, Timeout: 10 * time.Second}
		if c.Username != "" {
			l.Password = os.Getenv("OPCUA_PASSWORD")
		}
		l, err := l.checked()
		return newLink(l, env.State.Service(section)), err
	}
	plant, err := env.Plant()
	if err != nil {
		return nil, err
	}
	devices := plant.DevicesOf(section)
	i := slices.IndexFunc(devices, func(d config.Device) bool { return strings.EqualFold(d.Name, c.Server) })
	if i < 0 {
		return nil, fmt.Errorf("%s has no OPC UA device named %.80q%s", plant.File(), c.Server, tool.Hint(c.Server, slices.Values(tool.Each(devices, func(d config.Device) string { return d.Name }))))
	}
	p, err := loadProfile(devices[i])
	return newLink(p.Login, env.State.Service(p.Service)), err
}

func (c *browseCommand) Run(ctx context.Context, env *cli.Env) error {
	l, err := c.link(env)
	if err != nil {
		return err
	}
	defer l.close()
	s, err := l.session(ctx)
	if err != nil {
		return err
	}
	points, seen, names, text := []listedPoint{}, map[string]bool{}, map[string]bool{}, &strings.Builder{}
	for branches := []string{c.Path}; len(branches) > 0; branches = branches[1:] {
		children, err := s.children(ctx, branches[0])
		if _, ofOneNode := errors.AsType[*contracts.Error](err); ofOneNode && branches[0] != c.Path {
			fmt.Fprintf(env.Stderr, "Left out %s: %s\n", cli.Plain(branches[0]), cli.Plain(err.Error()))
		} else if err != nil {
			return err
		}
		for _, n := range children {
			if seen[n.key()] || n.class == ua.NodeClassMethod {
				continue
			}
			if seen[n.key()] = true; len(points) > mostPoints {
				return fmt.Errorf("there are more than %d variables, which is the most that a device lists; name a smaller branch", mostPoints)
			} else if n.isFolder() || n.isArray && n.index < 0 {
				branches = append(branches, n.path)
				continue
			}
			described := n.point(n.pathName())
			name := fmt.Sprintf("%.56s", cmp.Or(strings.Trim(notInNames.ReplaceAllString(strings.ToLower(described.Name[min(len(c.Path), len(n.path)):]), "_"), "_"), "point"))
			for base, i := name, 2; names[name] || contracts.CheckName(name) != nil; i++ {
				name = fmt.Sprintf("%s_%d", base, i)
			}
			p, where := listedPoint{name, source{Path: described.Name}, described.DataType, n.Unit, n.Description, described.WhyReadOnly == ""}, "path"
			if slices.ContainsFunc(children, func(other *node) bool { return other.index < 0 && other != n && strings.EqualFold(other.path, n.path) }) {
				p.source, where = source{Node: s.spell(n.id)}, "node"
			}
			names[name], points = true, append(points, p)
			remark := slices.DeleteFunc([]string{string(p.DataType), p.Unit, map[bool]string{true: "the server allows writes"}[p.Writable], p.Description}, func(s string) bool { return s == "" })
			fmt.Fprintf(text, "  %s: {%s: %s} # %s\n", name, where, contracts.Text(p.Node+p.Path).JSON(), cli.Plain(strings.Join(remark, ", ")))
		}
	}
	if len(points) == 0 {
		return fmt.Errorf("there is no variable under %.200q; name a folder, a structure or an array", cmp.Or(c.Path, "Objects"))
	} else if c.JSON {
		return env.PrintJSON(map[string][]listedPoint{"points": points})
	}
	_, err = fmt.Fprintf(env.Stdout, "points:\n%s", text)
	return err
}
