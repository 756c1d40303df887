package builder

import (
	"context"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
)

// Catalog lists the images of a lock, a bundle or a receipt.
type Catalog struct {
	File string `json:"file"`
	// Kind is "lock", "bundle" or "receipt".
	Kind string `json:"kind"`
	// Platforms are written as "linux/arm64". Locks and receipts of the first release state none.
	Platforms []string `json:"platforms,omitempty"`
	// Images has an entry for each source of a lock, and for each group of a receipt that has the image.
	Images []CatalogImage `json:"images"`
}

// CatalogImage is an image in a [Catalog].
type CatalogImage struct {
	Source string `json:"source"`
	// Digest is that of the registry's index or manifest.
	Digest string `json:"digest"`
	// Names are those under which a pod finds the image. A lock gives only the names that follow from Source.
	Names []string `json:"names"`
	// Pause is always false for a lock, which does not record which image is the pause image.
	Pause bool `json:"pause"`
	// Group is set only for a receipt.
	Group string `json:"group,omitempty"`
}

// ReadCatalog reads a lock, a bundle or a node's receipt, and tells them apart by their content.
// It reads no layer, checks no signature and uses no network. It refuses a data volume, which only [Inventory] mounts.
func ReadCatalog(ctx context.Context, path string) (*Catalog, error) {
	c, err := catalog.Open(ctx, path, catalog.Options{})
	if err != nil {
		return nil, err
	}
	images := convertAll(c.Images, func(i catalog.Image) CatalogImage {
		return CatalogImage{Source: i.Source, Digest: i.Digest.String(), Names: append([]string{}, i.Names...), Pause: i.Pause, Group: i.Group}
	})
	return &Catalog{File: path, Kind: string(c.Kind), Platforms: c.PlatformNames(), Images: images}, nil
}

// convertAll converts internal values to their public form. The result is never nil, so that JSON shows an empty list.
func convertAll[From, To any](values []From, convert func(From) To) []To {
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
