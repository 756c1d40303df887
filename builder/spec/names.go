package spec

import (
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// name checks an alias or the pause name, which what says it is.
func (c checker) name(what string, typed input.Text) (image.Source, bool) {
	name, err := image.ParseName(strings.TrimSpace(typed.Value))
	if err != nil {
		c.problems.Addf(typed.At, "%s: %w", what, err)
		return image.Source{}, false
	}
	if name.Digest != "" {
		c.problems.Addf(typed.At, "%s %q has a digest: give a tag; names by digest are added for you", what, typed.Value)
		return image.Source{}, false
	}
	return name, true
}

func (c checker) aliases(list []input.Text) []image.Source {
	var aliases []image.Source
	for _, typed := range list {
		if alias, ok := c.name("alias", typed); ok {
			aliases = append(aliases, alias)
		}
	}
	return aliases
}

func (c checker) regions(list []input.Text) []string {
	var regions []string
	for _, typed := range list {
		region := normalRegion(typed)
		if region == image.AllRegions || image.EKSHosts(region) != nil {
			regions = append(regions, region)
			continue
		}
		known := append(image.EKSRegions(), image.AllRegions)
		remedy := input.Suggest(region, known, "give its name for the image as an alias")
		c.problems.Addf(typed.At, "no EKS registry is known in region %.100q: %s", typed.Value, remedy)
	}
	return union(regions)
}

// maxNames bounds the names that entries ask for. A bundle holds fewer.
const maxNames = 250_000

// withinNameLimit counts the names of entries before any is made, as aliases and regions multiply.
func (c checker) withinNameLimit(drafts []draftImage) bool {
	allRegions := len(image.EKSRegions())
	count := 0
	for _, d := range drafts {
		regions := len(d.regions)
		if slices.ContainsFunc(d.regions, func(region input.Text) bool { return normalRegion(region) == image.AllRegions }) {
			regions = allRegions
		}
		count += (1 + len(d.aliases)) * (1 + regions)
		if count > maxNames {
			c.problems.Addf(d.source.At, "the images' names, with their aliases in each of their regions, are over the limit of %d", maxNames)
			return false
		}
	}
	return true
}

func normalRegion(typed input.Text) string { return strings.ToLower(strings.TrimSpace(typed.Value)) }

// claim is a source's hold on a name.
type claim struct {
	by image.Source
	at input.Place
}

// claim refuses a name that another source has, and reports whether it was free.
func (c checker) claim(name string, next claim) bool {
	first, taken := c.claims[name]
	if !taken {
		c.claims[name] = next
		return true
	}
	if !mayBeSame(first.by, next.by) {
		c.problems.Addf(next.at, "%q claims the name %q, but so does %q%s: a name can mean only one image",
			next.by, name, first.by, first.at.Aside())
		return false
	}
	// The claim with a digest is the one that a third source can contradict.
	if first.by.Digest == "" && next.by.Digest != "" {
		c.claims[name] = next
	}
	return true
}

// mayBeSame reports whether two sources can be one image. Whether "a:1" and "a:1@DIGEST" are shows only when they are fetched.
func mayBeSame(a, b image.Source) bool {
	if a == b {
		return true
	}
	sameTag := a.Tag != "" && a.Tagged() == b.Tagged()
	oneLacksDigest := a.Digest == "" || b.Digest == ""
	return sameTag && oneLacksDigest
}
