package sdk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/statedir"
)

const dutyFormat = 1

// dutyStore keeps the few open duties in one file that is replaced whole, which
// spares every integrator's driver a database.
type dutyStore struct {
	path    string
	release func()
}

type dutyFile struct {
	Version int                `json:"version"`
	Duties  []contracts.Return `json:"duties"`
}

// openDuties claims the service's state folder, and loads what was left undone.
func openDuties(s *service) (*duties, error) {
	ds := &duties{
		service: s, store: &dutyStore{release: func() {}},
		hurried: make(chan struct{}), news: make(chan struct{}, 1),
	}
	if s.options.StateDir == "" {
		return ds, nil
	}
	release, err := statedir.Lock(s.options.StateDir)
	if err != nil {
		return nil, err
	}
	ds.store = &dutyStore{path: filepath.Join(s.options.StateDir, "duties.json"), release: release}
	if ds.list, err = ds.store.load(); err != nil {
		release()
		return nil, fmt.Errorf("%s lists timed writes that may still be on, and cannot be read; check those outputs, then remove it: %w", ds.store.path, err)
	}
	return ds, nil
}

func (s *dutyStore) load() (list []*duty, err error) {
	data, err := os.ReadFile(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var file dutyFile
	if err := json.Unmarshal(data, &file); err != nil {
		return nil, err
	}
	if file.Version != dutyFormat {
		return nil, fmt.Errorf("it has format %d, and this build reads format %d", file.Version, dutyFormat)
	}
	for _, stored := range file.Duties {
		list = append(list, &duty{Return: stored})
	}
	return list, nil
}

func (s *dutyStore) save(list []*duty) error {
	file := dutyFile{Version: dutyFormat, Duties: []contracts.Return{}}
	for _, d := range list {
		file.Duties = append(file.Duties, d.Return)
	}
	data, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	return statedir.WriteFile(s.path, data, 0o600)
}
