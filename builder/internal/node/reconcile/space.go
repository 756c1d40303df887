//go:build linux

package reconcile

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/docker/go-units"
	"github.com/opencontainers/go-digest"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

const (
	// inflation is about what gzip layers of real programs grow by. No manifest says the true figure.
	inflation = 2.7
	// reserve is the share of the disk below which kubelet starts to collect images and evict pods.
	reserve = 0.15
	// largeShare of the disk in pinned images earns a warning.
	largeShare = 0.25
	// largeImage is the size on disk from which lazy loading of an EBS snapshot can cost more than a pull.
	largeImage = 4e9
)

// disk is a file system.
type disk struct {
	device     uint64
	size, free int64
}

// diskOf describes the file system that holds dir, or would hold it.
func diskOf(dir string) (disk, error) {
	var st unix.Stat_t
	for unix.Stat(dir, &st) != nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return disk{}, fmt.Errorf("measuring the disk of %s: %w", dir, err)
	}
	return disk{st.Dev, int64(fs.Blocks) * fs.Bsize, int64(fs.Bavail) * fs.Bsize}, nil
}

// diskFull goes by the text, as an error that containerd met arrives without its errno.
func diskFull(err error) bool {
	return err != nil && strings.Contains(err.Error(), unix.ENOSPC.Error())
}

// usage is what images take in containerd's root: at the very least, and most likely.
type usage struct{ blobs, least, likely int64 }

// measure adds up what have lacks of images, or all of them if have is nil.
func measure(images []receipt.Image, have *containerd.State) usage {
	var u usage
	blobs, snapshots := map[digest.Digest]bool{}, map[string]bool{}
	for _, image := range images {
		for _, blob := range image.Blobs() {
			if !blobs[blob.Digest] && (have == nil || !have.Has(blob)) {
				blobs[blob.Digest] = true
				u.blobs += blob.Size
			}
		}
		for i, name := range containerd.ChainIDs(image.Resolved()) {
			if layer := image.Layers[i]; image.Unpack && !snapshots[name] && (have == nil || !have.Snapshots[name]) {
				snapshots[name] = true
				u.least += layer.Size
				if u.likely += layer.Size; !strings.HasSuffix(layer.MediaType, "tar") {
					u.likely += int64(float64(layer.Size) * (inflation - 1))
				}
			}
		}
	}
	u.least, u.likely = u.least+u.blobs, u.likely+u.blobs
	return u
}

func size(bytes int64) string { return units.HumanSizeWithPrecision(float64(bytes), 3) }

// checkSpace refuses images that cannot fit, and warns of those that will crowd the node.
func (in *install) checkSpace(have *containerd.State) error {
	root, err := diskOf(in.dataRoot())
	if err != nil {
		return err
	}
	kept, err := diskOf(string(in.kept.Dir))
	if err != nil {
		return err
	}
	need := measure(in.want.Images, have)
	if need.least > root.free {
		return fmt.Errorf("the images need at least %s, and likely %s, in %s, which has %s free: enlarge the volume, or bake fewer images",
			size(need.least), size(need.likely), in.node.DataRoot, size(root.free))
	}
	if copies := measure(in.want.Guarded(), have).blobs; kept.device != root.device && copies > kept.free {
		return fmt.Errorf("the kept copy needs %s in %s, which has %s free: enlarge the volume, or set pin: false on large images",
			size(copies), receipt.Dir, size(kept.free))
	}
	if need.likely > root.free {
		in.warnf("the images likely need %s in %s, which has only %s free", size(need.likely), in.node.DataRoot, size(root.free))
	}
	if pinned := measure(in.want.Guarded(), nil).likely; float64(pinned) > largeShare*float64(root.size) {
		in.warnf("pinned images take about %s of the %s that %s has, and kubelet can never collect them: give nodes a larger volume, or set pin: false",
			size(pinned), size(root.size), in.node.DataRoot)
	}
	if all := measure(in.want.Images, nil).likely; all > largeImage {
		in.warnf("the images take about %s, and an AMI loads lazily from EBS, so a first start can be slower than a pull: measure it, or use fast snapshot restore", size(all))
	}
	return nil
}

// checkRoom refuses a repair that would take the disk below kubelet's own limit.
func (s *session) checkRoom(image receipt.Image, have *containerd.State) error {
	root, err := diskOf(s.dataRoot())
	if err != nil {
		return err
	}
	if need := measure([]receipt.Image{image}, have).likely; need > 0 && float64(root.free-need) < reserve*float64(root.size) {
		return fmt.Errorf("it needs about %s, which would leave less than %.0f%% of %s free: free some space", size(need), 100*reserve, s.node.DataRoot)
	}
	return nil
}
