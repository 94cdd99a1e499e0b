package rebuild

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

// A watcher notes the changes to inputs in a backlog. It watches folders, as a
// watch on a file ends when an editor renames another over it. Its methods are
// for one goroutine.
type watcher struct {
	notify  *fsnotify.Watcher
	backlog *backlog
	skip    string // the data folder
	reading sync.WaitGroup

	code    *inputs // what a build reads
	startup *inputs // what the program reads when it starts
	view    atomic.Pointer[view]
}

// A view is all that is watched at one time. It is never changed.
type view struct {
	*inputs
	folders map[string]bool // with those that do not exist yet
}

func newWatcher(backlog *backlog, skip string) (*watcher, error) {
	notify, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch the source: %w", err)
	}
	w := &watcher{notify: notify, backlog: backlog, skip: resolve(skip), code: newInputs(), startup: newInputs()}
	w.view.Store(&view{inputs: newInputs()})
	w.reading.Go(func() {
		for event := range notify.Events {
			backlog.note(w.needOf(event))
		}
	})
	w.reading.Go(func() {
		for range notify.Errors { // such as an overflow: anything may have changed
			backlog.note(rebuild)
		}
	})
	return w, nil
}

func (w *watcher) close() {
	_ = w.notify.Close()
	w.reading.Wait()
}

func (w *watcher) needOf(event fsnotify.Event) need {
	v, path := w.view.Load(), filepath.Clean(event.Name)
	switch {
	case event.Op == fsnotify.Chmod, path == w.skip: // indexers and backups set attributes
		return nothing
	case v.folders[path]:
		return rebuild
	case event.Has(fsnotify.Create) && v.mayHoldInputs(path) && isFolder(path):
		return rebuild
	default:
		return v.needOf(path)
	}
}

func isFolder(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// setCode and setStartup each replace a part of the inputs. Those that are new
// may have changed unseen since they were read, which was no earlier than read.
func (w *watcher) setCode(in *inputs, read time.Time) error    { return w.set(&w.code, in, read) }
func (w *watcher) setStartup(in *inputs, read time.Time) error { return w.set(&w.startup, in, read) }

func (w *watcher) set(part **inputs, in *inputs, read time.Time) error {
	*part = in
	before := w.view.Load()
	err := w.watch(w.code.with(w.startup))
	w.backlog.note(w.view.Load().missedBy(before, read))
	return err
}

// refresh follows the folders that have come and gone. Call it before the inputs are read.
func (w *watcher) refresh() error {
	return w.watch(w.view.Load().inputs)
}

// watch goes on until it finds no new folder, as one may be made in another
// just before that is watched.
func (w *watcher) watch(in *inputs) error {
	for folders := w.foldersOf(in); ; {
		w.view.Store(&view{inputs: in, folders: folders})
		err := w.watchOnly(folders)
		again := w.foldersOf(in)
		if err != nil || maps.Equal(again, folders) {
			return err
		}
		folders = again
	}
}

// foldersOf adds, for a folder that is missing, the way to it from one that is not.
func (w *watcher) foldersOf(in *inputs) map[string]bool {
	folders := in.folders(w.skip)
	for _, dir := range slices.Collect(maps.Keys(folders)) {
		for !isFolder(dir) {
			dir = filepath.Dir(dir)
			folders[dir] = true
		}
	}
	return folders
}

func (w *watcher) watchOnly(folders map[string]bool) error {
	// A folder that has moved would go on reporting under its old name.
	for _, dir := range w.notify.WatchList() {
		if !folders[dir] || !isFolder(dir) {
			_ = w.notify.Remove(dir) // it may have gone with its folder
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(folders)) { // each after the one that would report its creation
		err := w.notify.Add(dir)
		switch {
		case errors.Is(err, syscall.ENOSPC):
			return fmt.Errorf("watch %s: the system has no watch left; raise fs.inotify.max_user_watches", dir)
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, fs.ErrPermission):
			// The build cannot read it either, and says so if that matters.
		case err != nil:
			return fmt.Errorf("watch %s: %w", dir, err)
		}
	}
	return nil
}

// clockTick is how far the time of a file may be behind that of the clock.
const clockTick = 10 * time.Millisecond

// missedBy says what is called for by the changes since a time that an earlier view could not see.
func (v *view) missedBy(earlier *view, since time.Time) need {
	changed := func(path string) bool {
		info, err := os.Stat(path)
		return err == nil && info.ModTime().After(since.Add(-clockTick))
	}
	missed := nothing
	for dir := range v.folders {
		entries, _ := os.ReadDir(dir) // it may be yet to come
		for _, entry := range entries {
			path := filepath.Join(dir, entry.Name())
			n := v.needOf(path)
			if n <= earlier.needOf(path) {
				continue
			}
			if changed(path) || changed(dir) { // a file keeps its time when it is moved in
				missed = max(missed, n)
			}
		}
	}
	return missed
}
