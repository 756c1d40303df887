//go:build linux

package fsck

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/node/containerd/layer"
)

const (
	capabilityXattr = "security.capability"
	opaqueXattr     = "trusted.overlay.opaque"
	userXattrs      = "user."
	aclXattrs       = "system.posix_acl_"
)

// belongsToImage reports whether an extended attribute comes from an image's layers. The others, such as SELinux
// labels and the bookkeeping of overlayfs, are set by the node and may change at any time.
func belongsToImage(xattr string) bool {
	isUsers := strings.HasPrefix(xattr, userXattrs) && !strings.HasPrefix(xattr, "user.overlay.")
	return isUsers || xattr == capabilityXattr || xattr == opaqueXattr || strings.HasPrefix(xattr, aclXattrs)
}

// inode holds the attributes that a container sees of a file, folder, link or device.
type inode struct {
	// mode has the type and all permission bits, as in stat(2).
	mode     uint32
	uid, gid uint32
	device   uint64
	// target is set for a symbolic link.
	target string
}

func (i inode) isFolder() bool  { return i.mode&unix.S_IFMT == unix.S_IFDIR }
func (i inode) isRegular() bool { return i.mode&unix.S_IFMT == unix.S_IFREG }

// entry describes one path of a snapshot, apart from its content.
type entry struct {
	inode
	// size is set for a regular file, and links for everything but a folder.
	size     int64
	links    uint64
	modified unix.Timespec
	xattrs   map[string]string
}

// readEntry describes a path without following it, with the extended attributes that wanted accepts.
func readEntry(path string, wanted func(xattr string) bool) (entry, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return entry{}, &fs.PathError{Op: "lstat", Path: path, Err: err}
	}
	e := entry{inode: inode{mode: stat.Mode, uid: stat.Uid, gid: stat.Gid}, modified: stat.Mtim}
	if !e.isFolder() {
		e.links = uint64(stat.Nlink) //nolint:unconvert // it has 32 bits on arm64
	}
	var err error
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		e.size = stat.Size
	case unix.S_IFCHR, unix.S_IFBLK:
		e.device = stat.Rdev
	case unix.S_IFLNK:
		if e.target, err = os.Readlink(path); err != nil {
			return entry{}, err
		}
	}
	e.xattrs, err = readXattrs(path, wanted)
	return e, err
}

func readXattrs(path string, wanted func(xattr string) bool) (map[string]string, error) {
	names, err := sysx.LListxattr(path)
	if err != nil && !errors.Is(err, unix.ENOTSUP) {
		return nil, &fs.PathError{Op: "listxattr", Path: path, Err: err}
	}
	xattrs := map[string]string{}
	for _, name := range names {
		if !wanted(name) {
			continue
		}
		value, err := sysx.LGetxattr(path, name)
		if err != nil {
			return nil, &fs.PathError{Op: "getxattr", Path: path, Err: err}
		}
		xattrs[name] = string(value)
	}
	return xattrs, nil
}

// contentSeed makes the hashes of one process comparable. They are never stored.
var contentSeed = maphash.MakeSeed()

// hashContent returns text that is the same for two readers only if they hold the same bytes.
func hashContent(content io.Reader) (string, error) {
	buffer := layer.Chunks.Get().(*[layer.ChunkSize]byte)
	defer layer.Chunks.Put(buffer)
	var hash maphash.Hash
	hash.SetSeed(contentSeed)
	// The wrapper hides a file's WriteTo method, which would allocate a buffer of its own.
	size, err := io.CopyBuffer(&hash, struct{ io.Reader }{content}, buffer[:])
	return fmt.Sprintf("%d %x", size, hash.Sum64()), err
}

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return hashContent(file)
}

// isGone reports whether an error says that a path does not exist. Any other error proves nothing about the path.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)
}
