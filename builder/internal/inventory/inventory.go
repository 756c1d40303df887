// Package inventory lists images in CycloneDX.
package inventory

import (
	"bytes"
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/package-url/packageurl-go"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// Image is an image as one platform sees it.
type Image struct {
	Source string
	// Digest is that of the registry's index or manifest, which is what is signed.
	Digest digest.Digest
	// Manifest and Config are those of Platform.
	Manifest, Config digest.Digest
	// Platform is the zero value if it is not known.
	Platform ocispec.Platform
	Names    []string
	Pause    bool
	// Groups hold the image on a node.
	Groups  []string
	Signers []image.Signer
}

// Stage is when the signers of an inventory were verified.
type Stage string

// The stages.
const (
	AtFetch   Stage = "fetch"
	AtInstall Stage = "install"
)

// Encode returns a CycloneDX 1.6 document in JSON, with a component for each image and platform.
// It holds no time and no serial number, so the same images give the same bytes.
func Encode(images []Image, verified Stage) ([]byte, error) {
	components := []cdx.Component{}
	for _, entry := range mergeGroups(images) {
		components = append(components, entry.component(verified))
	}
	slices.SortFunc(components, func(a, b cdx.Component) int { return cmp.Compare(a.BOMRef, b.BOMRef) })

	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{
		Tools: &cdx.ToolsChoice{Components: &[]cdx.Component{{Type: cdx.ComponentTypeApplication, Name: "prebake"}}},
	}
	bom.Components = &components
	var out bytes.Buffer
	encoder := cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false)
	err := encoder.EncodeVersion(bom, cdx.SpecVersion1_6)
	return out.Bytes(), err
}

// ref is not the purl, which may be the same for two platforms.
func (i Image) ref() string {
	repository := image.MainName(i.Source, i.Names).Repository
	return strings.TrimSpace(repository + "@" + i.Digest.String() + " " + i.platform())
}

// mergeGroups makes one image of what several groups hold.
func mergeGroups(images []Image) map[string]Image {
	byRef := map[string]Image{}
	for _, entry := range images {
		merged, known := byRef[entry.ref()]
		if !known {
			byRef[entry.ref()] = entry
			continue
		}
		merged.Names = union(merged.Names, entry.Names)
		merged.Groups = union(merged.Groups, entry.Groups)
		merged.Signers = union(merged.Signers, entry.Signers)
		merged.Pause = merged.Pause || entry.Pause
		byRef[entry.ref()] = merged
	}
	return byRef
}

func union[T comparable](a, b []T) []T {
	return slices.Concat(a, slices.DeleteFunc(slices.Clone(b), func(member T) bool { return slices.Contains(a, member) }))
}

func (i Image) component(verified Stage) cdx.Component {
	name := image.MainName(i.Source, i.Names)
	algorithms := map[digest.Algorithm]cdx.HashAlgorithm{
		digest.SHA256: cdx.HashAlgoSHA256,
		digest.SHA384: cdx.HashAlgoSHA384,
		digest.SHA512: cdx.HashAlgoSHA512,
	}
	properties := i.properties(verified)
	return cdx.Component{
		BOMRef:     i.ref(),
		Type:       cdx.ComponentTypeContainer,
		Name:       name.Repository,
		Version:    cmp.Or(name.Tag, i.Digest.String()),
		Hashes:     &[]cdx.Hash{{Algorithm: algorithms[i.Digest.Algorithm()], Value: i.Digest.Encoded()}},
		PackageURL: i.purl(name),
		Properties: &properties,
	}
}

func (i Image) platform() string {
	if i.Platform.Architecture == "" {
		return ""
	}
	return platforms.Format(i.Platform)
}

func (i Image) purl(name image.Source) string {
	qualifiers := map[string]string{"repository_url": name.Repository}
	if i.Platform.Architecture != "" {
		qualifiers["arch"] = i.Platform.Architecture
	}
	if name.Tag != "" {
		qualifiers["tag"] = name.Tag
	}
	return packageurl.NewPackageURL(packageurl.TypeOCI, "", path.Base(name.Repository), i.Digest.String(), packageurl.QualifiersFromMap(qualifiers), "").ToString()
}

func (i Image) properties(verified Stage) []cdx.Property {
	var list []cdx.Property
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				list = append(list, cdx.Property{Name: "prebake:" + name, Value: value})
			}
		}
	}
	add("source", i.Source)
	add("platform", i.platform())
	add("digest", i.Digest.String())
	add("manifest", i.Manifest.String())
	add("image-id", i.Config.String())
	add("pause", strconv.FormatBool(i.Pause))
	add("name", slices.Sorted(slices.Values(i.Names))...)
	add("group", slices.Sorted(slices.Values(i.Groups))...)
	if len(i.Signers) == 0 {
		verified = "never"
	}
	add("verified", string(verified))
	for _, signer := range i.Signers {
		add("signer", signer.Identity)
		add("signer:method", string(signer.Method))
		add("signer:issuer", signer.Issuer)
		add("signer:rule", signer.Rule)
		add("signer:signature", signer.Signature.String())
	}
	return list
}
