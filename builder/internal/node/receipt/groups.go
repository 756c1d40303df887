package receipt

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/state"
)

// CheckGroup returns an error unless name is a valid name for a group.
func CheckGroup(name string) error {
	if !regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`).MatchString(name) {
		return fmt.Errorf("the group name %.80q is not valid: use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or a digit", name)
	}
	return nil
}

// HasGroups reports whether any image belongs to a named group.
func (r *Receipt) HasGroups() bool {
	return slices.ContainsFunc(r.Images, func(image state.Image) bool { return image.Group != "" })
}

// Groups returns the names of the groups that have images, sorted.
func (r *Receipt) Groups() []string {
	var groups []string
	for _, image := range r.Images {
		groups = append(groups, image.GroupName())
	}
	return sortedSet(groups)
}

// BakeDigests returns a copy of Bakes that is never nil. A nil receipt has no bakes.
func (r *Receipt) BakeDigests() map[string]string {
	digests := map[string]string{}
	if r != nil {
		maps.Copy(digests, r.Bakes)
	}
	return digests
}

// Merged returns the images as the node should have them, pause first. Entries of several groups that share a name
// become one image, which has every name and setting of those entries. A nil receipt has no images.
func (r *Receipt) Merged() []state.Image {
	if r == nil {
		return nil
	}
	var merged []state.Image
	position := map[string]int{}
	for _, entry := range r.Images {
		for _, name := range entry.Names {
			i, shared := position[name]
			if shared && merged[i].Names != nil {
				entry = merge(merged[i], entry)
				merged[i].Names = nil
			}
		}
		for _, name := range entry.Names {
			position[name] = len(merged)
		}
		merged = append(merged, entry)
	}
	merged = slices.DeleteFunc(merged, func(image state.Image) bool { return image.Names == nil })
	if i := slices.IndexFunc(merged, func(image state.Image) bool { return image.Pause }); i > 0 {
		merged = slices.Concat(merged[i:i+1], merged[:i], merged[i+1:])
	}
	return merged
}

func merge(first, second state.Image) state.Image {
	first.Names = sortedSet(slices.Concat(first.Names, second.Names))
	first.PinnedByOthers = sortedSet(slices.Concat(first.PinnedByOthers, second.PinnedByOthers))
	first.Pause = first.Pause || second.Pause
	first.Settings = first.Merge(second.Settings)
	return first
}

func sortedSet(words []string) []string {
	slices.Sort(words)
	return slices.Compact(words)
}

// CheckNames refuses a receipt in which two groups want one name at different digests.
func (r *Receipt) CheckNames() error {
	var conflicts []error
	wantedBy := map[string]state.Image{}
	for _, entry := range r.Images {
		for _, name := range entry.Names {
			other, wanted := wantedBy[name]
			if wanted && other.Target().Digest != entry.Target().Digest {
				conflicts = append(conflicts, fmt.Errorf("the group %q wants %s at %s, and the group %q at %s: lock both to one digest, or release one with prebake forget --group",
					other.GroupName(), name, other.Target().Digest, entry.GroupName(), entry.Target().Digest))
				break // an image's other names would only repeat it
			}
			wantedBy[name] = entry
		}
	}
	return errors.Join(conflicts...)
}
