//go:build linux

package guard

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

const (
	// maxFolders limits how many inotify watches the guard takes. kubelet draws on the same quota.
	maxFolders = 1000
	// deletionPause is how long files must be left alone before a repair, so that it never races an rm -r.
	deletionPause = time.Second
)

// fileWatch notices when baked files are deleted or changed, for which containerd sends no event. It watches the blobs,
// and the top of each snapshot's folder. A watch does not keep a volume from being unmounted.
type fileWatch struct {
	watcher *fsnotify.Watcher
	// blobs has the baked blobs and their folder, and snapshots the baked snapshots' folders.
	blobs, snapshots map[string]bool
}

// cover moves the watch to the files of the desired images.
func (f *fileWatch) cover(desired state.Desired, observed *state.Observed, content bundle.Dir) error {
	if f.watcher == nil {
		watcher, err := fsnotify.NewWatcher()
		if err != nil {
			return err
		}
		f.watcher = watcher
	}
	folders := map[string]bool{}
	f.blobs = map[string]bool{}
	for blob := range state.BlobsOf(desired.Images) {
		path := content.Path(blob)
		f.blobs[path] = true
		f.blobs[filepath.Dir(path)] = true
		folders[filepath.Dir(path)] = true
	}
	f.snapshots = map[string]bool{}
	for _, image := range desired.Images {
		for _, name := range image.ChainIDs() {
			if folder := observed.Snapshots[name].Folder; folder != "" && len(folders) < maxFolders {
				f.snapshots[folder] = true
				folders[folder] = true
			}
		}
	}

	for _, folder := range f.watcher.WatchList() {
		if !folders[folder] {
			_ = f.watcher.Remove(folder) // it may have gone with its folder
		}
	}
	for folder := range folders {
		if err := f.watcher.Add(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (f *fileWatch) close() {
	if f.watcher != nil {
		_ = f.watcher.Close()
	}
}

// channels returns the events, and the errors that mean that events were lost.
func (f *fileWatch) channels() (<-chan fsnotify.Event, <-chan error) {
	if f.watcher == nil {
		return nil, nil
	}
	return f.watcher.Events, f.watcher.Errors
}

// harms reports whether an event may have cost a baked image a file.
func (f *fileWatch) harms(event fsnotify.Event) bool {
	const changes = fsnotify.Remove | fsnotify.Rename | fsnotify.Write | fsnotify.Create // a file renamed over another is created
	if f.blobs[event.Name] {
		return event.Has(changes)
	}
	isUnpacked := f.snapshots[event.Name] || f.snapshots[filepath.Dir(event.Name)]
	return isUnpacked && event.Has(changes|fsnotify.Chmod)
}

// awaitCalm waits until no baked file has changed for a while.
func (f *fileWatch) awaitCalm(ctx context.Context) error {
	events, lost := f.channels()
	calm := time.NewTimer(deletionPause)
	defer calm.Stop()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-calm.C:
			return nil
		case <-lost:
		case event := <-events:
			if f.harms(event) {
				calm.Reset(deletionPause)
			}
		}
	}
}
