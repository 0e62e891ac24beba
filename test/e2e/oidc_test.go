package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/testkit"
)

// provider is npm's oidc-provider, at which lead and fitter are in a group that the plant knows.
type provider struct {
	*process
	issuer string
}

func newPlantWithProvider(t *testing.T) (*plant, provider) {
	running := node(t, "provider.ts")
	running.await(&running.stdout, "issuer ")
	idp := provider{running, regexp.MustCompile(`issuer (\S+)`).FindStringSubmatch(running.stdout.String())[1]}
	p := newPlant(t)
	p.edit("policy:\n", `assets: {motors: {siren: {command: mixer/horn}}, areas: {yard: {members: [gauge]}}}
access:
  roles: {contractor: {sees: [yard]}}
  oidc:
    issuer: `+idp.issuer+`
    client_id: plantbus
    client_secret: hush
    scopes: [mcp]
    people: {plant-leads: [approver, operator], plant-fitters: [contractor]}
    agents: {plant-leads: [operator, approver], plant-fitters: [contractor]}
policy:
`)
	return p, idp
}

type claims map[string]any

// mint signs an access token of lead's for the audience, with some of its claims changed.
func (idp provider) mint(audience, kind string, changed claims) string {
	all := claims{"iss": idp.issuer, "aud": audience, "sub": "lead", "email": "lead@example.com", "groups": []string{"plant-leads"}, "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changed)
	parts, _ := json.Marshal([]claims{{"alg": "RS256", "kid": "one", "typ": kind}, all})
	response, err := http.Post(idp.issuer+"/mint", "application/json", bytes.NewReader(parts))
	testkit.Must(idp.t, err)
	defer response.Body.Close()
	token, err := io.ReadAll(response.Body)
	testkit.Must(idp.t, err)
	return string(token)
}

func TestAnAgentConnectsThroughThePlantsProvider(t *testing.T) {
	t.Parallel()
	p, idp := newPlantWithProvider(t)
	_, at := p.up("--allow-writes")
	got := decode[struct {
		Reading contracts.Reading
		Token   string
	}](t, node(t, "oauth.ts", at.MCP, "lead").succeeds())
	if !got.Reading.Value.Equal(contracts.Int(50)) {
		t.Errorf("it read %+v", got.Reading)
	}

	a := asker{t, agentSession(t, at.MCP, got.Token, "")}
	testkit.Contains(t, a.ask("get_overview", `{}`), `"you":{"name":"lead@example.com~agent","roles":["approver","operator"]}`)
	testkit.Contains(t, a.ask("write_device", `{"device":"mixer","register":"speed","value":7,"dry_run":false,"operator_id":"someone else","reason":"test"}`), `"status":"applied"`)
	testkit.Contains(t, a.ask("get_audit_log", `{"target":"speed"}`), `"actor":"lead@example.com~agent"`, `"operator_id":"lead@example.com"`)
	testkit.Contains(t, a.ask("write_device", `{"device":"mixer","register":"pump","value":true,"dry_run":false,"reason":"test","command_id":"c"}`), `"status":"pending"`)
	testkit.Contains(t, a.ask("find_points", `{"writable":true}`), "mixer/speed")
	testkit.Contains(t, a.ask("add_watch", `{"condition":"point(\"gauge/level\") > 90","message":"full"}`), `"by":"lead@example.com~agent"`)

	fitter := asker{t, agentSession(t, at.MCP, idp.mint(at.MCP, "at+jwt", claims{"sub": "fitter", "email": "fitter@example.com", "groups": "plant-fitters"}), "")}
	testkit.Contains(t, fitter.ask("read_device", `{"device":"mixer"}`), contracts.CodeUnknownDevice)
	testkit.Contains(t, fitter.ask("get_command", `{"command_id":"c"}`), contracts.CodeUnknownCommand)

	good := idp.mint(at.MCP, "at+jwt", nil)
	_, body, _ := strings.Cut(good[:strings.LastIndex(good, ".")+1], ".")
	for what, c := range map[string][2]string{
		"another audience": {idp.mint("https://other.example.com/mcp", "at+jwt", nil), "401"},
		"another issuer":   {idp.mint(at.MCP, "at+jwt", claims{"iss": "https://other.example.com"}), "401"},
		"expired":          {idp.mint(at.MCP, "at+jwt", claims{"exp": time.Now().Add(-time.Second).Unix()}), "401"},
		"without an end":   {idp.mint(at.MCP, "at+jwt", claims{"exp": nil}), "401"},
		"unsigned":         {base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none","typ":"at+jwt"}`)) + "." + body, "401"},
		"wrongly signed":   {good[:strings.LastIndex(good, ".")] + got.Token[strings.LastIndex(got.Token, "."):], "401"},
		"an ID token":      {idp.mint("plantbus", "JWT", nil), "401"},
		"one for us too":   {idp.mint("", "JWT", claims{"aud": []string{"plantbus", at.MCP}}), "401"},
		"in no group":      {idp.mint(at.MCP, "at+jwt", claims{"groups": []string{"staff"}}), "403"},
	} {
		if _, err := newCaller(at.MCP, c[0]); err == nil || !strings.HasPrefix(err.Error(), c[1]) {
			t.Errorf("a token that is %s gives %v, want %s", what, err, c[1])
		}
	}

	// The keys are kept, so a token that the facade has not seen yet is good too.
	idp.kill()
	b := asker{t, agentSession(t, at.MCP, good, "")}
	testkit.Contains(t, b.ask("trigger_motor_action", `{"motor_id":"siren","action":"stop","dry_run":false,"reason":"test"}`), `"status":"applied"`)
	p.cli("approve", "c", "--as", "ann").succeeds()
	testkit.Contains(t, b.ask("get_command", `{"command_id":"c"}`), `"status":"applied"`)
	p.edit("agents: {plant-leads: [operator, approver]", "agents: {plant-leads: []")
	p.cli("reload").succeeds()
	testkit.Contains(t, a.ask("write_device", writeJSON("later", "mixer", "speed", 1, "")), "needs the role operator")
	p.expectWrites(7, 0, 1)
}

func TestG7AGuestGetsOnlyWhatItsHostAndTheConfigurationCanGive(t *testing.T) {
	t.Parallel()
	p := newPlant(t)
	p.edit("policy:\n", "access: {oidc: {issuer: 'http://127.0.0.1:1', agents: {leads: [approver]}}}\npolicy:\n")
	_, at := p.up("--allow-writes")
	pending := p.write("pump", "true").outcome(contracts.StatusPending)
	for _, c := range [][4]string{
		{contracts.Facade, "ann@example.com~agent", "approver", "only a person"},
		{contracts.Facade, "ann@example.com", "approver", "may not speak for the person"},
		{contracts.Facade, "ann@example.com~agent", "operator", "no group"},
		{contracts.Console, "ann@example.com", "approver", "no group"},
		{"claude", "ann@example.com~agent", "approver", "may not speak"},
	} {
		host := p.connect(c[0])
		host.Guest = &contracts.Guest{Name: c[1], Roles: []string{c[2]}}
		command, err := host.Command(t.Context(), "claude", pending.CommandID)
		testkit.Must(t, err)
		if _, err := host.Decide(t.Context(), c[1], contracts.OrderApprove, command, ""); err == nil || !strings.Contains(err.Error(), c[3]) {
			t.Errorf("%v: %v", c, err)
		}
	}
	p.expectWrites()
	if _, err := newCaller(at.MCP, base64.RawURLEncoding.EncodeToString([]byte("{}"))+".b.c"); err == nil || !strings.HasPrefix(err.Error(), "503") {
		t.Errorf("with a provider that was never up, a token gives %v", err)
	}
	asker{t, agentSession(t, at.MCP, p.token, "")}.await("read_device", `{"device":"gauge"}`, `"value":50`)
	p.edit("http://127.0.0.1:1", "http://login.example.com")
	p.cli("check").fails("https://")
}

// throughProvider logs in at oidc-provider's own pages, which take any password and then ask for consent.
func (b browser) throughProvider(login string) {
	b.t.Helper()
	b.submit("#provider")
	b.fill("[name=login]", login)
	b.fill("[name=password]", "any")
	b.submit("button")
	b.submit("button")
}

func TestAPersonLogsInThroughThePlantsProviderInABrowser(t *testing.T) {
	t.Parallel()
	p, idp := newPlantWithProvider(t)
	p.edit("policy:\n", "alarms: {rules: [{name: idle, when: 'point(\"mixer/speed\") < 1'}]}\npolicy:\n")
	password, err := p.store.Add("amy", contracts.KindPerson, []string{"operator"})
	testkit.Must(t, err)
	address := freeAddress(t).String()
	up, at := p.up("--allow-writes", "--console-listen", address)

	lead := newBrowser(t)
	lead.open(p.write("pump", "true").outcome(contracts.StatusPending).ApprovalURL)
	lead.throughProvider("lead")
	lead.act("[value=approve]", "done: ")
	p.expectWrites(1)
	lead.open(at.Console + "/alarms")
	lead.act("[value=acknowledge]", "You acknowledged")

	other := newBrowser(t)
	other.open(at.Console + "/login/callback?state=x&code=y")
	other.sees("[role=alert]", "did not begin that login")
	other.throughProvider("stranger")
	other.sees("[role=alert]", "none of the groups under access.oidc.people")

	// Neither an open login nor a local one needs the provider, even after a restart.
	idp.kill()
	up.stop()
	p.up("--allow-writes", "--console-listen", address)
	lead.open(at.Console + "/equipment/siren")
	lead.act("#stop button", "done: ")
	other.open(at.Console + "/equipment/siren")
	other.submit("#provider")
	other.sees("[role=alert]", "cannot be reached")
	other.logIn("amy", password)
	other.act("#stop button", "done: ")
	p.expectWrites(1, 0, 0)

	log := p.cli("audit", "export").succeeds()
	for _, outcome := range []string{"approved", "acknowledged", "permitted"} {
		if !regexp.MustCompile(`"actor":"lead@example.com"[^{]*"outcome":"` + outcome).MatchString(log) {
			t.Errorf("the log does not name who has %s:\n%s", outcome, log)
		}
	}
	p.cli("audit", "verify").succeeds()

	p.edit("people: {plant-leads: [approver, operator]", "people: {plant-leads: [contractor]")
	p.cli("reload").succeeds()
	lead.open(at.Console + "/")
	lead.sees("main", "yard")
	lead.holds(`!document.body.innerHTML.includes("siren")`)
	p.edit("people: {plant-leads: [contractor], ", "people: {")
	p.cli("reload").succeeds()
	lead.open(at.Console + "/")
	lead.sees("main.login", "Log in")
}
