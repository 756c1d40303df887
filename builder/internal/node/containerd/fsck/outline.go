//go:build linux

package fsck

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/containerd/containerd/v2/pkg/archive"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/rootfs"
)

// An outline is the tree that containerd's own extractor makes from some layers, with every file left empty.
// It is built in memory, so a check needs no room on the disk and works on a read-only one.
//
// Two things travel in extended attributes of the security namespace, which tmpfs supports on every kernel:
// the hash of a file's content, and a layer's own user attributes, which tmpfs supports only from Linux 6.6.
const (
	outlineXattrs = "security.prebake."
	contentXattr  = outlineXattrs + "content"
	// paxXattrs starts the key of each extended attribute in a tar header.
	paxXattrs = "SCHILY.xattr."
)

// withOutline builds the outline of a snapshot, and passes its folder to use. like is the snapshot's real folder.
func withOutline(ctx context.Context, blobs bundle.Blobs, r recipe, like string, use func(outline string) error) error {
	if slices.Contains(r.lower, "") {
		return ErrNoFolders
	}
	top, err := readEntry(like, belongsToImage)
	if err != nil {
		return err
	}
	var memory *os.File
	err = rootfs.OnOwnThread(func() (err error) {
		memory, err = openMemoryFolder()
		return err
	})
	if err != nil {
		return fmt.Errorf("mounting a tmpfs to unpack into, which needs CAP_SYS_ADMIN: %w", err)
	}
	defer memory.Close()
	outline := fmt.Sprintf("/proc/self/fd/%d/outline", memory.Fd())
	// New folders can inherit the group of the top folder.
	err = errors.Join(os.Mkdir(outline, 0o700), os.Chown(outline, 0, int(top.gid)), unix.Chmod(outline, top.mode&0o7777))
	if err != nil {
		return err
	}
	for _, blob := range r.layers {
		err := layer.Read(ctx, blobs, blob.Descriptor, func(entries *tar.Reader) error {
			feed := &emptyFiles{entries: entries}
			_, err := archive.Apply(ctx, outline, feed, append(r.options(), archive.WithFilter(feed.describe))...)
			return err
		})
		if err != nil {
			return err
		}
	}
	return use(outline)
}

// openMemoryFolder returns the top of a new tmpfs that is mounted nowhere, and goes away when the result is closed.
// It moves the calling thread into a mount namespace of its own.
func openMemoryFolder() (*os.File, error) {
	const place = "/proc" // any mount point would do
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return nil, err
	}
	// As a slave, the namespace passes no mount to the node, and does not keep the node's volumes mounted.
	if err := unix.Mount("", place, "", unix.MS_SLAVE, ""); err != nil {
		return nil, err
	}
	if err := unix.Mount("tmpfs", place, "tmpfs", unix.MS_NODEV|unix.MS_NOEXEC|unix.MS_NOSUID, "mode=700"); err != nil {
		return nil, err
	}
	top, err := os.Open(place)
	return top, errors.Join(err, unix.Unmount(place, unix.MNT_DETACH))
}

// emptyFiles feeds a layer to the extractor without the content of its files. As a reader, it yields one blank tar
// header for each entry of the layer. The extractor passes that header to describe, which fills in the real one.
// So no header is encoded a second time, which could change or refuse an unusual one.
type emptyFiles struct {
	entries *tar.Reader
	current *tar.Header
	unread  []byte
}

var blankHeader = sync.OnceValue(func() []byte {
	var block bytes.Buffer
	_ = tar.NewWriter(&block).WriteHeader(&tar.Header{Name: "blank"}) // cannot fail
	return block.Bytes()
})

func (f *emptyFiles) Read(p []byte) (int, error) {
	if len(f.unread) == 0 {
		header, err := f.entries.Next()
		if err != nil {
			return 0, err
		}
		f.current, f.unread = header, blankHeader()
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

func (f *emptyFiles) describe(header *tar.Header) (bool, error) {
	*header = *f.current
	header.Name = filepath.Clean(header.Name)
	header.PAXRecords = map[string]string{}
	for key, value := range f.current.PAXRecords {
		xattr, isXattr := strings.CutPrefix(key, paxXattrs)
		if !isXattr || !belongsToImage(xattr) {
			continue
		}
		if strings.HasPrefix(xattr, userXattrs) {
			xattr = outlineXattrs + xattr
		}
		header.PAXRecords[paxXattrs+xattr] = value
	}
	if header.Typeflag != tar.TypeReg {
		return true, nil
	}
	hash, err := hashContent(f.entries)
	header.PAXRecords[paxXattrs+contentXattr] = hash
	return true, err
}

// readOutlined returns the entry that a path of an outline stands for and, for a regular file, the hash of its content.
func readOutlined(path string) (e entry, content string, err error) {
	e, err = readEntry(path, func(xattr string) bool { return belongsToImage(xattr) || strings.HasPrefix(xattr, outlineXattrs) })
	content = e.xattrs[contentXattr]
	delete(e.xattrs, contentXattr)
	for xattr, value := range maps.Clone(e.xattrs) {
		original, renamed := strings.CutPrefix(xattr, outlineXattrs)
		if !renamed {
			continue
		}
		delete(e.xattrs, xattr)
		if e.isRegular() || e.isFolder() { // Linux allows user attributes on nothing else
			e.xattrs[original] = value
		}
	}
	return e, content, err
}
