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
	"github.com/package-url/packageurl-go"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/catalog"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// entry is one platform of one image, with what all the groups that have the image say of it.
type entry struct {
	catalog.Image
	catalog.Variant
	groups []string
}

// stage is when the signers of an inventory were verified.
type stage string

const (
	atFetch   stage = "fetch"
	atInstall stage = "install"
	never     stage = "never"
)

// Encode returns a CycloneDX 1.6 document in JSON, with a component for each image and platform of a bundle or a receipt.
// The document holds no time and no serial number, so the same images give the same bytes.
func Encode(c *catalog.Catalog) ([]byte, error) {
	verified := atFetch
	if c.Kind == catalog.Receipt {
		verified = atInstall
	}
	components := []cdx.Component{}
	for _, e := range entriesOf(c) {
		components = append(components, e.component(verified))
	}
	slices.SortFunc(components, func(a, b cdx.Component) int { return cmp.Compare(a.BOMRef, b.BOMRef) })

	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{
		Tools: &cdx.ToolsChoice{Components: &[]cdx.Component{{Type: cdx.ComponentTypeApplication, Name: "prebake"}}},
	}
	if c.Unlisted != nil {
		bom.Metadata.Properties = &[]cdx.Property{{Name: "prebake:only-baked-images", Value: c.Unlisted.Error()}}
	}
	bom.Components = &components
	var out bytes.Buffer
	encoder := cdx.NewBOMEncoder(&out, cdx.BOMFileFormatJSON).SetPretty(true).SetEscapeHTML(false)
	err := encoder.EncodeVersion(bom, cdx.SpecVersion1_6)
	return out.Bytes(), err
}

// ref identifies the component. The purl cannot do that, because two platforms may have the same purl.
func (e entry) ref() string {
	repository := image.MainName(e.Source, e.Names).Repository
	return strings.TrimSpace(repository + "@" + e.Digest.String() + " " + e.platform())
}

// entriesOf returns an entry for each image and platform. It merges the copies that several groups of a receipt have.
func entriesOf(c *catalog.Catalog) map[string]entry {
	byRef := map[string]entry{}
	for _, held := range c.Images {
		for _, variant := range held.Variants {
			next := entry{Image: held, Variant: variant, groups: []string{held.Group}}
			merged, known := byRef[next.ref()]
			if !known {
				byRef[next.ref()] = next
				continue
			}
			merged.Names = union(merged.Names, next.Names)
			merged.groups = union(merged.groups, next.groups)
			merged.Signers = union(merged.Signers, next.Signers)
			merged.Pause = merged.Pause || next.Pause
			byRef[next.ref()] = merged
		}
	}
	return byRef
}

func union[T comparable](a, b []T) []T {
	return slices.Concat(a, slices.DeleteFunc(slices.Clone(b), func(member T) bool { return slices.Contains(a, member) }))
}

func (e entry) component(verified stage) cdx.Component {
	name := image.MainName(e.Source, e.Names)
	algorithms := map[digest.Algorithm]cdx.HashAlgorithm{
		digest.SHA256: cdx.HashAlgoSHA256,
		digest.SHA384: cdx.HashAlgoSHA384,
		digest.SHA512: cdx.HashAlgoSHA512,
	}
	properties := e.properties(verified)
	return cdx.Component{
		BOMRef:     e.ref(),
		Type:       cdx.ComponentTypeContainer,
		Name:       name.Repository,
		Version:    cmp.Or(name.Tag, e.Digest.String()),
		Hashes:     &[]cdx.Hash{{Algorithm: algorithms[e.Digest.Algorithm()], Value: e.Digest.Encoded()}},
		PackageURL: e.purl(name),
		Properties: &properties,
	}
}

func (e entry) platform() string {
	if e.Platform.Architecture == "" {
		return ""
	}
	return platforms.Format(e.Platform)
}

func (e entry) purl(name image.Source) string {
	qualifiers := map[string]string{"repository_url": name.Repository}
	if e.Platform.Architecture != "" {
		qualifiers["arch"] = e.Platform.Architecture
	}
	if name.Tag != "" {
		qualifiers["tag"] = name.Tag
	}
	return packageurl.NewPackageURL(packageurl.TypeOCI, "", path.Base(name.Repository), e.Digest.String(), packageurl.QualifiersFromMap(qualifiers), "").ToString()
}

func (e entry) properties(verified stage) []cdx.Property {
	var list []cdx.Property
	add := func(name string, values ...string) {
		for _, value := range values {
			if value != "" {
				list = append(list, cdx.Property{Name: "prebake:" + name, Value: value})
			}
		}
	}
	add("source", e.Source)
	add("platform", e.platform())
	add("digest", e.Digest.String())
	add("manifest", e.Manifest.Digest.String())
	add("image-id", e.Config.Digest.String())
	add("pause", strconv.FormatBool(e.Pause))
	if e.NotBaked {
		add("baked", "false")
	}
	add("name", slices.Sorted(slices.Values(e.Names))...)
	add("group", slices.Sorted(slices.Values(e.groups))...)
	if len(e.Signers) == 0 {
		verified = never
	}
	add("verified", string(verified))
	for _, signer := range e.Signers {
		add("signer", signer.Identity)
		add("signer:method", string(signer.Method))
		add("signer:issuer", signer.Issuer)
		add("signer:rule", signer.Rule)
		add("signer:signature", signer.Signature.String())
	}
	return list
}
