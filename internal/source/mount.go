package source

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
)

// MountContent is the content of a mount at one time. A missing file is empty.
type MountContent struct {
	Files PEMFiles
	Err   error
	// HasCAKey indicates that the directory also contains a ca.key.
	HasCAKey bool
	// Inaccessible indicates that the directory itself is missing or cannot be accessed.
	Inaccessible bool
}

func (c MountContent) equal(other MountContent) bool {
	return c.Files.Equal(other.Files) && fmt.Sprint(c.Err) == fmt.Sprint(other.Err) &&
		c.HasCAKey == other.HasCAKey && c.Inaccessible == other.Inaccessible
}

// hasKeyPair reports whether a certificate or key is present, even an unreadable one.
// The directory of a real volume mount is always accessible, whatever the modes of its files.
func (c MountContent) hasKeyPair() bool {
	return !c.Inaccessible && (c.Err != nil || !c.Files.IsEmpty())
}

// debounceDelay is the delay between a file event and the read, so that a key pair that is
// written one file at a time is seldom read between the two writes.
const debounceDelay = 20 * time.Millisecond

// WatchMount calls setContent with the current content of mount, and makes loop call it after each change.
func WatchMount(loop reconcile.Loop, mount config.Mount, setContent func(MountContent)) {
	initial := readMount(mount)
	setContent(initial)
	loop.StartTask(func(ctx context.Context) {
		pollMount(ctx, mount, initial, func(content MountContent) {
			loop.Enqueue(func() { setContent(content) })
		})
	})
}

// pollMount calls onChange with each content that differs from last. It watches the directory, because
// the kubelet's atomic update has no event for the files. The events only reduce the latency: the ticker
// alone handles a directory that is missing or replaced, and a node without inotify.
func pollMount(ctx context.Context, mount config.Mount, last MountContent, onChange func(MountContent)) {
	var watcher *fsnotify.Watcher
	var events <-chan fsnotify.Event
	var errs <-chan error
	var debounce <-chan time.Time
	ticker := time.NewTicker(reconcile.ResyncPeriod)
	defer ticker.Stop()
	for {
		// Most operators have no mount, and a node has a low limit on inotify instances.
		if watcher == nil && !last.Inaccessible {
			watcher, _ = fsnotify.NewWatcher() // The next tick retries.
			if watcher != nil {
				defer watcher.Close()
				events = watcher.Events
				errs = watcher.Errors
			}
		}
		if debounce == nil {
			if watcher != nil {
				_ = watcher.Add(mount.Dir) // The next tick retries.
			}
			if content := readMount(mount); !content.equal(last) {
				last = content
				onChange(content)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-events:
			if debounce == nil {
				debounce = time.After(debounceDelay)
			}
		case <-debounce:
			debounce = nil
		case <-errs: //nolint:errcheck // A watch error means lost events, and the next iteration reads the files.
		case <-ticker.C:
		}
	}
}

// readMount reads until two results are equal, because one read can span the kubelet's atomic update.
func readMount(mount config.Mount) MountContent {
	last := readMountOnce(mount)
	for range 3 {
		content := readMountOnce(mount)
		if content.equal(last) {
			break
		}
		last = content
	}
	return last
}

func readMountOnce(mount config.Mount) MountContent {
	if _, err := os.Stat(mount.Dir); errors.Is(err, fs.ErrNotExist) {
		return MountContent{Inaccessible: true}
	} else if err != nil {
		return MountContent{Inaccessible: true, Err: err}
	}
	cert, certErr := readFile(mount.Dir, mount.CertName)
	key, keyErr := readFile(mount.Dir, mount.KeyName)
	roots, rootsErr := readFile(mount.Dir, "ca.crt")
	caKey, _ := readFile(mount.Dir, "ca.key")
	return MountContent{
		Files:    PEMFiles{Cert: cert, Key: key, Roots: roots},
		Err:      errors.Join(certErr, keyErr, rootsErr),
		HasCAKey: !caKey.IsEmpty(),
	}
}

func readFile(dir, name string) (File, error) {
	file := File{Name: name}
	f, err := os.Open(filepath.Join(dir, name))
	if errors.Is(err, fs.ErrNotExist) {
		return file, nil
	} else if err != nil {
		return file, err
	}
	defer f.Close()
	// One byte over the limit suffices for the parser to reject the file.
	file.Data, err = io.ReadAll(io.LimitReader(f, pki.MaxInputBytes+1))
	return file, err
}
