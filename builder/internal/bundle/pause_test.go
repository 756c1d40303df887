package bundle

import (
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestABundleRecordsWhetherItsPauseImageWasChosen(t *testing.T) {
	target := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageManifest, Digest: digest.FromString("pause"), Size: 1}
	for _, c := range []struct {
		source string
		chosen bool
		// key is the annotation that has to state it, if any.
		key string
	}{
		{impliedPauseSource, false, ""},
		{impliedPauseSource, true, keyChosen},
		{"example.com/pause:1", true, ""},
		{"example.com/a-later-default:1", false, keyChosen},
		{"", false, ""},
		{"", true, keyRenames},
	} {
		d := Description{PauseName: impliedPauseName, Platforms: []ocispec.Platform{{OS: "linux", Architecture: "amd64"}}}
		if c.source != "" {
			d.Images = []Image{{Source: c.source, Target: target, Names: []string{impliedPauseName, c.source}, Pause: true}}
		}
		index, err := d.WithPauseChosen(c.chosen).index()
		if err != nil {
			t.Fatal(err)
		}
		read, err := Describe(index)
		if err != nil || read.ChoosesPause() != c.chosen {
			t.Errorf("%+v is read as %v: %v", c, read.ChoosesPause(), err)
		}
		for _, key := range []string{keyChosen, keyRenames} {
			if _, stated := index.Annotations[key]; stated != (key == c.key) {
				t.Errorf("%+v has the annotations %v", c, index.Annotations)
			}
		}
	}
}
