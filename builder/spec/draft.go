package spec

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/platforms"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/image"
)

// draft is a spec as it was written, with the place of each part.
type draft struct {
	problems
	pause       Pause
	pauseAt     imagePlaces
	pauseNameAt place
	platforms   []string
	platformsAt []place
	images      []draftImage
	registries  []draftRegistry
	lock        *Lock
	lockFile    string

	claims map[string]claim
}

type draftImage struct {
	Image
	at imagePlaces
}

type imagePlaces struct {
	source           place
	aliases, regions []place
}

// claim is a source's hold on a name.
type claim struct {
	by image.Source
	at place
}

func nth(places []place, i int) place {
	if i < len(places) {
		return places[i]
	}
	return place{}
}

// add takes what was not written in a file.
func (d *draft) add(platforms []string, images []Image, registries []Registry) {
	if len(platforms) > 0 {
		d.platforms, d.platformsAt = platforms, nil
	}
	for _, image := range images {
		d.images = append(d.images, draftImage{Image: image})
	}
	for _, registry := range registries {
		d.registries = append(d.registries, draftRegistry{Registry: registry})
	}
}

func (d *draft) finish() (Spec, error) {
	d.claims = map[string]claim{}
	s := Spec{
		Pause: d.checkPause(), Platforms: d.checkPlatforms(), Images: d.checkImages(), Registries: d.checkRegistries(),
		Lock: d.lock, LockFile: d.lockFile,
	}
	// A source that could not be read would only show again as a misfit.
	if len(d.problems) == 0 && s.Lock != nil {
		d.checkLock(s)
	}
	if err := d.err(); err != nil {
		return Spec{}, err
	}
	return s, nil
}

func (d *draft) checkPause() Pause {
	p := d.pause
	name, named := d.checkAlias("pause name", cmp.Or(strings.TrimSpace(p.Name), DefaultPauseName), d.pauseNameAt)
	if p.Adopt {
		if p.Source != "" || len(p.Aliases)+len(p.EKSRegions) > 0 {
			d.failf(d.pauseAt.source, "adopting the node's pause image leaves no use for a pause source, aliases or eks_regions: drop one or the other")
		}
		d.claims[name.Tagged()] = claim{image.Source{Repository: "the node's pause image"}, d.pauseNameAt}
		return Pause{Name: name.Tagged(), Adopt: true}
	}
	image, src, ok := d.checkImage(draftImage{Image{Source: cmp.Or(p.Source, DefaultPauseImage), Aliases: p.Aliases, EKSRegions: p.EKSRegions}, d.pauseAt})
	if ok && named {
		d.claim(name.Tagged(), claim{src, cmp.Or(d.pauseNameAt, d.pauseAt.source)})
	}
	return Pause{Source: image.Source, Name: name.Tagged(), Aliases: image.Aliases, EKSRegions: image.EKSRegions}
}

var architectures = []string{"amd64", "arm64", "arm", "386", "loong64", "mips64le", "ppc64le", "riscv64", "s390x"}

func (d *draft) checkPlatforms() []string {
	var names []string
	for i, list := range d.platforms {
		for typed := range strings.SplitSeq(list, ",") {
			typed = strings.TrimSpace(typed)
			full := typed
			if !strings.Contains(full, "/") {
				full = "linux/" + full
			}
			p, err := platforms.Parse(full)
			switch at := nth(d.platformsAt, i); {
			case err != nil || p.OS != "linux":
				d.failf(at, "platform %.100q is not a Linux platform such as linux/amd64 or linux/arm64", typed)
			case !slices.Contains(architectures, p.Architecture):
				d.failf(at, "platform %.100q has an unknown architecture: %s", typed, suggest(p.Architecture, architectures, "use "+strings.Join(architectures, ", ")))
			default:
				names = append(names, platforms.Format(platforms.Normalize(p)))
			}
		}
	}
	return set(names)
}

// checkImages merges the entries of each source.
func (d *draft) checkImages() []Image {
	merged := map[string]draftImage{}
	for _, entry := range d.images {
		image, _, ok := d.checkImage(entry)
		if !ok {
			continue
		}
		first, again := merged[image.Source]
		if !again {
			merged[image.Source] = draftImage{image, entry.at}
			continue
		}
		if differ(first.Pin, image.Pin) || differ(first.Unpack, image.Unpack) {
			d.failf(entry.at.source, "image %q is listed before%s with another pin or unpack: keep one", image.Source, first.at.source.aside())
		}
		first.Pin, first.Unpack = cmp.Or(first.Pin, image.Pin), cmp.Or(first.Unpack, image.Unpack)
		first.Aliases = set(append(first.Aliases, image.Aliases...))
		first.EKSRegions = set(append(first.EKSRegions, image.EKSRegions...))
		merged[image.Source] = first
	}
	if len(merged) >= bundle.MaxImages {
		d.failf(place{}, "%d images and pause are over the limit of %d", len(merged), bundle.MaxImages)
	}
	var images []Image
	for _, key := range slices.Sorted(maps.Keys(merged)) {
		images = append(images, merged[key].Image)
	}
	return images
}

func differ(a, b *bool) bool { return a != nil && b != nil && *a != *b }

func set(s []string) []string {
	slices.Sort(s)
	return slices.Compact(s)
}

func (d *draft) checkImage(in draftImage) (Image, image.Source, bool) {
	out := Image{Pin: in.Pin, Unpack: in.Unpack, EKSRegions: d.checkRegions(in)}
	var own, aliases []image.Source
	for i, typed := range in.Aliases {
		if alias, ok := d.checkAlias("alias", typed, nth(in.at.aliases, i)); ok {
			aliases, out.Aliases = append(aliases, alias), append(out.Aliases, alias.Tagged())
		}
	}
	src, err := image.ParseSource(in.Source)
	if err != nil {
		d.fail(in.at.source, err)
		return out, src, false
	}
	if src.Local() {
		src.Path = filepath.Clean(src.Path)
	} else {
		own = append(own, src)
	}
	for _, name := range image.WithRegions(own, aliases, out.EKSRegions) {
		if name.Tag != "" && !d.claim(name.Tagged(), claim{src, in.at.source}) {
			break // one clash is usually one for each region
		}
	}
	out.Source, out.Aliases = src.String(), set(out.Aliases)
	return out, src, true
}

func (d *draft) checkAlias(what, typed string, at place) (image.Source, bool) {
	name, err := image.ParseName(strings.TrimSpace(typed))
	if err != nil {
		d.failf(at, "%s: %w", what, err)
	} else if name.Digest != "" {
		d.failf(at, "%s %q has a digest: give a tag; names by digest are added for you", what, typed)
	}
	return name, err == nil && name.Digest == ""
}

func (d *draft) checkRegions(in draftImage) []string {
	var regions []string
	for i, typed := range in.EKSRegions {
		region := strings.ToLower(strings.TrimSpace(typed))
		if region == "all" || image.EKSHosts(region) != nil {
			regions = append(regions, region)
			continue
		}
		const remedy = "give its name for the image as an alias"
		d.failf(nth(in.at.regions, i), "no EKS registry is known in region %.100q: %s", typed, suggest(region, append(image.EKSRegions(), "all"), remedy))
	}
	return set(regions)
}

// claim refuses a name that another source has. Whether "a:1" and "a:1@DIGEST" are one image shows only when they are fetched.
func (d *draft) claim(name string, c claim) bool {
	first, taken := d.claims[name]
	maybeSame := c.by.Tag != "" && first.by.Tagged() == c.by.Tagged() && (first.by.Digest == "" || c.by.Digest == "")
	if taken && first.by != c.by && !maybeSame {
		d.failf(c.at, "%q claims the name %q, but so does %q%s: a name can mean only one image", c.by, name, first.by, first.at.aside())
		return false
	}
	if !taken || first.by.Digest == "" && c.by.Digest != "" {
		d.claims[name] = c
	}
	return true
}
