//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/disk"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/bytesize"
)

// guessMargin is how many times a guessed store the target must have room for. With less, the layers are read first,
// so that a refusal comes before anything is written.
const guessMargin = 2

// writer makes the disk of one build.
type writer struct {
	job
	out    target
	wanted contents
	from   bundle.Blobs
}

// write returns a whole disk. The partition table comes after the images, so that no node finds half a volume.
func (w writer) write(ctx context.Context) (*disk.Disk, Usage, error) {
	d, usage, err := w.fillTarget(ctx)
	if err != nil {
		return nil, Usage{}, err
	}
	if w.Layout == Bottlerocket {
		err = writePartitionTable(d)
	}
	if size := usage.store().disk(); err == nil && w.mayGrow() && size > d.Size {
		usage, err = w.grow(ctx, d, size)
	}
	return d, usage, w.out.explain(err)
}

// fillTarget uses a guess at the store's size where it can, since measuring inflates each layer once more.
// It never guesses for a device: a file can be thrown away, but a device that is too small must be refused before it is written.
func (w writer) fillTarget(ctx context.Context) (*disk.Disk, Usage, error) {
	sizes := newLayerSizes(w.from)
	fillExactly := func() (*disk.Disk, Usage, error) {
		store, err := w.measure(ctx, sizes.exact)
		if err != nil {
			return nil, Usage{}, err
		}
		return w.fillFor(ctx, store)
	}
	if w.Device != "" {
		return fillExactly()
	}
	guess, err := w.measure(ctx, sizes.guess)
	if err != nil {
		return nil, Usage{}, err
	}
	if w.out.checkRoom(guessMargin*guess) != nil {
		return fillExactly()
	}

	d, usage, err := w.fillFor(ctx, guess)
	if d == nil || errors.Is(err, disk.ErrStillMounted) {
		return nil, Usage{}, err
	}
	if err == nil && (w.mayGrow() || usage.share() < kubeletLimit) {
		return d, usage, nil
	}
	// containerd has many ways to fail on a full disk, so the layers say whether the guess was at fault.
	store, measureErr := w.measure(ctx, sizes.exact)
	if measureErr != nil || store.checkFits(d.Size) == nil {
		return d, usage, err
	}
	w.Log.Info("the files take more room than their layers' lengths suggest: starting over")
	return w.fillFor(ctx, store)
}

func (w writer) measure(ctx context.Context, sizeOf layerSizer) (storeSize, error) {
	return measure(ctx, w.wanted.receipt.Images, sizeOf, w.Meter("measuring"))
}

// fillFor makes a file system for a store of this size, and fills it. If only that fails, it still returns the disk.
func (w writer) fillFor(ctx context.Context, store storeSize) (*disk.Disk, Usage, error) {
	d, err := w.out.prepare(store)
	if err != nil {
		return nil, Usage{}, err
	}
	w.Log.Info(fmt.Sprintf("filling a disk of %s with about %s of images", bytesize.FormatDisk(d.Size), bytesize.FormatDisk(int64(store))))
	var usage Usage
	part := w.Layout.fileSystem(d.Size).Extent
	err = d.WithLoop(part, disk.ReadWrite, func(loop *os.File) error {
		if err := w.tools.format(ctx, loop, w.Layout, part.Length); err != nil {
			return err
		}
		usage, err = change(loop, func(ns disk.Namespace) error { return w.fill(ctx, ns, w.wanted, w.from) })
		return err
	})
	return d, usage, w.out.explain(err)
}

// mayGrow reports whether the disk's size is ours to choose.
func (w writer) mayGrow() bool { return w.Device == "" && w.Size == 0 }

// grow enlarges an image file and its file system.
func (w writer) grow(ctx context.Context, d *disk.Disk, size int64) (Usage, error) {
	w.Log.Info(fmt.Sprintf("growing the disk to %s", bytesize.FormatDisk(size)))
	fs, err := findFileSystem(d, w.Layout)
	if err == nil {
		_, err = d.Grow(ctx, fs, size)
	}
	if err != nil {
		return Usage{}, err
	}
	return w.change(d, func(disk.Namespace) error { return nil })
}

// change is the function of that name for a disk that has its partition table.
func (w writer) change(d *disk.Disk, work func(disk.Namespace) error) (usage Usage, err error) {
	fs, err := findFileSystem(d, w.Layout)
	if err != nil {
		return Usage{}, err
	}
	err = d.WithLoop(fs.Extent, disk.ReadWrite, func(loop *os.File) error {
		usage, err = change(loop, work)
		return err
	})
	return usage, err
}
