package fleet

import (
	"context"
	"fmt"
	"io"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/fleetlink"
	"github.com/plantbus/plantbus/internal/history"
	"github.com/plantbus/plantbus/internal/security/identity"
	"github.com/plantbus/plantbus/sdk/cli"
	"github.com/plantbus/plantbus/sdk/client"
	"github.com/plantbus/plantbus/sdk/config"
)

// Command is `plantbus fleet`.
type Command struct {
	Add        addCommand      `cmd:"" help:"Let sites in, or accept their new keys, by the cards from 'uplink enrol'."`
	Remove     removeCommand   `cmd:"" help:"Shut a site out. Its data stays on disk."`
	Sites      sitesCommand    `cmd:"" help:"List the sites, and how they stand."`
	Audit      auditCommand    `cmd:"" help:"Print the centre's copy of a site's audit log, as JSON Lines."`
	Accept     acceptCommand   `cmd:"" help:"Set the copy of a site's changed audit log aside, and begin a new one."`
	NATSConfig accountsCommand `cmd:"" name:"nats-config" help:"Print the accounts for a NATS cluster of your own."`
}

// centre loads the configuration of a centre, and its cards.
func centre(env *cli.Env) (plant *config.Plant, dir cardDir, cards []fleetlink.Card, err error) {
	if plant, err = env.Plant(); err != nil {
		return nil, "", nil, err
	}
	if !client.IsCentre(plant) {
		return nil, "", nil, fmt.Errorf("%s is not that of a centre: add the section `fleet: {}`", plant.File())
	}
	dir = cardsBeside(env.State.Registry())
	cards, spoiled, err := dir.read()
	for _, why := range spoiled {
		fmt.Fprintln(env.Stderr, "A card is left out:", why)
	}
	return plant, dir, cards, err
}

func cardOf(site string, cards []fleetlink.Card) (fleetlink.Card, error) {
	var known []string
	for _, card := range cards {
		if known = append(known, card.Site); card.Site == site {
			return card, nil
		}
	}
	return fleetlink.Card{}, unknownSite(site, slices.Values(known))
}

func printEffect(env *cli.Env, plant *config.Plant) {
	if !EmbedsHub(plant) {
		fmt.Fprintln(env.Stdout, "Give your cluster the output of `plantbus fleet nats-config` again, and reload its servers twice.")
	}
}

type addCommand struct {
	Cards   []string `arg:"" placeholder:"FILE" help:"A site's card, or - for standard input."`
	Replace bool     `help:"Take a card even if its policy is not the one that the site had, nor a successor."`
}

// Run adds all of the cards, or none.
func (c *addCommand) Run(env *cli.Env) error {
	plant, dir, cards, err := centre(env)
	if err != nil {
		return err
	}
	var added []fleetlink.Card
	for _, file := range c.Cards {
		card, err := readCard(file)
		if err == nil {
			err = checkApart(card, plant, slices.Concat(cards, added))
		}
		if old, unknown := cardOf(card.Site, cards); err == nil && unknown == nil && !c.Replace && !succeeds(card, old) {
			err = fmt.Errorf("the site %s is here already, with another policy's key. This card is another plant's of the same id, or older than the one in use. If that is meant, add --replace", card.Site)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		added = append(slices.DeleteFunc(added, func(c fleetlink.Card) bool { return c.Site == card.Site }), card)
	}
	for _, card := range added {
		old, unknown := cardOf(card.Site, cards)
		done := "Added the site %s.\n"
		if card.Accepted, card.Reason = old.Accepted, old.Reason; reflect.DeepEqual(card, old) {
			done = "The site %s has this card already.\n"
		} else if unknown == nil {
			done = "Replaced the keys of the site %s.\n"
		}
		if err := dir.write(card); err != nil {
			return err
		}
		fmt.Fprintf(env.Stdout, done, card.Site)
	}
	printEffect(env, plant)
	return nil
}

// succeeds reports whether the policy on a card has, or has had, the key on the old one.
func succeeds(card, old fleetlink.Card) bool {
	current, _, _ := strings.Cut(old.PolicyKeys, ",")
	return strings.Contains(card.PolicyKeys, current)
}

func readCard(name string) (card fleetlink.Card, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return card, err
		}
		defer file.Close()
	}
	// A card that was redirected in PowerShell is in UTF-16.
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), fleetlink.MaxCard+1))
	if err != nil {
		return card, err
	}
	return fleetlink.ParseCard(text)
}

// checkApart refuses a card that could be taken for another site's.
func checkApart(card fleetlink.Card, centre *config.Plant, others []fleetlink.Card) error {
	if strings.EqualFold(card.Site, centre.Site) {
		return fmt.Errorf("%s is the id of the centre itself; each site needs its own", card.Site)
	}
	for _, other := range others {
		switch {
		case other.Site == card.Site:
		case strings.EqualFold(other.Site, card.Site):
			return fmt.Errorf("the site %s differs from %s only in letter case", card.Site, other.Site)
		case other.Login == card.Login:
			return fmt.Errorf("the site %s has the key of %s; each site needs a state of its own", card.Site, other.Site)
		}
	}
	return nil
}

type removeCommand struct {
	Site string `arg:"" help:"The site's id."`
}

func (c *removeCommand) Run(env *cli.Env) error {
	plant, dir, cards, err := centre(env)
	if err == nil {
		_, err = cardOf(c.Site, cards)
	}
	if err == nil {
		err = os.Remove(dir.file(c.Site))
	}
	if err == nil {
		fmt.Fprintf(env.Stdout, "Removed the site %s. Its data stays, and is served again if it is added again.\n", c.Site)
		printEffect(env, plant)
	}
	return err
}

type acceptCommand struct {
	Site   string `arg:"" help:"The site's id."`
	Reason string `required:"" help:"Why its log changed. It is shown with the log from then on."`
}

func (c *acceptCommand) Run(ctx context.Context, env *cli.Env) error {
	_, dir, cards, err := centre(env)
	if err != nil {
		return err
	}
	card, err := cardOf(c.Site, cards)
	if err != nil {
		return err
	}
	site, err := connect(ctx, env, c.Site)
	if err != nil {
		return err
	}
	defer site.Conn.Close()
	if site.Remote.Audit != history.Tampered {
		return fmt.Errorf("the audit log of %s is %s, so there is nothing to accept", c.Site, site.Remote.Audit)
	}
	card.Accepted, card.Reason = time.Now().UTC().Truncate(time.Millisecond), fmt.Sprintf("%.*s", contracts.MaxText, c.Reason)
	if err := dir.write(card); err != nil {
		return err
	}
	_, err = fmt.Fprintf(env.Stdout, "The centre takes the log of %s afresh, from its first record. `plantbus fleet audit %[1]s --earlier 1` prints the %d records that it had.\n",
		c.Site, site.Remote.Records)
	return err
}

type accountsCommand struct{}

func (*accountsCommand) Run(env *cli.Env) error {
	plant, _, cards, err := centre(env)
	if err != nil {
		return err
	}
	credentials, err := identity.Store{Dir: env.State, Site: plant.Site}.EnsureCredentials(config.FleetService)
	if err != nil {
		return err
	}
	login, err := fleetlink.LoginName(credentials.PrivateKey)
	if err == nil {
		_, err = fmt.Fprint(env.Stdout, "# From `plantbus fleet nats-config`. Include it inside each server's accounts: { ... }\n", accounts(login, cards, nil))
	}
	return err
}
