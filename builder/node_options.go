package builder

import (
	"errors"
	"fmt"
	"slices"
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

// Validate returns an error if f is not a flavour.
func (f Flavor) Validate() error {
	if !slices.Contains([]Flavor{"", FlavorAuto, FlavorAL2023, FlavorAL2, FlavorUbuntuEKS, FlavorGeneric}, f) {
		return fmt.Errorf("unknown flavor %q: use auto, al2023, al2, ubuntu-eks or generic", f)
	}
	return nil
}

// VerifyMode says how much to prove.
type VerifyMode string

const (
	// VerifyAuto, like the empty string, is VerifySandbox where a sandbox can start, and else VerifyImage.
	VerifyAuto VerifyMode = "auto"
	// VerifySandbox checks the image, then starts a sandbox and sees that its process stays alive.
	VerifySandbox VerifyMode = "sandbox"
	// VerifyImage asks CRI whether the sandbox image is present and pinned.
	VerifyImage VerifyMode = "image"
	// VerifyNone proves nothing.
	VerifyNone VerifyMode = "none"
)

// Validate returns an error if m is not a mode.
func (m VerifyMode) Validate() error {
	if !slices.Contains([]VerifyMode{"", VerifyAuto, VerifySandbox, VerifyImage, VerifyNone}, m) {
		return fmt.Errorf("unknown verify mode %q: use auto, sandbox, image or none", m)
	}
	return nil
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
}

// Validate returns every mistake in the options that shows without looking at the node.
func (o InstallOptions) Validate() error {
	return errors.Join(o.Flavor.Validate(), o.Verify.Validate())
}

// InstallResult says what [Install] or [Bake] did, or in a dry run would do.
type InstallResult struct {
	Flavor Flavor `json:"flavor"`
	// Containerd is the version of the node's containerd.
	Containerd  string           `json:"containerd"`
	Snapshotter string           `json:"snapshotter"`
	PauseName   string           `json:"pause_name"`
	Images      []InstalledImage `json:"images"`
	// Edits are the changes to containerd's config files and to the templates that they come from.
	Edits []FileEdit `json:"edits"`
	// Guard is whether the node will restore its images by itself.
	Guard bool `json:"guard"`
	// Changed is false if the node was already as asked.
	Changed bool `json:"changed"`
	// Restarted is whether containerd.service was restarted.
	Restarted bool         `json:"restarted"`
	DryRun    bool         `json:"dry_run"`
	Verified  VerifyResult `json:"verified"`
	Warnings  []string     `json:"warnings"`
}

// InstalledImage is an image on the node.
type InstalledImage struct {
	Source string `json:"source"`
	// Digest is that of the registry's index or manifest.
	Digest string `json:"digest"`
	// ID is the digest of the image's config, by which CRI knows it.
	ID       string   `json:"id"`
	Names    []string `json:"names"`
	Pause    bool     `json:"pause"`
	Pinned   bool     `json:"pinned"`
	Unpacked bool     `json:"unpacked"`
	// Size is the compressed size in bytes.
	Size int64 `json:"size"`
}

// FileEdit is a change to one file.
type FileEdit struct {
	File string `json:"file"`
	// Diff is in unified format.
	Diff string `json:"diff"`
}

// VerifyResult says what was proved.
type VerifyResult struct {
	// Proved is VerifySandbox, VerifyImage or VerifyNone.
	Proved       VerifyMode `json:"proved"`
	SandboxImage string     `json:"sandbox_image"`
	// Pinned is whether CRI reports the sandbox image as pinned.
	Pinned bool `json:"pinned"`
	// Unproved says, a sentence each, what could not be proved here and why.
	Unproved []string `json:"unproved"`
}
