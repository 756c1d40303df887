package builder

import (
	"fmt"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// reportedNameWarning tells of the first application whose pods will report a name from eks_regions, or returns "".
// CRI reports whichever of an image's tags sorts first, and no order of creation or label changes that.
func reportedNameWarning(images []state.Image) string {
	for _, entry := range images {
		tags := slices.DeleteFunc(slices.Clone(entry.Names), func(name string) bool { return strings.Contains(name, "@") })
		if entry.Pause || len(tags) < 2 {
			continue
		}
		reported := slices.Min(tags)
		host, _, _ := strings.Cut(reported, "/")
		if reported != entry.Source && image.IsEKS(host) {
			return fmt.Sprintf("pods of %s will show %s in their status, as containerd reports the name that sorts first. It is the same image, and nothing is pulled from there. "+
				"If an audit reads that field, list in eks_regions only the regions that the AMI is copied to", entry.Source, reported)
		}
	}
	return ""
}
