//go:build linux

package e2e_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// multiPlatform returns an index like those of public registries: with 386 and an attestation, each with layers of its own.
func multiPlatform(t *testing.T, variant string) v1.ImageIndex {
	var entries []mutate.IndexAddendum
	for _, p := range []v1.Platform{{OS: "linux", Architecture: "386"}, {OS: "linux", Architecture: "amd64"}, {OS: "linux", Architecture: "arm64"}, {OS: "unknown", Architecture: "unknown"}} {
		image := testnode.PauseImage(t, variant+p.Architecture)
		config, err := image.ConfigFile()
		if err == nil {
			config.OS, config.Architecture = p.OS, p.Architecture
			image, err = mutate.ConfigFile(image, config)
		}
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &p}})
	}
	return mutate.AppendManifests(empty.Index, entries...)
}

// noise returns bytes that do not compress.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 20)}).Read(data)
	return string(data)
}

func TestLockedImagesCrossAnAirGap(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		index := multiPlatform(t, "locked")
		digest, err := index.Digest()
		if err != nil {
			t.Fatal(err)
		}
		web := r.registry.Push("team/web:1", index)
		r.pause = r.registry.Push("pause:3.10", multiPlatform(t, "pause"))
		r.app = r.registry.Push("app:1", multiPlatform(t, "app"))
		r.WriteFile("/root/prebake.yaml", fmt.Sprintf(`version: 1
pause: {source: %s}
platforms: [linux/amd64, linux/arm64]
images:
  - source: %s
    aliases: [web:1, example.com/web:stable]
  - {source: %s, pin: false, unpack: false}
`, r.pause, web, r.app))
		r.Must("cd /root; " + prebake + " lock -f prebake.yaml")
		r.registry.Push("team/web:1", testnode.PauseImage(t, "moved"))
		r.Must("cd /root; " + prebake + " fetch -f prebake.yaml -o images.tar.zst; mkdir /etc/eks")
		r.registry.Stop()

		result := decode[builder.InstallResult](t, r.Must(prebake+` install --json --flavor al2023 --sha256 "$(sha256sum /root/images.tar.zst)" /root/images.tar.zst`))
		r.equal("snapshots", r.Must(ctr+"snapshots ls | grep -c Committed"), "2")
		for _, image := range result.Images {
			if kept := r.Run("ls /var/lib/prebake/blobs/sha256/"+strings.TrimPrefix(image.ID, "sha256:")).Code == 0; kept != (image.Source != r.app) {
				t.Errorf("%s is kept: %v", image.Source, kept)
			}
		}
		if pins := r.pins(); strings.Contains(pins, r.app) || strings.Contains(r.Must(ctr+"images ls -q"), "import-") {
			t.Errorf("pins: %s", pins)
		}

		r.Reboot()
		r.Must(collect)
		repository := strings.TrimSuffix(web, ":1")
		r.mustRunPod(web, repository+"@"+digest.String(), web+"@"+digest.String(), "web:1", "docker.io/library/web:1", "example.com/web:stable", r.app)

		r.Must("ctr -n default images import /etc/eks/pause.tar")
		if r.version != "1.6" {
			r.Must("ctr -n local images import --local /etc/eks/pause.tar")
		}
	})
}

func TestABadBundleLeavesTheNodeAsItWas(t *testing.T) {
	r := booted(t, "2.4")
	r.bake("--no-guard")
	r.pause = r.registry.Push("pause:3.11", multiPlatform(t, "new"))
	other := map[bool]string{true: "arm64", false: "amd64"}[runtime.GOARCH == "amd64"]
	r.Must("mv " + r.fetch("--platform linux/"+other) + " /var/tmp/foreign.tar")
	good := r.fetch(r.registry.Push("large:1", testnode.Image(t, testnode.Layer(t, testnode.File("noise", noise(4<<20))))))
	r.Must(`cd /var/tmp; head -c -2000000 bundle.tar >cut.tar
		cp bundle.tar altered.tar; printf XXXX | dd of=altered.tar bs=1 seek=$(($(stat -c %s bundle.tar) / 2)) conv=notrunc`)

	const state = listStore + "; md5sum /etc/containerd/config.toml /var/lib/prebake/receipt.json; ls -R /var/lib/prebake; " + ctr + "content active"
	r.Must(collect)
	before := r.Must(state)
	for args, want := range map[string]string{
		"/var/tmp/cut.tar":     "cut.tar",
		"/var/tmp/altered.tar": "corrupt",
		"/var/tmp/foreign.tar": "--platform linux/" + runtime.GOARCH,
		"/etc/passwd":          "/etc/passwd",
		"--sha256 " + strings.Repeat("0", 64) + " " + good: "checksum",
	} {
		r.refuses(prebake+" install "+args, want)
		r.equal("after "+args, r.Must(state), before)
	}
}

func TestALayerWithTheWrongDiffIDIsRefused(t *testing.T) {
	r := booted(t, "2.4")
	image := testnode.PauseImage(t, "liar")
	config, err := image.ConfigFile()
	if err != nil {
		t.Fatal(err)
	}
	layers, err := image.Layers()
	if err != nil {
		t.Fatal(err)
	}
	wrong := config.RootFS.DiffIDs[0]
	wrong.Hex = strings.Repeat("0", 64)
	liar := r.registry.Push("liar:1", testnode.Image(t, lyingLayer{layers[0], wrong}))
	r.refuses(r.bakeCommand(liar), "the image's config says "+wrong.String())
	r.equal("the store", r.Must(ctr+"snapshots ls | tail -n +2; "+ctr+"images ls -q; "+ctr+"content ls -q"), "")
}

type lyingLayer struct {
	v1.Layer
	diffID v1.Hash
}

func (l lyingLayer) DiffID() (v1.Hash, error) { return l.diffID, nil }

func TestSpaceIsCheckedFirst(t *testing.T) {
	r := booted(t, "1.7")
	large := r.registry.Push("large:1", testnode.Image(t, testnode.Layer(t, testnode.File("noise", noise(12<<20)))))
	r.Must("systemctl stop containerd; mount -t tmpfs -o size=20m tmpfs /var/lib/containerd; " + restart)
	r.refuses(r.bakeCommand(large), "need at least", "enlarge the volume")
	r.equal("the store", r.Must(ctr+"content ls -q"), "")
	r.Must("mount -o remount,size=100m /var/lib/containerd")
	r.contains(strings.Join(r.bake(large).Warnings, ""), "kubelet can never collect them")
}

func TestTheKeptLayersCostNoSpaceButPauses(t *testing.T) {
	r := booted(t, "2.4")
	r.bake(r.app)
	// Only a layer is this large. The application's is a hard link, and that of pause a file of its own.
	const links = "find /var/lib/prebake/blobs -type f -size +100k -printf '%n\n' | sort | xargs"
	r.equal("links", r.Must(links), "1 2")
	r.Must("systemctl stop prebake-guard; crictl rmi --all; " + collect + "; prebake repair")
	r.equal("links after a repair", r.Must(links), "1 2")
}
