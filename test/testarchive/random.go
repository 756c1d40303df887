package testarchive

import (
	"archive/tar"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
)

// Sample is a file that a user might have.
type Sample struct {
	// Story says how it was made.
	Story string
	Data  []byte
	// IDs has the image ID of each name that it holds for this machine. No two seeds share a name or an image.
	IDs map[string]digest.Digest
	// LeftOut counts the images that have no name, or are for another machine.
	LeftOut int
	// Damaged says that a part of it is lost or altered.
	Damaged bool
	// ShortIndex says that index.json has lost entries.
	ShortIndex bool
}

// Random returns the same sample for the same seed.
func Random(t testing.TB, seed int) Sample {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	tool := Tools()[seed%len(Tools())]
	sample := Sample{IDs: map[string]digest.Digest{}}
	images := randomImages(random, seed)
	for _, image := range images {
		if len(image.Names) == 0 || image.Architecture != runtime.GOARCH {
			sample.LeftOut++
			continue
		}
		for _, name := range image.Names {
			sample.IDs[FullName(t, name)] = image.ID(t)
		}
	}
	a := tool.Save(t, images...)
	entries := a.countEntries()
	story := []string{fmt.Sprintf("seed %d: %s saves %v", seed, tool.Name, images), vary(random, a)}
	sample.ShortIndex = a.Index != nil && a.countEntries() < entries
	if random.IntN(5) == 0 {
		sample.Damaged = true
		story = append(story, damage(random, a))
	}
	sample.Data = a.Pack(randomPacking(random))
	switch random.IntN(6) {
	case 0:
		sample.Data = Gzip(t, sample.Data)
		story = append(story, "gzip")
	case 1:
		sample.Data = Zstd(t, sample.Data)
		story = append(story, "zstd")
	}
	sample.Story = strings.Join(story, "; ")
	return sample
}

func (a *Archive) countEntries() int {
	if a.Index == nil {
		return 0
	}
	return len(a.Index.Manifests)
}

func pick[T string | tar.Format](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

// randomImages returns images that share and repeat layers. The first has a name, and is for this machine.
func randomImages(random *rand.Rand, seed int) []Image {
	var images []Image
	for i := range 1 + random.IntN(3) {
		own := fmt.Sprintf("seed%d-%d", seed, i)
		image := Image{Architecture: runtime.GOARCH, Files: []string{own}}
		for range random.IntN(4) {
			image.Files = slices.Insert(image.Files, 0, fmt.Sprintf("seed%d-%s", seed, pick(random, "base", "runtime")))
		}
		for tag := range 1 + random.IntN(2) {
			registry := pick(random, "", "team/", "localhost/", "registry.example:5000/a/b/")
			image.Names = append(image.Names, fmt.Sprintf("%s%s:%s%d", registry, own, pick(random, "v", "RC_1.", "latest-"), tag))
		}
		switch kind := random.IntN(6); {
		case i > 0 && kind == 0:
			image.Names = nil
		case i > 0 && kind == 1:
			image.Architecture = "ppc64le"
		}
		images = append(images, image)
	}
	return images
}

// vary changes what some release of a tool, or a user's script, has done otherwise.
func vary(random *rand.Rand, a *Archive) string {
	hasBothLists := a.Index != nil && a.Saved != nil
	switch kind := random.IntN(8); {
	case kind == 0 && hasBothLists:
		a.Index.Manifests = nil
		return "index.json lists nothing"
	case kind == 1 && hasBothLists:
		a.Index.Manifests = a.Index.Manifests[:1]
		return "index.json lists only the first name"
	case kind == 2 && hasBothLists:
		a.Saved = nil
		return "no manifest.json"
	case kind == 3 && hasBothLists:
		a.Index = nil
		return "no index.json"
	case kind == 4 && a.Index != nil:
		slices.Reverse(a.Index.Manifests)
		return "index.json is reversed"
	case kind == 5 && a.Index != nil:
		a.Index.Manifests = slices.Repeat(a.Index.Manifests, 2)
		return "index.json has each entry twice"
	case kind == 6:
		a.add(Member{Name: "._index.json", Data: []byte("\x00\x05\x16\x07")})
		a.add(Member{Name: "notes/README", Data: []byte("for the air gap")})
		return "stray files"
	}
	return "as it is"
}

func damage(random *rand.Rand, a *Archive) string {
	member := &a.Members[random.IntN(len(a.Members))]
	name := member.Name
	switch kind := random.IntN(3); {
	case kind == 0 && len(member.Data) > 0:
		member.Data[len(member.Data)/2] ^= 1
		return "a bit of " + name + " is flipped"
	case kind == 1 && len(member.Data) > 0:
		member.Data = member.Data[:len(member.Data)/5]
		return name + " is cut short"
	}
	a.Remove(name)
	return name + " is lost"
}

func randomPacking(random *rand.Rand) Packing {
	if random.IntN(2) == 0 {
		return Packing{}
	}
	return Packing{Prefix: pick(random, "", "./"), Folders: true, Format: pick(random, tar.FormatGNU, tar.FormatPAX), Shuffle: random}
}
