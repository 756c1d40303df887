package builder

import (
	"errors"
	"fmt"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// VolumeLayout is how a volume's disk is arranged.
type VolumeLayout string

const (
	// LayoutBottlerocket, like the empty string, is Bottlerocket's data volume.
	LayoutBottlerocket VolumeLayout = "bottlerocket"
	// LayoutContainerd is a bare file system to mount at containerd's root.
	LayoutContainerd VolumeLayout = "containerd"
)

// Validate returns an error if l is not a layout.
func (l VolumeLayout) Validate() error {
	if !slices.Contains([]VolumeLayout{"", LayoutBottlerocket, LayoutContainerd}, l) {
		return fmt.Errorf("unknown layout %q: use bottlerocket or containerd", l)
	}
	return nil
}

// VolumeOptions are the options of [Volume]. Exactly one of Output, Device and Snapshot must be set.
type VolumeOptions struct {
	Reporting
	// Output is the sparse raw disk image to write.
	Output string
	// Device is a blank block device to fill. One that is in use or holds any signature is refused.
	Device string
	// Snapshot makes the volume an EBS snapshot.
	Snapshot *SnapshotOptions
	Layout   VolumeLayout
	// Size is that of Output or Snapshot in bytes. The default is the fewest whole GiB that the images fill to at most 80%.
	// For a snapshot, whose free space costs nothing, it is at least 20 GiB, or the size of the parent.
	Size int64
	// Platform is one of the bundle's, such as "linux/arm64". The default is its only one, or else this machine's.
	Platform string
	// Containerd is the program to build with. The default is the one on PATH.
	Containerd string
	// SHA256 makes [Volume] refuse a bundle file with any other checksum.
	SHA256 string
	// Trust refuses a bundle unless the signatures that it carries meet these rules. [spec.LoadTrust] reads them.
	Trust []spec.TrustRule
	// NoTrust takes a bundle that records signers with neither Trust nor SHA256. Without it, such a bundle is refused.
	NoTrust bool
	// Inputs are more files that Output must not replace, such as the one that Trust was read from.
	Inputs []string
}

// Validate returns every mistake in the options that shows without looking at a file.
func (o VolumeOptions) Validate() error {
	errs := []error{o.Layout.Validate(), validateSize(o.Size)}
	targets := slices.DeleteFunc([]bool{o.Output != "", o.Device != "", o.Snapshot != nil}, func(named bool) bool { return !named })
	if len(targets) != 1 {
		errs = append(errs, errors.New("name either an output file or a device, or ask for a snapshot"))
	}
	if o.Snapshot != nil {
		errs = append(errs, o.Snapshot.validate())
	}
	if o.Output == "-" {
		errs = append(errs, errors.New("a volume cannot go to standard output: name a file"))
	}
	if o.Size != 0 && o.Device != "" {
		errs = append(errs, errors.New("a device has a size of its own: drop the size"))
	}
	if _, ok := image.ParsePlatform(o.Platform); o.Platform != "" && !ok {
		errs = append(errs, fmt.Errorf("platform %q is not one such as linux/arm64", o.Platform))
	}
	return errors.Join(errs...)
}

// maxVolumeSize is that of the largest EBS volume.
const maxVolumeSize = 64 << 40

func validateSize(bytes int64) error {
	if bytes < 0 || bytes > maxVolumeSize {
		return errors.New("the size must be over 0, and at most 64TiB")
	}
	return nil
}

// VolumeResult says what [Volume] made.
type VolumeResult struct {
	// File, Device or Snapshot is where it went. A dry run sets only Layout, Platform and Plan.
	Snapshot *SnapshotResult `json:"snapshot,omitempty"`
	Plan     *CloudPlan      `json:"plan,omitempty"`
	File     string          `json:"file,omitempty"`
	Device   string          `json:"device,omitempty"`
	Layout   VolumeLayout    `json:"layout"`
	Platform string          `json:"platform"`
	// Containerd is the version that wrote the store.
	Containerd  string `json:"containerd"`
	Snapshotter string `json:"snapshotter"`
	// Size is that of the disk, in bytes. Used of Capacity are taken in its file system, as kubelet counts.
	Size     int64 `json:"size"`
	Capacity int64 `json:"capacity"`
	Used     int64 `json:"used"`
	// PauseName is empty for Bottlerocket, which brings its own pause image.
	PauseName string           `json:"pause_name"`
	Images    []InstalledImage `json:"images"`
	Verified  VolumeProof      `json:"verified"`
	Warnings  []string         `json:"warnings"`
}

// VolumeProof is what a fresh containerd showed of the finished disk. Any volume that [Volume] returns
// has also passed xfs_repair, and has each image under each of its names.
type VolumeProof struct {
	// Pinned counts the images that have their pin.
	Pinned int `json:"pinned"`
	// Containers counts the images from which a container was created, and its files mounted. None is started.
	Containers int `json:"containers"`
	// CRI is whether CRI, which kubelet asks, reported the images and their pins.
	CRI bool `json:"cri"`
	// Unproved says, a sentence each, what could not be proved here and why.
	Unproved []string `json:"unproved"`
}
