package archive

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/internal/failure"
)

// label returns the name of an entry, or else its bare tag, or else "".
func label(entry ocispec.Descriptor) string {
	return cmp.Or(bundle.EntryName(entry), entry.Annotations[ocispec.AnnotationRefName])
}

// digestsMatching returns the digests of the entries that have want as their name, tag or digest.
func digestsMatching(entries []ocispec.Descriptor, want string) (map[digest.Digest]bool, error) {
	name, _ := image.NormalizeName(want) // A selector need not be a valid name.
	found := map[digest.Digest]bool{}
	var held []string
	for _, entry := range entries {
		if bundle.IsReferrer(entry) {
			continue
		}
		hasName := name != "" && bundle.EntryName(entry) == name
		if hasName || entry.Annotations[ocispec.AnnotationRefName] == want || entry.Digest.String() == want {
			found[entry.Digest] = true
		}
		held = append(held, cmp.Or(label(entry), entry.Digest.String()))
	}
	if len(found) == 0 {
		return nil, failure.NotFound.Mark(fmt.Errorf("it has no image %q: it holds %s", want, list(held)))
	}
	return found, nil
}

// entriesMatching returns every entry of the images that match want, so that an image keeps its other names.
func entriesMatching(entries []ocispec.Descriptor, want string) ([]ocispec.Descriptor, error) {
	found, err := digestsMatching(entries, want)
	return slices.DeleteFunc(slices.Clone(entries), func(entry ocispec.Descriptor) bool { return !found[entry.Digest] }), err
}

func selectOne(images []bundle.Image, entries []ocispec.Descriptor, want string) ([]bundle.Image, error) {
	found, err := digestsMatching(entries, want)
	if err != nil {
		return nil, err
	}
	if len(found) > 1 {
		return nil, fmt.Errorf("%d of its images are called %q: select one by its full name or its digest", len(found), want)
	}
	return slices.DeleteFunc(slices.Clone(images), func(held bundle.Image) bool { return !found[held.Target.Digest] }), nil
}

// list joins words for a message. It sorts them, removes repeats, and cuts the result at 2,000 characters.
func list(words []string) string {
	slices.Sort(words)
	return fmt.Sprintf("%.2000s", strings.Join(slices.Compact(words), ", "))
}
