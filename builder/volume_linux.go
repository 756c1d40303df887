package builder

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/containerd/platforms"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/volume"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/request"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Volume makes a disk that holds a containerd store with the images of the bundle in a file, and proves it.
// It needs root, containerd and xfsprogs, and no network. It never touches this machine's own containerd.
//
// If it fails, the output file is as it was, or the device is blank again.
func Volume(ctx context.Context, file string, opts VolumeOptions) (VolumeResult, error) {
	return buildVolume(ctx, opts, file, func(ctx context.Context) (*bundle.Bundle, func() error, error) {
		f, err := bundle.Open(ctx, file, opts.bundleOptions())
		if err != nil {
			return nil, nil, err
		}
		return &f.Bundle, f.Close, nil
	})
}

// VolumeFrom is [Volume] for a bundle that is read from a stream. It waits for all of it, in a temporary file.
func VolumeFrom(ctx context.Context, r io.Reader, opts VolumeOptions) (VolumeResult, error) {
	return buildVolume(ctx, opts, request.FileBehind(r), func(ctx context.Context) (*bundle.Bundle, func() error, error) {
		f, err := bundle.OpenReader(ctx, "stdin", r, opts.bundleOptions())
		if err != nil {
			return nil, nil, err
		}
		return &f.Bundle, f.Close, nil
	})
}

// bundleOptions keep a stream or a compressed bundle out of /tmp, which is often in memory.
func (o VolumeOptions) bundleOptions() bundle.OpenOptions {
	spoolDir := cmp.Or(os.Getenv("TMPDIR"), "/var/tmp")
	if o.Output != "" {
		spoolDir = filepath.Dir(o.Output)
	}
	return bundle.OpenOptions{SpoolDir: spoolDir, SHA256: o.SHA256}
}

func buildVolume(ctx context.Context, opts VolumeOptions, bundleFile string, open volume.Opener) (VolumeResult, error) {
	if err := opts.Validate(); err != nil {
		return VolumeResult{}, err
	}
	if os.Geteuid() != 0 {
		return VolumeResult{}, errVolumeNeedsRoot
	}
	check, err := request.Terms{Trust: opts.Trust, SHA256: opts.SHA256, NoTrust: opts.NoTrust}.Load(opts.logger())
	if err != nil {
		return VolumeResult{}, err
	}
	layout := cmp.Or(opts.Layout, LayoutBottlerocket)
	built, err := volume.Build(ctx, volume.Options{
		Open:       open,
		Check:      check,
		Output:     opts.Output,
		Device:     opts.Device,
		Inputs:     append(spec.Spec{Trust: opts.Trust, ReadFrom: opts.Inputs}.Files(), bundleFile),
		Layout:     volume.Layout(layout),
		Size:       opts.Size,
		Platform:   opts.Platform,
		Containerd: opts.Containerd,
		Log:        opts.logger(),
		Meter:      opts.meter,
	})
	if err != nil {
		return VolumeResult{}, err
	}
	return VolumeResult{
		File:        opts.Output,
		Device:      opts.Device,
		Layout:      layout,
		Platform:    platforms.Format(built.Platform),
		Containerd:  built.Containerd.String(),
		Snapshotter: volume.Snapshotter,
		Size:        built.Size,
		Capacity:    built.Usage.Capacity,
		Used:        built.Usage.Used,
		PauseName:   built.Contents.PauseName,
		Images:      installedImages(built.Contents.Images),
		Verified: VolumeProof{
			Pinned:     built.Proof.Pinned,
			Containers: built.Proof.Containers,
			CRI:        built.Proof.CRI,
			Unproved:   append([]string{}, built.Proof.Unproved...),
		},
		Warnings: append([]string{}, built.Warnings...),
	}, nil
}

var errVolumeNeedsRoot = errors.New("only root can mount a volume: run this as root, as with sudo")

// readVolume returns the receipt of a disk that [Volume] made.
func readVolume(f *os.File, layout VolumeLayout) (*receipt.Receipt, error) {
	if os.Geteuid() != 0 {
		return nil, errVolumeNeedsRoot
	}
	return volume.ReadReceipt(f, volume.Layout(layout))
}
