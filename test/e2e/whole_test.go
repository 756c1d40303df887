//go:build linux

package e2e_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// These hold "whole" to what containerd's own extractor makes of an image.

// copyStore replaces containerd's root by a copy, as a script that moves it to an instance store does.
func copyStore(flags string) string {
	return "cp " + flags + " " + storeRoot + " /var/lib/copy; rm -r " + storeRoot + "; mv /var/lib/copy " + storeRoot
}

// dropMarks makes the snapshots look as if CRI had unpacked them, so that only their layers can show what they should be.
const dropMarks = "for layer in $(" + ctr + "snapshots ls | awk '/Committed/ { print $1 }'); do " + ctr + "snapshots label $layer prebake.folder= >/dev/null; done"

func TestGeneratedImagesAreWholeExactlyIfCtrWouldUnpackThemSo(t *testing.T) {
	random := sampler(t, 0)
	// prebake links the extractor of 2.4. Older ones differ on malformed layers, such as one that repeats an opaque marker.
	r := booted(t, "2.4")
	var images []string
	var ours, theirs string
	for i := 0; len(images) < 6; i++ {
		var layers []v1.Layer
		for range 3 {
			layers = append(layers, testnode.Layer(t, testnode.RandomLayer(random)...))
		}
		image := testnode.Image(t, layers...)
		ref := r.registry.Push(fmt.Sprintf("generated:%d", i), image)
		if result := r.Run("ctr -n judge images pull --plain-http " + ref); result.Code != 0 {
			r.contains(result.String(), "extract")
			continue
		}
		images = append(images, ref)
		ours += "describe k8s.io overlayfs " + topSnapshot(t, image) + " 2>/dev/null || true\n"
		theirs += "describe judge overlayfs " + topSnapshot(t, image) + " 2>/dev/null || true\n"
	}
	// A whiteout that hides nothing can show in a listing, with the time of unpacking.
	describe := func(script string) string { return r.Must(describeTree + "{\n" + script + "} | grep -v ' c 0 '") }
	want := describe(theirs)
	install := prebake + " install --no-guard --verify image " + r.fetch(strings.Join(images, " "))
	r.Must(install)
	r.registry.Stop()
	r.equal("as baked", describe(ours), want)
	r.Must(prebake + " doctor --deep; " + dropMarks + "; " + prebake + " doctor --deep")

	// The first copy meets snapshots with no marks. The repair marks them for the second.
	for _, c := range [][2]string{{"-r", prebake + " repair"}, {"-r --preserve=mode,ownership,timestamps", install}} {
		flags, mend := c[0], c[1]
		r.whileStopped(copyStore(flags))
		if describe(ours) != want {
			r.contains(r.unhealthy(""), "baked-image-incomplete")
		}
		r.Must(mend + "; " + prebake + " doctor --deep")
		withoutTimes := regexp.MustCompile(` \d+\.\d{10} `) // with no mark, a file that has lost only its time is sound
		r.equal("after cp "+flags, withoutTimes.ReplaceAllString(describe(ours), " "), withoutTimes.ReplaceAllString(want, " "))
	}
}

func TestACopiedStoreIsMendedAtTheNextStart(t *testing.T) {
	r := booted(t, "2.2")
	r.pause = r.publishOwned("pause:1", "pause").ref
	app := r.publishOwned("app:1", "app", testnode.Layer(t, opaqueFolder("etc")))
	r.bake(app.ref)
	r.registry.Stop()
	describe := describeTree + "describe k8s.io overlayfs " + topSnapshot(t, app.image)
	want := r.Must(describe)

	r.whileStopped(copyStore("-a"))
	r.Must(prebake + " doctor")
	if journal := r.journal(); strings.Contains(journal, "restored") {
		t.Fatalf("a faithful copy was mended:\n%s", journal)
	}

	r.Must("systemctl stop containerd; " + copyStore("-r"))
	r.contains(r.unhealthy(""), "sandbox-image-damaged", app.ref)
	r.Must(restart)
	r.mustRunPod()
	r.awaitJournal("restored " + app.ref)
	r.mustRunPod(app.ref)
	r.equal("the application's files", r.Must(describe), want)
}

func TestChecksFollowASnapshotterThatHasMoved(t *testing.T) {
	r := booted(t, "1.7")
	app := r.publish("app:1", "app", programLayer(t, "app"))
	r.bake("--no-guard " + app.ref)
	r.registry.Stop()
	old := storeRoot + "/" + storePaths[snapshotterFolder]
	r.whileStopped("cp -a " + old + ` /var/lib/moved
		printf '[plugins."io.containerd.snapshotter.v1.overlayfs"]\nroot_path = "/var/lib/moved"\n' >>` + testnode.ConfigFile + `
		rm $(grep -lx app /var/lib/moved/snapshots/*/fs/variant)`)
	r.contains(r.unhealthy(""), app.ref)
	r.Must("systemctl stop containerd")
	r.contains(r.unhealthy(""), app.ref)

	r.Must(restart + "; rm -r " + old + "; " + prebake + " repair; " + prebake + " doctor --deep; test ! -e " + old)
	r.mustRunPod(app.ref)
}

func TestInventoryReadsAVolumeWithLargeSectors(t *testing.T) {
	r := newRunner(t, "2.4")
	device := r.newLoop("blank", "1G")
	r.sh("losetup --sector-size 4096 " + device)
	result := r.volume("--device " + device + " bundle.tar")
	for _, disk := range []string{device, "blank"} { // the file behind the device is what a copy of it would be
		r.contains(r.sh("prebake inventory "+disk), result.Images[1].Digest)
	}
}
