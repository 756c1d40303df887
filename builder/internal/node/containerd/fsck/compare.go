//go:build linux

package fsck

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"

	"github.com/packerpluginprebake/packer-plugin-prebake/builder/internal/bundle"
)

// mostWrongPaths is how many differences a comparison lists before it stops.
const mostWrongPaths = 100

// comparison finds the differences between a snapshot's files and what containerd's extractor makes of its layers.
type comparison struct {
	// folder has the snapshot's files.
	folder string
	// ownFileSystem means that folder is a mounted file system, such as erofs or a block device. Its maker may add
	// lost+found, and choose the attributes of folders that a layer only implies.
	ownFileSystem bool
}

// wrongPaths returns the paths that are missing, extra or different. It returns an error if it could not compare,
// for example because a layer cannot be read.
func (c comparison) wrongPaths(ctx context.Context, blobs bundle.Blobs, r recipe) ([]string, error) {
	var wrong []string
	err := withOutline(ctx, blobs, r, c.folder, func(outline string) error {
		return filepath.WalkDir(outline, func(outlined string, found fs.DirEntry, err error) error {
			if err := cmp.Or(err, ctx.Err()); err != nil {
				return err
			}
			if len(wrong) >= mostWrongPaths {
				return fs.SkipAll
			}
			name := path.Join("/", strings.TrimPrefix(outlined, outline))
			same, err := c.isSame(name, outlined)
			if err != nil {
				return err
			}
			if !same {
				wrong = append(wrong, name)
			}
			if !found.IsDir() {
				return nil
			}
			if !same { // what lies in a damaged folder adds nothing to the verdict
				return fs.SkipDir
			}
			extra, err := c.extraPaths(name, outlined)
			wrong = append(wrong, extra...)
			return err
		})
	})
	return wrong, err
}

// unreadableError means that the disk failed to read one of a snapshot's files.
type unreadableError struct{ error }

// isSame compares one path of the snapshot with the same path of its outline.
func (c comparison) isSame(name, outlined string) (bool, error) {
	want, wantContent, err := readOutlined(outlined)
	if err != nil {
		return false, err
	}
	var content string
	have, err := readEntry(c.folder+name, belongsToImage)
	if err == nil && have.isRegular() {
		content, err = hashFile(c.folder + name)
	}
	if err != nil && !isGone(err) {
		return false, unreadableError{err}
	}
	return err == nil && content == wantContent && c.matches(name, have, want), nil
}

// matches compares everything but content. Times are left out, because file systems round and limit them differently.
func (c comparison) matches(name string, have, want entry) bool {
	if want.isFolder() && c.ownFileSystem {
		return have.isFolder()
	}
	if have.inode != want.inode || have.links < want.links {
		return false
	}
	for xattr, value := range want.xattrs {
		if got, found := have.xattrs[xattr]; (!found || got != value) && canHold(c.folder+name, xattr) {
			return false
		}
	}
	for xattr := range have.xattrs {
		// A file can inherit an ACL from the folders above the store. A folder can inherit user attributes from
		// a lower layer, which an outline shows only from Linux 6.6.
		mayBeInherited := strings.HasPrefix(xattr, aclXattrs) || have.isFolder() && strings.HasPrefix(xattr, userXattrs)
		if _, wanted := want.xattrs[xattr]; !wanted && !mayBeInherited {
			return false
		}
	}
	return true
}

// canHold reports whether a path's file system supports an extended attribute. If not, the extractor skips that attribute.
func canHold(path, xattr string) bool {
	_, err := sysx.LGetxattr(path, xattr)
	return !errors.Is(err, unix.ENOTSUP)
}

// extraPaths returns the entries of one of the snapshot's folders that its outline lacks.
func (c comparison) extraPaths(name, outlined string) ([]string, error) {
	children, err := os.ReadDir(c.folder + name)
	if err != nil {
		return nil, unreadableError{err}
	}
	var extra []string
	for _, child := range children {
		childName := path.Join(name, child.Name())
		_, err := os.Lstat(filepath.Join(outlined, child.Name()))
		if err != nil && (!c.ownFileSystem || childName != "/lost+found") {
			extra = append(extra, childName)
		}
	}
	return extra, nil
}
