package builder

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/aymanbagabas/go-udiff"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/host"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/install"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
)

func newTarget(n Node, r Reporting) (host.Target, error) {
	if err := n.Flavor.Validate(); err != nil {
		return host.Target{}, err
	}
	if os.Geteuid() != 0 {
		return host.Target{}, errors.New("containerd's socket and store are root's: run this as root, as with sudo")
	}
	if n.Flavor == FlavorAuto {
		n.Flavor = ""
	}
	root, err := host.NewRoot(n.Root)
	if err != nil {
		return host.Target{}, err
	}
	options := host.Options{Root: root, Config: n.Config, Address: n.Address, Flavor: string(n.Flavor)}
	return host.Target{Options: options, Log: r.logger()}, nil
}

func verifyResult(p verify.Proof) VerifyResult {
	return VerifyResult{
		Proved:       cmp.Or(VerifyMode(p.Proved), VerifyNone),
		SandboxImage: p.SandboxImage,
		Pinned:       p.Pinned,
		Containers:   p.Containers,
		Unproved:     append([]string{}, p.Unproved...),
	}
}

func installedImage(entry state.Image) InstalledImage {
	return InstalledImage{
		Group:    entry.GroupName(),
		Source:   entry.Source,
		Digest:   entry.Target().Digest.String(),
		ID:       entry.ID().String(),
		Names:    entry.Names,
		Pause:    entry.Pause,
		Pinned:   entry.Pin,
		Unpacked: entry.Unpack,
		Size:     entry.Size(),
		Signers:  publicSigners(entry.Signers),
	}
}

func installedImages(entries []state.Image) []InstalledImage {
	images := []InstalledImage{}
	for _, entry := range entries {
		images = append(images, installedImage(entry))
	}
	return images
}

func releasedImages(released []install.Released) []ReleasedImage {
	images := []ReleasedImage{}
	for _, r := range released {
		image := ReleasedImage{InstalledImage: installedImage(r.Image), Deleted: r.Deleted, Spared: r.Spared.String()}
		image.Pinned = false
		images = append(images, image)
	}
	return images
}

func replacedImage(old *state.Pin) *ReplacedImage {
	if old == nil {
		return nil
	}
	return &ReplacedImage{Name: old.Name, ID: old.ID.String()}
}

// fileEdits shows no lines of context: a config's other lines may hold a registry's password.
func fileEdits(changes []config.Change) []FileEdit {
	edits := []FileEdit{}
	for _, c := range changes {
		before := string(c.Before)
		diff, _ := udiff.ToUnified(c.File, c.File, before, udiff.Lines(before, string(c.After)), 0)
		edits = append(edits, FileEdit{File: c.File, Diff: diff})
	}
	return edits
}

// listStore returns the records of a baked node's containerd. A node whose containerd cannot be inspected, such as a
// tree of another architecture, has its store read from the usual place.
func listStore(ctx context.Context, root rootfs.Root, baked *receipt.Receipt) (*state.Observed, error) {
	s, err := host.Target{Options: host.Options{Root: root}}.AsBaked(baked).Open(ctx)
	if err != nil {
		s = &host.Session{Node: &host.Node{Root: root, DataRoot: "/var/lib/containerd", Config: &config.Config{Snapshotter: config.Setting{Value: "overlayfs"}}}}
	}
	listed, err := s.List(ctx)
	return listed, errors.Join(err, s.Close(ctx))
}
