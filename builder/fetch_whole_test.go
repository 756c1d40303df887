package builder

import (
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/spec"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testarchive"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testregistry"
)

func newWholeRig(t *testing.T) *fetchRig {
	r := newFetchRig(t)
	r.opts.Spec.Platforms = []string{spec.AllPlatforms}
	return r
}

func TestAllPlatformsLeavesOutWhatAPlainFetchDoes(t *testing.T) {
	foreign := savedOther
	foreign.Architecture = "s390x"
	for _, other := range []testarchive.Image{nameless(savedOther), foreign} {
		r := newWholeRig(t)
		r.useArchive(testarchive.Podman(t, savedApp, other))
		r.opts.Spec.Pause = spec.Pause{Source: r.reg.Host + "/pause:3.10"}
		if images := r.fetch().Images; len(images) != 2 {
			t.Errorf("want pause and one more, got %+v", images)
		}
		r.wantWarning("leaving out")
	}
}

func TestAllPlatformsHasBothOfAManifestThatIsListedTwice(t *testing.T) {
	r := newWholeRig(t)
	image := testregistry.Image(t, "linux/amd64", testregistry.Layer("scripts", 1000))
	onARM := mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: "arm64"}}}
	r.opts.Spec.Pause = spec.Pause{Adopt: true}
	r.add(r.reg.Push("scripts:1", mutate.AppendManifests(testregistry.Index(t, image), onARM)))
	if got := strings.Join(r.fetch().Platforms, " "); got != "linux/amd64 linux/arm64" {
		t.Errorf("got %s", got)
	}
}

func TestAPlatformThatPauseLacksIsNotCovered(t *testing.T) {
	r := newWholeRig(t)
	r.opts.Spec.Pause.Source = r.reg.Push("pause:amd64", testregistry.Image(t, "linux/amd64", testregistry.Layer("pause", 1000)))
	app := r.reg.Push("app:1", testregistry.Multi(t, "app"))
	r.add(app)
	r.fetch()
	pod := strings.NewReader("containers: [{image: '" + app + "'}]\nnodeSelector: {kubernetes.io/arch: arm64}")
	report, err := Coverage(t.Context(), CoverageOptions{Against: r.out, Manifests: []string{"-"}, Stdin: pod})
	if err != nil || report.Covered {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestAllPlatformsNamesTheImageOfAFileThatLacksOne(t *testing.T) {
	r := newWholeRig(t)
	r.useArchive(testarchive.Podman(t, savedApp, forARM(savedOther)))
	r.fetch()
	r.wantWarning(appName + " has nothing for linux/arm64")
	r.wantWarning(otherName + " has nothing for linux/amd64")
}
