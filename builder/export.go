package builder

import (
	"context"
	"errors"
	"fmt"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/export"
)

// ExportOptions are the options of [Export].
type ExportOptions struct {
	Reporting
	// SHA256 refuses a file with any other checksum.
	SHA256 string
}

// ExportResult lists the archives that [Export] wrote.
type ExportResult struct {
	Archives []ExportedArchive `json:"archives"`
}

// ExportedArchive is one platform of one image.
type ExportedArchive struct {
	File   string `json:"file"`
	Source string `json:"source"`
	// Digest is that of the registry's index or manifest, and Manifest that of the platform's manifest.
	Digest   string `json:"digest"`
	Manifest string `json:"manifest"`
	Platform string `json:"platform"`
}

// Export writes an OCI archive into dir for each image and platform of a bundle, as scanners want them.
// It makes dir if need be, and leaves its other files alone. Each archive appears whole or not at all, and is for its owner alone.
func Export(ctx context.Context, path, dir string, opts ExportOptions) (*ExportResult, error) {
	if dir == "" {
		return nil, errors.New("the archives need a folder to go into")
	}
	f, err := bundle.Open(ctx, path, bundle.OpenOptions{SHA256: opts.SHA256})
	if err != nil {
		return nil, err
	}
	defer f.Close()
	archives, err := export.Write(ctx, &f.Bundle, path, dir, opts.meter("exporting"))
	if err != nil {
		return nil, err
	}
	if others := export.OthersIn(dir, archives); len(others) > 0 {
		opts.logger().Warn(fmt.Sprintf("this bundle did not make %d of the archives in %s, such as %q: remove them before you scan the folder",
			len(others), dir, others[0]))
	}
	return &ExportResult{Archives: convertAll(archives, func(a export.Archive) ExportedArchive { return ExportedArchive(a) })}, nil
}
