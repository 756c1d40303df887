//go:build linux

package guard

import (
	"context"
	"runtime/debug"
	"slices"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/readahead"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
)

// readAheadMarker keeps a restart of containerd from causing all those reads again. It is gone after a reboot.
const readAheadMarker = "/run/prebake-read-ahead"

// readAhead reads the unpacked files of the images that ask for it, once in each boot. A failure costs only time.
func readAhead(ctx context.Context, s *host.Session, baked *receipt.Receipt) {
	images := slices.DeleteFunc(baked.Merged(), func(image state.Image) bool { return !image.ReadAhead })
	if len(images) == 0 || s.Root.Exists(readAheadMarker) {
		return
	}
	defer debug.FreeOSMemory()

	start := time.Now()
	bytes, err := readahead.Folders(ctx, foldersOf(ctx, s, images))
	if ctx.Err() != nil {
		return
	}
	if err == nil {
		s.Infof("read %s ahead in %s", bytesize.Format(bytes), time.Since(start).Round(time.Millisecond))
		_, err = s.Root.WriteFile(readAheadMarker, nil, 0o644)
	}
	if err != nil {
		s.Log.Warn("cannot read ahead: " + err.Error())
	}
}

// foldersOf returns the folders of the images' snapshots, each once.
func foldersOf(ctx context.Context, s *host.Session, images []state.Image) []string {
	var all []string
	for _, image := range images {
		folders, err := s.Store.Folders(ctx, s.Node.Snapshotter(), image.ChainIDs())
		if err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot read " + image.Source + " ahead: " + err.Error())
		}
		all = append(all, folders...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
