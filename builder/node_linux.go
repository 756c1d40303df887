package builder

import (
	"cmp"
	"errors"
	"os"

	"github.com/aymanbagabas/go-udiff"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/config"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/install"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
)

func newTarget(n Node, r Reporting) (node.Target, error) {
	if err := n.Flavor.Validate(); err != nil {
		return node.Target{}, err
	}
	if os.Geteuid() != 0 {
		return node.Target{}, errors.New("containerd's socket and store are root's: run this as root, as with sudo")
	}
	if n.Flavor == FlavorAuto {
		n.Flavor = ""
	}
	root, err := node.NewRoot(n.Root)
	if err != nil {
		return node.Target{}, err
	}
	options := node.Options{Root: root, Config: n.Config, Address: n.Address, Flavor: string(n.Flavor)}
	return node.Target{Options: options, Log: r.logger()}, nil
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

func installedImage(entry receipt.Image) InstalledImage {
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

func installedImages(entries []receipt.Image) []InstalledImage {
	images := []InstalledImage{}
	for _, entry := range entries {
		images = append(images, installedImage(entry))
	}
	return images
}

func releasedImages(released []install.Released) []ReleasedImage {
	images := []ReleasedImage{}
	for _, r := range released {
		image := ReleasedImage{InstalledImage: installedImage(r.Image), Deleted: r.Deleted, Spared: r.Spared}
		image.Pinned = false
		images = append(images, image)
	}
	return images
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
