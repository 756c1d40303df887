package builder

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/distro"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/install"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/verify"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// Flavor is a kind of node. It decides what rewrites containerd's config at boot.
type Flavor string

// The flavours. FlavorAuto, like the empty string, detects one from the node's files.
const (
	FlavorAuto      Flavor = "auto"
	FlavorAL2023    Flavor = "al2023"
	FlavorAL2       Flavor = "al2"
	FlavorUbuntuEKS Flavor = "ubuntu-eks"
	FlavorGeneric   Flavor = "generic"
)

// Flavors returns every flavour, FlavorAuto first.
func Flavors() []Flavor {
	flavors := []Flavor{FlavorAuto}
	for _, name := range distro.Names() {
		flavors = append(flavors, Flavor(name))
	}
	return flavors
}

// Validate returns an error if f is not a flavour.
func (f Flavor) Validate() error {
	if f != "" && !slices.Contains(Flavors(), f) {
		return fmt.Errorf("unknown flavor %q: use auto, or one of %s", f, strings.Join(distro.Names(), ", "))
	}
	return nil
}

// VerifyMode says how much to prove.
type VerifyMode string

const (
	// VerifyAuto, like the empty string, is VerifySandbox where a sandbox can start, and else VerifyImage.
	VerifyAuto VerifyMode = "auto"
	// VerifyContainers is VerifySandbox, and has CRI create a container from every baked image, with no pull.
	VerifyContainers VerifyMode = "containers"
	// VerifySandbox checks the image, then starts a sandbox and sees the pause program run and stay.
	VerifySandbox VerifyMode = "sandbox"
	// VerifyImage asks CRI whether the sandbox image is present and pinned.
	VerifyImage VerifyMode = "image"
	// VerifyNone proves nothing.
	VerifyNone VerifyMode = "none"
)

// Validate returns an error if m is not a mode.
func (m VerifyMode) Validate() error {
	if !slices.Contains([]VerifyMode{"", VerifyAuto, VerifyContainers, VerifySandbox, VerifyImage, VerifyNone}, m) {
		return fmt.Errorf("unknown verify mode %q: use auto, containers, sandbox, image or none", m)
	}
	return nil
}

func (m VerifyMode) settle() verify.Mode {
	return verify.Mode(cmp.Or(m, VerifyAuto))
}

// Node says which node to work on. The zero value is this machine, as its containerd.service runs it.
type Node struct {
	// Root is a mounted tree that is not booted. Other paths are then inside it.
	Root string
	// Config is containerd's config file.
	Config string
	// Address is containerd's socket.
	Address string
	Flavor  Flavor
}

// InstallOptions are the options of [Install] and [Bake].
type InstallOptions struct {
	Node
	Reporting
	// Disk is a raw disk image whose root file system is baked, and grown if it lacks room. Node's paths are then inside it.
	// The file is replaced only once the bake is proved.
	Disk   string
	Verify VerifyMode
	// NoGuard leaves out the systemd units that restore images, and removes those of an earlier bake.
	NoGuard bool
	// GuardBinary is the prebake program to copy to the node for the guard.
	// The default is the one that the node has, else the one on PATH.
	GuardBinary string
	// DockershimSocket makes /var/run/dockershim.sock a link to containerd's socket after every boot.
	DockershimSocket bool
	// DryRun returns what would be done, and changes nothing.
	DryRun bool
	// SHA256 makes [Install] refuse a bundle file with any other checksum.
	SHA256 string
	// Group makes the bake replace only the images of that group. The default is "default".
	// A named group keeps the node's guard and other settings, and its pause image unless the spec names one.
	Group string
	// Prune allows the bake to replace all of its group's applications with images of other repositories.
	// With or without it, a bake deletes the images that it releases, unless a container uses them or someone else pinned them.
	Prune bool
	// MaxDisk is how full the bake may leave a disk, in percent. The default is 85, past which kubelet evicts pods.
	// Raise it if nodes launch with a larger volume than the machine that is baked.
	MaxDisk int
	// Snapshotters are those to unpack into, for a node that switches to one at boot. The default is the config's.
	Snapshotters []string
	// GuardPath is where the node gets the guard's program. The default is the last bake's, else /usr/local/bin/prebake.
	GuardPath string
	// Trust refuses a bundle, before anything on the node changes, unless the signatures that it carries meet these rules.
	// [spec.LoadTrust] reads them. [Bake] fetches under them if its spec has none.
	Trust []spec.TrustRule
	// NoTrust takes a bundle that records signers with neither Trust nor SHA256. Without it, such a bundle is refused.
	NoTrust bool
}

func (o InstallOptions) settle() install.Options {
	return install.Options{
		Verify:           o.Verify.settle(),
		NoGuard:          o.NoGuard,
		GuardBinary:      o.GuardBinary,
		GuardPath:        o.GuardPath,
		DockershimSocket: o.DockershimSocket,
		DryRun:           o.DryRun,
		Group:            o.Group,
		Prune:            o.Prune,
		Snapshotters:     o.Snapshotters,
		MaxDisk:          o.MaxDisk,
		Progress:         o.meter("installing"),
	}
}

// Validate returns every mistake in the options that shows without looking at the node.
func (o InstallOptions) Validate() error {
	var twoTargets error
	if o.Disk != "" && o.Root != "" {
		twoTargets = errors.New("name either a root or a disk")
	}
	return errors.Join(twoTargets, o.Flavor.Validate(), o.Verify.Validate(), o.settle().Validate())
}
