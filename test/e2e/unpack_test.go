//go:build linux

package e2e_test

import (
	"archive/tar"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"

	"github.com/packerpluginprebake/packer-plugin-prebake/test/testnode"
)

// awkwardLayers has all that an extractor can get wrong, in gzip, zstd and plain layers.
func awkwardLayers(t *testing.T) []v1.Layer {
	entry := func(kind byte, name string, mode int64, edit func(*testnode.Entry)) testnode.Entry {
		e := testnode.Entry{Header: tar.Header{Typeflag: kind, Name: name, Mode: mode, ModTime: time.Unix(1e9, 0), Format: tar.FormatPAX}}
		if kind == tar.TypeReg && mode != 0 {
			e.Content = name
		}
		if edit != nil {
			edit(&e)
		}
		return e
	}
	file := func(name string) testnode.Entry { return entry(tar.TypeReg, name, 0o644, nil) }
	whiteout := func(name string) testnode.Entry { return entry(tar.TypeReg, name, 0, nil) }
	dir := func(name string) testnode.Entry { return entry(tar.TypeDir, name, 0o755, nil) }
	link := func(kind byte, name, to string) testnode.Entry {
		return entry(kind, name, 0o644, func(e *testnode.Entry) { e.Linkname = to })
	}
	xattr := func(key, value string) func(*testnode.Entry) {
		return func(e *testnode.Entry) { e.PAXRecords = map[string]string{"SCHILY.xattr." + key: value} }
	}
	const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

	layers := []v1.Layer{
		testnode.Layer(t,
			dir("gone"), file("gone/a"), file("gone-file"), dir("opaque"), file("opaque/old"), dir("was-dir"), file("was-dir/a"),
			entry(tar.TypeDir, "owned", 0o2750, func(e *testnode.Entry) { e.Uid, e.Gid = 1234, 5678; xattr("user.dir", "lower")(e) }),
			entry(tar.TypeDir, "owned/deep", 0o1777, nil), dir("usr"), dir("usr/lib"), link(tar.TypeSymlink, "lib", "usr/lib"),
			file("first"), link(tar.TypeLink, "second", "first"), file("implied/by/its/child"), whiteout(".wh.nothing-below"),
			entry(tar.TypeReg, "setuid", 0o6755, nil), entry(tar.TypeReg, "ping", 0o755, xattr("security.capability", netRaw)),
			entry(tar.TypeReg, "large-ids", 0o600, func(e *testnode.Entry) { e.Uid, e.Gid = 3000000, 2147483000 }),
			entry(tar.TypeChar, "null", 0o666, func(e *testnode.Entry) { e.Devmajor, e.Devminor = 1, 3 }),
			entry(tar.TypeBlock, "loop", 0o660, func(e *testnode.Entry) { e.Devmajor, e.Devminor = 7, 300 }), entry(tar.TypeFifo, "fifo", 0o600, nil)),
		// This one declares every folder, so it can be unpacked before the one below.
		testnode.Layer(t, whiteout(".wh.gone"), whiteout(".wh.gone-file"), dir("opaque"), whiteout("opaque/.wh..wh..opq"), file("opaque/new"),
			file("was-dir"), entry(tar.TypeReg, "first", 0o640, xattr("user.file", "upper")), link(tar.TypeLink, "third", "first"),
			link(tar.TypeSymlink, "to-lower", "/owned/deep")),
		// This one does not.
		testnode.Layer(t, file("top"), file("owned/deep/file"), file("lib/through-a-link"), file("new/implied/file")),
		testnode.Layer(t, link(tar.TypeSymlink, "out", "/../../../../../../../../.."), file("out/escaped-by-link"), file("../../../../../../../../escaped-by-name")),
	}
	zstd, err := tarball.LayerFromOpener(layers[1].Uncompressed, tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd))
	if err != nil {
		t.Fatal(err)
	}
	plain, err := layers[2].Uncompressed()
	if err != nil {
		t.Fatal(err)
	}
	data, err := io.ReadAll(plain)
	if err != nil {
		t.Fatal(err)
	}
	layers[1], layers[2] = zstd, static.NewLayer(data, types.OCIUncompressedLayer)
	return layers
}

// describeTree lists all there is to know of an unpacked image. The times of folders are left out:
// those that a layer only implies get the time of unpacking.
const describeTree = `describe() {
	mkdir -p /mnt/tree
	ctr -n "$1" snapshots --snapshotter "$2" view --target /mnt/tree "look-$3" "$3" | sh
	(
		cd /mnt/tree
		find . -mindepth 1 -type d -printf '%p %m %U:%G\n' -o -printf '%p %y %m %U:%G %s %n %T@ %l\n' | sort
		find . \( -type b -o -type c \) -exec stat -c '%n %t:%T' {} + | sort
		find . -type f -exec md5sum {} + | sort
		tar --xattrs --xattrs-include='*' --sort=name -cf - . | grep -a -o -e 'SCHILY.xattr.*' -e '[-./a-z]*PaxHeaders[-./0-9a-z]*' |
			tr -d '\0' | cat -v | while read -r line; do case $line in SCHILY*) echo "$file $line" ;; *) file=$line ;; esac; done | sort
	)
	umount /mnt/tree
	ctr -n "$1" snapshots --snapshotter "$2" rm "look-$3" 2>/dev/null || true
}
`

// topSnapshot returns containerd's name for the snapshot that an image's containers start from.
func topSnapshot(t *testing.T, image v1.Image) string {
	var ids []digest.Digest
	for _, id := range value[*v1.ConfigFile](t)(image.ConfigFile()).RootFS.DiffIDs {
		ids = append(ids, digest.Digest(id.String()))
	}
	return identity.ChainID(ids).String()
}

func TestTreesAreThoseThatCtrUnpacks(t *testing.T) {
	onEach(t, func(t *testing.T, r *rig) {
		top := map[string]string{} // each image's top snapshot
		push := func(name string, layers ...v1.Layer) string {
			image := testnode.Image(t, layers...)
			ref := r.registry.Push(name, image)
			top[ref] = topSnapshot(t, image)
			return ref
		}
		image := push("awkward:1", awkwardLayers(t)...)
		// A hard link to a lower layer's file needs a snapshotter that copies.
		linked := push("linked:1", append(awkwardLayers(t),
			testnode.Layer(t, testnode.Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: "across", Linkname: "setuid", Mode: 0o6755}}))...)
		for _, c := range [][2]string{{"overlayfs", image}, {"overlayfs", linked}, {"native", linked}} {
			snapshotter, image := c[0], c[1]
			local := ""
			if snapshotter == "native" {
				r.setSnapshotter(snapshotter)
				local = map[bool]string{true: "--local"}[r.ConfigVersion() == "3"]
			}
			theirs := r.Run(fmt.Sprintf("ctr -n judge images pull --plain-http %s --snapshotter %s %s", local, snapshotter, image))
			ours := r.Run("umask 077; " + r.bakeCommand("--prune --verify image "+image))
			if (ours.Code == 0) != (theirs.Code == 0) || theirs.Code != 0 && c != [2]string{"overlayfs", linked} {
				t.Fatalf("%v\nprebake: %s\nctr: %s", c, ours, theirs)
			} else if ours.Code != 0 {
				continue
			}
			want := r.Must(describeTree + "describe judge " + snapshotter + " " + top[image])
			r.equal(fmt.Sprint(c), r.Must(describeTree+"describe k8s.io "+snapshotter+" "+top[image]), want)
			r.Must(prebake + " doctor --deep")
			r.contains(want, "./owned 2750 1234:5678", "./escaped-by-name", "./escaped-by-link", "security.capability", "./loop 7:12c", "./opaque/new")
		}
		r.equal("outside the snapshots", r.Must("find / /var/lib -xdev -name 'escaped-*' -not -path '*/snapshots/[0-9]*/*' 2>/dev/null || true"), "")
	})
}
