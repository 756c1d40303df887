package builder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/discover"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
)

// CoverageOptions are the options of [Coverage].
type CoverageOptions struct {
	Reporting
	// Against is a bundle, a lock or a receipt.
	Against string
	// Manifests are files of YAML or JSON, folders of such files, or "-" for Stdin.
	Manifests []string
	Stdin     io.Reader
	// All also asks for each [spec.Mention].
	All bool
	// Platforms are those of the nodes, and a pod that runs on none of them is left out.
	// The default is those of a bundle or a receipt, and then such a pod is not covered.
	Platforms []string
}

// CoverageReport says what workloads would still need a registry for.
type CoverageReport struct {
	Against string `json:"against"`
	// Kind is "bundle", "lock" or "receipt".
	Kind string `json:"kind"`
	// Platforms are those that the file states. A lock states none, nor does a receipt of the first release: then none was checked.
	Platforms []string `json:"platforms,omitempty"`
	// Covered is whether nothing is lacking.
	Covered bool `json:"covered"`
	// Images counts the different names that the workloads ask for.
	Images int `json:"images"`
	// Lacking has each place that asks for an image that is not there.
	Lacking []Uncovered `json:"lacking"`
	// AlwaysPulled has each container whose pull policy sends it to the registry, even for a baked image.
	AlwaysPulled []Uncovered `json:"always_pulled"`
}

// Uncovered is a place in a manifest that needs a registry. A mention has no pull policy.
type Uncovered struct {
	spec.Use
	// Platforms are those for which the image is lacking. None means that its name is not there at all.
	Platforms []string `json:"platforms,omitempty"`
	// Similar are a few names that are there, and differ in the registry or in the tag or digest.
	Similar []string `json:"similar,omitempty"`
}

// Coverage says which images of some workloads a bundle, a lock or a receipt lacks, under the very name and for the
// platform that each pod will ask for. Anything that may hide a pod's image, such as an unrendered template, is an error.
func Coverage(ctx context.Context, opts CoverageOptions) (*CoverageReport, error) {
	nodes, err := spec.Spec{Platforms: opts.Platforms}.Normalize()
	if err != nil {
		return nil, err
	}
	if slices.Contains(nodes.Platforms, spec.AllPlatforms) {
		nodes.Platforms = nil
	}
	c, err := readCatalog(ctx, opts.Against)
	if err != nil {
		return nil, err
	}
	found, err := findWorkloads(opts)
	if err != nil {
		return nil, err
	}
	held := holdingsOf(c)

	found.Uses = opts.scheduled(found.Uses, nodes.Platforms)
	found.Mentions = opts.scheduled(found.Mentions, nodes.Platforms)
	wanted := found.Uses
	lacksUncounted := false
	for _, mention := range found.OnlyMentioned() {
		if opts.All {
			wanted = append(wanted, mention)
		} else if _, lacks := held.lack(mention, nodes.Platforms); lacks {
			opts.logger().Warn(fmt.Sprintf("%s: %s is lacking too, which %s names: --all counts it", mention.At, mention.Name, mention.Where()))
			lacksUncounted = true
		}
	}
	if len(wanted) == 0 && lacksUncounted {
		return nil, errors.New("the manifests name images only outside pod templates, so nothing was checked: --all checks those")
	}

	report := &CoverageReport{Against: opts.Against, Kind: string(c.kind), Platforms: held.platforms, Lacking: []Uncovered{}, AlwaysPulled: []Uncovered{}}
	names := map[string]bool{}
	for _, use := range wanted {
		names[use.Name] = true
		if lacking, lacks := held.lack(use, nodes.Platforms); lacks {
			report.Lacking = append(report.Lacking, lacking)
		}
		if use.AlwaysPulls() {
			report.AlwaysPulled = append(report.AlwaysPulled, Uncovered{Use: useOf(use)})
		}
	}
	report.Images = len(names)
	report.Covered = len(report.Lacking) == 0
	return report, nil
}

// scheduled leaves out what runs on none of the nodes' platforms, if those are known.
func (o CoverageOptions) scheduled(images []discover.Image, platforms []string) []discover.Image {
	var kept []discover.Image
	for _, use := range images {
		if len(platforms) > 0 && len(schedulable(use, platforms)) == 0 {
			o.logger().Info(fmt.Sprintf("%s: left out %s, which runs only on %s", use.At, use.Name, strings.Join(use.Architectures, ", ")))
			continue
		}
		kept = append(kept, use)
	}
	return kept
}

func findWorkloads(opts CoverageOptions) (discover.Result, error) {
	problems := new(input.Problems)
	found := discover.Scan(opts.Stdin, opts.Manifests, problems)
	for i, skip := range found.Skipped {
		// What a failed command left must not pass as covered.
		found.Skipped[i].Hides = skip.Hides || skip.Reason == discover.Empty
	}
	found = found.RefuseGaps(problems)
	found.WarnOfSkips(opts.logger())
	if err := problems.Err(); err != nil {
		return discover.Result{}, err
	}
	if len(found.Uses)+len(found.Mentions)+len(found.Skipped) == 0 {
		return discover.Result{}, errors.New("the manifests name no image, so nothing was checked: did the command that wrote them fail?")
	}
	return found, nil
}

func useOf(found discover.Image) spec.Use {
	return spec.Use{
		Image:      found.Name,
		File:       found.At.File,
		Line:       found.At.Line,
		Object:     found.Object,
		Namespace:  found.Namespace,
		Container:  found.Container,
		PullPolicy: found.PullPolicy,
	}
}

// holdings are the names of a catalog.
type holdings struct {
	// platforms are those that the catalog states, as "linux/arm64".
	platforms []string
	// byName holds the architectures for which each name is there.
	byName map[string][]string
	// byPath holds the names of each repository's last element, which a mirror keeps.
	byPath map[string][]image.Source
}

func holdingsOf(c *catalog) holdings {
	h := holdings{byName: map[string][]string{}, byPath: map[string][]image.Source{}}
	installsOn := map[string]bool{} // a whole index may have more
	for _, platform := range c.platforms {
		installsOn[platform.Architecture] = true
		h.platforms = append(h.platforms, image.Platform{Architecture: platform.Architecture, Variant: platform.Variant}.String())
	}
	for _, held := range c.images {
		var architectures []string
		for _, variant := range held.variants {
			if installsOn[variant.platform.Architecture] {
				architectures = append(architectures, variant.platform.Architecture)
			}
		}
		for _, name := range held.names {
			h.byName[name] = append(h.byName[name], architectures...)
			if source, err := image.ParseName(name); err == nil {
				h.byPath[lastElement(source)] = append(h.byPath[lastElement(source)], source)
			}
		}
	}
	return h
}

func lastElement(source image.Source) string {
	return source.Repository[strings.LastIndex(source.Repository, "/")+1:]
}

// lack says how an image is lacking for nodes of some platforms, if it is.
func (h holdings) lack(use discover.Image, nodePlatforms []string) (Uncovered, bool) {
	name, _ := image.NormalizeName(use.Name) // discover has parsed it
	architectures, isNamed := h.byName[name]
	if !isNamed {
		return Uncovered{Use: useOf(use), Similar: h.similar(name)}, true
	}
	if len(h.platforms) == 0 {
		return Uncovered{}, false
	}
	if len(nodePlatforms) == 0 {
		nodePlatforms = h.platforms
	}
	needed := schedulable(use, nodePlatforms)
	if len(needed) == 0 {
		for _, architecture := range use.Architectures {
			needed = append(needed, image.Platform{Architecture: architecture}.String())
		}
	}
	lacking := slices.DeleteFunc(needed, func(platform string) bool { return slices.Contains(architectures, architectureOf(platform)) })
	return Uncovered{Use: useOf(use), Platforms: lacking}, len(lacking) > 0
}

// schedulable returns those of platforms on which a pod may run.
func schedulable(use discover.Image, platforms []string) []string {
	return slices.DeleteFunc(slices.Clone(platforms), func(platform string) bool {
		return use.Architectures != nil && !slices.Contains(use.Architectures, architectureOf(platform))
	})
}

func architectureOf(platform string) string {
	parsed, _ := image.ParsePlatform(platform) // it has been checked
	return parsed.Architecture
}

// similar returns the names that a user may have meant to serve for name.
func (h holdings) similar(name string) []string {
	const most = 3
	wanted, _ := image.ParseName(name) // it is normalised
	var names []string
	for _, held := range h.byPath[lastElement(wanted)] {
		sameForm := (held.Tag == "") == (wanted.Tag == "")
		sameVersion := cmp.Or(held.Tag, held.Digest.String()) == cmp.Or(wanted.Tag, wanted.Digest.String())
		isOtherVersion := sameForm && held.Repository == wanted.Repository
		if isOtherVersion || sameVersion {
			names = append(names, held.String())
		}
		if len(names) == most {
			break
		}
	}
	return names
}
