package opcua

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gopcua/opcua/ua"
	"github.com/gopcua/opcua/uapolicy"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/tool"
)

// Command is `plantbus opcua`.
type Command struct {
	Inspect     inspectCommand     `cmd:"" help:"Show a server's endpoints and its certificate. It sends no login."`
	Browse      browseCommand      `cmd:"" help:"Print the variables of a branch as configuration."`
	Certificate certificateCommand `cmd:"" help:"Print our client certificate, for a server's trust list."`
}

// checked is for a login that comes from flags.
func (l login) checked() (login, error) {
	var problems []error
	l.check(func(wrong bool, key, format string, args ...any) {
		if wrong {
			problems = append(problems, fmt.Errorf("%s: %s", key, fmt.Sprintf(format, args...)))
		}
	})
	return l, errors.Join(problems...)
}

type inspectCommand struct {
	Endpoint string `arg:"" help:"Such as opc.tcp://192.168.0.10:4840."`
	cli.Output
}

type offer struct {
	URL         string    `json:"url"`
	Security    string    `json:"security"`
	Policy      string    `json:"policy"`
	Logins      []string  `json:"logins"`
	Certificate string    `json:"server_certificate"`
	Subject     string    `json:"subject,omitzero"`
	Expires     time.Time `json:"expires,omitzero"`
}

func (c *inspectCommand) Run(ctx context.Context, env *cli.Env) error {
	l, err := login{Endpoint: c.Endpoint, Security: noSecurity, Timeout: 10 * time.Second}.checked()
	if err != nil {
		return err
	}
	endpoints, err := l.endpoints(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", l.Endpoint, err)
	}
	offers, rows, certificates := []offer{}, [][]string{{"SECURITY", "POLICY", "LOGINS", "ADVERTISED AS"}}, []string{}
	for _, e := range endpoints {
		o := offer{URL: e.EndpointURL, Policy: strings.TrimPrefix(e.SecurityPolicyURI, ua.SecurityPolicyURIPrefix), Certificate: fingerprint(e.ServerCertificate)}
		o.Security = map[ua.MessageSecurityMode]string{modes[signAndEncrypt]: signAndEncrypt, modes[signOnly]: signOnly, modes[noSecurity]: noSecurity}[e.SecurityMode]
		o.Logins = slices.Compact(slices.Sorted(slices.Values(tool.Each(e.UserIdentityTokens, func(t *ua.UserTokenPolicy) string {
			return strings.ToLower(strings.TrimPrefix(t.TokenType.String(), "UserTokenType"))
		}))))
		if parsed, err := uapolicy.ParseCertificate(e.ServerCertificate); err == nil {
			o.Subject, o.Expires = parsed.Subject.String(), parsed.NotAfter
			certificates = append(certificates, fmt.Sprintf("\n# %s, valid until %s. Compare it with what the server itself shows.\nserver_certificate: %s\n", cli.Plain(o.Subject), o.Expires.Format(time.DateOnly), o.Certificate))
		}
		offers, rows = append(offers, o), append(rows, []string{o.Security, o.Policy, strings.Join(o.Logins, ", "), o.URL})
	}
	if err = env.Print(c.Output, map[string][]offer{"endpoints": offers}, rows); err == nil && !c.JSON {
		_, err = fmt.Fprint(env.Stdout, strings.Join(slices.Compact(slices.Sorted(slices.Values(certificates))), ""))
	}
	return err
}

type certificateCommand struct {
	Service string `default:"opcua" help:"The instance of the driver."`
	DER     bool   `name:"der" help:"Print it as DER, which most servers import, and not as PEM."`
}

func (c *certificateCommand) Run(env *cli.Env) error {
	if err := contracts.CheckName(c.Service); err != nil {
		return err
	}
	own, err := ownCertificate(env.State.Service(c.Service))
	if err != nil {
		return err
	}
	fmt.Fprintf(env.Stderr, "%s, %s, %s\n", cli.Plain(own.Leaf.Subject.CommonName), own.Leaf.URIs[0], fingerprint(own.Leaf.Raw))
	if c.DER {
		_, err = env.Stdout.Write(own.Leaf.Raw)
		return err
	}
	return pem.Encode(env.Stdout, &pem.Block{Type: "CERTIFICATE", Bytes: own.Leaf.Raw})
}
