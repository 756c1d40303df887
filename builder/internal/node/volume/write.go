//go:build linux

package volume

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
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

// write returns a whole disk. The partition table comes last, so that no node finds half a volume.
func (w writer) write(ctx context.Context) (*disk, Usage, error) {
	d, usage, err := w.fillTarget(ctx)
	if err != nil {
		return nil, Usage{}, err
	}
	if size := usage.store().disk(); d.growable && size > d.size {
		usage, err = w.grow(ctx, d, size)
	}
	if err == nil && w.Layout == Bottlerocket {
		err = writePartitionTable(d)
	}
	return d, usage, w.out.explain(err)
}

// fillTarget uses a guess at the store's size where it can, since measuring inflates each layer once more.
// It never guesses for a device: a file can be thrown away, but a device that is too small must be refused before it is written.
func (w writer) fillTarget(ctx context.Context) (*disk, Usage, error) {
	sizes := newLayerSizes(w.from)
	fillExactly := func() (*disk, Usage, error) {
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
	if d == nil || errors.Is(err, errStillMounted) {
		return nil, Usage{}, err
	}
	if err == nil && (d.growable || usage.share() < kubeletLimit) {
		return d, usage, nil
	}
	// containerd has many ways to fail on a full disk, so the layers say whether the guess was at fault.
	store, measureErr := w.measure(ctx, sizes.exact)
	if measureErr != nil || store.checkFits(d.size) == nil {
		return d, usage, err
	}
	w.Log.Info("the files take more room than their layers' lengths suggest: starting over")
	return w.fillFor(ctx, store)
}

func (w writer) measure(ctx context.Context, sizeOf layerSizer) (storeSize, error) {
	return measure(ctx, w.wanted.receipt.Images, sizeOf, w.Meter("measuring"))
}

// fillFor makes a file system for a store of this size, and fills it. If only that fails, it still returns the disk.
func (w writer) fillFor(ctx context.Context, store storeSize) (*disk, Usage, error) {
	d, err := w.out.prepare(store)
	if err != nil {
		return nil, Usage{}, err
	}
	w.Log.Info(fmt.Sprintf("filling a disk of %s with about %s of images", sizeText(d.size), sizeText(int64(store))))
	var usage Usage
	err = withLoop(d, w.Layout.fileSystem(d.size), readWrite, func(loop *os.File) error {
		if err := w.tools.format(ctx, loop, w.Layout); err != nil {
			return err
		}
		usage, err = change(loop, func(ns namespace) error { return w.fill(ctx, ns, w.wanted, w.from) })
		return err
	})
	return d, usage, w.out.explain(err)
}

// grow enlarges an image file and its file system.
func (w writer) grow(ctx context.Context, d *disk, size int64) (usage Usage, err error) {
	w.Log.Info(fmt.Sprintf("growing the disk to %s", sizeText(size)))
	if err := d.resize(size); err != nil {
		return Usage{}, err
	}
	err = withLoop(d, w.Layout.fileSystem(d.size), readWrite, func(loop *os.File) error {
		usage, err = change(loop, func(namespace) error { return w.tools.grow(ctx, mountPoint) })
		return err
	})
	return usage, err
}
