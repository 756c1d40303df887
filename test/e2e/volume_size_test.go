//go:build linux

package e2e_test

import (
	"archive/tar"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder"
	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// The layer is under 1 MB, and its files take 350.
func TestVolumeSizeComesFromTheUnpackedFiles(t *testing.T) {
	r := newRunner(t, "2.4")
	entries := []testnode.Entry{testnode.File("zeros", string(make([]byte, 250<<20)))}
	for n := range 20_000 {
		link := testnode.Entry{Header: tar.Header{Name: fmt.Sprint("link-", n), Typeflag: tar.TypeSymlink, Linkname: "zeros"}}
		entries = append(entries, testnode.File(fmt.Sprint("file-", n), "x"), link)
	}
	r.fetchImage(testnode.Layer(t, entries...))

	r.refusesVolume("--size 530MiB -o out/data.img large.tar", "530MiB is too small", "make it 1GiB", `"disk_full"`)
	r.equal("the size", fmt.Sprint(r.volume("--layout containerd --size 545MiB -o data.img large.tar").Size>>20), "545")
	r.mount("data.img", "rw", "mounted")
	r.sh(`used=$(df --output=pcent mounted | tr -dc 0-9); echo $used; [ "$used" -ge 78 ]; [ "$used" -le 85 ]`)
}

// tinyFiles returns a layer that takes over four times as much on a disk as in its tar stream: 4.6 kB for each file.
func tinyFiles(t *testing.T, count int) v1.Layer {
	var entries []testnode.Entry
	for n := range count {
		entries = append(entries, testnode.File(fmt.Sprint("file-", n), "x"))
	}
	return testnode.Layer(t, entries...)
}

// fetchImage writes large.tar, with one image of these layers.
func (r *runner) fetchImage(layers ...v1.Layer) {
	r.t.Helper()
	r.sh("prebake fetch --cache-dir cache -o large.tar --adopt-pause " + r.registry.Push("large:1", testnode.Image(r.t, layers...)))
}

// wantTwoGiB builds Bottlerocket's layout from large.tar, has outside tools judge it, and returns what was logged.
func (r *runner) wantTwoGiB() string {
	r.t.Helper()
	result := decode[builder.VolumeResult](r.t, r.sh("prebake volume --json -o data.img large.tar 2>log"))
	r.equal("the size and the warnings", fmt.Sprint(result.Size, result.Warnings), fmt.Sprint(2<<30, " []"))
	r.equal("the file's size", r.sh("stat -c %s data.img"), fmt.Sprint(2<<30))
	r.judgeBottlerocketDisk("data.img")
	capacity := r.sh(partition("data.img") + `mount --mkdir -o loop,nouuid,ro,offset=$start,sizelimit=$size data.img mounted
		trap "umount mounted" EXIT
		df -B1 --output=size mounted | tail -1`)
	r.equal("the capacity", fmt.Sprint(result.Capacity), capacity)
	if result.Capacity < 1900<<20 {
		r.t.Errorf("the file system has only %d MiB of the disk", result.Capacity>>20)
	}
	return r.sh("cat log")
}

// By its tar streams the image needs 1 GiB. Its files fit in that, but leave less than a fifth free.
func TestVolumeGrowsToWhatTheFilesTake(t *testing.T) {
	r := newRunner(t, "2.4")
	zeros := testnode.Layer(t, testnode.File("zeros", string(make([]byte, 220<<20))))
	r.fetchImage(zeros, zeros, zeros, tinyFiles(t, 30_000))
	log := r.wantTwoGiB()
	r.contains(log, "filling a disk of 1GiB", "growing the disk to 2GiB")
	if strings.Contains(log, "starting over") {
		t.Errorf("it was filled twice:\n%s", log)
	}
}

// A gzip trailer counts only the last member, which here is 10 of the layer's 1,000 MiB.
func TestVolumeStartsOverWhenTheFilesOverflow(t *testing.T) {
	r := newRunner(t, "2.4")
	r.sh(`truncate -s 1000M zeros
		tar -c zeros | { head -c 990M | gzip -1; gzip -1; } >layer.tar.gz`)
	layer, err := tarball.LayerFromFile(filepath.Join(r.dir, "layer.tar.gz"))
	if err != nil {
		t.Fatal(err)
	}
	r.fetchImage(layer)
	r.contains(r.wantTwoGiB(), "filling a disk of 1GiB", "starting over", "filling a disk of 2GiB")
}

// By its tar stream the image is far from filling 320 MiB, which its files take to over 85%.
func TestVolumeOfAFixedSizeIsRefusedHoweverSmallTheLayersLook(t *testing.T) {
	r := newRunner(t, "2.4")
	r.fetchImage(tinyFiles(t, 47_000))
	r.refusesVolume("--size 320MiB -o out/data.img large.tar", "filling a disk", "320MiB is too small", "make it 1GiB", `"disk_full"`)
	device := r.newLoop("blank", "320M")
	r.refusesVolume("--device "+device+" large.tar", "320MiB is too small", "make it 1GiB", `"disk_full"`)
	r.equal("the blocks written to the device", r.sh("sync "+device+"; stat -c %b blank"), "0")
}
