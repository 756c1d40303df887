package bundle

import "github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"

// Limits on what is read. Each is far above real use, and keeps a bad file or registry from
// exhausting memory or disk. docs/reference/formats.md states them.
const (
	// MaxManifestSize bounds an index or a manifest. Registries commonly refuse larger ones.
	MaxManifestSize = 4 << 20
	// MaxConfigSize bounds an image's config.
	MaxConfigSize = 16 << 20
	// MaxIndexDepth bounds how many indexes may lie above a manifest.
	MaxIndexDepth = 4
	// MaxManifests bounds the indexes and manifests of one image.
	MaxManifests = 1000
	// MaxLayers bounds the layers of one manifest.
	MaxLayers = 1000
	// MaxImages bounds the images of one bundle.
	MaxImages = image.MaxImages

	// maxValues bounds the JSON values of an index, a manifest or a config, and maxListValues those of index.json.
	maxValues     = 100_000
	maxListValues = 1_000_000

	maxPlatforms       = 100
	maxDescriptionSize = 32 << 20
	maxMembers         = 200_000
	maxMemberName      = 512

	// In any part of a compressed archive, the output may be maxExpansion times the input, plus expansionSlack bytes.
	maxExpansion   = 100
	expansionSlack = 256 << 20
	// maxWindow bounds what zstd and xz keep in memory.
	maxWindow = 128 << 20
)
