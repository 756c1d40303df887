package builder

import (
	"fmt"
	"time"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
)

const (
	// nameCost is what each name adds to every start of containerd, on two cores. docs/performance.md has the method.
	nameCost = time.Millisecond
	// plainStart is how long containerd takes to start without them.
	plainStart = 500 * time.Millisecond
	// plainNames are those that any image has: by tag, and by digest.
	plainNames = 2
)

// namesWarning says what the names of images cost beyond their plain ones, or returns "" unless they double containerd's start.
func namesWarning(images, names int) string {
	cost := time.Duration(names-plainNames*images) * nameCost
	if cost < plainStart {
		return ""
	}
	return fmt.Sprintf("these images have %d names, which add about %s to every start of containerd on two cores, and no pod starts meanwhile: "+
		"list in eks_regions only the regions that the AMI is copied to, and drop the aliases that no pod uses", names, cost.Round(time.Second))
}

// receiptNamesWarning is [namesWarning] for a node. Every group counts.
func receiptNamesWarning(r *receipt.Receipt) string {
	images := r.Merged()
	names := 0
	for _, image := range images {
		names += len(image.Names)
	}
	return namesWarning(len(images), names)
}
