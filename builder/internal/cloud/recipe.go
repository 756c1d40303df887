package cloud

import (
	"maps"
	"strings"

	"github.com/opencontainers/go-digest"
)

// The tags of every AMI and snapshot that prebake makes. Karpenter can select by them, so they never change.
const (
	// TagSource is the ID of the source AMI.
	TagSource = "prebake:source"
	// TagImages is the digest of the set of images, as `prebake lock` prints it.
	TagImages = "prebake:images"
	// TagLineage is the digest of all that decides a bake, apart from the images. One bake can be the parent of
	// another that has the same lineage.
	TagLineage = "prebake:lineage"
	// TagBake is the digest of the lineage and the images together.
	TagBake = "prebake:bake"
	// tagLayout marks an AMI whose images are on a data volume.
	tagLayout = "prebake:layout"
)

// Recipe is all that decides what a new AMI holds.
type Recipe struct {
	Source Image
	// Settings is a text that differs whenever an option would change the result.
	Settings string
	Images   digest.Digest
}

// Tags returns the user's tags together with prebake's.
func (r Recipe) Tags(user map[string]string) map[string]string {
	lineage := digest.FromString(r.Source.ID + "\n" + r.Settings)
	tags := map[string]string{
		TagSource:  r.Source.ID,
		TagImages:  r.Images.String(),
		TagLineage: lineage.String(),
		TagBake:    digest.FromString(lineage.String() + "\n" + r.Images.String()).String(),
	}
	if r.Source.IsBottlerocket() {
		tags[tagLayout] = "bottlerocket"
	}
	maps.Copy(tags, user)
	return tags
}

// IsBottlerocket reports whether the AMI has a read-only root, and a data volume for containerd's store.
func (i Image) IsBottlerocket() bool {
	named := strings.Contains(strings.ToLower(i.Name+" "+i.Description), "bottlerocket")
	return len(i.Volumes) > 1 && (named || i.Tags[tagLayout] == "bottlerocket")
}

// Baked returns the index of the volume that gets the images.
func (i Image) Baked() int {
	if i.IsBottlerocket() {
		return 1
	}
	return 0
}
