package spec

import (
	"slices"
	"strings"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/input"
)

// agreedPlatforms returns the platforms of a spec, on which all files that name some must agree.
func (c checker) agreedPlatforms(lists [][]input.Text) []string {
	if len(lists) == 0 {
		return nil
	}
	first := c.platformsOrAll(lists[0])
	for _, list := range lists[1:] {
		if other := c.platformsOrAll(list); !slices.Equal(first, other) {
			c.problems.Addf(list[0].At, "the platforms are %s here, but %s before%s: name them in one file, or choose with --platform",
				other, first, lists[0][0].At.Aside())
		}
	}
	return first
}

func (c checker) platformsOrAll(list []input.Text) []string {
	isAll := func(text input.Text) bool { return strings.EqualFold(strings.TrimSpace(text.Value), AllPlatforms) }
	named := c.platforms(slices.DeleteFunc(slices.Clone(list), isAll))
	if slices.ContainsFunc(list, isAll) {
		return []string{AllPlatforms}
	}
	return named
}

func (c checker) platforms(list []input.Text) []string {
	architectures := image.Architectures()
	var names []string
	for _, text := range list {
		for typed := range strings.SplitSeq(text.Value, ",") {
			typed = strings.TrimSpace(typed)
			platform, ok := image.ParsePlatform(typed)
			switch {
			case !ok:
				c.problems.Addf(text.At, "platform %.100q is not a Linux platform such as linux/amd64 or linux/arm64", typed)
			case !slices.Contains(architectures, platform.Architecture):
				remedy := input.Suggest(platform.Architecture, architectures, "use "+strings.Join(architectures, ", "))
				c.problems.Addf(text.At, "platform %.100q has an unknown architecture: %s", typed, remedy)
			default:
				names = append(names, platform.String())
			}
		}
	}
	return union(names)
}
