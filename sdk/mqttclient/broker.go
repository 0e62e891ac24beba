// Package mqttclient connects to a broker that a plant has of its own, over MQTT 3.1.1 or, where
// messages must expire, MQTT 5. That is never the bus.
//
// A connection is not restored, and nothing is queued or sent again: a command must not turn up late.
package mqttclient

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"github.com/plantbus/plantbus/sdk/config"
)

// Broker is the keys that say where a broker is, and how to log in to it.
type Broker struct {
	URL      string `yaml:"url"`
	Username string `yaml:"username"`
	Password string `yaml:"password"`
	ClientID string `yaml:"client_id"`
	// CA, Certificate and Key are PEM files.
	CA          string `yaml:"ca"`
	Certificate string `yaml:"certificate"`
	Key         string `yaml:"key"`
}

// Check adds the problems of b to those of its entry, and makes its paths relative to the plant's file.
func (b *Broker) Check(c *config.Checker, plant *config.Plant) {
	c.FailIf(b.Address() == "", "url", "give the broker as mqtt://HOST:1883 or mqtts://HOST:8883, with a login under username and password")
	c.FailIf(b.Password != "" && b.Username == "", "password", "needs a username")
	c.FailIf((b.Certificate == "") != (b.Key == ""), "certificate", "and key go together")
	for _, path := range []*string{&b.CA, &b.Certificate, &b.Key} {
		if *path != "" && !filepath.IsAbs(*path) {
			*path = filepath.Join(filepath.Dir(plant.File()), *path)
		}
	}
	if !b.hasTLS() {
		c.Forbid("needs a url with mqtts://", "ca", "certificate", "key")
	} else if _, err := b.tls(); err != nil {
		c.Fail("url", "%v", err)
	}
}

// Address is host:port, or empty for a URL that will not do.
func (b Broker) Address() string {
	u, err := url.Parse(b.URL)
	if err != nil || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" {
		return ""
	}
	port, known := map[string]string{"mqtt": "1883", "mqtts": "8883"}[u.Scheme]
	if !known {
		return ""
	}
	host := strings.ToLower(u.Hostname())
	if host == "localhost" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, cmp.Or(u.Port(), port))
}

// NotTheBus refuses the broker at busURL.
func (b Broker) NotTheBus(busURL string) error {
	if b.Address() == (Broker{URL: busURL}).Address() {
		return fmt.Errorf("%s is the bus of plantbus itself; give other devices and programs a broker of their own", b.URL)
	}
	return nil
}

func (b Broker) hasTLS() bool { return strings.HasPrefix(strings.ToLower(b.URL), "mqtts:") }

// tls reads the files anew, so that a renewed certificate needs no restart.
func (b Broker) tls() (*tls.Config, error) {
	u, err := url.Parse(b.URL)
	if err != nil {
		return nil, errors.New("it is no URL")
	}
	settings := &tls.Config{ServerName: u.Hostname()}
	if b.CA != "" {
		text, err := os.ReadFile(b.CA)
		if settings.RootCAs = x509.NewCertPool(); err != nil {
			return nil, fmt.Errorf("its ca: %w", err)
		} else if !settings.RootCAs.AppendCertsFromPEM(text) {
			return nil, fmt.Errorf("its ca: %s has no PEM certificate", b.CA)
		}
	}
	if b.Certificate != "" && b.Key != "" {
		pair, err := tls.LoadX509KeyPair(b.Certificate, b.Key)
		if err != nil {
			return nil, fmt.Errorf("its certificate: %w", err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return settings, nil
}

// IsTopic reports whether text names one topic, and so has no wildcard.
func IsTopic(text string) bool {
	return text != "" && len(text) <= 1024 && !strings.ContainsFunc(text, func(r rune) bool { return r == '+' || r == '#' || !unicode.IsGraphic(r) })
}
