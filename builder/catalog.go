package builder

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/receipt"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// catalogKind is the kind of file that a catalog came from. Its text is what --json reports.
type catalogKind string

const (
	lockCatalog    catalogKind = "lock"
	bundleCatalog  catalogKind = "bundle"
	receiptCatalog catalogKind = "receipt"
)

// catalog is the images that a lock, a bundle or a receipt lists.
type catalog struct {
	file string
	kind catalogKind
	// sha256 is the file's checksum in hex, if [readCatalogWithSum] read it.
	sha256 string
	// pauseName is empty for a lock.
	pauseName string
	// platforms are those of a bundle, or the one of a receipt's node, if it says.
	platforms []ocispec.Platform
	// images may repeat an image: a lock has one for each source, and a receipt one for each group.
	images []catalogImage
	// layers are all that a bundle lists, with those of attachments and of images that no Linux node runs.
	layers []ocispec.Descriptor
}

// catalogImage is one image. Of a lock's, only source, digest and the names that follow from those are known.
type catalogImage struct {
	source string
	// digest is that of the registry's index or manifest.
	digest digest.Digest
	// names are as containerd has them.
	names    []string
	pause    bool
	settings image.Settings
	// group is set only of a receipt's.
	group string
	// signers are those that the file records.
	signers []image.Signer
	// variants has one entry for each platform in a bundle, one in a receipt, and none in a lock.
	variants []catalogVariant
}

// catalogVariant is an image as one platform sees it.
type catalogVariant struct {
	// platform is zero in a receipt that states none.
	platform ocispec.Platform
	bundle.Resolved
}

// layers returns the size of each of the image's layers.
func (i catalogImage) layers() map[digest.Digest]int64 {
	sizes := map[digest.Digest]int64{}
	for _, variant := range i.variants {
		for _, layer := range variant.Layers {
			sizes[layer.Digest] = layer.Size
		}
	}
	return sizes
}

// maxCatalogText bounds a lock or a receipt.
const maxCatalogText = 128 << 20

// readCatalog reads a lock, a bundle or a receipt, and goes by content. It reads no layer.
func readCatalog(ctx context.Context, path string) (*catalog, error) {
	return openCatalog(ctx, path, bundle.OpenOptions{})
}

// readCatalogWithSum is like [readCatalog], but reads all of the file for its checksum.
func readCatalogWithSum(ctx context.Context, path string) (*catalog, error) {
	return openCatalog(ctx, path, bundle.OpenOptions{Sum: true})
}

func openCatalog(ctx context.Context, path string, opts bundle.OpenOptions) (*catalog, error) {
	f, err := bundle.OpenInput(ctx, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	// The file is read once, as it may be a pipe: <(git show HEAD:prebake.lock).
	stream := bundle.Interruptible(ctx, f)
	defer stream.Close()
	content := bufio.NewReader(stream)
	head, _ := content.Peek(tarHeaderSize) // a failure shows again below
	if isArchive(head) {
		return readBundleCatalog(ctx, f, content, opts)
	}
	if layout := layoutOf(head); layout != "" {
		return readVolumeCatalog(f, layout)
	}
	sum := sha256.New()
	file, err := input.ReadFrom(path, io.TeeReader(content, sum), maxCatalogText)
	if err != nil {
		return nil, err
	}
	if isReceipt(file.Text) {
		parsed, err := receipt.Parse(path, []byte(file.Text))
		if err != nil {
			return nil, err
		}
		c := catalogOfReceipt(path, parsed)
		c.sha256 = hex.EncodeToString(sum.Sum(nil))
		return c, nil
	}
	lock, err := spec.ParseLock(path, strings.NewReader(file.Text))
	if err != nil {
		return nil, fmt.Errorf("%q is no bundle or receipt, and cannot be read as a lock:\n%w", path, err)
	}
	return catalogOfLock(path, lock), nil
}

const tarHeaderSize = 512

// isArchive reports whether head starts a tar, or a compressed stream.
func isArchive(head []byte) bool {
	const ustarOffset = 257
	isTar := len(head) > ustarOffset && bytes.HasPrefix(head[ustarOffset:], []byte("ustar")) && bytes.Contains(head, []byte{0})
	return isTar || bundle.IsCompressed(head)
}

// isReceipt reports whether text is, or starts like, JSON with a key that no lock has.
func isReceipt(text string) bool {
	return strings.HasPrefix(strings.TrimSpace(text), "{") && strings.Contains(text, `"flavor"`)
}

// readBundleCatalog reads a regular file in place, and a pipe through content, which has begun on it.
func readBundleCatalog(ctx context.Context, f *os.File, content io.Reader, opts bundle.OpenOptions) (*catalog, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	var opened *bundle.File
	if info.Mode().IsRegular() {
		opened, err = bundle.Open(ctx, f.Name(), opts)
	} else {
		opened, err = bundle.OpenReader(ctx, f.Name(), content, opts)
	}
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	c, err := catalogOfBundle(ctx, f.Name(), &opened.Bundle)
	if err != nil {
		return nil, err
	}
	c.sha256, _ = opened.Sum()
	return c, nil
}

func catalogOfBundle(ctx context.Context, path string, b *bundle.Bundle) (*catalog, error) {
	_, layers, err := b.Contents(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading %q: %w", path, err)
	}
	c := &catalog{file: path, kind: bundleCatalog, pauseName: b.PauseName, platforms: b.Platforms, layers: layers}
	for _, held := range b.Images {
		entry := catalogImage{source: held.Source, digest: held.Target.Digest, names: held.Names, pause: held.Pause, settings: held.Settings}
		entry.signers = held.RecordedSigners
		variants, err := b.Variants(ctx, held)
		if err != nil {
			return nil, fmt.Errorf("reading %q: image %q: %w", path, held.Source, err)
		}
		for _, variant := range variants {
			entry.variants = append(entry.variants, catalogVariant{platform: variant.Platform, Resolved: variant.Resolved})
		}
		c.images = append(c.images, entry)
	}
	return c, nil
}

func catalogOfReceipt(path string, r *receipt.Receipt) *catalog {
	c := &catalog{file: path, kind: receiptCatalog, pauseName: r.PauseName}
	var node ocispec.Platform
	node.OS, node.Architecture, _ = strings.Cut(r.Platform, "/")
	if node.Architecture != "" {
		c.platforms = []ocispec.Platform{node}
	}
	for _, baked := range r.Images {
		c.images = append(c.images, catalogImage{
			source:   baked.Source,
			digest:   baked.Target().Digest,
			names:    baked.Names,
			pause:    baked.Pause,
			settings: baked.Settings,
			group:    baked.GroupName(),
			signers:  baked.Signers,
			variants: []catalogVariant{{platform: node, Resolved: baked.Resolved()}},
		})
	}
	return c
}

func catalogOfLock(path string, lock *spec.Lock) *catalog {
	c := &catalog{file: path, kind: lockCatalog}
	for _, locked := range lock.Images {
		entry := catalogImage{source: locked.Source, digest: digest.Digest(locked.Digest)}
		if source, err := image.ParseSource(locked.Source); err == nil && !source.Local() {
			if source.Tag != "" {
				entry.names = append(entry.names, source.Tagged())
			}
			entry.names = append(entry.names, source.Repository+"@"+locked.Digest)
		}
		c.images = append(c.images, entry)
	}
	return c
}
