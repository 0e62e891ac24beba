package uplink

import (
	"errors"
	"slices"
	"time"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/config"
	"github.com/plantbus/plantbus/internal/link"
)

// settings are the uplink section of plant.yaml.
type settings struct {
	hub link.Hub
	// buffer is in bytes.
	buffer int64
	every  time.Duration
}

// Check validates the uplink section.
func Check(plant *config.Plant) ([]contracts.Device, error) {
	if !slices.Contains(plant.Services, config.Service{Name: config.UplinkService, Driver: config.UplinkService}) {
		return nil, nil
	}
	_, err := loadSettings(plant)
	return nil, err
}

func loadSettings(plant *config.Plant) (settings, error) {
	section := plant.Section(config.UplinkService)
	body := struct {
		URL       config.Node   `yaml:"url"`
		CA        config.Node   `yaml:"ca"`
		Plaintext config.Node   `yaml:"plaintext"`
		BufferMB  int32         `yaml:"buffer_mb"`
		Every     time.Duration `yaml:"every"`
	}{BufferMB: 1024, Every: 5 * time.Second}
	if err := config.Decode(section, &body); err != nil {
		return settings{}, err
	}
	hub, err := link.ReadHub(plant, section)
	problems := []error{err}
	if err == nil && len(hub.URLs) == 0 {
		problems = append(problems, section.Get("url").Errorf("missing: give the hub's address, such as tls://hub.example.com:4222"))
	}
	if body.BufferMB < 1 {
		problems = append(problems, section.Get("buffer_mb").Errorf("it must be at least 1"))
	}
	if body.Every < link.MinEvery || body.Every > link.MaxEvery {
		problems = append(problems, section.Get("every").Errorf("it must be from %v to %v", link.MinEvery, link.MaxEvery))
	}
	return settings{hub, int64(body.BufferMB) << 20, body.Every}, errors.Join(problems...)
}
