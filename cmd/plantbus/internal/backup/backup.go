// Package backup packs a state folder and its configuration into one file, and unpacks it.
package backup

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/plantbus/plantbus/contracts"
	"github.com/plantbus/plantbus/internal/state"
	"github.com/plantbus/plantbus/sdk/sqlite"
)

// parts are the folders of a state that last. The rest says where a plant is running.
var parts = []string{"credentials", "tls", "services", "registry"}

// Contents says what a backup holds.
type Contents struct {
	Files int
	// Damaged are the databases that could not be read, and were packed byte for byte.
	Damaged []string
	// Links are the symbolic links that were not followed.
	Links []string
}

// Write packs the state and the files of the configuration, the main one first, as a
// gzipped tar. The plant may be running: each database is copied as of one moment,
// by way of a file in the folder temp, and every other file is replaced whole.
func Write(folder state.Dir, config []string, temp string, out io.Writer) (packed Contents, err error) {
	scratch, err := os.MkdirTemp(temp, ".backup-")
	if err != nil {
		return packed, err
	}
	defer os.RemoveAll(scratch)
	zipped := gzip.NewWriter(out)
	archive := tar.NewWriter(zipped)
	if err := addConfig(archive, config); err != nil {
		return packed, err
	}
	files := os.DirFS(string(folder))
	var visit fs.WalkDirFunc
	visit = func(name string, entry fs.DirEntry, err error) error {
		switch source := filepath.Join(string(folder), name); {
		case err != nil:
		case entry.IsDir() && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case entry.IsDir() || isTransient(name):
		case entry.Type() == fs.ModeSymlink:
			// A service's folder may be on another disk. A link within it could be the service's own, to any file.
			if _, err := os.Stat(source); err == nil && strings.Count(name, "/") == 1 {
				return fs.WalkDir(files, name, visit)
			}
			packed.Links = append(packed.Links, source)
		case entry.Type().IsRegular():
			if path.Ext(name) != ".db" {
				err = add(archive, name, source)
			} else if err = addDatabase(archive, name, source, scratch); sqlite.IsDamage(err) {
				// One damaged file must not leave the keys and the journal without a backup.
				packed.Damaged = append(packed.Damaged, source)
				err = add(archive, name, source)
			}
			if err == nil {
				packed.Files++
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	}
	for _, part := range parts {
		// By name, so the policy's checkpoint is read before the journal that must contain it.
		if err := fs.WalkDir(files, part, visit); err != nil {
			return packed, err
		}
	}
	return packed, errors.Join(archive.Close(), zipped.Close())
}

func isTransient(name string) bool {
	base := path.Base(name)
	return base == "lock" || strings.HasPrefix(base, ".") || slices.Contains([]string{".lock", ".db-wal", ".db-shm"}, path.Ext(base))
}

func addDatabase(archive *tar.Writer, name, source, scratch string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if err := sqlite.Check(source); err != nil {
		return err
	}
	// A copy that fills the state's disk would stop the journal.
	if free, err := state.FreeBytes(scratch); err == nil && free < 2*uint64(info.Size()) {
		return fmt.Errorf("%s has too little room for a copy of %s: write the backup to a file on another disk", filepath.Dir(scratch), source)
	}
	snapshot := filepath.Join(scratch, "snapshot")
	defer os.Remove(snapshot)
	db, err := sqlite.OpenReader(source)
	if err != nil {
		return err
	}
	_, err = db.Exec("VACUUM INTO ?", snapshot) // as of one moment, though its writer may be running
	// Only the first error counts: the caller would take a missing snapshot for a file that has just been removed.
	if err = cmp.Or(err, db.Close(), os.Chmod(snapshot, 0o600)); err != nil {
		return sqlite.Explain(source, fmt.Errorf("%s: %w", source, err))
	}
	return add(archive, name, snapshot)
}

func add(archive *tar.Writer, name, source string) error {
	file, err := os.Open(source)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}); err != nil {
		return err
	}
	_, err = io.CopyN(archive, file, info.Size())
	return err
}

// Restore unpacks a backup into a state that holds nothing. A backup that is
// damaged or cut short leaves it so. The configuration is only returned.
func Restore(folder state.Dir, in io.Reader) (files int, config Config, err error) {
	if err := checkEmpty(folder); err != nil {
		return 0, nil, err
	}
	var written []string
	defer func() {
		for i := 0; err != nil && i < len(written); i++ {
			_ = os.Remove(written[i])
		}
	}()
	// Before anything else, so that no crash can leave an old journal that passes for the latest.
	written = append(written, state.Restored(folder.Service(contracts.Policy)))
	if err := unpack(written[0], 0o600, strings.NewReader("")); err != nil {
		return 0, nil, err
	}
	zipped, err := gzip.NewReader(in)
	if err != nil {
		return 0, nil, fmt.Errorf("this is not what `plantbus backup` writes: %w", err)
	}
	for archive := tar.NewReader(zipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return 0, nil, fmt.Errorf("the backup is damaged or cut short: %w", err)
		}
		part, rest, _ := strings.Cut(path.Clean(header.Name), "/")
		if header.Typeflag != tar.TypeReg || !filepath.IsLocal(header.Name) || !slices.Contains(parts, part) && (part != configFolder || rest == "") {
			return 0, nil, fmt.Errorf("this is not what `plantbus backup` writes: it holds %.200q", header.Name)
		}
		if part == configFolder {
			if err := config.read(rest, header, archive); err != nil {
				return 0, nil, fmt.Errorf("unpack %.200q: %w", header.Name, err)
			}
			continue
		}
		files++
		target := filepath.Join(string(folder), header.Name)
		written = append(written, target)
		if err := unpack(target, header.FileInfo().Mode().Perm(), archive); err != nil {
			return 0, nil, fmt.Errorf("unpack %.200q: %w", header.Name, err)
		}
	}
	if _, err := io.Copy(io.Discard, zipped); err != nil { // the checksum comes last
		return 0, nil, fmt.Errorf("the backup is damaged or cut short: %w", err)
	}
	if !slices.Contains(written, folder.Registry()) {
		return 0, nil, errors.New("the backup has no registry, so it is not one of a plant")
	}
	return files, config, nil
}

func checkEmpty(folder state.Dir) error {
	for _, part := range parts {
		err := filepath.WalkDir(filepath.Join(string(folder), part), func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && !isTransient(filepath.ToSlash(name)) {
				return fmt.Errorf("%s is there already, and a restore overwrites nothing: move the folder aside, or give another --state", name)
			}
			return err
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func unpack(target string, mode os.FileMode, content io.Reader) error {
	// Others may read the registry. The folders below a part are private.
	dir := filepath.Dir(target)
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o755), os.MkdirAll(dir, 0o700|mode&0o044|mode&0o044>>2)); err != nil {
		return err
	}
	return state.WriteFrom(target, content, mode)
}
