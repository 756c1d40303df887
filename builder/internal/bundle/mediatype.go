package bundle

import (
	"errors"
	"fmt"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Docker's media types.
const (
	DockerIndex    = "application/vnd.docker.distribution.manifest.list.v2+json"
	DockerManifest = "application/vnd.docker.distribution.manifest.v2+json"
	DockerSchema1  = "application/vnd.docker.distribution.manifest.v1+prettyjws"
	dockerConfig   = "application/vnd.docker.container.image.v1+json"
)

// IsIndex reports whether mediaType is that of an OCI index or a Docker manifest list.
func IsIndex(mediaType string) bool {
	return mediaType == ocispec.MediaTypeImageIndex || mediaType == DockerIndex
}

// IsManifest reports whether mediaType is that of an OCI or a Docker schema 2 manifest.
func IsManifest(mediaType string) bool {
	return mediaType == ocispec.MediaTypeImageManifest || mediaType == DockerManifest
}

// IsIndexOrManifest reports whether a registry serves mediaType as a manifest, not as a blob.
func IsIndexOrManifest(mediaType string) bool {
	return IsIndex(mediaType) || IsManifest(mediaType)
}

func isConfig(mediaType string) bool {
	return mediaType == ocispec.MediaTypeImageConfig || mediaType == dockerConfig
}

func isLayer(mediaType string) bool {
	switch mediaType {
	case ocispec.MediaTypeImageLayer, ocispec.MediaTypeImageLayerGzip, ocispec.MediaTypeImageLayerZstd,
		"application/vnd.oci.image.layer.nondistributable.v1.tar",
		"application/vnd.oci.image.layer.nondistributable.v1.tar+gzip",
		"application/vnd.oci.image.layer.nondistributable.v1.tar+zstd",
		"application/vnd.docker.image.rootfs.diff.tar",
		"application/vnd.docker.image.rootfs.diff.tar.gzip",
		"application/vnd.docker.image.rootfs.diff.tar.zstd",
		"application/vnd.docker.image.rootfs.foreign.diff.tar",
		"application/vnd.docker.image.rootfs.foreign.diff.tar.gzip":
		return true
	}
	return false
}

// ErrArtifact marks an artifact that is not meant to run, such as a signature or a Helm chart.
var ErrArtifact = errors.New("not a container image")

// NotAnImage returns an error that says what kind of thing mediaType is, and what the user can do about it.
func NotAnImage(mediaType string) error {
	switch {
	case strings.HasPrefix(mediaType, "application/vnd.docker.distribution.manifest.v1"):
		return fmt.Errorf("it is a Docker schema 1 image (%s), which containerd no longer runs: push it again with a current tool", mediaType)
	case strings.HasPrefix(mediaType, "application/vnd.cncf.helm."):
		return fmt.Errorf("it is a Helm chart (%s), %w: list the chart's images with `helm template CHART | prebake images -`", mediaType, ErrArtifact)
	case strings.HasSuffix(mediaType, "+encrypted"):
		return fmt.Errorf("it has encrypted layers (%s), which cannot be baked", mediaType)
	}
	return fmt.Errorf("it is an artifact of type %.200q, %w", mediaType, ErrArtifact)
}
