//go:build linux

package install

import (
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/failure"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/reconcile"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/space"
)

const (
	// largeShare of the disk in pinned images earns a warning.
	largeShare = 0.25
	// largeImage is the size on disk from which lazy loading of an EBS snapshot can cost more than a pull.
	largeImage = 4e9
)

// disks are those of containerd's root, and of the kept copy and the scratch folder. They are often one.
type disks struct {
	store, kept space.Disk
}

func (s *site) measureDisks() (disks, error) {
	store, err := space.DiskOf(s.Node.Store().DataRoot)
	if err != nil {
		return disks{}, err
	}
	kept, err := space.DiskOf(string(s.kept.Dir))
	return disks{store: store, kept: kept}, err
}

// checkRoom refuses images that cannot fit, and warns of those that will crowd the node.
func (b *bake) checkRoom(plans []reconcile.Plan, room disks) error {
	sizes := receipt.LoadSizes(b.Root)
	var need space.Usage
	for i, plan := range plans {
		usage := space.Measure(plan.Images(), plan.Observed, sizes)
		if i == 0 {
			need = usage
			continue
		}
		need.Least += usage.Least - usage.Blobs // each snapshotter unpacks the same blobs
		need.Likely += usage.Likely - usage.Blobs
	}
	var download int64
	if b.source.Arriving {
		download = need.Blobs
	}

	store, kept := room.store, room.kept
	if store.Device != kept.Device {
		copies := space.Measure(b.want.Guarded(), plans[0].Observed, sizes).Blobs + download
		if copies > kept.Free {
			return failure.DiskFull.Mark(fmt.Errorf("the kept copy needs %s%s in %s, which has %s free: enlarge the volume, or set pin: false on large images",
				space.Text(copies), counting(download), receipt.Dir, space.Text(kept.Free)))
		}
		download = 0
	}
	need.Least += download
	need.Likely += download
	if need.Least > store.Free {
		return failure.DiskFull.Mark(fmt.Errorf("the images need at least %s%s, and likely %s, in %s, which has %s free: enlarge the volume, or bake fewer images",
			space.Text(need.Least), counting(download), space.Text(need.Likely), b.Node.DataRoot, space.Text(store.Free)))
	}
	if need.Likely > store.Free {
		b.warnf("the images likely need %s in %s, which has only %s free", space.Text(need.Likely), b.Node.DataRoot, space.Text(store.Free))
	}
	b.warnOfCrowding(store, sizes)
	b.warnOfSwitch(sizes)
	return nil
}

func counting(download int64) string {
	if download == 0 {
		return ""
	}
	return fmt.Sprintf(" (%s of it for the download)", space.Text(download))
}

func (b *bake) warnOfCrowding(store space.Disk, sizes receipt.Sizes) {
	if pinned := space.Whole(b.want.Guarded(), sizes).Likely; float64(pinned) > largeShare*float64(store.Size) {
		b.warnf("pinned images take about %s of the %s that %s has, and kubelet can never collect them: give nodes a larger volume, or set pin: false",
			space.Text(pinned), space.Text(store.Size), b.Node.DataRoot)
	}
	if all := space.Whole(b.want.Merged(), sizes).Likely; all > largeImage {
		b.warnf("the images take about %s, and an AMI loads lazily from EBS, so a first start can be slower than a pull: measure it, and consider read_ahead, an initialization rate or fast snapshot restore", space.Text(all))
	}
}
